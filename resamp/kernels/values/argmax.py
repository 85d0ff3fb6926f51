"""The argmax kernel, which finds the class with the largest score at each point.

The first class wins a tie, and a class whose score is NaN never wins.
"""

import math
from typing import Any

from resamp.kernels.compiler.build import Entry, entry, inline_function
from resamp.kernels.compiler.cpu import Target
from resamp.kernels.compiler.datatypes import Pointer, Vector, Zeros, storage_size
from resamp.kernels.compiler.memory import gather, load, store
from resamp.kernels.compiler.vector import convert, splat, where
from resamp.kernels.values.statistics_records import ArgmaxJob

# Vectors of planar scores that are compared together, since each comparison waits for the last.
_PLANAR_VECTORS = 4


def _make_labeller(real: str, label: str, lanes: int, is_planar: bool) -> Any:
    """Make the function that labels ``lanes`` consecutive points."""
    scores, stored = Zeros(real, lanes), Zeros(label, lanes)
    labels = Zeros(f"uint{8 * storage_size(real)}", lanes)

    @inline_function
    def label_points(job: ArgmaxJob, source: Pointer, offsets: Pointer, out: Pointer) -> None:
        best: Vector = splat(-math.inf, scores)
        chosen = splat(job.no_class, labels)
        for number in range(job.classes):
            if is_planar:
                score = load(source + number * job.points, scores)
            else:
                score = gather(source + number, offsets, scores)
            wins = score > best
            best, chosen = where(wins, score, best), where(wins, splat(number, labels), chosen)
        store(out, convert(chosen, stored))

    return label_points


def labels(target: Target, real: str, label: str, is_planar: bool) -> Entry:
    """Make the kernel for scores of the type ``real`` and labels of the type ``label``.

    Planar scores have a contiguous run of points for each class. Otherwise a point's scores are
    adjacent, and are gathered by the byte offsets that the kernel keeps in its scratch buffer.
    """
    lanes, size = target.lanes(real) * (_PLANAR_VECTORS if is_planar else 1), storage_size(real)
    label_vector, label_one = (
        _make_labeller(real, label, count, is_planar) for count in (lanes, 1)
    )

    @entry(ArgmaxJob, real, label, "uint8", "int64", int, int)
    def run(
        job: ArgmaxJob,
        source: Pointer,
        out: Pointer,
        _: Pointer,
        offsets: Pointer,
        first: int,
        last: int,
    ) -> None:
        point_stride = 1 if is_planar else job.classes
        for lane in range(0 if is_planar else lanes):
            offsets[lane] = lane * point_stride * size
        for unit in range(first, last):
            line, piece = divmod(unit, job.pieces)
            scores, out_line = source + line * job.classes * job.points, out + line * job.points
            start = piece * job.piece_points
            stop = min(start + job.piece_points, job.points)
            if stop - start < lanes:
                for point in range(start, stop):
                    label_one(job, scores + point * point_stride, offsets, out_line + point)
                continue
            while start < stop:
                start = min(start, stop - lanes)
                label_vector(job, scores + start * point_stride, offsets, out_line + start)
                start += lanes

    return run
