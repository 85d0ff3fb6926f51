"""What identify found."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from resamp.core.choices import LIBRARIES
from resamp.core.filters import FILTERS, MODES
from resamp.identification.candidates import Candidate, flag_of, flags
from resamp.identification.errors import Errors, Reading
from resamp.identification.pair import Pair


@dataclass(frozen=True)
class Way:
    """One command that gives a match's output."""

    flags: list[str]
    like: str | None
    call: str | None  # the library's own call, if it has one with these attributes


@dataclass(frozen=True)
class Match:
    """Conventions that give the same output on this input. Errors are in the input's units.

    The result is ``scale`` × output + ``offset`` for each of its channels, after any swap.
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


class Report(list[Match]):
    """The matches that explain the result, best first. ``misses`` are the nearest that do not."""

    def __init__(self, matches: list[Match], misses: list[Match], notes: list[str]) -> None:
        super().__init__(matches)
        self.matches, self.misses, self.notes = matches, misses, notes


def make_match(
    members: Sequence[tuple[Candidate, Reading]],
    errors: Errors,
    pair: Pair,
    reading_flags: Sequence[str],
) -> Match:
    """The members come simplest first."""
    ways = [
        Way(
            [*flags({**candidate.settings, "dtype": reading.dtype}), *reading_flags],
            candidate.settings.get("like"),
            candidate.call,
        )
        for candidate, reading in members
    ]
    libraries = {way.like for way in ways if way.call}
    if all(way.like == "onnxruntime" for way in ways):  # its float32 ties, under other attributes
        libraries.add("onnxruntime")
    specs = [candidate.spec for candidate, _ in members]
    white = float(pair.image._full_scale)
    lines = list(zip(errors.scale or (), errors.offset or (), strict=True))
    return Match(
        like=[name for name in LIBRARIES if name in libraries],
        mode=specs[0].mode,
        flags=ways[0].flags,
        max_error=errors.largest,
        rms_error=errors.rms,
        tolerance=errors.tolerance,
        swapped_channels=members[0][1].channels != pair.channels,
        scale=None if errors.scale is None else list(errors.scale),
        offset=None if errors.offset is None else list(errors.offset),
        white=white,
        mean=[-offset / (scale * white) for scale, offset in lines] or None,
        std=[1 / (scale * white) for scale, _ in lines] or None,
        ways=ways,
        unsettled=_unsettled(specs),
    )


def _unsettled(specs: Sequence[Any]) -> dict[str, list[Any]]:
    mixing = [name for name in MODES if FILTERS[name].mixes]
    modes_of = {
        "mode": MODES,
        "coordinate_transformation_mode": MODES,
        "nearest_mode": ("nearest",),
        "cubic_coeff_a": ("cubic",),
        "antialias": mixing,
        "exclude_outside": mixing,
    }
    found = {
        flag_of(name): list(dict.fromkeys(getattr(s, name) for s in specs if s.mode in modes))
        for name, modes in modes_of.items()
    }
    return {flag: values for flag, values in found.items() if len(values) > 1}
