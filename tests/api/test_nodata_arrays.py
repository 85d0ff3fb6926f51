"""``resamp.resize(nodata=)``."""

import ml_dtypes
import numpy as np
import pytest

import resamp


@pytest.mark.parametrize(
    ("dtype", "hole"),
    [("int16", -9999), ("float32", np.nan), *((ml_dtypes.bfloat16, v) for v in (0, -64, np.nan))],
)
def test_no_data_gets_no_weight(dtype, hole):
    x = np.full((8, 8), 10, dtype)
    x[:4, :4] = hole
    for side in (12, 16):
        out = np.empty((side, side), dtype)
        assert resamp.resize(x, sizes=[side, side], mode="linear", nodata=hole, out=out) is out
        expected = np.full((side, side), 10, dtype)
        expected[: side // 2, : side // 2] = hole
        np.testing.assert_array_equal(out.astype(float), expected.astype(float))


def test_a_wrong_out_is_refused():
    with pytest.raises(resamp.ResampError, match="out is"):
        resamp.resize(np.ones(4), sizes=[8], mode="linear", nodata=0, out=np.empty(7))


def test_a_bfloat16_result_steps_aside_from_no_data():
    x = np.array([-1, 1, 0, 0], ml_dtypes.bfloat16)
    valid, missing = resamp.resize(x, sizes=[2], mode="linear", nodata=0).astype(float)
    assert missing == 0 and 0 < abs(valid) < 1e-30
