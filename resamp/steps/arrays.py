"""The resize of a bare array, as the array functions and a graph's Resize nodes run it."""

from collections.abc import Sequence

from resamp.core import dtypes
from resamp.core.arrays import Array
from resamp.core.bindings import cached_by_shape
from resamp.core.coordinates import axis_maps
from resamp.core.spec import ResizeSpec
from resamp.plans.resize import ResizePlan, bind_resizer
from resamp.plans.resize_grid import ResizeGrid, SizeRule
from resamp.plans.strides import inverse_permutation, memory_order


class ArrayResize:
    """A resize of plain numbers, bound to one dtype and rank and reusable for any shape.

    It follows the memory order of the input, so a Fortran-order or channels-last array is as fast
    as any other, and its output has the same order.
    """

    def __init__(self, spec: ResizeSpec, dtype: dtypes.DType, rank: int) -> None:
        self.spec, self.dtype = spec, dtypes.native_dtype(dtype)
        self._resizer = bind_resizer(spec, self.dtype, self.dtype)
        self.rule = SizeRule(self._resizer.spec, rank)

    def run(self, x: Array, grid: ResizeGrid, out: Array | None, threads: int | None) -> Array:
        """Resize ``x``. ``grid`` must be the one that ``self.rule`` gives for its shape."""
        order = memory_order(x)
        # Rounding between passes makes their order part of the result.
        if order is None or self._resizer.planner.rounds_between_passes(grid.changed):
            return ResizePlan(self._resizer, grid).run_whole(x, out, threads)
        sizes = (
            tuple([grid.out_shape[axis] for axis in self.rule.axes]) if grid.stretch_rule else grid
        )
        plan = ResizePlan(self._resizer, _transposed_grid(self.rule, x.shape, sizes, order))
        result = plan.run_whole(
            x.transpose(order), None if out is None else out.transpose(order), threads
        )
        return result.transpose(inverse_permutation(order)) if out is None else out


@cached_by_shape
def _transposed_grid(
    rule: SizeRule,
    shape: tuple[int, ...],
    sizes: tuple[int, ...] | ResizeGrid,
    order: Sequence[int],
) -> ResizeGrid:
    """Return the resize grid for the array transposed to ``order``.

    ``sizes`` is the output sizes for a plain stretch, which make a good cache key, or else the
    original grid.
    """
    maps = (
        sizes.maps if isinstance(sizes, ResizeGrid) else axis_maps(rule.stretch_spec, shape, sizes)
    )
    return ResizeGrid.from_maps([maps[axis] for axis in order])
