"""``resamp view``."""

from typing import Any

from resamp_cli import options
from resamp_cli.files_in_out import flags_for, run_job


@options.command(
    "view",
    "resamp view brain.nii.gz check.png --against reference.nii.gz --overlay labels.nii.gz",
    "resamp view cells.ome.tif preview.jpg --project max",
    "resamp view ct.nii.gz soft.png --window 40,400 --at z=12",
)
@flags_for("view")
def command(**flags: Any) -> None:
    """Draw an 8-bit picture of an image, to look at or to put in a report.

    A volume gets three planes at their true aspect. A patient's are shown as in radiology, with
    the right side on the left, and are marked. Channels are added up in their own colours. Only
    the planes, or the level of a pyramid, that the picture needs are read.
    """
    run_job("view", "drawing", flags)
