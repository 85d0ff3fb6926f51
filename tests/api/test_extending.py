"""The step, the filter and the format in docs/contributing.md work as they are written."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

import resamp

PAGE = (Path(__file__).parents[2] / "docs" / "contributing.md").read_text("utf-8")
STEP, FILTER, FORMAT = re.findall(r"```py\n(.*?)```", PAGE, re.S)
[RECORD] = re.findall(r"`(Filter\(.*\))`", PAGE)
[FORMAT_ENTRY] = re.findall(r"`(FormatEntry\(.*\))`", PAGE)


@pytest.fixture
def package(tmp_path):
    """A copy of the library, which the commands of ``run`` use."""
    return Path(shutil.copytree(Path(resamp.__file__).parent, tmp_path / "copy" / "resamp"))


def run(line, code=0):
    command = [sys.executable, "-m", "resamp_cli", *line.split()]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(["copy", *sys.path])}
    environment["PYTHONUTF8"] = "1"
    done = subprocess.run(command, env=environment, capture_output=True, encoding="utf-8")
    assert done.returncode == code, done.stderr
    assert code == 0 or (len(done.stderr.splitlines()) == 1 and "unexpected" not in done.stderr)
    return done.stdout + done.stderr


def edit(path, old, new):
    text = path.read_text("utf-8")
    assert text.count(old) == 1
    path.write_text(text.replace(old, new), "utf-8")


def test_a_step(package):
    option, keyword, steps = re.findall(r"`(negate[ :].*?|\(clip, .*?)`", PAGE)
    (package / "steps" / "negate.py").write_text(STEP, "utf-8")
    edit(package / "options/operations.py", "    per_channel =", f"    {option}\n    per_channel =")
    edit(package / "api/image.py", "per_channel: bool", f"{keyword} per_channel: bool")
    edit(package / "steps/assembly.py", "Operation((clip,),", f"Operation({steps},")
    with open(package / "steps/assembly.py", "a") as assembly:
        assembly.write("from resamp.steps.negate import Negate\n")

    values = np.random.default_rng(0).integers(0, 256, (5, 7), np.uint8)
    resamp.Image(values, "YX", metadata={"nodata": 255}).write("in.tif")
    run("clip in.tif out.tif --min 9 --negate")
    result = resamp.read("out.tif")
    assert (result.data == -values.clip(9).astype(float)).all()
    assert result.metadata["nodata"] == -255
    assert "negation" in run("clip in.tif o.tif --min 9 --negate --nodata none --emit-onnx m", 2)


def test_a_filter(package):
    source = package / "core" / "filters.py"
    before, after = source.read_text("utf-8").split("FILTERS = {")
    after = after.replace("    )\n}", f"{RECORD},)}}")
    source.write_text(f"{before}{FILTER}\nFILTERS = {{{after}", "utf-8")
    assert "hamming" in run("resize --help")

    # A whole ratio, at which bytes are summed as integers if the filter allows it.
    photo = resamp.read("photo.png").data[..., :3]
    np.save("photo.npy", photo)
    run("resize photo.npy small.npy --scale 1/4 --mode hamming --exclude-outside")
    planes = (PIL.Image.fromarray(np.float32(plane)) for plane in np.moveaxis(photo, -1, 0))
    expected = np.stack([plane.resize((192, 128), PIL.Image.HAMMING) for plane in planes], -1)
    assert np.abs(np.load("small.npy") - expected.clip(0, 255)).max() <= 0.501

    hidden_green = np.uint8([[[200, 0, 0, 255], [0, 255, 0, 0]] * 8] * 16)
    PIL.Image.fromarray(hidden_green).save("alpha.png")
    run("resize alpha.png half.png --scale 0.5 --mode hamming")
    assert (resamp.read("half.png").data[..., :3] == [200, 0, 0]).all()

    assert "hamming" in run("gridsample photo.png o.png --theta rotate.txt --mode hamming", 2)
    assert "hamming" in run("resize photo.png o.png --scale 2 --mode hamming --emit-onnx m", 2)
    assert "hamming" in run("resize photo.png o.png --scale 2 --mode hamming --like torch", 2)


def add_format(package, source):
    (package / "formats" / "idx.py").write_text(source)
    catalogue = package / "formats" / "files" / "catalogue.py"
    edit(catalogue, "    SLICES,\n", f"    {FORMAT_ENTRY},\n    SLICES,\n")


def test_a_format(package):
    add_format(package, FORMAT)
    values = np.random.default_rng(0).integers(0, 256, (5, 7), np.uint8)
    np.save("in.npy", values)
    run("resize in.npy out.idx --scale 1")
    assert (
        Path("out.idx").read_bytes()
        == np.array([2051, 1, 5, 7], ">u4").tobytes() + values.tobytes()
    )
    os.rename("out.idx", "misnamed.png")
    assert "1×5×7" in run("info misnamed.png")
    assert "--quality does not apply to IDX" in run("resize in.npy o.idx --scale 1 --quality 9", 2)


def test_a_format_may_be_read_only_and_may_be_a_folder(package):
    folder_form = FORMAT.replace("Writer(fit, save)", "None").replace(
        "head.startswith(MARK)", 'os.path.isfile(f"{path}/inner")'
    )
    opener = "FORMAT = FORMAT._replace(open=lambda path, how: open_image(f'{path}/inner', how))"
    add_format(package, f"import os\n{folder_form}{opener}")
    os.mkdir("scan")
    Path("scan/inner").write_bytes(np.array([2051, 1, 1, 2], ">u4").tobytes() + b"\1\2")
    assert "1×2" in run("info scan")
    assert "IDX is only read" in run("resize scan out.idx --scale 1", 2)
