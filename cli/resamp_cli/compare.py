"""``resamp compare``."""

from typing import Any

import click

import resamp
from resamp_cli import console, options

DIFFERS = 1


@options.command(
    "compare",
    "resamp compare ours.png theirs.png --atol 1 --diff where.png",
    "resamp compare a.nii.gz b.nii.gz --rtol 1e-5 --json",
)
@click.argument("first", type=options.PATH, metavar="A")
@click.argument("second", type=options.PATH, metavar="B")
@options.value("--atol", "A", "The absolute tolerance.  [default: 0]", type=float)
@options.value("--rtol", "R", "The tolerance relative to B.  [default: 0]", type=float)
@options.switch(
    "--world", "Match voxels by their places in space, where B is A with its axes reordered."
)
@options.path(
    "--diff", "PICTURE", "Draw the largest error at each y and x; white is the largest of all."
)
@options.reading
@options.library_flags("write", "overwrite", "max_memory")
@options.printing
def command(first: str, second: str, as_json: bool, **flags: Any) -> None:
    """Tell whether two files hold the same values, in real units.

    Values differ where |A - B| > atol + rtol |B|; NaN equals NaN. The exit status is 0 when none
    does, and 1 when some do or the shapes differ.
    """
    with console.progress("comparing"):
        found = resamp.compare(first, second, **options.drop_unset(flags))
    if as_json:
        keys = vars(found) if found.equal or found.values else ("equal", "a", "b")
        console.show_json({key: getattr(found, key) for key in keys})
    else:
        console.show(_verdict(found))
    if not found.equal:
        raise click.exceptions.Exit(DIFFERS)


def _verdict(found: Any) -> str:
    if not (found.equal or found.values):
        shapes = (f"{console.shape_text(x['shape'])} {x['axes']}" for x in (found.a, found.b))
        return f"differ: the shapes are {' and '.join(shapes)}"
    if not found.max_error:
        return f"equal: all {found.values} values are identical"
    errors = f"max error {found.max_error:.6g} at {list(found.max_at)}, mean {found.mean_error:.3g}"
    if not found.differing:
        return f"equal within the tolerance: {errors}"
    share = found.differing / found.values
    return f"differ: {found.differing} of {found.values} values ({share:.2%}); {errors}"
