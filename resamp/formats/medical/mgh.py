"""Reads and writes FreeSurfer's MGH, and MGZ, which is MGH in gzip.

All numbers are big-endian. After the voxels comes a footer: the scan's parameters, and then tags,
such as a colour table and a history.
"""

import math
import os
import struct
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np

from resamp.core.arrays import LazyArray
from resamp.core.errors import ResampError, warn
from resamp.core.raster import Geometry, Raster
from resamp.core.units import SECONDS_PER_UNIT
from resamp.formats import contract
from resamp.formats.common.conversions import (
    WIDER_DTYPES,
    convert_to_real_values,
    geometry_in_ras,
    widen_dtype,
)
from resamp.formats.common.layout import arrange_axes, squeeze_axes
from resamp.formats.contract import FittedImage, ReadOptions, WriteOptions
from resamp.formats.io import byte_reading
from resamp.formats.io.byte_writing import write_volume
from resamp.formats.io.refusals import DamagedFile, cannot_hold, require_bytes
from resamp.formats.io.stored_arrays import CompressedArray, open_stored_array
from resamp.formats.medical.millimetres import convert_to_millimetres

# The header's fields: the intent and the version; the lengths along x, y, z and the frames; the
# type; the degrees of freedom; whether the geometry is set; and the geometry, which is the spacing,
# the direction of each axis, and the position of the centre.
_HEADER = struct.Struct(">xhB4iiih15f")
# The byte at which the voxels start.
_DATA_START = 284
_TYPES = {0: "uint8", 1: "int32", 3: "float32", 4: "int16", 10: "uint16"}
_LABEL_INTENT, _WARP_INTENTS = 1, (3, 4)
# The geometry of a file that sets none: 1 mm voxels in LIA, centred on the origin.
_DEFAULT_GEOMETRY = (1, 1, 1, -1, 0, 0, 0, 0, -1, 0, 1, 0, 0, 0, 0)
# The scan's parameters: the repetition time in ms, the flip angle, the echo and inversion times,
# and the field of view.
_PARAMETERS = struct.Struct(">5f")
_COLOUR_TABLE_TAG, _OLD_TRANSFORM_TAG = 1, 30
# What a warning calls the colour table.
_COLOUR_TABLE_TITLE = "FreeSurfer's colour table"
_MAX_FOOTER_BYTES = 1 << 26


def _recognises(path: str, head: bytes) -> bool:
    """Whether the header's first fields are plausible. MGH has no magic number."""
    if not head or len(head := byte_reading.read_decoded_head(path)) < _HEADER.size:
        return False
    intent, version, *lengths, code = _HEADER.unpack_from(head)[:7]
    is_known = head[0] == 0 and version == 1 and -1 <= intent < 16
    return is_known and min(lengths) > 0 and 0 <= code <= max(_TYPES)


def open_image(path: str, options: ReadOptions) -> Raster:
    fields = _HEADER.unpack_from(byte_reading.read_decoded_head(path))
    intent, _, *lengths, frames, code, degrees_of_freedom, has_geometry = fields[:9]
    if intent in _WARP_INTENTS:
        raise ResampError(f"{path} is a FreeSurfer warp: convert it with mri_warp_convert --outitk")
    if code not in _TYPES:
        raise ResampError(f"{path} has the MGH data type {code}, which is not read")
    shape = (frames, *lengths[::-1]) if frames > 1 else tuple(lengths[::-1])
    dtype = np.dtype(_TYPES[code])
    data, footer = _open_voxels_and_footer(path, shape, dtype.newbyteorder(">"))
    if has_geometry <= 0:
        warn(f"{path} states no geometry: as in FreeSurfer, it is taken as 1 mm voxels in LIA")
    spacing, *directions, centre = np.reshape(
        fields[9:] if has_geometry > 0 else _DEFAULT_GEOMETRY, (5, 3)
    )
    affine = np.eye(4)
    affine[:3, :3] = np.transpose(directions) * spacing
    affine[:3, 3] = centre - affine[:3, :3] @ lengths / 2
    if not np.isfinite(affine).all():
        raise DamagedFile(path, "its geometry is not finite")
    parameters = _PARAMETERS.unpack_from(footer.ljust(_PARAMETERS.size, b"\0"))
    tags = footer[_PARAMETERS.size :]
    mgh_fields = {
        "freedom": degrees_of_freedom,
        "parameters": parameters[:4],
        "tags": tags,
        "frames": frames,
    }
    metadata: dict[str, Any] = {"mgh": mgh_fields}
    if frames > 1 and 0 < parameters[0] < math.inf:
        metadata |= {"time_step": float(str(np.float32(parameters[0]))), "time_unit": "ms"}
    if _has_colour_table(tags):
        metadata["unread"] = [_COLOUR_TABLE_TITLE]
    if intent == _LABEL_INTENT or (_has_colour_table(tags) and dtype.kind != "f"):
        metadata["labels"] = True
    return Raster(data, "TZYX"[-len(shape) :], Geometry(affine, "mm", "RAS"), metadata)


