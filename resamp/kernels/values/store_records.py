"""The record of ``kernels.values.store``; ``kernels.compiler.records`` has the rules."""

from __future__ import annotations

from typing import NamedTuple

from resamp.kernels.compiler.records import register


class StoreJob(NamedTuple):
    """Rows of pixels. Each array has a stride for a row, a pixel and a channel."""

    width: int
    channels: int
    in_vectors: int  # whether the strides are those that the kernel's vectors need
    source_row_stride: int
    source_pixel_stride: int
    source_channel_stride: int
    out_row_stride: int
    out_pixel_stride: int
    out_channel_stride: int


class MirrorJob(NamedTuple):
    width: int  # in pixels
    rows: int  # in a plane
    plane_stride: int
    stride: int
    out_plane_stride: int
    out_stride: int


register(globals())
