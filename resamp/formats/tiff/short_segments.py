"""Keeps tifffile from padding a strip or a tile that is cut short, which would invent pixels."""

from typing import Any


class _RaisingFill(float):
    """A fill value that raises when tifffile is about to pad with it, and tests it for zero."""

    def __bool__(self) -> bool:
        raise ValueError("a strip or tile is smaller than declared")


def refuse_short_segments(keyframe: Any) -> None:
    """Make a page's decoder raise on a short segment. Call this while the file is open.

    Older releases of tifffile raise by themselves. Newer ones only log an error, and have no option
    to be strict.
    """
    decode = keyframe.decode

    def decode_strictly(*arguments: Any, **keywords: Any) -> Any:
        return decode(*arguments, **keywords | {"_fillvalue": _RaisingFill()})

    if "_fillvalue" in (decode.__kwdefaults__ or ()):
        keyframe.decode = decode_strictly
