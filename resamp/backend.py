"""resamp as an ``onnx.backend`` module, for onnx's test runner and tools built on that interface.

``prepare`` passes ``like``, ``threads`` and ``unlimited`` on to ``resamp.load_model``.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import BackendRep, namedtupledict

from resamp.api.models import load_model
from resamp.core.errors import ResampError
from resamp.graph.running.model import Model

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class _Prepared(BackendRep):
    def __init__(self, model: Model) -> None:
        self._model, self._names = model, model.graph.outputs
        self._outputs = namedtupledict("Outputs", self._names)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Inputs by name or in the model's order; outputs can be indexed both ways."""
        if isinstance(inputs, list | tuple):
            inputs = self._model.in_order(inputs)
        results = self._model.run(inputs)
        return self._outputs(*(results[name] for name in self._names))


def supports_device(device: str) -> bool:
    return device.partition(":")[0] == "CPU"


def prepare(model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
    if not supports_device(device):
        raise ResampError(f"resamp runs on the CPU only, not on {device}")
    # The test runner hands its tolerances to every backend.
    options = {name: kwargs[name] for name in ("like", "threads", "unlimited") if name in kwargs}
    return _Prepared(load_model(model, **options))


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
    try:
        prepare(model, device, **kwargs)
    except ResampError:
        return False
    return True


def run_model(
    model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any
) -> tuple[Any, ...]:
    return prepare(model, device, **kwargs).run(inputs)


def run_node(
    node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
) -> tuple[Any, ...]:
    """Run one node, at ``opset_version`` or else at the newest opset that has its operator."""
    if not isinstance(inputs, Mapping):
        names = node.input if len(inputs) == len(node.input) else list(filter(None, node.input))
        if len(inputs) != len(names):
            raise ResampError(f"the node has {len(names)} inputs, but {len(inputs)} are given")
        inputs = dict(zip(names, inputs, strict=True))
    arrays = {name: np.asarray(value) for name, value in inputs.items() if name}
    graph = helper.make_graph(
        [node],
        "node",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for name, a in arrays.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in node.output if name],
    )
    newest = 9 if node.op_type == "Upsample" else onnx.defs.onnx_opset_version()
    opset = helper.make_opsetid(node.domain, kwargs.get("opset_version", newest))
    return run_model(helper.make_model(graph, opset_imports=[opset]), arrays, device, **kwargs)
