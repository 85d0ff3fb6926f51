"""Chooses the load and store stages that keep the meaning of an image's values in a filter.

They deal with alpha, linear light, no-data, a slope and an intercept, and 1-bit values.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import numpy as np

from resamp.core import dtypes
from resamp.core.dtypes import DType
from resamp.core.errors import ResampError
from resamp.core.filters import FILTERS
from resamp.core.raster import UNSCALED
from resamp.pipeline.pixels import PixelFormat
from resamp.plans.saturation import may_saturate
from resamp.plans.stages import (
    MAX_FILTER_SAMPLES,
    Converter,
    FilterStages,
    ValueOperation,
    ValueStage,
    make_operation,
    make_saturation_check,
)
from resamp.presets.resolve import preset
from resamp.steps import nodata
from resamp.steps.channels import ChannelValues, channel_axis
from resamp.steps.nodata import NoData
from resamp.steps.value_routes import KernelRequest, ValueRoute

# The notes with which a job's report says what was done to the values.
EXPAND_BITS_NOTE = "1-bit to 0/255"
REAL_UNITS_NOTE = "scl_slope"
LINEAR_LIGHT_NOTE = "linear light"
PREMULTIPLY_NOTE = "alpha premultiplication"
NODATA_NOTE = "keeping no-data apart"

_BYTE = np.dtype(np.uint8)
EXPAND_BITS = Converter((make_operation("expand_bits", np.uint8(255)),), _BYTE)


class KernelTraits(NamedTuple):
    """The properties of a resampling kernel that the conversions around it depend on."""

    mode: str
    # Whether any pixel moves. If none does, colour that is hidden under alpha can stay.
    moves: bool = True
    # False if the S axis is itself resampled, so that a pixel's samples are plain data.
    keeps_pixels: bool = True
    # Whether a palette's indices may be resampled in place of its colours.
    may_take_codes: bool = True
    # Whether some outputs may lie outside the input.
    has_outside: bool = False
    # Whether it rounds to the stored dtype between its passes.
    rounds_in_passes: bool = False
    # Whether the stages can run inside it. They cannot in a B-spline warp, which reads coefficients
    # and not the input itself.
    takes_stages: bool = True
    # Whether it accepts a fill for each index along the array's last axis.
    takes_pixel_fill: bool = False


class RouteBuilder:
    """Builds the ``ValueRoute`` for one pixel format and one kernel.

    ``dtype`` is the dtype that was asked for, if any, and the result is then in real units. Outputs
    that lie outside the input get ``fill``, in real units. By default they are no-data, or else 0.
    """

    def __init__(
        self,
        pixels: PixelFormat,
        kernel: KernelTraits,
        dtype: DType | None,
        missing: NoData | None,
        fill: float | ChannelValues | None,
    ) -> None:
        self.pixels, self.kernel, self.is_blending = (
            pixels,
            kernel,
            FILTERS[kernel.mode].is_blending,
        )
        self.expands_bits = pixels.dtype.kind == "b" and self.is_blending
        self.stored_dtype = _BYTE if self.expands_bits else pixels.dtype
        self.white = 255.0 if self.expands_bits else pixels.full_scale
        self.out_dtype = self.stored_dtype if dtype is None else dtype
        self.gives_real_units = dtype is not None and pixels.scaling != UNSCALED
        if self.is_blending:
            dtypes.require_number(self.stored_dtype, kernel.mode)
        elif self.out_dtype != self.stored_dtype:
            require_real_numbers(self.stored_dtype)
        self.working_dtype = np.dtype(dtypes.accumulator_type(self.stored_dtype, self.out_dtype))
        exact = np.dtype(np.float64) if self.gives_real_units else self.stored_dtype
        self.counts_saturation = may_saturate(exact, self.out_dtype)

        has_samples = "S" in pixels.axes and kernel.keeps_pixels
        self.axis = pixels.axes.index("S") if has_samples else None
        self.alpha = pixels.alpha if has_samples else None
        scaling = pixels.scaling if self.gives_real_units else UNSCALED
        self.missing = missing and missing.for_result(self.out_dtype, scaling, self.alpha)
        self.notes = [EXPAND_BITS_NOTE] if self.expands_bits else []
        if self.gives_real_units:
            self.notes.append(REAL_UNITS_NOTE)
        self._choose_fill(fill)

    def _choose_fill(self, fill: float | ChannelValues | None) -> None:
        """Set the stored values of the fill, and whether outputs outside the input are no-data."""
        (slope, intercept), missing = self.pixels.scaling, self.missing
        if missing and missing.is_padding:
            fill = fill or 0.0
        self.is_outside_missing = bool(
            missing and fill in (None, missing.value * slope + intercept)
        )
        # Stored values: one for all channels, or one for each.
        self.fills: ChannelValues = (0.0,)
        if self.kernel.has_outside and missing and self.is_outside_missing:
            self.fills = (missing.value,)
        elif self.kernel.has_outside:
            reals = fill if isinstance(fill, tuple) else (fill or 0.0,)
            scaling = UNSCALED if self.gives_real_units else self.pixels.scaling
            for each in reals:
                check_fill(each, self.out_dtype, scaling)
            self.fills = tuple((each - intercept) / slope for each in reals)
        # The fill of the channel whose route is being built.
        self.fill = self.fills[0]

    def build_route(self, linear_light: bool, like: str | None) -> ValueRoute:
        """Build the route, and add what it does to the values to ``notes``."""
        if linear_light:
            _check_linear_light(self.pixels, self.kernel)
        if self.has_colour_labels:
            route = self._colour_label_route()
        elif not self.is_blending:
            route = self._for_each_fill(self._copy_route)
        elif not linear_light and self._premultiplies_as_pillow(like):
            route = self._pillow_route()
        else:
            to_light, from_light = self._light_stages(linear_light, like)
            mix = functools.partial(self._blend_route, to_light, from_light)
            takes_pixels = self.alpha is not None and (to_light or self.missing)
            route = mix() if takes_pixels else self._for_each_fill(mix)
        is_plain = route == ValueRoute(KernelRequest(self.stored_dtype, self.stored_dtype))
        if self.missing and not is_plain:
            self.notes.append(NODATA_NOTE)
        before = (EXPAND_BITS, *route.before) if self.expands_bits else route.before
        return route._replace(before=before, counts_saturation=self.counts_saturation)

    def _for_each_fill(self, build_route: Callable[[], ValueRoute]) -> ValueRoute:
        """Build one route, or one for each channel if they have fills of their own.

        This is for a kernel that treats the channels independently.
        """
        if len(self.fills) == 1:
            return build_route()
        routes = []
        for fill in self.fills:
            self.fill = fill
            routes.append(build_route())
        first, axis = routes[0], channel_axis(self.pixels, "fill")
        is_plain = not (first.request.stages or first.adds_axis)
        if is_plain and self.kernel.takes_pixel_fill and axis == len(self.pixels.axes) - 1:
            fills = tuple(cast(float, each.request.fill) for each in routes)
            return first._replace(request=first.request._replace(fill=fills))
        return first._replace(channel_axis=axis, channel_routes=tuple(routes))

    # The last operations of every route

    def _output_stage(self, dtype: DType) -> ValueStage:
        """Build the operations from a kernel's results, of ``dtype``, to the output's values."""
        stage: ValueStage = ()
        if self.gives_real_units:
            dtype = np.dtype(np.float64)
            stage += (
                make_operation("cast", element=dtype.name),
                make_operation("scale", *self.pixels.scaling),
            )
        if self.counts_saturation:
            stage += (make_saturation_check(dtype, self.out_dtype),)
        stage += (make_operation("round_to", element=self.out_dtype.name),)
        return stage + (self.missing.marking_stage(self.out_dtype) if self.missing else ())

    def _output_converters(self, dtype: DType) -> tuple[Converter, ...]:
        """Build the converter, if one is needed, to follow a kernel that gives stored values."""
        if dtype == self.out_dtype == self.stored_dtype and not self.gives_real_units:
            return ()
        stage = self.missing.detection_stage(dtype, self.pixels.samples) if self.missing else ()
        if dtype.kind == "b":
            stage += (make_operation("expand_bits", np.uint8(1)),)
        axis = self.axis if self.missing and self.alpha is not None else None
        return (
            Converter(stage + self._output_stage(dtype), self.out_dtype, axis, self.pixels.samples),
        )

    # Kernels that copy or vote

    def _copy_route(self) -> ValueRoute:
        """Build the route for nearest or label mode, which only pick among the input's values."""
        dtype = self.stored_dtype
        before: tuple[Converter, ...] = ()
        is_converted = self.out_dtype != dtype or self.gives_real_units
        can_hold_fills = all(nodata.can_hold(dtype, fill) for fill in self.fills if fill)
        if is_converted and dtype.kind in "biu" and not can_hold_fills:
            # The kernel copies values in their own type, which must hold the fill too.
            stage = (make_operation("expand_bits", np.uint8(1)),) if dtype.kind == "b" else ()
            dtype = np.result_type(dtype, np.float32)
            before = (Converter((*stage, make_operation("cast", element=dtype.name)), dtype),)
        label = self.missing.value if self.missing and self.kernel.mode == "label" else None
        request = KernelRequest(dtype, dtype, self.fill, label)
        return ValueRoute(request, before, self._output_converters(dtype))

    @property
    def has_colour_labels(self) -> bool:
        """Whether label mode takes each pixel's samples together, as one label of up to 64 bits."""
        pixels, dtype = self.pixels, self.stored_dtype
        fits = dtype.kind == "u" and 1 < pixels.samples <= 8 // dtype.itemsize
        is_vote = self.kernel.mode == "label" and self.axis is not None
        return is_vote and fits and not pixels.axes_guessed

    def _colour_label_route(self) -> ValueRoute:
        """Build the route that packs each pixel into one integer, so that a colour is one label."""
        stored = self.stored_dtype
        samples = self.pixels.samples
        bits = 8 * self.stored_dtype.itemsize
        packed = np.dtype(np.uint32 if bits * samples <= 32 else np.uint64)

        def label_of(pixel: Sequence[float]) -> int:
            lowest_first = enumerate(reversed(pixel))
            return sum(int(dtypes.convert(v, stored)) << bits * k for k, v in lowest_first)

        missing = None
        if self.missing:
            missing = label_of([self.missing.value * (k != self.alpha) for k in range(samples)])
        fill = label_of(self._fill_pixel(samples))
        if missing is not None and self.is_outside_missing and self.kernel.has_outside:
            fill = missing
        pack = Converter((make_operation("pack", element=packed.name),), packed, self.axis, 1)
        unpacking = make_operation("unpack", element=stored.name, samples=samples)
        after = (
            Converter((unpacking,), stored, self.axis, samples),
            *self._output_converters(stored),
        )
        return ValueRoute(KernelRequest(packed, packed, fill, missing), (pack,), after)

    # Kernels that blend

    def _premultiplies_as_pillow(self, like: str | None) -> bool:
        """Whether alpha is to be premultiplied in 8 bits, to match the library in ``like``."""
        is_straight = self.alpha is not None and not self.pixels.is_premultiplied
        is_plain = self.stored_dtype == self.out_dtype == _BYTE and not (
            any(self.fills) or self.missing
        )
        return is_straight and is_plain and preset(like).premultiplies and not self.gives_real_units

    def _pillow_route(self) -> ValueRoute:
        """Build the route that premultiplies as Pillow does, rounding to bytes on both sides."""
        before, after = (
            Converter(
                (make_operation(name, alpha=self.alpha),), _BYTE, self.axis, self.pixels.samples
            )
            for name in ("premultiply_as_pillow", "unpremultiply_as_pillow")
        )
        self.notes.append(PREMULTIPLY_NOTE)
        return ValueRoute(KernelRequest(_BYTE, _BYTE), (before,), (after,))

    def _light_stages(self, linear_light: bool, like: str | None) -> tuple[ValueStage, ValueStage]:
        """Build the operations that make values safe to blend, and those that undo them.

        They decode to linear light if that was asked for, and premultiply by alpha.
        """
        pixels, alpha = self.pixels, self.alpha
        premultiply, unpremultiply = (
            make_operation(name, 1 / self.white, alpha=alpha)
            for name in ("premultiply", "unpremultiply")
        )
        # The libraries that ``like`` names know nothing of alpha, unless they premultiply.
        heeds_alpha = like is None or pixels.is_masked or preset(like).premultiplies
        pairs = []
        if linear_light:
            self.notes.append(LINEAR_LIGHT_NOTE)
            if alpha is not None and pixels.is_premultiplied:
                pairs.append((unpremultiply, premultiply))
            pairs.append(self._transfer_curves())
        if alpha is not None and (linear_light or (heeds_alpha and not pixels.is_premultiplied)):
            self.notes.append(PREMULTIPLY_NOTE)
            pairs.append((premultiply, unpremultiply))
        return tuple(do for do, _ in pairs), tuple(undo for _, undo in reversed(pairs))

    def _transfer_curves(self) -> tuple[ValueOperation, ValueOperation]:
        """Build the operations that decode gamma or sRGB to linear light, and encode it again."""
        white, alpha = self.white, self.alpha
        if gamma := self.pixels.gamma:
            decode = make_operation("apply_gamma", 1 / white, 1 / gamma, 1, alpha=alpha)
            return decode, make_operation("apply_gamma", 1, gamma, white, alpha=alpha)
        is_bounded = (
            self.stored_dtype.kind == "u" and white == dtypes.full_range(self.stored_dtype)[1]
        )
        is_bounded = is_bounded and not self.pixels.is_premultiplied
        decode = make_operation("decode_srgb", 1 / white, alpha=alpha, is_bounded=is_bounded)
        return decode, make_operation("encode_srgb", white, alpha=alpha)

    def _blend_route(self, to_light: ValueStage, from_light: ValueStage) -> ValueRoute:
        """Build the route for a blending filter, given the stages from ``_light_stages``."""
        stored, working, missing = self.stored_dtype, self.working_dtype, self.missing
        if not (to_light or missing):
            return self._plain_blend_route()
        samples = 1 if self.alpha is None else self.pixels.samples
        load = (make_operation("cast", element=working.name), *to_light)
        store = from_light + self._output_stage(working)
        padding = self._padding_pixel(to_light, samples)
        if missing:
            load = (
                *missing.detection_stage(stored, samples),
                *load,
                make_operation("weigh_missing"),
            )
            store = (make_operation("renormalise"), *store)
            padding = (0.0,) * samples + (1.0,) if self.is_outside_missing else (*padding, 0.0)
        request, planes = KernelRequest(working, working), len(padding)
        is_last = self.axis == len(self.pixels.axes) - 1
        fits = samples == 1 or (is_last and samples <= MAX_FILTER_SAMPLES)
        if self.kernel.takes_stages and fits:
            stages = FilterStages(stored, self.out_dtype, load, store, samples, planes, padding)
            return ValueRoute(request._replace(stages=stages))
        adds_axis = samples == 1 and planes > 1
        axis = len(self.pixels.axes) if adds_axis else self.axis if samples > 1 else None
        return ValueRoute(
            request._replace(fill=padding[0]),
            before=(Converter(load, working, axis, planes),),
            after=(Converter(store, self.out_dtype, axis, samples),),
            adds_axis=adds_axis,
            plane_fills=padding if self.kernel.has_outside and len(set(padding)) > 1 else (),
        )

    def _fill_pixel(self, samples: int) -> ChannelValues:
        """Return the stored fill for each sample of a pixel."""
        return self.fills if len(self.fills) == samples > 1 else (self.fill,) * samples

    def _padding_pixel(self, to_light: ValueStage, samples: int) -> ChannelValues:
        """Return a pixel of the fill as the filter sees it, after ``to_light``."""
        fills = self._fill_pixel(samples)
        if not (to_light and any(fills)) or self.is_outside_missing:
            return fills
        pixel = dtypes.convert(np.array(fills), self.stored_dtype).astype(self.working_dtype)
        pixel = Converter(to_light, self.working_dtype, 0, samples)(pixel)
        if not np.isfinite(pixel).all():
            raise ResampError(
                f"`fill={self.fill!r}` cannot be mixed with alpha or light: give a number"
            )
        return tuple(pixel.tolist())

    def _plain_blend_route(self) -> ValueRoute:
        """Build the route for a blending filter whose input needs no conversion.

        The slope is applied to the unrounded sums, and saturation is judged by them.
        """
        stored, out_dtype, working = self.stored_dtype, self.out_dtype, self.working_dtype
        if not self.gives_real_units:
            if out_dtype in (stored, working):
                return ValueRoute(KernelRequest(stored, out_dtype, self.fill))
            if self.kernel.rounds_in_passes and stored.kind in "iu" and out_dtype.kind in "iu":
                request = KernelRequest(stored, stored, self.fill)
                return ValueRoute(request, after=self._output_converters(stored))
        request, store = KernelRequest(stored, working, self.fill), self._output_stage(working)
        if not self.kernel.takes_stages:
            return ValueRoute(request, after=(Converter(store, out_dtype),))
        stages = FilterStages(stored, out_dtype, (), store, padding=(self.fill,))
        return ValueRoute(request._replace(stages=stages))


