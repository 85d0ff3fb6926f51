"""The formats: how each is recognised, and the module that reads and writes it."""

from __future__ import annotations

import importlib
import os
import stat
from typing import Any, NamedTuple

from resamp.core.errors import ResampError
from resamp.formats.common.base import reading

_LEVELS = tuple("0123456789")


class Format(NamedTuple):
    name: str
    module_name: str
    suffixes: tuple[str, ...]
    # Each signature is an offset and the bytes found there.
    signatures: tuple[tuple[int, bytes], ...] = ()
    compressions: tuple[str, ...] = ()
    has_quality: bool = False
    has_series: bool = False
    has_levels: bool = False

    @property
    def module(self) -> Any:
        return importlib.import_module(f"resamp.formats.{self.module_name}")


NIFTI = Format(
    "NIfTI",
    "nifti",
    (".nii", ".nii.gz"),
    ((344, b"n+1\0"), (344, b"ni1\0"), (4, b"n+2\0"), (4, b"ni2\0")),
    _LEVELS,
)
ZARR = Format("Zarr", "zarr", (".zarr", ".ome.zarr"), has_series=True, has_levels=True)
SLICES = Format("slices", "slices", ())
FORMATS = (
    Format("PNG", "png", (".png", ".apng"), ((0, b"\x89PNG"),), _LEVELS),
    Format("JPEG", "jpeg", (".jpg", ".jpeg", ".jpe", ".jfif"), ((0, b"\xff\xd8"),), (), True),
    Format("WebP", "webp", (".webp",), ((8, b"WEBP"),), ("lossless", "lossy"), True),
    Format("GIF", "gif", (".gif",), ((0, b"GIF87a"), (0, b"GIF89a"))),
    Format(
        "TIFF",
        "tiff",
        (".tif", ".tiff", ".ome.tif", ".ome.tiff", ".btf", ".ome.btf"),
        ((0, b"II*\0"), (0, b"MM\0*"), (0, b"II+\0"), (0, b"MM\0+")),
        ("none", "deflate", "lzw", "zstd", "packbits", "jpeg"),
        has_quality=True,
        has_series=True,
        has_levels=True,
    ),
    Format(
        "NRRD",
        "nrrd",
        (".nrrd", ".seg.nrrd", ".nhdr"),
        ((0, b"NRRD"), (0, b"\xef\xbb\xbfNRRD")),
        ("none", "gzip", "bzip2", "ascii"),
    ),
    Format("npy", "npy", (".npy",), ((0, b"\x93NUMPY"),)),
    NIFTI,
    Format("BMP", "bmp", (".bmp",), ((0, b"BM"),)),
    ZARR,
    SLICES,
)
COMPRESSIONS = {row.name: row.compressions for row in FORMATS if row.compressions}
_BY_SUFFIX = {suffix: row for row in FORMATS for suffix in row.suffixes}

GZIP_SIGNATURE = b"\x1f\x8b"


def split_suffix(path: str | os.PathLike[str]) -> tuple[str, str]:
    """The stem and suffix of a file's name; ".nii.gz" and its like are one suffix."""
    name = os.path.basename(os.fspath(path).rstrip("/"))
    for suffix in sorted(_BY_SUFFIX, key=len, reverse=True):
        if name.lower().endswith(suffix):
            return name[: -len(suffix)], name[-len(suffix) :]
    return os.path.splitext(name)


def format_for(path: str | os.PathLike[str]) -> Format:
    """The format that an output's name asks for."""
    path = os.fspath(path)
    stem, suffix = split_suffix(path)
    row = _BY_SUFFIX.get(suffix.lower())
    if row is ZARR:
        return ZARR
    if path.endswith(("/", os.sep)) or (row is None and os.path.isdir(path)):
        return SLICES
    if "#" in stem and SLICES.module.names_slices(path):
        return SLICES
    if row is None:
        known = ".png .jpg .webp .gif .bmp .tif .ome.tif .nii .nii.gz .nrrd .npy .ome.zarr"
        cause = f"the suffix {suffix} names no format" if suffix else "it has no suffix"
        raise ResampError(f"cannot write {path}: {cause}; use one of {known}")
    return row


def header_of_pair(path: str) -> str | None:
    """The NIfTI header beside an .img file, whose own content is only voxels."""
    for suffix in (".img", ".img.gz"):
        if path.lower().endswith(suffix):
            names = (path[: -len(suffix)] + end for end in (".hdr", ".hdr.gz", ".HDR", ".HDR.GZ"))
            return next(
                (name for name in names if os.path.isfile(name) and detect(name) is NIFTI), None
            )
    return None


def detect(path: str | os.PathLike[str]) -> Format | None:
    """The format of an input, by its content; None if it is none of these."""
    path = os.fspath(path)
    if "://" in path:
        return ZARR
    with reading(path):
        mode = os.stat(path).st_mode
        if stat.S_ISDIR(mode):
            marks = ("zarr.json", ".zarray", ".zgroup")
            marked = any(os.path.exists(os.path.join(path, mark)) for mark in marks)
            return ZARR if marked or path.rstrip("/").lower().endswith(".zarr") else SLICES
        if not stat.S_ISREG(mode):
            raise ResampError(f"{path} is not a regular file; save its content to a file first")
        if header_of_pair(path):
            return NIFTI
        with open(path, "rb") as file:
            head = file.read(512)
        if not head:
            raise ResampError(f"{path} is empty (0 bytes); get a fresh copy")
        rows: tuple[Format, ...] = FORMATS
        if head.startswith(GZIP_SIGNATURE):
            from resamp.formats.common.byte_reading import open_stream

            with open_stream(path, "gzip") as stream:
                head, rows = stream.read(512), (NIFTI,)
    for row in rows:
        if any(head.startswith(signature, offset) for offset, signature in row.signatures):
            return row
    return None
