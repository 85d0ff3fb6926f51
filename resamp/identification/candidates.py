"""The conventions to try: every call of every preset, then the wider space of ONNX attributes."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from resamp.core.choices import (
    COORDINATE_MODES,
    LIBRARIES,
    NEAREST_MODES,
    POLICY_BY_FIT,
    PREPROCESSING_LIBRARIES,
)
from resamp.core.coordinates import axis_maps
from resamp.core.errors import ResampError
from resamp.core.filters import FILTERS, MODES, ONNX_MODES
from resamp.core.spec import AxisMap, ResizeSpec
from resamp.identification.pair import Pair
from resamp.presets.resolve import preset, resolve_spec
from resamp.presets.rules import LibraryCall
from resamp.steps.extent import ANCHORED_AXES, anchored_start

# Modes that copy a pixel, such as nearest, are rarer than those that blend.
MODES_LIKELIEST_FIRST = sorted(MODES, key=lambda mode: not FILTERS[mode].is_blending)
COORDINATES = tuple(mode for mode in COORDINATE_MODES if mode != "tf_crop_and_resize")
# Filters that ONNX lacks, such as lanczos, are tried only with the common coordinate modes.
NON_ONNX_MODES = [mode for mode in MODES if FILTERS[mode].is_blending and mode not in ONNX_MODES]
COORDINATES_FOR_NON_ONNX_MODES = ("half_pixel", "half_pixel_symmetric", "align_corners")
CUBIC_COEFFICIENTS = (-0.75, -0.5)
# The denominators of the scales that people type, simplest first.
SCALE_DENOMINATORS = (1, 2, 4, 10, 3, 8, 20, 100, 6, 7, 16, 9, 12, 32, 1000)
# A denominator is skipped if the numerators that give the right length span more than this.
MAX_NUMERATOR_SPAN = 10
# How many scales that all axes share are tried.
MAX_SCALES_TRIED = 4
# A separate scale for each axis is tried only if no denominator is larger than this.
MAX_PER_AXIS_DENOMINATOR = 100
# The multiples that networks need their inputs padded to, the commonest first.
PADDING_MULTIPLES = (32, 64, 16)

# Each setting's keyword in ``Image.resize``, in the order in which flags are printed.
KEYWORDS = {
    **{name: name for name in ("crop", "crop_to", "margin", "flip", "color")},
    **{name: name for name in ("size", "scale", "fit", "like", "mode")},
    "coordinate_transformation_mode": "coord",
    "nearest_mode": "nearest_mode",
    "cubic_coeff_a": "cubic_a",
    **{name: name for name in ("antialias", "exclude_outside", "extent", "multiple")},
    **{name: name for name in ("anchor", "fill", "mean", "std", "dtype", "to_layout")},
    **{name: name for name in ("layout", "series", "auto_orient")},
}


@dataclass(frozen=True, eq=False)
class Candidate:
    """One convention to try: a way to resize that gives the result's lengths.

    ``settings`` are its options, under the keys of ``KEYWORDS``, which has ONNX's names for
    attributes. ``maps`` are the coordinate maps of the spatial axes.
    """

    settings: Mapping[str, Any]
    spec: ResizeSpec
    maps: tuple[AxisMap, ...]
    # The call as its library writes it, if these are the library's own attributes, not overrides.
    call: str | None = None


@dataclass(frozen=True)
class SizeRequest:
    """One way to ask for the result's lengths, both as options and as the inputs of Resize."""

    settings: Mapping[str, str]
    inputs: Mapping[str, Any]


def flag_of(setting: str) -> str:
    """The command-line flag for a setting."""
    return "--" + KEYWORDS[setting].replace("_", "-")


def format_flags(settings: Mapping[str, Any]) -> list[str]:
    """Turn settings into command-line words. Those that are None are left out."""
    words = []
    for name in KEYWORDS:
        flag, value = flag_of(name), settings.get(name)
        if isinstance(value, bool):
            words.append(flag if value else flag.replace("--", "--no-"))
        elif value is not None:
            words += [flag, str(value)]
    return words


def list_candidates(pair: Pair) -> list[Candidate]:
    """List every convention that gives the result's lengths, the likeliest first."""
    all_filter_settings = [*_library_filter_settings(pair), *_onnx_filter_settings(pair)]
    found = (
        make_candidate(pair, size_request, filter_settings, call)
        for size_request in list_size_requests(pair)
        for filter_settings, call in all_filter_settings
    )
    kept = [each for each in found if each is not None]
    return [each for each in kept if not _is_duplicate(each, pair)]


def list_library_candidates(pair: Pair) -> list[Candidate]:
    """List only the libraries' own calls: a few candidates that stand for the rest in a probe."""
    sizes = [each for each in list_size_requests(pair) if "fit" not in each.settings]
    if pair.is_framed:
        sizes = sizes[:1]
    found = (
        make_candidate(pair, size, filter_settings, call)
        for size in sizes
        for filter_settings, call in _library_filter_settings(pair)
        if call
    )
    return [each for each in found if each is not None]


