"""Writes MRC2014, with x, y and z as columns, rows and sections."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from resamp.core.arrays import Array
from resamp.core.extras import import_optional
from resamp.core.raster import Geometry, Raster
from resamp.core.units import METRES_PER_UNIT
from resamp.formats.common import conversions
from resamp.formats.common.layout import arrange_axes, squeeze_axes
from resamp.formats.contract import FittedImage, WriteOptions
from resamp.formats.io import byte_writing
from resamp.formats.io.refusals import cannot_hold
from resamp.formats.medical.millimetres import invented_spacing_notes
from resamp.formats.microscopy.mrc import STACK_SUFFIXES
from resamp.pipeline import disk

_TYPES = ("int8", "int16", "uint16", "float16", "float32", "complex64")
# The wider type for each that MRC lacks. uint8 is one, as programs disagree on the sign of a byte.
_WIDER = {"bool": np.int8, "uint8": np.uint16, "bfloat16": np.float32}
# The header has room for this many text labels, of so many characters each.
_MAX_LABELS, _LABEL_LENGTH = 10, 80
# The space group of a picture or a stack of them, of a volume, and of a stack of volumes.
_PICTURE_GROUP, _VOLUME_GROUP, _VOLUME_STACK_GROUP = 0, 1, 401
# The header's ``nversion``: the 2014 standard, revision 1.
_VERSION = 20141


class _Statistics(NamedTuple):
    """The header's dmin, dmax, dmean and rms."""

    minimum: float
    maximum: float
    mean: float
    deviation: float


# The values by which the standard marks the statistics as unknown.
_UNKNOWN_STATISTICS = _Statistics(0, -1, -2, -1)


def fit(image: Raster, options: WriteOptions) -> FittedImage:
    """Adapt an image's values, axes and units to MRC, and list the metadata that it keeps."""
    import_optional("mrcfile", "microscopy", "writing MRC")
    image, scaling_notes = conversions.convert_to_real_values(image)
    image, dtype_notes = conversions.widen_dtype(image, _WIDER)
    if image.dtype.name not in _TYPES:
        raise cannot_hold("MRC", f"{image.dtype} values", "use `dtype='float32'`, or write .tif")
    image = squeeze_axes(image, keep="ZYX")
    if "S" in image.axes:
        raise cannot_hold("MRC", "colour", "use `color='gray'`, or write .tif")
    kept, notes = {"resolution"}, scaling_notes + dtype_notes
    outer_axes = [axis for axis in image.axes if axis not in "YX"]
    if options.path.lower().endswith(STACK_SUFFIXES) and outer_axes == ["Z"]:
        notes.append("its slices become a stack of pictures, with no z")
        image = replace(image, axes=image.axes.replace("Z", "Q"))
    elif len(others := [axis for axis in outer_axes if axis != "Z"]) == 1 and others != ["Q"]:
        notes.append(f"the axis {others[0]} becomes a plain stack")
        image = replace(image, axes=image.axes.replace(others[0], "Q"))
    image = arrange_axes(image, "QZYX", squeeze=True)
    if "X" not in image.axes or "Y" not in image.axes:
        image = arrange_axes(image, "QZYX")
    if (geometry := image.measured_geometry()) and geometry.unit in (None, *METRES_PER_UNIT):
        notes += invented_spacing_notes(image)
        geometry = conversions.geometry_in_unit(geometry, "angstrom") if geometry.unit else geometry
        image = conversions.with_lps_geometry(replace(image, geometry=geometry))
        kept |= {"geometry", "origin"}
        if _lies_like_cell(image.geometry):
            kept.add("direction")
    if _text_labels(image):
        kept.add("description")
    return FittedImage(image, kept, notes)


def _lies_like_cell(geometry: Any) -> bool:
    """Whether the axes lie as a cell's edges do: x along x, and y in the plane of x and y."""
    directions = geometry.affine[:3, :3] / np.maximum(geometry.spacing, 1e-300)
    return bool(
        np.allclose(np.tril(directions, -1), 0, atol=1e-6) and min(directions.diagonal()) > 0
    )


def _text_labels(image: Raster) -> list[str]:
    """Return the description's lines as the header's labels, or none if they do not fit."""
    lines = [line for line in (image.metadata.description or "").splitlines() if line.strip()]
    fits = all(len(s) <= _LABEL_LENGTH and s.isascii() and s.isprintable() for s in lines)
    return lines if fits and len(lines) <= _MAX_LABELS else []


