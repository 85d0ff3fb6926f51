"""Users' jobs, in which each call has a shape or a matrix of its own.

python benchmarks/jobs.py [J1 J4 ...]
"""

from __future__ import annotations

from timing import THREADS  # isort: skip

from collections.abc import Iterator
from typing import Any

import cv2
import cykooz_resizer as ck
import numpy as np
import SimpleITK as sitk
import torch
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from torch.nn.functional import affine_grid, grid_sample, interpolate

import resamp
from peers import new_resizer
from racing import Calls, Job, main, photo

SQUARE = (224, 224)
rng = np.random.default_rng(12)


def crops(channels: tuple[int, ...], ours: dict[str, Any], name: str, peer: Any) -> Any:
    def inputs() -> Iterator[Calls]:
        picture = rng.integers(256, size=(500, 500, *channels), dtype=np.uint8)
        while True:
            height, width = rng.integers(150, 500, 2)
            x = picture[:height, :width]
            yield {
                "resamp": lambda x=x: resamp.resize(
                    x, sizes=SQUARE, axes=(0, 1), threads=1, **ours
                ),
                name: lambda x=x: peer(x),
            }

    return inputs


def torch_antialiased(x: Any) -> Any:
    batch = torch.from_numpy(x).movedim(2, 0).unsqueeze(0)
    return interpolate(batch, SQUARE, mode="bilinear", antialias=True)[0].movedim(0, 2)


def turned_pictures() -> Iterator[Calls]:
    x = cv2.blur(rng.integers(256, size=(512, 512, 3), dtype=np.uint8), (7, 7))
    while True:
        m = cv2.getRotationMatrix2D((256, 256), rng.uniform(-30, 30), rng.uniform(0.8, 1.25))
        yield {
            "resamp": lambda m=m: resamp.warp(x, m, axes=(0, 1), forward=True, threads=1),
            "OpenCV": lambda m=m: cv2.warpAffine(x, m, (512, 512)),
        }


def turned_volumes() -> Iterator[Calls]:
    x, middle = rng.random((128,) * 3, np.float32), np.full(3, 63.5)
    batch, image = torch.from_numpy(x).reshape(1, 1, *x.shape), sitk.GetImageFromArray(x)
    while True:
        turn = Rotation.from_euler("xyz", rng.uniform(-0.3, 0.3, 3)).as_matrix()
        m = np.column_stack([turn, middle - turn @ middle])
        theta = torch.tensor(np.pad(turn, ((0, 0), (0, 1)))[None], dtype=torch.float32)
        transform = sitk.AffineTransform(turn.flatten(), m[:, 3])
        yield {
            "resamp": lambda m=m: resamp.warp(x, m, threads=THREADS),
            "torch": lambda theta=theta: grid_sample(
                batch, affine_grid(theta, list(batch.shape), False), align_corners=False
            )[0, 0],
            "SimpleITK": lambda transform=transform: sitk.Resample(image, transform),
        }


def atlases() -> Iterator[Calls]:
    """Each voxel has the label of the nearest of 100 points."""
    voxels = np.moveaxis(np.indices((160,) * 3), 0, -1)
    x = KDTree(rng.uniform(0, 160, (100, 3))).query(voxels, workers=THREADS)[1].astype(np.uint8)
    while True:
        given = {"sizes": rng.integers(224, 256, 3).tolist(), "threads": THREADS}
        yield {
            "resamp": lambda given=given: resamp.resize(x, mode="label", **given),
            "our linear": lambda given=given: resamp.resize(x, mode="linear", **given),
        }


def feature_maps() -> Iterator[Calls]:
    while True:
        height, width = rng.integers(7, 61, 2).tolist()
        x, sizes = rng.random((2, 128, height, width), np.float32), (2 * height, 2 * width)
        planar = torch.from_numpy(x)
        interleaved = planar.contiguous(memory_format=torch.channels_last)
        yield {
            "resamp": lambda x=x, sizes=sizes: resamp.resize(
                x, sizes=sizes, axes=(2, 3), mode="linear", threads=THREADS
            ),
            "torch": lambda x=planar, sizes=sizes: interpolate(x, sizes, mode="bilinear"),
            "torch, channels last": lambda x=interleaved, sizes=sizes: interpolate(
                x, sizes, mode="bilinear"
            ),
        }


