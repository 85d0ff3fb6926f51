"""Flips, limits on a size, multiples, anchors, fills and BGR, beside a few lines of NumPy."""

import math
import pickle
from fractions import Fraction

import nibabel
import numpy as np
import onnx
import pytest

import oracle
import resamp
from accuracy import NUMBERS, assert_accurate, noise, pick, relaid, tiles
from presets import libraries
from resamp import Geometry, Image

ANCHORS = resamp.CHOICES["anchor"]


def anchored(x, height, width, anchor, fill):
    """A window on the picture, cut from a canvas of the fill."""
    shares = (
        0 if "top" in anchor else 2 if "bottom" in anchor else 1,
        0 if "left" in anchor else 2 if "right" in anchor else 1,
    )
    canvas = np.empty((3 * max(height, len(x)), 3 * max(width, x.shape[1]), *x.shape[2:]), x.dtype)
    corner, canvas[...] = [n // 3 for n in canvas.shape[:2]], fill
    canvas[corner[0] : corner[0] + len(x), corner[1] : corner[1] + x.shape[1]] = x
    sides = zip(corner, x.shape, (height, width), shares, strict=False)
    top, left = (c + int((n - m) * share / 2) for c, n, m, share in sides)
    return canvas[top : top + height, left : left + width]


def random_framing(rng):
    """A picture, the steps, and their result in float64."""
    shape = (*rng.integers(6, 70, 2).tolist(), *pick(rng, [(), (3,), (3,), (5,)]))
    x = noise(rng, shape, pick(rng, ["uint8", "uint8", "uint16", "float32"]))
    y, steps = np.float64(x), {"mode": pick(rng, ["nearest", "linear", "cubic"])}
    if rng.random() < 0.4:
        steps["crop"], y = "y=2:,x=1:-2", y[2:, 1:-2]
    if flip := pick(rng, ["", "x", "y", "x,y"]):
        steps["flip"], y = flip, np.flip(y, [k for k, axis in enumerate("yx") if axis in flip])
    if shape[2:] == (3,) and rng.random() < 0.5:
        steps["color"], y = "bgr", y[..., ::-1]
    box, fit = rng.integers(10, 90, 2).tolist(), pick(rng, ["inside", "outside"])
    steps |= {"size": box[::-1], "fit": fit}
    ratio = (min if fit == "inside" else max)(map(Fraction, box, y.shape))
    if rng.random() < 0.5:
        steps["shrink_only"], ratio = True, min(ratio, 1)
    if fit == "outside" and rng.random() < 0.7:
        steps["max_side"] = int(rng.integers(30, 100))
        ratio = min(ratio, Fraction(steps["max_side"], max(y.shape[:2])))
    given = {"mode": steps["mode"], "antialias": int(steps["mode"] != "nearest"), "axes": [0, 1]}
    lengths = [math.floor(n * ratio + Fraction(1, 2)) for n in y.shape[:2]]
    # A scale's length is cut where a fit's is rounded, so the border is made longer.
    padded = np.pad(y, [(0, 9), (0, 9), (0, 0)][: y.ndim], "edge")
    y = oracle.resize(padded, scales=[Fraction(ratio)] * 2, **given)[: lengths[0], : lengths[1]]
    channels = shape[2] if shape[2:] else 1
    fill = pick(rng, [7, tuple(rng.integers(0, 200, channels).tolist()), "mean"])
    white, mean = np.iinfo(x.dtype).max if x.dtype.kind == "u" else 1, rng.random(channels).round(2)
    if fill == "mean" or rng.random() < 0.3:
        steps |= {"mean": tuple(mean.tolist()), "std": 0.25}
    if rng.random() < 0.5:
        steps["multiple"] = stride = int(pick(rng, [8, 32]))
        lengths = [-(-n // stride) * stride for n in lengths]
    else:
        lengths = rng.integers(3, 90, 2).tolist()
        steps["extent"] = lengths[::-1]
    steps |= {"anchor": pick(rng, ANCHORS), "fill": fill}
    y = anchored(y, *lengths, steps["anchor"], mean * white if fill == "mean" else fill)
    return x, steps, (y / white - mean) / 0.25 if "mean" in steps else y


def assert_close(result, exact, x, steps):
    if "mean" in steps:
        white = np.iinfo(x.dtype).max if x.dtype.kind == "u" else 1
        slack = 4e-5 * max(np.abs(np.float64(x)).max(), 200) / white + 1e-6
        np.testing.assert_allclose(result, exact, rtol=0, atol=slack, err_msg=str(steps))
    else:
        assert_accurate(result, exact, np.append(x, x.dtype.type(200)))


@pytest.mark.parametrize("seed", range(8))
def test_random_framings(seed, tmp_path):
    rng = np.random.default_rng(seed)
    for _ in range(12):
        x, steps, exact = random_framing(rng)
        image = Image(relaid(rng, x), "YXS"[: x.ndim]).resize(**steps)
        assert_close(result := image.to_numpy(), exact, x, steps)
        assert resamp.Recipe(**steps)(relaid(rng, x)).tobytes() == result.tobytes()
        for region in tiles(image.shape, [n // 2 + 1 for n in image.shape]):
            assert pickle.loads(pickle.dumps(image))[region].tobytes() == result[region].tobytes()
        image.to_onnx(path := tmp_path / "model.onnx")
        assert_close(resamp.run(path, x)["output"], exact, x, steps)


@pytest.mark.parametrize("like", [None, "torchvision", "transformers", "ultralytics"])
@pytest.mark.parametrize(
    "steps",
    [
        {"size": "40x40", "fit": "outside", "max_side": 67, "multiple": 16, "anchor": "top-left"},
        {"size": "64x64", "fit": "inside", "shrink_only": True, "multiple": 32, "flip": "x"},
        {"size": "50x", "shrink_only": True, "extent": "60x60", "anchor": "bottom-right"},
    ],
    ids=str,
)
def test_a_recipes_model_frames_any_size(steps, like, tmp_path, rng):
    values = {"color": "bgr", "fill": "mean", "mean": (0.4, 0.5, 0.6), "std": 1, "like": like}
    prepare = resamp.Recipe(**steps, **values)
    prepare.to_onnx(path := tmp_path / "recipe.onnx")
    session = libraries.session(onnx.load(path))
    for shape in [(64, 64), (40, 67), (40, 68), (9, 300), *rng.integers(10, 200, (12, 2))]:
        x = noise(rng, (*shape, 3), "uint8")
        np.testing.assert_allclose(session.run(None, {"input": x})[0], prepare(x), 0, 1.01 / 255)


@pytest.mark.parametrize(
    "dtype", [*NUMBERS[:4], "bool", "float64", "complex128", "U3", "O"], ids=str
)
def test_a_flip_is_numpys(dtype, rng):
    for axes in ("YX", "YXS", "SYX", "TZYX", "QTCYXS", "XYZ"):
        shape = [pick(rng, [1, 3, 4]) if a in "SQTC" else pick(rng, [1, 5, 37, 70]) for a in axes]
        x = rng.integers(0, 99, shape).astype(dtype)
        flip = [a for a in axes if a in "XYZ" and rng.random() < 0.6] or ["X"]
        given = x if x.dtype.kind in "UO" else relaid(rng, x)
        result = Image(given, axes).convert(flip=flip).to_numpy()
        np.testing.assert_array_equal(result, np.flip(x, [*map(axes.index, flip)]))


def test_each_voxel_keeps_its_place_in_the_world(shell, rng):
    affine = np.vstack([rng.normal(0, 2, (3, 4)), [0, 0, 0, 1]])
    affine[:3, :3] = np.linalg.qr(affine[:3, :3]).Q * [1, 2, 3]
    shell.nifti("in.nii", x := np.arange(1, 211, dtype="int16").reshape(5, 6, 7), affine)
    shell("convert in.nii out.nii --flip x,z --multiple 4 --anchor bottom-right")
    result = nibabel.load("out.nii")
    values = np.asarray(result.dataobj)
    assert values.shape == (8, 8, 8) and not values[0].any() and values[-1, -1, -1] == x[0, -1, 0]
    for index in np.argwhere(values):
        source = np.argwhere(values[tuple(index)] == x.T)[0]
        np.testing.assert_allclose(result.affine @ [*index, 1], affine @ [*source, 1], atol=1e-4)


def test_shrink_only_without_a_fit(rng):
    image = Image(noise(rng, (30, 80), "uint8"), "YX")
    assert image.resize("50x50", shrink_only=True).shape == (30, 50)
    assert image.resize("40x", shrink_only=True).shape == (15, 40)
    assert image.resize("x31", shrink_only=True).to_numpy().tobytes() == image.data.tobytes()


def test_a_single_slice_stays_one_under_a_multiple():
    assert Image(np.ones((1, 5, 9)), "ZYX").convert(multiple=4).shape == (1, 8, 12)
    assert Image(np.ones((3, 5, 9)), "ZYX").convert(multiple="4x2").shape == (3, 6, 12)


def test_the_mean_as_a_fill_is_zero_and_counts_in_no_statistics(rng):
    x = noise(rng, (20, 30, 3), "uint8")
    result = resamp.Recipe(extent="10x24", fill="mean", mean="auto", std="auto")(x)
    kept = np.float64(x[:, 10:20])
    assert not result[:2].any() and not result[22:].any()
    np.testing.assert_allclose(result[2:22], (kept - kept.mean((0, 1))) / kept.std((0, 1)), 0, 1e-5)


@pytest.mark.parametrize("color", ["rgb", "bgr"])
@pytest.mark.parametrize("colours", [1, 3])
def test_alpha_lies_over_a_colour(color, colours, rng, tmp_path):
    x, fill = noise(rng, (9, 40, colours + 1), "uint8"), np.array([250, 10, 99])
    image = Image(x, "YXS", None, {"alpha": "straight"}).convert(color=color, fill=fill)
    cover, shown = x[..., -1:] / 255, x[..., :-1][..., :: -1 if color == "bgr" else 1]
    image.to_onnx(path := tmp_path / "model.onnx")
    for result in (image.to_numpy(), resamp.run(path, x)["output"]):
        assert np.abs(result - (shown * cover + fill * (1 - cover))).max() < 0.501


def test_a_colour_pads_a_picture_with_alpha_opaquely():
    image = Image(np.zeros((1, 1, 4), "uint8"), "YXS", None, {"alpha": "straight"})
    assert image.convert(extent="3x1", fill="1,2,3").to_numpy()[0, 0].tolist() == [1, 2, 3, 255]
    assert image.convert(extent="3x1", fill="1,2,3,4").to_numpy()[0, 0].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("seed", range(6))
def test_a_fill_for_each_channel_in_a_warp_is_that_of_each_alone(seed):
    rng = np.random.default_rng(seed)
    for _ in range(8):
        axes, count = pick(rng, ["YXS", "YXS", "CYX", "ZYXS"]), pick(rng, [2, 3, 3, 5])
        axis = max(axes.find("S"), 0)
        shape = [count if a in "CS" else int(rng.integers(3, 30)) for a in axes]
        x, fill = noise(rng, shape, "uint8"), rng.integers(1, 40, count).tolist()
        metadata, given = pick(
            rng,
            [
                *[({}, {})] * 3,
                ({}, {"dtype": "float32"}),
                ({"nodata": 200}, {}),
                ({"scaling": (0.5, -3)}, {"dtype": "int16"}),
            ],
        )
        modes = ["nearest", "linear", "cubic", "bspline", *["label"] * (axes == "CYX")]
        given |= {"mode": pick(rng, modes)}
        if rng.random() < 0.25:
            method, given = "resize", given | {"size": "19x21", "roi": "-0.2,0,1,1.3"}
            given["roi"] = "0,-0.2,0,1,1,1.3" if "Z" in axes else given["roi"]
        else:
            method, given = "warp", given | {"rotate": 25}
        image = getattr(Image(relaid(rng, x), axes, None, metadata), method)(**given, fill=fill)
        result = image.to_numpy()
        for k in range(count):
            one = Image(x.take([k], axis), axes, None, metadata)
            expected = getattr(one, method)(**given, fill=fill[k]).to_numpy()
            np.testing.assert_array_equal(result.take([k], axis), expected, str((axes, given)))
        for region in tiles(image.shape, [n // 2 + 1 for n in image.shape]):
            np.testing.assert_array_equal(image[region], result[region])


@pytest.mark.parametrize("given", [{}, {"linear_light": True}, {"mode": "label"}], ids=str)
def test_a_colour_fills_a_warp_of_whole_pixels(given, rng):
    image = Image(noise(rng, (9, 9, 4), "uint8"), "YXS", None, {"alpha": "straight"})
    result = image.warp(matrix=[[1, 0, 5], [0, 1, 0]], fill=(200, 100, 50), **given).to_numpy()
    assert (result[:, 4:] == (200, 100, 50, 255)).all()


def test_a_flip_keeps_a_palette_and_a_geometry(tmp_path):
    palette = np.uint8([[0, 0, 0], [9, 9, 9], [200, 0, 0]])
    codes = np.uint8([[0, 1, 2, 2]])
    resamp.write(tmp_path / "in.png", Image(codes, "YX", None, {"palette": palette}))
    resamp.open(tmp_path / "in.png").convert(flip="x").write(tmp_path / "out.png")
    flipped = resamp.open(tmp_path / "out.png").convert(color="index").to_numpy()
    np.testing.assert_array_equal(flipped, codes[:, ::-1])
    placed = Image(codes, "YX", Geometry(np.diag([2.0, 1, 1, 1]))).convert(flip="x")
    assert placed.geometry.affine[0].tolist() == [-2, 0, 0, 6]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--flip c", "each axis"),
        ("--flip z", "names z"),
        ("--size 9x9 --max-side 20", "--fit outside"),
        ("--scale 2 --shrink-only", "--size"),
        ("--size 9x9 --anchor top", "--extent or --multiple"),
        ("--extent 9x9 --multiple 4", "conflict"),
        ("--multiple 0", "above 0"),
        ("--extent 900x9 --fill 1,2", "2 numbers, but the image has 3 channels"),
        ("--color gray --fill 1,2,3", "3 numbers, but the image has 1 channel"),
        ("--extent 900x9 --fill 1,2,300", "cannot hold"),
        ("--extent 900x9 --fill mean", "needs --mean"),
        ("--upright", "does not say"),
        ("--size 9x9 --margin 2", "--crop-to"),
    ],
)
def test_refusals(shell, flags, words):
    shell.samples("photo.png")
    shell.refuses(f"resize photo.png out.npy {flags}", words)
