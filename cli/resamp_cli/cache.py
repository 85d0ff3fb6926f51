"""``resamp cache``."""

from __future__ import annotations

import click

from resamp.core.errors import ResampError
from resamp_cli import console, options

TYPES = "uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 float32 float64".split()  # noqa: SIM905


@click.group("cache", epilog=options.examples("resamp cache warm", "resamp cache clear"))
def command() -> None:
    """Fill or empty the cache of compiled kernels.

    It lies in $RESAMP_CACHE_DIR, or else in ~/.cache/resamp.
    """


@command.command(epilog=options.examples("resamp cache warm", "resamp cache warm --dtype uint8"))
@click.option(
    "--dtype",
    "types",
    type=click.Choice(TYPES),
    multiple=True,
    metavar="TYPE",
    help="Compile for this type; may be repeated. Default: uint8, uint16, int16 and float32.",
)
@options.quiet
def warm(types: tuple[str, ...]) -> None:
    """Compile the kernels now, as in a container's build, so that no run has to."""
    from resamp.plans.variants import TUNED_TYPES, variants_for
    from resamp.runtime import cache

    folder = cache.writable_folder()
    if folder is None:
        raise ResampError(
            f"cannot keep kernels in {' or '.join(cache.folders())}: "
            "set RESAMP_CACHE_DIR to a folder that you, and nobody else, can write to"
        )
    variants = variants_for(types or TUNED_TYPES)
    cache.on_compile = None
    with console.progress("compiling") as report:
        for done, variant in enumerate(variants, 1):
            cache.kernel(*variant)
            report(done, len(variants))
    console.say(f"{len(variants)} kernels are ready in {folder}")


@command.command(epilog=options.examples("resamp cache clear"))
@options.quiet
def clear() -> None:
    """Delete the compiled kernels. Other files in their folder stay."""
    from resamp.runtime import cache

    console.say(f"deleted {cache.clear()} kernels")
