"""How many threads to use, and the helper threads themselves."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import os
import sys
import threading
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from resamp.errors import ResampError
from resamp.runtime import cache
from resamp.runtime.records import SEAT_WORDS

MOST_THREADS = 256
# A helper looks for the next call this often (about 0.1 ms) before it sleeps. Waking it takes
# half as long, and returning to Python at once would fight the caller for the GIL.
_PATIENCE = 300


@functools.cache
def _cpu_quota() -> float:
    """The CPUs that a container may use, from cgroup version 2 or 1."""
    v1 = "/sys/fs/cgroup/cpu/cpu.cfs_"
    for paths in (["/sys/fs/cgroup/cpu.max"], [v1 + "quota_us", v1 + "period_us"]):
        with contextlib.suppress(OSError, ValueError):
            words = []
            for path in paths:
                with open(path) as file:
                    words += file.read().split()
            quota, period = map(int, words)
            if quota > 0:
                return math.ceil(quota / period)
    return math.inf


def default_threads() -> int:
    for name in ("RESAMP_THREADS", "OMP_NUM_THREADS"):
        first = os.environ.get(name, "").partition(",")[0].strip()
        if first.isdecimal() and int(first) > 0:
            return int(first)
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return int(min(usable or 1, _cpu_quota()))


def checked_threads(threads: Any) -> int | None:
    if threads is not None and (not isinstance(threads, (int, np.integer)) or threads < 1):
        raise ResampError(f"threads is {threads!r}: use a whole number from 1, or None for all")
    return None if threads is None else int(threads)


def for_each(function: Callable[[Any], None], items: Iterable[Any], threads: int) -> None:
    """Call a function that mostly runs without the GIL on every item, on so many threads."""
    pending, lock = iter(items), threading.Lock()
    failures: list[BaseException] = []

    def work() -> None:
        try:
            while not failures:
                with lock:
                    item = next(pending, lock)
                if item is lock:
                    return
                function(item)
        except BaseException as failure:
            failures.append(failure)

    helpers = [threading.Thread(target=work, daemon=True) for _ in range(threads - 1)]
    for helper in helpers:
        helper.start()
    work()
    for helper in helpers:
        helper.join()
    if failures:
        raise failures[0]


class Crew:
    """Threads that join one kernel call at a time; ``kernels.crew`` has their protocol."""

    def __init__(self) -> None:
        self.taken = threading.Lock()
        self._board = (ctypes.c_int64 * (SEAT_WORDS * (MOST_THREADS + 1)))()
        self._bells: list[threading.Lock] = []

    @functools.cached_property
    def _member(self) -> Any:
        function = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 5)(cache.kernel("crew.member"))
        return functools.partial(function, ctypes.addressof(self._board))

    @functools.cached_property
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


crew = Crew()
if hasattr(os, "register_at_fork"):  # a forked child has none of the parent's threads
    os.register_at_fork(after_in_child=lambda: globals().update(crew=Crew()))
