"""Fills outputs that take their blocks in any order, level by level, here or on a cluster."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from resamp.core import settings
from resamp.core.arrays import Array, LazyArray
from resamp.core.regions import Region, block_region, bounds, grid_shape, size, split, whole, within
from resamp.streaming import budget, cluster
from resamp.streaming.pyramid import halved
from resamp.streaming.stream import Stream, least_memory


class BlockStore(NamedTuple):
    """One level of an output. Its blocks are numbered in C order."""

    # Reads what has been written.
    stored: LazyArray
    block: tuple[int, ...]
    # It must pickle, and holds ``write_bytes`` beside the block.
    write: Callable[[Region, Array], None]
    write_bytes: int
    # Whether an earlier run has written a block, and the note that this one has.
    has: Callable[[int], bool]
    record: Callable[[int], None]


def store_pyramid(data: Array | LazyArray, stores: Sequence[BlockStore], mode: str) -> None:
    """The first store gets the data, and each other the one before it, halved."""
    sources = [data]
    for fine, coarse in itertools.pairwise(store.stored for store in stores):
        axes = [k for k, n in enumerate(fine.shape) if n != coarse.shape[k]]
        sources.append(halved(fine, axes, mode))
    levels, client = list(zip(sources, stores, strict=True)), settings.current().client
    if client is None and budget.explicit() is not None:
        # Refuse once, now, with a budget that will do for every level.
        budget.allowance(max(itertools.starmap(_least_memory, levels)))
    done, total = 0, sum(source.nbytes for source in sources)
    for source, store in levels:
        for number in _fill(source, store, client):
            done += size(block_region(source.shape, store.block, number)) * data.dtype.itemsize
            settings.report(done, total)


def _least_memory(data: Array | LazyArray, store: BlockStore) -> int:
    reading = least_memory(data, store.block, 1) if isinstance(data, LazyArray) else 0
    return reading + store.write_bytes


def _fill(data: Array | LazyArray, store: BlockStore, client: Any) -> Iterator[int]:
    """Gives each block's number once it is stored and recorded."""
    numbers = range(math.prod(grid_shape(data.shape, store.block)))
    pending = [number for number in numbers if not store.has(number)]
    yield from set(numbers).difference(pending)
    if not pending:
        return
    for number in _here(data, store, pending) if client is None else _there(data, store, pending):
        store.record(number)
        yield number


def _there(data: Any, store: BlockStore, pending: list[int]) -> Iterator[int]:
    copies = 1 + -(-store.write_bytes // (math.prod(store.block) * data.dtype.itemsize))
    recipe = cluster.Recipe(data, store.block, store.write, copies, budget.explicit())
    return (number for number, _ in cluster.results(settings.current().client, recipe, pending))


def _here(data: Array | LazyArray, store: BlockStore, pending: list[int]) -> Iterator[int]:
    regions = {number: block_region(data.shape, store.block, number) for number in pending}
    if not isinstance(data, LazyArray):
        for number, region in regions.items():
            store.write(region, data[region])
            yield number
        return
    numbers = {bounds(region): number for number, region in regions.items()}
    stream = Stream(data, store.block, 1, store.write_bytes, reports=False)

    def groups() -> Iterator[Region]:
        """Neighbouring blocks are computed together, as they share much of their source."""
        for group in split(whole(data.shape), stream.block):
            parts = list(split(group, store.block))
            wanted = [part for part in parts if bounds(part) in numbers]
            yield from [group] if wanted == parts else wanted

    for group, values in stream.blocks(groups()):
        for part in split(group, store.block):
            store.write(part, values[within(part, group)])
            yield numbers[bounds(part)]
        del values
