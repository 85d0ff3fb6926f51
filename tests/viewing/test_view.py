"""``view``, against pictures that are worked out with NumPy and SciPy."""

import io
import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ImageDraw, ImageFont
from scipy import ndimage
from scipy.spatial.transform import Rotation

import resamp
from formats.medical import dicom_files
from resamp import Geometry, Image, ResampError, ResampWarning

# With this window, a stored value is its own gray level.
AS_STORED = (127.5, 255)
ORDERS = list(itertools.product(itertools.permutations(range(3)), np.ndindex(2, 2, 2)))


def panels(picture):
    """The large boxes that are not black: by row, and then from left to right."""
    picture = np.asarray(picture)
    boxes = ndimage.find_objects(ndimage.label(picture.any(axis=-1))[0])
    boxes = [box for box in boxes if min(part.stop - part.start for part in box) > 30]
    return sorted(boxes, key=lambda box: (box[0].start >= boxes[0][0].stop, box[1].start))


def in_patient(values, affine):
    return Image(values, "ZYX", Geometry(affine, "mm", "RAS"))


def stored_as(values, affine, order, flips):
    """The same scan with its axes in another order. ``order`` and ``flips`` are x first."""
    xyz, affine = values.T.transpose(order), affine[:, [*order, 3]]
    for axis in np.flatnonzero(flips):
        affine[:, 3] += affine[:, axis] * (xyz.shape[axis] - 1)
        affine[:, axis] *= -1
        xyz = np.flip(xyz, axis)
    return in_patient(np.ascontiguousarray(xyz.T), affine)


def phantom():
    """A gray box of 40 × 60 × 48 mm in RAS, with a white mark to the right, front and top."""
    values = np.full((16, 30, 40), 100, np.uint8)
    values[12:14, 18:22, 30:34] = 255
    return values, np.diag([1.0, 2.0, 3.0, 1.0])


def letter_in(picture, rows, columns):
    """Which direction's letter is written in this part of the picture."""

    def ink(gray):
        [box] = ndimage.find_objects((gray > 100).astype(int))
        return np.asarray(PIL.Image.fromarray(gray[box]).resize((12, 12)), float)

    def written(letter):
        paper = PIL.Image.new("L", (40, 40))
        ImageDraw.Draw(paper).text((9, 9), letter, 230, ImageFont.load_default(16))
        return ink(np.asarray(paper))

    seen = ink(np.asarray(picture)[rows, columns, 0])
    return min("RLAPSI", key=lambda letter: np.abs(written(letter) - seen).sum())


def marks_around(picture, box):
    rows, columns = box
    return "".join(
        letter_in(picture, *part)
        for part in (
            (rows, slice(columns.start - 28, columns.start)),
            (rows, slice(columns.stop, columns.stop + 28)),
            (slice(rows.start - 28, rows.start), columns),
            (slice(rows.stop, rows.stop + 28), columns),
        )
    )


def test_the_marked_side_is_shown_where_the_letters_say():
    picture = np.asarray(in_patient(*phantom()).view(project="max", window=AS_STORED))
    # The mark's centre, as shares of the box: 0.8 to the right, 2/3 to the front, 13/16 up.
    expected = [("APSI", 1 / 3, 3 / 16), ("RLSI", 0.2, 3 / 16), ("RLAP", 0.2, 1 / 3)]
    for box, (marks, across, down) in zip(panels(picture), expected, strict=True):
        gray = picture[box][..., 0]
        row, column = ndimage.center_of_mass(gray > 180)
        assert_allclose([column / gray.shape[1], row / gray.shape[0]], [across, down], atol=0.01)
        assert marks_around(picture, box) == marks


@pytest.mark.parametrize(("order", "flips"), ORDERS)
def test_every_order_of_storage_gives_the_same_picture(order, flips):
    expected = in_patient(*phantom()).view(project="max", size="400x")
    found = stored_as(*phantom(), order, flips).view(project="max", size="400x")
    assert_allclose(found, expected, atol=1)


