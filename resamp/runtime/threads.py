"""Choosing how many threads to use, and running Python functions on them."""

import contextlib
import functools
import itertools
import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextvars import copy_context
from typing import Any, TypeVar

from resamp.core.settings import current
from resamp.runtime import cgroups

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_CODEC_THREADS = 8
# Our threads' names begin so. A forked child does not need them, and never takes their locks.
THREAD_NAME_PREFIX = "resamp"


@functools.cache
def _cpu_quota() -> float:
    """How many CPUs the tightest of this process's control groups allows, or infinity."""
    smallest = math.inf
    for folder in cgroups.folders("cpu"):
        names = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        words = " ".join(line for name in names for line in cgroups.read_lines(f"{folder}/{name}"))
        with contextlib.suppress(ValueError):  # no limit is "max" or -1
            quota, period = map(int, words.split())
            if quota > 0:
                smallest = min(smallest, math.ceil(quota / period))
    return smallest


def default_threads() -> int:
    """The number of threads to use when a call does not give one.

    It comes from the settings, RESAMP_THREADS, OMP_NUM_THREADS or the usable CPUs, in that order.
    """
    if threads := current().threads:
        return threads
    for name in ("RESAMP_THREADS", "OMP_NUM_THREADS"):
        first = os.environ.get(name, "").partition(",")[0].strip()
        if first.isdecimal() and int(first) > 0:
            return int(first)
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return int(min(usable or 1, _cpu_quota()))


def codec_threads(threads: int | None = None) -> int:
    """The number of threads that encode or decode pieces of a file.

    It is capped, because each thread holds a piece in memory, and they share the GIL.
    """
    return min(threads or default_threads(), _MAX_CODEC_THREADS)


def start_thread(work: Callable[[], None]) -> threading.Thread:
    """Start a daemon thread that runs under the caller's settings."""
    thread = threading.Thread(
        target=copy_context().run, args=(work,), name=THREAD_NAME_PREFIX, daemon=True
    )
    thread.start()
    return thread


def for_each(function: Callable[[Any], None], items: Iterable[Any], threads: int) -> None:
    """Call a function on every item, on ``threads`` threads, of which the caller's is one.

    The function should mostly run without the GIL. After an exception no further item is started,
    and the first exception is raised again here.
    """
    pending, lock = iter(items), threading.Lock()
    failures: list[BaseException] = []

    def work() -> None:
        try:
            while not failures:
                with lock:
                    item = next(pending, lock)  # the lock also serves as the end marker
                if item is lock:
                    return
                function(item)
        except BaseException as failure:
            failures.append(failure)

    helpers = [start_thread(work) for _ in range(threads - 1)]
    work()
    for helper in helpers:
        helper.join()
    if failures:
        raise failures[0]


def ordered_map(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int | None
) -> Iterator[Result]:
    """Map a function over items on threads, in order, with only a few items under way at once.

    This is for codecs, which release the GIL.
    """
    workers = codec_threads(threads)
    if workers == 1:
        yield from map(function, items)
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    with ThreadPoolExecutor(workers) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(copy_context().run, function, item))
            if len(pending) > workers + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def read_ahead(items: Iterator[Item]) -> Iterator[Item]:
    """Yield the same items, making each on another thread while the caller uses the one before."""
    if default_threads() == 1:
        yield from items
        return
    from concurrent.futures import ThreadPoolExecutor

    def take_one() -> list[Item]:
        return list(itertools.islice(items, 1))

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(copy_context().run, take_one)
        while taken := future.result():
            future = pool.submit(copy_context().run, take_one)
            yield taken.pop()
