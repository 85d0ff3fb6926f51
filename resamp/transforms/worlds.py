"""The world coordinates in which ITK, FSL and FreeSurfer place an image's voxels.

A transform has a meaning only in the world of the tool that made it.
"""

import copy
from collections.abc import Sequence

import numpy as np

from resamp.core.arrays import Array
from resamp.core.errors import ResampError, warn
from resamp.core.raster import Raster, world_unit
from resamp.core.units import unit_factor
from resamp.formats.common.conversions import RAS_TO_LPS
from resamp.transforms.kinds import invert_affine

# NIfTI's code for a form in scanner coordinates.
_SCANNER_CODE = 1
# NIfTI's forms count as equal, and a form as free of shear, within this error in each entry.
_FORM_TOLERANCE = 1e-4
# The GeoTIFF keys for the EPSG code of a projected and of a geographic coordinate system.
_PROJECTED_KEY, _GEOGRAPHIC_KEY = 3072, 2048
# The code of a coordinate system that is defined by further keys.
_USER_DEFINED = 32767
# The TIFF tag that holds the values of keys that are floats.
_DOUBLE_PARAMS_TAG = 34736
# The GeoTIFF keys that define the horizontal coordinate system, without the free-text citations.
_CRS_KEYS = {*range(2048, 4096)} - {2049, 3073}


class World:
    """The world coordinates of a pair of images: LPS, in one unit.

    A geometry without anatomical directions is taken as it is, as in ITK. With ``reads_like_itk``,
    headers are interpreted as ITK interprets them.
    """

    def __init__(
        self, reference: Raster, moving: Raster, rank: int, reads_like_itk: bool, in_mm: bool
    ) -> None:
        self.rank, self.reads_like_itk = rank, reads_like_itk
        self.unit = "mm" if reference.geometry and reference.geometry.space else _unit(reference)
        itk_readable = [each for each in (reference, moving) if _is_nifti(each) or _is_nrrd(each)]
        if in_mm:
            self.unit = "mm"
        elif reads_like_itk and itk_readable:
            self.unit = _unit(itk_readable[0]) and (
                "mm" if _is_nifti(itk_readable[0]) else _unit(itk_readable[0])
            )
        elif reads_like_itk and _has_unread_calibration(reference):
            raise ResampError(
                "ITK does not read a TIFF's calibration, so the units of its transform are not "
                "known: convert the images to NRRD, register those, and give that `reference`"
            )

    def by_headers(self) -> "World":
        """Return a world in the same unit that follows each header, without ITK's own rules."""
        world = copy.copy(self)
        world.reads_like_itk = False
        return world

    def index_to_world(self, image: Raster) -> Array:
        """Return the matrix from the image's indices, x first, to this world."""
        if image.geometry is None:
            return np.eye(self.rank + 1)
        affine, factor = image.geometry.affine, unit_factor(_unit(image), self.unit)
        if self.reads_like_itk and _is_nifti(image):
            affine, factor = _itk_affine(image, affine), unit_factor(_unit(image), "mm")
        elif self.reads_like_itk and _is_nrrd(image):
            factor = 1.0  # ITK ignores its units.
        affine = RAS_TO_LPS @ affine if image.geometry.space else affine
        return reduce_to_rank(np.diag([factor, factor, factor, 1]) @ affine, self.rank)


def index_map_between(source: Raster, target: Raster) -> Array:
    """Return the 4×4 map from an index of ``source`` to that of the same position in ``target``.

    It follows the headers. Two 2-D images without anatomical directions count as lying in one
    plane, whatever their z.
    """
    check_projections(target, source, has_transforms=False)
    pair = (source, target)
    is_flat = all(x.length("Z") == 1 and not (x.geometry and x.geometry.space) for x in pair)
    world = World(source, target, rank := 2 if is_flat else 3, reads_like_itk=False, in_mm=False)
    matrix, indices = np.eye(4), [*range(rank), 3]
    matrix[np.ix_(indices, indices)] = invert_affine(
        world.index_to_world(target), "an image's affine"
    ) @ world.index_to_world(source)
    return matrix


