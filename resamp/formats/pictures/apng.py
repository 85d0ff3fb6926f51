"""An APNG's frames, each as it is shown: section 11.3.6 of the PNG specification, 3rd edition."""

import struct
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from resamp.core.arrays import Array

CLEAR, RESTORE = 1, 2
# The denominator of a frame's duration, where the file gives 0.
_DEFAULT_TICKS_PER_SECOND = 100


class Frame(NamedTuple):
    """An fcTL chunk."""

    width: int
    height: int
    left: int
    top: int
    ticks: int
    per_second: int
    disposal: int
    blends: int

    @classmethod
    def of(cls, content: bytes) -> "Frame":
        return cls(*struct.unpack_from(">4I2H2B", content, 4))

    @property
    def milliseconds(self) -> float:
        return 1000 * self.ticks / (self.per_second or _DEFAULT_TICKS_PER_SECOND)


def copies_only(frames: list[Frame], has_alpha: bool) -> bool:
    """Whether every pixel shown is one that is stored, so that a palette's codes can tell it."""
    clears = frames[0].disposal == RESTORE or any(f.disposal == CLEAR for f in frames[:-1])
    return not clears and not (has_alpha and any(frame.blends for frame in frames[1:]))


def compose(frames: list[Frame], pixels: Iterable[Array], out: Array) -> Array:
    """``out`` is (frames, y, x, samples); with an even number of samples the last is alpha."""
    canvas = np.zeros_like(out[0])
    for number, (frame, values) in enumerate(zip(frames, pixels, strict=True)):
        place = np.s_[frame.top : frame.top + frame.height, frame.left : frame.left + frame.width]
        blends = frame.blends and number and out.shape[-1] % 2 == 0
        out[number] = canvas
        out[number][place] = _over(values, canvas[place]) if blends else values
        if frame.disposal != RESTORE:
            canvas[place] = 0 if frame.disposal == CLEAR else out[number][place]
    return out


def _over(front: Array, back: Array) -> Array:
    opaque = np.iinfo(front.dtype).max
    result = np.where(front[..., -1:] == 0, back, front)
    partly = (front[..., -1] > 0) & (front[..., -1] < opaque)
    near, far = front[partly].astype(np.float32), back[partly].astype(np.float32)
    through = far[:, -1:] * (1 - near[:, -1:] / opaque)
    alpha = near[:, -1:] + through
    colour = (near * near[:, -1:] + far * through)[:, :-1] / alpha
    result[partly] = np.rint(np.hstack([colour, alpha]))
    return result
