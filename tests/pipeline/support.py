"""What the tests of large volumes share."""

import numpy as np
from click.testing import CliRunner

import resamp
from resamp_cli.group import cli

TURN = np.array([[0.9, 0.3, 0.1, 0.05], [-0.3, 0.9, 0.2, 0], [0.1, -0.2, 1, 0.1]], np.float32)

# Each is a method and its keywords, for a CZYX volume of about 40 voxels a side in a medical frame.
FILTERS_AND_STEPS = [
    ("resize", {"scale": 0.43, "mode": "area"}),
    ("resize", {"scale": "1.3x0.6x0.8", "mode": "lanczos"}),
    ("resize", {"scale": 0.7, "mode": "lanczos", "like": "pillow"}),
    ("resize", {"spacing": 0.9, "mode": "bspline"}),
    ("resize", {"spacing": 0.9, "like": "nnunet"}),
    ("resize", {"scale": 1.2, "mode": "bspline,z=nearest"}),
    ("resize", {"bin": "3x2x2", "crop": "x=5:,c=1"}),
    ("resize", {"scale": 0.8, "mode": "lanczos", "nodata": 7, "extent": "50x20x31"}),
    ("resize", {"scale": 0.8, "orient": "SPL", "crop": "y=3:30", "mean": "0.1,0.2", "std": 3}),
    ("convert", {"orient": "IRA", "extent": "30x60", "fill": 5}),
    ("convert", {"mean": "auto", "std": "auto"}),
    ("warp", {"rotate": "x=10,z=30", "mode": "lanczos"}),
    ("warp", {"rotate": 20, "mode": "bspline", "expand": True}),
    ("warp", {"deskew": 31.8}),
]


def medical_volume(dtype="uint16"):
    geometry = resamp.Geometry(np.diag([1, 1, 1.5, 1]), "mm", "RAS")
    return resamp.Image(noise((2, 36, 41, 45), dtype), "CZYX", geometry)


def random_resize(rng, rank):
    mode = str(rng.choice(resamp.CHOICES["mode"]))
    attributes = {
        "mode": mode,
        "scales": [float(rng.choice([0.3, 0.4, 0.86, 1, 1.5, 2])) for _ in range(rank)],
        "antialias": mode not in ("nearest", "area") and bool(rng.integers(2)),
        "coordinate_transformation_mode": str(rng.choice(resamp.CHOICES["coord"])),
    }
    if attributes["coordinate_transformation_mode"] == "tf_crop_and_resize":
        attributes["roi"] = rng.uniform(-0.2, 1.2, 2 * rank).round(2).tolist()
    return attributes


def noise(shape, dtype="uint16", seed=0):
    values = np.random.default_rng(seed).random(shape, np.float32) * 250
    return values.astype(dtype)


def random_region(rng, shape):
    starts = [int(rng.integers(n)) for n in shape]
    ends = [int(rng.integers(low, n)) + 1 for low, n in zip(starts, shape, strict=True)]
    return tuple(map(slice, starts, ends))


def assert_same_bits(found, expected):
    found, expected = np.asarray(found), np.asarray(expected)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert found.tobytes() == expected.tobytes()


def files_in(folder):
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def succeeds(*arguments):
    result = CliRunner().invoke(cli, list(map(str, arguments)))
    assert result.exit_code == 0, result.stderr
    return result


def refused(*arguments):
    """The one line with which the command fails."""
    result = CliRunner().invoke(cli, list(map(str, arguments)))
    assert result.exit_code == 2, result.stderr
    assert len(result.stderr.splitlines()) == 1, result.stderr
    assert "unexpected" not in result.stderr, result.stderr
    return result.stderr
