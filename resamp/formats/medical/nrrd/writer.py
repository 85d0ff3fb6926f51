"""Writes an image as NRRD: one file, or for .nhdr a header and a data file."""

import math
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from typing import BinaryIO

import numpy as np

from resamp.core.raster import Raster
from resamp.core.regrid import axes_along
from resamp.core.units import METRES_PER_UNIT
from resamp.formats.common import vectors
from resamp.formats.common.conversions import (
    WIDER_DTYPES,
    convert_to_real_values,
    geometry_in_unit,
    widen_dtype,
)
from resamp.formats.common.layout import arrange_axes, squeeze_axes
from resamp.formats.contract import FittedImage, WriteOptions
from resamp.formats.io import byte_writing
from resamp.formats.io.refusals import cannot_hold
from resamp.formats.medical.data_files import check_data_name
from resamp.formats.medical.nrrd import header, slicer
from resamp.pipeline import disk

# The metadata that a NRRD file always carries.
_KEPT = {
    *("geometry", "origin", "direction", "resolution", "description", "pairs", "time_step"),
    *("time_origin", "thicknesses", "measurement_frame"),
}
_DATA_SUFFIXES = {"raw": ".raw", "gzip": ".raw.gz", "bzip2": ".raw.bz2", "ascii": ".txt"}
# In the "ascii" encoding.
_VALUES_PER_LINE = 16


def _choose_encoding(image: Raster, options: WriteOptions) -> str:
    """Choose the encoding: the user's, else that of a NRRD source, else gzip."""
    chosen = options.compression or image.metadata.get("nrrd", {}).get("encoding", "gzip")
    return chosen if chosen in _DATA_SUFFIXES else "raw"


def _data_path(image: Raster, options: WriteOptions) -> str | None:
    """Return the data file's path for a .nhdr output, or None for an attached header."""
    stem, suffix = os.path.splitext(options.path)
    return (
        stem + _DATA_SUFFIXES[_choose_encoding(image, options)]
        if suffix.lower() == ".nhdr"
        else None
    )


def fit(image: Raster, options: WriteOptions) -> FittedImage:
    """Adapt an image's values, units and axes to NRRD, and list the metadata that it keeps."""
    image, scaling_notes = convert_to_real_values(image)
    image, dtype_notes = widen_dtype(image, WIDER_DTYPES)
    if image.dtype.name not in header.TYPES:
        raise cannot_hold("NRRD", f"{image.dtype} values", "write .npy")
    if data_path := _data_path(image, options):
        check_data_name(data_path, "NRRD", ".nrrd")
    # A measurement frame could say that NIfTI's displacements are RAS, but ITK ignores one.
    image, vector_notes = (image, []) if "nrrd" in image.metadata else vectors.convert_to_lps(image)
    geometry = image.measured_geometry()
    if "nrrd" not in image.metadata:
        image = squeeze_axes(image, keep="XYZ")
        if geometry and geometry.space and geometry.unit in METRES_PER_UNIT:
            geometry = geometry_in_unit(
                geometry, "mm"
            )  # ITK and Slicer take a patient's space to be in mm.
    spatial = "".join(axis for axis in image.axes if axis in "XYZ")
    # NRRD knows x, y and z only by their order.
    if spatial != "ZYX"[3 - len(spatial) :] or not spatial:
        wanted = "ZYX" if "Z" in spatial else "YX"
        others = "".join(axis for axis in image.axes if axis not in "XYZS")
        image = arrange_axes(image, others + wanted + ("S" if "S" in image.axes else ""))
    kept = _KEPT | ({"alpha"} if _axis_kind(image, "S") == "RGBA-color" else set())
    if vectors.is_plain_vector(image):
        kept |= {"intent"}  # as the kind of its axis
    return FittedImage(
        replace(image, geometry=geometry),
        kept,
        scaling_notes + dtype_notes + vector_notes,
        data_file=data_path,
    )


def save(file: BinaryIO, image: Raster, options: WriteOptions) -> None:
    if not slicer.has_stale_extents(image):
        file.write(_header_bytes(image, options, image.metadata.pairs or {}))
        _write_voxels(file, image, options)
        return
    # The segments' extents in the header depend on the voxels, so those go to a temporary file
    # first.
    with tempfile.TemporaryFile(dir=os.path.dirname(file.name)) as temporary:
        save_pair(file, temporary, image, options)
        temporary.seek(0)
        shutil.copyfileobj(temporary, file)


