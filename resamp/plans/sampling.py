"""Planning the sampling of an array at points, for ``kernels.sample``."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from resamp.core import dtypes
from resamp.core.arrays import Array
from resamp.core.regions import Region
from resamp.core.spec import SampleSpec
from resamp.kernels.records import words
from resamp.kernels.sample_records import BLOCK_POINTS, ROW_BYTES, Padding, SampleAxis, SampleJob
from resamp.plans.label import raw_bits, votes_for
from resamp.runtime.cache import Variant, kernel
from resamp.runtime.launch import Launch

_LONGEST_SINGLE_AXIS = 1 << 20  # float32 must hold every index, and some times it under reflection
_LEAST_UNITS = 256


def sample_axis(spec: SampleSpec, length: int, held: slice, stride: int) -> SampleAxis:
    if spec.in_voxels:
        shift, span, drop, half = 0, 1, 0, 1.0
        gap = 0 if spec.align_corners else 0.5
        mirrors = (-gap, length - 1 + gap)
    else:
        shift, half, mirrors = 1, 0.5, (-1, 1)
        span, drop = (length - 1, 0) if spec.align_corners else (length, 1)
    scale, centre = span * half, (shift * span - drop) * half
    return SampleAxis(
        length, held.start, held.stop, stride, shift, span, drop, half, scale, centre, *mirrors
    )


def kernel_out_dtype(
    spec: SampleSpec, dtype: dtypes.DType, out_dtype: dtypes.DType
) -> dtypes.DType:
    """What the kernel writes. Any type but the input's is converted from the unrounded sums."""
    if not spec.filter.mixes or out_dtype == dtype:
        return dtype
    return np.dtype(dtypes.real_for(dtype, out_dtype))


def void_value(spec: SampleSpec, dtype: dtypes.DType) -> Array:
    """What a point with no location gives."""
    if spec.padding_mode == "itk":
        return dtypes.convert(np.float64(spec.fill), dtype)
    return (
        np.zeros((), dtype)
        if dtype.kind in "biuOSUV" and not dtypes.is_number(dtype)
        else dtypes.convert(np.float64("nan"), dtype)
    )


def _offsets(shape: Sequence[int], strides: Sequence[int], axes: Sequence[int]) -> Array:
    offsets = np.zeros(1, np.int64)
    for axis in axes:
        offsets = (offsets[:, None] + np.arange(shape[axis]) * strides[axis]).ravel()
    return offsets


def point_step(out: Array, axes: Sequence[int]) -> int | None:
    """The bytes from one output point to the next, if they are evenly spaced and native."""
    long = [axis for axis in axes if out.shape[axis] > 1]
    for outer, inner in itertools.pairwise(long):
        if out.strides[outer] != out.strides[inner] * out.shape[inner]:
            return None
    if not out.dtype.isnative:
        return None
    return out.strides[long[-1]] if long else out.itemsize


