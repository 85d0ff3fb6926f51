"""Mirroring axes."""

from collections.abc import Sequence

from resamp.core.arrays import Data
from resamp.core.bindings import cached_by_shape
from resamp.core.coordinates import untouched
from resamp.core.dtypes import DType
from resamp.core.plan import Planned
from resamp.core.spec import AxisMap, ResizeSpec
from resamp.plans import views
from resamp.plans.resize import ResizePlan, bind_resizer
from resamp.plans.resize_grid import ResizeGrid

# An axis after which come fewer bytes than this is too slow for NumPy to read backwards.
_SHORTEST_RUN = 64


def flipped(data: Data, axes: Sequence[int], threads: int | None) -> Data:
    """A view where whole rows move, and else the work of the nearest kernel."""
    run = data.dtype.itemsize
    for length in data.shape[max(axes) + 1 :]:
        run *= length
    if run >= _SHORTEST_RUN or not data.dtype.isnative or 0 in data.shape:
        return views.transposed(data, range(data.ndim), axes)
    return Planned(data, _plan_flip(data.shape, data.dtype, tuple(axes)), threads)


@cached_by_shape
def _plan_flip(shape: tuple[int, ...], dtype: DType, axes: tuple[int, ...]) -> ResizePlan:
    maps = [
        AxisMap(n, n, line=(n - 1, -1, 1)) if axis in axes and n > 1 else untouched(n)
        for axis, n in enumerate(shape)
    ]
    return ResizePlan(bind_resizer(ResizeSpec(), dtype, dtype), ResizeGrid.of_maps(maps))
