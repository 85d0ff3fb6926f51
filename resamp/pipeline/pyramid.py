"""Builds pyramids, in which each level is the one before it, halved."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from fractions import Fraction

import numpy as np

from resamp.core.arrays import Array, LazyArray
from resamp.core.errors import ResampError, warn
from resamp.core.plan import PlannedArray
from resamp.core.raster import Raster
from resamp.core.spec import resize_spec
from resamp.pipeline import budget
from resamp.pipeline.rawfile import Spool
from resamp.pipeline.stream import iter_blocks, load
from resamp.plans.picking import gather_by_indices
from resamp.plans.resize import plan_resize

# In pixels. `levels="auto"` stops at the first level with no halved side longer than this.
THUMBNAIL_SIDE = 256
# Set aside from the start for the TIFF writer, so that a small budget is refused before the work.
TIFF_WRITER_BYTES = 32 * budget.MIB
# Without a budget, a level stays in memory if it takes at most one part in this many of the
# allowance. A larger one goes to a temporary file.
_IN_MEMORY_DIVISOR = 4
# The relative tolerance within which a step between two levels counts as a whole number.
_WHOLE_STEP_TOLERANCE = 1e-6


def plan_halvings(
    image: Raster, levels: int | str | None, pyramid: str | None
) -> list[tuple[int, ...]]:
    """Return the axes that are halved for each level after the first.

    ``levels`` and ``pyramid`` are the options of those names. Too many levels are refused.
    """
    if levels is None:
        return []
    # The first level that each axis is halved for.
    starts = dict.fromkeys(image.spatial_axes, 1)
    if "Z" in image.axes and pyramid == "xy":
        del starts[image.axes.index("Z")]
    elif image.length("Z") > 1 and pyramid == "iso":
        starts[image.axes.index("Z")] += _halvings_until_cubic(image)

    def longest(level: int) -> int:
        return max(image.shape[k] >> max(level + 1 - start, 0) for k, start in starts.items())

    max_levels = next(level for level in itertools.count() if longest(level) <= 1) + 1
    if levels == "auto":
        levels = next(level for level in range(max_levels) if longest(level) <= THUMBNAIL_SIDE) + 1
    if isinstance(levels, str) or not 1 <= levels <= max_levels:
        raise ResampError(
            f"`levels={levels!r}` does not suit a longest side of {longest(0)}: "
            f"use 1 to {max_levels}, or auto"
        )
    return [tuple(k for k in starts if level >= starts[k]) for level in range(1, levels)]


def _halvings_until_cubic(image: Raster) -> int:
    """Return how often x and y must be halved before their spacing is within √2 of z's."""
    if image.geometry is None or image.calibrated_axes != "XYZ":
        warn("`pyramid='iso'` takes the voxels as cubic: state their size with `set_spacing`")
        return 0
    *xy_spacing, z_spacing = (step or 1.0 for step in image.geometry.spacing)
    possible = max(image.length("X"), image.length("Y")).bit_length() - 1
    return min(max(round(math.log2(z_spacing / max(xy_spacing))), 0), possible)


def downsample_level(
    data: Array | LazyArray, shape: Sequence[int], steps: Sequence[float], mode: str
) -> PlannedArray:
    """Plan the next level of a pyramid, whose pixels are ``steps`` times as large on each axis.

    A whole step is kept exactly: a partial last pixel is dropped, or completed by repeating the
    border, as ``shape`` says. Along any other axis both levels cover the same extent.
    """
    mode = "nearest" if data.dtype.kind not in "iuf" else mode
    scales, indices = {}, [np.arange(length) for length in data.shape]
    for axis, (old, new, step) in enumerate(zip(data.shape, shape, steps, strict=True)):
        whole_step = round(step)
        if (
            old != new
            and math.isclose(step, whole_step, rel_tol=_WHOLE_STEP_TOLERANCE)
            and abs(new * whole_step - old) < whole_step
        ):
            scales[axis] = Fraction(1, whole_step)
            indices[axis] = np.arange(max(old, new * whole_step)).clip(max=old - 1)
        elif old != new:
            scales[axis] = Fraction(new, old)
    data, scales = gather_by_indices(data, indices), scales or {0: Fraction(1)}
    spec = resize_spec(
        axes=list(scales), scales=list(scales.values()), mode=mode, antialias=mode != "nearest"
    )
    return PlannedArray(data, plan_resize(data.shape, data.dtype, spec))


@contextmanager
def compute_tiff_levels(
    image: Raster, levels: int | str | None, pyramid: str | None, mode: str
) -> Iterator[list[Array | LazyArray]]:
    """Compute the levels of a TIFF pyramid, full size first, and keep them for a ``with`` block.

    Each level is computed only once. TIFF halves only y and x, and has no field for a level's
    offset, so all levels cover the same extent.
    """
    halved_axes = plan_halvings(image, levels, "xy")
    if (
        pyramid
        and image.length("Z") > 1
        and plan_halvings(image, len(halved_axes) + 1, pyramid) != halved_axes
    ):
        warn(f"TIFF keeps every z plane at each level: for `pyramid={pyramid!r}`, write .ome.zarr")
    with ExitStack() as stack:
        arrays = [_materialise(image.data, stack) if halved_axes else image.data]
        for axes in halved_axes:
            old = arrays[-1].shape
            shape = [-(-n // 2) if k in axes else n for k, n in enumerate(old)]
            level = downsample_level(arrays[-1], shape, np.divide(old, shape).tolist(), mode)
            arrays.append(_materialise(level, stack))
        yield arrays


def _materialise(data: Array | LazyArray, stack: ExitStack) -> Array | LazyArray:
    """Compute lazy data once: into memory if they are small, or else into a temporary file."""
    if not isinstance(data, LazyArray):
        return data
    if (
        budget.user_limit() is None
        and data.nbytes <= budget.request_allowance(0) // _IN_MEMORY_DIVISOR
    ):
        return load(data)
    spool = Spool(data.shape, data.dtype)
    stack.callback(spool.close)
    for _, block in iter_blocks(data, reserve=TIFF_WRITER_BYTES):
        spool.append(block)
    return spool
