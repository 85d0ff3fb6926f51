"""Times views, whole data sets and other libraries' images: ``python benchmarks/whole_sets.py``.

The commands are fresh processes, beside the scripts that they replace. The calls on objects share
one process. It needs 4 GB of disk.
"""

from __future__ import annotations

from timing import best_ms, print_row  # isort: skip

import compileall
import shutil
import tempfile
from pathlib import Path

import nibabel
import nibabel.processing
import numpy as np
import pillow_heif
import SimpleITK as sitk
import tifffile
from PIL import Image

import resamp
import resamp_cli
from commands import PHOTO, Case, make_volume, row, same_picture, same_volume

SUBJECTS, POSITIONS = 8, 24
MATPLOTLIB = """
import matplotlib; matplotlib.use("agg")
import matplotlib.pyplot as plt
figure, panels = plt.subplots(1, 3, figsize=(12, 4))
for panel, plane in zip(panels, planes):
    panel.imshow(plane, cmap="gray")
figure.savefig("theirs.png")
"""
NIBABEL_PLANES = """
import nibabel, numpy as np
x = np.asarray(nibabel.load("head.nii.gz").dataobj)
planes = [x.take(n // 2, axis) for axis, n in enumerate(x.shape)]
"""
# The script is told which level is large enough.
ZARR_PLANES = """
import zarr
x = zarr.open("stack.ome.zarr/1", mode="r")
planes = [x[256], x[:, 256], x[:, :, 256]]
"""
ZARR_PROJECTIONS = """
import zarr
x = zarr.open("stack.ome.zarr/1", mode="r")[...]
planes = [x.max(axis) for axis in range(3)]
"""
VIPS_THUMBNAIL = (
    "import pyvips; pyvips.Image.thumbnail('photo.jpg', 1200).jpegsave('theirs.jpg', Q=95)"
)
VIPS_PYRAMID = """
import pyvips
slide = pyvips.Image.new_from_file("slide.tif", access="sequential")
slide.tiffsave("theirs.tif", tile=True, pyramid=True, compression="jpeg", Q=85,
               tile_width=256, tile_height=256)
"""
PILLOW_HEIC = """
import pillow_heif
from PIL import Image
pillow_heif.register_heif_opener()
Image.open("photo.heic").resize((1000, 750), Image.BILINEAR).save("theirs.jpg", quality=95)
"""
SIMPLEITK_COHORT = """
import glob, SimpleITK as sitk
reference = sitk.ReadImage("head.nii.gz")
for folder in sorted(glob.glob("sub-?")):
    moving = sitk.ReadImage(f"{folder}/head.nii.gz")
    affine = sitk.ReadTransform(f"{folder}/affine.mat")
    sitk.WriteImage(sitk.Resample(moving, reference, affine), f"{folder}.nii.gz")
"""
NGFF_POSITIONS = """
import ngff_zarr, tifffile
with tifffile.TiffFile("positions.ome.tif") as tiff:
    for k, series in enumerate(tiff.series):
        image = ngff_zarr.to_ngff_image(series.asarray(), dims="zyx")
        levels = ngff_zarr.to_multiscales(image, [2], method=ngff_zarr.Methods.ITKWASM_BIN_SHRINK)
        ngff_zarr.to_ngff_zarr(f"theirs.zarr/{k}", levels, version="0.5")
"""


def is_not_blank(path: Path) -> str:
    assert np.asarray(Image.open(path)).std() > 10, "the view shows nothing"
    return ""


def same_levels(folder: Path) -> str:
    ours, theirs = (tifffile.imread(folder / name, level=2) for name in ("ours.tif", "theirs.tif"))
    assert np.abs(ours.astype(float) - theirs).mean() < 3, "the levels differ"
    return ""


def same_positions(folder: Path) -> str:
    assert resamp.compare(folder / "ours.ome.zarr/3", folder / "theirs.zarr/3")
    return ""


def view_case(title: str, ours: str, peer: str, script: str, target: str = "2×") -> Case:
    out = ours.split()[2]
    return Case(title, f"{ours} -f", peer, script, target, 5, lambda at: is_not_blank(at / out))


