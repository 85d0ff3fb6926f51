"""The records of ``statistics`` and ``argmax``. ``compiler.records`` explains records."""

from __future__ import annotations

from typing import NamedTuple

from resamp.kernels.compiler.records import register_records

DIGIT_BITS = 16  # the bits of a sort key that one pass counts
MAX_PREFIXES = 4  # how many one pass follows: the neighbours on both sides of two percentiles
MOMENT_LANES = 32  # the columns whose moments are summed together


class HistogramJob(NamedTuple):
    """Contiguous values, cut into parts that each have a histogram of their own."""

    length: int  # in elements
    parts: int  # each is a unit of work
    bins: int  # in one part's histogram
    shift: int  # the bits of a key that lie below the digit


class MomentsJob(NamedTuple):
    """Contiguous values, seen as rows that are grouped into blocks."""

    width: int  # in elements, a multiple of MOMENT_LANES
    rows: int
    block_rows: int


class ArgmaxJob(NamedTuple):
    """Scores in C order: (lines, classes, points) if they are planar, else (points, classes)."""

    classes: int
    points: int  # in a line
    piece_points: int  # in a unit of work
    pieces: int  # the units of work in a line
    no_class: int  # the label where every score is NaN


register_records(globals())
