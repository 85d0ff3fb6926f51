"""Which of ``kernels.resize.across`` is cheapest, and the order of the passes.

The order decides a result's bits, so it depends on the whole array's lengths alone. Costs are
rough counts of cycles.
"""

from typing import Any

from resamp.kernels.compiler.build import step
from resamp.kernels.compiler.requests import GATHERED, PERMUTED, PIXELWISE, TRANSPOSED
from resamp.kernels.resize.tables import quotient

ROW_COST = 12  # to start blending a row
_FETCH_COST = 1.5  # to bring one vector into a band
_MOST_SHORT_VECTORS = 16
_LONGEST_TRANSPOSED_WINDOW = 1 << 14


@step
def channel_kind(channels: int, lanes: int) -> int:
    """The pixelwise way's vectors: 1 to 4 channels, 5 for so many lanes, 6 for twice that."""
    return min(channels, 4) + (channels >= max(lanes, 5)) + (channels >= max(2 * lanes, 5))


@step
def blend_kind(setup: Any, taps: int, length: int, lanes: int) -> int:
    """0 for ``blend.rows``; for ``blend.short_rows`` 1 with four lanes, and 2 with all; 3 for
    ``blend.copied``. Rows that are passed on have 0 taps, and those in strips the length 0."""
    is_short = (taps <= 2) & (length >= 4) & (length <= _MOST_SHORT_VECTORS * lanes)
    if (taps == 0) & ((setup.fixed_order != 0) | (not is_short)):
        return 3
    return is_short * (1 + (length >= lanes))


@step
def way_across(setup: Any, line: Any, channels: int, lanes: int) -> Any:
    """The cheapest way for a row in a band: its cost, its family's slot, and for a permute its
    window and advance. Then the cost and slot of the cheapest that reads the input itself."""
    taps, outputs = min(line.width, line.length), line.out_length * channels
    kind, is_single = channel_kind(channels, lanes), setup.real_size == 4
    each = kind if kind < 5 else lanes * (kind - 4)
    vectors = line.out_length * quotient(channels + each - 1, each)
    cost, way = vectors * (taps * (1 + 0.2 * (kind == 6) + 0.5 * (kind == 3)) + 1.5), PIXELWISE
    converting = vectors * taps * 0.7
    if is_single & (channels == 1) & (taps < line.length) & (line.length < 1 << 29):
        cost, way = (outputs + lanes) * ((taps + 1 >> 1) + 0.2), GATHERED
        converting = outputs * (taps + 1 >> 1) * 0.4
    direct_cost, direct, window, advance = cost + (1 - setup.is_real) * converting, way, 0, 0

    per_tap = 0.8 if (channels > 1) & (channels <= 4) else 1.6
    other = (2 * line.length * channels + outputs * (taps * per_tap + 4)) / lanes
    if (other < cost) & (taps * channels <= _LONGEST_TRANSPOSED_WINDOW):
        cost, way = other, TRANSPOSED
    other -= line.length * channels / lanes  # bytes are transposed four at a time
    if (setup.fixed_order != 0) & (way == TRANSPOSED) & (other < direct_cost):
        direct_cost, direct = other, TRANSPOSED
    in_halves = (lanes == 8) & (channels <= 4) & (line.length <= line.out_length)
    inputs = 4 if in_halves else lanes
    while (inputs <= 2 * lanes) & is_single & (setup.can_permute != 0) & (channels <= lanes):
        pixels = quotient((quotient(inputs, channels) - 1) * line.out_length, line.length) + 1
        made = lanes if inputs < lanes else min(pixels * channels + (channels > 1), lanes)
        per_tap = 0.9 + inputs * (0.05 if lanes > 8 else 0.15)
        other = quotient(outputs + made - 1, made) * (per_tap * taps + 1.5)
        if other < cost:
            cost, way, window, advance = other, PERMUTED, inputs, made
        inputs *= 2
    return cost, way, window, advance, direct_cost, direct


@step
def order_of_passes(
    setup: Any, row: Any, channels: int, lanes: int, costs: Any, blends_planes: bool
) -> tuple[bool, bool]:
    """Whether the rows are blended first, and whether the pass across reads the input itself."""
    line, (across, direct) = row + 1, costs
    fetch = (line.length * channels / lanes + 1) * (0.7 if setup.is_real else 1.0)
    finish = (line.out_length * channels / lanes + 1) * 0.7
    alone = fetch * _FETCH_COST + ROW_COST + across
    is_direct, taps = (direct < alone) & (not blends_planes), min(row.width, row.length)
    used = min(row.length, row.out_length * taps)
    first = row.out_length * ((taps + 0.5) * fetch + across + 1.5 * finish + 2 * ROW_COST)
    last = row.out_length * ((taps + 0.5) * finish + ROW_COST)
    last += used * (direct if is_direct else alone)
    rows_first = (row.radius != 0) & (first + blends_planes * used * fetch * _FETCH_COST <= last)
    if setup.fixed_order:
        rows_first = (row.radius != 0) & (setup.fixed_order > 0)
    return rows_first, is_direct & (not rows_first)


@step
def whole_multiplier(setup: Any, row: Any) -> int:
    """A number that makes the filter's values on this axis whole and of 16 bits, or else 0."""
    unit = quotient(row.radius, setup.support)
    common, k = unit, 0
    while k < 3:
        other = row.pitch if k == 0 else row.rest if k == 1 else row.rest_step
        while other:
            common, other = other, common - quotient(common, other) * other
        k += 1
    unit = min(quotient(unit, common), 1 << 15)
    multiplier = min(unit * unit * unit, 1 << 15) * setup.byte_factor if setup.is_cubic else unit
    at_edge = 2 if setup.exclude_outside else row.width  # where the values beyond it add up
    return multiplier * ((multiplier * at_edge < 1 << 15) & (multiplier * row.width < 1 << 23))
