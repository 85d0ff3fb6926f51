"""Many files with --out-dir."""

import os
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import resamp
import resamp.api.writing


@pytest.fixture
def names(shell, rng):
    names = ["a.png", "b b.PNG", "größe.jpg", "d.tif"]
    for name in names:
        Image.fromarray(rng.integers(0, 256, (20, 30, 3), np.uint8)).save(name)
    return names


def test_each_file_is_as_if_done_alone(shell, names):
    result = shell("resize --out-dir new/small --size 9x7 --threads 3", *names)
    assert result.stderr.endswith("4 of 4 files written to new/small\n")
    assert sorted(os.listdir("new/small")) == sorted(names)
    for name in names:
        shell("resize --size 9x7", name, f"alone-{name}")
        shell("compare", f"new/small/{name}", f"alone-{name}")


def test_clip_and_gridsample_with_another_format(shell, names):
    np.savetxt("theta.txt", np.eye(3))
    shell("clip --out-dir clipped --format npy --max 9", *names)
    shell("gridsample --out-dir warped --format .ome.tif --theta theta.txt", *names)
    assert np.load("clipped/größe.npy").max() == 9
    shell("compare warped/a.ome.tif a.png")


def test_inputs_that_share_an_output_name_fail_alone(shell, names):
    Image.open("d.tif").save("d.png")
    said = shell("resize --out-dir out --format png --scale 2", *names, "d.png", status=2).stderr
    assert "d.tif and d.png" in said and "3 of 5 files written" in said
    assert len(list(Path("out").iterdir())) == 3 and not Path("out/d.png").exists()


def test_a_bad_flag_is_one_error_for_all(shell, names):
    shell.refuses("resize --out-dir out --scale two", "two", more=names)
    shell.refuses("resize --out-dir out --scale 2 --format xyz", ".png", more=names)
    shell.refuses("resize --out-dir a.png --scale 2", "not a folder", more=names)


def test_a_bad_file_does_not_stop_the_rest(shell, names, tmp_path):
    (tmp_path / "bad.png").write_bytes((tmp_path / "a.png").read_bytes()[:99])
    facts = shell.json("resize --out-dir out --scale 2 bad.png gone.png", *names, status=2)
    assert [failure["path"] for failure in facts["failed"]] == ["bad.png", "gone.png"]
    assert [result["input"]["path"] for result in facts["results"]] == names
    assert sorted(os.listdir("out")) == sorted(names)


def test_skip_existing_resumes(shell, names):
    shell("resize --out-dir out --scale 2 a.png")
    assert "--force" in shell("resize --out-dir out --scale 3 a.png", status=2).stderr
    assert "1 skipped" in shell("resize --out-dir out --scale 3 --skip-existing", *names).stderr
    assert (Image.open("out/a.png").size, Image.open("out/d.tif").size) == ((60, 40), (90, 60))


def test_a_dry_run_leaves_no_folder(shell, names):
    assert len(shell("resize --out-dir x/y --scale 2 --dry-run", *names).stdout.splitlines()) == 4
    assert not os.path.exists("x")


def test_files_too_large_to_share_the_memory_take_turns(shell, names, monkeypatch):
    writing, counts, write = [], [], resamp.api.writing.write

    def counted(image, path, options):
        writing.append(path)
        time.sleep(0.02)
        counts.append(len(writing))
        written = write(image, path, options)
        writing.remove(path)
        return written

    monkeypatch.setattr(resamp.api.writing, "write", counted)
    monkeypatch.setattr("resamp.pipeline.machine.available_bytes", lambda: 100_000)
    shell("resize --out-dir out --scale 2 --threads 4", *names)
    assert counts == [1] * 4


def test_files_run_side_by_side(shell, names, monkeypatch):
    together, write = threading.Barrier(2, timeout=20), resamp.api.writing.write

    def write_together(*arguments, **keywords):
        together.wait()
        return write(*arguments, **keywords)

    monkeypatch.setattr(resamp.api.writing, "write", write_together)
    shell("resize --out-dir out --scale 2 --threads 2", *names)
