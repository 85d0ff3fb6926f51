"""Slow, plain test oracle for Resize, GridSample, AffineGrid and Clip.

Resize geometry is exact (Fractions); pixel arithmetic is float64 with a single
rounding at the end. Pass ``x.astype(float64)`` to see the unrounded values.
A tap whose weight is zero is never read, so it cannot spread NaN or Inf.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Numbers = Sequence[float | Fraction] | Array

HALF = Fraction(1, 2)
RADIUS = {"linear": 1, "cubic": 2, "area": 1, "lanczos": 3, "bspline": 40}
PICK: dict[str, Callable[[Fraction], int]] = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round_prefer_floor": lambda c: math.ceil(c - HALF),
    "round_prefer_ceil": lambda c: math.floor(c + HALF),
}


def _require(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(message)


def _exact(value: Any) -> Fraction:
    """The number as stored, with nothing rounded away."""
    if isinstance(value, Fraction):
        return value
    _require(math.isfinite(value), f"{value} is not finite")
    return Fraction(float(value))


def _meant(value: Any) -> Fraction:
    """A float32 is its exact binary value; any other float is the fraction that was meant."""
    exact = _exact(value)
    if isinstance(value, (Fraction, np.float16, np.float32)):
        return exact
    meant = exact.limit_denominator(10**6)
    return meant if float(meant) == value else exact


def _widen(x: Array) -> Floats:
    _require(x.dtype.kind not in "bcOSU", f"{x.dtype} cannot be interpolated")
    return x.astype(np.float64)


def _narrow(y: Floats, dtype: np.dtype[Any]) -> Array:
    """Integers: halves go to even, overflow saturates, NaN is 0. Floats: IEEE cast."""
    with np.errstate(over="ignore", invalid="ignore"):
        if dtype.kind not in "iu":
            return y.astype(dtype)
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        y = np.rint(np.where(np.isnan(y), 0.0, y))
        # Compare before casting: float64 cannot hold the top of a 64-bit range.
        return np.where(y >= high, dtype.type(high), np.maximum(y, low).astype(dtype))


def _kernel(distance: Floats, mode: str, a: float = -0.75) -> Floats:
    """Tent or Keys cubic, factored so that distances 1 and 2 give exactly zero."""
    d = np.abs(distance)
    if mode == "linear":
        return np.maximum(1 - d, 0.0)
    if mode == "area":
        return np.zeros_like(d)
    if mode == "lanczos":
        return np.where((d < 3) & (d % 1 != 0), np.sinc(d) * np.sinc(d / 3), d == 0)
    if mode == "bspline":  # the prefilter's response to an impulse, under the cubic B-spline
        knots = np.floor(d)[..., None] + np.arange(-1, 3)
        gap = np.abs(d[..., None] - knots)
        basis = np.where(gap < 1, 2 / 3 - gap**2 + gap**3 / 2, (2 - gap) ** 3 / 6)
        spline = (3**0.5 * (3**0.5 - 2) ** np.abs(knots) * basis).sum(axis=-1)
        return np.where(d % 1 != 0, spline, d == 0)
    inner = (d - 1) * ((a + 2) * d * d - d - 1)
    outer = a * (d - 1) * (d - 2) ** 2
    return np.where(d <= 1, inner, np.where(d < 2, outer, 0.0))


def _accumulate(total: Floats, values: Floats, weight: Floats) -> None:
    """total += values * weight, except where the weight is zero."""
    with np.errstate(invalid="ignore", over="ignore"):
        np.add(total, values * weight, out=total, where=weight != 0)


# ---------------------------------------------------------------- Resize


def _geometry(
    lengths: list[int], scales: Numbers | None, sizes: Numbers | None, policy: str
) -> list[tuple[int, Fraction]]:
    """Output length and coordinate scale of each resized axis."""
    _require(policy in ("stretch", "not_larger", "not_smaller"), f"unknown policy {policy!r}")
    given = [v for v in (scales, sizes) if v is not None and len(v)]
    _require(len(given) == 1, "give either scales or sizes")
    _require(len(given[0]) == len(lengths), "need one scale or size per axis")
    _require(all(v > 0 for v in given[0]), "scales and sizes must be positive")
    if scales is not None and len(scales):
        _require(policy == "stretch", "a policy other than stretch needs sizes")
        ratios = [_meant(s) for s in scales]
        return [(math.floor(n * s), s) for n, s in zip(lengths, ratios, strict=False)]
    _require(all(lengths), "an empty axis cannot be given a size")
    ratios = [Fraction(int(m), n) for m, n in zip(given[0], lengths, strict=False)]
    if policy != "stretch":
        ratios = [min(ratios) if policy == "not_larger" else max(ratios)] * len(lengths)
    return [(math.floor(n * s + HALF), s) for n, s in zip(lengths, ratios, strict=False)]


def _positions(
    transform: str, n: int, m: int, scale: Fraction, start: Fraction, end: Fraction
) -> list[Fraction]:
    """Where each of m outputs falls among n inputs. Every transform is a line."""
    step = 1 / scale
    if transform in ("align_corners", "pytorch_half_pixel") and m <= 1:
        first = Fraction(0)
    elif transform in ("half_pixel", "pytorch_half_pixel"):
        first = (step - 1) / 2
    elif transform == "half_pixel_symmetric":
        first = (n - 1 - (m - 1) * step) / 2
    elif transform == "asymmetric":
        first = Fraction(0)
    elif transform == "tf_half_pixel_for_nn":
        first = step / 2
    elif transform == "align_corners":
        first, step = Fraction(0), Fraction(n - 1, m - 1)
    elif transform == "tf_crop_and_resize" and m <= 1:
        first = (start + end) * (n - 1) / 2
    elif transform == "tf_crop_and_resize":
        first, step = start * (n - 1), (end - start) * (n - 1) / (m - 1)
    else:
        raise ValueError(f"unknown coordinate transformation {transform!r}")
    return [first + i * step for i in range(m)]


def _weight_matrix(
    positions: list[Fraction], n: int, mode: str, a: float, squeeze: Fraction, exclude: bool
) -> tuple[Indices, Floats]:
    """Banded weight matrix: input index and weight, each (outputs, taps)."""
    reach = math.ceil(RADIUS[mode] / squeeze)
    rows = [range(math.floor(c) - reach + 1, math.floor(c) + reach + 1) for c in positions]
    distances = [
        [float((j - c) * squeeze) for j in row] for c, row in zip(positions, rows, strict=False)
    ]
    index = np.array(rows, np.int64).reshape(-1, 2 * reach)
    weight = _kernel(np.array(distances).reshape(index.shape), mode, a)
    if mode == "area":
        half = 1 / squeeze - HALF  # of an output pixel
        for i, (c, row) in enumerate(zip(positions, rows, strict=True)):
            weight[i] = [max(min(j + HALF, c + half) - max(j - HALF, c - half), 0) for j in row]
    if exclude:
        kept = np.where((index < 0) | (index >= n), 0.0, weight)
        weight = np.where(kept.any(axis=1, keepdims=True), kept, weight)
    return index.clip(0, n - 1), weight / weight.sum(axis=1, keepdims=True)


def _apply(y: Floats, axis: int, index: Indices, weight: Floats) -> Floats:
    total = np.zeros((*y.shape[:axis], len(index), *y.shape[axis + 1 :]))
    along = (-1,) + (1,) * (y.ndim - axis - 1)
    for tap_index, tap_weight in zip(index.T, weight.T, strict=False):
        _accumulate(total, y.take(tap_index, axis), tap_weight.reshape(along))
    return total


def resize(
    x: ArrayLike,
    *,
    roi: Numbers | None = None,
    scales: Numbers | None = None,
    sizes: Sequence[int] | Array | None = None,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Array:
    """Resize at opset 19, plus opset 11's ``tf_half_pixel_for_nn``."""
    x = np.asarray(x)
    _require(mode == "nearest" or mode in RADIUS, f"unknown mode {mode!r}")
    _require(nearest_mode in PICK, f"unknown nearest_mode {nearest_mode!r}")
    _require(not (antialias and mode == "nearest"), "antialias needs linear or cubic")
    listed = range(x.ndim) if axes is None or not len(axes) else axes
    _require(all(-x.ndim <= a < x.ndim for a in listed), "axis out of range")
    dims = [a % x.ndim for a in listed]
    _require(len(set(dims)) == len(dims), "axis repeated")
    geometry = _geometry([x.shape[d] for d in dims], scales, sizes, keep_aspect_ratio_policy)

    crop = coordinate_transformation_mode == "tf_crop_and_resize"
    box = [Fraction(0)] * len(dims) + [Fraction(1)] * len(dims)
    if crop and roi is not None and len(roi):
        _require(len(roi) == len(box), "roi needs a start and an end per axis")
        box = [_meant(v) for v in roi]

    y = x.copy() if mode == "nearest" else _widen(x)
    beyond: dict[int, list[bool]] = {}
    for d, (m, scale), start, end in zip(dims, geometry, box, box[len(dims) :], strict=False):
        n = x.shape[d]
        positions = _positions(coordinate_transformation_mode, n, m, scale, start, end)
        if scale == 1 and (start, end) == (0, 1):
            continue  # also keeps tf_half_pixel_for_nn from shifting channels
        step = abs(positions[1] - positions[0]) if m > 1 else 1 / scale
        if crop:
            beyond[d] = [not 0 <= c <= n - 1 for c in positions]
            positions = [
                Fraction(0) if out else c for c, out in zip(positions, beyond[d], strict=False)
            ]
        if mode == "nearest":
            picks = [min(max(PICK[nearest_mode](c), 0), n - 1) for c in positions]
            y = y.take(np.array(picks, np.int64), d)
        else:
            squeeze = min(scale, Fraction(1)) if antialias else Fraction(1)
            squeeze = 2 / (1 + (step or 1)) if mode == "area" else squeeze
            exclude = bool(exclude_outside)
            y = _apply(y, d, *_weight_matrix(positions, n, mode, cubic_coeff_a, squeeze, exclude))

    if mode != "nearest":
        y = _narrow(y, x.dtype)
    for d, flags in beyond.items():
        fill = _narrow(np.array(extrapolation_value, np.float64), x.dtype)
        np.moveaxis(y, d, 0)[np.array(flags, bool)] = fill
    return y


