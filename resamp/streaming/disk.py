"""Where temporary copies go, and the refusal of what a disk has no room for."""

from __future__ import annotations

import os
import sys

from resamp.core.errors import ResampError
from resamp.streaming.budget import MIB, current, size_text


def nearest_folder(path: str | os.PathLike[str]) -> str:
    """The path itself, or else the innermost folder on the way to it that exists."""
    folder = os.path.abspath(path)
    while not os.path.isdir(folder) and folder != os.path.dirname(folder):
        folder = os.path.dirname(folder)
    return folder


def scratch_folder() -> str:
    import tempfile

    return os.fspath(current().scratch or tempfile.gettempdir())


def free_disk(folder: str) -> int:
    import shutil

    disk = shutil.disk_usage(folder)
    # Some network and FUSE file systems report no size at all.
    return disk.free if disk.total else sys.maxsize


def require_disk(path: str | os.PathLike[str], nbytes: int, what: str = "the output") -> None:
    """Refuse what the disk that will hold this path has no room for."""
    if nbytes >= MIB and nbytes > (free := free_disk(folder := nearest_folder(path))):
        raise ResampError(
            f"{what} needs {size_text(nbytes)} of disk, but {folder} has {size_text(free)} "
            "free: make room, write elsewhere, or ask for a smaller result"
        )
