"""What is written around a view's panels: direction marks, a scale bar, and the channels' names."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from resamp.core.arrays import Array
from resamp.viewing.colours import Channel
from resamp.viewing.layout import Panel, PictureLayout, line_height

_TEXT_COLOUR = (230, 230, 230)
# The scale bar takes at most this share of the picture's width.
_LONGEST_BAR = 0.2
# Each unit's name and its power of ten, the largest first.
_UNITS = (("km", 3), ("m", 0), ("mm", -3), ("um", -6), ("nm", -9), ("pm", -12))
_MOST_NAME_LETTERS = 24


def annotate(
    canvas: Array, layout: PictureLayout, caption: str, legend: Sequence[Channel]
) -> Array:
    """Add the marks and the footer, whose lines have the scale bar with the caption, and the
    legend.
    """
    picture = Image.fromarray(canvas)
    pen = ImageDraw.Draw(picture)
    pen.font = ImageFont.load_default(layout.font_size)
    line = line_height(layout.font_size)
    for panel in layout.panels:
        _draw_marks(pen, panel, layout.font_size * 7 // 8)
    left, middle = line // 2, layout.footer_top + line // 2
    if layout.metres_per_pixel:
        left = _draw_scale_bar(pen, layout, layout.metres_per_pixel, left, middle)
    right = layout.width - line // 2
    if left + pen.textlength(caption) <= right:
        pen.text((right, middle), caption, _TEXT_COLOUR, anchor="rm")
    _draw_legend(pen, legend, layout.font_size, layout.height - line // 2)
    return np.asarray(picture)


def _draw_marks(pen: ImageDraw.ImageDraw, panel: Panel, distance: int) -> None:
    column, row = panel.left + panel.width // 2, panel.top + panel.height // 2
    places = (
        (panel.left - distance, row),
        (panel.left + panel.width + distance, row),
        (column, panel.top - distance),
        (column, panel.top + panel.height + distance),
    )
    for place, letters in zip(places, panel.marks, strict=True):
        pen.text(place, letters, _TEXT_COLOUR, anchor="mm")


def _draw_scale_bar(
    pen: ImageDraw.ImageDraw, layout: PictureLayout, metres_per_pixel: float, left: int, middle: int
) -> int:
    """Draw a bar of 1, 2 or 5 times a power of ten, and give the column after its label."""
    most = _LONGEST_BAR * layout.width * metres_per_pixel
    power = math.floor(math.log10(most))
    digit = max(n for n in (1, 2, 5) if n == 1 or n * 10.0**power <= most)
    right = left + round(digit * 10.0**power / metres_per_pixel)
    half = max(layout.font_size // 8, 1)
    pen.rectangle((left, middle - half, right - 1, middle + half), _TEXT_COLOUR)
    unit, unit_power = next((each for each in _UNITS if each[1] <= power), _UNITS[-1])
    number, start = f"{digit * 10.0 ** (power - unit_power):g} ", right + layout.font_size // 2
    pen.text((start, middle), number + unit, _TEXT_COLOUR, anchor="lm")
    if unit == "um":  # Pillow's own font has no µ, so the u gets a tail.
        u_left, _, _, u_bottom = pen.textbbox(
            (start + pen.textlength(number), middle), "u", anchor="lm"
        )
        stem = u_left + layout.font_size / 9
        tail = (stem, u_bottom - layout.font_size / 4, stem, u_bottom + layout.font_size / 6)
        pen.line(tail, _TEXT_COLOUR, max(round(layout.font_size / 12), 1))
    return start + round(pen.textlength(number + unit)) + layout.font_size


def _draw_legend(
    pen: ImageDraw.ImageDraw, legend: Sequence[Channel], size: int, middle: int
) -> None:
    """Draw a square of each channel's colour, with its name or its number."""
    left = size
    for channel in legend:
        pen.rectangle(
            (left, middle - size // 3, left + 2 * size // 3, middle + size // 3), channel.brightest
        )
        name = " ".join(channel.name.split())[:_MOST_NAME_LETTERS] or f"c={channel.number}"
        pen.text((left + size, middle), name, _TEXT_COLOUR, anchor="lm")
        left += 2 * size + round(pen.textlength(name))
