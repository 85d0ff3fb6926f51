"""Output shapes of the five resampling operators, by the same length rules that a run uses."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from resamp.core.arrays import Array
from resamp.core.coordinates import lengths_and_scales, normalise_axes, resized_axes
from resamp.core.errors import ResampError
from resamp.core.spec import Convention, ResizeSpec
from resamp.graph.loading import resampling
from resamp.graph.loading.structure import Node
from resamp.graph.shapes.values import (
    Length,
    SymbolFactory,
    ValueInfo,
    info_from_value,
    scale_symbol,
)

Shape = tuple[Length, ...]


@dataclass(frozen=True)
class InferredResize:
    """What can be told of a Resize or Upsample node without running it."""

    shape: Shape | None
    # The spec, when all the numbers that matter are known.
    spec: ResizeSpec | None = None
    # Why a run would be refused, though the rank can be told.
    refusal: str | None = None
    # The spec with 1 for each size that is not known, when nothing else is unknown.
    spec_template: ResizeSpec | None = None


def infer_resize(
    node: Node,
    inputs: Sequence[ValueInfo | None],
    convention: Convention,
    new_symbol: SymbolFactory,
) -> InferredResize:
    """Infer the output shape of a Resize or Upsample node, and its spec if that is known."""
    x = inputs[0] or ValueInfo()
    attributes = node.attributes
    resampling.check_interpolable(attributes["mode"], x.dtype)
    roi, scales, sizes = resampling.resize_inputs(node, inputs)
    if "scales" in attributes:
        scales = info_from_value(attributes["scales"])
    if attributes["coordinate_transformation_mode"] != "tf_crop_and_resize":
        roi = None
    roi_entries, scale_entries, size_entries = (
        _vector_entries("roi", roi),
        _vector_entries("scales", scales),
        _vector_entries("sizes", sizes),
    )
    numbers = scale_entries or size_entries
    shape = x.shape
    if shape is None and numbers and not attributes["axes"]:
        shape = tuple(new_symbol() for _ in numbers)

    def with_unknown_lengths(refusal: str | None = None) -> InferredResize:
        if shape is None:
            return InferredResize(None, refusal=refusal)
        axes = normalise_axes(attributes["axes"], len(shape))
        return InferredResize(
            tuple(new_symbol() if k in axes else n for k, n in enumerate(shape)), None, refusal
        )

    if not numbers:
        absent = scale_entries is not None and size_entries is not None
        return with_unknown_lengths(
            "neither scales nor sizes is given: give one of them" if absent else None
        )
    # With 1 as a placeholder for each unknown, the spec makes all the checks that can be made.
    spec = resampling.resize_spec_of(
        node,
        _with_placeholders(roi_entries, roi, np.float32),
        _with_placeholders(scale_entries, scales, np.float32),
        [n if isinstance(n, int) and n > 0 else 1 for n in size_entries or ()],
        convention,
    )
    axes = resized_axes(spec, len(shape)) if shape is not None else ()
    # An axis that is empty already may have the size 0.
    empty_axes = {k for k, axis in enumerate(axes) if shape and shape[axis] == 0}
    sized = ((k, n) for k, n in enumerate(size_entries or ()) if isinstance(n, int))
    if bad := [n for k, n in sized if n < 0 or (n == 0 and k not in empty_axes)]:
        return with_unknown_lengths(f"sizes must be above 0, but one is {min(bad)}")
    if shape is None:
        return InferredResize(None)
    in_lengths = [shape[axis] for axis in axes]
    # The placeholder for an unknown size, or for 0, is 1. On an empty axis it must be 0.
    if spec.sizes and empty_axes:
        kept_empty = [
            0 if k in empty_axes and numbers[k] in (0, None) else n
            for k, n in enumerate(spec.sizes)
        ]
        spec = spec._replace(sizes=tuple(kept_empty))
    out_lengths = dict(zip(axes, _output_lengths(spec, in_lengths, numbers), strict=True))
    lengths = [out_lengths.get(axis, length) for axis, length in enumerate(shape)]
    # A size that is the axis's own symbol leaves it alone, as its placeholder does an axis of 1.
    relevant = [n for n, own in zip(numbers, in_lengths, strict=True) if spec.scales or n != own]
    has_known_roi = roi_entries is not None and all(map(_is_number, roi_entries))
    return InferredResize(
        tuple(new_symbol() if n is None else n for n in lengths),
        spec if has_known_roi and all(map(_is_number, relevant)) else None,
        spec_template=spec if has_known_roi and spec.sizes else None,
    )


def _is_number(entry: object) -> bool:
    return isinstance(entry, int | float)


def _vector_entries(name: str, known: ValueInfo | None) -> list[Any] | None:
    """Return the entries of a 1-D input: [] if it is absent, None if their count is unknown."""
    if known is None or known.is_empty:
        return []
    if known.static_shape is not None and len(known.static_shape) != 1:
        raise ResampError(
            f"{name} must be 1-D, one number for each axis, but has shape "
            f"{list(known.static_shape)}"
        )
    if known.static_shape is not None and not known.is_small:
        raise ResampError(f"{name} has {known.static_shape[0]} numbers: give one for each axis")
    entries = known.entries
    return None if entries is None else entries.tolist()


def _with_placeholders(
    entries: list[Any] | None, known: ValueInfo | None, default: DTypeLike
) -> Array:
    """Return the entries as an array, with 1 in place of each that is not a known number."""
    dtype = default if known is None or known.dtype is None else known.dtype
    return np.array([entry if _is_number(entry) else 1 for entry in entries or ()], dtype)


def _output_lengths(
    spec: ResizeSpec, in_lengths: list[Length], numbers: list[Any]
) -> list[Length | None]:
    """Return each resized axis's output length: a number, a symbol, or None if unknown.

    ``numbers`` are the node's scales or its sizes, any of which may be a symbol or None.
    """
    if spec.keep_aspect_ratio_policy != "stretch" and not all(
        map(_is_number, (*in_lengths, *numbers))
    ):
        return [None] * len(in_lengths)
    exact = lengths_and_scales(spec, [n if isinstance(n, int) else 1 for n in in_lengths])
    lengths: list[Length | None] = []
    for length, number, (result, scale) in zip(in_lengths, numbers, exact, strict=True):
        if not _is_number(number):
            lengths.append(None if spec.scales else number)
        elif spec.scales and isinstance(length, str):
            lengths.append(scale_symbol(length, scale))
        else:
            lengths.append(result)
    return lengths


def _unify_lengths(what: str, one: Length, other: Length | None) -> Length:
    """Return the better known of two lengths that must be equal, and refuse unequal numbers."""
    if isinstance(one, int) and isinstance(other, int) and one != other:
        raise ResampError(f"{what} differ: {one} and {other}")
    return other if isinstance(other, int) else one


def infer_grid_sample(
    node: Node, x: ValueInfo, grid: ValueInfo, new_symbol: SymbolFactory
) -> Shape | None:
    """Check GridSample's inputs, and return its output shape, [N, C, *grid.shape[1:-1]]."""
    resampling.check_interpolable(node.attributes["mode"], x.dtype)
    rank = len(x.shape if x.shape is not None else grid.shape or ())
    if x.shape is None and grid.shape is None:
        return None
    source = x.shape if x.shape is not None else tuple(new_symbol() for _ in range(rank))
    points = grid.shape if grid.shape is not None else tuple(new_symbol() for _ in range(rank))
    if rank < 3:
        raise ResampError(f"X needs a batch, a channel and a spatial axis, but has {rank} axes")
    if len(points) != rank or (isinstance(points[-1], int) and points[-1] != rank - 2):
        raise ResampError(
            f"grid has shape {list(points)}, but X of shape {list(source)} needs one of {rank} "
            f"axes, the last of length {rank - 2}"
        )
    if 0 in source[2:]:
        raise ResampError(f"X has shape {list(source)}: an empty axis cannot be sampled")
    batch = _unify_lengths("the batch lengths of X and grid", source[0], points[0])
    return (batch, source[1], *points[1:-1])


