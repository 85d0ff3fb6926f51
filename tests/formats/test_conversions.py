"""What a file means survives the way through other formats, or its loss is named."""

import gzip
import zlib
from pathlib import Path

import nibabel
import numpy as np
import PIL.Image
import pytest
import tifffile

import resamp


@pytest.mark.parametrize("middle", ["m.ome.tif", "m.tif", "m.ome.zarr", "m/"])
@pytest.mark.parametrize("last", ["out.nii", "out.nrrd"])
def test_an_axial_volume_keeps_its_place_through_a_format_with_no_frame(
    command, noise, middle, last
):
    sitk = pytest.importorskip("SimpleITK")
    if middle.endswith("zarr"):
        pytest.importorskip("zarr")
    volume = sitk.GetImageFromArray(noise((4, 5, 6), np.int16))
    volume.SetOrigin((10, -20, 30))
    volume.SetSpacing((0.5, 0.75, 2))
    sitk.WriteImage(volume, "in.nrrd")
    assert "warning" not in command("resize", "in.nrrd", middle, "--scale", 1)
    command("resize", middle, last, "--scale", 1)
    back = sitk.ReadImage(last)
    assert back.GetOrigin() == pytest.approx(volume.GetOrigin())
    assert back.GetSpacing() == pytest.approx(volume.GetSpacing())
    assert back.GetDirection() == pytest.approx(volume.GetDirection())


def test_axes_that_do_not_run_along_lps_are_named_as_lost(command, noise):
    nibabel.save(nibabel.Nifti1Image(noise((6, 5, 4)), np.eye(4)), "in.nii")
    assert "orientation" in command("resize", "in.nii", "out.ome.tif", "--scale", 1)


def test_a_bare_stack_becomes_the_nifti_that_itk_makes(command, noise):
    tifffile.imwrite("in.tif", noise((5, 6, 7)), photometric="minisblack")
    command("resize", "in.tif", "out.nii", "--scale", 1)
    assert np.array_equal(nibabel.load("out.nii").affine, np.diag([-1, -1, 1, 1]))


@pytest.mark.parametrize("name", ["pair.img", "pair.img.gz"])
def test_a_nifti_pair_opens_from_its_voxels(noise, oblique, name):
    values = noise((6, 5, 4), np.int16)
    values[0, 0, 0] = int.from_bytes(b"BM", "little")  # the signature of another format
    nibabel.save(nibabel.Nifti1Pair(values, oblique), name)
    image = resamp.read(name)
    assert np.array_equal(image.data.T, values)
    assert np.allclose(image.geometry.affine, oblique, atol=1e-5)


def test_the_further_pictures_of_a_jpeg_are_named_as_lost(halve, smooth):
    first, second = PIL.Image.fromarray(smooth), PIL.Image.fromarray(smooth[::-1])
    first.save("in.jpg", "MPO", save_all=True, append_images=[second])
    assert "further pictures" in halve("in.jpg", "out.jpg")


@pytest.mark.parametrize(
    ("shape", "axes", "doubled"),
    [
        ((8, 6, 6, 3), "QYXS", (8, 12, 12, 3)),
        ((1, 1, 4, 4), "QCYX", (1, 1, 8, 8)),
        ((1, 3, 2, 2), "QCYX", (1, 3, 4, 4)),
        ((2, 5, 6, 6, 1), "QZYXS", (2, 10, 12, 12, 1)),
    ],
)
def test_a_batch_is_never_blended(command, noise, shape, axes, doubled):
    np.save("in.npy", noise(shape))
    assert axes in command("resize", "in.npy", "out.npy", "--scale", 2)
    assert np.load("out.npy").shape == doubled


def test_a_slope_that_the_output_lacks_is_named_or_applied(command, noise):
    def save(values):
        volume = nibabel.Nifti1Image(values.T, np.eye(4))
        volume.header.set_slope_inter(0.5, -4)
        nibabel.save(volume, "in.nii")

    values = noise((2, 5, 6))
    save(values[0])
    assert "real = 0.5 × stored -4" in command("resize", "in.nii", "out.png", "--scale", 1)
    save(values)
    assert "→ 2×5×6 ZYX float32" in command("resize", "in.nii", "slices/", "--scale", 1)
    assert np.array_equal(resamp.read("slices").data, values * 0.5 - 4)


def test_a_single_number_is_clipped(command):
    np.save("in.npy", np.float32(3))
    command("clip", "in.npy", "out.npy", "--max", 1)
    assert np.load("out.npy").tolist() == 1


@pytest.fixture
def large_nifti(noise):
    """The voxels and the bytes of a .nii."""
    values = noise((128, 128, 80), np.uint16) >> 4
    return values, nibabel.Nifti1Image(values, np.eye(4)).to_bytes()


def test_a_large_cut_gzip_is_refused(large_nifti):
    packed = zlib.compress(large_nifti[1], 1, wbits=31)
    for share in (0.3, 0.6, 0.99):
        Path("cut.nii.gz").write_bytes(packed[: int(len(packed) * share)])
        with pytest.raises(resamp.ResampError, match="damaged or cut short"):
            resamp.read("cut.nii.gz")


@pytest.mark.parametrize("kind", ["members", "padded", "spare bytes", "spare planes"])
def test_a_large_gzip_may_end_in_another_length(large_nifti, kind):
    values, content = large_nifti
    parts = {
        "members": [content[:2_000_001], content[2_000_001:]],
        "spare bytes": [content + bytes(77)],
        "spare planes": [content + bytes(128 * 128 * 2 * 40)],
    }.get(kind, [content])
    packed = b"".join(gzip.compress(part, 1) for part in parts)
    Path("in.nii.gz").write_bytes(packed + bytes(3) * (kind == "padded"))
    assert np.array_equal(resamp.read("in.nii.gz").data.T, values)