def to_fsl(image: Raster, rank: int) -> Array:
    """Return the matrix from the image's indices to FSL's scaled voxel coordinates.

    These are the index times pixdim, with x reversed if the header is right-handed.
    """
    geometry = image.geometry
    matrix = np.diag([*_pixdim(image), 1.0])
    if geometry and geometry.space and np.linalg.det(geometry.affine[:3, :3]) > 0:
        last = image.length("X") - 1
        matrix[0, 0], matrix[0, 3] = -matrix[0, 0], last * matrix[0, 0]
    return reduce_to_rank(matrix, rank)


def reduce_to_rank(matrix: Array, rank: int) -> Array:
    """Drop the z row and column of a 4×4 matrix if ``rank`` is 2."""
    return matrix if rank == 3 else matrix[..., [0, 1, 3], :][..., [0, 1, 3]]


def check_projections(moving: Raster, reference: Raster, has_transforms: bool) -> None:
    """Refuse two GeoTIFFs in different map projections, or only warn if there are transforms."""
    moving_keys, reference_keys = _projection(moving), _projection(reference)
    if not moving_keys or not reference_keys:
        return
    codes = [
        each.get(_PROJECTED_KEY, each.get(_GEOGRAPHIC_KEY, _USER_DEFINED))
        for each in (moving_keys, reference_keys)
    ]
    differ = moving_keys != reference_keys if _USER_DEFINED in codes else codes[0] != codes[1]
    if differ and has_transforms:
        warn("the input and the reference state different map projections; neither is converted")
    elif differ and _USER_DEFINED in codes:
        raise ResampError(
            "the input and the reference define their map projections differently: reproject one "
            "first, as gdalwarp does, or add `transforms='identity'` if both are the same"
        )
    elif differ:
        raise ResampError(
            f"the input is in EPSG:{codes[0]} and the reference in EPSG:{codes[1]}, and resamp "
            "does not change map projections: reproject one first, as gdalwarp does"
        )


def _projection(image: Raster) -> dict[int, int | Sequence[float]]:
    """Return the GeoTIFF keys that define the image's coordinate system. Empty if it has none."""
    geotiff = image.metadata.geotiff or {"keys": ()}
    keys = geotiff["keys"]
    entries = (keys[at : at + 4] for at in range(4, len(keys) - 3, 4))
    return {
        key: geotiff["doubles"][value : value + count] if location == _DOUBLE_PARAMS_TAG else value
        for key, location, count, value in entries
        if key in _CRS_KEYS
    }


def _itk_affine(image: Raster, affine: Array) -> Array:
    """Return the affine that ITK reads from a NIfTI header.

    If the two forms differ, ITK takes the qform, unless the sform is in scanner coordinates and has
    no shear. It always takes the spacing from pixdim.
    """
    forms = image.nifti_forms
    if len(forms) == 2:
        (code, sform), qform = forms["sform"], forms["qform"][1]
        columns = _directions(sform)
        is_rigid = np.allclose(columns @ columns.T, np.eye(3), rtol=0, atol=_FORM_TOLERANCE)
        if not (is_rigid and code == _SCANNER_CODE) and not np.allclose(
            sform, qform, 0, _FORM_TOLERANCE
        ):
            return qform
    if forms and image.metadata.pixdim:
        affine = affine.copy()
        affine[:3, :3] = _directions(affine) * _pixdim(image)
    return affine


def _directions(affine: Array) -> Array:
    """Return the unit direction of each axis, as columns."""
    return affine[:3, :3] / np.maximum(np.linalg.norm(affine[:3, :3], axis=0), 1e-300)


def _pixdim(image: Raster) -> Sequence[float]:
    spacing = image.geometry.spacing if image.geometry else (1, 1, 1)
    return (image.nifti_forms and image.metadata.pixdim) or spacing


def _is_nifti(image: Raster) -> bool:
    return "forms" in image.metadata


def _is_nrrd(image: Raster) -> bool:
    return "nrrd" in image.metadata and not _is_nifti(image)


def _has_unread_calibration(image: Raster) -> bool:
    """Whether the image is a TIFF whose geometry comes from metadata that ITK ignores."""
    is_tiff = image.metadata.format == "TIFF" and "resolution" not in image.metadata
    return bool(is_tiff and image.geometry and not np.allclose(image.geometry.affine, np.eye(4)))


def _unit(image: Raster) -> str | None:
    """Return the unit of the image's geometry, if it has one."""
    geometry = image.geometry
    return None if geometry is None else world_unit(geometry)
