"""Times ``--draft`` beside pyvips' thumbnail: ``python benchmarks/drafts.py``.

Each is a fresh process. The two take turns, and the best time of each counts. pyvips gets a file to
a thread as well as a plain loop, and the faster of those is the peer.
"""

from __future__ import annotations

import argparse
import compileall
import sys
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from imagecodecs import jpeg8_encode
from PIL import Image

import resamp
import resamp_cli
from commands import PHOTO, RESAMP, seconds

PHOTOS, ROUNDS, TILE = 40, 3, 256
SLIDE_SIDES = (4096, 32768, 98304)
PYVIPS = """
import os, sys, pyvips
from concurrent.futures import ThreadPoolExecutor
def make(name):
    pyvips.Image.thumbnail(name, 320).write_to_file(f"theirs/{os.path.basename(name)}.jpg", Q=95)
with ThreadPoolExecutor(int(sys.argv[1])) as pool:
    list(pool.map(make, sys.argv[2:]))
"""


def make_photos(folder: Path) -> None:
    """12 megapixels, with a camera's grain."""
    scene = np.asarray(Image.open(PHOTO).resize((4000, 3000), Image.Resampling.BICUBIC))
    grain = np.random.default_rng(0).standard_normal((3000, 4000, 1), np.float32) * 4
    content = jpeg8_encode((scene + grain).clip(0, 255).astype(np.uint8), 90)
    (folder / "photos").mkdir()
    for n in range(PHOTOS):
        (folder / f"photos/{n}.jpg").write_bytes(content)


def make_slide(path: Path, side: int) -> None:
    """A pyramid that halves down to one or two tiles, all of them alike."""
    tile = jpeg8_encode(np.asarray(Image.open(PHOTO).resize((8, 8)).resize((TILE, TILE))), 30)
    options = {"dtype": "u1", "tile": (TILE, TILE), "compression": "jpeg", "metadata": None}
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for level in range((side // TILE).bit_length()):
            length = side >> level
            tiles = iter([tile] * (-(-length // TILE)) ** 2)
            tiff.write(tiles, shape=(length, length, 3), subfiletype=min(level, 1), **options)


def best_ms(folder: Path, *commands: list[str]) -> list[float]:
    times = [[seconds(command, folder) for command in commands] for _ in range(ROUNDS)]
    return list(np.min(times, axis=0) * 1000)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    for package in (resamp, resamp_cli):
        compileall.compile_dir(package.__path__[0], quiet=2)
    with tempfile.TemporaryDirectory() as scratch:
        folder, vips = Path(scratch), [sys.executable, "-c", PYVIPS]
        make_photos(folder)
        (folder / "theirs").mkdir()
        ours = [RESAMP, "resize", "--out-dir", "ours", "--size", "320x", "-f", "--draft"]
        names = [f"photos/{n}.jpg" for n in range(PHOTOS)]
        print("| To 320 wide | resamp, ms | pyvips, ms | Times as fast |\n|---|---|---|---|")
        own, loop, pooled = best_ms(
            folder, ours + names, [*vips, "1", *names], [*vips, "3", *names]
        )
        a, b = (
            np.asarray(Image.open(folder / n), float) for n in ("ours/0.jpg", "theirs/0.jpg.jpg")
        )
        assert np.abs(a - b).mean() < 3, "the thumbnails differ by more than their filters do"
        theirs = f"{pooled:.0f} on threads, {loop:.0f} in a loop"
        print(
            f"| {PHOTOS} JPEGs of 12 MP | {own:.0f} | {theirs} | {min(loop, pooled) / own:.2f}× |"
        )
        for side in SLIDE_SIDES:
            make_slide(folder / "slide.tif", side)
            own, other = best_ms(
                folder, [*ours, "--format", "jpg", "slide.tif"], [*vips, "1", "slide.tif"]
            )
            print(f"| A slide of {side}² | {own:.0f} | {other:.0f} | {other / own:.2f}× |")


if __name__ == "__main__":
    main()
