"""What the tiler asks of an operation, and the lazy array that an operation makes."""

from __future__ import annotations

from abc import ABC, abstractmethod

from resamp.core.arrays import Array, LazyArray, read_region
from resamp.core.dtypes import DType
from resamp.core.regions import Region


class Plan(ABC):
    """An operation on an array of known shape and type. Plans pickle small.

    Any region of the output has the same bits as that region of the whole result.
    """

    in_shape: tuple[int, ...]
    out_shape: tuple[int, ...]
    out_dtype: DType
    # True when finding a source region means computing its points, as in a warp.
    searches = False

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

    def for_tiles(self, source_is_held: bool) -> Plan:
        """A plan for one caller that goes from tile to tile, so it may remember the last."""
        return self


class Planned(LazyArray):
    """What a plan makes of a source: each output region pulls the source region that it needs."""

    def __init__(self, source: Array | LazyArray, plan: Plan, threads: int | None = None) -> None:
        self.source, self.plan, self.threads = source, plan, threads
        self.shape, self.dtype = plan.out_shape, plan.out_dtype

    def read(self, region: Region) -> Array:
        source = read_region(self.source, self.plan.source_region(region))
        return self.plan.run(source, region, threads=self.threads)
