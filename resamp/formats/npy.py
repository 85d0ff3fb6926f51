"""NumPy's .npy: any shape and type, and no metadata."""

import io
import re
from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy_format

from resamp.core.errors import ResampError
from resamp.core.raster import Raster
from resamp.formats.common.conversions import convert_to_real_values, widen_dtype
from resamp.formats.common.layout import guess_axes
from resamp.formats.contract import FittedImage, Format, ReadOptions, WriteOptions, Writer
from resamp.formats.io.byte_writing import iter_byte_runs, write_raw
from resamp.formats.io.refusals import DamagedFile, cannot_hold
from resamp.formats.io.stored_arrays import open_stored_array
from resamp.pipeline import disk
from resamp.plans import views

_MAX_HEADER_BYTES = 1 << 20


def open_image(path: str, options: ReadOptions) -> Raster:
    """Open the array lazily, and guess its axes from its shape."""
    with open(path, "rb") as file:
        is_version_1 = npy_format.read_magic(file) == (1, 0)
        length_field = file.read(2 if is_version_1 else 4)
        text = file.read(min(int.from_bytes(length_field, "little"), _MAX_HEADER_BYTES))
        data_offset = file.tell()
    read_header = (
        npy_format.read_array_header_1_0 if is_version_1 else npy_format.read_array_header_2_0
    )
    # Python 2 wrote lengths as 5L, which NumPy reads only with a warning.
    shape, fortran_order, dtype = read_header(
        io.BytesIO(length_field + re.sub(rb"(?<=\d)L", b" ", text))
    )
    if dtype.hasobject or dtype.kind == "V":
        raise ResampError(f"{path} holds Python objects or records; save a plain array instead")
    if min(shape, default=0) < 0:
        raise DamagedFile(path, f"its shape is {shape}")
    data: views.Data = open_stored_array(
        path, shape[::-1] if fortran_order else shape, dtype, skip=data_offset
    )
    if 0 in shape or not shape:
        data = np.load(path).astype(dtype.newbyteorder("="))
    elif fortran_order:
        data = views.transpose(data, range(len(shape))[::-1])
    return Raster(data, guess_axes(shape), metadata={"axes_guessed": True})


def fit(image: Raster, options: WriteOptions) -> FittedImage:
    """Apply any slope and intercept, and widen bfloat16, since .npy can declare neither."""
    if image.dtype.hasobject:
        raise cannot_hold(".npy", "Python objects safely", "convert them to numbers or text")
    image, scaling_notes = convert_to_real_values(image)
    image, dtype_notes = widen_dtype(image, {"bfloat16": np.float32})
    return FittedImage(image, (), scaling_notes + dtype_notes)


def save(file: BinaryIO, image: Raster, options: WriteOptions) -> None:
    """Write the header, and then stream the values in C order."""
    data = image.data
    if 0 in data.shape or not data.shape:
        np.save(file, np.asarray(data))
        return
    disk.require_disk(options.path, data.nbytes)
    shape = tuple(map(int, data.shape))
    descriptor = npy_format.dtype_to_descr(data.dtype)
    header = {"descr": descriptor, "fortran_order": False, "shape": shape}
    npy_format.write_array_header_1_0(file, header)
    write_raw(file, iter_byte_runs(data))


FORMAT = Format("npy", lambda path, head: head[:6] == b"\x93NUMPY", open_image, Writer(fit, save))
