"""Reads DICOM: a file, or a folder and everything below it.

``headers`` turns each file into frames, ``stacks`` sorts those into volumes, and ``pixels`` decodes
them. Of a header, an image gets only numbers about the pixels and their positions, and the series'
description.
"""

import itertools
import os
import re
from collections.abc import Iterator

from resamp.formats.contract import Format, lazy_function
from resamp.formats.io.folders import ZARR_MARKERS

# Without the preamble, a file starts with an early element of group 2 or 8, which is short.
_START_WITHOUT_PREAMBLE = (
    rb"(?s)[\x02\x08]\0[\0-\x16]\0(([\1-\x7f]\0\0\0)|(UL|OB|CS|UI|DA)[\0-\x7f]\0)"
)
# The SOP class of whole-slide microscopy.
_WHOLE_SLIDE_CLASS = b"1.2.840.10008.5.1.4.1.1.77.1.6"
# To recognise a folder, at most this many files of each kind are read, in so many folders.
_SAMPLED_FILES, _SAMPLED_FOLDERS = 12, 200
_PREAMBLE_BYTES = 128
# Every UID that the standard defines starts with this.
_STANDARD_UID_ROOT = b"1.2.840.10008."


def is_dicom(head: bytes) -> bool:
    """Whether a file's first bytes are DICOM's, with or without the preamble.

    A whole-slide image that is a TIFF file as well counts as TIFF.
    """
    if head.startswith(b"DICM", _PREAMBLE_BYTES):
        return not (head[:2] in (b"II", b"MM") and _WHOLE_SLIDE_CLASS in head)
    return bool(re.match(_START_WITHOUT_PREAMBLE, head)) and _STANDARD_UID_ROOT in head


def is_dicom_file(path: str) -> bool:
    """Whether a file is DICOM, which may be gzipped."""
    from resamp.formats.io.byte_reading import read_decoded_head

    return is_dicom(read_decoded_head(path))


def is_dicomdir(path: str) -> bool:
    """Whether a file is named like a DICOMDIR, the index of a disc."""
    return os.path.basename(path).upper().startswith("DICOMDIR")


def files_by_folder(top: str) -> Iterator[list[str]]:
    """Yield the files of each folder in a tree, in order, without the hidden ones.

    A broken link is listed, since it may be a slice that is missing.
    """

    def fail(error: OSError) -> None:
        raise error

    for folder, subfolders, names in os.walk(top, onerror=fail):
        subfolders[:] = sorted(
            name for name in subfolders if name[0] != "." and name != "lost+found"
        )
        paths = (os.path.join(folder, name) for name in sorted(names) if name[0] != ".")
        yield [path for path in paths if not os.path.exists(path) or os.path.isfile(path)]


def _is_mostly_dicom(paths: list[str]) -> bool | None:
    """Whether a folder's own files are DICOM rather than pictures; None if they are neither."""
    from resamp.formats.slices.numbering import SUFFIXES

    def estimate_dicom_count(paths: list[str]) -> float:
        sample = [
            each for each in paths[:: len(paths) // _SAMPLED_FILES + 1] if os.path.exists(each)
        ]
        return sum(map(is_dicom_file, sample)) * len(paths) / max(len(sample), 1)

    named_like_pictures = [each for each in paths if each.lower().endswith(SUFFIXES)]
    others = [
        each for each in paths if not each.lower().endswith(SUFFIXES) and not is_dicomdir(each)
    ]
    misnamed = estimate_dicom_count(named_like_pictures)
    dicom_count = estimate_dicom_count(others) + misnamed
    picture_count = len(named_like_pictures) - misnamed
    return dicom_count > picture_count if dicom_count or picture_count > 1 else None


def _recognises(path: str, head: bytes) -> bool:
    """Whether a path is a DICOM file, or a tree whose first folder of images is mostly DICOM.

    A DICOMDIR also marks a tree as DICOM.
    """
    if head:
        return is_dicom_file(path) if head.startswith(b"\x1f\x8b") else is_dicom(head)
    if not os.path.isdir(path) or any(os.path.exists(f"{path}/{name}") for name in ZARR_MARKERS):
        return False
    for paths in itertools.islice(files_by_folder(path), _SAMPLED_FOLDERS):
        if (verdict := any(map(is_dicomdir, paths)) or _is_mostly_dicom(paths)) is not None:
            return verdict
    return False


FORMAT = Format(
    "DICOM",
    _recognises,
    lazy_function(__name__, "reader.open_image"),
    has_series=True,
    group_into_series=lazy_function(__name__, "reader.series_among"),
)
