"""Exact percentiles, from compiled histograms."""

import numpy as np
import pytest

from resamp.pipeline.rawfile import RawFile
from resamp.plans import statistics
from resamp.steps.nodata import NoData
from resamp.steps.percentiles import compute_percentiles


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "i4", "u8", "i8", "f2", "f4", "f8"])
@pytest.mark.parametrize("missing", [None, 3])
def test_percentiles_are_numpys(rng, monkeypatch, tmp_path, dtype, missing):
    monkeypatch.setattr(statistics, "_MIN_VALUES_PER_THREAD", 700)
    values = rng.normal(0, 30, 2500)
    values = (np.abs(values) if dtype[0] == "u" else values).astype(dtype)
    values[::11] = 3
    if dtype[0] == "f":
        values[::7] = np.nan
    values.tofile(tmp_path / "raw")
    for shares in [(0, 100), (0.1, 37.5), (50, 99.9)]:
        expected = np.nanpercentile(values[values != missing].astype(float), shares)
        for data in (values, RawFile(tmp_path / "raw", 0, values.shape, values.dtype)):
            found = compute_percentiles(
                [data], shares, missing and NoData(missing, missing), threads=3
            )
            np.testing.assert_allclose(found, expected, rtol=1e-12)
