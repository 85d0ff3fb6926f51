"""The cost models of a separable resize, which choose its kernels and the order of its passes.

The order decides a result's bits, so it depends only on the lengths of the whole array, and never
on a tile's. Costs are rough counts of CPU cycles.
"""

from typing import NamedTuple

from resamp.kernels.compiler.build import inline_function
from resamp.kernels.compiler.requests import (
    GATHERED,
    PERMUTED,
    PIXELWISE,
    TRANSPOSED,
    AxisRequest,
    ResizeSetup,
)
from resamp.kernels.resize.tables import ceil_div, floor_div

# The variants of ``across.pixelwise``. Those from 1 to 4 hold that many channels in a vector.
_ONE_VECTOR, _TWO_VECTORS = 5, 6  # take one or two whole vectors of channels at a time
# The variants of the vertical pass, in the order of their slots.
_BLEND_ROWS, _BLEND_SHORT_FOUR_LANES, _BLEND_SHORT_ALL_LANES, _BLEND_COPY = range(4)

_MAX_SHORT_ROW_VECTORS = 16  # in a row that ``blend.short_rows`` takes
_MAX_TRANSPOSED_WINDOW = 1 << 14  # elements that one output pixel of ``across.by_transpose`` reads
_MAX_GATHERED_LENGTH = 1 << 29  # elements in a row, so that their byte offsets fit int32
_MAX_INT16_WEIGHT = 1 << 15  # the bound on one integer weight of ``blend_bytes``,
_MAX_INT16_WEIGHT_SUM = 1 << 23  # and on an output's weights together, so that sums fit int32

# The costs of ``across.pixelwise``, in cycles for one vector of output. A tap costs 1.
_PIXELWISE_TWO_VECTORS_COST = 0.2  # added to each tap of the variant _TWO_VECTORS
_PIXELWISE_THREE_CHANNELS_COST = 0.5  # added to each tap of three channels
_PIXELWISE_CONVERT_COST = 0.7  # added to each tap that is converted from the input's type
_PIXELWISE_VECTOR_COST = 1.5  # once, whatever the taps

# The costs of ``across.by_gather``, in cycles for one output element. A pair of taps costs 1.
_GATHER_CONVERT_COST = 0.4  # added to each pair that is converted from the input's type
_GATHER_ELEMENT_COST = 0.2  # once, whatever the taps

# The costs of ``across.by_transpose``, in cycles for one element in each of a vector of rows.
_TRANSPOSE_INPUT_COST = 2  # to transpose an input element
_TRANSPOSE_PIXEL_TAP_COST = 0.8  # for each tap, where 2 to 4 channels are summed together
_TRANSPOSE_SINGLE_TAP_COST = 1.6  # for each tap, where channels are summed one by one
_TRANSPOSE_OUTPUT_COST = 4  # once for an output element, which is transposed back

# The costs of ``across.by_permute``, in cycles for one group of outputs.
_PERMUTE_TAP_COST = 0.9  # for each tap
_PERMUTE_WINDOW_COST = 0.15  # added to each tap for each element of the window,
_PERMUTE_WIDE_WINDOW_COST = 0.05  # or this, with vectors of over 8 lanes
_PERMUTE_GROUP_COST = 1.5  # once, whatever the taps

# The costs of the vertical pass, in cycles.
ROW_COST = 12  # to start blending a row
_READ_COST = 0.7  # to read one vector that has the type of the sums,
_READ_AND_CONVERT_COST = 1.0  # or another type
# These are in reads of a row, and so multiply the two above.
_BLEND_STORE_READS = 0.5  # to store a blended row, beside one read for each tap
_COPY_READS = 1.5  # to copy a row into the band, or from the ring to the output


class HorizontalChoice(NamedTuple):
    """The cheapest horizontal kernels for a job. Costs are in cycles for one row."""

    # For rows that have been brought into the band.
    cost: float
    family: int  # the first slot of the kernel's family
    window: int  # for ``across.by_permute``: the input elements that it loads at a time,
    group_size: int  # and the most output elements that it makes from them
    # For rows that are read straight from the input.
    direct_cost: float
    direct_family: int


