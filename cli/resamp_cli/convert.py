"""``resamp convert``."""

from typing import Any

from resamp_cli import options
from resamp_cli.files_in_out import flags_for, run_job


@options.command(
    "convert",
    "resamp convert photo.png photo.webp",
    "resamp convert photo.png face.png --crop 100x80+10+20 --color gray",
    "resamp convert brain.nii.gz ras.nii.gz --orient RAS --extent 256x256x256",
    "resamp convert cells.ome.tif nuclei.ome.zarr --crop c=1 --set-spacing 0.1x0.1x0.5um",
)
@flags_for("convert")
def command(**flags: Any) -> None:
    """Convert a picture or a volume to the format of OUT's suffix.

    It is resize without a size, and never filters. The metadata are kept, and the geometry
    follows the pixels.
    """
    run_job("convert", "converting", flags)
