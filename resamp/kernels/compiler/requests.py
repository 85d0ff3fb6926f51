"""What a planner is told of a resize: a few numbers, from which it makes the tables.

A planner takes (setup, tile, axes, arena, source, out). ``axes`` lists the axes of the planes, the
row axis, then the axes of the columns. It chooses among the setup's kernels by their slots.
"""

from __future__ import annotations

from typing import NamedTuple

from resamp.kernels.compiler.records import Int64s, Reals, Votes, register

# The arena's first words. The caller sets the first five; the outcome is followed by its details.
SIZE, SCRATCH_AT, SCRATCH_SIZE, EXTRA, USED, OUTCOME, KERNEL, JOB, UNITS, COST, SCRATCH = range(11)
HEAD_BYTES = 128
# Outcomes. A job is READY to launch, or lacks the slot in KERNEL, or needs the bytes in USED.
DONE, READY, LACKS_KERNEL, LACKS_ROOM, NOT_PLAIN = range(5)

# The first slot of each family of kernels; ``plans.variants`` lists the members.
PIXELS, SHUFFLED = 0, 7
VOTED, MAJORITY, COMMONEST = 0, 1, 4
LOOP, BYTES, FETCH, MIX, FINISH = 0, 1, 2, 6, 10
GATHERED, TRANSPOSED, PIXELWISE, PERMUTED, SMALL_PLANES, MEANS = 14, 16, 24, 36, 45, 46

# Pillow's arithmetic for bytes, as a type for sums: weights have so many binary places, and a sum
# is rounded half up and saturated whenever it is stored.
FIXED, FIXED_PLACES = "fixed32", 22

# Past this, float32's rounding errors could add up to more than the accuracy promised.
MOST_SINGLE_TAPS = 600
MOST_TABLE_ENTRIES = 1 << 16


class Setup(NamedTuple):
    """What no shape decides."""

    kernels: Int64s  # addresses by slot, 0 until one is needed
    vector_bytes: int
    can_permute: int
    source_size: int
    out_size: int
    real_size: int
    is_float: int
    is_real: int  # whether the input has the type of the sums
    support: int  # 0 for nearest
    filter: int  # the address of a kernel in ``filters``, or 0 for a tent or a cubic
    overlaps: int
    is_cubic: int
    cubic_coeff_a: float
    byte_factor: int  # the denominator of that, if bytes may be summed as whole numbers; else 0
    exclude_outside: int
    weight_unit: float  # see ``core.spec.WeightRounding``
    weight_lift: float
    fixed_order: int  # for sums that are FIXED: 1 if the rows are blended first, −1 if last
    loads: int  # whether the first pass has a load stage,
    stores: int  # and the last a store stage
    samples: int  # that those take together,
    planes: int  # and how many reals stand for them in between
    most_halved_channels: int  # that ``resize.halving`` takes; 0 if it does not apply
    votes: Votes  # for labels; the planner sets the number of slots


class Tile(NamedTuple):
    planes: int  # how many axes each is
    columns: int
    all_channels: int  # of a pixel, as they are between the stages,
    threads: int
    most_cost: int  # up to which the planner runs the job itself
    channels: int  # and those that the tile holds


class Axis(NamedTuple):
    """The filter of the tile's output i starts at whole + rest / pitch + i × step, and reaches
    radius / pitch to its centre. With no radius an output is the one input at that place.
    """

    length: int
    out_length: int
    whole: int
    rest: int
    whole_step: int
    rest_step: int
    pitch: int
    radius: int
    real_step: float  # if not 0, that input is floor(i × |real_step|); in float32 if negative
    width: int  # the most inputs that one output weighs
    low: int  # the tile's first output,
    outputs: int
    origin: int  # and its first input
    held: int
    stride: int
    out_stride: int
    # Where those numbers cannot say it: each output's first input, and the filter's values.
    starts: Int64s
    values: Reals


class Stretch(NamedTuple):
    """How to describe the axes of a whole array that is stretched to given sizes."""

    planner: int
    setup: Setup
    line: Int64s  # first, step and denominator, each as a × length + b × out_length + c
    antialias: int
    round_up: Int64s  # nearest takes the next input from (a × denominator + b) / 2
    product_bits: int  # see ``core.spec.Convention``


register(globals())
