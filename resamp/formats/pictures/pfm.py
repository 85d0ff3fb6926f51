"""PFM: float32 rows from the bottom up, after a scale whose sign is their byte order.

Some programs multiply by the scale, some divide, and most ignore it. So it is carried, not applied.
"""

import math
import re
from typing import BinaryIO

import numpy as np

from resamp.core.raster import Raster
from resamp.formats.common.conversions import convert_to_real_values, widen_dtype
from resamp.formats.contract import FittedImage, Format, ReadOptions, WriteOptions, Writer
from resamp.formats.io.byte_writing import iter_byte_runs, write_raw
from resamp.formats.io.memory_files import file_size, open_file
from resamp.formats.io.refusals import DamagedFile, cannot_hold
from resamp.formats.io.stored_arrays import open_stored_array
from resamp.formats.pictures import picture
from resamp.plans import views

# The dtypes that are widened to float32, which holds all their values.
_EXACT_IN_FLOAT32 = dict.fromkeys(
    ("bool", "uint8", "int8", "uint16", "int16", "float16", "bfloat16"), "f4"
)
_MAX_HEADER_BYTES = 256


def open_image(path: str, options: ReadOptions) -> Raster:
    with open_file(path) as file:
        header = re.match(
            rb"P([Ff])\s+(\d+)\s+(\d+)\s+(\S+)(?:[ \t\r]*\n|\s)", file.read(_MAX_HEADER_BYTES)
        )
    if not header:
        raise DamagedFile(path, "its header is incomplete")
    samples, mode_metadata = picture.MODES["RGB" if header[1] == b"F" else "L"]
    height, width, scale = int(header[3]), int(header[2]), float(header[4])
    shape = (height, width, samples) if samples > 1 else (height, width)
    if 0 in shape or not 0 < abs(scale) < math.inf:
        raise DamagedFile(path, f"it declares {width}×{height} pixels and a scale of {scale}")
    # The first sample may begin with a whitespace byte, so the file's size settles where it starts.
    data_offset = max(header.end(4) + 1, min(header.end(), file_size(path) - 4 * math.prod(shape)))
    data = open_stored_array(path, shape, np.dtype("<f4" if scale < 0 else ">f4"), skip=data_offset)
    metadata = mode_metadata | ({} if abs(scale) == 1 else {"pfm_scale": abs(scale)})
    return Raster(_flip_rows(data), "YXS"[: len(shape)], None, metadata)


def _flip_rows(data: views.Data) -> views.Data:
    return views.transpose(data, range(data.ndim), [0])


def fit(image: Raster, options: WriteOptions) -> FittedImage:
    image, scaling_notes = convert_to_real_values(image)
    image, dtype_notes = widen_dtype(image, _EXACT_IN_FLOAT32)
    if image.dtype != np.float32:
        raise cannot_hold("PFM", f"{image.dtype} values", "write .tif, or use `dtype='float32'`")
    image = picture.fit_picture(image, picture.Capabilities("PFM", 2**31, ("float32",)))
    return FittedImage(image, {"pfm_scale"}, scaling_notes + dtype_notes)


def save(file: BinaryIO, image: Raster, options: WriteOptions) -> None:
    scale = float(image.metadata.get("pfm_scale", 1)) * (-1 if np.little_endian else 1)
    kind = "PF" if "S" in image.axes else "Pf"
    file.write(f"{kind}\n{image.length('X')} {image.length('Y')}\n{scale}\n".encode())
    write_raw(file, iter_byte_runs(_flip_rows(image.data)))


FORMAT = Format(
    "PFM",
    lambda path, head: bool(re.match(rb"P[Ff]\s", head)),
    open_image,
    Writer(fit, save),
)
