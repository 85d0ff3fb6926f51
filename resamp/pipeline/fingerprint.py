"""A digest of a job that changes when its settings or any of its input files do."""

import hashlib
import os
import pickle
import sys
from contextlib import suppress
from types import SimpleNamespace

import numpy as np

from resamp.core.arrays import LazyArray
from resamp.core.plan import PlannedArray
from resamp.core.version import VERSION
from resamp.pipeline.stream import iter_blocks


def file_stamp(path: str | os.PathLike[str]) -> tuple[int, ...]:
    """Return a file's size and times, which change whenever its content does."""
    # The change time also moves when a file is overwritten and its modification time put back.
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns, _change_time(path, status)


def _change_time(path: str | os.PathLike[str], status: os.stat_result) -> int:
    """Return the time of a file's last change.

    On Windows ``st_ctime`` is the time of its creation, so there we ask the system. The result is
    then 0 for a folder, or for a file that cannot be opened.
    """
    if sys.platform != "win32":
        return status.st_ctime_ns
    import ctypes
    import msvcrt

    # FILE_BASIC_INFO: the times of creation, access, writing and change, and the attributes.
    basic_info, fields = 0, (ctypes.c_int64 * 5)()
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        handle = ctypes.c_void_p(msvcrt.get_osfhandle(file.fileno()))
        ctypes.windll.kernel32.GetFileInformationByHandleEx(
            handle, basic_info, fields, ctypes.sizeof(fields)
        )
    return fields[3]


class _HashingPickler(pickle.Pickler):
    """Hashes an object by pickling it by value into a digest.

    The stamp of every file that it names is included. Thread counts are left out, since they do not
    change a result.
    """

    def __init__(self) -> None:
        self.digest = hashlib.sha256()
        super().__init__(SimpleNamespace(write=self.digest.update), protocol=5)
        self.fast = True  # no memo: whether two equal objects are one must not matter

    def persistent_id(self, value: object) -> object:
        """Return what to hash in place of a value, or None to pickle the value as usual."""
        if isinstance(value, str | os.PathLike) and os.path.isabs(value) and os.path.isfile(value):
            return repr(file_stamp(value)).encode() + os.fsencode(value)
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            for _, block in iter_blocks(np.atleast_1d(value)):
                self.digest.update(block.reshape(-1).view(np.uint8).data)
            return repr((value.shape, value.dtype)).encode()
        if isinstance(value, set | frozenset):
            return repr(sorted(map(repr, value))).encode()
        if isinstance(value, PlannedArray):
            return value.source, value.plan
        if not isinstance(value, LazyArray):
            return None
        self.digest.update(repr([file_stamp(path) for path in value.paths]).encode())
        return value.stamp()


def fingerprint(*parts: object) -> str | None:
    """Return a digest of these objects, their files' stamps and resamp's version.

    Return None for a job that cannot be pickled, such as one with a local function in it.
    """
    pickler = _HashingPickler()
    try:
        pickler.dump((VERSION, parts))
    except (pickle.PicklingError, AttributeError, TypeError, ValueError, RecursionError):
        return None
    return pickler.digest.hexdigest()
