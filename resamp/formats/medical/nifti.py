"""Reads and writes NIfTI-1 and NIfTI-2.

The data keep the order and the type in which they are stored: the axes are ZYX, and scaled integers
stay integers, with their slope and intercept in the metadata.
"""

import struct
from dataclasses import replace
from typing import Any, BinaryIO, Literal

import numpy as np

from resamp.core.arrays import Array, Data
from resamp.core.errors import ResampError
from resamp.core.raster import Geometry, Raster
from resamp.core.text import decode_text
from resamp.core.units import METRES_PER_UNIT, SECONDS_PER_UNIT
from resamp.formats import contract
from resamp.formats.common import vectors
from resamp.formats.common.conversions import (
    WIDER_DTYPES,
    geometry_in_ras,
    geometry_in_unit,
    widen_dtype,
)
from resamp.formats.common.layout import arrange_axes, squeeze_axes
from resamp.formats.contract import FittedImage, ReadOptions, WriteOptions
from resamp.formats.io.byte_reading import encoding_of, open_stream, read_decoded_head
from resamp.formats.io.byte_writing import write_volume
from resamp.formats.io.refusals import DamagedFile, cannot_hold
from resamp.formats.medical import nifti_header
from resamp.formats.medical.millimetres import invented_spacing_notes

# The codes in ``xyzt_units``, which holds both units, each in its own bits.
_LENGTH_UNITS = {1: "m", 2: "mm", 3: "um"}
_TIME_UNITS = {8: "s", 16: "ms", 24: "us", 32: "Hz", 40: "ppm", 48: "rad/s"}
_LENGTH_UNIT_BITS, _TIME_UNIT_BITS = 0x07, 0x38
_LABEL_INTENT, _NEURONAMES_INTENT, _VECTOR_INTENT = 1002, 1003, 1007
# The sform or qform code for the scanner's own coordinates.
_SCANNER_FORM_CODE = 1
_INTENT_FIELDS = ("intent_code", "intent_name", "intent_p1", "intent_p2", "intent_p3")
_SLICE_FIELDS = ("slice_code", "slice_start", "slice_end", "slice_duration")
# ``dim_info`` has two bits each for the frequency, phase and slice axes, which index this.
_DIM_INFO_AXES = ("", "X", "Y", "Z")
_MAX_DESCRIPTION_BYTES = 80
# NIfTI-1 holds lengths as int16, so an axis of this length or more needs NIfTI-2.
_NIFTI1_LENGTH_LIMIT = 2**15
# An extension starts with its size and its code, and is padded to a multiple of 16 bytes.
_EXTENSION_HEADER_BYTES, _EXTENSION_ALIGNMENT = 8, 16
_MAX_EXTENSION_BYTES = 1 << 27
# The cosine between two axes above which they count as sheared.
_SHEAR_TOLERANCE = 1e-4


def _is_header(path: str) -> bool:
    """Whether a file starts with a NIfTI header of either version."""
    head = read_decoded_head(path)
    return nifti_header.has_nifti1_magic(head) or nifti_header.has_nifti2_magic(head)


def _recognises(path: str, head: bytes) -> bool:
    return bool(head) and _is_header(nifti_header.find_header_file(path, _is_header))


def open_image(path: str, options: ReadOptions) -> Raster:
    path = nifti_header.find_header_file(path, _is_header)
    header, extensions = _read_header(path)
    data, axes = nifti_header.open_voxels(path, header, is_pair=b"+" not in header["magic"].item())
    return build_raster(data, axes, header, extensions)


def build_raster(
    data: Data, axes: str, header: Array, extensions: list[tuple[int, bytes]]
) -> Raster:
    """Make a raster of the voxels, with the geometry and the metadata that a header states."""
    metadata = _read_metadata(header, extensions, axes)
    if "S" in axes:
        metadata.pop("scaling", None)
        metadata |= {"color": "rgb"} | ({"alpha": "straight"} if data.shape[-1] == 4 else {})
    geometry = _read_geometry(header, metadata["forms"])
    spacing, rank = nifti_header.read_spacing(header), int(header["dim"][0])
    if not np.allclose(spacing[:rank], geometry.spacing[:rank], rtol=1e-5, atol=0):
        metadata["pixdim"] = tuple(spacing.tolist())
    return Raster(data, axes, geometry, metadata)


