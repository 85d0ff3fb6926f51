"""Describing a whole array's axes from its shape and the sizes, and calling their planner.

``plans.planner`` describes any tile of any resize, but in Python that outlasts a small job.
"""

from typing import Any

from resamp.kernels.compiler.build import Entry, entry
from resamp.kernels.compiler.cpu import Target
from resamp.kernels.compiler.datatypes import Pointer
from resamp.kernels.compiler.memory import invoke
from resamp.kernels.compiler.requests import (
    MOST_SINGLE_TAPS,
    MOST_TABLE_ENTRIES,
    NOT_PLAIN,
    OUTCOME,
    Axis,
    Stretch,
)
from resamp.kernels.resize.tables import WORD, put, quotient, take

_AXIS_WORDS = len(Axis._fields)
_LONGEST = 1 << 17  # so that products of three lengths fit


def plan(target: Target) -> Entry:
    """``roles`` is the rank, the first packed axis, then the planner's axes, with −1 for one that
    is missing. ``call`` is a Tile, then the shapes and the strides of input and output, and
    the first index and the length of the part of the output that is made."""

    @entry(Stretch, "int64", "int64", "int64", int, int)
    def run(
        rule: Any, call: Pointer, roles: Pointer, arena: Pointer, source: int, out: int
    ) -> None:
        rank, setup, line, shape = roles[0], rule.setup, rule.line, call + 6
        sizes, strides, out_strides = shape + rank, shape + 2 * rank, shape + 3 * rank
        lows, made = shape + 4 * rank, shape + 5 * rank
        arena[OUTCOME], k, least, out_least = NOT_PLAIN, rank, setup.source_size, setup.out_size
        while (
            k
        ):  # axes must be in the order of memory, and packed where kernels take that for granted
            k -= 1
            is_packed = k >= roles[1]
            if shape[k] > 1:
                if (strides[k] < least) | (is_packed & (strides[k] != least)):
                    return
                least = strides[k] * (shape[k] if is_packed else 1)
            if is_packed & (made[k] > 1) & (out_strides[k] != out_least):
                return
            out_least *= made[k]
            if (max(shape[k], sizes[k]) > _LONGEST) | (shape[k] == 0):
                return

        count, taps, places = call[0] + 1 + max(call[1], 1), 1, 1
        axes = take(arena, count * _AXIS_WORDS, WORD)
        while k < count:
            n = m = outputs = step = pitch = width = 1
            low = first = radius = stride = out_stride = 0
            real_step, axis = 0.0, roles[2 + k]
            if axis >= 0:
                n, m, low, outputs = shape[axis], sizes[axis], lows[axis], made[axis]
                stride, out_stride = strides[axis], out_strides[axis]
            if n != m:
                first = line[0] * n + line[1] * m + line[2]
                step = line[3] * n + line[4] * m + line[5]
                pitch = line[6] * n + line[7] * m + line[8]
                if setup.support:
                    p, q = (m, n) if rule.antialias and m < n else (1, 1)
                    radius = setup.support * q * pitch
                    if setup.overlaps:
                        p, radius = 2, pitch + (step or pitch)
                    first, step, pitch = p * first - radius, p * step, p * pitch
                    width = quotient(2 * radius + pitch - 1, max(pitch, 1))
                    taps = taps * width if k < call[0] else max(taps, width)
                else:
                    first += pitch - (rule.round_up[0] * pitch + rule.round_up[1] >> 1)
                    if rule.product_bits:
                        real_step = (1 if rule.product_bits == 64 else -1) / (m / n)
                if (m == 1) | (taps > MOST_SINGLE_TAPS):  # these have rules of their own
                    return
            places = m * width * (1 if (k == call[0]) | (k == call[0] + 1) else places)
            if places > MOST_TABLE_ENTRIES:  # such a job is cut in pieces
                return
            first += low * step
            whole, whole_step = quotient(first, pitch), quotient(step, pitch)
            rest, rest_step = first - whole * pitch, step - whole_step * pitch
            place = whole, rest, whole_step, rest_step, pitch, radius
            put(
                axes + k * _AXIS_WORDS,
                (n, m),
                place,
                (real_step, width),
                (low, outputs, 0, n, stride, out_stride, 0, 0),
            )
            k += 1
        invoke(rule.planner, setup, call, axes, arena, source, out)

    return run
