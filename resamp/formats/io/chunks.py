"""Reads ``chunks``: the shape of a Zarr chunk, or of a TIFF tile."""

import re
from collections.abc import Sequence
from typing import Any

from resamp.core.arguments import flag_text
from resamp.core.errors import ResampError

VOLUME_CHUNK = {"Z": 32, "Y": 128, "X": 128}
PICTURE_CHUNK = {"Y": 512, "X": 512}


def chunk_shape(chunks: Any, axes: str, shape: Sequence[int]) -> tuple[int, ...]:
    """The axes that ``chunks`` leaves out keep their default."""
    is_volume = "Z" in axes and shape[axes.index("Z")] > 1
    lengths = dict(VOLUME_CHUNK if is_volume else PICTURE_CHUNK)
    if chunks is not None:
        lengths |= _given_lengths(flag_text("chunks", chunks, ","), axes)
    return tuple(lengths.get(letter, 1) for letter in axes)


def _given_lengths(text: str, axes: str) -> dict[str, int]:
    words = "".join(text.upper().replace("×", "X").split())
    spatial = [letter for letter in "XYZ" if letter in axes]
    number = "0*[1-9][0-9]{0,11}"
    if re.fullmatch(number, words):
        return dict.fromkeys(spatial, int(words))
    if re.fullmatch(f"{number}(X{number}){{1,{len(spatial) - 1}}}", words):
        return dict(zip(spatial, map(int, words.split("X")), strict=False))
    if re.fullmatch(f"{number}(,{number}){{{len(axes) - 1}}}", words):
        return dict(zip(axes, map(int, words.split(",")), strict=True))
    # The store calls a pixel's samples its channels.
    names = {letter: letter for letter in axes} | ({"C": "S"} if "S" in axes else {})
    pairs = [re.fullmatch(f"([{''.join(names)}])=({number})", part) for part in words.split(",")]
    named = {names[pair[1]]: int(pair[2]) for pair in pairs if pair}
    if len(named) == len(pairs):
        return named
    raise ResampError(
        f"`chunks={text!r}` does not suit the axes {axes}: give one length, or WxH or WxHxD, "
        f"or lengths by name (y=256,x=256), or all {len(axes)} with commas"
    )
