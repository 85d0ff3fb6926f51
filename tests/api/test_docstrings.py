"""Every public name has a NumPy-style docstring whose example runs, and the API page is current."""

import doctest
import inspect
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import docstring_parser
import numpy as np
import pytest

import resamp

ROOT = Path(__file__).parents[2]
PAGE = SimpleNamespace(**runpy.run_path(str(ROOT / "docs" / "make_api_page.py")))
NAMES = [name for names in PAGE.SECTIONS.values() for name in names]
DOCUMENTED = dict(pair for name in NAMES for pair in PAGE.list_documented(name))


def test_the_page_has_every_public_name():
    assert {*NAMES, "CHOICES", "OPTIONS"} == {*resamp.__all__, "open"}


def test_the_page_is_current():
    assert PAGE.PAGE.read_text("utf-8") == PAGE.make_page(), "run python docs/make_api_page.py"


@pytest.mark.parametrize("name", DOCUMENTED)
def test_a_docstring_has_each_parameter_and_the_result(name):
    value = DOCUMENTED[name]
    parsed = docstring_parser.parse(value.__doc__, docstring_parser.DocstringStyle.NUMPYDOC)
    described = [word for each in parsed.params for word in each.arg_name.split(", ")]
    assert sorted(described) == sorted(each.name for each in PAGE.list_parameters(value))
    if not inspect.isclass(value):
        returns_nothing = inspect.signature(value).return_annotation in (None, "None")
        assert (parsed.returns is None) == returns_nothing
    assert all(each.__doc__ for each in PAGE.list_properties(value).values())


@pytest.mark.filterwarnings("ignore::resamp.ResampWarning")
@pytest.mark.parametrize("name", [name for name in DOCUMENTED if not name.startswith("cache.")])
def test_an_example_prints_what_it_says(name, shell):
    shutil.copytree(ROOT / "examples", "examples")
    text, names = DOCUMENTED[name].__doc__, {"np": np, "resamp": resamp}
    example = doctest.DocTestParser().get_doctest(text, names, name, None, None)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


def test_the_examples_of_the_cache_run_on_a_copy_of_it(tmp_path):
    shutil.copytree(resamp.cache.warm("int16")[1], tmp_path / "kernels")
    text = "\n\n".join([">>> import resamp", resamp.cache.warm.__doc__, resamp.cache.clear.__doc__])
    (tmp_path / "examples.txt").write_text(text, "utf-8")
    command = [sys.executable, "-m", "doctest", "-v", tmp_path / "examples.txt"]
    environment = os.environ | {"RESAMP_CACHE_DIR": str(tmp_path / "kernels")}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and "5 passed" in done.stdout, done.stdout