def _read_header(path: str) -> tuple[Array, list[tuple[int, bytes]]]:
    """Read the header, and the code and content of each extension."""
    with open_stream(path, encoding_of(path)) as stream:
        header = nifti_header.read(stream)
        order: Literal["big", "little"] = "big" if header["dim"].dtype.str[0] == ">" else "little"
        extensions = []
        # In a pair, the extensions run to the end of the header's file.
        end = int(header["vox_offset"]) if b"+" in header["magic"].item() else 2**31
        has_extensions = stream.read(nifti_header.EXTENSION_FLAG_BYTES)[:1].strip(b"\0")
        offset = header.itemsize + nifti_header.EXTENSION_FLAG_BYTES if has_extensions else end
        while offset + _EXTENSION_ALIGNMENT <= end and (
            size := int.from_bytes(stream.read(4), order)
        ):
            if not _EXTENSION_HEADER_BYTES <= size <= min(end - offset, _MAX_EXTENSION_BYTES):
                raise DamagedFile(path, f"an extension declares {size:,} bytes")
            code = int.from_bytes(stream.read(4), order)
            extensions.append((code, stream.read(size - _EXTENSION_HEADER_BYTES)))
            offset += size
    return header, extensions


def _field_text(field: Array) -> str:
    """Decode a text field up to its first null byte."""
    return decode_text(field.item().partition(b"\0")[0])


def _read_metadata(header: Array, extensions: list[tuple[int, bytes]], axes: str) -> dict[str, Any]:
    def fields(names: tuple[str, ...]) -> dict[str, Any]:
        return {name: header[name].item() for name in names}

    metadata: dict[str, Any] = {
        "forms": _read_forms(header),
        "nifti": {
            "version": 2 if header.itemsize == nifti_header.NIFTI2_HEADER_BYTES else 1,
            "intent_code": int(header["intent_code"]),
            "intent_name": _field_text(header["intent_name"]),
            "fields": fields(("aux_file",)),
        },
    }
    if scaling := nifti_header.read_scaling(header):
        metadata["scaling"] = scaling
    if description := _field_text(header["descrip"]):
        metadata["description"] = description
    if header["cal_max"] > header["cal_min"]:
        channels = max(int(header["dim"][5]), 1) if "C" in axes else 1
        metadata["display_ranges"] = [tuple(fields(("cal_min", "cal_max")).values())] * channels
    if "T" in axes and 0 < header["pixdim"][4] < np.inf:
        unit = _TIME_UNITS.get(int(header["xyzt_units"]) & _TIME_UNIT_BITS)
        if unit or header["pixdim"][4] != 1:
            metadata["time_step"] = float(str(header["pixdim"][4]))
        if unit:
            metadata["time_unit"] = unit
    if "T" in axes and header["toffset"] and np.isfinite(header["toffset"]):
        metadata["time_origin"] = float(str(header["toffset"]))
    if info := int(header["dim_info"]) & 0x3F:
        metadata["encoding_axes"] = tuple(_DIM_INFO_AXES[info >> shift & 3] for shift in (0, 2, 4))
    if header["intent_code"]:
        metadata["intent"] = fields(_INTENT_FIELDS)
    if header["intent_code"] in (_LABEL_INTENT, _NEURONAMES_INTENT):
        metadata["labels"] = True
    if header["slice_code"] or header["slice_duration"]:
        metadata["slice_timing"] = fields(_SLICE_FIELDS)
    if extensions:
        metadata["extensions"] = extensions
    return metadata


def _read_forms(header: Array) -> dict[str, tuple[int, Array]]:
    """Return the code and the affine of each usable form. The sform, which rules, comes first."""
    forms = {}
    if header["sform_code"] > 0:
        forms["sform"] = int(header["sform_code"]), np.vstack([header["srow"], [0, 0, 0, 1]])
    if header["qform_code"] > 0:
        forms["qform"] = int(header["qform_code"]), nifti_header.read_qform(header)
    return {
        name: (code, affine)
        for name, (code, affine) in forms.items()
        if np.isfinite(affine).all() and affine[:3, :3].any()
    }


def _read_geometry(header: Array, forms: dict[str, tuple[int, Array]]) -> Geometry:
    """Return the geometry of the ruling form or, if there is none, just the voxel size."""
    unit = _LENGTH_UNITS.get(int(header["xyzt_units"]) & _LENGTH_UNIT_BITS)
    for _, affine in forms.values():
        return Geometry(affine, unit, "RAS")
    return Geometry(np.diag([*nifti_header.read_spacing(header), 1.0]), unit)


