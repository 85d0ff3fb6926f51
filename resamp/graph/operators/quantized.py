"""Operators on quantized tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from resamp.core.arrays import Array
from resamp.graph.loading.structure import Node
from resamp.graph.loading.tensors import along, dtype_of, working_type
from resamp.graph.operators.convolution import convolved

_MOST_STEPS = 2**20  # more than any quantized type holds


def conv_integer(
    node: Node, x: Array, w: Array, x_zero: Array | None = None, w_zero: Array | None = None
) -> Sequence[Array]:
    return [_int32(convolved(node, _centred(x, x_zero, 0), _centred(w, w_zero, 0)))]


def conv(node: Node, *inputs: Array) -> Sequence[Array]:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, *bias = inputs
    sums = convolved(node, _centred(x, x_zero, 0), _centred(w, w_zero, 0), *bias)
    steps = np.rint(sums.astype(np.float32) * along(x_scale * w_scale / y_scale, 1, x.ndim))
    limits = np.iinfo(y_zero.dtype)
    return [np.clip(steps + y_zero, limits.min, limits.max).astype(y_zero.dtype)]


def matmul_integer(
    node: Node, a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None
) -> Sequence[Array]:
    return [_int32(_centred(a, a_zero, a.ndim - 2) @ _centred(b, b_zero, b.ndim - 1))]


def by_rows(node: Node, a: Array, *rest: Array) -> Sequence[Array]:
    """QLinearMatMul's inputs. A vector beside its first matrix is for the rows, not the columns."""
    return [a, *(v[:, None] if v.ndim == 1 and v.size > 1 else v for v in rest[:2]), *rest[2:]]


def within_int32(node: Node, x: Array, scale: Array, *zero: Array) -> Sequence[Array]:
    """QuantizeLinear's inputs, divided already. The reference would wrap, and then saturate."""
    given = node.attributes
    axis, block = given.get("axis", 1), given.get("block_size")
    if block and scale.size > 1:
        steps = scale.take(np.arange(x.shape[axis]) // block, axis)
    else:
        steps = along(scale, axis % x.ndim, x.ndim) if scale.size != 1 else scale.reshape(())
    if precision := given.get("precision"):
        x, steps = x.astype(dtype_of(precision)), steps.astype(dtype_of(precision))
    ratio = np.array(x / steps, working_type(np.result_type(x, steps)))
    ratio.clip(-_MOST_STEPS, _MOST_STEPS, out=ratio)
    return [ratio, np.ones(scale.shape, np.float32), *zero]


def _centred(codes: Array, zero: Array | None, axis: int) -> Array:
    """As float64, which sums the products exactly, and which matmul is fast on."""
    if zero is not None and zero.ndim == 1:
        zero = along(zero, max(axis, 0), codes.ndim)
    return np.subtract(codes, 0 if zero is None else zero, dtype=np.float64)


def _int32(sums: Any) -> Array:
    return np.asarray(sums).astype(np.int64).astype(np.int32)
