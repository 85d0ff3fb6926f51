"""Permute and flip a volume's axes to the nearest of the patient's. Nothing is interpolated."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from resamp.core.arrays import Array, Data
from resamp.core.errors import ResampError
from resamp.core.raster import Raster
from resamp.options.geometry import DIRECTIONS
from resamp.pipeline import palettes
from resamp.pipeline.step import ImageStep
from resamp.plans import views


class Permutation(NamedTuple):
    """The array's axes are put in ``order``, and then those in ``flips`` are reversed."""

    # With any that a slice lacks and needs, which have length 1.
    axes: str
    order: tuple[int, ...]
    flips: tuple[int, ...]
    # From a new index (x, y, z, 1) to an old one.
    index_map: Array


@dataclass(frozen=True, eq=False)
class Orient(ImageStep):
    """``code`` says where x, y and z are to point to, such as RAS."""

    code: str

    def apply(self, image: Raster, threads: int | None) -> Raster:
        axes, order, flips, index_map = permutation_for(image, self.code)
        lengths = iter(image.shape)
        shape = tuple(next(lengths) if letter in image.axes else 1 for letter in axes)

        def turn(data: Data) -> Data:
            rank = len(shape) - (len(image.axes) - data.ndim)  # Codes have no axis of samples.
            return views.transposed(views.reshaped(data, shape[:rank]), order[:rank], flips)

        is_coded = palettes.has_colours(image)
        turned = palettes.move_codes(image.data, turn) if is_coded else turn(image.data)
        source = Raster(views.reshaped(image.data, shape), axes, image.geometry, image.metadata)
        if "slice_timing" in image.metadata and not index_map[2, 2]:  # z no longer goes unsaid
            *others, slices = image.metadata.encoding_axes or ("", "", "")
            source = source.with_metadata(encoding_axes=(*others, slices or "Z"))
        return source.resampled(turned, index_map)

    def attributes(self) -> dict[str, Any]:
        return {"orient": self.code}


def permutation_for(image: Raster, code: str) -> Permutation:
    if image.geometry is None or image.geometry.space is None:
        raise ResampError(
            "`orient` needs to know how the input lies in the patient, and the file does not say: "
            "drop it"
        )
    nearest = _nearest_axes(image.geometry.affine[:3, :3])
    old, signs = zip(*(nearest[DIRECTIONS[letter][0]] for letter in code), strict=True)
    sources = dict(zip("XYZ", old, strict=True))
    flipped = [
        axis
        for axis, sign, letter in zip("XYZ", signs, code, strict=True)
        if sign != DIRECTIONS[letter][1]
    ]
    # A slice with no z gets one, if its rows or columns are to run along it.
    added = "".join(a for a in "ZYX" if a not in image.axes and sources[a] != a)
    place = min(image.spatial_axes, default=0)
    axes = image.axes[:place] + added + image.axes[place:]
    order = tuple(axes.index(sources[a]) if a in sources else k for k, a in enumerate(axes))
    flips = tuple(axes.index(axis) for axis in flipped if axis in axes)
    index_map = np.diag([0.0, 0, 0, 1])
    for new, axis in enumerate("XYZ"):
        row = "XYZ".index(sources[axis])
        index_map[row, new] = -1 if axis in flipped else 1
        index_map[row, 3] = image.length(sources[axis]) - 1 if axis in flipped else 0
    return Permutation(axes, order, flips, index_map)


def _nearest_axes(columns: Array) -> dict[int, tuple[str, int]]:
    """For each axis of the world: the image's axis that is nearest to it, and its sign.

    They are judged by the nearest rotation, so neither spacing nor shear sways them.
    """
    lengths = np.linalg.norm(columns, axis=0)
    if not np.isfinite(lengths).all() or np.count_nonzero(lengths) < 2:
        raise ResampError("`orient` needs the axes' directions, and the file's are unusable")
    left, _, right = np.linalg.svd(columns / np.where(lengths > 0, lengths, 1))
    rotation = left @ right
    # Rounded, so that at exactly 45° it is the first axis that wins, on any CPU.
    free, found = np.abs(rotation).round(9), {}
    for _ in range(3):
        world, own = divmod(int(free.argmax()), 3)
        found[world] = "XYZ"[own], 1 if rotation[world, own] > 0 else -1
        free[world] = free[:, own] = -1
    return found