def fit(image: Raster, options: WriteOptions) -> FittedImage:
    """Adapt an image's type, axes and units to NIfTI, and list the metadata that it keeps."""
    if options.compression is not None and not options.path.lower().endswith(".gz"):
        raise ResampError("`compression` does not apply to .nii; write .nii.gz")
    image, notes = widen_dtype(image, WIDER_DTYPES)
    if "nrrd" in image.metadata:
        if vectors.declared_kind(image) == vectors.TENSORS:
            raise cannot_hold("NIfTI", "the order and the frame of a NRRD's tensors", "write .nrrd")
        image, vector_notes = vectors.convert_to_lps(image)
        notes += vector_notes
    if image.dtype not in nifti_header.TYPES.values():
        raise cannot_hold("NIfTI", f"{image.dtype} values", "write .npy")
    image = _fit_axes(image)
    metadata, geometry = image.metadata, image.measured_geometry()
    if geometry is None and (aspect := metadata.aspect):
        geometry = Geometry(np.diag([1, aspect[0] / aspect[1], 1, 1]))
    if geometry and metadata.get("forms") != {}:
        geometry = geometry_in_ras(geometry)
    if (
        geometry
        and geometry.unit in METRES_PER_UNIT
        and geometry.unit not in _LENGTH_UNITS.values()
    ):
        geometry = geometry_in_unit(
            geometry, "um" if METRES_PER_UNIT[geometry.unit] < 1e-6 else "mm"
        )
    elif geometry and geometry.unit and geometry.unit not in METRES_PER_UNIT:
        notes.append(f"it has no unit {geometry.unit!r}")
    if geometry and geometry.unit:
        notes += invented_spacing_notes(image)
    if (
        geometry
        and image.geometry
        and image.geometry.space
        and min(geometry.spacing) > 0
        and _is_sheared(geometry)
    ):
        notes.append(
            "its axes are sheared, as by a gantry tilt, which ITK and ANTs do not read: "
            "resize with `upright` to straighten it"
        )
    if (unit := metadata.time_unit) and unit not in (*SECONDS_PER_UNIT, *_TIME_UNITS.values()):
        notes.append(f"it has no unit {unit!r}")
    kept = {"geometry", "origin", "direction", "resolution", "time_step", "time_origin", "scaling"}
    if not image.geometry:
        kept.add("aspect")
    kept |= {"intent", "slice_timing", "encoding_axes", "extensions"}
    if "S" in image.axes:
        kept.add("alpha")
    if len(metadata.get("description", "").encode(errors="replace")) <= _MAX_DESCRIPTION_BYTES:
        kept.add("description")
    if len(set(map(tuple, metadata.get("display_ranges", ())))) == 1:
        kept.add("display_ranges")
    return FittedImage(replace(image, geometry=geometry), kept, notes)


def _fit_axes(image: Raster) -> Raster:
    """Arrange the axes in NIfTI's order: x, y, z, time, and then a vector's components.

    8-bit RGB and RGBA are data types of their own, so their samples stay together.
    """
    image = squeeze_axes(image, keep="XYZTC" if "nifti" in image.metadata else "XYZT")
    axes = image.axes
    is_rgb = (
        image.dtype == np.uint8
        and image.metadata.get("color", "rgb") == "rgb"
        and (image.length("S") == 3 or (image.length("S") == 4 and image.alpha_index == 3))
    )
    if not is_rgb:
        axes = axes.replace("S", "Q" if "C" in axes else "C")
    # A plain list of volumes, as in diffusion MRI, is what tools expect in the fourth dimension.
    if "T" not in axes and "Q" in axes:
        axes = axes.replace("Q", "T", 1)
    elif "T" not in axes and image.metadata.get("nrrd", {}).get("kinds", {}).get("C") == "list":
        axes = axes.replace("C", "T")
    rank = max(("XYZTCQ".find(axis) + 1 for axis in axes), default=1)
    order = "XYZTCQ"[: max(rank, 1)][::-1] + ("S" if is_rgb else "")
    return arrange_axes(replace(image, axes=axes), order)


def save(file: BinaryIO, image: Raster, options: WriteOptions) -> None:
    encoding = "gzip" if options.path.lower().endswith(".gz") else "raw"
    write_volume(file, image.data, options, encoding, header_bytes(image))