def make_candidate(
    pair: Pair,
    size_request: SizeRequest,
    filter_settings: Mapping[str, Any],
    call: str | None = None,
) -> Candidate | None:
    """Combine a size request with a filter's settings.

    Return None if that gives other lengths than the result's, or if no anchor puts the picture
    where it is.
    """
    spec = resolve_spec(**size_request.inputs, **filter_settings).for_type(pair.source.dtype)
    try:
        maps = axis_maps(spec, pair.lengths)
    except ResampError:  # This convention has no result of that size.
        return None
    if tuple(axis.out_length for axis in maps) != pair.out_lengths:
        return None
    settings = {**size_request.settings, **filter_settings}
    if pair.resized_lengths:
        if (anchor := _find_anchor(pair, filter_settings["like"])) is None:
            return None
        multiple = _find_padding_multiple(pair)
        settings |= {"multiple": multiple, "anchor": None if anchor == "center" else anchor}
        settings["extent"] = (
            None if multiple else _format_sides(pair.letters, pair.result.shape[:-1])
        )
    return Candidate(settings, spec, maps, call)


def _find_anchor(pair: Pair, like: str | None) -> str | None:
    """Find an anchor that puts the resized picture where it lies in the result, or return None.

    The centre is preferred, and then a corner, which holds for more pictures than an edge does.
    """
    sides = list(zip(pair.letters, pair.resized_lengths, pair.result.shape, strict=False))
    for anchor in sorted(ANCHORED_AXES, key=lambda name: (name != "center", "-" not in name)):
        starts = tuple(anchored_start(anchor, preset(like), *side) for side in sides)
        if starts == pair.extent_starts:
            return anchor
    return None


