"""Placeholders in names and file flags, and lists of inputs."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from click.testing import CliRunner
from numpy.testing import assert_array_equal

import resamp
from formats.medical import dicom_files
from resamp_cli.group import cli
from shells import EXAMPLES

SUBJECTS = ["sub-1", "sub-2", "sub-3"]
INPUTS = " ".join(f"{subject}/t1.nii" for subject in SUBJECTS)


def files_under(folder):
    return sorted(p.relative_to(folder).as_posix() for p in Path(folder).rglob("*") if p.is_file())


@pytest.fixture
def cohort(shell, rng):
    """Subject k's transform moves its scan by k voxels."""
    scans = {}
    for k, subject in enumerate(SUBJECTS):
        os.mkdir(subject)
        scans[subject] = rng.integers(1, 99, (4, 5, 8), np.int16)
        shell.nifti(f"{subject}/t1.nii", scans[subject])
        Path(subject, "move.tfm").write_text(
            "#Insight Transform File V1.0\nTransform: TranslationTransform_double_3_3\n"
            f"Parameters: {-k} 0 0\nFixedParameters:\n"
        )
    shell.nifti("atlas.nii", np.zeros((4, 5, 8), np.int16))
    return scans


@pytest.mark.parametrize(
    ("transform", "sign"), [("{dir}/move.tfm", 1), ("[{parent}/move.tfm,1]", -1)]
)
def test_each_subject_gets_its_own_transform(shell, cohort, transform, sign):
    shell(
        f"gridsample {INPUTS} --out-dir out --name {{parent}}_{{stem}} -r atlas.nii -t {transform}"
    )
    for k, (subject, scan) in enumerate(cohort.items()):
        expected = np.pad(scan, [(0, 0), (0, 0), (3, 3)])[..., 3 + sign * k :][..., :8]
        assert_array_equal(resamp.read(f"out/{subject}_t1.nii"), expected)


def test_a_missing_transform_fails_that_subject_alone(shell, cohort):
    os.remove("sub-2/move.tfm")
    line = (
        f"gridsample {INPUTS} --out-dir out --name {{parent}}/t1 -r atlas.nii -t {{dir}}/move.tfm"
    )
    [failure] = shell.json(line, status=2)["failed"]
    assert failure["path"] == "sub-2/t1.nii"
    assert "move.tfm" in failure["error"]
    assert sorted(os.listdir("out")) == ["sub-1", "sub-3"]
    shutil.copy("sub-1/move.tfm", "sub-2")
    assert len(shell.json(line, "--skip-existing")["results"]) == 1


def test_placeholders_serve_in_every_flag_that_names_a_file(shell, cohort):
    for k, subject in enumerate(SUBJECTS):
        mask = np.zeros((4, 5, 8), np.uint8)
        mask[..., : k + 2] = 1
        shell.nifti(f"{subject}/t1_mask.nii", mask)
        np.savetxt(f"{subject}/matrix.txt", np.eye(4) + np.eye(4, k=3) * k)
    shell(
        f"convert {INPUTS} --out-dir {{dir}} --name {{stem}}_cut", "--crop-to={dir}/{stem}_mask.nii"
    )
    shell(f"gridsample {INPUTS} --out-dir {{dir}} --name moved --matrix {{dir}}/matrix.txt")
    for k, (subject, scan) in enumerate(cohort.items()):
        assert_array_equal(resamp.read(f"{subject}/t1_cut.nii"), scan[..., : k + 2])
        assert_array_equal(resamp.read(f"{subject}/moved.nii")[..., : 8 - k], scan[..., k:])


def test_no_output_replaces_a_file_that_another_subject_reads(shell, cohort):
    os.mkdir("out")
    for name in ("sub-1", "sub-2_ref", "sub-2_ref_ref"):
        shutil.copy("atlas.nii", f"out/{name}.nii")
    os.rename("sub-1", "sub-2_ref")
    line = "gridsample sub-2_ref/t1.nii sub-2/t1.nii --out-dir out --name {parent} -f"
    [failure] = shell.json(line, "-r", "out/{parent}_ref.nii", status=2)["failed"]
    assert "would replace the input" in failure["error"]
    assert Path("out/sub-2_ref.nii").read_bytes() == Path("atlas.nii").read_bytes()


def test_a_model_runs_on_a_list_under_new_names(shell):
    os.mkdir("cats")
    shutil.copy(EXAMPLES / "photo.png", "cats")
    Path("list.txt").write_text("cats/photo.png\n")
    shell(
        "run --files-from list.txt --out-dir out --name {parent}_{stem}",
        EXAMPLES / "preprocess.onnx",
    )
    assert files_under("out") == ["cats_photo.npy"]


