"""Opens a MetaImage file as a raster."""

import re
from typing import Any, BinaryIO, Literal

import numpy as np

from resamp.core.arrays import LazyArray
from resamp.core.errors import ResampError
from resamp.core.raster import UNSCALED, Raster
from resamp.core.text import decode_text
from resamp.formats.contract import ReadOptions
from resamp.formats.medical import data_files
from resamp.formats.medical.itk_images import ItkGrid, from_itk_layout
from resamp.formats.medical.metaimage.header import TYPES, MetaImageHeader

# A file with none of these fields has no geometry.
_GEOMETRY_FIELDS = ("ElementSpacing", "ElementSize", "Offset", "TransformMatrix")
_MAX_AXES = 10


def open_image(path: str, options: ReadOptions) -> Raster:
    with open(path, "rb") as file:
        header = MetaImageHeader(path, file)
        fields = header.fields
        if fields.get("ObjectType", "Image").lower() != "image":
            raise header.invalid_field_error("ObjectType", "Image")
        [rank] = header.integers("NDims", len(fields["DimSize"].split()) or 1)
        if rank > _MAX_AXES:
            raise header.invalid_field_error(
                "NDims" if "NDims" in fields else "DimSize", "ten axes at most"
            )
        lengths = header.integers("DimSize", 1, rank)
        [channels] = header.integers("ElementNumberOfChannels", 1)
        shape = (*lengths[::-1], channels) if channels > 1 else tuple(lengths[::-1])
        data = _open_data(header, file, shape, options)
    metaimage_fields = {
        "compressed": header.is_true("CompressedData"),
        "modality": fields.get("Modality"),
    }
    metadata: dict[str, Any] = {"metaimage": metaimage_fields}
    if fields.get("Comment"):
        metadata["description"] = fields["Comment"]
    # ITK adds notes of its own to whatever it has read.
    if pairs := {key: value for key, value in header.pairs.items() if not key.startswith("ITK_")}:
        metadata["pairs"] = pairs
    slope = header.numbers("ElementToIntensityFunctionSlope", 1).item()
    intercept = header.numbers("ElementToIntensityFunctionOffset", 0).item()
    if slope and (slope, intercept) != UNSCALED:
        metadata["scaling"] = slope, intercept
    grid = _read_grid(header, rank) if fields.keys() & _GEOMETRY_FIELDS else None
    unit = fields.get("DistanceUnits", "").lower()
    image = from_itk_layout(data, rank, grid, unit if unit in ("um", "mm", "cm") else None)
    return image.with_metadata(**metadata)


def _read_grid(header: MetaImageHeader, rank: int) -> ItkGrid:
    """Read and check the spacing, the origin and the directions."""
    spatial_rank, fields = min(rank, 3), header.fields
    spacing_field = "ElementSpacing" if "ElementSpacing" in fields else "ElementSize"
    spacing = header.numbers(spacing_field, 1, rank)
    origin = header.numbers("Offset", 0, rank)
    directions = header.numbers("TransformMatrix", np.eye(rank), rank**2).reshape(rank, rank)
    if not spacing[:spatial_rank].all():
        raise header.invalid_field_error(spacing_field, "lengths other than 0")
    if not np.linalg.det(directions[:spatial_rank, :spatial_rank]):
        raise header.invalid_field_error("TransformMatrix", "a direction for each axis")
    sides = fields.get("AnatomicalOrientation", "").upper()
    if rank == 3 and "TransformMatrix" not in fields and re.fullmatch("(?!RAI)[RLAPSI]{3}", sides):
        raise ResampError(
            f"{header.path} has AnatomicalOrientation = {sides} but no TransformMatrix, and "
            f"programs disagree on such a file: add the line {_matrix_line(sides)!r} to follow "
            "it, or remove it to have the axes run along L, P and S, as ITK does"
        )
    return ItkGrid(spacing, origin, directions)


def _matrix_line(sides: str) -> str:
    """Format the TransformMatrix line, in LPS, for axes that start at these anatomical sides."""
    directions = {"R": "1 0 0", "L": "-1 0 0", "A": "0 1 0", "P": "0 -1 0", "I": "0 0 1"}
    return "TransformMatrix = " + " ".join(directions.get(side, "0 0 -1") for side in sides)


def _open_data(
    header: MetaImageHeader, file: BinaryIO, shape: tuple[int, ...], options: ReadOptions
) -> LazyArray:
    """Open the voxels, which follow the header or lie in its data files."""
    name = header.fields["ElementType"].upper().removeprefix("MET_").removesuffix("_ARRAY")
    if name not in TYPES:
        raise header.invalid_field_error("ElementType", "a type of number, such as MET_SHORT")
    order: Literal["<", ">"] = ">" if header.is_true("BinaryDataByteOrderMSB") else "<"
    dtype = np.dtype(TYPES[name]).newbyteorder(order)
    is_local = header.fields["ElementDataFile"].upper() == "LOCAL"
    [skip] = header.integers("HeaderSize", 0, minimum=-1)
    header_end = file.tell() if is_local else 0
    start = skip if skip > 0 else header_end

    def open_part(path: str, shape: tuple[int, ...]) -> LazyArray:
        encoding = "raw" if header.is_true("BinaryData", True) else "ascii"
        if encoding == "raw" and header.is_true("CompressedData"):
            with open(path, "rb") as compressed:
                compressed.seek(start)
                encoding = "gzip" if compressed.read(2) == b"\x1f\x8b" else "zlib"
        return data_files.open_encoded_array(path, shape, dtype, encoding, start, min(skip, 0))

    if is_local:
        return open_part(header.path, shape)
    files = data_files.resolve_and_check(header.path, _data_file_names(header, file), options)
    return data_files.join_files(header.path, files, shape, open_part)


def detached_files(path: str) -> list[str]:
    """List the data files that a header names. One with LOCAL data has none."""
    with open(path, "rb") as file:
        header = MetaImageHeader(path, file)
        is_local = header.fields["ElementDataFile"].upper() == "LOCAL"
        return [] if is_local else data_files.resolve_paths(path, _data_file_names(header, file))


def _data_file_names(header: MetaImageHeader, file: BinaryIO) -> list[str]:
    """Expand ElementDataFile into the names of the data files.

    It is one name, or LIST with the names on the next lines, or a printf pattern with its first,
    last and step.
    """
    value = header.fields["ElementDataFile"]
    lengths = header.integers("DimSize", 1, len(header.fields["DimSize"].split()))
    slices = lengths[-1]
    if listed := re.fullmatch(r"LIST(?:\s+(\d+)D?)?", value):
        count = int(np.prod(lengths[int(listed[1] or 0) or -1 :]))
        names = list(filter(None, map(str.strip, decode_text(file.read()).splitlines())))
    elif pattern := re.fullmatch(r"([^%]*%\d{0,2}d[^%]*?)((?:\s+-?\d+){0,3})", value):
        given = list(map(int, pattern[2].split()))
        first = given[0] if given else 1
        last = given[1] if len(given) > 1 else first + slices - 1
        step = given[2] if len(given) > 2 else 1
        numbers = range(first, last + int(np.sign(step)), step or 1)[: data_files.MAX_FILES]
        names, count = [pattern[1] % number for number in numbers], slices
    else:
        return [value]
    if len(names) != count:
        raise header.invalid_field_error("ElementDataFile", f"{count} files, not {len(names)}")
    return names