def save(file: BinaryIO, image: Raster, options: WriteOptions) -> None:
    """Write the header and the voxels, and then the header again, with their statistics."""
    header = _build_header(image)
    # A gzip stream cannot be rewritten, so it gets no statistics.
    if options.path.lower().endswith(".gz"):
        byte_writing.write_volume(file, image.data, options, "gzip", header.tobytes())
        return
    disk.require_disk(options.path, image.data.nbytes)
    file.write(header.tobytes())
    pieces = byte_writing.iter_even_pieces(
        byte_writing.iter_byte_runs(image.data, byte_writing.QUEUE_BYTES)
    )
    statistics = _write_and_measure(file, pieces, image.dtype)
    header["dmin"], header["dmax"], header["dmean"], header["rms"] = statistics
    file.seek(0)
    file.write(header.tobytes())


def _write_and_measure(
    file: BinaryIO, pieces: Iterator[bytes], dtype: np.dtype[Any]
) -> _Statistics:
    """Write the pieces, and return their values' minimum, maximum, mean and standard deviation."""
    parts = []
    for piece in filter(None, pieces):
        file.write(piece)
        if dtype.kind != "c":
            values = np.frombuffer(piece, dtype).astype(np.float64)
            with np.errstate(invalid="ignore"):
                parts.append((values.size, values.min(), values.max(), values.mean(), values.var()))
    if not parts or not np.isfinite(parts).all():
        return _UNKNOWN_STATISTICS
    counts, least, greatest, means, variances = np.transpose(parts)
    mean = np.average(means, weights=counts)
    variance = np.average(variances + (means - mean) ** 2, weights=counts)
    return _Statistics(least.min(), greatest.max(), mean, math.sqrt(variance))


def _build_header(image: Raster) -> Array:
    """Build the header of a fitted image, with its statistics marked as unknown."""
    import mrcfile

    header = np.zeros((), mrcfile.dtypes.HEADER_DTYPE)
    width, height, depth, count = map(image.length, "XYZQ")
    labels = _text_labels(image)
    if "Z" in image.axes:
        space_group = _VOLUME_STACK_GROUP if count > 1 else _VOLUME_GROUP
    else:
        space_group = _PICTURE_GROUP
    fields = {
        **{"nx": width, "ny": height, "nz": depth * count, "mx": width, "my": height, "mz": depth},
        **{
            "mapc": 1,
            "mapr": 2,
            "maps": 3,
            "cellb": (90, 90, 90),
            "map": b"MAP ",
            "nversion": _VERSION,
        },
        **dict(zip(("dmin", "dmax", "dmean", "rms"), _UNKNOWN_STATISTICS, strict=True)),
        "mode": mrcfile.utils.mode_from_dtype(image.dtype),
        "machst": mrcfile.utils.machine_stamp_from_byte_order(),
        "ispg": space_group,
        "nlabl": len(labels),
        "label": labels + [""] * (_MAX_LABELS - len(labels)),
    }
    if image.geometry and image.geometry.unit in (None, "angstrom"):
        fields |= _cell_fields(image, image.geometry)
    for name, value in fields.items():
        header[name] = value
    return header


def _cell_fields(image: Raster, geometry: Geometry) -> dict[str, Any]:
    """Return the header fields for the geometry: the cell's lengths and angles, and the origin."""
    edges, spacing = geometry.affine[:3, :3], np.array(geometry.spacing)
    directions = edges / np.where(spacing, spacing, 1)
    cosines = (directions.T @ directions)[[1, 0, 0], [2, 2, 1]].clip(-1, 1)
    if "Z" not in image.axes:  # Programs take one pixel size from any axis.
        spacing[2] = spacing[0]
    fields: dict[str, Any] = {
        "cella": tuple(spacing * [*map(image.length, "XYZ")]),
        "cellb": tuple(np.degrees(np.arccos(cosines)).round(4)),
    }
    # Crystallographic programs know only the offsets, so a map that had those keeps them.
    starts = np.linalg.pinv(edges) @ geometry.origin
    is_whole = np.allclose(starts, starts.round(), 0, 1e-3) and np.abs(starts).max() < 2**31
    if "mrc" in image.metadata and is_whole and _lies_like_cell(geometry):
        return fields | dict(zip(("nxstart", "nystart", "nzstart"), starts.round(), strict=True))
    return fields | {"origin": geometry.origin}
