"""Load and store stages: what is done to values as they enter and leave a kernel.

    stored -> load stage -> filter -> store stage -> result

A stage is a list of the operations in ``kernels.values.operations``. With no filter between them,
the two are one ``Converter``.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from resamp.core import dtypes
from resamp.core.arrays import Array
from resamp.core.bindings import cached_by_shape
from resamp.core.dtypes import DType
from resamp.kernels.compiler import cpu
from resamp.kernels.compiler.records import address
from resamp.kernels.values.stage_records import (
    FIRST_NUMBER,
    SATURATED_COUNT,
    SATURATED_LIMIT,
    ConvertJob,
    StageCode,
    convert_lanes,
)
from resamp.plans.pixelwise import PixelFunction
from resamp.plans.saturation import SaturationCounter, finite_range
from resamp.runtime import cache
from resamp.runtime.launch import Launch

_PIXELS_PER_UNIT = 1 << 14  # in a unit of work
# For the cost estimate: the values that pass through one operation in a CPU cycle, in vectors, and
# how many times slower they are one by one.
_VALUES_PER_CYCLE = 8
_SCALAR_SLOWDOWN = 8
# The most samples of a pixel that a filter's kernel takes together, each in a vector of its own.
MAX_FILTER_SAMPLES = 4


class ValueOperation(NamedTuple):
    """One of ``kernels.values.operations``, with its arguments. ``make_operation`` builds it."""

    name: str
    # The type of each number, and the numbers' bytes, each padded to a word of 8.
    elements: tuple[str, ...]
    words: bytes
    options: tuple[tuple[str, Any], ...]


# The operations of a load or a store stage, in the order in which they run.
ValueStage: TypeAlias = tuple[ValueOperation, ...]


def make_operation(name: str, *numbers: ArrayLike, **options: Any) -> ValueOperation:
    """Make the operation of this name. Its numbers are given at run time, its options compiled in.

    A number that is not a NumPy scalar or array is passed as a float64.
    """
    typed = [
        np.asarray(number, None if hasattr(number, "dtype") else np.float64) for number in numbers
    ]
    return ValueOperation(
        name,
        tuple([dtypes.name(number.dtype) for number in typed]),
        b"".join([number.tobytes().ljust(8, b"\0") for number in typed]),
        tuple(options.items()),
    )


def make_saturation_check(dtype: DType, out_dtype: DType) -> ValueOperation:
    """Make the operation that counts the values of ``dtype`` that ``out_dtype`` cannot hold."""
    (low, high), margin = finite_range(out_dtype), 0 if dtype.kind in "iu" else 0.5
    return make_operation("count_saturated", low - margin, high + margin)


def kernel_input_dtype(dtype: DType) -> DType:
    """The dtype in native byte order, but float64 for a long double, which no kernel reads."""
    return np.dtype(np.float64) if dtype.itemsize > 8 else dtypes.native_dtype(dtype)


def element_name(dtype: DType) -> str:
    """The name of the type that kernels read this dtype as."""
    return "uint8" if dtype.kind == "b" else dtypes.name(dtype)


def _encode(stage: ValueStage, first_word: int) -> StageCode:
    """Describe a stage to the compiler, with its numbers in the table from ``first_word`` on."""
    code = []
    for each in stage:
        code.append((each.name, each.elements, first_word, each.options))
        first_word += len(each.elements)
    return tuple(code)


class FilterStages(NamedTuple):
    """The load stage before a filter, and the store stage after it.

    The first reads ``dtype``, and the second writes ``out_dtype``.
    """

    dtype: DType
    out_dtype: DType
    # With no load stage, the samples are summed as they are.
    load: ValueStage
    store: ValueStage
    # How many samples the stages take together, and how many floats stand for them in the filter.
    # If there are several samples, they are the whole of the array's last axis.
    samples: int = 1
    planes: int = 1
    # The pixel that lies outside the input, as those floats.
    padding: tuple[float, ...] = (0.0,)

    @property
    def codes(self) -> tuple[StageCode, StageCode]:
        """The two stages as kernels are compiled for them. Their numbers play no part in it."""
        first_store_word = FIRST_NUMBER + sum(len(each.elements) for each in self.load)
        return _encode(self.load, FIRST_NUMBER), _encode(self.store, first_store_word)

    def without_filter(self) -> Converter:
        """Join the two stages into one conversion, for a job that resamples nothing."""
        axis = -1 if self.samples > 1 else None
        return Converter((*self.load, *self.store), self.out_dtype, axis, self.samples)


class StageTable:
    """The words that one launch of a kernel shares with its stages.

    They hold the operations' numbers, and the count of the values that saturated.
    """

    def __init__(
        self, stages: Sequence[ValueOperation], saturation: SaturationCounter | None
    ) -> None:
        numbers = bytearray(8 * FIRST_NUMBER) + b"".join([each.words for each in stages])
        self.words, self._saturation = np.frombuffer(numbers, np.int64), saturation
        self.address = address(self.words)
        if saturation:
            self.words[SATURATED_LIMIT] = saturation.count_limit

    def report_saturation(self, results: int) -> None:
        """After the launch, pass its count of saturated values on, out of so many results."""
        if self._saturation:
            self._saturation.add(results, int(self.words[SATURATED_COUNT]))


class Converter(PixelFunction):
    """A stage that runs on its own, with no filter. Its kernel takes arrays of any strides."""

    def __init__(
        self,
        stage: ValueStage,
        dtype: DTypeLike,
        axis: int | None = None,
        samples: int = 0,
        saturation: SaturationCounter | None = None,
    ) -> None:
        self.stage, self.dtype, self.axis, self.samples = stage, np.dtype(dtype), axis, samples
        self.saturation = saturation

    def with_saturation(self, saturation: SaturationCounter | None) -> Converter:
        """The same converter, which reports saturated values to this counter."""
        return Converter(self.stage, self.dtype, self.axis, self.samples, saturation)

    def __call__(self, values: Array, out: Array | None = None, threads: int | None = 1) -> Array:
        values = np.asarray(values, kernel_input_dtype(values.dtype))
        shape = self.result_shape(values.shape)
        is_usable = out is not None and out.dtype == self.dtype
        result = out if out is not None and is_usable else dtypes.allocate(shape, self.dtype)
        assert result.shape == shape  # the kernel trusts this
        if result.size:
            variant = _encode(self.stage, FIRST_NUMBER), values.dtype, self.dtype, self.samples
            layout = values.shape, values.strides, result.strides, self.axis
            table = StageTable(self.stage, self.saturation)
            _bind_launch(cpu.target(), *variant, *layout)(values, result, threads, table.address)
            table.report_saturation(result.size)
        if out is None or out is result:
            return result
        out[...] = result
        return out


def _merge_axes(axes: list[tuple[int, int, int]]) -> list[tuple[int, int, int]]:
    """Merge the axes that are contiguous with each other in both arrays.

    An axis is (length, source stride, output stride). The output's fastest comes first.
    """
    merged: list[tuple[int, int, int]] = []
    for length, stride, out_stride in sorted(axes, key=lambda axis: abs(axis[2])):
        if merged:
            inner, *inner_strides = merged[-1]
            if [stride, out_stride] == [inner * each for each in inner_strides]:
                merged[-1] = (inner * length, *merged[-1][1:])
                continue
        merged.append((length, stride, out_stride))
    return merged


@cached_by_shape
def _bind_launch(
    target: cpu.Target,
    code: StageCode,
    dtype: DType,
    out_dtype: DType,
    out_samples: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    out_strides: tuple[int, ...],
    axis: int | None,
) -> Launch:
    """Prepare the convert kernel's launch for arrays of this shape and these strides."""
    axes = list(zip(shape, strides, out_strides, strict=True))
    samples, sample_stride, out_sample_stride = (1, 0, 0) if axis is None else axes.pop(axis)
    merged = _merge_axes([each for each in axes if each[0] > 1])
    (width, pixel_stride, out_pixel_stride), *outer = merged or [(1, 0, 0)]
    out_count = 1 if axis is None else max(out_samples, 1)
    # Vectors need each side, source and output, to be interleaved or planar with no gaps.
    sides = (
        (samples, sample_stride, pixel_stride, dtype.itemsize),
        (out_count, out_sample_stride, out_pixel_stride, out_dtype.itemsize),
    )
    interleaved = tuple(
        count > 1 and (per_sample, per_pixel) == (size, count * size)
        for count, per_sample, per_pixel, size in sides
    )
    planar = [per_pixel == size for _, _, per_pixel, size in sides]
    lanes = convert_lanes(target.lanes("float32"), samples)
    in_vectors = width >= lanes and all(map(operator.or_, interleaved, planar))
    pieces = max(width // _PIXELS_PER_UNIT, 1)
    job = ConvertJob(
        width=width,
        piece_width=_PIXELS_PER_UNIT,
        pieces=pieces,
        outer_axes=len(outer),
        outer=np.array(outer, np.int64),
        in_vectors=in_vectors,
        source_pixel_stride=pixel_stride,
        source_sample_stride=sample_stride,
        out_pixel_stride=out_pixel_stride,
        out_sample_stride=out_sample_stride,
    )
    elements = element_name(dtype), element_name(out_dtype)
    kernel = cache.kernel("convert.rows", code, *elements, samples, interleaved)
    slowdown = 1 if in_vectors else _SCALAR_SLOWDOWN
    cost = math.prod(shape) * slowdown * (1 + len(code)) / _VALUES_PER_CYCLE
    return Launch(kernel, job, pieces * math.prod(length for length, _, _ in outer), cost)
