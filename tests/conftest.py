import os
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"
# Kernels are kept from run to run, but not in the user's own cache.
os.environ.setdefault("RESAMP_CACHE_DIR", str(Path(__file__).parents[1] / ".kernel_cache"))


@pytest.fixture(scope="session")
def shared():
    """The folder of public files beside the checkout; tests that need it skip without it."""
    if not (SHARED / "files").is_dir():
        pytest.skip("../shared is absent")
    return SHARED
