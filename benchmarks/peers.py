"""The other libraries, set to two threads, and what a timed job consists of."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import cv2
import cykooz_resizer as ck
import numpy as np
import onnxruntime as ort
import pyvips
import SimpleITK as sitk
import torch
from numpy.typing import NDArray
from onnx import helper

from timing import IS_NARROW, THREADS, Thunk

Array = NDArray[Any]

cv2.setNumThreads(THREADS)
torch.set_num_threads(THREADS)
sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(THREADS)
pyvips.cache_set_max(0)
ort.set_default_logger_severity(4)


@dataclass(frozen=True)
class Peer:
    """``run`` is timed; ``to_array`` (untimed) maps its result to the workload's layout."""

    run: Thunk
    to_array: Callable[[Any], Array] = np.asarray

    def __call__(self) -> Any:
        return self.run()


@dataclass(frozen=True)
class Workload:
    title: str
    op: str
    inputs: dict[str, Array]
    attrs: dict[str, Any]
    out_shape: tuple[int, ...]
    peers: dict[str, Peer] = field(default_factory=dict)

    @property
    def x(self) -> Array:
        return self.inputs["X"]


def new_resizer() -> ck.Resizer:
    resizer = ck.Resizer()
    if IS_NARROW and resizer.cpu_extensions == ck.CpuExtensions.avx2:
        resizer.cpu_extensions = ck.CpuExtensions.sse4_1
    return resizer


def ort_peer(
    op: str,
    feeds: dict[str, Array],
    attrs: Mapping[str, Any],
    sizes: tuple[int, ...] | None = None,
    to_array: Callable[[Any], Array] = np.asarray,
) -> Peer:
    """One-node session, built on first call so that a refusal is reported, not fatal."""
    cache: list[ort.InferenceSession] = []

    def build() -> ort.InferenceSession:
        code = helper.np_dtype_to_tensor_dtype
        ins = [helper.make_tensor_value_info(k, code(v.dtype), v.shape) for k, v in feeds.items()]
        out = helper.make_tensor_value_info("Y", code(feeds["X"].dtype), None)
        names = ["X", "", "", "sizes"] if sizes else list(feeds)
        init = [helper.make_tensor("sizes", 7, [len(sizes)], sizes)] if sizes else []
        graph = helper.make_graph(
            [helper.make_node(op, names, ["Y"], **attrs)], op, ins, [out], init
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 22)], ir_version=10)
        opts = ort.SessionOptions()
        opts.intra_op_num_threads = THREADS
        return ort.InferenceSession(model.SerializeToString(), opts, ["CPUExecutionProvider"])

    def run() -> Array:
        if not cache:
            cache.append(build())
        return cache[0].run(None, feeds)[0]

    return Peer(run, to_array)
