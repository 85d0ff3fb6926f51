"""Gather, scatter and Unique operators, which onnx's reference runs one element at a time."""

from collections.abc import Sequence

import numpy as np

from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.graph.loading.structure import Node

_REDUCTIONS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def gather_nd(node: Node, data: Array, indices: Array) -> Sequence[Array]:
    batch_axes = node.attributes.get("batch_dims", 0)
    if indices.ndim <= batch_axes or indices.shape[:batch_axes] != data.shape[:batch_axes]:
        raise ResampError(
            f"indices of shape {list(indices.shape)} do not share {batch_axes} batch axes with "
            f"data of shape {list(data.shape)}"
        )
    batch_index = np.indices(indices.shape[:-1], sparse=True)[:batch_axes]
    return [np.asarray(data[(*batch_index, *np.moveaxis(indices, -1, 0))], data.dtype)]


def scatter_nd(node: Node, data: Array, indices: Array, updates: Array) -> Sequence[Array]:
    _check_updates(updates, indices.shape[:-1] + data.shape[indices.shape[-1] :])
    return [_scatter(node, data, tuple(np.moveaxis(indices, -1, 0)), updates)]


def scatter_elements(node: Node, data: Array, indices: Array, updates: Array) -> Sequence[Array]:
    _check_updates(updates, indices.shape)
    return [_scatter(node, data, _element_index(node, data, indices), updates)]


def gather_elements(node: Node, data: Array, indices: Array) -> Sequence[Array]:
    return [data[_element_index(node, data, indices)]]


def _element_index(node: Node, data: Array, indices: Array) -> tuple[Array, ...]:
    """Build the NumPy index of GatherElements or ScatterElements.

    Along the node's axis it is ``indices``, and along the others it is each element's own position.
    """
    if indices.ndim != data.ndim:
        raise ResampError(f"its indices have {indices.ndim} axes, and its data has {data.ndim}")
    index: list[Array] = list(np.indices(indices.shape, sparse=True))
    index[node.attributes.get("axis", 0)] = indices
    return tuple(index)


def _check_updates(updates: Array, wanted: tuple[int, ...]) -> None:
    if updates.shape != wanted:
        raise ResampError(
            f"its updates have shape {list(updates.shape)}, but its indices need {list(wanted)}"
        )


def _scatter(node: Node, data: Array, index: tuple[Array, ...], updates: Array) -> Array:
    """Return a copy of the data with the updates applied at ``index``, by the node's reduction."""
    reduction = node.attributes.get("reduction", b"none").decode(errors="replace")
    if reduction == "mean":
        return _scatter_mean(data, index, updates)
    y = data.copy()
    if reduction == "none":
        y[index] = updates
    elif reduction in _REDUCTIONS:
        _REDUCTIONS[reduction].at(y, index, updates)
    else:
        raise ResampError(
            f"unknown reduction {reduction!r}: use none, mean, {', '.join(_REDUCTIONS)}"
        )
    return y


def _scatter_mean(data: Array, index: tuple[Array, ...], updates: Array) -> Array:
    """Replace each value with the mean of itself and its updates. Integers are rounded down."""
    if data.dtype.kind in "bcO":
        raise ResampError("reduction 'mean' needs real numbers: add a Cast")
    counts = np.ones(data.shape, np.int64)
    np.add.at(counts, index, 1)
    if data.dtype.kind in "iu":  # Python's integers cannot overflow.
        totals = data.astype(object)
        np.add.at(totals, index, updates.astype(object))
        return np.asarray(totals // counts, data.dtype)
    means = data.astype(np.float64) / counts
    np.add.at(means, index, updates.astype(np.float64) / counts[index])
    return means.astype(data.dtype)


def unique(node: Node, x: Array) -> Sequence[Array]:
    axis = node.attributes.get("axis")
    keys = x.reshape(-1) if axis is None else _sort_keys(np.moveaxis(x, axis, 0))
    _, firsts, inverse, counts = np.unique(
        keys, return_index=True, return_inverse=True, return_counts=True
    )
    if not node.attributes.get("sorted", 1):
        order = np.argsort(firsts)
        firsts, inverse, counts = firsts[order], np.argsort(order)[inverse], counts[order]
    return [x.take(firsts, axis), *(each.astype(np.int64) for each in (firsts, inverse, counts))]


def _sort_keys(slices: Array) -> Array:
    """Return a string of bytes for each slice, which sorts as the slice's values do."""
    if not slices.size:
        return np.zeros(len(slices))
    ranks = np.unique(slices.reshape(-1), return_inverse=True)[1].astype(">u8")
    return ranks.view(f"V{ranks.nbytes // len(slices)}")
