import io
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image as Picture

import resamp
from resamp.core import bindings
from resamp.plans import resize_grid
from resamp.steps import resize

PHOTO = Path(__file__).resolve().parents[2] / "examples" / "photo.jpg"
NORMALISED = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225), "to_layout": "CYX"}
CLASSIFIER = {"size": (40, 40), "fit": "outside", "extent": (32, 32), "like": "torchvision"}
CLASSIFIER |= NORMALISED
SHORT = [
    CLASSIFIER,
    CLASSIFIER | {"color": "rgb", "mode": "cubic", "like": "transformers", "to_layout": "QCYX"},
    CLASSIFIER | {"like": None, "dtype": "float16"},
    CLASSIFIER | {"like": "torch", "antialias": True, "to_layout": "XYC"},
    {"size": "48x48", "fit": "inside", "extent": "48x48", "like": "ultralytics"},
    {"size": "48x48", "fit": "inside", "extent": "64x40", "fill": 9, "std": 2},
    {"size": "30x", "mode": "lanczos", "like": "pillow"},
    {"size": "x30", "mode": "nearest", "to_layout": "CYX"},
    {"size": "x=20", "mode": "area"},
    {"scale": 1.5, "mode": "bspline,y=nearest", "round": "ceil", "dtype": "float32"},
    {"extent": "32x32", **NORMALISED},
    {"to_layout": "QYXC"},
]
GENERAL = [
    CLASSIFIER | {"color": "gray", "mean": 0.5, "std": 0.5},
    CLASSIFIER | {"mean": "auto", "std": "auto"},
    CLASSIFIER | {"nodata": 7},
    {"size": "20x20", "linear_light": True},
    {"size": "20x20", "roi": "0.1,0.1,0.5,1.2", "antialias": False},
    {"size": "20x20", "crop": "c=1"},
    {"size": "20x20", "like": "nnunet"},
    {"set_spacing": 1, "spacing": 0.7},
    {"size": "31x17", "mode": "label"},
    {"bin": 1},
]


def pictures(seed, count=12, samples=(3,), dtype="uint8"):
    rng = np.random.default_rng(seed)
    shapes = [(40, 40), (1, 9), (9, 1), (32, 32), (40, 57), *rng.integers(8, 150, (count, 2))]
    return [rng.integers(0, 256, (*shape, *samples)).astype(dtype) for shape in shapes]


def assert_same(ours, expected):
    assert (ours.dtype, ours.shape) == (expected.dtype, expected.shape)
    assert ours.tobytes() == expected.tobytes() or (ours.dtype == bool and (ours == expected).all())


def by_image(x, **steps):
    return resamp.Image(x, "YXS"[: x.ndim]).resize(**steps).to_numpy()


@pytest.fixture
def jobs(monkeypatch):
    """Grows by one each time that a resize's sizes are bound to a kind of image."""
    bindings.clear()
    made, rule = [], resize.SizeRule
    monkeypatch.setattr(resize, "SizeRule", lambda *a: made.append(1) or rule(*a))
    return made


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
@pytest.mark.parametrize("steps", SHORT, ids=str)
def test_a_recipe_is_bound_once_and_gives_an_images_bits(steps, dtype, jobs):
    prepare, inputs = resamp.Recipe(**steps), pictures(0, dtype=dtype)
    inputs += [inputs[-1][::-1, ::2], np.asfortranarray(inputs[-2]), inputs[-3][..., ::-1]]
    results = [prepare(x) for x in inputs]
    assert len(jobs) == ("size" in steps or "scale" in steps)
    for x, y in zip(inputs, results, strict=True):
        assert_same(y, by_image(x, **steps))
        assert y.flags.c_contiguous and y.flags.writeable and not np.shares_memory(x, y)


@pytest.mark.parametrize("steps", [SHORT[0], SHORT[4]], ids=str)
def test_a_window_on_a_stretch_is_planned_in_compiled_code(steps, monkeypatch):
    monkeypatch.setattr(resize_grid, "axis_maps", None)
    for x in pictures(5)[5:9]:
        assert_same(resamp.Recipe(**steps)(x), by_image(x, **steps))


@pytest.mark.parametrize("steps", GENERAL, ids=str)
def test_any_other_steps_give_an_images_bits(steps):
    prepare = resamp.Recipe(**steps)
    for x in pictures(1, 2):
        assert_same(y := prepare(x), by_image(x, **steps))
        assert y.flags.writeable and not np.shares_memory(x, y)


@pytest.mark.parametrize("more", [{}, {"color": "rgb"}, {"to_layout": "CYX", "mean": 0.5}], ids=str)
def test_one_recipe_takes_any_channels_and_types(more):
    steps = {"size": "20x20", "fit": "inside", "extent": "20x20", "fill": 1, **more}
    prepare = resamp.Recipe(**steps)
    for samples in [(), (1,), (3,), (4,)]:
        for dtype in ["uint8", "bool", ">u2", "int16", "float64"]:
            for x in pictures(2, 1, samples, dtype):
                assert_same(prepare(x), by_image(x, **steps))


def test_a_crop_for_each_call_takes_the_place_of_the_recipes_own(jobs):
    x, prepare = pictures(3)[4], resamp.Recipe(**CLASSIFIER, crop="x=2:-2")
    results = [prepare(x, crop) for crop in ["20x10+5+7", {"x": (5, 25), "y": (7, 17)}]]
    own = prepare(x)
    assert len(jobs) == 1
    assert_same(own, by_image(x[:, 2:-2], **CLASSIFIER))
    for y in [*results, prepare(resamp.Image(x, "YXS"), crop="x=5:25,y=7:17")]:
        assert_same(y, by_image(x[7:17, 5:25], **CLASSIFIER))


