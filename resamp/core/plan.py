"""``Plan``, the interface between an operation and the tiler, and the lazy result of a plan."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from resamp.core.arrays import Array, Data, LazyArray, read_region
from resamp.core.dtypes import DType
from resamp.core.regions import Region


class Plan:
    """An operation, prepared for an input of known shape and dtype, that computes any region.

    Any region of the output has the same bits as that region of the whole result. A plan must be
    small when pickled.
    """

    in_shape: tuple[int, ...]
    out_shape: tuple[int, ...]
    out_dtype: DType
    # True if finding a source region means computing where every output samples, as in a warp.
    has_data_dependent_bounds = False
    # True if ``run`` also accepts the whole input in place of just the source region.
    takes_whole_source = False
    # True if it only rearranges values, so that its result is a view of its source.
    is_view = False
    # True if it writes an ``out`` of any strides as fast as a result could be copied there.
    writes_any_strides = False
    # True if its input is so much larger than its result that the input must never be held whole,
    # as with the scores of an argmax.
    is_reduction = False

    @abstractmethod
    def source_region(self, region: Region) -> Region:
        """Return the region of the input that this region of the output needs."""

    @abstractmethod
    def run(
        self, source: Array, region: Region, out: Array | None = None, threads: int | None = None
    ) -> Array:
        """Compute a region of the output, from an array that holds just its source region."""

    def estimated_region(self, region: Region) -> Region:
        """Return a quick approximation of the source region, for estimates of cost."""
        return self.source_region(region)

    def scratch_bytes(self, needed: Region, region: Region, threads: int) -> int:
        """Return the bytes that ``run`` holds beside its source, ``needed``, and its result."""
        return 0

    def lends_output_to(self, previous: Plan) -> bool:
        """Whether the previous plan should write straight into this one's output.

        A plan that only pads or reorders saves a copy that way.
        """
        return False

    def prepare_output(self, out: Array, region: Region) -> Array | None:
        """Fill the padding of ``out``, and return the view where the source's values belong.

        Return None if this region has no such values. This is called, in place of ``run``, only if
        ``lends_output_to`` is true.
        """
        return None

    def for_tiles(self, source_in_memory: bool) -> Plan:
        """Return a plan for one caller that goes from tile to tile, so it may keep state.

        ``source_in_memory`` says that the whole input is a contiguous array in memory.
        """
        return self


class PlannedArray(LazyArray):
    """The lazy result of a plan: reading a region computes it from the source region it needs.

    The source may be another of these, so that consecutive plans form a chain of links.
    """

    def __init__(self, source: Array | LazyArray, plan: Plan, threads: int | None = None) -> None:
        self.source, self.plan, self.threads = source, plan, threads
        self.shape, self.dtype = plan.out_shape, plan.out_dtype

    def __reduce__(self) -> tuple[Any, ...]:
        # Listing the earlier links first makes pickle meet each link's source before the link, so a
        # long chain causes no deep recursion.
        lower = [link for link in links_of(self.source) if type(link) is PlannedArray]
        return _unpickle_link, (lower, self.source, self.plan, self.threads, self.levels)

    def read(self, region: Region) -> Array:
        links = links_of(self)
        regions = trace_regions([link.plan for link in links], region)
        values = read_region(links[0].source, regions[0])
        for link, part in zip(links, regions[1:], strict=True):
            values = link.plan.run(values, part, threads=link.threads)
        return values


def _unpickle_link(
    lower: list[PlannedArray], source: Data, plan: Plan, threads: int | None, levels: Sequence[Any]
) -> PlannedArray:
    """Rebuild a link. ``lower`` is unused: it only sets the order in which links are pickled."""
    link = PlannedArray(source, plan, threads)
    link.levels = levels
    return link


def links_of(data: Data) -> list[PlannedArray]:
    """Return the chain of planned arrays that computes these data, from first to last."""
    links = []
    while isinstance(data, PlannedArray):
        links.append(data)
        data = data.source
    return links[::-1]


def source_of(data: Data) -> Data:
    """Return the array at the start of the chain: a file's lazy array, or one in memory."""
    while isinstance(data, PlannedArray):
        data = data.source
    return data


def path_of(data: Data) -> str:
    """Return the file, folder or URL that these data come from; empty for an array in memory."""
    source = source_of(data)
    return source.path if isinstance(source, LazyArray) else ""


def paths_of(data: Data) -> Sequence[str]:
    """Return all the files that these data come from, if their source is a set of files."""
    source = source_of(data)
    return source.paths if isinstance(source, LazyArray) else ()


def trace_regions(plans: Sequence[Plan], region: Region) -> list[Region]:
    """Trace a region of the result back through the plans.

    Return the region that is needed of the source, followed by that of each plan's output.
    """
    regions = [region]
    for plan in reversed(plans):
        regions.append(plan.source_region(regions[-1]))
    return regions[::-1]