def header_bytes(image: Raster) -> bytes:
    """Encode all that comes before a fitted image's voxels: the header and its extensions."""
    metadata, shape = image.metadata, image.shape
    dtype = image.dtype
    if "S" in image.axes:
        dtype, shape = np.dtype((np.uint8, shape[-1:])), shape[:-1]
    nifti_fields = metadata.get("nifti", {})
    header = nifti_header.create(
        shape[::-1], dtype, nifti_fields.get("version") == 2 or max(shape) >= _NIFTI1_LENGTH_LIMIT
    )
    header["scl_slope"], header["scl_inter"] = image.scaling
    if image.length("C") > 1 and not nifti_fields:
        header["intent_code"] = _VECTOR_INTENT
        # MetaImage does not say whether its channels are vectors, and ITK takes them for such.
        if not vectors.declared_kind(image) and "metaimage" not in metadata:
            header["intent_name"] = vectors.CHANNELS_NAME
    elif metadata.get("labels"):
        header["intent_code"] = _LABEL_INTENT
    for fields in (
        nifti_fields.get("fields"),
        metadata.get("intent"),
        metadata.get("slice_timing"),
    ):
        for name, value in (fields or {}).items():
            header[name] = value
    for position, axis in enumerate(metadata.encoding_axes or ()):
        header["dim_info"] |= _DIM_INFO_AXES.index(axis) << 2 * position
    description = metadata.get("description", "").encode(errors="replace")
    header["descrip"] = description[:_MAX_DESCRIPTION_BYTES].decode(errors="ignore").encode()
    if len(set(map(tuple, metadata.get("display_ranges", ())))) == 1:
        header["cal_min"], header["cal_max"] = metadata["display_ranges"][0]
    _set_geometry(header, image)
    _set_time(header, image)
    extensions = b""
    for code, content in metadata.get("extensions", ()):
        unpadded = len(content) + _EXTENSION_HEADER_BYTES
        size = (unpadded + _EXTENSION_ALIGNMENT - 1) // _EXTENSION_ALIGNMENT * _EXTENSION_ALIGNMENT
        extensions += struct.pack("=ii", size, code) + content.ljust(
            size - _EXTENSION_HEADER_BYTES, b"\0"
        )
    header["vox_offset"] = header.itemsize + nifti_header.EXTENSION_FLAG_BYTES + len(extensions)
    return header.tobytes() + bytes([bool(extensions), 0, 0, 0]) + extensions


def _is_sheared(geometry: Geometry) -> bool:
    columns = geometry.affine[:3, :3] / np.maximum(geometry.spacing, 1e-300)
    return not np.allclose(columns.T @ columns, np.eye(3), atol=_SHEAR_TOLERANCE)


def _set_geometry(header: Array, image: Raster) -> None:
    """Set the length unit, the voxel size, the sform and the qform.

    The source's own forms are kept while they still match the geometry.
    """
    geometry = image.geometry or geometry_in_ras(Geometry(np.eye(4)))
    codes = {name: code for code, name in _LENGTH_UNITS.items()}
    header["xyzt_units"] = codes.get(geometry.unit or "", 0)
    header["pixdim"][1:4] = (image.nifti_forms and image.metadata.pixdim) or geometry.spacing
    forms = image.metadata.forms
    if forms == {} and not (image.geometry and image.geometry.space):
        return  # The source claimed no place in the world, and neither does the result.
    if not forms or not image.nifti_forms:
        affine = geometry.affine
        code = next(iter(forms.values()))[0] if forms else _SCANNER_FORM_CODE
        forms = {"sform": (code, affine)}
        if not _is_sheared(geometry):  # A qform has no shear.
            forms["qform"] = forms["sform"]
    for name, (code, matrix) in forms.items():
        if name == "sform":
            header["srow"] = matrix[:3]
        elif np.linalg.det(matrix):
            nifti_header.set_qform(header, matrix)
        else:
            continue
        header[f"{name}_code"] = code


def _set_time(header: Array, image: Raster) -> None:
    """Set the time step, offset and unit. A time unit that NIfTI lacks becomes seconds."""
    if "T" not in image.axes:
        return
    step, unit = image.metadata.get("time_step", 1.0), image.metadata.time_unit
    codes = {name: code for code, name in _TIME_UNITS.items()}
    factor = 1.0
    if unit not in codes and unit in SECONDS_PER_UNIT:
        factor, unit = SECONDS_PER_UNIT[unit], "s"
    header["pixdim"][4] = step * factor
    header["toffset"] = image.metadata.get("time_origin", 0) * factor
    header["xyzt_units"] |= codes.get(unit or "", 0)


FORMAT = contract.Format(
    "NIfTI",
    _recognises,
    open_image,
    contract.Writer(fit, save, ("compression",), contract.ZLIB_LEVELS),
    data_files=nifti_header.paired_files,
)
