"""``resamp.resize(nodata=)``."""

import numpy as np
import pytest

import resamp


@pytest.mark.parametrize(("dtype", "hole"), [("int16", -9999), ("float32", np.nan)])
def test_no_data_gets_no_weight(dtype, hole):
    x = np.full((8, 8), 10, dtype)
    x[:4, :4] = hole
    for side in (12, 16):
        out = np.empty((side, side), dtype)
        assert resamp.resize(x, sizes=[side, side], mode="linear", nodata=hole, out=out) is out
        expected = np.full((side, side), 10, dtype)
        expected[: side // 2, : side // 2] = hole
        np.testing.assert_array_equal(out, expected)


def test_a_wrong_out_is_refused():
    with pytest.raises(resamp.ResampError, match="out is"):
        resamp.resize(np.ones(4), sizes=[8], mode="linear", nodata=0, out=np.empty(7))
