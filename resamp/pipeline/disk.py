"""The folder for temporary files, and checks that a disk has room for what will be written."""

import os
import sys

from resamp.core.errors import ResampError
from resamp.core.settings import current
from resamp.pipeline.budget import MIB, SMALL_JOB_BYTES, size_text

# Compression ratios. Measured data hardly ever exceed the first, or labels and masks the second.
USUAL_COMPRESSION, BEST_COMPRESSION = 10, 200


def nearest_folder(path: str | os.PathLike[str]) -> str:
    """Return the path if it is a folder, or else its innermost ancestor that exists."""
    folder = os.path.abspath(path)
    while not os.path.isdir(folder) and folder != os.path.dirname(folder):
        folder = os.path.dirname(folder)
    return folder


def scratch_folder() -> str:
    import tempfile

    return os.fspath(current().scratch or tempfile.gettempdir())


def free_disk(folder: str) -> int:
    """Return the free bytes on the disk that holds this folder."""
    import shutil

    disk = shutil.disk_usage(folder)
    # Some network and FUSE file systems report no size at all.
    return disk.free if disk.total else sys.maxsize


def require_disk(path: str | os.PathLike[str], nbytes: int, what: str = "the output") -> None:
    """Refuse if the disk that will hold this path has no room for this many bytes."""
    if nbytes >= MIB and nbytes > (free := free_disk(folder := nearest_folder(path))):
        raise ResampError(
            f"{what} needs {size_text(nbytes)} of disk, but {folder} has {size_text(free)} "
            "free: make room, write elsewhere, or ask for a smaller result"
        )


def require_disk_compressed(path: str, nbytes: int, assume_compressible: bool) -> None:
    """Refuse an output of this uncompressed size if it would not fit even when compressed.

    Unless ``assume_compressible``, a large output must also fit at the usual ratio. This loose
    check suits any format; one that does not compress makes an exact check itself.
    """
    what = f"an output of {size_text(nbytes)}, even if compressed {BEST_COMPRESSION} to 1,"
    require_disk(path, nbytes // BEST_COMPRESSION, what)
    if assume_compressible or nbytes < SMALL_JOB_BYTES:
        return
    if nbytes // USUAL_COMPRESSION > (free := free_disk(folder := nearest_folder(path))):
        raise ResampError(
            f"an output of {size_text(nbytes)} is too large for the disk, as {folder} has "
            f"{size_text(free)} free: write elsewhere, or add `overwrite=True` if it "
            "compresses well"
        )
