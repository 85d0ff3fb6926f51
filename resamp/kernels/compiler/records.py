"""The tables that plans hand to kernels.

A record is a run of 64-bit words, one for each field: a number, the address of an array, or the
address of another record. Offsets and strides are in bytes unless a field says otherwise.
"""

from __future__ import annotations

import ctypes
import enum
import functools
import struct
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from resamp.core.arrays import Array

# A field's annotation tells the kernel what its array holds. Reals are float32 or float64.
Bytes: TypeAlias = Array
Int32s: TypeAlias = Array
Int64s: TypeAlias = Array
Reals: TypeAlias = Array
Strips: TypeAlias = Array  # a row of words for each record
SampleAxes: TypeAlias = Array
_ELEMENTS = {
    "Bytes": "uint8",
    "Int32s": "int32",
    "Int64s": "int64",
    "Reals": "real",
    "Strips": "Strip",
    "SampleAxes": "SampleAxis",
}
_PROBE_ARRAY: Array = np.zeros(1, np.int64)
THREAD_SLOT_WORDS = 16  # threads' counters lie two cache lines apart


class Taps(NamedTuple):
    """For each output, ``width`` places for offsets and weights, of which ``counts`` are in use."""

    width: int
    counts: Int64s
    offsets: Int64s
    weights: Reals
    # How far on the next rows lie. Strips are too short for the CPU to foresee them by itself.
    source_ahead: int
    out_ahead: int


class Stage(NamedTuple):
    """Taps into a ring, in which row k has the slot ``k & slot_mask``."""

    taps: Taps
    lowest: Int64s  # the first row that this output or a later one needs
    highest: Int64s  # the last row that this output or an earlier one needs
    slot_mask: int
    stride: int


class Strip(NamedTuple):
    """A run of columns: its rows of the table, and its place in input and output, in elements."""

    first: int
    last: int
    source_start: int
    source_length: int
    out_start: int
    out_length: int


class Columns(NamedTuple):
    """The taps along the last axis, laid out for one of the ways in ``kernels.resize.across``."""

    taps: Taps
    channels: int
    out_stride: int  # in elements, like the next two
    advance: int
    windows: Int64s
    picks: Int32s


class Route(enum.IntEnum):
    """What is blended ahead of the pass along the last axis."""

    ROWS_ONLY = 0
    PLANES_ONLY = 1
    BOTH = 2
    NEITHER = 3  # that pass reads the input itself


class SeparableJob(NamedTuple):
    route: int
    fetch: int  # the passes' addresses: input to reals,
    mix: int  # reals to reals,
    across: int  # along the last axis, if it changes,
    finish: int  # and reals to output
    planes: Taps
    used_rows: Int64s
    before: Stage
    columns: Columns
    after: Stage
    strips: Strips
    strip_count: int
    rows: int
    block_rows: int
    blocks: int
    band_rows: int
    across_rows: int  # that one call of the pass across takes
    band_offsets: Int64s
    source_size: int  # of the samples for which there are ``stage_planes`` reals in between
    out_size: int
    stage_planes: int
    out_planes: Int64s
    out_stride: int
    deep_at: int  # where the buffers lie in a thread's scratch; the band is first
    ring_at: int
    spare_at: int


class SmallPlanesJob(NamedTuple):
    planes: Int64s
    out_planes: Int64s
    row_taps: Taps
    rows: int
    out_stride: int
    block_rows: int
    blocks: int
    columns: Columns
    groups: int
    source_length: int  # of a row, in elements
    out_length: int


class Picks(NamedTuple):
    """What nearest copies along the last axis; ``kernels.resize.nearest`` has each way's layout."""

    pixel_size: int
    pixels: int  # in a row of the output
    offsets: Int64s
    vectors: int
    advance: int
    windows: Int64s
    patterns: Bytes


class NearestJob(NamedTuple):
    planes: Int64s
    out_planes: Int64s
    row_offsets: Int64s
    rows: int
    out_stride: int
    block_rows: int
    blocks: int
    picks: Picks