def _find_padding_multiple(pair: Pair) -> int | None:
    """Find the multiple, such as 32, that the resized lengths were padded up to, or return None.

    A square result is likelier to be a fixed size, so it gets none.
    """
    lengths = pair.result.shape[:-1]
    if len(set(lengths)) <= 1:
        return None
    for multiple in PADDING_MULTIPLES:
        if tuple(-(-n // multiple) * multiple for n in pair.resized_lengths) == lengths:
            return multiple
    return None


def with_cubic_coefficient(cubic: Candidate, a: float) -> Candidate:
    settings = {**cubic.settings, "cubic_coeff_a": a}
    return Candidate(settings, cubic.spec._replace(cubic_coeff_a=a), cubic.maps)


def _is_duplicate(candidate: Candidate, pair: Pair) -> bool:
    """Whether another candidate already stands for this one.

    A scale or a fit that comes to exactly out / in repeats the plain size. The preset "pillow12"
    repeats "pillow" unless the order of their passes differs and matters.
    """
    is_exact_ratio = all(axis.scale * axis.length == axis.out_length for axis in candidate.maps)
    # Before an extent, a fit says more than the size does: it holds for other pictures too.
    has_redundant_fit = "fit" in candidate.settings and not pair.resized_lengths
    if is_exact_ratio and ("scale" in candidate.settings or has_redundant_fit):
        return True
    if candidate.settings.get("like") != "pillow12":
        return False
    if candidate.spec.mode == "nearest" or len(candidate.maps) < 2 or pair.source.dtype.kind == "f":
        return True
    lengths = (*pair.lengths[-2:], *pair.out_lengths[-2:])
    old, new = (preset(name).convention.height_first for name in ("pillow12", "pillow"))
    return bool(old and new and old(*lengths) == new(*lengths))


def _library_filter_settings(pair: Pair) -> Iterator[tuple[dict[str, Any], str | None]]:
    """Yield the settings of each call of each preset, with the call as that library writes it."""
    became_float = pair.source.dtype.kind != "f" and pair.result.dtype.kind == "f"
    for like in (*PREPROCESSING_LIBRARIES, *LIBRARIES):
        calls = preset(like).calls
        for call in sorted(calls, key=lambda call: MODES_LIKELIEST_FIRST.index(call.value("mode"))):
            first = next(other for other in calls if other.value("mode") == call.value("mode"))
            filter_settings = {"like": like, "mode": call.value("mode")}
            for name in ("coordinate_transformation_mode", "antialias"):
                if call.value(name) != first.value(name):
                    filter_settings[name] = call.value(name)
            text = call.text if len(pair.axes) < 3 else preset(like).volume_call(call)
            if text and _is_worth_trying(like, call, pair):
                yield filter_settings, text
            elif preset(like).rounds_before_normalising and became_float:
                # Kept for its flags, which round before the mean is subtracted, as no library's do.
                yield filter_settings, None


def _is_worth_trying(like: str, call: LibraryCall, pair: Pair) -> bool:
    """Whether a preset's call could give something that no other preset's does.

    A pipeline, such as torchvision, repeats the library that it is built on, except for its crop,
    its letterbox or a filter of its own.
    """
    if like in LIBRARIES:
        return True
    if (library := preset(like)).mode in NON_ONNX_MODES:
        return bool(call.value("mode") == library.mode)
    is_cropped = any(map(int.__gt__, pair.resized_lengths, pair.result.shape))
    return bool(pair.resized_lengths) and (library.fill is None) == is_cropped


def _onnx_filter_settings(pair: Pair) -> Iterator[tuple[dict[str, Any], None]]:
    """Yield the combinations of filter and ONNX attributes, each with None for a library's call.

    A picture with alpha is tried both ways: without --like alpha is premultiplied, and with
    ``onnx`` it is plain data.
    """
    likes = ["onnx", None] if pair.image.alpha_index is not None else [None]
    shrinks = any(m <= n for n, m in zip(pair.lengths, pair.out_lengths, strict=True))
    for coordinates in COORDINATES:
        coordinate_settings = (
            {} if coordinates == "half_pixel" else {"coordinate_transformation_mode": coordinates}
        )
        for like, antialias in itertools.product(likes, (False, True) if shrinks else (False,)):
            for edges in ({}, {"exclude_outside": True}):
                common = {"like": like, "antialias": antialias, **coordinate_settings, **edges}
                if antialias or not edges:  # plain linear gives the same either way
                    yield {"mode": "linear", **common}, None
                for a in CUBIC_COEFFICIENTS:
                    yield {"mode": "cubic", "cubic_coeff_a": a, **common}, None
                is_usual = like is None and coordinates in COORDINATES_FOR_NON_ONNX_MODES
                for mode in NON_ONNX_MODES if is_usual else ():
                    if not FILTERS[mode].overlaps:
                        yield {"mode": mode, **common}, None
                    elif not antialias:  # which does not apply to it
                        yield {"mode": mode, **common, "antialias": None}, None
        for like, rounding in itertools.product((None, "onnxruntime"), NEAREST_MODES):
            nearest = {"like": like, "mode": "nearest", "nearest_mode": rounding}
            yield {**nearest, **coordinate_settings}, None


def list_size_requests(pair: Pair) -> list[SizeRequest]:
    """List the ways to ask for the result's lengths: a size, a fit to a box, or a simple scale."""
    letters, lengths = pair.letters, pair.out_lengths
    boxes = [(lengths, "stretch"), (lengths, "inside"), (lengths, "outside")]
    if pair.resized_lengths:  # The short side, the long side, or the extent itself.
        short, long = ((pick(lengths),) * len(lengths) for pick in (min, max))
        extent_boxes = [(pair.result.shape[:-1], fit) for fit in ("inside", "outside")]
        usual = (long, "inside") if pair.is_padded else (short, "outside")
        boxes = [*extent_boxes, usual, boxes[0]]
        if _find_padding_multiple(pair):
            boxes = [usual, (short, "outside"), boxes[-1]]
    found = [
        SizeRequest(
            {"size": _format_sides(letters, box)} | ({} if fit == "stretch" else {"fit": fit}),
            {"sizes": box, "keep_aspect_ratio_policy": POLICY_BY_FIT[fit]},
        )
        for box, fit in dict.fromkeys(boxes)
    ]
    per_axis = [_simple_scales(*each) for each in zip(pair.lengths, pair.out_lengths, strict=True)]
    shared = [scale for scale in per_axis[0] if all(scale in scales for scales in per_axis)]
    choices = [(scale,) * len(per_axis) for scale in shared[:MAX_SCALES_TRIED]]
    simplest = tuple(
        scales[0]
        for scales in per_axis
        if scales and scales[0].denominator <= MAX_PER_AXIS_DENOMINATOR
    )
    if len(simplest) == len(per_axis) and simplest not in choices:
        choices.append(simplest)
    for scales in choices:
        texts = list(map(_format_scale, scales))
        text = texts[0] if len(set(texts)) == 1 else _format_sides(letters, texts)
        found.append(SizeRequest({"scale": text}, {"scales": scales}))
    return found


def _simple_scales(length: int, out_length: int) -> list[Fraction]:
    """List the simple scales that may give this length, whether rounded or truncated."""
    low, high = Fraction(2 * out_length - 1, 2 * length), Fraction(out_length + 1, length)
    scales: dict[Fraction, None] = {}
    for denominator in SCALE_DENOMINATORS:
        first, last = math.ceil(low * denominator), math.floor(high * denominator)
        if last - first <= MAX_NUMERATOR_SPAN:
            scales.update(dict.fromkeys(Fraction(k, denominator) for k in range(first, last + 1)))
    return list(scales)


def _format_scale(scale: Fraction) -> str:
    """Write a scale as a decimal if that is exact, such as 0.25, or else as a fraction, 1/3."""
    decimal = f"{float(scale):.10g}"
    return decimal if Fraction(decimal) == scale else str(scale)


def _format_sides(letters: list[str], sides: Iterable[object]) -> str:
    """Write a value for each axis as flags take them: "640x480", or else "x=640,z=30"."""
    by_letter = dict(zip(letters, map(str, sides), strict=True))
    if sorted(letters) in (["X", "Y"], ["X", "Y", "Z"]):
        return "x".join(by_letter[letter] for letter in sorted(letters))
    return ",".join(f"{letter.lower()}={side}" for letter, side in by_letter.items())
