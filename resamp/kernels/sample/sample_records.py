"""The records and the scratch layout that plans and the sampling kernels share.

``compiler.records`` says how records are packed. Offsets and strides are in bytes.
"""

from __future__ import annotations

import enum
from typing import NamedTuple

from resamp.kernels.compiler.records import (
    Bytes,
    Int64s,
    Reals,
    SampleAxes,
    Votes,
    register_records,
)
from resamp.kernels.values.stage_records import StageCode

BLOCK_POINTS = 496  # located at a time; not a power of two, whose rows would share cache sets
MAX_BLOCK_WIDTH = 128  # points; a block of several rows rereads its inputs while they are cached
FIXED_POINT_RANGE = 1 << 19  # positions in fixed point must lie within this many indices of 0

# The scratch memory.
ROW_BYTES = 8 * BLOCK_POINTS  # a value for each point of a block
TAP_BYTES = 256  # a vector of offsets and one of weights, at any vector width
RESULT_BYTES = 4 * ROW_BYTES  # a block's results, on their way to a strided output
# A block that goes through displacement fields needs three more parts: its points, its box with
# any residuals, and the points' windows in the field.
FIELD_BOX_AT, FIELD_WINDOWS_AT, FIELD_SCRATCH_BYTES = 3 * ROW_BYTES, 5 * ROW_BYTES, 9 * ROW_BYTES

# The words that describe an elastic warp, which is a flow and then a matrix. After the square
# matrix come the address of the flow's vectors, its number of nodes along x, y and z, and for each
# of those axes the float64 factor that takes an output's index to a node's.
FLOW_ADDRESS, FLOW_NODES, FLOW_SCALES, FLOW_WORDS = 16, 17, 20, 23

STRIP_BYTES = 256  # of a row, that are prefiltered at a time; four of the widest vectors


class SampleAxis(NamedTuple):
    """A spatial axis of a sampled array. The indices from ``low`` up to ``high`` are in memory."""

    length: int
    low: int
    high: int
    stride: int
    # A coordinate g is at the index ((g + shift) × span − drop) × half = g × scale + centre.
    # Nearest uses the first form, to round as other runtimes do.
    shift: float
    span: float
    drop: float
    half: float
    scale: float
    centre: float
    low_mirror: float  # the coordinates at which reflection turns
    high_mirror: float
    is_spline: int  # whether the array holds a spline's coefficients,
    halo: int  # and how many of them lie beyond each end
    max_widening: float  # the largest factor by which antialiasing widens the filter


class Padding(enum.IntEnum):
    """What a point outside the array samples. The names are those of the padding modes."""

    ZEROS = 0
    BORDER = 1
    REFLECTION = 2
    ITK = 3
    FILL = 0  # the same as zeros to a kernel, which reads the value from the job's fills


class SampleJob(NamedTuple):
    """The job of sampling a batch of arrays, each at its own points, as kernels read it."""

    locate: int  # the addresses of the kernels that the main loop calls
    blend: int
    nan_safe_blend: int  # makes again the points whose sums were NaN, skipping zero weights
    axes: SampleAxes  # x first
    rank: int
    padding: int
    mirror_gap: int  # 1 when reflection repeats the edge sample, 0 when it turns on it
    tap_offsets: Int64s  # from a window's start to each of its taps: [axis][tap]
    prefetch_offset: int  # from a listed point's window to what later points are likely to read
    fits_cache: int  # whether the source is so small that it needs no prefetching
    # If not 0, the matrix gives that offset: it is the move in the source when the output's
    # slowest coordinate grows by this much.
    prefetch_lead: float
    # The padding's value, and that of a point with no location, such as NaN. Each is an element,
    # or for a filter that blends, a vector of sums.
    fills: Bytes
    has_stages: int  # whether the extra argument is the stages' table, and not the points
    points_size: int  # the bytes of one item's points, or of its matrix
    out_coords: Bytes  # float64: what a matrix multiplies for each column, then row, then layer
    y_coords_at: int  # the index among them at which those of the rows begin
    width: int  # of the output; listed points are one long row
    height: int
    depth: int
    block_width: int
    block_height: int
    blocks_across: int
    # Blocks are made one band of rows at a time, through a slab of a few layers, so that the
    # inputs which they share stay in the cache.
    band_blocks: int  # down one band
    bands: int
    slab_layers: int
    slabs: int
    channels: int  # how many times a block is blended: once for each index of the other axes
    group_channels: int  # in one unit of work
    groups: int
    channel_offsets: Int64s
    out_channel_offsets: Int64s
    out_x_stride: int  # from point to point
    out_y_stride: int
    out_z_stride: int
    out_prefetch_offset: int  # from a block's results to the next one's
    batch_stride: int
    out_batch_stride: int
    element_size: int  # of the output: a whole pixel, if ``blend`` makes all of its channels
    blends_vectors: int  # whether ``blend`` writes whole, contiguous vectors
    results_at: int  # in the scratch memory, after the rows that ``locate`` writes
    votes: Votes
    max_taps: int  # along an axis, when antialiasing
    # The displacement fields that the points go through. If there are any, an approximate matrix
    # is followed by the addresses of each one's kernel, job and vectors.
    field_count: int
    fields_at: int  # where their scratch memory begins


class SampleSetup(NamedTuple):
    """The part of a sampling job that does not depend on shapes.

    The planner copies the fields that ``SampleJob`` also has, where they are explained.
    """

    main_loop: int  # the kernels' addresses
    locate: int
    blend: int
    nan_safe_blend: int
    rank: int
    taps: int  # along each axis of a window
    lanes: int
    padding: int
    mirror_gap: int
    fills: Bytes
    has_stages: int
    has_out_coords: int  # whether points are made from the outputs' coordinates, and not listed
    has_matrix: int  # whether a matrix makes them
    is_widened: int  # whether the kernels are those of ``sample.widened``
    point_size: int  # the bytes of a listed point
    channels: int  # that ``blend`` makes together
    element_size: int
    blends_vectors: int
    label_size: int  # in bytes; 0 unless labels vote
    votes: Votes  # the planner sets the number of slots


class SampleCall(NamedTuple):
    """The shapes and strides of one sampling job, as its planner is given them.

    More words follow the record. For each of the other axes there are its length and its strides
    in input and output. Then, unless the points are listed, each spatial axis has four, x first:
    its first index, and a, b and c such that an output's coordinate is (a × index + b) / c.
    """

    width: int
    height: int
    depth: int
    out_x_stride: int
    out_y_stride: int
    out_z_stride: int
    batch: int
    batch_stride: int
    out_batch_stride: int
    other_axes: int  # how many are neither spatial, nor the batch, nor made together by ``blend``
    source_bytes: int
    max_taps: int
    window_taps: int  # the taps along all axes together
    field_count: int
    max_inline_cost: int  # up to which the planner runs the job itself


class PrefilterJob(NamedTuple):
    """The job of filtering the middle axis of an array of the shape (lines, length, inner)."""

    length: int
    inner: int
    strips: int  # into which the inner elements are cut
    radius: int
    weights: Reals  # from the centre on
    source_rows: Int64s  # for each index from −radius on, the row that it reads; below 0, the fill
    run_lengths: Int64s  # and how many rows follow each other from there
    fills: Reals  # a strip of the fill


def may_spread_nan(element: str, out_element: str, store: StageCode) -> bool:
    """Say whether a tap of weight zero could put NaN in a result, which must then be made again.

    Floats that become integers with no store stage are a spline's coefficients, which are finite.
    """
    return "float" in element and ("float" in out_element or bool(store))


register_records(globals())
