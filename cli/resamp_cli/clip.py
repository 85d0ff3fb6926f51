"""``resamp clip``."""

from typing import Any

from resamp_cli import options
from resamp_cli.files_in_out import flags_for, run_job


@options.command(
    "clip",
    "resamp clip ct.nii.gz clipped.nii.gz --min -1000 --max 400",
    "resamp clip ct.nii.gz lungs.tif --window -600,1500 --rescale --dtype uint8",
    "resamp clip cells.ome.tif even.ome.tif --percentile 1,99.8 --per-channel --rescale",
)
@flags_for("clip")
def command(**flags: Any) -> None:
    """Clip the values of a picture or a volume, as ONNX Clip does.

    Bounds are in the file's real units, after any slope and intercept.
    """
    run_job("clip", "clipping", flags)
