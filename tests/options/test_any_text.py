"""Our own parsers either understand their input or refuse it in one line."""

import contextlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

import resamp
from formats.mutations import changed, understood_or_refused
from resamp import Geometry, Image
from shells import EXAMPLES
from transforms.itk_files import random_field

WORDS = [*"0123456789xx,,==..//%-+: eyztcRASX×", "", "um", "nm", "iso", "auto", "nan", "inf"]
WORDS += ["1e99", "1e-99", "1e999", "9" * 25, "9" * 5000, "٣", "²", "\0", "\n", "[", "]"]
VOLUME = Image(np.zeros((2, 3, 4, 5), np.uint8), "CZYX", Geometry(np.diag([0.5, 2, 3, 1]), "um"))
BRAIN = Image(np.zeros((2, 3, 4, 5), np.uint8), "TZYX", Geometry(np.diag([0.5, 2, 3, 1]), "mm"))


def write(image, **options):
    image.write("out.ome.zarr", dry_run=True, **options)
    return image


def write_picture(image, **options):
    Image(image.data[0, 0], "YX").write("out.png", dry_run=True, **options)
    return image


@pytest.mark.parametrize(
    ("make", "name", "seed", "others"),
    [
        (Image.resize, "size", "6x4x2", {}),
        (Image.resize, "size", "z=4,y=2", {}),
        (Image.resize, "shape", "2,3,4,5", {}),
        (Image.resize, "scale", "1/2x150%", {}),
        (Image.resize, "scale", "1,1,2,2", {}),
        (Image.resize, "spacing", "0.5x1x2um", {}),
        (Image.resize, "bin", "2x2x1", {}),
        (Image.resize, "mode", "bspline,z=nearest", {"scale": "2"}),
        (Image.resize, "cubic_a", "-0.5", {"scale": "2", "mode": "cubic"}),
        (Image.resize, "roi", "0,0,.1,1,1,.9", {"scale": "1"}),
        (Image.convert, "set_spacing", "0.1x0.1x0.3um", {}),
        (Image.convert, "crop", "3x2x2+1+1+0", {}),
        (Image.convert, "crop", "x=1:-1,c=0", {}),
        (Image.convert, "extent", "6x6x2", {}),
        (Image.convert, "mean", "0.5,0.25", {}),
        (Image.convert, "std", "0.5,0.25", {}),
        (Image.convert, "to_layout", "QZYXC", {}),
        (Image.convert, "fill", "12", {"extent": "9x9"}),
        (Image.convert, "nodata", "12", {"extent": "9x9"}),
        (Image.convert, "dtype", "u2", {}),
        (Image.warp, "rotate", "x=10,z=30", {"expand": True}),
        (Image.warp, "deskew", "x=-31.8", {}),
        (Image.clip, "percentile", "1,99", {}),
        (Image.clip, "window", "40,400", {"rescale": True}),
        (write, "chunks", "4x4x2", {}),
        (write, "levels", "2", {}),
        (write, "max_memory", "1.5G", {}),
        (write, "compression", "zstd", {}),
        (write_picture, "compression", "6", {}),
    ],
)
def test_flags(shell, rng, make, name, seed, others):
    outcomes = set()
    for count in [0, *rng.integers(1, 4, 120)]:
        letters = list(seed)
        for _ in range(count):
            at = rng.integers(len(letters) + 1)
            letters[at : at + rng.integers(3)] = [WORDS[rng.integers(len(WORDS))]]
        with understood_or_refused(outcomes, typed=(text := "".join(letters))):
            result = make(VOLUME, **{name: text}, **others)
            assert min(result.shape) > 0
            assert result.geometry is None or np.isfinite(result.geometry.affine).all()
    assert outcomes == {"refused", "understood"}


TEXTS = {
    "similarity": "#Insight Transform File V1.0\nTransform: Similarity3DTransform_double_3_3\n"
    "Parameters: 0.1 0.2 0.3 4 5 6 1.5\nFixedParameters: 1 2 3\n",
    "flirt": "1 0 0.5 4\n0 1 0 5\n0 0 1 6\n0 0 0 1\n",
    "json": json.dumps({"theta": np.eye(3, 4).tolist()}),
    "stack": json.dumps([np.eye(3, 4).tolist()] * 2),
}


def transform_file(rng, kind):
    if kind in TEXTS:
        Path(kind).write_text(TEXTS[kind])
    elif (EXAMPLES / kind).exists():
        shutil.copy(EXAMPLES / kind, kind)
    elif kind == "field.nii":
        random_field(rng, 3, kind)
    else:
        parts = [sitk.BSplineTransform(3, 1), sitk.AffineTransform(3)]
        whole = parts[0] if kind == "spline.mat" else sitk.CompositeTransform(parts)
        sitk.WriteTransform(whole, kind)
    return Path(kind)


@pytest.mark.parametrize(
    "kind", [*TEXTS, "affine.mat", "bold_to_brain.lta", "spline.mat", "all.tfm", "field.nii"]
)
def test_transform_files(shell, rng, kind):
    path, outcomes = transform_file(rng, kind), set()
    seed = path.read_bytes()
    uses = [{"theta": path}, {"matrix": path}] * (kind in ("flirt", "json", "stack"))
    uses += [{"reference": BRAIN, "transforms": [name]} for name in (path, f"[{path},1]")]
    # Any kernel is compiled now, so that the compiler's memory is not counted.
    for settings in uses:
        with contextlib.suppress(resamp.ResampError):
            BRAIN.warp(**settings).to_numpy()
    for _ in range(60):
        path.write_bytes(changed(seed, rng))
        for settings in uses:
            with understood_or_refused(outcomes):
                assert BRAIN.warp(**settings).data.shape == BRAIN.shape
    assert outcomes == {"refused", "understood"}
