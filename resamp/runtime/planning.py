"""Calling a compiled planner, which builds a job's tables and runs the job if it is small.

The tables go in an arena, a buffer that is reused from call to call. ``kernels.compiler.requests``
has the protocol.
"""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from resamp.core.arrays import Array
from resamp.kernels.compiler import requests
from resamp.kernels.compiler.records import PackedRecord, address
from resamp.kernels.compiler.requests import ARENA_USED, DONE, EXTRA, KERNEL, OUTCOME
from resamp.runtime import cache, launch

_planner_at = functools.cache(
    ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_char_p, ctypes.c_char_p, *[ctypes.c_int64] * 3)
)
# The bytes of a new arena, which has room for the axes of an array of any rank.
_MIN_ARENA_BYTES = 1 << 18
# A larger arena is freed after its call. A job touches only a small part of these bytes.
_MAX_KEPT_ARENA_BYTES = 32 << 20


class KernelTable:
    """The addresses of the kernels that a planner chooses among, by slot.

    Each slot is a ``cache.Variant``, or None if it is never chosen. Its address is 0 until it is
    loaded, which happens when it is first chosen.
    """

    def __init__(self, slots: Sequence[Any]) -> None:
        self._slots, self.addresses = slots, np.zeros(len(slots), np.int64)

    def load(self, slot: int) -> None:
        self.addresses[slot] = cache.kernel(*self._slots[slot])


# A planner's address, its setup record for one kind of job, and the kernels that it chooses among.
BoundPlanner = tuple[int, PackedRecord, KernelTable]


class _Arena:
    """Memory for one call at a time: its tables, and scratch for a job that the planner runs."""

    def __init__(self, size: int, scratch: int) -> None:
        self._tables, self.address = launch.allocate_aligned(size)
        self._scratch, scratch_address = launch.allocate_aligned(scratch)
        self.words = (ctypes.c_int64 * (requests.SCRATCH + 1)).from_address(self.address)
        self.words[:3] = size, scratch_address, scratch  # type: ignore[call-overload]
        self.is_kept = size <= _MAX_KEPT_ARENA_BYTES
        # The call whose tables the arena holds, and their launch once one has been needed.
        self.planned_for: tuple[PackedRecord, bytes, bytes] | None = None
        self.launch: launch.Launch | None = None


# Taking one and putting it back are atomic, so threads need no lock.
_free_arenas: list[_Arena] = []


def forget_plans() -> None:
    """Make the next call plan again, even if it repeats the last."""
    for arena in _free_arenas:
        arena.planned_for = None


def max_inline_cost(threads: int) -> int:
    """The highest cost, in rough CPU cycles, at which a planner runs the job itself.

    A job that costs more is launched from Python, which can use threads and notice Ctrl-C.
    """
    return launch.COST_BETWEEN_SIGNALS if threads == 1 else 2 * launch.COST_PER_THREAD


def plan_and_run(
    planner: BoundPlanner,
    tile: bytes,
    axes: bytes,
    source: Array,
    out: Array,
    threads: int,
    extra: int = 0,
    can_reuse_plan: bool = True,
) -> bool:
    """Plan a job and run it. Return False, with nothing done, if the planner declines it.

    ``tile`` and ``axes`` are the planner's packed arguments. The planner is called again for as
    long as it asks for a kernel or for a larger arena. With ``can_reuse_plan``, a call that repeats
    the arena's last one is not planned again.
    """
    try:
        arena = _free_arenas.pop()
    except IndexError:
        arena = _Arena(_MIN_ARENA_BYTES, launch.MAX_KEPT_SCRATCH_BYTES // 4)
    planner_address, setup, kernels = planner
    key, outcome = (setup, tile, axes), requests.READY
    while arena.planned_for != key or not can_reuse_plan:
        words, arena.launch = arena.words, None
        words[EXTRA], words[ARENA_USED] = extra, requests.HEAD_BYTES
        _planner_at(planner_address)(
            setup.address, tile, axes, arena.address, address(source), address(out)
        )
        outcome = words[OUTCOME]
        if outcome <= requests.READY:
            arena.planned_for = key if can_reuse_plan else None
            break
        arena.planned_for = None
        if outcome == requests.LACKS_KERNEL:
            kernels.load(words[KERNEL])
        elif outcome == requests.DECLINED:
            _free_arenas.append(arena)
            return False
        else:  # It lacks room. A quarter more than it asks for serves slightly larger jobs too.
            arena = _Arena(words[ARENA_USED] * 5 // 4, words[requests.SCRATCH_SIZE])
    if outcome != DONE:
        if arena.launch is None:
            kernel, job, units, cost, scratch = arena.words[KERNEL:]
            arena.launch = launch.Launch(
                kernel, job, units, cost, scratch, source.nbytes + out.nbytes
            )
        arena.launch(source, out, threads, extra)
    if arena.is_kept:
        _free_arenas.append(arena)
    return True
