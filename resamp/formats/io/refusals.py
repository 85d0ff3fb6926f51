"""The errors for a damaged input, and for an image that a format cannot hold."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from resamp.core.errors import ResampError, ResampWarning, summarise_error

# Formats that users bring but we do not read as images. Each has a pattern for its first bytes, and
# the suffixes that identify it if no pattern matches.
_FOREIGN_FORMATS = {
    "a HEIF sequence, or HEIF with a rare codec": (rb"....ftyp(hev|m[is]f1)", ""),
    "a video": (rb"....ftyp|RIFF....AVI |\x1a\x45\xdf\xa3", ""),
    "NetCDF": (rb"CDF[\x01\x02\x05]", ""),
    "MATLAB data": (rb"MATLAB ", ""),
    "DeltaVision": (rb".{96}(\xa0\xc0|\xc0\xa0)", ""),
    "FITS": (rb"SIMPLE  =", ""),
    "OpenEXR": (rb"v/1\x01", ""),
    "Photoshop's format": (rb"8BPS", ""),
    "PDF": (rb"%PDF", ""),
    "a zip archive": (rb"PK\x03\x04", ""),
    "ONNX data": (rb"(?!)", ".pb .onnx"),
}
# Matches the messages with which tifffile, Pillow and the codecs say that they lack a feature.
_UNSUPPORTED_MESSAGE = re.compile("not supported|unsupported|not implemented|exceeds.* limit", re.I)
# How many of a file's first bytes a foreign format is recognised by.
_HEAD_BYTES = 512


class DamagedFile(ResampError):
    """A file is corrupt or truncated: it does not hold what its header says."""

    def __init__(self, path: str, cause: object) -> None:
        self.path, self.cause = path, summarise_error(cause)
        super().__init__(f"{path} is damaged or cut short ({self.cause}); get a fresh copy")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path, self.cause)


@contextmanager
def translate_read_errors(path: str) -> Iterator[None]:
    """Turn whatever a parser or codec raises in the block into a one-line error about ``path``."""
    try:
        yield
    except (ResampError, ResampWarning, MemoryError):
        raise
    except Exception as error:  # Codecs answer bad bytes with exceptions of every type.
        if isinstance(error, OSError) and error.filename and error.strerror:
            raise ResampError(f"cannot read {error.filename}: {error.strerror.lower()}") from error
        lacks_code = isinstance(error, NotImplementedError | ImportError)
        if lacks_code or _UNSUPPORTED_MESSAGE.search(str(error)):
            raise ResampError(
                f"{path} declares a feature that resamp does not read ({summarise_error(error)}); "
                "export it again in a plainer form"
            ) from error
        raise DamagedFile(path, error) from error


def identify_foreign_format(path: str) -> str | None:
    """Return the name of the file's format if it is a known one that we do not read, else None."""
    with translate_read_errors(path), open(path, "rb") as file:
        head = file.read(_HEAD_BYTES)
    names = [
        name
        for name, (pattern, _) in _FOREIGN_FORMATS.items()
        if re.match(pattern, head, re.DOTALL)
    ]
    names += [
        n
        for n, (_, suffixes) in _FOREIGN_FORMATS.items()
        if path.lower().endswith(tuple(suffixes.split()))
    ]
    return names[0] if names else None


def require_bytes(path: str, declared: int, held: int) -> None:
    """Raise ``DamagedFile`` if a header declares more bytes than the file can supply."""
    if declared > held:
        cause = f"its header declares {declared:,} bytes of data; it holds at most {max(held, 0):,}"
        raise DamagedFile(path, cause)


def cannot_hold(format_name: str, what: str, advice: str) -> ResampError:
    """Build the error for an image that a format cannot store, with advice on what to do."""
    return ResampError(f"{format_name} cannot hold {what}; {advice}")
