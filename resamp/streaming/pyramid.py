"""Pyramids: each level is the one before it, halved."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from typing import Any

from resamp.core.arrays import Array, LazyArray
from resamp.core.errors import ResampError
from resamp.core.plan import Planned
from resamp.core.raster import Raster
from resamp.core.spec import resize_spec
from resamp.plans.resize import ResizePlan
from resamp.streaming import budget
from resamp.streaming.rawfile import Spool
from resamp.streaming.stream import blocks, load

# "auto" stops at the first level with no halved side longer than this.
THUMBNAIL = 256
# Set aside from the start for the TIFF writer, so that a budget is refused before the work.
WRITING_BYTES = 32 * budget.MIB


def level_count(levels: int | str | None, lengths: Sequence[int]) -> int:
    """How many levels, the full size included, for halved axes of these lengths."""
    longest = max(lengths, default=1)
    most = max(longest.bit_length(), 1)
    if levels is None:
        return 1
    if levels == "auto":
        return next(k + 1 for k in range(most) if longest >> k <= THUMBNAIL)
    if isinstance(levels, str) or not 1 <= levels <= most:
        raise ResampError(
            f"`levels={levels!r}` does not suit a longest side of {longest}: "
            f"use 1 to {most}, or auto"
        )
    return levels


def halved(
    data: Array | LazyArray, axes: Sequence[int], mode: str, keep_extent: bool = False
) -> Planned:
    """The next level. An axis of length 1 stays.

    Its pixels are exactly twice as large, so an odd length loses its last half pixel; with
    ``keep_extent`` they are stretched to cover it.
    """
    mode = "nearest" if data.dtype.kind not in "iuf" else mode
    lengths = [data.shape[axis] for axis in axes]
    amount: dict[str, Any] = (
        {"sizes": [-(-n // 2) for n in lengths]}
        if keep_extent
        else {"scales": [Fraction(1, min(n, 2)) for n in lengths]}
    )
    spec = resize_spec(axes=list(axes), mode=mode, antialias=mode != "nearest", **amount)
    return Planned(data, ResizePlan(data.shape, data.dtype, spec))


@contextmanager
def stored_levels(
    image: Raster, levels: int | str | None, mode: str
) -> Iterator[list[Array | LazyArray]]:
    """A TIFF pyramid, full size first, each level computed once and kept until the end.

    TIFF halves only y and x, and has no place for a level's offset: all cover the same extent.
    """
    axes = [k for k, letter in enumerate(image.axes) if letter in "YX"]
    count = level_count(levels, [image.shape[axis] for axis in axes])
    if count == 1:
        yield [image.data]
        return
    with ExitStack() as stack:
        arrays = [_kept(image.data, stack)]
        while len(arrays) < count:
            arrays.append(_kept(halved(arrays[-1], axes, mode, keep_extent=True), stack))
        yield arrays


def _kept(data: Array | LazyArray, stack: ExitStack) -> Array | LazyArray:
    if not isinstance(data, LazyArray):
        return data
    if budget.explicit() is None and data.nbytes <= budget.allowance(0) // 4:
        return load(data)
    spool = Spool(data.shape, data.dtype)
    stack.callback(spool.close)
    for _, block in blocks(data, reserve=WRITING_BYTES):
        spool.append(block)
    return spool
