"""Converts SimpleITK images to rasters and back."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from resamp.core.errors import ResampError, warn
from resamp.core.extras import import_optional
from resamp.core.raster import Raster
from resamp.formats.fields.losses import loss_warning
from resamp.formats.io.refusals import cannot_hold
from resamp.formats.medical import itk_images
from resamp.pipeline.stream import load

if TYPE_CHECKING:
    import SimpleITK


def to_raster(image: SimpleITK.Image) -> Raster:
    """Copy the pixels, and take the grid as ITK does: in LPS, and for a volume in millimetres."""
    import SimpleITK

    if image.GetPixelIDTypeAsString().startswith("label"):
        raise ResampError("this SimpleITK image is a label map: convert it with LabelMapToLabel")
    rank = image.GetDimension()
    directions = np.reshape(image.GetDirection(), (rank, rank)).T
    grid = itk_images.ItkGrid(np.array(image.GetSpacing()), np.array(image.GetOrigin()), directions)
    return itk_images.from_itk_layout(SimpleITK.GetArrayFromImage(image), rank, grid)


def from_raster(image: Raster) -> SimpleITK.Image:
    """Make the image that SimpleITK would read from a MetaImage file of this one."""
    sitk = import_optional("SimpleITK", None, "to_sitk")
    fitted = itk_images.fit_to_itk(image)
    image, is_vector = fitted.image, itk_images.has_components(fitted.image)
    if image.dtype.kind not in ("iuf" if is_vector else "iufc"):
        raise cannot_hold("SimpleITK", f"these {image.dtype} values", "use to_numpy")
    if message := loss_warning("SimpleITK", fitted):
        warn(message)
    result = sitk.GetImageFromArray(load(image.data, copies=2), isVector=is_vector)
    grid = itk_images.itk_grid(image)
    result.SetSpacing(grid.spacing.tolist())
    result.SetOrigin(grid.origin.tolist())
    result.SetDirection(grid.directions.T.ravel().tolist())
    return result
