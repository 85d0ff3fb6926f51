"""All that the commands print. Results go to stdout, everything else to stderr."""

from __future__ import annotations

import math
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from resamp.core.errors import ResampError

if TYPE_CHECKING:
    from resamp.core.raster import Raster

BAR_DELAY = 1.0
BAR_INTERVAL = 0.1
BAR_WIDTH = 30
ERASE_LINE = "\r\x1b[K"


class _State:
    def __init__(self) -> None:
        self.quiet = False
        self.bar_is_shown = False
        self.has_compiled = False
        self.warned: set[str] = set()
        self.lock = threading.RLock()
        self.subject = threading.local()


_state = _State()


def reset() -> None:
    global _state
    _state = _State()


def be_quiet(is_quiet: bool) -> None:
    _state.quiet = is_quiet


def printable(text: str) -> str:
    """Text from a file or a file name must not drive the terminal."""
    return "".join(
        letter if letter.isprintable() or letter == "\n" else ascii(letter)[1:-1] for letter in text
    )


def show(text: str) -> None:
    _write(text, sys.stdout)


def say(text: str) -> None:
    if not _state.quiet:
        _write(text, sys.stderr)


def announce_compiling(kernel: str) -> None:
    if not _state.has_compiled:
        _state.has_compiled = True
        say("resamp: compiling a kernel for this CPU; it is kept for later runs")


def complain(text: str) -> None:
    _write(f"resamp: {text}", sys.stderr)


def warn(message: str) -> None:
    subject = getattr(_state.subject, "name", "")
    line = named(subject, message)
    if line not in _state.warned:
        _state.warned.add(line)
        complain(f"warning: {line}")


def named(subject: str, message: str) -> str:
    return message if subject in message else f"{subject}: {message}"


@contextmanager
def about(name: str) -> Iterator[None]:
    """Among many files, this thread's warnings say which one they concern."""
    _state.subject.name = name
    try:
        yield
    finally:
        _state.subject.name = ""


def explain(error: Exception) -> str:
    """The cause of a failure, as the user should read it."""
    if isinstance(error, ResampError):
        return str(error)
    if isinstance(error, click.ClickException):
        message = " ".join(error.format_message().split())
        context = getattr(error, "ctx", None)
        hint = f" (see {context.command_path} --help)" if context else ""
        return message[:1].lower() + message[1:].rstrip(".") + hint
    if isinstance(error, MemoryError):
        return "out of memory: ask for a smaller output, or set --max-memory to work in tiles"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    cause = " ".join(str(error).split())
    return f"unexpected {type(error).__name__}: {cause} (RESAMP_TRACEBACK=1 shows where)"


def _write(text: str, stream: Any) -> None:
    if stream is None:
        return
    encoding = getattr(stream, "encoding", None) or "utf-8"
    text = printable(text)
    if "utf" not in encoding.lower():
        text = text.replace("×", "x").replace("→", "->").replace("µ", "u")
        text = text.encode(encoding, "backslashreplace").decode(encoding)
    with _state.lock:
        _erase_bar()
        stream.write(text + "\n")
        stream.flush()


def show_json(value: Any) -> None:
    import json

    show(json.dumps(_plain(value), indent=2))


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if value is None or isinstance(value, str | int):
        return value
    if hasattr(value, "__float__"):
        return float(value) if math.isfinite(value) else None
    return str(value)


def show_fields(fields: Mapping[str, Any]) -> None:
    """Names and values in two columns."""
    width = max(map(len, fields), default=0)
    for name, value in fields.items():
        show(f"{name:<{width}}  {value_text(value)}")


def value_text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(value_text, value))}]"
    if isinstance(value, float):
        return f"{value + 0.0:.7g}"
    return str(value).replace("\n", "\\n")


def shape_text(shape: Iterable[Any]) -> str:
    return "×".join(map(str, shape)) or "scalar"


def describe(image: Raster) -> str:
    text = f"{shape_text(image.data.shape)} {image.axes} {image.data.dtype}"
    if image.geometry is None:
        return text
    sides = zip("XYZ", image.geometry.spacing, strict=True)
    known = set(image.axes) - set(image.metadata.get("unknown_spacing", ""))
    spacing = " ".join(f"{axis.lower()}={side:.5g}" for axis, side in sides if axis in known)
    return f"{text}, spacing {spacing} {image.geometry.unit or ''}".rstrip()


@contextmanager
def progress(label: str) -> Iterator[Callable[[float, float], None]]:
    """Gives ``report(done, total)``. On a terminal, a bar appears after a second."""
    if _state.quiet or sys.stderr is None or not sys.stderr.isatty():
        yield lambda done, total: None
        return
    started = time.monotonic()
    finished = threading.Event()
    share = 0.0

    def report(done: float, total: float) -> None:
        nonlocal share
        share = min(done / total, 1.0) if total else 0.0

    # On a thread of its own, so that the clock runs on while one long block is decoded.
    def draw() -> None:
        pause = BAR_DELAY
        while not finished.wait(pause):
            pause = BAR_INTERVAL
            with _state.lock:
                sys.stderr.write(ERASE_LINE + _bar(label, share, time.monotonic() - started))
                sys.stderr.flush()
                _state.bar_is_shown = True

    painter = threading.Thread(target=draw, daemon=True)
    painter.start()
    try:
        yield report
    finally:
        finished.set()
        painter.join()
        with _state.lock:
            _erase_bar()


def _bar(label: str, share: float, elapsed: float) -> str:
    filled = "#" * int(share * BAR_WIDTH)
    left = f", {_clock(elapsed / share - elapsed)} left" if 0.02 < share < 1 else ""
    return f"{label} [{filled:-<{BAR_WIDTH}}] {share:4.0%} {_clock(elapsed)}{left}"


def _clock(seconds: float) -> str:
    return "{}:{:02}".format(*divmod(round(seconds), 60))


def _erase_bar() -> None:
    if _state.bar_is_shown:
        sys.stderr.write(ERASE_LINE)
        sys.stderr.flush()
        _state.bar_is_shown = False
