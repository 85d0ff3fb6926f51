"""The last step of a job: normalising each channel, and putting the axes in their order."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from resamp.core import dtypes
from resamp.core.arrays import Array
from resamp.core.bindings import cached_by_shape
from resamp.core.plan import Plan
from resamp.core.regions import Region, region_shape
from resamp.kernels.compiler import cpu
from resamp.kernels.compiler.records import address
from resamp.kernels.values.store_records import StoreJob
from resamp.runtime.cache import kernel
from resamp.runtime.launch import Launch

_MAX_GROUP_CHANNELS = 4  # interleaved channels that the kernel takes in one vector
_SCALAR_CYCLES_PER_VALUE = 8  # for the cost estimate; in vectors a value takes one CPU cycle
# The kernel may multiply by reciprocals if white, std and any mean but 0 lie between these in
# magnitude. Then no product overflows, or is so small that it loses digits.
_MIN_MAGNITUDE, _MAX_MAGNITUDE = 1e-9, 1e9


class StoreKernel:
    """Computes (source ÷ white − mean) ÷ std for each channel, between arrays of any strides.

    With no ``mean`` it only copies.
    """

    def __init__(
        self,
        dtype: DTypeLike,
        out_dtype: DTypeLike,
        white: float = 1.0,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
    ) -> None:
        self.dtype, self.out_dtype = np.dtype(dtype), np.dtype(out_dtype)
        self.white, self.mean, self.std = white, mean, std
        if self.mean is not None:
            element = np.dtype(np.uint8) if self.dtype.kind == "b" else self.dtype
            sum_type = dtypes.accumulator_type(element, self.out_dtype)
            self._types = element.name, self.out_dtype.name, sum_type
        else:
            bits = f"uint{8 * self.dtype.itemsize}"
            self._types = bits, bits, ""
        magnitudes = np.abs([white, *filter(None, mean or ()), *(std or ())])
        is_in_safe_range = (
            mean is not None
            and magnitudes.min() > _MIN_MAGNITUDE
            and magnitudes.max() < _MAX_MAGNITUDE
        )
        self._may_multiply = bool(is_in_safe_range and self.dtype.kind in "biu")
        self._tables: dict[tuple[int, ...], Array] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return StoreKernel, (self.dtype, self.out_dtype, self.white, self.mean, self.std)

    def __call__(
        self,
        source: Array,
        out: Array,
        axis: int | None,
        first_channel: int = 0,
        threads: int | None = 1,
    ) -> None:
        """Write ``source`` into ``out``, which has the same shape.

        ``axis`` holds the channels, of which the first has the number ``first_channel``.
        """
        assert source.shape == out.shape  # the kernel trusts these
        assert source.dtype == self.dtype and out.dtype == self.out_dtype
        if self.dtype.kind == "b" and self.mean is not None:  # Pillow stores True as 255
            source = source.astype(np.uint8)
        layout = source.shape, source.strides, out.strides, axis
        launch, group, lanes, outer = _bind_launch(
            cpu.target(), self._types, self._may_multiply, *layout
        )
        if launch is None or self.dtype.hasobject:
            out[...] = source
            return
        table_address = 0
        if self.mean is not None:
            count = 1 if axis is None else source.shape[axis]
            assert first_channel + count <= len(self.mean)
            table_address = address(self._table(first_channel, count, group, lanes))
        for index in _outer_indices(source.shape, outer) if outer else (...,):
            launch(source[index], out[index], threads, table_address)

    def _table(self, first: int, count: int, group: int, lanes: int) -> Array:
        """The kernel's table of white, 1 / white, mean, std and 1 / std, repeated for each lane."""
        if (table := self._tables.get(key := (first, count, group, lanes))) is None:
            whites = [self.white] * len(self.mean or ())
            white, mean, std = np.array([whites, self.mean, self.std], self._types[2])
            with np.errstate(over="ignore"):
                rows = np.array([white, 1 / white, mean, std, 1 / std])
            groups = rows[:, first : first + count].reshape(len(rows), -1, 1, group)
            table = self._tables.setdefault(key, groups.repeat(lanes, axis=2))
        return table


def _outer_indices(
    shape: tuple[int, ...], outer: tuple[int, ...]
) -> Iterator[tuple[int | slice, ...]]:
    """Yield an index into the array for each position along the outer axes."""
    for position in np.ndindex(*(shape[axis] for axis in outer)):
        picked = dict(zip(outer, position, strict=True))
        yield tuple(picked.get(axis, slice(None)) for axis in range(len(shape)))


class _StoreLaunch(NamedTuple):
    """The store kernel's launch for one memory layout, and what its caller needs to know of it."""

    launch: Launch | None  # None for a copy that NumPy makes just as well
    group: int  # the channels in a vector
    lanes: int  # the pixels in a vector
    outer_axes: tuple[int, ...]  # which the caller loops over


