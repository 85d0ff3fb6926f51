"""Resampling an array through a chain of grid changes, in one interpolation.

The values are plain numbers: alpha, no-data and the like get no special treatment. Within the
input's outer edges the border is repeated. Beyond them, and where the chain pads, the result is the
fill, which is not blended.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from resamp.core import dtypes
from resamp.core.arguments import check_choice
from resamp.core.arrays import Array, Data, LazyArray
from resamp.core.coordinates import untouched_map
from resamp.core.filters import FILTERS, SAMPLING_MODES
from resamp.core.grid_changes import AxisLine, GridChain, extract_submatrix, in_lowest_terms
from resamp.core.plan import PlannedArray
from resamp.core.regions import Region, whole
from resamp.core.spec import AxisMap, ResizeSpec, SampleSpec
from resamp.plans import views
from resamp.plans.argmax import ArgmaxPlan, label_for_outside
from resamp.plans.points import MatrixPoints, Points
from resamp.plans.resize import ResizePlan, bind_resizer
from resamp.plans.resize_grid import ResizeGrid
from resamp.plans.warp import channel_axis_for, plan_warp

_FAR_AWAY = 1e30  # a coordinate that lies outside any input


class ChainResampling(NamedTuple):
    """The options for resampling an array along a chain."""

    # The array's spatial axes by their letters, in array order.
    axes: Mapping[str, int]
    mode: str = "linear"
    fill: float | tuple[float, ...] = 0
    # The axis of class scores, which become a label map. The fill is then a label.
    argmax: int | None = None


def resample_along_chain(
    data: Data, chain: GridChain, options: ChainResampling, threads: int | None
) -> Data:
    """Resample the data from the chain's first grid onto its last. The result is lazy.

    A chain that moves each axis on its own becomes a resize, and any other becomes a warp. Only the
    window that is not padding is interpolated; the fill is put around it afterwards.
    """
    axes, dtype = options.axes, data.dtype
    lengths, unpadded = chain.grids[-1], chain.window()
    sizes = {letter: lengths.get(letter, 1) for letter in axes}
    window = {letter: unpadded.get(letter, range(1)) for letter in axes}
    if not all(window.values()):  # All is padding: compute one pixel, just outside the output.
        window = {letter: range(-1, 0) for letter in axes}
    out_dtype, fill = dtype, options.fill
    if options.argmax is not None:
        out_dtype = (
            np.dtype(dtypes.accumulator_type(dtype)) if FILTERS[options.mode].is_blending else dtype
        )
        label, fill = label_for_outside(fill), math.nan
    antialias = chain.antialias and options.mode != "nearest"
    if (lines := chain.lines()) is not None:
        spec = ResizeSpec(mode=options.mode, antialias=antialias)
        data = _resize_along_lines(data, axes, lines, window, spec, out_dtype, threads)
    else:
        if options.argmax is not None and not dtypes.is_float(
            out_dtype
        ):  # The fill, NaN, needs floats.
            out_dtype = np.dtype(dtypes.accumulator_type(dtype))
            data = views.map_values(data, out_dtype.type, out_dtype)
        sample_spec = SampleSpec(
            check_choice("mode", options.mode, SAMPLING_MODES), in_voxels=True, fill=fill
        )
        points = MatrixPoints(
            _window_matrix(chain, window), [*map(len, window.values())], antialias
        )
        plan = plan_warp(
            data.shape,
            data.dtype,
            [*axes.values()],
            points,
            with_unblended_fill(sample_spec),
            out_dtype,
        )
        data = PlannedArray(data, plan, threads)
    if options.argmax is not None:
        data = PlannedArray(
            data, ArgmaxPlan(data.shape, data.dtype, options.argmax, label), threads
        )
        axes = {
            letter: axis - 1 if axis > options.argmax else axis for letter, axis in axes.items()
        }
        fill = label
    if all(part == range(sizes[letter]) for letter, part in window.items()):
        return data
    region = list(whole(data.shape))
    for letter, part in window.items():
        region[axes[letter]] = slice(-part.start, sizes[letter] - part.start)
    return views.crop_or_pad(data, tuple(region), _fill_pixel(fill, data, axes))


class _PointsArray(LazyArray):
    """A warp's points as a lazy float64 array of shape (*spatial, rank)."""

    def __init__(self, points: Points) -> None:
        self.points, self.dtype = points, np.dtype(np.float64)
        self.shape = (*points.shape, len(points.shape))

    def read(self, region: Region) -> Array:
        return self.points.block(region[:-1])[..., region[-1]].astype(np.float64, copy=False)


