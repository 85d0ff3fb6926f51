"""Small models for the tests, and the means to run them elsewhere."""

import functools
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from click.testing import CliRunner
from onnx import helper, numpy_helper

from resamp_cli.group import cli

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def f32(*values):
    return np.array(values, np.float32)


def i64(*values):
    return np.array(values, np.int64)


def ramp(*shape, dtype=np.float32):
    return np.arange(np.prod(shape, dtype=int)).astype(dtype).reshape(shape)


def parsed(text, opset=20):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}, "f": 1]>\n{text}')


def one_node(op, x, *others, opset=20, shape=None, **attributes):
    """x is the graph's input. Others are constants: None is an empty name, a str a graph input."""
    element = helper.np_dtype_to_tensor_dtype(x.dtype)
    inputs = [helper.make_tensor_value_info("x", element, x.shape if shape is None else shape)]
    names, constants = ["x"], []
    for index, other in enumerate(others):
        if isinstance(other, str):
            kind = onnx.TensorProto.INT64 if other.startswith("size") else onnx.TensorProto.FLOAT
            inputs.append(helper.make_tensor_value_info(other, kind, None))
            names.append(other)
        elif other is None:
            names.append("")
        else:
            constants.append(numpy_helper.from_array(np.asarray(other), f"c{index}"))
            names.append(f"c{index}")
    node = helper.make_node(op, names, ["y"], name="it", **attributes)
    output = helper.make_tensor_value_info("y", element, None)
    graph = helper.make_graph([node], "graph", inputs, [output], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)


def in_onnxruntime(model, **inputs):
    """The first output, or None when onnxruntime refuses the model."""
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    errors = onnxruntime.capi.onnxruntime_pybind11_state
    refusals = (errors.Fail, errors.NotImplemented, errors.RuntimeException, errors.InvalidGraph)
    try:
        return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)[0]
    except refusals:
        return None


@functools.cache
def openvino_core():
    """Just one: several leave a freed signal stack behind, and the next signal ends the process."""
    # Its top module would import a converter that reports its use over the network.
    sys.modules.setdefault("openvino.tools.ovc", None)
    return pytest.importorskip("openvino").Core()


def in_openvino(model):
    """A function from the inputs to the first output."""
    core = openvino_core()
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    compiled = core.compile_model(core.read_model(model.SerializeToString()), "CPU", settings)
    return lambda **inputs: compiled(inputs)[0]


def resamp_command(*arguments):
    return CliRunner().invoke(cli, [str(argument) for argument in arguments])


def refusal(*arguments):
    """The message of a command that must be refused."""
    result = resamp_command(*arguments)
    assert result.exit_code == 2, result.output
    assert "Traceback" not in result.output and "unexpected" not in result.output
    return result.stderr


def loop(trips, condition="d = Identity (c)"):
    return parsed(
        f"""g (float[1] x) => (float[1] y) <int64 n = {{{trips or 0}}}, float[1] zero = {{0}}> {{
            y = Loop ({"n" if trips else '""'}, "", x) <body = b (int64 i, bool c, float[1] v)
                => (bool d, float[1] r)
            {{ {condition} r = Abs (v) }}> }}"""
    )
