"""What a view shows, as decided from the options and the headers: its layers, layout and text."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from resamp.core.arrays import Array
from resamp.core.description import array_text, shape_text
from resamp.core.display import DisplayWindow
from resamp.core.dtypes import is_number
from resamp.core.errors import ResampError, warn
from resamp.core.raster import Raster
from resamp.options.viewing import ViewOptions
from resamp.pipeline import palettes
from resamp.transforms.worlds import index_map_between
from resamp.viewing import colours
from resamp.viewing.layers import Layer, is_colour
from resamp.viewing.layout import PictureLayout, is_volume, lay_out, metres_per_unit


class Scene(NamedTuple):
    """Everything that is decided about a view before any pixel is read."""

    main: Layer
    against: Layer | None
    overlay: Layer | None
    layout: PictureLayout
    # "max" or "mean"; None for planes.
    projection: str | None
    # The window that the user gave, if any.
    window: DisplayWindow | None
    # The index that is shown of each axis that has more, by its letter.
    position: dict[str, int]
    caption: str
    legend: list[colours.Channel]


def plan_scene(
    image: Raster, options: ViewOptions, against: Raster | None, overlay: Raster | None
) -> Scene:
    """Decide everything about a view that needs no pixels."""
    named = _named_indices(image, options.at or ())
    centre = {axis: named.get(axis, image.length(axis) // 2) for axis in "XYZ"}
    projection = options.project if is_volume(image) else None

    def further_layer(option: str, other: Raster) -> Layer:
        """It is shown at the main image's time point, if it has as many."""
        time = named.get("T", 0) if other.length("T") == image.length("T") else 0
        is_labels = option == "overlay" or (other.is_label_map and not options.window)
        return _make_layer(other, _find_placement(option, image, other), {"T": time}, is_labels)

    main = _make_layer(image, np.eye(4), named, image.is_label_map and not options.window)
    position = dict(centre) if is_volume(image) and not projection else {}
    for axis, part in main.parts.items():
        if part.stop - part.start == 1 < image.length(axis):
            position[axis] = part.start
    legend = []
    if not (main.is_labels or is_colour(image)):
        legend = colours.describe_channels(image, main.channels)
        legend = legend if legend[1:] or legend[0].name else []
    caption = _caption(image, projection, position)
    lines = bool(caption or metres_per_unit(image)) + bool(legend)
    return Scene(
        main,
        further_layer("against", against) if against else None,
        further_layer("overlay", overlay) if overlay else None,
        lay_out(image, centre, options.size, lines),
        projection,
        options.window,
        position,
        caption,
        legend,
    )


def _make_layer(
    image: Raster, from_main: Array, named: Mapping[str, int], is_labels: bool
) -> Layer:
    """Choose the time point and the channels. ``named`` has the indices that the user chose."""
    if not (is_number(image.dtype) or image.dtype.kind in "bc") or 0 in image.shape:
        raise ResampError(
            f"there is nothing to view in {array_text(image)}: give an image of numbers"
        )
    image = palettes.as_codes(image) if is_labels else palettes.as_colours(image)
    parts = {axis: slice(named.get(axis, 0), named.get(axis, 0) + 1) for axis in "TCQ"}
    axis = colours.channel_axis(image)
    if axis in named or is_colour(image):
        channels = [named.get(axis, 0)]
    elif is_labels:
        channels = list(range(image.length(axis)))
    elif len(channels := colours.active_channels(image)) > colours.MOST_CHANNELS:
        warn(
            f"the first {colours.MOST_CHANNELS} of {len(channels)} channels are shown: "
            "pick another with `at='c=N'`"
        )
        channels = channels[: colours.MOST_CHANNELS]
    parts[axis] = slice(channels[0], channels[-1] + 1)
    return Layer(image, from_main, parts, channels, is_labels)


def _caption(image: Raster, projection: str | None, position: Mapping[str, int]) -> str:
    words = [f"{projection} projections"] if projection else []
    words += [f"{axis.lower()}={index}" for axis, index in position.items()]
    if is_volume(image) and metres_per_unit(image) and "Z" not in image.calibrated_axes:
        words.append("z not to scale")
    return "   ".join(words)


def _named_indices(image: Raster, at: Sequence[tuple[str, int]]) -> dict[str, int]:
    """Check the indices that the user named. One below 0 counts from the end."""
    indices = {}
    for letter, index in at:
        axis = colours.channel_axis(image) if letter == "C" else letter
        length = image.length(axis)
        if letter == "S" or not -length <= index < length:
            held = f"0 to {length - 1}" if axis in image.axes and letter != "S" else "no such axis"
            asked = f"{letter.lower()}={index}"
            raise ResampError(
                f"`at` asks for {asked}, but the input ({array_text(image)}) has {held}"
            )
        indices[axis] = index % length
    return indices


def _find_placement(option: str, main: Raster, other: Raster) -> Array:
    """Find the map from the main image's indices to another image's, by their headers.

    Without geometry, the two must have the same proportions, and are taken to cover the same
    extent.
    """
    if main.geometry and other.geometry:
        return index_map_between(main, other)
    own, others = (np.array([each.length(axis) for axis in "XYZ"]) for each in (main, other))
    ratios = others / own
    scale = ratios[own.argmax()]
    is_alike = (np.abs(own * scale - others) <= max(scale, 1)) | (own == others) & (own == 1)
    if not is_alike.all() and not (own[2] == others[2] and is_alike[:2].all()):
        sizes = [shape_text(each[each > 1]) for each in (others, own)]
        raise ResampError(
            f"`{option}` is {sizes[0]} and the input is {sizes[1]}, and their headers do not say "
            "how they lie on each other: resize it to the input's size"
        )
    matrix = np.diag([*ratios, 1])
    matrix[:3, 3] = (ratios - 1) / 2
    return matrix
