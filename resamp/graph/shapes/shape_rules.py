"""Output shapes of the five resampling operators. Lengths follow the rules of a run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from resamp.core.coordinates import lengths_and_scales, named_axes, resized_axes
from resamp.core.errors import ResampError
from resamp.core.spec import Convention, ResizeSpec
from resamp.graph.loading import resampling
from resamp.graph.loading.structure import Node
from resamp.graph.shapes.values import Fresh, Known, Length, of_value, scaled_symbol

Shape = tuple[Length, ...]


@dataclass(frozen=True)
class Resized:
    shape: Shape | None
    # The spec, when all the numbers that matter are known.
    spec: ResizeSpec | None = None
    # Why a run would be refused, though the rank can be told.
    refusal: str | None = None
    # The spec with 1 for each size that is not known, when nothing else is unknown.
    template: ResizeSpec | None = None


def resized(
    node: Node, inputs: Sequence[Known | None], convention: Convention, fresh: Fresh
) -> Resized:
    x = inputs[0] or Known()
    attributes = node.attributes
    resampling.check_interpolable(attributes["mode"], x.dtype)
    roi, scales, sizes = resampling.resize_inputs(node, inputs)
    if "scales" in attributes:
        scales = of_value(attributes["scales"])
    if attributes["coordinate_transformation_mode"] != "tf_crop_and_resize":
        roi = None
    boxes, factors, targets = (
        _listed("roi", roi),
        _listed("scales", scales),
        _listed("sizes", sizes),
    )
    numbers = factors or targets
    shape = x.shape
    if shape is None and numbers and not attributes["axes"]:
        shape = tuple(fresh() for _ in numbers)

    def unknown(refusal: str | None = None) -> Resized:
        if shape is None:
            return Resized(None, refusal=refusal)
        axes = named_axes(attributes["axes"], len(shape))
        return Resized(
            tuple(fresh() if k in axes else n for k, n in enumerate(shape)), None, refusal
        )

    if not numbers:
        absent = factors is not None and targets is not None
        return unknown("neither scales nor sizes is given: give one of them" if absent else None)
    # With 1 standing in for whatever is unknown, the spec makes all the checks that can be made.
    spec = resampling.node_spec(
        node,
        _stand_ins(boxes, roi, np.float32),
        _stand_ins(factors, scales, np.float32),
        [n if isinstance(n, int) and n > 0 else 1 for n in targets or ()],
        convention,
    )
    axes = resized_axes(spec, len(shape)) if shape is not None else ()
    # An axis that is empty already may have the size 0.
    empty = {k for k, axis in enumerate(axes) if shape and shape[axis] == 0}
    sized = ((k, n) for k, n in enumerate(targets or ()) if isinstance(n, int))
    if bad := [n for k, n in sized if n < 0 or (n == 0 and k not in empty)]:
        return unknown(f"sizes must be above 0, but one is {min(bad)}")
    if shape is None:
        return Resized(None)
    before = [shape[axis] for axis in axes]
    if spec.sizes and empty:  # The stand-in for an unknown size, or for 0, is 1.
        kept_empty = [
            0 if k in empty and numbers[k] in (0, None) else n for k, n in enumerate(spec.sizes)
        ]
        spec = spec._replace(sizes=tuple(kept_empty))
    after = dict(zip(axes, _lengths(spec, before, numbers), strict=True))
    lengths = [after.get(axis, length) for axis, length in enumerate(shape)]
    # A size that is the axis's own symbol leaves it alone, as its stand-in does an axis of 1.
    settled = [n for n, own in zip(numbers, before, strict=True) if spec.scales or n != own]
    has_box = boxes is not None and all(map(_is_number, boxes))
    return Resized(
        tuple(fresh() if n is None else n for n in lengths),
        spec if has_box and all(map(_is_number, settled)) else None,
        template=spec if has_box and spec.sizes else None,
    )


def _is_number(entry: Any) -> bool:
    return isinstance(entry, int | float)


def _listed(name: str, known: Known | None) -> list[Any] | None:
    """The entries of a 1-D input: [] when it is absent, None when even their count is unknown."""
    if known is None or known.is_empty:
        return []
    if known.lengths is not None and len(known.lengths) != 1:
        raise ResampError(
            f"{name} must be 1-D, one number for each axis, but has shape {list(known.lengths)}"
        )
    if known.lengths is not None and not known.is_small:
        raise ResampError(f"{name} has {known.lengths[0]} numbers: give one for each axis")
    entries = known.entries
    return None if entries is None else entries.tolist()


def _stand_ins(entries: list[Any] | None, known: Known | None, default: Any) -> Any:
    dtype = default if known is None or known.dtype is None else known.dtype
    return np.array([entry if _is_number(entry) else 1 for entry in entries or ()], dtype)


def _lengths(spec: ResizeSpec, before: list[Length], numbers: list[Any]) -> list[Length | None]:
    if spec.keep_aspect_ratio_policy != "stretch" and not all(map(_is_number, (*before, *numbers))):
        return [None] * len(before)
    exact = lengths_and_scales(spec, [n if isinstance(n, int) else 1 for n in before])
    lengths: list[Length | None] = []
    for length, number, (result, scale) in zip(before, numbers, exact, strict=True):
        if not _is_number(number):
            lengths.append(None if spec.scales else number)
        elif spec.scales and isinstance(length, str):
            lengths.append(scaled_symbol(length, scale))
        else:
            lengths.append(result)
    return lengths


def _agreed(what: str, one: Length, other: Length | None) -> Length:
    if isinstance(one, int) and isinstance(other, int) and one != other:
        raise ResampError(f"{what} differ: {one} and {other}")
    return other if isinstance(other, int) else one


def sampled(node: Node, x: Known, grid: Known, fresh: Fresh) -> Shape | None:
    """[N, C, *grid.shape[1:-1]]"""
    resampling.check_interpolable(node.attributes["mode"], x.dtype)
    rank = len(x.shape if x.shape is not None else grid.shape or ())
    if x.shape is None and grid.shape is None:
        return None
    source = x.shape if x.shape is not None else tuple(fresh() for _ in range(rank))
    points = grid.shape if grid.shape is not None else tuple(fresh() for _ in range(rank))
    if rank < 3:
        raise ResampError(f"X needs a batch, a channel and a spatial axis, but has {rank} axes")
    if len(points) != rank or (isinstance(points[-1], int) and points[-1] != rank - 2):
        raise ResampError(
            f"grid has shape {list(points)}, but X of shape {list(source)} needs one of {rank} "
            f"axes, the last of length {rank - 2}"
        )
    if 0 in source[2:]:
        raise ResampError(f"X has shape {list(source)}: an empty axis cannot be sampled")
    batch = _agreed("the batch lengths of X and grid", source[0], points[0])
    return (batch, source[1], *points[1:-1])


def affine_grid(theta: Known, size: Known, fresh: Fresh) -> Shape | None:
    """[N, *size[2:], d] for theta of shape [N, d, d + 1]"""
    entries = _listed("size", size)
    if theta.shape is not None and len(theta.shape) != 3:
        raise ResampError(f"theta must be [N, 2, 3] or [N, 3, 4], but is {list(theta.shape)}")
    batch, rows, columns = theta.shape or (fresh(), "", "")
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
    batch = _agreed("the batch lengths of theta and size", batch, entries[0])
    return (batch, *(fresh() if n is None else n for n in entries[2:]), spatial)


def clipped(node: Node, inputs: Sequence[Known | None]) -> Known:
    x, *bounds = inputs
    assert x is not None
    for name, bound in zip(("min", "max"), bounds, strict=False):
        if bound is not None and bound.shape is not None:
            resampling.check_bound(name, bound.shape)
    if x.data is None or any(b and b.data is None and not b.is_empty for b in bounds):
        return x.type_only()
    # Exporters clamp computed sizes with Clip; a few numbers are not worth compiling a kernel.
    low, high = [*(bound and bound.only for bound in bounds), None, None][:2]
    low, high = node.attributes.get("min", low), node.attributes.get("max", high)
    values = x.data.astype(object).reshape(-1).tolist()
    values = [low if low is not None and value < low else value for value in values]
    values = [high if high is not None and value > high else value for value in values]
    with np.errstate(over="ignore"):
        return of_value(np.array(values, x.dtype).reshape(x.data.shape))
