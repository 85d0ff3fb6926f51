"""The steps of `flip` and `orient`, which mirror and reorder axes without interpolation."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from resamp.core.arrays import Data
from resamp.core.errors import ResampError
from resamp.core.grid_changes import AxisLine, GridChange, matrix_from_lines
from resamp.core.raster import Raster
from resamp.options.geometry import DIRECTIONS
from resamp.pipeline import palettes
from resamp.pipeline.pixels import PixelFormat
from resamp.pipeline.step import PixelStep, Stage, Step
from resamp.plans import views
from resamp.plans.flips import reverse_axes
from resamp.steps.axes import values_by_letter


class Permutation(NamedTuple):
    """A transposition to ``order``, unless that is empty, and then a reversal of the ``flips``."""

    # The input's axes and shape, plus any axis of length 1 that a slice needs to be reoriented.
    axes: str
    shape: tuple[int, ...]
    order: tuple[int, ...]
    flips: tuple[int, ...]
    # For each output axis by letter, the input axis and the indices that it reads.
    lines: dict[str, AxisLine]


class Permute(PixelStep):
    """The base of ``Flip`` and ``Orient``. The details of its stage are a ``Permutation``."""

    @abstractmethod
    def permutation_for(self, axes: str, shape: tuple[int, ...]) -> Permutation: ...

    def plan(self, pixels: PixelFormat, data: Data, threads: int | None) -> Stage:
        permutation = self.permutation_for(pixels.axes, data.shape)
        axes, shape, order, flips, _ = permutation

        def permute(values: Data) -> Data:
            if order:
                rank = len(shape) - (data.ndim - values.ndim)  # Codes have no axis of samples.
                values = views.transpose(views.reshape(values, shape[:rank]), order[:rank])
            return reverse_axes(values, flips, threads) if flips else values

        result = palettes.move_codes(data, permute) if pixels.codes else permute(data)
        if axes != pixels.axes:
            codes = pixels.codes and pixels.codes._replace(axes=axes[:-1])
            pixels = pixels._replace(axes=axes, codes=codes, is_scan=True)
        return Stage(self, pixels, result, permutation)

    def describe(self, stage: Stage, image: Raster) -> Raster:
        axes, shape, _, _, lines = stage.details
        index_map = matrix_from_lines(lines)
        source = Raster(views.reshape(image.data, shape), axes, image.geometry, image.metadata)
        if "slice_timing" in image.metadata and not index_map[2, 2]:
            # The slice axis is z by default. It is about to move, so it must be stated.
            *others, slices = image.metadata.encoding_axes or ("", "", "")
            source = source.with_metadata(encoding_axes=(*others, slices or "Z"))
        return source.resampled(stage.data, index_map)

    def grid_change(self, stage: Stage) -> GridChange:
        return GridChange(stage.details.lines)


@dataclass(frozen=True, eq=False)
class Flip(Permute):
    """Mirrors the axes that are named in ``letters``."""

    letters: str

    def permutation_for(self, axes: str, shape: tuple[int, ...]) -> Permutation:
        named = values_by_letter(
            "flip", [(letter, axes.find(letter)) for letter in self.letters], axes
        )
        lines = {letter: AxisLine(letter, shape[axis] - 1, -1) for letter, axis in named.items()}
        return Permutation(axes, shape, (), tuple(named.values()), lines)

    def attributes(self, stage: Stage) -> dict[str, Any]:
        return {"flip": list(self.letters.lower())}


@dataclass(frozen=True, eq=False)
class Orient(Permute):
    """Reorders and mirrors x, y and z to point in the directions of ``code``, such as RAS."""

    code: str
    # None until ``resolve`` has seen the image's geometry.
    permutation: Permutation | None = None

    def needs_image(self, pixels: PixelFormat) -> bool:
        return self.permutation is None

    def resolve(self, image: Raster) -> Sequence[Step]:
        return [Orient(self.code, _permutation_towards(self.code, image))]

    def permutation_for(self, axes: str, shape: tuple[int, ...]) -> Permutation:
        assert self.permutation
        return self.permutation

    def attributes(self, stage: Stage) -> dict[str, Any]:
        return {"orient": self.code}


def _permutation_towards(code: str, image: Raster) -> Permutation:
    """Find the permutation that brings the image's axes nearest to the directions of ``code``."""
    nearest = nearest_axes(image, "orient")
    old, signs = zip(*(nearest[DIRECTIONS[letter][0]] for letter in code), strict=True)
    sources = dict(zip("XYZ", old, strict=True))
    reversed_axes = [
        axis
        for axis, sign, letter in zip("XYZ", signs, code, strict=True)
        if sign != DIRECTIONS[letter][1]
    ]
    # A slice with no z gets one, if its rows or columns are to run along it.
    added = "".join(a for a in "ZYX" if a not in image.axes and sources[a] != a)
    position = min(image.spatial_axes, default=0)
    axes = image.axes[:position] + added + image.axes[position:]
    order = tuple(axes.index(sources[a]) if a in sources else k for k, a in enumerate(axes))
    flips = tuple(axes.index(axis) for axis in reversed_axes if axis in axes)
    lines = {
        axis: AxisLine(old, image.length(old) - 1, -1) if axis in reversed_axes else AxisLine(old)
        for axis, old in sources.items()
    }
    shape = (*image.shape[:position], *[1] * len(added), *image.shape[position:])
    return Permutation(axes, shape, order, flips, lines)


def nearest_axes(image: Raster, option: str) -> dict[int, tuple[str, int]]:
    """Map each world axis (0, 1, 2) to the letter of the nearest image axis, and its sign.

    The axes are compared through the nearest rotation, so spacing and shear have no influence.
    """
    if image.geometry is None or image.geometry.space is None:
        raise ResampError(
            f"`{option}` needs to know how the input lies in the patient, and the file does not "
            "say: drop it"
        )
    columns = image.geometry.affine[:3, :3]
    lengths = np.linalg.norm(columns, axis=0)
    if not np.isfinite(lengths).all() or np.count_nonzero(lengths) < 2:
        raise ResampError(f"`{option}` needs the axes' directions, and the file's are unusable")
    left, _, right = np.linalg.svd(columns / np.where(lengths > 0, lengths, 1))
    rotation = left @ right
    # Rounded, so that at exactly 45° it is the first axis that wins, on any CPU.
    scores, nearest = np.abs(rotation).round(9), {}
    for _ in range(3):
        world, axis = divmod(int(scores.argmax()), 3)
        nearest[world] = "XYZ"[axis], 1 if rotation[world, axis] > 0 else -1
        scores[world] = scores[:, axis] = -1
    return nearest