def test_planes_have_their_true_aspect_and_the_bar_its_true_length():
    picture = np.asarray(in_patient(*phantom()).view(window=AS_STORED))
    sizes = [(box[1].stop - box[1].start, box[0].stop - box[0].start) for box in panels(picture)]
    pixels_per_mm = sizes[0][0] / 60
    assert_allclose(sizes, np.array([(60, 48), (40, 48), (40, 60)]) * pixels_per_mm, atol=1.5)
    bar = picture[-16, :, 0] > 0
    assert picture.shape[1] == 1200
    assert abs(np.argmin(bar[bar.argmax() :]) - 20 * pixels_per_mm) <= 1.5


def test_an_oblique_direction_gets_two_letters():
    values, affine = phantom()
    turn = np.eye(4)
    turn[:3, :3] = Rotation.from_euler("z", 30, degrees=True).as_matrix()
    picture = np.asarray(in_patient(values, turn @ affine).view(window=AS_STORED))
    rows, columns = panels(picture)[2]
    beside = picture[rows, columns.start - 28 : columns.start, 0] > 100
    first, second = ndimage.find_objects(ndimage.label(beside.any(axis=0))[0])
    parts = [
        slice(columns.start - 28 + s.start, columns.start - 28 + s.stop) for [s] in (first, second)
    ]
    assert [letter_in(picture, rows, part) for part in parts] == ["R", "A"]


def test_a_ball_in_a_tilted_scan_is_round():
    affine = np.eye(4)
    affine[1:3, 1] = np.cos(0.45), np.sin(0.45)
    index = np.moveaxis(np.indices((61, 61, 61))[::-1], 0, -1) - 30
    ball = np.linalg.norm(index @ affine[:3, :3].T, axis=-1) < 20
    picture = np.asarray(
        in_patient(100 + 155 * ball.astype(np.uint8), affine).view(window=AS_STORED)
    )
    points = np.argwhere(picture[panels(picture)[0]][..., 0] > 178)
    assert_allclose(*np.linalg.eigvalsh(np.cov(points.T)), rtol=0.03)


def enlarged(plane, shape):
    return ndimage.zoom(
        plane.astype(float), np.divide(shape, plane.shape), order=1, mode="nearest", grid_mode=True
    )


@pytest.mark.parametrize("seed", range(12))
def test_planes_and_projections_have_the_volumes_values(seed):
    rng = np.random.default_rng(seed)
    shape = (3, *rng.integers(24, 60, 3))
    dtype = ["uint8", "int16", "uint16", "float32", "float64", "int32"][seed % 6]
    real = rng.integers(20, 120, shape)
    slope, intercept = [(1, 0), (-2, 300), (0.5, 10)][seed % 3]
    real = real * 2 if slope == -2 else real
    stored = ((real - intercept) / slope).astype(dtype)
    geometry = Geometry(np.diag([*rng.uniform(0.8, 1.25, 3), 1]), "um")
    image = Image(stored, "TZYX", geometry, {"scaling": (slope, intercept)})
    at = dict(zip("tzyx", rng.integers(0, shape).tolist(), strict=True))
    volume = real[at["t"]]
    cases = [
        ({"at": at}, [volume[at["z"]], volume[..., at["x"]].T, volume[:, at["y"]]]),
        ({"at": {"t": at["t"]}, "project": "max"}, [volume.max(0), volume.max(2).T, volume.max(1)]),
        (
            {"at": f"t={at['t']}", "project": "mean"},
            [volume.mean(0), volume.mean(2).T, volume.mean(1)],
        ),
    ]
    for keywords, planes in cases:
        picture = np.asarray(image.view(window=AS_STORED, size="600x600", **keywords))
        assert picture.shape == (600, 600, 3)
        for box, plane in zip(panels(picture), planes, strict=True):
            assert_allclose(
                picture[box][..., 1], enlarged(plane, picture[box].shape[:2]), atol=0.51
            )


