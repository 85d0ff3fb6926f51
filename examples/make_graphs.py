"""Write the example models beside this script: python examples/make_graphs.py"""

from pathlib import Path

import onnx
import onnx.parser

# The opset and IR version are pinned, since onnxruntime refuses onnx's newest.
GRAPHS = {
    # The usual ImageNet recipe: the short side to 256, the central 224 × 224, normalised.
    "preprocess": """
        <ir_version: 9, opset_import: ["" : 20]>
        preprocess (uint8[batch, height, width, 3] photo) => (float[batch, 3, 224, 224] pixels)
        <
            int64[2] short_side = {256, 256},
            int64[2] crop = {224, 224},
            int64[2] two = {2, 2},
            float[3, 1, 1] mean = {123.675, 116.28, 103.53},
            float[3, 1, 1] deviation = {58.395, 57.12, 57.375},
            int64[2] spatial_axes = {2, 3}
        >
        {
            [to_planes] planes = Transpose <perm = [0, 3, 1, 2]> (photo)
            [to_float] floats = Cast <to = 1> (planes)

            [measure] size = Shape <start = 2> (floats)
            [shortest] least = ReduceMin (size)
            [stretch] stretched = Mul (size, short_side)
            [new_size] sizes = Div (stretched, least)
            [resize] resized = Resize
                <mode = "linear", antialias = 1, exclude_outside = 1, axes = [2, 3]>
                (floats, "", "", sizes)

            [margins] excess = Sub (sizes, crop)
            [crop_start] starts = Div (excess, two)
            [crop_end] ends = Add (starts, crop)
            [cut] cropped = Slice (resized, starts, ends, spatial_axes)

            [centre] centred = Sub (cropped, mean)
            [normalise] pixels = Div (centred, deviation)
        }
    """,
    # An affine warp on the volume's own grid. theta, if not given, turns it 15° about z.
    "warp3d": """
        <ir_version: 9, opset_import: ["" : 20]>
        warp3d (float[1, 1, depth, height, width] volume, float[1, 3, 4] theta)
            => (float[1, 1, depth, height, width] warped)
        <
            float[1, 3, 4] theta = {
                0.9659258, -0.258819, 0, 0,
                0.258819, 0.9659258, 0, 0,
                0, 0, 1, 0
            }
        >
        {
            [measure] size = Shape (volume)
            [make_grid] grid = AffineGrid (theta, size)
            [sample] warped = GridSample <mode = "linear", padding_mode = "border"> (volume, grid)
        }
    """,
}


def build(name: str) -> onnx.ModelProto:
    model = onnx.parser.parse_model(GRAPHS[name])
    onnx.checker.check_model(model, full_check=True)
    return model


if __name__ == "__main__":
    for name in GRAPHS:
        onnx.save(build(name), Path(__file__).with_name(f"{name}.onnx"))
