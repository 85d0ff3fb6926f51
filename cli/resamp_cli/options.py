"""Declares flags. Those that are keywords of the library are made from ``resamp.OPTIONS``."""

import sys
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import click

import resamp
from resamp_cli import console

Decorator = Callable[[Any], Any]

# The library reports what is wrong with a path; click only completes it.
PATH = click.Path(readable=False)
GENERAL = "General"
# The sections of --help, the commonest first. Any others come before these.
_SECTIONS = (
    *("Size", "Registration", "Rotations and matrices", "ONNX GridSample"),
    *("The output's grid", "Filter", "Steps, in their order", "ONNX's other attributes"),
    *("Output", "Input", "Many files", "Large files", GENERAL),
)
_TYPES = {"path": PATH, "paths": PATH, "count": click.IntRange(1, 4096)}


class Flag(click.Option):
    """An option that belongs to a section of --help."""

    def __init__(self, *arguments: Any, section: str = "Options", **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.section = section


class Command(click.Command):
    """A command whose --help has its flags in sections."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections = defaultdict(list)
        for param in self.get_params(ctx):
            if isinstance(param, click.Option) and (row := param.get_help_record(ctx)):
                sections[param.section if isinstance(param, Flag) else GENERAL].append(row)
        own = [title for title in sections if title not in _SECTIONS]
        for title in filter(sections.get, [*own, *_SECTIONS]):
            with formatter.section(title):
                formatter.write_dl(sections[title], col_max=24)


def command(name: str, *lines: str) -> Callable[[Any], click.Command]:
    """Make a command, with these lines as its examples."""
    return click.command(name, cls=Command, epilog=examples(*lines))


def examples(*lines: str) -> str:
    """Format example lines as an epilogue that click does not wrap."""
    return "\b\nExamples:\n" + "\n".join(f"  {line}" for line in lines)


def path_or_stream(name: str, stream: str = "stdin") -> Any:
    """Return the path as it is, or for "-" the standard stream."""
    if name != "-":
        return name
    if (file := getattr(sys, stream)) is None or file.isatty():
        end = "input" if stream == "stdin" else "output"
        raise click.UsageError(f"- is standard {end}, which is no pipe or file here: redirect it")
    return file.buffer


def combine_decorators(*decorators: Decorator) -> Decorator:
    """Combine decorators into one, in the order in which they would be written."""

    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def library_flags(function: str, *names: str, without: tuple[str, ...] = ()) -> Decorator:
    """Declare the flags for these keywords of one of the library's functions, or for all of
    them.
    """
    table = resamp.OPTIONS[function]
    return combine_decorators(
        *(_flag_for(table[name]) for name in names or table if name not in without)
    )


def _flag_for(option: Any) -> Decorator:
    """Declare the flag for one keyword.

    It passes its text on as it is, for the library to parse.
    """
    word, kind = option.name.replace("_", "-"), option.type
    flags = " ".join(option.flags) or f"--{word}"
    if kind.form in ("switch", "on/off"):
        flags += f"/--no-{word}" if kind.form == "on/off" else ""
        return switch(flags, option.help, option.name, section=option.section)
    more: dict[str, Any] = {"type": _TYPES.get(kind.form), "multiple": kind.form == "paths"}
    if kind.choices:
        more["shell_complete"] = click.Choice(kind.choices).shell_complete
    return value(flags, kind.metavar, option.help, option.name, section=option.section, **more)


def value(flags: str, metavar: str | None, help: str, *names: str, **more: Any) -> Decorator:
    """Declare a flag that takes a value. ``flags`` are its spellings, such as "-o --output"."""
    return click.option(*flags.split(), *names, cls=Flag, metavar=metavar, help=help, **more)


def path(flags: str, metavar: str, help: str, *names: str, **more: Any) -> Decorator:
    """Declare a flag that takes a path."""
    return value(flags, metavar, help, *names, type=PATH, **more)


def choice_flag(
    flag: str, keyword: str, help: str, metavar: str | None = None, **more: Any
) -> Decorator:
    """Declare a flag that takes one of the words in ``resamp.CHOICES[keyword]``."""
    return value(flag, metavar, help, type=click.Choice(resamp.CHOICES[keyword], False), **more)


def switch(flags: str, help: str, *names: str, **more: Any) -> Decorator:
    """Declare a flag without a value. One that has a --no- form is None when neither is given."""
    unset = None if "/" in flags else False
    return value(flags, None, help, *names, is_flag=True, default=unset, **more)


def drop_unset(keywords: dict[str, Any]) -> dict[str, Any]:
    """Drop the flags that were left out, so that the library's defaults hold."""
    return {name: value for name, value in keywords.items() if value not in (None, ())}


reading = library_flags("open", without=("level",))
quiet = switch(
    "-q --quiet",
    "Print only results, warnings and errors.",
    expose_value=False,
    callback=lambda ctx, option, value: console.be_quiet(value),
    section=GENERAL,
)
printing = combine_decorators(
    switch("--json", "Print the result as JSON.", "as_json", section=GENERAL), quiet
)
input_shape = value(
    "--input-shape",
    "[NAME=]1,3,H,W",
    "A model input's shape, to settle its symbols. Repeat it for each input.",
    multiple=True,
    section="Models",
)
no_limits = switch(
    "--no-limits",
    "Lift the limits on a model: 8 GiB a tensor, 24 levels of nesting, 100,000 nodes and "
    "100,000 loop trips.",
    "unlimited",
    section="Models",
)
for_models = combine_decorators(
    choice_flag(
        "--like",
        "model_like",
        "Take a model's output lengths and nearest indices as that runtime does.",
        section="Models",
    ),
    no_limits,
)
