"""Writes pyramids to stores that take their blocks in any order, locally or on a cluster."""

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from resamp.core import settings
from resamp.core.arrays import Array, LazyArray
from resamp.core.regions import (
    Region,
    block_region,
    grid_shape,
    region_bounds,
    region_size,
    relative_to,
    split,
    whole,
)
from resamp.pipeline import budget, cluster
from resamp.pipeline.pyramid import downsample_level
from resamp.pipeline.rawfile import RawFile
from resamp.pipeline.stream import BlockStream, least_memory
from resamp.runtime.threads import default_threads, ordered_map

if TYPE_CHECKING:
    from distributed import Client

# The most that the writing threads may hold together, unless one alone needs more.
WRITER_THREADS_BYTES = 80 * budget.MIB


class BlockStore(NamedTuple):
    """The storage for one pyramid level of an output. Its blocks are numbered in C order."""

    # Reads back what has been written.
    stored: LazyArray
    # A pixel's size along each axis, in pixels of the full size.
    factors: tuple[float, ...]
    # The shape of the blocks that ``write`` takes.
    block: tuple[int, ...]
    # Stores a block, given its region, its values and optionally a number of threads. It must
    # pickle, and holds ``write_bytes`` on each thread.
    write: Callable[..., None]
    write_bytes: int
    # For resuming, by a block's number: ask whether an earlier run wrote it, and record that this
    # run has.
    is_written: Callable[[int], bool]
    mark_written: Callable[[int], None]


# A level's values, and the store that they go to.
LevelToStore = tuple[Array | LazyArray, BlockStore]


class Pyramid(NamedTuple):
    """An image's data, the stores of its levels, and the filter that makes the smaller levels."""

    data: Array | LazyArray
    stores: Sequence[BlockStore]
    mode: str

    def levels(self) -> list[LevelToStore]:
        """Pair each store with its values: first the data, then each previous level downsampled."""
        sources = [self.data]
        finer: list[Array | LazyArray] = [store.stored for store in self.stores]
        # Reading uncompressed data again is faster than decoding their stored copy.
        if isinstance(self.data, np.ndarray | RawFile):
            finer[0] = self.data
        for data, (fine, coarse) in zip(finer, itertools.pairwise(self.stores), strict=False):
            steps = list(map(operator.truediv, coarse.factors, fine.factors))
            sources.append(downsample_level(data, coarse.stored.shape, steps, self.mode))
        return list(zip(sources, self.stores, strict=True))


def store_pyramids(pyramids: Sequence[Pyramid]) -> None:
    """Compute and store every block of these pyramids that is not yet written, with progress."""
    images, client = [each.levels() for each in pyramids], settings.current().client
    levels = list(itertools.chain(*images))
    is_budgeted = client is None and budget.user_limit() is not None
    if is_budgeted:
        # Refuse once, now, with a budget that will do for every level.
        budget.request_allowance(max(itertools.starmap(_least_memory, levels)))
    # A field of a plate is only a few tasks, so a cluster gets the same level of all at once.
    rounds = itertools.zip_longest(*images) if client else zip(levels)
    done, total = 0, sum(source.nbytes for source, _ in levels)
    with settings.override(memory_granted=is_budgeted or settings.current().memory_granted):
        for round_levels in rounds:
            for (source, store), number in _store_levels(list(filter(None, round_levels)), client):
                block = block_region(source.shape, store.block, number)
                done += region_size(block) * source.dtype.itemsize
                settings.report_progress(done, total)


def _least_memory(data: Array | LazyArray, store: BlockStore) -> int:
    """Return the fewest bytes with which a level can be computed and written."""
    reading = least_memory(data, store.block, 1) if isinstance(data, LazyArray) else 0
    return reading + store.write_bytes * _writer_threads(store)


def _writer_threads(store: BlockStore) -> int:
    """Return how many threads write blocks at once.

    Large chunks get fewer threads, so that the least budget stays near that of one block.
    """
    return max(min(default_threads(), WRITER_THREADS_BYTES // store.write_bytes), 1)


def _store_levels(
    levels: Sequence[LevelToStore], client: "Client | None"
) -> Iterator[tuple[LevelToStore, int]]:
    """Store these levels' blocks, and yield each one's level and number once it is recorded.

    Blocks that an earlier run wrote are yielded first, without being written again.
    """
    work = []
    for level in levels:
        data, store = level
        numbers = range(math.prod(grid_shape(data.shape, store.block)))
        pending = [number for number in numbers if not store.is_written(number)]
        yield from ((level, number) for number in set(numbers).difference(pending))
        if pending:
            work.append((level, pending))
    if client is None:
        stored = (
            (k, n)
            for k, (level, pending) in enumerate(work)
            for n in _store_locally(*level, pending)
        )
    else:
        jobs = ((_cluster_job(*level), pending) for level, pending in work)
        stored = ((k, number) for k, number, _ in cluster.run_jobs(client, jobs))
    with closing(stored):  # After a fault, no thread may go on writing.
        for k, number in stored:
            level, _ = work[k]
            _, store = level
            store.mark_written(number)
            yield level, number


def _cluster_job(data: Any, store: BlockStore) -> cluster.BlockJob:
    """Describe the writing of one level as a job for a cluster's workers."""
    copies = 1 + -(-store.write_bytes // (math.prod(store.block) * data.dtype.itemsize))
    return cluster.BlockJob(data, store.block, store.write, copies, budget.user_limit())


def _store_locally(data: Array | LazyArray, store: BlockStore, pending: list[int]) -> Iterator[int]:
    """Compute and write the pending blocks in this process, and yield their numbers."""
    numbers = {region_bounds(block_region(data.shape, store.block, n)): n for n in pending}
    threads = _writer_threads(store)

    def groups(shape: Sequence[int]) -> Iterator[Region]:
        """Yield the regions to compute: whole groups, or the pending blocks of a partial one.

        Neighbouring blocks are computed together, as they share much of their source.
        """
        for group in split(whole(data.shape), shape):
            parts = list(split(group, store.block))
            wanted = [part for part in parts if region_bounds(part) in numbers]
            yield from [group] if wanted == parts else wanted

    def write_group(group: Region, values: Array) -> Iterator[int]:
        """Write a group's blocks, one to a thread, which is faster than all threads on each."""
        parts = list(split(group, store.block))

        def write(part: Region) -> int:
            store.write(part, values[relative_to(part, group)], max(threads // len(parts), 1))
            return numbers[region_bounds(part)]

        return ordered_map(write, parts, min(threads, len(parts)))

    if isinstance(data, LazyArray):
        stream = BlockStream(
            data, store.block, 1, store.write_bytes * threads, reports_progress=False
        )
        computed = stream.blocks(groups(stream.block))
    else:
        computed = ((group, data[group]) for group in groups(data.shape))
    for group, values in computed:
        yield from write_group(group, values)
        del values
