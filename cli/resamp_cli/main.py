"""The ``resamp`` command: finds the subcommand, and turns what goes wrong into one line."""

from __future__ import annotations

import atexit
import gc
import importlib
import os
import signal
import sys
import threading
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

import click

import resamp
from resamp_cli import console, options

# Each is the module resamp_cli.<name>. The summaries stand here so that --help imports none.
COMMANDS = {
    "resize": "Resize pictures and volumes.",
    "gridsample": "Warp by a grid, a flow, a matrix or registration transforms.",
    "clip": "Clip values to bounds, percentiles or a CT window.",
    "run": "Run a small ONNX model.",
    "info": "Describe a picture, a volume or a model.",
    "compare": "Tell whether two files hold the same values.",
    "identify": "Find which resize turned one picture into another.",
    "cache": "Fill or empty the cache of compiled kernels.",
}

FAILED = 2
INTERRUPTED = 130
BROKEN_PIPE = 141


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        return importlib.import_module(f"resamp_cli.{cmd_name}").command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            ctx.fail(f"there is no command {args[0]!r}: use one of {', '.join(COMMANDS)}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        # Click would answer these two with an empty line and exit 1, which here means "differs".
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            console.complain("interrupted")
            ctx.exit(INTERRUPTED)
        except BrokenPipeError:
            ctx.exit(BROKEN_PIPE)
        except EOFError as error:
            raise resamp.ResampError(f"a file ends too early: {error}") from error

    def main(self, args: Sequence[str] | None = None, *rest: Any, **extra: Any) -> NoReturn:
        console.reset()
        extra["standalone_mode"] = False
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.simplefilter("always", resamp.ResampWarning)
            warnings.showwarning = lambda message, *_: console.warn(str(message))  # type: ignore[assignment]
            try:
                status = super().main(args, *rest, **extra)
            except click.exceptions.NoArgsIsHelpError as error:
                error.show()
                status = FAILED
            except (click.Abort, KeyboardInterrupt):
                status = INTERRUPTED
            except Exception as error:
                if os.environ.get("RESAMP_TRACEBACK"):
                    raise
                console.complain(f"error: {console.explain(error)}")
                status = FAILED
        sys.exit(status if isinstance(status, int) else 0)


@click.group(
    "resamp",
    cls=Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog=options.examples(
        "resamp resize photo.jpg small.jpg --size 640x",
        "resamp gridsample t1.nii.gz out.nii.gz -r atlas.nii.gz -t warp.nii.gz -t affine.mat",
        "resamp resize --help",
    ),
)
@click.version_option(resamp.__version__, message="resamp %(version)s")
def cli() -> None:
    """Resample pictures and volumes exactly as ONNX defines it, fast, on the CPU."""
    from resamp.runtime import cache

    cache.on_compile = console.announce_compiling


def main() -> NoReturn:
    """The console script: the group, and what is safe only in a process of our own."""
    # Nothing here multiplies large matrices, and BLAS starts its threads when NumPy is imported.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make many objects and no garbage.
    gc.set_threshold(100_000)
    # Unwinding removes half-written files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sys.unraisablehook = _repeat_interruption
    try:
        cli.main(prog_name="resamp")
    except SystemExit as stop:
        _leave(stop.code if isinstance(stop.code, int) else FAILED)


def _repeat_interruption(lost: Any) -> None:
    """A signal that lands in a destructor or an import's callback would be dropped."""
    if lost.exc_type not in (KeyboardInterrupt, SystemExit):
        return sys.__unraisablehook__(lost)
    number = signal.SIGINT if lost.exc_type is KeyboardInterrupt else signal.SIGTERM
    threading.Timer(0.01, signal.raise_signal, [number]).start()


def _leave(status: int) -> NoReturn:
    """Exit without tearing down each module in turn, which takes a tenth of a short job."""
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        try:
            if stream is not None:
                stream.flush()
        except OSError:
            status = status or BROKEN_PIPE
    os._exit(status)
