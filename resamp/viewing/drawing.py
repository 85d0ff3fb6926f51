"""Reads what a scene shows, and draws it."""

from collections.abc import Sequence

import numpy as np

from resamp.core.arrays import Array
from resamp.core.errors import warn
from resamp.pipeline.budget import require_memory
from resamp.viewing import colours
from resamp.viewing.layers import Layer, is_colour, read_panels
from resamp.viewing.layout import Panel
from resamp.viewing.scene import Scene

# The checkerboard has so many squares along the longest side of a panel.
_SQUARES = 8
# An outline is one pixel wide for each so many pixels of the picture's longer side.
_SIDE_PER_OUTLINE_PIXEL = 750
# What drawing holds for each pixel of the picture and each channel: a few arrays of float32.
_BYTES_PER_VALUE = 16


def draw(scene: Scene, threads: int | None) -> Array:
    """Read what the scene shows, and return the finished picture as rows × columns × RGB."""
    layout, panels = scene.layout, scene.layout.panels
    layers = [each for each in (scene.main, scene.against, scene.overlay) if each]
    count = sum(len(each.channels) + 1 for each in layers)
    require_memory(layout.width * layout.height * count * _BYTES_PER_VALUE, "a view of this size")
    values = read_panels(layers, panels, scene.projection, threads)
    pictures = _in_colour(scene, scene.main, values[0])
    if scene.against:
        if not scene.against.is_labels and all(np.isnan(each).all() for each in values[1]):
            warn("`against` has no values in the planes shown: is it in the same space?")
        longest = max(max(panel.width, panel.height) for panel in panels)
        pairs = zip(pictures, _in_colour(scene, scene.against, values[1]), strict=True)
        pictures = [_checkerboard(*pair, max(longest // _SQUARES, 1)) for pair in pairs]
    if scene.overlay:
        if not any(each.any() for each in values[-1]):
            warn("`overlay` has no label in the planes shown: move them with `at`, or `project`")
        width = max(round(max(layout.width, layout.height) / _SIDE_PER_OUTLINE_PIXEL), 1)
        for picture, labels in zip(pictures, values[-1], strict=True):
            colours.paint_labels(picture, scene.overlay.image, labels, width)
    canvas = _paste(np.zeros((layout.height, layout.width, 3), np.uint8), panels, pictures)
    if not layout.font_size or canvas.shape == pictures[0].shape:
        return canvas
    from resamp.viewing.annotations import annotate

    return annotate(canvas, layout, scene.caption, scene.legend)


def _in_colour(scene: Scene, layer: Layer, panels: Sequence[Array]) -> list[Array]:
    """Turn a layer's values on each panel into an RGB picture."""
    image, numbers = layer.image, layer.channels
    if layer.is_labels:
        pictures = [np.zeros((*each.shape[:2], 3), np.uint8) for each in panels]
        for picture, labels in zip(pictures, panels, strict=True):
            colours.paint_labels(picture, image, labels)
        return pictures
    if not is_colour(image) and len(numbers) < panels[0].shape[-1]:
        panels = [each[..., np.subtract(numbers, numbers[0])] for each in panels]
    if scene.window:
        windows = [scene.window] * panels[0].shape[-1]
    else:  # A mean is far dimmer than the planes that a file's window was chosen for.
        windows = colours.choose_windows(image, numbers, panels, scene.projection != "mean")
    channels = [] if is_colour(image) else colours.describe_channels(image, numbers)
    return [colours.add_channels(each, windows, channels) for each in panels]


def _checkerboard(first: Array, second: Array, side: int) -> Array:
    """Take squares of the two pictures in turn. The one at the top left is the first's."""
    rows, columns = (np.arange(length) // side % 2 for length in first.shape[:2])
    return np.where((rows[:, np.newaxis] == columns)[..., np.newaxis], first, second)


def _paste(canvas: Array, panels: Sequence[Panel], pictures: Sequence[Array]) -> Array:
    for panel, picture in zip(panels, pictures, strict=True):
        canvas[panel.top : panel.top + panel.height, panel.left : panel.left + panel.width] = (
            picture
        )
    return canvas