class Votes(NamedTuple):
    """How labels are counted and compared."""

    slots: int  # a power of two, well above the number of labels that one output can meet
    sign_bit: int  # 0 for unsigned labels
    is_float: int
    has_missing: int
    missing_label: int  # the bits of the no-data value, which wins only with over half the weight
    infinity: int  # a float's bits; any NaN, whose bits are greater, is missing too


class LabelJob(NamedTuple):
    planes: Taps
    out_planes: Int64s
    row_taps: Taps
    rows: int
    out_stride: int
    column_taps: Taps
    columns: int
    channels: int
    source_length: int  # of a row, in elements
    groups: Columns  # the columns again, for ``label.majority``
    group_count: int
    reaches: Int64s  # of each group, in its window: its first input, and a bit for each of them
    votes: Votes


class HalvingJob(NamedTuple):
    planes: Taps
    out_planes: Int64s
    row_taps: Taps
    rows: int
    out_stride: int
    first_column: int  # of the input, in elements
    columns: int


class ClipJob(NamedTuple):
    length: int  # in elements
    unit_length: int
    streams: int  # whether stores bypass the cache


RECORDS: dict[str, type] = {}


def register(names: dict[str, Any]) -> None:
    """Let a module's records be the fields of others."""
    RECORDS.update({name: kind for name, kind in names.items() if hasattr(kind, "_fields")})


register(globals())


@functools.cache
def field_layout(record: type) -> dict[str, tuple[int, str]]:
    """Each field's position, and "int", "float", its array's element, or its record's name."""
    names = {field: hint.__forward_arg__ for field, hint in record.__annotations__.items()}
    return {field: (k, _ELEMENTS.get(name, name)) for k, (field, name) in enumerate(names.items())}


@functools.cache
def _non_integer_fields(record: type) -> list[tuple[int, str]]:
    return [(position, kind) for position, kind in field_layout(record).values() if kind != "int"]


_read_word = ctypes.c_size_t.from_address
_DATA_POINTER_OFFSET = object.__basicsize__


def _quick_address(array: Array) -> int:
    """NumPy's C interface fixes the data pointer as an array object's first field."""
    assert isinstance(array, np.ndarray)  # a NumPy scalar has its value there
    return _read_word(id(array) + _DATA_POINTER_OFFSET).value


def _slow_address(array: Array) -> int:
    return array.ctypes.data


# The documented way takes a third of the time of a small resize.
_is_cpython = sys.implementation.name == "cpython"
_can_read_quickly = _is_cpython and _quick_address(_PROBE_ARRAY) == _slow_address(_PROBE_ARRAY)
address = _quick_address if _can_read_quickly else _slow_address


@functools.cache
def _packer(record: type) -> Callable[..., bytes]:
    codes = ("d" if kind == "float" else "q" for _, kind in field_layout(record).values())
    return struct.Struct("".join(codes)).pack


@functools.cache
def _word_packer(count: int) -> Callable[..., bytes]:
    return struct.Struct(f"{count}q").pack


def pack_words(*numbers: int) -> bytes:
    return _word_packer(len(numbers))(*numbers)


def pack_records(records: Sequence[Any]) -> bytes:
    """Records of numbers alone, one after the other."""
    return b"".join([_packer(each.__class__)(*each) for each in records])


def words(*records: Any) -> Array:
    return np.frombuffer(pack_records(records), np.int64)


class Packed:
    """A record in memory. It keeps alive the arrays that it points to."""

    def __init__(self, record: Any) -> None:
        self._referenced: list[Array | Packed] = []
        self.address = self._pack(record)

    def _pack(self, record: Any) -> int:
        fields = list(record)
        for position, kind in _non_integer_fields(record.__class__):
            value = fields[position]
            if isinstance(value, np.ndarray):
                if kind in RECORDS:  # an array of records, given as their words
                    wanted = "int64"
                elif kind.startswith("int"):
                    wanted = kind
                else:
                    wanted = None
                fields[position] = self._keep(np.ascontiguousarray(value, wanted))
            elif isinstance(value, Packed):
                self._referenced.append(value)
                fields[position] = value.address
            elif kind in RECORDS:
                fields[position] = self._pack(value)
        return self._keep(np.frombuffer(_packer(record.__class__)(*fields), np.int64))

    def _keep(self, array: Array) -> int:
        self._referenced.append(array)
        return address(array)
