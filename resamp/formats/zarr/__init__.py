"""OME-Zarr 0.4 and 0.5, and for reading also plain Zarr arrays, local or at a URL."""

import os

from resamp.formats.common.contract import Format, Writer, on_use
from resamp.formats.common.folders import ZARR_MARKERS, is_url


def _recognises(path: str, head: bytes) -> bool:
    is_marked = any(os.path.exists(os.path.join(path, mark)) for mark in ZARR_MARKERS)
    return not head and (is_marked or is_url(path) or path.rstrip("/").lower().endswith(".zarr"))


FORMAT = Format(
    "Zarr",
    (".ome.zarr", ".zarr"),
    _recognises,
    on_use(__name__, "reader.open_image"),
    Writer(
        on_use(__name__, "writer.fit"),
        options=(
            *("compression", "levels", "pyramid", "chunks"),
            *("zarr_version", "resume", "scheduler"),
        ),
        check_folder=on_use(__name__, "staging.check_folder"),
        save_folder=on_use(__name__, "writer.save_folder"),
    ),
    has_series=True,
)
