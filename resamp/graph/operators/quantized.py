"""Operators on quantized tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from resamp.core.arrays import Array
from resamp.graph.loading.structure import Node
from resamp.graph.loading.tensors import broadcast_along, dtype_of, working_dtype
from resamp.graph.operators.convolution import convolve

_MAX_STEPS = 2**20  # more than any quantized type holds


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
    """QLinearMatMul's inputs. A vector beside its first matrix is for the rows, not the columns."""
    return [a, *(v[:, None] if v.ndim == 1 and v.size > 1 else v for v in rest[:2]), *rest[2:]]


def adapt_quantize_inputs(node: Node, x: Array, scale: Array, *zero: Array) -> Sequence[Array]:
    """QuantizeLinear's inputs, divided already. The reference would wrap, and then saturate."""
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
    """As float64, which sums the products exactly, and which matmul is fast on."""
    if zero is not None and zero.ndim == 1:
        zero = broadcast_along(zero, max(axis, 0), codes.ndim)
    return np.subtract(codes, 0 if zero is None else zero, dtype=np.float64)


def _wrap_to_int32(sums: Any) -> Array:
    return np.asarray(sums).astype(np.int64).astype(np.int32)
