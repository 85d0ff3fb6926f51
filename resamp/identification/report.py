"""The results of ``identify``, and how a match is built from the trials that gave one output."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from resamp.core.choices import LIBRARIES, PREPROCESSING_LIBRARIES
from resamp.core.filters import FILTERS, MODES
from resamp.core.spec import ResizeSpec
from resamp.identification.candidates import Candidate, flag_of, format_flags
from resamp.identification.pair import Pair
from resamp.identification.scoring import ErrorStats, Postprocess, white_level
from resamp.options.values import MEAN
from resamp.presets.resolve import preset


@dataclass(frozen=True)
class Way:
    """One command that gives a match's output."""

    flags: list[str]
    like: str | None
    call: str | None  # the library's own call, if it has one with these attributes


@dataclass(frozen=True)
class Match:
    """Conventions that give the same output on this input. Errors are in the input's units.

    Each channel of the result is ``scale`` × the resized values + ``offset``, after any swap.
    Where ``flags`` have ``--mean``, that is a part of them.
    """

    like: list[str]
    mode: str
    flags: list[str]
    max_error: float
    rms_error: float
    tolerance: float
    swapped_channels: bool
    scale: list[float] | None
    offset: list[float] | None
    # The same as (output / white − mean) / std, the form in which a tensor is usually normalised.
    white: float
    mean: list[float] | None
    std: list[float] | None
    ways: list[Way]
    # For each flag that this input does not settle, the values that give the same output.
    unsettled: dict[str, list[Any]]


class Identification(list[Match]):
    """The matches that explain the result, best first. ``misses`` are the nearest that do not."""

    def __init__(self, matches: list[Match], misses: list[Match], notes: list[str]) -> None:
        super().__init__(matches)
        self.matches, self.misses, self.notes = matches, misses, notes


def make_match(
    members: Sequence[tuple[Candidate, Postprocess]],
    errors: ErrorStats,
    pair: Pair,
    input_flags: Sequence[str],
) -> Match:
    """Describe the conventions that gave one output, with the flags that reproduce it.

    ``members`` are those conventions, the simplest first.
    """
    white = white_level(pair)
    lines = list(zip(errors.scale or (), errors.offset or (), strict=True))
    mean = [-offset / (scale * white) for scale, offset in lines]
    std = [1 / (scale * white) for scale, _ in lines]
    surrounding = {**pair.input_settings, **pair.layout_settings}
    if pair.channels == (0, 0, 0) and "color" not in surrounding:
        surrounding["color"] = "rgb"
    postprocess = members[0][1]
    if postprocess.channels == (2, 1, 0) and pair.source.shape[-1] == 3:
        surrounding["color"] = "bgr"
    # For each of the result's channels, the one that the flags' output has it in.
    output_channels, count = postprocess.channels, pair.source.shape[-1]
    if surrounding.get("color") in ("rgb", "bgr"):
        output_channels, count = (0, 1, 2), 3
    normalisation = _normalisation_settings(mean, std, postprocess, pair, output_channels, count)
    fill = errors.fill
    if isinstance(fill, tuple):
        fill = ",".join(str(each) for _, each in sorted(zip(output_channels, fill, strict=True)))
    if fill == MEAN and not normalisation:
        fill = None
    # The flags of some libraries round before they normalise, and those of others cannot. A call
    # whose own flags would round differently borrows the flags of a member that does not.
    reproducing = [
        each for each in members if not (normalisation and rounds_differently(*each, pair))
    ]
    ways = []
    for member in members:
        stand_in = member if member in reproducing or not reproducing else reproducing[0]
        if stand_in is not member and not member[0].call:
            continue
        candidate, member_postprocess = stand_in
        default_fill = preset(candidate.settings.get("like")).fill or 0
        settings: dict[str, Any] = {**candidate.settings, **surrounding}
        settings |= {"fill": None if fill == default_fill else fill}
        settings.update(normalisation or dict[str, Any](dtype=member_postprocess.dtype))
        words = [*format_flags(settings), *input_flags]
        ways.append(Way(words, member[0].settings.get("like"), member[0].call))
    libraries = {way.like for way in ways if way.call}
    # Only onnxruntime's float32 ties explain such a result, even if the attributes are no call's.
    if all(way.like == "onnxruntime" for way in ways):
        libraries.add("onnxruntime")
    specs = [candidate.spec for candidate, _ in members]
    return Match(
        like=[name for name in (*PREPROCESSING_LIBRARIES, *LIBRARIES) if name in libraries],
        mode=specs[0].mode,
        flags=ways[0].flags,
        max_error=errors.largest,
        rms_error=errors.rms,
        tolerance=errors.tolerance,
        swapped_channels=members[0][1].channels != pair.channels,
        scale=None if errors.scale is None else list(errors.scale),
        offset=None if errors.offset is None else list(errors.offset),
        white=white,
        mean=mean or None,
        std=std or None,
        ways=ways,
        unsettled=_unsettled_flags(specs),
    )


def _normalisation_settings(
    mean: list[float],
    std: list[float],
    postprocess: Postprocess,
    pair: Pair,
    channels: Sequence[int],
    count: int,
) -> dict[str, str]:
    """Write the ``mean`` and ``std`` settings for an output of ``count`` channels.

    ``channels`` has the output's channel for each of the result's. Return no settings if flags
    cannot express the normalisation: if it gives integers, drops a channel or has a std that is not
    positive.
    """
    if not mean or pair.result.dtype.kind != "f" or min(std) <= 0:
        return {}
    slope, intercept = (1, 0) if postprocess.dtype else pair.image.scaling
    texts = (
        (f"{round(m * slope + intercept, 12) + 0.0:.8g}", f"{s * slope:.8g}")
        for m, s in zip(mean, std, strict=True)
    )
    numbers = sorted(set(zip(channels, texts, strict=True)))
    if len(numbers) != count:
        return {}
    columns = zip(*(text for _, text in numbers), strict=True)
    lists = (column[:1] if len(set(column)) == 1 else column for column in columns)
    return dict(zip(("mean", "std"), map(",".join, lists), strict=True))


def rounds_differently(candidate: Candidate, postprocess: Postprocess, pair: Pair) -> bool:
    """Whether a candidate's flags would round the resize otherwise than the result was rounded.

    With ``--mean``, the preset alone decides whether values are rounded before they are normalised.
    """
    can_round = pair.source.dtype.kind in "iu" and candidate.spec.filter.is_blending
    was_rounded = postprocess.dtype is None
    return (
        can_round
        and preset(candidate.settings.get("like")).rounds_before_normalising != was_rounded
    )


def _unsettled_flags(specs: Sequence[ResizeSpec]) -> dict[str, list[Any]]:
    """List the values of each flag that differs among the specs that gave one output."""
    blending_modes = [name for name in MODES if FILTERS[name].is_blending]
    modes_of = {
        "mode": MODES,
        "coordinate_transformation_mode": MODES,
        "nearest_mode": ("nearest",),
        "cubic_coeff_a": ("cubic",),
        "antialias": blending_modes,
        "exclude_outside": blending_modes,
    }
    found = {
        flag_of(name): list(dict.fromkeys(getattr(s, name) for s in specs if s.mode in modes))
        for name, modes in modes_of.items()
    }
    return {flag: values for flag, values in found.items() if len(values) > 1}