def save_pair(file: BinaryIO, data_file: BinaryIO, image: Raster, options: WriteOptions) -> None:
    """Write the voxels to the data file, and then the header, which may depend on them."""
    pairs = _write_voxels(data_file, image, options)
    file.write(_header_bytes(image, options, pairs))


def _header_bytes(image: Raster, options: WriteOptions, pairs: dict[str, str]) -> bytes:
    fields = _header_fields(image) | {"encoding": _choose_encoding(image, options)}
    if data_path := _data_path(image, options):
        name = os.path.basename(data_path)
        fields["data file"] = "./" + name if re.match(r"LIST|\s", name) else name
    return header.header_bytes(fields, pairs)


def _write_voxels(file: BinaryIO, image: Raster, options: WriteOptions) -> dict[str, str]:
    """Write the voxels, and return the key/value pairs that are true of what was written."""
    encoding = _choose_encoding(image, options)
    if encoding == "raw":
        disk.require_disk(options.path, image.data.nbytes)
    if slicer.has_stale_extents(image):
        extents = slicer.SegmentExtents(image)
        _write_encoded(file, extents.byte_runs(), image, encoding, options.threads)
        return extents.updated_pairs()
    runs = byte_writing.iter_byte_runs(image.data, byte_writing.QUEUE_BYTES)
    _write_encoded(file, runs, image, encoding, options.threads)
    return image.metadata.pairs or {}


def _write_encoded(
    file: BinaryIO, runs: Iterable[memoryview], image: Raster, encoding: str, threads: int | None
) -> None:
    """Write runs of bytes in this encoding."""
    if encoding == "raw":
        byte_writing.write_raw(file, runs)
    elif encoding == "gzip":
        byte_writing.write_deflated(file, runs, "gzip", None, threads)
    elif encoding == "bzip2":
        import bz2

        with bz2.BZ2File(file, "wb") as compressor:
            compressor.writelines(byte_writing.iter_even_pieces(runs))
    else:
        for piece in byte_writing.iter_even_pieces(runs):
            values = np.frombuffer(piece, image.dtype)
            for start in range(0, len(values), _VALUES_PER_LINE):
                file.write(
                    " ".join(map(str, values[start : start + _VALUES_PER_LINE])).encode() + b"\n"
                )


def _axis_kind(image: Raster, axis: str) -> str:
    """Choose the NRRD kind of the axis with this letter."""
    if axis in "XYZ":
        return "domain"
    source_kind = image.metadata.get("nrrd", {}).get("kinds", {}).get(axis, "domain")
    if axis == "S" and image.metadata.get("color", "rgb") == "rgb":
        if image.length("S") == 3:
            return "RGB-color"
        if image.length("S") == 4:
            straight = image.alpha_index == 3 and image.metadata["alpha"] == "straight"
            return "RGBA-color" if straight else "4-color"
    if axis in "CQ" and source_kind not in ("domain", "space"):
        return source_kind
    # Time is a list too: ITK refuses a file with more axes of a domain kind than its space has.
    intent = image.metadata.intent
    is_vector = axis == "C" and intent and intent["intent_name"] != vectors.CHANNELS_NAME.encode()
    return "vector" if axis == "S" or is_vector else "list"


def _header_fields(image: Raster) -> dict[str, str]:
    """Format all of the header's fields except the encoding and the data file."""
    metadata, axes = image.metadata, image.axes[::-1]
    nrrd_fields = metadata.get("nrrd", {})
    fields = {
        "type": header.TYPES[image.dtype.name],
        "dimension": str(len(axes)),
        "sizes": " ".join(map(str, image.shape[::-1])),
        "kinds": " ".join(_axis_kind(image, axis) for axis in axes),
        "endian": sys.byteorder,
    }
    spacings = {"T": metadata["time_step"]} if "time_step" in metadata else {}
    units = {"T": metadata["time_unit"]} if "time_unit" in metadata else {}
    per_axis = {
        "spacings": spacings,
        "units": units,
        "labels": {"T": "time"} | nrrd_fields.get("labels", {}),
    }
    per_axis["thicknesses"] = metadata.get("thicknesses", {})
    if "time_origin" in metadata:
        per_axis |= {"axis mins": {"T": metadata["time_origin"]}, "centerings": {"T": "node"}}
    if geometry := image.geometry:
        aligned = np.array_equal(geometry.affine[:3, :3], np.diag(geometry.spacing))
        if (
            nrrd_fields.get("spacings_only")
            and aligned
            and not geometry.space
            and not any(geometry.origin)
        ):
            spacings.update(zip("XYZ", geometry.spacing, strict=True))
            units.update(
                dict.fromkeys(image.calibrated_axes, geometry.unit) if geometry.unit else {}
            )
        else:
            fields |= _space_fields(image)
            if (
                "time_in_space" in nrrd_fields
                and "T" in axes
                and fields.get("space dimension") == "3"
            ):
                fields |= _space_and_time_fields(image)
                per_axis = {name: per_axis[name] for name in ("labels", "thicknesses")}
    for name, values in per_axis.items():
        if values.keys() & set(axes) and name in ("units", "labels"):
            fields[name] = header.format_strings(values.get(axis, "") for axis in axes)
        elif values.keys() & set(axes) and name == "centerings":
            fields[name] = " ".join(values.get(axis, "???") for axis in axes)
        elif values.keys() & set(axes):
            fields[name] = header.format_numbers(values.get(axis, math.nan) for axis in axes)
    names = {"content": "description", "sample units": "value_unit"}
    return fields | {name: metadata[key] for name, key in names.items() if metadata.get(key)}


