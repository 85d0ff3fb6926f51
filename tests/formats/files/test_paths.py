"""A local path is only ever a path, and nothing is deleted that resamp did not make."""

import os
from pathlib import Path

import numpy as np
import pytest

import resamp
from systems import IS_POSIX, posix_only

# What some library takes for a URL chain, a pattern, a template or an offset into a file.
ODD_NAMES = ["run::1", "zip::run", "run*", "run[0-9]", "run{0}", "run%d", "run@8", "run?a#b", "~"]
OUTPUTS = ["a.zarr", "a.ome.tif", "a.nii.gz", "a.nhdr", "a.npy", "slices/"]


def tree(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture
def neighbours():
    for name in ("run", "run1", "zip"):
        os.mkdir(name)
        Path(name, "notes.txt").write_text("mine")
    return tree(".")


@posix_only
@pytest.mark.parametrize("is_inside", [False, True])
@pytest.mark.parametrize("folder", ODD_NAMES)
def test_an_odd_folder_is_a_plain_folder(
    command, monkeypatch, noise, neighbours, tmp_path, folder, is_inside
):
    values = noise((5, 8, 9))
    np.save("in.npy", values)
    os.mkdir(folder)
    monkeypatch.chdir(folder if is_inside else ".")
    for name in OUTPUTS:
        out = name if is_inside else f"{folder}/{name}"
        command("resize", tmp_path / "in.npy", out, "--scale", "1")
        np.testing.assert_array_equal(resamp.read(out).data, values)
    monkeypatch.chdir(tmp_path)
    assert {path: path.read_bytes() for path in neighbours} == neighbours
    assert sorted(os.listdir()) == sorted([folder, "in.npy", "run", "run1", "zip"])


@pytest.mark.parametrize("name", ["METADATA.ome.xml", ".zattrs", "empty/"])
def test_a_partial_folder_that_is_not_ours_stays(command, noise, name):
    np.save("in.npy", noise((8, 9)))
    os.mkdir("out.zarr.partial")
    theirs = Path("out.zarr.partial", name)
    theirs.mkdir() if name.endswith("/") else theirs.touch()
    assert "in the way" in command("resize", "in.npy", "out.zarr", "--scale", "1", "-f", code=2)
    assert theirs.exists()


def test_clearing_the_cache_leaves_files_that_only_look_like_kernels(command, monkeypatch):
    os.mkdir("cache", 0o700)
    monkeypatch.setenv("RESAMP_CACHE_DIR", "cache")
    theirs = ["resamp_notes.kernel", "resamp_notes.kernel.txt"]
    for name in [*theirs, "resamp_clip_run_0123456789abcdef.kernel"]:
        Path("cache", name).touch()
    command("cache", "clear")
    assert sorted(os.listdir("cache")) == theirs


@pytest.mark.skipif(IS_POSIX, reason="other systems allow a colon")
@pytest.mark.parametrize("name", ["at 12:30.png", "at 12:30.zarr", "at 12:30.mhd"])
def test_a_colon_makes_no_hidden_stream(name):
    with pytest.raises(resamp.ResampError, match="no colon"):
        resamp.write(name, np.zeros((2, 2), np.uint8))
    assert not os.listdir()
