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


def write(folder: Path) -> None:
    PREPROCESS.to_onnx(folder / "preprocess.onnx")
    warp = onnx.parser.parse_model(WARP)
    onnx.checker.check_model(warp, full_check=True)
    onnx.save(warp, folder / "warp3d.onnx")


if __name__ == "__main__":
    write(Path(__file__).parent)
