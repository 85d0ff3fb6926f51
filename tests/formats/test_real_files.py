"""Every public sample, resized by the command and read back by another library."""

import re
import sys

import nibabel
import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk
import tifffile
from PIL import ImageOps, ImageSequence

import resamp
from versions import needs

MEANINGS = ("icc", "color", "alpha", "bits", "scaling", "durations", "loop", "channel_names")
# Pillow cuts the first to 8 bits, and does not open the second.
NOT_FOR_PILLOW = ("basn2c16.png", "shapes_lzw_12bps.tif")
if sys.platform == "win32":  # Its wheels there have no zstd.
    NOT_FOR_PILLOW += ("shapes_zstd.tif",)


def suffix(path):
    return re.search(r"(\.ome|\.nii)?\.\w+$", path.name)[0]


def samples(shared, *folders):
    paths = [path for folder in folders for path in sorted((shared / "files" / folder).iterdir())]
    paths = [path for path in paths if path.suffix != ".raw"]
    assert paths
    return [(path, "out" + suffix(path)) for path in paths]


def shown(path):
    """Each frame as Pillow shows it on a gray ground, from 0 to 1."""
    frames = []
    with PIL.Image.open(path) as picture:
        for frame in ImageSequence.Iterator(picture):
            frame = ImageOps.exif_transpose(frame)
            if frame.mode.startswith("I"):
                frames.append(np.asarray(frame) / 65535)
            else:
                rgba = np.asarray(frame.convert("RGB" if frame.mode == "LAB" else "RGBA")) / 255
                alpha = rgba[..., 3:] if rgba.shape[-1] == 4 else 1
                frames.append(rgba[..., :3] * alpha + 0.5 * (1 - alpha))
            if picture.format == "TIFF":
                break
    return np.stack(frames)


@pytest.mark.parametrize(
    "folder",
    [
        "exif",
        "pngsuite",
        pytest.param("pillow", marks=needs("imagecodecs", "2026.3.6")),
        pytest.param("tiffs", marks=needs("pillow", "12")),
    ],
)
def test_pictures_look_the_same(shared, command, folder):
    for path, out in samples(shared, folder):
        source = resamp.read(path)
        height, width = (source.length(axis) // 2 for axis in "YX")
        printed = command("resize", path, out, "--size", f"{width}x{height}", "--force")
        assert "does not carry" not in printed, path
        result = resamp.read(out)
        assert result.axes == source.axes
        for key in MEANINGS:
            assert result.metadata.get(key) == source.metadata.get(key), (path, key)
        if path.name not in NOT_FOR_PILLOW:
            attributes = {"axes": [1, 2], "mode": "linear", "antialias": True}
            expected = resamp.resize(shown(path), sizes=[height, width], **attributes)
            assert np.abs(shown(out) - expected).mean() < 0.015, path


@pytest.mark.parametrize("folder", ["imagej", "ome"])
def test_stacks_keep_axes_and_values(shared, command, folder):
    for path, out in samples(shared, folder):
        source = resamp.read(path)
        assert "warning" not in command(
            "resize", path, out, "--scale", "2x2", "--mode", "nearest", "-f"
        )
        whole = path.with_name("multifile-Z1.ome.tiff") if "multifile" in path.name else path
        with tifffile.TiffFile(whole) as before, tifffile.TiffFile(out) as after:
            assert after.series[0].kind == before.series[0].kind
            assert after.series[0].axes == before.series[0].axes == source.axes
            np.testing.assert_array_equal(after.asarray()[..., ::2, ::2], before.asarray())
            for key in ("Labels", "Ranges", "Info") if before.is_imagej else ():
                assert after.imagej_metadata.get(key) == before.imagej_metadata.get(key)
        np.testing.assert_array_equal(
            resamp.read(out).metadata.get("luts"), source.metadata.get("luts")
        )


def test_nifti_keeps_real_values_and_place(shared, command):
    for path, out in samples(shared, "nifti"):
        assert "warning" not in command(
            "resize", path, out, "--scale", 3, "--mode", "nearest", "-f"
        )
        before, after = nibabel.load(path), nibabel.load(out)
        np.testing.assert_array_equal(after.dataobj[1::3, 1::3, 1::3], before.dataobj)
        to_new_index = np.diag([3, 3, 3, 1]) + np.outer([1, 1, 1, 0], [0, 0, 0, 1])
        np.testing.assert_allclose(after.affine @ to_new_index, before.affine, atol=1e-4)
        assert after.get_data_dtype() == before.get_data_dtype().newbyteorder("=")


@pytest.mark.parametrize("out", ["out.nrrd", "out.nii.gz"])
def test_nrrd_keeps_values_and_place(shared, command, out):
    for path, _ in samples(shared, "nrrd"):
        command("resize", path, out, "--scale", 3, "--mode", "nearest", "-f")
        before, after = sitk.ReadImage(path), sitk.ReadImage(out)
        values = sitk.GetArrayFromImage(after)[(np.s_[1::3],) * after.GetDimension()]
        np.testing.assert_array_equal(values, sitk.GetArrayFromImage(before))
        np.testing.assert_allclose(np.multiply(after.GetSpacing(), 3), before.GetSpacing(), 1e-6)
        corner = after.TransformIndexToPhysicalPoint([4] * after.GetDimension())
        expected = before.TransformIndexToPhysicalPoint([1] * after.GetDimension())
        np.testing.assert_allclose(corner, expected, atol=1e-4)
