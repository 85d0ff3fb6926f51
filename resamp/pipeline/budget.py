"""How much memory work may take, and the refusal of what cannot fit."""

import math

from resamp.core import settings
from resamp.core.errors import ResampError
from resamp.pipeline import machine

MIB = 2**20
# Kept back from --max-memory for what no estimate covers: stacks, small buffers, late imports.
MARGIN_BYTES = 24 * MIB
# Added to the least budget that we name, as no two runs have quite the same resident size.
JITTER_BYTES = 4 * MIB
# What loading the kernels and writing the output may add, when a step before them is refused.
LATER_STEPS_BYTES = 128 * MIB
# Without a budget, work this small is not worth asking the system about.
SMALL = 64 * MIB


def explicit() -> int | None:
    """The budget that the user set, if any."""
    return settings.current().max_memory


def size_text(nbytes: int) -> str:
    """A size as --max-memory takes it, rounded up."""
    for letter, unit in (("T", 2**40), ("G", 2**30), ("M", MIB), ("K", 2**10)):
        if nbytes >= 10 * unit or (nbytes >= unit and nbytes % unit == 0):
            return f"{-(-nbytes // unit)}{letter}"
    return f"{nbytes} bytes"


def allowance(minimum: int, what: str = "this job", later_bytes: int = 0) -> int:
    """The further bytes that work may hold: ``least`` or more, or else a refusal.

    Without a budget it is half of what is free, and more only for work that needs more.
    ``later`` is what steps that cannot be planned yet will need; a refusal allows for it.
    """
    budget = explicit()
    free = machine.available()
    if minimum > free:
        raise ResampError(
            f"{what} needs {size_text(minimum)} of memory at once, but this machine has "
            f"{size_text(free)} free: ask for a smaller result, or use formats that are streamed "
            "(TIFF, NIfTI, NRRD, .npy, Zarr)"
        )
    if budget is None:
        return max(minimum, free // 2)
    machine.return_freed_memory()
    in_use = machine.resident() + MARGIN_BYTES
    if in_use + minimum > budget and not settings.current().granted:
        enough = math.ceil((in_use + minimum + later_bytes + JITTER_BYTES) / MIB) * MIB
        about = "about " if later_bytes else ""
        raise ResampError(
            f"a budget of {size_text(budget)} is too small for {what}: "
            f"{about}the least that would do is `max_memory={size_text(enough)!r}`"
        )
    return max(minimum, min(budget - in_use, free))


def require_memory(nbytes: int, what: str) -> None:
    """Refuse, before it is allocated, what the budget or the machine cannot hold."""
    if not settings.current().granted and (nbytes > SMALL or explicit() is not None):
        allowance(nbytes, what, LATER_STEPS_BYTES)


def make_room(nbytes: int) -> None:
    """Have freed memory given back to the system, if so many more bytes would break the budget."""
    if (budget := explicit()) and machine.resident() + nbytes + MARGIN_BYTES > budget:
        machine.return_freed_memory()
