"""How two images differ, in real units, block by block."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from resamp.core.arrays import Array, read_region
from resamp.core.errors import ResampError
from resamp.core.raster import Raster
from resamp.core.regions import Region, slab_shape, split, within
from resamp.core.units import METRES
from resamp.formats.common.layout import arranged, squeezed
from resamp.operations.pixel_encoding import UNSCALED
from resamp.streaming.budget import require_memory
from resamp.streaming.stream import blocks
from resamp.transforms.vectors import Stored

PIECE = 1 << 17
# In voxels. Headers hold float32, and a quaternion loses more.
SAME_PLACE = 0.01


@dataclass
class Difference:
    values: int
    differing: int = 0
    max_error: float = 0.0
    max_at: tuple[int, ...] | None = None
    mean_error: float = 0.0
    # The largest error at each (y, x), when it is asked for.
    errors: Array | None = field(default=None, repr=False)

    def picture(self) -> Raster:
        """Black where the two agree, and white where they differ most."""
        assert self.errors is not None
        peak = self.errors[np.isfinite(self.errors)].max(initial=0) or 1
        return Raster(np.ceil(np.minimum(self.errors / peak, 1) * 255).astype(np.uint8), "YX")


def aligned(a: Raster, b: Raster) -> Raster:
    """B with its axes as A has them, where both files have the same ones.

    One file's guessed axes count only when the shapes differ as they stand.
    """
    guesses = sum(bool(image.metadata.get("axes_guessed")) for image in (a, b))
    if a.axes == b.axes or guesses == 2 or (guesses and a.data.shape == b.data.shape):
        return b
    wanted, found = (set(squeezed(image, keep="").axes) for image in (a, b))
    named = b
    if wanted ^ found == {"C", "S"}:
        # One format's channels are another's samples.
        named = replace(b, axes=b.axes.translate(str.maketrans("CS", "SC")))
    axes = wanted | set(squeezed(named, keep="").axes)
    if "Q" in axes or any(a.length(axis) != named.length(axis) for axis in axes):
        return b
    return arranged(replace(named, data=Stored(b.data).get()), a.axes)


def compare(
    a: Raster, b: Raster, atol: float = 0.0, rtol: float = 0.0, with_map: bool = False
) -> Difference:
    """Values differ where |a − b| > atol + rtol × |b|. NaN equals NaN, and is infinitely far
    from any number. The shapes must be equal."""
    for image in (a, b):
        if image.data.dtype.kind not in "biufc":
            raise ResampError(f"{image.data.dtype} values are not numbers, and cannot be compared")
    result = Difference(math.prod(a.data.shape))
    plane = [a.axes.index(name) for name in "YX" if name in a.axes]
    if with_map:
        require_memory(16 * a.length("Y") * a.length("X"), "the picture of differences")
        result.errors = np.zeros((a.length("Y"), a.length("X")), np.float32)
    copies = 2 + 2 * b.data.dtype.itemsize // a.data.dtype.itemsize
    reserve = getattr(b.data, "overhead", 0)
    for region, block in blocks(a.data, copies=copies, reserve=reserve):
        other = read_region(b.data, region)
        for piece in split(region, slab_shape(block.shape, PIECE)):
            part: Any = (..., *within(piece, region))
            with np.errstate(all="ignore"):
                first, second = _real(block[part], a), _real(other[part], b)
                error = _error(first, second)
                allowed = atol + (
                    rtol and rtol * np.abs(second.astype(np.result_type(second, 1.0)))
                )
                result.differing += int(np.count_nonzero((error > allowed) | np.isinf(error)))
                _record(result, error, piece, plane)
    return result


def displacement(a: Raster, b: Raster) -> float | None:
    """The farthest that two images of one shape put a voxel apart, in A's smallest voxel sides.

    None when they agree, or when either has no geometry to go by.
    """
    if a.geometry is None or b.geometry is None or a.geometry.space != b.geometry.space:
        return None
    units = [METRES.get(image.geometry.unit or "") for image in (a, b) if image.geometry]
    factor = units[1] / units[0] if units[0] and units[1] else 1.0
    ends = np.array([a.length(name) - 1 for name in "XYZ"])
    corners = np.vstack([np.indices((2, 2, 2)).reshape(3, -1) * ends[:, None], np.ones(8)])
    apart = (a.geometry.affine - factor * b.geometry.affine)[:3] @ corners
    voxels = float(np.linalg.norm(apart, axis=0).max()) / (min(a.geometry.spacing) or 1)
    return voxels if voxels > SAME_PLACE else None


def _real(values: Array, image: Raster) -> Array:
    slope, intercept = image.scaling
    return values if image.scaling == UNSCALED else values.astype(np.float64) * slope + intercept


def _error(a: Array, b: Array) -> Array:
    if np.result_type(a, b).kind in "iu":
        # Exact beyond 2^53: the difference always fits the unsigned type.
        larger, smaller = np.maximum(a, b), np.minimum(a, b)
        return np.asarray(larger.astype(np.uint64) - smaller.astype(np.uint64), np.float64)
    wide = np.result_type(a, b, np.float64)
    a, b = a.astype(wide), b.astype(wide)
    error = np.abs(a - b)
    is_same = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(is_same, 0, np.where(np.isnan(error), np.inf, error))


def _record(result: Difference, error: Array, piece: Region, plane: list[int]) -> None:
    worst = np.unravel_index(error.argmax(), error.shape)
    if error[worst] > result.max_error:
        result.max_error = float(error[worst])
        result.max_at = tuple(int(i) + part.start for i, part in zip(worst, piece, strict=True))
    result.mean_error += float(error.sum()) / result.values
    if result.errors is not None:
        flat = np.moveaxis(error, plane, range(len(plane)))
        flat = flat.max(axis=tuple(range(len(plane), error.ndim)), initial=0)
        place: Any = (..., *(piece[axis] for axis in plane))
        target = result.errors[place]
        np.maximum(target, flat, out=target, casting="unsafe")
