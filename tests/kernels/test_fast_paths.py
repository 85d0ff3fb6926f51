"""Each fast path is taken for the property that it serves, and agrees with the general path."""

from fractions import Fraction

import numpy as np
import pytest
from PIL import Image as Picture

import oracle
import resamp
from accuracy import TUNED, assert_accurate, noise
from random_jobs import picture_or_volume, random_resize
from resamp.core import taps
from resamp.core.regions import split, whole
from resamp.core.spec import resize_spec
from resamp.kernels.compiler import cpu
from resamp.plans import clip, planner
from resamp.plans.resize import ResizePlan, plan_resize
from resamp.plans.variants import variants_for
from resamp.presets.resolve import resolve_spec

FLOOR = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
STRETCHING_MODES = [name for name in resamp.CHOICES["coord"] if "crop" not in name]


def data(shape, dtype):
    return noise(np.random.default_rng(0), shape, dtype)


@pytest.mark.parametrize("attributes", [FLOOR, {}, {"nearest_mode": "floor"}])
@pytest.mark.parametrize("scale", [2, 2.1])
def test_3_times_2_and_3_times_2_1_have_one_length_and_their_own_picks(attributes, scale):
    x = np.float32([1, 2, 3])
    result = resamp.resize(x, scales=[scale], **attributes)
    np.testing.assert_array_equal(result, oracle.resize(x, scales=[scale], **attributes))
    assert len(result) == 6


@pytest.mark.parametrize("dtype", TUNED, ids=str)
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize(
    ("scale", "way"), [(2, "by_shuffle"), (3, "by_shuffle"), (1.7, "by_shuffle"), (0.03, "pixels")]
)
def test_ways_of_nearest(kernels, width, dtype, channels, scale, way):
    x, attributes = data((5, 131, channels), dtype), {"scales": [2, scale], "axes": [0, 1]}
    kernels.launch(x, **attributes)
    if width == "generic" and channels * dtype.itemsize > 8:  # over half a vector
        way = "pixels"
    assert kernels.names() == {f"nearest.{way}"}
    if kernels.can_run():
        expected = oracle.resize(x, **attributes)
        np.testing.assert_array_equal(resamp.resize(x, **attributes), expected)


