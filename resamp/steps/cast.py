"""The cast step, which changes the dtype or declares a no-data value without any filter."""

import math
from dataclasses import dataclass, replace

from resamp.core import dtypes
from resamp.core.arrays import Data
from resamp.core.raster import Raster
from resamp.pipeline.pixels import PixelFormat
from resamp.pipeline.step import PixelStep, Stage, Step
from resamp.steps.filtering import ValueConversion, bind_values
from resamp.steps.value_stages import KernelTraits

# A cast is bound like a nearest resize in which no pixel moves.
_COPY = KernelTraits("nearest", moves=False, may_take_codes=False)


@dataclass(frozen=True, eq=False)
class Cast(PixelStep):
    """Converts the values as a resize would, but leaves every pixel where it is."""

    conversion: ValueConversion

    def for_labels(self) -> None:
        return None

    def with_dtype(self, dtype: dtypes.DType) -> Step:
        return replace(self, conversion=self.conversion._replace(dtype=dtype.name))

    def plan(self, pixels: PixelFormat, data: Data, threads: int | None) -> Stage | None:
        conversion = self.conversion
        names_nodata = isinstance(conversion.nodata, int | float)
        if conversion.out_dtype(pixels.dtype) is None and not names_nodata:
            return None
        values = bind_values(pixels, conversion, _COPY)
        result = values.apply(data, None, math.prod(data.shape), threads)
        return Stage(self, values.result, result, values, values.notes)

    def describe(self, stage: Stage, image: Raster) -> Raster:
        return stage.details.describe(image, lambda source: source.with_data(stage.data), False)