@inline_function
def pixelwise_variant(channels: int, lanes: int) -> int:
    """Choose the variant of ``across.pixelwise`` whose vectors best fit a pixel's channels."""
    if channels <= 4:
        return channels
    if channels < lanes:
        return 4
    return _ONE_VECTOR if channels < 2 * lanes else _TWO_VECTORS


@inline_function
def blend_variant(setup: ResizeSetup, taps: int, length: int, lanes: int) -> int:
    """Choose the kernel of a vertical pass, and return its place among the pass's slots.

    ``taps`` is 0 for rows that are only copied. ``length`` is a row's elements, or 0 for rows that
    are cut in strips, which never count as short.
    """
    is_short = (taps <= 2) & (length >= 4) & (length <= _MAX_SHORT_ROW_VECTORS * lanes)
    if (taps == 0) & ((setup.fixed_order != 0) | (not is_short)):
        return _BLEND_COPY
    if not is_short:
        return _BLEND_ROWS
    return _BLEND_SHORT_ALL_LANES if length >= lanes else _BLEND_SHORT_FOUR_LANES


@inline_function
def select_horizontal_kernel(
    setup: ResizeSetup, column: AxisRequest, channels: int, lanes: int
) -> HorizontalChoice:
    """Find the cheapest kernel of ``across`` for a row in the band, and for one in the input.

    ``column`` is the last axis that is resized, and ``lanes`` is the number of reals in a vector.
    """
    taps, outputs = min(column.width, column.length), column.out_length * channels
    is_32_bit = setup.real_size == 4

    # across.pixelwise can make any job.
    variant = pixelwise_variant(channels, lanes)
    vector_channels = variant if variant < _ONE_VECTOR else lanes * (variant - _ONE_VECTOR + 1)
    vectors = column.out_length * ceil_div(channels, vector_channels)
    per_tap = 1.0
    if variant == _TWO_VECTORS:
        per_tap += _PIXELWISE_TWO_VECTORS_COST
    elif variant == 3:
        per_tap += _PIXELWISE_THREE_CHANNELS_COST
    cost, family = vectors * (taps * per_tap + _PIXELWISE_VECTOR_COST), PIXELWISE
    convert_cost = vectors * taps * _PIXELWISE_CONVERT_COST

    # across.by_gather takes its place wherever it can. Both can read the input directly.
    can_gather = is_32_bit & (channels == 1) & (taps < column.length)
    if can_gather & (column.length < _MAX_GATHERED_LENGTH):
        tap_pairs = (taps + 1) >> 1
        cost, family = (outputs + lanes) * (tap_pairs + _GATHER_ELEMENT_COST), GATHERED
        convert_cost = outputs * tap_pairs * _GATHER_CONVERT_COST
    direct_cost, direct_family = cost if setup.source_is_real else cost + convert_cost, family

    # across.by_transpose reads the input directly only for bytes that are summed in fixed point.
    sums_pixels = (channels > 1) & (channels <= 4)
    per_tap = _TRANSPOSE_PIXEL_TAP_COST if sums_pixels else _TRANSPOSE_SINGLE_TAP_COST
    input_cost = _TRANSPOSE_INPUT_COST * column.length * channels
    rival_cost = (input_cost + outputs * (taps * per_tap + _TRANSPOSE_OUTPUT_COST)) / lanes
    if (rival_cost < cost) & (taps * channels <= _MAX_TRANSPOSED_WINDOW):
        cost, family = rival_cost, TRANSPOSED
    rival_cost -= column.length * channels / lanes  # bytes are transposed four at a time
    if (setup.fixed_order != 0) & (family == TRANSPOSED) & (rival_cost < direct_cost):
        direct_cost, direct_family = rival_cost, TRANSPOSED

    # across.by_permute is tried with windows of half a vector, one vector and two.
    can_permute = is_32_bit & (setup.can_permute != 0) & (channels <= lanes)
    in_halves = (lanes == 8) & (channels <= 4) & (column.length <= column.out_length)
    window_cost = _PERMUTE_WIDE_WINDOW_COST if lanes > 8 else _PERMUTE_WINDOW_COST
    inputs, window, advance = 4 if in_halves else lanes, 0, 0
    while can_permute & (inputs <= 2 * lanes):
        pixels = floor_div((floor_div(inputs, channels) - 1) * column.out_length, column.length) + 1
        group_size = lanes if inputs < lanes else min(pixels * channels + (channels > 1), lanes)
        per_tap = _PERMUTE_TAP_COST + inputs * window_cost
        rival_cost = ceil_div(outputs, group_size) * (per_tap * taps + _PERMUTE_GROUP_COST)
        if rival_cost < cost:
            cost, family, window, advance = rival_cost, PERMUTED, inputs, group_size
        inputs *= 2
    return HorizontalChoice(cost, family, window, advance, direct_cost, direct_family)


