"""Atomic writes: a file is written under a hidden name, and renamed when it is complete."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from resamp.core.errors import ResampError
from resamp.formats.io.folders import follow_link

# The write buffer. It is large enough for a small picture to be written in one system call.
_BUFFER_BYTES = 1 << 16
# A hidden file's name starts with at most this many characters of its target's name.
MAX_NAME_PREFIX = 48
# How Windows refuses to replace or rename what is open: "access denied" and "sharing violation".
_IN_USE_ERRORS = (5, 32)


def check_name(path: str, out: str) -> os.stat_result | None:
    """Raise if the file system rejects a path that the output ``out`` needs, such as one too long.

    Return the status of what is at the path already, or None if nothing is.
    """
    if sys.platform == "win32" and ":" in os.path.basename(path):
        # NTFS would take it for a hidden stream inside another file.
        raise ResampError(f"cannot write {out}: Windows allows no colon; choose another name")
    try:
        return os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError) as error:
        raise ResampError(
            f"cannot write {out}: {_describe_error(error)}; choose another name"
        ) from error


def _describe_error(error: Exception) -> str:
    return (getattr(error, "strerror", None) or str(error)).lower()


def check_target(path: str, overwrite: bool) -> None:
    """Refuse a path that could not be written, before any work is spent on it."""
    status, target = check_name(path, path), follow_link(path)
    if not os.path.isdir(folder := os.path.dirname(target)):
        folder = os.path.realpath(folder)
        raise ResampError(f"cannot write {path}: there is no folder {folder}; make it first")
    if status and not stat.S_ISREG(status.st_mode):
        raise ResampError(f"cannot write {path}: it is not a regular file; choose another name")
    if not overwrite and (status or os.path.islink(path)):
        raise ResampError(f"{path} exists; add `overwrite=True` to replace it")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise ResampError(f"cannot write {path}: no permission to write in {folder}")


def staging_path(target: str) -> str:
    """Return a new hidden name beside the target, under which to write it."""
    folder, name = os.path.split(target)
    return os.path.join(folder, f".{name[:MAX_NAME_PREFIX]}.{os.urandom(4).hex()}.part")


@contextmanager
def atomic_file(path: str | os.PathLike[str], overwrite: bool = True) -> Iterator[BinaryIO]:
    """Open a hidden file beside ``path``, and rename it to ``path`` unless the block raises."""
    staged = staging_path(target := follow_link(os.fspath(path)))
    try:
        with translate_write_errors(os.fspath(path), overwrite):
            with create_staging_file(staged, target if overwrite else None) as file:
                yield file
            if overwrite:
                os.replace(staged, target)
            else:
                place_without_overwrite(staged, target)
    finally:
        with suppress(OSError):
            os.unlink(staged)


def create_staging_file(staged: str, target: str | None) -> BinaryIO:
    """Create and open the file ``staged``, with the permissions of ``target`` if that exists."""
    file = open(staged, "x+b", _BUFFER_BYTES)  # noqa: SIM115
    # The one permission on Windows is "read-only", which would keep us from removing this file.
    if target is not None and sys.platform != "win32":
        with suppress(OSError):  # Usually there is no old file; some disks have no modes.
            os.chmod(staged, stat.S_IMODE(os.stat(target).st_mode))
    return file


@contextmanager
def translate_write_errors(path: str, overwrite: bool) -> Iterator[None]:
    """Turn an OSError that the block raises while it writes ``path`` into a one-line error."""
    try:
        yield
    except OSError as error:
        if isinstance(error, FileExistsError) and not overwrite:
            raise output_appeared_error(path) from error
        cause = _describe_error(error)
        if getattr(error, "winerror", None) in _IN_USE_ERRORS:
            cause += "; close any program that has it open, or choose another name"
        raise ResampError(f"cannot write {path}: {cause}") from error


def place_without_overwrite(staged: str, target: str) -> None:
    """Give the staged file the target's name, or raise FileExistsError if that name is taken.

    It makes a hard link, since a rename would silently replace the other file. The caller removes
    the staged name.
    """
    try:
        os.link(staged, target)
    except OSError:  # FAT and many shares have no links. An exclusive create fails likewise.
        open(target, "xb").close()
        try:
            os.replace(staged, target)
        except OSError:
            os.unlink(target)
            raise


def output_appeared_error(path: str) -> ResampError:
    """Build the error for an output that someone else created while we were writing it."""
    return ResampError(
        f"{path} appeared during the work, and is left as it is: "
        "choose another name, or add `overwrite=True` to replace it"
    )
