"""Area, Lanczos and the spline, and a mode for one axis."""

import numpy as np
import pytest
from PIL import Image

import oracle
import resamp
from accuracy import NUMBERS, assert_accurate, noise, pick, tiles
from random_jobs import any_rank, picture_or_volume, random_attributes
from resamp.core import filters, taps
from resamp.core.regions import whole
from resamp.core.spec import resize_spec
from resamp.plans import resize as plans
from resamp.plans.planner import ResizePlanner

NEW = ["area", "lanczos", "bspline"]
TYPES = [dtype for dtype in NUMBERS if dtype.name in ("uint8", "int16", "float32", "float64")]


def in_tiles(x, spec, rng):
    plan = plans.plan_resize(x.shape, x.dtype, spec)
    out = np.empty(plan.out_shape, x.dtype)
    for tile in tiles(out.shape, [rng.integers(n // 3, n + 1) + 1 for n in out.shape]):
        plan.run(x[plan.source_region(tile)], tile, out[tile])
    return out


@pytest.mark.parametrize("mode", NEW)
@pytest.mark.parametrize("shapes", [any_rank, picture_or_volume])
def test_random_jobs_are_accurate_and_keep_their_bits_in_tiles(mode, shapes):
    rng = np.random.default_rng(len(mode))
    for _ in range(12):
        shape, axes = shapes(rng)
        x = noise(rng, shape, pick(rng, TYPES))
        attributes = random_attributes(rng, shape, axes) | {"mode": mode}
        result = resamp.resize(x, **attributes)
        assert_accurate(result, oracle.resize(x.astype(np.float64), **attributes), x)
        np.testing.assert_array_equal(in_tiles(x, resize_spec(**attributes), rng), result)


@pytest.mark.parametrize("mode", NEW)
def test_weights_are_made_in_compiled_code_and_agree_with_numpy(monkeypatch, mode):
    x, spec = (
        noise(np.random.default_rng(0), (37, 53), "f8"),
        resize_spec(mode=mode, sizes=[61, 20]),
    )
    with monkeypatch.context() as patch:
        patch.delattr(taps, "unnormalised_taps")
        compiled = resamp.resize(x, mode=mode, sizes=[61, 20])
    monkeypatch.setitem(filters.FILTERS, mode, filters.FILTERS[mode]._replace(is_compiled=False))
    monkeypatch.setattr(plans, "bind_resizer", plans.Resizer)
    monkeypatch.setattr(plans, "_bind_planner", ResizePlanner)
    tabulated = plans.plan_resize(x.shape, x.dtype, spec).run(x, whole((61, 20)))
    np.testing.assert_allclose(compiled, tabulated, rtol=0, atol=1e-12)


@pytest.mark.parametrize("sizes", [(20, 31), (33, 60), (7, 9), (96, 119)])
def test_area_is_opencvs_when_shrinking_and_ignores_antialias(sizes):
    cv2 = pytest.importorskip("cv2")
    x = np.random.default_rng(1).random((99, 120), np.float32)
    result = resamp.resize(x, sizes=sizes, mode="area")
    theirs = cv2.resize(x, sizes[::-1], interpolation=cv2.INTER_AREA)
    np.testing.assert_allclose(result, theirs, rtol=0, atol=1e-5)
    np.testing.assert_array_equal(resamp.resize(x, sizes=sizes, mode="area", antialias=1), result)


@pytest.mark.parametrize("sizes", [(20, 31), (150, 60), (170, 200)])
def test_lanczos_is_pillows(sizes):
    x = np.random.default_rng(2).random((99, 120), np.float32)
    result = resamp.resize(x, sizes=sizes, mode="lanczos", antialias=1, exclude_outside=1)
    theirs = Image.fromarray(x).resize(sizes[::-1], Image.Resampling.LANCZOS)
    np.testing.assert_allclose(result, theirs, rtol=0, atol=1e-5)


def test_bspline_is_scipys():
    ndimage = pytest.importorskip("scipy.ndimage")
    x, sizes = np.random.default_rng(3).random((11, 40, 29), np.float32), (25, 31, 30)
    theirs = ndimage.zoom(x, np.divide(sizes, x.shape), order=3, mode="nearest", grid_mode=True)
    np.testing.assert_allclose(resamp.resize(x, sizes=sizes, mode="bspline"), theirs, atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_splines_cut_holds_where_every_lost_weight_adds_up(dtype):
    signs = (-1.0) ** np.floor(np.abs(np.arange(60) - 29.5))
    x = np.einsum("i,j,k", signs, signs, signs).astype(dtype)
    attributes = {"sizes": [1, 1, 1], "mode": "bspline"}
    assert_accurate(resamp.resize(x, **attributes), oracle.resize(x.astype("f8"), **attributes), x)


@pytest.mark.parametrize("mode", ["lanczos", "bspline"])
def test_a_whole_position_reads_one_input(mode):
    x = np.float32([1, 2, np.nan, 4, 5])
    result = resamp.resize(x, sizes=[9], mode=mode, coordinate_transformation_mode="align_corners")
    np.testing.assert_array_equal(result[::2], x)


def test_each_axis_may_have_its_own_mode():
    rng = np.random.default_rng(4)
    for _ in range(40):
        x = noise(rng, rng.integers(2, [9, 30, 70]), pick(rng, TYPES))
        modes = {
            axis: pick(rng, ["nearest", "nearest", "linear", "cubic", *NEW]) for axis in range(3)
        }
        sizes, exact = rng.integers(2, [14, 40, 90]).tolist(), x.astype(np.float64)
        filters_any = set(modes.values()) != {"nearest"}
        for axis, mode in modes.items():
            own = {"mode": mode, "antialias": mode != "nearest"}
            exact = oracle.resize(exact, sizes=[sizes[axis]], axes=[axis], **own)
        spec = resize_spec(sizes=sizes, axis_modes=modes, antialias=filters_any)
        result = plans.plan_resize(x.shape, x.dtype, spec).run(x, whole(sizes))
        assert_accurate(result, exact, x)
        np.testing.assert_array_equal(in_tiles(x, spec, rng), result)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_labels_may_take_the_nearest_on_one_axis(axis):
    x, sizes = np.random.default_rng(5).integers(0, 4, (9, 20, 40), np.uint8), [14, 13, 61]
    spec = resize_spec(sizes=sizes, axis_modes=dict.fromkeys(range(3), "label") | {axis: "nearest"})
    picked = resamp.resize(x, sizes=[sizes[axis]], axes=[axis])
    result = plans.plan_resize(x.shape, x.dtype, spec).run(x, whole(sizes))
    np.testing.assert_array_equal(result, resamp.resize(picked, sizes=sizes, mode="label"))
    with pytest.raises(resamp.ResampError, match="cannot be mixed with cubic"):
        resize_spec(sizes=sizes, axis_modes={0: "label", 1: "cubic"})
