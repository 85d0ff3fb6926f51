"""All that the commands print. Results go to stdout, everything else to stderr."""

import math
import re
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import click

import resamp

# The keywords whose flags have other names.
FLAGS = {"overwrite": "--force", "unlimited": "--no-limits", "reference": "-r", "transforms": "-t"}
FLAGS |= {"inputs": "--input", "outputs": "--output", "inputs=": "-i", "outputs=": "-o"}
FLAGS |= {"input_shapes": "--input-shape"}
BAR_DELAY = 1.0
BAR_INTERVAL = 0.1
BAR_WIDTH = 30
# With spaces, since the older console of Windows knows no escape codes.
ERASE_LINE = f"\r{' ' * 79}\r"


_state = SimpleNamespace(quiet=False, bar_is_shown=False, said=set(), lock=threading.RLock())


def reset() -> None:
    """Forget the last command's quiet flag, and which warnings and notes it printed."""
    _state.quiet, _state.said = False, set()


def be_quiet(is_quiet: bool) -> None:
    _state.quiet = is_quiet


def escape_controls(text: str) -> str:
    """Escape control characters, since text from a file must not drive the terminal."""
    return "".join(
        letter if letter.isprintable() or letter == "\n" else ascii(letter)[1:-1] for letter in text
    )


def show(text: str) -> None:
    """Print a result, on stdout."""
    _write(text, sys.stdout)


def print_remark(text: str) -> None:
    """Print a remark on stderr, unless the command is to be quiet."""
    if not _state.quiet:
        _write(text, sys.stderr)


def note(text: str) -> None:
    """Print one of the library's notes as a remark, once."""
    if text not in _state.said:
        _state.said.add(text)
        print_remark(as_flags(text))


def print_problem(text: str) -> None:
    """Print a warning or an error on stderr, even if the command is to be quiet."""
    _write(f"resamp: {text}", sys.stderr)


def warn(message: str) -> None:
    """Print one of the library's warnings, once."""
    if message not in _state.said:
        _state.said.add(message)
        print_problem(f"warning: {as_flags(message)}")


def as_flags(text: str) -> str:
    """Spell the library's `mode='label'` and `overwrite=True` as --mode label and --force."""

    def flag(found: re.Match[str]) -> str:
        name, value = found[1], found[2] or ""
        words = name.replace("_", "-")
        if value == "False":
            return f"--no-{words}"
        value = "" if value == "True" else re.sub(r"^(['\"])(.*)\1$", r"\2", value)
        spelled = FLAGS.get(name + "=" * bool(value)) or FLAGS.get(name, f"--{words}")
        return f"{spelled} {value}".rstrip()

    return re.sub(r"(?<![\w/])`([a-z_]+)(?:=([^`]*))?`(?!\.?\w|/)", flag, text)


def describe_error(error: Exception) -> str:
    """Describe the cause of a failure, as the user should read it."""
    if isinstance(error, resamp.ResampError):
        return as_flags(str(error))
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
    """Print a line in the stream's own encoding, after erasing any progress bar."""
    if stream is None:
        return
    encoding = getattr(stream, "encoding", None) or "utf-8"
    text = escape_controls(text)
    if "utf" not in encoding.lower():
        text = text.replace("×", "x").replace("→", "->").replace("µ", "u")
        text = text.encode(encoding, "backslashreplace").decode(encoding)
    with _state.lock:
        _erase_bar()
        _send(text + "\n", stream)


def _send(text: str, stream: Any) -> None:
    """Write to a stream. An error on stderr is ignored: a terminal that hangs up is no fault of the
    job's.
    """
    try:
        stream.write(text)
        stream.flush()
    except OSError:
        if stream is not sys.stderr:
            raise


def show_json(value: Any) -> None:
    import json

    show(json.dumps(_to_json_types(value), indent=2))


def _to_json_types(value: Any) -> Any:
    """Convert a value to the types that JSON has. A number that is not finite becomes None."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if hasattr(value, "__dataclass_fields__"):
        value = vars(value)
    if isinstance(value, Mapping):
        return {str(key): _to_json_types(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json_types(item) for item in value]
    if value is None or isinstance(value, str | int):
        return value
    if hasattr(value, "__float__"):
        return float(value) if math.isfinite(value) else None
    return str(value)


def show_fields(fields: Mapping[str, Any]) -> None:
    show_table([[name, value_text(value)] for name, value in fields.items()])


def value_text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(value_text, value))}]"
    if isinstance(value, float):
        return f"{value + 0.0:.7g}"
    return str(value)


def shape_text(shape: Iterable[Any]) -> str:
    return "×".join(map(str, shape)) or "scalar"


def show_table(rows: Sequence[Sequence[str]], indent: str = "") -> None:
    # One very long name should not push every other row across the screen.
    widths = [min(max(map(len, column)), 48) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        show(indent + "  ".join(cells).rstrip().replace("\n", "\\n"))


@contextmanager
def progress(label: str) -> Iterator[None]:
    """Show a bar for the library's work inside the block, on a terminal and after a second."""
    if _state.quiet or sys.stderr is None or not sys.stderr.isatty():
        yield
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
                _send(ERASE_LINE + _bar(label, share, time.monotonic() - started), sys.stderr)
                _state.bar_is_shown = True

    # Its name tells a batch that it may fork beside this thread.
    painter = threading.Thread(target=draw, name="resamp", daemon=True)
    painter.start()
    try:
        with resamp.limits(progress=report):
            yield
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
        _send(ERASE_LINE, sys.stderr)
        _state.bar_is_shown = False
