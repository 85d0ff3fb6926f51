"""Fuses a warp with the crop, the flip and the resize after it, so as to interpolate only once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from resamp.core.arrays import Array
from resamp.core.dtypes import DType
from resamp.core.errors import ResampError
from resamp.core.grid_changes import GridChange, embed_submatrix, extract_submatrix, moved_axes
from resamp.core.raster import Raster
from resamp.core.spec import SampleSpec
from resamp.options.geometry import Angle
from resamp.options.values import FilterModes
from resamp.pipeline.pixels import PixelFormat, pixel_format
from resamp.pipeline.planning import Pipeline
from resamp.pipeline.step import Step
from resamp.plans.following import with_unblended_fill
from resamp.plans.matrices import check_invertible
from resamp.plans.points import MatrixPoints
from resamp.presets.resolve import preset
from resamp.steps.cast import Cast
from resamp.steps.channels import library_fill
from resamp.steps.filtering import ValueConversion
from resamp.steps.interpolation import Interpolation
from resamp.steps.motions import require_axes, rotation_about_centre
from resamp.steps.output_grids import GeometryOnlyWarp
from resamp.steps.resize import Resize
from resamp.steps.sample import Placement
from resamp.steps.warp import Warp


@dataclass(frozen=True, eq=False)
class MatrixAndRotation(Step):
    """The `matrix` and then the `rotate` of a call of a recipe, on the input's own grid.

    It resolves to a ``GeometryOnlyWarp``, for a ``SinglePass`` to carry out.
    """

    square: Array | None
    angles: Sequence[Angle]
    antialias: bool

    def needs_image(self, pixels: PixelFormat) -> bool:
        return True

    def resolve(self, image: Raster) -> Sequence[Step]:
        matrix = rotation_about_centre(image, self.angles) if self.angles else np.eye(4)
        if self.square is not None:
            rank = len(self.square) - 1
            letters = require_axes(image, "XYZ"[:rank], f"`matrix` is {rank}-D")
            check_invertible(self.square, [image.length(letter) for letter in reversed(letters)])
            matrix = embed_submatrix(self.square, letters) @ matrix
        return [GeometryOnlyWarp(GridChange(matrix=matrix, antialias=self.antialias))]


@dataclass(frozen=True, eq=False)
class SinglePass(Step):
    """Runs several steps that move pixels as one warp.

    The steps are planned only to find their combined matrix. If none turns out to be a warp, they
    run as they are. As in a resize, the input's border pixels extend to its outer edges.
    """

    steps: tuple[Step, ...]
    interpolation: Interpolation
    conversion: ValueConversion

    def for_labels(self) -> Step:
        steps = tuple(filter(None, (step.for_labels() for step in self.steps)))
        interpolation = self.interpolation._replace(modes=FilterModes("label"))
        return SinglePass(steps, interpolation, self.conversion.for_labels())

    def with_dtype(self, dtype: DType) -> Step:
        steps = tuple(step.with_dtype(dtype) for step in self.steps)
        return replace(self, steps=steps, conversion=self.conversion._replace(dtype=dtype.name))

    def needs_image(self, pixels: PixelFormat) -> bool:
        return True

    def resolve(self, image: Raster) -> Sequence[Step]:
        planned = Pipeline(self.steps, image, None)
        chain, steps = planned.grid_chain(), [stage.step for stage in planned.stages]
        warps = [step for step in steps if isinstance(step, GeometryOnlyWarp)]
        if not warps:
            resizes = any(isinstance(step, Resize) for step in steps)
            return steps if resizes else [*steps, Cast(self.conversion)]
        matrix, before, after = chain.matrix(), chain.grids[0], chain.grids[-1]
        letters = "".join(after)
        if len(letters) == 3 and before["Z"] == after["Z"] and "Z" not in moved_axes(matrix):
            letters = letters.replace("Z", "")
        pairs = zip(image.axes, image.shape, planned.data.shape, strict=True)
        if any(n != m for letter, n, m in pairs if letter not in letters):
            raise ResampError("a warp changes only x, y and z: resize the other axes on their own")
        square, warp = extract_submatrix(matrix, letters), self._warp_for(pixel_format(image))
        points = MatrixPoints(square, [after[letter] for letter in letters], warp.antialias)
        has_reference = any(each.reference for each in warps)
        placement = Placement(planned.outline()) if has_reference else Placement(None, matrix)
        axes = tuple(map(image.axes.index, letters))
        return warp.sampling_steps(image, axes, [points], placement, square[None], matrix=square)

    def _warp_for(self, pixels: PixelFormat) -> Warp:
        """Build the warp that has the resize's mode, antialiasing and fill."""
        interpolation, conversion = self.interpolation, self.conversion
        mode = interpolation.mode_for(
            bool(pixels.labels or pixels.has_codes), conversion.linear_light
        )
        if conversion.fill is None and interpolation.like:
            conversion = conversion._replace(fill=library_fill(preset(interpolation.like), pixels))
        spec = with_unblended_fill(SampleSpec(mode, in_voxels=True))
        antialias = interpolation.antialiases(mode)
        return Warp(
            spec, interpolation.modes.default if mode == "label" else mode, conversion, antialias
        )
