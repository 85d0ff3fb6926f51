"""No-data: which stored value is missing, and how it stays apart from the valid ones."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from resamp.core.dtypes import DType, convert, convert_number, float_limits, full_range, is_float
from resamp.core.errors import ResampError
from resamp.core.raster import UNSCALED
from resamp.pipeline.pixels import PixelFormat
from resamp.plans.stages import Converter, Stage, operation, readable

# GDAL takes floats that are a few steps apart for equal, so a valid float is kept this many
# relative epsilons away from the no-data value.
_FLOAT_GAP_EPSILONS = 8


def holds(dtype: DType, value: float) -> bool:
    if dtype.kind in "iu":
        low, high = full_range(dtype)
        return low <= value <= high and value == int(value)
    return is_float(dtype) and (not math.isfinite(value) or math.isfinite(convert(value, dtype)))


def missing_value(pixels: PixelFormat, given: float | str | None) -> float | None:
    """The caller's, or else the file's. None if no sample can be missing."""
    value = pixels.nodata if given is None else given
    if value is None or isinstance(value, str):
        return None
    if holds(pixels.dtype, value):
        return np.array(value, pixels.dtype).item()
    if given is not None:
        raise ResampError(
            f"`nodata={given!r}` is no value of the input's type, {pixels.dtype}: "
            "give the value as it is stored"
        )
    return None


def find_nodata(pixels: PixelFormat, given: float | str | None) -> NoData | None:
    value = missing_value(pixels, given)
    return None if value is None else NoData(value, value)


def mark_as_nan(pixels: PixelFormat) -> Converter | None:
    """What turns the image's missing samples into NaN, if it can have any."""
    if (missing := find_nodata(pixels, None)) is None:
        return None
    finding, dtype = missing.finding(pixels.dtype, 1), np.result_type(pixels.dtype, np.float32)
    as_nan = missing._replace(result=math.nan).marking(dtype)
    return Converter((*finding, operation("cast", element=dtype.name), *as_nan), dtype)


def carried(value: float, dtype: DType) -> float:
    """The no-data value in another type: itself, or else an end of the type's range."""
    if is_float(dtype) and not holds(dtype, value):
        value = math.copysign(float_limits(dtype)[2], value)
    elif not is_float(dtype) and value != value:
        low, high = full_range(dtype)
        value = high if dtype.kind == "u" else low
    return np.array(value, dtype).item() if holds(dtype, value) else convert(value, dtype).item()


class NoData(NamedTuple):
    """The no-data value of a step's input, and of its result.

    Beside alpha a pixel is missing as a whole, when all its colours are, and is then transparent.
    """

    value: float
    result: float
    alpha: int | None = None
    # For DICOM's padding, the other end of its range. It is no declared no-data value, so a valid
    # result may equal it.
    padding_limit: float | None = None

    @property
    def is_padding(self) -> bool:
        return self.padding_limit is not None

    @property
    def ends(self) -> tuple[float, float]:
        """The least and the greatest value that is missing, beside NaN."""
        if math.isnan(self.value):
            return math.inf, -math.inf
        limit = self.value if self.padding_limit is None else self.padding_limit
        return min(self.value, limit), max(self.value, limit)

    def carried_to(self, dtype: DType, scaling: tuple[float, float], alpha: int | None) -> NoData:
        """For a result of this type, to which a slope and an intercept have been applied."""
        real = self.value if scaling == UNSCALED else self.value * scaling[0] + scaling[1]
        return self._replace(result=carried(real, dtype), alpha=alpha)

    def finding(self, dtype: DType, samples: int, any_colour: bool = False) -> Stage:
        """The operation that finds what is missing in pixels of this type.

        Without alpha each sample stands alone, unless ``any_colour`` makes the whole pixel missing.
        """
        is_whole = any_colour or self.alpha is not None
        colours = tuple(k for k in range(samples) if k != self.alpha) if is_whole else (0,)
        ends = [convert_number(end, readable(dtype)) for end in self.ends]
        return (operation("find_missing", *ends, samples=colours, needs_all=not any_colour),)

    def marking(self, dtype: DType, side: str = "nearer") -> Stage:
        """The operations that mark missing results, and move valid ones off the no-data value.

        They move to the side that is "nearer", "below" or "above", as far as the type allows.
        """
        value = np.array(self.result, dtype)
        mark = operation("mark_missing", value, alpha=self.alpha)
        if self.is_padding or math.isnan(self.result):
            return (mark,)
        below, above = _values_beside(self.result, dtype)
        sides = {"nearer": (below, above), "below": (below, below), "above": (above, above)}[side]
        return operation("avoid", value, *np.array(sides, dtype), alpha=self.alpha), mark


def _values_beside(value: float, dtype: DType) -> tuple[float, float]:
    """The nearest below and above that count as other values. At a type's end, both are one."""
    step: float = 1
    if is_float(dtype):
        epsilon, tiny, largest = float_limits(dtype)
        if math.isinf(value):
            return (math.copysign(largest, value),) * 2
        step = max(_FLOAT_GAP_EPSILONS * epsilon * abs(value), tiny)
    sides = [side for side in (value - step, value + step) if holds(dtype, side)]
    return sides[0], sides[-1]
