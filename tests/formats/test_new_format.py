"""The module shown in docs/adding-a-format.md works."""

import re
import sys
import types
from pathlib import Path

import numpy as np
import PIL.Image

import resamp
from resamp.formats.common import registry

PAGE = Path(__file__).parents[2] / "docs" / "adding-a-format.md"


def test_one_row_and_one_module_add_a_format(monkeypatch, noise):
    module = types.ModuleType("pgm")
    exec(re.search(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)[1], vars(module))
    row = registry.Format("PGM", "pgm", (".pgm",), ((0, b"P5"),))
    monkeypatch.setitem(sys.modules, "resamp.formats.pgm", module)
    monkeypatch.setattr(registry, "FORMATS", (*registry.FORMATS, row))
    monkeypatch.setitem(registry._BY_SUFFIX, ".pgm", row)
    values = noise((5, 7))
    resamp.write("out.pgm", values)
    with PIL.Image.open("out.pgm") as picture:
        np.testing.assert_array_equal(picture, values)
    np.testing.assert_array_equal(resamp.read("out.pgm").data, values)
