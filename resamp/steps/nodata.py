"""No-data: which stored value is missing, and how it stays apart from the valid ones."""

import math
from dataclasses import dataclass

import numpy as np

from resamp.core.arrays import Array
from resamp.core.dtypes import DType, convert, float_limits, full_range, is_float
from resamp.core.errors import ResampError
from resamp.pipeline.pixels import PixelFormat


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


def carried(value: float, dtype: DType) -> float:
    """The no-data value in another type: itself, or else an end of the type's range."""
    if is_float(dtype) and not holds(dtype, value):
        value = math.copysign(float_limits(dtype)[2], value)
    elif not is_float(dtype) and value != value:
        value = full_range(dtype)[dtype.kind == "u"]
    return np.array(value, dtype).item() if holds(dtype, value) else convert(value, dtype).item()


@dataclass(frozen=True)
class Holes:
    """The no-data value of a step's input, and of its result.

    Beside alpha a pixel is missing as a whole, when all its colours are, and is then transparent.
    """

    before: float
    after: float
    alpha: int | None = None
    # DICOM's padding is no declared no-data value, so a valid result may equal it.
    is_padding: bool = False

    def found(self, stored: Array) -> Array:
        missing = stored == stored.dtype.type(self.before)
        if is_float(stored.dtype):
            missing |= np.isnan(stored)
        if self.alpha is not None:
            missing[..., self.alpha] = True
            missing[...] = missing.all(-1, keepdims=True)
        return missing

    def marked(self, result: Array, unrounded: Array, missing: Array) -> Array:
        """A valid result that fell on the no-data value moves to the nearest one beside it."""
        dtype, value = result.dtype, self.after
        clashes = (result == dtype.type(value)) & ~missing
        if self.alpha is not None:
            clashes[..., self.alpha] = False
        if not self.is_padding and clashes.any():
            step: float = 1
            if is_float(dtype):  # GDAL takes floats within a few steps for equal
                epsilon, tiny, largest = float_limits(dtype)
                step = max(8 * epsilon * abs(value), tiny)
            below, above = value - step, value + step
            if not math.isfinite(value):
                below = above = math.copysign(largest, value)
            sides = [side for side in (below, above) if holds(dtype, side)]
            low, high = np.array([sides[0], sides[-1]], dtype)
            result = np.where(clashes, np.where(unrounded < value, low, high), result)
        filler = np.full(result.shape[-1], value, dtype)
        if self.alpha is not None:
            filler[self.alpha] = 0
        return np.where(missing, filler, result)
