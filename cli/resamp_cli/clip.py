"""``resamp clip``."""

from __future__ import annotations

from typing import Any

import click

from resamp_cli import options
from resamp_cli.pipeline import Pipeline, pipeline_options


@click.command(
    "clip",
    epilog=options.examples(
        "resamp clip ct.nii.gz clipped.nii.gz --min -1000 --max 400",
        "resamp clip ct.nii.gz lungs.tif --window -600,1500 --rescale --dtype uint8",
        "resamp clip cells.ome.tif even.ome.tif --percentile 1,99.8 --rescale --dtype float32",
    ),
)
@click.option("--min", "low", metavar="A", help="The lower bound.  [default: none]")
@click.option("--max", "high", metavar="B", help="The upper bound.  [default: none]")
@click.option("--percentile", metavar="A,B", help="Bounds from the data, NaN ignored: 1,99.")
@click.option("--window", metavar="LEVEL,WIDTH", help="A CT window: 40,400 is -160 to 240.")
@click.option(
    "--rescale", is_flag=True, help="Map the bounds onto the type's range, or 0..1 for floats."
)
@pipeline_options
def command(pipeline: Pipeline, low: str | None, high: str | None, **settings: Any) -> None:
    """Clip the values of a picture or a volume, as ONNX Clip does.

    Bounds are in the file's real units, after any slope and intercept.
    """
    from resamp.operations import numbers
    from resamp.operations.clip import Clip

    for name, text in (("min", low), ("max", high)):
        settings[name] = None if text is None else numbers.value(f"--{name}", text)
    pipeline.run("clipping", lambda: Clip(**settings))
