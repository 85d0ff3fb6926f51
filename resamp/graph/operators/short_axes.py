"""Concat and ReduceSum where the last axes are short, over which NumPy loops slowly.

Networks that sample keep a point's coordinates, or a few points, in such axes.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from resamp.core.arrays import Array
from resamp.core.coordinates import normalise_axes
from resamp.graph.loading.structure import Node

Operator = Callable[..., Sequence[Array]]
# The sizes, in bytes, of the items that NumPy copies with one move.
_ITEM_BYTES = (1, 2, 4, 8, 16)
# The longest last axis that is summed by a matrix product.
_MAX_SUMMED_LENGTH = 64


def concatenate(node: Node, reference: Operator, *parts: Array) -> Sequence[Array]:
    """Concat. Equal parts that alternate every few bytes are copied with each run as one item."""
    first = parts[0]
    if first.dtype.hasobject or not first.size or not first.ndim:
        return reference(*parts)
    [axis] = normalise_axes([node.attributes.get("axis", 1)], first.ndim)
    run_bytes = math.prod(first.shape[axis:]) * first.itemsize
    are_alike = all((part.shape, part.dtype) == (first.shape, first.dtype) for part in parts)
    if run_bytes not in _ITEM_BYTES or not are_alike:
        return reference(*parts)
    runs = [np.ascontiguousarray(part).reshape(-1).view(f"V{run_bytes}") for part in parts]
    shape = (*first.shape[:axis], len(parts) * first.shape[axis], *first.shape[axis + 1 :])
    return [np.stack(runs, axis=1).view(first.dtype).reshape(shape)]


def reduce_sum(
    node: Node, reference: Operator, x: Array, axes: Array | None = None
) -> Sequence[Array]:
    """ReduceSum. A float sum over a short last axis is a product with a vector of ones."""
    summed_axes = node.attributes.get("axes", []) if axes is None else axes.tolist()
    is_last = x.ndim > 1 and summed_axes in ([-1], [x.ndim - 1])
    if not (is_last and x.dtype.kind == "f" and 0 < x.shape[-1] <= _MAX_SUMMED_LENGTH):
        return reference(x) if axes is None else reference(x, axes)
    sums = x.reshape(-1, x.shape[-1]) @ np.ones(x.shape[-1], x.dtype)
    kept = (1,) if node.attributes.get("keepdims", 1) else ()
    return [sums.reshape(x.shape[:-1] + kept)]
