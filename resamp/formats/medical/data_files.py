"""Opens the voxels of a format with a text header, such as NRRD or MetaImage.

They follow the header in its own file, or lie in one or more data files that it names.
"""

import math
import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from resamp.core.arrays import Array, LazyArray
from resamp.core.errors import ResampError
from resamp.formats.contract import ReadOptions
from resamp.formats.io.byte_reading import decoded_size
from resamp.formats.io.decoded import DecodedArray
from resamp.formats.io.folders import check_named_file
from resamp.formats.io.refusals import DamagedFile, require_bytes
from resamp.formats.io.stored_arrays import open_stored_array

# The most data files that a numbered pattern is expanded to.
MAX_FILES = 1 << 20
Shape = tuple[int, ...]


def resolve_paths(path: str, names: Sequence[str]) -> list[str]:
    """Return the paths of the data files that this header names, relative to its folder."""
    return [os.path.join(os.path.dirname(os.path.abspath(path)), name) for name in names]


def resolve_and_check(path: str, names: Sequence[str], options: ReadOptions) -> list[str]:
    """As ``resolve_paths``, but refuse a file that is missing or outside the header's folder.

    With ``trust_paths``, a file may lie anywhere.
    """
    files = resolve_paths(path, names)
    for name, file in zip(names, files, strict=True):
        check_named_file(path, file, options.trust_paths)
        if not os.path.isfile(file):
            raise ResampError(f"{path} is only a header, and its data file {name!r} is missing")
    return files


def join_files(
    path: str, files: Sequence[str], shape: Shape, open_part: Callable[[str, Shape], LazyArray]
) -> LazyArray:
    """Open the array of which each file holds an equal part. ``open_part`` opens one file."""
    if not files or math.prod(shape) % len(files):
        raise DamagedFile(path, f"its {len(files)} data files cannot hold equal parts")
    if len(files) == 1:
        return open_part(files[0], shape)
    parts = [open_part(file, (math.prod(shape) // len(files),)) for file in files]
    return DecodedArray(path, partial(_concatenate, parts), shape, parts[0].dtype)


def _concatenate(parts: list[LazyArray], path: str) -> Array:
    return np.concatenate([np.asarray(part) for part in parts])


def open_encoded_array(
    path: str, shape: Shape, dtype: np.dtype[Any], encoding: str, start: int, skip: int
) -> LazyArray:
    """Open the array in one file, which may be raw, compressed, "ascii" or "hex".

    The encoded stream begins at byte ``start``, and the data ``skip`` bytes into it. A skip of -1
    means that the data are the last bytes of the stream.
    """
    count, available = math.prod(shape), os.path.getsize(path) - start
    if skip < -1:
        raise DamagedFile(path, f"its byte skip is {skip}")
    if encoding in ("ascii", "hex"):
        require_bytes(path, count, available)
        decode = partial(_read_text, start + max(skip, 0), encoding, dtype, count)
        return DecodedArray(path, decode, shape, dtype.newbyteorder("="))
    if skip == -1:
        size = available if encoding == "raw" else decoded_size(path, encoding, start)
        skip = max(0, size - count * dtype.itemsize)
    return open_stored_array(path, shape, dtype, encoding, start, skip)


def _read_text(start: int, encoding: str, dtype: np.dtype[Any], count: int, path: str) -> Array:
    """Parse values that are written as decimal text, or as hexadecimal bytes."""
    with open(path, "rb") as file:
        file.seek(start)
        text = file.read().decode("latin-1")
    if encoding == "hex":
        values = np.frombuffer(bytes.fromhex("".join(text.split())), dtype)
        return values.astype(dtype.newbyteorder("="))
    words = text.replace(",", " ").rstrip("\0\x1a").split()
    if len(words) != count:
        raise DamagedFile(path, f"its header declares {count:,} values; it holds {len(words):,}")
    return np.array(words, dtype.newbyteorder("="))


def check_data_name(path: str, format_name: str, attached_suffix: str) -> None:
    """Refuse a name for an output's data file that its text header could not hold.

    ``attached_suffix`` is that of the format's single-file form, which the message suggests.
    """
    if re.search("[\0-\x1f\ud800-\udfff]", name := os.path.basename(path)):
        raise ResampError(
            f"a {format_name} header cannot name the data file {name!a}: "
            f"choose a name in UTF-8 with no control character, or write {attached_suffix}"
        )
