"""Seeded random resizes against the oracle, over all attributes, types and layouts."""

import numpy as np
import pytest

import resamp
from accuracy import NUMBERS, TUNED, relaid
from random_jobs import any_rank, check_resize, picture_or_volume, random_resize
from resamp.core.regions import split, whole
from resamp.core.spec import resize_spec
from resamp.plans.resize import ResizePlan


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("shapes", "types"), [(any_rank, NUMBERS), (picture_or_volume, TUNED)])
def test_agrees_with_the_oracle(seed, shapes, types):
    rng = np.random.default_rng(seed)
    for _ in range(60):
        x, attributes = random_resize(rng, shapes, types)
        given = relaid(rng, x)
        check_resize(x, resamp.resize(given, **attributes), attributes)
        assert given.astype(x.dtype).tobytes() == x.tobytes()


@pytest.mark.parametrize("seed", range(4))
def test_bits_do_not_depend_on_tiles_or_threads(seed):
    rng = np.random.default_rng(100 + seed)
    for _ in range(40):
        x, attributes = random_resize(rng, picture_or_volume, TUNED)
        if rng.integers(8) == 0:
            attributes["mode"] = "label"
        plan = ResizePlan(x.shape, x.dtype, resize_spec(**attributes))
        expected = resamp.resize(x, threads=1, **attributes)
        assert resamp.resize(x, threads=5, **attributes).tobytes() == expected.tobytes()
        tiled = np.empty_like(expected)
        tile = [int(rng.integers(n // 3, n + 1)) or 1 for n in plan.out_shape]
        for region in split(whole(plan.out_shape), tile):
            plan.run(x[plan.source_region(region)], region, out=tiled[region])
        assert tiled.tobytes() == expected.tobytes()
