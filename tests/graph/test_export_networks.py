"""``Recipe.to_onnx`` with a batch, and in front of a network."""

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import numpy_helper

import resamp
from graph.building import in_onnxruntime
from versions import needs

pytestmark = pytest.mark.filterwarnings("ignore::resamp.ResampWarning")

STEPS = {"size": "24x24", "fit": "outside", "extent": "20x20", "like": "torchvision"}
PREPARE = resamp.Recipe(**STEPS, mean=0.5, std=0.25, to_layout="CYX")
PICTURES = np.random.default_rng(0).integers(0, 256, (3, 37, 52, 3), np.uint8)
LEVEL = 1 / 255 / 0.25  # the export may round a pixel the other way


def network(body, opset, ir_version=8, signature="(float[n, 3, height, width] input)", more=""):
    model = onnx.parser.parse_model(
        f'<ir_version: {ir_version}, opset_import: ["": {opset}, "f": 1]>\n'
        f"g {signature} => (float[n, ?, ?, ?] output) {{ {body} }} {more}"
    )
    weights = np.random.default_rng(1).uniform(0, 1 / 27, (4, 3, 3, 3)).astype("f4")
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    if ir_version < 4:
        model.graph.input.append(onnx.helper.make_tensor_value_info("w", 1, weights.shape))
    return model


def assert_same_as_in_turn(model, batch, **others):
    """Exactly what the preparation's own model and the network give, one after the other."""
    untouched = model.SerializeToString()
    PREPARE.to_onnx("alone.onnx", batch=batch)
    PREPARE.to_onnx("both.onnx", model=model, batch=batch)
    assert model.SerializeToString() == untouched
    onnx.checker.check_model("both.onnx", full_check=True)
    given = PICTURES if batch else PICTURES[0]
    prepared = in_onnxruntime(onnx.load("alone.onnx"), input=given).reshape(-1, 3, 20, 20)
    right = in_onnxruntime(model, **{model.graph.input[0].name: prepared}, **others)
    y = in_onnxruntime(onnx.load("both.onnx"), input=given, **others)
    np.testing.assert_allclose(y, right, atol=1e-5)
    assert resamp.infer_shapes("both.onnx").outputs["output"].shape[1:] == right.shape[1:]


@needs("onnx", "1.24")
@pytest.mark.parametrize("batch", [False, True])
@pytest.mark.parametrize("opset, ir_version", [(7, 3), (9, 4), (11, 6), (17, 8), (19, 9), (23, 11)])
def test_any_opset_and_ir_version(here, opset, ir_version, batch):
    body = "a = Conv (input, w)  b = Relu (a)  output = Softmax (b)"
    assert_same_as_in_turn(network(body, opset, ir_version), batch)


@needs("onnx", "1.24")
@pytest.mark.parametrize("scale", [0.6, 2])
def test_a_nearest_resize_of_opset_10_keeps_its_pixels(here, scale):
    body = f"""a = Conv (input, w)  s = Constant <value = float[4] {{1, 1, {scale}, {scale}}}> ()
        output = Resize (a, s)"""
    assert_same_as_in_turn(network(body, 10, signature="(float[n, 3, 20, 20] input)"), False)


@needs("onnx", "1.24")
def test_functions_keep_their_defaults_and_other_inputs_stay(here):
    function = """<domain: "f", opset_import: ["": 18]>
        Leak <slope: float = 0.5> (v) => (r) { r = LeakyRelu <alpha: float = @slope> (v) }"""
    body = "a = Conv (pixels, w)  input = f.Leak (a)  output = Mul (input, gain)"
    signature = "(float[n, 3, 20, 20] pixels, float[1] gain)"
    model = network(body, 18, 9, signature, function)
    assert_same_as_in_turn(model, True, gain=np.array([3], "f4"))


def test_external_data_goes_into_the_one_file(here):
    (here / "net").mkdir()
    external = {"save_as_external_data": True, "location": "data", "size_threshold": 0}
    onnx.save(network("output = Conv (input, w)", 20), "net/m.onnx", **external)
    PREPARE.to_onnx("both.onnx", model="net/m.onnx")
    right = resamp.run("net/m.onnx", PREPARE(PICTURES[0])[None])["output"]
    y = resamp.run("both.onnx", PICTURES[0])["output"]
    np.testing.assert_allclose(y, right, atol=LEVEL)
    with pytest.raises(resamp.ResampError, match="would replace the input"):
        PREPARE.to_onnx("net/m.onnx", model="net/m.onnx")


def test_a_network_that_does_not_fit_is_refused(here):
    model = network("output = Conv (input, w)", 20, signature="(float[n, 3, 32, 32] input)")
    with pytest.raises(resamp.ResampError, match=r"\[1, 3, 20, 20\], but .* \[n, 3, 32, 32\]"):
        PREPARE.to_onnx("both.onnx", model=model)
    with pytest.raises(resamp.ResampError, match="would share one mean"):
        resamp.Recipe("8x8", mean="auto").to_onnx("both.onnx", batch=True)
    assert not list(here.iterdir())


@pytest.mark.parametrize("batch", [False, True])
@pytest.mark.parametrize(
    "steps",
    [
        STEPS | {"mean": 0.5, "std": 0.25, "to_layout": "CYX"},
        STEPS | {"color": "gray", "mode": "nearest"},
        {"size": "32x32", "fit": "inside", "extent": "32x32", "fill": (1, 2, 3), "flip": "x"},
        {"size": "9x7", "crop": "x=2:-3", "std": 1, "to_layout": "QCYX"},
        {"scale": 0.5, "extent": "16x12", "anchor": "top-left", "color": "bgr"},
    ],
)
def test_each_picture_is_prepared_alone_and_info_has_the_true_shape(here, steps, batch):
    prepare = resamp.Recipe(**steps)
    prepare.to_onnx("m.onnx", batch=batch)
    y = in_onnxruntime(onnx.load("m.onnx"), input=PICTURES if batch else PICTURES[0])
    right = np.stack([prepare(each) for each in PICTURES[: 3 if batch else 1]])
    bound = 1 if right.dtype == np.uint8 else 1.01 * LEVEL
    np.testing.assert_allclose(y.reshape(right.shape).astype(float), right, atol=bound)
    shape = resamp.infer_shapes("m.onnx").outputs["output"].shape
    assert shape == (("batch", *y.shape[1:]) if batch else y.shape)
