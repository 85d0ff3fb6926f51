"""``resamp resize``."""

from typing import Any

import click

from resamp import CHOICES
from resamp_cli import options, steps
from resamp_cli.files_in_out import carry_out, shared_options


def _listed(flag: str, metavar: str, help: str) -> options.Decorator:
    keyword = flag[2:].replace("-", "_")
    return options.one_of(flag, keyword, help.format(", ".join(CHOICES[keyword])), metavar=metavar)


@click.command(
    "resize",
    epilog=options.examples(
        "resamp resize photo.jpg small.jpg --size 640x",
        "resamp resize photo.png input.npy --size 256x256 --fit outside --extent 224x224 \\",
        "    --like torchvision --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225 --to-layout CYX",
        "resamp resize brain.nii.gz iso.nii.gz --spacing 1 --mode cubic",
        "resamp resize *.jpg --out-dir small --size 224x224",
    ),
)
@options.value("--size", "WxH[xD]", "Pixels, x first: 640x480, 640x, x480, 256x256x128, z=40.")
@options.value("--shape", "N,N,...", "Every axis's length, in array order.")
@options.value(
    "--scale",
    "FACTOR",
    "0.5, 1/3 or 50% for all spatial axes; 2x1, x first; z=1,y=0.5; or 1,1,2,2 for every "
    "axis in array order.",
)
@options.value("--spacing", "SIZE", "A voxel size: 1, 0.5x0.5x2, 0.2um, or iso for the finest.")
@options.value("--bin", "N", "The mean of whole blocks: 2, or 2x2x1. What is left over is dropped.")
@options.one_of(
    "--fit", "fit", "Keep the aspect ratio, inside the size or covering it.  [default: stretch]"
)
@options.one_of("--round", "round", "How --scale and --spacing come to a length.  [default: floor]")
@options.value(
    "--mode",
    "FILTER",
    f"One of: {', '.join(CHOICES['mode'])}; with another for one axis, bspline,z=nearest. "
    + options.MODE_HELP,
    shell_complete=click.Choice(CHOICES["mode"]).shell_complete,
)
@options.switch(
    "--antialias/--no-antialias",
    "Widen the filter when shrinking.  [default: on, unless nearest or --like]",
)
@_listed("--like", "LIBRARY", "Follow the convention of one of: {}.")
@_listed("--coord", "MODE", "One of: {}.  [default: half_pixel]")
@_listed("--nearest-mode", "RULE", "One of: {}.  [default: round_prefer_floor]")
@click.option("--cubic-a", type=float, help="Cubic's coefficient.  [default: -0.75]")
@options.switch(
    "--exclude-outside/--no-exclude-outside",
    "Give no weight to taps beyond the edge.  [default: off]",
)
@options.value(
    "--roi",
    "STARTS,ENDS",
    "Crop first, by fractions of the spatial axes in array order: 0.1,0.2,0.9,0.8.",
)
@options.linear_light
@options.switch(
    "--draft",
    "Decode a JPEG, or read a stored pyramid, at the smallest size that is large enough. Faster, "
    "but the values differ a little.",
)
@steps.all_steps
@shared_options
def command(**flags: Any) -> None:
    """Resize a picture or a volume, as ONNX Resize does.

    Give one of --size, --scale, --spacing, --bin and --shape. Only the spatial axes change unless
    you name others. The type and the metadata are kept, and spacing and origin follow the pixels.
    """
    carry_out("resize", "resizing", flags)
