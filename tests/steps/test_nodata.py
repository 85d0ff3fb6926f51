"""Missing samples get no weight, and stay missing."""

import pickle
import warnings

import numpy as np
import pytest
import tifffile

import resamp
from resamp import Geometry, Image, ResampError, ResampWarning

pytestmark = pytest.mark.filterwarnings("error")

TURN = np.array([[0.9, 0.5, 0.1], [-0.5, 0.9, 0.0]])
PLACED = [(33550, 12, 3, (30.0, 30.0, 0.0)), (33922, 12, 6, (0, 0, 0, 5e5, 5e6, 0))]
LARGER = Image(np.zeros((30, 33), "u1"), "YX", Geometry(np.diag([0.8, 0.9, 1, 1])))
JOBS = {
    "shrink": lambda image, **k: image.resize((9, 7), **k),
    "halve": lambda image, **k: image.resize(scale=0.5, **k),
    "enlarge": lambda image, **k: image.resize((41, 37), **k),
    "region": lambda image, **k: image.resize((30, 30), roi=(-0.2, 0.1, 0.7, 1.2), **k),
    "turn": lambda image, **k: image.warp(theta=TURN, **k),
    "border": lambda image, **k: image.warp(theta=TURN, padding="border", **k),
    "reference": lambda image, **k: image.warp(reference=LARGER, **k),
}
TYPES = [("u1", 255), ("u2", 0), ("i2", -9999), ("i8", 2**63 - 1), ("f4", np.nan), ("f4", -3.4e38)]


def placed(values, **metadata):
    return Image(values, "YX", Geometry(np.eye(4)), metadata)


def missing(image):
    values, value = image.to_numpy(), image.metadata["nodata"]
    return np.isnan(values) if value != value else values == values.dtype.type(value)


def geotiff(name, values, nodata=None, *more, **keywords):
    tags = [*PLACED, *more] + [(42113, 2, 0, str(nodata))] * (nodata is not None)
    tifffile.imwrite(name, values, extratags=tags, metadata=None, **keywords)


@pytest.mark.parametrize("mode", ["linear", "cubic", "nearest"])
@pytest.mark.parametrize(("dtype", "nodata"), TYPES)
@pytest.mark.parametrize("job", JOBS)
def test_what_is_valid_is_renormalised(rng, job, dtype, nodata, mode):
    values, valid = rng.integers(80, 120, (18, 20)).astype(dtype), rng.random((18, 20)) < 0.7
    total, weight = (
        JOBS[job](placed(each * 1.0), mode=mode).to_numpy() for each in (values * valid, valid)
    )
    values[~valid] = nodata
    result = JOBS[job](placed(values, nodata=nodata), mode=mode)
    holes = missing(result)
    assert result.dtype == dtype and holes.any() | (job == "shrink") and not holes.all()
    assert np.array_equal(holes, weight < 0.5 - 1e-9)
    bound = 2e-3 + 0.5 * (dtype != "f4")
    assert np.abs(result.to_numpy()[~holes] - total[~holes] / weight[~holes]).max() <= bound


@pytest.mark.parametrize(("dtype", "nodata"), [("u1", 0), ("u1", 2), ("i8", -1), ("f4", np.nan)])
@pytest.mark.parametrize("job", JOBS)
def test_a_hole_has_no_vote_among_labels(rng, job, dtype, nodata):
    values = rng.choice([1, 3, 4, nodata, nodata], (18, 20)).astype(dtype)
    weights = np.array([JOBS[job](placed((values == n) * 1.0)).to_numpy() for n in (1, 3, 4)])
    winners = np.array([1, 3, 4])[weights.round(6).argmax(0)]
    result = JOBS[job](placed(values, nodata=nodata), mode="label").to_numpy()
    np.testing.assert_array_equal(result, np.where(weights.sum(0) < 0.5 - 1e-9, nodata, winners))


@pytest.mark.parametrize("mode", ["linear", "label"])
@pytest.mark.parametrize("job", ["halve", "region", "turn"])
def test_any_part_has_the_bits_of_the_whole(rng, job, mode):
    values = rng.integers(1, 9, (60, 64)).astype("f4")
    values[5:11, 9:30] = -1
    result = JOBS[job](placed(values, nodata=-1), mode=mode)
    rows = [result[k : k + 3] for k in range(0, len(result), 3)]
    assert np.array_equal(np.vstack(rows), result.to_numpy())
    assert np.array_equal(pickle.loads(pickle.dumps(result.data)), result.to_numpy())


def test_the_flag_names_it_or_turns_it_off(shell):
    depth = np.full((8, 8), 2000, "u2")
    depth[:3, :5] = 0
    resamp.write("depth.png", depth)
    assert "warning" not in shell("resize depth.png a.png --scale 0.5 --nodata 0").stderr
    assert set(resamp.read("a.png").data.flat) == {0, 2000}
    shell("resize depth.png a.tif --scale 1 --nodata 0")
    assert resamp.open("a.tif").metadata["nodata"] == 0
    assert "no-data" in shell("resize a.tif b.png --scale 0.5").stderr
    mixed = resamp.open("a.tif").resize(scale=0.5, nodata="none")
    assert np.array_equal(mixed, resamp.open("depth.png").resize(scale=0.5))
    shell.refuses("resize depth.png c.png --scale 2 --nodata -1", "--nodata -1", "uint16")
    shell.refuses("clip depth.png c.png --min 2 --nodata hole", "--nodata", "not a number")


