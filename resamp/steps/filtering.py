"""What a resize, a warp and a change of type share: which values go to the kernel, and how."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from resamp.core import dtypes
from resamp.core.arrays import Array, Data
from resamp.core.bindings import cached
from resamp.core.errors import warn
from resamp.core.filters import FILTERS
from resamp.core.raster import UNSCALED, Raster
from resamp.pipeline import palettes
from resamp.pipeline.pixels import DECLARED, GUESSED, PixelFormat
from resamp.plans import views
from resamp.presets.resolve import preset
from resamp.steps import nodata
from resamp.steps.encodings import Bilevel
from resamp.steps.pixel_encoding import PixelEncoding, PlanMaker, pixel_encoding

KEPT_CODES = "taking the palette's codes"


class Conversion(NamedTuple):
    """What the options say of the values."""

    dtype: str | None = None
    nodata: float | str | None = None
    # In real units.
    fill: float | None = None
    linear_light: bool = False
    like: str | None = None
    # Whether a mean and a std follow, before which nothing is rounded unless the library does so.
    is_normalised: bool = False

    def for_labels(self) -> Conversion:
        return Conversion(like=self.like)

    def out_dtype(self, dtype: dtypes.DType) -> dtypes.DType | None:
        """None keeps the stored type, and with it any slope."""
        if not self.is_normalised:
            return None if self.dtype is None else np.dtype(self.dtype)
        if preset(self.like).rounds or dtype.kind not in "biuf":
            return None
        return np.result_type(dtype, np.float32, self.dtype or np.float32)


class Kernel(NamedTuple):
    """What the conversions around a kernel depend on."""

    mode: str
    # Whether any pixel moves. If none does, colour that is hidden under alpha can stay.
    moves: bool = True
    # False where a pixel's samples are themselves resampled, and so are plain data.
    keeps_pixels: bool = True
    may_take_codes: bool = True
    # Whether some outputs may lie outside the input, and whether the kernel fills them with 0.
    has_outside: bool = False
    fills_with_zero: bool = False
    # Whether it rounds between its passes, in the stored type.
    rounds_in_passes: bool = False


class BoundValues(NamedTuple):
    """The conversions around a kernel, for one pixel format."""

    source: PixelFormat
    result: PixelFormat
    encoding: PixelEncoding
    # Whether a palette's codes stand in for its colours, as a pixel of one sample.
    takes_codes: bool
    # The stored value that gets no weight.
    missing: float | None
    notes: tuple[str, ...]
    # Whether the filter makes values between labels.
    blends_labels: bool

    def kernel_source(self, data: Data) -> Data:
        """The stored values that are filtered."""
        if self.takes_codes:
            codes = palettes.codes_behind(data)
            return views.reshaped(codes, (*codes.shape, 1))
        holes, padding = self.encoding.holes, self.source.padding
        if holes and holes.is_padding and padding and padding[0] != padding[1]:
            return views.mapped(data, partial(_merge_padding, *padding), data.dtype)
        return data

    def filtered(self, source: Data, make_plan: PlanMaker, threads: int | None) -> Data:
        """The result, from the kernel's source."""
        if self.blends_labels:
            warn(
                f"the input is a label map, and {self.encoding.mode} invents labels between them: "
                "use `mode='label'`"
            )
        data = self.encoding.around(source, make_plan, threads)
        return views.reshaped(data, data.shape[:-1]) if self.takes_codes else data

    def describe(
        self, image: Raster, place: Callable[[Raster], Raster], prefers_colours: bool
    ) -> Raster:
        """``place`` puts the image that was filtered on the result's grid, with its data."""
        if not self.takes_codes:
            return self.encoding.describe(place(image))
        result = self.encoding.describe(place(palettes.as_codes(image)))
        return result.with_metadata(prefers_colours=True) if prefers_colours else result


@cached
def bind_values(pixels: PixelFormat, conversion: Conversion, kernel: Kernel) -> BoundValues:
    mixes, dtype = FILTERS[kernel.mode].mixes, conversion.out_dtype(pixels.dtype)
    codes = pixels.codes if kernel.may_take_codes and kernel.keeps_pixels and not mixes else None
    source = codes._replace(axes=pixels.axes) if codes else pixels
    missing, fill = nodata.missing_value(source, conversion.nodata), conversion.fill
    is_padding = False
    if mixes and missing is None and conversion.nodata is None and source.padding:
        is_padding = nodata.holds(source.dtype, source.padding[0])
        missing = source.padding[0] if is_padding else None
    if fill is None or not kernel.has_outside:
        fill = codes.clear_code if codes and missing is None else None
    encoding = pixel_encoding(
        source,
        kernel.mode,
        dtype=dtype,
        linear_light=conversion.linear_light,
        like=conversion.like if kernel.moves else "onnx",
        missing=missing,
        is_padding=is_padding,
        has_outside=kernel.has_outside,
        fill=fill,
        fills_with_zero=kernel.fills_with_zero,
        keeps_pixels=kernel.keeps_pixels,
        rounds_in_passes=kernel.rounds_in_passes,
    )
    result = _result_format(codes or pixels, encoding, decodes=dtype is not None)
    notes = (*encoding.names, *[KEPT_CODES] * bool(codes))
    blends_labels = mixes and bool(source.labels or source.has_palette)
    return BoundValues(source, result, encoding, bool(codes), missing, notes, blends_labels)


def _result_format(source: PixelFormat, encoding: PixelEncoding, decodes: bool) -> PixelFormat:
    original, labels, holes = source.original or source, source.labels, encoding.holes
    if Bilevel.name in encoding.names:
        original = original.with_dtype(np.dtype(np.uint8))
    if labels != DECLARED:
        is_kept = labels and not FILTERS[encoding.mode].mixes
        labels = GUESSED if is_kept or encoding.mode == "label" else None
    return source.with_dtype(encoding.dtype)._replace(
        scaling=UNSCALED if decodes else source.scaling,
        nodata=holes.after if holes and not holes.is_padding else source.nodata,
        labels=labels,
        codes=None,
        original=original,
    )


def _merge_padding(value: float, limit: float, stored: Array) -> Array:
    is_padding = (stored >= min(value, limit)) & (stored <= max(value, limit))
    return np.where(is_padding, stored.dtype.type(value), stored)