def prepared_photos(are_jpegs: bool = False) -> Iterator[Calls]:
    mean, std = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    steps = {"size": (256, 256), "fit": "outside", "extent": SQUARE, "mean": mean, "std": std}
    prepare = resamp.Recipe(**steps, to_layout="CYX", like="torchvision", threads=1)
    centre, spread = torch.tensor(mean)[:, None, None], torch.tensor(std)[:, None, None]

    def with_torch(x: Any) -> Any:
        sizes = [256 * n // min(x.shape[:2]) for n in x.shape[:2]]
        top, left = (round((n - 224) / 2) for n in sizes)
        planes = torch.from_numpy(x)[None].permute(0, 3, 1, 2)
        resized = interpolate(planes, sizes, mode="bilinear", antialias=True)[0]
        return (
            resized[:, top : top + 224, left : left + 224]
            .float()
            .div_(255)
            .sub_(centre)
            .div_(spread)
        )

    while are_jpegs:
        _, data = cv2.imencode(".jpg", photo(rng, *rng.integers(300, 700, 2)))
        yield {
            "resamp": lambda data=data: prepare(data.tobytes()),
            "OpenCV and torch": lambda data=data: with_torch(
                cv2.imdecode(data, cv2.IMREAD_COLOR_RGB)
            ),
        }
    while True:
        x = rng.integers(0, 256, (*rng.integers(300, 700, 2), 3), np.uint8)
        yield {"resamp": lambda x=x: prepare(x), "torch": lambda x=x: with_torch(x)}


def respaced_scans() -> Iterator[Calls]:
    x = rng.random((80, 192, 192), np.float32)
    image = sitk.GetImageFromArray(x)
    while True:
        sizes = [int(n * rng.uniform(0.8, 1.3)) for n in x.shape]
        zoom = np.divide(sizes, x.shape)
        grid = (
            sizes[::-1],
            sitk.Transform(),
            sitk.sitkBSpline,
            (0.5 / zoom - 0.5)[::-1],
            1 / zoom[::-1],
        )
        yield {
            "resamp": lambda sizes=sizes: resamp.resize(
                x, sizes=sizes, mode="bspline", threads=THREADS
            ),
            "SciPy": lambda zoom=zoom: ndimage.zoom(x, zoom, mode="nearest", grid_mode=True),
            "SimpleITK": lambda grid=grid: sitk.Resample(image, *grid),
        }


def shrunk_frames(mode: str) -> Iterator[Calls]:
    x = rng.integers(64, 192, (2160, 3840, 3), np.uint8)
    source, resizer = ck.ImageData(3840, 2160, ck.PixelType.U8x3, x.tobytes()), new_resizer()
    options = ck.ResizeOptions(
        resize_alg=ck.ResizeAlg.convolution(ck.FilterType.lanczos3),
        thread_pool=ck.ResizerThreadPool(num_threads=THREADS),
    )

    def peer(sizes: list[int]) -> Any:
        if mode == "area":
            return cv2.resize(x, sizes[::-1], interpolation=cv2.INTER_AREA)
        resizer.resize(source, out := ck.ImageData(*sizes[::-1], ck.PixelType.U8x3), options)
        return np.frombuffer(out.get_buffer(), np.uint8).reshape(*sizes, 3)

    ours = FILTERED | {"mode": mode, "axes": (0, 1), "threads": THREADS}
    while True:
        sizes = [int(n * rng.uniform(0.28, 0.38)) for n in x.shape[:2]]
        yield {
            "resamp": lambda sizes=sizes: resamp.resize(x, sizes=sizes, **ours),
            "OpenCV" if mode == "area" else "fast_image_resize": lambda sizes=sizes: peer(sizes),
        }


FILTERED = {"mode": "linear", "antialias": 1, "exclude_outside": 1}
JOBS = {
    "J1": Job(
        "RGB crops of 150–500 px to 224², linear, antialiased",
        crops((3,), FILTERED, "torch", torch_antialiased), 200, 1, 1.5, 0.5,
    ),
    "J2": Job(
        "the same, not antialiased",
        crops((3,), {"mode": "linear"}, "OpenCV", lambda x: cv2.resize(x, SQUARE)), 200, 1, 1, 0.5,
    ),
    "J3": Job(
        "the same crops of a mask, nearest",
        crops(
            (), {"mode": "nearest", "like": "opencv"},
            "OpenCV", lambda x: cv2.resize(x, SQUARE, interpolation=cv2.INTER_NEAREST),
        ), 200, 1, 1, 0,
    ),
    "J4": Job("512² RGB through an affine matrix", turned_pictures, 30, 1, 1, 0.5),
    "J5": Job("128³ float32 through an affine matrix", turned_volumes, 3, THREADS, 10, 1e-3),
    "J6": Job("a 160³ label map × 1.5, label mode", atlases, 3, THREADS, 0.33, None),
    "J7": Job("feature maps of 7 to 60 px × 2, linear", feature_maps, 20, THREADS, 1.3, 1e-4),
    "J8": Job("`Recipe`: 256, centre 224, normalised", prepared_photos, 50, 1, 2.5, 0.01),
    "J8b": Job(
        "the same from JPEGs, with their decoding", lambda: prepared_photos(True), 30, 1, 1.1, 0.01
    ),
    "J9": Job("a CT to a new spacing, bspline", respaced_scans, 1, THREADS, 40, 1e-5),
    "J10a": Job("4K RGB to about 720p, area", lambda: shrunk_frames("area"), 5, THREADS, 5, 0.5),
    "J10b": Job("the same, lanczos", lambda: shrunk_frames("lanczos"), 5, THREADS, 1.3, 0.5),
}  # fmt: skip


if __name__ == "__main__":
    main(JOBS, __doc__)
