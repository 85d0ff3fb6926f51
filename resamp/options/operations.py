"""The options of resize, convert, warp and clip."""

from resamp.core.choices import CHOICES
from resamp.options import geometry, numbers, sides, values
from resamp.options.declaration import Option, Options, ValueType
from resamp.options.values import FILE, FILES, ON_OR_OFF, SWITCH, word_type

# The headings of sections in ``--help``.
SIZE, FILTER, STEPS, ONNX = "Size", "Filter", "Steps, in their order", "ONNX's other attributes"
_LIKE = word_type(CHOICES["like"], "LIBRARY")
_MODE_HELP = (
    "label takes the label with the most linear weight.  [default: linear; label for a label map]"
)


def _choices_help(keyword: str) -> str:
    return f"One of: {', '.join(CHOICES[keyword])}"


class ValueOptions(Options):
    """The options that resize, convert, warp and clip all take."""

    nodata = Option(
        ValueType(values.parse_nodata, "VALUE"),
        "Input",
        "The stored value that marks missing samples, such as 0 or nan; they get no weight. "
        "none takes them as any value.  [default: the file's]",
    )
    dtype = Option(
        ValueType(values.parse_dtype, "TYPE", CHOICES["dtype"]),
        "Output",
        "The output's type, such as uint8, int16 or float32. Values are rounded and saturated, "
        "never rescaled.  [default: the input's]",
    )


class ConvertOptions(ValueOptions):
    """The options of convert: the steps that need no interpolation. Resize takes them too."""

    set_spacing = Option(
        ValueType(sides.parse_voxel_size, "SIZE"),
        STEPS,
        "State the input's voxel size, where the file has none or a wrong one: 0.1x0.1x0.5um, "
        "2.2A.",
    )
    orient = Option(
        ValueType(geometry.parse_orientation, "CODE"),
        STEPS,
        "Permute and flip, so that x, y and z point nearest to RAS, LPS, ...",
    )
    crop = Option(
        ValueType(geometry.parse_crop, "REGION"),
        STEPS,
        "Whole pixels: 100x80+10+20, WxHxD+X+Y+Z, or x=10:110,z=5:9,c=0,t=3, ends excluded.",
    )
    crop_to = Option(
        ValueType(geometry.parse_foreground, "nonzero|MASK", form="path"),
        STEPS,
        "Crop to the box around the nonzero values, or around a mask, which may lie on another "
        "grid.",
    )
    margin = Option(
        ValueType(geometry.parse_margin, "N|LENGTH"),
        STEPS,
        "Widen that box, as far as the image reaches: 4 pixels, or 10mm.",
    )
    flip = Option(ValueType(geometry.parse_flip, "AXES"), STEPS, "Mirror these axes: x, or x,y.")
    color = Option(
        word_type(CHOICES["color"]),
        STEPS,
        "RGB, BGR or gray from any picture, with alpha over --fill; or a palette's codes. A "
        "resize comes after this.",
    )
    extent = Option(
        ValueType(sides.parse_extent, "WxH[xD]"),
        STEPS,
        "Crop, or pad with --fill, to this size.",
    )
    multiple = Option(
        ValueType(sides.parse_multiple, "N"),
        STEPS,
        "Pad each spatial axis with --fill, up to a multiple of this: 32, or 16x16x1.",
    )
    anchor = Option(
        word_type(CHOICES["anchor"], "PLACE"),
        STEPS,
        f"Where the image sits in --extent or --multiple. {_choices_help('anchor')}.  "
        "[default: center]",
    )
    mean = Option(
        ValueType(values.parse_per_channel, "A,B,C|auto"),
        STEPS,
        "Give (v - mean) / std as float32, where v is 0..1 for unsigned pictures. One number for "
        "each channel, or one for all.",
    )
    std = Option(
        ValueType(values.parse_divisors, "A,B,C|auto"),
        STEPS,
        "The divisor of that. auto is each channel's own.",
    )
    to_layout = Option(
        ValueType(geometry.parse_layout, "AXES"),
        STEPS,
        "The output's axes: CYX, QCYX, NCHW. Samples count as C.",
    )
    fill = Option(
        ValueType(values.parse_fill, "V|A,B,C|mean"),
        STEPS,
        "The value outside the input, and under alpha: one for all channels, one for each, or the "
        "--mean.  [default: no-data, or 0]",
    )
    like = Option(_LIKE, STEPS, "Load colours, and place and fill --extent, as that library does.")


