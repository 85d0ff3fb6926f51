"""The warp onto a reference's grid through registration transforms, which follows ITK's rules."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from resamp.core.description import shape_text
from resamp.core.errors import ResampError, warn
from resamp.core.raster import Raster
from resamp.pipeline.step import Step
from resamp.plans.points import MatrixPoints
from resamp.steps.axes import spatial_axes
from resamp.steps.sample import Placement, Registration, SampleAtPoints
from resamp.steps.warp import NameAxes, Warp, find_item_axis
from resamp.transforms.chain import chain_points
from resamp.transforms.kinds import AffineTransform, FieldTransform, Transform

# ITK takes the print resolution of these formats as the pixel size, so its transforms do too.
MEASURED_BY_RESOLUTION = ("JPEG", "TIFF")


@dataclass(frozen=True, eq=False)
class WarpOntoReference(Warp):
    """Resamples the image onto the grid of ``reference``, through a chain of transforms."""

    reference: Raster
    transforms: Sequence[Transform]

    def resolve(self, image: Raster) -> Sequence[Step]:
        steps: list[Step] = []
        if add_z := self._z_axis_step(image):
            steps.append(add_z)
            image = add_z.apply(image, None)
        letters = self._shared_axes(image, self.reference)
        axes = tuple(image.axes.index(letter) for letter in letters)
        moving, fixed = _with_itk_geometry(image), _with_itk_geometry(self.reference)
        _check_geometries(moving, fixed, bool(self.transforms))
        batch_axis = self._volumes_axis(image, letters)
        placement, grid = Placement(self.reference), None
        if self.output_grid:
            lengths = {letter: self.reference.length(letter) for letter in letters}
            regridded = self.regrid(image, placement, lengths, letters)
            placement, grid = regridded.placement, (regridded.matrix, regridded.lengths)
        points = chain_points(moving, letters, fixed, self.transforms, self.antialias, grid)
        matrices = [each.matrix for each in points if isinstance(each, MatrixPoints)]
        names = tuple(f"{each.name}: {each.kind}" for each in self.transforms)
        *before, sample = self.sampling_steps(
            image,
            axes,
            points,
            placement,
            np.array(matrices) if matrices else None,
            [batch_axis],
            registration=Registration(self.transforms, names),
        )
        assert isinstance(sample, SampleAtPoints)
        if not any(isinstance(each, FieldTransform) for each in self.transforms):
            # Without a field, the checks read no data, so they need not wait for the write.
            sample = sample.check_registration(image.shape)
        return [*steps, *before, sample]

    def _z_axis_step(self, image: Raster) -> NameAxes | None:
        """Return the step that gives a 2-D image a Z axis of length 1, or None if it needs none.

        It needs one if it has a position in a patient, the reference is a volume, and no transform
        is 2-D.
        """
        is_in_patient = image.geometry is not None and image.geometry.space is not None
        is_planar = any(each.rank == 2 for each in self.transforms)
        if "Z" in image.axes or self.reference.length("Z") == 1 or not is_in_patient or is_planar:
            return None
        axes, shape, position = image.axes, image.shape, min(spatial_axes(image.axes))
        return NameAxes(
            axes[:position] + "Z" + axes[position:], (*shape[:position], 1, *shape[position:])
        )

    def _volumes_axis(self, image: Raster, letters: str) -> int:
        """Find the axis along which a series has one matrix for each volume, or else 0."""
        axes = set()
        for each in self.transforms:
            if isinstance(each, AffineTransform) and each.is_series:
                subject = f"{each.name} is a list of {len(each.matrix)} matrices"
                axes.add(find_item_axis(image, len(each.matrix), "TCQ", letters, subject))
        if len(axes) > 1:
            raise ResampError(
                "the lists among `transforms` differ in length: give one for each volume"
            )
        return axes.pop() if axes else 0

    def _shared_axes(self, image: Raster, reference: Raster) -> str:
        """Return the spatial axes that both images have, in the image's array order.

        A volume of one slice can count as 2-D.
        """
        pair = (image, reference)
        depths = [each.length("Z") if "Z" in each.axes else 0 for each in pair]
        is_plane = not all(depths) or any(each.rank == 2 for each in self.transforms)
        letters = "YX" if is_plane and max(depths) <= 1 else "ZYX"
        if not all(set(letters) <= set(each.axes) for each in pair):
            own, other = (f"{shape_text(each.shape)} {each.axes}" for each in pair)
            raise ResampError(
                f"the input is {own} and the reference is {other}, but two pictures or two "
                "volumes were expected: convert the picture with `to_layout='ZYX'` to make it a "
                "volume of one slice, or correct the input's axes with `layout`"
            )
        return "".join(letter for letter in image.axes if letter in letters)


def _with_itk_geometry(image: Raster) -> Raster:
    """Return the image with the geometry that ITK would read from its file."""
    is_measured = image.metadata.format in MEASURED_BY_RESOLUTION
    return replace(image, geometry=image.measured_geometry()) if is_measured else image


def _check_geometries(image: Raster, reference: Raster, has_transforms: bool) -> None:
    """Refuse two images whose headers cannot align them, and warn if only one is anatomical."""
    for role, own, other in (
        ("input", image.geometry, reference.geometry),
        ("reference", reference.geometry, image.geometry),
    ):
        if other and own is None and not has_transforms:
            raise ResampError(
                f"the {role} has no geometry, so the headers cannot align the two: to take its "
                "voxels as 1 wide, from 0, as ITK does, add `transforms='identity'`"
            )
        if other and own and other.space and not own.space:
            warn(f"the {role} names no anatomical directions, so it is taken as LPS, as ITK does")
