import warnings

import numpy as np
import pytest
from click.testing import CliRunner

from resamp_cli.group import cli


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    """Tests name their files plainly, and any warning that they do not expect fails them."""
    monkeypatch.chdir(tmp_path)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", module=r"resamp\b")
        from resamp import ResampWarning

        warnings.simplefilter("error", ResampWarning)
        yield


@pytest.fixture
def noise():
    generator = np.random.default_rng(5)

    def make(shape, dtype=np.uint8):
        dtype = np.dtype(dtype)
        if dtype.kind == "b":
            return generator.random(shape) < 0.5
        if dtype.kind in "fc":
            return generator.normal(size=shape).astype(dtype)
        limits = np.iinfo(dtype)
        return generator.integers(limits.min, limits.max, shape, dtype, endpoint=True)

    return make


@pytest.fixture
def smooth():
    """A 48×64 RGB picture that lossy codecs keep well."""
    y, x = np.mgrid[:48, :64]
    return np.stack([40 + 3 * x, 30 + 4 * y, 220 - x - 2 * y], axis=-1).astype(np.uint8)


@pytest.fixture
def command():
    """Runs resamp, checks its exit code, and gives what it printed on stderr."""

    def run(*words, code=0):
        result = CliRunner().invoke(cli, list(map(str, words)))
        assert result.exit_code == code, (result.stderr, result.exception)
        return result.stderr

    return run


@pytest.fixture
def halve(command):
    """Halves a file. Each output is then the mean of a 2×2 or 2×2×2 block."""
    return lambda source, out, *flags: command(
        "resize", source, out, "--scale", "0.5", "--no-antialias", *flags
    )


@pytest.fixture
def oblique():
    """An RAS affine with unequal spacings, turned about two axes."""
    c, s = np.cos(0.3), np.sin(0.3)
    turn = np.array([[c, -s, 0], [s, c, 0], [0, 0, 1]]) @ [[1, 0, 0], [0, c, -s], [0, s, c]]
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = turn * [-0.5, 0.75, 2.0], [10, -20, 30]
    return affine
