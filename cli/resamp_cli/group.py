"""The ``resamp`` command: finds the subcommand, and turns what goes wrong into one line."""

import importlib
import logging
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import click

import resamp
from resamp_cli import console
from resamp_cli.overview import COMMANDS, HELP, HELP_FLAGS

FAILED = 2
INTERRUPTED = 130
BROKEN_PIPE = 141
# From kill, a closed terminal, and the limits and warnings of batch systems.
ENDING_SIGNALS = ("SIGTERM", "SIGHUP", "SIGXCPU", "SIGUSR1", "SIGUSR2", "SIGBREAK")


class Commands(click.Group):
    """The group of commands. Each is imported only when it is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        return importlib.import_module(f"resamp_cli.{cmd_name}").command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not args and not ctx.resilient_parsing:  # Click's own answer changed in 8.2
            click.echo(HELP, err=True)
            ctx.exit(FAILED)
        return super().parse_args(ctx, args)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            ctx.fail(f"there is no command {args[0]!r}: use one of {', '.join(COMMANDS)}")
        return super().resolve_command(ctx, args)

    def get_help(self, ctx: click.Context) -> str:
        return HELP

    def invoke(self, ctx: click.Context) -> Any:
        # Click would answer these two with an empty line and exit 1, which here means "differs".
        try:
            with _without_logging():
                return super().invoke(ctx)
        except KeyboardInterrupt:
            console.print_problem("interrupted")
            ctx.exit(INTERRUPTED)
        except BrokenPipeError:
            ctx.exit(BROKEN_PIPE)
        except EOFError as error:
            raise resamp.ResampError(f"a file ends too early: {error}") from error

    def main(self, args: Sequence[str] | None = None, *rest: Any, **extra: Any) -> NoReturn:
        console.reset()
        extra["standalone_mode"] = False
        with warnings.catch_warnings(), resamp.limits(notes=console.note):
            warnings.simplefilter("ignore")
            warnings.simplefilter("always", resamp.ResampWarning)
            warnings.showwarning = lambda message, *_: console.warn(str(message))
            try:
                status = super().main(args, *rest, **extra)
            except (click.Abort, KeyboardInterrupt):
                status = INTERRUPTED
            except Exception as error:
                if os.environ.get("RESAMP_TRACEBACK"):
                    raise
                console.print_problem(f"error: {console.describe_error(error)}")
                status = FAILED
        sys.exit(status if isinstance(status, int) else 0)


@click.group(
    "resamp",
    cls=Commands,
    context_settings={"help_option_names": HELP_FLAGS, "max_content_width": 100},
)
@click.version_option(resamp.__version__, message="resamp %(version)s")
def cli() -> None:
    """The subcommands do the work."""


@contextmanager
def _without_logging() -> Iterator[None]:
    """Silence logging inside the block, since tifffile and Dask log the faults that we report."""
    logging.disable(logging.CRITICAL)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


def handle_signals() -> None:
    """Make a request to end unwind the stack as Ctrl-C does, which removes half-written files."""
    for name in ENDING_SIGNALS:
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) == signal.SIG_DFL:  # nohup's choice stands
            signal.signal(number, _end)
    sys.unraisablehook = _repeat_interruption


def _end(number: int, _: Any) -> None:
    """Exit on a signal, once. A hang-up often comes twice, and must not cut the cleaning short."""
    if not isinstance(sys.exception(), SystemExit):
        sys.exit(128 + number)


def _repeat_interruption(lost: Any) -> None:
    """Raise a signal again if it landed in a destructor or an import's callback, which drop it."""
    if lost.exc_type not in (KeyboardInterrupt, SystemExit):
        return sys.__unraisablehook__(lost)
    number = signal.SIGINT if lost.exc_type is KeyboardInterrupt else lost.exc_value.code - 128
    threading.Timer(0.01, signal.raise_signal, [number]).start()
