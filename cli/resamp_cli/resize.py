"""``resamp resize``."""

from __future__ import annotations

from typing import Any

import click

from resamp_cli import options
from resamp_cli.pipeline import Pipeline, pipeline_options

# Repeated from the library, which imports NumPy; a test keeps them alike.
COORDINATE_MODES = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)
NEAREST_MODES = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
LIBRARIES = ("pillow", "pillow12", "opencv", "torch", "onnxruntime", "onnx")


@click.command(
    "resize",
    epilog=options.examples(
        "resamp resize photo.jpg small.jpg --size 640x",
        "resamp resize photo.png input.npy --size 224x224 --like pillow",
        "resamp resize brain.nii.gz iso.nii.gz --spacing 1 --mode cubic",
        "resamp resize *.jpg --out-dir small --size 224x224",
    ),
)
@click.option(
    "--size", metavar="WxH[xD]", help="Pixels, x first: 640x480, 640x, x480, 256x256x128, z=40."
)
@click.option("--shape", metavar="N,N,...", help="Every axis's length, in array order.")
@click.option(
    "--scale",
    metavar="FACTOR",
    help="0.5, 1/3 or 50% for all spatial axes; 2x1, x first; z=1,y=0.5; or 1,1,2,2 for every "
    "axis in array order.",
)
@click.option(
    "--spacing", metavar="SIZE", help="A voxel size: 1, 0.5x0.5x2, 0.2um, or iso for the finest."
)
@click.option(
    "--fit",
    type=options.choice("stretch", "inside", "outside"),
    help="Keep the aspect ratio, inside the size or covering it.  [default: stretch]",
)
@options.mode
@click.option(
    "--antialias/--no-antialias",
    default=None,
    help="Widen the filter when shrinking.  [default: on, unless nearest or --like]",
)
@click.option(
    "--like",
    type=options.choice(*LIBRARIES),
    metavar="LIBRARY",
    help=f"Follow the convention of one of: {', '.join(LIBRARIES)}.",
)
@click.option(
    "--coord",
    "coordinate_transformation_mode",
    type=options.choice(*COORDINATE_MODES),
    metavar="MODE",
    help=f"One of: {', '.join(COORDINATE_MODES)}.  [default: half_pixel]",
)
@click.option(
    "--nearest-mode",
    type=options.choice(*NEAREST_MODES),
    metavar="RULE",
    help=f"One of: {', '.join(NEAREST_MODES)}.  [default: round_prefer_floor]",
)
@click.option(
    "--cubic-a", "cubic_coeff_a", type=float, help="Cubic's coefficient.  [default: -0.75]"
)
@click.option(
    "--exclude-outside/--no-exclude-outside",
    default=None,
    help="Give no weight to taps beyond the edge.  [default: off]",
)
@click.option(
    "--roi",
    metavar="STARTS,ENDS",
    help="Crop first, by fractions of the spatial axes in array order: 0.1,0.2,0.9,0.8.",
)
@click.option(
    "--fill",
    "extrapolation_value",
    type=float,
    help="The value where --roi leaves the input.  [default: 0]",
)
@options.linear_light
@pipeline_options
def command(pipeline: Pipeline, **settings: Any) -> None:
    """Resize a picture or a volume, as ONNX Resize does.

    Give one of --size, --shape, --scale and --spacing. Only the spatial axes change unless you
    name others. The type and the metadata are kept, and spacing and origin follow the pixels.
    """
    from resamp.operations.resize import Resize

    pipeline.run("resizing", lambda: Resize(**settings))
