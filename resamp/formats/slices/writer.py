"""Writes a file for each slice into a hidden folder, which is renamed once it is complete."""

import os
import re
import shutil
from contextlib import ExitStack, suppress
from dataclasses import replace

import numpy as np

from resamp.core import settings
from resamp.core.arrays import Array, LazyArray
from resamp.core.errors import ResampError
from resamp.core.raster import Raster
from resamp.formats.common.conversions import convert_to_real_values, with_lps_geometry
from resamp.formats.contract import FittedImage, WriteOptions
from resamp.formats.files.destination import check_options
from resamp.formats.files.registry import format_for
from resamp.formats.io.atomic import staging_path
from resamp.formats.io.byte_writing import QUEUE_BYTES
from resamp.pipeline import budget, palettes
from resamp.pipeline.stream import iter_blocks
from resamp.plans import views
from resamp.runtime.threads import default_threads, ordered_map

PLACEHOLDER = re.compile("##+")
DEFAULT_PATTERN = "slice_####.tif"
MAX_THREADS = 4
# How many times a slice's size an encoder holds: it has the slice converted, in its own layout, and
# compressed.
ENCODING_COPIES = 4


def _folder_and_pattern(out: str) -> tuple[str, str]:
    """Split an output's path into its folder and the pattern of its files' names.

    Two or more # stand for the slice's number, since a single # is common in ordinary names. A path
    without them is the folder, and gets the default pattern.
    """
    folder, pattern = (
        os.path.split(out) if "##" in os.path.basename(out) else (out, DEFAULT_PATTERN)
    )
    return os.path.realpath(folder), pattern


def check_folder(options: WriteOptions) -> None:
    """Refuse an output folder that has no parent, or that exists and is in use or not empty."""
    folder, _ = _folder_and_pattern(out := options.path)
    if not os.path.isdir(parent := os.path.dirname(folder)):
        raise ResampError(f"cannot write {out}: there is no folder {parent}; make it first")
    in_use = folder == os.getcwd() or os.path.ismount(folder)
    if in_use or (os.path.lexists(folder) and (not os.path.isdir(folder) or os.listdir(folder))):
        raise ResampError(
            f"slices go into a new folder, but {folder} exists, and even `overwrite=True` "
            "replaces no folder but a Zarr store: name another, or give a file's name"
        )


def fit(image: Raster, options: WriteOptions) -> FittedImage:
    """Put the slice axis first, and fit a blank slice to learn what the slices' format keeps."""
    # Keep palette indices, in place of colours, if the format stores them without loss.
    if (as_indices := palettes.as_codes(image)) is not image:
        with suppress(ResampError):
            if "palette" in (fitted := fit(as_indices, options)).kept and not fitted.notes:
                return fitted
    letter = next((letter for letter in "ZTQC" if letter in image.axes), None)
    if letter is None:
        raise ResampError(f"the axes {image.axes} have no slices: give OUT a file's name instead")
    axis = image.axes.index(letter)
    order = [axis, *(k for k in range(image.data.ndim) if k != axis)]
    axes = "".join(image.axes[k] for k in order)
    stack = replace(image, data=views.transpose(image.data, order), axes=axes)
    blank = np.broadcast_to(np.zeros((), stack.dtype), (1, *stack.shape[1:]))
    slice_options = options._replace(path=_file_name(options.path, 0, 1))
    found, writer = format_for(slice_options.path)
    if not writer.save:
        raise ResampError(f"slices cannot be {found.name}: use a pattern such as stack/z###.tif")
    check_options(found.name, writer, slice_options)
    fitted = writer.fit(_make_slice(stack, blank, 0), slice_options)
    if fitted.image.scaling != stack.scaling:
        stack, _ = convert_to_real_values(stack)
    if "direction" not in fitted.kept:
        stack = with_lps_geometry(stack)
    return FittedImage(stack, fitted.kept, fitted.notes, layout=writer)


def save_folder(fitted: FittedImage, options: WriteOptions) -> None:
    """Stream the slices, encode them on threads, and then rename the folder into place."""
    path, image, writer = options.path, fitted.image, fitted.layout
    folder, _ = _folder_and_pattern(path)
    data = image.data
    count, slice_bytes = data.shape[0], data.nbytes // data.shape[0]
    threads = (
        1 if budget.user_limit() and slice_bytes > budget.SMALL_JOB_BYTES // 4 else MAX_THREADS
    )
    threads = min(threads, options.threads or default_threads())
    reserve = threads * ENCODING_COPIES * slice_bytes + QUEUE_BYTES
    stream = iter_blocks(data, (1, *data.shape[1:]), reserve=reserve)
    staged = staging_path(folder)

    def write(numbered: tuple[int, Array]) -> None:
        number, values = numbered
        name = os.path.join(staged, _file_name(path, number, count))
        slice_options = options._replace(path=name, threads=1)
        fitted_slice = writer.fit(_make_slice(image, values, number), slice_options)
        with ExitStack() as stack:
            paths = filter(None, [name, fitted_slice.data_file])
            files = [stack.enter_context(open(each, "x+b")) for each in paths]
            (writer.save_pair if fitted_slice.data_file else writer.save)(
                *files, fitted_slice.image, slice_options
            )

    try:
        os.mkdir(staged)
        with settings.override(memory_granted=True):
            for region, block in stream:
                for _ in ordered_map(write, enumerate(block[:, None], region[0].start), threads):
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


def _file_name(out: str, number: int, count: int) -> str:
    """Return a slice's file name. Numbers are padded to one width, so that names sort as text."""
    width = len(str(count - 1))
    pattern = _folder_and_pattern(out)[1]
    return PLACEHOLDER.sub(lambda marks: str(number).zfill(max(width, len(marks[0]))), pattern)


def _make_slice(stack: Raster, values: Array | LazyArray, number: int) -> Raster:
    """Make a raster of one slice. It keeps its axis, so that a format can record where it lies."""
    shift = np.eye(4)
    shift[2, 3] = number if stack.axes[0] == "Z" else 0
    return stack.resampled(values, shift)
