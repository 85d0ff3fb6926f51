"""Draws docs/overview.png, the README's picture, from views of three samples."""

from pathlib import Path

import numpy as np

import resamp

EXAMPLES = Path(__file__).parent
HEIGHT, GAP = 340, 6


def main() -> None:
    registration = {
        "reference": EXAMPLES / "reference.nii.gz",
        "transforms": [EXAMPLES / "warp.nii.gz", EXAMPLES / "affine.mat"],
    }
    brain = resamp.open(EXAMPLES / "brain.nii.gz").warp(**registration)
    labels = resamp.open(EXAMPLES / "labels.nii.gz").warp(**registration)
    cells = resamp.open(EXAMPLES / "cells.ome.tif")
    photo = resamp.open(EXAMPLES / "photo.png").warp(rotate=15, padding="reflection")
    size = f"x{HEIGHT}"
    views = [
        brain.view(overlay=labels, at="x=45", window=(550, 1100), size=size),
        cells.view(project="max", size=size),
        photo.convert(extent="400x512").view(size=size),
    ]
    gap = np.full((HEIGHT, GAP, 3), 255, np.uint8)
    sheet = np.hstack([part for view in views for part in (gap, view)][1:])
    resamp.write(EXAMPLES.parent / "docs" / "overview.png", sheet, compression=9)


if __name__ == "__main__":
    main()
