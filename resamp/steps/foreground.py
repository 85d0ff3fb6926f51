"""The step of `crop_to`, which crops to the bounding box of the nonzero values or of a mask."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from resamp.core.arrays import Array, Data
from resamp.core.description import shape_text
from resamp.core.errors import ResampError
from resamp.core.grid_changes import spatial_lengths
from resamp.core.raster import Raster, world_unit
from resamp.core.regions import Region, whole
from resamp.options.geometry import Spans
from resamp.options.numbers import Distance
from resamp.pipeline import palettes
from resamp.pipeline.pixels import PixelFormat, pixel_format
from resamp.pipeline.planning import apply_steps
from resamp.pipeline.step import Step
from resamp.pipeline.summaries import summarise_blocks
from resamp.plans import views
from resamp.plans.points import MatrixPoints
from resamp.steps import nodata, sizes
from resamp.steps.axes import spatial_axes
from resamp.steps.codes import as_label_codes
from resamp.steps.crop import Crop

# In pixels. Headers hold float32, so a mask's edge may lie this far beyond the intended one.
_EDGE_TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False)
class CropToForeground(Step):
    """Finds the bounding box of ``mask``, adds the margin, and resolves to a ``Crop``.

    Without a mask, it takes the box of the image's own foreground.
    """

    mask: Raster | None
    margin: Distance | None
    # The channels and time points that `crop` selects. Only these are searched.
    selected: Spans
    nodata: float | str | None
    # Whether `set_spacing` changed the image's voxel size, so that its geometry cannot be compared
    # with the mask's.
    is_respaced: bool

    reads_values = True

    def needs_image(self, pixels: PixelFormat) -> bool:
        return True

    def resolve(self, image: Raster) -> Sequence[Step]:
        letters = "".join(image.axes[axis] for axis in spatial_axes(image.axes))
        margins = [self._margin_along(letter, image) for letter in letters]
        if self.mask is None:
            selection = apply_steps([Crop(self.selected)], as_label_codes(image))
            box = _find_box(selection, letters, np.eye(len(letters) + 1), self.nodata)
            empty_message = (
                "`crop_to='nonzero'` finds nothing but zeros and no-data in the input: drop it"
            )
        else:
            mask = palettes.as_codes(self.mask)
            box = _find_box(mask, letters, self._mask_to_image(mask, image, letters), None)
            empty_message = (
                "`crop_to`: the mask is empty, so there is nothing to crop to: give another"
            )
        if box is None:
            raise ResampError(empty_message)
        spans = []
        for letter, margin, low, high in zip(letters, margins, *box, strict=True):
            start = math.floor(low + 0.5 + _EDGE_TOLERANCE)
            stop = math.ceil(high + 0.5 - _EDGE_TOLERANCE)
            if stop <= 0 or start >= image.length(letter):
                raise ResampError(
                    "`crop_to`: the mask lies wholly outside the input: give one that is in the "
                    "same space, or take it there with gridsample"
                )
            spans.append(
                (letter, (max(start - margin, 0), min(stop + margin, image.length(letter))))
            )
        return [Crop(tuple(spans), is_foreground=True)]

    def _margin_along(self, letter: str, image: Raster) -> int:
        """Return the margin along one axis in whole pixels, rounded up."""
        if self.margin is None or self.margin.unit is None:
            return int(self.margin.number) if self.margin else 0
        geometry = image.measured_geometry()
        if image.length(letter) == 1:
            return 0
        if geometry is None or letter not in image.calibrated_axes:
            raise ResampError(
                f"`margin` is a length, but the file gives no spacing in {letter.lower()}: give "
                "whole pixels, or state it with `set_spacing`"
            )
        unit = world_unit(geometry)
        length = sizes.to_file_unit("margin", self.margin, unit)
        return math.ceil(length / geometry.spacing["XYZ".index(letter)] - _EDGE_TOLERANCE)

    def _mask_to_image(self, mask: Raster, image: Raster, letters: str) -> Array:
        """Return the matrix from the mask's indices to the image's, the last letter first."""
        have_geometry = mask.geometry is not None and image.geometry is not None
        is_same_size = all(mask.length(letter) == image.length(letter) for letter in "XYZ")
        if is_same_size and (self.is_respaced or not have_geometry):
            return np.eye(len(letters) + 1)
        if not have_geometry or (mask.length("Z") > 1 and "Z" not in letters):
            own, other = (
                shape_text(tuple(spatial_lengths(each.axes, each.shape).values()))
                for each in (image, mask)
            )
            raise ResampError(
                f"`crop_to`: the mask is {other} and the input is {own}, and their headers do not "
                "say how they lie on each other: give a mask of the input's size"
            )
        from resamp.transforms.chain import chain_points

        [points] = chain_points(image, letters, mask, ())
        assert isinstance(points, MatrixPoints)
        return points.matrix


def _find_box(
    image: Raster, letters: str, matrix: Array, missing: float | str | None
) -> Array | None:
    """Find the bounding box of the foreground, mapped through ``matrix``, or None if it is empty.

    The two rows are the low and the high pixel edges, in the order of ``letters``. If part of the
    image is transparent, the foreground is the rest. Otherwise it is whatever is neither zero nor
    missing.
    """
    pixels, (slope, intercept) = pixel_format(image), image.scaling
    axes = tuple(image.axes.find(letter) for letter in letters)
    data = image.data
    if pixels.alpha is not None:
        axis, region = image.axes.index("S"), list(whole(image.shape))
        region[axis] = slice(pixels.alpha, pixels.alpha + 1)
        alpha = views.crop_or_pad(data, tuple(region))
        if not all(summarise_blocks(alpha, _is_all_nonzero)):
            return _bounding_box(alpha, axes, matrix, [(0, 0)])
        is_last = pixels.alpha == pixels.samples - 1
        region[axis] = (
            slice(0, pixels.alpha) if is_last else slice(pixels.alpha + 1, pixels.samples)
        )
        data = views.crop_or_pad(data, tuple(region))
    zero = -intercept / slope
    if image.dtype.kind in "iu" and abs(zero - round(zero)) < _EDGE_TOLERANCE:
        zero = round(zero)
    background = [(zero, zero)]
    if found := nodata.find_nodata(pixels, missing):
        background.append(found.value_range)
    elif pixels.padding and missing is None:
        background.append((min(pixels.padding), max(pixels.padding)))
    return _bounding_box(data, axes, matrix, background)


def _is_all_nonzero(region: Region, block: Array) -> bool:
    return bool(block.all())


def _bounding_box(
    data: Data, axes: tuple[int, ...], matrix: Array, background: Sequence[tuple[float, float]]
) -> Array | None:
    """Find the bounding box of the values that lie in none of the ``background`` ranges."""
    boxes = summarise_blocks(data, partial(_block_bounding_box, axes, matrix, background))
    if not (found := [box for box in boxes if box is not None]):
        return None
    half_voxel = np.abs(matrix[:-1, :-1]).sum(axis=1) / 2  # from a voxel's centre to its corners
    lows, highs = np.min(found, axis=0)[0] - half_voxel, np.max(found, axis=0)[1] + half_voxel
    return np.array([lows[::-1], highs[::-1]])


def _block_bounding_box(
    axes: tuple[int, ...],
    matrix: Array,
    background: Sequence[tuple[float, float]],
    region: Region,
    block: Array,
) -> Array | None:
    """Find the lowest and the highest mapped centres of one block's foreground pixels.

    Return None if it has none. In ``axes``, −1 stands for an axis that the block lacks.
    """
    is_foreground = block == block if block.dtype.kind in "fc" else np.ones((), bool)
    for low, high in background:
        is_foreground = is_foreground & (
            block != low if low == high else (block < low) | (block > high)
        )
    present = [axis for axis in axes if axis >= 0]
    planes = np.moveaxis(is_foreground, present, range(-len(present), 0))
    planes = planes.reshape(-1, *[block.shape[axis] if axis >= 0 else 1 for axis in axes])
    is_foreground = planes[0]
    for plane in planes[1:]:  # NumPy is slow to reduce a pixel's few samples.
        is_foreground = is_foreground | plane
    if not (rows := np.argwhere(is_foreground.any(axis=-1))).shape[0]:
        return None
    if matrix[:-1, 1:-1].astype(bool).sum(axis=1)[matrix[:-1, 0] != 0].any():
        # The rows are oblique after the mapping, so the ends of any row may touch the box.
        row_masks = is_foreground[tuple(rows.T)]
        ends = row_masks.argmax(axis=1), row_masks.shape[1] - 1 - row_masks[:, ::-1].argmax(axis=1)
    else:
        columns = np.flatnonzero(is_foreground.any(axis=tuple(range(is_foreground.ndim - 1))))
        ends = np.full(len(rows), columns[0]), np.full(len(rows), columns[-1])
    points = np.concatenate([np.column_stack([rows, end]) for end in ends])
    points += [region[axis].start if axis >= 0 else 0 for axis in axes]
    mapped = points[:, ::-1] @ matrix[:-1, :-1].T + matrix[:-1, -1]
    return np.array([mapped.min(axis=0), mapped.max(axis=0)])
