"""A longest side and a stride, as torchvision, transformers' DETR and ultralytics have them.

Each is checked against its library where that is installed, and against a restatement.
"""

import numpy as np
import pytest
from PIL import Image

import resamp
from presets.pipelines import MEAN, STD
from versions import needs


def pictures(count):
    """Among them are sides that are at their limits already."""
    rng = np.random.default_rng(3)
    shapes = [(48, 80), (80, 48), (48, 81), (30, 81), (48, 48), (10, 200)]
    for shape in (*shapes, *rng.integers(12, 220, (count, 2))):
        yield rng.integers(0, 256, (*shape, 3), np.uint8)


def by_torchvision(x):
    transforms = pytest.importorskip("torchvision.transforms", exc_type=ImportError)
    return np.asarray(transforms.Resize(48, max_size=80)(Image.fromarray(x)))


def as_torchvision(x):
    lengths = [48 * n // min(x.shape[:2]) for n in x.shape[:2]]
    if max(lengths) > 80:
        lengths = [80 * n // max(lengths) for n in lengths]
    return np.asarray(Image.fromarray(x).resize(lengths[::-1], Image.BILINEAR))


@pytest.mark.parametrize("library", [by_torchvision, as_torchvision])
@needs("pillow", "13")
def test_torchvisions_max_size(library):
    prepare = resamp.Recipe("48x48", fit="outside", max_side=80, like="torchvision")
    for x in pictures(300):
        np.testing.assert_array_equal(prepare(x), library(x))


def by_detr(x):
    processor = pytest.importorskip("transformers").DetrImageProcessorPil(
        size={"shortest_edge": 48, "longest_edge": 80}, pad_size={"height": 96, "width": 96}
    )
    return processor(Image.fromarray(x))["pixel_values"][0]


def as_detr(x):
    short, long = sorted(x.shape[:2])
    exact = 80 * short / long if long / short * 48 > 80 else 48
    lengths = [round(exact) if n == short else int(exact * n / short) for n in x.shape[:2]]
    lengths = x.shape[:2] if round(exact) == short else lengths
    resized = np.float32(Image.fromarray(x).resize(lengths[::-1], Image.BILINEAR))
    padding = [(0, max(96 - n, 0)) for n in lengths]
    return np.pad((resized / 255 - MEAN) / STD, [*padding, (0, 0)]).transpose(2, 0, 1)


@pytest.mark.parametrize("library", [by_detr, as_detr])
@needs("pillow", "13")
def test_detrs_longest_edge_and_padding(library):
    sizing = {"fit": "outside", "max_side": 80, "extent": "96x96", "anchor": "top-left"}
    values = {"fill": "mean", "mean": MEAN, "std": STD, "to_layout": "CYX"}
    prepare = resamp.Recipe("48x48", like="transformers", **sizing, **values)
    for x in pictures(300):
        np.testing.assert_allclose(prepare(x), library(x), rtol=0, atol=1e-6)


def by_ultralytics(x, may_enlarge, is_centred):
    augment = pytest.importorskip("ultralytics.data.augment")
    return augment.LetterBox(128, auto=True, scaleup=may_enlarge, center=is_centred)(image=x)


def as_ultralytics(x, may_enlarge, is_centred):
    import cv2

    ratio = min(128 / max(x.shape[:2]), np.inf if may_enlarge else 1)
    lengths = [round(n * ratio) for n in x.shape[:2]]
    margins = [(before := -n % 32 // 2 * is_centred, -n % 32 - before) for n in lengths]
    return np.pad(cv2.resize(x, lengths[::-1]), [*margins, (0, 0)], constant_values=114)


@pytest.mark.parametrize("library", [by_ultralytics, as_ultralytics])
@pytest.mark.parametrize(("may_enlarge", "anchor"), [(True, "center"), (False, "top-left")])
def test_ultralytics_stride(library, may_enlarge, anchor):
    """OpenCV's 8-bit weights leave it a level off."""
    framing = {"multiple": 32, "anchor": anchor, "shrink_only": not may_enlarge}
    prepare = resamp.Recipe("128x128", fit="inside", like="ultralytics", **framing)
    for x in pictures(100):
        expected = library(x, may_enlarge, anchor == "center")
        np.testing.assert_allclose(np.int16(prepare(x)), expected, rtol=0, atol=1)
