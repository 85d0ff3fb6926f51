"""Write the example models beside this script: python examples/make_graphs.py"""

from pathlib import Path

import onnx
import onnx.parser

import resamp

# torchvision's ImageNet recipe: the short side to 256, the central 224 × 224, normalised.
PREPROCESS = resamp.Recipe(
    size="256x256",
    fit="outside",
    extent="224x224",
    mean=(0.485, 0.456, 0.406),
    std=(0.229, 0.224, 0.225),
    to_layout="NCHW",
    like="torchvision",
)
# An affine warp on the volume's own grid. theta, if not given, turns it 15° about z.
# The opset and IR version are pinned, since onnxruntime refuses onnx's newest.
WARP = """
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
"""
# What torch exports for F.interpolate(x.relu(), size=(32, 64)).sigmoid().
HEAD = """
    <ir_version: 8, opset_import: ["" : 18], producer_name: "pytorch">
    head (float[1, 1, 14, 26] features) => (float[1, 1, 32, 64] mask)
    <int64[4] sizes = {1, 1, 32, 64}>
    {
        [activate] active = Relu (features)
        [enlarge] large = Resize <
            mode = "nearest", coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"
        > (active, "", "", sizes)
        [squash] mask = Sigmoid (large)
    }
"""


def write(folder: Path) -> None:
    PREPROCESS.to_onnx(folder / "preprocess.onnx")
    for name, text in (("warp3d.onnx", WARP), ("head.onnx", HEAD)):
        model = onnx.parser.parse_model(text)
        onnx.checker.check_model(model, full_check=True)
        onnx.save(model, folder / name)


if __name__ == "__main__":
    write(Path(__file__).parent)
