"""Draws docs/overview.png, the README's picture, by running the commands that it names."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

EXAMPLES = Path(__file__).parent
WIDTH, HEIGHT, GAP, CAPTION = 240, 160, 6, 26
DETAIL = (22, 6, 85, 48)  # the large balloon, in a result 160 pixels wide

PANELS = [
    ("resize --size 240x", ["resize", "--size", "240x"]),
    ("--like pillow (detail)", ["resize", "--size", "160x", "--like", "pillow"]),
    ("--like opencv (detail)", ["resize", "--size", "160x", "--like", "opencv"]),
    (
        "gridsample --theta",
        ["gridsample", "--theta", str(EXAMPLES / "rotate.txt"), "--size", "240x"],
    ),
]


def panel(arguments: list[str], folder: str) -> Image.Image:
    command, *flags = arguments
    files = [str(EXAMPLES / "photo.png"), f"{folder}/panel.png"]
    subprocess.run([sys.executable, "-m", "resamp_cli", command, *files, *flags, "-fq"], check=True)
    with Image.open(files[1]) as result:
        if result.width == WIDTH:
            return result.copy()
        return result.crop(DETAIL).resize((WIDTH, HEIGHT), Image.Resampling.NEAREST)


def main() -> None:
    sheet = Image.new("RGB", (len(PANELS) * (WIDTH + GAP) - GAP, HEIGHT + CAPTION), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(15)
    with tempfile.TemporaryDirectory() as folder:
        for column, (caption, arguments) in enumerate(PANELS):
            left = column * (WIDTH + GAP)
            sheet.paste(panel(arguments, folder), (left, 0))
            pen.text((left + WIDTH / 2, HEIGHT + CAPTION / 2), caption, "black", font, "mm")
    sheet.save(EXAMPLES.parent / "docs" / "overview.png", optimize=True)


if __name__ == "__main__":
    main()
