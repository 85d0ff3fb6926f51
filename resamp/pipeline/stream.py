"""Computes a lazy array's values within the memory budget, block by block or all at once."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from resamp.core import settings
from resamp.core.arrays import Array, LazyArray
from resamp.core.errors import warn
from resamp.core.plan import PlannedArray, source_of
from resamp.core.regions import Region, region_size, slab_shape, split, whole
from resamp.pipeline import budget, disk
from resamp.pipeline.buffers import BufferPool
from resamp.pipeline.rawfile import Spool
from resamp.pipeline.sequential import Rewindable
from resamp.pipeline.tiler import Tiler, compute_whole

# More memory than this buys no speed, unless small tiles would read the source many times over.
COMFORTABLE_BYTES = 256 * budget.MIB
# Blocks are allowed at least this size, however tight the budget.
MIN_BLOCK_BYTES = budget.MIB
# Decoding the source this many times over costs more than keeping a raw copy of it.
COPY_ABOVE_REREADS = 2.5
# The user is warned if a source larger than this is read more than this many times over.
WARN_ABOVE_REREADS = 8
WARN_ABOVE_SOURCE_BYTES = 1024 * budget.MIB
# The size of the blocks of an array that is in memory. A strided one is copied this much at a time.
VIEW_BYTES = 8 * budget.MIB
# A division of the memory is good enough if it reads the source fewer times over than this.
_ACCEPTABLE_REREADS = 1.2
# The blocks get one of so many parts of the spare memory, and the tiles the rest. The further
# divisions favour the tiles, and are tried only if even the whole allowance rereads too much.
_USUAL_PARTS, _FURTHER_PARTS = 2, (3, 5)
# How many tiles are sampled to estimate the rereading.
_SAMPLED_TILES = 16
# A source is copied to a temporary file in blocks of one part in this many of the allowance.
_COPY_BLOCK_DIVISOR = 4
# A warp's source is loaded only if the memory left over is at least one part in this many of it.
_WARP_SPARE_DIVISOR = 4
# Nor is it loaded if it exceeds this many times the part that is needed, plus COMFORTABLE_BYTES.
_WARP_MAX_EXCESS = 4


def iter_blocks(
    data: Array | LazyArray, unit: Sequence[int] | None = None, *, copies: int = 1, reserve: int = 0
) -> Iterator[tuple[Region, Array]]:
    """Yield the data as (region, values) blocks in C order, each contiguous and in native order.

    A block consists of whole units, such as the chunks of an output. ``unit`` is their shape, and
    is one element by default.

    The consumer holds ``copies`` buffers of a block's size, the block included, and ``reserve``
    further bytes. A budget that is too small is refused by this call, before the first block.
    """
    unit = unit or (1,) * data.ndim
    if not math.prod(data.shape):
        return iter(())
    if not isinstance(data, LazyArray):
        shape = block_shape(data.shape, unit, VIEW_BYTES // data.itemsize)
        return (
            (region, _to_native_contiguous(data[region]))
            for region in split(whole(data.shape), shape)
        )
    if _is_small(data, copies):
        return iter([(whole(data.shape), _to_native_contiguous(load(data)))])
    # A loop's variable still holds one block while the next is made.
    stream = BlockStream(data, unit, copies + 1, reserve)
    return stream.blocks(split(whole(data.shape), stream.block))


def load(data: Array | LazyArray, *, copies: int = 1) -> Array:
    """Compute all of the data. Refuse if the budget or the machine cannot hold this many copies."""
    if not isinstance(data, LazyArray):
        return data
    if not math.prod(data.shape):
        return np.empty(data.shape, data.dtype)
    source = source_of(data)
    if _is_small(data, copies) and not (isinstance(source, LazyArray) and source.sequential):
        return (
            compute_whole(data) if isinstance(data, PlannedArray) else data.read(whole(data.shape))
        )
    stream = BlockStream(data, data.shape, copies)
    [(_, values)] = stream.blocks([whole(data.shape)])
    return values


def block_shape(shape: Sequence[int], unit: Sequence[int], elements: int) -> tuple[int, ...]:
    """Return the largest block of whole units, consecutive in C order, within this many elements.

    The block has at least one unit.
    """
    unit = [min(u, n) for u, n in zip(unit, shape, strict=True)]
    grid = [-(-n // u) for n, u in zip(shape, unit, strict=True)]
    counts = slab_shape(grid, elements // math.prod(unit))
    return tuple(min(k * u, n) for k, u, n in zip(counts, unit, shape, strict=True))


class BlockStream:
    """Computes a lazy array block by block, dividing the memory between blocks and tiles.

    Constructing one chooses the block shape, ``block``. It may also load the source, or copy it to
    a temporary file, if the tiles would otherwise read it many times.
    """

    def __init__(
        self,
        data: LazyArray,
        unit: Sequence[int],
        copies: int,
        reserve: int = 0,
        reports_progress: bool = True,
    ) -> None:
        self.unit, self.copies, self.reports_progress = unit, copies, reports_progress
        self.tiler = _make_rewindable(Tiler(data))
        allowance = budget.request_allowance(reserve + least_memory(data, unit, copies)) - reserve
        allowance = self._load_warp_source(allowance) - self.tiler.overhead
        rereads = self._choose_blocks(allowance)
        if rereads > COPY_ABOVE_REREADS and self._copy_source(allowance):
            rereads = self._choose_blocks(allowance)
        if rereads > WARN_ABOVE_REREADS and self.tiler.source.nbytes > WARN_ABOVE_SOURCE_BYTES:
            warn(
                f"with this little memory the input is read about {rereads:.0f} times over: "
                "a larger `max_memory` would be faster"
            )

    def blocks(self, regions: Iterable[Region]) -> Iterator[tuple[Region, Array]]:
        """Compute each of these regions in turn, and yield it with its values."""
        total, done = math.prod(self.tiler.shape), 0

        def advance(elements: int) -> None:
            nonlocal done
            done += elements
            if self.reports_progress:
                settings.report_progress(
                    done * self.tiler.dtype.itemsize, total * self.tiler.dtype.itemsize
                )

        pool = None if self.block == self.tiler.shape else BufferPool()
        for region in regions:
            yield region, _fill_region(self.tiler, region, self.tile_allowance, advance, pool)
        self.tiler.release()
        if isinstance(self.tiler.source, Rewindable):
            self.tiler.source.finish()

    def _choose_blocks(self, allowance: int) -> float:
        """Choose the block and tile sizes. Return how many times over they read the source.

        This starts from a comfortable amount of memory, and doubles it only to avoid rereading.
        """
        trial = min(allowance, COMFORTABLE_BYTES)
        while True:
            if (rereads := self._split_allowance(trial, _USUAL_PARTS)) < _ACCEPTABLE_REREADS:
                return rereads
            if trial == allowance:
                others = [(self._split_allowance(trial, n), n) for n in _FURTHER_PARTS]
                _, parts = min((rereads, _USUAL_PARTS), *others)
                return self._split_allowance(trial, parts)
            trial = min(allowance, 2 * trial)

    def _split_allowance(self, allowance: int, parts: int) -> float:
        """Give the blocks one of so many parts of the spare memory, and the tiles the rest.

        Return how many times over the source would then be read.
        """
        tiler = self.tiler
        least_tile = tiler.least_memory()
        share = (allowance - least_tile) // parts
        elements = max(share // self.copies, MIN_BLOCK_BYTES) // tiler.dtype.itemsize
        self.block = self._align_block(block_shape(tiler.shape, self.unit, elements))
        held = math.prod(self.block) * tiler.dtype.itemsize * self.copies
        self.tile_allowance = max(allowance - held, least_tile)
        return self._estimate_rereads() if isinstance(tiler.source, LazyArray) else 1.0

    def _align_block(self, block: Sequence[int]) -> tuple[int, ...]:
        """Shrink a block to end on the source's chunks or, failing that, to divide axes evenly."""
        tiler = self.tiler
        chunks = tiler.chunks if tiler.source.shape == tiler.shape else None
        lengths = []
        for k, (length, unit, full) in enumerate(zip(block, self.unit, tiler.shape, strict=True)):
            if length < full and chunks and length >= (step := math.lcm(unit, chunks[k])):
                length -= length % step
            elif length < full:
                length = math.ceil(full / math.ceil(full / length) / unit) * unit
            lengths.append(length)
        return tuple(lengths)

    def _estimate_rereads(self) -> float:
        """Estimate how many times over the source would be read, from the middle block."""
        tiler = self.tiler
        starts = (n // 2 // b * b for n, b in zip(tiler.shape, self.block, strict=True))
        middle = tuple(slice(low, low + b) for low, b in zip(starts, self.block, strict=True))
        # A warp's tiles are found by computing their points, so one has to do.
        count = 1 if tiler.has_data_dependent_bounds else _SAMPLED_TILES
        tiles = list(itertools.islice(tiler.tiles(middle, self.tile_allowance), count))
        everything = whole(tiler.shape)
        sampled_cost = sum(map(tiler.read_cost, tiles))
        share_of_work = sampled_cost / max(tiler.read_cost(tiler.trace(everything)), 1)
        return (
            share_of_work * region_size(everything) / sum(region_size(tile[-1]) for tile in tiles)
        )

    def _copy_source(self, allowance: int) -> bool:
        """Decode a chunked source once, into a temporary file. Return whether this was done.

        It is done only if over half of the source is needed, and the copy and the result together
        take no more than half of the free disk.
        """
        tiler, source = self.tiler, self.tiler.source
        if not isinstance(source, LazyArray) or not source.chunks:
            return False
        needed = tiler.trace(whole(tiler.shape), exact=False)[0]
        is_mostly_needed = 2 * region_size(needed) > region_size(whole(source.shape))
        room = disk.free_disk(disk.scratch_folder()) // 2
        result_bytes = math.prod(tiler.shape) * tiler.dtype.itemsize
        if not is_mostly_needed or source.nbytes + result_bytes > room:
            return False
        spool = Spool(source.shape, source.dtype)
        elements = min(allowance, COMFORTABLE_BYTES) // _COPY_BLOCK_DIVISOR // source.dtype.itemsize
        block = block_shape(source.shape, source.chunks, elements)
        with settings.override(memory_granted=True, threads=tiler.threads):
            for region in split(whole(source.shape), block):
                spool.write_region(region, source.read(region))
        tiler.replace_source(spool)
        return True

    def _load_warp_source(self, allowance: int) -> int:
        """Load a warp's source if it fits and much of it is needed. Return the allowance left.

        Then no tile has to find its source region, which would compute its points twice.
        """
        tiler = self.tiler
        first = next(
            (k for k, plan in enumerate(tiler.plans) if plan.has_data_dependent_bounds), None
        )
        if first is None or not isinstance(source := tiler.links[first].source, LazyArray):
            return allowance
        source_tiler = _make_rewindable(Tiler(source))
        left = allowance - source.nbytes - tiler.overhead
        least = _least_block_bytes(tiler, self.unit) * self.copies + tiler.least_memory()
        needed = (
            region_size(tiler.trace(whole(tiler.shape), exact=False)[first]) * source.dtype.itemsize
        )
        is_too_tight = left < max(least, source.nbytes // _WARP_SPARE_DIVISOR)
        if is_too_tight or source.nbytes > _WARP_MAX_EXCESS * needed + COMFORTABLE_BYTES:
            return allowance
        tile_allowance = left + (0 if source_tiler.links else source.nbytes)
        values = _fill_region(source_tiler, whole(source.shape), tile_allowance)
        if isinstance(source_tiler.source, Rewindable):
            source_tiler.source.finish()
        tiler.replace_source(values, first)
        return left


def _fill_region(
    tiler: Tiler,
    region: Region,
    allowance: int,
    on_tile: Callable[[int], None] | None = None,
    result_pool: BufferPool | None = None,
) -> Array:
    """Compute a region within an allowance that has already been checked against the budget."""
    with settings.override(memory_granted=True):
        return _to_native_contiguous(tiler.fill(region, allowance, on_tile, result_pool))


def least_memory(data: LazyArray, unit: Sequence[int], copies: int) -> int:
    """Return the fewest further bytes with which the data can be computed in these units."""
    tiler = _make_rewindable(Tiler(data))
    # Load now what a plan loads on first use (a kernel, a displacement field), so that it counts
    # when the resident size is measured afterwards.
    with settings.override(memory_granted=True):
        tile = tiler.least_memory()
        if budget.user_limit() is not None and tile < COMFORTABLE_BYTES:
            tiler.load_kernels()
    return tiler.overhead + tile + _least_block_bytes(tiler, unit) * copies


def _least_block_bytes(tiler: Tiler, unit: Sequence[int]) -> int:
    itemsize = tiler.dtype.itemsize
    return math.prod(block_shape(tiler.shape, unit, MIN_BLOCK_BYTES // itemsize)) * itemsize


def _is_small(data: LazyArray, copies: int) -> bool:
    """Whether the data can be computed at once, without asking the system what memory is free."""
    if budget.user_limit() is not None:
        return False
    link: Array | LazyArray = data
    nbytes = 0
    while isinstance(link, PlannedArray):
        nbytes, link = nbytes + link.nbytes, link.source
    nbytes += link.nbytes + (link.overhead if isinstance(link, LazyArray) else 0)
    # The factor of 2 leaves room for tables and scratch memory.
    if 2 * nbytes * copies <= budget.SMALL_JOB_BYTES:
        return True
    return Tiler(data).total_bytes + (copies - 1) * data.nbytes <= budget.SMALL_JOB_BYTES


def _make_rewindable(tiler: Tiler) -> Tiler:
    """Wrap the tiler's source if it is sequential, so that tiles may be read in any order."""
    if isinstance(tiler.source, LazyArray) and tiler.source.sequential:
        tiler.replace_source(Rewindable(tiler.source))
    return tiler


def _to_native_contiguous(values: Array) -> Array:
    return np.asarray(values, values.dtype.newbyteorder("="), order="C")
