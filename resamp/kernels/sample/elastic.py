"""The points of an elastic warp, matrix(p + flow(p)), as a reader like those of ``point_rows``.

The comment on ``sample_records.FLOW_WORDS`` describes the words that a reader is given. The sums
are made in the same order as in ``plans.elastic``, so that both give the same bits.
"""

import math
from typing import Any, NamedTuple

from resamp.kernels.compiler.build import inline_function
from resamp.kernels.compiler.datatypes import Pointer, Vector, Zeros
from resamp.kernels.compiler.memory import cast_pointer, load, pointer_to, store
from resamp.kernels.compiler.vector import convert, lane_bits, lowest_bit
from resamp.kernels.sample.point_rows import FIXED_POINT_BIAS, FLOAT64, INT64, list_reader
from resamp.kernels.sample.sample_records import (
    FLOW_ADDRESS,
    FLOW_NODES,
    FLOW_SCALES,
    MAX_BLOCK_WIDTH,
    SampleJob,
)


class ElasticRow(NamedTuple):
    """A row of outputs under a flow and then a matrix."""

    vectors: Any  # the row of the flow, as its reader prepares it
    x_coords: Pointer
    y: float
    z: float
    matrix: Pointer
    is_projective: bool  # whether the points must be divided by the matrix's last row


def _dense_flow_reader(flow_type: str, rank: int, lanes: int) -> tuple[Any, Any]:
    """Make the two steps that read a flow which has a vector for each output."""
    begin_list, vectors_at = list_reader(flow_type, "float64", rank, lanes)
    element = Zeros(flow_type, 1)

    @inline_function
    def begin(
        job: SampleJob,
        words: Pointer,
        out_coords: Pointer,
        y: float,
        z: float,
        count: int,
        buffer: Pointer,
    ) -> Any:
        integers = cast_pointer(words, INT64)
        first = (int(z) * integers[FLOW_NODES + 1] + int(y)) * integers[FLOW_NODES] + int(
            out_coords[0]
        )
        vectors = pointer_to(integers[FLOW_ADDRESS], cast_pointer(words, element))
        return begin_list(job, vectors, first, 0, 0, count, buffer)

    return begin, vectors_at


@inline_function
def find_cell(words: Pointer, axis: int, out_coord: float) -> tuple[int, float]:
    """Return the flow's node before an output, and the fraction of the way to the next node."""
    position = out_coord * words[FLOW_SCALES + axis]
    cell = min(int(position), max(cast_pointer(words, INT64)[FLOW_NODES + axis] - 2, 0))
    return cell, position - cell


@inline_function
def lerp(node: Pointer, distance: int, fraction: float) -> float:
    """Interpolate linearly between a node's value and the one ``distance`` elements further on."""
    return node[0] + (node[distance] - node[0]) * fraction


