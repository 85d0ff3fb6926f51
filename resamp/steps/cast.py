"""A change of type, or a new no-data value, with no filter."""

from dataclasses import dataclass, replace
from functools import partial

from resamp.core import dtypes
from resamp.core.arrays import Data
from resamp.core.plan import Plan
from resamp.core.raster import Raster
from resamp.pipeline.pixels import PixelFormat
from resamp.pipeline.step import PixelStep, Stage, Step
from resamp.plans.pixelwise import Pixelwise, PixelwisePlan
from resamp.steps.filtering import Conversion, Kernel, bind_values

_COPY = Kernel("nearest", moves=False, may_take_codes=False)


@dataclass(frozen=True, eq=False)
class Cast(PixelStep):
    conversion: Conversion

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
        return Stage(
            self, values.result, values.filtered(data, _copy, threads), values, values.notes
        )

    def describe(self, stage: Stage, image: Raster) -> Raster:
        return stage.details.describe(image, lambda source: source.with_data(stage.data), False)


def _copy(
    shape: tuple[int, ...], mode: str, dtype: dtypes.DType, out_dtype: dtypes.DType, fill: float
) -> Plan:
    return PixelwisePlan(shape, Pixelwise(partial(dtypes.convert, dtype=out_dtype), out_dtype))
