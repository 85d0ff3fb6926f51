"""Draws the README's overview and the filters' comparison: ``python docs/make_pictures.py``.

The other pictures are made by the commands on their pages, and by benchmarks/kernels.py.
"""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import resamp

EXAMPLES = Path(__file__).parents[1] / "examples"
PICTURES = Path(__file__).parent / "pictures"
GAP = 6
OVERVIEW_HEIGHT = 340
FILTERS = ("nearest", "area", "linear", "cubic", "lanczos", "bspline")
PANEL_SIDE, CAPTION_HEIGHT = 176, 28


def draw_overview() -> None:
    registration = {
        "reference": EXAMPLES / "reference.nii.gz",
        "transforms": [EXAMPLES / "warp.nii.gz", EXAMPLES / "affine.mat"],
    }
    brain = resamp.open(EXAMPLES / "brain.nii.gz").warp(**registration)
    labels = resamp.open(EXAMPLES / "labels.nii.gz").warp(**registration)
    cells = resamp.open(EXAMPLES / "cells.ome.tif")
    photo = resamp.open(EXAMPLES / "photo.png").warp(rotate=15, padding="reflection")
    size = f"x{OVERVIEW_HEIGHT}"
    views = [
        brain.view(overlay=labels, at="x=45", window=(550, 1100), size=size),
        cells.view(project="max", size=size),
        photo.convert(crop="400x512+60+0").view(size=size),
    ]
    gap = np.full((OVERVIEW_HEIGHT, GAP, 3), 255, np.uint8)
    sheet = np.hstack([part for view in views for part in (gap, view)][1:])
    resamp.write(PICTURES / "overview.png", sheet, compression=9)


def draw_filters() -> None:
    detail = resamp.open(EXAMPLES / "photo.png").resize(scale=1 / 4).convert(crop="22x22+154+14")
    # Rings that grow finer outwards, up to the finest that the input can hold.
    y, x = np.mgrid[-352:352, -352:352]
    rings = resamp.Image(np.uint8(127.5 + 127 * np.cos((x * x + y * y) * np.pi / 1408)), "YX")
    step = PANEL_SIDE + GAP
    sheet = Image.new("RGB", (len(FILTERS) * step - GAP, 2 * step + CAPTION_HEIGHT), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(16)
    for column, mode in enumerate(FILTERS):
        pen.text((column * step + PANEL_SIDE / 2, CAPTION_HEIGHT / 2), mode, "black", font, "mm")
        for row, source in enumerate((detail, rings)):
            panel = source.resize((PANEL_SIDE, PANEL_SIDE), mode=mode).to_numpy()
            sheet.paste(Image.fromarray(panel), (column * step, CAPTION_HEIGHT + row * step))
    sheet.save(PICTURES / "filters.png", optimize=True)


if __name__ == "__main__":
    draw_overview()
    draw_filters()
