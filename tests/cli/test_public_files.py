"""The real command over every public picture and volume."""

import math

import numpy as np
import pytest

import oracle
import resamp
from versions import needs

FOLDERS = ["exif", "imagej", "nifti", "nrrd", "ome", "pngsuite", "skimage", "tiffs"]
WITH_A_FAX = pytest.param("pillow", marks=needs("imagecodecs", "2026.3.6"))
LOSSY = (".jpg", ".webp", ".gif")


@pytest.mark.parametrize("folder", [*FOLDERS, WITH_A_FAX])
def test_every_file_is_resized_into_its_own_format(shell, shared, folder):
    paths = [path for path in (shared / "files" / folder).iterdir() if path.suffix != ".raw"]
    assert paths
    shell("resize --out-dir out --scale 0.5x0.5 --mode nearest", *paths)
    for path in paths:
        source, result = resamp.read(path), resamp.read(f"out/{path.name}")
        axes = [source.axes.index(name) for name in "YX"]
        expected = oracle.resize(source.data, scales=[0.5, 0.5], axes=axes)
        assert (result.axes, result.data.shape) == (source.axes, expected.shape), path.name
        assert (result.data.dtype, result.scaling) == (source.data.dtype, source.scaling)
        if path.suffix in LOSSY:
            error = np.abs(result.data.astype(float) - expected)
            # Lossy WebP does not store colour that cannot be seen.
            seen = error[expected[..., -1] > 0] if "alpha" in source.metadata else error
            assert seen.mean() < 8, path.name
        else:
            np.testing.assert_array_equal(result.data, expected, err_msg=path.name)
        if source.geometry:
            assert math.isclose(
                result.geometry.spacing[0], 2 * source.geometry.spacing[0], rel_tol=1e-5
            )