def infer_affine_grid(theta: ValueInfo, size: ValueInfo, new_symbol: SymbolFactory) -> Shape | None:
    """Return AffineGrid's output shape: [N, *size[2:], d] for theta of shape [N, d, d + 1]."""
    entries = _vector_entries("size", size)
    if theta.shape is not None and len(theta.shape) != 3:
        raise ResampError(f"theta must be [N, 2, 3] or [N, 3, 4], but is {list(theta.shape)}")
    batch, rows, columns = theta.shape or (new_symbol(), "", "")
    if entries is None:
        if not isinstance(rows, int):
            return None
        entries = [None] * (min(rows, 4) + 2)
    spatial = len(entries) - 2
    if spatial not in (2, 3):
        raise ResampError(
            f"size must be N, C, H, W or N, C, D, H, W, but has {spatial + 2} numbers"
        )
    if any(isinstance(n, int) and n != m for n, m in ((rows, spatial), (columns, spatial + 1))):
        raise ResampError(
            f"theta has shape {[batch, rows, columns]}, but a size of {len(entries)} numbers "
            f"needs [N, {spatial}, {spatial + 1}]"
        )
    if any(isinstance(n, int) and n < 0 for n in entries):
        raise ResampError(f"size {entries} has a negative length")
    batch = _unify_lengths("the batch lengths of theta and size", batch, entries[0])
    return (batch, *(new_symbol() if n is None else n for n in entries[2:]), spatial)


def infer_clip(node: Node, inputs: Sequence[ValueInfo | None]) -> ValueInfo:
    """Infer Clip's output, with its values if the input and the bounds are known."""
    x, *bounds = inputs
    assert x is not None
    for name, bound in zip(("min", "max"), bounds, strict=False):
        if bound is not None and bound.shape is not None:
            resampling.check_clip_bound(name, bound.shape)
    if x.data is None or any(b and b.data is None and not b.is_empty for b in bounds):
        return x.without_data()
    # Exporters clamp computed sizes with Clip; a few numbers are not worth compiling a kernel.
    low, high = [*(bound and bound.scalar for bound in bounds), None, None][:2]
    low, high = node.attributes.get("min", low), node.attributes.get("max", high)
    values = x.data.astype(object).reshape(-1).tolist()
    values = [low if low is not None and value < low else value for value in values]
    values = [high if high is not None and value > high else value for value in values]
    with np.errstate(over="ignore"):
        return info_from_value(np.array(values, x.dtype).reshape(x.data.shape))
