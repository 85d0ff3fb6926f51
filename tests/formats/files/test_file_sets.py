"""An output of several files is whole, old or new, wherever its job is stopped."""

import itertools
import json
import os
import shutil
import warnings
from functools import partial
from pathlib import Path

import nibabel
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import resamp
from resamp import ResampError
from systems import posix_only

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork")

CHANGES = ("rename", "replace", "link", "unlink", "rmdir")
OUTPUTS = ["out.nhdr", "out.mhd", "out.nii", "out.png", "out.zarr"]


def source(name, output, value):
    """A file whose values, size, spacing and side files all tell this value."""
    x = np.full((2, 3, 4, 4 + value), value, np.uint8)
    if output.endswith(".png"):
        resamp.write(f"{name}.png", x[0, 0])
        Path(f"{name}.pgw").write_text(f"{value}\n0\n0\n-{value}\n0\n0\n")
        return f"{name}.png"
    x = x[0] if output.endswith(".zarr") else x
    nibabel.Nifti1Image(x.T, np.diag([value, 1, 1, 1.0])).to_filename(f"{name}.nii")
    if output == "out.nii":
        Path(f"{name}.bval").write_text(f"0 {value}\n")
        Path(f"{name}.json").write_text(json.dumps({"EchoTime": value}))
    return f"{name}.nii"


def value_of(output):
    image = resamp.read(output)
    [value] = np.unique(image.data).tolist()
    assert image.length("X") == 4 + value
    assert image.geometry.spacing[0] == value
    if output == "out.nii":
        assert np.loadtxt("out.bval")[1] == value
        assert json.loads(Path("out.json").read_text()) == {"EchoTime": value}
    return value


def stopping(monkeypatch, count, stop):
    """Call ``stop`` in place of this change to a folder."""
    calls = itertools.count()

    def change(real, *arguments, **keywords):
        if next(calls) == count:
            stop()
        return real(*arguments, **keywords)

    for name in CHANGES:
        monkeypatch.setattr(os, name, partial(change, getattr(os, name)))


def is_interrupted(monkeypatch, count, write):
    def stop():
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        stopping(patch, count, stop)
        try:
            write()
        except KeyboardInterrupt:
            return True
    return False


def is_killed(monkeypatch, count, write):
    if not hasattr(os, "fork"):
        pytest.skip("needs fork")
    if not (child := os.fork()):
        status = 1
        try:
            stopping(monkeypatch, count, lambda: os._exit(9))
            write()
            status = 0
        finally:
            os._exit(status)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, 9)
    return status == 9


@pytest.mark.parametrize("is_stopped", [is_interrupted, is_killed])
@pytest.mark.parametrize("output", OUTPUTS)
def test_a_stopped_job_leaves_the_old_or_the_new_and_a_rerun_finishes(
    monkeypatch, output, is_stopped
):
    if "zarr" in output:
        pytest.importorskip("zarr")
    warnings.simplefilter("ignore", resamp.ResampWarning)
    old, new = (resamp.open(source(name, output, k)) for k, name in enumerate(["old", "new"], 1))
    inputs, seen = set(os.listdir()), set()
    for count in itertools.count():
        for name in set(os.listdir()) - inputs:
            (shutil.rmtree if os.path.isdir(name) else os.unlink)(name)
        old.write(output)
        if not is_stopped(monkeypatch, count, lambda: new.write(output)):
            break
        try:
            seen.add(value_of(output))
        except ResampError:
            assert is_stopped is is_killed  # Only a kill can leave a folder without its name.
            assert output.endswith(".zarr")
        new.write(output, **({"resume": True} if "zarr" in output and count % 2 else {}))
        assert value_of(output) == 2
    assert 1 in seen and value_of(output) == 2


def test_a_header_is_absent_while_its_data_change(monkeypatch):
    """Other programs know nothing of our journal."""
    resamp.write("out.nhdr", np.zeros((2, 2), np.uint8), compression="none")
    states = set()

    def look():
        header = Path("out.nhdr").read_text() if os.path.exists("out.nhdr") else None
        states.add(header and ("sizes: 2 2" in header, os.path.getsize("out.raw")))

    for count in range(12):
        resamp.write("out.nhdr", np.zeros((2, 2), np.uint8), compression="none")
        with monkeypatch.context() as patch:
            stopping(patch, count, look)
            resamp.write("out.nhdr", np.zeros((3, 3), np.uint8), compression="none")
    assert states == {None, (True, 4), (False, 9)}


@pytest.mark.parametrize("linked", [False, pytest.param(True, marks=posix_only)])
def test_no_part_of_an_output_lands_on_a_part_of_the_input(command, noise, linked):
    resamp.write("scan.mhd", x := noise((5, 6, 7)), compression="none")
    if linked:
        os.symlink("scan.raw", "out.raw")
    output = "out.nhdr" if linked else "scan.nhdr"
    said = command("resize", "scan.mhd", output, "-f", "--scale=2", "--compression=none", code=2)
    assert "a part of the input" in said
    assert_array_equal(resamp.read("scan.mhd"), x)


def test_a_pair_is_rewritten_in_place(command, noise):
    resamp.write("scan.mhd", x := noise((5, 6, 7)))
    command("resize", "scan.mhd", "scan.mhd", "-f", "--scale=2", "--mode=nearest")
    assert_array_equal(resamp.read("scan.mhd"), np.kron(x, np.ones((2, 2, 2), np.uint8)))


def test_two_outputs_of_a_batch_do_not_share_a_data_file(command, noise):
    volumes = {"a.mhd": noise((5, 6, 7)), "b/a.nhdr": noise((5, 6, 7))}
    os.mkdir("b")
    for name, x in volumes.items():
        resamp.write(name, x)
    said = command("convert", *volumes, "--out-dir=out", "--compression=none", "-f", code=2)
    assert "would both write" in said
    [header] = [path for path in Path("out").iterdir() if path.suffix != ".raw"]
    assert_array_equal(resamp.read(header), volumes.get(header.name, volumes["b/a.nhdr"]))


def test_files_that_a_desktop_leaves_do_not_stop_a_rewrite(noise):
    pytest.importorskip("zarr")
    resamp.write("out.zarr", noise((4, 5)))
    for name in (".DS_Store", "._zarr.json", "._0", "desktop.ini", "Thumbs.db"):
        Path("out.zarr", name).write_bytes(b"\0\5\x16\7")
    resamp.write("out.zarr", x := noise((4, 5)))
    assert_array_equal(resamp.read("out.zarr"), x)
