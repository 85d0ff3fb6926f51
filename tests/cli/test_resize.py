"""resamp resize: its sizes, attributes, geometry and refusals."""

from fractions import Fraction

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from PIL import Image

import oracle


@pytest.mark.parametrize(
    ("layout", "shape", "flags", "expected"),
    [
        ("YX", (4, 10), "--size 5x2", (2, 5)),
        ("YX", (4, 10), "--size 5×2", (2, 5)),
        ("YXS", (30, 40, 3), "--size 20x", (15, 20, 3)),
        ("YXS", (30, 40, 3), "--size x10", (10, 13, 3)),
        ("YX", (3, 4), "--size 2x", (2, 2)),
        ("ZYX", (5, 30, 40), "--size 20x10", (5, 10, 20)),
        ("ZYX", (5, 30, 40), "--size 20x10x7", (7, 10, 20)),
        ("ZYX", (5, 30, 40), "--size z=9,y=6", (9, 6, 40)),
        ("TYX", (4, 6, 6), "--size t=8", (8, 6, 6)),
        ("QCYX", (1, 3, 8, 8), "--shape 2,6,4,5", (2, 6, 4, 5)),
        ("TCZYX", (4, 2, 6, 8, 10), "--scale 0.5", (4, 2, 3, 4, 5)),
        ("ZYX", (1, 8, 10), "--scale 0.5", (1, 4, 5)),
        ("YX", (9, 1920), "--scale 0.7x1/3", (3, 1344)),
        ("YX", (8, 10), "--scale 50%", (4, 5)),
        ("ZYX", (4, 8, 10), "--scale z=1,y=0.5,x=2", (4, 4, 20)),
        ("QCYX", (1, 2, 3, 4), "--scale 1,2,2.5,2", (1, 4, 7, 8)),
        ("YX", (6, 27), "--size 100x7 --fit inside", (7, 32)),
        ("YXS", (30, 40, 3), "--size 10x10 --fit outside", (10, 13, 3)),
    ],
)
def test_output_shape(shell, layout, shape, flags, expected):
    result = shell.on_array("resize", np.ones(shape, np.float32), f"--layout {layout} {flags}")
    assert result.shape == expected
    np.testing.assert_allclose(result, 1, atol=1e-6)


@pytest.mark.parametrize(
    ("flags", "attributes"),
    [
        ("--size 5x4", {"sizes": [4, 5], "mode": "linear", "antialias": 1}),
        ("--size 5x4 --no-antialias", {"sizes": [4, 5], "mode": "linear"}),
        ("--scale 2.5 --mode nearest", {"scales": [2.5, 2.5]}),
        (
            "--scale 1/3 --mode nearest --nearest-mode ceil --coord asymmetric",
            {
                "scales": [Fraction(1, 3)] * 2,
                "nearest_mode": "ceil",
                "coordinate_transformation_mode": "asymmetric",
            },
        ),
        (
            "--size 6x7 --mode cubic --cubic-a -0.5 --exclude-outside",
            {"sizes": [7, 6], "mode": "cubic", "cubic_coeff_a": -0.5}
            | {"antialias": 1, "exclude_outside": 1},
        ),
        (
            "--size 20x20 --roi 0.1,-0.2,0.9,0.8 --fill 7",
            {"sizes": [20, 20], "mode": "linear", "roi": [0.1, -0.2, 0.9, 0.8]}
            | {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7},
        ),
        (
            "--size x=20 --roi 0.25,0,0.5,1",
            {"sizes": [11, 20], "mode": "linear", "roi": [0.25, 0, 0.5, 1]}
            | {"coordinate_transformation_mode": "tf_crop_and_resize"},
        ),
    ],
)
def test_flags_are_onnx_attributes(shell, rng, flags, attributes):
    x = rng.random((11, 13), np.float32)
    np.testing.assert_allclose(
        shell.on_array("resize", x, flags), oracle.resize(x, **attributes), atol=1e-5
    )


def test_dtype_takes_the_unrounded_sum(shell):
    x = np.array([[0, 1, 0, 255]], np.uint8)
    result = shell.on_array("resize", x, "--size 2x1 --no-antialias --dtype float32")
    assert result.tolist() == [[0.5, 127.5]]


def test_origin_and_spacing_follow_the_pixels(shell):
    affine = np.eye(4)
    affine[:3, 3] = 100, 100, 0
    shell.nifti("in.nii", np.full((6, 4, 4), 7, np.int16), affine)
    shell("resize in.nii out.nii --size 2x2x2")
    result = nibabel.load("out.nii")
    assert result.get_data_dtype() == np.int16
    assert (result.get_fdata() == 7).all()
    assert result.header.get_zooms() == (2, 2, 3)
    assert result.affine[:3, 3].tolist() == [100.5, 100.5, 1.0]