class ResizeOptions(ConvertOptions):
    """The options of resize: the size and the filter, in addition to those of convert."""

    size = Option(
        ValueType(sides.parse_size, "WxH[xD]"),
        SIZE,
        "Pixels, x first: 640x480, 640x, x480, 256x256x128, z=40.",
    )
    scale = Option(
        ValueType(sides.parse_scale, "FACTOR"),
        SIZE,
        "0.5, 1/3 or 50% for all spatial axes; 2x1, x first; z=1,y=0.5; or 1,1,2,2 for every "
        "axis in array order.",
    )
    spacing = Option(
        ValueType(sides.parse_spacing, "SIZE"),
        SIZE,
        "A voxel size: 1, 0.5x0.5x2, 0.2um, or iso for the finest.",
    )
    bin = Option(
        ValueType(sides.parse_bin, "N"),
        SIZE,
        "The mean of whole blocks: 2, or 2x2x1. What is left over is dropped.",
    )
    shape = Option(
        ValueType(sides.parse_shape, "N,N,..."), SIZE, "Every axis's length, in array order."
    )
    fit = Option(
        word_type(CHOICES["fit"]),
        SIZE,
        "Keep the aspect ratio, inside the size or covering it.  [default: stretch]",
    )
    shrink_only = Option(SWITCH, SIZE, "With --size: never enlarge.", False)
    max_side = Option(
        ValueType(numbers.parse_length, "N"),
        SIZE,
        "With --fit outside: the longer side is at most this.",
    )
    upright = Option(
        SWITCH,
        SIZE,
        "Make the axes parallel to the world's, on a grid that holds the whole input. This "
        "straightens a tilted CT or an oblique MR.",
        False,
    )
    round = Option(
        word_type(CHOICES["round"]),
        SIZE,
        "How --scale and --spacing come to a length.  [default: floor]",
    )
    mode = Option(
        ValueType(values.parse_modes, "FILTER", CHOICES["mode"]),
        FILTER,
        f"{_choices_help('mode')}; with another for one axis, bspline,z=nearest. {_MODE_HELP}",
    )
    antialias = Option(
        ON_OR_OFF,
        FILTER,
        "Widen the filter when shrinking.  [default: on, unless nearest or --like]",
    )
    like = Option(_LIKE, FILTER, f"Follow a library's convention. {_choices_help('like')}.")
    linear_light = Option(
        SWITCH, FILTER, "Take the values as sRGB, and filter them as light.", False
    )
    argmax = Option(
        SWITCH,
        FILTER,
        "Take the channels as class scores, and give a label map of the one with the largest "
        "interpolated value.",
        False,
    )
    draft = Option(
        SWITCH,
        FILTER,
        "Decode a JPEG, or read a stored pyramid, at the smallest size that is large enough. "
        "Faster, but the values differ a little.",
        False,
    )
    coord = Option(
        word_type(CHOICES["coord"], "MODE"),
        ONNX,
        f"{_choices_help('coord')}.  [default: half_pixel]",
    )
    nearest_mode = Option(
        word_type(CHOICES["nearest_mode"], "RULE"),
        ONNX,
        f"{_choices_help('nearest_mode')}.  [default: round_prefer_floor]",
    )
    cubic_a = Option(
        ValueType(numbers.parse_number, "A"), ONNX, "Cubic's coefficient.  [default: -0.75]"
    )
    exclude_outside = Option(
        ON_OR_OFF, ONNX, "Give no weight to taps beyond the edge.  [default: off]"
    )
    roi = Option(
        ValueType(geometry.parse_roi, "STARTS,ENDS"),
        ONNX,
        "Crop first, by fractions of the spatial axes in array order: 0.1,0.2,0.9,0.8.",
    )


REGISTRATION, MATRICES, GRID_SAMPLE = "Registration", "Rotations and matrices", "ONNX GridSample"
GRID = "The output's grid"


