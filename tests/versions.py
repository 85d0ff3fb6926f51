"""For tests whose peer, or whose way of making an input, is newer than our floors."""

from importlib.metadata import version

import pytest
from packaging.version import Version


def has(package, least):
    return Version(version(package)) >= Version(least)


def needs(package, least):
    return pytest.mark.skipif(not has(package, least), reason=f"needs {package} {least}")


# The preset that follows the Pillow that is installed.
PILLOW = "pillow" if has("pillow", "13") else "pillow12"
