"""The compiled load and store stages, against the same steps in float64 NumPy."""

import itertools

import numpy as np
import pytest

import resamp
from accuracy import NUMBERS, noise, pick, relaid, tiles
from resamp import Image, ResampError

pytestmark = pytest.mark.filterwarnings("ignore:.*saturate")

TURN = np.array([[0.93, 0.31, -2.2], [-0.31, 0.93, 7.6]])
JOBS = {
    "shrink": lambda image, **k: image.resize(scale="0.43x0.61", **k),
    "enlarge": lambda image, **k: image.resize(scale="1.7x1.3", **k),
    "rows": lambda image, **k: image.resize("y=11", **k),
    "turn": lambda image, **k: image.warp(matrix=TURN, **k),
    "widened": lambda image, **k: image.warp(matrix=TURN * 1.9, antialias=True, **k),
}
# The type, the samples, and what they mean.
KINDS = [
    ("u1", 4, "alpha"),
    ("u1", 3, "light"),
    ("u1", 3, "nodata"),
    ("u2", 2, "alpha light nodata"),
    ("i2", 1, "nodata slope"),
    ("f4", 4, "alpha light"),
    ("f8", 1, "light nodata"),
    ("u1", 9, "alpha"),
]


def to_light(x):
    return np.where(x <= 0.04045, x / 12.92, ((np.maximum(x, 0) + 0.055) / 1.055) ** 2.4)


def from_light(x):
    return np.where(x <= 0.0031308, x * 12.92, 1.055 * np.maximum(x, 0) ** (1 / 2.4) - 0.055)


