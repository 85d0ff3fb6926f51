"""Plans and specs, in what the array functions cannot reach: tiles, ITK's edge, any axes."""

import pickle

import numpy as np
import pytest

import resamp
from accuracy import TUNED, noise
from random_jobs import picture_or_volume, random_resize, random_sample
from resamp.core.regions import split, whole
from resamp.core.spec import SampleSpec, resize_spec
from resamp.plans.clip import ClipPlan
from resamp.plans.points import GridPoints
from resamp.plans.resize import plan_resize
from resamp.plans.warp import WarpPlan
from resamp.presets.resolve import resolve_spec


def sample(x, axes, points, spec):
    plan = WarpPlan(x.shape, x.dtype, axes, GridPoints(points), spec)
    return plan.run(x, whole(plan.out_shape))


@pytest.mark.parametrize("seed", range(4))
def test_bits_do_not_depend_on_tiles_or_threads(seed):
    rng = np.random.default_rng(100 + seed)
    for _ in range(40):
        x, attributes = random_resize(rng, picture_or_volume, TUNED)
        if rng.integers(8) == 0:
            attributes["mode"] = "label"
        plan = plan_resize(x.shape, x.dtype, resize_spec(**attributes))
        expected = resamp.resize(x, threads=1, **attributes)
        assert resamp.resize(x, threads=5, **attributes).tobytes() == expected.tobytes()
        tiled = np.empty_like(expected)
        tile = [int(rng.integers(n // 3, n + 1)) or 1 for n in plan.out_shape]
        for region in split(whole(plan.out_shape), tile):
            plan.run(x[plan.source_region(region)], region, out=tiled[region])
        assert tiled.tobytes() == expected.tobytes()


@pytest.mark.parametrize("seed", range(2))
def test_bits_do_not_depend_on_tiles_threads_or_strides(seed):
    rng = np.random.default_rng(50 + seed)
    for _ in range(40):
        x, grid, attributes = random_sample(rng, [2, 3], [np.dtype("float32"), np.dtype("uint8")])
        if rng.integers(2):  # a smooth grid, so that tiles have small source regions
            theta = np.eye(x.ndim - 2, x.ndim - 1) + rng.normal(
                0, 0.2, (len(x), x.ndim - 2, x.ndim - 1)
            )
            grid = resamp.affine_grid(np.float32(theta), [len(x), 1, *grid.shape[1:-1]])
        if rng.integers(6) == 0:
            attributes["mode"] = "label"
        expected = resamp.grid_sample(x, grid, threads=1, **attributes)
        other = resamp.grid_sample(np.asfortranarray(x), grid, threads=3, **attributes)
        assert other.tobytes() == expected.tobytes()
        axes = range(1, x.ndim - 1)
        plan = WarpPlan(x.shape[1:], x.dtype, axes, GridPoints(grid[0]), SampleSpec(**attributes))
        tiled = np.empty_like(expected[0])
        for region in split(whole(plan.out_shape), [-(-n // 3) for n in plan.out_shape]):
            plan.run(x[0][plan.source_region(region)].copy(), region, out=tiled[region])
        assert tiled.tobytes() == expected[0].tobytes()


@pytest.mark.parametrize("axes", [(0, 1, 2), (0, 2, 3), (0, 1, 3), (1, 2, 3)])
@pytest.mark.parametrize("mode", ["nearest", "linear", "label"])
def test_other_axes_may_lie_anywhere(axes, mode):
    rng = np.random.default_rng(3)
    x, grid = noise(rng, (4, 5, 6, 7), "uint8"), np.float32(rng.uniform(-1, 1, (3, 4, 9, 3)))
    (other,) = {0, 1, 2, 3} - set(axes)
    expected = resamp.grid_sample(np.moveaxis(x, other, 0)[None], grid[None], mode)[0]
    result = sample(x, axes, grid, SampleSpec(mode))
    np.testing.assert_array_equal(np.moveaxis(result, other, 0), expected)


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("linear", [7, 10, 15, 30, 80, 7, 7]), ("nearest", [7, 10, 20, 40, 80, 7, 7])],
)
def test_itks_edge(mode, expected):
    points = np.array([-0.5001, -0.5, 0.5, 1.5, 3.4999, 3.5, np.nan])[:, None]
    spec = SampleSpec(mode, "itk", in_voxels=True, fill=7)
    assert sample(np.float32([10, 20, 40, 80]), [0], points, spec).tolist() == expected


def test_float64_points_are_located_in_float64():
    x = np.zeros(500_000, np.float32)
    x[400_001] = 1
    spec = SampleSpec(padding_mode="itk", in_voxels=True)
    assert sample(x, [0], np.array([[400_000.001]]), spec) == pytest.approx(0.001, rel=1e-6)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_offsets_past_2_gigabytes(mode):
    x = np.zeros((3, 2**30 + 64), np.uint8)  # untouched pages cost nothing
    x[2, -8:] = 9
    points = np.array([[[x.shape[1] - 3.0, 2.0]]])
    assert sample(x, [0, 1], points, SampleSpec(mode, in_voxels=True)) == 9
    corner = resamp.resize(
        x, sizes=[2, 2], mode=mode, coordinate_transformation_mode="align_corners"
    )
    assert corner.tolist() == [[0, 0], [0, 9]]


def test_a_clip_plan_takes_a_numpy_scalar():
    assert ClipPlan((), np.float32, None, 1).run(np.float32(3), ()) == 1


@pytest.mark.parametrize("like", resamp.CHOICES["like"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic", "label"])
def test_specs_survive_the_trip_to_a_cluster(like, mode):
    mode = "bspline" if (like, mode) == ("nnunet", "cubic") else mode
    spec = resolve_spec(like, scales=[0.5], mode=mode)
    assert {pickle.loads(pickle.dumps(spec))} == {spec}
