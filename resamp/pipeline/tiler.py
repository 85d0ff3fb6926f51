"""Computes a lazy result in tiles that fit the memory budget."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from resamp.core.arrays import Array, LazyArray, read_region
from resamp.core.forks import cached_property
from resamp.core.plan import PlannedArray, links_of, source_of, trace_regions
from resamp.core.regions import Region, region_shape, region_size, relative_to, whole
from resamp.core.settings import override
from resamp.pipeline import budget
from resamp.pipeline.buffers import BufferPool
from resamp.pipeline.passes import RegionTrace, run_pass, split_passes, working_bytes
from resamp.pipeline.rawfile import SEEK_BYTES, last_cut_axis
from resamp.plans.views import ReshapePlan
from resamp.runtime.threads import default_threads

# Tiles are allowed at least this much memory. Below it, Python's overhead outweighs the pixels.
MIN_TILE_BYTES = 4 * 2**20
# A plan is run to load its kernels only if one element needs less scratch memory than this.
_MAX_WARM_UP_SCRATCH_BYTES = 24 << 20
# A tile that is read straight into the result is cut along its outermost axis, as long as that
# is at least this many times the longest side of a chunk.
_MIN_CHUNKS_FOR_OUTER_CUT = 4
# A cut is also tried off centre, by one part in this many of the axis's length.
_OFF_CENTRE_DIVISOR = 24
# Added to the fraction of reading that a cut adds, so that cuts which add none are still ranked
# by the memory that they save.
_BASE_CUT_COST = 0.01
# The least fraction of memory that a cut is taken to save, which avoids a division by zero.
_MIN_SAVING = 1e-6


def compute_whole(data: PlannedArray, out: Array | None = None) -> Array:
    """Compute all of a result that is small enough to be one tile."""
    links = links_of(data)
    source, plans = links[0].source, [link.plan for link in links]
    is_in_memory = not isinstance(source, LazyArray) or source.is_decoded_whole
    trace = trace_regions(plans[1:], whole(data.shape))
    if is_in_memory and plans[0].takes_whole_source:
        trace.insert(0, whole(source.shape))
    else:
        trace.insert(0, plans[0].source_region(trace[0]))
    values = read_region(source, trace[0])
    for first, last in split_passes(plans):
        target = out if last == len(plans) else None
        threads = links[last - 1].threads
        values = run_pass(plans[first:last], values, trace[first : last + 1], target, threads)
    return values


class Tiler:
    """Cuts regions of a lazy result into tiles that fit an allowance, and computes them.

    It sees the result as a source and a chain of plans. In its methods, stage 0 is the source and
    stage k is the output of the k-th plan, which is also how a trace is indexed.
    """

    def __init__(self, data: Array | LazyArray, threads: int | None = None) -> None:
        self.shape, self.dtype = data.shape, data.dtype
        self.links = [
            PlannedArray(link.source, link.plan, threads or link.threads) for link in links_of(data)
        ]
        self.replace_source(source_of(data))

    def replace_source(self, source: Array | LazyArray, first_link: int = 0) -> None:
        """Make this array the input of the link with that number, and drop the earlier links."""
        self.source, self.links = source, self.links[first_link:]
        self.plans = [
            each.plan.for_tiles(k == 0 and _is_native_contiguous(source))
            for k, each in enumerate(self.links)
        ]
        self.has_data_dependent_bounds = any(plan.has_data_dependent_bounds for plan in self.plans)
        # A buffer pool for each stage whose tile is known not to be a view of another array.
        self._buffers: dict[int, BufferPool] = {}
        if isinstance(source, LazyArray) and source.supports_out:
            self._buffers[0] = BufferPool()
        # The stages whose tiles have turned out to be views, and so need no buffer.
        self._view_stages: set[int] = set()
        lazy = source if isinstance(source, LazyArray) else LazyArray
        self.chunks, self.path = lazy.chunks, lazy.path

    @property
    def sequential(self) -> bool:
        return isinstance(self.source, LazyArray) and self.source.sequential

    @property
    def overhead(self) -> int:
        return self.source.overhead if isinstance(self.source, LazyArray) else 0

    @cached_property
    def threads(self) -> int:
        return max((link.threads or 0 for link in self.links), default=0) or default_threads()

    @property
    def total_bytes(self) -> int:
        """An upper bound on the memory that computing the whole result at once holds."""
        return self.overhead + self.peak_bytes([whole(a.shape) for a in (self.source, *self.links)])

    def trace(self, region: Region, exact: bool = True) -> RegionTrace:
        """Return the region that each stage must supply for this region of the result.

        Without ``exact``, a warp's source region is only estimated, which is much faster.
        """
        regions = [region]
        for plan in reversed(self.plans):
            regions.insert(0, (plan.source_region if exact else plan.estimated_region)(regions[0]))
        return regions

    def peak_bytes(self, trace: RegionTrace) -> int:
        """Return the peak bytes held while a tile is computed, up to the trace's last stage."""
        source = self.source
        held = region_size(trace[0]) * source.dtype.itemsize
        if isinstance(source, LazyArray):
            peak = source.footprint(trace[0])
        else:
            # Kernels use a contiguous part of an array in place, and a copy of anything else.
            held = peak = (
                0
                if _is_native_contiguous(source) and _run_count(trace[0], source.shape) == 1
                else held
            )
        # A sequential source keeps this tile's input while the next one's is read.
        kept = held if self.sequential else 0
        for first, last in split_passes(self.plans[: len(trace) - 1]):
            plans = self.plans[first:last]
            result_bytes = region_size(trace[last]) * plans[-1].out_dtype.itemsize
            working = working_bytes(plans, trace[first : last + 1], self.threads)
            peak, held = max(peak, held + working + result_bytes), result_bytes
        return peak + kept

    def read_cost(self, trace: RegionTrace) -> int:
        """Estimate the cost of reading a tile's source region, in bytes copied."""
        region, shape = trace[0], self.source.shape
        itemsize = self.source.dtype.itemsize
        if chunks := self.chunks:
            spans = zip(region, chunks, strict=True)
            touched = math.prod(-(-part.stop // n) - part.start // n for part, n in spans)
            return touched * (math.prod(chunks) * itemsize + SEEK_BYTES)
        runs = _run_count(region, shape)
        axis = last_cut_axis(region, shape)
        gap = (shape[axis] - region_shape(region)[axis]) * math.prod(shape[axis + 1 :]) * itemsize
        if not self.sequential:
            gap = min(gap, SEEK_BYTES)
        return region_size(region) * itemsize + (runs - 1) * gap

    def least_memory(self) -> int:
        """Return the smallest allowance under which any region can be computed.

        It is judged by the first, the middle and the last element of the result.
        """
        places = ([0, (n - 1) // 2, n - 1] for n in self.shape)
        elements = (tuple(slice(i, i + 1) for i in index) for index in zip(*places, strict=True))
        return MIN_TILE_BYTES + max((self.peak_bytes(self.trace(e)) for e in elements), default=0)

    def tiles(self, region: Region, allowance: int) -> Iterator[RegionTrace]:
        """Halve the region until each part fits the allowance, and yield the parts' traces."""
        trace = self.trace(region, exact=False)
        estimate_fits = self.peak_bytes(trace) <= allowance
        if estimate_fits or region_size(region) <= 1:
            if self.has_data_dependent_bounds:
                trace = self.trace(region)
            if self.peak_bytes(trace) <= allowance or region_size(region) <= 1:
                yield trace
                return
        axes = [k for k, n in enumerate(region_shape(region)) if n > 1]
        long_enough = _MIN_CHUNKS_FOR_OUTER_CUT * max(self.chunks or [1])
        if self._reads_in_place() and region_shape(region)[axes[0]] >= long_enough:
            axes = axes[:1]  # so that the halves stay contiguous
        cuts = [cut for axis in axes for cut in self._candidate_cuts(region, axis)]
        if estimate_fits:  # The estimate was wrong, so it cannot tell which cut is best.
            best = min(cuts, key=lambda halves: max(region_shape(halves[1])))
        else:
            best = min(cuts, key=lambda halves: self._cut_cost(trace, halves))
        for half in best:
            yield from self.tiles(half, allowance)

    def _candidate_cuts(self, region: Region, axis: int) -> Iterator[tuple[Region, Region]]:
        """Yield ways to halve a region along an axis: in the middle, and perhaps off centre.

        Cuts off centre are tried for a chunked source, since halves that meet at the edge of a
        chunk both need the chunks on either side of it.
        """
        before, part, after = region[:axis], region[axis], region[axis + 1 :]
        middle = (part.start + part.stop) // 2
        shift = (part.stop - part.start) // _OFF_CENTRE_DIVISOR
        is_chunked = self.chunks and not self.has_data_dependent_bounds
        cuts = (middle, middle - shift, middle + shift) if shift and is_chunked else (middle,)
        for cut in cuts:
            yield (
                (*before, slice(part.start, cut), *after),
                (*before, slice(cut, part.stop), *after),
            )

    def _cut_cost(self, parent: RegionTrace, halves: tuple[Region, Region]) -> float:
        """Score a cut by the reading that it adds, divided by the memory that it saves."""
        traces = [self.trace(half, exact=False) for half in halves]
        added = sum(map(self.read_cost, traces)) / max(self.read_cost(parent), 1) - 1
        saved = 1 - sum(map(self.peak_bytes, traces)) / 2 / max(self.peak_bytes(parent), 1)
        return (max(added, 0) + _BASE_CUT_COST) / max(saved, _MIN_SAVING)

    def compute(
        self, trace: RegionTrace, out: Array | None = None, reuse_buffers: bool = False
    ) -> Array:
        """Compute one tile, into ``out`` if it is given.

        With ``reuse_buffers``, each stage's tile goes into a buffer from that stage's pool.
        """

        def output_buffer(stage: int) -> Array | None:
            if stage == len(self.links) and out is not None and out.flags.c_contiguous:
                return out
            if reuse_buffers and stage in self._buffers:
                dtype = self.plans[stage - 1].out_dtype if stage else self.source.dtype
                return self._buffers[stage].lend(region_shape(trace[stage]), dtype)
            return None

        source: Any = self.source
        with override(threads=self.threads):
            reads_into_buffer = 0 in self._buffers
            if out is not None and out.flags.c_contiguous and self._reads_in_place():
                source.read(trace[0], out.reshape(region_shape(trace[0])))
                return out
            values = (
                source.read(trace[0], output_buffer(0))
                if reads_into_buffer
                else read_region(source, trace[0])
            )
        for first, stage in split_passes(self.plans):
            target, threads = output_buffer(stage), self.links[stage - 1].threads
            result = run_pass(
                self.plans[first:stage], values, trace[first : stage + 1], target, threads
            )
            if target is None and np.may_share_memory(result, values):
                self._view_stages.add(stage)
            elif target is None and result.size and stage not in self._view_stages:
                self._buffers.setdefault(stage, BufferPool())
            values = result
        if out is None:
            return values
        if not np.may_share_memory(values, out):
            out[...] = values
        return out

    def _reads_in_place(self) -> bool:
        """Whether the source can read a tile straight into a contiguous part of the result."""
        return 0 in self._buffers and all(isinstance(plan, ReshapePlan) for plan in self.plans)

    def _can_reuse(self, trace: RegionTrace, allowance: int) -> bool:
        """Return whether the tiles of all stages fit at once, so that buffers can be reused.

        If not, each tile must be freed as soon as it is used. The pools are released here if they
        hold more than the allowance has room for.
        """
        itemsizes = [self.source.dtype.itemsize, *(plan.out_dtype.itemsize for plan in self.plans)]
        sizes = [region_size(region) * n for region, n in zip(trace, itemsizes, strict=True)]
        reading = self.peak_bytes(trace[:1])
        pairs = zip(self.plans, itertools.pairwise(trace), strict=True)
        scratch = max((plan.scratch_bytes(*pair, self.threads) for plan, pair in pairs), default=0)
        results = sum(
            n for stage, n in enumerate(sizes) if stage and stage not in self._view_stages
        )
        spare = sum(each.peak_bytes(sizes[k]) - sizes[k] for k, each in self._buffers.items())
        if reading + scratch + results + spare > allowance:
            self.release()
        return reading + scratch + results <= allowance

    def release(self) -> None:
        """Let go of the buffers in every stage's pool."""
        for buffers in self._buffers.values():
            buffers.release()

    def fill(
        self,
        region: Region,
        allowance: int,
        on_tile: Callable[[int], None] | None = None,
        result_pool: BufferPool | None = None,
    ) -> Array:
        """Compute a region tile by tile, holding at most the allowance beside the result.

        ``on_tile`` is called with the number of elements in each finished tile. A caller that will
        ask for more regions passes ``result_pool``, and the result may then lie in one of its
        buffers.
        """
        out = None
        allocate = result_pool.lend if result_pool else np.empty
        for trace in self.tiles(region, allowance):
            if budget.user_limit() is not None:
                budget.make_room(self.peak_bytes(trace))
            is_only_tile = trace[-1] == region
            reuse_buffers = bool(result_pool or not is_only_tile) and self._can_reuse(
                trace, allowance
            )
            if is_only_tile and not (result_pool and len(self.links) in self._buffers):
                out = self.compute(trace, None, reuse_buffers)
            else:
                out = allocate(region_shape(region), self.dtype) if out is None else out
                self.compute(trace, out[relative_to(trace[-1], region)], reuse_buffers)
            if on_tile:
                on_tile(region_size(trace[-1]))
        assert out is not None
        return out

    def load_kernels(self) -> None:
        """Run each plan on zeros, so that its code is resident before memory is measured."""
        for link in self.links:
            element = tuple(slice(n // 2, n // 2 + 1) for n in link.shape)
            needed = link.plan.source_region(element)
            # A very long filter could break the budget before it is checked.
            if link.plan.scratch_bytes(needed, element, 1) < _MAX_WARM_UP_SCRATCH_BYTES:
                zeros = np.zeros(region_shape(needed), link.source.dtype)
                link.plan.run(zeros, element, None, link.threads)


def _is_native_contiguous(data: Array | LazyArray) -> bool:
    return isinstance(data, np.ndarray) and data.flags.c_contiguous and data.dtype.isnative


def _run_count(region: Region, shape: tuple[int, ...]) -> int:
    """Return the number of contiguous runs that a region has in a C-order array."""
    return math.prod(region_shape(region)[: last_cut_axis(region, shape)])
