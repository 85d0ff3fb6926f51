"""Gradients, vectors, BIDS fields and world files are true of the output."""

import json
from pathlib import Path

import nibabel
import nrrd
import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import resamp

LPS = np.diag([-1.0, -1, 1])
VOLUMES = 5


def random_affine(rng):
    affine = np.eye(4)
    signs = rng.choice([-1, 1], 3)
    affine[:3, :3] = Rotation.random(random_state=rng).as_matrix() * signs * rng.uniform(1, 2, 3)
    affine[:3, 3] = -affine[:3, :3] @ [3, 3, 3]
    return affine


def diffusion_scan(shell, rng, name="dwi"):
    shell.nifti(f"{name}.nii", rng.random((VOLUMES, 6, 7, 8), np.float32), random_affine(rng))
    np.savetxt(f"{name}.bvec", Rotation.random(VOLUMES, random_state=rng).apply([1, 0, 0]).T)
    np.savetxt(f"{name}.bval", [np.arange(VOLUMES) * 500], "%d")


def world_gradients(name):
    """In RAS. FSL reverses x where the affine's determinant is positive."""
    edges = nibabel.load(f"{name}.nii").affine[:3, :3]
    signs = [-1 if np.linalg.det(edges) > 0 else 1, 1, 1]
    return edges / np.linalg.norm(edges, axis=0) * signs @ np.loadtxt(f"{name}.bvec", ndmin=2)


def saved_turn(rng):
    """ITK's transform, and the rotation of the content that it makes, in LPS."""
    matrix = Rotation.random(random_state=rng).as_matrix()
    sitk.WriteTransform(sitk.AffineTransform(matrix.ravel().tolist(), [0, 0, 0]), "turn.tfm")
    return matrix.T


@pytest.mark.parametrize("seed", range(6))
def test_gradients_keep_their_direction_in_the_patient(shell, seed):
    rng = np.random.default_rng(seed)
    diffusion_scan(shell, rng)
    shell.nifti("ref.nii", np.zeros((5, 5, 5), "u1"), random_affine(rng))
    orientation = "".join(rng.permutation([rng.choice(list(each)) for each in ("LR", "AP", "SI")]))
    for line in (
        f"convert dwi.nii out.nii --orient {orientation}",
        "resize dwi.nii out.nii --scale 0.5x2x1",
        "gridsample dwi.nii out.nii -r ref.nii",
    ):
        assert "warning" not in shell(line, "-f").stderr
        assert_allclose(world_gradients("out"), world_gradients("dwi"), atol=1e-5)
        assert_allclose(np.loadtxt("out.bval"), np.loadtxt("dwi.bval"))
    turn = saved_turn(rng)
    shell("gridsample dwi.nii out.nii -f -r ref.nii -t turn.tfm")
    assert_allclose(world_gradients("out"), LPS @ turn @ LPS @ world_gradients("dwi"), atol=1e-5)


def test_the_tables_follow_a_choice_of_volumes(shell, rng):
    diffusion_scan(shell, rng)
    shell("convert dwi.nii out.nii --crop t=1:3")
    assert_allclose(world_gradients("out"), world_gradients("dwi")[:, 1:3], atol=1e-5)
    assert np.loadtxt("out.bval").tolist() == [500, 1000]


@pytest.mark.parametrize(
    "layout",
    [
        lambda rows: "\r\n".join(map("\t".join, rows)) + "\r\n\r\n",
        lambda rows: "\ufeff" + "\n".join(map(", ".join, rows)),
        lambda rows: "# gradients\n" + "\n".join(map(" ".join, zip(*rows, strict=True))),
    ],
)
def test_ways_to_save_a_table(shell, rng, layout):
    diffusion_scan(shell, rng)
    table = np.loadtxt("dwi.bvec")
    Path("dwi.bvec").write_bytes(layout(table.astype(str).tolist()).encode())
    shell("convert dwi.nii out.nii")
    assert_allclose(np.loadtxt("out.bvec"), table, atol=1e-9)


def test_under_a_field_gradients_are_left_out(shell, rng):
    diffusion_scan(shell, rng)
    np.save("flow.npy", rng.normal(0, 0.3, (6, 7, 8, 3)))
    assert "gradients" in shell("gridsample dwi.nii out.nii --flow flow.npy").stderr
    assert not Path("out.bvec").exists()


def test_side_files_count_as_outputs(shell, rng):
    diffusion_scan(shell, rng)
    Path("out.bvec").write_text("1\n0\n0\n")
    shell.refuses("convert dwi.nii out.nii", "out.bvec", "--force")
    shell.nifti("plain.nii", np.zeros((2, 3, 4), "u1"))
    shell.refuses("convert plain.nii out.nii -f", "out.bvec")
    # Both names have one .bvec, which the input still needs.
    shell.refuses("convert dwi.nii dwi.nii.gz -f --orient SLP", "dwi.bvec")
    before = Path("dwi.bvec").read_bytes()
    shell("convert dwi.nii dwi.nii.gz")
    assert Path("dwi.bvec").read_bytes() == before


