"""Turns the option `chunks` into the shape of a Zarr chunk or of a TIFF tile."""

from collections.abc import Sequence

from resamp.core.errors import ResampError
from resamp.options.sides import AxisValues

# The default lengths of a chunk, by axis letter. Any other axis gets 1.
VOLUME_CHUNK = {"Z": 32, "Y": 128, "X": 128}
PICTURE_CHUNK = {"Y": 512, "X": 512}


def chunk_shape(chunks: AxisValues[int] | None, axes: str, shape: Sequence[int]) -> tuple[int, ...]:
    """Return a chunk's length along each axis. Those that ``chunks`` leaves out get the default."""
    is_volume = "Z" in axes and shape[axes.index("Z")] > 1
    lengths = dict(VOLUME_CHUNK if is_volume else PICTURE_CHUNK)
    if chunks is not None:
        lengths |= _given_lengths(chunks, axes)
    return tuple(lengths.get(letter, 1) for letter in axes)


def _given_lengths(chunks: AxisValues[int], axes: str) -> dict[str, int]:
    """Return the lengths that the user gave, by axis letter."""
    if chunks.every:
        return dict.fromkeys("XYZ", chunks.every)
    if len(chunks.listed) == len(axes):
        return dict(zip(axes, chunks.listed, strict=True))
    # In a Zarr store a pixel's samples (S) are the channel axis, so the user calls them C.
    renamed = {"C": "S"} if "S" in axes else {}
    named = {renamed.get(letter, letter): length for letter, length in chunks.named}
    if named and named.keys() <= set(axes):
        return named
    raise ResampError(
        f"`chunks` does not suit the axes {axes}: give one length, or WxH or WxHxD, "
        f"or lengths by name (y=256,x=256), or all {len(axes)} with commas"
    )