def test_a_result_is_never_the_input():
    x = pictures(4)[0]
    for given in (x, resamp.Image(x, "YXS")):
        for steps in ({"size": "40x40"}, {"crop": "y=1:"}, {"color": "rgb"}):
            assert not np.shares_memory(resamp.Recipe(**steps)(given), x)


def test_every_form_of_a_picture_gives_the_same():
    prepare, picture = resamp.Recipe(**CLASSIFIER), Picture.open(PHOTO)
    expected, content = by_image(np.asarray(picture), **CLASSIFIER), PHOTO.read_bytes()
    for given in (picture, PHOTO, str(PHOTO), content, io.BytesIO(content), resamp.open(PHOTO)):
        assert_same(prepare(given), expected)
    torch = pytest.importorskip("torch")
    planes = torch.tensor(np.asarray(picture)).permute(2, 0, 1).contiguous()
    assert_same(prepare(planes.permute(1, 2, 0)), expected)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGBA", "CMYK", "I;16", "F"])
@pytest.mark.parametrize("steps", [{"color": "rgb"}, {}, {"mode": "label"}], ids=str)
def test_a_pillow_image_means_what_its_file_does(mode, steps):
    picture = Picture.fromarray(pictures(5, samples=(4,))[4])
    picture = picture.convert("L" if mode == "I;16" else mode).convert(mode)
    picture.save(file := io.BytesIO(), "PNG" if mode in ("1", "P") else "TIFF")
    expected = resamp.open(file.getvalue()).resize("21x15", **steps).to_numpy()
    prepare = resamp.Recipe("21x15", **steps)
    assert_same(prepare(picture), expected)
    assert_same(prepare(file.getvalue()), expected)


def test_one_bit_pixels_count_as_0_and_1():
    bits = pictures(5, samples=())[4] > 99
    assert_same(resamp.Recipe(mean=0.5)(Picture.fromarray(bits)), bits - np.float32(0.5))


def test_it_pickles_small_and_keeps_its_own_keywords():
    size, x = [40, 40], pictures(6)[-1]
    prepare = resamp.Recipe(**CLASSIFIER | {"size": size}, threads=1)
    size[0], expected = 5, prepare(x)
    pickled = pickle.dumps(prepare)
    assert len(pickled) < 400
    assert_same(pickle.loads(pickled)(x), expected)
    assert_same(eval(repr(prepare))(x), expected)


def test_threads_share_it():
    prepare, inputs = resamp.Recipe(**CLASSIFIER), pictures(7, 200)
    with ThreadPoolExecutor(4) as pool:
        for x, y in zip(inputs, pool.map(prepare, inputs), strict=True):
            assert_same(y, by_image(x, **CLASSIFIER))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_forked_child_uses_it_after_its_parents_threads_have():
    prepare = resamp.Recipe("900x900", like="pillow", threads=2)
    x = np.asarray(Picture.open(PHOTO))
    expected = prepare(x)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_same(prepare(x), expected), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ({}, "how large"),
        ({"size": "224"}, "names no side"),
        ({"size": "9x9", "std": 0}, "above 0"),
        ({"size": "9x9", "mean": (1, 2), "std": (1, 2, 3)}, "`mean` has 2 numbers"),
        ({"size": "9x9", "mean": (1, 2), "color": "rgb"}, "`mean` has 2 numbers"),
        ({"size": "9x9", "like": "keras"}, "torchvision"),
        ({"size": "9x9", "threads": 0}, "threads"),
    ],
    ids=str,
)
def test_bad_keywords_are_refused_when_it_is_made(steps, message):
    with pytest.raises(resamp.ResampError, match=message):
        resamp.Recipe(**steps)


@pytest.mark.parametrize(
    ("shape", "crop", "message"),
    [
        ((3, 50, 60), None, "put the channels last"),
        ((2, 50, 60, 3), None, "H×W or H×W×C"),
        ((0, 60, 3), None, "H×W or H×W×C"),
        ((50, 60), None, "color='rgb'"),
        ((50, 60, 3), "30x30+40+0", "leaves the input"),
        ((50, 60, 3), (20, 10, 5, 7), "WxH\\+X\\+Y"),
        ((50, 60, 3), np.array([20, 10, 5, 7]), "WxH\\+X\\+Y"),
    ],
)
def test_bad_pictures_are_refused(shape, crop, message):
    with pytest.raises(resamp.ResampError, match=message):
        resamp.Recipe(**CLASSIFIER)(np.zeros(shape, np.uint8), crop)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_normalising_has_the_bits_of_plain_division(dtype):
    white = np.iinfo(dtype).max
    x = np.arange(white + 1, dtype=dtype).reshape(4, -1, 1).repeat(3, axis=2)
    rng = np.random.default_rng(8)
    for k in range(-30, 31):
        mean, std = np.float32(rng.uniform(0, 1, 3)), np.float32(rng.uniform(1, 2, 3) * 10.0**k)
        std[0] = np.nextafter(np.float32(2.0**k), 0)  # the hardest for a reciprocal
        ours = resamp.Recipe(mean=mean.tolist(), std=std.tolist())(x)
        assert_same(ours, (x / np.float32(white) - mean) / std)
