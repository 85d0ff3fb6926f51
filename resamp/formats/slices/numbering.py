"""Works out which files of a folder are slices, and what the numbers in their names mean."""

import itertools
import math
import os
import re
from collections import defaultdict
from typing import NamedTuple

from resamp.core.errors import ResampError, warn
from resamp.formats.files.catalogue import CATALOGUE

# Files with these suffixes are not slices. In a folder of pictures they are the pictures' sources,
# their notes, or a store made of them.
_NON_SLICE_SUFFIXES = (".dcm", ".hdr", ".rec", ".zarr", ".ome.zarr")
SUFFIXES = tuple(
    end for each in CATALOGUE for end in each.suffixes if end not in _NON_SLICE_SUFFIXES
)
NUMBER = re.compile(r"([0-9]+(?:\.[0-9]+)?)")
# The words that mark the number after them as an axis, for names in which several numbers vary.
AXIS_WORDS = {"T": "t|time|tp|tm|frame", "C": "c|ch|channel|w", "Z": "z|slice|plane"}
# A step between two slices' numbers of more than this many times the smallest is a gap.
_GAP_RATIO = 1.5


class Numbering(NamedTuple):
    """A folder's slice files, in C order of a grid with these axes and this shape."""

    names: list[str]
    axes: str
    shape: tuple[int, ...]
    # Whether the names say what they count, as z005 does.
    is_marked: bool = True
    # The two names between which the numbers first jump, if they do.
    gap: tuple[str, str] | None = None


def find_numbering(folder: str) -> Numbering:
    """Sort a folder's slices by the numbers in their names, and find the axes that those count.

    One number that differs in every name gives a Z axis. Otherwise each varying number needs a word
    before it, as in c1_z005.tif.
    """
    words, numbers = _find_series(folder)
    names = sorted(numbers, key=numbers.__getitem__)
    for first, second in itertools.pairwise(names):
        if numbers[first] == numbers[second]:
            raise ResampError(f"{first} and {second} in {folder} have the same number: remove one")
    columns = zip(*(numbers[name] for name in names), strict=True)
    varying = {k: column for k, column in enumerate(columns) if len(set(column)) > 1}
    # A number that differs in every name settles the order. The others are dates or the like.
    unique = [column for column in varying.values() if len(set(column)) == len(names)]
    if unique or not varying:
        is_marked = not unique or any(_axis_for_word(words[k]) == "Z" for k in varying)
        return Numbering(
            names, "Z", (len(names),), is_marked, _find_gap(names, unique[0]) if unique else None
        )
    axes = "".join(_axis_for_word(words[k]) for k in varying)
    shape = tuple(len(set(column)) for column in varying.values())
    if "?" in axes or len(set(axes)) < len(axes):
        raise ResampError(
            f"several numbers count up in the names in {folder} ({names[0]} to {names[-1]}): "
            "mark them with t, c and z, as in c1_z005.tif, or put each stack in its own folder"
        )
    if math.prod(shape) != len(names):
        lengths = "×".join(map(str, shape))
        raise ResampError(
            f"{folder} has {len(names)} slices where its names call for {lengths} ({axes}): "
            "add the missing ones"
        )
    return Numbering(names, axes, shape)


def _find_series(folder: str) -> tuple[tuple[str, ...], dict[str, tuple[float, ...]]]:
    """Find the folder's one series of numbered pictures, and warn of any other picture.

    Return the words that its names share, and the numbers in each name.
    """
    series: dict[tuple[str, ...], dict[str, tuple[float, ...]]] = defaultdict(dict)
    unnumbered = []
    for name in sorted(os.listdir(folder)):
        if name.startswith(".") or not name.lower().endswith(SUFFIXES):
            continue
        parts = NUMBER.split(name.lower().replace(".tiff", ".tif").replace(".jpeg", ".jpg"))
        if len(parts) == 1:
            unnumbered.append(name)
        else:
            values = tuple(float(part) if "." in part else int(part) for part in parts[1::2])
            series[tuple(parts[::2])][name] = values
    if not series and os.path.isfile(os.path.join(folder, "attributes.json")):
        raise ResampError(f"{folder} is an N5 container, which is not read: export it as OME-Zarr")
    if not series:
        raise ResampError(
            f"{folder} is a folder with no numbered pictures in it: "
            "to treat files one by one, use `recursive` and `out_dir`"
        )
    stacks = [words for words, files in series.items() if len(files) > 1] or list(series)
    if len(stacks) > 1:
        first, second = (next(iter(series[words])) for words in stacks[:2])
        raise ResampError(
            f"{folder} holds more than one series of pictures ({first}, {second}): "
            "put each stack in its own folder, or use `recursive` and `out_dir`"
        )
    others = unnumbered + [name for key in series if key != stacks[0] for name in series[key]]
    if others:
        more = f" and {len(others) - 1} more" if len(others) > 1 else ""
        warn(f"left out of the stack in {folder}, as not named like its slices: {others[0]}{more}")
    return stacks[0], series[stacks[0]]


def _axis_for_word(word: str) -> str:
    """Return the axis that the text before a number names, or "?" if it names none."""
    for letter, pattern in AXIS_WORDS.items():
        if re.search(f"(?<![a-z])({pattern})[-_= ]?$", word):
            return letter
    return "?"


def _find_gap(names: list[str], numbers: tuple[float, ...]) -> tuple[str, str] | None:
    """Return the two names between which the numbers first jump, or None if they never do."""
    steps = [after - before for before, after in itertools.pairwise(numbers)]
    least = min(steps)
    jumps = (k for k, step in enumerate(steps) if step > _GAP_RATIO * least > 0)
    return next(((names[k], names[k + 1]) for k in jumps), None)
