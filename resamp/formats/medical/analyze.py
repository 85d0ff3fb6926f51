"""Reads Analyze 7.5, with the conventions of SPM and FSL."""

import os
from dataclasses import replace

import numpy as np

from resamp.core.errors import warn
from resamp.core.raster import Geometry, Raster
from resamp.core.text import join_words
from resamp.formats.contract import Format, ReadOptions
from resamp.formats.io.byte_reading import encoding_of, open_stream, read_decoded_head
from resamp.formats.medical import nifti_header

_HEADER_BYTES = nifti_header.NIFTI1_HEADER_BYTES
# The byte offsets of two fields that NIfTI gave another use: Mayo's code for the slices' plane, and
# SPM's origin, which is a voxel index that counts from 1.
_ORIENT_OFFSET, _ORIGIN_OFFSET = 252, 253
# The orient codes other than the default, 0: coronal, sagittal, and the three flipped planes.
_OTHER_ORIENT_CODES = range(1, 6)


def _is_header(path: str) -> bool:
    """Whether a file is an Analyze header: a .hdr of the right size, without NIfTI's magic."""
    head = read_decoded_head(path)
    is_sized = len(head) >= _HEADER_BYTES and head[:4] in (
        _HEADER_BYTES.to_bytes(4),
        _HEADER_BYTES.to_bytes(4, "little"),
    )
    # A file with any other name is more likely NIfTI that has lost its magic string.
    is_named = path.lower().endswith((".hdr", ".hdr.gz"))
    return is_sized and is_named and not nifti_header.has_nifti1_magic(head)


def _recognises(path: str, head: bytes) -> bool:
    return bool(head) and _is_header(nifti_header.find_header_file(path, _is_header))


def open_image(path: str, options: ReadOptions) -> Raster:
    """Open a pair by either of its files. Its axes are taken as LAS, unless it suggests others."""
    path = nifti_header.find_header_file(path, _is_header)
    with open_stream(path, encoding_of(path)) as stream:
        header = nifti_header.read(stream)
    data, axes = nifti_header.open_voxels(path, header, is_pair=True)
    lengths = np.maximum(header["dim"][1:4].astype(int), 1)
    origin = np.frombuffer(header.tobytes(), header["dim"].dtype, 3, _ORIGIN_OFFSET) - 1.0
    # An origin that is unset, or far outside the volume, gives way to the centre.
    if (origin == -1).all() or (np.abs(origin - lengths / 2) > 1.5 * lengths).any():
        origin = (lengths - 1) / 2
    affine = np.diag([*nifti_header.read_spacing(header) * [-1, 1, 1], 1])
    affine[:3, 3] = -affine[:3, :3] @ origin
    image = Raster(data, axes, Geometry(affine, "mm", "RAS"))
    if "S" in axes:
        image = image.with_metadata(color="rgb")
    elif scaling := nifti_header.read_scaling(header):
        image = image.with_metadata(scaling=scaling)
    if image.length("T") > 1 and 0 < header["pixdim"][4] < np.inf:
        image = image.with_metadata(time_step=float(str(header["pixdim"][4])))
    code, matrix_file = header.tobytes()[_ORIENT_OFFSET], nifti_header.stem(path) + ".mat"
    orientation_sources = []
    if code in _OTHER_ORIENT_CODES:
        orientation_sources.append(f"its orient code ({code})")
    if os.path.isfile(matrix_file):
        orientation_sources.append(os.path.basename(matrix_file))
    # Programs disagree on how to apply these, so the image claims no directions at all.
    if orientation_sources:
        spacing_only = Geometry(np.diag([*nifti_header.read_spacing(header), 1]), "mm")
        title = f"the directions that the Analyze input gives by {join_words(orientation_sources)}"
        return replace(image, geometry=spacing_only).with_metadata(forms={}, unread=[title])
    warn(
        f"{path} is Analyze, which does not say which side is left: its axes are taken as LAS; "
        "check left and right against a landmark"
    )
    return image


FORMAT = Format(
    "Analyze",
    _recognises,
    open_image,
    data_files=nifti_header.paired_files,
)
