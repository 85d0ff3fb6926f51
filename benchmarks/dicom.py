"""Times a CT series to 1 mm NIfTI beside a SimpleITK script: ``python benchmarks/dicom.py``.

Each is a fresh process. The series has 300 slices of 512×512, with a scanner's noise. With 12 bits
stored both make int16 of it; with 16 (``--bits 16``), both make int32.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom.data import get_testdata_file

import resamp
from commands import Case, row, same_volume

SLICES, SIDE = 300, 512
# The same centred grid as --spacing gives.
SCRIPT = """
import SimpleITK as sitk
image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames("ct"))
sides = list(zip(image.GetSize(), image.GetSpacing()))
size = [int(n * step) for n, step in sides]
first = [(n - 1 - (m - 1) / step) / 2 for (n, step), m in zip(sides, size)]
origin = image.TransformContinuousIndexToPhysicalPoint(first)
result = sitk.Resample(
    image, size, sitk.Transform(), sitk.sitkLinear, origin, [1, 1, 1], image.GetDirection()
)
sitk.WriteImage(result, "theirs.nii.gz")
"""


def make_series(folder: Path, bits: int) -> None:
    """A body in air, under a real scanner's header."""
    file = pydicom.dcmread(get_testdata_file("CT_small.dcm", download=False))
    file.Rows = file.Columns = SIDE
    file.PixelSpacing, file.BitsStored, file.HighBit = [0.7, 0.7], bits, bits - 1
    generator = np.random.default_rng(0)
    y, x = np.ogrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j]
    folder.mkdir()
    for z in range(SLICES):
        tissue = 1050 + 200 * np.sin(14 * x) * np.cos(11 * y + z / 30)
        values = np.where(x**2 + 2 * y**2 < 0.8, tissue, 30) + generator.normal(0, 12, tissue.shape)
        file.PixelData = np.where(x**2 + y**2 < 1, values, 0).astype("<i2").tobytes()
        file.ImagePositionPatient, file.InstanceNumber = [-179, -179, -1.25 * z], z + 1
        file.SOPInstanceUID = pydicom.uid.generate_uid()
        file.save_as(folder / f"{file.SOPInstanceUID}.dcm")


def check(folder: Path) -> str:
    """SimpleITK has no antialiasing, so the values are compared without it."""
    resamp.open(folder / "ct").resize(spacing=1, antialias=False).write(folder / "plain.nii")
    same_volume(folder / "plain.nii", folder / "theirs.nii.gz")
    ours, theirs = (folder / f"{name}.nii.gz" for name in ("ours", "theirs"))
    readers = sitk.ImageFileReader(), sitk.ImageFileReader()
    for reader, path in zip(readers, (ours, theirs), strict=True):
        reader.SetFileName(str(path))
        reader.ReadImageInformation()
    assert np.allclose(*([*r.GetOrigin(), *r.GetSize(), r.GetPixelID()] for r in readers))
    return f"; file {ours.stat().st_size / theirs.stat().st_size - 1:+.0%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bits", type=int, choices=(12, 16), default=12)
    bits = parser.parse_args().bits
    title = f"{SLICES} CT slices of {bits} bits to 1 mm `.nii.gz`"
    case = Case(title, "resize ct ours.nii.gz --spacing 1 -f", "SimpleITK", SCRIPT, "2×", 2, check)
    with tempfile.TemporaryDirectory() as scratch:
        make_series(Path(scratch, "ct"), bits)
        print("| Command | resamp, ms | Peer's script, ms | Times as fast | Target |")
        print("|---|---|---|---|---|")
        print(row(case, Path(scratch)))


if __name__ == "__main__":
    main()
