"""A three-level U-Net in resamp and in onnxruntime: python benchmarks/unet.py

BLAS has one thread, as in the command. Set OPENBLAS_NUM_THREADS=2 to time it as a program gets it.
"""

from timing import THREADS, best_ms, print_row  # isort: skip

import subprocess
import sys
import tempfile
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import resamp

TARGET = 4
SHAPE = (1, 3, 123, 167)
PEER_SCRIPT = """import numpy, onnxruntime
[y] = onnxruntime.InferenceSession("unet.onnx").run(None, {"x": numpy.load("x.npy")})
numpy.save("y.npy", y)"""


def unet(width: int, transposed: bool) -> onnx.ModelProto:
    """Two of Conv, BatchNormalization and Relu at each level, which doubles the channels."""
    rng = np.random.default_rng(0)
    nodes: list[onnx.NodeProto] = []
    constants: list[onnx.TensorProto] = []

    def node(op: str, *inputs: Any, **attributes: Any) -> str:
        names = [v if isinstance(v, str) else f"c{len(nodes)}_{i}" for i, v in enumerate(inputs)]
        for name, value in zip(names, inputs, strict=True):
            if not isinstance(value, str):
                constants.append(numpy_helper.from_array(value, name))
        nodes.append(helper.make_node(op, names, [f"v{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def weights(*shape: int) -> Any:
        return rng.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype(np.float32)

    def level(x: str, taken: int, made: int) -> str:
        for channels in (taken, made):
            x = node("Conv", x, weights(made, channels, 3, 3), weights(made), pads=[1] * 4)
            statistics = rng.uniform(0.5, 1.5, (4, made)).astype(np.float32)
            x = node("Relu", node("BatchNormalization", x, *statistics))
        return x

    def down(x: str, channels: int) -> str:
        return level(
            node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), channels, 2 * channels
        )

    def up(x: str, skip: str, channels: int) -> str:
        if transposed:  # both levels have odd lengths
            w = weights(2 * channels, channels, 2, 2)
            x = node(
                "ConvTranspose", x, w, weights(channels), strides=[2, 2], output_padding=[1, 1]
            )
        else:
            x = node("Conv", x, weights(channels, 2 * channels, 1, 1))
            x = node("Resize", x, "", "", node("Shape", skip), mode="linear")
        return level(node("Concat", skip, x, axis=1), 2 * channels, channels)

    top = level("x", SHAPE[1], width)
    middle = down(top, width)
    x = up(up(down(middle, 2 * width), middle, 2 * width), top, width)
    y = node("Sigmoid", node("Conv", x, weights(1, width, 1, 1), weights(1)))
    value = partial(helper.make_tensor_value_info, elem_type=onnx.TensorProto.FLOAT)
    graph = helper.make_graph(
        nodes, "unet", [value("x", shape=SHAPE)], [value(y, shape=None)], constants
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


def whole_commands(model: onnx.ModelProto, x: Any) -> dict[str, float]:
    """From starting Python to the written file."""
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, f"{folder}/unet.onnx")
        np.save(f"{folder}/x.npy", x)
        command = ["resamp", "run", "unet.onnx", "-i", "x.npy", "-o", "y.npy", "-f", "-q"]
        script = [sys.executable, "-c", PEER_SCRIPT]
        run = partial(subprocess.run, cwd=folder, check=True)
        return best_ms({"resamp": partial(run, command), "onnxruntime": partial(run, script)})


def print_times(job: list[object], times: dict[str, float]) -> None:
    mine, peer = times.values()
    ratio = f"{mine / peer:.1f}{' (missed)' * (mine > TARGET * peer)}"
    print_row([*job, f"{mine:.1f}", f"{peer:.1f}", ratio])


def main() -> None:
    x = np.random.default_rng(1).random(SHAPE, np.float32)
    print(f"Best times in ms on {SHAPE}; the target is {TARGET} times or less.\n")
    print_row(["Channels", "Up by", "Threads", "resamp", "onnxruntime", "Times"], is_header=True)
    for width, transposed in ((8, True), (16, True), (16, False), (32, True)):
        model = unet(width, transposed)
        job = f"{width}, {2 * width}, {4 * width}", "ConvTranspose" if transposed else "Resize"
        for threads in (1, THREADS):
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = threads
            session = onnxruntime.InferenceSession(model.SerializeToString(), options)
            ours = partial(resamp.load_model(model, threads=threads).run, x)
            theirs = partial(session.run, None, {"x": x})
            np.testing.assert_allclose(*ours().values(), *theirs(), atol=1e-5)
            print_times([*job, threads], best_ms({"resamp": ours, "onnxruntime": theirs}))
        print_times([*job, "all; whole command"], whole_commands(model, x))


if __name__ == "__main__":
    main()
