"""The limits that work runs under, and the refusal of what cannot fit them."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from resamp.core.errors import ResampError
from resamp.runtime import cache
from resamp.streaming import machine

MIB = 2**20
# Kept back from --max-memory for what no estimate covers: stacks, small buffers, late imports.
MARGIN = 24 * MIB
# Added to the least budget that we name, as no two runs have quite the same resident size.
JITTER = 4 * MIB
# What loading the kernels and writing the output may add, when a step before them is refused.
LATER_STEPS = 128 * MIB
# Without a budget, work this small is not worth asking the system about.
SMALL = 64 * MIB


class Limits(NamedTuple):
    max_memory: int | None = None
    scheduler: str | None = None
    progress: Callable[[int, int], None] | None = None
    scratch: str | os.PathLike[str] | None = None
    # Inside work whose memory was granted beforehand.
    granted: bool = False


# Resident memory belongs to the process, so its threads share one set of limits.
_current = Limits()


def current() -> Limits:
    return _current


def explicit() -> int | None:
    """The budget that the user set, if any."""
    return _current.max_memory


@contextmanager
def limits(
    max_memory: int | str | None = None,
    *,
    progress: Callable[[int, int], None] | None = None,
    scratch: str | os.PathLike[str] | None = None,
) -> Iterator[None]:
    """Set how files are read and written inside a ``with`` block, for the whole process.

    ``max_memory`` (bytes, or text such as ``"400M"``) bounds the peak resident memory.
    ``progress`` is called with the bytes done and the bytes in all. ``scratch`` is the folder for
    temporary files.
    """
    global _current
    size = None if max_memory is None else parse_size(max_memory)
    given: dict[str, Any] = {
        "max_memory": size,
        "progress": progress,
        "scratch": scratch,
    }
    outer = _current
    _current = outer._replace(**{key: value for key, value in given.items() if value is not None})
    in_child = cache.compile_in_child
    # The compiler is larger than many a budget.
    cache.compile_in_child = in_child or size is not None
    try:
        yield
    finally:
        _current, cache.compile_in_child = outer, in_child


@contextmanager
def on_cluster(scheduler: str) -> Iterator[None]:
    """Have the Dask cluster at this address compute Zarr outputs inside a ``with`` block."""
    global _current
    outer, _current = _current, _current._replace(scheduler=scheduler)
    try:
        yield
    finally:
        _current = outer


@contextmanager
def granted() -> Iterator[None]:
    """Work that the budget has allowed as a whole: its parts need not ask again."""
    global _current
    if _current.max_memory is None or _current.granted:
        yield
        return
    outer, _current = _current, _current._replace(granted=True)
    try:
        yield
    finally:
        _current = outer


def report(done: int, total: int) -> None:
    if _current.progress:
        _current.progress(done, total)


def parse_size(size: int | str) -> int:
    """Bytes from "400M", "1.5G" or "2GiB", in powers of 1024, or "400MB", in powers of 1000."""
    found = re.fullmatch(
        r"(\d{1,18}(?:\.\d*)?|\.\d+) *(?:([kmgt])(ib?|b)?|b)?", str(size).strip().lower()
    )
    if found:
        number, prefix, ending = found.groups()
        power = "kmgt".index(prefix) + 1 if prefix else 0
        if count := int(float(number) * (1000 if ending == "b" else 1024) ** power):
            return count
    raise ResampError(f"{size!r} is not an amount of memory: write it like 400M or 2G")


def size_text(nbytes: int) -> str:
    """A size as --max-memory takes it, rounded up."""
    for letter, unit in (("T", 2**40), ("G", 2**30), ("M", MIB), ("K", 2**10)):
        if nbytes >= 10 * unit or (nbytes >= unit and nbytes % unit == 0):
            return f"{-(-nbytes // unit)}{letter}"
    return f"{nbytes} bytes"


def allowance(least: int, what: str = "this job", later: int = 0) -> int:
    """The further bytes that work may hold: ``least`` or more, or else a refusal.

    Without a budget it is half of what is free, and more only for work that needs more.
    ``later`` is what steps that cannot be planned yet will need; a refusal allows for it.
    """
    budget = _current.max_memory
    free = machine.available()
    if least > free:
        raise ResampError(
            f"{what} needs {size_text(least)} of memory at once, but this machine has "
            f"{size_text(free)} free: ask for a smaller result, or use formats that are streamed "
            "(TIFF, NIfTI, NRRD, .npy, Zarr)"
        )
    if budget is None:
        return max(least, free // 2)
    machine.return_freed_memory()
    held = machine.resident() + MARGIN
    if held + least > budget and not _current.granted:
        enough = math.ceil((held + least + later + JITTER) / MIB) * MIB
        about = "about " if later else ""
        raise ResampError(
            f"a budget of {size_text(budget)} is too small for {what}: "
            f"{about}the least that would do is --max-memory {size_text(enough)}"
        )
    return max(least, min(budget - held, free))


def require_memory(nbytes: int, what: str) -> None:
    """Refuse, before it is allocated, what the budget or the machine cannot hold."""
    if not _current.granted and (nbytes > SMALL or _current.max_memory is not None):
        allowance(nbytes, what, LATER_STEPS)