class WarpOptions(ValueOptions):
    """The options of warp: registrations, rotations and matrices, and ONNX's GridSample."""

    reference = Option(
        FILE,
        REGISTRATION,
        "Resample onto this image's grid, in physical space.",
        flags="-r --reference",
    )
    transforms = Option(
        FILES,
        REGISTRATION,
        "With -r: an ITK or ANTs matrix, field, B-spline, composite or list; a FLIRT matrix, FNIRT "
        "field or MCFLIRT folder; a FreeSurfer LTA. Repeat it in antsApplyTransforms' order; "
        "'[FILE,1]' is an inverse, and '[FILE,in=A,ref=B]' names the images of an FSL transform.",
        (),
        "-t --transform",
    )
    rotate = Option(
        ValueType(geometry.parse_rotation, "DEGREES"),
        MATRICES,
        "Turn about the centre, in physical space: 30 is counter-clockwise as shown; x=10,z=30 "
        "turns about those axes in that order.",
    )
    deskew = Option(
        ValueType(geometry.parse_deskew, "DEGREES"),
        MATRICES,
        "Straighten a stage-scanned light sheet at this angle, along y unless named, as in x=-30. "
        "--matrix, --deskew and --rotate act in that order, in one interpolation.",
    )
    matrix = Option(
        FILES,
        MATRICES,
        "From an output pixel to an input pixel, x first: 2x3, 3x3, 3x4 or 4x4. A stack has one "
        "for each time point or each channel; t=FILE and c=FILE say which, and may both be "
        "given.",
    )
    expand = Option(
        SWITCH, GRID, "With --rotate or --matrix: grow the output to hold the whole input.", False
    )
    spacing: Option[sides.AxisValues[numbers.Distance] | str] = ResizeOptions.declared[
        "spacing"
    ].with_help(GRID, "The same field of view at this voxel size: 1, 0.5x0.5x2, 0.2um, or iso.")
    size = ResizeOptions.declared["size"].with_help(
        GRID,
        "The same field of view in so many pixels. With --matrix alone, it is the size of the "
        "output that the matrix counts in.",
    )
    upright: Option[bool] = ResizeOptions.declared["upright"].with_help(
        GRID, "Make the axes parallel to the world's, on a grid that holds the whole result."
    )
    set_spacing = ConvertOptions.declared["set_spacing"].with_help(
        MATRICES, ConvertOptions.declared["set_spacing"].help
    )
    grid = Option(
        FILE, GRID_SAMPLE, "An ONNX grid in -1..1, x first, with or without its batch axis."
    )
    flow = Option(
        FILE, GRID_SAMPLE, "Displacements in voxels, x first: output p samples p + flow[p]."
    )
    theta = Option(FILE, GRID_SAMPLE, "An AffineGrid matrix, as text, CSV, JSON or .npy.")
    align_corners = Option(
        ON_OR_OFF,
        GRID_SAMPLE,
        "-1 and 1 are the centres of the corner pixels, not their edges.  [default: off]",
    )
    mode = Option(word_type(CHOICES["warp_mode"]), FILTER, _MODE_HELP)
    antialias = Option(
        SWITCH, FILTER, "Filter where the map shrinks; not with --grid or --flow.", False
    )
    padding = Option(
        word_type(CHOICES["padding"]), FILTER, "What lies outside the input.  [default: zeros]"
    )
    fill = ConvertOptions.declared["fill"].with_help(
        FILTER,
        "The value outside the input, or one for each channel; not with --grid, --flow or "
        "--theta.  [default: 0]",
    )
    argmax: Option[bool] = ResizeOptions.declared["argmax"]
    linear_light: Option[bool] = ResizeOptions.declared["linear_light"]
    trust_paths = Option(SWITCH, "Input", "Let a header name data outside its own folder.", False)


BOUNDS = "Bounds"


class ClipOptions(ValueOptions):
    """The options of clip: the ways to give its bounds, and whether to rescale."""

    min = Option(ValueType(numbers.parse_number, "A"), BOUNDS, "The lower bound.  [default: none]")
    max = Option(ValueType(numbers.parse_number, "B"), BOUNDS, "The upper bound.  [default: none]")
    percentile = Option(
        ValueType(values.parse_percentiles, "A,B"),
        BOUNDS,
        "Bounds from the data, without NaN and no-data: 1,99.",
    )
    per_channel = Option(
        SWITCH, BOUNDS, "With --percentile: find the bounds of each channel alone.", False
    )
    window = Option(
        ValueType(values.parse_window, "LEVEL,WIDTH"), BOUNDS, "A CT window: 40,400 is -160 to 240."
    )
    rescale = Option(
        SWITCH, BOUNDS, "Map the bounds onto the type's range, or 0..1 for floats.", False
    )
