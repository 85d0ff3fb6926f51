"""Times whole commands beside the scripts that they replace: ``python benchmarks/commands.py``.

Each is a fresh process, imports and codecs included, with the kernels already compiled. The two
take turns, and the best time of each counts. Our output is checked against the peer's.
"""

from __future__ import annotations

import argparse
import compileall
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk
from PIL import Image

import resamp
import resamp_cli

RESAMP = str(Path(sysconfig.get_path("scripts"), "resamp"))
PHOTO = Path(__file__).resolve().parents[1] / "examples" / "photo.png"

PILLOW_ONE = """
from PIL import Image
picture = Image.open("0.jpg")
picture.resize((1280, 720), Image.BILINEAR).save("theirs.jpg")
"""
PILLOW_ON_THREADS = """
import os
from concurrent.futures import ThreadPoolExecutor
from PIL import Image
def shrink(n):
    Image.open(f"{n}.jpg").resize((224, 224), Image.BILINEAR).save(f"theirs/{n}.jpg")
with ThreadPoolExecutor(os.cpu_count()) as pool:
    list(pool.map(shrink, range(100)))
"""
SIMPLEITK_RESIZE = """
import SimpleITK as sitk
image = sitk.ReadImage("head.nii.gz")
size = [n * 3 // 2 for n in image.GetSize()]
spacing = [side / 1.5 for side in image.GetSpacing()]
origin = image.TransformContinuousIndexToPhysicalPoint([-1 / 6] * 3)
result = sitk.Resample(
    image, size, sitk.Transform(), sitk.sitkLinear, origin, spacing, image.GetDirection()
)
sitk.WriteImage(result, "theirs.nii.gz")
"""
SIMPLEITK_WARP = """
import SimpleITK as sitk
image = sitk.ReadImage("head.nii.gz")
field = sitk.DisplacementFieldTransform(sitk.ReadImage("warp.nii.gz", sitk.sitkVectorFloat64))
chain = sitk.CompositeTransform([sitk.ReadTransform("affine.mat"), field])
sitk.WriteImage(sitk.Resample(image, image, chain), "theirs.nii.gz")
"""


def make_pictures(folder: Path) -> None:
    """1080p JPEGs with a camera's grain, which is what makes a photo slow to decode."""
    scene = np.asarray(Image.open(PHOTO).resize((1920, 1080), Image.Resampling.BICUBIC))
    grain = np.random.default_rng(0).normal(0, 4, (1080, 1920, 1))
    Image.fromarray((scene + grain).clip(0, 255).astype(np.uint8)).save(
        folder / "0.jpg", quality=90
    )
    for n in range(1, 100):
        (folder / f"{n}.jpg").write_bytes((folder / "0.jpg").read_bytes())
    (folder / "theirs").mkdir()


def make_volume(folder: Path) -> None:
    """A noisy head in an empty field of view, with a warp on its own grid and an affine."""
    z, y, x = np.ogrid[-1:1:160j, -1:1:256j, -1:1:256j]
    tissue = 600 + 250 * np.sin(14 * x) * np.cos(11 * y + 5 * z)
    tissue += np.random.default_rng(0).normal(0, 20, tissue.shape)
    head = np.where(x**2 + y**2 + z**2 < 0.9, tissue, 0).astype(np.int16)
    sitk.WriteImage(sitk.GetImageFromArray(head), folder / "head.nii.gz")
    waves = np.broadcast_arrays(3 * np.sin(4 * y + z), 3 * np.sin(3 * x), 2 * np.cos(5 * x * y))
    field = sitk.GetImageFromArray(np.stack(waves, axis=-1, dtype=np.float32), isVector=True)
    sitk.WriteImage(field, folder / "warp.nii.gz")
    affine = sitk.Euler3DTransform((128, 128, 80), 0.05, -0.03, 0.2, (2, -3, 1))
    sitk.WriteTransform(affine, folder / "affine.mat")


