"""Finds the DICOM series that the user means, and makes a raster of it."""

import itertools
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from resamp.core.dtypes import convert
from resamp.core.errors import ResampError, warn
from resamp.core.extras import import_optional
from resamp.core.raster import Geometry, Raster
from resamp.formats.common.conversions import RAS_TO_LPS
from resamp.formats.common.series import SeriesInfo, choose_series_index, parse_cached
from resamp.formats.contract import ReadOptions
from resamp.formats.files.catalogue import DICOM
from resamp.formats.files.registry import has_image_suffix
from resamp.formats.io.refusals import DamagedFile, translate_read_errors
from resamp.formats.medical.dicom import files_by_folder, is_dicom_file, is_dicomdir
from resamp.formats.medical.dicom.pixels import FramePixels, FrameStack, real_type

if TYPE_CHECKING:
    from resamp.formats.medical.dicom.stacks import Stack


def series_among(folder: str, paths: list[str]) -> tuple[list[str], list[list[str]]]:
    """Return the DICOM files among a folder's, and the files of each of its series.

    Files that cannot be sorted count as one series, whose conversion then reports the cause.
    """
    candidates = [
        path
        for path in paths
        if not has_image_suffix(path) or path.lower().endswith(DICOM.all_suffixes)
    ]
    dicom_paths = [
        path
        for path in candidates
        if path.lower().endswith(DICOM.all_suffixes) or _is_readable_dicom(path)
    ]
    if not dicom_paths:
        return [], []
    try:
        with translate_read_errors(folder):
            sort_into_stacks = parse_cached(_read_stacks, folder, True)
    except ResampError:
        return dicom_paths, [dicom_paths]
    by_path = {os.path.abspath(path): path for path in paths}
    series = [
        sorted({by_path[frame.pixels.path] for frame in each.frames}) for each in sort_into_stacks
    ]
    return sorted({*dicom_paths, *itertools.chain(*series)}), series


def _is_readable_dicom(path: str) -> bool:
    """Whether a path is a DICOM file. One that cannot be read is not."""
    with suppress(ResampError), translate_read_errors(path):
        return os.path.isfile(path) and is_dicom_file(path)
    return False


def _read_stacks(path: str, is_shallow: bool) -> list["Stack"]:
    """Read the headers in a file or a folder, and sort their frames into stacks."""
    import_optional("pydicom", "medical", "reading DICOM")
    from resamp.formats.medical.dicom.headers import read_frames
    from resamp.formats.medical.dicom.stacks import sort_into_stacks

    cache: dict[Any, Any] = {}
    with warnings.catch_warnings(action="ignore"):  # pydicom's warnings quote the header.
        names = _dicom_files(path, is_shallow)
        return sort_into_stacks(frame for name in names for frame in read_frames(name, cache))


def open_image(path: str, options: ReadOptions) -> Raster:
    found = parse_cached(_read_stacks, path, options.is_shallow)
    if not found:
        cause = "an index: give its folder" if is_dicomdir(path) else "such as a report or a plan"
        raise ResampError(f"{path} is DICOM without an image, {cause}")
    number = choose_series_index(path, list(map(_summarise, found)), options.series)
    stack, name = found[number], f"series {number} of {path}" if len(found) > 1 else path
    if stack.problem:
        raise ResampError(f"cannot read {name} as an image: {stack.problem}")
    if stack.warning:
        warn(f"the slices of {name} {stack.warning}")
    volumes = range(max(map(len, stack.frames_by_slice)))
    frames = [
        slice_frames[t].pixels if slice_frames else None
        for t in volumes
        for slice_frames in stack.frames_by_slice
    ]
    data = FrameStack(os.path.abspath(path), frames, tuple(stack.grid.values()))
    metadata = _metadata(stack) | ({"series": number} if len(found) > 1 else {})
    return Raster(data, _axes(stack), _geometry(stack), metadata)


def _dicom_files(path: str, is_shallow: bool) -> Iterator[str]:
    """Yield the DICOM files to read: the file itself, or those of a folder and its subfolders.

    With ``is_shallow``, the subfolders are left out. A DICOMDIR in a folder always is.
    """
    if not os.path.isdir(path):
        yield path
        return
    for names in itertools.islice(files_by_folder(path), 1 if is_shallow else None):
        dicom_names = dict.fromkeys(name for name in names if _is_dicom(name))
        # A broken slice at the end of a stack would leave no gap to show that it is missing. So any
        # file that is named like a slice, apart from its digits, must be DICOM.
        patterns = {re.sub(r"\d+", "0", name) for name in dicom_names}
        for name in names:
            is_named = (
                name.lower().endswith(DICOM.all_suffixes) or re.sub(r"\d+", "0", name) in patterns
            )
            if is_named and name not in dicom_names:
                raise DamagedFile(
                    name, "it is named like a slice, but does not begin as DICOM does"
                )
        yield from (name for name in dicom_names if not is_dicomdir(name))


