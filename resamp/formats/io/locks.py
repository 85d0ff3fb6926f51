"""Locks between processes. The system releases them if their holder is killed."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from resamp.formats.io.folders import JOURNAL_NAME

# On Windows nobody else can read a locked byte, so the one that we lock lies far past the data.
_LOCKED_BYTE = 2**31 - 2
_RETRY_SECONDS = 0.02


def lock_file(descriptor: int, waits: bool = True) -> bool:
    """Lock an open file exclusively, until it is closed.

    Return False only if someone else holds the lock and ``waits`` is off.
    """
    try:
        return _lock(descriptor, waits)
    except OSError:
        return True  # Some network file systems have no locks.


if sys.platform == "win32":
    import msvcrt

    def _lock(descriptor: int, waits: bool) -> bool:
        position = os.lseek(descriptor, 0, os.SEEK_CUR)
        os.lseek(descriptor, _LOCKED_BYTE, os.SEEK_SET)
        try:
            while True:
                # The mode that waits gives up after ten seconds, so we do the waiting.
                with suppress(PermissionError):
                    msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
                    return True
                if not waits:
                    return False
                time.sleep(_RETRY_SECONDS)
        finally:
            os.lseek(descriptor, position, os.SEEK_SET)

    @contextmanager
    def lock_folder(folder: str) -> Iterator[None]:
        """Wait for a folder's lock, and hold it inside the block.

        Windows cannot lock a folder, so an empty journal in it stands in. Nor does it remove a file
        that is open, so the journal stays until the last job has closed it.
        """
        path = os.path.join(folder, JOURNAL_NAME)
        try:
            with open(path, "ab") as file:
                lock_file(file.fileno())
                yield
        finally:
            with suppress(OSError):
                os.unlink(path)

else:

    def _lock(descriptor: int, waits: bool) -> bool:
        import fcntl

        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if waits else fcntl.LOCK_NB))
        except BlockingIOError:
            return False
        return True

    @contextmanager
    def lock_folder(folder: str) -> Iterator[None]:
        """Wait for a folder's lock, and hold it inside the block."""
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            lock_file(descriptor)
            yield
        finally:
            os.close(descriptor)
