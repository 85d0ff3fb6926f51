"""The binary header of NIfTI-1 and NIfTI-2, and of Analyze, from which NIfTI-1 grew.

A header is a NumPy structured array with no axes. nibabel parses these headers too, but takes
longer to import than a small volume takes to resize, and twice that where pydicom is installed.
"""

import math
import os
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np

from resamp.core.arrays import Array, LazyArray
from resamp.core.errors import ResampError
from resamp.formats.io.byte_reading import encoding_of
from resamp.formats.io.refusals import DamagedFile
from resamp.formats.io.stored_arrays import open_stored_array

# The fields of each version in the file's order, as name:dtype.
_NIFTI1_FIELDS = """
    sizeof_hdr:i4 unused:V35 dim_info:u1 dim:8i2 intent_p1:f4 intent_p2:f4 intent_p3:f4
    intent_code:i2 datatype:i2 bitpix:i2 slice_start:i2 pixdim:8f4 vox_offset:f4 scl_slope:f4
    scl_inter:f4 slice_end:i2 slice_code:u1 xyzt_units:u1 cal_max:f4 cal_min:f4 slice_duration:f4
    toffset:f4 extremes:2i4 descrip:S80 aux_file:S24 qform_code:i2 sform_code:i2 quatern:3f4
    qoffset:3f4 srow:(3,4)f4 intent_name:S16 magic:S4"""
_NIFTI2_FIELDS = """
    sizeof_hdr:i4 magic:S8 datatype:i2 bitpix:i2 dim:8i8 intent_p1:f8 intent_p2:f8
    intent_p3:f8 pixdim:8f8 vox_offset:i8 scl_slope:f8 scl_inter:f8 cal_max:f8 cal_min:f8
    slice_duration:f8 toffset:f8 slice_start:i8 slice_end:i8 descrip:S80 aux_file:S24 qform_code:i4
    sform_code:i4 quatern:3f8 qoffset:3f8 srow:(3,4)f8 slice_code:i4 xyzt_units:i4 intent_code:i4
    intent_name:S16 dim_info:u1 unused:V15"""
# By the header's ``datatype`` code. RGB and RGBA are types of their own.
_DTYPE_NAMES = {2: "u1", 4: "i2", 8: "i4", 16: "f4", 32: "c8", 64: "f8", 128: "(3,)u1", 256: "i1"}
_DTYPE_NAMES |= {512: "u2", 768: "u4", 1024: "i8", 1280: "u8", 1792: "c16", 2304: "(4,)u1"}
TYPES = {code: np.dtype(name) for code, name in _DTYPE_NAMES.items()}
# Valid codes that are not read: packed bits; "unknown", "all", float128 and complex256.
_ONE_BIT_CODE, _UNSUPPORTED_CODES = 1, (0, 255, 1536, 2048)
IMG_SUFFIXES = (".img", ".img.gz")
NIFTI1_HEADER_BYTES, NIFTI2_HEADER_BYTES = 348, 540
# After the header come four bytes, the first of which says whether extensions follow.
EXTENSION_FLAG_BYTES = 4
_MAX_RANK = 7
# How near 1 a quaternion's squared vector must be to count as a half turn: 3 float32 epsilons.
_HALF_TURN_TOLERANCE = 3.6e-7


def has_nifti1_magic(head: bytes) -> bool:
    """Whether a file's first bytes are marked as NIfTI-1, either a single file or a pair."""
    return head[344:348] in (b"n+1\0", b"ni1\0")


def has_nifti2_magic(head: bytes) -> bool:
    """Whether a file's first bytes are marked as NIfTI-2, either a single file or a pair."""
    return head[4:8] in (b"n+2\0", b"ni2\0")


def _header_dtype(is_nifti2: bool) -> np.dtype[Any]:
    words = (_NIFTI2_FIELDS if is_nifti2 else _NIFTI1_FIELDS).split()
    return np.dtype([tuple(word.split(":")) for word in words])


def read(stream: BinaryIO) -> Array:
    """Read a header of either version, in either byte order."""
    start = stream.read(8)
    record = _header_dtype(has_nifti2_magic(start))
    is_little = int.from_bytes(start[:4], "little") == record.itemsize
    block = start + stream.read(record.itemsize - 8)
    return np.ndarray((), record.newbyteorder("<" if is_little else ">"), block)


def create(lengths: tuple[int, ...], dtype: np.dtype[Any], is_nifti2: bool) -> Array:
    """Make a header for data with these lengths, x first, and this type, with a spacing of 1."""
    header = np.zeros((), _header_dtype(is_nifti2))
    header["sizeof_hdr"] = header.itemsize
    header["magic"] = b"n+2\0\r\n\x1a\n" if is_nifti2 else b"n+1"
    header["dim"], header["pixdim"] = (len(lengths), *lengths, *[1] * (_MAX_RANK - len(lengths))), 1
    header["datatype"] = next(code for code, each in TYPES.items() if each == dtype)
    header["bitpix"] = 8 * dtype.itemsize
    return header


def stem(path: str) -> str:
    """Return the path without its suffix, and without a .gz after that."""
    return os.path.splitext(path[:-3] if path.lower().endswith(".gz") else path)[0]


def find_header_file(path: str, is_header: Callable[[str], bool]) -> str:
    """Return the header beside an .img file, which holds only voxels, or else the path itself."""
    suffixes = (".hdr", ".hdr.gz", ".HDR", ".HDR.GZ") if path.lower().endswith(IMG_SUFFIXES) else ()
    names = (stem(path) + suffix for suffix in suffixes)
    return next((name for name in names if os.path.isfile(name) and is_header(name)), path)