def _is_dicom(path: str) -> bool:
    """Whether a file is DICOM. One that cannot be read raises an error."""
    with translate_read_errors(path):
        return is_dicom_file(path)


def _axes(stack: "Stack") -> str:
    return "".join(stack.grid) + "YXS"[: len(stack.first.pixels.shape)]


def _summarise(stack: "Stack") -> SeriesInfo:
    """Describe a stack for the list of series that a user chooses from."""
    series = stack.first.series
    notes = [
        f"segment {series.segment:g}" if series.segment else "",
        stack.contrast,
        "localiser" if series.is_localiser else "",
        stack.problem.partition(";")[0],
    ]
    words = series.modality, f"{series.number:.0f}", series.description
    return SeriesInfo(
        " ".join(filter(None, words)),
        (*stack.grid.values(), *stack.first.pixels.shape),
        _axes(stack),
        "" if stack.problem else real_type([frame.pixels for frame in stack.frames]).name,
        ", ".join(filter(None, notes)),
        (series.description, series.uid),
    )


def _geometry(stack: "Stack") -> Geometry | None:
    """Return the stack's geometry in RAS or, without positions, just its pixel spacing."""
    if stack.affine is not None:
        return Geometry(RAS_TO_LPS @ stack.affine + 0.0, "mm", "RAS")
    return Geometry(np.diag([*spacing, 1, 1]), "mm") if (spacing := stack.first.spacing) else None


def _metadata(stack: "Stack") -> dict[str, Any]:
    """Collect the stack's metadata, leaving out the fields that are empty."""
    first, metadata = stack.first, dict[str, Any]()
    unread = list(dict.fromkeys(title for frame in stack.frames for title in frame.unread))
    if "T" in stack.grid and (step := stack.time_step()):
        metadata |= {"time_step": step, "time_unit": "s"}
    elif "T" in stack.grid and len({frame.times for frame in stack.frames_by_slice[0]}) > 1:
        unread.append("the times of the volumes, which give no one step")
    unknown = "" if first.spacing else "XY"
    if len(stack.frames_by_slice) == 1 and not first.thickness:
        unknown += "Z"
    fields = {
        "color": "rgb" if "S" in _axes(stack) else None,
        "white_is_zero": first.pixels.coding.photometric == "MONOCHROME1",
        "aspect": (first.aspect, 1.0) if first.aspect != 1 and not first.spacing else None,
        "padding": _padding_range(stack),
        "labels": first.series.is_mask,
        "unknown_spacing": "" if stack.affine is None else unknown,
        "unread": unread,
        "series_description": first.series.description,
        "preferred_window": list(filter(None, [stack.frames[len(stack.frames) // 2].window])),
    }
    if fields["white_is_zero"]:  # Inverting then swaps the ends of the stored range.
        metadata["black"] = sum(
            _real_value(first.pixels, end) for end in first.pixels.coding.stored_range
        )
    return metadata | {key: value for key, value in fields.items() if value}


def _real_value(pixels: FramePixels, stored: int) -> float:
    """Convert one stored value by the frame's lookup table, or else its slope and intercept."""
    if pixels.lookup_table is not None:
        return pixels.lookup_table[stored - pixels.coding.stored_range[0]].item()
    return stored * pixels.rescale[0] + pixels.rescale[1]


def _padding_range(stack: "Stack") -> tuple[float, ...] | None:
    """Return the range of real values that pad the picture, if it is the same in every frame."""
    frames = [
        frame for frame in stack.frames if frame.padding and frame.pixels.lookup_table is None
    ]
    found = {tuple(_real_value(frame.pixels, end) for end in frame.padding) for frame in frames}
    if len(found) != 1 or len(frames) < len(stack.frames):
        return None
    ends, dtype = found.pop(), real_type([frame.pixels for frame in frames])
    # A value beyond the type's range pads nothing.
    converted = convert(ends, dtype).tolist()
    return tuple(converted) if np.allclose(converted, ends) else None
