"""The memory budget: how much work may take, and the refusal of work that cannot fit."""

import math

from resamp.core import settings
from resamp.core.errors import ResampError
from resamp.pipeline import machine

MIB = 2**20
# Kept back from --max-memory for what no estimate covers: stacks, small buffers, late imports.
MARGIN_BYTES = 24 * MIB
# Added to the least budget that an error message suggests, as no two runs have quite the same
# resident size.
JITTER_BYTES = 4 * MIB
# What loading the kernels and writing the output may add, when a step before them is refused.
LATER_STEPS_BYTES = 128 * MIB
# Without a budget, work of at most this size runs without asking the system what is free.
SMALL_JOB_BYTES = 64 * MIB


def user_limit() -> int | None:
    """Return the budget that the user set, in bytes, or None if there is none."""
    return settings.current().max_memory


def size_text(nbytes: int) -> str:
    """Format a number of bytes as --max-memory takes it, rounded up, as in "400M"."""
    for letter, unit in (("T", 2**40), ("G", 2**30), ("M", MIB), ("K", 2**10)):
        if nbytes >= 10 * unit or (nbytes >= unit and nbytes % unit == 0):
            return f"{-(-nbytes // unit)}{letter}"
    return f"{nbytes} bytes"


def request_allowance(minimum: int, what: str = "this job", later_bytes: int = 0) -> int:
    """Return how many further bytes work may hold. Refuse if even ``minimum`` does not fit.

    Without a budget, this is half of the free memory, or ``minimum`` if that is more. ``what``
    names the work in an error message. ``later_bytes`` is what steps that cannot be planned yet
    will need: it is added to the budget that the message suggests.
    """
    budget = user_limit()
    free = machine.available_bytes()
    if minimum > free:
        raise ResampError(
            f"{what} needs {size_text(minimum)} of memory at once, but this machine has "
            f"{size_text(free)} free: ask for a smaller result, or use formats that are streamed "
            "(TIFF, NIfTI, NRRD, .npy, Zarr)"
        )
    if budget is None:
        return max(minimum, free // 2)
    machine.return_freed_memory()
    in_use = machine.resident_bytes() + MARGIN_BYTES
    if in_use + minimum > budget and not settings.current().memory_granted:
        enough = math.ceil((in_use + minimum + later_bytes + JITTER_BYTES) / MIB) * MIB
        about = "about " if later_bytes else ""
        raise ResampError(
            f"a budget of {size_text(budget)} is too small for {what}: "
            f"{about}the least that would do is `max_memory={size_text(enough)!r}`"
        )
    return max(minimum, min(budget - in_use, free))


def require_memory(nbytes: int, what: str) -> None:
    """Refuse an allocation in advance if the budget or the machine cannot hold it."""
    if not settings.current().memory_granted and (
        nbytes > SMALL_JOB_BYTES or user_limit() is not None
    ):
        request_allowance(nbytes, what, LATER_STEPS_BYTES)


def make_room(nbytes: int) -> None:
    """Give freed memory back to the system if this many more bytes would break the budget."""
    if (budget := user_limit()) and machine.resident_bytes() + nbytes + MARGIN_BYTES > budget:
        machine.return_freed_memory()
