"""Writes a file for each slice into a hidden folder, which takes OUT's name once it is whole."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from resamp import formats
from resamp.core.arrays import Array, LazyArray
from resamp.core.errors import ResampError
from resamp.core.raster import Raster
from resamp.formats.common import folders, views
from resamp.formats.common.base import Fitted, WriteOptions
from resamp.formats.common.byte_writing import QUEUE_BYTES
from resamp.formats.common.conversions import frameless, real_values
from resamp.runtime.threads import default_threads, ordered_map
from resamp.streaming import budget
from resamp.streaming.stream import blocks

PLACEHOLDER = re.compile("##+")
DEFAULT_PATTERN = "slice_####.tif"
MOST_THREADS = 4
# An encoder holds a slice converted, in its own layout, and compressed.
ENCODING_COPIES = 4


def names_slices(out: str) -> bool:
    """One # is common in ordinary names; two or more stand for the slice's number."""
    return bool(PLACEHOLDER.search(os.path.basename(out)))


def _folder_and_pattern(out: str) -> tuple[str, str]:
    folder, pattern = os.path.split(out) if names_slices(out) else (out, DEFAULT_PATTERN)
    return os.path.realpath(folder), pattern


def check_target(out: str) -> None:
    folder, _ = _folder_and_pattern(out)
    if not os.path.isdir(parent := os.path.dirname(folder)):
        raise ResampError(f"cannot write {out}: there is no folder {parent}; make it first")
    in_use = folder == os.getcwd() or os.path.ismount(folder)
    if in_use or (os.path.lexists(folder) and (not os.path.isdir(folder) or os.listdir(folder))):
        raise ResampError(
            f"slices go into a new folder, but {folder} exists, and even --force replaces no "
            "folder but a Zarr store: name another, or give OUT a file's name"
        )


def fit(image: Raster, options: WriteOptions) -> Fitted:
    folders.refuse_overlap(options.path, folders.read_from(image.data))
    check_target(options.path)
    if options.levels not in (None, 1):
        raise ResampError("a folder of slices cannot hold a pyramid; write .ome.tif or .ome.zarr")
    letter = next((letter for letter in "ZTQC" if letter in image.axes), None)
    if letter is None:
        raise ResampError(f"the axes {image.axes} have no slices: give OUT a file's name instead")
    axis = image.axes.index(letter)
    order = [axis, *(k for k in range(image.data.ndim) if k != axis)]
    axes = "".join(image.axes[k] for k in order)
    stack = replace(image, data=views.transposed(image.data, order), axes=axes)
    blank = np.broadcast_to(np.zeros((), stack.data.dtype), (1, *stack.data.shape[1:]))
    one = _slice_options(options, _file_name(options.path, 0, 1))
    row = formats.format_for(one.path)
    if not row.signatures:
        raise ResampError(f"slices cannot be {row.name}: use a pattern such as stack/z###.tif")
    formats._check_options(row, one)
    fitted = row.module.fit(_slice(stack, blank, 0), one)
    if fitted.image.scaling != stack.scaling:
        stack, _ = real_values(stack)
    if "direction" not in fitted.kept:
        stack = frameless(stack)
    return Fitted(stack, fitted.kept, fitted.notes)


def save_folder(path: str, image: Raster, options: WriteOptions) -> None:
    folder, _ = _folder_and_pattern(path)
    data = image.data
    count, slice_bytes = data.shape[0], data.nbytes // data.shape[0]
    threads = 1 if budget.explicit() and slice_bytes > budget.SMALL // 4 else MOST_THREADS
    threads = min(threads, options.threads or default_threads())
    reserve = threads * ENCODING_COPIES * slice_bytes + QUEUE_BYTES
    stream = blocks(data, (1, *data.shape[1:]), reserve=reserve)
    parent, name = os.path.split(folder)
    staged = os.path.join(parent, f".{name[:48]}.{os.urandom(4).hex()}.part")

    def write(numbered: tuple[int, Array]) -> None:
        number, values = numbered
        one = _slice_options(options, os.path.join(staged, _file_name(path, number, count)))
        module = formats.format_for(one.path).module
        with open(one.path, "x+b") as file:
            module.save(file, module.fit(_slice(image, values, number), one).image, one)

    try:
        os.mkdir(staged)
        with budget.granted():
            for region, block in stream:
                for _ in ordered_map(write, _numbered(block, region[0].start), threads):
                    pass
        if os.path.isdir(folder):
            os.rmdir(folder)  # fails unless it is still empty
        os.rename(staged, folder)
    except OSError as error:
        raise ResampError(
            f"cannot write {path}: {(error.strerror or str(error)).lower()}"
        ) from error
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def _numbered(block: Array, first: int) -> Iterator[tuple[int, Array]]:
    return enumerate(block[:, None], first)


def _file_name(out: str, number: int, count: int) -> str:
    """Numbers are as wide as the last one, so that the names also sort as text."""
    width = len(str(count - 1))
    pattern = _folder_and_pattern(out)[1]
    return PLACEHOLDER.sub(lambda marks: str(number).zfill(max(width, len(marks[0]))), pattern)


def _slice_options(options: WriteOptions, path: str) -> WriteOptions:
    return replace(options, path=path, threads=1)


def _slice(stack: Raster, values: Array | LazyArray, number: int) -> Raster:
    """One slice, still with its axis, so that a format can record where it lies."""
    shift = np.eye(4)
    shift[2, 3] = number if stack.axes[0] == "Z" else 0
    return stack.resampled(values, shift)
