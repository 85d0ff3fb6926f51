"""Decide whether two results of one computation agree, allowing for the rounding of their dtype."""

from typing import Any, NamedTuple

import numpy as np

from resamp.core.arrays import Array
from resamp.graph.loading.tensors import type_name

# The relative tolerance of onnx's own test runner.
RTOL = 1e-3
# A sum's error is in proportion to its terms, however small the result. So a float may also differ
# by a fraction of the output's peak: for the 16-bit floats, about four of their steps.
_PEAK_TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2}
_DEFAULT_PEAK_TOLERANCE = 1e-5


class Verdict(NamedTuple):
    """The outcome of comparing two values, with ``detail`` in words."""

    passed: bool
    detail: str
    max_error: float | None = None


def peak_magnitude(values: Array) -> float:
    """Return the largest finite absolute value, or 0 if there is none."""
    magnitudes = np.abs(values if values.dtype.kind == "c" else values.astype(np.float64))
    return float(np.max(magnitudes, where=np.isfinite(magnitudes), initial=0))


def peak_tolerance(dtype: np.dtype[Any]) -> float:
    """Return the absolute tolerance for a float dtype, as a fraction of the output's peak."""
    return _PEAK_TOLERANCES.get(dtype.name, _DEFAULT_PEAK_TOLERANCE)


def compare_values(
    result: Any, expected: Any, rtol: float | None = None, atol: float | None = None
) -> Verdict:
    """Compare two tensors, sequences or empty optionals.

    Integers must be equal, unless a tolerance is given. A NaN equals a NaN.
    """
    if isinstance(result, list) and isinstance(expected, list):
        if len(result) != len(expected):
            return Verdict(False, f"{len(result)} items, expected {len(expected)}")
        items = (compare_values(a, b, rtol, atol) for a, b in zip(result, expected, strict=True))
        return next((item for item in items if not item.passed), Verdict(True, "every item agrees"))
    if not isinstance(result, np.ndarray) or not isinstance(expected, np.ndarray):
        same = result is None and expected is None
        return Verdict(same, "no value" if same else "another kind of value than expected")
    if result.shape != expected.shape:
        return Verdict(False, f"shape {list(result.shape)}, expected {list(expected.shape)}")
    if result.dtype != expected.dtype:
        types = type_name(result.dtype), type_name(expected.dtype)
        return Verdict(False, "type {}, expected {}".format(*types))
    agree = np.asarray(result == expected)
    largest = None
    if result.dtype.kind != "O":
        wide = np.complex128 if result.dtype.kind == "c" else np.float64
        ours, theirs = result.astype(wide), expected.astype(wide)
        agree |= np.isnan(ours) & np.isnan(theirs)
        with np.errstate(invalid="ignore", over="ignore"):
            errors = np.where(agree, 0, np.abs(ours - theirs))
        largest = float(errors.max(initial=0))
        if result.dtype.kind not in "biu":
            rtol = RTOL if rtol is None else rtol
            atol = peak_tolerance(result.dtype) * peak_magnitude(theirs) if atol is None else atol
        if rtol or atol:
            size = np.where(np.isfinite(theirs), np.abs(theirs), 0)
            agree |= errors <= (atol or 0) + (rtol or 0) * size
    detail = "equal" if largest is None else f"largest error {largest:.3g}"
    if not agree.all():
        detail = f"{np.count_nonzero(~agree)} of {agree.size} values differ"
        detail += "" if largest is None else f", largest error {largest:.3g}"
    return Verdict(bool(agree.all()), detail, largest)