@pytest.mark.parametrize(
    "description",
    [
        "../../x",
        "/etc/x",
        "..",
        "a\\b",
        "C:x",
        "x.nii.gz",
        "NUL",
        "##",
        "",
        "é" * 64,
        "{stem}",
        "-rf",
    ],
)
def test_text_from_a_file_stays_a_plain_name_in_the_folder(shell, description):
    os.makedirs("a/b")
    tifffile.imwrite("in.ome.tif", np.ones((4, 4), np.uint8), metadata={"Name": description})
    shell("convert in.ome.tif --out-dir a/b/out --name {description}/{description} --format npy")
    [written] = set(files_under(".")) - {"in.ome.tif"}
    folder, name = written.removeprefix("a/b/out/").split("/")
    assert name == folder + ".npy"
    assert folder.replace("_", "").isalnum() and folder != "NUL"


def test_a_name_never_holds_the_patients(shell):
    for k, description in enumerate(["T1 MPRAGE", "quennell_ZEBEDEE follow-up", "MRN77031"]):
        fields = {
            "SeriesInstanceUID": f"1.2.{k}",
            "SeriesNumber": k,
            "SeriesDescription": description,
        }
        dicom_files.save_series(f"study/{k}", np.ones((2, 4, 4), np.uint16), **fields)
    shell("convert study --series all --out-dir out --name {series:02}_{description} --format nii")
    assert files_under("out") == ["00_T1_MPRAGE.nii", "01_follow-up.nii", "02_unnamed.nii"]
    shell("convert study out.ome.zarr --series all")
    content = b"".join(path.read_bytes() for path in Path("out.ome.zarr").rglob("*.*")).lower()
    assert b"mprage" in content and b"quennell" not in content and b"77031" not in content

    metadata = {"Name": "Quennell biopsy", "MapAnnotation": {"PatientName": "Quennell^Zebedee"}}
    tifffile.imwrite("slide.ome.tif", np.ones((4, 4), np.uint8), metadata=metadata)
    shell("convert slide.ome.tif --out-dir slides --name {description}")
    assert files_under("slides") == ["biopsy.ome.tif"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_list_of_inputs_as_people_save_it(shell, cohort, encoding, line_end):
    os.rename("sub-3", "sujet é 3")
    lines = ["# the cohort", "sub-1/t1.nii  ", "", '"sub-2/t1.nii"', "sujet é 3/t1.nii"]
    Path("list.txt").write_bytes(line_end.join(lines).encode(encoding))
    shell("convert --files-from list.txt --out-dir out --name {parent}")
    assert files_under("out") == ["sub-1.nii", "sub-2.nii", "sujet é 3.nii"]


def test_a_list_comes_down_a_pipe_and_joins_the_named_inputs(shell, cohort):
    words = [
        "convert",
        "sub-3/t1.nii",
        "--files-from",
        "-",
        "--out-dir",
        "out",
        "--name",
        "{parent}",
    ]
    assert CliRunner().invoke(cli, words, input="sub-1/t1.nii\nabsent.nii\n").exit_code == 2
    assert files_under("out") == ["sub-1.nii", "sub-3.nii"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--out-dir out --name {subject}", "{parent}, {stem}"),
        ("--out-dir out --name {stem.__class__}", "unknown placeholder"),
        ("--out-dir out --name {stem", "unknown placeholder"),
        ("--out-dir out --name ../{stem}", "inside --out-dir"),
        ("--out-dir out --name /{stem}", "inside --out-dir"),
        ("--out-dir out --name {stem}.nii.gz", "--format"),
        ("--out-dir out --files-from absent.txt", "absent.txt"),
        ("--out-dir out --files-from empty.txt", "lists no files"),
        ("--out-dir out --files-from atlas.nii", "no list of files"),
        ("--out-dir {dir} -R", "placeholder"),
        ("out.nii --name {stem}", "needs --out-dir"),
        ("out.nii --files-from empty.txt", "needs --out-dir"),
    ],
)
def test_refusals(shell, cohort, flags, words):
    Path("empty.txt").write_text("\n\n")
    shell.refuses(f"convert sub-1/t1.nii {flags}", words)


def test_inputs_of_one_name_are_told_the_way_out(shell, cohort):
    assert "--name {parent}_{stem}" in shell(f"convert {INPUTS} --out-dir out", status=2).stderr
    shell.refuses("convert --out-dir out", "no input is named")