def paired_files(path: str) -> list[str]:
    """List every name that either half of a pair may have. A single file gives an empty list."""
    suffixes = (".hdr", ".hdr.gz", *IMG_SUFFIXES)
    if not path.lower().endswith(suffixes):
        return []
    return [stem(path) + spelling for suffix in suffixes for spelling in (suffix, suffix.upper())]


def _find_img_file(path: str) -> str:
    """Find the data file of a pair, given its header's path."""
    for suffix in (".img", ".img.gz", ".IMG", ".IMG.GZ"):
        if os.path.exists(stem(path) + suffix):
            return stem(path) + suffix
    raise ResampError(f"{path} is only a header, and its data, {stem(path)}.img, are missing")


def open_voxels(path: str, header: Array, is_pair: bool) -> tuple[LazyArray, str]:
    """Check the header's dimensions and type, and return the lazy data and their axes."""
    rank, code = int(header["dim"][0]), int(header["datatype"])
    lengths = [int(length) for length in header["dim"][1 : rank + 1]]
    lengths[3:] = [length or 1 for length in lengths[3:]]  # Some writers leave unused ones at 0.
    if lengths == [-1, 1, 1] or code == _ONE_BIT_CODE:
        kind = "packed bits" if lengths[0] > 0 else "FreeSurfer's values on a surface"
        raise ResampError(f"{path} holds {kind}, which resamp does not read")
    if not 1 <= rank <= _MAX_RANK or min(lengths) < 1:
        raise DamagedFile(path, f"its dimensions are {header['dim'].tolist()}")
    if code in _UNSUPPORTED_CODES:
        raise ResampError(f"{path} has NIfTI data type {code}, which is not read")
    if code not in TYPES:
        raise DamagedFile(path, f"its data type is {code}")
    dtype, samples = TYPES[code].base, TYPES[code].shape
    dtype = dtype if header["dim"].dtype.isnative else dtype.newbyteorder()
    offset = max(
        int(header["vox_offset"]), 0 if is_pair else header.itemsize + EXTENSION_FLAG_BYTES
    )
    path = _find_img_file(path) if is_pair else path
    shape = *lengths[::-1], *samples
    # Uncompressed voxels may happen to begin as a gzip file does, so the file's size decides.
    has_raw_size = is_pair and os.path.getsize(path) == offset + math.prod(shape) * dtype.itemsize
    encoding = "raw" if has_raw_size and not path.lower().endswith(".gz") else encoding_of(path)
    data = open_stored_array(path, shape, dtype, encoding, skip=offset)
    return data, axes_of(rank) + "S" * len(samples)


def axes_of(rank: int) -> str:
    """Return the axis letters for this rank, in array order: NIfTI's first is the array's last."""
    return "XYZTCQQ"[:rank][::-1]


def read_scaling(header: Array) -> tuple[float, float] | None:
    """Return the slope and the intercept, or None if they are unset or change nothing."""
    slope, intercept = float(header["scl_slope"]), float(np.nan_to_num(header["scl_inter"]))
    is_set = slope != 0 and np.isfinite(slope) and (slope, intercept) != (1, 0)
    return (slope, intercept) if is_set else None


def read_spacing(header: Array) -> Array:
    """Return the voxel size along x, y and z from ``pixdim``, with 1 for an unusable value."""
    voxel_size = np.abs(header["pixdim"][1:4].astype(float))
    return np.where((voxel_size > 0) & (voxel_size < np.inf), voxel_size, 1.0)


def read_qform(header: Array) -> Array:
    """Build the qform's 4×4 affine from the quaternion, the voxel size and the offset."""
    vector = header["quatern"].astype(float)
    # Near 1, float32 cannot tell the rotation from a half turn, and niftilib takes it for one.
    if (square := vector @ vector) > 1 - _HALF_TURN_TOLERANCE:
        vector, square = vector / np.sqrt(square), 1.0
    cross = np.cross(np.eye(3), vector)
    rotation = np.eye(3) + 2 * np.sqrt(1 - square) * cross + 2 * cross @ cross
    affine = np.eye(4)
    affine[:3, :3] = rotation * read_spacing(header) * [1, 1, -1 if header["pixdim"][0] < 0 else 1]
    affine[:3, 3] = header["qoffset"].tolist()
    return affine


def set_qform(header: Array, affine: Array) -> None:
    """Store an affine as the qform: the nearest rotation, the voxel size and the offset."""
    voxel_size = np.linalg.norm(affine[:3, :3], axis=0)
    handedness = np.sign(np.linalg.det(affine[:3, :3]))
    rotation = affine[:3, :3] / voxel_size * [1, 1, handedness]
    # The nearest rotation's quaternion is the leading eigenvector of this (Bar-Itzhack, 2000).
    products = np.full((4, 4), np.trace(rotation))
    products[1:, 1:] = rotation + rotation.T - np.trace(rotation) * np.eye(3)
    products[0, 1:] = products[1:, 0] = (rotation - rotation.T)[[2, 0, 1], [1, 2, 0]]
    first, *vector = np.linalg.eigh(products)[1][:, -1]
    header["quatern"] = np.multiply(vector, -1 if first < 0 else 1) + 0.0
    header["pixdim"][:4], header["qoffset"] = (handedness, *voxel_size), affine[:3, 3]
