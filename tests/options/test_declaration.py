"""The public signatures and the flags are those of ``resamp.OPTIONS``."""

import inspect

import click
import pytest

import resamp
from resamp import OPTIONS, Image
from resamp_cli.group import cli

OF_A_CALL = {"self", "threads"}
SIGNATURES = [
    (Image.resize, ["resize"], OF_A_CALL),
    (Image.convert, ["convert"], OF_A_CALL),
    (Image.warp, ["warp"], OF_A_CALL),
    (Image.clip, ["clip"], OF_A_CALL),
    (Image.view, ["view"], OF_A_CALL),
    (Image.write, ["write"], {"self", "path"}),
    (resamp.Recipe.__init__, ["resize"], OF_A_CALL),
    (resamp.open, ["open"], {"source"}),
    (resamp.read, ["open"], {"path"}),
    (
        resamp.batch,
        ["open", "write", "batch"],
        {"sources", "resize", "warp", "clip", "convert", "view"},
    ),
]


@pytest.mark.parametrize(("function", "tables", "own"), SIGNATURES)
def test_a_signature_has_the_declared_keywords_and_defaults(function, tables, own):
    declared = {name: option.default for table in tables for name, option in OPTIONS[table].items()}
    parameters = inspect.signature(function).parameters
    found = {name: each.default for name, each in parameters.items() if name not in own}
    if function is resamp.batch:  # As a command, it needs a folder and replaces nothing unasked.
        declared |= {"out_dir": inspect.Parameter.empty, "overwrite": False}
    assert found == declared


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("resize", "resize"),
        ("convert", "convert"),
        ("gridsample", "warp"),
        ("clip", "clip"),
        ("view", "view"),
    ],
)
def test_a_command_has_a_flag_for_each_keyword(name, method):
    tables = OPTIONS[method] | OPTIONS["open"] | OPTIONS["write"] | OPTIONS["batch"]
    flags = [each for each in cli.get_command(None, name).params if isinstance(each, click.Option)]
    own = ["as_json", "quiet", *["config"] * (name == "resize")]  # that is Recipe.from_config
    assert sorted(each.name for each in flags) == sorted([*tables, *own])


def test_a_misspelt_keyword_fails_at_once():
    with pytest.raises(TypeError, match="antialais"):
        resamp.Recipe("9x9", antialais=False)
    with pytest.raises(TypeError, match="qualty"):
        resamp.batch(["absent.png"], "out", resize={"size": "9x9"}, qualty=9)
    with pytest.raises(resamp.ResampError, match="'sise'"):
        resamp.batch(["absent.png"], "out", resize={"sise": "9x9"})
