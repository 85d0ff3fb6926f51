"""Every peer's nearest call to a random job. The sweep drops those whose result differs.

A peer gets the array as it lies in memory, and casts inside the timed region if it lacks the type.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cv2
import cykooz_resizer as ck
import numpy as np
import scipy.ndimage as ndi
import torch
import torch.nn.functional as F

from peers import Array, Peer, new_resizer, ort_peer
from timing import THREADS
from workloads import sitk_resize

_OPENCV = {"nearest": cv2.INTER_NEAREST, "linear": cv2.INTER_LINEAR, "cubic": cv2.INTER_CUBIC}


def _through_floats(x: Array, make: Callable[[Array], Peer]) -> Peer:
    floats = np.empty_like(x, np.float32)
    inner = make(floats)

    def run() -> Array:
        floats[...] = x
        return np.rint(np.asarray(inner())).astype(x.dtype)

    return Peer(run, inner.to_array)


def _with_casts(x: Array, makers: Mapping[str, Callable[[Array], Peer]]) -> dict[str, Peer]:
    peers = {name: make(x) for name, make in makers.items()}
    if x.dtype.kind != "f":
        peers |= {f"{name}-cast": _through_floats(x, make) for name, make in makers.items()}
    return peers


def resize_peers(
    x: Array, axes: Sequence[int], sizes: Sequence[int], attributes: Mapping[str, Any]
) -> dict[str, Peer]:
    mode, rank = attributes["mode"], len(axes)
    is_picture = rank == 2 and axes[0] == 0
    shape = list(x.shape)
    shape[axes[0] : axes[-1] + 1] = sizes
    if rank == 3 and not x.flags.c_contiguous:  # Fortran order is C order with the axes reversed
        peers = resize_peers(x.T, axes, sizes[::-1], attributes)
        return {
            name: Peer(p.run, lambda y, p=p: p.to_array(y).reshape(shape[::-1]).T)
            for name, p in peers.items()
        }
    batch = (None,) * (rank - 1)

    def with_ort(x: Array) -> Peer:
        return ort_peer("Resize", {"X": x[batch]}, attributes, (1,) * (rank - 1) + tuple(shape))

    def with_torch(x: Array) -> Peer:
        tensor = torch.from_numpy(x[batch])
        tensor = tensor.permute(0, 3, 1, 2) if is_picture else tensor
        coordinates = attributes["coordinate_transformation_mode"]
        options: dict[str, Any] = {
            "mode": "nearest" if coordinates == "asymmetric" else "nearest-exact"
        }
        if mode != "nearest":
            options = {
                "mode": ("bi" if rank == 2 else "tri") + mode,
                "align_corners": coordinates == "align_corners",
                "antialias": "antialias" in attributes,
            }
        to_array = (lambda y: np.asarray(y)[0].transpose(1, 2, 0)) if is_picture else np.asarray
        return Peer(lambda: F.interpolate(tensor, sizes, **options), to_array)

    def opencv_by_plane() -> Array:
        out = np.empty(shape, x.dtype)
        for plane, out_plane in zip(x, out, strict=True):
            cv2.resize(plane, sizes[::-1], out_plane, interpolation=_OPENCV[mode])
        return out

    peers = _with_casts(x, {"ort": with_ort, "torch": with_torch})
    if rank == 3:
        zoom = [m / n for m, n in zip(sizes, x.shape, strict=True)]
        order = int(mode == "linear")
        if mode != "cubic" and "antialias" not in attributes:
            peers["scipy"] = Peer(
                lambda: ndi.zoom(x, zoom, order=order, mode="nearest", grid_mode=True)
            )
            peers["sitk"] = sitk_resize(x, tuple(sizes))
    elif is_picture:
        peers["opencv"] = Peer(lambda: cv2.resize(x, sizes[::-1], interpolation=_OPENCV[mode]))
        if x.dtype.kind == "u" and x.shape[2] <= 4 and mode != "nearest":
            peers["cykooz"] = _fast_image_resize(x, sizes, mode)
    else:
        peers["opencv"] = Peer(opencv_by_plane)
    return peers


def _fast_image_resize(x: Array, sizes: Sequence[int], mode: str) -> Peer:
    kind = getattr(ck.PixelType, f"U{8 * x.itemsize}" + f"x{x.shape[2]}" * (x.shape[2] > 1))
    source, resizer = ck.ImageData(x.shape[1], x.shape[0], kind, x.tobytes()), new_resizer()
    shape = ck.FilterType.catmull_rom if mode == "cubic" else ck.FilterType.bilinear
    pool = ck.ResizerThreadPool(num_threads=THREADS)
    options = ck.ResizeOptions(
        resize_alg=ck.ResizeAlg.convolution(shape), use_alpha=False, thread_pool=pool
    )

    def run() -> Any:
        out = ck.ImageData(sizes[1], sizes[0], kind)
        resizer.resize(source, out, options)
        return out

    return Peer(run, lambda out: np.frombuffer(out.get_buffer(), x.dtype))


def sample_peers(x: Array, grid: Array, attributes: Mapping[str, Any]) -> dict[str, Peer]:
    mode, padding, aligned = attributes.values()
    tensor_grid, name = torch.from_numpy(grid), mode if mode == "nearest" else "bi" + mode

    def with_torch(x: Array) -> Peer:
        tensor = torch.from_numpy(x)
        return Peer(lambda: F.grid_sample(tensor, tensor_grid, name, padding, bool(aligned)))

    def with_ort(x: Array) -> Peer:
        return ort_peer("GridSample", {"X": x, "grid": grid}, attributes)

    peers = _with_casts(x, {"ort": with_ort, "torch": with_torch})
    if x.ndim == 4:  # OpenCV is handed pixel coordinates for free
        lengths = np.array(x.shape[:1:-1])
        pixels = np.float32(((grid[0] + 1.0) * (lengths - aligned) - (1 - aligned)) / 2)
        mirror = cv2.BORDER_REFLECT_101 if aligned else cv2.BORDER_REFLECT
        border = {"zeros": cv2.BORDER_CONSTANT, "border": cv2.BORDER_REPLICATE}.get(padding, mirror)

        def by_plane() -> Array:
            out = np.empty_like(x[0])
            for plane, out_plane in zip(x[0], out, strict=True):
                cv2.remap(plane, pixels, None, _OPENCV[mode], out_plane, border)
            return out

        peers["opencv"] = Peer(by_plane)
    return peers