# ---------------------------------------------------------------- GridSample


def _fold(index: Indices, n: int, padding_mode: str, align_corners: int) -> Indices:
    """Bring tap indices into 0..n-1."""
    if padding_mode != "reflection" or n == 1:
        return index.clip(0, n - 1)
    if align_corners:  # mirror on the end samples: 2 1 0 1 2
        index = index % (2 * n - 2)
        return np.minimum(index, 2 * n - 2 - index)
    index = index % (2 * n)  # mirror on the outer edges: 1 0 0 1
    return np.minimum(index, 2 * n - 1 - index)


def _grid_taps(
    g: Array, n: int, mode: str, padding_mode: str, align_corners: int
) -> list[tuple[Indices, Floats]]:
    """(index, weight) of every tap along one axis, for finite or infinite g."""
    # Tame far coordinates without changing their meaning; reflection has period 4.
    if padding_mode == "reflection":
        g = np.where(np.abs(g) > 16, np.fmod(g, 4), g)
    else:
        g = g.clip(-16, 16)
    c = (g + 1) / 2 * (n - 1) if align_corners else ((g + 1) * n - 1) / 2
    if mode == "nearest":
        taps = [(np.rint(c).astype(np.int64), np.ones(c.shape))]
    else:
        if mode == "linear" and padding_mode == "border":
            c = c.clip(0, n - 1)
        below = np.floor(c).astype(np.int64)
        offsets = range(1 - RADIUS[mode], 1 + RADIUS[mode])
        taps = [(below + k, _kernel(below + k - c, mode)) for k in offsets]
    if padding_mode == "zeros":
        taps = [(i, np.where((i >= 0) & (i < n), w, 0.0)) for i, w in taps]
    return [(_fold(i, n, padding_mode, align_corners), w) for i, w in taps]


