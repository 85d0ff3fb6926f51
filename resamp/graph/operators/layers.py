"""Normalisations and activations that onnx's reference gets wrong, lacks, or is slow on."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.core.regions import Region
from resamp.graph.loading.structure import Node
from resamp.graph.loading.tensors import broadcast_along, working_dtype
from resamp.graph.operators.error_function import error_function
from resamp.graph.operators.windows import BLOCK_ELEMENTS, run_on_threads, split_into_blocks

# ONNX's defaults for these attributes.
_DEFAULT_EPSILON = 1e-5
_DEFAULT_MOMENTUM = 0.9
# What MeanVarianceNormalization adds to the standard deviation.
_STD_EPSILON = 1e-9
# The coefficient of x³ in Gelu's tanh approximation.
_GELU_CUBIC = 0.044715
# The elements in a block of Erf or Gelu, which keep several temporary arrays in the cache.
_ELEMENTWISE_BLOCK = BLOCK_ELEMENTS // 4


def batch_normalization(node: Node, x: Array, *statistics: Array) -> Sequence[Array]:
    attributes = node.attributes
    scale, bias, mean, variance = (
        broadcast_along(values, 1, x.ndim)
        if attributes.get("spatial", 1) or values.ndim == 1
        else values
        for values in (values.astype(np.float64) for values in statistics)
    )
    running = []
    if attributes.get("training_mode"):
        reduced_axes, momentum = (
            (0, *range(2, x.ndim)),
            attributes.get("momentum", _DEFAULT_MOMENTUM),
        )
        batch_statistics = [f(x.astype(np.float64), reduced_axes) for f in (np.mean, np.var)]
        running = [
            (old * momentum + new * (1 - momentum)).astype(old.dtype)
            for old, new in zip(statistics[2:], batch_statistics, strict=True)
        ]
        mean, variance = (broadcast_along(values, 1, x.ndim) for values in batch_statistics)
    gain = scale / np.sqrt(variance + attributes.get("epsilon", _DEFAULT_EPSILON))
    y = np.empty(x.shape, working_dtype(x.dtype))
    np.multiply(x, gain.astype(y.dtype), out=y)
    y += (bias - mean * gain).astype(y.dtype)
    return [y.astype(x.dtype, copy=False), *running]


def check_inference_mode(node: Node) -> None:
    """Refuse a BatchNormalization that is in training mode without ``training_mode``.

    Before opset 14, which added that attribute, ONNX does not say what training gives.
    """
    attributes = node.attributes
    training = node.version < 7 and not attributes.get("is_test")
    if training or (len(node.outputs) > 1 and not attributes.get("training_mode")):
        raise ResampError(
            "it is in training mode, which runs only from opset 14 and with training_mode: export "
            "the model for inference"
        )


def group_normalization(node: Node, x: Array, scale: Array, bias: Array) -> Sequence[Array]:
    """GroupNormalization, and InstanceNormalization, which has a group for each channel."""
    channels = x.shape[1]
    groups = node.attributes["num_groups"] if node.op == "GroupNormalization" else channels
    scale_count = groups if node.version < 21 else channels
    if groups < 1 or channels % groups or not scale.shape == bias.shape == (scale_count,):
        raise ResampError(
            f"{channels} channels in {groups} groups do not fit a scale of shape "
            f"{list(scale.shape)} and a bias of shape {list(bias.shape)}"
        )
    y = x.astype(working_dtype(x.dtype), order="C")
    rows = y.reshape(len(x) * groups, math.prod(x.shape[1:]) // groups)
    for row in (
        rows[part]
        for (part,) in split_into_blocks(rows.shape[:1], BLOCK_ELEMENTS // (rows.shape[1] or 1))
    ):
        row -= row.mean(1, keepdims=True)
        row /= np.sqrt(
            np.square(row).mean(1, keepdims=True) + node.attributes.get("epsilon", _DEFAULT_EPSILON)
        )
    y *= broadcast_along(scale.repeat(channels // scale_count), 1, x.ndim)
    y += broadcast_along(bias.repeat(channels // scale_count), 1, x.ndim)
    return [y.astype(x.dtype, copy=False)]


def mean_variance_normalization(node: Node, x: Array) -> Sequence[Array]:
    """MeanVarianceNormalization, with the mean subtracted before the values are squared.

    onnx's reference subtracts two means of squares, which leaves nothing of a faint signal.
    """
    axes = tuple(node.attributes.get("axes", (0, 2, 3))) or None
    y = x - x.mean(axes, np.float64, keepdims=True)
    y /= np.sqrt(np.square(y).mean(axes, keepdims=True)) + node.attributes.get(
        "epsilon", _STD_EPSILON
    )
    return [y.astype(x.dtype)]


def relu(node: Node, x: Array) -> Sequence[Array]:
    return [np.asarray(np.maximum(x, np.zeros((), x.dtype)))]


def sigmoid(node: Node, x: Array) -> Sequence[Array]:
    y = np.empty(x.shape, working_dtype(x.dtype))
    np.exp(np.negative(x, out=y), out=y)  # an overflow ends as 0, which is right
    y += 1
    return [np.divide(1, y, out=y).astype(x.dtype, copy=False)]


def parametric_relu(node: Node, x: Array, slope: Array) -> Sequence[Array]:
    if node.version < 7 and x.ndim > 1 and slope.shape == x.shape[1:2]:
        # Before opset 7 there was no broadcasting, and such a slope has a value for each channel.
        slope = broadcast_along(
            slope, 1, x.ndim
        )  # broadcasting came later: these are the channels'
    if np.broadcast_shapes(x.shape, slope.shape) != x.shape:
        raise ResampError(f"its slope of shape {list(slope.shape)} is larger than its input")
    return [np.where(x < 0, x * slope, x)]


def erf(node: Node, x: Array) -> Sequence[Array]:
    return [_apply_in_blocks(error_function, x)]


def gelu(node: Node, x: Array) -> Sequence[Array]:
    is_approximate = node.attributes.get("approximate") == b"tanh"

    def compute(values: Array) -> Array:
        if is_approximate:
            y = np.tanh(math.sqrt(2 / math.pi) * values * (1 + _GELU_CUBIC * values * values))
        else:
            y = error_function(values * math.sqrt(0.5))
        y += 1
        y *= 0.5
        y *= values
        return y

    return [_apply_in_blocks(compute, x)]


def _apply_in_blocks(function: Callable[[Array], Array], x: Array) -> Array:
    """Apply an elementwise function that makes many passes, in blocks that stay in the cache."""
    y = np.empty(x.shape, x.dtype)
    source, target = x.reshape(-1), y.reshape(-1)
    dtype = np.result_type(working_dtype(x.dtype), np.float32)

    def fill(block: Region) -> None:
        target[block] = function(source[block].astype(dtype, copy=False))

    run_on_threads(fill, split_into_blocks(source.shape, _ELEMENTWISE_BLOCK))
    return y
