"""The presets of whole preparations, against their libraries."""

import nibabel
import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image as Picture

import resamp
from presets import libraries, pipelines
from presets.pipelines import MEAN, STD
from resamp_cli.group import cli
from versions import needs

pytestmark = pytest.mark.filterwarnings("ignore:The transform `ToTensor")


def named(peer):
    return getattr(peer, "__name__", str(peer))


def shapes(rng, side, count):
    """Every margin and every half near this side, some extreme shapes, and random ones."""
    yield from ((side, side + k) for k in range(6))
    yield from ((2 * side + k, 2 * side) for k in range(-7, 8))
    yield from [(1, 1), (1, 9), (300, 2), (5, 700), (1500, 11)]
    yield from rng.integers(5, 12 * side, (count, 2)).tolist()


@pytest.mark.parametrize("mode", pipelines.FILTERS)
@pytest.mark.parametrize(
    ("like", "peer"),
    [
        ("torchvision", pipelines.torchvision),
        ("torchvision", pipelines.torchvision_v2),
        ("torchvision", pipelines.as_torchvision),
        ("transformers", pipelines.transformers),
        ("transformers", pipelines.as_transformers),
    ],
    ids=named,
)
@needs("pillow", "13")
def test_a_classifiers_tensor(like, peer, mode):
    rng = np.random.default_rng(0)
    # The usual crop; one that pads a side or both, by odd and even amounts; and a plain stretch.
    for size, crop in [(32, (28, 28)), (32, (37, 35)), (32, (33, 38)), ((30, 41), (23, 36))]:
        fit = {"size": (size, size), "fit": "outside"} if size == 32 else {"size": size[::-1]}
        steps = {"extent": crop[::-1], "mean": MEAN, "std": STD, "to_layout": "CYX"}
        prepare = resamp.Recipe(**fit, **steps, mode=mode, like=like)
        for shape in shapes(rng, 32, 30):
            picture = Picture.fromarray(libraries.picture(rng, shape))
            theirs, ours = peer(picture, size, crop, mode), prepare(picture)
            assert ours.dtype == theirs.dtype == np.float32
            assert libraries.largest_difference(ours, theirs) <= 1e-6, (shape, size, crop)


@pytest.mark.parametrize(
    ("like", "peer"),
    [("torchvision", pipelines.as_torchvision), ("transformers", pipelines.transformers)],
    ids=named,
)
def test_the_command_gives_the_same_from_a_file(like, peer, tmp_path):
    photo, out = libraries.EXAMPLES / "photo.jpg", tmp_path / "out.npy"
    flags = ["--size", "256x256", "--fit", "outside", "--extent", "224x224", "--like", like]
    flags += ["--to-layout", "CYX"]
    flags += ["--mean", ",".join(map(str, MEAN)), "--std", ",".join(map(str, STD))]
    assert CliRunner().invoke(cli, ["resize", str(photo), str(out), *flags]).exit_code == 0
    expected = peer(Picture.open(photo), 256, (224, 224), "linear")
    assert libraries.largest_difference(np.load(out), expected) <= 1e-6


@pytest.mark.parametrize("box", [(64, 64), (48, 80), (640, 640)], ids=str)
@pytest.mark.parametrize("peer", [pipelines.ultralytics, pipelines.as_ultralytics], ids=named)
def test_a_letterbox(peer, box):
    rng = np.random.default_rng(1)
    prepare = resamp.Recipe(box[::-1], fit="inside", extent=box[::-1], like="ultralytics")
    # Each of these lengths comes to a half, which floats may miss on either side.
    halves = [(k * (2 * j + 1), 2 * k * box[1]) for k in (1, 3) for j in range(0, 24, 5)]
    for shape in [*shapes(rng, 64, 60), *halves, (720, 1280)]:
        x = libraries.picture(rng, shape)
        assert libraries.largest_difference(prepare(x), peer(x, box)) <= 1, shape


def scans(rng):
    """Shapes, and spacings before and after, z first; with halved lengths that are odd."""
    yield (9, 21, 23), (1, 1, 1), (2, 2, 2)
    yield (12, 20, 20), (5, 0.5, 0.5), (10, 1, 1)
    yield (10, 20, 20), (1, 1, 1), (1.01, 1.01, 0.99)
    for _ in range(30):
        sides = rng.uniform(0.6, 1.4, (2, 1)) * [1, 1, 1]
        sides[:, 0] *= rng.choice([1, 2, 4], 2)
        yield rng.integers(8, 24, 3), *map(tuple, np.float32(sides).tolist())


def respaced(x, old, new, mode, **more):
    image = resamp.Image(x, "CZYX", resamp.Geometry(np.diag([*old[::-1], 1.0]), "mm"))
    mode += ",z=nearest" * pipelines.separates_z(old, new)
    return image.resize(spacing=new[::-1], like="nnunet", mode=mode, **more).to_numpy()


@pytest.mark.parametrize("peer", [pipelines.nnunet, pipelines.as_nnunet], ids=named)
def test_nnunets_data(peer):
    rng = np.random.default_rng(2)
    for shape, old, new in scans(rng):
        # Channels and slices differ in range, and hard edges overshoot it.
        x = np.float32(rng.integers(0, 2, (2, *shape)) * rng.uniform(1, 9, (2, shape[0], 1, 1)))
        ours = respaced(x, old, new, "bspline")
        assert libraries.largest_difference(ours, peer(x, old, new)) <= 1e-5 * 9, (shape, old, new)


@pytest.mark.parametrize("peer", [pipelines.nnunet, pipelines.as_nnunet], ids=named)
def test_nnunets_masks_wherever_no_two_labels_tie(peer):
    rng, decided = np.random.default_rng(3), []
    for shape, old, new in scans(rng):
        mask = rng.integers(0, 4, (1, *shape), np.uint8)
        second, first = np.sort(pipelines.label_shares(mask[0], old, new), axis=0)[-2:]
        agree = respaced(mask, old, new, "label") == peer(mask, old, new, is_mask=True)
        assert agree[0, first - second > 1e-9].all(), (shape, old, new)
        decided.append(np.mean(first - second > 1e-9))
    assert np.mean(decided) > 0.9


def test_a_ct_prepared_from_the_shell(tmp_path):
    def run(*words):
        result = CliRunner().invoke(cli, [*map(str, words), "--force"])
        assert result.exit_code == 0, result.stderr
        return nibabel.load(words[2]).get_fdata().T

    ct, out = nibabel.load(path := libraries.EXAMPLES / "ct.nii.gz"), tmp_path / "out.nii"
    x, old, new = ct.get_fdata().T, np.float64(ct.header.get_zooms()[::-1]), (2.5, 0.8, 0.8)
    flags = ["--spacing", "0.8x0.8x2.5", "--like", "nnunet", "--mode", "bspline,z=nearest"]
    y = pipelines.nnunet_values(x, old, new, 3)
    ours = run("resize", path, out, *flags, "--mean", "auto", "--std", "auto")
    assert libraries.largest_difference(ours, (y - y.mean()) / y.std()) < 1e-4
    kept = np.multiply(ct.shape, ct.header.get_zooms())
    np.testing.assert_allclose(nibabel.load(out).header.get_zooms(), kept / y.shape[::-1], 1e-6)

    # nnU-Net normalises first.
    run("convert", path, scored := tmp_path / "scored.nii", "--mean", "auto", "--std", "auto")
    ours = run("resize", scored, out, *flags)
    assert libraries.largest_difference(ours, (y - x.mean()) / x.std()) < 1e-4