@pytest.mark.parametrize("project", ["max", "mean"])
def test_a_projection_skips_missing_values(rng, project):
    values = rng.integers(20, 200, (30, 30, 30)).astype(np.uint8)
    is_missing = rng.random(values.shape) < 0.3
    image = Image(np.where(is_missing, np.uint8(255), values), "ZYX", metadata={"nodata": 255})
    picture = np.asarray(image.view(project=project, window=AS_STORED, size="600x"))
    plane = getattr(np, f"nan{project}")(np.where(is_missing, np.nan, values), axis=0)
    shown = picture[panels(picture)[0]][..., 0]
    assert_allclose(shown, enlarged(plane, shown.shape), atol=0.51)


def test_a_photo_keeps_its_values_and_is_shrunk_with_antialiasing(rng):
    photo = rng.integers(0, 256, (500, 700, 3), np.uint8)
    assert_array_equal(Image(photo, "YXS").view(), photo)
    smaller = PIL.Image.fromarray(photo).resize((280, 200), PIL.Image.Resampling.BILINEAR)
    found = np.asarray(Image(photo, "YXS").view(size="280x"))
    assert_allclose(found[1:-1, 1:-1], np.asarray(smaller)[1:-1, 1:-1], atol=1)


def test_what_is_transparent_is_white():
    picture = np.zeros((20, 20, 4), np.uint8)
    assert (np.asarray(Image(picture, "YXS", metadata={"alpha": "straight"}).view()) == 255).all()


def test_channels_add_up_in_their_own_colours_and_windows(rng):
    values = rng.integers(0, 4000, (3, 300, 640), np.uint16)
    colours, windows = rng.integers(0, 256, (3, 3)), [(100, 3000), (0, 5000), (2000, 2500)]
    metadata = {"channel_colors": list(map(tuple, colours)), "display_ranges": windows}
    image = Image(values, "CYX", metadata=metadata)
    shares = [
        np.clip((x - low) / (high - low), 0, 1)
        for x, (low, high) in zip(values / 1, windows, strict=True)
    ]
    expected = np.minimum(np.einsum("cyx,cs->yxs", shares, colours), 255)
    assert_allclose(image.view()[:300], expected, atol=3)
    assert_allclose(image.view(at="c=1")[:300], np.multiply.outer(shares[1], colours[1]), atol=1)


def test_without_a_window_percentiles_are_black_and_white(rng):
    values = rng.normal(1000, 50, (100, 640)).astype(np.float32)
    values[0, :3] = 1e9, np.nan, -np.inf
    low, high = np.percentile(values[np.isfinite(values)], (0.1, 99.9), method="nearest")
    expected = np.clip((values - low) / (high - low), 0, 1) * 255
    assert_allclose(Image(values, "YX").view()[2:, :, 0], expected[2:], atol=1.5)


def test_dicom_is_shown_in_its_own_window_and_polarity(shell):
    values = np.full((3, 40, 50), 50, np.int16)
    for name, polarity, level in (("a", "MONOCHROME2", 191), ("b", "MONOCHROME1", 64)):
        fields = {"WindowCenter": 0, "WindowWidth": 200, "PhotometricInterpretation": polarity}
        dicom_files.save_series(name, values, **fields)
        picture = np.asarray(resamp.open(name).view())
        assert (picture[panels(picture)[-1]] == level).all()


@pytest.mark.parametrize(("order", "flips"), ORDERS[::7])
@pytest.mark.parametrize("project", [None, "max"])
def test_further_images_are_placed_by_their_geometry(rng, order, flips, project):
    values, affine = phantom()
    values = rng.integers(1, 256, values.shape, np.uint8)
    labels = np.zeros_like(values)
    labels[3:12, 8:20, 5:25], labels[7:10, 10:16, 18:38] = 1, 7
    image, keywords = in_patient(values, affine), {"project": project, "window": AS_STORED}
    expected = image.view(overlay=in_patient(labels, affine), **keywords)
    # The labels are cropped too, so only their header says where they lie.
    moved = affine @ np.array([[1, 0, 0, 4], [0, 1, 0, 6], [0, 0, 1, 2], [0, 0, 0, 1]])
    overlay = stored_as(labels[2:, 6:, 4:], moved, order, flips)
    found = image.view(overlay=overlay, against=stored_as(values, affine, order, flips), **keywords)
    # A pixel whose centre is on the border of two voxels may take either one's label.
    differing = np.abs(np.asarray(found, int) - expected).max(axis=-1) > 1
    assert differing.mean() < 0.002
    assert (np.asarray(expected) != image.view(**keywords)).any(axis=-1).mean() > 0.01