def _space_and_time_fields(image: Raster) -> dict[str, str]:
    """Format the space of a 4-D image as ITK does, with time as its fourth dimension."""
    assert image.geometry
    directions = np.diag([1, 1, 1, image.metadata.get("time_step", 1.0)])
    directions[:3, :3] = image.geometry.affine[:3, :3]
    axes = image.axes[::-1]
    columns = [directions[:, "XYZT".index(a)] if a in "XYZT" else None for a in axes]
    origin = *image.geometry.origin, image.metadata.get("time_origin", 0)
    units = [*_space_units(image), image.metadata.time_unit or ""]
    return ({"space units": header.format_strings(units)} if any(units) else {}) | {
        "space dimension": "4",
        "kinds": " ".join("domain" if axis == "T" else _axis_kind(image, axis) for axis in axes),
        "space directions": header.format_vectors(columns),
        "space origin": header.format_vectors([origin]),
    }


def _space_units(image: Raster) -> list[str]:
    """List the unit of each world dimension: "" where only axes of unknown spacing run along it."""
    assert image.geometry
    axes_by_dimension = (
        set(axes_along(image.geometry.affine, row)) & set(image.axes) for row in "XYZ"
    )
    are_unknown = (axes and axes.isdisjoint(image.calibrated_axes) for axes in axes_by_dimension)
    return ["" if is_unknown else image.geometry.unit or "" for is_unknown in are_unknown]


def _space_fields(image: Raster) -> dict[str, str]:
    """Format the space with its directions, origin, units and measurement frame."""
    assert image.geometry
    affine, unit, metadata = image.geometry.affine, image.geometry.unit, image.metadata
    spatial_rank = sum(axis in "XYZ" for axis in image.axes)
    source_space = metadata.get("nrrd", {}).get("space") or ""
    fields = {}
    if image.geometry.space:
        space = header.patient_space(source_space) or header.LPS
        affine = header.flip_to_ras(space) @ affine
        fields["space"] = space
    # ITK reads a picture only in a space of two dimensions, which it takes for L and P.
    is_flat = spatial_rank < 3 and not affine[spatial_rank:3, [*range(spatial_rank), 3]].any()
    if is_flat and not (image.geometry.space and source_space):
        fields, rank = {"space dimension": str(spatial_rank)}, spatial_rank
    else:
        is_non_anatomical = source_space in ("scanner-xyz", "3d-right-handed", "3d-left-handed")
        if not fields:
            fields = {"space": source_space} if is_non_anatomical else {"space dimension": "3"}
        rank = 3
    columns = [affine[:rank, "XYZ".index(a)] if a in "XYZ" else None for a in image.axes[::-1]]
    fields["space directions"] = header.format_vectors(columns)
    fields["space origin"] = header.format_vectors([affine[:rank, 3]])
    # If the source gave no units for a patient's space, mm was only assumed, and is not written.
    is_assumed = metadata.get("nrrd", {}).get("has_units") is False and "space" in fields
    if unit and not (is_assumed and unit == "mm"):
        fields["space units"] = header.format_strings(_space_units(image)[:rank])
    former_space = None if image.geometry.space else header.patient_space(source_space)
    frame = metadata.get(
        "measurement_frame", np.eye(rank) if former_space not in (None, header.LPS) else ()
    )
    if np.shape(frame) == (rank, rank):
        if former_space:  # A space that names no frame counts as LPS.
            frame = (
                frame
                @ (header.flip_to_ras(former_space) @ header.flip_to_ras(header.LPS))[:rank, :rank]
            )
        fields["measurement frame"] = header.format_vectors(frame)
    return fields
