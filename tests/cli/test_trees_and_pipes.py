"""-R, and - for standard input and output."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import resamp
from resamp_cli.group import cli
from systems import posix_only

TREE = ["top.png", "cats/1.png", "cats/old/1.JPG", "dogs/1.png"]


@pytest.fixture
def tree(shell, rng):
    for name in TREE:
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (20, 30, 3), np.uint8)).save(f"data/{name}")


def files(folder):
    return {p.relative_to(folder).as_posix() for p in Path(folder).rglob("*") if p.is_file()}


def piped(line, content=None, status=0):
    result = CliRunner().invoke(cli, line.split(), input=content)
    assert result.exit_code == status, result.stderr
    return result


@pytest.mark.parametrize("root", ["data", "data/", "./data/."])
def test_a_tree_is_mirrored(shell, tree, root):
    for other in ("labels.csv", "cats/._1.png", ".cache/1.png"):
        Path("data", other).parent.mkdir(exist_ok=True)
        Path("data", other).write_text("no picture")
    Path("data/empty").mkdir()
    assert "4 of 4 files" in shell(f"resize {root} -R --out-dir out --size 8x").stderr
    assert files("out") == set(TREE) and not Path("out/empty").exists()
    for name in ("cats/1.png", "dogs/1.png"):
        expected = resamp.open(f"data/{name}").resize("8x")
        np.testing.assert_array_equal(resamp.open(f"out/{name}"), expected)


def test_several_trees_keep_their_names(shell, tree):
    shell("clip data/cats data/dogs/ data/top.png -R --out-dir out --max 9 --format npy")
    assert files("out") == {name[:-3] + "npy" for name in TREE}


def test_outputs_within_the_tree_are_no_inputs(shell, tree):
    line = "resize data -R --out-dir data/small --scale 0.5 --skip-existing"
    shell(line)
    assert len(shell.json(line)["skipped"]) == 4 and files("data/small") == set(TREE)


@posix_only
def test_links_are_followed_but_not_in_circles(shell, tree):
    os.symlink("..", "data/cats/up")
    os.symlink("../dogs", "data/cats/friends")
    shell("resize data/cats/ -R --out-dir out --scale 0.5")
    assert {"1.png", "old/1.JPG", "friends/1.png", "up/top.png"} <= files("out")
    assert not Path("out/up/cats").exists()


def test_a_store_and_a_pair_are_one_image_each(shell, tree, rng):
    import nibabel

    volume = rng.integers(0, 99, (4, 6, 8), np.uint8)
    resamp.Image(volume, "ZYX").write("data/dogs/a.ome.zarr")
    nibabel.Nifti1Pair(volume.T, np.eye(4)).to_filename("data/dogs/b.img")
    shell("resize data/dogs -R --out-dir out --scale 1 --format npy")
    assert files("out") == {"1.npy", "a.npy", "b.npy"}
    for name in "ab":
        np.testing.assert_array_equal(np.load(f"out/{name}.npy"), volume)


def test_a_bad_file_stops_no_other_and_leaves_no_folder(shell, tree):
    Path("data/dogs/1.png").write_bytes(b"broken")
    said = shell("resize data -R --out-dir out --scale 2", status=2).stderr
    assert os.path.join("dogs", "1.png") in said
    assert files("out") == set(TREE[:3]) and not Path("out/dogs").exists()


def test_refusals_of_a_tree(shell, tree):
    Path("empty").mkdir()
    shell.refuses("resize empty -R --out-dir out --scale 2", "no images under empty")
    shell.refuses("resize data out.png -R --scale 2", "--recursive", "--out-dir")
    Image.new("L", (4, 4)).save("data/top.jpg")
    shell("resize data -R --out-dir out --scale 2 --dry-run")
    assert not Path("out").exists()
    said = shell("resize data -R --out-dir out --scale 2 --format png", status=2).stderr
    assert "both be written" in said and "3 of 5 files written" in said


def test_a_batch_converts(shell, tree):
    shell("convert data -R --out-dir out --color gray --crop 9x5+1+2 --format npy")
    expected = np.asarray(Image.open("data/dogs/1.png").convert("L"))[2:7, 1:10]
    np.testing.assert_array_equal(np.load("out/dogs/1.npy"), expected)
    resamp.batch("data", "plain", convert={}, recursive=True, format="bmp")
    assert len(files("plain")) == 4


@pytest.mark.parametrize(
    ("name", "suffix"),
    [("photo.jpg", "png"), ("photo.png", "tif"), ("ct.nii.gz", "nii"), ("cells.ome.tif", "npy")],
)
def test_a_pipe_gives_the_files_bytes(shell, name, suffix):
    shell.samples(name)
    shell(f"resize {name} out.{suffix} --scale 0.5")
    result = piped(f"resize - - --scale 0.5 --format {suffix}", Path(name).read_bytes())
    assert result.stdout_bytes == Path(f"out.{suffix}").read_bytes()


def test_real_pipes(shell):
    shell.samples("ct.nii.gz")

    def run(line, content):
        command = [sys.executable, "-m", "resamp_cli", *line.split()]
        return subprocess.run(command, input=content, capture_output=True, check=True)

    clipped = run("clip - - --max 5 --format nii.gz", Path("ct.nii.gz").read_bytes())
    assert b"standard output: " in clipped.stderr
    assert json.loads(run("info - --json", clipped.stdout).stdout)["path"] == "standard input"
    expected = resamp.open("ct.nii.gz").clip(max=5)
    np.testing.assert_array_equal(resamp.open(clipped.stdout), expected)


@pytest.mark.parametrize(
    ("line", "content", "words"),
    [
        ("photo.png -", None, "give --format"),
        ("photo.png - --format zarr", None, "takes one file"),
        ("photo.png - --format png --json", None, "cannot share"),
        ("photo.png - --format jpg --dtype uint16", None, "cannot hold"),
        ("photo.png out.jpg --format png", None, "--format does not apply"),
        ("- --out-dir out", b"x", "not a stream"),
        ("- - --format png", b"", "is empty"),
        ("- - --format png", b"\xff\xd8\xff", "is damaged"),
    ],
)
def test_a_refusal_sends_nothing_down_the_pipe(shell, line, content, words):
    shell.samples("photo.png")
    result = piped(f"resize {line} --scale 0.5", content, status=2)
    assert words in result.stderr and len(result.stderr.splitlines()) == 1
    assert result.stdout_bytes == b"" and os.listdir() == ["photo.png"]


def test_an_image_is_written_to_an_open_file(rng):
    pixels, file = rng.integers(0, 256, (5, 7), np.uint8), io.BytesIO()
    image = resamp.Image(pixels, "YX")
    assert image.write(file, format="png", dry_run=True)["output"]["path"] is None
    assert not file.getvalue()
    image.write(file, format="png")
    np.testing.assert_array_equal(Image.open(file), pixels)
    with pytest.raises(resamp.ResampError, match="binary file"):
        image.write(io.StringIO(), format="png")
