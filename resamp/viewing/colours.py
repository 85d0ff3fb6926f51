"""From a panel's values to 8-bit colours: windows, the sum of channels, and labels."""

import colorsys
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from resamp.core import display
from resamp.core.arrays import Array
from resamp.core.display import DisplayWindow
from resamp.core.raster import UNSCALED, Raster
from resamp.formats.fields.losses import ramp_luts
from resamp.viewing.layers import is_colour

Colour = tuple[int, ...]
# More channels than this add up to white.
MOST_CHANNELS = 8
# Percentiles are taken of at most about so many values of each panel.
_SAMPLE_SIZE = 1 << 16
# Hues that are this far apart, as a share of the circle, never come close to repeating.
_HUE_STEP = (math.sqrt(5) - 1) / 2
_LABEL_SATURATION = 0.8


class Channel(NamedTuple):
    """A channel that is shown."""

    number: int
    name: str
    # The colour of each of 256 levels, as 256 × 3.
    table: Array

    @property
    def brightest(self) -> Colour:
        return tuple(self.table[self.table.sum(axis=1).argmax()].tolist())


def channel_axis(image: Raster) -> str:
    """The axis whose entries are added up: C, or S if that holds bands and not one colour."""
    return "S" if image.length("S") > 1 and not is_colour(image) else "C"


def active_channels(image: Raster) -> list[int]:
    """The numbers of the channels that the file does not switch off, or else of all."""
    numbers = range(image.length(channel_axis(image)))
    settings = _viewer_settings(image)
    return [k for k in numbers if settings[k].get("active", True)] or list(numbers)


def _viewer_settings(image: Raster) -> list[dict[str, object]]:
    count = image.length(channel_axis(image))
    settings = (image.metadata.viewer_settings or {}).get("channels", [])
    return settings if len(settings) == count else [{}] * count


def describe_channels(image: Raster, numbers: Sequence[int]) -> list[Channel]:
    """Give each channel the file's lookup table or colour, and else one that tells it apart."""
    metadata, count = image.metadata, image.length(channel_axis(image))
    names = metadata.channel_names if len(metadata.channel_names or ()) == count else None
    tables = metadata.luts or ramp_luts(metadata.channel_colors)
    if len(tables) != count:
        tables = ramp_luts(_default_colours(count, len(numbers)))
    channels = []
    for number in numbers:
        table = np.asarray(tables[number], np.uint8)[:3].T
        if metadata.white_is_zero or _viewer_settings(image)[number].get("inverted"):
            table = table[::-1]
        channels.append(Channel(number, names[number] if names else "", table))
    return channels


def _default_colours(count: int, shown: int) -> Sequence[Colour]:
    if shown == 1:
        return [display.WHITE] * count
    cycle = display.RGB if count == len(display.RGB) else display.DISTINCT_COLOURS
    return [cycle[k % len(cycle)] for k in range(count)]


def choose_windows(
    image: Raster, numbers: Sequence[int], panels: Sequence[Array], trusts_file: bool
) -> list[DisplayWindow]:
    """Choose a window for each channel of the panels: the file's own, or else one from the values.

    ``numbers`` are those channels' numbers in the image. The samples of a colour share one window.
    """
    stated = display.stated_windows(image)
    if image.metadata.preferred_window and not any(stated):
        [(low, high)] = image.metadata.preferred_window
        stated[0] = low, high
    if is_colour(image) or (image.metadata.axes_guessed and len(numbers) == len(display.RGB)):
        return [_window_from_values(image, panels)] * panels[0].shape[-1]
    windows = []
    for k, number in enumerate(numbers):
        own = stated[number] if trusts_file else None
        is_usable = own is not None and own[0] != own[1]
        values = [panel[..., k] for panel in panels]
        windows.append(own if own and is_usable else _window_from_values(image, values))
    return windows


