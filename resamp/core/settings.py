"""The settings that work runs under, such as the memory budget and the number of threads.

Each thread and each asyncio task has its own. ``current()`` returns them.
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from resamp.core.errors import ResampError

# Called with the work done so far, and the work in all.
Progress = Callable[[int, int], None]


class Settings(NamedTuple):
    """The settings in force. A field that is None has not been set."""

    # The budget for the process's peak resident memory, in bytes.
    max_memory: int | None = None
    # A Dask scheduler's address, or a client of it.
    scheduler: Any = None
    # The connection to that scheduler, while an output is written.
    client: Any = None
    threads: int | None = None
    progress: Progress | None = None
    # Called with each remark for the user that is not a warning.
    notes: Callable[[str], None] | None = None
    # The folder for temporary files.
    scratch: str | os.PathLike[str] | None = None
    # Whether the headers of a job's further files, such as a reference, may name data outside their
    # own folder.
    trust_paths: bool = False
    # True inside work whose memory was checked against the budget as a whole, so that its parts
    # need not be checked again.
    memory_granted: bool = False


_current = ContextVar("settings", default=Settings())  # noqa: B039  (it is a tuple)
current = _current.get


@contextmanager
def override(**given: Any) -> Iterator[None]:
    """Override settings inside a ``with`` block. A value of None leaves its setting as it is."""
    changed = {name: value for name, value in given.items() if value is not None}
    if "max_memory" in changed:
        changed["max_memory"] = parse_memory(changed["max_memory"])
    token = _current.set(current()._replace(**changed))
    try:
        yield
    finally:
        _current.reset(token)


def limits(
    max_memory: int | str | None = None,
    *,
    progress: Progress | None = None,
    scratch: str | os.PathLike[str] | None = None,
    notes: Callable[[str], None] | None = None,
) -> AbstractContextManager[None]:
    """Set how this thread reads and writes files inside a ``with`` block.

    Give each thread of your own its own block. A budget is measured against the whole process, so
    two writes that start at the same moment can each take what is left of it.

    Parameters
    ----------
    max_memory : int or str, optional
        A bound on the process's peak resident memory, in bytes or as text such as ``"400M"``.
    progress : callable, optional
        It is called with the work that is done and the work in all.
    scratch : path, optional
        The folder for temporary files.
    notes : callable, optional
        It is called with each remark that the commands print as they go.

    Returns
    -------
    context manager
        The settings hold until its block ends.

    Examples
    --------
    >>> shares = []
    >>> with resamp.limits("16G", progress=lambda done, total: shares.append(done / total)):
    ...     report = resamp.open("examples/ct.nii.gz").write("ct.nrrd")
    >>> shares[-1]
    1.0
    """
    return override(max_memory=max_memory, progress=progress, scratch=scratch, notes=notes)


def report_progress(done: int, total: int) -> None:
    """Pass the progress to the user's callback, if there is one."""
    if progress := current().progress:
        progress(done, total)


def report_note(text: str) -> None:
    """Pass a remark to the user's callback, if there is one."""
    if notes := current().notes:
        notes(text)


def parse_memory(size: int | str) -> int:
    """Parse an amount of memory into bytes.

    "400M", "1.5G" and "2GiB" are in powers of 1024, and "400MB" is in powers of 1000.
    """
    match = re.fullmatch(
        r"(\d{1,18}(?:\.\d*)?|\.\d+) *(?:([kmgt])(ib?|b)?|b)?", str(size).strip().lower()
    )
    if match:
        number, prefix, ending = match.groups()
        power = "kmgt".index(prefix) + 1 if prefix else 0
        if count := int(float(number) * (1000 if ending == "b" else 1024) ** power):
            return count
    raise ResampError(f"`max_memory={size!r}` is not an amount of memory: write it like 400M or 2G")