def _coarse_flow_reader(rank: int, lanes: int) -> tuple[Any, Any]:
    """Make the two steps that read a float64 flow on a grid coarser than the output's.

    The first interpolates a row's vectors into the buffer. Between two nodes they lie on a line, so
    most of the work is done once for each cell.
    """
    double, pitch = Zeros("float64", lanes), MAX_BLOCK_WIDTH + lanes

    @inline_function
    def interpolate_yz(node: Pointer, yz_place: tuple[int, float, int, float]) -> float:
        """Interpolate one component between the rows and the layers of nodes."""
        y_step, y_fraction, z_step, z_fraction = yz_place
        near = lerp(node, y_step, y_fraction)
        if rank == 2:
            return near
        return near + (lerp(node + z_step, y_step, y_fraction) - near) * z_fraction

    @inline_function
    def line_between_nodes(
        node: Pointer, x_step: int, yz_place: tuple[int, float, int, float]
    ) -> tuple[float, float]:
        """Return a component at a cell's first node, and its change across the cell."""
        first = interpolate_yz(node, yz_place)
        return first, interpolate_yz(node + x_step, yz_place) - first

    @inline_function
    def begin(
        job: SampleJob,
        words: Pointer,
        out_coords: Pointer,
        y: float,
        z: float,
        count: int,
        buffer: Pointer,
    ) -> Any:
        nodes, row_vectors = cast_pointer(words, INT64) + FLOW_NODES, cast_pointer(buffer, FLOAT64)
        (row, y_fraction), (layer, z_fraction) = find_cell(words, 1, y), find_cell(words, 2, z)
        row_length, x_step = nodes[0] * rank, rank * (nodes[0] > 1)
        y_step, z_step = row_length * (nodes[1] > 1), row_length * nodes[1] * (nodes[2] > 1)
        yz_place = y_step, y_fraction, z_step, z_fraction
        vectors = pointer_to(cast_pointer(words, INT64)[FLOW_ADDRESS], words)
        vectors += (layer * nodes[1] + row) * row_length
        column, scale = 0, words[FLOW_SCALES]
        while column < count:
            cell = find_cell(words, 0, out_coords[column])[0]
            node, end = vectors + cell * rank, cell + 1.0 if cell + 2 < nodes[0] else math.inf
            lines = (
                line_between_nodes(node, x_step, yz_place),
                line_between_nodes(node + 1, x_step, yz_place),
                line_between_nodes(node + (rank - 1), x_step, yz_place),
            )
            beyond = 0
            while column < count and not beyond:  # The next cell overwrites the lanes beyond.
                position = load(out_coords + column, double) * scale
                for k in range(rank):
                    store(
                        row_vectors + (k * pitch + column),
                        (position - cell) * lines[k][1] + lines[k][0],
                    )
                beyond = lane_bits(position >= end)
                column += lowest_bit(beyond | 1 << lanes)
        return row_vectors

    @inline_function
    def points_at(row_vectors: Pointer, start: int) -> tuple[Vector, ...]:
        x, y = load(row_vectors + start, double), load(row_vectors + (pitch + start), double)
        return x, y, load(row_vectors + ((rank - 1) * pitch + start), double)

    return begin, points_at


def elastic_reader(
    flow: str, coord_type: str, rank: int, lanes: int, is_fixed: bool
) -> tuple[Any, Any]:
    """Make the two steps that give the points of an elastic warp.

    ``flow`` is "coarse", or the dtype of a flow that has a vector for each output.
    """
    begin_vectors, vectors_at = (
        _coarse_flow_reader(rank, lanes)
        if flow == "coarse"
        else _dense_flow_reader(flow, rank, lanes)
    )
    double, zero = Zeros("float64", lanes), Zeros(coord_type, lanes)
    shift = FIXED_POINT_BIAS if is_fixed else 0.0

    @inline_function
    def begin(
        job: SampleJob, words: Pointer, x: int, y: int, z: int, count: int, buffer: Pointer
    ) -> ElasticRow:
        out_coords, last_row = cast_pointer(job.out_coords, FLOAT64), words + rank * (rank + 1)
        row = out_coords[job.y_coords_at + y]
        layer = out_coords[job.y_coords_at + job.height + z] if rank == 3 else 0.0
        is_projective = (
            (last_row[0] != 0)
            | (last_row[1] != 0)
            | (last_row[rank - 1] != 0)
            | (last_row[rank] != 1)
        )
        vectors = begin_vectors(job, words, out_coords + x, row, layer, count, buffer)
        return ElasticRow(vectors, out_coords + x, row, layer, words, is_projective)

    @inline_function
    def apply_row(terms: Pointer, point: tuple[Vector, ...]) -> Vector:
        total = point[0] * terms[0] + point[1] * terms[1]
        return (total + point[2] * terms[2] if rank == 3 else total) + terms[rank]

    @inline_function
    def points_at(row: ElasticRow, start: int) -> tuple[Vector, ...]:
        vectors, x_coords, y, z, matrix, is_projective = row
        g, side = vectors_at(vectors, start), rank + 1
        point = g[0] + load(x_coords + start, double), g[1] + y, g[rank - 1] + z
        gx, gy = apply_row(matrix, point), apply_row(matrix + side, point)
        gz = apply_row(matrix + 2 * side, point)
        if is_projective:
            w = apply_row(matrix + rank * side, point)
            gx, gy, gz = gx / w, gy / w, gz / w
        return convert(gx + shift, zero), convert(gy + shift, zero), convert(gz + shift, zero)

    return begin, points_at
