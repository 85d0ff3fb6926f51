"""HDF5, Imaris, CZI, LIF and ND2."""

import json
import pickle
import shutil
import sys
import tracemalloc
from pathlib import Path

import h5py
import liffile
import nd2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import resamp
from formats.microscopy.instrument_files import write_czi, write_imaris, write_lif, write_nd2, zeiss
from resamp import ResampError, ResampWarning


def write_hdf5(path, values, axes="", steps=(), **storage):
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("volume/data", data=values, **storage)
        tags = [{"key": a, "resolution": dict(steps).get(a, 0)} for a in axes]
        if axes:
            dataset.attrs["axistags"] = json.dumps({"axes": tags})


# For each suffix: what writes TCZYX values, the name of the format, and its library.
WRITERS = {
    "h5": (lambda p, v: write_hdf5(p, v, "tczyx", chunks=(1, 1, 2, 8, 8)), "HDF5", "h5py"),
    "ims": (write_imaris, "Imaris", "h5py"),
    "czi": (lambda p, v: write_czi(p, [(0, 0, v[..., None])]), "Zeiss CZI", "pylibCZIrw.czi"),
    "lif": (lambda p, v: write_lif(p, v, "TCZYX", (0, 0)), "Leica LIF", "liffile"),
    "nd2": (
        lambda p, v: write_nd2(p, np.moveaxis(v, 1, -1)[:, None, ..., None]),
        "Nikon ND2",
        "nd2",
    ),
}


@pytest.fixture(params=WRITERS)
def stack(request, noise):
    values, path = noise((3, 2, 5, 12, 14), np.uint16), f"in.{request.param}"
    WRITERS[request.param][0](path, values)
    return path, values


def test_values_regions_and_pickles(stack):
    path, values = stack
    image = resamp.open(path)
    assert image.metadata["format"] == WRITERS[path[3:]][1]
    assert_array_equal(image.convert(to_layout="TCZYX"), values)
    part = image.convert(crop="t=1:3,c=1,z=2:4,y=3:9,x=5:14", to_layout="TCZYX")
    assert_array_equal(pickle.loads(pickle.dumps(part)), values[1:, 1:, 2:4, 3:9, 5:])


def test_the_content_tells_the_format(stack):
    assert_array_equal(resamp.open(Path(stack[0]).read_bytes()), resamp.open(stack[0]))


def test_it_converts_to_a_pyramid(stack, command):
    command("convert", stack[0], "out.ome.zarr", "--levels", 2)
    before, after = resamp.open(stack[0]), resamp.open("out.ome.zarr")
    assert_array_equal(after, stack[1])
    assert after.metadata.get("channel_names") == before.metadata.get("channel_names")
    if before.geometry:
        assert_allclose(after.geometry.spacing, before.geometry.spacing)


def test_a_cut_file_is_refused(stack):
    content = Path(stack[0]).read_bytes()
    for length in (20, len(content) // 3, len(content) * 2 // 3):
        Path(stack[0]).write_bytes(content[:length])
        with pytest.raises(ResampError, match="cut short"):
            resamp.read(stack[0])


def test_without_its_library_the_format_and_the_extra_are_named(stack, monkeypatch):
    _, name, module = WRITERS[stack[0][3:]]
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ResampError, match=rf"reading {name} needs.*pip install.*\[microscopy\]"):
        resamp.open(stack[0])


def test_it_is_only_read(stack):
    with pytest.raises(ResampError, match="is only read"):
        resamp.write("out" + stack[0][2:], stack[1])


@pytest.mark.parametrize("suffix", WRITERS)
def test_one_plane_does_not_load_the_rest(suffix):
    values = np.ones((3, 2, 16, 160, 160), np.uint16)
    WRITERS[suffix][0](f"in.{suffix}", values)
    plane = resamp.open(f"in.{suffix}").convert(crop="t=1,c=1,z=7")
    tracemalloc.start()
    assert plane.to_numpy().sum() == 160 * 160
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 5


def test_ilastiks_axes_and_units(noise):
    write_hdf5(
        "in.h5",
        values := noise((6, 5, 4, 1), "i2").astype(">i2"),
        "xyzc",
        {"x": 0.5, "y": 250, "z": 2},
    )
    with h5py.File("in.h5", "r+") as file:
        file["volume/data"].attrs["axis_units"] = json.dumps({"x": "μm", "y": "nm", "z": "um"})
    image = resamp.read("in.h5")
    assert (image.axes, image.geometry.spacing, image.geometry.unit) == (
        "XYZC",
        (0.5, 0.25, 2),
        "um",
    )
    assert_array_equal(image, values)


