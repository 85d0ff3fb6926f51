"""The pool of helper threads that kernels run on."""

import contextlib
import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable

from resamp.core.forks import cached_property
from resamp.kernels.compiler.records import THREAD_SLOT_WORDS
from resamp.runtime import cache

MAX_THREADS = 256
# A helper polls for the next call this many times (about 0.1 ms) before it sleeps. Waking it takes
# half as long, and returning to Python at once would compete with the caller for the GIL.
_POLLS_BEFORE_SLEEP = 300


class KernelPool:
    """Threads that work together on one kernel call at a time.

    They are started when first needed. ``kernels.pool`` has their protocol.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._control = (ctypes.c_int64 * (THREAD_SLOT_WORDS * (MAX_THREADS + 1)))()
        self._wake_locks: list[threading.Lock] = []

    @cached_property
    def _member(self) -> Callable[..., None]:
        """The compiled function that each thread runs, bound to the control block."""
        function = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 5)(cache.kernel("pool.member"))
        return functools.partial(function, ctypes.addressof(self._control))

    @cached_property
    def _yield_cpu(self) -> int:
        """The address of the system's function that lets another thread run."""
        if sys.platform == "win32":
            return ctypes.cast(ctypes.windll.kernel32.SwitchToThread, ctypes.c_void_p).value or 0
        return ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p).value or 0

    def run(self, call: tuple[int, ...], threads: int, first: int, last: int) -> None:
        """Run a call over the units from ``first`` to ``last``. The caller must hold ``lock``.

        ``call`` has the first words of the control block.
        """
        member = self._member
        with contextlib.suppress(RuntimeError):  # out of threads: the others do the work
            while len(self._wake_locks) < threads - 1:
                self._start_helper()
        for wake_lock in self._wake_locks[: threads - 1]:
            if wake_lock.locked():
                wake_lock.release()
        self._control[: len(call)] = call  # type: ignore[call-overload]
        member(0, self._yield_cpu, first, last)

    def _start_helper(self) -> None:
        """Start one more helper thread, which sleeps until its wake lock is released."""
        wake_lock, thread_number = threading.Lock(), len(self._wake_locks) + 1

        def serve() -> None:
            while wake_lock.acquire():
                self._member(thread_number, self._yield_cpu, 0, _POLLS_BEFORE_SLEEP)

        threading.Thread(target=serve, name=f"resamp-{thread_number}", daemon=True).start()
        self._wake_locks.append(wake_lock)


pool = KernelPool()
if hasattr(os, "register_at_fork"):  # a forked child has none of the parent's threads
    os.register_at_fork(after_in_child=lambda: globals().update(pool=KernelPool()))
