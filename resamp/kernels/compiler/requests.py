"""The records that describe a resize to a compiled planner, and the protocol for calling one.

A planner is a kernel that takes a few numbers for each axis and builds the tables of a job from
them. It builds them in an arena, a buffer that the caller provides. Its arguments are (setup, tile,
axes, arena, source, out). ``axes`` lists the axes of the planes, then the row axis, then the axes
of the columns. It chooses among the setup's kernels by their slots.
"""

from __future__ import annotations

from typing import NamedTuple

from resamp.kernels.compiler.records import Int64s, Reals, Votes, register_records

# The words at the head of the arena. The caller sets the first five, and the planner the rest.
(
    ARENA_SIZE,  # of the arena, in bytes
    SCRATCH_ADDRESS,  # of the scratch buffer for a job that the planner runs itself
    SCRATCH_SIZE,
    EXTRA,  # the kernel's extra argument
    ARENA_USED,  # the bytes that are taken so far
    OUTCOME,
    # A job that is READY: its kernel's and its record's addresses, its units of work, its cost in
    # rough CPU cycles, and the bytes of scratch that each thread needs.
    KERNEL,
    JOB,
    UNITS,
    COST,
    SCRATCH,
) = range(11)
HEAD_BYTES = 128  # the tables start here

# The values of OUTCOME.
(
    DONE,  # the planner has run the job
    READY,  # the caller is to launch it
    LACKS_KERNEL,  # the caller is to load the kernel whose slot is in KERNEL, and call again
    LACKS_ROOM,  # the caller is to call again with an arena of at least ARENA_USED bytes
    DECLINED,  # this planner cannot describe the job
) = range(5)

# The first slot of each family of kernels. ``plans.variants`` lists the members.
# For nearest:
NEAREST_PIXELS, NEAREST_SHUFFLED = 0, 7
# For labels:
LABEL_VOTES, LABEL_MAJORITY, LABEL_HALVING = 0, 1, 4
# For filters that blend: the main loop and the passes over rows; then the four kernels along the
# last axis, and two kernels that do a whole job.
MAIN_LOOP, BLEND_BYTES, FETCH, MIX, FINISH = 0, 1, 2, 6, 10
GATHERED, TRANSPOSED, PIXELWISE, PERMUTED, SMALL_PLANES, HALVING_MEANS = 14, 16, 24, 36, 45, 46

# Pillow's fixed-point arithmetic for bytes, as an element type for sums. Weights have this many
# fraction bits, and a sum is rounded half up and saturated whenever it is stored.
FIXED_POINT, FIXED_POINT_BITS = "fixed32", 22

# With more taps than this, float32's rounding errors could exceed the accuracy that is promised.
MAX_FLOAT32_TAPS = 600
# A job whose table would have more taps than this in all is cut into pieces.
MAX_TABLE_ENTRIES = 1 << 16


class ResizeSetup(NamedTuple):
    """The part of a resize that does not depend on the shape: its types, filter and kernels."""

    kernels: Int64s  # their addresses by slot; 0 until one is loaded
    vector_bytes: int
    can_permute: int
    # The bytes of an element of the input, of the output, and of a sum.
    source_size: int
    out_size: int
    real_size: int
    is_float: int  # whether the input is
    source_is_real: int  # whether the input has the type of the sums
    support: int  # the filter's radius in pixels, before any antialiasing; 0 for nearest
    filter: int  # the address of a kernel in ``resize.filters``, or 0 for a tent or a cubic
    overlaps: int  # whether inputs are weighted by their overlap with the output pixel
    is_cubic: int
    cubic_coeff_a: float
    byte_factor: int  # that coefficient's denominator, if bytes may be summed as integers; else 0
    exclude_outside: int
    # Weights are rounded to multiples of the first, unless it is 0, and multiplied by the second.
    weight_unit: float
    weight_lift: float
    fixed_order: int  # for fixed-point sums: 1 if the rows are blended first, −1 if last; else 0
    loads: int  # whether the first pass has a load stage
    stores: int  # whether the last pass has a store stage
    samples: int  # how many samples the stages take together
    planes: int  # how many reals stand for those samples between the stages
    max_halved_channels: int  # that ``resize.halving`` takes; 0 if it does not apply
    votes: Votes  # for labels; the planner sets the number of slots


class TileRequest(NamedTuple):
    """How the axes of one tile of the output are grouped, and how its job may be run."""

    planes: int  # the number of axes before the row axis
    columns: int  # the number of column axes after it
    all_channels: int  # of a whole pixel, counted as reals between the stages
    threads: int
    max_inline_cost: int  # up to this cost, the planner runs the job itself
    channels: int  # how many of a pixel's channels the tile holds


class AxisRequest(NamedTuple):
    """One axis of a tile: where each output's filter lies in the input, in exact integers.

    The filter of the tile's output i starts at whole + remainder / denominator + i × step, where
    step is whole_step + remainder_step / denominator. Its centre is radius / denominator further
    on. With a radius of 0, an output is a copy of the one input at that position.
    """

    length: int  # of the whole input, not only of the tile
    out_length: int  # of the whole output
    whole: int
    remainder: int
    whole_step: int
    remainder_step: int
    denominator: int
    radius: int
    # If this is not 0, output i copies input floor(i × |real_step|), computed in float64, or in
    # float32 if it is negative.
    real_step: float
    width: int  # the most taps that one output has
    # The ranges of the output and of the input that the tile holds.
    first_output: int
    outputs: int
    first_input: int
    inputs: int
    stride: int
    out_stride: int
    # Tables for a filter that the numbers above cannot describe, or else null: each output's first
    # input, and the filter's values.
    starts: Int64s
    values: Reals


class StretchSetup(NamedTuple):
    """What ``resize.plan_stretch`` needs to describe the axes of a whole array, given its sizes."""

    planner: int  # the address of the planner to call with those axes
    setup: ResizeSetup
    # The coordinate map's first position, step and denominator. Each is given as the a, b and c of
    # a × length + b × out_length + c.
    line: Int64s
    antialias: int
    round_up: Int64s  # a and b: nearest rounds up from a remainder of (a × denominator + b) / 2
    product_bits: int  # 32 or 64 if nearest's indices are products in floats of that size; else 0


register_records(globals())
