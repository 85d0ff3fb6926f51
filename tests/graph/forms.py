"""Random nodes of each operator that image models use, valid at a given opset."""

import itertools

import numpy as np
import onnx
from onnx import helper, numpy_helper

from graph.building import f32, i64

FORMS = {}


def form(names):
    """Register a function of a Draw that gives a node's inputs and attributes."""

    def register(function):
        FORMS.update(dict.fromkeys(names.split(), function))
        return function

    return register


class Draw:
    """The choices for one node, on a tensor with ``rank`` spatial axes."""

    def __init__(self, op, opset, rank, seed):
        self.op, self.opset, self.rank, self.ndim = op, opset, rank, rank + 2
        self.rng = np.random.default_rng([*op.encode(), opset, rank, seed])
        self.schema = onnx.defs.get_schema(op, opset)
        self.shape = (self.int(1, 2), self.int(1, 4), *self.ints(2, 6))
        self.outputs = 1
        allowed = self.schema.inputs[0].types
        self.dtype = np.float32
        if seed % 3 == 2:
            names = {"double": "f8", "float16": "f2", "int32": "i4", "int64": "i8", "uint8": "u1"}
            others = [code for name, code in names.items() if f"tensor({name})" in allowed]
            self.dtype = np.dtype(self.pick(*others or ["f4"])).type
        if self.dtype == np.float32 and "tensor(float)" not in allowed:
            self.dtype = np.int32

    def int(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def ints(self, low, high, count=None):
        return [self.int(low, high) for _ in range(self.rank if count is None else count)]

    def pick(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def coin(self):
        return self.int(0, 1)

    def maybe(self, *choices):
        """None leaves an attribute or an input out."""
        return self.pick(None, *choices)

    def real(self):
        return self.maybe(0.0, 0.25, 1.5)

    def axis(self, ndim=None):
        ndim = ndim or self.ndim
        return self.int(-ndim if self.opset >= 11 else 0, ndim - 1)

    def axes(self, ndim=None):
        ndim = ndim or self.ndim
        chosen = self.rng.permutation(ndim)[: self.int(1, ndim)].tolist()
        return [axis - ndim * (self.opset >= 11 and self.coin()) for axis in chosen]

    def values(self, shape=None, low=-3, high=3, dtype=None):
        """Quarters, so that ties, zeros and halves occur."""
        dtype = np.dtype(dtype or self.dtype)
        shape = self.shape if shape is None else shape
        low = max(low, 0) if dtype.kind in "ub" else low
        quarters = self.rng.integers(int(low * 4), int(high * 4) + 1, shape)
        return np.asarray(quarters / 4 if dtype.kind == "f" else quarters).astype(dtype)

    def codes(self, shape, dtype=np.uint8):
        return np.asarray(self.rng.integers(0, 256, shape)).astype(dtype)

    def scales(self, shape=()):
        return np.asarray(self.rng.uniform(0.01, 0.05, shape), np.float32)

    def broadcast(self):
        return [self.pick(n, 1) for n in self.shape[self.int(0, self.ndim) :]]

    def moved(self, name, values):
        """A list that is an attribute in early opsets, and an input later."""
        if name in self.schema.attributes:
            return [], {name: values}
        return [None if values is None else i64(*values)], {}

    def node(self, form=None):
        """The model, and the value of its input. The other inputs are constants."""
        inputs, attributes = (form or FORMS[self.op])(self)
        attributes = {k: v for k, v in attributes.items() if k in self.schema.attributes}
        self.inputs, self.attributes = inputs, attributes
        names = ["" if value is None else f"i{index}" for index, value in enumerate(inputs)]
        while not names[-1]:
            names.pop()
        outputs = [f"o{index}" for index in range(self.outputs)]
        x = inputs[0]
        element = helper.np_dtype_to_tensor_dtype(x.dtype)
        graph = helper.make_graph(
            [helper.make_node(self.op, names, outputs, **attributes)],
            "graph",
            [helper.make_tensor_value_info("i0", element, x.shape)],
            [onnx.ValueInfoProto(name=name) for name in outputs],
            [numpy_helper.from_array(v, n) for n, v in zip(names, inputs, strict=False) if n][1:],
        )
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10), x

    def __str__(self):
        inputs = [
            v if v is None else v.tolist() if v.size < 11 and v.ndim < 2 else v.shape
            for v in self.inputs
        ]
        given = {name: value for name, value in self.attributes.items() if value is not None}
        return f"{self.op} at opset {self.opset} on {self.inputs[0].dtype} {inputs} with {given}"


@form(
    "Abs Asinh Atan Ceil Cos Cosh Erf Exp Floor GlobalAveragePool GlobalMaxPool HardSwish Identity "
    "Mish Neg NonZero Relu Round Sigmoid Sign Sin Sinh Size Softplus Softsign Tanh"
)
def plain(d):
    return [d.values()], {}


@form("Acos Asin Atanh Log Reciprocal Sqrt Tan")
def of_fractions(d):
    return [d.values(low=0.25, high=0.75)], {}


@form("IsInf IsNaN")
def of_specials(d):
    x = d.rng.choice([0, 1, np.nan, np.inf, -np.inf], d.shape).astype(np.float32)
    return [x], {"detect_negative": d.maybe(0, 1), "detect_positive": d.maybe(0, 1)}


@form("Elu Gelu HardSigmoid LeakyRelu Selu Shrink Swish ThresholdedRelu")
def activation(d):
    reals = {name: d.real() for name in ("alpha", "beta", "gamma", "bias", "lambd")}
    return [d.values()], {**reals, "approximate": d.maybe("none", "tanh")}


@form("Celu")
def celu(d):
    return [d.values()], {"alpha": d.maybe(0.5, 2.0)}


@form("Add Equal Greater GreaterOrEqual Less LessOrEqual Mul PRelu Sub")
def binary(d):
    return [d.values(), d.values(d.broadcast())], {}


@form("Div Mod")
def division(d):
    divisor = d.values(d.broadcast())
    whole = np.dtype(d.dtype).kind != "f"
    return [d.values(), np.where(divisor, divisor, 2)], {"fmod": d.maybe(0, 1) if whole else 1}


@form("Pow")
def power(d):
    dtype = d.pick(d.dtype, np.int64, np.float32) if d.opset >= 12 else d.dtype
    low = -1 if np.dtype(d.dtype).kind == "f" else 0
    return [d.values(low=0.25), d.values(d.broadcast(), low, 1, dtype)], {}


@form("Max Mean Min Sum")
def variadic(d):
    shapes = [d.broadcast() if d.opset >= 8 else d.shape for _ in range(d.int(1, 3))]
    return [d.values(shape) for shape in shapes], {}


@form("And Not Or Xor")
def logical(d):
    shapes = [d.shape, d.broadcast()][: d.schema.max_input]
    return [d.values(shape, high=0.25, dtype=bool) for shape in shapes], {}


@form("Where")
def where(d):
    return [d.values(high=0.25, dtype=bool), d.values(d.broadcast()), d.values(d.broadcast())], {}


@form("Cast CastLike")
def cast(d):
    to = np.dtype(d.pick("?", "u1", "i1", "i4", "i8", "f2", "f4", "f8"))
    inputs = [d.values(low=0 if to.kind == "u" else -3), np.zeros(1, to)]
    return inputs[: d.schema.max_input], {"to": helper.np_dtype_to_tensor_dtype(to)}


@form("Dropout")
def dropout(d):
    d.outputs += d.opset >= 12 and d.coin()
    return [d.values()], {"ratio": d.maybe(0.3)}


def windows(d):
    """An input's spatial lengths, and the attributes of windows that fit it."""
    kernel = d.ints(1, 3)
    dilations = d.maybe(d.ints(1, 2)) if "dilations" in d.schema.attributes else None
    auto_pad = d.pick(None, None, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    pads = d.maybe(*[[d.int(0, k - 1) for k in kernel * 2]] * 3)
    spans = [(k - 1) * n + 1 for k, n in zip(kernel, dilations or [1] * d.rank, strict=True)]
    return [span + d.int(1, 5) for span in spans], {
        "kernel_shape": kernel,
        "strides": d.maybe(d.ints(1, 2), d.ints(1, 3)),
        "dilations": dilations,
        "auto_pad": auto_pad,
        "pads": pads if auto_pad in (None, "NOTSET") else None,
    }


@form("AveragePool LpPool MaxPool")
def pool(d):
    lengths, attributes = windows(d)
    d.outputs = d.int(1, d.schema.max_output)
    flags = {name: d.maybe(0, 1, 1) for name in ("ceil_mode", "count_include_pad", "storage_order")}
    return [d.values([*d.shape[:2], *lengths])], {**attributes, **flags, "p": d.maybe(1, 2, 3)}


@form("GlobalLpPool")
def global_lp_pool(d):
    return [d.values()], {"p": d.maybe(1, 2, 3)}


@form("MaxUnpool")
def unpool(d):
    kernel, strides = d.ints(2, 3), d.ints(1, 3)
    lengths = [(n - 1) * s + k for n, s, k in zip(d.shape[2:], strides, kernel, strict=True)]
    given = d.maybe([n + d.coin() for n in lengths])
    shape = [*d.shape[:2], *(given or lengths)]
    places = d.rng.permutation(np.prod(shape))[: np.prod(d.shape)].reshape(d.shape)
    inputs = [d.values(), places, given and i64(*shape)]
    return inputs, {"kernel_shape": kernel, "strides": strides}


@form("Conv ConvInteger ConvTranspose QLinearConv")
def convolution(d):
    lengths, attributes = windows(d)
    groups, taken, made = d.pick(1, 1, 2, 3), d.int(1, 3), d.int(1, 3)
    kernel, channels = attributes["kernel_shape"], groups * made
    attributes |= {"kernel_shape": d.maybe(kernel), "group": groups if groups > 1 else d.maybe(1)}
    x, w = [d.shape[0], groups * taken, *lengths], [channels, taken, *kernel]
    if d.op == "ConvInteger":
        return [d.codes(x), d.codes(w), d.maybe(d.codes(())), d.maybe(d.codes(()))], attributes
    if d.op == "QLinearConv":
        each = d.pick((), (channels,))
        weights = [d.codes(w), d.scales(each), np.full(each, d.codes(()))]
        bias = d.maybe(d.values([channels], -500, 500, np.int32))
        output = [d.scales() * 20, d.codes(())]
        return [d.codes(x), d.scales(), d.codes(()), *weights, *output, bias], attributes
    if d.op == "ConvTranspose":
        w, strides = [groups * taken, made, *kernel], attributes["strides"] or [1] * d.rank
        attributes["output_padding"] = d.maybe([d.int(0, stride - 1) for stride in strides])
        if not d.int(0, 3):
            attributes["pads"] = None
            ends = zip(lengths, strides, kernel, strict=True)
            attributes["output_shape"] = [(n - 1) * s + k - d.coin() for n, s, k in ends]
    return [d.values(x), d.values(w), d.maybe(d.values([channels]))], attributes


@form("DeformConv")
def deformable(d):
    groups, shifts, kernel = d.int(1, 2), d.int(1, 2), d.ints(1, 2, 2)
    pads, strides, dilations = d.ints(0, 1, 4), d.ints(1, 2, 2), d.ints(1, 2, 2)
    out = [
        (3 + pads[i] + pads[i + 2] - (kernel[i] - 1) * dilations[i] - 1) // strides[i] + 1
        for i in range(2)
    ]
    taps = shifts * kernel[0] * kernel[1]
    inputs = [d.values([1, 2, 3, 3]), d.values([2, 2 // groups, *kernel])]
    inputs += [d.values([1, 2 * taps, *out], -1, 1), d.maybe(d.values([2]))]
    attributes = {"pads": pads, "strides": strides, "dilations": dilations}
    attributes |= {"group": groups, "offset_group": shifts}
    return [*inputs, d.maybe(d.values([1, taps, *out], 0, 1))], attributes


@form("Col2Im")
def col2im(d):
    block, strides, dilations = d.ints(1, 2), d.ints(1, 2), d.ints(1, 2)
    image, pads = d.ints(3, 5), d.ints(0, 1, 2 * d.rank)
    count = np.prod(
        [
            (n + pads[i] + pads[i + d.rank] - dilations[i] * (block[i] - 1) - 1) // strides[i] + 1
            for i, n in enumerate(image)
        ]
    )
    inputs = [d.values([2, 2 * np.prod(block), count]), i64(*image), i64(*block)]
    return inputs, {"strides": strides, "dilations": dilations, "pads": pads}


@form("BatchNormalization")
def batch_normalization(d):
    spatial = d.maybe(0, 1) if d.opset < 9 else None
    training = d.maybe(0, 1) if d.opset >= 14 else None
    d.outputs = 3 if training else 1
    each = d.shape[1:] if spatial == 0 else d.shape[1:2]
    inputs = [d.values(), *(d.values(each) for _ in range(3)), d.values(each, low=0.25)]
    reals = {"epsilon": d.maybe(0.1), "momentum": d.maybe(0.0, 0.5)}
    return inputs, {**reals, "spatial": spatial, "training_mode": training}


@form("GroupNormalization InstanceNormalization")
def group_normalization(d):
    groups = d.int(1, 3)
    shape = (d.shape[0], groups * d.shape[1], *d.shape[2:])
    each = [groups if d.op == "GroupNormalization" and d.opset < 21 else shape[1]]
    inputs = [d.values(shape), d.values(each), d.values(each)]
    return inputs, {"epsilon": d.maybe(0.1), "num_groups": groups}


@form("LayerNormalization RMSNormalization")
def layer_normalization(d):
    axis = d.maybe(d.axis(), d.axis())
    each = d.shape[-1 if axis is None else axis :]
    d.outputs = d.pick(1, d.schema.max_output)
    inputs = [d.values(), d.values(each), d.maybe(d.values(each))]
    return inputs[: d.schema.max_input], {"axis": axis, "epsilon": d.maybe(0.1)}


@form("MeanVarianceNormalization")
def mean_variance(d):
    axes = d.maybe([2, 3]) if d.rank == 2 else [0, *range(2, d.ndim)]
    return [d.values() + d.rng.random(d.shape).astype(d.dtype)], {"axes": axes}


@form("LRN")
def lrn(d):
    reals = {"alpha": d.maybe(0.5), "beta": d.maybe(0.5), "bias": d.maybe(2.0)}
    return [d.values([2, 5, 3, 2])], {**reals, "size": d.pick(1, 3, 5)}


@form("ArgMax ArgMin Flatten Hardmax LogSoftmax LpNormalization Softmax")
def on_an_axis(d):
    flags = {name: d.maybe(0, 1) for name in ("keepdims", "select_last_index")}
    return [d.values()], {**flags, "axis": d.maybe(0, d.axis(), d.axis()), "p": d.maybe(1, 2)}


@form(
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
    "ReduceSum ReduceSumSquare"
)
def reduction(d):
    inputs, attributes = d.moved("axes", d.maybe(d.axes(), d.axes()))
    x = d.values()
    if d.op.startswith("ReduceLog"):  # integers were allowed by mistake, and are refused
        x = d.values(low=0.25, dtype=np.result_type(d.dtype, np.float16))
    if d.op == "ReduceProd":
        x = d.rng.choice([1, 1, 1, -1, 1.25, 0.75], d.shape).astype(np.float32)
    flags = {name: d.maybe(0, 1) for name in ("keepdims", "noop_with_empty_axes")}
    return [x, *inputs], {**attributes, **flags}


@form("CumSum")
def cumulative(d):
    axis = np.array(d.axis(), d.pick(np.int32, np.int64)).reshape(d.pick((), (1,)))
    return [d.values(), axis], {"exclusive": d.maybe(0, 1), "reverse": d.maybe(0, 1)}


@form("TopK")
def top(d):
    axis, d.outputs = d.maybe(d.axis()), 2
    k = d.int(1, d.shape[-1 if axis is None else axis])
    inputs = [d.values(), i64(k)][: d.schema.max_input]
    return inputs, {"k": k, "axis": axis, "largest": d.maybe(0, 1)}


@form("Gemm")
def gemm(d):
    (m, k, n), flips = d.ints(1, 4, 3), [d.maybe(0, 1), d.maybe(0, 1)]
    a, b = ([k, m] if flips[0] else [m, k]), ([n, k] if flips[1] else [k, n])
    c = d.values(d.pick([], [n], [m, 1], [m, n]))
    inputs = [d.values(a), d.values(b), d.maybe(c) if d.opset >= 11 else c]
    return inputs, {"transA": flips[0], "transB": flips[1], "alpha": d.real(), "beta": d.real()}


@form("MatMul MatMulInteger QLinearMatMul")
def matmul(d):
    a, b = d.shape, [*d.pick((), d.shape[:-2]), d.shape[-1], 3]
    if d.op == "MatMul":
        return [d.values(d.pick(a, a[-1:])), d.values(d.pick(b, a[-1:]))], {}
    each = d.pick((), (3,)) if len(b) == 2 else ()
    if d.op == "MatMulInteger":
        return [d.codes(a), d.codes(b), d.maybe(d.codes(())), d.maybe(d.codes(each))], {}
    inputs = [d.codes(a), d.scales(), d.codes(()), d.codes(b), d.scales(each), d.codes(each)]
    return [*inputs, d.scales() * 20, d.codes(())], {}


@form("Einsum")
def einsum(d):
    equation = d.pick("bc...,dc->bd...", "bc...,dc", "b c..., d c -> ...d")
    return [d.values(), d.values([3, d.shape[1]])], {"equation": equation}


@form("Attention")
def attention(d):
    heads, shared = d.pick((2, 2), (4, 2), (2, 1))
    inputs = [d.values([2, n, 3, 4], -1, 1) for n in (heads, shared, shared)]
    reals = {"scale": d.maybe(0.3), "softcap": d.maybe(2.0)}
    return [*inputs, d.maybe(d.values([3, 3]))], {**reals, "is_causal": d.maybe(0, 1)}


@form("DequantizeLinear QuantizeLinear")
def quantization(d):
    axis = d.maybe(d.axis()) if d.opset >= 13 else None
    each = d.pick((), (1,), [d.shape[1 if axis is None else axis]] if d.opset >= 13 else ())
    dtype = d.pick(np.uint8, np.int8)
    x = d.values(dtype=np.float32) * d.pick(1, 1, 1e10)
    x = x if d.op == "QuantizeLinear" else d.codes(d.shape, dtype)
    return [x, d.scales(each), d.maybe(d.codes(each, dtype))], {"axis": axis}


@form("DynamicQuantizeLinear")
def dynamic_quantization(d):
    d.outputs = 3
    return [d.rng.normal(d.pick(-9, 0, 9), 1, d.shape).astype(np.float32) * d.pick(0, 1, 1)], {}


@form("Concat")
def concat(d):
    axis = d.axis()
    shapes = [list(d.shape) for _ in range(d.int(1, 3))]
    for shape in shapes[1:]:
        shape[axis] = d.int(0, 3)
    return [d.values(shape) for shape in shapes], {"axis": axis}


@form("Split")
def split(d):
    axis, d.outputs = d.maybe(d.axis()), d.int(1, 3)
    parts, shape = d.maybe(d.ints(1, 3, d.outputs)), list(d.shape)
    shape[axis or 0] = sum(parts) if parts else 3 * d.outputs - (d.opset >= 18 and d.coin())
    inputs, attributes = d.moved("split", parts)
    attributes |= {"axis": axis, "num_outputs": None if parts else d.outputs}
    return [d.values(shape), *inputs], attributes


@form("Pad")
def pad(d):
    mode = d.maybe("constant", "reflect", "edge", *["wrap"] * (d.opset >= 19))
    axes = d.maybe(d.axes()) if d.opset >= 18 else None
    lengths = [d.shape[axis] for axis in axes or range(d.ndim)]
    pads = [d.int(-(n > 4), min(max(n - 1, 0), 2)) for n in lengths * 2]
    if d.opset < 11:
        return [d.values()], {"mode": mode, "pads": pads, "value": d.real()}
    return [d.values(), i64(*pads), d.maybe(d.values(())), axes and i64(*axes)], {"mode": mode}


@form("CenterCropPad")
def center_crop_pad(d):
    axes = d.maybe(d.axes())
    return [d.values(), i64(*d.ints(1, 7, len(axes or d.shape)))], {"axes": axes}


@form("Slice")
def slices(d):
    axes = d.maybe(d.axes())
    count = len(axes or d.shape)
    starts = d.ints(-7, 3, count)
    ends = [d.pick(d.int(-7, 7), 2**62, -(2**62)) for _ in starts]
    if d.opset < 10:
        return [d.values()], {"starts": starts, "ends": ends, "axes": axes}
    steps = d.maybe(i64(*(d.pick(1, 2, -1, -2) for _ in starts)))
    return [d.values(), i64(*starts), i64(*ends), axes and i64(*axes), steps], {}


@form("Squeeze Unsqueeze")
def squeeze(d):
    shape, axes = list(d.shape), d.axes()
    if d.op == "Squeeze":
        for axis in axes:
            shape[axis] = 1
        axes = d.maybe(axes, axes)
    else:
        axes = d.axes(d.ndim + 2)
        shape = d.ints(1, 3, d.ndim + 2 - len(axes))
    inputs, attributes = d.moved("axes", axes)
    return [d.values(shape), *inputs], attributes


@form("Reshape")
def reshape(d):
    shape = d.pick([-1], [0, -1], [0, 1, -1, d.shape[-1]], d.shape[::-1])
    return [d.values(), i64(*shape)], {"allowzero": d.maybe(0, int(0 not in shape))}


@form("Transpose")
def transpose(d):
    return [d.values()], {"perm": d.maybe(d.rng.permutation(d.ndim).tolist())}


@form("Shape")
def shape_of(d):
    return [d.values()], {"start": d.maybe(d.int(-7, 7)), "end": d.maybe(d.int(-7, 7))}


@form("Expand")
def expand(d):
    return [d.values(d.broadcast()), i64(*d.broadcast())], {}


@form("Tile")
def tile(d):
    return [d.values(), i64(*d.ints(1, 2, d.ndim))], {}


@form("ConstantOfShape")
def constant_of_shape(d):
    return [i64(*d.ints(0, 3))], {"value": d.maybe(numpy_helper.from_array(d.values([1])))}


@form("Range")
def ranges(d):
    step = d.values((), 0.25, 1) * d.pick(1, -1)
    return [d.values(()), d.values(()), np.asarray(step)], {}


@form("DepthToSpace SpaceToDepth")
def shuffle(d):
    size = d.int(1, 3)
    shape = [2, 2 * size**2, 2, 3] if d.op == "DepthToSpace" else [2, 2, 2 * size, 3 * size]
    return [d.values(shape)], {"blocksize": size, "mode": d.maybe("DCR", "CRD")}


@form("Trilu")
def trilu(d):
    return [d.values(), d.maybe(np.array(d.int(-3, 3)))], {"upper": d.maybe(0, 1)}


@form("Gather")
def gather(d):
    axis = d.maybe(d.axis())
    n = d.shape[axis or 0]
    places = d.rng.integers(-n * (d.opset >= 11), n, d.ints(1, 2, d.int(0, 2)))
    return [d.values(), np.asarray(places, d.pick(np.int32, np.int64))], {"axis": axis}


@form("GatherElements Scatter ScatterElements")
def by_elements(d):
    axis = d.maybe(d.axis())
    part = tuple(slice(d.int(1, n)) for n in d.shape)
    places = d.rng.random(d.shape).argsort(axis or 0)[part]
    places -= d.shape[axis or 0] * (d.opset >= 11 and d.coin())
    inputs = [d.values(), places, d.values(places.shape)][: d.schema.max_input]
    return inputs, {"axis": axis, "reduction": scatter_reduction(d)}


def scatter_reduction(d):
    return d.maybe("none", "add", "mul", *["max", "min"] * (d.opset >= 18))


@form("GatherND ScatterND")
def by_tuples(d):
    batch = d.maybe(0, 1) if "batch_dims" in d.schema.attributes else None
    lengths = d.shape[batch or 0 :][: d.int(1, 2)]
    places = d.rng.permutation(list(itertools.product(*map(range, lengths))))[:3]
    places -= i64(*lengths) * d.coin()
    updates = d.values([len(places), *d.shape[len(lengths) :]])
    places = np.stack([places] * d.shape[0]) if batch else places
    inputs = [d.values(), places, updates][: d.schema.max_input]
    return inputs, {"batch_dims": batch, "reduction": scatter_reduction(d)}


@form("Compress")
def compress(d):
    axis = d.maybe(d.axis())
    return [d.values(), d.rng.random(d.shape[axis or 0]) < 0.6], {"axis": axis}


@form("Unique")
def unique(d):
    d.outputs = d.int(1, 4)
    return [d.values(low=0, high=0.25)], {"axis": d.maybe(d.axis()), "sorted": d.maybe(0, 1)}


@form("OneHot")
def one_hot(d):
    places = d.rng.integers(-5 * (d.opset >= 11), 6, d.shape[2:])
    inputs = [places, np.array(4).reshape(d.pick((), (1,))), d.values([2], dtype=np.float32)]
    return inputs, {"axis": d.maybe(d.axis(d.rank + 1))}


@form("RoiAlign")
def roi_align(d):
    corners = np.sort(d.rng.uniform(-1, 7, (2, 2, 2)), axis=1).reshape(2, 4).astype(d.dtype)
    return [d.values([2, 2, 5, 6]), corners, i64(*d.ints(0, 1, 2))], {
        "mode": d.maybe("avg", "max"),
        "output_height": d.maybe(2),
        "output_width": d.maybe(3),
        "sampling_ratio": d.maybe(0, 1, 2),
        "spatial_scale": d.maybe(0.5),
        "coordinate_transformation_mode": d.maybe("half_pixel", "output_half_pixel"),
    }


@form("NonMaxSuppression")
def suppression(d):
    boxes, scores = (d.rng.random(shape, np.float32) for shape in ([2, 8, 4], [2, 2, 8]))
    shape = d.pick((), (1,))
    bounds = [d.maybe(np.full(shape, bound, np.float32)) for bound in (0.2, 0.4)]
    inputs = [boxes, scores, np.full(shape, d.int(0, 5), np.int64), *bounds]
    return inputs, {"center_point_box": d.maybe(0, 1)}


@form("Clip")
def clip(d):
    if d.opset < 11:
        return [d.values()], {"min": d.maybe(-1.0), "max": d.real()}
    return [d.values(), d.maybe(d.values(())), d.maybe(d.values(()))], {}


# The resampling operators' departures have tests of their own, in test_portability.py.
@form("Resize Upsample")
def resize(d):
    x = d.values(d.shape[2:] if d.rank == 1 else None, dtype=np.float32)
    scales = [1.0] * (x.ndim - d.rank) + [d.pick(1.0, 2.0, 4.0) for _ in range(d.rank)]
    attributes = {"mode": d.maybe("nearest", "linear"), "scales": scales}
    if d.rank == 1:  # onnxruntime is linear on two axes or more
        x, scales[:] = x[None], [1.0, *scales]
    attributes["coordinate_transformation_mode"] = d.maybe("asymmetric", "pytorch_half_pixel")
    attributes["nearest_mode"] = d.maybe("floor", "ceil", "round_prefer_ceil")
    inputs = [x, *[f32()] * (d.opset > 10), f32(*scales)]
    return inputs[: d.schema.max_input], attributes


@form("GridSample")
def grid_sample(d):
    rank = max(d.rank, 2) if d.opset >= 20 else 2
    x = d.values([2, 2, *d.ints(2, 5, rank)], dtype=np.float32)
    grid = d.rng.uniform(-1.5, 1.5, [2, *d.ints(1, 3, rank), rank]).astype(np.float32)
    padding = d.maybe("zeros", "border", "reflection")
    mode = d.maybe("nearest", *["cubic" if d.opset >= 20 else "bicubic"] * (rank == 2))
    return [x, grid], {"mode": mode, "padding_mode": padding, "align_corners": d.maybe(0, 1)}


@form("AffineGrid")
def affine_grid(d):
    rank = max(d.rank, 2)
    theta = d.values([2, rank, rank + 1], dtype=np.float32)
    return [theta, i64(2, 1, *d.ints(2, 4, rank))], {"align_corners": d.maybe(0, 1)}