class Sampling(NamedTuple):
    """An array's spatial axes, of which ``held`` is in memory. With ``batched``, axis 0 is a batch
    whose items each have their own points; all other axes are sampled alike."""

    spec: SampleSpec
    axes: tuple[int, ...]
    lengths: tuple[int, ...]
    held: Region
    batched: bool = False

    def kernels(self, source: Array, out: Array, given: str) -> tuple[list[Variant], str]:
        """The steps' kernels (locate, blend, and maybe a careful blend), and the weights' type."""
        rank, mode, taps = len(self.axes), self.spec.mode, self.spec.filter.window
        reach = sum(abs(source.strides[axis]) * source.shape[axis] for axis in self.axes)
        offset = "int32" if reach < 2**31 else "int64"
        is_long = max(self.lengths) > _LONGEST_SINGLE_AXIS
        locate: Variant
        if mode == "nearest":
            locate = ("locate.nearest", given, offset, rank, "float64" if is_long else given)
            if source.itemsize in (1, 2, 4, 8):
                return [locate, ("sample.nearest", raw_bits(source.dtype), offset)], given
            return [locate, ("sample.copies", offset)], given
        real = "float64" if mode == "label" else dtypes.real_for(source.dtype, out.dtype)
        coordinate = "float64" if is_long or real == "float64" else given
        locate = ("locate.windows", given, coordinate, real, offset, rank, taps)
        if mode == "label":
            return [locate, ("sample.label", rank, raw_bits(source.dtype), offset)], real
        types = (source.dtype.name, out.dtype.name, real, offset)
        anywhere = ("sample.anywhere", rank, taps, *types)
        x = self.axes[-1]
        if source.strides[x] != source.itemsize or source.shape[x] < taps:
            return [locate, anywhere], real
        if mode == "linear":
            return [
                locate,
                ("sample.pairs", rank, *types) if source.itemsize <= 4 else anywhere,
            ], real
        careful = [] if source.dtype.kind in "iu" else [anywhere]
        return [locate, ("sample.quads", rank, *types), *careful], real

    def launch(self, source: Array, out: Array, points_dtype: dtypes.DType) -> Launch:
        """Its extra argument is the address of contiguous float32 or float64 points."""
        spec, rank, taps = self.spec, len(self.axes), self.spec.filter.window
        kernels, real = self.kernels(source, out, points_dtype.name)
        addresses = [kernel(*name) for name in kernels]
        out_step = point_step(out, self.axes)
        assert out_step is not None
        others = [a for a in range(self.batched, source.ndim) if a not in self.axes]
        planes = _offsets(source.shape, source.strides, others)
        axes = [
            sample_axis(spec, length, part, source.strides[axis])
            for axis, length, part in zip(self.axes, self.lengths, self.held, strict=True)
        ][::-1]
        fills = np.zeros(2, out.dtype)
        fills[1] = void_value(spec, out.dtype)
        points = math.prod(out.shape[axis] for axis in self.axes)
        batch, blocks = len(source) if self.batched else 1, -(-points // BLOCK_POINTS)
        # Each group locates the points again, so a group has at least 32 channels.
        group_channels = max(32, -(-len(planes) * batch * blocks // _LEAST_UNITS))
        job = SampleJob(
            locate=addresses[0],
            blend=addresses[1],
            careful_blend=addresses[-1],
            axes=np.array([words(axis) for axis in axes]),
            rank=rank,
            padding=Padding[spec.padding_mode.upper()],
            mirror_gap=not spec.align_corners,
            steps=np.array(
                [min(tap, a.high - a.low - 1) * a.stride for a in axes for tap in range(taps)]
            ),
            diagonal=sum((taps - 1) * axis.stride for axis in axes[1:]),
            fills=fills.astype(real) if spec.filter.mixes else fills,
            points=points,
            point_size=rank * points_dtype.itemsize,
            blocks=blocks,
            channels=len(planes),
            group_channels=group_channels,
            groups=-(-len(planes) // group_channels),
            planes=planes,
            out_planes=_offsets(out.shape, out.strides, others),
            out_step=out_step,
            batch_stride=source.strides[0],
            out_batch_stride=out.strides[0],
            element_size=out.itemsize,
            blends_vectors=kernels[1][0] not in ("sample.label", "sample.copies"),
            spare_at=(2 + rank * taps + rank) * ROW_BYTES,
            votes=votes_for(source.dtype, 2**rank + 1)
            if spec.mode == "label"
            else votes_for(np.dtype("u1"), 1),
        )
        spare = max(
            2 * ROW_BYTES, 8 * (2**rank + 3 * job.votes.slots) if spec.mode == "label" else 0
        )
        cost = batch * points * (rank + len(planes) * (1 + taps**rank / 2))
        units = batch * job.groups * blocks
        return Launch(
            kernel("sample.units"),
            job,
            units,
            cost,
            job.spare_at + spare,
            source.nbytes + out.nbytes,
        )


def sample_variants(dtype: np.dtype[Any], real: str) -> list[Variant]:
    types = (dtype.name, dtype.name, real, "int32")
    variants: list[Variant] = [
        ("pool.member",),
        ("sample.units",),
        ("sample.nearest", raw_bits(dtype), "int32"),
    ]
    for rank in (2, 3):
        variants += [("sample.anywhere", rank, taps, *types) for taps in (2, 4)]
        variants += [("sample.pairs", rank, *types)] * (dtype.itemsize <= 4)
        variants += [
            ("sample.quads", rank, *types),
            ("sample.label", rank, raw_bits(dtype), "int32"),
        ]
        for given in ("float32", "float64"):
            coordinate = real if real == "float64" else given
            variants += [
                ("locate.windows", given, coordinate, real, "int32", rank, taps) for taps in (2, 4)
            ]
            variants.append(("locate.windows", given, "float64", "float64", "int32", rank, 2))
            variants.append(("locate.nearest", given, "int32", rank, given))
    return variants
