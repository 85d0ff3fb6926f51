"""``--help`` has every flag once, in sections."""

import re

import click
import pytest

from resamp_cli.group import cli
from resamp_cli.overview import COMMANDS


@pytest.mark.parametrize("name", COMMANDS)
def test_every_flag_is_listed_once(shell, name):
    command = cli.get_command(None, name)
    flags = [each.opts[-1] for each in command.params if isinstance(each, click.Option)]
    sections = re.split(r"^\w.*:$", shell(f"{name} --help").stdout, maxsplit=1, flags=re.M)[1]
    listed = re.findall(r"^  (?:-\w, )?(--[\w-]+)", sections, re.M)
    assert sorted(listed) == sorted([*flags, "--help"])


@pytest.mark.parametrize(
    ("name", "first"),
    [("resize", "Size"), ("convert", "Steps"), ("gridsample", "Registration"), ("clip", "Bounds")],
)
def test_a_command_s_own_flags_come_first(shell, name, first):
    titles = re.findall(r"^(\w.*):$", shell(f"{name} --help").stdout, re.M)
    assert titles[0].startswith(first)
    assert titles[-5:] == ["Output", "Input", "Many files", "Large files", "General"]
