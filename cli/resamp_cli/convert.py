"""``resamp convert``."""

from typing import Any

import click

from resamp_cli import options, steps
from resamp_cli.files_in_out import carry_out, shared_options


@click.command(
    "convert",
    epilog=options.examples(
        "resamp convert photo.png photo.webp",
        "resamp convert photo.png face.png --crop 100x80+10+20 --color gray",
        "resamp convert brain.nii.gz ras.nii.gz --orient RAS --extent 256x256x256",
        "resamp convert cells.ome.tif nuclei.ome.zarr --crop c=1 --set-spacing 0.1x0.1x0.5um",
    ),
)
@steps.all_steps
@options.one_of(
    "--like", "like", "Place and fill --extent as that library does.", metavar="LIBRARY"
)
@shared_options
def command(**flags: Any) -> None:
    """Convert a picture or a volume to the format of OUT's suffix.

    It is resize without a size, and never filters. The metadata are kept, and the geometry
    follows the pixels.
    """
    carry_out("convert", "converting", flags)