@pytest.mark.parametrize("dtype", ["i2", "f4"])
def test_a_valid_result_is_never_the_no_data_value(dtype):
    result = placed(np.array([[-1, 1]] * 2, dtype), nodata=0).resize((1, 1)).to_numpy()
    assert result != 0 and abs(result) <= (1 if dtype == "i2" else 1e-30)


@pytest.mark.parametrize("mode", ["nearest", "linear", "label", "clip"])
@pytest.mark.parametrize(
    ("nodata", "dtype", "expected", "valid"),
    [
        (np.nan, "int16", -32768, 0),
        (np.nan, "uint8", 255, 0),
        (-9999, "uint8", 0, 1),
        (-9999, "float32", -9999, 0),
        (-1.7e308, "float32", np.finfo("f4").min, 0),
    ],
)
def test_another_type_keeps_holes_apart(shell, mode, nodata, dtype, expected, valid):
    geotiff("in.tif", np.array([[nodata, 0, 7]] * 2, float), nodata)
    job = "clip --min -5" if mode == "clip" else f"resize --scale 1 --mode {mode}"
    assert "warning" not in shell(f"{job} in.tif out.tif --dtype {dtype}").stderr
    result = resamp.read("out.tif")
    assert result.metadata["nodata"] == expected
    assert result.data[0].tolist() == [expected, valid, 7]


@pytest.mark.parametrize("mode", ["nearest", "linear", "label"])
def test_a_given_fill_is_what_lies_outside(mode):
    values = np.full((8, 8), 50, "i2")
    values[:4] = -9
    result = placed(values, nodata=-9).warp(reference=LARGER, fill=7, mode=mode).to_numpy()
    assert (result[0, 0], result[6, 3], result[-1, -1]) == (-9, 50, 7)


def test_clip_skips_holes():
    image = placed(np.array([[-9999, 10, 20, 30, 40]], "i2"), nodata=-9999)
    assert image.clip(15, 35).to_numpy().tolist() == [[-9999, 15, 20, 30, 35]]
    stretched = image.clip(percentile=(0, 100), rescale=True, dtype="uint8")
    assert stretched.to_numpy().tolist() == [[0, 1, 85, 170, 255]]
    assert stretched.metadata["nodata"] == 0
    assert image.clip(max=30, nodata=30).to_numpy().tolist() == [[-9999, 10, 20, 30, 29]]
    with pytest.raises(ResampError, match="no-data"):
        placed(np.zeros((2, 2), "u1"), nodata=0).clip(percentile=(1, 99)).to_numpy()


def test_beside_alpha_a_pixel_is_missing_as_a_whole():
    pixels = np.tile(np.array([200, 0, 40, 255], "u1"), (4, 4, 1))
    pixels[:, 0] = 0
    image = Image(pixels, "YXS", None, {"color": "rgb", "alpha": "straight", "nodata": 0})
    assert image.resize((2, 2)).to_numpy()[0, 0].tolist() == [200, 1, 40, 255]
    assert image.resize((8, 8)).to_numpy()[0, 0].tolist() == [0, 0, 0, 0]
    assert image.resize((2, 2), mode="label").to_numpy()[0, 0].tolist() == [200, 0, 40, 255]


def test_a_pyramid_does_not_mix_holes(shell):
    values = np.full((32, 32), 500, "i2")
    values[:7, :13] = -9999
    tifffile.imwrite("in.tif", values, extratags=[(42113, 2, 0, "-9999")])
    shell("resize in.tif out.ome.tif --scale 1 --levels 3")
    assert set(tifffile.imread("out.ome.tif", level=2).flat) == {-9999, 500}


def test_an_array_takes_a_no_data_value():
    x = np.array([[4, 0, 0, 0, 8, 8]], ">u2")
    spec = {"sizes": [1, 3], "mode": "linear"}
    assert resamp.resize(x, nodata=0, **spec).tolist() == [[4, 0, 8]]
    out = np.empty((1, 3), "u2")
    assert resamp.resize(x, nodata=8, out=out, **spec) is out and out.tolist() == [[2, 0, 8]]


