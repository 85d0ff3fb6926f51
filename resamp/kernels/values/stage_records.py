"""The records and constants that describe a load or store stage to a kernel.

A stage is a list of operations, each a function in ``values.operations``. A kernel is compiled for
the list, but not for the operations' numbers. Those are in a table of 64-bit words that each call
is given.
"""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

from resamp.kernels.compiler.records import Int64s, register_records

# The table's first words: the address of a warp's points, how many results have saturated, and
# the count at which counting may stop. The load stage's numbers follow, then the store stage's.
POINTS_ADDRESS, SATURATED_COUNT, SATURATED_LIMIT, FIRST_NUMBER = range(4)

# A stage as a kernel is compiled for it. For each operation: its name, the types of its numbers,
# the index of its first number in the table, and its keywords.
StageCode: TypeAlias = tuple[tuple[str, tuple[str, ...], int, tuple[tuple[str, Any], ...]], ...]

# A pixel with more samples is converted alone, since a vector for each would not fit in registers.
_MAX_SAMPLES_IN_VECTORS = 8
# A result is valid if half of its weight is on valid inputs. The margin allows for rounding.
MIN_VALID_WEIGHT = 0.5 - 2e-6

# ITU-R BT.601's shares of red, green and blue, and Pillow's rounding of them to 16 bits.
LUMA = (0.299, 0.587, 0.114)
LUMA_OF_BYTES = (19595, 38470, 7471)


class ConvertJob(NamedTuple):
    """Rows of pixels for ``values.convert``. The rows lie along any number of outer axes.

    Each row is cut into pieces, and a piece is a unit of work.
    """

    width: int
    piece_width: int
    pieces: int  # in a row; the last takes the remainder too
    outer_axes: int
    outer: Int64s  # for each, the fastest first: its length, its stride, and the output's
    in_vectors: int  # whether the strides are those that the kernel's vectors need
    # The strides between pixels, and between the samples of a pixel.
    source_pixel_stride: int
    source_sample_stride: int
    out_pixel_stride: int
    out_sample_stride: int


def convert_lanes(native_lanes: int, samples: int) -> int:
    """How many pixels ``values.convert`` takes at a time: two vectors, if they have one sample."""
    if samples > _MAX_SAMPLES_IN_VECTORS:
        return 1
    return 2 * native_lanes if samples == 1 else native_lanes


register_records(globals())
