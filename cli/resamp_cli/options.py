"""Options that mean the same on every command."""

import sys
from collections.abc import Callable
from typing import Any

import click

from resamp import CHOICES
from resamp_cli import console

Decorator = Callable[[Any], Any]

# The library reports what is wrong with a path; click only completes it.
PATH = click.Path(readable=False)


def piped(name: str, stream: str = "stdin") -> Any:
    """The path, or for - the standard stream."""
    if name != "-":
        return name
    if (file := getattr(sys, stream)) is None or file.isatty():
        end = "input" if stream == "stdin" else "output"
        raise click.UsageError(f"- is standard {end}, which is no pipe or file here: redirect it")
    return file.buffer


def examples(*lines: str) -> str:
    """An epilog that click does not wrap."""
    return "\b\nExamples:\n" + "\n".join(f"  {line}" for line in lines)


def together(*decorators: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def value(flag: str, metavar: str, help: str, *names: str, **more: Any) -> Decorator:
    return click.option(*flag.split(), *names, metavar=metavar, help=help, **more)


def path(flag: str, metavar: str, help: str, *names: str, **more: Any) -> Decorator:
    return value(flag, metavar, help, *names, type=PATH, **more)


def one_of(flag: str, keyword: str, help: str, **more: Any) -> Decorator:
    return click.option(flag, type=click.Choice(CHOICES[keyword], False), help=help, **more)


def switch(flag: str, help: str, *names: str, **more: Any) -> Decorator:
    """One that has a --no- form is None when neither is given."""
    unset = None if "/" in flag else False
    return click.option(*flag.split(), *names, is_flag=True, default=unset, help=help, **more)


def given(keywords: dict[str, Any]) -> dict[str, Any]:
    """Flags that were left out are left out, so that the library's defaults hold."""
    return {name: value for name, value in keywords.items() if value is not None}


force = switch("-f --force", "Replace an existing output.", "overwrite")
as_json = switch("--json", "Print the result as JSON.", "as_json")
dry_run = switch("--dry-run", "Print what would be done; write nothing.")
quiet = switch(
    "-q --quiet",
    "Print only results, warnings and errors.",
    expose_value=False,
    callback=lambda ctx, option, value: console.be_quiet(value),
)
threads = value(
    "--threads", "N", "Threads to use.  [default: the CPUs available]", type=click.IntRange(1, 4096)
)
dtype = one_of(
    "--dtype",
    "dtype",
    "The output's type, such as uint8, int16 or float32. Values are rounded and saturated, "
    "never rescaled.  [default: the input's]",
    metavar="TYPE",
)
reading = together(
    value("--layout", "AXES", "Name the input's axes in array order, such as ZYX, YXS or TCYX."),
    value("--series", "N", "Which of a file's images to read, by name or by number from 0."),
    switch(
        "--auto-orient/--no-auto-orient",
        "Turn a picture as its EXIF orientation says.  [default: on]",
    ),
    switch("--trust-paths", "Let a header name data outside its own folder."),
)
level = value("--level", "N", "Which level of a stored pyramid to read; 0 is the full size.")
writing = together(
    value(
        "--quality",
        "N",
        "The quality of a lossy output: JPEG, WebP, AVIF, JPEG XL or JPEG 2000.",
        type=click.IntRange(1, 100),
    ),
    value("--compression", "NAME", "The output's compression, such as none, deflate, lzw or zstd."),
    switch(
        "--keep-private",
        "Also carry GPS positions, owners' names, serial numbers and patient fields.",
    ),
)
MODE_HELP = (
    "label takes the label with the most linear weight.  "
    "[default: linear; label for a declared label map]"
)
for_models = together(
    one_of(
        "--like",
        "model_like",
        "Take a model's output lengths and nearest indices as that runtime does.",
    ),
    switch(
        "--no-limits",
        "Lift the limits on a model: 8 GiB a tensor, 24 levels of nesting, 100,000 nodes and "
        "100,000 loop trips.",
        "unlimited",
    ),
)
linear_light = switch("--linear-light", "Take the values as sRGB, and filter them as light.")
