"""Each fast path is taken for the property that it serves, and agrees with the general path."""

import numpy as np
import pytest

import oracle
import resamp
from accuracy import TUNED, assert_accurate, noise
from random_jobs import picture_or_volume, random_resize
from resamp.core.spec import resize_spec
from resamp.plans import clip, columns
from resamp.plans.resize import ResizePlan
from resamp.plans.variants import variants_for

FLOOR = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


def data(shape, dtype):
    return noise(np.random.default_rng(0), shape, dtype)


@pytest.mark.parametrize("attributes", [FLOOR, {}])
def test_repeat_fires_for_3_times_2_and_not_for_3_times_2_1(kernels, attributes):
    x = np.float32([1, 2, 3])
    for scale, is_repeat in ((2, True), (2.1, False)):
        kernels.forget()
        result = resamp.resize(x, scales=[scale], **attributes)
        np.testing.assert_array_equal(result, oracle.resize(x, scales=[scale], **attributes))
        assert len(result) == 6
        assert ("nearest.repeated" in kernels.names()) == is_repeat


def test_a_whole_scale_whose_table_is_shifted_is_no_repeat(kernels):
    for attributes, is_repeat in (({}, True), ({"nearest_mode": "floor"}, False)):
        kernels.forget()
        kernels.launch(np.float32([1, 2, 3]), scales=[2], **attributes)
        [name] = kernels.names()
        assert name.startswith("nearest.")
        assert (name == "nearest.repeated") == is_repeat


@pytest.mark.parametrize("dtype", TUNED, ids=str)
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize(
    ("scale", "way"), [(2, "repeated"), (3, "repeated"), (1.7, "shuffled"), (0.03, "pixels")]
)
def test_ways_of_nearest(kernels, width, dtype, channels, scale, way):
    x, attributes = data((5, 131, channels), dtype), {"scales": [2, scale], "axes": [0, 1]}
    kernels.launch(x, **attributes)
    way = "pixels" if (width, way) == ("generic", "shuffled") else way
    assert kernels.names() == {f"nearest.{way}"}
    if kernels.can_run():
        expected = oracle.resize(x, **attributes)
        np.testing.assert_array_equal(resamp.resize(x, **attributes), expected)


@pytest.mark.parametrize("dtype", TUNED, ids=str)
@pytest.mark.parametrize(
    ("shape", "scales", "antialias", "ways"),  # for 128, 256 and 512 bits
    [
        ((2, 40, 333), [1, 1.5, 1.5], 0, "gathered permuted permuted"),
        ((40, 333, 3), [2, 2.3, 1], 0, "transposed permuted transposed"),
        ((6, 20, 333), [1.5, 1.5, 1.5], 0, "gathered permuted permuted"),
        ((90, 333, 3), [0.2, 0.2, 1], 1, "transposed transposed transposed"),
        ((90, 333, 4), [0.2, 0.2, 1], 1, "pixelwise transposed transposed"),
        ((20, 90, 333), [0.2, 0.2, 0.2], 1, "gathered transposed transposed"),
        ((2, 90, 999), [1, 0.05, 0.05], 0, "gathered gathered gathered"),
    ],
)
def test_ways_across_have_the_general_ways_bits(
    kernels, width, monkeypatch, dtype, shape, scales, antialias, ways
):
    x, attributes = data(shape, dtype), {"scales": scales, "mode": "cubic", "antialias": antialias}
    kernels.launch(x, **attributes)
    way = ways.split()[["generic", "avx2", "avx512"].index(width)]
    assert f"across.{way}" in kernels.names()
    if not kernels.can_run():
        return
    fast = resamp.resize(x, **attributes)

    def pixelwise(taps, row, direct_type, all_finite):
        return columns.listed(columns.sparse(taps), row, "pixelwise", direct_type, False, 0)

    kernels.forget()
    monkeypatch.setattr(columns, "choose", pixelwise)
    assert resamp.resize(x, **attributes).tobytes() == fast.tobytes()
    assert "across.pixelwise" in kernels.names()


