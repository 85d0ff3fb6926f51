"""Operators on quantized tensors."""

from collections.abc import Sequence

import numpy as np

from resamp.core.arrays import Array
from resamp.graph.loading.structure import Node
from resamp.graph.loading.tensors import broadcast_along, dtype_of, working_dtype
from resamp.graph.operators.convolution import convolve

# Quotients are clipped to this magnitude, which is beyond any quantized type but within int32.
_MAX_STEPS = 2**20


def conv_integer(
    node: Node, x: Array, w: Array, x_zero: Array | None = None, w_zero: Array | None = None
) -> Sequence[Array]:
    return [
        _wrap_to_int32(
            convolve(node, _subtract_zero_point(x, x_zero, 0), _subtract_zero_point(w, w_zero, 0))
        )
    ]


def qlinear_conv(node: Node, *inputs: Array) -> Sequence[Array]:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, *bias = inputs
    sums = convolve(
        node, _subtract_zero_point(x, x_zero, 0), _subtract_zero_point(w, w_zero, 0), *bias
    )
    steps = np.rint(
        sums.astype(np.float32) * broadcast_along(x_scale * w_scale / y_scale, 1, x.ndim)
    )
    limits = np.iinfo(y_zero.dtype)
    return [np.clip(steps + y_zero, limits.min, limits.max).astype(y_zero.dtype)]


def matmul_integer(
    node: Node, a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None
) -> Sequence[Array]:
    return [
        _wrap_to_int32(
            _subtract_zero_point(a, a_zero, a.ndim - 2)
            @ _subtract_zero_point(b, b_zero, b.ndim - 1)
        )
    ]


def adapt_matmul_inputs(node: Node, a: Array, *rest: Array) -> Sequence[Array]:
    """Reshape QLinearMatMul's inputs for onnx's reference operator.

    If the first matrix's scale or zero point is a vector, it has a value for each row, not for each
    column.
    """
    return [a, *(v[:, None] if v.ndim == 1 and v.size > 1 else v for v in rest[:2]), *rest[2:]]


def adapt_quantize_inputs(node: Node, x: Array, scale: Array, *zero: Array) -> Sequence[Array]:
    """Divide QuantizeLinear's input by its scale, and return inputs with a scale of 1.

    The quotient is clipped, since onnx's reference would wrap it to int32 before it saturates.
    """
    attributes = node.attributes
    axis, block = attributes.get("axis", 1), attributes.get("block_size")
    if block and scale.size > 1:
        divisor = scale.take(np.arange(x.shape[axis]) // block, axis)
    else:
        divisor = (
            broadcast_along(scale, axis % x.ndim, x.ndim) if scale.size != 1 else scale.reshape(())
        )
    if precision := attributes.get("precision"):
        x, divisor = x.astype(dtype_of(precision)), divisor.astype(dtype_of(precision))
    ratio = np.array(x / divisor, working_dtype(np.result_type(x, divisor)))
    ratio.clip(-_MAX_STEPS, _MAX_STEPS, out=ratio)
    return [ratio, np.ones(scale.shape, np.float32), *zero]


def _subtract_zero_point(codes: Array, zero: Array | None, axis: int) -> Array:
    """Subtract the zero point in float64, which sums products exactly and has a fast matmul."""
    if zero is not None and zero.ndim == 1:
        zero = broadcast_along(zero, max(axis, 0), codes.ndim)
    return np.subtract(codes, 0 if zero is None else zero, dtype=np.float64)


def _wrap_to_int32(sums: Array) -> Array:
    return np.asarray(sums).astype(np.int64).astype(np.int32)
