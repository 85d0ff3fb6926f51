"""Where temporary copies go, and the refusal of what a disk has no room for."""

import os
import sys

from resamp.core.errors import ResampError
from resamp.core.settings import current
from resamp.pipeline.budget import MIB, SMALL, size_text

# Measured data hardly ever compress further than the first; labels and masks than the second.
USUAL_COMPRESSION, BEST_COMPRESSION = 10, 200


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


def require_compressed(path: str, nbytes: int, assume_compressible: bool) -> None:
    """The loose check, for any format; one that does not compress makes an exact one itself."""
    what = f"an output of {size_text(nbytes)}, even if compressed {BEST_COMPRESSION} to 1,"
    require_disk(path, nbytes // BEST_COMPRESSION, what)
    if assume_compressible or nbytes < SMALL:
        return
    if nbytes // USUAL_COMPRESSION > (free := free_disk(folder := nearest_folder(path))):
        raise ResampError(
            f"an output of {size_text(nbytes)} is too large for the disk, as {folder} has "
            f"{size_text(free)} free: write elsewhere, or add `overwrite=True` if it "
            "compresses well"
        )