def grid_sample(
    x: ArrayLike,
    grid: ArrayLike,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: int = 0,
) -> Array:
    """GridSample at opset 22, for any number of spatial axes.

    A point with no location (NaN, or Inf under reflection) yields NaN, or zero
    if the type has no NaN. Nearest locates points in float32 unless the grid is
    float64, because that is how the other implementations break near-ties.
    """
    x, grid = np.asarray(x), np.asarray(grid)
    _require(mode == "nearest" or mode in RADIUS, f"unknown mode {mode!r}")
    _require(padding_mode in ("zeros", "border", "reflection"), "unknown padding_mode")
    _require(x.ndim >= 3 and grid.ndim == x.ndim, "x and grid need the same rank, at least 3")
    _require((len(grid), grid.shape[-1]) == (len(x), x.ndim - 2), "grid does not fit x")
    _require(all(x.shape[2:]), "cannot sample an empty axis")

    single = mode == "nearest" and grid.dtype != np.float64
    grid = grid.astype(np.float32 if single else np.float64)
    nowhere = (~np.isfinite(grid) if padding_mode == "reflection" else np.isnan(grid)).any(-1)
    grid[nowhere] = 0
    per_axis = [
        _grid_taps(grid[..., -1 - k], n, mode, padding_mode, align_corners)
        for k, n in enumerate(x.shape[2:])
    ]

    source = np.moveaxis(x if mode == "nearest" else _widen(x), 1, -1)  # channels last
    batch = np.arange(len(x)).reshape((-1,) + (1,) * (x.ndim - 2))
    y = np.zeros((*grid.shape[:-1], x.shape[1]), source.dtype)
    for taps in itertools.product(*per_axis):
        values = source[(batch, *(i for i, _ in taps))]
        weight = np.prod([w for _, w in taps], axis=0)[..., None]
        if mode == "nearest":
            np.copyto(y, values, where=weight != 0)
        else:
            _accumulate(y, values, weight)
    if mode != "nearest":
        y = _narrow(y, x.dtype)
    if x.dtype.kind in "biuOSU":
        y[nowhere] = np.zeros((), x.dtype)
    else:
        y[nowhere] = np.nan
    return np.ascontiguousarray(np.moveaxis(y, -1, 1))


