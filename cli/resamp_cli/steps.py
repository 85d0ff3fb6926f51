"""The flags of the steps around a resize, in the order in which they run."""

import click

from resamp_cli import options

set_spacing = options.value(
    "--set-spacing",
    "SIZE",
    "State the input's voxel size, where the file has none or a wrong one: 0.1x0.1x0.5um, 2.2A.",
)
color = options.one_of(
    "--color",
    "color",
    "RGB or gray from any picture, with alpha over --fill; or a palette's codes.",
)
all_steps = options.together(
    set_spacing,
    options.value(
        "--orient", "CODE", "Permute and flip, so that x, y and z point nearest to RAS, LPS, ..."
    ),
    options.value(
        "--crop",
        "REGION",
        "Whole pixels: 100x80+10+20, WxHxD+X+Y+Z, or x=10:110,z=5:9,c=0,t=3, ends excluded.",
    ),
    color,
    options.value(
        "--extent", "WxH[xD]", "Crop about the centre, or pad with --fill, to this size."
    ),
    options.value(
        "--mean",
        "A,B,C|auto",
        "Give (v - mean) / std as float32, where v is 0..1 for 8 and 16 unsigned bits. One number "
        "for each channel, or one for all.",
    ),
    options.value("--std", "A,B,C|auto", "The divisor of that. auto is each channel's own."),
    options.value("--to-layout", "AXES", "The output's axes: CYX, QCYX, NCHW. Samples count as C."),
    click.option(
        "--fill",
        type=float,
        help="The value outside the input, and under alpha.  [default: no-data, or 0]",
    ),
)
