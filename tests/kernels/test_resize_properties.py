"""Seeded random resizes against the oracle, over all attributes, types and layouts."""

import numpy as np
import pytest

import resamp
from accuracy import NUMBERS, TUNED, relaid
from random_jobs import any_rank, check_resize, picture_or_volume, random_resize


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("shapes", "types"), [(any_rank, NUMBERS), (picture_or_volume, TUNED)])
def test_agrees_with_the_oracle(seed, shapes, types):
    rng = np.random.default_rng(seed)
    for _ in range(60):
        x, attributes = random_resize(rng, shapes, types)
        given = relaid(rng, x)
        check_resize(x, resamp.resize(given, **attributes), attributes)
        assert given.astype(x.dtype).tobytes() == x.tobytes()
