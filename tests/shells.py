"""Fixtures that run commands."""

import json
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
from click.testing import CliRunner

from resamp_cli.group import cli

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


class Shell:
    """Runs command lines in a scratch folder, within this process."""

    def __call__(self, line, *more, status=0):
        result = CliRunner().invoke(cli, [*line.split(), *map(str, more)])
        assert result.exit_code == status, result.output
        assert "unexpected" not in result.stderr
        return result

    def json(self, line, *more, status=0):
        return json.loads(self(line, *more, "--json", status=status).stdout)

    def refuses(self, line, *words, more=()):
        """One line that has these words, exit 2, and nothing written."""
        before = sorted(Path().rglob("*"))
        result = self(line, *more, status=2)
        assert len(result.stderr.splitlines()) == 1, result.stderr
        for word in words:
            assert word in result.stderr
        assert sorted(Path().rglob("*")) == before

    def on_array(self, command, array, flags):
        np.save("in.npy", array)
        self(f"{command} in.npy out.npy -f {flags}")
        return np.load("out.npy")

    def nifti(self, name, array, affine=None, scaling=None, intent=0):
        """Saves an array given in ZYX order."""
        image = nibabel.Nifti1Image(
            array.T, np.eye(4) if affine is None else affine, dtype=array.dtype
        )
        image.header.set_xyzt_units("mm")
        image.header["intent_code"] = intent
        if scaling:
            image.header.set_slope_inter(*scaling)
        image.to_filename(name)

    def samples(self, *names):
        for name in names:
            shutil.copy(EXAMPLES / name, name)


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Shell()


@pytest.fixture
def rng():
    return np.random.default_rng(20)
