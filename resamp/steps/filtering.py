"""Binds the value conversions around a kernel, for a resize, a warp or a cast."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from resamp.core import dtypes
from resamp.core.arrays import Data
from resamp.core.bindings import cached
from resamp.core.errors import warn
from resamp.core.filters import FILTERS
from resamp.core.raster import UNSCALED, Raster
from resamp.pipeline import palettes
from resamp.pipeline.pixels import DECLARED, GUESSED, PixelFormat
from resamp.plans import views
from resamp.presets.resolve import preset
from resamp.steps import nodata
from resamp.steps.channels import Fill, resolve_fill
from resamp.steps.nodata import NoData
from resamp.steps.value_routes import PlanMaker, ValueRoute
from resamp.steps.value_stages import REAL_UNITS_NOTE, KernelTraits, RouteBuilder

PALETTE_CODES_NOTE = "taking the palette's codes"


class ValueConversion(NamedTuple):
    """The options that say how values are treated: their dtype, no-data, fill and linear light."""

    dtype: str | None = None
    nodata: float | str | None = None
    fill: Fill = None
    linear_light: bool = False
    like: str | None = None
    # Whether normalising or an argmax follows. The result then stays in floats, unless the library
    # in ``like`` rounds it.
    is_unrounded: bool = False

    def for_labels(self) -> ValueConversion:
        return ValueConversion(like=self.like)

    def out_dtype(self, dtype: dtypes.DType) -> dtypes.DType | None:
        """Return the dtype of the result. None keeps the stored dtype, and with it any slope."""
        if not self.is_unrounded:
            return None if self.dtype is None else np.dtype(self.dtype)
        if preset(self.like).rounds_before_normalising or dtype.kind not in "biuf":
            return None
        return np.result_type(dtype, np.float32, self.dtype or np.float32)


class BoundValues(NamedTuple):
    """The conversions around a kernel, bound to one pixel format."""

    source: PixelFormat
    result: PixelFormat
    kernel: KernelTraits
    route: ValueRoute
    # Whether the palette indices are resampled in place of the colours, as pixels of one sample.
    takes_codes: bool
    missing: NoData | None
    # The axis of a pixel's samples, if they have to stay together.
    pixel_axis: int | None
    notes: tuple[str, ...]

    def kernel_source(self, data: Data) -> Data:
        """Return the array that is resampled: the data, or the palette indices behind them."""
        if not self.takes_codes:
            return data
        codes = palettes.palette_codes_of(data)
        return views.reshape(codes, (*codes.shape, 1))

    def apply(
        self, source: Data, make_plan: PlanMaker | None, out_size: int, threads: int | None
    ) -> Data:
        """Return the lazy result of converting and filtering the array from ``kernel_source``.

        ``out_size`` is the number of samples in the result. Without ``make_plan`` there is no
        filter.
        """
        mode = self.kernel.mode
        if (self.source.labels or self.source.has_palette) and FILTERS[mode].is_blending:
            warn(
                f"the input is a label map, and {mode} invents labels between them: "
                "use `mode='label'`"
            )
        data = self.route.apply(source, make_plan, out_size, threads)
        return views.reshape(data, data.shape[:-1]) if self.takes_codes else data

    def describe(
        self, image: Raster, place: Callable[[Raster], Raster], prefers_colours: bool
    ) -> Raster:
        """Return the result with the metadata that say what its values now mean.

        ``place`` takes the image that was filtered, and returns it with the result's data and grid.
        """
        result = place(palettes.as_codes(image) if self.takes_codes else image)
        if REAL_UNITS_NOTE in self.notes:
            result = result.with_real_values(result.data)
        if FILTERS[self.kernel.mode].is_blending and result.metadata.looks_like_labels:
            result = result.with_metadata(looks_like_labels=False)
        if self.missing and self.missing.is_padding:
            result = result.with_metadata(padding=(self.missing.result,) * 2)
        elif self.missing:
            result = result.with_metadata(nodata=self.missing.result)
        if self.takes_codes and prefers_colours:
            result = result.with_metadata(prefers_colours=True)
        return result


@cached
def bind_values(
    pixels: PixelFormat, conversion: ValueConversion, kernel: KernelTraits
) -> BoundValues:
    """Choose the conversions that take this pixel format through this kernel."""
    is_blending, dtype = FILTERS[kernel.mode].is_blending, conversion.out_dtype(pixels.dtype)
    fill = resolve_fill(conversion.fill, pixels) if kernel.has_outside else None
    takes_codes = kernel.may_take_codes and kernel.keeps_pixels and not isinstance(fill, tuple)
    codes = pixels.codes if takes_codes and not is_blending else None
    source = codes._replace(axes=pixels.axes) if codes else pixels
    missing = nodata.find_nodata(source, conversion.nodata)
    if is_blending and missing is None and conversion.nodata is None and source.padding:
        value, limit = source.padding
        missing = (
            NoData(value, value, None, limit) if nodata.can_hold(source.dtype, value) else None
        )
    if fill is None:
        fill = codes.transparent_code if codes and missing is None else None
    builder = RouteBuilder(source, kernel, dtype, missing, fill)
    route = builder.build_route(
        conversion.linear_light, conversion.like if kernel.moves else "onnx"
    )
    return BoundValues(
        source=source,
        result=_result_format(codes or pixels, builder, is_in_real_units=dtype is not None),
        kernel=kernel,
        route=route,
        takes_codes=bool(codes),
        missing=builder.missing,
        pixel_axis=builder.axis if builder.alpha is not None or builder.has_colour_labels else None,
        notes=(*builder.notes, PALETTE_CODES_NOTE) if codes else tuple(builder.notes),
    )


def _result_format(
    source: PixelFormat, builder: RouteBuilder, is_in_real_units: bool
) -> PixelFormat:
    """Work out the pixel format of the result."""
    original, labels, missing = source.original or source, source.labels, builder.missing
    if builder.expands_bits:
        original = original.with_dtype(builder.stored_dtype)
    if labels != DECLARED:
        is_kept = labels and not builder.is_blending
        labels = GUESSED if is_kept or builder.kernel.mode == "label" else None
    return source.with_dtype(builder.out_dtype)._replace(
        scaling=UNSCALED if is_in_real_units else source.scaling,
        nodata=missing.result if missing and not missing.is_padding else source.nodata,
        labels=labels,
        codes=None,
        original=original,
    )