COHORT = " ".join(f"sub-{k}/head.nii.gz" for k in range(SUBJECTS))
CASES = [
    view_case(
        "`view` of a `.nii.gz` scan",
        "view head.nii.gz ours.png",
        "nibabel and Matplotlib",
        NIBABEL_PLANES + MATPLOTLIB,
    ),
    view_case(
        "`view` of a 2 GB store",
        "view stack.ome.zarr ours.png",
        "Zarr and Matplotlib",
        ZARR_PLANES + MATPLOTLIB,
        "under 1 s",
    ),
    view_case(
        "The same with `--project max`",
        "view stack.ome.zarr ours.jpg --project max",
        "Zarr and Matplotlib",
        ZARR_PROJECTIONS + MATPLOTLIB,
        "under 1 s",
    ),
    view_case("`view` of a 12-megapixel JPEG", "view photo.jpg ours.jpg", "pyvips", VIPS_THUMBNAIL),
    Case(
        "A 12-megapixel HEIC to a small JPEG",
        "resize photo.heic ours.jpg --size 1000x750 -f",
        "pillow-heif",
        PILLOW_HEIC,
        "2×",
        3,
        lambda at: same_picture(at / "ours.jpg", at / "photo.jpg", (1000, 750)),
    ),
    Case(
        "A 12,000² slide to a tiled pyramid",
        "convert slide.tif ours.tif --levels auto --quality 85 -f",
        "pyvips",
        VIPS_PYRAMID,
        "2×",
        3,
        same_levels,
    ),
    Case(
        f"{SUBJECTS} subjects, each through its own affine",
        f"gridsample {COHORT} --out-dir ours --name {{parent}} -f"
        " -r head.nii.gz -t {dir}/affine.mat",
        "SimpleITK",
        SIMPLEITK_COHORT,
        "2×",
        2,
        lambda at: same_volume(at / "ours/sub-1.nii.gz", at / "sub-1.nii.gz"),
    ),
    Case(
        f"{POSITIONS} positions to a collection",
        "convert positions.ome.tif ours.ome.zarr --series all --levels 2 -f",
        "ngff-zarr",
        NGFF_POSITIONS,
        "2×",
        2,
        same_positions,
    ),
]


def make_inputs(folder: Path) -> None:
    rng = np.random.default_rng(0)
    make_volume(folder)
    for k in range(SUBJECTS):
        (subject := folder / f"sub-{k}").mkdir()
        for name in ("head.nii.gz", "affine.mat"):
            shutil.copy(folder / name, subject)
    scene = np.asarray(Image.open(PHOTO).resize((4000, 3000), Image.Resampling.BICUBIC))
    photo = Image.fromarray((scene + rng.normal(0, 3, (3000, 4000, 1))).clip(0, 255).astype("u1"))
    photo.save(folder / "photo.jpg", quality=90)
    pillow_heif.from_pillow(photo).save(folder / "photo.heic", enc_params={"preset": "ultrafast"})
    slide = np.tile(np.asarray(photo), (4, 3, 1))
    tifffile.imwrite(folder / "slide.tif", slide, tile=(256, 256), metadata=None)
    blobs = (rng.normal(size=(64, 64, 64)).clip(0) * 900 + 100).astype(np.uint16)
    stack = resamp.Image(blobs, "ZYX").resize(scale=16).to_numpy()
    for plane in stack.reshape(128, 8, 1024, 1024):
        plane += rng.integers(0, 60, (1024, 1024), np.uint16)
    resamp.Image(stack, "ZYX").write(folder / "stack.ome.zarr", levels="auto")
    with tifffile.TiffWriter(folder / "positions.ome.tif", ome=True) as tiff:
        for k in range(POSITIONS):
            tiff.write(stack[16 * k : 16 * k + 16], metadata={"axes": "ZYX"})


def time_objects(folder: Path) -> None:
    """Each library's image in and out, beside that library's own way."""
    itk = sitk.ReadImage(folder / "head.nii.gz")
    affine = sitk.ReadTransform(folder / "affine.mat")
    nifti = nibabel.Nifti1Image(sitk.GetArrayFromImage(itk).T, np.eye(4))
    array = resamp.open(nifti).convert(dtype="float32").to_xarray()
    jobs = {
        "A SimpleITK image through its transform": (
            lambda: resamp.open(itk).warp(reference=itk, transforms=affine).to_sitk(),
            lambda: sitk.Resample(itk, itk, affine),
        ),
        "A nibabel image to 1.5 mm": (
            lambda: resamp.open(nifti).resize(spacing=1.5, antialias=False).to_nibabel(),
            lambda: nibabel.processing.resample_to_output(nifti, 1.5, order=1),
        ),
        "A DataArray binned by 2": (
            lambda: resamp.open(array).resize(bin=2).to_xarray(),
            lambda: array.coarsen(x=2, y=2, z=2).mean(),
        ),
    }
    print_row(["Call", "resamp, ms", "The library itself, ms", "Times as fast"], is_header=True)
    for title, (ours, theirs) in jobs.items():
        own, other = best_ms({"ours": ours, "theirs": theirs}, rounds=3).values()
        print_row([title, f"{own:.0f}", f"{other:.0f}", f"{other / own:.1f}×"])


def main() -> None:
    for package in (resamp, resamp_cli):
        compileall.compile_dir(package.__path__[0], quiet=2)
    with tempfile.TemporaryDirectory() as scratch:
        make_inputs(folder := Path(scratch))
        print_row(["Command", "resamp, ms", "Peer's script, ms", "Times as fast", "Target"], True)
        for case in CASES:
            print(row(case, folder), flush=True)
        time_objects(folder)


if __name__ == "__main__":
    main()
