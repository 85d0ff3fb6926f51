"""The base class of all warps, and the warps by a grid, a flow or AffineGrid's theta.

Once it has seen the image, each warp resolves to the points to sample and the placement of the
result.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from resamp.core.arrays import Array
from resamp.core.coordinates import axis_maps
from resamp.core.description import shape_text
from resamp.core.dtypes import DType
from resamp.core.errors import ResampError
from resamp.core.grid_changes import GridChain, Lengths, extract_submatrix, moved_axes
from resamp.core.raster import UNSCALED, Raster
from resamp.core.spec import ResizeSpec, SampleSpec
from resamp.options.sides import AxisValues
from resamp.pipeline import palettes
from resamp.pipeline.pixels import PixelFormat
from resamp.pipeline.step import ImageStep, Step
from resamp.plans import views
from resamp.plans.following import resample_points_along_chain
from resamp.plans.matrices import to_square_matrix
from resamp.plans.points import AffinePoints, GridPoints, MatrixPoints, Points
from resamp.steps import directions, sizes
from resamp.steps.axes import is_single_slice, picture_axes, spatial_axes
from resamp.steps.filtering import ValueConversion
from resamp.steps.output_grids import OutputGrid
from resamp.steps.resize import index_map
from resamp.steps.sample import Placement, SampleAtPoints
from resamp.transforms import grids
from resamp.transforms.vectors import VectorArray


@dataclass(frozen=True, eq=False)
class NameAxes(ImageStep):
    """Gives the axes other letters. ``shape`` may add axes of length 1."""

    axes: str
    shape: tuple[int, ...]

    def apply(self, image: Raster, threads: int | None) -> Raster:
        data = views.reshape(image.data, self.shape)
        return Raster(data, self.axes, image.geometry, image.metadata)


@dataclass(frozen=True, eq=False)
class RotateVectors(ImageStep):
    """Rotates an image's vector channels, ahead of the warp that moves them.

    ``rotations`` is None if the rotation varies from place to place, which is refused.
    """

    rotations: Array | None
    batch_axis: int

    def notes(self, source: PixelFormat) -> tuple[str, ...]:
        return ("turning the vectors",)

    def apply(self, image: Raster, threads: int | None) -> Raster:
        return directions.rotate_vectors(image, self.rotations, self.batch_axis, threads)


class Regridding(NamedTuple):
    """The change from a warp's own output grid to the grid that was asked for."""

    chain: GridChain
    # From a new index to an old one.
    matrix: Array
    lengths: Lengths
    # The letters of the axes that change.
    moved: str
    placement: Placement


