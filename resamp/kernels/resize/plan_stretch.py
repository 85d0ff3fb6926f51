"""A shortcut to the planners, for a whole array that is resized to given sizes.

It describes the axes from the shape and the sizes, and then calls the planner. ``plans.planner``
can describe any tile of any resize, but it does so in Python, which takes longer than a small job
itself.
"""

from resamp.kernels.compiler.build import Entry, entry
from resamp.kernels.compiler.cpu import Target
from resamp.kernels.compiler.datatypes import Pointer
from resamp.kernels.compiler.memory import invoke
from resamp.kernels.compiler.requests import (
    DECLINED,
    MAX_FLOAT32_TAPS,
    MAX_TABLE_ENTRIES,
    OUTCOME,
    AxisRequest,
    StretchSetup,
    TileRequest,
)
from resamp.kernels.resize.tables import INT64, allocate, floor_div, write_words

_AXIS_WORDS, _TILE_WORDS = len(AxisRequest._fields), len(TileRequest._fields)
_RANK, _FIRST_PACKED, _AXIS_ORDER = range(3)  # the words of ``roles``
_MAX_LENGTH = 1 << 17  # of an axis, so that products of three lengths fit int64


def plan(target: Target) -> Entry:
    """Build the shortcut. It declines any job that needs the general description.

    ``roles`` holds the rank, the first packed axis, and then the axes in the planner's order, with
    −1 for one that is missing. ``call`` holds the tile's record and then six lists with a word for
    each axis: the input's shape, the sizes, the input's strides, the output's strides, and the
    first index and the length of the part of the output that is made.
    """

    @entry(StretchSetup, "int64", "int64", "int64", int, int)
    def run(
        rules: StretchSetup, call: Pointer, roles: Pointer, arena: Pointer, source: int, out: int
    ) -> None:
        rank, setup, terms, shape = roles[_RANK], rules.setup, rules.line, call + _TILE_WORDS
        sizes, strides, out_strides = shape + rank, shape + 2 * rank, shape + 3 * rank
        out_starts, out_shape = shape + 4 * rank, shape + 5 * rank
        arena[OUTCOME] = DECLINED  # which each early return leaves

        # Axes must be in the order of memory, and packed where kernels take that for granted.
        k, min_stride, packed_out_stride = rank, setup.source_size, setup.out_size
        while k:
            k -= 1
            is_packed = k >= roles[_FIRST_PACKED]
            if shape[k] > 1:
                if (strides[k] < min_stride) | (is_packed & (strides[k] != min_stride)):
                    return
                min_stride = strides[k] * (shape[k] if is_packed else 1)
            if is_packed & (out_shape[k] > 1) & (out_strides[k] != packed_out_stride):
                return
            packed_out_stride *= out_shape[k]
            if (max(shape[k], sizes[k]) > _MAX_LENGTH) | (shape[k] == 0):
                return

        plane_axes, column_axes = call[0], call[1]  # the Tile's first fields
        count, taps, entries = plane_axes + 1 + max(column_axes, 1), 1, 1
        axes = allocate(arena, count * _AXIS_WORDS, INT64)
        while k < count:
            # The axis goes from length n to m. Output i lies at (first + i × step) / pitch.
            n = m = outputs = step = pitch = width = 1
            low = first = radius = stride = out_stride = 0
            real_step, axis = 0.0, roles[_AXIS_ORDER + k]
            if axis >= 0:
                n, m, low, outputs = shape[axis], sizes[axis], out_starts[axis], out_shape[axis]
                stride, out_stride = strides[axis], out_strides[axis]
            if n != m:
                first = terms[0] * n + terms[1] * m + terms[2]
                step = terms[3] * n + terms[4] * m + terms[5]
                pitch = terms[6] * n + terms[7] * m + terms[8]
                if setup.support:  # Antialiasing widens the filter q / p times.
                    p, q = (m, n) if rules.antialias and m < n else (1, 1)
                    radius = setup.support * q * pitch
                    if setup.overlaps:
                        p, radius = 2, pitch + (step or pitch)
                    first, step, pitch = p * first - radius, p * step, p * pitch
                    width = floor_div(2 * radius + pitch - 1, max(pitch, 1))
                    taps = taps * width if k < plane_axes else max(taps, width)
                else:  # Nearest: move the position so that its floor is the input to take.
                    first += pitch - (rules.round_up[0] * pitch + rules.round_up[1] >> 1)
                    if rules.product_bits:
                        real_step = (1 if rules.product_bits == 64 else -1) / (m / n)
                if (m == 1) | (taps > MAX_FLOAT32_TAPS):  # these have rules of their own
                    return
            starts_table = (k == plane_axes) | (k == plane_axes + 1)  # the rows', or the columns'
            entries = m * width * (1 if starts_table else entries)
            if entries > MAX_TABLE_ENTRIES:  # such a job is cut in pieces
                return
            first += low * step
            whole, whole_step = floor_div(first, pitch), floor_div(step, pitch)
            rest, rest_step = first - whole * pitch, step - whole_step * pitch
            position = whole, rest, whole_step, rest_step, pitch, radius
            # These are the fields of the axis's record, in their order.
            write_words(
                axes + k * _AXIS_WORDS,
                (n, m),
                position,
                (real_step, width),
                (low, outputs, 0, n, stride, out_stride, 0, 0),
            )
            k += 1
        invoke(rules.planner, setup, call, axes, arena, source, out)

    return run
