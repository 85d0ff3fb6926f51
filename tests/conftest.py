import functools
import inspect
import os
from pathlib import Path

import pytest
from click.testing import CliRunner

pytest_plugins = ["kernel_spies", "shells"]

SHARED = Path(__file__).resolve().parents[2] / "shared"
# Kernels are kept from run to run, but not in the user's own cache.
os.environ.setdefault("RESAMP_CACHE_DIR", str(Path(__file__).parents[1] / ".kernel_cache"))
if "mix_stderr" in inspect.signature(CliRunner).parameters:  # click before 8.2
    CliRunner.__init__ = functools.partialmethod(CliRunner.__init__, mix_stderr=False)


@pytest.fixture(scope="session")
def shared():
    """The folder of public files beside the checkout; tests that need it skip without it."""
    if not (SHARED / "files").is_dir():
        pytest.skip("../shared is absent")
    return SHARED


@pytest.fixture(autouse=True)
def without_word_of_compiling(monkeypatch):
    """Which test is the first to need a kernel is chance, so it must not change what is said."""
    monkeypatch.setattr("resamp.runtime.cache.report_note", lambda text: None)
