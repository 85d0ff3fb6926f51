"""Files that appear whole or not at all."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from resamp.core.errors import ResampError


def check_target(path: str, overwrite: bool) -> None:
    """Refuse a path that could not be written, before any work is spent on it."""
    folder = os.path.dirname(os.path.realpath(path))
    if not os.path.isdir(folder):
        raise ResampError(f"cannot write {path}: there is no folder {folder}; make it first")
    if os.path.exists(path) and not os.path.isfile(path):
        raise ResampError(f"cannot write {path}: it is not a regular file; choose another name")
    if os.path.lexists(path) and not overwrite:
        raise ResampError(f"{path} exists; add `overwrite=True` to replace it")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise ResampError(f"cannot write {path}: no permission to write in {folder}")


def staging_path(target: str) -> str:
    folder, name = os.path.split(target)
    return os.path.join(folder, f".{name[:48]}.{os.urandom(4).hex()}.part")


@contextmanager
def atomic_file(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A hidden file beside ``path`` that takes its place if the block ends well."""
    target = os.path.realpath(path)  # A link is written through, not replaced.
    staged = staging_path(target)
    try:
        with open(staged, "x+b") as file:
            with suppress(OSError):  # Usually there is no old file; some disks have no modes.
                os.chmod(staged, stat.S_IMODE(os.stat(target).st_mode))
            yield file
        os.replace(staged, target)
    except OSError as error:
        cause = (error.strerror or str(error)).lower()
        raise ResampError(f"cannot write {os.fspath(path)}: {cause}") from error
    finally:
        with suppress(OSError):
            os.unlink(staged)
