"""Finds an image's no-data value, and builds the operations that keep it apart from valid data."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from resamp.core.dtypes import DType, convert, convert_number, float_limits, full_range, is_float
from resamp.core.errors import ResampError
from resamp.core.raster import UNSCALED
from resamp.pipeline.pixels import PixelFormat
from resamp.plans.stages import Converter, ValueStage, kernel_input_dtype, make_operation

# GDAL takes floats that are a few steps apart for equal, so a valid float is kept this many
# relative epsilons away from the no-data value.
_FLOAT_GAP_EPSILONS = 8


def can_hold(dtype: DType, value: float) -> bool:
    """Whether the dtype can store the value: exactly for integers, without overflow for floats."""
    if dtype.kind in "iu":
        low, high = full_range(dtype)
        return low <= value <= high and value == int(value)
    return is_float(dtype) and (not math.isfinite(value) or math.isfinite(convert(value, dtype)))


def missing_value(pixels: PixelFormat, given: float | str | None) -> float | None:
    """Return the stored no-data value: the one that was given, or else the file's.

    Return None if no sample can be missing.
    """
    value = pixels.nodata if given is None else given
    if value is None or isinstance(value, str):
        return None
    if can_hold(pixels.dtype, value):
        return np.array(value, pixels.dtype).item()
    if given is not None:
        raise ResampError(
            f"`nodata={given!r}` is no value of the input's type, {pixels.dtype}: "
            "give the value as it is stored"
        )
    return None


def find_nodata(pixels: PixelFormat, given: float | str | None) -> NoData | None:
    """Return ``missing_value`` as a ``NoData`` whose result has the same value, or None."""
    value = missing_value(pixels, given)
    return None if value is None else NoData(value, value)


def nan_converter(pixels: PixelFormat) -> Converter | None:
    """Build the converter that turns missing samples into NaN, or None if there can be none."""
    if (missing := find_nodata(pixels, None)) is None:
        return None
    detection = missing.detection_stage(pixels.dtype, 1)
    dtype = np.result_type(pixels.dtype, np.float32)
    as_nan = missing._replace(result=math.nan).marking_stage(dtype)
    return Converter((*detection, make_operation("cast", element=dtype.name), *as_nan), dtype)


def convert_nodata(value: float, dtype: DType) -> float:
    """Convert a no-data value to another dtype.

    A value that does not fit becomes an end of the dtype's range. NaN becomes the maximum of an
    unsigned dtype, and the minimum of a signed one.
    """
    if is_float(dtype) and not can_hold(dtype, value):
        value = math.copysign(float_limits(dtype)[2], value)
    elif not is_float(dtype) and value != value:
        low, high = full_range(dtype)
        value = high if dtype.kind == "u" else low
    return np.array(value, dtype).item() if can_hold(dtype, value) else convert(value, dtype).item()


class NoData(NamedTuple):
    """The no-data value of a step's input, and that of its result.

    In an image with alpha, a pixel is missing only if all its colours are. It then becomes
    transparent.
    """

    value: float
    result: float
    alpha: int | None = None
    # For DICOM's pixel padding, the other end of its range. Padding is not a declared no-data
    # value, so a valid result may equal it.
    padding_limit: float | None = None

    @property
    def is_padding(self) -> bool:
        return self.padding_limit is not None

    @property
    def value_range(self) -> tuple[float, float]:
        """The lowest and the highest missing value. The range is empty if no-data is NaN."""
        if math.isnan(self.value):
            return math.inf, -math.inf
        limit = self.value if self.padding_limit is None else self.padding_limit
        return min(self.value, limit), max(self.value, limit)

    def for_result(self, dtype: DType, scaling: tuple[float, float], alpha: int | None) -> NoData:
        """Return a copy for a result of this dtype, to which ``scaling`` has been applied."""
        real = self.value if scaling == UNSCALED else self.value * scaling[0] + scaling[1]
        return self._replace(result=convert_nodata(real, dtype), alpha=alpha)

    def detection_stage(self, dtype: DType, samples: int, any_colour: bool = False) -> ValueStage:
        """Build the operation that detects missing samples in pixels of this dtype.

        Without alpha each sample is judged alone. With ``any_colour``, one missing colour makes the
        whole pixel missing.
        """
        is_per_pixel = any_colour or self.alpha is not None
        colours = tuple(k for k in range(samples) if k != self.alpha) if is_per_pixel else (0,)
        ends = [convert_number(end, kernel_input_dtype(dtype)) for end in self.value_range]
        return (make_operation("find_missing", *ends, samples=colours, needs_all=not any_colour),)

    def marking_stage(self, dtype: DType, side: str = "nearer") -> ValueStage:
        """Build the operations that set missing results to no-data, and nudge valid ones off it.

        ``side`` says which way they move: "nearer", "below" or "above", as far as the dtype allows.
        """
        value = np.array(self.result, dtype)
        mark = make_operation("mark_missing", value, alpha=self.alpha)
        if self.is_padding or math.isnan(self.result):
            return (mark,)
        below, above = _neighbouring_values(self.result, dtype)
        sides = {"nearer": (below, above), "below": (below, below), "above": (above, above)}[side]
        return make_operation(
            "avoid_nodata", value, *np.array(sides, dtype), alpha=self.alpha
        ), mark


def _neighbouring_values(value: float, dtype: DType) -> tuple[float, float]:
    """Return the nearest values below and above that count as different from this one.

    At an end of the dtype's range there is only one, which is returned twice.
    """
    step: float = 1
    if is_float(dtype):
        epsilon, tiny, largest = float_limits(dtype)
        if math.isinf(value):
            return (math.copysign(largest, value),) * 2
        step = max(_FLOAT_GAP_EPSILONS * epsilon * abs(value), tiny)
    sides = [side for side in (value - step, value + step) if can_hold(dtype, side)]
    return sides[0], sides[-1]
