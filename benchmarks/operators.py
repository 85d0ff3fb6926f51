"""Each operator of the differential test at a realistic size, beside onnxruntime, on one thread.

    python benchmarks/operators.py [Operator ...]

The nodes are drawn as the tests draw them, on feature maps of 2×32×64×64. It lists those that take
over 20 times onnxruntime's time, or all that are named.
"""

from __future__ import annotations

from timing import best_ms, print_row  # isort: skip

import statistics
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

import resamp

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from graph.forms import FORMS, Draw, i64

MAPS = (2, 32, 64, 64)
OPSET, DRAWS, SLOW = 23, 3, 20
rng = np.random.default_rng(25)


def noise(*shape: int) -> Any:
    return rng.standard_normal(shape, np.float32)


def boxes(count: int, side: int) -> Any:
    corners = rng.uniform(0, 0.7 * side, (count, 2))
    return np.hstack([corners, corners + rng.uniform(2, 0.3 * side, (count, 2))]).astype("f4")


def codes(*shape: int) -> Any:
    return rng.integers(0, 256, shape, np.uint8)


def scores(*shape: int) -> Any:
    return rng.random(shape, np.float32)


WINDOW = {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}
QUANTISED = [np.array(0.02, "f4"), np.array(128, "u1")]
PIXELS = np.indices(MAPS[:3]).reshape(3, -1).T
# The operators whose test nodes have small shapes of their own.
SIZED: dict[str, tuple[list[Any], dict[str, Any]]] = {
    "AffineGrid": ([noise(2, 2, 3), i64(2, 3, 256, 256)], {}),
    "Attention": ([noise(1, 6, 197, 64)] * 3, {}),
    "Col2Im": ([noise(2, 288, 4096), i64(64, 64), i64(3, 3)], {"pads": [1] * 4}),
    "ConstantOfShape": ([i64(*MAPS)], {}),
    "ConvInteger": ([codes(*MAPS), codes(32, 32, 3, 3)], WINDOW),
    "DeformConv": ([noise(*MAPS), noise(32, 32, 3, 3), noise(2, 18, 64, 64)], WINDOW),
    "DepthToSpace": ([noise(*MAPS)], {"blocksize": 2}),
    "GatherND": ([noise(*MAPS), PIXELS], {}),
    "Gemm": ([noise(197, 384), noise(384, 768), noise(768)], {}),
    "GridSample": ([noise(*MAPS), noise(2, 64, 64, 2) / 2], {}),
    "LRN": ([noise(*MAPS)], {"size": 5}),
    "NonMaxSuppression": (
        [boxes(4000, 600)[None], scores(1, 4, 4000), i64(100), np.array([0.5], "f4")],
        {},
    ),
    "OneHot": ([rng.integers(0, 19, (2, 128, 128)), i64(19), np.array([0, 1], "f4")], {}),
    "QLinearConv": ([codes(*MAPS), *QUANTISED, codes(32, 32, 3, 3), *QUANTISED * 2], WINDOW),
    "Range": ([np.array(n) for n in (0, 100_000, 1)], {}),
    "RoiAlign": (
        [noise(*MAPS), boxes(200, 64), rng.integers(0, 2, 200)],
        {"output_height": 7, "output_width": 7},
    ),
    "ScatterND": ([noise(*MAPS), PIXELS, noise(len(PIXELS), 64)], {}),
    "SpaceToDepth": ([noise(*MAPS)], {"blocksize": 2}),
    "Unsqueeze": ([noise(*MAPS), i64(0)], {}),
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), ([noise(*MAPS)], WINDOW)),
    **dict.fromkeys(("Conv", "ConvTranspose"), ([noise(*MAPS), noise(32, 32, 3, 3)], WINDOW)),
}


def draw_node(op: str, seed: int) -> tuple[onnx.ModelProto, Any]:
    opset = {"RoiAlign": 16, "Scatter": 10, "Upsample": 9, "Swish": 24}.get(op, OPSET)
    draw = Draw(op, opset, 2, 3 * seed)  # such seeds draw float32
    draw.shape = MAPS
    return draw.node((lambda _: SIZED[op]) if op in SIZED else FORMS[op])


def race(op: str, seed: int) -> tuple[float, float] | None:
    """Both times in ms, unless onnxruntime lacks this form."""
    model, x = draw_node(op, seed)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        session.run(None, {"i0": x})
    except Exception:  # it has no base class for its errors
        return None
    loaded = resamp.load_model(model, threads=1)
    calls = {"ours": lambda: loaded.run(x), "theirs": lambda: session.run(None, {"i0": x})}
    times = best_ms(calls, rounds=2, burst=0.02, rest=0)
    return times["ours"], times["theirs"]


def main() -> None:
    print_row(["Operator", "resamp, ms", "onnxruntime, ms", "Times its time"], is_header=True)
    ratios = []
    for op in sys.argv[1:] or sorted(FORMS):
        races = filter(None, (race(op, seed) for seed in range(1 if op in SIZED else DRAWS)))
        if worst := max(races, key=lambda times: times[0] / times[1], default=None):
            ratios.append(worst[0] / worst[1])
            if sys.argv[1:] or ratios[-1] > SLOW:
                print_row([op, f"{worst[0]:.3g}", f"{worst[1]:.3g}", f"{ratios[-1]:.1f}"])
        else:
            print_row([op, "", "lacks it", ""])
    print(f"\n{len(ratios)} operators; the median takes {statistics.median(ratios):.1f} times")


if __name__ == "__main__":
    main()
