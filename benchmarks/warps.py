"""A registration, a deskew and a label map's warp, each checked and timed beside its peer.

    python benchmarks/warps.py [brain deskew labels budget]

`budget` measures the peak of resident memory, as large.py does, and needs 2 GB of disk.
"""

from __future__ import annotations

from timing import THREADS, Thunk, best_ms, print_row  # isort: skip

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import SimpleITK as sitk
import tifffile
import zarr
from scipy import ndimage

import large
import resamp

ANGLE, SIDES = 31.8, (0.1, 0.1, 0.3)
DESKEW = {"deskew": ANGLE, "set_spacing": "x".join(map(str, SIDES)) + "um"}
BUDGET = 200 << 20
rng = np.random.default_rng(15)


class Race(NamedTuple):
    title: str
    ours: Thunk
    peer: str
    theirs: Thunk
    target: float | None
    largest_difference: float | None


def centred(values: Any, side: float, path: Path) -> Any:
    image = sitk.GetImageFromArray(values)
    image.SetSpacing([side] * 3)
    image.SetOrigin([-side * (n - 1) / 2 for n in image.GetSize()])
    sitk.WriteImage(image, path)
    return image


def brain(folder: Path) -> Iterator[Race]:
    """A T1 onto a template's grid, through a field and an affine, with the images already read."""
    head = centred(rng.random((256, 256, 176), np.float32), 1, folder / "t1.nii")
    template = centred(np.zeros((193, 229, 193), np.uint8), 1, folder / "template.nii")
    moving, reference = resamp.read(folder / "t1.nii"), resamp.read(folder / "template.nii")
    turn = sitk.Euler3DTransform((0, 0, 0), 0.15, -0.05, 0.08, (2, -6, 4))
    affine = sitk.AffineTransform(np.multiply(turn.GetMatrix(), 0.9), turn.GetTranslation())
    sitk.WriteTransform(affine, folder / "affine.mat")
    for side, mode, target in ((1, "linear", 8), (2, "linear", 8), (1, "bspline", None)):
        z, y, x = np.ogrid[:193:side, :229:side, :193:side]
        waves = np.broadcast_arrays(np.sin(y / 17 + z / 23), np.sin(x / 19), np.cos((x + y) / 29))
        field = centred(4 * np.stack(waves, -1).astype(np.float32), side, folder / "field.nii")
        moves = sitk.DisplacementFieldTransform(sitk.Cast(field, sitk.sitkVectorFloat64))
        composite = sitk.CompositeTransform([affine, moves])
        chain = [resamp.read(folder / "field.nii"), folder / "affine.mat"]
        interpolator = sitk.sitkLinear if mode == "linear" else sitk.sitkBSpline
        yield Race(
            f"a 1 mm brain through a {side} mm field and an affine, {mode}",
            lambda chain=chain, mode=mode: moving.warp(
                reference=reference, transforms=chain, mode=mode, threads=THREADS
            ).to_numpy(),
            "SimpleITK",
            lambda given=(composite, interpolator): sitk.Resample(head, template, *given),
            target,
            1e-4,
        )


def with_scipy(stack: Any, shape: tuple[int, ...]) -> Any:
    shear = np.eye(3)
    shear[1, 0] = -SIDES[2] * np.cos(np.radians(ANGLE)) / SIDES[1]
    return ndimage.affine_transform(stack, shear, 0, shape, order=1, mode="grid-constant")


def deskew(folder: Path) -> Iterator[Race]:
    stack = rng.integers(90, 4000, (100, 256, 512), np.uint16)
    stack.flags.writeable = False  # so that a lazy step needs no copy of its own
    image = resamp.Image(stack, "ZYX")
    shape = image.warp(**DESKEW).shape
    yield Race(
        "a deskew of 100×256×512 uint16",
        lambda: image.warp(**DESKEW, threads=THREADS).to_numpy(),
        "SciPy",
        lambda: with_scipy(stack, shape),
        15,
        1,
    )


def labels(folder: Path) -> Iterator[Race]:
    """Regions of about 30 voxels across, as in an atlas."""
    smooth = ndimage.zoom(rng.random((2, 8, 8, 8)), (1, 20, 20, 20), order=1)
    x = (5 * (smooth[0] // 0.2) + smooth[1] // 0.2).astype(np.uint8)
    turn = np.reshape(sitk.Euler3DTransform((0, 0, 0), 0.2, -0.1, 0.25).GetMatrix(), (3, 3)) / 1.5
    given = np.c_[turn, 80 - turn @ np.full(3, 120)], (240,) * 3
    yield Race(
        "a 160³ label map, turned and × 1.5, label mode",
        lambda: resamp.warp(x, *given, mode="label", threads=THREADS),
        "our linear",
        lambda: resamp.warp(x, *given, threads=THREADS),
        0.33,
        None,
    )


def report(race: Race) -> None:
    ours, theirs = race.ours(), race.theirs()
    if race.largest_difference is not None:
        theirs = sitk.GetArrayFromImage(theirs) if race.peer == "SimpleITK" else theirs
        difference = np.abs(np.subtract(ours, theirs, dtype=np.float32)).max()
        if not difference <= race.largest_difference:
            raise SystemExit(f"{race.title}: we differ from {race.peer} by {difference:.2g}")
    mine, peers = best_ms({"resamp": race.ours, race.peer: race.theirs}).values()
    ratio = peers / mine
    verdict = f"{race.target}×" + " missed" * (ratio < race.target) if race.target else ""
    print_row(
        [race.title, f"{mine:,.0f}", f"{race.peer} {peers:,.0f}", f"**{ratio:.2f}×**", verdict]
    )


def budget(folder: Path) -> None:
    stack = large.make_volume(folder / "sheet.ome.tif", (4 * BUDGET // (2 << 20), 1024, 1024))
    flags = "--deskew", ANGLE, "--set-spacing", DESKEW["set_spacing"], "--max-memory", BUDGET
    run = large.best_run(1, folder / "upright.ome.zarr", "command", "gridsample", stack, *flags)
    made = zarr.open(run.out / "0", mode="r")[:8, :, :64]
    expected = with_scipy(tifffile.memmap(stack)[:8, :, :64], made.shape)
    if np.abs(made.astype(int) - expected).max() > 1:
        raise SystemExit("the deskew in tiles differs from SciPy's")
    print(
        f"\nA deskew of {4 * BUDGET >> 20} MiB under a budget of {BUDGET >> 20} MiB: "
        f"{run.seconds:.1f} s, and a peak of {run.peak >> 20} MiB" + " missed" * (run.peak > BUDGET)
    )


def main() -> None:
    parts = {part.__name__: part for part in (brain, deskew, labels, budget)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(THREADS)
    print_row(["Job", "resamp, ms", "Peer, ms", "Ratio", "Target"], is_header=True)
    for name in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as folder:
            for race in parts[name](Path(folder)) or ():
                report(race)


if __name__ == "__main__":
    main()
