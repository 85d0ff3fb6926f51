"""The points matrix(p + flow(p)), in the two steps of ``sample.point_rows``.

``sample_records.FLOW_WORDS`` describes what they are given. The sums are those of
``plans.elastic``, in their order.
"""

import math
from typing import Any

from resamp.kernels.compiler.build import step
from resamp.kernels.compiler.datatypes import Pointer, Vector, Zeros
from resamp.kernels.compiler.memory import holding, load, pointer_to, store
from resamp.kernels.compiler.vector import convert, lane_bits, lowest_bit
from resamp.kernels.sample.point_rows import DOUBLE, FIXED, WORD, listed
from resamp.kernels.sample.sample_records import (
    FLOW_ADDRESS,
    FLOW_NODES,
    FLOW_SCALES,
    WIDEST_BLOCK,
)


def _dense_vectors(flow: str, rank: int, lanes: int) -> tuple[Any, Any]:
    """The vectors of a flow that has one for each output."""
    begin_list, vectors_at = listed(flow, "float64", rank, lanes)
    element = Zeros(flow, 1)

    @step
    def begin(
        job: Any, words: Pointer, ticks: Pointer, y: float, z: float, count: int, room: Pointer
    ) -> Any:
        whole = holding(words, WORD)
        first = (int(z) * whole[FLOW_NODES + 1] + int(y)) * whole[FLOW_NODES] + int(ticks[0])
        vectors = pointer_to(whole[FLOW_ADDRESS], holding(words, element))
        return begin_list(job, vectors, first, 0, 0, count, room)

    return begin, vectors_at


@step
def cell_of(words: Pointer, axis: int, tick: float) -> tuple[int, float]:
    """The node before this output, and how far it is on the way to the next."""
    position = tick * words[FLOW_SCALES + axis]
    cell = min(int(position), max(holding(words, WORD)[FLOW_NODES + axis] - 2, 0))
    return cell, position - cell


@step
def between(node: Pointer, distance: int, share: float) -> float:
    return node[0] + (node[distance] - node[0]) * share


def _coarse_vectors(rank: int, lanes: int) -> tuple[Any, Any]:
    """The vectors of a float64 flow on a coarser grid. Each row's are interpolated into the room.

    Between two nodes a row's vectors lie on a line, so most of the work is done once for a cell.
    """
    double, pitch = Zeros("float64", lanes), WIDEST_BLOCK + lanes

    @step
    def in_row(node: Pointer, place: Any) -> float:
        """One component, between the rows and the layers of nodes."""
        down, share_down, deeper, share_deeper = place
        near = between(node, down, share_down)
        if rank == 2:
            return near
        return near + (between(node + deeper, down, share_down) - near) * share_deeper

    @step
    def line(node: Pointer, across: int, place: Any) -> tuple[float, float]:
        first = in_row(node, place)
        return first, in_row(node + across, place) - first

    @step
    def begin(
        job: Any, words: Pointer, ticks: Pointer, y: float, z: float, count: int, room: Pointer
    ) -> Any:
        nodes, made = holding(words, WORD) + FLOW_NODES, holding(room, DOUBLE)
        (row, share_down), (layer, share_deeper) = cell_of(words, 1, y), cell_of(words, 2, z)
        row_length, across = nodes[0] * rank, rank * (nodes[0] > 1)
        down, deeper = row_length * (nodes[1] > 1), row_length * nodes[1] * (nodes[2] > 1)
        place = down, share_down, deeper, share_deeper
        vectors = pointer_to(holding(words, WORD)[FLOW_ADDRESS], words)
        vectors += (layer * nodes[1] + row) * row_length
        column, scale = 0, words[FLOW_SCALES]
        while column < count:
            cell = cell_of(words, 0, ticks[column])[0]
            node, end = vectors + cell * rank, cell + 1.0 if cell + 2 < nodes[0] else math.inf
            lines = (
                line(node, across, place),
                line(node + 1, across, place),
                line(node + (rank - 1), across, place),
            )
            beyond = 0
            while column < count and not beyond:  # The next cell overwrites the lanes beyond.
                position = load(ticks + column, double) * scale
                for k in range(rank):
                    store(
                        made + (k * pitch + column), (position - cell) * lines[k][1] + lines[k][0]
                    )
                beyond = lane_bits(position >= end)
                column += lowest_bit(beyond | 1 << lanes)
        return made

    @step
    def at(made: Pointer, start: int) -> tuple[Vector, ...]:
        x, y = load(made + start, double), load(made + (pitch + start), double)
        return x, y, load(made + ((rank - 1) * pitch + start), double)

    return begin, at


def elastic(flow: str, coordinate: str, rank: int, lanes: int, is_fixed: bool) -> tuple[Any, Any]:
    """``flow`` is "coarse", or the type of a flow that has a vector for each output."""
    begin_vectors, vectors_at = (
        _coarse_vectors(rank, lanes) if flow == "coarse" else _dense_vectors(flow, rank, lanes)
    )
    double, zero = Zeros("float64", lanes), Zeros(coordinate, lanes)
    shift = FIXED if is_fixed else 0.0

    @step
    def begin(job: Any, words: Pointer, x: int, y: int, z: int, count: int, room: Pointer) -> Any:
        ticks, last = holding(job.ticks, DOUBLE), words + rank * (rank + 1)
        row = ticks[job.row_ticks + y]
        layer = ticks[job.row_ticks + job.height + z] if rank == 3 else 0.0
        divides = (last[0] != 0) | (last[1] != 0) | (last[rank - 1] != 0) | (last[rank] != 1)
        vectors = begin_vectors(job, words, ticks + x, row, layer, count, room)
        return vectors, ticks + x, row, layer, words, divides

    @step
    def product(terms: Pointer, point: tuple[Vector, ...]) -> Vector:
        total = point[0] * terms[0] + point[1] * terms[1]
        return (total + point[2] * terms[2] if rank == 3 else total) + terms[rank]

    @step
    def at(row: Any, start: int) -> tuple[Vector, ...]:
        vectors, ticks, y, z, matrix, divides = row
        g, side = vectors_at(vectors, start), rank + 1
        point = g[0] + load(ticks + start, double), g[1] + y, g[rank - 1] + z
        gx, gy = product(matrix, point), product(matrix + side, point)
        gz = product(matrix + 2 * side, point)
        if divides:
            w = product(matrix + rank * side, point)
            gx, gy, gz = gx / w, gy / w, gz / w
        return convert(gx + shift, zero), convert(gy + shift, zero), convert(gz + shift, zero)

    return begin, at
