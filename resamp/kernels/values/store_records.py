"""The records of ``store`` and ``mirror``. ``compiler.records`` explains records."""

from __future__ import annotations

from typing import NamedTuple

from resamp.kernels.compiler.records import register_records


class StoreJob(NamedTuple):
    """Rows of pixels for ``values.store``. A unit of work is a row."""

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
    """Planes of rows for ``values.mirror``. A row's pixels are contiguous."""

    width: int  # in pixels
    rows: int  # in a plane
    plane_stride: int
    stride: int
    out_plane_stride: int
    out_stride: int


register_records(globals())
