"""The plan that turns class scores into a label map."""

import math

import numpy as np

from resamp.core import dtypes
from resamp.core.arrays import Array
from resamp.core.bindings import cached_by_shape
from resamp.core.errors import ResampError
from resamp.core.plan import Plan
from resamp.core.regions import Region, region_shape, region_size
from resamp.kernels.compiler import cpu
from resamp.kernels.values.statistics_records import ArgmaxJob
from resamp.plans.pixelwise import copy_into
from resamp.runtime import cache
from resamp.runtime.launch import Launch

_POINTS_PER_UNIT = 4096  # in one unit of work
_PLANAR_SCORES_PER_CYCLE = 8  # for the cost estimate; interleaved scores take a CPU cycle each
_SCRATCH_BYTES = 256  # per thread, for the offsets of a vector's lanes


def label_for_outside(fill: float | tuple[float, ...]) -> int:
    """Return the fill as the label of pixels outside the input, or refuse it if it is no label."""
    if isinstance(fill, tuple) or not (0 <= fill < 2**32 and fill == int(fill)):
        raise ResampError(
            f"with `argmax`, `fill={fill!r}` is the label outside the input: "
            "give a whole number from 0"
        )
    return int(fill)


class ArgmaxPlan(Plan):
    """Replaces the scores along the class axis with the index of the largest, and drops the axis.

    Where every score is NaN, the label is ``no_class``.
    """

    is_reduction = True

    def __init__(
        self, shape: tuple[int, ...], dtype: dtypes.DType, axis: int, no_class: int = 0
    ) -> None:
        if dtype.kind != "b" and not dtypes.is_number(dtype):
            raise ResampError(f"`argmax` compares real numbers, and the input is {dtype}: drop it")
        if not shape[axis]:
            raise ResampError(f"`argmax` finds no classes in the shape {shape}: give at least one")
        self.in_shape, self.axis, self.no_class = shape, axis, no_class
        self.out_shape = (*shape[:axis], *shape[axis + 1 :])
        self.out_dtype = np.min_scalar_type(max(shape[axis] - 1, no_class))
        self._score_dtype = np.dtype(
            np.float32 if dtype.itemsize <= 2 or dtype == "f4" else np.float64
        )
        self._needs_conversion = dtype != self._score_dtype

    def source_region(self, region: Region) -> Region:
        return (*region[: self.axis], slice(0, self.in_shape[self.axis]), *region[self.axis :])

    def scratch_bytes(self, needed: Region, region: Region, threads: int) -> int:
        converted_bytes = (
            region_size(needed) * self._score_dtype.itemsize if self._needs_conversion else 0
        )
        return converted_bytes + region_size(region)

    def run(
        self, source: Array, region: Region, out: Array | None = None, threads: int | None = None
    ) -> Array:
        assert source.shape == region_shape(self.source_region(region))  # The kernel trusts this.
        is_usable = out is not None and out.flags.c_contiguous and out.dtype == self.out_dtype
        labels = (
            out if out is not None and is_usable else np.empty(region_shape(region), self.out_dtype)
        )
        if labels.size:
            types = self._score_dtype.name, self.out_dtype.name, self.no_class
            launch = _bind_launch(cpu.target(), source.shape, self.axis, *types)
            launch(np.ascontiguousarray(source, self._score_dtype), labels, threads)
        return labels if labels is out else copy_into(out, labels)


@cached_by_shape
def _bind_launch(
    target: cpu.Target,
    shape: tuple[int, ...],
    axis: int,
    score_type: str,
    label_type: str,
    no_class: int,
) -> Launch:
    """Prepare the argmax kernel's launch for scores of this shape in C order."""
    lines, points = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    is_planar = points > 1
    if not is_planar:
        lines, points = 1, lines  # the class axis is the fastest, so all points make one line
    pieces = -(-points // _POINTS_PER_UNIT)
    job = ArgmaxJob(shape[axis], points, _POINTS_PER_UNIT, pieces, no_class)
    kernel = cache.kernel("argmax.labels", score_type, label_type, is_planar)
    cost = math.prod(shape) / (_PLANAR_SCORES_PER_CYCLE if is_planar else 1)
    return Launch(kernel, job, lines * pieces, cost, _SCRATCH_BYTES)
