"""What the tiler asks of an operation, and the lazy array that an operation makes."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from resamp.core.arrays import Array, Data, LazyArray, read_region
from resamp.core.dtypes import DType
from resamp.core.regions import Region


class Plan:
    """An operation on an array of known shape and type. Plans pickle small.

    Any region of the output has the same bits as that region of the whole result.
    """

    in_shape: tuple[int, ...]
    out_shape: tuple[int, ...]
    out_dtype: DType
    # True when finding a source region means computing its points, as in a warp.
    searches = False
    # True when ``run`` also takes the whole input in place of a region's source region.
    takes_whole_source = False
    # True when it only rearranges, so that its result is a view of its source.
    is_view = False
    # True when it writes an ``out`` of any strides as fast as it could be copied there.
    writes_any_strides = False
    # True when its result is so much smaller than its input that the input must never be held.
    reduces = False

    @abstractmethod
    def source_region(self, region: Region) -> Region:
        """The part of the input that this part of the output needs."""

    @abstractmethod
    def run(
        self, source: Array, region: Region, out: Array | None = None, threads: int | None = None
    ) -> Array:
        """This region of the output, from an array that holds just its source region."""

    def estimated_region(self, region: Region) -> Region:
        """Nearly the source region, found quickly."""
        return self.source_region(region)

    def scratch_bytes(self, needed: Region, region: Region, threads: int) -> int:
        """What ``run`` holds beside its source and its result."""
        return 0

    def lends_output_to(self, previous: Plan) -> bool:
        """Whether the previous plan had better write straight into this one's output."""
        return False

    def prepare_output(self, out: Array, region: Region) -> Array | None:
        """Fill all of ``out`` but the place of the source's values, and return that place.

        None if this region has no such place. It is called only if ``lends_output_to`` agrees.
        """
        return None

    def for_tiles(self, source_is_held: bool) -> Plan:
        """A plan for one caller that goes from tile to tile, so it may remember the last."""
        return self


class Planned(LazyArray):
    """What a plan makes of a source: each output region pulls the source region that it needs."""

    def __init__(self, source: Array | LazyArray, plan: Plan, threads: int | None = None) -> None:
        self.source, self.plan, self.threads = source, plan, threads
        self.shape, self.dtype = plan.out_shape, plan.out_dtype

    def __reduce__(self) -> tuple[Any, ...]:
        # With the lower links first, pickle meets each one's source before it, and never recurses.
        lower = [link for link in links_of(self.source) if type(link) is Planned]
        return _unpickle_link, (lower, self.source, self.plan, self.threads, self.levels)

    def read(self, region: Region) -> Array:
        links = links_of(self)
        regions = trace_regions([link.plan for link in links], region)
        values = read_region(links[0].source, regions[0])
        for link, part in zip(links, regions[1:], strict=True):
            values = link.plan.run(values, part, threads=link.threads)
        return values


def _unpickle_link(
    lower: list[Planned], source: Data, plan: Plan, threads: int | None, levels: Sequence[Any]
) -> Planned:
    link = Planned(source, plan, threads)
    link.levels = levels
    return link


def links_of(data: Data) -> list[Planned]:
    """The plans that make these data, from the first to the last."""
    links = []
    while isinstance(data, Planned):
        links.append(data)
        data = data.source
    return links[::-1]


def source_of(data: Data) -> Data:
    """The file or the array that is read for these data."""
    while isinstance(data, Planned):
        data = data.source
    return data


def path_of(data: Data) -> str:
    """The file, folder or URL that is read for these data; empty for an array in memory."""
    source = source_of(data)
    return source.path if isinstance(source, LazyArray) else ""


def paths_of(data: Data) -> Sequence[str]:
    """All the files of the set that is read for these data, if it is one."""
    source = source_of(data)
    return source.paths if isinstance(source, LazyArray) else ()


def trace_regions(plans: Sequence[Plan], region: Region) -> list[Region]:
    """The regions of the source and of each plan's output that this region of the result needs."""
    regions = [region]
    for plan in reversed(plans):
        regions.append(plan.source_region(regions[-1]))
    return regions[::-1]
