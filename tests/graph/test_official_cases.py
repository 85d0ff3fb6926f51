"""ONNX's own node cases, through resamp.backend in onnx's own test runner."""

import re
import unittest
import warnings
from collections import Counter

import numpy as np
import onnx.backend.test
import pytest
from onnx import helper

import resamp
from graph.building import f32, one_node, ramp
from versions import needs

OURS = {"resize": 39, "gridsample": 18, "affine_grid": 4, "clip": 12, "upsample": 1}
# What torch exports around the resampling operators, and the operators that run graphs.
OTHERS = (
    "add|averagepool|cast|concat|constant|constantofshape|div|expand|gather|identity|if|loop1[13]|"
    "max|mul|pad|negative_pad|range|reduce_sum|reshape|scan9|sequence_map|shape|slice|softmax|"
    "squeeze|sub|transpose|unsqueeze|where|"
    # Those that resamp computes itself, or corrects.
    "basic_conv|batchnorm|conv|convinteger|convtranspose|cumsum|erf|flatten|globalaveragepool|"
    "group_normalization|instancenorm|logsoftmax|lppool|matmulinteger|maxpool|mvn|onehot|prelu|"
    "qlinearconv|qlinearmatmul|quantizelinear|reduce|relu|sequence_insert|"
    "basic_deform_conv|col2im|deform_conv|einsum|gathernd|gelu|gemm|matmul|nonmaxsuppression|"
    "roialign|scatter|scatternd|unique"
)
# This case counts as padding what ceil_mode lets a window overhang. The text's pads do not include
# it, nor do onnxruntime's or torch's; test_windows.py has the values that they give.
COUNTS_OVERHANG = "3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


@pytest.fixture(scope="module")
def cases():
    """Collected once: it takes seconds, and the wheel has no data files to read instead."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        runner = onnx.backend.test.BackendTest(resamp.backend, __name__)
    holder = runner.test_cases["OnnxBackendNodeModelTest"]
    return {name: holder(name) for name in dir(holder) if re.fullmatch("test_.*_cpu", name)}


def passing(cases, pattern):
    chosen = {name: case for name, case in cases.items() if re.match(pattern, name)}
    result = unittest.TestSuite(chosen.values()).run(unittest.TestResult())
    assert not [(case.id(), text) for case, text in result.errors + result.failures]
    assert not result.skipped and result.testsRun == len(chosen)
    return list(chosen)


@pytest.mark.filterwarnings("ignore::resamp.ResampWarning")
@pytest.mark.parametrize(
    "operator", [pytest.param(op, marks=[needs("onnx", "1.24")] * (op == "resize")) for op in OURS]
)
def test_the_74_cases_of_the_five_operators(cases, operator):
    assert len(passing(cases, f"test_{operator}_(?!.*expanded)")) >= OURS[operator]


def test_their_16_expanded_forms(cases):
    names = passing(cases, f"test_({'|'.join(OURS)})_.*expanded")
    assert Counter(name.split("_")[1] for name in names) >= Counter(clip=12, affine=4)


@needs("onnx", "1.24")
def test_the_cases_of_operators_that_surround_them(cases):
    assert len(passing(cases, f"test_({OTHERS})_(?!.*expanded|{COUNTS_OVERHANG})")) > 450


def test_the_backend_takes_inputs_by_position_or_name():
    x = ramp(2)
    prepared = resamp.backend.prepare(one_node("Resize", x, None, "scales"))
    assert prepared.run([x, f32(2)])[0].tolist() == [0, 0, 1, 1]
    assert prepared.run({"scales": f32(1.5), "x": x})["y"].tolist() == [0, 0, 1]
    with pytest.raises(resamp.ResampError, match="3 inputs are given"):
        prepared.run([x, x, x])


def test_the_backend_runs_a_single_node():
    node = helper.make_node("Clip", ["x", "", "high"], ["y"])
    [y] = resamp.backend.run_node(node, [f32(1, 5), np.float32(2)])
    assert y.tolist() == [1, 2]
    node = helper.make_node("Clip", ["x"], ["y"], min=3.0)
    assert resamp.backend.run_node(node, [f32(1, 5)], opset_version=6)[0].tolist() == [3, 5]


def test_the_backend_knows_what_it_cannot_run():
    model = one_node("Relu", ramp(2))
    assert resamp.backend.is_compatible(model)
    assert not resamp.backend.is_compatible(model, "CUDA")
    assert not resamp.backend.is_compatible(one_node("Unheard", ramp(2)))
