"""RoiAlign: bilinear samples on a regular grid in each box, pooled in bins."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.core.regions import Region
from resamp.graph.loading.structure import Node
from resamp.graph.loading.tensors import working_dtype
from resamp.graph.operators.bilinear import OUTSIDE, sample_bilinear
from resamp.graph.operators.windows import BLOCK_ELEMENTS, run_on_threads, split_into_blocks

# The most samples along one side of a bin. A box that needs more is far larger than any feature
# map.
MAX_SAMPLES = 1024
# The number of samples, over all its boxes and channels, that one block takes.
_BLOCK_SAMPLES = 2 * BLOCK_ELEMENTS
# Takes a picture and the sample points, and returns the value of each bin.
Pool = Callable[[Array, Array], Array]


def roi_align(node: Node, x: Array, boxes: Array, batch_indices: Array) -> Sequence[Array]:
    _check_inputs(x, boxes, batch_indices)
    attributes, dtype = node.attributes, working_dtype(x.dtype)
    bins = np.array([attributes["output_width"], attributes["output_height"]])
    corners = boxes.astype(dtype) * dtype.type(attributes["spatial_scale"])
    is_half_pixel = attributes["coordinate_transformation_mode"] == "half_pixel"
    if is_half_pixel:
        corners -= 0.5
    starts, sides = corners[:, :2], corners[:, 2:] - corners[:, :2]
    bin_sides = (sides if is_half_pixel else np.maximum(sides, 1)) / bins.astype(dtype)
    counts = _sample_counts(bin_sides, attributes["sampling_ratio"])
    pool = _pool_mean if attributes["mode"] == "avg" else _pool_maximum
    source = np.ascontiguousarray(x, dtype)
    y = np.zeros((len(boxes), x.shape[1], *bins[::-1]), dtype)

    # Boxes in one picture that have the same number of samples are sampled together.
    groups, group_of_box = np.unique(
        np.column_stack([batch_indices, counts]), axis=0, return_inverse=True
    )
    for group, (item, *count) in enumerate(groups.tolist()):
        if min(count) < 1:  # a box without an area
            continue
        members = np.flatnonzero(group_of_box == group)
        columns, rows = (
            _sample_positions(starts[members, k], bin_sides[members, k], bins[k], count[k], length)
            for k, length in enumerate(x.shape[:1:-1])
        )
        _pool_boxes(pool, source[item], rows, columns, y, members)
    return [y.astype(x.dtype, copy=False)]


def _check_inputs(x: Array, boxes: Array, batch_indices: Array) -> None:
    if x.ndim != 4 or 0 in x.shape[2:]:
        raise ResampError(f"X must be [N, C, H, W] with some pixels, but is {list(x.shape)}")
    if batch_indices.ndim != 1 or boxes.shape != (len(batch_indices), 4):
        raise ResampError(
            f"rois must be [R, 4] and batch_indices [R], but they are {list(boxes.shape)} and "
            f"{list(batch_indices.shape)}"
        )
    if (outside := batch_indices[(batch_indices < 0) | (batch_indices >= len(x))]).size:
        raise ResampError(
            f"batch index {outside[0]} is outside a batch of {len(x)}: count the pictures from 0"
        )
    if not np.isfinite(boxes).all():
        raise ResampError("one of its rois is NaN or infinite: leave that box out")


def _sample_counts(bin_sides: Array, sampling_ratio: int) -> Array:
    """Return each box's number of samples along the width and along the height of a bin."""
    counts = np.full(bin_sides.shape, sampling_ratio) if sampling_ratio else np.ceil(bin_sides)
    if counts.max(initial=0) > MAX_SAMPLES:
        raise ResampError(
            f"a bin would take over {MAX_SAMPLES} samples a side: check spatial_scale, or give a "
            "small sampling_ratio"
        )
    return counts.clip(0).astype(np.int64)


def _sample_positions(starts: Array, bin_sides: Array, bins: int, count: int, length: int) -> Array:
    """Return the sample positions along one axis, as [samples, boxes, bins].

    A position within a pixel of the edge is clamped to the edge. One further out samples 0.
    """
    centres = np.arange(count, dtype=starts.dtype)[:, None, None] + 0.5
    edges = starts[:, None] + np.arange(bins, dtype=starts.dtype) * bin_sides[:, None]
    positions = edges + centres * bin_sides[:, None] / count
    is_outside = (positions < -1) | (positions > length)
    return np.where(is_outside, OUTSIDE, positions.clip(0, length - 1))


def _pool_boxes(
    pool: Pool, picture: Array, rows: Array, columns: Array, y: Array, members: Array
) -> None:
    """Fill in y for the boxes listed in ``members``, a block of boxes and channels at a time."""
    points_per_box = len(rows) * len(columns) * y.shape[2] * y.shape[3]

    def fill(block: Region) -> None:
        boxes, channels = block
        own_rows, own_columns = rows[:, None, boxes, :, None], columns[None, :, boxes, None, :]
        points = np.stack(np.broadcast_arrays(own_columns, own_rows), axis=-1)
        pooled = pool(picture[channels], points.reshape(-1, *points.shape[2:]))
        y[members[boxes], channels] = pooled.swapaxes(0, 1)

    run_on_threads(
        fill, split_into_blocks((len(members), len(picture)), _BLOCK_SAMPLES // points_per_box)
    )


def _pool_mean(picture: Array, points: Array) -> Array:
    """Average the samples at [samples, boxes, rows, columns, 2], to [C, boxes, rows, columns]."""
    totals = sample_bilinear(picture, points).sum(axis=1)
    totals /= len(points)
    return totals


def _pool_maximum(picture: Array, points: Array) -> Array:
    """Take each bin's maximum, with the same shapes as ``_pool_mean``.

    ONNX takes the largest of each sample's four weighted terms, and not of their sums.
    """
    below = np.floor(points)
    fractions = points - below
    maxima = []
    for corner in itertools.product((0, 1), repeat=2):
        weights = np.where(corner, fractions, 1 - fractions).prod(axis=-1)
        terms = sample_bilinear(picture, below + np.array(corner, points.dtype)) * weights
        maxima.append(terms.max(axis=1))
    return np.max(maxima, axis=0)
