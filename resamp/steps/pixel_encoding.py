"""What an image's values need around a filter so that they keep their meaning."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from resamp.core.arrays import Array, Data
from resamp.core.dtypes import DType, convert, full_range, is_number
from resamp.core.errors import ResampError
from resamp.core.filters import FILTERS
from resamp.core.plan import Plan, Planned
from resamp.core.raster import UNSCALED, Raster
from resamp.pipeline.pixels import PixelFormat
from resamp.plans.holes import HolesPlan, LabelHolesPlan
from resamp.plans.pixelwise import Pixelwise
from resamp.presets.resolve import preset
from resamp.steps import encodings, nodata
from resamp.steps.encodings import Encoding
from resamp.steps.nodata import Holes
from resamp.steps.saturation import Saturation, may_saturate

# The kernel's plan for a shape, a mode, the types that it takes and gives, and a fill.
PlanMaker = Callable[[tuple[int, ...], str, DType, DType, float], Plan]


class PixelEncoding(NamedTuple):
    """Encodings in the order in which they are applied, and the types between the steps.

    stored -> encode -> kernel_in -> kernel -> kernel_out -> decode -> dtype
    """

    mode: str
    encodings: tuple[Encoding, ...]
    kernel_in: np.dtype[Any]
    kernel_out: np.dtype[Any]
    dtype: np.dtype[Any]
    # The fill value that the kernel is to use.
    fill: float
    # The samples' axis and length, when the encodings need whole pixels.
    axis: int | None = None
    samples: int = 0
    # How many numbers the kernel gets for such a pixel.
    kernel_samples: int = 0
    keeps_pixels: bool = True
    holes: Holes | None = None
    # Where holes get no weight: whether the kernel pads with zero, and the value outside.
    weighing: tuple[bool, float] | None = None
    votes_without_holes: bool = False
    watches_range: bool = False
    saturation: Saturation | None = None

    @property
    def names(self) -> tuple[str, ...]:
        names = [encoding.name for encoding in self.encodings if encoding.name]
        is_copied = self.holes is None or not (
            self.encodings or self.fill or self.kernel_out != self.dtype
        )
        return (*names, *([] if is_copied else ["keeping no-data apart"]))

    def around(self, data: Data, make_plan: PlanMaker, threads: int | None) -> Planned:
        """The data encoded, filtered and decoded."""
        for encoding in self.encodings:
            if not isinstance(encoding, encodings.RealUnits):
                data = self._before.of(data, threads)
                break
        result = Planned(data, self._plan(data.shape, make_plan), threads)
        if not self.encodings and result.dtype == self.dtype:
            return result
        return self._after(result.plan).of(result, threads)

    def describe(self, result: Raster) -> Raster:
        """The result, with metadata that say what its values now mean."""
        if any(isinstance(encoding, encodings.RealUnits) for encoding in self.encodings):
            result = result.with_real_values(result.data)
        if FILTERS[self.mode].mixes and result.metadata.looks_like_labels:
            result = result.with_metadata(looks_like_labels=False)
        if self.holes and self.holes.is_padding:
            return result.with_metadata(padding=(self.holes.after, self.holes.after))
        return result.with_metadata(nodata=self.holes.after) if self.holes else result

    def encode(self, values: Array) -> Array:
        for encoding in self.encodings:
            values = encoding.encode(values)
        return values

    def decode(self, values: Array) -> Array:
        missing = np.isnan(values) if self.weighing else None
        for encoding in reversed(self.encodings):
            if self.holes and missing is None and isinstance(encoding, encodings.RealUnits):
                missing = self.holes.found(values)
            values = encoding.decode(values)
        if self.holes and missing is None:
            if values.dtype == self.dtype:  # mere copies
                return values
            missing = self.holes.found(values)
        if self.saturation:
            self.saturation.count(values if missing is None else np.where(missing, 0, values))
        result = convert(values, self.dtype)
        if self.holes and missing is not None:
            return self.holes.marked(result, values, missing)
        return result

    def _plan(self, shape: tuple[int, ...], make_plan: PlanMaker) -> Plan:
        plan = make_plan(shape, self.mode, self.kernel_in, self.kernel_out, self.fill)
        if self.votes_without_holes:
            weights = make_plan(shape, "linear", np.dtype("u1"), np.dtype("f4"), 0.0)
            return LabelHolesPlan(plan, weights)
        return HolesPlan(plan, *self.weighing) if self.weighing else plan

    @property
    def _before(self) -> Pixelwise:
        return Pixelwise(self.encode, self.kernel_in, self.axis, self.kernel_samples)

    def _after(self, plan: Plan) -> Pixelwise:
        saturation = Saturation(self.dtype, math.prod(plan.out_shape))
        decode = self._replace(saturation=saturation if self.watches_range else None).decode
        return Pixelwise(decode, self.dtype, self.axis, self.samples)


def pixel_encoding(
    pixels: PixelFormat,
    mode: str,
    *,
    dtype: Any = None,
    linear_light: bool = False,
    like: str | None = None,
    missing: float | None = None,
    is_padding: bool = False,
    has_outside: bool = False,
    fill: float | None = None,
    fills_with_zero: bool = False,
    keeps_pixels: bool = True,
    rounds_in_passes: bool = False,
) -> PixelEncoding:
    """Choose the encodings for filtering this image in this mode.

    ``missing`` is the stored no-data value. Where the job ``has_outside``, that gets ``fill``, in
    real units; by default it is missing, or else 0; but 0 if the missing value ``is_padding``.
    ``fills_with_zero`` says that the kernel takes
    no other. Without ``keeps_pixels`` the samples of a pixel are themselves resampled, and so are
    plain data. A plan that ``rounds_in_passes`` does so in the stored type.
    """
    mixes, stored = FILTERS[mode].mixes, pixels.dtype
    steps: list[Encoding] = []
    if stored.kind == "b" and mixes:
        steps.append(encodings.Bilevel())
        stored = np.dtype(np.uint8)
    white = 255.0 if steps else pixels.full_scale
    out_dtype = stored if dtype is None else np.dtype(dtype)
    slope, intercept = pixels.scaling
    decodes = dtype is not None and pixels.scaling != UNSCALED
    if decodes:
        steps.append(encodings.RealUnits(pixels.scaling))
    working = np.result_type(stored, np.float32) if is_number(stored) else stored
    watches = may_saturate(np.dtype(float) if decodes else stored, out_dtype)

    axis = pixels.axes.index("S") if "S" in pixels.axes and keeps_pixels else None
    samples = 0 if axis is None else pixels.samples
    alpha = None if axis is None else pixels.alpha
    is_straight = alpha is not None and not pixels.is_premultiplied and mixes

    fill = (fill or 0.0) if is_padding else fill
    holes, stored_fill = None, ((fill or 0.0) - intercept) / slope
    if missing is not None:
        value = missing * slope + intercept if decodes else missing
        holes = Holes(missing, nodata.carried(value, out_dtype), alpha, is_padding)
    is_missing_outside = missing is not None and fill in (None, missing * slope + intercept)
    if missing is not None and is_missing_outside:
        stored_fill = missing if has_outside else 0.0
    elif has_outside:
        check_fill(fill or 0.0, out_dtype, UNSCALED if decodes else pixels.scaling)

    def encoded(kernel_in: DType, kernel_out: DType, fill: float, **more: Any) -> PixelEncoding:
        common: dict[str, Any] = {"axis": None if alpha is None else axis, "samples": samples}
        common |= {"kernel_samples": samples, "keeps_pixels": keeps_pixels}
        plain = PixelEncoding(mode, tuple(steps), kernel_in, kernel_out, out_dtype, fill)
        return plain._replace(holes=holes, watches_range=watches, **(common | more))

    def keyed(hole: Array, outside: Array, **more: Any) -> PixelEncoding:
        steps.append(zero := encodings.ZeroAs(hole))
        key = int(zero.encode(outside)[0]) if has_outside else 0
        return encoded(zero.keys, zero.keys, key, votes_without_holes=mode == "label", **more)

    if axis is not None and mode == "label" and _has_colour_labels(pixels, samples):
        steps.append(packing := encodings.PackedColour(stored, samples))
        label = packing.encode(convert(np.full(samples, stored_fill), stored))
        packed = {"kernel_samples": 1, "axis": axis}
        if missing is not None:
            hole = packing.encode(
                np.array([missing * (k != alpha) for k in range(samples)], stored)
            )
            return keyed(hole, hole if is_missing_outside else label, **packed)
        return encoded(packing.packed, packing.packed, int(label[0]), **packed)

    if (
        alpha is not None
        and is_straight
        and like
        and preset(like).premultiplies
        and not linear_light
    ):
        if stored == out_dtype == np.uint8 and not stored_fill and not holes:
            steps.append(encodings.PillowPremultiplied(alpha))
            return encoded(stored, stored, 0.0)
    elif like is not None and not linear_light and not pixels.is_masked:
        is_straight = False  # the other libraries know nothing of alpha

    computed: list[Encoding] = []
    if linear_light:
        _check_linear_light(pixels, mode, keeps_pixels)
        is_tabled = stored.kind == "u" and stored.itemsize <= 2 and not holes
        levels = 256**stored.itemsize if is_tabled else None
        if alpha is not None and not is_straight:
            computed.append(encodings.Straightened(alpha, white))
            levels, is_straight = None, True
        computed.append(encodings.LinearLight(alpha, white, levels, pixels.gamma))
    if alpha is not None and is_straight:
        computed.append(encodings.Premultiplied(alpha, white))

    def fill_pixel() -> Array:
        pixel = convert(np.full((1, max(samples, 1)), stored_fill), stored if computed else working)
        pixel = pixel.astype(working)
        for step in computed:
            pixel = step.encode(pixel)
        return pixel[0, : 1 if alpha is None else None]

    if holes and mixes:
        steps += [encodings.HolesAsNan(working, holes), *computed]
        outside = math.nan if is_missing_outside else float(fill_pixel()[0])
        if alpha is not None and outside and not is_missing_outside:
            raise ResampError("`fill` does not apply to both alpha and no-data: drop it")
        return encoded(working, working, math.nan, weighing=(fills_with_zero, outside))
    # A kernel's fill is a float64, which holds any key but those of eight bytes.
    has_key = stored.itemsize < 8 and nodata.holds(stored, stored_fill)
    if holes and (is_missing_outside or (mode == "label" and has_key)):
        if mode == "label" or (stored_fill and (fills_with_zero or not has_key)):
            return keyed(np.array([missing], stored), np.array([stored_fill], stored))
        return encoded(stored, stored, stored_fill)
    if has_outside and stored_fill and (computed or fills_with_zero):
        if not np.isfinite(pixel := fill_pixel()).all():
            raise ResampError(f"`fill={fill!r}` cannot be mixed with alpha or light: give a number")
        computed.append(encodings.Offset(tuple(pixel.tolist())))
    if computed:
        steps += [encodings.Floating(working), *computed]
        return encoded(working, working, 0.0)
    if fill and not mixes and out_dtype != stored and stored.kind in "iu":
        # These modes copy values in the input's type, which may not hold the fill.
        steps.append(encodings.Floating(working))
        stored = working
    # Real units and the range are judged by the unrounded sum.
    if decodes or watches or holes:
        is_rounded = rounds_in_passes and stored.kind in "iu" and out_dtype.kind in "iu"
        is_summed = (mixes or has_outside) if decodes else (mixes and not is_rounded)
        summed = np.result_type(working, out_dtype) if watches and not decodes else working
        return encoded(stored, summed if is_summed else stored, stored_fill)
    return encoded(stored, out_dtype, stored_fill)


def _has_colour_labels(pixels: PixelFormat, samples: int) -> bool:
    dtype = pixels.dtype
    fits = dtype.kind == "u" and 1 < samples <= 8 // dtype.itemsize
    return fits and not pixels.axes_guessed


def _check_linear_light(pixels: PixelFormat, mode: str, keeps_pixels: bool) -> None:
    colour = pixels.color or "gray"
    reasons = {
        f"`mode={mode!r}`, which mixes no values": not FILTERS[mode].mixes,
        "a resize of the colour axis": not keeps_pixels,
        f"{colour} colour": colour not in ("gray", "rgb"),
        f"{pixels.dtype} values": pixels.dtype.kind not in "buf",
        "values with a slope or an intercept": pixels.scaling != UNSCALED,
    }
    for reason, holds in reasons.items():
        if holds:
            raise ResampError(
                f"`linear_light` filters sRGB and does not apply to {reason}: drop it"
            )
    if pixels.unknown_curve is not None:
        raise ResampError(
            "`linear_light` does not know this input's transfer curve "
            f"(cICP {pixels.unknown_curve}): drop it"
        )


def check_fill(fill: float, dtype: DType, scaling: tuple[float, float]) -> None:
    """Refuse a fill, in real units, that lies beyond the type. One within it is rounded."""
    if dtype.kind not in "iu":
        return
    (slope, intercept), (low, high) = scaling, full_range(dtype)
    if not low - 0.5 <= (fill - intercept) / slope <= high + 0.5:
        beside = "" if scaling == UNSCALED else " with this slope and intercept"
        raise ResampError(
            f"{dtype}{beside} cannot hold the fill, {fill:g}, for what lies outside the input: "
            "use `dtype='float32'`, or another `fill`"
        )