@dataclass(frozen=True, eq=False)
class Warp(Step):
    """The settings that all warps share. Any files of the warp have been read or opened already."""

    # Its mode is a placeholder until the image is known.
    spec: SampleSpec
    # The mode that was given. By default it is label for a label map, and otherwise linear.
    mode: str | None
    conversion: ValueConversion
    antialias: bool
    output_grid: OutputGrid | None = field(default=None, kw_only=True)

    def for_labels(self) -> Step:
        return replace(self, mode="label", conversion=ValueConversion())

    def with_dtype(self, dtype: DType) -> Step:
        return replace(self, conversion=self.conversion._replace(dtype=dtype.name))

    def needs_image(self, pixels: PixelFormat) -> bool:
        return True

    def sampling_steps(
        self,
        image: Raster,
        axes: tuple[int, ...],
        points: Sequence[Points],
        placement: Placement,
        matrices: Array | None,
        batch_axes: Sequence[int] = (0,),
        **fields: Any,
    ) -> list[Step]:
        """Build the steps that sample the image at these points, rotating its vectors first.

        ``matrices`` give the same points, if the warp is by matrices. ``fields`` are passed on to
        ``SampleAtPoints``.
        """
        is_labels = image.is_label_map or palettes.has_codes(image)
        mode = self.mode or (
            "label" if is_labels and not self.conversion.linear_light else "linear"
        )
        spec, conversion, rotations = fields.pop("spec", self.spec), self.conversion, None
        batch = {axis: image.shape[axis] for axis in batch_axes} if len(points) > 1 else {}
        if matrices is not None and len(batch) < 2 and directions.has_directions(image):
            letters = "".join(image.axes[axis] for axis in axes)
            lengths = dict(zip(letters, points[0].shape, strict=True))
            outline = placement._replace(has_voxel_size=True).outline(image, lengths)
            rotations = directions.content_rotations(image, outline, matrices, letters)
        steps: list[Step] = []
        if directions.changes_values(image, rotations):
            steps.append(RotateVectors(rotations, min(batch, default=0)))
            if conversion.dtype is None and image.scaling == UNSCALED:
                conversion = conversion._replace(dtype=image.dtype.name)
        spec = spec if spec.mode == mode else spec._replace(mode=mode)
        fields |= {"antialias": self.antialias, "prefers_colours": self.mode != "label"}
        sample = SampleAtPoints(
            spec,
            axes,
            points,
            placement,
            conversion,
            batch,
            matrices,
            rotations=rotations,
            **fields,
        )
        return [*steps, sample]

    def regrid(
        self, image: Raster, placement: Placement, lengths: Lengths, may_change: str
    ) -> Regridding:
        """Find the change from the warp's own output grid, of these lengths, to ``output_grid``.

        Refuse it if it changes an axis whose letter is not in ``may_change``.
        """
        assert self.output_grid
        chain, reference = self.output_grid.derive_from(placement.outline(image, lengths))
        matrix, before, after = chain.matrix(), chain.grids[0], chain.grids[-1]
        moved = {*moved_axes(matrix), *(a for a in after if after[a] != before[a])} & {*after}
        if others := moved - {*may_change}:
            raise ResampError(
                f"this warp leaves {min(others).lower()} alone, but the output's grid would change "
                "it: name only the other axes, or resize the result"
            )
        placement = Placement(reference, has_voxel_size=placement.has_voxel_size)
        return Regridding(chain, matrix, after, "".join(moved), placement)

    def _covering_placement(
        self, image: Raster, axes: tuple[int, ...], shape: tuple[int, ...]
    ) -> Placement:
        """Return the placement of an output of this shape that covers the input's field of view."""
        coordinates = "align_corners" if self.spec.align_corners else "half_pixel"
        cover = ResizeSpec(sizes=shape, axes=axes, coordinate_transformation_mode=coordinates)
        return Placement(index_map=index_map(image.axes, axis_maps(cover, image.shape)))


@dataclass(frozen=True, eq=False)
class WarpByVectors(Warp):
    """Warps by a grid of points or by a flow, with one array of vectors for each batch item."""

    vectors: Sequence[VectorArray]
    is_flow: bool

    def resolve(self, image: Raster) -> Sequence[Step]:
        vectors, shape = self.vectors, self.vectors[0].shape
        subject = f"`{'flow' if self.is_flow else 'grid'}` has shape {shape}"
        steps, image, axes = _fit_to_points(image, shape[-1], len(vectors), subject)
        expected = (*(image.shape[axis] for axis in axes), len(axes))
        if self.is_flow and shape != expected:
            raise ResampError(f"{subject}, but {expected} was expected: a vector for each pixel")
        points = [(grids.FlowPoints if self.is_flow else GridPoints)(each) for each in vectors]
        grid = None if self.is_flow else vectors[0] if len(vectors) == 1 else vectors[0].stored.data
        placement = self._covering_placement(image, axes, points[0].shape)
        if self.output_grid:
            letters = "".join(image.axes[axis] for axis in axes)
            lengths = dict(zip(letters, points[0].shape, strict=True))
            regridded = self.regrid(image, placement, lengths, letters)
            point_arrays = [
                resample_points_along_chain(each, regridded.chain, letters) for each in points
            ]
            points, placement = [GridPoints(each) for each in point_arrays], regridded.placement
            grid = point_arrays[0] if len(point_arrays) == 1 and not self.is_flow else None
        return [*steps, *self.sampling_steps(image, axes, points, placement, None, grid=grid)]


