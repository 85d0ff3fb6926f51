"""How four libraries prepare a model's input: each by the library itself, and restated without it.

Sizes are (height, width). The restatements keep the presets checked where a library is absent.
"""

import numpy as np
import pytest
from scipy import ndimage

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
FILTERS = {"nearest": 0, "lanczos": 1, "linear": 2, "cubic": 3}  # Pillow's numbers


def torchvision(picture, size, crop, mode, version="transforms"):
    """``size`` may be one number, for the shorter side."""
    steps = pytest.importorskip(f"torchvision.{version}", exc_type=ImportError)
    chain = [steps.Resize(size, FILTERS[mode]), steps.CenterCrop(crop), steps.ToTensor()]
    return steps.Compose([*chain, steps.Normalize(MEAN, STD)])(picture).numpy()


def torchvision_v2(*arguments):
    return torchvision(*arguments, "transforms.v2")


def transformers(picture, size, crop, mode):
    def sides(pair):
        return dict(zip(("height", "width"), pair, strict=True))

    processor = pytest.importorskip("transformers").CLIPImageProcessorPil(
        size={"shortest_edge": size} if isinstance(size, int) else sides(size),
        crop_size=sides(crop),
        resample=FILTERS[mode],
        image_mean=MEAN,
        image_std=STD,
    )
    return processor(picture)["pixel_values"][0]


def _classifier(start, picture, size, crop, mode):
    if isinstance(size, int):
        size = [int(size * n / min(picture.size)) for n in picture.size[::-1]]
    top, left = (start(n - m) for n, m in zip(size, crop, strict=True))
    resized = picture.resize(size[::-1], FILTERS[mode])
    pixels = np.float32(resized.crop((left, top, left + crop[1], top + crop[0])))
    return ((pixels / 255 - np.float32(MEAN)) / np.float32(STD)).transpose(2, 0, 1)


def as_torchvision(*arguments):
    return _classifier(lambda d: round(d / 2) if d > 0 else -(-d // 2), *arguments)


def as_transformers(*arguments):
    return _classifier(lambda d: d // 2, *arguments)


def ultralytics(x, box):
    return pytest.importorskip("ultralytics.data.augment").LetterBox(box)(image=x)


def as_ultralytics(x, box):
    import cv2

    ratio = min(box[0] / x.shape[0], box[1] / x.shape[1])
    size = [max(round(n * ratio), 1) for n in x.shape[:2]]
    margins = [((m - n) // 2, (m - n + 1) // 2) for m, n in zip(box, size, strict=True)]
    return np.pad(cv2.resize(x, size[::-1]), [*margins, (0, 0)], constant_values=114)


def nnunet(x, old, new, is_mask=False):
    """``x`` is C×Z×Y×X, and the spacings are z first. It decides for itself about z."""
    module = pytest.importorskip("nnunetv2.preprocessing.resampling.default_resampling")
    shape = module.compute_new_shape(x.shape[1:], old, new)
    plans = {"order": 1 if is_mask else 3, "order_z": 0, "force_separate_z": None}  # its defaults
    return module.resample_data_or_seg_to_shape(x, shape, old, new, is_mask, **plans)


def separates_z(old, new):
    return any(max(spacing) / min(spacing) > 3 for spacing in (old, new))


def _zoomed(x, shape, order):
    factors = np.divide(shape, x.shape)
    made = ndimage.zoom(np.float64(x), factors, order=order, mode="nearest", grid_mode=True)
    return made.clip(x.min(), x.max())


def nnunet_values(x, old, new, order):
    """For one channel, whose coarsest axis, if it is far coarser, is z."""
    shape = [round(a / b * n) for a, b, n in zip(old, new, x.shape, strict=True)]
    if not separates_z(old, new):
        return _zoomed(x, shape, order)
    planes = np.floor(len(x) / shape[0] * (np.arange(shape[0]) + 0.5)).astype(int)
    return np.stack([_zoomed(x[z], shape[1:], order) for z in planes])


def as_nnunet(x, old, new, is_mask=False):
    """Of tied labels it takes the smallest, where nnU-Net takes the nearest."""
    if not is_mask:
        return np.stack([nnunet_values(channel, old, new, 3) for channel in x])
    return label_shares(x[0], old, new).argmax(axis=0)[None]


def label_shares(mask, old, new):
    return np.stack([nnunet_values(1.0 * (mask == k), old, new, 1) for k in range(mask.max() + 1)])
