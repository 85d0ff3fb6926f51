from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of public files beside the checkout; tests that need it skip without it."""
    if not (SHARED / "files").is_dir():
        pytest.skip("../shared is absent")
    return SHARED
