"""Planning the sampling of an array at points, for ``kernels.sample.sample``."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from resamp.core import dtypes
from resamp.core.arrays import Array
from resamp.core.bindings import cached
from resamp.core.regions import Bounds
from resamp.core.spec import SampleSpec
from resamp.kernels.compiler import cpu
from resamp.kernels.compiler.records import NOTHING, address, words
from resamp.kernels.sample.sample_records import (
    BLOCK_POINTS,
    FIELD_BYTES,
    FIXED_REACH,
    ROW_BYTES,
    SPARE_BYTES,
    TAP_BYTES,
    Padding,
    SampleAxis,
    SampleJob,
    may_spread_nan,
)
from resamp.kernels.values.stage_records import POINTS
from resamp.plans.label import raw_bits, votes_for
from resamp.plans.points import KernelPoints, Ticks
from resamp.plans.saturation import Saturation
from resamp.plans.stages import MOST_SAMPLES_IN_A_FILTER, Stages, StageTable
from resamp.plans.strides import Layout
from resamp.runtime.cache import Variant, kernel
from resamp.runtime.launch import Launch

_LONGEST_SINGLE_AXIS = 1 << 20  # float32 must hold every index, and some times it under reflection
_LEAST_UNITS = 256
_BLOCK_WIDTH = 128  # a block of several rows meets its inputs again while they are in the cache
_BAND_POINTS, _SLAB_LAYERS = 12_288, 32
_ROWS_AHEAD, _LAYERS_AHEAD = 8, 3.3  # of the source, that are asked for before they are needed
_CACHED_BYTES = 1 << 19
_DOUBLE = np.dtype(np.float64)


def sample_axis(
    spec: SampleSpec,
    length: int,
    held: slice,
    stride: int,
    spline: tuple[bool, int] = (False, 0),
    widest: float = 1,
) -> SampleAxis:
    if spec.in_voxels:
        shift, span, drop, half = 0, 1, 0, 1.0
        gap = 0 if spec.align_corners else 0.5
        mirrors = (-gap, length - 1 + gap)
    else:
        shift, half, mirrors = 1, 0.5, (-1, 1)
        span, drop = (length - 1, 0) if spec.align_corners else (length, 1)
    scale, centre = span * half, (shift * span - drop) * half
    return SampleAxis(
        length,
        held.start,
        held.stop,
        stride,
        shift,
        span,
        drop,
        half,
        scale,
        centre,
        *mirrors,
        *spline,
        widest,
    )


def kernel_out_dtype(
    spec: SampleSpec, dtype: dtypes.DType, out_dtype: dtypes.DType
) -> dtypes.DType:
    """What the kernel writes. Any type but the input's is converted from the unrounded sums."""
    if not spec.filter.mixes or out_dtype == dtype:
        return dtype
    return np.dtype(dtypes.real_for(dtype, out_dtype))


def _fills(spec: SampleSpec, dtype: dtypes.DType) -> Array:
    """The padding's value, and what a point with no location gives."""
    fills = np.zeros(2, dtype)
    if spec.fill or dtype.kind == "f":
        fills[:] = dtypes.convert_number(spec.fill, dtype)
    if spec.padding_mode not in ("itk", "fill"):
        if dtype.kind in "fc" or dtypes.name(dtype) == "bfloat16":
            fills[1] = math.nan
        elif dtype.kind in "mM":
            fills[1] = "NaT"
    return fills


def _offsets(shape: Sequence[int], strides: Sequence[int], axes: Sequence[int]) -> Array:
    steps = [np.arange(shape[axis]) * strides[axis] for axis in axes]
    return functools.reduce(np.add.outer, steps).ravel() if steps else NOTHING


