"""Operators that index, which onnx's reference runs one element at a time."""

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
    items = np.indices(indices.shape[:-1], sparse=True)[:batch_axes]
    return [np.asarray(data[(*items, *np.moveaxis(indices, -1, 0))], data.dtype)]


def scatter_nd(node: Node, data: Array, indices: Array, updates: Array) -> Sequence[Array]:
    _check_updates(updates, indices.shape[:-1] + data.shape[indices.shape[-1] :])
    return [_scatter(node, data, tuple(np.moveaxis(indices, -1, 0)), updates)]


def scatter_elements(node: Node, data: Array, indices: Array, updates: Array) -> Sequence[Array]:
    _check_updates(updates, indices.shape)
    if indices.ndim != data.ndim:
        raise ResampError(f"its indices have {indices.ndim} axes, and its data has {data.ndim}")
    places = list(np.indices(indices.shape, sparse=True))
    places[node.attributes.get("axis", 0)] = indices
    return [_scatter(node, data, tuple(places), updates)]


def _check_updates(updates: Array, wanted: tuple[int, ...]) -> None:
    if updates.shape != wanted:
        raise ResampError(
            f"its updates have shape {list(updates.shape)}, but its indices need {list(wanted)}"
        )


def _scatter(node: Node, data: Array, places: tuple[Array, ...], updates: Array) -> Array:
    reduction = node.attributes.get("reduction", b"none").decode(errors="replace")
    y = data.copy()
    if reduction == "none":
        y[places] = updates
    elif reduction in _REDUCTIONS:
        _REDUCTIONS[reduction].at(y, places, updates)
    else:
        raise ResampError(f"unknown reduction {reduction!r}: use none, {', '.join(_REDUCTIONS)}")
    return y


def unique(node: Node, x: Array) -> Sequence[Array]:
    axis = node.attributes.get("axis")
    values, firsts, inverse, counts = np.unique(x, True, True, True, axis)
    inverse = inverse.reshape(-1)
    if not node.attributes.get("sorted", 1):
        order = np.argsort(firsts)
        values, firsts, counts = values.take(order, axis or 0), firsts[order], counts[order]
        inverse = np.argsort(order)[inverse]
    return [values, *(each.astype(np.int64) for each in (firsts, inverse, counts))]
