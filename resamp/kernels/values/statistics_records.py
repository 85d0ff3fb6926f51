"""The records of ``statistics`` and ``argmax``; ``compiler.records`` has the rules."""

from __future__ import annotations

from typing import NamedTuple

from resamp.kernels.compiler.records import register

DIGIT_BITS = 16  # of a sort key, that one pass counts
PREFIXES = 4  # that one pass follows: the neighbours on both sides of two percentiles
MOMENT_LANES = 32


class HistogramJob(NamedTuple):
    length: int  # in elements
    parts: int
    bins: int  # of one part
    shift: int  # from a key's lowest bit to the digit


class MomentsJob(NamedTuple):
    width: int  # in elements, a multiple of MOMENT_LANES
    rows: int
    block_rows: int


class ArgmaxJob(NamedTuple):
    """Scores in C order, as (lines, classes, points) if they are planar, else (points, classes)."""

    classes: int
    points: int
    piece_points: int  # in a unit of work
    pieces: int
    no_class: int  # the label where every score is NaN


register(globals())