def _window_from_values(image: Raster, panels: Sequence[Array]) -> DisplayWindow:
    """Take percentiles as the window. A picture keeps its full range, unless it would be nearly
    black.
    """
    is_photo = is_colour(image) and image.dtype == np.uint8 and image.scaling == UNSCALED
    if is_photo:
        return 0, image.full_scale
    finite = [values for panel in panels if (values := panel[np.isfinite(panel)]).size]
    if not finite:
        return 0, 1
    # An odd stride does not keep to a few columns.
    sample = np.concatenate([values[:: values.size // _SAMPLE_SIZE | 1] for values in finite])
    extremes = [float(end(values)) for values in finite for end in (np.min, np.max)]
    low, high = display.window_from_sample(sample, extremes) or (0, 1)
    if image.metadata.has_white and image.full_scale / 2 < high and image.dtype.kind == "u":
        return 0, image.full_scale
    return low, high


def add_channels(
    values: Array, windows: Sequence[DisplayWindow], channels: Sequence[Channel]
) -> Array:
    """Window each channel of rows × columns × channels, and add up their colours.

    With no ``channels``, the values are red, green and blue already.
    """
    # NumPy is slow to broadcast over a pixel's few samples, so one window for all is a scalar.
    low, high = np.array(windows[0] if len(set(windows)) == 1 else windows, np.float32).T
    with np.errstate(over="ignore", invalid="ignore"):
        scaled = values - low
        scaled *= 255 / (high - low)
        scaled += 0.5
    levels = np.fmin(np.fmax(scaled, 0, out=scaled), 255, out=scaled).astype(np.uint8)  # NaN is 0.
    if not channels:
        return levels
    total = np.zeros((*values.shape[:2], 3), np.uint16)
    for k, channel in enumerate(channels):
        table = np.vstack([channel.table, [0, 0, 0]]).astype(np.uint16)
        total += table.take(np.where(np.isnan(values[..., k]), np.uint16(256), levels[..., k]), 0)
    return np.minimum(total, 255).astype(np.uint8)


def paint_labels(picture: Array, image: Raster, labels: Array, outline_width: int = 0) -> None:
    """Draw labels of rows × columns × layers on an RGB picture. A width of 0 fills them."""
    if is_colour(image):  # Each colour is a label.
        is_drawn = labels.any(axis=-1) & _near_edges(labels, outline_width)
        picture[is_drawn] = labels[is_drawn] * (255 / image.full_scale)
        return
    for layer in range(labels.shape[-1]):
        codes = labels[..., layer]
        is_drawn = (codes != 0) & _near_edges(labels[..., layer : layer + 1], outline_width)
        found, places = np.unique(codes[is_drawn], return_inverse=True)
        own = _own_label_colours(image, layer)
        colours = [own.get(code) or _distinct_colour(code + layer) for code in map(int, found)]
        picture[is_drawn] = np.array(colours, np.uint8).reshape(-1, 3)[places]


def _near_edges(labels: Array, width: int) -> Array:
    """Mark the pixels within ``width`` of another label, along a row or a column. A width of 0
    marks all.
    """
    is_near = np.full(labels.shape[:2], width == 0)
    for values, marks in ((labels, is_near), (labels.swapaxes(0, 1), is_near.T)):
        for shift in range(1, width + 1):
            differs = (values[shift:] != values[:-shift]).any(axis=-1)
            marks[shift:] |= differs
            marks[:-shift] |= differs
    return is_near


def _own_label_colours(image: Raster, layer: int) -> dict[int, Colour]:
    """By label: the colours of a palette, an OME-Zarr label image, or 3D Slicer's segments."""
    metadata, colours = image.metadata, dict[int, Colour]()
    if metadata.palette is not None:
        colours |= enumerate(map(tuple, metadata.palette[:, :3].tolist()))
    for row in (metadata.label_table or {}).get("colors", ()):
        if len(rgba := row.get("rgba") or ()) >= 3 and "label-value" in row:
            colours[row["label-value"]] = tuple(np.clip(rgba[:3], 0, 255).tolist())
    pairs = metadata.pairs or {}
    for key, text in pairs.items():
        segment = re.fullmatch(r"(Segment(\d+))_Color", key)
        shares = re.findall(r"\d*\.?\d+(?:e-\d+)?", text) if segment else []
        if segment and len(shares) == 3:
            label = pairs.get(f"{segment[1]}_LabelValue", "1").strip()
            if (
                pairs.get(f"{segment[1]}_Layer", segment[2]).strip() == str(layer)
                and label.isdecimal()
            ):
                colours[int(label)] = tuple(round(255 * min(float(n), 1)) for n in shares)
    return colours


def _distinct_colour(label: int) -> Colour:
    """Give a label a colour that differs from its neighbours' in number. Label 1 is red."""
    shares = colorsys.hsv_to_rgb((label - 1) * _HUE_STEP % 1, _LABEL_SATURATION, 1)
    return tuple(round(255 * share) for share in shares)