@pytest.mark.parametrize("dtype", ["u1", "u2", "i2", "f4"])
@pytest.mark.parametrize("shape", [(32, 32), (32, 32, 3), (3, 32, 32)])
def test_a_mask_page_keeps_its_holes_out(shell, dtype, shape):
    valid = np.tri(32, dtype=bool)
    spread = np.broadcast_to(valid[..., None] if shape[-1] == 3 else valid, shape)
    layout = {"photometric": "rgb", "planarconfig": 1 + (shape[0] == 3)} if 3 in shape else {}
    geotiff("in.tif", np.where(spread, 100, 7).astype(dtype), tile=(16, 16), **layout)
    tifffile.imwrite("in.tif", valid, append=True, subfiletype=4, photometric="mask", metadata=None)
    assert "warning" not in shell("resize in.tif out.tif --scale 0.5").stderr
    result = resamp.read("out.tif")
    if dtype[0] == "u":
        *colours, alpha = np.moveaxis(result.data, result.axes.index("S"), 0)
        values, holes = colours[0], alpha == 0
    else:
        values, holes = result.data, missing(result)
    assert holes.any() and np.allclose(values[~holes], 100)
    with pytest.warns(ResampWarning, match="both percentiles are 100"):
        resamp.open("in.tif").clip(percentile=(0, 100), rescale=True).to_numpy()
    opened = resamp.open("in.tif")
    assert np.array_equal(opened[..., 1:2], opened.to_numpy()[..., 1:2], equal_nan=True)


def scales(*bands):
    items = "".join(
        f'<Item name="{role.upper()}" sample="{band}" role="{role}">{number}</Item>'
        for band, pair in enumerate(bands)
        for role, number in zip(("scale", "offset"), pair, strict=True)
    )
    return 42112, 2, 0, f'<GDALMetadata><Item name="AREA">north</Item>{items}</GDALMetadata>'


def test_a_bands_scale_and_offset_are_a_slope(shell):
    geotiff("in.tif", np.array([[-9999, 0, 1000, 3000]], "i2"), -9999, scales((0.01, 5)))
    assert "warning" not in shell("clip in.tif a.tif --min 10 --max 20").stderr
    kept = resamp.read("a.tif")
    assert kept.scaling == (0.01, 5) and "north" in kept.metadata["gdal"]
    assert kept.data.tolist() == [[-9999, 500, 1000, 1500]]
    shell("resize in.tif b.tif --scale 1 --dtype float32")
    shell("resize in.tif b.ome.tif --scale 1")
    for real in map(resamp.read, ("b.tif", "b.ome.tif")):
        assert real.scaling == (1, 0) and real.data[0, 1:].tolist() == [5, 15, 35]
        assert float(real.data[0, 0]) == real.metadata["nodata"]


def test_unlike_scales_are_carried_and_named(shell):
    bands = np.ones((2, 4, 4), "i2")
    geotiff("in.tif", bands, None, scales((0.5, 0), (2, 0)), planarconfig="separate")
    assert "warning" not in shell("resize in.tif a.tif --scale 2").stderr
    shell.refuses("clip a.tif b.tif --min 0", "differ in scale", ".npy")
    shell("convert a.tif a.npy")
    shell("clip a.npy b.npy --min 0")


@pytest.mark.parametrize(
    "job",
    [
        lambda image: image.resize(scale=2, dtype="uint8"),
        lambda image: image.resize(scale=2, dtype="uint8", mode="nearest"),
        lambda image: image.warp(theta=np.eye(3)[:2], dtype="uint8"),
        lambda image: image.clip(min=0, dtype="uint8"),
    ],
)
@pytest.mark.parametrize(("columns", "told"), [(0, False), (1, False), (6, True)])
def test_saturation_is_told_above_one_in_a_hundred(job, columns, told):
    values = np.tile(np.array([0, 255], "u2"), (4, 100))
    values[:, :columns] = 4000
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = job(Image(values, "YX"))
        assert result.to_numpy().dtype == result.to_numpy().dtype == np.uint8
    assert ["saturate" in str(each.message) for each in caught] == [True] * told


@pytest.mark.parametrize(
    ("metadata", "fill"), [({}, -1), ({}, np.nan), ({}, 300), ({"scaling": (2, 100)}, None)]
)
def test_a_fill_that_the_type_cannot_hold_is_refused(metadata, fill):
    image = placed(np.ones((4, 4), "u1"), **metadata)
    with pytest.raises(resamp.ResampError, match=r"cannot hold the fill.*float32"):
        image.warp(reference=LARGER, fill=fill)
    wide = image.warp(reference=LARGER, fill=fill, dtype="float32")
    np.testing.assert_equal(wide[-1, -1], fill or 0)


def test_a_narrower_type_does_not_change_pillows_passes(rng):
    image = Image(rng.integers(0, 256, (37, 41)).astype("u1"), "YX")
    job = {"size": (20, 17), "like": "pillow", "mode": "cubic"}
    with pytest.warns(ResampWarning, match="saturate"):
        narrow = image.resize(**job, dtype="int8").to_numpy()
    assert np.array_equal(narrow, image.resize(**job).to_numpy().clip(max=127))


def test_identifys_flags_mix_holes_as_the_libraries_do(rng):
    values = rng.integers(0, 9, (24, 24)).astype("u1") * 30
    result = placed(values).resize(scale=0.5)
    assert resamp.identify(placed(values, nodata=0), result)[0].flags[-2:] == ["--nodata", "none"]
