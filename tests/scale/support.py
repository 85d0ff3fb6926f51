"""What the tests of large volumes share."""

import numpy as np
from click.testing import CliRunner

import resamp
from resamp_cli.main import cli

TURN = np.array([[0.9, 0.3, 0.1, 0.05], [-0.3, 0.9, 0.2, 0], [0.1, -0.2, 1, 0.1]], np.float32)


def random_resize(rng, rank):
    mode = str(rng.choice(["nearest", "linear", "cubic", "label"]))
    attributes = {
        "mode": mode,
        "scales": [float(rng.choice([0.3, 0.4, 0.86, 1, 1.5, 2])) for _ in range(rank)],
        "antialias": mode != "nearest" and bool(rng.integers(2)),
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
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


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
