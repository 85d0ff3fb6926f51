"""Writes an image as MetaImage: one file, or for .mhd a header and a data file."""

import os
import re
import sys
from collections.abc import Iterable
from typing import Any, BinaryIO

import numpy as np

from resamp.core.errors import ResampError
from resamp.core.raster import Raster
from resamp.formats.contract import FittedImage, WriteOptions
from resamp.formats.io.byte_writing import write_volume
from resamp.formats.io.refusals import cannot_hold
from resamp.formats.medical import itk_images
from resamp.formats.medical.data_files import check_data_name
from resamp.formats.medical.metaimage.header import FIELDS, TYPES

# MetaIO copies text into buffers of 255 bytes.
_MAX_TEXT_BYTES = 254


def _is_compressed(image: Raster, options: WriteOptions) -> bool:
    """Whether to compress: as the user says, else as a MetaImage source was.

    Otherwise the data are not compressed, as in ITK.
    """
    source_was_compressed = image.metadata.get("metaimage", {}).get("compressed", False)
    return source_was_compressed if options.compression is None else options.compression == "zlib"


def _data_path(image: Raster, options: WriteOptions) -> str | None:
    """Return the data file's path for a .mhd output, or None for .mha."""
    stem, suffix = os.path.splitext(options.path)
    if suffix.lower() != ".mhd":
        return None
    return stem + (".zraw" if _is_compressed(image, options) else ".raw")


def _is_storable(text: str) -> bool:
    """Whether MetaIO would read this text back unchanged.

    Empty text is not storable, since MetaIO would take the next line for the value.
    """
    is_line = re.fullmatch(r"(?![=:\s])[^\0-\x1f\ud800-\udfff]+", text)
    return bool(is_line) and len(text.encode()) <= _MAX_TEXT_BYTES


def _storable_pairs(image: Raster) -> dict[str, str]:
    """Return the key/value pairs that can be stored, and that would not be mistaken for fields."""
    return {
        key: value
        for key, value in (image.metadata.pairs or {}).items()
        if _is_storable(key) and _is_storable(value)
        if not re.search("[=:]|^#|^//", key) and key.strip().lower() not in FIELDS
    }


def fit(image: Raster, options: WriteOptions) -> FittedImage:
    """Adapt an image to ITK's model, and list the metadata that the header can hold."""
    fitted = itk_images.fit_to_itk(image)
    image, kept = fitted.image, set(fitted.kept)
    if image.dtype.name not in TYPES.values():
        raise cannot_hold("MetaImage", f"{image.dtype} values", "write .npy")
    if data_path := _data_path(image, options):
        if "%" in os.path.basename(data_path):
            raise ResampError("in a .mhd file's name, ITK takes % for a number: write .mha")
        check_data_name(data_path, "MetaImage", ".mha")
    if _is_storable(image.metadata.description or ""):
        kept.add("description")
    if _storable_pairs(image) == image.metadata.pairs:
        kept.add("pairs")
    return fitted._replace(kept=kept, data_file=data_path)


def save(file: BinaryIO, image: Raster, options: WriteOptions) -> None:
    """Write the header and the voxels, and then the header again, with the compressed size."""
    start = file.write(_header_bytes(image, options, 0))
    write_volume(file, image.data, options, "zlib" if _is_compressed(image, options) else "raw")
    size = file.tell() - start
    file.seek(0)
    file.write(_header_bytes(image, options, size))


def save_pair(file: BinaryIO, data_file: BinaryIO, image: Raster, options: WriteOptions) -> None:
    write_volume(
        data_file, image.data, options, "zlib" if _is_compressed(image, options) else "raw"
    )
    file.write(_header_bytes(image, options, data_file.tell()))


def _header_bytes(image: Raster, options: WriteOptions, data_size: int) -> bytes:
    """Encode the header. Its length does not depend on ``data_size``, so it can be overwritten."""
    fields = _header_fields(image) | {"CompressedData": _is_compressed(image, options)}
    if _is_compressed(image, options):
        fields["CompressedDataSize"] = f"{data_size:<20}"
    name = os.path.basename(_data_path(image, options) or "LOCAL")
    fields["ElementDataFile"] = "./" + name if re.match(r"LIST|[\s=:]", name) else name
    return "".join(f"{key} = {value}\n" for key, value in fields.items()).encode()


def _header_fields(image: Raster) -> dict[str, Any]:
    """Collect all of the header's fields except those about compression and the data file."""
    has_components = itk_images.has_components(image)
    lengths = (image.shape[:-1] if has_components else image.shape)[::-1]
    name = next(name for name, dtype in TYPES.items() if dtype == image.dtype.name)
    fields = {"ObjectType": "Image", "NDims": len(lengths), "BinaryData": True}
    fields["BinaryDataByteOrderMSB"] = sys.byteorder == "big"
    if image.geometry or image.metadata.keys() & {"time_step", "time_origin"}:
        fields |= _geometry_fields(image)
    fields |= {"DimSize": _format_numbers(lengths), "ElementType": f"MET_{name}"}
    if has_components:
        fields["ElementNumberOfChannels"] = image.shape[-1]
    texts = {"Comment": image.metadata.description}
    texts["Modality"] = image.metadata.get("metaimage", {}).get("modality")
    return (
        fields
        | {key: t for key, t in texts.items() if t and _is_storable(t)}
        | _storable_pairs(image)
    )


def _geometry_fields(image: Raster) -> dict[str, str]:
    """Format the fields that place the image in the world."""
    grid, geometry = itk_images.itk_grid(image), image.geometry
    fields = {"TransformMatrix": _format_numbers(grid.directions.ravel())}
    fields |= {
        "Offset": _format_numbers(grid.origin),
        "ElementSpacing": _format_numbers(grid.spacing),
    }
    # AnatomicalOrientation names the side of the patient at which each axis starts.
    if len(grid.spacing) == 3:
        nearest = [(np.abs(step).argmax(), step) for step in grid.directions]
        fields["AnatomicalOrientation"] = "".join(
            ("RL", "AP", "IS")[k][int(step[k] < 0)] for k, step in nearest
        )
    return fields | ({"DistanceUnits": "mm"} if geometry and geometry.unit == "mm" else {})


def _format_numbers(values: Iterable[float]) -> str:
    """Format numbers exactly, without a trailing ".0" or a negative zero."""
    return " ".join(repr(float(value) + 0.0).removesuffix(".0") for value in values)
