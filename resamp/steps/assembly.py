"""Builds the steps of resize, convert and clip from their options, after checking the options."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from typing import NamedTuple

from resamp.core.arguments import require_one_of
from resamp.core.bindings import cached
from resamp.core.choices import POLICY_BY_FIT
from resamp.core.errors import ResampError, warn
from resamp.core.plan import path_of
from resamp.formats.files.sources import explain_secondary_input, is_path, snapshot_raster
from resamp.options.geometry import NONZERO, Spans
from resamp.options.operations import ClipOptions, ResizeOptions
from resamp.options.values import AUTO, NONE, FilterModes
from resamp.pipeline.step import Operation, Step
from resamp.presets.resolve import preset
from resamp.steps.agreement import SIZE_OPTIONS, refuse_inapplicable_options
from resamp.steps.cast import Cast
from resamp.steps.channels import Fill, MeanFill
from resamp.steps.codes import KeepLabelCodes
from resamp.steps.crop import Crop, CropToBlocks
from resamp.steps.filtering import ValueConversion
from resamp.steps.interpolation import CROP_AND_RESIZE, Interpolation
from resamp.steps.orient import Flip, Orient
from resamp.steps.resize import Resize
from resamp.steps.sizes import SizeTarget

# The options that ask for a step. A resize needs at least one of them.
_STEP_OPTIONS = {
    *SIZE_OPTIONS,
    *("set_spacing", "orient", "crop", "crop_to", "flip", "color", "upright", "argmax"),
    *("extent", "multiple", "mean", "std", "to_layout"),
}


class Assembly(NamedTuple):
    """The steps of a resize or a convert, in groups, so that a call of a recipe can replace some.

    The groups run in the order of the fields, from ``first`` to ``last``.
    """

    # Before the crop: setting the spacing, the crop to the foreground, and orienting.
    first: tuple[Step, ...]
    crop: Spans
    flip: str
    colouring: tuple[Step, ...]
    # The resize, or the cast that takes its place.
    sizing: tuple[Step, ...]
    # The argmax, the extent, normalising and the layout.
    last: tuple[Step, ...]
    is_upright: bool
    interpolation: Interpolation
    conversion: ValueConversion
    # The files that the steps read, apart from the image.
    files: tuple[str, ...]

    def steps(self, warp: Step | None = None) -> tuple[Step, ...]:
        """Return the steps to run, with an optional warp that acts on the input before the crop.

        With a warp or ``upright``, the steps that move pixels are fused into one ``SinglePass``.
        """
        if warp is None and not self.is_upright:
            return (
                *self.first,
                *self._crop_and_flip(self.crop),
                *self.colouring,
                *self.sizing,
                *self.last,
            )
        from resamp.steps.single_pass import SinglePass

        if warp is None:
            before, fused = self._crop_and_flip(self.crop), self.sizing
        else:
            spatial = tuple([span for span in self.crop if span[0] in "XYZ"])
            before = [Crop(tuple([span for span in self.crop if span not in spatial]))]
            fused = (warp, *self._crop_and_flip(spatial), *self.sizing)
        single_pass = SinglePass(fused, self.interpolation, self.conversion)
        return (*self.first, *before, *self.colouring, single_pass, *self.last)

    def unfused_steps(self, warp: Step | None = None) -> tuple[Step, ...]:
        """Return the steps without fusing any. Call this on the result of ``for_geometry``."""
        warps = () if warp is None else (warp,)
        return (*self.first, *warps, *self._crop_and_flip(self.crop), *self.sizing, *self.last)

    def for_geometry(self) -> Assembly:
        """Return an assembly that only works out where the pixels go, not their values."""

        def geometry_only(steps: Sequence[Step]) -> tuple[Step, ...]:
            return tuple(filter(None, (step.for_geometry() for step in steps)))

        return self._replace(
            first=geometry_only(self.first),
            sizing=geometry_only(self.sizing),
            last=geometry_only(self.last),
        )

    def _crop_and_flip(self, crop: Spans) -> list[Step]:
        steps: list[Step] = [Crop(crop)] if crop else []
        return [*steps, Flip(self.flip)] if self.flip else steps


def assemble_resize(options: ResizeOptions) -> Operation:
    """Build the operation of a resize, which must ask for at least one step."""
    require_a_step(options)
    return assemble_steps(options)


def require_a_step(options: ResizeOptions) -> None:
    """Refuse options that ask for neither a size nor any other step."""
    if not options.given.keys() & _STEP_OPTIONS:
        require_one_of(dict.fromkeys(SIZE_OPTIONS), "how large")


def assemble_steps(options: ResizeOptions) -> Operation:
    """Build the operation of a resize or a convert, or reuse the one cached for these options."""
    has_mask = options.crop_to is not None and options.crop_to is not NONZERO
    # An operation with a mask is not cached, since the mask may have changed since the last call.
    return _build_operation(options) if has_mask else _cached_operation(options)


def _build_operation(options: ResizeOptions) -> Operation:
    assembly = assemble(options)
    return Operation(assembly.steps(), assembly.files, options.nodata)


_cached_operation = cached(_build_operation)


def assemble(options: ResizeOptions, may_warp: bool = False) -> Assembly:
    """Check the options of a resize or a convert, and build its steps in groups.

    With ``may_warp``, a warp may be added to them later. The modules of the rarer steps are
    imported only when they are used.
    """
    given_sizes = {name: options.given[name] for name in SIZE_OPTIONS if name in options.given}
    size_option = require_one_of(given_sizes, "how large") if given_sizes else None
    interpolation = _interpolation(options)
    refuse_inapplicable_options(options, size_option, interpolation, may_warp)
    normalises, like, nodata = bool(options.mean or options.std), options.like, options.nodata
    fill: Fill = (
        MeanFill(options.mean or (), like) if isinstance(options.fill, str) else options.fill
    )
    conversion = ValueConversion(
        options.dtype, nodata, fill, bool(options.linear_light), like, normalises
    )
    first, files = _first_steps(options, size_option)
    colouring: list[Step] = []
    if options.color:
        from resamp.steps.colour import colour_steps

        colouring = colour_steps(options.color, None if options.argmax else fill, nodata, like)
    last: list[Step] = []
    if options.argmax:
        from resamp.steps.argmax import split_for_argmax

        conversion, last = split_for_argmax(conversion)
    resize = None
    if size_option:
        target = SizeTarget(size_option, given_sizes[size_option])
        resize = Resize(target, interpolation, conversion, bool(options.draft), not options.color)
    sizing: list[Step] = [CropToBlocks((), options.bin)] if options.bin else []
    if options.upright:
        from resamp.steps.output_grids import Upright

        sizing.append(
            Upright(resize, interpolation.antialiases(interpolation.mode_for(False, False)))
        )
    elif resize:
        sizing.append(resize)
    elif normalises and not (options.extent or options.multiple):
        sizing.append(
            Cast(ValueConversion(nodata=nodata))
        )  # Normalising converts the dtype itself.
    else:
        sizing.append(Cast(conversion))
    return Assembly(
        tuple(first),
        options.crop or (),
        options.flip or "",
        tuple(colouring),
        tuple(sizing),
        (*last, *_last_steps(options)),
        bool(options.upright),
        interpolation,
        conversion,
        files,
    )


def _first_steps(
    options: ResizeOptions, size_option: str | None
) -> tuple[list[Step], tuple[str, ...]]:
    """Build the steps that come before the crop, and list the files that they read."""
    steps: list[Step] = []
    files: tuple[str, ...] = ()
    if options.set_spacing:
        from resamp.steps.spacing import SetSpacing

        steps.append(SetSpacing(options.set_spacing))
    if not (size_option or options.color):
        steps.append(KeepLabelCodes())
    if (crop_to := options.crop_to) is not None:
        from resamp.steps.foreground import CropToForeground

        # The box is the same in any orientation. It is found first, where a mask fits the input.
        mask = None
        if crop_to is not NONZERO:
            with explain_secondary_input(crop_to):
                mask = snapshot_raster(crop_to)
            files = os.fspath(crop_to) if is_path(crop_to) else "", path_of(mask.data)
        settings = options.margin, options.crop or (), options.nodata, bool(options.set_spacing)
        steps.append(CropToForeground(mask, *settings))
    if options.orient:
        steps.append(Orient(options.orient))
    return steps, tuple(filter(None, files))


def _last_steps(options: ResizeOptions) -> list[Step]:
    """Build the steps that come after the resize: the extent, normalising and the layout."""
    steps: list[Step] = []
    like, fill, ignores_nodata = options.like, options.fill, options.nodata == NONE
    if options.mean or options.std:
        from resamp.steps.normalise import Normalise

        dtype = options.dtype or "float32"
        steps.append(Normalise(options.mean, options.std, dtype, like, ignores_nodata))
    if sides := options.extent or options.multiple:
        from resamp.steps.extent import Extent

        place = options.anchor or "center", options.multiple is not None
        if not isinstance(fill, str):
            steps.insert(0, Extent(sides, like, fill, ignores_nodata, *place))
        else:
            # For fill='mean', pad after normalising: the padding is then exactly 0, and is left
            # out of the statistics.
            steps.append(Extent(sides, like, 0, True, *place))
            if AUTO in (options.mean, options.std) and options.extent:
                steps.insert(0, Extent(sides, like, 0, True, *place, pads=False))
    if options.to_layout:
        from resamp.steps.layout import ToLayout

        steps.append(ToLayout(options.to_layout))
    return steps


def _interpolation(options: ResizeOptions) -> Interpolation:
    """Collect the options that choose the filter and the coordinate map."""
    coordinates = options.coord or (CROP_AND_RESIZE if options.roi else None)
    if coordinates is None and options.spacing and not preset(options.like).spaced_length:
        coordinates = "half_pixel_symmetric"  # which keeps the centre
    return Interpolation(
        modes=options.mode or FilterModes(),
        like=options.like,
        antialias=options.antialias,
        coordinates=coordinates,
        nearest_mode=options.nearest_mode,
        cubic_a=options.cubic_a,
        exclude_outside=options.exclude_outside,
        policy=POLICY_BY_FIT[options.fit or "stretch"],
        rounding=options.round,
        roi=options.roi or (),
        is_binning=options.bin is not None,
        max_side=options.max_side,
        shrinks_only=bool(options.shrink_only),
    )


def assemble_clip(options: ClipOptions) -> Operation:
    """Check the options of a clip, and build its operation."""
    from resamp.steps.clip import Clip

    # `min` and `max` together count as one way to give the bounds.
    ways = {"min": options.min if options.max is None else None, "max": options.max}
    require_one_of(
        ways | {"percentile": options.percentile, "window": options.window}, "where to clip"
    )
    if options.per_channel and options.percentile is None:
        raise ResampError("`per_channel` does not apply here: it needs `percentile`")
    low, high = options.window or (None if n != n else n for n in (options.min, options.max))
    is_finite_range = low is not None and high is not None and 0 < high - low < math.inf
    if options.rescale and not (is_finite_range or options.percentile):
        raise ResampError(
            "`rescale` needs a finite `min` below a finite `max`; "
            "`percentile='0,100'` takes the data's own range"
        )
    if low is not None and high is not None and low > high:
        warn(f"`min={low:g}` is above `max={high:g}`, so every value becomes {high:g}")
    clip = Clip(
        None if options.percentile else [(low, high)],
        options.percentile,
        bool(options.per_channel),
        bool(options.rescale),
        options.dtype,
        options.nodata,
    )
    return Operation((clip,), nodata=options.nodata)
