"""resamp as an ``onnx.backend`` module, for onnx's test runner and the tools built on it."""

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
            inputs = self._model.name_inputs(inputs)
        results = self._model.run(inputs)
        return self._outputs(*(results[name] for name in self._names))


def supports_device(device: str) -> bool:
    """Tell whether models can run on a device.

    Parameters
    ----------
    device : str
        The device's name, such as ``"CPU"`` or ``"CUDA:0"``.

    Returns
    -------
    bool
        True for the CPU.

    Examples
    --------
    >>> resamp.backend.supports_device("CUDA:0")
    False
    """
    return device.partition(":")[0] == "CPU"


def prepare(model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
    """Check and prepare a model for many runs.

    Parameters
    ----------
    model : ModelProto
        The model.
    device : str
        Only ``"CPU"`` is supported.
    kwargs : optional
        ``like``, ``threads`` and ``unlimited`` go to ``resamp.load_model``. Others are ignored.

    Returns
    -------
    onnx.backend.base.BackendRep
        Its method ``run`` takes the inputs by name or in the model's order.

    Examples
    --------
    >>> import onnx
    >>> prepared = resamp.backend.prepare(onnx.load("examples/head.onnx"))
    >>> prepared.run([np.zeros((1, 1, 14, 26), np.float32)])["mask"].shape
    (1, 1, 32, 64)
    """
    if not supports_device(device):
        raise ResampError(f"resamp runs on the CPU only, not on {device}")
    # The test runner hands its tolerances to every backend.
    options = {name: kwargs[name] for name in ("like", "threads", "unlimited") if name in kwargs}
    return _Prepared(load_model(model, **options))


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
    """Tell whether resamp can run a model.

    Parameters
    ----------
    model, device, kwargs
        As in ``prepare``.

    Returns
    -------
    bool
        False if ``prepare`` refuses it.

    Examples
    --------
    >>> import onnx
    >>> resamp.backend.is_compatible(onnx.load("examples/head.onnx"))
    True
    """
    try:
        prepare(model, device, **kwargs)
    except ResampError:
        return False
    return True


def run_model(
    model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any
) -> tuple[Any, ...]:
    """Prepare a model, and run it once.

    Parameters
    ----------
    model, device, kwargs
        As in ``prepare``.
    inputs : list or dict
        The inputs, in the model's order or by name.

    Returns
    -------
    tuple
        The outputs, which can be indexed by position or by name.

    Examples
    --------
    >>> import onnx
    >>> model = onnx.load("examples/head.onnx")
    >>> resamp.backend.run_model(model, [np.zeros((1, 1, 14, 26), np.float32)])[0].shape
    (1, 1, 32, 64)
    """
    return prepare(model, device, **kwargs).run(inputs)


def run_node(
    node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
) -> tuple[Any, ...]:
    """Run one node.

    Parameters
    ----------
    node : NodeProto
        The node.
    inputs : list or dict
        Its inputs, in order or by name.
    device : str
        Only ``"CPU"`` is supported.
    outputs_info : optional
        Ignored, since the outputs' types are inferred.
    kwargs : optional
        As in ``prepare``; and ``opset_version``, by default the newest that has the operator.

    Returns
    -------
    tuple
        The outputs.

    Examples
    --------
    >>> import onnx
    >>> node = onnx.helper.make_node("Clip", ["x", "low"], ["y"])
    >>> resamp.backend.run_node(node, [np.float32([-1, 2]), np.float32(0)])[0]
    array([0., 2.], dtype=float32)
    """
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