def same_picture(ours: Path, source: Path, size: tuple[int, int]) -> str:
    """Against Pillow's result before it is saved, since its default JPEG quality is lower."""
    theirs = Image.open(source).resize(size, Image.Resampling.BILINEAR)
    a, b = np.asarray(Image.open(ours), float), np.asarray(theirs, float)
    assert np.abs(a - b).mean() < 2, "the pictures differ by more than JPEG's own loss"
    return ""


def same_volume(ours: Path, theirs: Path) -> str:
    a, b = (sitk.GetArrayFromImage(sitk.ReadImage(path)) for path in (ours, theirs))
    assert np.abs(a - b).max() <= 1, "the volumes differ by more than ITK's truncation"
    return f"; file {ours.stat().st_size / theirs.stat().st_size - 1:+.0%}"


class Case(NamedTuple):
    title: str
    ours: str
    peer: str
    script: str
    target: str
    rounds: int
    check: Callable[[Path], str]


CASES = {
    "help": Case("`resamp --help`", "--help", "empty Python", "", "under 100 ms", 20, lambda _: ""),
    "jpeg": Case(
        "1080p JPEG to 720p",
        "resize 0.jpg ours.jpg --size 1280x720 -f",
        "Pillow",
        PILLOW_ONE,
        "0.55×",
        20,
        lambda at: same_picture(at / "ours.jpg", at / "0.jpg", (1280, 720)),
    ),
    "batch": Case(
        "100 such JPEGs to 224×224",
        f"resize {' '.join(f'{n}.jpg' for n in range(100))} --out-dir ours --size 224x224 -f",
        "Pillow on threads",
        PILLOW_ON_THREADS,
        "1.2×",
        3,
        lambda at: same_picture(at / "ours" / "99.jpg", at / "99.jpg", (224, 224)),
    ),
    "nifti": Case(
        "256×256×160 int16 `.nii.gz` × 1.5",
        "resize head.nii.gz ours.nii.gz --scale 1.5 -f",
        "SimpleITK",
        SIMPLEITK_RESIZE,
        "3×; file +10%",
        3,
        lambda at: same_volume(at / "ours.nii.gz", at / "theirs.nii.gz"),
    ),
    "warp": Case(
        "The same volume through a warp and an affine",
        "gridsample head.nii.gz ours.nii.gz -r head.nii.gz -t warp.nii.gz -t affine.mat -f",
        "SimpleITK",
        SIMPLEITK_WARP,
        "none",
        2,
        lambda at: same_volume(at / "ours.nii.gz", at / "theirs.nii.gz"),
    ),
}


def seconds(command: list[str], folder: Path) -> float:
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - start


def row(case: Case, folder: Path) -> str:
    commands = [RESAMP, *case.ours.split()], [sys.executable, "-c", case.script]
    seconds(commands[0], folder)  # compiles the kernels, if need be
    times = [[seconds(command, folder) for command in commands] for _ in range(case.rounds)]
    ours, theirs = np.min(times, axis=0) * 1000
    result = f"{theirs / ours:.2f}×{case.check(folder)}" if case.script else ""
    return f"| {case.title} | {ours:.0f} | {case.peer} {theirs:.0f} | {result} | {case.target} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(CASES)}")
    names = parser.parse_args().names or list(CASES)
    if unknown := set(names) - set(CASES):
        parser.error(f"unknown: {', '.join(unknown)}")
    # An installer compiles the bytecode; a checkout may not have it.
    for package in (resamp, resamp_cli):
        compileall.compile_dir(package.__path__[0], quiet=2)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        make_pictures(folder)
        if {"nifti", "warp"} & set(names):
            make_volume(folder)
        print("| Command | resamp, ms | Peer's script, ms | Times as fast | Target |")
        print("|---|---|---|---|---|")
        for name in names:
            print(row(CASES[name], folder), flush=True)


if __name__ == "__main__":
    main()