def affine_grid(theta: ArrayLike, size: Sequence[int] | Array, align_corners: int = 0) -> Array:
    """AffineGrid at opset 20. An axis of length 1 sits at the centre, 0."""
    theta = np.asarray(theta)
    lengths = [int(n) for n in size[2:]]
    _require(theta.shape == (size[0], len(lengths), len(lengths) + 1), "theta does not fit size")
    ticks = [(2 * np.arange(n) + 1 - n) / max(n - 1 if align_corners else n, 1) for n in lengths]
    points = np.stack([*np.meshgrid(*ticks, indexing="ij")[::-1], np.ones(lengths)], axis=-1)
    return _narrow(np.einsum("nij,...j->n...i", _widen(theta), points), theta.dtype)


# ---------------------------------------------------------------- Clip


def _bound(value: ArrayLike | None, dtype: np.dtype[Any], inward: Callable[[float], int]) -> Any:
    """A bound in x's type, or None when it is absent or NaN."""
    if value is None:
        return None
    number = np.asarray(value).item()  # ValueError unless there is exactly one
    if math.isnan(number):
        return None
    if dtype.kind not in "iu":
        return _narrow(np.array(number, np.float64), dtype)
    limits = np.iinfo(dtype)
    return dtype.type(inward(max(limits.min, min(limits.max, number))))


def clip(x: ArrayLike, min: ArrayLike | None = None, max: ArrayLike | None = None) -> Array:
    """Clip at opset 13. NaN and -0.0 pass through; max wins over a larger min."""
    y = np.array(x)
    low, high = _bound(min, y.dtype, math.ceil), _bound(max, y.dtype, math.floor)
    with np.errstate(invalid="ignore"):
        if low is not None:
            y[y < low] = low
        if high is not None:
            y[y > high] = high
    return y
