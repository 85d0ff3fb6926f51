"""Seeded random nodes of every operator that image models use, at each opset, in 1 to 3 dimensions.

Where onnxruntime departs from ONNX's text, test_windows.py holds resamp to the text instead.
"""

import itertools

import numpy as np
import onnx
import pytest

import resamp
from graph.forms import FORMS, Draw
from versions import has

onnxruntime = pytest.importorskip("onnxruntime")

IS_OLDER_ONNX = not has("onnx", "1.24")
OLDEST = 7  # onnxruntime's
SCHEMAS = [schema for schema in onnx.defs.get_all_schemas_with_history() if not schema.domain]
# Of the largest magnitude in the output, by the size of its floats. Integers must be equal.
TOLERANCES = {2: 2e-3, 4: 1e-5, 8: 1e-7}


def opsets(op):
    """One opset for each form of the operator. Those that mark it as withdrawn have none."""
    forms = [s for s in SCHEMAS if s.name == op]
    withdrawn = {("Scatter", 11), ("Upsample", 10)}
    return sorted(
        {max(s.since_version, OLDEST) for s in forms if (op, s.since_version) not in withdrawn}
    )


def in_onnxruntime(model, x):
    """All outputs, or None for an opset, a type or a form that it lacks."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    errors = onnxruntime.capi.onnxruntime_pybind11_state
    lacks = errors.Fail, errors.NotImplemented, errors.RuntimeException, errors.InvalidArgument
    if IS_OLDER_ONNX:  # its definitions allow types that have been withdrawn
        lacks += (errors.InvalidGraph,)
    try:
        return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"i0": x})
    except lacks:
        return None


def onnxruntime_departs(draw):
    given = draw.attributes
    auto_pad = given.get("auto_pad") or ""
    if draw.op == "Col2Im":  # it misplaces values in other than two dimensions
        return draw.rank != 2
    if auto_pad == "VALID":  # the text's formula has no use for ceil_mode
        return bool(given.get("ceil_mode"))
    if not auto_pad.startswith("SAME") or draw.op in ("Conv", "ConvInteger", "QLinearConv"):
        return False
    # It leaves dilations out of a pooling's pads, and lets them be negative.
    kernel = draw.inputs[1].shape[2:] if draw.op == "ConvTranspose" else given["kernel_shape"]
    gaps = np.any(np.greater(given["strides"] or 1, kernel))
    return gaps or (draw.op != "ConvTranspose" and max(given.get("dilations") or [1]) > 1)


@pytest.mark.parametrize("op", FORMS)
def test_random_nodes_agree_with_onnxruntime(op):
    seeds = range(18 if "auto_pad" in onnx.defs.get_schema(op).attributes else 6)
    compared = refused = 0
    for opset, rank, seed in itertools.product(opsets(op), (1, 2, 3), seeds):
        draw = Draw(op, opset, rank, seed)
        model, x = draw.node()
        try:
            loaded = resamp.load_model(model)
            results = loaded.run({"i0": x})
        except resamp.ResampError:
            if not IS_OLDER_ONNX:
                raise
            refused += 1  # its reference has gaps, but no wrong value may get through
            continue
        for name, y in results.items():
            dtype, shape = loaded.outputs[name]
            assert dtype == y.dtype or (IS_OLDER_ONNX and dtype is None), str(draw)
            for told, length in zip(y.shape if shape is None else shape, y.shape, strict=True):
                assert isinstance(told, str) or told == length, str(draw)
        expected = None if onnxruntime_departs(draw) else in_onnxruntime(model, x)
        if expected is None:
            continue
        compared += 1
        for y, right in zip(results.values(), expected, strict=True):
            assert (y.shape, y.dtype) == (right.shape, right.dtype), str(draw)
            peak = float(np.abs(right[np.isfinite(right)]).max(initial=1))
            bound = TOLERANCES[y.itemsize] * peak if y.dtype.kind == "f" else 0
            np.testing.assert_allclose(
                y.astype(float), right.astype(float), 0, bound, True, str(draw)
            )
    assert compared + refused >= 4
