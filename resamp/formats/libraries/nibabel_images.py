"""Converts nibabel images, by way of a NIfTI header, so that they mean what a NIfTI file would."""

from __future__ import annotations

import io
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from resamp.core.arrays import Array
from resamp.core.dtypes import native_dtype
from resamp.core.errors import warn
from resamp.core.extras import import_optional
from resamp.core.raster import UNSCALED, Raster
from resamp.formats.common.conversions import convert_to_real_values
from resamp.formats.contract import WriteOptions
from resamp.formats.fields.losses import loss_warning
from resamp.formats.medical import nifti, nifti_header
from resamp.pipeline.stream import load

if TYPE_CHECKING:
    from nibabel.nifti1 import Nifti1Image


def to_raster(image: Any) -> Raster:
    """Load the voxels of any spatial image, with x as the last axis."""
    import nibabel
    from numpy.lib.recfunctions import structured_to_unstructured

    values, scaling = _load_stored_values(image)
    # A new image has its own copy of the header, which nibabel brings into line with the affine.
    image_class = type(image) if isinstance(image, nibabel.Nifti1Pair) else nibabel.Nifti2Image
    nibabel_header = image_class(image.dataobj, image.affine, image.header).header
    header = nifti_header.read(io.BytesIO(nibabel_header.binaryblock))
    data, axes = values.T, nifti_header.axes_of(values.ndim)
    if data.dtype.names:  # RGB or RGBA
        data, axes = structured_to_unstructured(data), axes + "S"
    extensions = [(each.get_code(), each.content) for each in nibabel_header.extensions]
    result = nifti.build_raster(
        data.astype(native_dtype(data.dtype), copy=False), axes, header, extensions
    )
    result.metadata.pop("scaling", None)
    if scaling != UNSCALED:
        result.metadata["scaling"] = scaling
    if not isinstance(image, nibabel.Nifti1Pair):
        result.metadata["nifti"]["version"] = 1
    return _with_exact_affine(result, image.affine)


def _load_stored_values(image: Any) -> tuple[Array, tuple[float, float]]:
    """Load the voxels as they are stored, with the slope and intercept that still apply to them."""
    from nibabel.arrayproxy import ArrayProxy

    proxy = image.dataobj
    if type(proxy) is ArrayProxy:  # Its subclasses scale each volume on its own.
        return proxy.get_unscaled(), (float(proxy.slope), float(proxy.inter))
    return np.asarray(proxy), UNSCALED


def _with_exact_affine(image: Raster, affine: Array | None) -> Raster:
    """Replace the header's affine, which may be float32, with the object's own float64 one."""
    forms = image.metadata["forms"]
    if affine is None or not forms or image.geometry is None:
        return image
    name, (code, _) = next(iter(forms.items()))
    affine = np.array(affine, np.float64)
    image = replace(image, geometry=replace(image.geometry, affine=affine))
    return image.with_metadata(forms=forms | {name: (code, affine)})


def from_raster(image: Raster) -> Nifti1Image:
    """Make a NIfTI image in memory.

    It holds real values, since nibabel applies a slope only to what it loads from a file.
    """
    nibabel = import_optional("nibabel", None, "to_nibabel")
    fitted = nifti.fit(convert_to_real_values(image)[0], WriteOptions("image.nii"))
    if message := loss_warning("NIfTI", fitted):
        warn(message)
    image, block = fitted.image, nifti.header_bytes(fitted.image)
    is_nifti2 = int(np.frombuffer(block, np.int32, 1)[0]) == nifti_header.NIFTI2_HEADER_BYTES
    image_class = nibabel.Nifti2Image if is_nifti2 else nibabel.Nifti1Image
    header = image_class.header_class.from_fileobj(io.BytesIO(block))
    values = np.require(load(image.data), requirements="W")
    if "S" in image.axes:
        values = np.ascontiguousarray(values).view(header.get_data_dtype())[..., 0]
    is_in_patient_space = image.geometry is not None and image.geometry.space is not None
    affine = (
        image.geometry.affine
        if image.geometry and is_in_patient_space
        else header.get_best_affine()
    )
    return image_class(values.T, affine, header)