def test_a_checkerboard_takes_turns():
    first, second = (Image(np.full((320, 640), level, np.uint8), "YX") for level in (50, 200))
    rows, columns = np.indices((320, 640)) // 80
    found = first.view(against=second, window=AS_STORED)[..., 0]
    assert_array_equal(found, np.where((rows + columns) % 2, 200, 50))


@pytest.mark.parametrize("kind", ["palette", "table", "slicer", "rgb"])
def test_outlines_are_the_labels_edges_in_their_own_colours(rng, kind):
    labels = rng.integers(0, 3, (8, 16), np.uint8).repeat(40, 0).repeat(40, 1)
    colours = np.array([(0, 0, 0), (255, 0, 102), (0, 204, 51)], np.uint8)
    pairs = {}
    for k in (0, 1):
        pairs[f"Segment{k}_Color"] = " ".join(map(str, colours[k + 1] / 255))
        pairs |= {f"Segment{k}_LabelValue": str(k + 1), f"Segment{k}_Layer": "0"}
    rows = [{"label-value": k, "rgba": [*colours[k].tolist(), 255]} for k in (1, 2)]
    overlay = {
        "palette": Image(labels, "YX", metadata={"palette": colours}),
        "table": Image(labels, "YX", metadata={"label_table": {"colors": rows}}),
        "slicer": Image(labels, "YX", metadata={"pairs": pairs}),
        "rgb": Image(colours[labels], "YXS"),
    }[kind]
    expected = np.full((320, 640, 3), 90, np.uint8)
    for label in (1, 2):
        inner = ndimage.binary_erosion(labels == label, border_value=1)
        expected[(labels == label) & ~inner] = colours[label]
    gray = Image(np.full(labels.shape, 90, np.uint8), "YX")
    assert_array_equal(gray.view(overlay=overlay, window=AS_STORED), expected)


def test_a_label_map_is_filled_with_a_colour_for_each_label(rng):
    labels = rng.integers(0, 5, (20, 30)) * 1000
    picture = np.asarray(Image(labels, "YX", metadata={"labels": True}).view())[10::20, 10::20]
    pairs = np.unique(np.column_stack([labels.ravel(), picture.reshape(-1, 3)]), axis=0)
    assert len(pairs) == len(np.unique(pairs[:, 1:], axis=0)) == 5


@pytest.fixture
def store(shell, rng):
    pytest.importorskip("zarr")
    values = ndimage.zoom(rng.uniform(30, 250, (4, 8, 8)), 32, order=1).astype(np.uint8)
    image = Image(values, "ZYX", Geometry(np.eye(4), "um"))
    image.write("in.ome.zarr", levels=3, chunks=32, zarr_version="0.4")
    return image


@pytest.mark.parametrize("project", [None, "max"])
def test_a_small_view_reads_only_a_small_level(store, project):
    keywords = {"project": project, "window": AS_STORED, "size": "100x"}
    for chunk in Path("in.ome.zarr").glob("[01]/*/*/*"):
        chunk.write_bytes(b"damaged")
    found = np.asarray(resamp.open("in.ome.zarr").view(**keywords), int)
    assert np.abs(found - store.view(**keywords)).mean() < 3


def test_planes_read_only_their_own_chunks(store):
    for chunk in Path("in.ome.zarr/0").glob("*/*/*"):
        if not {int(part) for part in chunk.parts[-3:]} & {1}:
            chunk.write_bytes(b"damaged")
    keywords = {"at": "x=40,y=40,z=40", "window": AS_STORED}
    assert_array_equal(resamp.open("in.ome.zarr").view(**keywords), store.view(**keywords))


def test_a_view_after_other_steps_is_that_of_their_result(rng):
    image = Image(rng.normal(size=(20, 30, 40)).astype(np.float32), "ZYX")
    lazy = image.resize(scale=2).clip(percentile=(10, 90), rescale=True)
    assert_array_equal(lazy.view(), Image(np.asarray(lazy), "ZYX").view())
    with pytest.raises(ResampError, match="no one mapping"):
        _ = lazy.view().mapping


