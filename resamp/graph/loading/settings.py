"""What the caller chooses for a whole model: the convention, the threads and the limits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from resamp.core.arguments import check_choice
from resamp.core.choices import RUNTIMES
from resamp.core.errors import ResampError
from resamp.core.spec import Convention
from resamp.options.values import parse_threads

# Ends each message about a limit.
LIFT_HINT = "`unlimited=True` lifts it"
GIB = 2**30
# A tensor up to this size is allowed without asking how much memory the machine has.
ALWAYS_FITS_BYTES = 2**27


@dataclass(frozen=True)
class Limits:
    """Bounds that catch a faulty model before it exhausts the memory or runs for ever."""

    tensor_bytes: float = 8 * GIB
    # The depth of subgraphs and functions inside one another.
    nesting: float = 24
    # The number of nodes, with a function's body counted once for each call.
    nodes: float = 100_000
    # The iterations of all loops in one run.
    loop_trips: float = 100_000

    def check_tensor(self, shape: Sequence[int], dtype: np.dtype[Any]) -> None:
        """Refuse a tensor that is over the limit, or too large for the machine's memory."""
        size = math.prod(shape) * dtype.itemsize
        if size <= min(ALWAYS_FITS_BYTES, self.tensor_bytes):
            return
        what = f"a {dtype} tensor of shape {list(shape)}"
        if size > self.tensor_bytes:
            raise ResampError(
                f"{what} takes {size // GIB:,} GiB, over the limit of "
                f"{self.tensor_bytes / GIB:g} GiB: {LIFT_HINT}"
            )
        from resamp.pipeline.budget import require_memory

        require_memory(size, what)

    def check_trips(self, trips: int) -> None:
        if trips > self.loop_trips:
            raise ResampError(
                f"loops pass the limit of {self.loop_trips:,} trips a run: {LIFT_HINT}"
            )


NO_LIMITS = Limits(math.inf, math.inf, math.inf, math.inf)


@dataclass(frozen=True)
class ModelSettings:
    """The settings that shape inference and execution share."""

    convention: Convention
    limits: Limits
    threads: int | None = None


def convention_of(like: str | None) -> Convention:
    """Return the resize convention that ``like`` names: ONNX's exact one, or onnxruntime's."""
    if like is None or check_choice("like", like, RUNTIMES) == "onnx":
        return Convention()
    from resamp.presets.resolve import preset

    return preset("onnxruntime").convention


def settings_for(like: str | None, unlimited: bool, threads: int | None = None) -> ModelSettings:
    """Check the keywords of ``load_model``, and turn them into settings."""
    threads = parse_threads("threads", threads)
    return ModelSettings(convention_of(like), NO_LIMITS if unlimited else Limits(), threads)