@dataclass(frozen=True, eq=False)
class WarpByTheta(Warp):
    """Warps by AffineGrid's matrices, with one for each batch item."""

    theta: Array
    size: AxisValues[int] | None

    def resolve(self, image: Raster) -> Sequence[Step]:
        theta, align_corners = self.theta, self.spec.align_corners
        subject = f"`theta` is {shape_text(theta.shape[1:])}"
        steps, image, axes = _fit_to_points(image, theta.shape[1], len(theta), subject)
        lengths = requested_lengths(self.size, image)
        if not lengths.keys() <= set(axes):
            raise ResampError("`size`: a warp changes only x, y and z")
        shape = tuple(lengths.get(axis, image.shape[axis]) for axis in axes)
        in_lengths = [image.shape[axis] for axis in axes]
        in_pixels = grids.theta_in_pixels(theta, in_lengths, shape, align_corners)
        last_rows = np.tile(np.eye(len(axes) + 1)[-1], (len(theta), 1, 1))
        squares = np.concatenate([in_pixels, last_rows], axis=1)
        placement = self._covering_placement(image, axes, shape)
        if self.output_grid:
            letters = "".join(image.axes[axis] for axis in axes)
            regridded = self.regrid(
                image, placement, dict(zip(letters, shape, strict=True)), letters
            )
            squares, placement = (
                squares @ extract_submatrix(regridded.matrix, letters),
                regridded.placement,
            )
            shape = tuple(regridded.lengths[letter] for letter in letters)
            in_pixels = squares[:, :-1]
        points: list[Points]
        fields: dict[str, Any]
        if self.antialias or self.output_grid:  # These need pixel coordinates.
            points = [
                MatrixPoints(to_square_matrix(each), shape, self.antialias) for each in in_pixels
            ]
            fields = {"spec": self.spec._replace(in_voxels=True), "matrix": in_pixels}
        else:
            points = [AffinePoints(matrix, shape, align_corners) for matrix in theta]
            fields = {"theta": drop_single_batch(theta), "size_is_given": bool(lengths)}
        return [*steps, *self.sampling_steps(image, axes, points, placement, squares, **fields)]


def drop_single_batch(matrices: Array) -> Array:
    """Drop the batch axis of a stack that holds only one matrix."""
    return matrices[0] if len(matrices) == 1 else matrices


def requested_lengths(size: AxisValues[int] | None, image: Raster) -> dict[int, int]:
    """Return the output lengths that `size` asks for, by the position of each axis."""
    if size is None:
        return {}
    is_slice = is_single_slice(image.axes, image.shape)
    targets = sizes.match_target(sizes.SizeTarget("size", size), image.axes, is_slice)
    return sizes.output_sizes(targets, image.shape, None)


def _fit_to_points(
    image: Raster, rank: int, batch: int, subject: str
) -> tuple[list[Step], Raster, tuple[int, ...]]:
    """Check the image against points of this rank and batch size, naming its axes if needed.

    Return the steps that name the axes, the image after them, and its spatial axes. ``subject``
    describes the points at the start of a message.
    """
    steps: list[Step] = []
    is_tensor = image.metadata.axes_guessed and image.data.ndim == rank + 2 and rank <= 3
    space = "ZYX"[-rank:]
    if is_tensor and image.axes != f"Q{space}S":
        steps.append(naming := NameAxes(f"QC{space}", image.shape))  # as ONNX would take the array
        image = naming.apply(image, None)
    axes = spatial = spatial_axes(image.axes)
    if len(axes) > rank:
        axes = picture_axes(image.axes, is_single_slice(image.axes, image.shape))
    described = f"{shape_text(image.shape)} {image.axes}"
    if len(axes) != rank:
        raise ResampError(
            f"{subject}, which is {rank}-D, but the input ({described}) needs "
            f"{len(spatial)}-D; if its axes are wrong, name them with `layout`"
        )
    if batch > 1 and (image.axes[0] in "XYZS" or image.shape[0] != batch):
        raise ResampError(
            f"{subject} with a batch of {batch}, but the input ({described}) has no such first "
            "axis: give a batch of 1, or one for each item"
        )
    return steps, image, axes


def find_item_axis(image: Raster, count: int, preferred: str, warped: str, subject: str) -> int:
    """Find the first of the ``preferred`` axes that is not warped and has length ``count``.

    ``subject`` describes the matrices at the start of a message.
    """
    letters = [axis for axis in preferred if axis in image.axes and axis not in warped]
    fitting = [axis for axis in letters if image.length(axis) == count]
    if count > 1 and not fitting:
        raise ResampError(
            f"{subject}, but the input ({shape_text(image.shape)} {image.axes}) has no {count} "
            "time points or channels: give one matrix, or one for each"
        )
    return image.axes.index(fitting[0]) if fitting else 0