@pytest.mark.parametrize(
    "flags",
    [
        "--scale 1.3",
        "--size 21x9x14 --coord align_corners",
        "--scale 0.6x2x1.1 --coord asymmetric",
        "--spacing 0.9x1.7x1.1",
        "--spacing iso",
        "--size 9x9x9 --fit inside",
        "--size 8x8x8 --roi 0.2,0.9,0.1,0.7,0.3,0.8",
    ],
)
def test_an_oblique_volume_stays_where_it_was(shell, rng, flags):
    """A ramp in the world is reproduced by linear filtering only if the header is right."""
    affine = np.eye(4)
    affine[:3, :3] = np.linalg.qr(rng.normal(size=(3, 3)))[0] * (1.0, 1.5, 2.5)
    affine[:3, 3] = 10, -20, 30

    def ramp(matrix, shape):
        return nibabel.affines.apply_affine(matrix, np.indices(shape).T) @ (1.0, -2.0, 0.5)

    shell.nifti("in.nii", ramp(affine, (16, 14, 12)), affine)
    shell(f"resize in.nii out.nii --no-antialias {flags}")
    result = nibabel.load("out.nii")
    inner = (slice(2, -2) if min(result.shape) > 5 else slice(1, -1),) * 3
    expected = ramp(result.affine, result.shape)
    np.testing.assert_allclose(result.get_fdata().T[inner], expected[inner], atol=1e-4)


def test_spacing_is_exact_and_keeps_the_centre(shell):
    shell.nifti("in.nii", np.zeros((11, 10, 100), np.uint8), np.diag([0.7, 0.7, 2.5, 1]))
    shell("resize in.nii out.nii --spacing 1")
    before, after = sitk.ReadImage("in.nii"), sitk.ReadImage("out.nii")
    assert after.GetSize() == (70, 7, 27)  # 0.7 as float32 would give 69 and 6
    assert after.GetSpacing() == (1, 1, 1)
    centres = [
        image.TransformContinuousIndexToPhysicalPoint([(n - 1) / 2 for n in image.GetSize()])
        for image in (before, after)
    ]
    np.testing.assert_allclose(*centres, atol=1e-4)


@pytest.mark.parametrize(
    ("spacing", "expected"),
    [
        ("iso", [0.5, 0.5, 0.5]),
        ("1um", [1, 1, 1]),
        ("250x1000x4000nm", [0.25, 1, 4]),
        ("0.001mmx1µmx2", [1, 1, 2]),
        ("z=1", [0.5, 0.5, 1]),
    ],
)
def test_spacing_in_units(shell, spacing, expected):
    shell.samples("cells.ome.tif")
    shell(f"resize cells.ome.tif out.ome.tif --spacing {spacing}")
    with tifffile.TiffFile("out.ome.tif") as file:
        pixels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
    assert [pixels[f"PhysicalSize{axis}"] for axis in "XYZ"] == pytest.approx(expected)
    assert pixels["SizeC"] == 2


