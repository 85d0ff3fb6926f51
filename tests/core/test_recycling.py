"""A large result's memory is used again, but only after its caller has let go of all of it."""

import numpy as np
import pytest

import resamp
from resamp.plans import recycling

pytestmark = pytest.mark.skipif(not recycling.SIZES, reason="this system has no MADV_FREE")


def large(value, rows=3000):
    return resamp.resize(np.full((4, 4), value, np.float32), sizes=[rows, 3000], mode="linear")


def test_a_dropped_result_is_reused_by_the_next_of_its_size():
    large(0), large(0)
    first = large(1)
    place = first.ctypes.data
    del first
    (spare,) = recycling._spare
    second = large(2)
    assert second.ctypes.data == place == spare.ctypes.data
    assert second.flags.writeable
    np.testing.assert_allclose(second[[0, -1]], 2, rtol=1e-6)


def test_a_view_keeps_its_result_alive():
    large(0), large(0)
    corner = large(1).T[:1, :1]
    others = [large(2), large(3)]
    assert (corner[0, 0], others[0][0, 0], others[1][0, 0]) == (1, 2, 3)


def test_nothing_is_kept_for_a_size_that_does_not_repeat():
    large(0), large(0)
    assert large(1, rows=3001).flags.owndata
    assert recycling._spare == []
