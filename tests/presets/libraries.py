"""Each library's own resize of an [H, W] or [H, W, C] array, and the pictures to try them on."""

import functools
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def pillow(x, mode, sizes=None, scales=None):
    if x.ndim == 3 and x.dtype != np.uint8:
        planes = [pillow(plane, mode, sizes, scales) for plane in np.moveaxis(x, -1, 0)]
        return np.stack(planes, -1)
    method = Image.Resampling[f"{'bi' * (mode in ('linear', 'cubic'))}{mode}".upper()]
    picture = Image.fromarray(np.ascontiguousarray(x))
    if sizes:
        return np.asarray(picture.resize(tuple(sizes[::-1]), method))
    assert scales[0] == scales[1]
    return np.asarray(ImageOps.scale(picture, scales[0], method))


def pillow12(x, mode, sizes):
    """Pillow up to 12 takes the width first. A pass at a time, any version does the same."""
    height, width = x.shape[:2]
    if height > 100 * width and sizes[0] < height:
        return pillow(pillow(x, mode, (sizes[0], width)), mode, sizes)
    return pillow(pillow(x, mode, (height, sizes[1])), mode, sizes)


def opencv(x, mode, sizes=None, scales=None, coordinate_transformation_mode=None):
    import cv2

    name = "nearest_exact" if coordinate_transformation_mode == "half_pixel" else mode
    method = getattr(cv2, f"INTER_{name.upper()}")
    if sizes:
        return cv2.resize(x, tuple(sizes[::-1]), interpolation=method)
    return cv2.resize(x, None, fx=scales[1], fy=scales[0], interpolation=method)


def torch(x, mode, sizes=None, scales=None, antialias=False, coordinate_transformation_mode=None):
    """Through float32, and back to x's type."""
    import torch

    torch.set_num_threads(1)  # its idle threads spin, which starves tests run side by side

    rank = len(sizes or scales)
    names = {"linear": ["linear", "bilinear", "trilinear"][rank - 1], "cubic": "bicubic"}
    name = "nearest-exact" if coordinate_transformation_mode == "half_pixel" else names.get(mode)
    tensor = torch.from_numpy(channels_first(x, rank).astype(np.float32))
    y = torch.nn.functional.interpolate(
        tensor,
        size=sizes and tuple(sizes),
        scale_factor=scales and tuple(scales),
        mode=name or "nearest",
        antialias=antialias,
        align_corners=coordinate_transformation_mode == "align_corners" or None,
    ).numpy()
    y = channels_last(y, x.ndim)
    return np.rint(y).clip(0, 255).astype(np.uint8) if x.dtype == np.uint8 else y


def onnxruntime(x, mode, sizes=None, scales=None, roi=None, **attributes):
    """On [1, C, H, W], in x's own type; but it has plain cubic only for floats."""
    if x.dtype == np.uint8 and mode == "cubic" and not attributes.get("antialias"):
        y = onnxruntime(x.astype(np.float32), mode, sizes, scales, roi, **attributes)
        return np.rint(y).clip(0, 255).astype(np.uint8)
    tensor = channels_first(x, 2)
    inputs = {"x": tensor, "roi": np.array([] if roi is None else roi, np.float32)}
    inputs["by"] = np.array(sizes, np.int64) if sizes else np.array(scales, np.float32)
    session = _resize_session(x.dtype, bool(sizes), mode=mode, **attributes)
    return channels_last(session.run(None, inputs)[0], x.ndim)


@functools.cache
def _resize_session(dtype, is_sized, **attributes):
    from onnx import helper

    names = ["x", "roi", "", "by"] if is_sized else ["x", "roi", "by"]
    types = {"x": dtype, "roi": np.float32, "by": np.int64 if is_sized else np.float32, "y": dtype}
    *inputs, output = (
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(kind)), None)
        for name, kind in types.items()
    )
    node = helper.make_node("Resize", names, ["y"], axes=[2, 3], **attributes)
    graph = helper.make_graph([node], "resize", inputs, [output])
    opsets = [helper.make_opsetid("", 19)]
    return session(helper.make_model(graph, opset_imports=opsets, ir_version=9))


def session(model):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def channels_first(x, rank):
    return np.ascontiguousarray(np.moveaxis(x.reshape(*x.shape[:rank], -1), -1, 0)[None])


def channels_last(y, ndim):
    y = np.moveaxis(y[0], 0, -1)
    return y.reshape(y.shape[:ndim])


@functools.cache
def photo():
    return np.asarray(Image.open(EXAMPLES / "photo.jpg"))


def picture(rng, shape):
    """A part of the photo, noise, or black and white blocks, as [H, W, 3] uint8."""
    height, width = shape
    kind = rng.integers(3)
    if kind == 0 and height <= photo().shape[0] and width <= photo().shape[1]:
        top, left = (rng.integers(n - m + 1) for n, m in zip(photo().shape, shape, strict=False))
        return photo()[top : top + height, left : left + width].copy()
    if kind == 1:
        return rng.integers(0, 256, (*shape, 3), np.uint8)
    side = rng.integers(1, 9)
    blocks = rng.integers(0, 2, (height // side + 1, width // side + 1, 3), np.uint8) * 255
    return blocks.repeat(side, 0).repeat(side, 1)[:height, :width].copy()


def largest_difference(ours, theirs):
    assert ours.shape == theirs.shape
    return float(np.abs(ours.astype(np.float64) - theirs).max())
