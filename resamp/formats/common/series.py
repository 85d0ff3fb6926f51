"""Chooses one series, that is one image, among those that a file or a folder holds."""

import functools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from resamp.core.description import shape_text
from resamp.core.errors import ResampError
from resamp.core.raster import Raster

T = TypeVar("T")

# An error message lists at most this many series.
_MAX_LISTED_SERIES = 8
# How many parsed headers are cached. A batch's threads work on about so many files at a time.
_CACHED_HEADERS = 4
# Calls a function that parses a header: directly, or through the cache of ``cache_headers``.
_call_parser: ContextVar[Callable[..., Any]] = ContextVar("parser", default=operator.call)


class SeriesInfo(NamedTuple):
    """A summary of one series, for listing it and for choosing it."""

    name: str
    shape: tuple[int, ...]
    axes: str
    dtype: str
    # What else tells it from the others, or why it cannot be read.
    note: str = ""
    # Other names that choose it. They are never printed.
    aliases: tuple[str, ...] = ()


class SeveralSeries(ResampError):
    """The input holds several series, and none was chosen."""

    # A summary of each series, which ``info`` gives in place of an image.
    series: list[dict[str, Any]]
    # The values of `series` that open the images, without thumbnails and the like.
    keys: Sequence[int | str]

    def open_as_whole(self, reading: Mapping[str, Any]) -> Raster:
        """Return one image that stands for all the series, or else raise this error.

        A format that can be resampled as a whole, such as a Zarr collection, overrides it.
        """
        raise self


def choose_series_index(path: str, series: Sequence[SeriesInfo], choice: int | str | None) -> int:
    """Return the index of the series with this number or name, or of the only series.

    Raise ``SeveralSeries`` if there are several and ``choice`` is None.
    """
    if str(choice).isdecimal() and int(str(choice)) < len(series):
        return int(str(choice))
    matches = [k for k, each in enumerate(series) if choice in (None, each.name, *each.aliases)]
    if len(matches) == 1:
        return matches[0]
    listed = []
    for k, each in enumerate(series[:_MAX_LISTED_SERIES]):
        label = f"{each.name!r} " if each.name else ""
        listed.append(f"{k}: {label}{shape_text(each.shape)} {each.note}".rstrip())
    if len(series) > _MAX_LISTED_SERIES:
        listed.append("…")
    advice = f"({'; '.join(listed)}); choose one with"
    if choice is not None:
        raise ResampError(f"{path} has no one series {choice!r} {advice} `series=N`")
    error = SeveralSeries(f"{path} holds {len(series)} series {advice} `series=N`")
    error.keys = range(len(series))
    error.series = [
        {
            "series": k,
            "name": name,
            "shape": list(shape),
            "axes": axes,
            "dtype": dtype,
            "note": note,
        }
        for k, (name, shape, axes, dtype, note, _) in enumerate(series)
    ]
    raise error


@contextmanager
def cache_headers() -> Iterator[None]:
    """Cache parsed headers inside the block, so that a file is parsed once for all its series."""
    token = _call_parser.set(functools.lru_cache(_CACHED_HEADERS)(operator.call))
    try:
        yield
    finally:
        _call_parser.reset(token)


def parse_cached(parse: Callable[..., T], *arguments: Any) -> T:
    """Call a function that parses a header, or reuse its result inside ``cache_headers``."""
    return _call_parser.get()(parse, *arguments)