@pytest.mark.parametrize("seed", range(40))
def test_any_image_has_a_view_of_the_size_asked_for(seed):
    rng = np.random.default_rng(seed)
    axes = "".join(rng.permutation(list("QTCZYXS"))[: rng.integers(1, 6)])
    dtype = rng.choice(
        ["bool", "uint8", "int16", "uint16", "int64", "float16", "float32", "complex64"]
    )
    values = rng.integers(0, 100, rng.integers(1, 7, len(axes))).astype(dtype)
    geometry = Geometry(np.diag([*rng.uniform(0.1, 9, 3), 1]), "mm", "RAS" if seed % 2 else None)
    width, height = rng.integers(16, 700, 2).tolist()
    project = [None, "max", "mean"][seed % 3]
    picture = Image(values, axes, geometry).view(size=(width, height), project=project)
    assert (np.asarray(picture).shape, picture.dtype) == ((height, width, 3), np.uint8)


def test_a_notebook_shows_the_view(shell):
    shell.samples("brain.nii.gz")
    image = resamp.open("brain.nii.gz")
    assert_array_equal(PIL.Image.open(io.BytesIO(image._repr_png_())), image.view())
    assert_array_equal(PIL.Image.open(io.BytesIO(image.view()._repr_png_())), image.view())
    assert Image(np.array(["a", "b"]), "X")._repr_png_() is None
    assert Image(np.broadcast_to(np.uint8(0), (2000,) * 3), "ZYX")._repr_png_() is None


def test_the_command_reports_its_planes_and_serves_a_cohort(shell):
    shell.samples("brain.nii.gz", "labels.nii.gz")
    facts = shell.json("view brain.nii.gz one.png --overlay labels.nii.gz --at z=-1")
    assert facts["attributes"]["at"] == {"x": 36, "y": 40, "z": 39}
    assert facts["input"]["shape"] == [40, 80, 72]
    Path("sub-1").mkdir()
    for name in ("brain.nii.gz", "labels.nii.gz"):
        shutil.copy(name, "sub-1")
    shell(
        "view sub-1/brain.nii.gz --out-dir qc --name {parent} ",
        "--overlay={dir}/labels.nii.gz",
        "--at=z=39",
    )
    assert Path("qc/sub-1.png").read_bytes() == Path("one.png").read_bytes()
    assert json.loads(shell("view brain.nii.gz two.png --dry-run --json").stdout)
    assert not Path("two.png").exists()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--at z=40", "0 to 39"),
        ("--at t=1", "no such axis"),
        ("--at z=1:5", "one index"),
        ("--at 40", "one index"),
        ("--at z=3 --project max", "drop x, y and z"),
        ("--size 1200", "1200x"),
        ("--size 99999x", "8192"),
        ("--overlay photo.png", "resize it"),
        ("--overlay floats.npy", "--against"),
        ("--against absent.nii", "absent.nii"),
        ("--emit-onnx view.onnx", "write no model"),
    ],
)
def test_refusals(shell, flags, words):
    shell.samples("brain.nii.gz", "photo.png")
    np.save("floats.npy", np.full((40, 80, 72), 0.5))
    shell.refuses(f"view brain.nii.gz out.png {flags}", words)


def test_a_view_does_not_replace_its_overlay(shell):
    shell.samples("photo.png")
    PIL.Image.new("L", (48, 32), 1).save("mask.png")
    shell.refuses("view photo.png mask.png --overlay mask.png --force", "would replace")


def test_what_cannot_be_seen_is_warned_of(shell):
    values, affine = phantom()
    far = in_patient(values, affine + np.eye(4, k=3) * 500)
    for option in ("overlay", "against"):
        with pytest.warns(ResampWarning, match=f"`{option}` has no"):
            np.asarray(in_patient(values, affine).view(**{option: far}))
    tifffile.imwrite("many.ome.tif", np.ones((20, 9, 9), np.uint8), metadata={"axes": "CYX"})
    assert "first 8 of 20 channels" in shell("view many.ome.tif out.png").stderr
