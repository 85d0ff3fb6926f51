"""The fixed workloads W1 to W13, each with its peers' calls.

Layout conversion and session building are outside the timed region, and each peer gets the layout
that it prefers.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import cv2
import cykooz_resizer as ck
import numpy as np
import pyvips
import scipy.ndimage as ndi
import SimpleITK as sitk
import torch
import torch.nn.functional as F
from PIL import Image

from peers import Array, Peer, Workload, new_resizer, ort_peer
from timing import THREADS


def _noise(shape: tuple[int, ...], dtype: type) -> Array:
    rng = np.random.default_rng(0)
    if np.dtype(dtype).kind == "f":
        return rng.random(shape, dtype=np.float32)
    top = np.iinfo(dtype).max  # mid-range, so peers that clamp between passes stay comparable
    return rng.integers(top // 8, top - top // 8, shape, dtype=dtype)


def _first(y: Any) -> Array:
    return np.asarray(y)[0]


def _hwc(y: Any) -> Array:
    return np.asarray(y)[0].transpose(1, 2, 0)


def rgb_resize(
    title: str, src: tuple[int, int], dst: tuple[int, int], mode: str, aa: bool
) -> Workload:
    x = _noise((*src, 3), np.uint8)
    (h, w), is_cubic = dst, mode == "cubic"
    attrs: dict[str, Any] = {"mode": mode}
    if aa:  # Pillow's convention expressed in ONNX attributes
        attrs |= {"antialias": 1, "exclude_outside": 1} | (
            {"cubic_coeff_a": -0.5} if is_cubic else {}
        )
    pil, t = Image.fromarray(x), torch.from_numpy(x)[None].permute(0, 3, 1, 2)
    vips = pyvips.Image.new_from_array(x)
    ck_src, resizer = ck.ImageData(src[1], src[0], ck.PixelType.U8x3, x.tobytes()), new_resizer()
    ck_opts = ck.ResizeOptions(
        resize_alg=ck.ResizeAlg.convolution(
            ck.FilterType.catmull_rom if is_cubic else ck.FilterType.bilinear
        ),
        thread_pool=ck.ResizerThreadPool(num_threads=THREADS),
    )

    def cykooz() -> Any:
        out = ck.ImageData(w, h, ck.PixelType.U8x3)
        resizer.resize(ck_src, out, ck_opts)
        return out

    cv_flag = cv2.INTER_AREA if aa else cv2.INTER_LINEAR
    peers = {
        "ort-nhwc": ort_peer("Resize", {"X": x[None]}, attrs, (1, h, w, 3), _first),
        "ort-nchw": ort_peer("Resize", {"X": t.contiguous().numpy()}, attrs, (1, 3, h, w), _hwc),
        "torch": Peer(lambda: F.interpolate(t, dst, mode="bi" + mode, antialias=aa), _hwc),
        "pillow-1t": Peer(
            lambda: pil.resize((w, h), Image.BICUBIC if is_cubic else Image.BILINEAR)
        ),
        "cykooz": Peer(cykooz, lambda o: np.frombuffer(o.get_buffer(), np.uint8).reshape(h, w, 3)),
        "pyvips": Peer(
            lambda: vips.resize(w / src[1], vscale=h / src[0], kernel=mode, gap=0).numpy()
        ),
        "opencv-area" if aa else "opencv": Peer(
            lambda: cv2.resize(x, (w, h), interpolation=cv_flag)
        ),
    }
    return Workload(title, "Resize", {"X": x}, attrs, (h, w, 3), peers)


def sitk_resize(vol: Array, dst: tuple[int, ...]) -> Peer:
    img = sitk.GetImageFromArray(vol)
    step = [n / m for n, m in zip(vol.shape, dst, strict=True)][::-1]
    f = sitk.ResampleImageFilter()
    f.SetSize(dst[::-1])
    f.SetOutputSpacing(step)
    f.SetOutputOrigin([s / 2 - 0.5 for s in step])
    return Peer(lambda: f.Execute(img), sitk.GetArrayFromImage)


def nchw_resize(title: str, shape: tuple[int, ...], scale: float, mode: str) -> Workload:
    x = _noise(shape, np.float32)
    dst = tuple(int(n * scale) for n in shape[2:])
    out_shape, attrs, t = shape[:2] + dst, {"mode": mode}, torch.from_numpy(x)
    t_mode = "nearest-exact" if mode == "nearest" else ("bi" if len(dst) == 2 else "tri") + mode
    peers = {
        "ort": ort_peer("Resize", {"X": x}, attrs, out_shape),
        "torch": Peer(lambda: F.interpolate(t, dst, mode=t_mode)),
    }
    if mode == "nearest":  # what exporters emit; same result at x2 and ORT's fast path
        exported = attrs | {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        peers["ort-asym"] = ort_peer("Resize", {"X": x}, exported, out_shape)
    if len(dst) == 2:
        flag = {"nearest": cv2.INTER_NEAREST, "linear": cv2.INTER_LINEAR, "cubic": cv2.INTER_CUBIC}[
            mode
        ]
        t_last = t.contiguous(memory_format=torch.channels_last)

        def per_plane() -> Array:
            out = np.empty(out_shape, np.float32)
            for c in range(shape[1]):
                cv2.resize(x[0, c], dst[::-1], out[0, c], interpolation=flag)
            return out

        peers["torch-chlast"] = Peer(lambda: F.interpolate(t_last, dst, mode=t_mode))
        peers["opencv"] = Peer(per_plane)
    else:
        peers["sitk"] = sitk_resize(x[0, 0], dst)
        peers["scipy-1t"] = Peer(
            lambda: ndi.zoom(x[0, 0], scale, order=1, mode="nearest", grid_mode=True)
        )
    return Workload(title, "Resize", {"X": x}, attrs, out_shape, peers)


def u16_volume() -> Workload:
    x = _noise((128, 512, 512), np.uint16)
    dst, attrs = (64, 256, 256), {"mode": "linear", "antialias": 1, "exclude_outside": 1}
    as_f32 = np.empty((1, 1, *x.shape), np.float32)
    inner = ort_peer("Resize", {"X": as_f32}, attrs, (1, 1, *dst))

    def ort_cast() -> Array:
        as_f32[0, 0] = x
        return np.rint(inner()).astype(np.uint16)

    def torch_two_pass() -> Any:
        t = F.interpolate(
            torch.from_numpy(x).float()[None], dst[1:], mode="bilinear", antialias=True
        )
        t = F.interpolate(
            t.reshape(1, 1, 128, -1), (64, 256 * 256), mode="bilinear", antialias=True
        )
        return t.round_().to(torch.uint16).reshape(dst)

    img = sitk.GetImageFromArray(x)
    peers = {
        "ort-u16": ort_peer("Resize", {"X": x[None, None]}, attrs, (1, 1, *dst)),
        "ort-cast": Peer(ort_cast),
        "torch-3d": Peer(
            lambda: F.interpolate(
                torch.from_numpy(x)[None, None], dst, mode="trilinear", antialias=True
            )
        ),
        "torch-cast-2pass": Peer(torch_two_pass),
        "sitk-binshrink": Peer(lambda: sitk.BinShrink(img, [2, 2, 2]), sitk.GetArrayFromImage),
    }
    return Workload("u16 128x512x512 x0.5 linear aa", "Resize", {"X": x}, attrs, dst, peers)


def smooth_grid(size: tuple[int, ...]) -> Array:
    """Identity plus a sinusoidal displacement of up to 4% of each extent."""
    base = np.meshgrid(*[(2 * np.arange(n) + 1) / n - 1 for n in size], indexing="ij")
    d = len(size)
    moved = [
        base[k] + 0.08 * np.sin(3 * base[(k + 1) % d] + k) * np.cos(2 * base[k - 2])
        for k in range(d)
    ]
    return np.stack(moved[::-1], -1)[None].astype(np.float32)


def grid_sample(title: str, shape: tuple[int, ...], mode: str) -> Workload:
    x, size = _noise(shape, np.float32), shape[2:]
    grid = smooth_grid(size)
    feeds, attrs = (
        {"X": x, "grid": grid},
        {"mode": mode, "padding_mode": "zeros", "align_corners": 0},
    )
    t, g = torch.from_numpy(x), torch.from_numpy(grid)
    pix = (((grid[0].astype(np.float64) + 1) * size[::-1] - 1) / 2).astype(np.float32)
    peers = {
        "ort": ort_peer("GridSample", feeds, attrs),
        "torch": Peer(lambda: F.grid_sample(t, g, "bi" + mode, "zeros", False)),
    }
    if len(size) == 2:  # OpenCV is handed pixel coordinates for free

        def per_plane() -> Array:
            out = np.empty(shape, np.float32)
            for c in range(shape[1]):
                cv2.remap(x[0, c], pix, None, cv2.INTER_LINEAR, out[0, c])
            return out

        peers["opencv"] = Peer(per_plane)
        if shape[1] == 3:
            hwc = np.ascontiguousarray(_hwc(x))
            peers["opencv-hwc"] = Peer(
                lambda: cv2.remap(hwc, pix, None, cv2.INTER_LINEAR), lambda y: y.transpose(2, 0, 1)
            )
    else:
        coords = np.ascontiguousarray(np.moveaxis(pix[..., ::-1], -1, 0))
        order = 3 if mode == "cubic" else 1
        peers["scipy-1t"] = Peer(
            lambda: ndi.map_coordinates(x[0, 0], coords, order=order, mode="grid-constant")
        )
        img = sitk.GetImageFromArray(x[0, 0])
        shift = pix.astype(np.float64) - np.moveaxis(np.indices(size)[::-1], 0, -1)
        warp = sitk.DisplacementFieldTransform(sitk.GetImageFromArray(shift, isVector=True))
        kind = sitk.sitkBSpline if mode == "cubic" else sitk.sitkLinear
        peers["sitk"] = Peer(lambda: sitk.Resample(img, warp, kind), sitk.GetArrayFromImage)
    return Workload(title, "GridSample", feeds, attrs, shape, peers)


def clip() -> Workload:
    x = _noise((1 << 24,), np.float32)
    feeds, t = (
        {"X": x, "min": np.array(0.25, np.float32), "max": np.array(0.75, np.float32)},
        torch.from_numpy(x),
    )
    peers = {
        "ort": ort_peer("Clip", feeds, {}),
        "torch": Peer(lambda: torch.clamp(t, 0.25, 0.75)),
        "numpy-1t": Peer(lambda: np.clip(x, 0.25, 0.75)),
    }
    return Workload("Clip f32 16M", "Clip", feeds, {}, x.shape, peers)


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "W1": lambda: rgb_resize("u8 4K->720p cubic aa", (2160, 3840), (720, 1280), "cubic", True),
    "W2": lambda: rgb_resize("u8 1080p->224 linear aa", (1080, 1920), (224, 224), "linear", True),
    "W3": lambda: rgb_resize("u8 1080p->4K linear", (1080, 1920), (2160, 3840), "linear", False),
    "W4": lambda: nchw_resize("f32 64x128x128 x2 nearest", (1, 64, 128, 128), 2, "nearest"),
    "W5": lambda: nchw_resize("f32 64x128x128 x2 linear", (1, 64, 128, 128), 2, "linear"),
    "W6": lambda: nchw_resize("f32 3x1080x1920 x1.5 cubic", (1, 3, 1080, 1920), 1.5, "cubic"),
    "W7": lambda: nchw_resize("f32 192^3 x1.5 trilinear", (1, 1, 192, 192, 192), 1.5, "linear"),
    "W8": u16_volume,
    "W9": lambda: grid_sample("GridSample 3x720x1280 linear", (1, 3, 720, 1280), "linear"),
    "W10": lambda: grid_sample("GridSample 64x128x128 linear", (1, 64, 128, 128), "linear"),
    "W11": lambda: grid_sample("GridSample 160^3 linear", (1, 1, 160, 160, 160), "linear"),
    "W12": lambda: grid_sample("GridSample 160^3 cubic", (1, 1, 160, 160, 160), "cubic"),
    "W13": clip,
}