@inline_function
def select_pass_order(
    setup: ResizeSetup,
    row: AxisRequest,
    column: AxisRequest,
    channels: int,
    lanes: int,
    choice: HorizontalChoice,
    blends_planes: bool,
) -> tuple[bool, bool]:
    """Choose whether the vertical pass or the horizontal one comes first.

    Return whether the rows are blended first, and whether the horizontal pass reads the input
    directly. Pillow's fixed-point sums have a set order, whatever it costs.
    """
    taps = min(row.width, row.length)
    read_cost = _READ_COST if setup.source_is_real else _READ_AND_CONVERT_COST
    input_row_cost = (column.length * channels / lanes + 1) * read_cost
    output_row_cost = (column.out_length * channels / lanes + 1) * _READ_COST
    blend_reads, used_rows = taps + _BLEND_STORE_READS, min(row.length, row.out_length * taps)

    # Rows first: each output row is blended into the band, resized along, and copied out.
    row_cost = blend_reads * input_row_cost + choice.cost + _COPY_READS * output_row_cost
    rows_first_cost = row.out_length * (row_cost + 2 * ROW_COST)
    if blends_planes:  # the used rows also pass through the deep ring
        rows_first_cost += used_rows * input_row_cost * _COPY_READS

    # Rows last: each used input row is resized along, directly or from a copy in the band.
    copied_cost = input_row_cost * _COPY_READS + ROW_COST + choice.cost
    is_direct = (choice.direct_cost < copied_cost) & (not blends_planes)
    rows_last_cost = row.out_length * (blend_reads * output_row_cost + ROW_COST)
    rows_last_cost += used_rows * (choice.direct_cost if is_direct else copied_cost)

    rows_first = (row.radius != 0) & (rows_first_cost <= rows_last_cost)
    if setup.fixed_order:
        rows_first = (row.radius != 0) & (setup.fixed_order > 0)
    return rows_first, is_direct & (not rows_first)


@inline_function
def integer_weight_scale(setup: ResizeSetup, row: AxisRequest) -> int:
    """Find a factor that turns the filter's values on this axis into 16-bit integers.

    Return 0 if it would be too large, so that ``blend_bytes`` cannot be used. For example, a linear
    filter at distances that are all multiples of 1/4 has the factor 4.
    """
    unit = floor_div(row.radius, setup.support)
    divisor, k = unit, 0
    while k < 3:  # Euclid's algorithm, with each of three numbers in turn
        other = row.denominator if k == 0 else row.remainder if k == 1 else row.remainder_step
        while other:
            divisor, other = other, divisor - floor_div(divisor, other) * other
        k += 1
    unit = min(floor_div(unit, divisor), _MAX_INT16_WEIGHT)
    multiplier = unit
    if setup.is_cubic:
        multiplier = min(unit * unit * unit, _MAX_INT16_WEIGHT) * setup.byte_factor
    edge_factor = 2 if setup.exclude_outside else row.width  # the taps past an edge add up on it
    fits = multiplier * edge_factor < _MAX_INT16_WEIGHT
    fits &= multiplier * row.width < _MAX_INT16_WEIGHT_SUM
    return multiplier if fits else 0
