"""``resamp gridsample``."""

from typing import Any

import click

from resamp_cli import options, steps
from resamp_cli.files_in_out import carry_out, shared_options


@click.command(
    "gridsample",
    epilog=options.examples(
        "resamp gridsample photo.png turned.png --theta rotate.txt --padding border",
        "resamp gridsample photo.png tilted.png --rotate 30 --expand",
        "resamp gridsample cells.ome.tif upright.ome.tif --deskew 31.8",
        "resamp gridsample brain.nii.gz out.nii -r reference.nii.gz -t warp.nii.gz -t affine.mat",
        "resamp gridsample reference.nii.gz back.nii.gz -r brain.nii.gz -t '[affine.mat,1]'",
    ),
)
@options.path("--grid", "FILE", "An ONNX grid in -1..1, x first, with or without its batch axis.")
@options.path("--flow", "FILE", "Displacements in voxels, x first: output p samples p + flow[p].")
@options.path("--theta", "FILE", "An AffineGrid matrix, as text, CSV, JSON or .npy.")
@options.path(
    "--matrix",
    "FILE",
    "From an output pixel to an input pixel, x first: 2x3, 3x3, 3x4 or 4x4. A stack has one for "
    "each time point or each channel; t=FILE and c=FILE say which.",
    multiple=True,
)
@options.value(
    "--rotate",
    "DEGREES",
    "Turn about the centre, in physical space: 30 is counter-clockwise as shown; x=10,z=30 turns "
    "about those axes in that order.",
)
@options.value(
    "--deskew",
    "DEGREES",
    "Straighten a stage-scanned light sheet at this angle, along y unless named, as in x=-30. "
    "--rotate may follow in the same pass.",
)
@options.switch("--expand", "With --rotate or --matrix: grow the output to hold the whole input.")
@options.value(
    "--size", "WxH[xD]", "With --theta or --matrix: the output's size.  [default: the input's]"
)
@steps.set_spacing
@options.path("-r --reference", "FILE", "Resample onto this image's grid, in physical space.")
@options.path(
    "-t --transform",
    "FILE",
    "With -r: an ITK or ANTs matrix, field, B-spline, composite or list; a FLIRT matrix, FNIRT "
    "field or MCFLIRT folder; a FreeSurfer LTA. Repeat it in antsApplyTransforms' order; "
    "'[FILE,1]' is an inverse, and '[FILE,in=A,ref=B]' names the images of an FSL transform.",
    "transforms",
    multiple=True,
)
@options.one_of("--mode", "warp_mode", options.MODE_HELP)
@options.switch("--antialias", "Filter where the map shrinks; not with --grid or --flow.")
@options.one_of("--padding", "padding", "What lies outside the input.  [default: zeros]")
@options.switch(
    "--align-corners/--no-align-corners",
    "-1 and 1 are the centres of the corner pixels, not their edges.  [default: off]",
)
@click.option(
    "--fill",
    type=float,
    help="The value outside the input; not with --grid, --flow or --theta.  [default: 0]",
)
@options.linear_light
@shared_options
def command(**flags: Any) -> None:
    """Warp a picture or a volume.

    --grid, --flow and --theta follow ONNX GridSample. -r works in physical space by ITK's rules,
    as antsApplyTransforms does; without -t, the headers alone align the two images. --rotate
    and --deskew go by the voxel size, and --matrix by pixels.
    """
    flags["matrix"] = flags["matrix"] or None
    carry_out("warp", "warping", flags)
