"""From the options of resize, convert and clip to their steps, after checking that they agree."""

import math
from collections.abc import Sequence

import numpy as np

from resamp.core.arguments import one_of
from resamp.core.bindings import cached
from resamp.core.choices import FITS
from resamp.core.errors import ResampError, warn
from resamp.options.geometry import Spans
from resamp.options.operations import ClipOptions, ResizeOptions
from resamp.options.values import NONE, Modes
from resamp.pipeline.step import Operation, Step
from resamp.presets.resolve import preset
from resamp.steps.cast import Cast
from resamp.steps.codes import KeepLabelCodes
from resamp.steps.crop import Crop, CropToBlocks
from resamp.steps.filtering import Conversion
from resamp.steps.interpolation import CROP, Interpolation
from resamp.steps.resize import Resize
from resamp.steps.sizes import Target

WAYS = ("size", "shape", "scale", "spacing", "bin")
_STEPS = {*WAYS, "set_spacing", "orient", "crop", "color", "extent", "mean", "std", "to_layout"}
_A_SIZE = "`size`, `shape`, `scale` or `spacing`"


def assemble_resize(options: ResizeOptions) -> Operation:
    """With no size, some other step must be asked for."""
    if not options.given.keys() & _STEPS:
        one_of(dict.fromkeys(WAYS), "how large")
    return assemble_steps(options)


@cached
def assemble_steps(options: ResizeOptions) -> Operation:
    """The steps of a resize or a convert, in their order. Each is imported only if it is used."""
    ways = {name: options.given[name] for name in WAYS if name in options.given}
    way = one_of(ways, "how large") if ways else None
    how = _interpolation(options)
    _refuse_what_does_not_apply(options, way, how)
    normalises = options.mean is not None or options.std is not None
    if normalises and np.dtype(options.dtype or float).kind != "f":
        raise ResampError(
            f"`mean` and `std` give floats, which `dtype={options.dtype!r}` would round away: "
            "drop it, or name a float type"
        )
    fill, like, nodata = options.fill, options.like, options.nodata
    conversion = Conversion(
        options.dtype, nodata, fill, bool(options.linear_light), like, normalises
    )
    steps: list[Step] = []
    if options.set_spacing:
        from resamp.steps.spacing import SetSpacing

        steps.append(SetSpacing(options.set_spacing))
    if not (way or options.color):
        steps.append(KeepLabelCodes())
    if options.orient:
        from resamp.steps.orient import Orient

        steps.append(Orient(options.orient))
    steps.append(Crop(options.crop or ()))
    if options.color:
        from resamp.steps.colour import colour_steps

        steps += colour_steps(options.color, fill, nodata, like)
    if options.bin:
        steps.append(CropToBlocks((), options.bin))
    if way:
        target = Target(way, ways[way])
        steps.append(Resize(target, how, conversion, bool(options.draft), not options.color))
    elif normalises and not options.extent:  # What is normalised is converted as it is stored.
        steps.append(Cast(Conversion(nodata=nodata)))
    else:
        steps.append(Cast(conversion))
    if options.extent:
        from resamp.steps.extent import Extent

        steps.append(Extent(options.extent, like, fill, nodata == NONE))
    if normalises:
        from resamp.steps.normalise import Normalise

        dtype = options.dtype or "float32"
        steps.append(Normalise(options.mean, options.std, dtype, like, nodata == NONE))
    if options.to_layout:
        from resamp.steps.layout import Layout

        steps.append(Layout(options.to_layout))
    return Operation(tuple(steps), nodata=nodata)


def with_crop(steps: Sequence[Step], spans: Spans) -> list[Step]:
    """The steps with this crop in place of their own."""
    return [Crop(spans) if type(step) is Crop else step for step in steps]