def require_real_numbers(dtype: DType) -> None:
    """Refuse to change the dtype of values that are not real numbers, such as complex ones."""
    if dtype.kind not in "biuf" and not dtypes.is_number(dtype):
        raise ResampError(f"`dtype` converts real numbers, and the input is {dtype}: drop it")


def _check_linear_light(pixels: PixelFormat, kernel: KernelTraits) -> None:
    """Refuse `linear_light` for an image or a filter to which it does not apply."""
    colour, mode = pixels.color or "gray", kernel.mode
    reasons = {
        f"`mode={mode!r}`, which mixes no values": not FILTERS[mode].is_blending,
        "a resize of the colour axis": not kernel.keeps_pixels,
        f"{colour} colour": colour not in ("gray", "rgb"),
        f"{pixels.dtype} values": pixels.dtype.kind not in "buf",
        "values with a slope or an intercept": pixels.scaling != UNSCALED,
    }
    for reason, is_true in reasons.items():
        if is_true:
            raise ResampError(
                f"`linear_light` filters sRGB and does not apply to {reason}: drop it"
            )
    if pixels.unknown_curve is not None:
        raise ResampError(
            "`linear_light` does not know this input's transfer curve "
            f"(cICP {pixels.unknown_curve}): drop it"
        )


def check_fill(fill: float, dtype: DType, scaling: tuple[float, float]) -> None:
    """Refuse a fill, in real units, that is outside an integer dtype's range after rounding."""
    if dtype.kind not in "iu":
        return
    (slope, intercept), (low, high) = scaling, dtypes.full_range(dtype)
    if not low - 0.5 <= (fill - intercept) / slope <= high + 0.5:
        beside = "" if scaling == UNSCALED else " with this slope and intercept"
        raise ResampError(
            f"{dtype}{beside} cannot hold the fill, {fill:g}, for what lies outside the input: "
            "use `dtype='float32'`, or another `fill`"
        )
