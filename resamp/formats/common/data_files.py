"""The voxels behind a text header, in its own file or in others, as in NRRD and MetaImage."""

import math
import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from resamp.core.arrays import Array, LazyArray
from resamp.core.errors import ResampError
from resamp.formats.common.atomic import check_target
from resamp.formats.common.byte_reading import decoded_size
from resamp.formats.common.contract import WriteOptions
from resamp.formats.common.picture import Decoded
from resamp.formats.common.refusals import Damaged, require_bytes
from resamp.formats.common.stored_arrays import stored_array

MOST_FILES = 1 << 20
Shape = tuple[int, ...]


def beside(path: str, names: Sequence[str]) -> list[str]:
    """The data files that this header names."""
    files = [os.path.join(os.path.dirname(os.path.abspath(path)), name) for name in names]
    for name, file in zip(names, files, strict=True):
        if not os.path.isfile(file):
            raise ResampError(f"{path} is only a header, and its data file {name!r} is missing")
    return files


def joined(
    path: str, files: Sequence[str], shape: Shape, part: Callable[[str, Shape], LazyArray]
) -> LazyArray:
    """The array of which each file holds an equal part, which ``part`` opens."""
    if not files or math.prod(shape) % len(files):
        raise Damaged(path, f"its {len(files)} data files cannot hold equal parts")
    if len(files) == 1:
        return part(files[0], shape)
    parts = [part(file, (math.prod(shape) // len(files),)) for file in files]
    return Decoded(path, partial(_concatenated, parts), shape, parts[0].dtype)


def _concatenated(parts: list[LazyArray], path: str) -> Array:
    return np.concatenate([np.asarray(part) for part in parts])


def encoded_array(
    path: str, shape: Shape, dtype: np.dtype[Any], encoding: str, start: int, skip: int
) -> LazyArray:
    """As ``stored_array``, also for "ascii" and "hex". With a skip of -1 the data come last."""
    count, held = math.prod(shape), os.path.getsize(path) - start
    if skip < -1:
        raise Damaged(path, f"its byte skip is {skip}")
    if encoding in ("ascii", "hex"):
        require_bytes(path, count, held)
        decode = partial(_read_text, start + max(skip, 0), encoding, dtype, count)
        return Decoded(path, decode, shape, dtype.newbyteorder("="))
    if skip == -1:
        size = held if encoding == "raw" else decoded_size(path, encoding, start)
        skip = max(0, size - count * dtype.itemsize)
    return stored_array(path, shape, dtype, encoding, start, skip)


def _read_text(start: int, encoding: str, dtype: np.dtype[Any], count: int, path: str) -> Array:
    with open(path, "rb") as file:
        file.seek(start)
        text = file.read().decode("latin-1")
    if encoding == "hex":
        values = np.frombuffer(bytes.fromhex("".join(text.split())), dtype)
        return values.astype(dtype.newbyteorder("="))
    words = text.replace(",", " ").rstrip("\0\x1a").split()
    if len(words) != count:
        raise Damaged(path, f"its header declares {count:,} values; it holds {len(words):,}")
    return np.array(words, dtype.newbyteorder("="))


def check_data_file(path: str, options: WriteOptions, format_name: str, attached: str) -> None:
    """Refuse an output's data file that its header cannot name, or that is another header's."""
    data, own = Path(path), Path(options.path)
    if re.search("[\0-\x1f\ud800-\udfff]", data.name):
        raise ResampError(
            f"a {format_name} header cannot name the data file {data.name!a}: "
            f"choose a name in UTF-8 with no control character, or write {attached}"
        )
    check_target(path, options.overwrite)
    if not data.is_file():
        return
    name = re.escape(os.fsencode(data.name))
    line = re.compile(rb"(?mi)^\s*(element)?data ?file\s*[:=]\s*(\./)?" + name + rb"\s*$")
    for other in data.parent.iterdir():
        if other.suffix.lower() in (".nhdr", ".mhd") and other.is_file():
            is_own = own.exists() and other.samefile(own)
            if not is_own and line.search(other.read_bytes()):
                raise ResampError(f"{data} holds the data of {other}: choose another output name")
