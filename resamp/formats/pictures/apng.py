"""Composes an APNG's frames as they are shown (PNG specification, 3rd edition, section 11.3.6)."""

import struct
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from resamp.core.arrays import Array

# Disposal methods: after a frame is shown, its rectangle is cleared, or restored to what it was.
_DISPOSE_TO_BACKGROUND, _DISPOSE_TO_PREVIOUS = 1, 2
# The denominator of a frame's duration, where the file gives 0.
_DEFAULT_TICKS_PER_SECOND = 100


class FrameControl(NamedTuple):
    """An fcTL chunk: one frame's rectangle, duration, disposal and blending."""

    width: int
    height: int
    left: int
    top: int
    ticks: int
    ticks_per_second: int
    disposal: int
    blends: int

    @classmethod
    def parse(cls, content: bytes) -> "FrameControl":
        return cls(*struct.unpack_from(">4I2H2B", content, 4))

    @property
    def milliseconds(self) -> float:
        return 1000 * self.ticks / (self.ticks_per_second or _DEFAULT_TICKS_PER_SECOND)


def shows_only_stored_pixels(frames: list[FrameControl], has_alpha: bool) -> bool:
    """Return whether no pixel is cleared or blended, so that palette indices can describe all."""
    clears = frames[0].disposal == _DISPOSE_TO_PREVIOUS or any(
        f.disposal == _DISPOSE_TO_BACKGROUND for f in frames[:-1]
    )
    return not clears and not (has_alpha and any(frame.blends for frame in frames[1:]))


def compose_frames(frames: list[FrameControl], pixels: Iterable[Array], out: Array) -> Array:
    """Draw each frame's pixels on the canvas, and store the canvas as it is shown in ``out``.

    ``out`` is (frames, y, x, samples). With an even number of samples, the last is alpha.
    """
    canvas = np.zeros_like(out[0])
    for number, (frame, values) in enumerate(zip(frames, pixels, strict=True)):
        rectangle = np.s_[
            frame.top : frame.top + frame.height, frame.left : frame.left + frame.width
        ]
        blends = frame.blends and number and out.shape[-1] % 2 == 0
        out[number] = canvas
        out[number][rectangle] = _blend_over(values, canvas[rectangle]) if blends else values
        if frame.disposal != _DISPOSE_TO_PREVIOUS:
            canvas[rectangle] = (
                0 if frame.disposal == _DISPOSE_TO_BACKGROUND else out[number][rectangle]
            )
    return out


def _blend_over(front: Array, back: Array) -> Array:
    """Composite ``front`` over ``back``. Both have straight alpha as their last sample."""
    opaque = np.iinfo(front.dtype).max
    result = np.where(front[..., -1:] == 0, back, front)
    is_translucent = (front[..., -1] > 0) & (front[..., -1] < opaque)
    upper, lower = front[is_translucent].astype(np.float32), back[is_translucent].astype(np.float32)
    lower_weight = lower[:, -1:] * (1 - upper[:, -1:] / opaque)
    alpha = upper[:, -1:] + lower_weight
    colour = (upper * upper[:, -1:] + lower * lower_weight)[:, :-1] / alpha
    result[is_translucent] = np.rint(np.hstack([colour, alpha]))
    return result