@pytest.mark.parametrize(
    ("mode", "rows", "is_whole"),
    [("linear", 37, True), ("cubic", 100, True), ("cubic", 101, False)],
)
@pytest.mark.parametrize("length", [9, 150])
def test_bytes_are_summed_as_integers_when_their_weights_allow(
    kernels, width, mode, rows, is_whole, length
):
    x = data((300, length, 3), "uint8")
    attributes = {"sizes": [rows, length - 2, 3], "mode": mode, "antialias": 1}
    kernels.launch(x, **attributes)
    assert ("blend_bytes.rows" in kernels.names()) == (is_whole and width != "generic")
    if kernels.can_run():
        result = resamp.resize(x, **attributes)
        assert_accurate(result, oracle.resize(np.float64(x), **attributes), x)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(("planes", "is_folded"), [(33, True), (2, False)])
def test_many_small_planes_are_folded_into_rows(kernels, width, mode, planes, is_folded):
    x, attributes = data((planes, 7, 6), "float32"), {"sizes": [5, 7], "axes": [1, 2], "mode": mode}
    assert ResizePlan(x.shape, x.dtype, resize_spec(**attributes)).method.roles.folded == is_folded
    if kernels.can_run():
        result = resamp.resize(x, **attributes)
        assert_accurate(result, oracle.resize(np.float64(x), **attributes), x)


def test_fortran_order_is_resized_where_it_lies(monkeypatch):
    x, attributes = (
        np.asfortranarray(data((20, 30, 40), "int16")),
        {"scales": [2, 0.5, 1.5], "mode": "linear"},
    )
    monkeypatch.setattr(ResizePlan, "run", None)  # the path that would copy
    result = resamp.resize(x, **attributes)
    assert result.flags.f_contiguous
    assert_accurate(result, oracle.resize(np.float64(x), **attributes), x)


@pytest.mark.parametrize("dtype", TUNED, ids=str)
@pytest.mark.parametrize(("mode", "way"), [("linear", "pairs"), ("cubic", "quads")])
@pytest.mark.parametrize("rank", [2, 3])
def test_contiguous_x_is_sampled_in_runs(kernels, dtype, mode, way, rank):
    x = data((1, 2, *[11] * rank), dtype)
    grid = np.float32(np.random.default_rng(1).uniform(-1.1, 1.1, (1, *[13] * rank, rank)))
    fast = resamp.grid_sample(x, grid, mode)
    assert f"sample.{way}" in kernels.names()
    kernels.forget()
    assert resamp.grid_sample(np.asfortranarray(x), grid, mode).tobytes() == fast.tobytes()
    assert f"sample.{way}" not in kernels.names()


@pytest.mark.parametrize("misaligned_by", [0, 4, 1])
def test_a_large_out_is_clipped_past_the_cache(monkeypatch, misaligned_by):
    streamed, launch = [], clip._launch
    monkeypatch.setattr(clip, "_launch", lambda *job: streamed.append(job[-1]) or launch(*job))
    x = data((5_000_003,), "float32")
    out = np.empty(x.nbytes + misaligned_by, np.uint8)[misaligned_by:].view(np.float32)
    assert resamp.clip(x, -5, 5, out=out).tobytes() == resamp.clip(x, -5, 5).tobytes()
    assert streamed == [True, False]


def test_new_sizes_need_no_kernel_beyond_the_warmed_set(kernels):
    rng = np.random.default_rng(7)
    for _ in range(150):
        x, attributes = random_resize(rng, picture_or_volume, TUNED)
        resamp.resize(x, **attributes)
        if x.ndim == 3:
            grid = rng.uniform(-1, 1, (1, 5, 5, 2)).astype(rng.choice(["f4", "f8"]))
            resamp.grid_sample(x[None], grid, rng.choice(["nearest", "linear", "cubic", "label"]))
    assert set(kernels) <= set(variants_for())
