"""Jobs whose values mean something: alpha, light, no-data, a window, percentiles and labels.

python benchmarks/values.py [V1 V4 ...]
"""

from __future__ import annotations

import timing  # noqa: F401  # isort: skip

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import cv2
import cykooz_resizer as ck
import numpy as np
import torch
from scipy import ndimage

import resamp
from peers import new_resizer
from racing import Calls, Job, frozen, main, photo

rng = np.random.default_rng(23)


def pictures_with_alpha() -> Iterator[Calls]:
    resizer = new_resizer()
    lanczos = ck.ResizeAlg.convolution(ck.FilterType.lanczos3)

    def ours(x: Any) -> Any:
        image = resamp.Image(x, "YXS", None, {"alpha": "straight"})
        return image.resize("640x480", mode="lanczos", threads=1).to_numpy()

    def by_peer(source: Any) -> Any:
        made = ck.ImageData(640, 480, ck.PixelType.U8x4)
        resizer.resize(source, made, ck.ResizeOptions(resize_alg=lanczos, use_alpha=True))
        return np.frombuffer(made.get_buffer(), np.uint8).reshape(480, 640, 4)

    while True:
        colours = photo(rng, *rng.integers(1200, 1800, 2))
        x = frozen(np.dstack([colours, colours[:, ::-1, 0].clip(50)]))
        source = ck.ImageData(*x.shape[1::-1], ck.PixelType.U8x4, x.tobytes())
        yield {"resamp": partial(ours, x), "fast_image_resize": partial(by_peer, source)}


def pictures_as_light() -> Iterator[Calls]:
    def resize(x: Any, as_light: bool) -> Any:
        image = resamp.Image(x, "YXS")
        return image.resize("640x480", mode="cubic", linear_light=as_light, threads=1).to_numpy()

    while True:
        x = photo(rng, *rng.integers(1200, 1800, 2))
        yield {"resamp": partial(resize, x, True), "ours without": partial(resize, x, False)}


def scans(dtype: str, ours: Callable[[Any], Any], name: str, peer: Callable[[Any], Any]) -> Any:
    """``ours`` takes an Image and gives one; the peer takes the array."""

    def inputs() -> Iterator[Calls]:
        whole = ndimage.zoom(rng.normal(300, 400, (17, 33, 33)), 8, order=1).clip(0)
        while True:
            depth, height, width = 2 * rng.integers((56, 120, 120), (68, 132, 132))
            x = frozen(whole[:depth, :height, :width].astype(dtype))
            yield {
                "resamp": lambda x=x: ours(resamp.Image(x, "ZYX")).to_numpy(),
                name: partial(peer, x),
            }

    return inputs


def shrink(image: Any, **given: Any) -> Any:
    return image.resize(scale=0.75, threads=1, **given)


def window_by_opencv(x: Any) -> Any:
    flat = x.reshape(-1, x.shape[-1])
    return cv2.addWeighted(flat, 255 / 400, flat, 0, 102, dtype=cv2.CV_8U).reshape(x.shape)


def clip_by_numpy(x: Any) -> Any:
    return x.clip(*np.percentile(x, (1, 99)).astype(x.dtype))


def standardise_by_torch(x: Any) -> Any:
    tensor = torch.from_numpy(np.float32(x))
    return tensor.sub_(tensor.mean()).div_(tensor.std())


def clip_to_percentiles(image: Any) -> Any:
    return image.clip(percentile=(1, 99), threads=1)


JOBS = {
    "V1": Job("RGBA to 640×480, lanczos, weighted by alpha", pictures_with_alpha, 3, 1, 1.2, 1.5),
    "V2": Job("RGB to 640×480, cubic, in linear light", pictures_as_light, 3, 1, 0.33, None),
    "V3": Job(
        "a float32 volume with no-data × 0.75",
        scans(
            "float32", partial(shrink, nodata=0),
            "ours without", lambda x: shrink(resamp.Image(x, "ZYX")).to_numpy(),
        ), 1, 1, 0.33, None,
    ),
    "V4": Job(
        "a CT window to bytes",
        scans(
            "int16",
            lambda image: image.clip(window=(40, 400), rescale=True, dtype="uint8", threads=1),
            "OpenCV", window_by_opencv,
        ), 2, 1, 1.2, 0.5,
    ),
    "V5": Job(
        "a clip to percentiles, int16",
        scans("int16", clip_to_percentiles, "NumPy", clip_by_numpy), 1, 1, 4, 0.5,
    ),
    "V6": Job(
        "the same, float32",
        scans("float32", clip_to_percentiles, "NumPy", clip_by_numpy), 1, 1, 2, 0.5,
    ),
    "V7": Job(
        "a volume's own mean and std",
        scans(
            "int16", lambda image: image.convert(mean="auto", std="auto", threads=1),
            "torch", standardise_by_torch,
        ), 1, 1, 2, 1e-4,
    ),
}  # fmt: skip

if __name__ == "__main__":
    main(JOBS, __doc__)
