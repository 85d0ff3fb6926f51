"""Class scores back to full size, and an image with its labels through one map.

python benchmarks/maps.py [M1 M4 ...]
"""

from __future__ import annotations

import timing  # noqa: F401  # isort: skip

from collections.abc import Iterator
from functools import partial
from typing import Any

import cv2
import numpy as np
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation
from torch.nn.functional import grid_sample, interpolate

import resamp
from racing import Calls, Job, main, photo

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
PATCH, SIDE = [96] * 3, 384
rng = np.random.default_rng(24)


def scores(classes: int, lengths: tuple[int, ...], factor: int) -> Iterator[Calls]:
    """torch has the classes last in memory, which suits its argmax."""
    rank = len(lengths)
    x = ndimage.gaussian_filter(rng.random((classes, *lengths), np.float32), [0] + [1] * rank)
    last = torch.from_numpy(np.moveaxis(x, 0, -1)[None].copy()).movedim(-1, 1)
    mode, axes = "bilinear" if rank == 2 else "trilinear", list(range(1, rank + 1))

    def by_torch(sizes: list[int]) -> Any:
        return interpolate(last, sizes, mode=mode).argmax(1)[0]

    ours = partial(resamp.resize, x, axes=axes, mode="linear", argmax=0, threads=1)
    while True:
        sizes = [n * factor - int(rng.integers(8)) for n in lengths]
        yield {"resamp": partial(ours, sizes=sizes), "torch": partial(by_torch, sizes)}


def elastic_patches() -> Iterator[Calls]:
    scan = ndimage.gaussian_filter(rng.normal(0, 900, (128, 200, 200)).astype(np.float32), 2)
    organs = np.uint8(abs(scan) // 40)
    tensors = [torch.from_numpy(np.float32(each))[None, None] for each in (scan, organs)]
    last = np.array(scan.shape[::-1]) - 1
    indices = torch.from_numpy(np.indices(PATCH, np.float32)[::-1].copy())

    def ours(matrix: Any, flow: Any) -> Any:
        warp = partial(resamp.warp, matrix=matrix, sizes=PATCH, flow=flow, threads=1)
        return [warp(scan), warp(organs, mode="nearest")]

    def by_torch(matrix: Any, flow: Any) -> Any:
        nodes = torch.from_numpy(flow).permute(3, 0, 1, 2)[None].contiguous()
        points = interpolate(nodes, PATCH, mode="trilinear", align_corners=True)[0].add_(indices)
        linear, shift = torch.tensor(2 * matrix / last[:, None], dtype=torch.float32).split(3, 1)
        grid = torch.addmm(shift - 1, linear, points.flatten(1)).T.view(1, *PATCH, 3)
        pairs = zip(tensors, ("bilinear", "nearest"), strict=True)
        return [grid_sample(x, grid, mode, align_corners=True)[0, 0] for x, mode in pairs]

    while True:
        turn = Rotation.from_euler("xyz", rng.uniform(-0.2, 0.2, 3)).as_matrix()
        matrix = np.column_stack([turn, last / 2 - turn @ np.divide(PATCH, 2)])
        job = matrix, rng.normal(0, 3, (5, 5, 5, 3)).astype(np.float32)
        yield {"resamp": partial(ours, *job), "torch": partial(by_torch, *job)}


def augmented_pairs(antialias: bool, mask_mode: str) -> Iterator[Calls]:
    values: dict[str, Any] = {"mean": MEAN, "std": STD, "to_layout": "CYX", "threads": 1}
    prepare = resamp.Recipe((SIDE, SIDE), antialias=antialias, **values)
    gains, offsets = (each.reshape(3, 1, 1) for each in (1 / (255 * STD), MEAN / STD))

    def ours(x: Any, mask: Any, length: int, left: int, top: int, angle: float) -> Any:
        how: dict[str, Any] = {
            "crop": f"{length}x{length}+{left}+{top}",
            "flip": "x",
            "rotate": angle,
        }
        moved = prepare.mapping(x, **how).apply(mask, mask_mode, threads=1)
        return [*prepare(x, **how), moved]

    def by_opencv(x: Any, mask: Any, length: int, left: int, top: int, angle: float) -> Any:
        centre, zoom = np.subtract(x.shape[1::-1], 1) / 2, SIDE / length
        framing = np.array(
            [[-zoom, 0, (left + length - 0.5) * zoom], [0, zoom, (0.5 - top) * zoom]]
        )
        matrix = framing @ np.vstack([cv2.getRotationMatrix2D(centre, angle, 1), [0, 0, 1]])
        matrix[:, 2] -= 0.5
        planes = np.moveaxis(cv2.warpAffine(x, matrix, (SIDE, SIDE)), 2, 0).astype(np.float32, "C")
        np.subtract(np.multiply(planes, gains, planes), offsets, planes)
        return [*planes, cv2.warpAffine(mask, matrix, (SIDE, SIDE), flags=cv2.INTER_NEAREST)]

    while True:
        x = photo(rng, *rng.integers(400, 900, 2))
        length = int(min(x.shape[:2]) * rng.uniform(0.6, 0.9))
        corner = rng.integers(np.subtract(x.shape[1::-1], length)).tolist()
        job = x, cv2.blur(x[..., 1], (19, 19)) // 24, length, *corner, rng.uniform(-20, 20)
        yield {"resamp": partial(ours, *job), "OpenCV and NumPy": partial(by_opencv, *job)}


JOBS = {
    "M1": Job(
        "argmax of 19 classes, × 4 to 1024×2048", partial(scores, 19, (256, 512), 4), 1, 1, 5, 1e-3
    ),
    "M2": Job(
        "argmax of 14 classes, × 2 to 192³", partial(scores, 14, (96,) * 3, 2), 1, 1, 5, 1e-3
    ),
    "M3": Job("an elastic 96³ patch and its nearest labels", elastic_patches, 3, 1, 8, 0.01),
    "M4": Job(
        "a photo and its nearest mask, cropped, flipped, turned and normalised",
        partial(augmented_pairs, False, "nearest"), 20, 1, 1.5, 0.01,
    ),
    "M5": Job(
        "the same with antialiasing and label mode, which the peer lacks",
        partial(augmented_pairs, True, "label"), 20, 1, 0.5, 0.05,
    ),
}  # fmt: skip

if __name__ == "__main__":
    main(JOBS, __doc__)
