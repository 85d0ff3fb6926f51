"""Measures how two images differ, in real units and block by block."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from resamp.core.arrays import Array, read_region
from resamp.core.description import image_facts
from resamp.core.dtypes import apply_scaling
from resamp.core.errors import ResampError
from resamp.core.raster import UNSCALED, Geometry, Raster
from resamp.core.regions import Region, relative_to, slab_shape, split
from resamp.core.units import METRES_PER_UNIT
from resamp.formats.common.layout import arrange_axes, squeeze_axes
from resamp.pipeline.planning import apply_steps
from resamp.pipeline.stream import iter_blocks
from resamp.steps.orient import Orient
from resamp.transforms.vectors import ArrayCache
from resamp.transforms.worlds import index_map_between

VALUES_PER_PIECE = 1 << 17
# In voxels. Headers hold float32, and a quaternion loses more.
POSITION_TOLERANCE = 0.01


@dataclass
class Comparison:
    """The result of ``compare``, with the keys of its ``--json``. Where the shapes differ,
    ``values`` is 0.
    """

    equal: bool
    a: dict[str, Any]
    b: dict[str, Any]
    values: int = 0
    differing: int = 0
    max_error: float = 0.0
    max_at: tuple[int, ...] | None = None
    mean_error: float = 0.0

    def __bool__(self) -> bool:
        return self.equal


def draw_errors(errors: Array) -> Raster:
    """Draw errors as a picture: black where the images agree, and white where they differ most."""
    peak = errors[np.isfinite(errors)].max(initial=0) or 1
    return Raster(np.ceil(np.minimum(errors / peak, 1) * 255).astype(np.uint8), "YX")


def align_axes(a: Raster, b: Raster) -> Raster:
    """Put B's axes in A's order, if both images have the same axes with the same lengths.

    Where one file's axes are only a guess, B is left alone if the shapes agree as they are.
    """
    guesses = sum(bool(image.metadata.axes_guessed) for image in (a, b))
    if a.axes == b.axes or guesses == 2 or (guesses and a.shape == b.shape):
        return b
    wanted, found = (set(squeeze_axes(image, keep="").axes) for image in (a, b))
    named = b
    if wanted ^ found == {"C", "S"}:
        # One format's channels are another's samples.
        named = replace(b, axes=b.axes.translate(str.maketrans("CS", "SC")))
    axes = wanted | set(squeeze_axes(named, keep="").axes)
    if "Q" in axes or any(a.length(axis) != named.length(axis) for axis in axes):
        return b
    return arrange_axes(replace(named, data=ArrayCache(b.data).get()), a.axes)


def reorient_like(a: Raster, b: Raster) -> Raster:
    """Permute and mirror B's spatial axes, so that each of its voxels lies where A's does."""
    if a.geometry is None or b.geometry is None:
        raise ResampError(
            f"`world` needs a geometry, and {'B' if a.geometry else 'A'} has none: drop it"
        )
    # With A's indices for a world, to point along the world's axes is to run as A does.
    in_a = replace(b, geometry=Geometry(index_map_between(b, a), space="RAS"))
    turned = apply_steps([Orient("RAS")], in_a)
    is_same_size = all(a.length(axis) == turned.length(axis) for axis in "XYZ")
    if not is_same_size or measure_displacement(
        replace(a, geometry=Geometry(np.eye(4), space="RAS")), turned
    ):
        raise ResampError(
            "`world` matches two orders of the same voxels, but B lies on another grid: take it "
            "to A's first, with resamp gridsample B OUT -r A"
        )
    return replace(turned, geometry=a.geometry)


def compare_values(
    a: Raster, b: Raster, atol: float, rtol: float, errors: Array | None
) -> Comparison:
    """Compare two images' values. They differ where |a − b| > atol + rtol × |b|.

    NaN equals NaN, and is infinitely far from any number. ``errors`` receives the largest error at
    each y and x.
    """
    result = Comparison(a.shape == b.shape, image_facts(a), image_facts(b))
    if not result.equal:
        return replace(result, max_error=math.inf, mean_error=math.inf)
    for image in (a, b):
        if image.dtype.kind not in "biufc":
            raise ResampError(f"{image.dtype} values are not numbers, and cannot be compared")
    result.values = math.prod(a.shape)
    plane = [a.axes.index(name) for name in "YX" if name in a.axes]
    copies = 2 + 2 * b.dtype.itemsize // a.dtype.itemsize
    reserve = getattr(b.data, "overhead", 0)
    for region, block in iter_blocks(a.data, copies=copies, reserve=reserve):
        other = read_region(b.data, region)
        for piece in split(region, slab_shape(block.shape, VALUES_PER_PIECE)):
            part: Any = (..., *relative_to(piece, region))
            with np.errstate(all="ignore"):
                first, second = _real_values(block[part], a), _real_values(other[part], b)
                error = _absolute_error(first, second)
                allowed = atol + (
                    rtol and rtol * np.abs(second.astype(np.result_type(second, 1.0)))
                )
                result.differing += int(np.count_nonzero((error > allowed) | np.isinf(error)))
                _record_errors(result, error, piece, plane, errors)
    return replace(result, equal=not result.differing)


def measure_displacement(a: Raster, b: Raster) -> float | None:
    """Measure how far apart two headers put the same voxel at most, in A's smallest voxel sides.

    Return None if they agree, or if either has no geometry to go by.
    """
    if a.geometry is None or b.geometry is None or a.geometry.space != b.geometry.space:
        return None
    units = [METRES_PER_UNIT.get(image.geometry.unit or "") for image in (a, b) if image.geometry]
    factor = units[1] / units[0] if units[0] and units[1] else 1.0
    ends = np.array([a.length(name) - 1 for name in "XYZ"])
    corners = np.vstack([np.indices((2, 2, 2)).reshape(3, -1) * ends[:, None], np.ones(8)])
    apart = (a.geometry.affine - factor * b.geometry.affine)[:3] @ corners
    voxels = float(np.linalg.norm(apart, axis=0).max()) / (min(a.geometry.spacing) or 1)
    return voxels if voxels > POSITION_TOLERANCE else None


def _real_values(values: Array, image: Raster) -> Array:
    return values if image.scaling == UNSCALED else apply_scaling(image.scaling, values)


def _absolute_error(a: Array, b: Array) -> Array:
    """Compute |a − b| as float64, with 0 where both are NaN and infinity where one is."""
    if np.result_type(a, b).kind in "iu":
        # Exact beyond 2^53: the difference always fits the unsigned type.
        larger, smaller = np.maximum(a, b), np.minimum(a, b)
        return np.asarray(larger.astype(np.uint64) - smaller.astype(np.uint64), np.float64)
    wide = np.result_type(a, b, np.float64)
    a, b = a.astype(wide), b.astype(wide)
    error = np.abs(a - b)
    is_same = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(is_same, 0, np.where(np.isnan(error), np.inf, error))


def _record_errors(
    result: Comparison, error: Array, piece: Region, plane: list[int], errors: Any
) -> None:
    """Add one piece's errors to the result's statistics, and to the picture of errors."""
    worst = np.unravel_index(error.argmax(), error.shape)
    if error[worst] > result.max_error:
        result.max_error = float(error[worst])
        result.max_at = tuple(int(i) + part.start for i, part in zip(worst, piece, strict=True))
    result.mean_error += float(error.sum()) / result.values
    if errors is not None:
        flat = np.moveaxis(error, plane, range(len(plane)))
        flat = flat.max(axis=tuple(range(len(plane), error.ndim)), initial=0)
        place: Any = (..., *(piece[axis] for axis in plane))
        target = errors[place]
        np.maximum(target, flat, out=target, casting="unsafe")
