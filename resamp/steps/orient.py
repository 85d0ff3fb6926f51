"""Permute and flip a volume's axes to the nearest of the patient's. Nothing is interpolated."""

from dataclasses import replace

import numpy as np

from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.core.raster import Raster
from resamp.plans import views
from resamp.steps.cropping import on_codes
from resamp.steps.job import Job, Orienting

# Where an axis can point to: the world's axis in RAS, and the sign along it.
_TOWARDS = {letter: (k // 2, 1 - 2 * (k % 2)) for k, letter in enumerate("RLAPSI")}


def parse_orient(code: object) -> str:
    text = str(code).strip().upper().removesuffix("+")  # as nibabel's manual writes it
    if sorted(_TOWARDS.get(letter, (-1,))[0] for letter in text) != [0, 1, 2]:
        raise ResampError(
            f"`orient={code!r}` must say where x, y and z point to, with one each of "
            "R or L, A or P, and S or I: such as RAS, LPS or LIA"
        )
    return text


def reoriented(image: Raster, code: str) -> Job:
    if image.geometry is None or image.geometry.space is None:
        raise ResampError(
            "`orient` needs to know how the input lies in the patient, and the file does not say: "
            "drop it"
        )
    nearest = _nearest_axes(image.geometry.affine[:3, :3])
    old, signs = zip(*(nearest[_TOWARDS[letter][0]] for letter in code), strict=True)
    sources = dict(zip("XYZ", old, strict=True))
    flipped = [
        axis
        for axis, sign, letter in zip("XYZ", signs, code, strict=True)
        if sign != _TOWARDS[letter][1]
    ]
    # A slice with no z gets one, if its rows or columns are to run along it.
    added = "".join(a for a in "ZYX" if a not in image.axes and sources[a] != a)
    place = min(image._spatial_axes, default=0)
    axes = image.axes[:place] + added + image.axes[place:]
    order = tuple(axes.index(sources[a]) if a in sources else k for k, a in enumerate(axes))
    flips = tuple(axes.index(axis) for axis in flipped if axis in axes)
    index_map = np.diag([0.0, 0, 0, 1])
    for new, axis in enumerate("XYZ"):
        row = "XYZ".index(sources[axis])
        index_map[row, new] = -1 if axis in flipped else 1
        index_map[row, 3] = image.length(sources[axis]) - 1 if axis in flipped else 0

    def turned(image: Raster) -> Raster:
        shape = (*image.shape[:place], *(1 for _ in added), *image.shape[place:])
        image = replace(image, data=views.reshaped(image.data, shape), axes=axes[: len(shape)])
        if "slice_timing" in image.metadata and sources["Z"] != "Z":  # which no longer goes unsaid
            *others, slices = image.metadata.encoding_axes or ("", "", "")
            image = image._noting(encoding_axes=(*others, slices or "Z"))
        return image.resampled(views.transposed(image.data, order[: len(shape)], flips), index_map)

    return Job(image, on_codes(image, turned), Orienting(code, order, flips))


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
