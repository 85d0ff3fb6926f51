"""What the format modules share: their options, their answer to ``fit``, and their refusals."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from resamp.core.errors import ResampError
from resamp.core.raster import Raster


class ReadOptions(NamedTuple):
    series: int | str | None = None
    auto_orient: bool = True


@dataclass(frozen=True)
class WriteOptions:
    path: str = ""
    quality: int | None = None
    compression: str | None = None
    overwrite: bool = True
    threads: int | None = None
    levels: int | str | None = None
    extra: Mapping[str, Any] = field(default_factory=dict)


class Fitted(NamedTuple):
    """An image as a format will store it.

    ``kept`` has the metadata keys that the file will carry, and of the geometry "geometry" (the
    spacing), "origin" and "direction". ``notes`` tell of anything else that the user should know.
    """

    image: Raster
    kept: Collection[str]
    notes: Sequence[str] = ()


class Damaged(ResampError):
    """A file that does not hold what it says."""

    def __init__(self, path: str, cause: object) -> None:
        self.path, self.cause = path, " ".join(str(cause).split()).rstrip(".")[:200]
        super().__init__(f"{path} is damaged or cut short ({self.cause}); get a fresh copy")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path, self.cause)


@contextmanager
def reading(path: str) -> Iterator[None]:
    """Turn whatever a parser or codec raises over a file into one line."""
    try:
        yield
    except (ResampError, MemoryError):
        raise
    except Exception as error:  # Codecs answer bad bytes with exceptions of every type.
        if isinstance(error, OSError) and error.filename and error.strerror:
            raise ResampError(f"cannot read {error.filename}: {error.strerror.lower()}") from error
        raise Damaged(path, str(error) or type(error).__name__) from error


def require_bytes(path: str, declared: int, held: int) -> None:
    if declared > held:
        cause = f"its header declares {declared:,} bytes of data; it holds at most {max(held, 0):,}"
        raise Damaged(path, cause)


def cannot_hold(format_name: str, what: str, way_out: str) -> ResampError:
    return ResampError(f"{format_name} cannot hold {what}; {way_out}")


def decoded_text(raw: bytes) -> str:
    """Text from a field whose encoding the format leaves open."""
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.decode("latin-1")
