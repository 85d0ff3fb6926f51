"""``resamp gridsample``."""

from typing import Any

import click

from resamp_cli import options
from resamp_cli.files_in_out import carry_out, shared_options


@click.command(
    "gridsample",
    epilog=options.examples(
        "resamp gridsample photo.png turned.png --theta rotate.txt --padding border",
        "resamp gridsample brain.nii.gz out.nii -r reference.nii.gz -t warp.nii.gz -t affine.mat",
        "resamp gridsample reference.nii.gz back.nii.gz -r brain.nii.gz -t '[affine.mat,1]'",
    ),
)
@options.path("--grid", "FILE", "An ONNX grid in -1..1, x first, with or without its batch axis.")
@options.path("--flow", "FILE", "Displacements in voxels, x first: output p samples p + flow[p].")
@options.path("--theta", "FILE", "An AffineGrid matrix, as text, CSV, JSON or .npy.")
@options.value("--size", "WxH[xD]", "With --theta: the output's size.  [default: the input's]")
@options.path("-r --reference", "FILE", "Resample onto this image's grid, in physical space.")
@options.path(
    "-t --transform",
    "FILE",
    "With -r: an ITK or ANTs affine or displacement field, or a FLIRT matrix. Repeat it in "
    "antsApplyTransforms' order; '[FILE,1]' is a matrix's inverse.",
    "transforms",
    multiple=True,
)
@options.one_of("--mode", "warp_mode", options.MODE_HELP)
@options.one_of("--padding", "padding", "What lies outside the input.  [default: zeros]")
@options.switch(
    "--align-corners/--no-align-corners",
    "-1 and 1 are the centres of the corner pixels, not their edges.  [default: off]",
)
@click.option("--fill", type=float, help="With -r: the value outside the input.  [default: 0]")
@options.linear_light
@shared_options
def command(**flags: Any) -> None:
    """Warp a picture or a volume.

    --grid, --flow and --theta follow ONNX GridSample. -r works in physical space by ITK's rules,
    as antsApplyTransforms does; without -t, the headers alone align the two images.
    """
    carry_out("warp", "warping", flags)
