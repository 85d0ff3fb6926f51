"""Checks that the options of a resize or a convert are consistent with each other."""

import numpy as np

from resamp.core.arguments import require_one_of
from resamp.core.errors import ResampError
from resamp.options.operations import ResizeOptions
from resamp.options.values import MEAN
from resamp.presets.resolve import preset
from resamp.steps.interpolation import CROP_AND_RESIZE, Interpolation

# The options that say how large the output is. At most one may be given.
SIZE_OPTIONS = ("size", "shape", "scale", "spacing", "bin")
_ANY_SIZE_OPTION = "`size`, `shape`, `scale` or `spacing`"


def refuse_inapplicable_options(
    options: ResizeOptions, size_option: str | None, interpolation: Interpolation, may_warp: bool
) -> None:
    """Refuse options that conflict, or that would have no effect in this call.

    ``size_option`` is the one of ``SIZE_OPTIONS`` that was given, if any. With ``may_warp``, a call
    of a recipe may add a warp later, so the options of a filter and a fill still apply.
    """
    _refuse_conflicts(options)
    warps, pads = options.upright or may_warp, options.extent or options.multiple
    mode = interpolation.mode_for(is_labels=False, is_linear_light=False)
    all_modes = [mode, *(each for _, each in interpolation.modes.by_axis)]
    modes, coordinates, library = set(all_modes), interpolation.coordinates, preset(options.like)
    is_sized = size_option not in (None, "bin")
    sets_step = coordinates not in (CROP_AND_RESIZE, "align_corners")
    keeps_step = options.like in (None, "onnx", "onnxruntime") or library.spaced_length
    is_scaled = size_option == "scale" or (size_option == "spacing" and not library.spaced_length)
    fills = coordinates == CROP_AND_RESIZE or pads or warps or options.color not in (None, "index")
    filter_options = (
        "exclude_outside",
        "coord",
        "roi",
        "nearest_mode",
        "cubic_a",
        "draft",
    )
    needs_own_step = (
        "its own step, which `roi`, `coord='align_corners'` and that `like` would change"
    )
    # Each rule is an option, whether it applies, and what it needs if it does not.
    rules: list[tuple[str, object, str]] = [
        *((name, is_sized, _ANY_SIZE_OPTION) for name in filter_options),
        ("antialias", is_sized or (warps and not size_option), _ANY_SIZE_OPTION),
        ("mode", size_option or warps, _ANY_SIZE_OPTION),
        ("mode", size_option != "bin" or modes <= {"area", "label"}, "area or label to `bin`"),
        (
            "like",
            is_sized or (not size_option and (pads or options.color)),
            f"`extent`, `color`, {_ANY_SIZE_OPTION}",
        ),
        ("linear_light", size_option or warps, _ANY_SIZE_OPTION),
        ("draft", not modes & {"nearest", "label"}, "a mode that blends"),
        ("cubic_a", "cubic" in modes, "`mode='cubic'`"),
        ("nearest_mode", "nearest" in modes, "`mode='nearest'`"),
        (
            "antialias",
            not interpolation.antialias or modes - {"nearest", "area"},
            "a mode other than nearest and area",
        ),
        (
            "exclude_outside",
            not interpolation.exclude_outside or modes - {"nearest"},
            "a mode other than nearest",
        ),
        ("fill", fills, "`extent`, `multiple`, `color`, `upright` or `roi`"),
        ("anchor", pads, "`extent` or `multiple`"),
        ("margin", options.crop_to is not None, "`crop_to`"),
        ("shrink_only", size_option in ("size", "shape"), "`size` or `shape`"),
        ("max_side", options.fit == "outside", "`fit='outside'`"),
        ("round", not options.upright, "no `upright`, which rounds up to hold the whole input"),
        ("draft", not options.upright, "no `upright`"),
        ("roi", coordinates == CROP_AND_RESIZE, f"`coord={CROP_AND_RESIZE!r}`, which it implies"),
        (
            "fit",
            size_option in ("size", "shape") or interpolation.policy == "stretch",
            "`size` or `shape`",
        ),
        ("round", is_scaled, "`scale`, or `spacing` with lengths of its own"),
        ("spacing", sets_step and keeps_step, needs_own_step),
    ]
    for name, applies, need in rules:
        if name in options.given and not applies:
            raise ResampError(f"`{name}` does not apply here: it needs {need}")
    if options.size and options.size.empty and interpolation.policy != "stretch":
        raise ResampError("`fit` needs a box, but `size` has an empty side: give both sides")
    if options.upright:
        interpolation.refuse_for_warp("upright")
    # Building a spec refuses a filter that the library lacks, and modes that cannot be mixed.
    if size_option:
        interpolation.spec(
            mode, dict(enumerate(all_modes)) if interpolation.modes.by_axis else {}, None, sizes=[1]
        )


def _refuse_conflicts(options: ResizeOptions) -> None:
    """Refuse pairs of options that contradict each other."""
    normalises = options.mean or options.std
    if normalises and np.dtype(options.dtype or float).kind != "f":
        raise ResampError(
            f"`mean` and `std` give floats, which `dtype={options.dtype!r}` would round away: "
            "drop it, or name a float type"
        )
    if normalises and options.argmax:
        raise ResampError("`argmax` gives labels, which take no `mean` or `std`: drop one of them")
    if options.fill == MEAN and options.mean is None:
        raise ResampError("`fill='mean'` needs `mean`: give that too, or fill with numbers")
    if options.extent and options.multiple:
        require_one_of({"extent": True, "multiple": True}, "how to pad")
    if options.crop_to is not None and any(axis in "XYZ" for axis, _ in options.crop or ()):
        require_one_of({"crop": True, "crop_to": True}, "where to crop")
