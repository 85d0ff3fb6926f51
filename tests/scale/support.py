"""What the tests of large volumes share."""

import numpy as np
from click.testing import CliRunner

from resamp import Image
from resamp.core.arrays import LazyArray
from resamp.core.plan import Planned
from resamp.core.spec import resize_spec
from resamp.plans.resize import ResizePlan
from resamp_cli.main import cli


class Watched(LazyArray):
    """A lazy array that records the regions asked of it."""

    def __init__(self, values, chunks=None, sequential=False):
        self.values, self.shape, self.dtype = values, values.shape, values.dtype
        self.chunks, self.sequential, self.regions = chunks, sequential, []

    def read(self, region):
        self.regions.append(region)
        return self.values[region].copy()

    @property
    def sizes(self):
        return [self.values[region].size for region in self.regions]


def noise(shape, dtype="uint16", seed=0):
    values = np.random.default_rng(seed).random(shape, np.float32) * 250
    return values.astype(dtype)


def resized(data, **attributes):
    return Planned(data, ResizePlan(data.shape, data.dtype, resize_spec(**attributes)))


def lazily_resized(image, **attributes):
    return Image(resized(image.data, **attributes), image.axes)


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