def resample_points_along_chain(points: Points, chain: GridChain, letters: str) -> Data:
    """Interpolate a warp's points onto the chain's last grid, without antialiasing.

    ``letters`` name the spatial axes, in array order.
    """
    axes = {letter: axis for axis, letter in enumerate(letters)}
    unfiltered = chain._replace(
        changes=tuple(each._replace(antialias=False) for each in chain.changes)
    )
    return resample_along_chain(
        _PointsArray(points), unfiltered, ChainResampling(axes, fill=_FAR_AWAY), 1
    )


def with_unblended_fill(spec: SampleSpec) -> SampleSpec:
    """The spec, with a padding mode that never blends the fill into the border.

    The border is repeated up to the input's outer edges, and the fill begins beyond them.
    """
    return spec._replace(padding_mode="fill" if spec.mode == "nearest" else "itk")


def _window_matrix(chain: GridChain, window: Mapping[str, range]) -> Array:
    """The chain's matrix, for output indices that count from the window's first pixel."""
    matrix = extract_submatrix(chain.matrix(), "".join(window))
    if any(starts := [part.start for part in window.values()][::-1]):
        matrix[:, -1] += matrix[:, :-1] @ starts
    return matrix


def _resize_along_lines(
    data: Data,
    axes: Mapping[str, int],
    lines: Mapping[str, AxisLine],
    window: Mapping[str, range],
    spec: ResizeSpec,
    dtype: dtypes.DType,
    threads: int | None,
) -> Data:
    """Resample along a chain that has no matrix: transpose the axes, then resize each."""
    axis_lines = {letter: lines.get(letter) or AxisLine(letter) for letter in axes}
    order = list(range(data.ndim))
    for letter, line in axis_lines.items():
        order[axes[letter]] = axes[line.source]
    data = views.transpose(data, order)
    maps = [untouched_map(length) for length in data.shape]
    for letter, line in axis_lines.items():
        axis = axes[letter]
        maps[axis] = _axis_map(line, data.shape[axis], window[letter], spec.mode)
    plan = ResizePlan(bind_resizer(spec, data.dtype, dtype), ResizeGrid.from_maps(maps))
    return PlannedArray(data, plan, threads)


def _axis_map(line: AxisLine, length: int, outputs: range, mode: str) -> AxisMap:
    """The resize's coordinate map for these outputs along one axis of a chain."""
    line = line._replace(first=line.first + outputs.start * line.step)
    _, first, step, denominator = in_lowest_terms(line)
    if (first, step, denominator, len(outputs)) == (0, 1, 1, length):
        return untouched_map(length)
    if mode == "nearest" and step < 0:
        # A mirrored axis breaks its ties as it would after a flip: towards the input's end.
        first, step, denominator = 4 * first + 1, 4 * step, 4 * denominator
    common = math.gcd(denominator, step)
    ratio = (denominator // common, abs(step) // common) if step else (1, 1)
    return AxisMap(length, len(outputs), ratio, (first, step, denominator))


def _fill_pixel(fill: float | tuple[float, ...], data: Data, axes: Mapping[str, int]) -> Array:
    """Convert the fill to the data's dtype, in a shape that broadcasts against the data."""
    if not isinstance(fill, tuple):
        return np.asarray(dtypes.convert_number(fill, data.dtype))
    channels = channel_axis_for(fill, data.shape, [*axes.values()])
    pixel = np.array([dtypes.convert_number(each, data.dtype) for each in fill])
    return pixel.reshape([-1 if axis == channels else 1 for axis in range(data.ndim)])