def rounded(exact, dtype):
    """In Python's integers, which hold every limit."""
    dtype = np.dtype(dtype)
    if dtype.kind not in "iu":
        return exact.astype(dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = (
        exact.tolist() if exact.dtype.kind in "iu" else np.nan_to_num(np.float64(exact)).tolist()
    )
    return np.array([min(max(round(value), low), high) for value in values], dtype)


def by_hand(x, meanings, white, plain):
    """The unrounded result and its valid weight. ``plain`` filters float64 pixels."""
    values, colours = x.astype(float), slice(-1 if "alpha" in meanings else None)
    valid = (x != 7) | ("nodata" not in meanings)
    if "alpha" in meanings:
        valid = np.broadcast_to(valid[..., colours].any(-1, keepdims=True), x.shape)
    if "light" in meanings:
        values[..., colours] = to_light(values[..., colours] / white)
    if "alpha" in meanings:
        values[..., colours] *= values[..., -1:] / white
    values, weight = plain(values * valid), plain(valid * 1.0)
    weight = weight if "nodata" in meanings else np.ones_like(weight)
    values = values / np.maximum(weight, 0.1)
    if "alpha" in meanings:
        values[..., colours] /= np.maximum(values[..., -1:] / white, 1e-9)
    if "light" in meanings:
        values[..., colours] = from_light(values[..., colours]) * white
    return values * 0.5 - 100 if "slope" in meanings else values, weight


@pytest.mark.parametrize(("dtype", "samples", "meanings"), KINDS, ids=str)
@pytest.mark.parametrize(
    ("job", "mode"),
    [
        ("shrink", "lanczos"),
        ("enlarge", "linear"),
        ("rows", "cubic"),
        ("turn", "linear"),
        ("turn", "bspline"),
        ("widened", "cubic"),
    ],
)
def test_random_pictures_agree_with_numpy(rng, dtype, samples, meanings, job, mode):
    white = 1.0 if dtype[0] == "f" else np.iinfo(dtype).max
    metadata = {"alpha": "straight"} if "alpha" in meanings else {}
    metadata |= {"nodata": 7} if "nodata" in meanings else {}
    metadata |= {"scaling": (0.5, -100)} if "slope" in meanings else {}
    options = {
        "linear_light": "light" in meanings,
        "dtype": "float32" if "slope" in meanings else None,
    }

    def plain(values):
        return JOBS[job](Image(values, "YXC"), mode=mode).to_numpy()

    for width in (3, rng.integers(20, 90), 1500):
        x = (rng.uniform(0.1, 1, (rng.integers(9, 25), width, samples)) * white).astype(dtype)
        if "nodata" in meanings:
            x[rng.random(x.shape[: 2 if "alpha" in meanings else 3]) < 0.2] = 7
        exact, weight = by_hand(x, meanings, white, plain)
        image = JOBS[job](Image(relaid(rng, x), "YXS", None, metadata), mode=mode, **options)
        result = image.to_numpy()

        if "nodata" in meanings:
            is_missing = (
                result[..., :1] == 7 if "alpha" in meanings else result == image.metadata["nodata"]
            )
            is_clear = np.abs(weight - 0.5) > 1e-4
            assert (is_missing == (weight < 0.5))[is_clear].all()
        # What is nearly transparent divides the rounding errors by its alpha.
        counts = (weight > 0.5001) & (
            exact[..., -1:] > 0.05 * white if "alpha" in meanings else True
        )
        if result.dtype.kind != "f":
            exact, counts = exact.clip(0, white), counts & (np.abs(exact - 7) > 0.6)
        bound = (1e-11 if dtype == "f8" else 3e-5) * white + 0.5 * (result.dtype.kind != "f")
        error = np.abs(result - exact)
        if (dtype, meanings) == ("f4", "alpha light"):
            # The accuracy table bounds the filter's sums. In what is dark and faint, undoing both
            # stages multiplies their error by up to 12.92 / alpha.
            summed = np.abs(to_light(result.astype(float)) - to_light(exact)) * exact[..., -1:]
            error[..., :-1], bound = summed[..., :-1], 1e-5
        assert error[counts].max(initial=0) <= bound
        for region in tiles(result.shape, [8, max(width // 2, 1), 3]):
            assert image[region].tobytes() == result[region].tobytes()


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_a_volume_with_holes_agrees_with_numpy(rng, mode):
    x = rng.uniform(1, 2, (11, 14, 37)).astype("f4")
    valid = rng.random(x.shape) < 0.7
    matrix = np.eye(4)[:3] + rng.uniform(-0.1, 0.1, (3, 4))
    for job in (
        lambda i: i.resize(scale=0.7, mode=mode),
        lambda i: i.warp(matrix=matrix, mode=mode),
    ):
        total, weight = (job(Image(each * 1.0, "ZYX")).to_numpy() for each in (x * valid, valid))
        result = job(Image(np.where(valid, x, np.nan), "ZYX", None, {"nodata": np.nan})).to_numpy()
        assert np.array_equal(np.isnan(result), weight < 0.5)
        np.testing.assert_allclose(
            result[weight > 0.5], total[weight > 0.5] / weight[weight > 0.5], 2e-5
        )


@pytest.mark.parametrize("job", ["shrink", "turn"])
@pytest.mark.parametrize("options", [{"linear_light": True}, {"nodata": 3}, {"dtype": "int8"}])
def test_a_filter_that_mixes_has_its_stages_inside(kernels, rng, job, options):
    image = Image(noise(rng, (30, 40, 4), "u1"), "YXS", None, {"alpha": "straight"})
    JOBS[job](image, mode="linear", **options).to_numpy()
    wanted = {"staged.load_pass", "staged.store_pass"} if job == "shrink" else {"sample.general"}
    assert wanted <= kernels.names() and "convert.rows" not in kernels.names()


@pytest.mark.parametrize("source", NUMBERS, ids=str)
def test_every_change_of_type_rounds_once_and_saturates(rng, source):
    x = np.concatenate([noise(rng, 50, source), np.arange(9).astype(source)])
    if source.kind not in "iu":
        # The last lies just above a tie of float16, but on it once it is a float32.
        edges = [np.nan, np.inf, -np.inf, 0.5, 1.5, -2.5, 3e9, -1e19, 2e19, 1 + 2**-11 + 2**-40]
        with np.errstate(over="ignore"):
            x = np.concatenate([x, np.array(edges).astype(source)])
    for target in resamp.CHOICES["dtype"]:
        with np.errstate(over="ignore"):
            expected = rounded(x, target)
        for part in (slice(None), slice(-5, None)):  # in vectors, and singly
            result = Image(x[None, part], "YX").convert(dtype=target).to_numpy()[0]
            np.testing.assert_array_equal(result, expected[part], f"to {target}", strict=True)


@pytest.mark.parametrize("dtype", ["u1", "i2", "u2", "i4", "f4"])
def test_windows_agree_with_numpy(rng, dtype):
    x = rng.integers(0, 256, (5, 7, 41)).astype(dtype) * np.dtype(dtype).type(
        1 + (dtype != "u1") * 9
    )
    for target, scaling in itertools.product(["uint8", "int16", "float32"], [(1, 0), (2, -1024)]):
        for low, span in [(rng.integers(-900, 90) * 2, 400), rng.uniform(1, 900, 2)]:
            image = Image(relaid(rng, x), "ZYX", None, {"scaling": scaling})
            result = image.clip(low, low + span, rescale=True, dtype=target).to_numpy()
            share = ((x * float(scaling[0]) + scaling[1] - low) / span).clip(0, 1)
            ends = (0, 1) if target == "float32" else (np.iinfo(target).min, np.iinfo(target).max)
            error = np.abs(result - (ends[0] + share * (ends[1] - ends[0]))).max()
            assert error <= (1e-7 if target == "float32" else 0.5 + 1e-9)


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
@pytest.mark.parametrize("axes", ["YXS", "SYX"])
def test_colours_agree_with_numpy(rng, dtype, axes):
    white = 1.0 if dtype == "f4" else np.iinfo(dtype).max
    x = (rng.random((6, 45, 4)) * white).astype(dtype)
    cover, inks = x[..., 3:] / white, white - x.astype(float)
    flat = x[..., :3] * cover + white / 5 * (1 - cover)
    given = np.moveaxis(x, 2, axes.index("S")).copy()
    for metadata, exact in [
        ({"alpha": "straight"}, flat),
        ({"color": "cmyk"}, inks[..., :3] * inks[..., 3:] / white),
    ]:
        image = Image(given, axes, None, metadata)
        rgb = np.moveaxis(image.convert(color="rgb", fill=white / 5).to_numpy(), axes.index("S"), 2)
        gray = image.convert(color="gray", fill=white / 5).to_numpy()
        bound = 1e-5 * white + 0.5 * (dtype != "f4")
        assert np.abs(rgb - exact).max() <= bound
        assert np.abs(gray - rgb @ [0.299, 0.587, 0.114]).max() <= bound + 2e-3 * (dtype == "u1")


@pytest.mark.parametrize("gamma", [None, 0.5])
def test_light_beyond_white_and_below_black_comes_back(gamma):
    values = np.float32([-3, -1e-3, 0, 1e-30, 0.04, 0.5, 1, 1.02, 1.5, 2.5, 3e4, np.inf, np.nan])
    image = Image(values[:, None].repeat(40, 1), "YX", None, {"gamma": gamma} if gamma else {})
    result = image.resize("x=33", linear_light=True).to_numpy()
    np.testing.assert_allclose(result, image.to_numpy()[:, :33], rtol=1e-5, atol=3e-6)


@pytest.mark.parametrize("dtype", ["i2", "f4", "f8"])
@pytest.mark.parametrize("axes", ["YXS", "CYX", "ZYX"])
def test_own_mean_and_std_are_numpys(rng, dtype, axes):
    shape = [3 if letter in "SC" else pick(rng, [1, 150, 211]) for letter in axes]
    x = (rng.normal(1000, 2, shape) + np.arange(shape[0])[:, None, None]).astype(dtype)
    if dtype != "i2":
        x.flat[::5] = np.nan
    over = tuple(k for k, letter in enumerate(axes) if letter not in "SC")
    mean, std = (find(x.astype(float), over, keepdims=True) for find in (np.nanmean, np.nanstd))
    result = Image(relaid(rng, x), axes).convert(mean="auto", std="auto", dtype="float64")
    np.testing.assert_allclose(result.to_numpy(), (x - mean) / std, atol=1e-6)


@pytest.mark.parametrize("job", ["turn", "widened"])
def test_a_warps_edge_is_missing_only_beyond_half_of_its_weight(job):
    ones = np.ones((30, 40), "f4")
    inside = JOBS[job](Image(ones, "YX")).to_numpy()
    result = JOBS[job](Image(ones * 9, "YX", None, {"nodata": -1})).to_numpy()
    assert ((inside > 0.5) & (inside < 0.99)).any()
    np.testing.assert_allclose(result, np.where(inside < 0.5, -1, 9), rtol=1e-5)


@pytest.mark.parametrize("job", [JOBS["shrink"], JOBS["turn"]])
def test_any_nan_is_missing_among_labels(job):
    labels = np.where(np.indices((30, 40)).sum(0) % 5 < 2, -np.nan, 3).astype("f4")
    result, expected = (
        job(Image(each, "YX", None, {"nodata": -1}), mode="label").to_numpy()
        for each in (labels, np.nan_to_num(labels, nan=-1))
    )
    assert np.array_equal(result == 3, expected == 3)


def test_complex_numbers_do_not_lose_a_part():
    with pytest.raises(ResampError, match="complex64"):
        Image(np.ones((2, 2), "c8"), "YX").convert(dtype="float32").to_numpy()
