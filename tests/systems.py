"""A mark for the tests that Windows cannot run."""

import os

import pytest

IS_POSIX = os.name == "posix"
posix_only = pytest.mark.skipif(
    not IS_POSIX, reason="needs POSIX links, permissions, signals or file names"
)
