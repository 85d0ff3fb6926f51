"""``resamp cache``."""

import click

import resamp
from resamp_cli import console, options


@click.group("cache", epilog=options.examples("resamp cache warm", "resamp cache clear"))
def command() -> None:
    """Fill or empty the cache of compiled kernels.

    It lies in $RESAMP_CACHE_DIR, or else in ~/.cache/resamp.
    """


@command.command(epilog=options.examples("resamp cache warm", "resamp cache warm --dtype uint8"))
@options.choice_flag(
    "--dtype",
    "dtype",
    "Compile for this type; may be repeated. Default: uint8, uint16, int16 and float32.",
    multiple=True,
    metavar="TYPE",
)
@options.quiet
def warm(dtype: tuple[str, ...]) -> None:
    """Compile the kernels now, as in a container's build, so that no run has to."""
    with console.progress("compiling"), resamp.limits(notes=lambda text: None):
        console.print_remark("{} kernels are ready in {}".format(*resamp.cache.warm(*dtype)))


@command.command(epilog=options.examples("resamp cache clear"))
@options.quiet
def clear() -> None:
    """Delete the compiled kernels. Other files in their folder stay."""
    console.print_remark(f"deleted {resamp.cache.clear()} kernels")
