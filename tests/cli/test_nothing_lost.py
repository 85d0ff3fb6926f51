"""No file is replaced unasked, no output lands on an input, and nothing is left half made."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import resamp
from pipeline.support import assert_same_bits, files_in, noise, refused, succeeds
from resamp import ResampError
from systems import posix_only

pytestmark = pytest.mark.filterwarnings("error::resamp.ResampWarning")
X = noise((5, 8, 8), "uint8")


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("in.npy", X)


def meanwhile(event):
    """Under a budget even a small job reports its progress, from the middle of the write."""
    return resamp.limits("99G", progress=lambda *_: event())


def no_links(*_):
    raise OSError(errno.EPERM, "Operation not permitted")


@pytest.mark.parametrize("link", [os.link, no_links])
@pytest.mark.parametrize("name", ["out.npy", "out.nii.gz", "out.tif"])
def test_a_file_that_appears_meanwhile_stays(name, link, monkeypatch):
    monkeypatch.setattr(os, "link", link)
    image = resamp.open("in.npy")
    theirs = meanwhile(lambda: Path(name).write_text("theirs"))
    with theirs, pytest.raises(ResampError, match="appeared"):
        image.write(name, overwrite=False)
    assert Path(name).read_text() == "theirs"
    os.remove(name)
    image.write(name, overwrite=False)
    assert_same_bits(resamp.read(name).data, X)
    assert sorted(os.listdir()) == ["in.npy", name]


def test_a_store_that_appears_meanwhile_stays(tmp_path):
    pytest.importorskip("zarr")
    resamp.write("theirs.zarr", X[0])
    before = files_in(tmp_path / "theirs.zarr")
    theirs = meanwhile(lambda: os.rename("theirs.zarr", "out.zarr"))
    with theirs, pytest.raises(ResampError, match="appeared"):
        resamp.open("in.npy").write("out.zarr", overwrite=False)
    assert files_in(tmp_path / "out.zarr") == before


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_a_store_that_holds_more_is_not_replaced(version):
    zarr = pytest.importorskip("zarr")
    for _ in range(2):  # Its own levels need no word.
        resamp.write("out.zarr", X, levels=2, zarr_version=version)
    root = zarr.open_group("out.zarr")
    root.create_group("labels").create_array("nuclei", data=X)
    root.create_group("tables")
    with pytest.raises(resamp.ResampError, match="would delete labels/nuclei and tables"):
        resamp.write("out.zarr", X + 1)
    np.testing.assert_array_equal(zarr.open_array("out.zarr/labels/nuclei")[:], X)
    for name in ("labels", "tables"):
        shutil.move(f"out.zarr/{name}", name)
    resamp.write("out.zarr", X + 1)
    np.testing.assert_array_equal(resamp.read("out.zarr"), X + 1)


@pytest.mark.parametrize("diff", ["a.png", "./b.png", pytest.param("link.png", marks=posix_only)])
def test_a_comparison_keeps_what_it_compares(diff, tmp_path):
    resamp.write("a.png", X[0])
    resamp.write("b.png", X[1])
    if diff == "link.png":
        os.symlink("a.png", diff)
    before = files_in(tmp_path)
    assert "the input" in refused("compare", "a.png", "b.png", "--diff", diff, "-f")
    with pytest.raises(ResampError, match="the input"):
        resamp.compare(resamp.open("a.png").resize(scale=1), resamp.open("b.png"), diff=diff)
    assert files_in(tmp_path) == before


def test_no_output_lands_in_a_folder_that_is_read(tmp_path):
    resamp.write("stack/", X)
    before = files_in(tmp_path)
    assert "overlap" in refused("compare", "stack", "in.npy", "--diff", "stack/diff.png")
    assert "the input stack" in refused("resize", "in.npy", "stack", "--out-dir=stack", "--scale=2")
    assert files_in(tmp_path) == before


def test_no_output_lands_on_the_model():
    resamp.open("in.npy").clip(1, 2).to_onnx("model.pb")
    assert "the input" in refused("run", "model.pb", "-i", "in.npy", "-o", "model.pb", "-f")


@posix_only
@pytest.mark.parametrize("suffix", [".npy", ".zarr", "/"])
@pytest.mark.parametrize("letter", ["a", "😀", "\udcff"])
def test_a_name_works_or_is_refused_before_the_work(letter, suffix):
    pytest.importorskip("zarr")
    if letter == "\udcff" and sys.platform != "linux":
        pytest.skip("other systems take only Unicode")
    most = os.pathconf(".", "PC_NAME_MAX") - len(suffix.rstrip("/"))
    count = most // len(os.fsencode(letter))
    name = letter * (count - len(".partial") * (suffix == ".zarr")) + suffix
    for _ in range(1 if suffix == "/" else 2):
        succeeds("resize", "in.npy", name, "--scale=1", "-f")
    assert_same_bits(resamp.read(name).data, X)
    with meanwhile(pytest.fail), pytest.raises(ResampError, match="too long"):
        resamp.open("in.npy").write(letter * (count + (suffix != ".zarr")) + suffix)
    assert len(os.listdir()) == 2


SIGNALLED_JOB = """
import os, signal, sys
from resamp_cli.main import main
number = getattr(signal, sys.argv.pop(1))
signal.signal(number, getattr(signal, sys.argv.pop(1)))
def after_a_signal(function):
    def call(path, *rest):
        if path.endswith(".part"):
            signal.raise_signal(number)
        return function(path, *rest)
    return call
