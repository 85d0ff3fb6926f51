"""Make an Image of a model's output, and follow an input's geometry through the nodes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from resamp.core.arrays import Array
from resamp.core.coordinates import axis_maps
from resamp.core.errors import ResampError
from resamp.core.raster import Raster
from resamp.graph.loading.structure import Graph, Node
from resamp.graph.running.fitting import MAX_CHANNELS, FittedInput
from resamp.graph.shapes.inference import Findings
from resamp.graph.shapes.values import ValueInfo

# These leave each element where it is, unless they broadcast it.
_POSITION_PRESERVING_OPS = frozenset(
    """Abs Add And Cast CastLike Ceil Clip Div Equal Erf Exp Floor Greater GreaterOrEqual Identity
    Less LessOrEqual Log Max Mean Min Mod Mul Neg Not Or Pow Reciprocal Relu Round Sigmoid Sign
    Softmax Sqrt Sub Sum Tanh Where""".split()  # noqa: SIM905
)


@dataclass(frozen=True)
class AxisOrigin:
    """Where one axis of a value lies in the input image.

    Its element i is at first + i × step along the input's axis with this role: N, C, Z, Y or X.
    """

    role: str
    first: float = 0.0
    step: float = 1.0

    def compose(self, first: Fraction | int, step: Fraction | int) -> AxisOrigin:
        """Return the origin after a node whose output i reads its input at first + i × step."""
        return AxisOrigin(self.role, self.first + self.step * float(first), self.step * float(step))


# One for each axis of a value; None for an axis that a node added.
AxisOrigins = tuple[AxisOrigin | None, ...]


def trace_origins(
    graph: Graph, findings: Findings, name: str, layout: str
) -> dict[str, AxisOrigins]:
    """Follow the input ``name`` through the graph, and return the values' axis origins.

    Only values that are the input moved, cropped or rescaled are included.
    """
    found: dict[str, AxisOrigins] = {name: tuple(map(AxisOrigin, layout))}
    specs = {node_info.node: node_info.spec for node_info in findings.node_infos}
    for node in graph.nodes:
        inputs = [findings.values.get(name, ValueInfo()) for name in node.inputs]
        out_shape = (
            findings.values.get(node.outputs[0], ValueInfo()).static_shape if node.outputs else None
        )
        candidates = (
            range(len(inputs))
            if node.op in _POSITION_PRESERVING_OPS
            else range(min(len(inputs), 1))
        )
        for index in candidates:
            origins, in_shape = found.get(node.inputs[index]), inputs[index].static_shape
            if origins is None or in_shape is None or out_shape is None:
                continue
            if (spec := specs.get(node)) is not None:
                maps = zip(origins, axis_maps(spec, in_shape), strict=True)
                origins = tuple(
                    origin and origin.compose(axis.first, axis.step) for origin, axis in maps
                )
            else:
                origins = _origins_after_node(node, origins, in_shape, out_shape, inputs)
            if origins is not None:
                found.setdefault(node.outputs[0], origins)
    return found


def _origins_after_node(
    node: Node,
    origins: AxisOrigins,
    in_shape: Sequence[int],
    out_shape: Sequence[int],
    inputs: list[ValueInfo],
) -> AxisOrigins | None:
    """Return the origins after a node other than a resize, or None if they are lost there."""
    # A warp onto a grid of the input's own shape is taken to stay in the input's frame.
    if node.op in _POSITION_PRESERVING_OPS or node.op == "GridSample":
        return origins if in_shape == out_shape else None
    if node.op == "Transpose":
        return tuple(
            origins[axis] for axis in node.attributes.get("perm", range(len(origins))[::-1])
        )
    if node.op in ("Squeeze", "Unsqueeze", "Reshape"):
        return _origins_after_reshape(origins, in_shape, out_shape)
    others = zip(node.inputs[1:], inputs[1:], strict=True)
    if node.op not in ("Slice", "Pad") or any(name and k.data is None for name, k in others):
        return None
    numbers = [[] if k.data is None else k.data.reshape(-1).tolist() for k in inputs[1:]]
    if not numbers:  # the forms with attributes, before opset 11
        return None
    starts, _, axes, steps = [*numbers, [], [], []][:4]
    moved = list(origins)
    for k, axis in enumerate(axes or range(len(origins) if node.op == "Pad" else len(starts))):
        first, step, length = -starts[k], steps[k] if steps else 1, in_shape[axis]
        if node.op == "Slice":
            first = slice(max(starts[k], -length), None, step).indices(length)[0]
        origin = moved[axis]
        moved[axis] = origin and origin.compose(first, step)
    return tuple(moved)


def _origins_after_reshape(
    origins: AxisOrigins, in_shape: Sequence[int], out_shape: Sequence[int]
) -> AxisOrigins | None:
    """Return the origins after a reshape that only adds and removes axes of length 1, else None."""
    if [n for n in in_shape if n != 1] != [n for n in out_shape if n != 1]:
        return None
    pairs = list(zip(origins, in_shape, strict=True))
    # The position of a single plane would be lost with its axis.
    if any(n == 1 and origin and origin.role in "ZYX" and origin.first for origin, n in pairs):
        return None
    remaining = (origin for origin, n in pairs if n != 1)
    return tuple(None if n == 1 else next(remaining) for n in out_shape)


def as_image(
    name: str,
    array: Array,
    source: FittedInput | None,
    origins: AxisOrigins | None,
    channels: str | None,
) -> Raster:
    """Turn an output into a picture or a volume, placed where the input's voxels went."""
    image = source.image if source else None
    if source and source.as_stored and array.ndim == len(source.layout):
        data, layout, axes = array, source.layout, source.layout
    else:
        source = None if source and source.as_stored else source
        layout = _guess_layout(name, array.shape, source, origins, channels)
        data, axes = _arrange_axes(array, layout, image.length("S") if image else 1)
    result = Raster(data, axes)
    if image is None:
        return result
    # The nodes may have changed what the values mean, so little but the geometry is carried.
    kept = ("alpha", "color") if result.length("S") == image.length("S") else ()
    result = result.with_metadata(**{k: v for k, v in image.metadata.items() if k in kept})
    index_map = _index_map(layout, origins)
    if image.geometry is None or index_map is None:
        return result
    return replace(
        result, geometry=replace(image.geometry, affine=image.geometry.affine @ index_map)
    )


