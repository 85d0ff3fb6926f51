"""Applies the sample warp and affine, and draws the result: ``python examples/warp_example.py``.

Writes registered.nii.gz, registered_labels.nii.gz and warping.png to the current folder.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import resamp

HERE = Path(__file__).resolve().parent
CHAIN = ["-t", HERE / "warp.nii.gz", "-t", HERE / "affine.mat"]
LABEL_COLOURS = {2: (240, 228, 200), 3: (205, 92, 92), 12: (240, 170, 50), 43: (70, 130, 200)}
ZOOM = 3


def gridsample(source, out, *flags):
    command = ["gridsample", HERE / source, out, "-r", HERE / "reference.nii.gz", *flags, "--force"]
    subprocess.run([sys.executable, "-m", "resamp_cli", *command], check=True)
    return middle_slice(out)


def middle_slice(path):
    volume = resamp.read(path).data
    return volume[len(volume) // 2, ::-1]


def enlarged(pixels, mode):
    return resamp.resize(pixels, scales=[ZOOM, ZOOM], axes=[0, 1], mode=mode)


def gray(values):
    return np.dstack([enlarged(values / 900 * 255, "linear").clip(0, 255).astype(np.uint8)] * 3)


def main():
    before = gridsample("brain.nii.gz", "registered.nii.gz")
    after = gridsample("brain.nii.gz", "registered.nii.gz", *CHAIN)
    labels = gridsample("labels.nii.gz", "registered_labels.nii.gz", *CHAIN, "--mode", "label")
    reference = middle_slice(HERE / "reference.nii.gz")

    inside = enlarged(reference.astype(np.float32), "linear") > 700
    outline = (inside != np.roll(inside, 1, 0)) | (inside != np.roll(inside, 1, 1))
    palette = np.array([LABEL_COLOURS.get(label, (0, 0, 0)) for label in range(256)], np.uint8)
    panels = {
        "Reference": gray(reference),
        "Before: headers alone": gray(before),
        "After: warp and affine": gray(after),
        "Labels, --mode label": palette[enlarged(labels, "label")],
    }
    for panel in list(panels.values())[:3]:
        panel[outline] = 255, 90, 40

    sheet = Image.fromarray(np.pad(np.hstack(list(panels.values())), ((28, 0), (0, 0), (0, 0))))
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(16)
    for place, title in enumerate(panels):
        pen.text(((place + 0.5) * sheet.width / len(panels), 16), title, font=font, anchor="mm")
    sheet.save("warping.png", optimize=True)


if __name__ == "__main__":
    main()
