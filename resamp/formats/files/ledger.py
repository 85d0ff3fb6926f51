"""Keeps an output from overwriting a file of an input, or a file of another output."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from resamp.core.errors import ResampError
from resamp.core.forks import cached_property
from resamp.formats.files.registry import files_of
from resamp.formats.io.folders import follow_link


def file_identity(path: str) -> object:
    """Return a key that is equal for all names of one file.

    Symbolic links, letter case and mounts give a file several names. Hard links count as different
    files, since a rename replaces only one of them.
    """
    try:
        status = os.stat(path)
    except OSError:
        return _folder_entry_key(path)
    return (
        (status.st_dev, status.st_ino)
        if status.st_nlink == 1 and status.st_ino
        else _folder_entry_key(path)
    )


def _folder_entry_key(path: str) -> object:
    """Return a key made of a file's folder and its name. The file need not exist."""
    folder, name = os.path.split(follow_link(path))
    name = name if sys.platform == "linux" else name.casefold()
    with suppress(OSError):
        if (status := os.stat(folder)).st_ino:
            return status.st_dev, status.st_ino, name
    return os.path.realpath(folder), name


class Ledger:
    """The inputs of a job or a batch, and the files that its outputs have claimed so far."""

    def __init__(self, inputs: Iterable[str]) -> None:
        self._inputs = list(dict.fromkeys(inputs))
        self._claims: dict[object, str] = {}

    @cached_property
    def _inputs_by_file(self) -> dict[object, list[str]]:
        """The inputs that each file is a part of. Their headers are read once, on demand."""
        inputs_by_file: dict[object, list[str]] = {}
        for source in self._inputs:
            for path in filter(os.path.isfile, files_of(source)):
                inputs_by_file.setdefault(file_identity(path), []).append(source)
        return inputs_by_file

    def inputs_using(self, path: str) -> list[str]:
        """List the inputs of which this file is a part."""
        return self._inputs_by_file.get(file_identity(path), []) if os.path.isfile(path) else []

    def claim(self, path: str, output: str) -> None:
        """Reserve a file for this output, or raise an error if another output has it."""
        other = self._claims.setdefault(_folder_entry_key(path), output)
        if other != output:
            raise ResampError(f"{other} and {output} would both write {path}: rename one of them")


_shared: ContextVar[Ledger | None] = ContextVar("ledger", default=None)
shared_ledger = _shared.get


@contextmanager
def share_ledger(ledger: Ledger) -> Iterator[None]:
    """Make every write inside the block check this ledger as well as its own."""
    token = _shared.set(ledger)
    try:
        yield
    finally:
        _shared.reset(token)
