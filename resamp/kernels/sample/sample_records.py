"""The records of ``sample.sample`` and ``sample.locate``; ``compiler.records`` has the rules."""

from __future__ import annotations

import enum
from typing import NamedTuple

from resamp.kernels.compiler.records import Bytes, Int64s, Reals, SampleAxes, Votes, register
from resamp.kernels.values.stage_records import StageCode

BLOCK_POINTS = 496  # located at a time; not a power of two, whose rows would share cache sets
ROW_BYTES = 8 * BLOCK_POINTS
FIXED_REACH = 1 << 19  # of positions in fixed point, either way from 0
TAP_BYTES = 256  # a vector of offsets and one of weights, at any width
RESULT_BYTES = 4 * ROW_BYTES  # a block's results, on their way to a strided output
# Of a block that goes through fields: its points, its box with their misses, and their windows.
FIELD_BOX_AT, FIELD_WINDOWS_AT, FIELD_SCRATCH_BYTES = 3 * ROW_BYTES, 5 * ROW_BYTES, 9 * ROW_BYTES
MAX_BLOCK_WIDTH = 128  # a block of several rows meets its inputs again while they are in the cache
# The words of a flow that a matrix follows. After the square matrix come the address of the
# vectors, how many there are along x, y and z, and the float64 that take an index to one of theirs.
FLOW_ADDRESS, FLOW_NODES, FLOW_SCALES, FLOW_WORDS = 16, 17, 20, 23
STRIP_BYTES = 256  # of a row, that are prefiltered at a time; four of the widest vectors


class SampleAxis(NamedTuple):
    """A spatial axis of a sampled array, of which the indices ``low`` to ``high`` are in memory."""

    length: int
    low: int
    high: int
    stride: int
    # A coordinate g is at the index ((g + shift) × span − drop) × half = g × scale + centre.
    shift: float
    span: float
    drop: float
    half: float
    scale: float
    centre: float
    low_mirror: float  # the coordinates at which reflection turns
    high_mirror: float
    is_spline: int  # whether it holds a spline's coefficients,
    halo: int  # and how many beyond each end
    max_widening: float  # the most that antialiasing widens the filter


class Padding(enum.IntEnum):
    ZEROS = 0
    BORDER = 1
    REFLECTION = 2
    ITK = 3
    FILL = 0  # as zeros, but it holds the spec's fill


class SampleJob(NamedTuple):
    """Sampling a batch of arrays, each at its own points; ``sample.sample`` has the steps."""

    locate: int  # the steps' addresses
    blend: int
    nan_safe_blend: int
    axes: SampleAxes  # x first
    rank: int
    padding: int
    mirror_gap: int  # 1 when reflection repeats the edge sample, 0 when it turns on it
    tap_offsets: Int64s  # from a window's start to each of its taps: [axis][tap]
    prefetch_offset: int  # from a listed point's window to what later points are likely to read
    fits_cache: int  # whether the source is so small that it needs no prefetching
    prefetch_lead: (
        float  # if not 0, a matrix tells that: it is read so many ticks of the slowest axis on
    )
    # The padding, and the value of a point that has no location. Each is an element, or for a
    # filter that mixes, a vector of sums.
    fills: Bytes
    has_stages: int  # whether the extra argument is their table, and not the points
    points_size: int  # of an item's points, or of its matrix
    out_coords: Bytes  # float64: what a matrix multiplies for each column, then row, then layer
    y_coords_at: int  # where those of the rows begin
    width: int  # of the output; listed points are one long row
    height: int
    depth: int
    block_width: int
    block_height: int
    blocks_across: int
    # Blocks are made in bands across and a few layers deep, which stay in the cache.
    band_blocks: int
    bands: int
    slab_layers: int
    slabs: int
    channels: int
    group_channels: int
    groups: int
    channel_offsets: Int64s  # of each channel
    out_channel_offsets: Int64s
    out_step: int  # from point to point
    out_row_step: int
    out_layer_step: int
    out_prefetch_offset: int  # from a block's results to the next one's
    batch_stride: int
    out_batch_stride: int
    element_size: int  # of the output: a whole pixel, if ``blend`` makes all of its channels
    blends_vectors: int  # whether ``blend`` writes whole, contiguous vectors
    results_at: int  # where the scratch memory that ``locate`` leaves alone begins
    votes: Votes
    most_taps: int  # along an axis, when antialiasing
    # If any, a rough matrix is followed by the addresses of each one's kernel, job and vectors.
    field_count: int
    fields_at: int  # where their scratch memory begins


class SampleSetup(NamedTuple):
    """What no shape decides of a SampleJob; its fields of the same names are copied."""

    units: int  # the kernels' addresses
    locate: int
    blend: int
    careful_blend: int
    rank: int
    taps: int
    lanes: int
    padding: int
    mirror_gap: int
    fills: Bytes
    has_stages: int
    has_ticks: int
    is_mapped: int  # whether the points come from a matrix
    is_widened: int
    point_size: int  # of one that is listed
    channels: int  # that ``blend`` makes together
    element_size: int
    blends_vectors: int
    label_size: int  # 0 unless labels vote
    votes: Votes  # the planner sets the number of slots


class SampleCall(NamedTuple):
    """The arrays of one job. More words follow it. For each of the other axes: its length, and its
    strides in input and output. Then, if there are ticks, ``Ticks.lines`` for each axis, x first.
    """

    width: int
    height: int
    depth: int
    out_step: int
    out_row_step: int
    out_layer_step: int
    batch: int
    batch_stride: int
    out_batch_stride: int
    other_axes: int
    source_bytes: int
    most_taps: int
    window: int  # the taps along all axes together
    fields: int
    most_cost: int  # up to which the planner runs the job itself


class PrefilterJob(NamedTuple):
    length: int
    inner: int
    strips: int
    radius: int
    weights: Reals  # from the centre on
    source_rows: (
        Int64s  # for each index from −radius on, the one that it stands for; below 0, the fill
    )
    run_lengths: Int64s  # and how many follow each other from there
    fills: Reals  # a strip of the fill


def may_spread_nan(element: str, out_element: str, store: StageCode) -> bool:
    """Whether a sum that ignores zero weights must be made again if it is NaN.

    Floats that become integers with no store stage are a spline's coefficients, which are finite.
    """
    return "float" in element and ("float" in out_element or bool(store))


register(globals())
