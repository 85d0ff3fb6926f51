import numpy as np
import pytest

import resamp
from pipeline.lazy_arrays import Watched, resized
from pipeline.support import (
    FILTERS_AND_STEPS,
    TURN,
    assert_same_bits,
    medical_volume,
    noise,
    random_region,
    random_resize,
)
from resamp import ResampError, limits
from resamp.core import settings
from resamp.core.plan import PlannedArray
from resamp.core.regions import whole
from resamp.core.spec import sample_spec
from resamp.pipeline import budget, disk, rawfile, sequential, stream
from resamp.pipeline import tiler as chain
from resamp.pipeline.rawfile import RawFile
from resamp.pipeline.stream import iter_blocks, load
from resamp.pipeline.tiler import Tiler
from resamp.plans import warp
from resamp.plans.clip import ClipPlan
from resamp.plans.points import AffinePoints, GridPoints
from resamp.plans.warp import WarpPlan


@pytest.fixture
def tight(monkeypatch):
    """Makes small arrays stream: call it with the bytes that work may hold."""

    def allow(nbytes):
        monkeypatch.setattr(budget, "SMALL_JOB_BYTES", 0)
        monkeypatch.setattr(chain, "MIN_TILE_BYTES", 6000)
        monkeypatch.setattr(stream, "MIN_BLOCK_BYTES", 1500)
        monkeypatch.setattr(warp, "POINT_BYTES", 0)
        monkeypatch.setattr(sequential, "PIECE_BYTES", 1024)
        monkeypatch.setattr(budget, "request_allowance", lambda least, *_, **__: max(least, nbytes))

    return allow


