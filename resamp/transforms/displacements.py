"""Applies one displacement field of a chain to points, by calling ``kernels.sample.displace``."""

import itertools
import math
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from resamp.core.arrays import Array, LazyArray
from resamp.core.regions import Region, region_shape, region_size, whole
from resamp.kernels.compiler.records import PackedRecord, address
from resamp.kernels.sample.displace_records import (
    MAX_FLOAT64_LANES,
    SCRATCH_BYTES,
    DisplaceJob,
    FieldAxis,
)
from resamp.runtime.cache import kernel
from resamp.runtime.launch import Launch
from resamp.transforms.vectors import VectorArray

# The z axis of a 2-D field.
_NO_AXIS = FieldAxis(0.0, 0, 0.0, 0.0, 0.0, -math.inf, math.inf)
# The kernel takes a box as six words: its start and its extent, each x first.
_BOX_WORDS = 6
# How many rows of the field the kernel prefetches ahead of the one that it reads.
_PREFETCH_ROWS = 8


@dataclass(eq=False)
class Displacement:
    """One field of a chain, with the square matrices around it.

    It takes points in the field's indices, adds the interpolated vectors, and maps the results on.
    """

    vectors: VectorArray
    # The taps along each axis: 2 for a field, 1 if the points lie on its voxel centres, and the
    # order + 1 for a B-spline.
    taps: int
    # How far inside its outermost voxel centres the field ends, in voxels.
    margin: float
    # What is added to a point outside the field: 0, or NaN.
    outside: float
    is_inverse: bool
    # For a chain's first field, the map from an output index, the last axis first, to the field's.
    start: Array | None
    # From a stored vector to a step in the field's indices.
    vector_to_index: Array
    # From the field's indices to those of the next field, or of the moving image.
    to_next: Array
    # The kernel call for the whole field, once it is prepared. It holds addresses, so it is not
    # pickled.
    _cached_call: list[tuple[int, PackedRecord, Array]] = field(default_factory=list, init=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Displacement, tuple(getattr(self, each.name) for each in fields(self) if each.init)

    def move(self, buffer: Array, region: Region) -> Array:
        """Displace the region's points in place, in a buffer from ``allocate_points``.

        A chain's first field makes the points itself. For an inverse, return the squared residual
        of each point, in the field's voxels. Otherwise return an empty array.
        """
        count, absent_axes = region_size(region), 3 - len(region)
        residual_words = count + MAX_FLOAT64_LANES if self.is_inverse else 0
        box = np.empty(_BOX_WORDS + residual_words, np.int64)
        if self.start is None:
            box[:_BOX_WORDS] = 0, 0, 0, count, 1, 1
        else:
            firsts = [part.start for part in reversed(region)]
            box[:_BOX_WORDS] = (
                *firsts,
                *[0] * absent_axes,
                *region_shape(region)[::-1],
                *[1] * absent_axes,
            )
        if self.is_in_memory():
            function, job, values = self._whole_field_call()
        else:
            field_region = self._needed_region(buffer[:count], region)
            function, job, values = self._prepare_call(
                self.vectors.read_stored(field_region), field_region
            )
        Launch(function, job.address, 1, 0, SCRATCH_BYTES)(values, buffer, 1, address(box))
        return box[_BOX_WORDS : _BOX_WORDS + count].view(np.float64)

    def is_in_memory(self) -> bool:
        """Whether the whole field is used from memory. An inverse always loads all of it."""
        return self.is_inverse or not isinstance(self.vectors.stored.get(), LazyArray)

    def addresses(self) -> tuple[int, int, int]:
        """Return the addresses of the kernel, its job and the whole field.

        They stay valid for as long as this object lives.
        """
        function, job, values = self._whole_field_call()
        return function, job.address, address(values)

    def _whole_field_call(self) -> tuple[int, PackedRecord, Array]:
        """Return the kernel call for the whole field, which is prepared on first use."""
        # If two threads race here, both use the call that is appended first.
        if not self._cached_call:
            self._cached_call.append(
                self._prepare_call(self.vectors.load(), whole(self.vectors.shape))
            )
        return self._cached_call[0]

    def _needed_region(self, points: Array, region: Region) -> Region:
        """Find the region of the field that holds the taps of all these points."""
        if self.start is not None:
            ends = itertools.product(*((p.start, p.stop - 1) for p in reversed(region)), [1])
            points = np.array(list(ends)) @ self.start.T
        *lengths, rank = self.vectors.shape
        parts = []
        for k, length in enumerate(reversed(lengths)):
            along = np.clip(np.nan_to_num(points[:, k]), 0, length - 1)
            low, high = int(along.min()) - self.taps, int(along.max()) + self.taps + 1
            parts.append(slice(max(low, 0), min(high, length)))
        return (*reversed(parts), slice(0, rank))

    def _prepare_call(self, values: Array, field_region: Region) -> tuple[int, PackedRecord, Array]:
        """Prepare the kernel call for ``values``, which hold this region of the field.

        Return the kernel's address, its job, and the values in a layout that it can read.
        """
        *lengths, rank = self.vectors.shape
        if values.shape[-2] < self.taps:  # The kernel reads all the taps along x at once.
            values = values.repeat(self.taps, axis=-2)
        is_planar = values.strides[-2] == values.itemsize
        if not is_planar and values.strides[-2:] != (rank * values.itemsize, values.itemsize):
            values = np.array(values, order="C")
        run_step = values.strides[-1] if is_planar else self.taps * values.itemsize
        axes = [
            FieldAxis(
                stride=stride,
                tap_step=stride if length >= self.taps else 0,
                low=part.start,
                last_window=max(part.stop - self.taps, part.start),
                end=max(length - self.taps + 1, 0),
                lowest=self.margin,
                highest=length - 1 - self.margin,
            )
            for length, part, stride in zip(lengths, field_region, values.strides, strict=False)
        ]
        x, y, z = [*reversed(axes), _NO_AXIS][:3]
        start, vector_to_index, to_next = map(
            _to_3x4, (self.start, self.vector_to_index, self.to_next)
        )
        lanes = np.arange(MAX_FLOAT64_LANES, dtype=np.float64)
        follows_rows = start[:, 0].tolist() == [1, 0, 0]
        ahead = _PREFETCH_ROWS * int(y.stride) + (self.taps - 1) * z.tap_step
        job = DisplaceJob(
            x,
            y,
            z,
            run_step,
            ahead,
            follows_rows,
            self.outside,
            lanes,
            start,
            vector_to_index,
            to_next,
        )
        variant = rank, values.dtype.name, self.taps, is_planar, self.start is None, self.is_inverse
        return kernel("displace.run", *variant), PackedRecord(job), values


def allocate_points(region: Region) -> Array:
    """Allocate a buffer for a region's points, with spare rows for the kernel's last vector."""
    count = region_size(region)
    buffer = np.empty((count + MAX_FLOAT64_LANES, len(region)))
    buffer[count:] = 0
    return buffer


def _to_3x4(matrix: Array | None) -> Array:
    """Embed a 2-D or 3-D matrix in the 3×4 form that the kernel takes. None gives zeros."""
    padded = np.zeros((3, 4))
    if matrix is not None:
        rank = len(matrix) - 1
        padded[:rank, [*range(rank), 3]] = matrix[:rank]
    return padded
