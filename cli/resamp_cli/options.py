"""Options that mean the same on every command."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import click

from resamp_cli import console

Decorator = Callable[[Any], Any]

# The library reports what is wrong with a path; click only completes it.
PATH = click.Path(readable=False)

# Repeated from resamp.core.spec, which imports NumPy; a test keeps the two alike.
MODES = ("nearest", "linear", "cubic", "label")
DTYPES = (
    *("uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"),
    *("float16", "float32", "float64"),
)


def examples(*lines: str) -> str:
    """An epilog that click does not wrap."""
    return "\b\nExamples:\n" + "\n".join(f"  {line}" for line in lines)


def together(*decorators: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def choice(*values: str) -> click.Choice[str]:
    return click.Choice(values, case_sensitive=False)


def gathered(into: str, *declarations: str, **attributes: Any) -> Decorator:
    """An option that reaches the command, when it is given, as an item of the dict ``into``."""

    def gather(ctx: click.Context, option: click.Parameter, value: Any) -> None:
        given = ctx.params.setdefault(into, {})
        if value is not None:
            given[option.name] = value

    return click.option(
        *declarations, default=None, expose_value=False, callback=gather, **attributes
    )


force = click.option("-f", "--force", is_flag=True, help="Replace an existing output.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
dry_run = click.option("--dry-run", is_flag=True, help="Print what would be done; write nothing.")
quiet = click.option(
    "-q",
    "--quiet",
    is_flag=True,
    expose_value=False,
    callback=lambda ctx, option, value: console.be_quiet(value),
    help="Print only results, warnings and errors.",
)
threads = click.option(
    "--threads",
    type=click.IntRange(1, 4096),
    metavar="N",
    help="Threads to use.  [default: the CPUs available]",
)
dtype = click.option(
    "--dtype",
    type=choice(*DTYPES),
    metavar="TYPE",
    help="The output's type, such as uint8, int16 or float32. Values are rounded and saturated, "
    "never rescaled.  [default: the input's]",
)
reading = together(
    gathered(
        "reading",
        "--layout",
        metavar="AXES",
        help="Name the input's axes in array order, such as ZYX, YXS or TCYX.",
    ),
    gathered(
        "reading",
        "--series",
        metavar="N",
        help="Which of a file's images to read, by name or by number from 0.",
    ),
    gathered(
        "reading",
        "--auto-orient/--no-auto-orient",
        help="Turn a picture as its EXIF orientation says.  [default: on]",
    ),
)
writing = together(
    gathered(
        "writing",
        "--quality",
        type=click.IntRange(1, 100),
        metavar="N",
        help="The quality of a JPEG or WebP output.",
    ),
    gathered(
        "writing",
        "--compression",
        metavar="NAME",
        help="The output's compression, such as none, deflate, lzw or zstd.",
    ),
)
mode = click.option(
    "--mode",
    type=choice(*MODES),
    help="label takes the label with the most linear weight.  [default: linear]",
)
linear_light = click.option(
    "--linear-light", is_flag=True, help="Take the values as sRGB, and filter them as light."
)
