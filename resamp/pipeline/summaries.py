"""Passes over all of an array's values, such as for statistics that a later step needs."""

import itertools
from collections.abc import Callable, Iterator
from typing import TypeVar

from resamp.core.arrays import Array, LazyArray
from resamp.core.regions import Region
from resamp.core.settings import current
from resamp.pipeline import budget
from resamp.pipeline.stream import iter_blocks, least_memory, load

T = TypeVar("T")

# Data of up to this size are computed once and kept, rather than again for each pass.
MAX_LOADED_BYTES = 2**28


def summarise_blocks(
    data: Array | LazyArray, function: Callable[[Region, Array], T]
) -> Iterator[T]:
    """Apply a function to each block, and yield the results in any order.

    If a scheduler is set, the blocks are computed on its cluster, and the function must pickle.
    """
    if isinstance(data, LazyArray) and (address := current().scheduler) is not None:
        from resamp.pipeline import cluster

        return cluster.summarise_blocks(address, data, function)
    if isinstance(data, LazyArray) and data.nbytes and budget.user_limit() is not None:
        budget.request_allowance(
            least_memory(data, (1,) * data.ndim, 2), later_bytes=budget.LATER_STEPS_BYTES
        )
    return itertools.starmap(function, iter_blocks(data))


def load_if_small(data: Array | LazyArray) -> Array | LazyArray:
    """Load data that will be read again, unless they are large or a budget or cluster is set."""
    limits = current()
    is_large = limits.max_memory or limits.scheduler or data.nbytes > MAX_LOADED_BYTES
    return data if is_large else load(data)
