"""A picture's pyramid in a plain TIFF, as OpenSlide reads it."""

import numpy as np
import PIL.Image
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

import resamp
from resamp import Geometry, Image

openslide = pytest.importorskip("openslide")


@pytest.mark.parametrize("compression", ["none", "deflate", "lzw"])
@pytest.mark.parametrize("axes", ["YXS", "YX", "SYX", "ZYXS"])
def test_openslide_sees_every_level(noise, axes, compression):
    lengths = {"Z": 1, "Y": 601, "X": 1030, "S": 3}
    image = Image(noise([lengths[axis] for axis in axes]), axes)
    for name in ("out.tif", "out.ome.tif"):
        image.write(name, levels=3, compression=compression)
    with openslide.OpenSlide("out.tif") as slide:
        assert slide.level_dimensions == ((1030, 601), (515, 301), (258, 151))
        for level, size in enumerate(slide.level_dimensions):
            seen = np.asarray(slide.read_region((0, 0), level, size))[..., :3]
            for name in ("out.tif", "out.ome.tif"):
                assert_array_equal(
                    resamp.open(name, level=level).convert(color="rgb", to_layout="YXS"), seen
                )


def test_the_pixel_size_is_the_resolution(smooth):
    image = Image(np.tile(smooth, (9, 9, 1)), "YXS", Geometry(np.diag([0.25, 0.5, 1, 1]), "um"))
    image.write("out.tif", levels=2, quality=90)
    with openslide.OpenSlide("out.tif") as slide:
        assert_allclose([float(slide.properties[f"openslide.mpp-{a}"]) for a in "xy"], [0.25, 0.5])
        assert slide.level_count == 2
    assert resamp.open("out.tif").resize(spacing="1um").shape == (216, 144, 3)


def test_exif_does_not_cut_the_chain_of_pages(smooth):
    exif = PIL.Image.Exif()
    exif.get_ifd(0x8769)[0x8827] = 200
    PIL.Image.fromarray(np.tile(smooth, (9, 9, 1))).save("in.jpg", exif=exif)
    resamp.open("in.jpg").write("out.tif", levels="auto")
    with openslide.OpenSlide("out.tif") as slide:
        assert slide.level_count == 3


@pytest.mark.parametrize(
    ("name", "axes"), [("out.ome.tif", "YX"), ("out.tif", "ZYX"), ("out.tif", "CYX")]
)
def test_ome_tiff_and_stacks_keep_their_levels_in_subifds(noise, name, axes):
    Image(noise((2, 300, 300)[-len(axes) :]), axes).write(name, levels=2)
    with tifffile.TiffFile(name) as tiff:
        assert tiff.is_ome
        assert all(len(page.aspage().subifds) == 1 for page in tiff.pages)
