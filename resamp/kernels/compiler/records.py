"""The records that describe a job to a kernel, and how they are laid out in memory.

A record is declared as a NamedTuple. In memory it is a run of 64-bit words, one for each field: a
number, the address of an array, or the address of another record. Offsets and strides are in bytes
unless a field says otherwise.

The resize kernels see an array as planes of rows. The rows are cut into blocks, and a unit of work,
which one thread does, is at most a block. A tap is one input of a weighted sum.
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
Strips: TypeAlias = Array  # this and the next are arrays of records, with a row of words for each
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
# The words of a thread's slot in ``kernels.pool``, so that counters lie two cache lines apart.
THREAD_SLOT_WORDS = 16


class Taps(NamedTuple):
    """The inputs and weights of each output, along one axis or several.

    ``offsets`` and ``weights`` have ``width`` entries for each output. The first ``counts[i]`` of
    output i's are in use.
    """

    width: int
    counts: Int64s
    offsets: Int64s
    weights: Reals
    # How far ahead to prefetch the next rows. Strips are too short for the CPU's own prefetcher.
    source_ahead: int
    out_ahead: int


class RingTaps(NamedTuple):
    """Taps that read rows from a ring buffer, in which row k has the slot ``k & slot_mask``."""

    taps: Taps
    lowest: Int64s  # the first row that this output or a later one needs
    highest: Int64s  # the last row that this output or an earlier one needs
    slot_mask: int
    stride: int  # between the ring's slots


class Strip(NamedTuple):
    """A range of columns that is resized together, so that its buffers stay in the cache."""

    # The range of entries in the table of the columns' taps.
    first: int
    last: int
    # Its position in a row of the input and of the output, in elements.
    source_start: int
    source_length: int
    out_start: int
    out_length: int


class Columns(NamedTuple):
    """The taps along the last axis, laid out for one of the kernels in ``resize.across``."""

    taps: Taps
    channels: int
    out_stride: int  # between the rows that are written; in elements, like the next two
    advance: int  # the outputs in a group, which one vector makes
    windows: Int64s  # for each group, where the inputs that it loads begin
    picks: Int32s  # for each lane, the position of its first tap in that window


class Route(enum.IntEnum):
    """Which axes are blended before the pass along the last axis."""

    ROWS_ONLY = 0
    PLANES_ONLY = 1
    BOTH = 2
    NEITHER = 3  # the pass along the last axis reads the input directly


class SeparableJob(NamedTuple):
    """A resize with a blending filter. ``resize.separable`` draws how rows flow through it."""

    route: int  # a Route
    # The addresses of the kernels for the passes.
    fetch: int  # from the input to reals
    mix: int  # from reals to reals
    across: int  # along the last axis; 0 if that does not change
    finish: int  # from reals to the output
    planes: Taps
    used_rows: Int64s  # the offsets of the input's rows, in the order in which they are needed
    before: RingTaps  # the rows' taps before the pass along the last axis
    columns: Columns
    after: RingTaps  # the rows' taps after that pass
    strips: Strips
    strip_count: int
    rows: int  # in a plane of the output
    block_rows: int
    blocks: int
    band_rows: int  # in the band, the buffer that the pass along the last axis reads
    across_rows: int  # how many of them one call of that pass takes
    band_offsets: Int64s  # of each row in the band
    # The bytes of the samples that a stage takes together, in the input and in the output, and the
    # number of reals that stand for those samples between the stages.
    source_size: int
    out_size: int
    stage_planes: int
    out_planes: Int64s  # the offset of each plane of the output
    out_stride: int
    # The offsets of the buffers in a thread's scratch memory, which begins with the band.
    deep_ring_offset: int
    ring_offset: int
    spare_offset: int


class SmallPlanesJob(NamedTuple):
    """A linear enlargement of float32 planes with short rows, for ``resize.small_planes``."""

    planes: Int64s  # for each plane of the output, the offset of its input
    out_planes: Int64s  # and its own offset
    row_taps: Taps
    rows: int
    out_stride: int
    block_rows: int
    blocks: int
    columns: Columns
    groups: int  # of columns in a row; one vector makes each
    source_length: int  # of a row, in elements
    out_length: int


class NearestColumns(NamedTuple):
    """What a nearest resize copies along the last axis. ``resize.nearest`` has the layouts."""

    pixel_size: int  # in bytes
    pixels: int  # in a row of the output
    offsets: Int64s  # the source of each pixel, or of each lane after the last whole vector
    vectors: int  # how many are made by permuting a window of the input's row
    advance: int  # between those vectors in the output
    windows: Int64s  # the offset of each vector's window
    patterns: Bytes  # the indices that permute each window


class NearestJob(NamedTuple):
    """A nearest resize, for ``resize.nearest``."""

    planes: Int64s  # for each plane of the output, the offset of its input
    out_planes: Int64s  # and its own offset
    row_offsets: Int64s  # for each row of the output, the offset of its input
    rows: int
    out_stride: int
    block_rows: int
    blocks: int
    picks: NearestColumns


class Votes(NamedTuple):
    """How labels, which are handled as raw bits, are counted and compared."""

    slots: int  # in the hash table: a power of two, well above the labels that one output can meet
    sign_bit: int  # 0 for unsigned labels
    is_float: int
    has_missing: int
    missing_label: int  # the bits of the no-data value, which wins only with over half the weight
    infinity: int  # a float's bits; any NaN, whose bits are greater, is missing too


class LabelJob(NamedTuple):
    """A resize in which each output takes the label with the most weight, for ``resize.label``."""

    planes: Taps
    out_planes: Int64s
    row_taps: Taps
    rows: int
    out_stride: int
    column_taps: Taps
    columns: int
    channels: int
    source_length: int  # of a row, in elements
    groups: Columns  # the columns' taps again, laid out for the kernel that votes in vectors
    group_count: int
    # For each group: the lane of its window with its first input, and a mask of all its inputs.
    reaches: Int64s
    votes: Votes


class HalvingJob(NamedTuple):
    """A resize to exactly half the width, with equal weights, for ``resize.halving``."""

    planes: Taps
    out_planes: Int64s
    row_taps: Taps
    rows: int
    out_stride: int
    first_column: int  # of the input, in elements
    columns: int


class ClipJob(NamedTuple):
    """A Clip of contiguous elements, for ``values.clip``."""

    length: int  # in elements
    unit_length: int  # the elements in a unit of work
    streams: int  # whether stores bypass the cache


# Every record class, by the name that annotations know it by.
RECORDS: dict[str, type] = {}


def register_records(names: dict[str, Any]) -> None:
    """Register the record classes among a module's globals, so that fields can refer to them."""
    RECORDS.update({name: kind for name, kind in names.items() if hasattr(kind, "_fields")})