def test_a_bare_dataset_and_its_attributes(noise, command):
    write_hdf5("in.h5", noise((3, 6, 8)))
    assert resamp.open("in.h5").metadata["axes_guessed"]
    with h5py.File("in.h5", "r+") as file:
        file["volume/data"].attrs.update(element_size_um=np.float32([2, 0.1, 0.3]), scale_factor=4)
    image = resamp.open("in.h5")
    assert (image.axes, image.geometry.spacing) == ("ZYX", (0.3, 0.1, 2))
    assert "attributes (scale_factor)" in command("convert", "in.h5", "out.tif")


def test_datasets_are_series(noise):
    with h5py.File("in.h5", "w") as file:
        file["notes"], file["times"], file["words"] = "text", np.arange(5), [[b"a", b"b"]]
    with pytest.raises(ResampError, match="without an image"):
        resamp.open("in.h5")
    with h5py.File("in.h5", "r+") as file:
        file["raw"], file["masks/cells"] = noise((6, 8)), (mask := noise((6, 8), bool))
        file["raw"].dims[0].label, file["raw"].dims[1].label = "x", "y"
    with pytest.raises(ResampError, match="holds 2 series"):
        resamp.open("in.h5")
    for choice in ("masks/cells", "/masks/cells", 0):
        assert_array_equal(resamp.open("in.h5", series=choice), mask)
    assert resamp.open("in.h5", series="raw").axes == "XY"


def test_values_that_hdf5_cannot_give_are_refused(noise):
    write_hdf5("part.h5", values := noise((6, 8)))
    layout = h5py.VirtualLayout((6, 8), np.uint8)
    layout[:] = h5py.VirtualSource("part.h5", "volume/data", (6, 8))
    with h5py.File("in.h5", "w") as file:
        file.create_virtual_dataset("all", layout)
    assert_array_equal(resamp.open("in.h5"), values)
    Path("part.h5").unlink()
    with pytest.raises(ResampError, match=r"takes its values from part\.h5"):
        resamp.open("in.h5")
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("a", (6, 8), "u1", compression=32999, allow_unknown_filter=True)
    with pytest.raises(ResampError, match=r"filter 32999.*hdf5plugin"):
        resamp.open("in.h5")


def test_imaris(noise):
    write_imaris("in.ims", values := noise((3, 2, 5, 15, 23)), levels=3, compression="gzip")
    image = resamp.open("in.ims")
    assert (image.geometry.spacing, image.geometry.origin) == ((0.5, 0.25, 2), (10.25, 20.125, 31))
    assert image.metadata["channel_names"] == ["Färbung 0", "Färbung 1"]
    assert image.metadata["channel_colors"] == [(255, 0, 0), (255, 255, 0)]
    assert (image.metadata["time_step"], image.metadata["display_ranges"][1]) == (2.5, (3, 200))
    small = resamp.open("in.ims", level=2)
    assert (small.geometry.spacing, small.geometry.origin) == ((2, 1, 2), (11, 20.5, 31))
    assert_array_equal(small, values[..., :12:4, :20:4])


@pytest.mark.parametrize("compression", [None, "zstd0:", "zstd1:PreProcess=HiLoByteUnpack"])
def test_czi_scenes(noise, compression):
    first, second = noise((1, 2, 3, 6, 8, 1), np.uint16), noise((1, 2, 2, 9, 7, 1), np.uint16)
    write_czi("in.czi", [(0, 0, first), (4, -3, second)], compression, {0: "DAPI", 1: "GFP"})
    with pytest.raises(ResampError, match="holds 2 series"):
        resamp.open("in.czi")
    assert_array_equal(resamp.open("in.czi", series=0), first.squeeze())
    image = resamp.open("in.czi", series=1)
    assert_array_equal(image, second.squeeze())
    assert (image.axes, image.metadata["channel_names"]) == ("CZYX", ["DAPI", "GFP"])
    assert_allclose(
        image.geometry.affine[:3], [[0.2, 0, 0, 0.8], [0, 0.3, 0, -0.9], [0, 0, 1.5, 0]]
    )


def test_czi_colour_mosaic_and_missing_planes(noise):
    tiles = noise((2, 6, 8, 3))
    with zeiss().create_czi("in.czi") as file:
        for x, z, tile in (0, 4, tiles[0]), (10, 4, tiles[1]), (0, 6, tiles[1]):
            file.write(np.ascontiguousarray(tile[..., ::-1]), (x, 0), {"Z": z})
    with pytest.warns(ResampWarning, match="lacks 1 of its 3 planes"):
        image = resamp.read("in.czi")
    expected = np.zeros((3, 6, 18, 3), np.uint8)
    expected[0, :, :8], expected[0, :, 10:], expected[2, :, :8] = *tiles, tiles[1]
    assert_array_equal(image, expected)
    assert (image.axes, image.metadata["color"]) == ("ZYXS", "rgb")


