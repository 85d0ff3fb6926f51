"""Which of ``kernels.resize.across`` is cheapest, and the order of the passes.

The order decides a result's bits, so it depends on the whole array's lengths alone. Costs are
rough counts of cycles.
"""

from typing import Any

from resamp.kernels.compiler.build import step
from resamp.kernels.compiler.requests import GATHERED, PERMUTED, PIXELWISE, TRANSPOSED
from resamp.kernels.resize.tables import floor_div

ROW_COST = 12  # to start blending a row
_FETCH_COST = 1.5  # to bring one vector into a band
_MAX_SHORT_ROW_VECTORS = 16
_MAX_TRANSPOSED_WINDOW = 1 << 14


@step
def pixelwise_variant(channels: int, lanes: int) -> int:
    """The pixelwise way's vectors: 1 to 4 channels, 5 for so many lanes, 6 for twice that."""
    return min(channels, 4) + (channels >= max(lanes, 5)) + (channels >= max(2 * lanes, 5))


@step
def blend_variant(setup: Any, taps: int, length: int, lanes: int) -> int:
    """0 for ``blend.rows``; for ``blend.short_rows`` 1 with four lanes, and 2 with all; 3 for
    ``blend.copied``. Rows that are passed on have 0 taps, and those in strips the length 0."""
    is_short = (taps <= 2) & (length >= 4) & (length <= _MAX_SHORT_ROW_VECTORS * lanes)
    if (taps == 0) & ((setup.fixed_order != 0) | (not is_short)):
        return 3
    return is_short * (1 + (length >= lanes))


@step
def select_horizontal_kernel(setup: Any, column: Any, channels: int, lanes: int) -> Any:
    """The cheapest way for a row in a band: its cost, its family's slot, and for a permute its
    window and advance. Then the cost and slot of the cheapest that reads the input itself."""
    taps, outputs = min(column.width, column.length), column.out_length * channels
    variant, is_32_bit = pixelwise_variant(channels, lanes), setup.real_size == 4
    vector_channels = variant if variant < 5 else lanes * (variant - 4)
    vectors = column.out_length * floor_div(channels + vector_channels - 1, vector_channels)
    cost, family = (
        vectors * (taps * (1 + 0.2 * (variant == 6) + 0.5 * (variant == 3)) + 1.5),
        PIXELWISE,
    )
    convert_cost = vectors * taps * 0.7
    if is_32_bit & (channels == 1) & (taps < column.length) & (column.length < 1 << 29):
        cost, family = (outputs + lanes) * ((taps + 1 >> 1) + 0.2), GATHERED
        convert_cost = outputs * (taps + 1 >> 1) * 0.4
    direct_cost, direct_family, window, advance = (
        cost + (1 - setup.is_real) * convert_cost,
        family,
        0,
        0,
    )

    per_tap = 0.8 if (channels > 1) & (channels <= 4) else 1.6
    rival_cost = (2 * column.length * channels + outputs * (taps * per_tap + 4)) / lanes
    if (rival_cost < cost) & (taps * channels <= _MAX_TRANSPOSED_WINDOW):
        cost, family = rival_cost, TRANSPOSED
    rival_cost -= column.length * channels / lanes  # bytes are transposed four at a time
    if (setup.fixed_order != 0) & (family == TRANSPOSED) & (rival_cost < direct_cost):
        direct_cost, direct_family = rival_cost, TRANSPOSED
    in_halves = (lanes == 8) & (channels <= 4) & (column.length <= column.out_length)
    inputs = 4 if in_halves else lanes
    while (inputs <= 2 * lanes) & is_32_bit & (setup.can_permute != 0) & (channels <= lanes):
        pixels = floor_div((floor_div(inputs, channels) - 1) * column.out_length, column.length) + 1
        group_size = lanes if inputs < lanes else min(pixels * channels + (channels > 1), lanes)
        per_tap = 0.9 + inputs * (0.05 if lanes > 8 else 0.15)
        rival_cost = floor_div(outputs + group_size - 1, group_size) * (per_tap * taps + 1.5)
        if rival_cost < cost:
            cost, family, window, advance = rival_cost, PERMUTED, inputs, group_size
        inputs *= 2
    return cost, family, window, advance, direct_cost, direct_family


@step
def select_pass_order(
    setup: Any, row: Any, channels: int, lanes: int, costs: Any, blends_planes: bool
) -> tuple[bool, bool]:
    """Whether the rows are blended first, and whether the pass across reads the input itself."""
    column, (banded_cost, direct_cost) = row + 1, costs
    input_row_cost = (column.length * channels / lanes + 1) * (0.7 if setup.is_real else 1.0)
    output_row_cost = (column.out_length * channels / lanes + 1) * 0.7
    copied_cost = input_row_cost * _FETCH_COST + ROW_COST + banded_cost
    is_direct, taps = (direct_cost < copied_cost) & (not blends_planes), min(row.width, row.length)
    used_rows = min(row.length, row.out_length * taps)
    rows_first_cost = row.out_length * (
        (taps + 0.5) * input_row_cost + banded_cost + 1.5 * output_row_cost + 2 * ROW_COST
    )
    rows_last_cost = row.out_length * ((taps + 0.5) * output_row_cost + ROW_COST)
    rows_last_cost += used_rows * (direct_cost if is_direct else copied_cost)
    rows_first = (row.radius != 0) & (
        rows_first_cost + blends_planes * used_rows * input_row_cost * _FETCH_COST <= rows_last_cost
    )
    if setup.fixed_order:
        rows_first = (row.radius != 0) & (setup.fixed_order > 0)
    return rows_first, is_direct & (not rows_first)


@step
def integer_weight_scale(setup: Any, row: Any) -> int:
    """A number that makes the filter's values on this axis whole and of 16 bits, or else 0."""
    unit = floor_div(row.radius, setup.support)
    divisor, k = unit, 0
    while k < 3:
        other = row.pitch if k == 0 else row.rest if k == 1 else row.rest_step
        while other:
            divisor, other = other, divisor - floor_div(divisor, other) * other
        k += 1
    unit = min(floor_div(unit, divisor), 1 << 15)
    multiplier = min(unit * unit * unit, 1 << 15) * setup.byte_factor if setup.is_cubic else unit
    edge_factor = 2 if setup.exclude_outside else row.width  # where the values beyond it add up
    return multiplier * ((multiplier * edge_factor < 1 << 15) & (multiplier * row.width < 1 << 23))