register_records(globals())


@functools.cache
def field_layout(record: type) -> dict[str, tuple[int, str]]:
    """Map each field of a record class to its position, in words, and its kind.

    The kind is "int", "float", the element type of an array, or the name of a record class.
    """
    names = {field: hint.__forward_arg__ for field, hint in record.__annotations__.items()}
    return {field: (k, _ELEMENTS.get(name, name)) for k, (field, name) in enumerate(names.items())}


@functools.cache
def _non_integer_fields(record: type) -> list[tuple[int, str]]:
    """The position and kind of each field that may have to be replaced by an address."""
    return [(position, kind) for position, kind in field_layout(record).values() if kind != "int"]


_read_word = ctypes.c_size_t.from_address
_DATA_POINTER_OFFSET = object.__basicsize__


def _quick_address(array: Array) -> int:
    """Read an array's data pointer straight from the array object.

    NumPy's C interface fixes it as the first field after Python's object header.
    """
    assert isinstance(array, np.ndarray)  # a NumPy scalar has its value there
    return _read_word(id(array) + _DATA_POINTER_OFFSET).value


def _slow_address(array: Array) -> int:
    return array.ctypes.data


# ``address(array)`` is that of the array's first element. NumPy's documented way to get it takes a
# third of the time of a small resize, so the quick way is used wherever it proves right.
_is_cpython = sys.implementation.name == "cpython"
_can_read_quickly = _is_cpython and _quick_address(_PROBE_ARRAY) == _slow_address(_PROBE_ARRAY)
address = _quick_address if _can_read_quickly else _slow_address


@functools.cache
def _packer(record: type) -> Callable[..., bytes]:
    """The function that packs a record's fields, all of them numbers by now, into bytes."""
    codes = ("d" if kind == "float" else "q" for _, kind in field_layout(record).values())
    return struct.Struct("".join(codes)).pack


@functools.cache
def _word_packer(count: int) -> Callable[..., bytes]:
    return struct.Struct(f"{count}q").pack


def pack_words(*numbers: int) -> bytes:
    """Pack integers as 64-bit words."""
    return _word_packer(len(numbers))(*numbers)


def pack_records(records: Sequence[Any]) -> bytes:
    """Pack records whose fields are all numbers, one after the other."""
    return b"".join([_packer(each.__class__)(*each) for each in records])


class PackedRecord:
    """A record laid out in memory at ``address``. It keeps alive the arrays that it points to."""

    def __init__(self, record: Any) -> None:
        self._referenced: list[Array | PackedRecord] = []
        self.address = self._pack(record)

    def _pack(self, record: Any) -> int:
        """Lay out a record and the records that it refers to, and return its address."""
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
            elif isinstance(value, PackedRecord):
                self._referenced.append(value)
                fields[position] = value.address
            elif kind in RECORDS:
                fields[position] = self._pack(value)
        return self._keep(np.frombuffer(_packer(record.__class__)(*fields), np.int64))

    def _keep(self, array: Array) -> int:
        """Keep an array alive for as long as this record, and return its address."""
        self._referenced.append(array)
        return address(array)