@pytest.mark.parametrize("dtype", TUNED, ids=str)
@pytest.mark.parametrize(
    ("shape", "scales", "antialias", "ways"),  # for 128, 256 and 512 bits
    [
        ((2, 40, 333), [1, 1.5, 1.5], 0, "by_permute by_permute by_permute"),
        ((40, 333, 3), [2, 2.3, 1], 0, "by_permute by_permute by_transpose"),
        ((6, 20, 333), [1.5, 1.5, 1.5], 0, "by_permute by_permute by_permute"),
        ((90, 333, 3), [0.2, 0.2, 1], 1, "by_transpose by_transpose by_transpose"),
        ((90, 333, 4), [0.2, 0.2, 1], 1, "pixelwise by_transpose by_transpose"),
        ((20, 90, 333), [0.2, 0.2, 0.2], 1, "by_gather by_transpose by_transpose"),
        ((2, 90, 999), [1, 0.05, 0.05], 0, "by_gather by_gather by_gather"),
    ],
)
def test_ways_across_are_accurate_and_keep_their_bits_in_tiles(
    kernels, width, dtype, shape, scales, antialias, ways
):
    x, attributes = data(shape, dtype), {"scales": scales, "mode": "cubic", "antialias": antialias}
    kernels.launch(x, **attributes)
    way = ways.split()[["generic", "avx2", "avx512"].index(width)]
    assert f"across.{way}" in kernels.names()
    if not kernels.can_run():
        return
    fast = resamp.resize(x, **attributes)

    kernels.forget()
    tiles = plan_resize(x.shape, x.dtype, resize_spec(**attributes))
    for region in split(whole(fast.shape), [max(1, n // 2) for n in fast.shape]):
        assert tiles.run(x, region).tobytes() == fast[region].tobytes()
    assert_accurate(fast, oracle.resize(np.float64(x), **attributes), x)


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
    assert ("blend_bytes.rows" in kernels.names()) == is_whole
    if kernels.can_run():
        result = resamp.resize(x, **attributes)
        assert_accurate(result, oracle.resize(np.float64(x), **attributes), x)


@pytest.mark.parametrize(("planes", "way"), [(33, "by_shuffle"), (2, "pixels")])
def test_many_small_planes_are_folded_into_rows(kernels, width, planes, way):
    x, attributes = data((planes, 7, 3), "float32"), {"sizes": [9, 5], "axes": [1, 2]}
    result = resamp.resize(x, **attributes)
    assert kernels.names() == {f"nearest.{way}"}
    if kernels.can_run():
        np.testing.assert_array_equal(result, oracle.resize(x, **attributes))


@pytest.mark.parametrize(("length", "is_short"), [(5, True), (17, True), (300, False)])
def test_short_rows_have_the_bits_of_long_ones(kernels, width, length, is_short):
    x, attributes = data((9, 300), "float32"), {"sizes": [20], "axes": [0], "mode": "linear"}
    x[4, 2] = np.nan
    result = resamp.resize(x[:, :length].copy(), **attributes)
    if kernels.can_run():
        assert_accurate(result, oracle.resize(np.float64(x[:, :length]), **attributes), x[:4])
    kernels.forget()
    resamp.resize(x[:, :length].astype("float16"), sizes=[20, length + 1], mode="linear")
    assert ("blend.short_rows" in kernels.names()) == is_short


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    "given",
    [
        {"scales": [2, 2]},
        {"scales": [3, 3]},  # some outputs lie on an input, and must not take its neighbour's NaN
        {"scales": [1.7, 2.3], "coordinate_transformation_mode": "align_corners"},
        {
            "sizes": [77, 900],
            "roi": [1, 0, 0, 1],
            "coordinate_transformation_mode": "tf_crop_and_resize",
        },
    ],
)
def test_small_planes_take_one_pass_with_the_bits_of_large_ones(kernels, width, channels, given):
    x, attributes = data((3, 30, 400, channels), "float32"), given | {"axes": [1, 2]}
    x[:, ::7, ::5], x[:, 3::7, 2::5] = np.nan, np.inf
    large = resamp.resize(x, mode="linear", **attributes)
    assert "small_planes.main_loop" not in kernels.names()
    kernels.forget()
    tiles = plan_resize(x.shape, x.dtype, resize_spec(mode="linear", **attributes))
    for region in split(whole(large.shape), [3, 50, 37, channels]):
        small = tiles.run(x, region)
        assert not kernels.can_run() or small.tobytes() == large[region].tobytes()
    assert ("small_planes.main_loop" in kernels.names()) == (width != "generic")


@pytest.mark.parametrize("like", [None, "opencv", "torch"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic", "label"])
def test_sizes_are_planned_without_python_and_agree_with_the_general_plan(monkeypatch, like, mode):
    rng = np.random.default_rng(5)
    photo = noise(rng, (90, 90, 3), rng.choice(["uint8", "float32"]))
    for _ in range(40):
        x = photo[: rng.integers(1, 90), : rng.integers(1, 90)]
        given = {
            "sizes": rng.integers(2, 99, 2).tolist(),
            "axes": [0, 1],
            "mode": mode,
            "like": like,
        }
        if like is None:
            given["coordinate_transformation_mode"] = str(rng.choice(STRETCHING_MODES))
            given["nearest_mode"] = str(rng.choice(resamp.CHOICES["nearest_mode"]))
        given["antialias"] = int(rng.integers(2)) if mode != "nearest" else None
        plan = plan_resize(x.shape, x.dtype, resolve_spec(**given))
        expected = plan.run(x, whole(plan.out_shape))
        with monkeypatch.context() as patch:
            patch.setattr(planner.ResizePlanner, "describe", None)
            assert resamp.resize(x, **given).tobytes() == expected.tobytes(), (x.shape, given)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_pillows_bytes_are_transposed_straight_from_the_input(kernels, width, channels):
    x = data((70, 900, channels), "uint8")
    given = {"sizes": [33, 170], "axes": [0, 1], "mode": "linear", "like": "pillow"}
    kernels.launch(x, **given)
    if width != "generic":
        assert ("across.by_transpose", "uint8", "fixed32", channels) in kernels
    if kernels.can_run():
        planes = [Picture.fromarray(x[..., k]).resize((170, 33), 2) for k in range(channels)]
        np.testing.assert_array_equal(resamp.resize(x, **given), np.dstack(planes))
        tiles = plan_resize(x.shape, x.dtype, resolve_spec(**given))
        for region in split(whole(tiles.out_shape), (20, 1, channels)):  # some read under 16 bytes
            np.testing.assert_array_equal(tiles.run(x, region), np.dstack(planes)[region])


@pytest.mark.parametrize("like", [None, "opencv", "torch", "pillow"])
def test_compiled_taps_are_those_of_numpy(monkeypatch, like):
    rng = np.random.default_rng(6)
    for _ in range(60):
        x, mode = (
            noise(rng, rng.integers(5, 200), "uint8"),
            str(rng.choice(["nearest", "linear", "cubic"])),
        )
        x = x if like == "pillow" else np.float64(x)
        given = {"scales": [rng.uniform(0.3, 3)], "mode": mode, "like": like}
        given["antialias"] = None if mode == "nearest" else int(rng.integers(2))
        with monkeypatch.context() as patch:  # even a ratio of 16 digits is worked out natively
            patch.setattr(taps, "unnormalised_taps", None)
            compiled = resamp.resize(x, **given)
        plan = plan_resize(x.shape, x.dtype, resolve_spec(**given))
        with monkeypatch.context() as patch:
            patch.setattr(planner, "_tap_positions", lambda *_: None)
            np.testing.assert_allclose(compiled, plan.run(x, whole(plan.out_shape)), 0, 1e-11)


def test_a_ratio_too_fine_for_64_bits_is_tabulated_in_numpy():
    x, scale = np.float64(data(50, "uint8")), Fraction(2**70 + 1, 2**69)
    for mode in ("nearest", "cubic"):
        result = resamp.resize(x, scales=[scale], mode=mode)
        np.testing.assert_allclose(result, oracle.resize(x, scales=[2], mode=mode), 0, 1e-11)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
@pytest.mark.parametrize("sizes", [(30, 45, 60), (27, 31, 53), (10, 15, 21)])
@pytest.mark.parametrize("block", [1, 5])
def test_labels_with_a_clear_majority_need_no_vote(kernels, dtype, sizes, block):
    coarse = np.random.default_rng(2).integers(0, 4, (20, 30, 40)) * 40
    x = np.kron(coarse, np.ones((block,) * 3, int))[:20, :30, :40]
    result = resamp.resize(x.astype(dtype), sizes=sizes, mode="label")
    assert ("label.majority" in kernels.names()) == (
        cpu.target().vector_bytes > 16 or sizes[2] > 30
    )
    kernels.forget()
    np.testing.assert_array_equal(
        result, resamp.resize(x.astype("int64"), sizes=sizes, mode="label")
    )
    assert kernels.names() == {"label.rows"}


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
def test_long_rows_of_labels_agree_with_a_vote_for_each(kernels, dtype):
    rng, taken = np.random.default_rng(3), set()
    for _ in range(150):
        shape = [*rng.integers(1, 9, rng.integers(0, 3)), rng.integers(8, 200)]
        axes, channels = range(len(shape)), [rng.integers(2, 5)] * (rng.random() < 0.3)
        coarse = rng.integers(-2, rng.choice([0, 2, 90]), shape + channels)
        x = coarse.repeat(rng.choice([1, 3, 20]), axes[-1])[tuple(map(slice, shape))].astype(dtype)
        sizes = [max(int(n * rng.choice([0.2, 0.5, 0.8, 1, 1.37, 2, 5])), 1) for n in shape]
        given = {"sizes": sizes, "axes": axes, "mode": "label", "antialias": rng.random() < 0.5}
        result = resamp.resize(x, **given)
        taken |= kernels.names()
        np.testing.assert_array_equal(result, resamp.resize(x.astype("int64"), **given))
    assert taken >= {"label.majority", "label.rows"}


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int16"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("factors", [(1, 1, 2), (1, 2, 2), (2, 1, 2), (2, 2, 2)])
def test_blocks_of_two_are_summed_as_integers(kernels, dtype, channels, factors):
    x = data((4, 6, 278, channels), dtype)
    sizes = [n // factor for n, factor in zip(x.shape, (*factors, 1), strict=True)]
    blocks = x.reshape(*np.ravel([sizes[:3], factors], "F"), channels)
    given = {"sizes": sizes, "mode": "area" if channels > 2 else "linear"}
    result = resamp.resize(x, **given)
    assert kernels.names() == {"halving.means"}
    np.testing.assert_array_equal(result, np.rint(blocks.mean((1, 3, 5))))
    kernels.forget()
    narrow = plan_resize(x.shape, x.dtype, resize_spec(**given))
    region = (*whole(sizes[:2]), slice(3, 9), slice(0, channels))
    np.testing.assert_array_equal(narrow.run(x, region), result[region])
    assert "halving.means" not in kernels.names()


@pytest.mark.parametrize(
    "given",
    [
        {"mode": "linear", "antialias": 1},
        {"mode": "cubic"},
        {"mode": "linear", "coordinate_transformation_mode": "asymmetric"},
        {"mode": "linear", "like": "pillow"},
    ],
)
def test_other_halvings_take_the_general_kernel(kernels, given):
    resamp.resize(data((6, 278), "uint8"), sizes=[3, 139], **given)
    assert "halving.means" not in kernels.names()


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "uint32", "int64", "uint64"])
@pytest.mark.parametrize("factors", [(1, 1, 2), (1, 2, 2), (2, 2, 2)])
def test_blocks_of_labels_are_counted_in_vectors(kernels, dtype, factors):
    rng = np.random.default_rng(4)
    x = noise(rng, 5, dtype)[rng.integers(0, 5, (4, 6, 278)) * (np.arange(278) > 140)]
    sizes = [n // factor for n, factor in zip(x.shape, factors, strict=True)]
    blocks = x.reshape(np.ravel([sizes, factors], "F")).transpose(0, 2, 4, 1, 3, 5)
    counted = [np.unique(block, return_counts=True) for block in blocks.reshape(-1, *factors)]
    result = resamp.resize(x, sizes=sizes, mode="label")
    assert kernels.names() == {"halving.commonest"}
    assert result.ravel().tolist() == [labels[counts.argmax()] for labels, counts in counted]


@pytest.mark.parametrize("mode", ["nearest", "cubic"])
def test_a_crop_within_the_input_is_one_call(monkeypatch, mode):
    x, given = data((70, 300, 3), "float32"), {"sizes": [21, 95], "axes": [0, 1], "mode": mode}
    given |= {"coordinate_transformation_mode": "tf_crop_and_resize", "roi": [0.8, 0.1, 0.3, 0.6]}
    plan = plan_resize(x.shape, x.dtype, resize_spec(**given))
    expected = plan.run(x, whole(plan.out_shape))
    monkeypatch.setattr(ResizePlan, "_run_piece", None)
    assert resamp.resize(x, **given).tobytes() == expected.tobytes()


def test_fortran_order_is_resized_where_it_lies(monkeypatch):
    x, attributes = (
        np.asfortranarray(data((20, 30, 40), "int16")),
        {"scales": [2, 0.5, 1.5], "mode": "linear"},
    )
    monkeypatch.setattr(ResizePlan, "_run_piece", None)  # the path that would copy
    result = resamp.resize(x, **attributes)
    assert result.flags.f_contiguous
    assert_accurate(result, oracle.resize(np.float64(x), **attributes), x)


@pytest.mark.parametrize("dtype", TUNED, ids=str)
@pytest.mark.parametrize(("mode", "way"), [("linear", "pixels"), ("cubic", "quads")])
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
    streamed, launch = [], clip._bind_launch
    monkeypatch.setattr(clip, "_bind_launch", lambda *job: streamed.append(job[-1]) or launch(*job))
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
