"""Reads and writes OME-Zarr 0.4 and 0.5. It also reads plain Zarr arrays, and stores at URLs."""

import os

from resamp.formats.contract import Format, Writer, lazy_function
from resamp.formats.io.folders import ZARR_MARKERS, is_url


def _recognises(path: str, head: bytes) -> bool:
    is_marked = any(os.path.exists(os.path.join(path, mark)) for mark in ZARR_MARKERS)
    return not head and (is_marked or is_url(path) or path.rstrip("/").lower().endswith(".zarr"))


def parent_image_of(path: str) -> str | None:
    """For an output path IMAGE/labels/NAME, return IMAGE. For any other, return None.

    IMAGE must be a Zarr store. A NAME that ends in .zarr is a store of its own.
    """
    folder, name = os.path.split(os.path.abspath(path))
    parent_image, group = os.path.split(folder)
    is_labels = group == "labels" and not name.lower().endswith(".zarr")
    return parent_image if is_labels and _recognises(parent_image, b"") else None


FORMAT = Format(
    "Zarr",
    _recognises,
    lazy_function(__name__, "reader.open_image"),
    Writer(
        lazy_function(__name__, "writer.fit"),
        options=(
            *("compression", "levels", "pyramid", "chunks"),
            *("zarr_version", "resume", "scheduler"),
        ),
        check_folder=lazy_function(__name__, "staging.check_folder"),
        save_folder=lazy_function(__name__, "writer.save_folder"),
        claims=lambda path: parent_image_of(path) is not None,
    ),
    has_series=True,
)
