"""What a loaded one-node graph costs beyond the direct call: python benchmarks/graph_overhead.py"""

import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import onnx.parser

import resamp

TARGET_MICROSECONDS = 200
ROUNDS = 1000
SHAPES = list(itertools.product(range(4, 40), repeat=2))


def one_node(inputs: str, constants: str, node: str) -> Any:
    header = '<ir_version: 9, opset_import: ["": 20]>'
    text = f"{header} g ({inputs}) => (float[] y) {constants} {{ y = {node} }}"
    return resamp.load_model(onnx.parser.parse_model(text))


def jobs(side: int) -> Iterator[tuple[str, Callable[[], Any], Callable[[], Any]]]:
    rng = np.random.default_rng(0)
    x = rng.random((1, 3, side, side), np.float32)
    grid = rng.uniform(-1, 1, (1, side, side, 2)).astype(np.float32)
    scales = np.array([1, 1, 1.5, 1.5], np.float32)
    theta = np.eye(2, 3, dtype=np.float32)[None]
    picture, resize = "float[n, c, h, w] x", 'Resize <mode = "linear"> (x, "", scales)'
    direct = partial(resamp.resize, x, scales=scales, mode="linear")

    model = one_node(picture, "<float[4] scales = {1, 1, 1.5, 1.5}>", resize)
    yield "Resize, constant scales", direct, partial(model.run, {"x": x})
    model = one_node(f"{picture}, float[4] scales", "", resize)
    yield "Resize, scales an input", direct, partial(model.run, {"x": x, "scales": scales})
    if side == 16:
        # No plan or spec is ever reused here, as with a stream of pictures of all sizes.
        mine, theirs = itertools.tee(np.ones((1, 1, h, w), np.float32) for h, w in SHAPES)
        yield (
            "Resize, a new shape each call",
            lambda: resamp.resize(next(mine), scales=scales, mode="linear"),
            lambda run=model.run: run({"x": next(theirs), "scales": scales}),
        )
    model = one_node(f"{picture}, float[n, h, w, 2] grid", "", "GridSample (x, grid)")
    yield (
        "GridSample",
        partial(resamp.grid_sample, x, grid),
        partial(model.run, {"x": x, "grid": grid}),
    )
    size = f"<int64[4] size = {{1, 3, {side}, {side}}}>"
    model = one_node("float[1, 2, 3] theta", size, "AffineGrid (theta, size)")
    yield "AffineGrid", partial(resamp.affine_grid, theta, x.shape), partial(model.run, theta)
    model = one_node(picture, "<float low = {0.25}, float high = {0.75}>", "Clip (x, low, high)")
    yield "Clip", partial(resamp.clip, x, 0.25, 0.75), partial(model.run, x)


def microseconds(call: Callable[[], Any]) -> float:
    started = time.perf_counter()
    call()
    return (time.perf_counter() - started) * 1e6


def main() -> None:
    print(f"Median of {ROUNDS} interleaved calls in µs; the target is {TARGET_MICROSECONDS} extra.")
    print(f"{'node':31}{'input':12}{'direct':>8}{'graph':>8}{'extra':>8}")
    for side in (16, 224):
        for name, direct, graph in jobs(side):
            np.testing.assert_array_equal(graph()["y"], direct())
            times = [(microseconds(direct), microseconds(graph)) for _ in range(ROUNDS)]
            alone, loaded = map(statistics.median, zip(*times, strict=True))
            missed = "  missed" if loaded - alone > TARGET_MICROSECONDS else ""
            shape = "under 40×40" if "new shape" in name else f"3×{side}×{side}"
            print(f"{name:31}{shape:12}{alone:8.1f}{loaded:8.1f}{loaded - alone:8.1f}{missed}")


if __name__ == "__main__":
    main()