def _arrange_axes(array: Array, layout: str, samples: int) -> tuple[Array, str]:
    """Order the axes as files do, and return the array with its axis letters.

    Batch and channel axes of length 1 are dropped, and colours go last. ``samples`` is the input
    image's number of colour samples.
    """
    lengths = dict(zip(layout, array.shape, strict=True))
    spatial = [role for role in "ZYX" if role in layout]
    count = lengths.get("C", 1)
    in_colour = count == samples or (count in (3, 4) and len(spatial) == 2)
    roles = ["N", *spatial, "C"] if in_colour else ["N", "C", *spatial]
    roles = [role for role in roles if role in spatial or lengths.get(role, 1) != 1]
    order = [layout.index(role) for role in roles]
    order += [axis for axis in range(array.ndim) if axis not in order]
    data = array.transpose(order).reshape([lengths[role] for role in roles])
    return data, "".join(roles).replace("N", "T").replace("C", "S" if in_colour else "C")


def _guess_layout(
    name: str,
    shape: Sequence[int],
    source: FittedInput | None,
    origins: AxisOrigins | None,
    channels: str | None,
) -> str:
    """Return a role for each axis of an output, or "1" for one of length 1 that has none.

    The traced origins decide if they can. Otherwise ``channels``, the lengths and the input's
    layout do.
    """
    if origins is not None and source is not None:
        roles = [origin.role if origin else "1" for origin in origins]
        # A Transpose of two spatial axes turns the picture, so these are named by position.
        count = sum(role in "ZYX" for role in roles)
        letters = iter("ZYX"[3 - count :])
        if count >= 2 and all(role != "1" or n == 1 for role, n in zip(roles, shape, strict=True)):
            return "".join(next(letters) if role in "ZYX" else role for role in roles)
    rank = len(shape)
    if not 2 <= rank <= 5:
        raise ResampError(f"output {name!r} of shape {list(shape)} is no picture: write it to .npy")
    if rank == 2:
        return "YX"
    batch = "N" if rank > 3 else ""
    volume = source is not None and "Z" in source.layout
    if volume and rank < 5 and not channels:
        return source.layout if source and len(source.layout) == rank else f"{batch}ZYX"
    first, last = shape[len(batch)], shape[-1]
    if channels is None and (first <= MAX_CHANNELS) != (last <= MAX_CHANNELS):
        channels = "first" if first <= MAX_CHANNELS else "last"
    elif channels is None and source is not None and "C" in source.layout:
        channels = "last" if source.layout.endswith("C") else "first"
    elif channels is None and last <= MAX_CHANNELS:
        raise ResampError(
            f"output {name!r} of shape {list(shape)} may have its channels first or last: "
            "add `channels='first'` or `channels='last'`"
        )
    spatial = "ZYX" if rank == 5 else "YX"
    return f"{batch}{spatial}C" if channels == "last" else f"{batch}C{spatial}"


def _index_map(layout: str, origins: AxisOrigins | None) -> Array | None:
    """Return the 4×4 matrix from an output index (x, y, z, 1) to the input's, if it is known."""
    spatial = [(r, o) for r, o in zip(layout, origins or (), strict=False) if r in "ZYX"]
    if not spatial or {r for r, _ in spatial} != {o and o.role for _, o in spatial}:
        return None
    index_map = np.eye(4)
    for role, origin in spatial:
        assert origin is not None
        row, column = "XYZ".index(origin.role), "XYZ".index(role)
        index_map[row] = 0
        index_map[row, column], index_map[row, 3] = origin.step, origin.first
    return index_map
