"""NonMaxSuppression, which compares each box that it keeps with all the others at once."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.graph.loading.structure import Node


def non_max_suppression(
    node: Node,
    boxes: Array,
    scores: Array,
    max_per_class: Array | None = None,
    iou_threshold: Array | None = None,
    score_threshold: Array | None = None,
) -> Sequence[Array]:
    if scores.ndim != 3 or boxes.shape != (len(scores), scores.shape[2], 4):
        raise ResampError(
            f"boxes must be [N, B, 4] and scores [N, classes, B], but they are "
            f"{list(boxes.shape)} and {list(scores.shape)}"
        )
    max_boxes, max_iou = _scalar_or(max_per_class, 0), _scalar_or(iou_threshold, 0)
    min_score = _scalar_or(score_threshold, None)
    first, second = np.moveaxis(boxes, -1, 0).reshape(2, 2, *boxes.shape[:2])
    if node.attributes.get("center_point_box"):
        lows, highs = first - second / 2, first + second / 2
    else:
        lows, highs = np.minimum(first, second), np.maximum(first, second)

    selected = []
    for item, label in np.ndindex(scores.shape[:2]):
        class_scores = scores[item, label]
        order = (
            np.arange(len(class_scores))
            if min_score is None
            else np.flatnonzero(class_scores > min_score)
        )
        order = order[np.argsort(-class_scores[order], kind="stable")]
        kept = _select_boxes(lows[:, item].take(order, 1), highs[:, item].take(order, 1), max_iou)
        selected += [
            (item, label, order[k]) for _, k in zip(range(int(max_boxes)), kept, strict=False)
        ]
    return [np.array(selected, np.int64).reshape(-1, 3)]


def _scalar_or(given: Array | None, default: Any) -> Any:
    """Return an optional input's first element, or the default if it is omitted or empty."""
    return default if given is None or not given.size else given.reshape(-1)[0]


def _select_boxes(lows: Array, highs: Array, max_iou: float) -> Iterator[int]:
    """Yield the index of each box whose IoU with every box kept before it is within the limit.

    ``lows`` and ``highs`` are the corners, as [2, count], with the best score first.
    """
    areas = (highs - lows).prod(axis=0)
    is_candidate = np.ones(len(areas), bool)
    while is_candidate.any():
        best = int(is_candidate.argmax())
        yield best
        sides = np.minimum(highs, highs[:, best, None]) - np.maximum(lows, lows[:, best, None])
        intersections = np.maximum(sides, 0).prod(axis=0)
        is_candidate &= ~(intersections / (areas + areas[best] - intersections) > max_iou)
        is_candidate[best] = False
