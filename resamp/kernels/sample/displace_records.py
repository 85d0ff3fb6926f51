"""The records and constants that plans and ``kernels.sample.displace`` share.

``kernels.compiler.records`` says how records are packed.
"""

from __future__ import annotations

from typing import NamedTuple

from resamp.kernels.compiler.records import Reals, register_records

MAX_FLOAT64_LANES = 8  # points are written in whole vectors, so their array has this many to spare
CHUNK_POINTS = 496  # points that are located at a time
WORDS_PER_WINDOW = 4  # in the scratch memory: a point's offset, and its fractions along x, y and z
SCRATCH_BYTES = 8 * WORDS_PER_WINDOW * CHUNK_POINTS
# The words of the kernel's extra argument: a box of outputs, then an inverse's residuals.
BOX_X, BOX_Y, BOX_Z, BOX_WIDTH, BOX_HEIGHT, BOX_DEPTH, BOX_WORDS = range(7)


class FieldAxis(NamedTuple):
    """A spatial axis of a displacement field. The part in memory begins at the index ``low``."""

    stride: float  # in bytes
    tap_step: int  # the stride, or 0 where the axis is too short for a second tap
    low: float
    last_window: float  # the highest index at which a window may begin
    end: float  # of the positions that have a whole window
    lowest: float  # the field acts in [lowest, highest)
    highest: float


class DisplaceJob(NamedTuple):
    """The job of moving points through one field. Its matrices are 3×4 at any rank."""

    x: FieldAxis
    y: FieldAxis
    z: FieldAxis
    run_stride: int  # bytes between the runs in which a window's row is read
    prefetch_offset: int  # from a window to what later points are likely to read
    follows_rows: int  # whether one step along an output's row is one voxel along the field's
    outside_offset: float  # added to a point outside the field: 0, or NaN
    lane_numbers: Reals  # 0, 1, 2, ...
    out_to_field: Reals  # from an output's index, the last axis first, to the field's
    vector_to_index: Reals  # from a vector to a step in the field's indices
    field_to_points: Reals  # from the field's indices to the points that are written


register_records(globals())


# A point's inverse counts as not found if its residual, a squared distance in the field's voxels,
# is greater than this.
MAX_SQUARED_RESIDUAL = 0.01**2
