"""How a damaged input, and an image that a format cannot hold, are refused."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from resamp.core.errors import ResampError, brief


class Damaged(ResampError):
    """A file that does not hold what it says."""

    def __init__(self, path: str, cause: object) -> None:
        self.path, self.cause = path, brief(cause)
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
        raise Damaged(path, error) from error


def require_bytes(path: str, declared: int, held: int) -> None:
    if declared > held:
        cause = f"its header declares {declared:,} bytes of data; it holds at most {max(held, 0):,}"
        raise Damaged(path, cause)


def cannot_hold(format_name: str, what: str, way_out: str) -> ResampError:
    return ResampError(f"{format_name} cannot hold {what}; {way_out}")
