"""Keeps each file of an output off the files of the inputs, and off those of other outputs."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from resamp.core.errors import ResampError
from resamp.core.forks import cached_property
from resamp.formats.files.registry import files_of
from resamp.formats.io.folders import follow_link


def identity(path: str) -> object:
    """What all names of one file share: links, letter case and mounts give it several.

    A rename replaces only one of a file's hard links, so these count as different files.
    """
    try:
        status = os.stat(path)
    except OSError:
        return _place(path)
    return (
        (status.st_dev, status.st_ino) if status.st_nlink == 1 and status.st_ino else _place(path)
    )


def _place(path: str) -> object:
    """The folder and the name of a file, which need not exist."""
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
    def _readers(self) -> dict[object, list[str]]:
        """By file, the inputs that it is a part of. Their headers are read once, and on demand."""
        readers: dict[object, list[str]] = {}
        for source in self._inputs:
            for path in filter(os.path.isfile, files_of(source)):
                readers.setdefault(identity(path), []).append(source)
        return readers

    def readers_of(self, path: str) -> list[str]:
        """The inputs of which this file is a part."""
        return self._readers.get(identity(path), []) if os.path.isfile(path) else []

    def claim(self, path: str, output: str) -> None:
        """Reserve a file for this output."""
        other = self._claims.setdefault(_place(path), output)
        if other != output:
            raise ResampError(f"{other} and {output} would both write {path}: rename one of them")


_shared: ContextVar[Ledger | None] = ContextVar("ledger", default=None)
shared_ledger = _shared.get


@contextmanager
def sharing(ledger: Ledger) -> Iterator[None]:
    """Every write inside the block heeds this ledger too."""
    token = _shared.set(ledger)
    try:
        yield
    finally:
        _shared.reset(token)