def _evenly(count: int, most: int) -> tuple[int, int]:
    """The number and the length of even parts that hold so many."""
    parts = -(-count // most)
    return parts, -(-count // parts)


def point_step(out: Array | Layout, axes: Sequence[int]) -> int | None:
    """The bytes from one output point to the next, if they are evenly spaced and native."""
    long = [axis for axis in axes if out.shape[axis] > 1]
    for outer, inner in itertools.pairwise(long):
        if out.strides[outer] != out.strides[inner] * out.shape[inner]:
            return None
    if not out.dtype.isnative:
        return None
    return out.strides[long[-1]] if long else out.itemsize


class Sampling(NamedTuple):
    """An array's spatial axes, of which ``held`` is in memory, and how they are sampled.

    With ``batched``, axis 0 is a batch whose items each have their own points; all other axes are
    sampled alike. The filter may be widened along each axis, up to ``widths`` times. ``splines``
    says for each axis whether it holds a spline's coefficients, and how far beyond its ends.
    """

    spec: SampleSpec
    axes: tuple[int, ...]
    lengths: tuple[int, ...]
    held: Bounds
    batched: bool = False
    widths: tuple[float, ...] = ()
    splines: tuple[tuple[bool, int], ...] = ()
    stages: Stages | None = None
    # The type of the sums between the stages.
    real: str = ""

    def run(
        self,
        source: Array,
        points: KernelPoints,
        out: Array,
        threads: int | None,
        rounded_to: dtypes.DType | None = None,
        saturation: Saturation | None = None,
    ) -> None:
        """Launch the sampling kernel. Points that it makes are rounded to the given type."""
        array = points.array
        if self.widths and points.form == "listed" and self.widest > 1:
            array = array.astype(np.float64, copy=False)
        layouts = source.shape, source.strides, source.dtype, out.shape, out.strides, out.dtype
        dtype = _DOUBLE if points.form == "fields" else array.dtype
        given = points.form, rounded_to or dtype, points.ticks, points.field_count
        launch = _bind_launch(self, layouts, given)
        if self.stages is None:
            return launch(source, out, threads, address(array))
        table = StageTable((*self.stages.load, *self.stages.store), saturation)
        table.words[POINTS] = address(array)
        launch(source, out, threads, table.address)
        table.report(out.size)

    @property
    def widest(self) -> float:
        return max(self.widths, default=1)


@cached
def _bind_launch(sampling: Sampling, layouts: tuple[Any, ...], points: tuple[Any, ...]) -> Launch:
    launcher = _Launcher(sampling, *points)
    return launcher.launch(Layout(*layouts[:3]), Layout(*layouts[3:]))


class _Launcher:
    """Chooses the kernels for one layout of the arrays, and describes the job to them."""

    def __init__(
        self, sampling: Sampling, form: str, dtype: dtypes.DType, ticks: Ticks | None, fields: int
    ) -> None:
        self.spec, self.axes, self.lengths = sampling.spec, sampling.axes, sampling.lengths
        self.held, self.batched = sampling.held, sampling.batched
        self.widths, self.widest, self.splines = sampling.widths, sampling.widest, sampling.splines
        self.form, self.points_dtype, self.fields = form, dtype, fields
        self.stages, self.real = sampling.stages, sampling.real
        self.ticks = ticks.values() if ticks else []

    def _has_room(self, source: Layout) -> bool:
        """Whether a window's rows can be read eight bytes at a time without leaving the array."""
        if len(self.axes) not in (2, 3):
            return False
        y, x = self.axes[-2:]
        fits = min(source.shape[x], source.shape[y]) >= self.spec.filter.window
        return fits and source.strides[y] >= 8

    def _channel_axis(self, source: Layout, out: Layout) -> int | None:
        """The axis whose elements lie side by side in both arrays, if kernels can take them so."""
        if self.stages and self.stages.samples > 1:
            assert (source.strides[-1], out.strides[-1]) == (source.itemsize, out.itemsize)
            return source.ndim - 1
        for axis in range(self.batched, source.ndim):
            channels = source.shape[axis]
            if axis in self.axes or channels < 2:
                continue
            if (source.strides[axis], out.strides[axis]) != (source.itemsize, out.itemsize):
                continue
            if self.spec.mode == "nearest" or self._sums_together(source, channels):
                return axis
        return None

    def _sums_together(self, source: Layout, channels: int) -> bool:
        """Whether these are a picture's few channels, with no gap between its pixels."""
        is_picture = len(self.axes) == 2 and channels <= MOST_SAMPLES_IN_A_FILTER
        is_packed = source.strides[self.axes[-1]] == channels * source.itemsize
        return self.spec.filter.mixes and is_picture and is_packed and self._has_room(source)

    def _point_values(self, channels: int) -> tuple[Any, ...]:
        """The fields of ``kernels.sample.window_stages.PointValues``."""
        if self.stages is None:
            return (channels,)
        return channels, *self.stages.codes, self.stages.samples, self.stages.planes

    def _fills_as_sums(self, out: Layout, channels: int, real: str) -> Array:
        """``_fills`` for a filter that mixes: a vector for each plane, up to a power of two."""
        if self.stages is None:
            planes = _fills(self.spec, out.dtype)[:, None].repeat(channels, axis=1)
        else:
            padding = self.stages.padding * (channels // self.stages.samples)
            has_location = self.spec.padding_mode in ("itk", "fill")
            planes = np.array(
                [padding, padding if has_location else [math.nan] * len(padding)], real
            )
        padded = np.zeros((2, 1 << (planes.shape[1] - 1).bit_length()), real)
        padded[:, : planes.shape[1]] = planes
        return padded.repeat(cpu.target().lanes("float32"), axis=1)

    def kernels(
        self, source: Layout, out: Layout, given: str, channels: int
    ) -> tuple[list[Variant], str]:
        """The steps' kernels (locate, blend, and maybe a careful blend), and the weights' type."""
        rank, mode, taps = len(self.axes), self.spec.mode, self.spec.filter.window
        reach = sum(abs(source.strides[axis]) * source.shape[axis] for axis in self.axes)
        offset = "int32" if reach < 2**31 else "int64"
        is_long = max(self.lengths) > _LONGEST_SINGLE_AXIS
        way = "mapped" if self.form == "mapped" else "listed"
        if self.form == "flow":
            way, given = f"flow of {given}", "float64"
        locate: Variant
        if mode == "nearest":
            is_plain = self.spec.in_voxels and (given, self.spec.padding_mode) == (
                "float64",
                "fill",
            )
            exact = "float64" if is_long else given
            locate = ("locate.nearest", way, given, offset, rank, exact, is_plain)
            size = source.itemsize * channels
            if size in (1, 2, 4, 8):
                return [locate, ("sample.nearest", f"uint{8 * size}", offset)], given
            return [locate, ("sample.copies", offset, min(1 << size.bit_length() - 1, 16))], given
        real = (
            "float64" if mode == "label" else self.real or dtypes.real_for(source.dtype, out.dtype)
        )
        coordinate = "float64" if is_long or real == "float64" else given
        types = (dtypes.name(source.dtype), dtypes.name(out.dtype), real, offset)
        values = self._point_values(channels)
        if self.widest > 1:
            coordinate = "float64" if is_long else real
            locate = ("widened.locate", way, coordinate, real, offset, rank, taps)
            if mode == "label":
                return [locate, ("widened.labels", rank, raw_bits(source.dtype), offset)], real
            return [locate, ("widened.blend", rank, values, *types)], real
        longest = max(self.lengths) + max((rim for _, rim in self.splines), default=0)
        if self.spec.in_voxels and (given, real) == ("float64", "float32"):
            coordinate = "fixed" if longest < FIXED_REACH - 4 else coordinate
        locate = ("locate.windows", way, given, coordinate, real, offset, rank, taps)
        x = self.axes[-1]
        in_runs = source.strides[x] == channels * source.itemsize and source.shape[x] >= taps
        in_words = in_runs and source.itemsize <= 4 and self._has_room(source)
        if mode == "label":
            return [
                locate,
                ("sample_labels.voted", rank, raw_bits(source.dtype), offset, in_words),
            ], real
        anywhere = ("sample.anywhere", rank, taps, in_runs, values, *types)
        if self.stages and self.stages.load:
            return [locate, anywhere], real
        if channels == 1 and taps > 2 and in_runs:
            careful = may_spread_nan(
                types[0], types[1], self.stages.codes[1] if self.stages else ()
            )
            return [
                locate,
                ("sample.quads", rank, taps, values, *types),
                *[anywhere] * careful,
            ], real
        is_unrolled = taps == 2 or (rank, taps) == (2, 4)
        if in_words and is_unrolled and real == "float32" and not types[0].endswith("float16"):
            return [locate, ("sample.pixels", rank, taps, values, *types)], real
        return [locate, anywhere], real

    def _block(self, width: int) -> tuple[int, int]:
        """The columns and rows of outputs that are located at a time."""
        lanes = cpu.target().lanes("float32")
        if self.widest > 1:
            return lanes, 1
        if not self.ticks:
            return BLOCK_POINTS, 1
        across = -(-width // _BLOCK_WIDTH)
        columns = -(-width // (across * lanes)) * lanes
        return columns, BLOCK_POINTS // columns

    def launch(self, source: Layout, out: Layout) -> Launch:
        """Its extra argument is the address of the points' array."""
        points_dtype = self.points_dtype
        spec, rank, taps = self.spec, len(self.axes), self.spec.filter.window
        inner = self._channel_axis(source, out)
        channels = 1 if inner is None else source.shape[inner]
        kernels, real = self.kernels(source, out, dtypes.name(points_dtype), channels)
        addresses = [kernel(*name) for name in kernels]
        others = [a for a in range(self.batched, source.ndim) if a not in (*self.axes, inner)]
        planes = _offsets(source.shape, source.strides, others)
        axes = [
            sample_axis(spec, length, slice(*part), source.strides[axis], spline, widest)
            for axis, length, part, spline, widest in zip(
                self.axes,
                self.lengths,
                self.held,
                self.splines or [(False, 0)] * rank,
                self.widths or [1] * rank,
                strict=True,
            )
        ][::-1]
        points = math.prod(out.shape[axis] for axis in self.axes)
        if self.ticks:
            width, height, depth = (*(out.shape[axis] for axis in self.axes[::-1]), 1)[:3]
            out_steps = (*(out.strides[axis] for axis in self.axes[::-1]), 0)
            x, *slower = self.ticks[::-1]
            ticks = np.concatenate([x, x[-1:].repeat(16), *slower])  # x fills its last vector
            tick = slower[-1][:2][-1] - slower[-1][0]
            ahead, lead = 0, tick * (_LAYERS_AHEAD + taps // 2 - 1 if rank == 3 else _ROWS_AHEAD)
        else:
            out_step = point_step(out, self.axes)
            assert out_step is not None
            width, height, depth, out_steps, ticks = points, 1, 1, (out_step, 0, 0), NOTHING
        if self.form in ("listed", "flow"):
            diagonal = sum((taps - 1) * axis.stride for axis in axes[1:])
            ahead, lead = diagonal + _ROWS_AHEAD * axes[:2][-1].stride, 0
        block_width, block_height = self._block(width)
        across, down = -(-width // block_width), -(-height // block_height)
        bands, band_blocks = _evenly(down, max(_BAND_POINTS // (width * block_height), 4))
        slabs, slab_layers = _evenly(depth, _SLAB_LAYERS)
        blocks = across * bands * band_blocks * slabs * slab_layers
        batch = source.shape[0] if self.batched else 1
        # Each group locates the points again, so a group has at least 32 channels.
        group_channels = max(32, -(-len(planes) * batch * blocks // _LEAST_UNITS))
        if spec.filter.mixes:
            fills = self._fills_as_sums(out, channels, real)
        else:
            fills = _fills(spec, out.dtype).repeat(channels)
        most_taps = math.ceil(taps * self.widest)
        window = most_taps**rank + 1
        most_labels = min(window, math.prod(self.lengths) + 1)
        label_dtype = source.dtype if spec.mode == "label" else np.dtype("u1")
        votes = votes_for(label_dtype, most_labels, spec.missing_label)
        if self.widest > 1:
            tables = (1 + (rank + 1) * most_taps) * TAP_BYTES + 24 * votes.slots
        else:
            tables = (window if spec.mode == "label" else 2) * TAP_BYTES
        spare_at = (4 + rank * taps) * ROW_BYTES
        job = SampleJob(
            locate=addresses[0],
            blend=addresses[1],
            careful_blend=addresses[-1],
            axes=words(*axes),
            rank=rank,
            padding=Padding[spec.padding_mode.upper()],
            mirror_gap=spec.padding_mode == "reflection" and not spec.align_corners,
            steps=np.array(
                [min(tap, a.high - a.low - 1) * a.stride for a in axes for tap in range(taps)]
            ),
            ahead=ahead,
            is_cached=source.nbytes <= _CACHED_BYTES,
            lead=lead,
            fills=fills,
            has_stages=self.stages is not None,
            points_size=8 * (rank + 1) ** 2
            if self.form in ("mapped", "fields")
            else points * rank * points_dtype.itemsize,
            ticks=ticks,
            row_ticks=width + 16,
            width=width,
            height=height,
            depth=depth,
            block_width=block_width,
            block_height=block_height,
            blocks_across=across,
            band_blocks=band_blocks,
            bands=bands,
            slab_layers=slab_layers,
            slabs=slabs,
            channels=len(planes),
            group_channels=group_channels,
            groups=-(-len(planes) // group_channels),
            planes=planes,
            out_planes=_offsets(out.shape, out.strides, others),
            out_step=out_steps[0],
            out_row_step=out_steps[1],
            out_layer_step=out_steps[2],
            out_ahead=block_height * out_steps[1] or block_width * out_steps[0],
            batch_stride=source.strides[0],
            out_batch_stride=out.strides[0],
            element_size=out.itemsize * channels,
            blends_vectors=kernels[1][0] not in ("widened.labels", "sample.copies"),
            spare_at=spare_at,
            votes=votes,
            most_taps=most_taps,
            fields=self.fields,
            fields_at=(spare_at + SPARE_BYTES + tables + 63) & -64,
        )
        return Launch(
            kernel("sample.units"),
            job,
            batch * job.groups * blocks,
            batch * points * (rank + 20 * self.fields + len(planes) * channels * (1 + window / 2)),
            job.fields_at + FIELD_BYTES * bool(self.fields),
            source.nbytes + out.nbytes,
        )


def sample_variants(dtype: np.dtype[Any], real: str) -> list[Variant]:
    types, bits = (dtype.name, dtype.name, real, "int32"), raw_bits(dtype)
    variants: list[Variant] = [("pool.member",), ("sample.units",), ("prefilter.strips", real)]
    variants += [("sample.nearest", f"uint{8 << k}", "int32") for k in range(4)]
    variants += [("sample.copies", "int32", size) for size in (2, 4, 8, 16)]
    is_in_words = real == "float32" and not dtype.name.endswith("float16")
    for channels in ((2,), (3,), (4,)):
        variants += [("sample.pixels", 2, taps, channels, *types) for taps in (2, 4) if is_in_words]
        variants += [("sample.anywhere", 2, 6, True, channels, *types)]
        variants += [("widened.blend", 2, channels, *types)]
    for rank in (2, 3):
        for taps, in_runs in itertools.product((2, 4, 6), (False, True)):
            variants.append(("sample.anywhere", rank, taps, in_runs, (1,), *types))
        spline = (real, dtype.name, real, "int32")
        variants += [("sample.pixels", rank, 2, (1,), *types)] * is_in_words
        variants += [
            *(("sample.quads", rank, taps, (1,), *types) for taps in (4, 6)),
            ("sample.quads", rank, 4, (1,), *spline),
            *(("sample.anywhere", rank, 4, in_runs, (1,), *spline) for in_runs in (False, True)),
            ("sample_labels.voted", rank, bits, "int32", False),
            ("sample_labels.voted", rank, bits, "int32", dtype.itemsize <= 4),
            ("widened.blend", rank, (1,), *types),
            ("widened.labels", rank, bits, "int32"),
        ]
        filters = (real, 2), (real, 4), (real, 6), ("float64", 2)
        for way, (sums, taps) in itertools.product(("listed", "mapped"), filters):
            variants.append(("widened.locate", way, sums, sums, "int32", rank, taps))
            if sums == "float32":
                variants.append(
                    ("locate.windows", way, "float64", "fixed", sums, "int32", rank, taps)
                )
        for way, given in itertools.product(("listed", "mapped"), ("float32", "float64")):
            for sums, taps in filters:
                coordinate = sums if sums == "float64" else given
                variants.append(
                    ("locate.windows", way, given, coordinate, sums, "int32", rank, taps)
                )
            variants += [
                ("locate.nearest", way, given, "int32", rank, given, is_plain)
                for is_plain in (False, given == "float64")
            ]
        for way in ("flow of float32", "flow of float64"):
            variants.append(("locate.nearest", way, "float64", "int32", rank, "float64", False))
            for sums, taps in filters:
                coordinate = sums if sums == "float64" else "fixed"
                variants.append(
                    ("locate.windows", way, "float64", coordinate, sums, "int32", rank, taps)
                )
    return variants
