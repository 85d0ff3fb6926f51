"""What a resize, a warp and a change of type share: which values go to the kernel, and how."""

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
from resamp.steps.channels import Fill, fill_for
from resamp.steps.nodata import NoData
from resamp.steps.value_routes import PlanMaker, ValueRoute
from resamp.steps.value_stages import REAL_UNITS, Kernel, Router

KEPT_CODES = "taking the palette's codes"


class Conversion(NamedTuple):
    """What the options say of the values."""

    dtype: str | None = None
    nodata: float | str | None = None
    fill: Fill = None
    linear_light: bool = False
    like: str | None = None
    # Whether a mean or an argmax follows, before which only a library may round.
    is_unrounded: bool = False

    def for_labels(self) -> Conversion:
        return Conversion(like=self.like)

    def out_dtype(self, dtype: dtypes.DType) -> dtypes.DType | None:
        """None keeps the stored type, and with it any slope."""
        if not self.is_unrounded:
            return None if self.dtype is None else np.dtype(self.dtype)
        if preset(self.like).rounds or dtype.kind not in "biuf":
            return None
        return np.result_type(dtype, np.float32, self.dtype or np.float32)


class BoundValues(NamedTuple):
    """The conversions around a kernel, for one pixel format."""

    source: PixelFormat
    result: PixelFormat
    kernel: Kernel
    route: ValueRoute
    # Whether a palette's codes stand in for its colours, as a pixel of one sample.
    takes_codes: bool
    missing: NoData | None
    # The axis of a pixel's samples, if they have to stay together.
    pixel_axis: int | None
    notes: tuple[str, ...]

    def kernel_source(self, data: Data) -> Data:
        """The stored values that are filtered."""
        if not self.takes_codes:
            return data
        codes = palettes.codes_behind(data)
        return views.reshaped(codes, (*codes.shape, 1))

    def filtered(
        self, source: Data, make_plan: PlanMaker | None, results: int, threads: int | None
    ) -> Data:
        """The result, which has so many samples, from the kernel's source."""
        mode = self.kernel.mode
        if (self.source.labels or self.source.has_palette) and FILTERS[mode].mixes:
            warn(
                f"the input is a label map, and {mode} invents labels between them: "
                "use `mode='label'`"
            )
        data = self.route.follow(source, make_plan, results, threads)
        return views.reshaped(data, data.shape[:-1]) if self.takes_codes else data

    def describe(
        self, image: Raster, place: Callable[[Raster], Raster], prefers_colours: bool
    ) -> Raster:
        """``place`` puts the image that was filtered on the result's grid, with its data."""
        result = place(palettes.as_codes(image) if self.takes_codes else image)
        if REAL_UNITS in self.notes:
            result = result.with_real_values(result.data)
        if FILTERS[self.kernel.mode].mixes and result.metadata.looks_like_labels:
            result = result.with_metadata(looks_like_labels=False)
        if self.missing and self.missing.is_padding:
            result = result.with_metadata(padding=(self.missing.result,) * 2)
        elif self.missing:
            result = result.with_metadata(nodata=self.missing.result)
        if self.takes_codes and prefers_colours:
            result = result.with_metadata(prefers_colours=True)
        return result


@cached
def bind_values(pixels: PixelFormat, conversion: Conversion, kernel: Kernel) -> BoundValues:
    mixes, dtype = FILTERS[kernel.mode].mixes, conversion.out_dtype(pixels.dtype)
    fill = fill_for(conversion.fill, pixels) if kernel.has_outside else None
    takes_codes = kernel.may_take_codes and kernel.keeps_pixels and not isinstance(fill, tuple)
    codes = pixels.codes if takes_codes and not mixes else None
    source = codes._replace(axes=pixels.axes) if codes else pixels
    missing = nodata.find_nodata(source, conversion.nodata)
    if mixes and missing is None and conversion.nodata is None and source.padding:
        value, limit = source.padding
        missing = NoData(value, value, None, limit) if nodata.holds(source.dtype, value) else None
    if fill is None:
        fill = codes.clear_code if codes and missing is None else None
    router = Router(source, kernel, dtype, missing, fill)
    route = router.route(conversion.linear_light, conversion.like if kernel.moves else "onnx")
    return BoundValues(
        source=source,
        result=_result_format(codes or pixels, router, decodes=dtype is not None),
        kernel=kernel,
        route=route,
        takes_codes=bool(codes),
        missing=router.missing,
        pixel_axis=router.axis if router.alpha is not None or router.has_colour_labels else None,
        notes=(*router.notes, KEPT_CODES) if codes else tuple(router.notes),
    )


def _result_format(source: PixelFormat, router: Router, decodes: bool) -> PixelFormat:
    original, labels, missing = source.original or source, source.labels, router.missing
    if router.expands_bits:
        original = original.with_dtype(router.stored)
    if labels != DECLARED:
        is_kept = labels and not router.mixes
        labels = GUESSED if is_kept or router.kernel.mode == "label" else None
    return source.with_dtype(router.out_dtype)._replace(
        scaling=UNSCALED if decodes else source.scaling,
        nodata=missing.result if missing and not missing.is_padding else source.nodata,
        labels=labels,
        codes=None,
        original=original,
    )
