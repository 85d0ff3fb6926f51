"""``resamp clip``."""

from typing import Any

import click

from resamp_cli import options
from resamp_cli.files_in_out import carry_out, shared_options


@click.command(
    "clip",
    epilog=options.examples(
        "resamp clip ct.nii.gz clipped.nii.gz --min -1000 --max 400",
        "resamp clip ct.nii.gz lungs.tif --window -600,1500 --rescale --dtype uint8",
        "resamp clip cells.ome.tif even.ome.tif --percentile 1,99.8 --per-channel --rescale",
    ),
)
@options.value("--min", "A", "The lower bound.  [default: none]")
@options.value("--max", "B", "The upper bound.  [default: none]")
@options.value("--percentile", "A,B", "Bounds from the data, without NaN and no-data: 1,99.")
@options.switch("--per-channel", "With --percentile: find the bounds of each channel alone.")
@options.value("--window", "LEVEL,WIDTH", "A CT window: 40,400 is -160 to 240.")
@options.switch("--rescale", "Map the bounds onto the type's range, or 0..1 for floats.")
@shared_options
def command(**flags: Any) -> None:
    """Clip the values of a picture or a volume, as ONNX Clip does.

    Bounds are in the file's real units, after any slope and intercept.
    """
    carry_out("clip", "clipping", flags)