def test_a_spacing_that_the_file_lacks_is_not_made_up(shell):
    sizes = {"axes": "ZYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    tifffile.imwrite("in.ome.tif", np.zeros((5, 8, 8), np.uint8), metadata=sizes)
    shell.refuses("resize in.ome.tif out.ome.tif --spacing iso", "no spacing in z")
    assert shell.json("resize in.ome.tif out.ome.tif --spacing 1x1")["output"]["shape"] == [5, 4, 4]


def test_success_is_one_line_and_quiet_is_none(shell):
    shell.samples("photo.png")
    shell("resize photo.png warm.jpg --size 96x")
    result = shell("resize photo.png out.jpg --size 96x")
    assert (result.stdout, result.stderr) == (
        "",
        "out.jpg: 512×768×3 YXS uint8 → 64×96×3 YXS uint8\n",
    )
    assert Image.open("out.jpg").size == (96, 64)
    assert shell("resize photo.png out.jpg --size 96x -f -q").output == ""


def test_dry_run_prints_the_attributes_and_writes_nothing(shell, tmp_path):
    shell.samples("photo.png")
    line = "resize photo.png out.png --size 224x224 --mode cubic --like pillow --dry-run"
    facts = shell.json(line)
    assert facts["output"]["shape"] == [224, 224, 3]
    expected = {"axes": [0, 1], "cubic_coeff_a": -0.5, "antialias": 1, "exclude_outside": 1}
    assert facts["attributes"].items() >= expected.items()
    assert "half_pixel" in shell(line).stdout
    assert [path.name for path in tmp_path.iterdir()] == ["photo.png"]


@pytest.mark.parametrize(
    ("flags", "word"),
    [
        ("", "--size"),
        ("--size 4x4 --scale 2", "conflict"),
        ("--size 224", "224x224"),
        ("--size 4,4", "--shape"),
        ("--size 0x4", "above 0"),
        ("--size x", "lacks"),
        ("--size 4.5x4", "whole"),
        ("--size 4x4x4", "axes are YXS"),
        ("--size y=4,y=5", "once"),
        ("--shape 4,4", "3 axes"),
        ("--scale 0.0001", "length 0"),
        ("--scale -1", "above 0"),
        ("--scale nan", "not a number"),
        ("--scale 1/0", "zero"),
        ("--scale 1e30", "overflows"),
        ("--spacing 1", "has none"),
        ("--spacing 1parsec", "nm, um"),
        ("--scale 2 --fit inside", "--fit"),
        ("--size 9x --fit inside", "--fit"),
        ("--scale 2 --mode nearest --cubic-a -0.5", "--cubic-a"),
        ("--scale 2 --mode nearest --antialias", "--antialias"),
        ("--scale 2 --mode nearest --exclude-outside", "--exclude-outside"),
        ("--scale 2 --mode nearest --linear-light", "--linear-light"),
        ("--scale 2 --nearest-mode floor", "--nearest-mode"),
        ("--scale 2 --fill 3", "--fill"),
        ("--scale 2 --roi 0,0,1,1 --coord half_pixel", "--roi"),
        ("--scale 2 --roi 0,1", "y0,x0,y1,x1"),
        ("--scale 2 --mode gaussian", "gaussian"),
        ("--scale 2 --quality 80", "--quality"),
        ("--scale 2 --dtype float32", "PNG"),
        ("--scale 2 --emit-onnx photo.png -f", "--emit-onnx"),
        ("--scale 2 --threads 0", "--threads"),
        ("--scale 2 --format jpg", "--out-dir"),
        ("--scale 2 --sise 3", "--size"),
        ("--scale 2 third.png", "--out-dir"),
    ],
)
def test_bad_flags(shell, flags, word):
    shell.samples("photo.png")
    shell.refuses(f"resize photo.png out.png {flags}", word)


def test_bad_files(shell, tmp_path):
    shell.samples("photo.png")
    (tmp_path / "empty.png").touch()
    (tmp_path / "cut.png").write_bytes((tmp_path / "photo.png").read_bytes()[:50_000])
    for name in ("missing.png", "empty.png", "cut.png"):
        shell.refuses(f"resize {name} out.png --scale 2", name)
    shell.refuses("resize photo.png cut.png --scale 2", "--force")
    shell.refuses("resize photo.png out.xyz --scale 2", ".png")
    shell.refuses("resize photo.png nowhere/out.png --scale 2", "nowhere")


def test_a_file_can_replace_itself(shell):
    shell.samples("photo.png")
    shell("resize photo.png photo.png --scale 1/8 --force")
    assert Image.open("photo.png").size == (96, 64)


@pytest.mark.parametrize("flags", ["--scale 2", "--size 8x"])
def test_stretch_suits_any_target(shell, flags):
    assert shell.on_array("resize", np.zeros((3, 4)), f"{flags} --fit stretch").shape == (6, 8)


def test_a_roi_may_leave_out_a_single_slice(shell, rng):
    x, flags = rng.random((1, 6, 8)), "--layout ZYX --size 3x2 --roi"
    planar = shell.on_array("resize", x, f"{flags} 0.1,0.2,0.9,0.8")
    full = shell.on_array("resize", x, f"{flags} 0,0.1,0.2,1,0.9,0.8")
    np.testing.assert_array_equal(planar, full)


def test_a_single_number_has_nothing_to_resize(shell):
    np.save("in.npy", np.float32(3))
    shell.refuses("resize in.npy out.npy --scale 2", "single number")


@pytest.mark.parametrize("out", ["out.npy", "out.tif"])
def test_an_output_too_large_for_any_machine(shell, out):
    np.save("in.npy", np.zeros((4, 4)))
    shell.refuses(f"resize in.npy {out} --size 900000000x900000000", "smaller")