def test_czi_channels_of_two_types_are_two_series(noise):
    planes = noise((6, 8, 1)), noise((6, 8, 1), np.uint16)
    with zeiss().create_czi("in.czi") as file:
        for c, plane in enumerate(planes):
            file.write(plane, plane={"C": c})
        file.write_metadata(channel_names={0: "narrow", 1: "wide"})
    images = {image.dtype: image for image in (resamp.open("in.czi", series=k) for k in (0, 1))}
    for name, plane in zip(("narrow", "wide"), planes, strict=True):
        assert_array_equal(images[plane.dtype], plane[..., 0])
        assert images[plane.dtype].metadata["channel_names"] == [name]


def test_lif_colour_with_padded_rows(noise):
    write_lif("in.lif", values := noise((6, 7, 3)), "YXS", tags=(3, 2, 1), padding=1)
    assert_array_equal(resamp.open("in.lif"), values[..., ::-1])


def test_lif_steps_and_dyes(noise):
    settings = (
        '<Set><DetectorList><Detector Channel="1" IsActive="1"/>'
        '<Detector Channel="2" IsActive="0"/><Detector Channel="100" IsActive="1"/>'
        "</DetectorList><Spectro>"
        '<MultiBand Channel="1" DyeName="Leica/DAPI"/><MultiBand Channel="2" DyeName="Leica/Cy5"/>'
        "</Spectro></Set>"
    )
    write_lif("in.lif", noise((2, 3, 2, 6, 7)), "TZCYX", (0, 0), settings=settings)
    image = resamp.open("in.lif")
    assert_allclose(image.geometry.affine.diagonal(), [0.5, 0.5, -2, 1])
    assert (image.metadata["time_step"], image.metadata["channel_names"]) == (3, ["DAPI", ""])


@pytest.mark.parametrize("is_packed", [False, True])
def test_nd2_positions(noise, is_packed):
    write_nd2("in.nd2", values := noise((2, 3, 4, 6, 8, 2, 1), np.uint16), is_packed)
    with pytest.raises(ResampError, match="holds 3 series"):
        resamp.open("in.nd2")
    image = resamp.open("in.nd2", series="well 1")
    assert_array_equal(image, np.moveaxis(values[:, 1, ..., 0], -1, 2))
    with nd2.ND2File("in.nd2") as file:
        assert_array_equal(image, file.asarray()[:, 1])
    assert (image.axes, image.geometry.spacing) == ("TZCYX", (0.2, 0.2, 1.5))
    assert (image.metadata["channel_names"], image.metadata["time_step"]) == (["dye 0", "dye 1"], 4)
    assert image.metadata["channel_colors"] == [(255, 128, 0)] * 2


def test_nd2_colour_and_a_run_that_was_stopped(noise):
    write_nd2("in.nd2", values := noise((3, 1, 1, 6, 8, 1, 3)), frames=2)
    with pytest.warns(ResampWarning, match="lacks 1 of its 3 frames.*t=2"):
        image = resamp.read("in.nd2")
    values[2] = 0
    assert image.axes == "TYXS"
    assert_array_equal(image, values.squeeze())


def test_real_czi(shared, command):
    czi, path = zeiss(), shared / "files/vendors/tiles.czi"
    command("convert", path, "scan.ome.zarr", "--levels", 5, "--pyramid", "iso")
    image = resamp.open("scan.ome.zarr")
    with czi.open_czi(str(path)) as file:
        assert_array_equal(image, [file.read(plane={"C": c})[..., 0] for c in (0, 1)])
    assert image.metadata["channel_names"] == ["Ch1", "T PMT"]
    assert_allclose(image.geometry.spacing[:2], 0.83027, 1e-5)


def test_real_lif(shared):
    shutil.copy(next((shared / "files/vendors").glob("*.lif")), "in.lif")
    image = resamp.open("in.lif", series="TileScan_001/tile 1")
    assert_array_equal(image, liffile.imread("in.lif")[:, 1])
    assert_allclose(image.geometry.affine.diagonal()[:3], [3.968, 3.968, -6.228], 1e-3)
    assert_allclose(image.geometry.origin[:2], [53.594, 286.406], 1e-4)


def test_real_ilastik_export(shared):
    image = resamp.open(shared / "files/hdf5/test_axes.h5", series="exported_data")
    assert (image.axes, image.shape, image.geometry) == ("ZYXC", (256, 256, 256, 1), None)