os.link, os.unlink = after_a_signal(os.link), after_a_signal(os.unlink)
main()
"""


def signalled(name, disposition):
    """The signal comes before the output is in place, and again during the cleaning."""
    job = [name, disposition, "resize", "in.npy", "out.npy", "--scale=1"]
    return subprocess.run([sys.executable, "-c", SIGNALLED_JOB, *job]).returncode


@posix_only
@pytest.mark.parametrize("name", ["SIGHUP", "SIGTERM", "SIGXCPU"])
def test_a_signal_that_comes_twice_leaves_nothing(name):
    assert signalled(name, "SIG_DFL") == 128 + getattr(signal, name)
    assert os.listdir() == ["in.npy"]


@posix_only
def test_under_nohup_the_job_goes_on():
    assert signalled("SIGHUP", "SIG_IGN") == 0
    assert_same_bits(np.load("out.npy"), X)


@posix_only
def test_a_terminal_that_has_gone_does_not_fail_the_job():
    terminal, line = os.openpty()
    os.close(terminal)
    job = [sys.executable, "-m", "resamp_cli", "resize", "in.npy", "out.npy", "--scale=1"]
    with open(line, "wb") as gone:
        assert subprocess.run(job, stderr=gone).returncode == 0


def test_a_dask_result_keeps_the_arrays_of_its_call():
    da = pytest.importorskip("dask.array")
    x, grid = noise((1, 1, 9, 9), "f"), noise((1, 4, 4, 2), "f") / 250 - 0.9
    low, scales = np.array(50.0), np.array([1, 1, 2, 2], "f")

    def results(lazy, lazy_grid):
        return [
            resamp.grid_sample(lazy, grid),
            resamp.grid_sample(x, lazy_grid),
            resamp.clip(lazy, low),
            resamp.resize(lazy, scales=scales),
        ]

    expected, found = results(x, grid), results(da.from_array(x, 4), da.from_array(grid, 2))
    for reused in (x, grid, low, scales):
        reused += 0.75
    for lazy, values in zip(found, expected, strict=True):
        assert_same_bits(lazy.compute(), values)


@pytest.mark.parametrize(
    ("out", "theirs", "keywords"),
    [
        ("out.nhdr", "out.raw", {"compression": "none"}),
        ("out.npy", "m.onnx", {"emit_onnx": "m.onnx"}),
    ],
)
def test_a_side_file_that_appears_meanwhile_stays(out, theirs, keywords):
    image = resamp.open("in.npy").resize(scale=2)
    appears = meanwhile(lambda: Path(theirs).write_text("theirs"))
    with appears, pytest.raises(ResampError, match="appeared"):
        image.write(out, overwrite=False, **keywords)
    assert Path(theirs).read_text() == "theirs"


def test_only_the_image_itself_is_replaced_in_place(tmp_path):
    for name in ("a.nii", "atlas.nii"):
        resamp.write(name, X)
    before = files_in(tmp_path)
    assert "the input" in refused("gridsample", "a.nii", "atlas.nii", "-r", "atlas.nii", "-f")
    assert files_in(tmp_path) == before
    succeeds("gridsample", "a.nii", "a.nii", "-r", "a.nii", "-f")


def test_a_lazy_image_keeps_the_arrays_of_its_call():
    x, flow = noise((8, 9), "f"), noise((8, 9, 2), "f") / 250
    images = [resamp.Image(x, "YX").resize(scale=2), resamp.Image(x, "YX").warp(flow=flow)]
    expected = [image.to_numpy() for image in images]
    x += 1
    flow += 1
    for image, values in zip(images, expected, strict=True):
        assert_same_bits(image.to_numpy(), values)


def test_a_detached_output_does_not_take_another_headers_data_file(tmp_path):
    x, out, renamed = np.ones((4, 6), np.uint8), tmp_path / "out.nhdr", tmp_path / "in.nhdr"
    resamp.write(out, x)
    resamp.write(out, 2 * x)  # its own data file may be replaced
    out.rename(renamed)
    with pytest.raises(resamp.ResampError, match="would replace a part of the input"):
        resamp.open(renamed).resize(scale=0.5).write(out)
    np.testing.assert_array_equal(resamp.read(renamed).data, 2 * x)
