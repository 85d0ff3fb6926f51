"""Output grids that derive from the input's: upright, or with another size or voxel spacing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from resamp.core.arrays import Array, Data
from resamp.core.coordinates import LONGEST_AXIS
from resamp.core.dtypes import DType
from resamp.core.errors import ResampError
from resamp.core.grid_changes import GridChain, GridChange, Lengths, spatial_lengths
from resamp.core.metadata import declared_fields
from resamp.core.raster import Raster
from resamp.pipeline.pixels import PixelFormat
from resamp.pipeline.planning import Pipeline
from resamp.pipeline.step import PixelStep, Stage, Step
from resamp.steps import sizes
from resamp.steps.filtering import ValueConversion
from resamp.steps.interpolation import Interpolation
from resamp.steps.orient import nearest_axes
from resamp.steps.resize import Resize
from resamp.steps.sizes import SizeTarget
from resamp.transforms.kinds import invert_affine

# In radians. Headers hold float32, so an axis that is parallel to the world's may be this far off.
_ANGLE_TOLERANCE = 1e-5
# In voxels. A length that exceeds a whole number by less than this is not rounded up.
_LENGTH_TOLERANCE = 1e-3
# An upright grid of this many voxels or more is refused.
_MAX_VOXELS = LONGEST_AXIS // 16


@dataclass(frozen=True, eq=False)
class GeometryOnlyWarp(PixelStep):
    """Stands in for a warp in a pipeline that only works out where the pixels go.

    Its result has the right shape, but its values mean nothing.
    """

    change: GridChange
    # The new lengths of the axes that change.
    lengths: Lengths = field(default_factory=dict)
    # An image that has the result's geometry. None keeps the input's.
    reference: Raster | None = None

    def plan(self, pixels: PixelFormat, data: Data, threads: int | None) -> Stage:
        if not self.lengths:
            return Stage(self, pixels, data)
        shape = [self.lengths.get(a, n) for a, n in zip(pixels.axes, data.shape, strict=True)]
        return Stage(
            self, pixels._replace(codes=None), np.broadcast_to(np.zeros((), data.dtype), shape)
        )

    def describe(self, stage: Stage, image: Raster) -> Raster:
        return image if self.reference is None else image.with_grid_of(stage.data, self.reference)

    def grid_change(self, stage: Stage) -> GridChange:
        return self.change


@dataclass(frozen=True, eq=False)
class Upright(Step):
    """Finds a grid that holds the whole input, with each axis along the nearest world axis.

    It resolves to a ``GeometryOnlyWarp``, unless the input is upright already. The sizes of
    ``resize`` refer to the upright grid.
    """

    resize: Resize | None
    antialias: bool = False

    def for_labels(self) -> Step:
        return replace(self, resize=self.resize and self.resize.for_labels())

    def for_geometry(self) -> Step:
        return replace(self, resize=self.resize and self.resize.for_geometry())

    def with_dtype(self, dtype: DType) -> Step:
        return replace(self, resize=self.resize and self.resize.with_dtype(dtype))

    def needs_image(self, pixels: PixelFormat) -> bool:
        return True

    def resolve(self, image: Raster) -> Sequence[Step]:
        nearest, resize = nearest_axes(image, "upright"), self.resize
        assert image.geometry
        affine, spacing = image.geometry.affine, list(image.geometry.spacing)
        directions = np.zeros((3, 3))
        for world, (letter, sign) in nearest.items():
            directions[world, "XYZ".index(letter)] = sign
        if np.allclose(
            affine[:3, :3], directions * spacing, 0, _ANGLE_TOLERANCE * np.array(spacing)
        ):
            if resize is None:
                return []
            return [replace(resize, interpolation=resize.interpolation._replace(rounding="ceil"))]
        if resize and isinstance(resize.target, SizeTarget) and resize.target.option == "spacing":
            for axis, side in sizes.find_spacings(resize.target.sides, image)[1].items():
                spacing["XYZ".index(image.axes[axis])] = side
            resize = None
        warp = self._warp_onto(image, directions * spacing)
        return [warp, resize] if resize else [warp]

    def _warp_onto(self, image: Raster, edges: Array) -> GeometryOnlyWarp:
        """Build the warp onto a grid that is centred on the input and covers it.

        ``edges`` are the edge vectors of an output voxel, as columns.
        """
        assert image.geometry
        old_affine = image.geometry.affine
        size = np.array([image.length(letter) for letter in "XYZ"])
        to_index = invert_affine(old_affine, "the input's affine")
        spans = np.abs(np.linalg.solve(edges, old_affine[:3, :3])) @ size
        if not math.prod(spans.tolist()) < _MAX_VOXELS:
            raise ResampError("`spacing` is too small: the output's length overflows")
        new_size = np.maximum(np.ceil(spans - _LENGTH_TOLERANCE), 1).astype(np.int64)
        lengths = dict(zip("XYZ", new_size.tolist(), strict=True))
        if any(n > 1 and letter not in image.axes for letter, n in lengths.items()):
            raise ResampError(
                "`upright` would make a volume of this oblique slice: drop it, or first convert "
                "the slice with `to_layout='ZYX'`"
            )
        affine = np.eye(4)
        affine[:3, :3] = edges
        affine[:3, 3] = old_affine[:3] @ [*(size - 1) / 2, 1] - edges @ (new_size - 1) / 2
        matrix = to_index @ affine
        matrix[3] = 0, 0, 0, 1
        # NIfTI's sform and qform both get the new grid, even if they differed in the input.
        codes = [code for code, _ in image.nifti_forms.values()]
        metadata = {"forms": dict.fromkeys(("sform", "qform"), (codes[0], affine))} if codes else {}
        reference = Raster(image.data, image.axes, replace(image.geometry, affine=affine), metadata)
        return GeometryOnlyWarp(
            GridChange(matrix=matrix, antialias=self.antialias), lengths, reference
        )


class OutputGrid(NamedTuple):
    """The grid that `size`, `spacing` or `upright` ask of a warp. The field of view is kept."""

    target: SizeTarget | None = None
    is_upright: bool = False

    def derive_from(self, result: Raster) -> tuple[GridChain, Raster]:
        """Return the chain from the grid of ``result`` to the new grid, and an image on that."""
        resize = None
        if self.target:
            is_spaced = self.target.option == "spacing"
            interpolation = Interpolation(coordinates="half_pixel_symmetric" if is_spaced else None)
            resize = Resize(self.target, interpolation, ValueConversion())
        step = Upright(resize) if self.is_upright else resize
        steps = [step] if step else []
        lengths = spatial_lengths(result.axes, result.shape)
        metadata = {
            rule.key: value
            for rule, value in declared_fields(result.metadata)
            if rule.describes_grid
        }
        blank = np.broadcast_to(np.uint8(0), [*lengths.values()])
        pipeline = Pipeline(steps, Raster(blank, "".join(lengths), result.geometry, metadata), None)
        return pipeline.grid_chain(), pipeline.outline()