def _interpolation(options: ResizeOptions) -> Interpolation:
    coordinates = options.coord or (CROP if options.roi else None)
    if coordinates is None and options.spacing and not preset(options.like).spaced_length:
        coordinates = "half_pixel_symmetric"  # which keeps the centre
    return Interpolation(
        modes=options.mode or Modes(),
        like=options.like,
        antialias=options.antialias,
        coordinates=coordinates,
        nearest_mode=options.nearest_mode,
        cubic_a=options.cubic_a,
        exclude_outside=options.exclude_outside,
        policy=FITS[options.fit or "stretch"],
        rounding=options.round,
        roi=options.roi or (),
        is_binning=options.bin is not None,
    )


def _refuse_what_does_not_apply(
    options: ResizeOptions, way: str | None, how: Interpolation
) -> None:
    mode = how.mode_for(is_labels=False, is_light=False)
    named = [mode, *(each for _, each in how.modes.by_axis)]
    modes, coordinates, library = set(named), how.coordinates, preset(options.like)
    is_sized = way not in (None, "bin")
    sets_step = coordinates not in (CROP, "align_corners")
    keeps_step = options.like in (None, "onnx", "onnxruntime") or library.spaced_length
    is_scaled = way == "scale" or (way == "spacing" and not library.spaced_length)
    fills = coordinates == CROP or options.extent or options.color in ("rgb", "gray")
    of_filters = (
        "antialias",
        "exclude_outside",
        "coord",
        "roi",
        "nearest_mode",
        "cubic_a",
        "draft",
    )
    own_step = "its own step, which `roi`, `coord='align_corners'` and that `like` would change"
    # Each option, whether it applies, and what it needs if it does not.
    rules: list[tuple[str, object, str]] = [
        *((name, is_sized, _A_SIZE) for name in of_filters),
        ("mode", way, _A_SIZE),
        ("mode", way != "bin" or modes <= {"area", "label"}, "area or label to `bin`"),
        (
            "like",
            is_sized or (not way and (options.extent or options.color)),
            f"`extent`, `color`, {_A_SIZE}",
        ),
        ("linear_light", way, _A_SIZE),
        ("draft", not modes & {"nearest", "label"}, "a mode that blends"),
        ("cubic_a", "cubic" in modes, "`mode='cubic'`"),
        ("nearest_mode", "nearest" in modes, "`mode='nearest'`"),
        (
            "antialias",
            not how.antialias or modes - {"nearest", "area"},
            "a mode other than nearest and area",
        ),
        (
            "exclude_outside",
            not how.exclude_outside or modes - {"nearest"},
            "a mode other than nearest",
        ),
        ("fill", fills, "`extent`, `color` or `roi`"),
        ("roi", coordinates == CROP, f"`coord={CROP!r}`, which it implies"),
        ("fit", way in ("size", "shape") or how.policy == "stretch", "`size` or `shape`"),
        ("round", is_scaled, "`scale`, or `spacing` with lengths of its own"),
        ("spacing", sets_step and keeps_step, own_step),
    ]
    for name, applies, need in rules:
        if name in options.given and not applies:
            raise ResampError(f"`{name}` does not apply here: it needs {need}")
    if options.size and options.size.empty and how.policy != "stretch":
        raise ResampError("`fit` needs a box, but `size` has an empty side: give both sides")
    if way:  # It refuses a filter that the library lacks, and modes that cannot be mixed.
        how.spec(mode, dict(enumerate(named)) if how.modes.by_axis else {}, None, sizes=[1])


def assemble_clip(options: ClipOptions) -> Operation:
    from resamp.steps.clip import Clip

    ways = {"min": options.min if options.max is None else None, "max": options.max}  # as one
    one_of(ways | {"percentile": options.percentile, "window": options.window}, "where to clip")
    if options.per_channel and options.percentile is None:
        raise ResampError("`per_channel` does not apply here: it needs `percentile`")
    low, high = options.window or (None if n != n else n for n in (options.min, options.max))
    is_closed = low is not None and high is not None and 0 < high - low < math.inf
    if options.rescale and not (is_closed or options.percentile):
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
