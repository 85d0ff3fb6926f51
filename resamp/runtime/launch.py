"""Calling a kernel over its units of work, on as many threads as the job is worth."""

import ctypes
import functools
import threading
from typing import Any

import numpy as np

from resamp.core.arrays import Array
from resamp.kernels.compiler.records import PackedRecord, address
from resamp.runtime import pool as kernel_pools
from resamp.runtime.threads import default_threads

_function_at = functools.cache(ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 7))

# Costs are rough counts of CPU cycles.
COST_PER_THREAD = 40_000  # less than this is not worth waking a thread for
_COST_PER_CLAIM = 15_000  # the work that a thread takes from a queue at a time
COST_BETWEEN_SIGNALS = 200_000_000  # the work in one call; Python sees Ctrl-C only between calls

# All threads' scratch buffers together may take these bytes, plus the bytes of the input and the
# output over this divisor. Fewer threads are used if more would exceed that.
_SCRATCH_ALLOWANCE_BYTES = 8 << 20
_SCRATCH_SHARE_DIVISOR = 8
# A scratch buffer of up to this many bytes is kept for the thread's next call.
MAX_KEPT_SCRATCH_BYTES = 4 << 20

_ALIGNMENT = 64  # bytes: a cache line
_SCRATCH_SPACING = 128  # bytes: threads' scratch buffers start at multiples of two cache lines


class _ThreadScratch(threading.local):
    """Each thread's reusable scratch buffer: an array, and the aligned address within it."""

    size = -1
    memory: tuple[Array, int]


_scratch = _ThreadScratch()


def allocate_aligned(size: int) -> tuple[Array, int]:
    """Allocate ``size`` bytes of zeros. Return the array and an aligned address within it."""
    array = np.zeros(size + _ALIGNMENT, np.uint8)
    return array, (address(array) + _ALIGNMENT - 1) & -_ALIGNMENT


def _scratch_memory(size: int) -> tuple[Array, int]:
    """Return a scratch buffer for one call, as an array and an aligned address.

    The caller must hold the array until the kernel returns. At exit, Python frees the thread-local
    data of daemon threads that are still in a kernel.
    """
    if size > MAX_KEPT_SCRATCH_BYTES:
        return allocate_aligned(size)
    if size > _scratch.size:
        _scratch.memory, _scratch.size = allocate_aligned(size), size
    return _scratch.memory


class Launch:
    """A kernel bound to its job, ready to run on any arrays of the layout that the job is for.

    The kernel takes (job, source, out, extra, scratch, first unit, last unit). ``job`` is a record,
    or the address of one. ``cost`` is for all the units, in rough CPU cycles. ``scratch`` is the
    bytes that each thread needs. ``bytes_moved`` is the size of the input plus the output: an
    eighth of it may go to the scratch buffers of further threads.
    """

    def __init__(
        self,
        kernel: int,
        job: Any,
        units: int,
        cost: float,
        scratch: int = 0,
        bytes_moved: int = 0,
    ) -> None:
        self.units = units
        self._kernel, self._function = kernel, _function_at(kernel)
        self._packed = None if isinstance(job, int) else PackedRecord(job)
        self._job = self._packed.address if self._packed else job
        self._scratch_bytes = (scratch + _SCRATCH_SPACING - 1) & -_SCRATCH_SPACING
        unit_cost = max(cost / max(units, 1), 1)
        self._grain = max(1, int(_COST_PER_CLAIM / unit_cost))
        self._units_between_signals = max(1, int(COST_BETWEEN_SIGNALS / unit_cost))
        scratch_allowed = _SCRATCH_ALLOWANCE_BYTES + bytes_moved // _SCRATCH_SHARE_DIVISOR
        threads_that_fit = scratch_allowed // max(self._scratch_bytes, 1)
        threads_worth_waking = int(cost // COST_PER_THREAD)
        self.max_threads = max(
            1, min(units, threads_worth_waking, threads_that_fit, kernel_pools.MAX_THREADS)
        )
        self._is_small = threads_worth_waking < 2 and self._scratch_bytes <= MAX_KEPT_SCRATCH_BYTES

    def __call__(self, source: Array, out: Array, threads: int | None, extra: int = 0) -> None:
        """Run all the units. ``extra`` is an address whose meaning is the kernel's own."""
        if self._is_small:
            _keep_alive, scratch_address = _scratch_memory(self._scratch_bytes)
            self._function(
                self._job,
                address(source),
                address(out),
                extra,
                scratch_address,
                0,
                self.units,
            )
            return
        threads = min(threads or default_threads(), self.max_threads)
        _keep_alive, scratch_address = _scratch_memory(threads * self._scratch_bytes)
        arguments = (self._job, address(source), address(out), extra, scratch_address)
        pool, first = kernel_pools.pool, 0
        while first < self.units:
            # While another thread's call has the pool, the CPUs are busy anyway.
            if threads > 1 and not pool.lock.locked():
                last = min(first + self._units_between_signals * threads, self.units)
                call = (self._kernel, *arguments, self._scratch_bytes, threads, self._grain)
                with pool.lock:
                    pool.run(call, threads, first, last)
            else:
                last = min(first + self._units_between_signals, self.units)
                self._function(*arguments, first, last)
            first = last