def _open_voxels_and_footer(
    path: str, shape: tuple[int, ...], dtype: np.dtype[Any]
) -> tuple[LazyArray, bytes]:
    """Open the voxels lazily, and read the footer. A gzip file is decoded once to reach that."""
    encoding, size = byte_reading.encoding_of(path), math.prod(shape) * dtype.itemsize
    with byte_reading.open_stream(path, encoding) as stream:
        if encoding == "raw":
            data = open_stored_array(path, shape, dtype, skip=_DATA_START)
            stream.seek(_DATA_START + size)
        else:
            available = byte_reading.discard_bytes(stream, _DATA_START + size) - _DATA_START
            require_bytes(path, size, available)
            absolute_path = os.path.abspath(path)
            data = CompressedArray(absolute_path, shape, dtype, encoding, 0, _DATA_START)
        footer = b""
        while piece := stream.read(byte_reading.PIECE_BYTES):
            if len(footer := footer + piece) > _MAX_FOOTER_BYTES:
                raise DamagedFile(path, "it holds far more data than its header declares")
    return data, footer


def _has_colour_table(tags: bytes) -> bool:
    """Whether the footer's tags include a colour table.

    The table states no length, so the tags can be followed only as far as that.
    """
    offset = 0
    while (tag := int.from_bytes(tags[offset : offset + 4])) > _COLOUR_TABLE_TAG:
        # A tag has 4 bytes for its code and 8 for its length, but the old transform has 4 for each.
        start = offset + (8 if tag == _OLD_TRANSFORM_TAG else 12)
        offset = start + int.from_bytes(tags[offset + 4 : start])
    return tag == _COLOUR_TABLE_TAG


def fit(image: Raster, options: WriteOptions) -> FittedImage:
    """Convert an image to real values of an MGH type, in mm, with at most one axis of frames."""
    if options.compression is not None and options.path.lower().endswith(".mgh"):
        raise ResampError("`compression` does not apply to .mgh; write .mgz")
    image, scaling_notes = convert_to_real_values(image)
    image, dtype_notes = widen_dtype(image, WIDER_DTYPES | {"int8": np.int16})
    if image.dtype.name not in _TYPES.values():
        other = {"f": "float32", "i": "int32", "u": "int32"}.get(image.dtype.kind)
        advice = f"use `dtype={other!r}`, or write .nii.gz" if other else "write .nii.gz"
        raise cannot_hold("MGH", f"{image.dtype} values", advice)
    image, unit_notes = convert_to_millimetres(squeeze_axes(image, keep="XYZ"))
    notes = scaling_notes + dtype_notes + unit_notes
    kept = {"geometry", "origin", "direction", "resolution"}
    other_axes = [axis for axis in image.axes if axis not in "XYZ"]
    if other_axes == ["T"] and image.metadata.get("time_unit", "s") in SECONDS_PER_UNIT:
        kept.add("time_step")
    elif len(other_axes) == 1 and other_axes != ["T"]:
        notes.append(f"the axis {other_axes[0]} becomes its frames")
        image = replace(image, axes=image.axes.replace(other_axes[0], "T"))
    image = arrange_axes(image, "TZYX" if other_axes else "ZYX")
    mgh_fields = image.metadata.get("mgh", {})
    if mgh_fields.get("frames") == image.length("T"):
        unread = [title for title in image.metadata.unread or () if title != _COLOUR_TABLE_TITLE]
        image = image.with_metadata(unread=unread)
    elif mgh_fields:  # The tags have a record for each frame.
        image = image.with_metadata(mgh=mgh_fields | {"tags": b""})
    return FittedImage(image, kept, notes)


def save(file: BinaryIO, image: Raster, options: WriteOptions) -> None:
    geometry = geometry_in_ras(image.geometry or Geometry(np.eye(4)))
    mgh_fields = image.metadata.get("mgh", {})
    lengths, spacing = [*map(image.length, "XYZT")], np.array(geometry.spacing)
    directions = geometry.affine[:3, :3] / np.where(spacing, spacing, 1)
    centre = (geometry.affine @ [*np.divide(lengths[:3], 2), 1])[:3]
    code = next(code for code, name in _TYPES.items() if name == image.dtype.name)
    geometry_fields = *spacing, *directions.T.ravel(), *centre
    header = _HEADER.pack(0, 1, *lengths, code, mgh_fields.get("freedom", 0), 1, *geometry_fields)
    repetition_ms, *others = mgh_fields.get("parameters", (0, 0, 0, 0))
    if lengths[3] > 1:
        seconds = SECONDS_PER_UNIT.get(image.metadata.get("time_unit", "s"), 0)
        repetition_ms = image.metadata.get("time_step", 0) * seconds * 1000
    footer = _PARAMETERS.pack(repetition_ms, *others, max(spacing * lengths[:3]))
    is_compressed = not options.path.lower().endswith(".mgh")
    header, footer = header.ljust(_DATA_START, b"\0"), footer + mgh_fields.get("tags", b"")
    write_volume(file, image.data, options, "gzip" if is_compressed else "raw", header, footer, ">")


FORMAT = contract.Format(
    "MGH",
    _recognises,
    open_image,
    contract.Writer(fit, save, ("compression",), contract.ZLIB_LEVELS),
)
