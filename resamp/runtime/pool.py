"""The helper threads that kernels run on."""

import contextlib
import ctypes
import functools
import os
import sys
import threading
from typing import Any

from resamp.core.forks import cached_property
from resamp.kernels.compiler.records import SEAT_WORDS
from resamp.runtime import cache

MOST_THREADS = 256
# A helper looks for the next call this often (about 0.1 ms) before it sleeps. Waking it takes
# half as long, and returning to Python at once would fight the caller for the GIL.
_PATIENCE = 300


class KernelPool:
    """Threads that join one kernel call at a time; ``kernels.pool`` has their protocol."""

    def __init__(self) -> None:
        self.taken = threading.Lock()
        self._board = (ctypes.c_int64 * (SEAT_WORDS * (MOST_THREADS + 1)))()
        self._bells: list[threading.Lock] = []

    @cached_property
    def _member(self) -> Any:
        function = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 5)(cache.kernel("pool.member"))
        return functools.partial(function, ctypes.addressof(self._board))

    @cached_property
    def _pause(self) -> int:
        if sys.platform == "win32":
            return ctypes.cast(ctypes.windll.kernel32.SwitchToThread, ctypes.c_void_p).value or 0
        return ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p).value or 0

    def lead(self, call: tuple[int, ...], threads: int, first: int, last: int) -> None:
        """Run the call over these units. The caller holds ``taken``."""
        member = self._member
        with contextlib.suppress(RuntimeError):  # out of threads: the others do the work
            while len(self._bells) < threads - 1:
                self._hire()
        for bell in self._bells[: threads - 1]:
            if bell.locked():
                bell.release()
        self._board[: len(call)] = call  # type: ignore[call-overload]
        member(0, self._pause, first, last)

    def _hire(self) -> None:
        bell, seat = threading.Lock(), len(self._bells) + 1

        def serve() -> None:
            while bell.acquire():
                self._member(seat, self._pause, 0, _PATIENCE)

        threading.Thread(target=serve, name=f"resamp-{seat}", daemon=True).start()
        self._bells.append(bell)


pool = KernelPool()
if hasattr(os, "register_at_fork"):  # a forked child has none of the parent's threads
    os.register_at_fork(after_in_child=lambda: globals().update(pool=KernelPool()))
