"""A limit too high to reach in a test, and the parser of literal inputs."""

import numpy as np
import pytest

import resamp
from graph.building import f32, loop
from resamp.graph.files.tensor_files import parse_literal
from resamp.graph.loading import settings
from resamp.graph.loading.settings import Limits


def test_loop_trips_are_counted_and_the_limit_can_be_lifted(monkeypatch):
    monkeypatch.setattr(settings, "Limits", lambda: Limits(loop_trips=50))
    model = loop(60, "d = Greater (v, zero)")
    with pytest.raises(resamp.ResampError, match="limit of 50 trips"):
        resamp.run(model, f32(1))
    assert resamp.run(model, f32(1), unlimited=True)["y"].tolist() == [1]
    # torch writes a while loop as one of 2**63 - 1 trips with a condition.
    loaded = resamp.load_model(loop(2**63 - 1, "d = Less (v, zero)"))
    for _ in range(30):
        assert loaded.run(f32(-1))["y"].tolist() == [1]


def test_literals():
    assert parse_literal("1,1,2.5,2.5") == parse_literal("[1, 1, 5/2, 25e-1]") == [1, 1, 2.5, 2.5]
    assert parse_literal("−inf") == -np.inf and parse_literal("True") is True
    assert parse_literal("9007199254740993") == 2**53 + 1 and parse_literal("") == []
    for text in ("1,,2", "1/0", "photo.jpg", "1.2.3", "1;2", "1-2"):
        assert parse_literal(text) is None