@cached_by_shape
def _bind_launch(
    target: cpu.Target,
    types: tuple[str, str, str],
    may_multiply: bool,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    out_strides: tuple[int, ...],
    axis: int | None,
) -> _StoreLaunch:
    """Prepare the store kernel's launch for arrays of this shape and these strides.

    ``types`` names those of the source, the output and the arithmetic; the last is empty for a
    copy.
    """
    others = [k for k, length in enumerate(shape) if k != axis and length != 1]
    row, pixel = [None, None, *others][-2:]
    height, width, channels = (1 if k is None else shape[k] for k in (row, pixel, axis))
    source_steps, out_steps = (
        [0 if k is None else array_strides[k] for k in (row, pixel, axis)]
        for array_strides in (strides, out_strides)
    )
    element, out_element, sum_type = types
    # Stripping the letters of "uint16" or "bfloat16" leaves its number of bits.
    size, out_size = (int(name.lstrip("abfilnotu")) // 8 for name in (element, out_element))
    fits_a_group = 1 < channels <= _MAX_GROUP_CHANNELS
    is_interleaved = fits_a_group and source_steps[1:] == [channels * size, size]
    deinterleaves = is_interleaved and out_steps[1] == out_size
    keeps_order = is_interleaved and out_steps[1:] == [channels * out_size, out_size]
    if not (sum_type or (deinterleaves and size in (1, 2, 4, 8))) or 0 in shape:
        return _StoreLaunch(None, 1, 1, ())
    group = channels if deinterleaves or keeps_order else 1
    lanes = target.lanes(sum_type or "float32")
    in_vectors = width >= lanes and (
        group > 1 or (source_steps[1], out_steps[1]) == (size, out_size)
    )
    job = StoreJob(width, channels, in_vectors, *source_steps, *out_steps)
    cost = math.prod((height, width, channels)) * (1 if in_vectors else _SCALAR_CYCLES_PER_VALUE)
    rows_kernel = kernel(
        "store.rows", *types, group, deinterleaves, may_multiply and target.has("fma")
    )
    launch = Launch(rows_kernel, job, height, cost)
    return _StoreLaunch(launch, group, lanes, tuple(others[:-2]))


class NormalisePlan(Plan):
    """Normalises with a mean and a std for each channel along ``axis``."""

    writes_any_strides = True

    def __init__(self, shape: tuple[int, ...], store: StoreKernel, axis: int | None) -> None:
        self.in_shape = self.out_shape = shape
        self.store, self.axis, self.out_dtype = store, axis, store.out_dtype

    def source_region(self, region: Region) -> Region:
        return region

    def run(
        self, source: Array, region: Region, out: Array | None = None, threads: int | None = None
    ) -> Array:
        out = dtypes.allocate(source.shape, self.out_dtype) if out is None else out
        first = 0 if self.axis is None else region[self.axis].start
        self.store(source, out, self.axis, first, threads)
        return out


class LayoutPlan(Plan):
    """Copies the values into another order of the axes.

    ``order`` has the input's axis for each of the output's, or None for a new one. New axes, and
    those that are left out, have length 1. ``axis`` is the input's axis of channels.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        store: StoreKernel,
        axis: int | None,
        order: Sequence[int | None],
    ) -> None:
        self.in_shape, self.store, self.axis, self.order = shape, store, axis, tuple(order)
        self.out_shape = tuple([1 if k is None else shape[k] for k in order])
        self.out_dtype = store.out_dtype
        # For each of the input's axes, the output's.
        self._out_axes = [self.order.index(k) if k in order else None for k in range(len(shape))]
        self._drop_new_axes = tuple(0 if k is None else slice(None) for k in order)
        kept = [k for k in order if k is not None]
        self._inverse_order = sorted(range(len(kept)), key=kept.__getitem__)
        self._restore_dropped_axes = tuple(
            None if k is None else slice(None) for k in self._out_axes
        )

    def source_region(self, region: Region) -> Region:
        return tuple([slice(0, 1) if place is None else region[place] for place in self._out_axes])

    def lends_output_to(self, previous: Plan) -> bool:
        return previous.writes_any_strides

    def prepare_output(self, out: Array, region: Region) -> Array:
        return out[self._drop_new_axes].transpose(self._inverse_order)[self._restore_dropped_axes]

    def run(
        self, source: Array, region: Region, out: Array | None = None, threads: int | None = None
    ) -> Array:
        out = dtypes.allocate(region_shape(region), self.out_dtype) if out is None else out
        self.store(source, self.prepare_output(out, region), self.axis, 0, threads)
        return out
