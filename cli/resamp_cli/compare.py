"""``resamp compare``."""

from __future__ import annotations

from typing import Any

import click

import resamp
from resamp.core.errors import ResampError
from resamp_cli import console, options

DIFFERS = 1


@click.command(
    "compare",
    epilog=options.examples(
        "resamp compare ours.png theirs.png --atol 1 --diff where.png",
        "resamp compare a.nii.gz b.nii.gz --rtol 1e-5 --json",
    ),
)
@click.argument("first", type=options.PATH, metavar="A")
@click.argument("second", type=options.PATH, metavar="B")
@click.option("--atol", type=float, default=0.0, help="The absolute tolerance.  [default: 0]")
@click.option("--rtol", type=float, default=0.0, help="The tolerance relative to B.  [default: 0]")
@click.option(
    "--diff",
    type=options.PATH,
    metavar="PICTURE",
    help="Draw the largest error at each y and x; white is the largest of all.",
)
@options.reading
@click.option("--max-memory", metavar="SIZE", help="Bound the peak memory, such as 400M or 2G.")
@options.force
@options.as_json
@options.quiet
def command(
    first: str,
    second: str,
    atol: float,
    rtol: float,
    diff: str | None,
    reading: dict[str, Any],
    max_memory: str | None,
    force: bool,
    as_json: bool,
) -> None:
    """Tell whether two files hold the same values, in real units.

    Values differ where |A - B| > atol + rtol |B|; NaN equals NaN. The exit status is 0 when none
    does, and 1 when some do or the shapes differ.
    """
    import numpy as np

    from resamp import formats
    from resamp.core.raster import Raster
    from resamp.operations import compare
    from resamp_cli.report import image_facts

    if not (atol >= 0 and rtol >= 0):
        raise ResampError("--atol and --rtol must be 0 or more")
    if diff is not None:
        formats.check_output(diff, Raster(np.zeros((1, 1), np.uint8), "YX"), overwrite=force)
    a, b = _open(first, second, reading), _open(second, first, reading)
    b = compare.aligned(a, b)
    facts: dict[str, Any] = {"equal": False, "a": image_facts(a), "b": image_facts(b)}
    if a.data.shape != b.data.shape:
        shapes = " and ".join(f"{console.shape_text(x.data.shape)} {x.axes}" for x in (a, b))
        line = f"differ: the shapes are {shapes}"
    else:
        with console.progress("comparing") as report, resamp.limits(max_memory, progress=report):
            found = compare.compare(a, b, atol, rtol, with_map=diff is not None)
        if diff is not None:
            formats.write(diff, found.picture(), overwrite=force)
        if apart := compare.displacement(a, b):
            console.warn(f"the headers put the two images up to {apart:.3g} voxels apart")
        facts |= {name: value for name, value in vars(found).items() if name != "errors"}
        facts["equal"] = not found.differing
        line = _verdict(found)
    if as_json:
        console.show_json(facts)
    else:
        console.show(line)
    if not facts["equal"]:
        raise click.exceptions.Exit(DIFFERS)


def _open(path: str, other: str, reading: dict[str, Any]) -> Any:
    """--series is for the file that has series, when only one does."""
    from resamp import formats

    has_series = [getattr(formats.detect(each), "has_series", False) for each in (path, other)]
    if has_series == [False, True]:
        reading = {name: value for name, value in reading.items() if name != "series"}
    return formats.open_image(path, **reading)


def _verdict(found: Any) -> str:
    if not found.max_error:
        return f"equal: all {found.values} values are identical"
    errors = f"max error {found.max_error:.6g} at {list(found.max_at)}, mean {found.mean_error:.3g}"
    if not found.differing:
        return f"equal within the tolerance: {errors}"
    share = found.differing / found.values
    return f"differ: {found.differing} of {found.values} values ({share:.2%}); {errors}"