def test_a_nrrds_gradients_turn(shell, rng):
    gradients, frame = rng.normal(size=(2, 3)), Rotation.random(random_state=rng).as_matrix()
    fields = {"space": "RAS", "space directions": [[np.nan] * 3, *np.eye(3)]}
    fields |= {"kinds": ["list", *["domain"] * 3], "measurement frame": frame.T}
    fields |= {f"DWMRI_gradient_{k:04}": " ".join(map(str, g)) for k, g in enumerate(gradients)}
    nrrd.write("in.nrrd", np.ones((2, 4, 4, 4), np.float32), fields)
    turn = saved_turn(rng)
    assert "warning" not in shell("gridsample in.nrrd out.nrrd -r in.nrrd -t turn.tfm").stderr
    header = nrrd.read_header("out.nrrd")
    found = np.array([header[f"DWMRI_gradient_{k:04}"].split() for k in range(2)], float)
    to_lps = LPS if header["space"].lower().startswith("r") else np.eye(3)
    in_lps = to_lps @ header["measurement frame"].T @ found.T
    assert_allclose(in_lps, turn @ LPS @ frame @ gradients.T, atol=1e-6)


@pytest.mark.parametrize("suffix", ["nii", "nrrd"])
def test_declared_vectors_turn_under_a_matrix_alone(shell, rng, suffix):
    vector = rng.normal(size=3)
    field = sitk.GetImageFromArray(np.tile(vector, (7, 7, 7, 1)), isVector=True)
    field.SetOrigin([-3.0] * 3)
    sitk.WriteImage(field, name := f"in.{suffix}")
    turn = saved_turn(rng)
    shell(f"gridsample {name} out.{suffix} -r {name} -t turn.tfm")
    assert_allclose(sitk.ReadImage(f"out.{suffix}")[3, 3, 3], turn @ vector, atol=1e-6)
    np.save("flow.npy", np.zeros((7, 7, 7, 3)) + 0.25)
    line = f"gridsample {name} out.npy --flow flow.npy"
    shell.refuses(line, "declared vectors", "--layout")
    shell(line, "--layout", resamp.open(name).axes.replace("C", "Q"))
    assert_allclose(np.unique(np.load("out.npy")[..., 1:3, 1:3, 1:3].round(6))[[0, -1]] != 0, True)


def test_tensors_are_refused_a_turn_and_channels_are_left_alone(shell, rng):
    shell.nifti("tensors.nii", np.ones((6, 1, 4, 4, 4), np.float32), intent=1005)
    saved_turn(rng)
    sitk.WriteTransform(sitk.TranslationTransform(3, (1, 0, 0)), "shift.tfm")
    line = "gridsample tensors.nii out.nii -f -r tensors.nii -t"
    shell(f"{line} shift.tfm")
    shell.refuses(f"{line} turn.tfm", "declared tensors", "--layout QTZYX")
    shell(f"{line} turn.tfm --layout QTZYX")
    colours = np.tile(np.float32([1, 2, 3]).reshape(3, 1, 1, 1), (1, 7, 7, 7))
    resamp.write("colours.nii", resamp.Image(colours, "CZYX"))
    turned = resamp.open("colours.nii").warp(rotate=90)
    assert_allclose(np.squeeze(turned)[:, 3, 3, 3], [1, 2, 3])


def test_bids_fields_follow_the_axes(shell, rng):
    shell.nifti("bold.nii", rng.random((2, 4, 5, 6), np.float32))
    fields = {"EchoTime": 0.03, "PhaseEncodingDirection": "j-", "SliceTiming": [0, 0.5, 0.25, 0.75]}
    Path("bold.json").write_text(json.dumps(fields))

    def fields_after(command, flags):
        shell(f"{command} bold.nii out.nii -f {flags}")
        return json.loads(Path("out.json").read_text())

    assert fields_after("convert", "") == fields
    assert fields_after("convert", "--orient PRS")["PhaseEncodingDirection"] == "i"
    assert fields_after("convert", "--crop z=1:3")["SliceTiming"] == [0.5, 0.25]
    assert "SliceTiming" not in fields_after("resize", "--scale 2")
    assert fields_after("gridsample", "--rotate x=30") == {"EchoTime": 0.03}
    Path("bold.json").write_text('{"EchoTime": 0.03,}')
    assert "bold.json, which is not valid JSON" in shell("convert bold.nii other.nii").stderr


@pytest.mark.parametrize("seed", range(4))
def test_a_world_file_keeps_each_pixel_at_its_place(shell, seed):
    rng = np.random.default_rng(seed)
    world = rng.normal(size=(3, 2)) * [[5], [5], [1000]]
    rows, columns = np.mgrid[:20, :30]
    PIL.Image.fromarray((100 * (columns + 10 * rows)).astype("u2")).save("in.png")
    np.savetxt("in.pgw", world.ravel())
    said = shell("resize in.png out.png --crop 20x12+4+3 --scale 0.5 --no-antialias").stderr
    assert "warning" not in said
    place = np.array([4, 3, 1]) @ np.loadtxt("out.pgw").reshape(3, 2)
    column, row = np.linalg.solve(world[:2].T, place - world[2])
    assert resamp.read("out.png").data[3, 4] == pytest.approx(100 * (column + 10 * row))
