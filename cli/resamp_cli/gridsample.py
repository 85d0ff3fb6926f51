"""``resamp gridsample``."""

from __future__ import annotations

from typing import Any

import click

from resamp.core.errors import ResampError
from resamp_cli import options
from resamp_cli.pipeline import Pipeline, pipeline_options

# Repeated from the library, which imports NumPy; a test keeps them alike.
PADDING_MODES = ("zeros", "border", "reflection")


def _file(*declarations: str, **attributes: Any) -> options.Decorator:
    return click.option(*declarations, type=options.PATH, metavar="FILE", **attributes)


@click.command(
    "gridsample",
    epilog=options.examples(
        "resamp gridsample photo.png turned.png --theta rotate.txt --padding border",
        "resamp gridsample brain.nii.gz out.nii -r reference.nii.gz -t warp.nii.gz -t affine.mat",
        "resamp gridsample reference.nii.gz back.nii.gz -r brain.nii.gz -t '[affine.mat,1]'",
    ),
)
@_file("--grid", help="An ONNX grid in -1..1, x first, with or without its batch axis.")
@_file("--flow", help="Displacements in voxels, x first: output p samples p + flow[p].")
@_file("--theta", help="An AffineGrid matrix, as text, CSV, JSON or .npy.")
@click.option(
    "--size", metavar="WxH[xD]", help="With --theta: the output's size.  [default: the input's]"
)
@_file("-r", "--reference", help="Resample onto this image's grid, in physical space.")
@_file(
    "-t",
    "--transform",
    "transforms",
    multiple=True,
    help="With -r: an ITK or ANTs affine or displacement field, or a FLIRT matrix. Repeat it in "
    "antsApplyTransforms' order; '[FILE,1]' is a matrix's inverse.",
)
@options.mode
@click.option(
    "--padding",
    "padding_mode",
    type=options.choice(*PADDING_MODES),
    help="What lies outside the input.  [default: zeros]",
)
@click.option(
    "--align-corners/--no-align-corners",
    default=None,
    help="-1 and 1 are the centres of the corner pixels, not their edges.  [default: off]",
)
@click.option("--fill", type=float, help="With -r: the value outside the input.  [default: 0]")
@options.linear_light
@pipeline_options
def command(pipeline: Pipeline, **settings: Any) -> None:
    """Warp a picture or a volume.

    --grid, --flow and --theta follow ONNX GridSample. -r works in physical space by ITK's rules,
    as antsApplyTransforms does; without -t, the headers alone align the two images.
    """
    from resamp.operations.warp import Warp

    if pipeline.emit_onnx and (settings["flow"] or settings["reference"]):
        raise ResampError("--emit-onnx does not apply to --flow or -r, only to --grid and --theta")
    also_read = [
        settings[name] for name in ("grid", "flow", "theta", "reference") if settings[name]
    ]
    pipeline.run("warping", lambda: Warp(**settings), [*also_read, *settings["transforms"]])