@pytest.mark.parametrize("seed", range(40))
def test_a_tiled_resize_has_the_bits_of_the_whole(seed, tight):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(14, 40, 3).tolist())
    x = noise(shape, rng.choice(["uint16", "float32"]), seed)
    attributes = random_resize(rng, 3)
    chunks = [None, (1, *shape[1:]), (4, 8, 8)][seed % 3]
    source = Watched(x, chunks, sequential=seed % 6 == 0)
    data = resized(source, **attributes)
    tight(x.nbytes // 3)
    found = np.zeros(data.shape, data.dtype)
    for region, block in iter_blocks(data, (2, 5, 7) if seed % 2 else None):
        found[region] = block
    assert_same_bits(found, resamp.resize(x, **attributes))
    assert len(source.regions) > 1 or source.sizes[0] < x.size // 3


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
@pytest.mark.parametrize(("method", "keywords"), FILTERS_AND_STEPS, ids=str)
def test_filters_and_steps_in_tiles_have_the_bits_of_the_whole(method, keywords, dtype, tight):
    image = medical_volume(dtype)
    expected = getattr(image, method)(**keywords).to_numpy()
    source = Watched(image.data, (1, 4, 8, 8))
    tight(source.nbytes // 2)
    data = getattr(resamp.Image(source, image.axes, image.geometry, image.metadata), method)(
        **keywords
    ).data
    found, count = np.zeros_like(expected), 0
    for region, block in iter_blocks(data, (1, 9, 13, 11)):
        found[region], count = block, count + 1
    assert_same_bits(found, expected)
    assert count > 1 or len(source.regions) > 1


def test_blocks_without_a_unit_join_into_the_raw_array(tight):
    x = noise((5, 30, 40))
    tight(2000)
    parts = [block.tobytes() for _, block in iter_blocks(Watched(x))]
    assert len(parts) > 5
    assert b"".join(parts) == x.tobytes()


def test_blocks_are_whole_units(tight):
    tight(6000)
    regions = [region for region, _ in iter_blocks(Watched(noise((3, 50, 40))), (1, 8, 40))]
    assert len(regions) > 3
    for z, y, x in regions:
        assert (z.stop - z.start, y.start % 8, x) == (1, 0, slice(0, 40))
        assert y.stop % 8 == 0 or y.stop == 50


def test_an_array_in_memory_comes_out_native_and_contiguous():
    x = noise((6, 7, 8)).astype(">u2").T
    [(_, block)] = iter_blocks(x)
    assert block.flags.c_contiguous
    assert_same_bits(block, x.astype("=u2", order="C"))


def test_a_small_job_is_one_read():
    source = Watched(noise((20, 30, 40)))
    assert len(list(iter_blocks(resized(source, scales=[2, 2, 2])))) == 1
    assert source.regions == [whole(source.shape)]


def test_progress_counts_up_to_the_whole(tight):
    data, seen = resized(Watched(noise((20, 30, 40))), scales=[1, 0.5, 0.5]), []
    tight(10_000)
    with limits(progress=lambda done, total: seen.append((done, total))):
        load(data)
    assert len(seen) > 3
    assert seen == sorted(seen)
    assert seen[-1] == (data.nbytes, data.nbytes)


def test_tiles_are_cut_along_the_sources_chunks():
    """A plane that is decoded whole must not be decoded again for each of its parts."""
    source = Watched(noise((400, 64, 64)), chunks=(1, 64, 64))
    data = resized(source, scales=[0.5] * 3, mode="linear", antialias=True)
    Tiler(data).fill(whole(data.shape), source.nbytes // 8)
    assert len(source.regions) >= 8
    assert sum(z.stop - z.start for z, _, _ in source.regions) < 1.15 * 400


def test_a_stream_is_decoded_once_and_to_its_end(tight):
    source = Watched(noise((120, 16, 16)), sequential=True)
    crop = {"roi": [0, 0, 0, 0.8, 1, 1], "coordinate_transformation_mode": "tf_crop_and_resize"}
    attributes = {"sizes": [40, 8, 8], "mode": "cubic", "antialias": True, **crop}
    tight(source.nbytes)
    found = load(resized(source, **attributes))
    assert_same_bits(found, resamp.resize(source.values, **attributes))
    planes = [z for region in source.regions for z in range(120)[region[0]]]
    assert planes == sorted(set(planes))
    assert [part.stop for part in source.regions[-1]] == [120, 16, 16]


def test_a_stream_that_is_needed_backwards_is_copied_once(tight, tmp_path):
    source = Watched(noise((120, 16, 16)), sequential=True)
    flip = {"roi": [1, 0, 0, 0, 1, 1], "coordinate_transformation_mode": "tf_crop_and_resize"}
    tight(source.nbytes // 4)
    with limits(scratch=tmp_path):
        found = load(resized(source, sizes=source.shape, **flip))
    assert_same_bits(found, source.values[::-1])
    assert source.values.size < sum(source.sizes) < 1.5 * source.values.size
    assert not list(tmp_path.iterdir())


def warped(source, points, mode="linear", padding="zeros"):
    spec = sample_spec(mode, padding)
    return PlannedArray(source, WarpPlan(source.shape, source.dtype, (1, 2, 3), points, spec))


@pytest.mark.parametrize(
    ("mode", "padding"),
    [("nearest", "border"), ("linear", "zeros"), ("cubic", "reflection"), ("label", "zeros")],
)
def test_a_warp_reads_only_what_each_tile_touches(mode, padding, tight):
    source = Watched(noise((2, 40, 44, 48), "float32").round())
    points = AffinePoints(TURN, (30, 34, 38), False)
    expected = np.asarray(warped(source.values, points, mode, padding))
    tight(source.nbytes // 4)
    found = np.zeros_like(expected)
    for region, block in iter_blocks(warped(source, points, mode, padding)):
        found[region] = block
    assert_same_bits(found, expected)
    assert max(source.sizes) <= source.values.size // 4


def test_a_tile_whose_points_scatter_is_split():
    """Its corners lie close together, so only its other points show how much it needs."""
    source = Watched(noise((1, 40, 40, 40), "float32"))
    grid = np.random.default_rng(1).uniform(-1.1, 1.1, (4, 5, 6, 3)).astype(np.float32)
    grid[::3, ::4, ::5] = 0
    grid[1, 1, 1] = np.nan, np.inf, 1e30
    data = warped(source, GridPoints(grid))
    found = Tiler(data).fill(whole(data.shape), source.nbytes // 10)
    assert_same_bits(found, resamp.grid_sample(source.values[None], grid[None])[0])
    assert max(source.sizes) <= source.values.size // 10


def test_the_points_of_a_tiled_warp_are_computed_once():
    source = Watched(noise((1, 64, 64, 64), "float32"))
    grid = Watched(resamp.affine_grid(TURN[None], (1, 1, 30, 30, 30))[0])
    data = warped(source, GridPoints(grid))
    found = Tiler(data).fill(whole(data.shape), source.nbytes)
    assert_same_bits(found, resamp.grid_sample(source.values[None], grid.values[None])[0])
    assert len(source.regions) > 4
    assert sum(grid.sizes) < 1.05 * grid.values.size


def test_a_warps_source_is_read_once_when_it_fits(tight):
    source = Watched(noise((1, 20, 20, 20), "float32"))
    points = AffinePoints(TURN, (60, 60, 60), False)
    tight(4 * source.nbytes)
    parts = [block.tobytes() for _, block in iter_blocks(warped(source, points))]
    assert len(parts) > 4
    assert b"".join(parts) == np.asarray(warped(source.values, points)).tobytes()
    assert source.regions == [whole(source.shape)]


def test_steps_chain(tight):
    x = noise((30, 31, 32), "float32")
    clipped = PlannedArray(Watched(x), ClipPlan(x.shape, x.dtype, 20, 200))
    tight(x.nbytes // 5)
    found = load(resized(clipped, scales=[0.4] * 3, mode="cubic"))
    assert_same_bits(found, resamp.resize(x.clip(20, 200), scales=[0.4] * 3, mode="cubic"))


def test_memory_beyond_comfort_is_used_only_to_save_rereading(tight, monkeypatch):
    x = noise((64, 64, 64))
    tight(100 * x.nbytes)
    monkeypatch.setattr(stream, "COMFORTABLE_BYTES", x.nbytes // 2)
    by_plane, at_once = Watched(x, (1, 64, 64)), Watched(x, (64, 16, 16))
    for source in (by_plane, at_once):
        assert b"".join(block.tobytes() for _, block in iter_blocks(source)) == x.tobytes()
    assert len(by_plane.regions) > 4
    assert len(at_once.regions) == 1


def test_chunks_that_every_block_needs_are_decoded_once_into_a_copy(tight, tmp_path, monkeypatch):
    x = noise((32, 64, 96))
    expected = resamp.resize(x, scales=[1.5] * 3, mode="linear").tobytes()
    tight(x.nbytes // 4)

    def chunks_decoded():
        source = Watched(x, (32, 16, 16))
        with limits(scratch=tmp_path):
            found = iter_blocks(resized(source, scales=[1.5] * 3, mode="linear"))
            assert b"".join(block.tobytes() for _, block in found) == expected
        numbers = np.arange(24).reshape(4, 6).repeat(16, 0).repeat(16, 1)
        return sum(len(np.unique(numbers[region[1:]])) for region in source.regions)

    assert chunks_decoded() == 24
    monkeypatch.setattr(disk, "free_disk", lambda folder: x.nbytes)
    assert chunks_decoded() > 240


def test_blocks_hold_every_element_once(tight):
    x = noise((20, 30, 40))
    tight(10_000)
    sums = [block.sum() for _, block in iter_blocks(Watched(x))]
    assert len(sums) > 4
    assert sum(sums) == x.sum()


@pytest.mark.parametrize("stored", ["<u2", ">u2", ">f4", "u1"])
@pytest.mark.parametrize("gap", [0, 40, 1 << 14])
def test_raw_files_read_any_region(stored, gap, tmp_path, monkeypatch):
    monkeypatch.setattr(rawfile, "SEEK_BYTES", gap)
    monkeypatch.setattr(rawfile, "BUFFER_BYTES", 1000)
    monkeypatch.setattr(rawfile, "PIECE_BYTES", 2000)
    x, rng = noise((4, 9, 21, 3), stored), np.random.default_rng(2)
    (tmp_path / "raw").write_bytes(b"header" + x.tobytes())
    data = RawFile(tmp_path / "raw", 6, x.shape, stored)
    for region in [whole(x.shape), *(random_region(rng, x.shape) for _ in range(40))]:
        with settings.override(threads=2):
            assert_same_bits(data.read(region), x[region].astype(data.dtype))


def test_a_raw_file_that_shrinks_is_an_error(tmp_path):
    (tmp_path / "raw").write_bytes(bytes(99))
    with pytest.raises(ResampError, match="cut short"):
        np.asarray(RawFile(tmp_path / "raw", 0, (10, 10), "u1"))
