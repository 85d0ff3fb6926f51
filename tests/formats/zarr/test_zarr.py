import functools
import http.server
import json
import subprocess
import sys
import threading

import numpy as np
import pytest
import tifffile

import resamp
from pipeline.support import assert_same_bits, files_in, noise, refused, succeeds
from resamp import Geometry, Image, ResampError, ResampWarning
from versions import needs

zarr = pytest.importorskip("zarr")
VERSIONS = ["0.5", "0.4"]

METADATA = {
    "name": 'embryo "7" <α>',
    "time_step": 2.5,
    "time_unit": "s",
    "channel_names": ["DAPI", "GFP"],
    "channel_colors": [(0, 0, 255), (0, 255, 0)],
    "display_ranges": [(5.0, 200.0), (0.0, 90.0)],
}


def stack():
    affine = np.diag([0.5, 0.5, 2.0, 1.0])
    affine[:3, 3] = 10, 20, 30
    return Image(noise((2, 2, 9, 21, 30)), "TCZYX", Geometry(affine, "um"), METADATA)


def multiscale(path):
    attrs = dict(zarr.open_group(path, mode="r").attrs)
    return attrs.get("ome", attrs)["multiscales"][0]


@pytest.mark.parametrize("version", VERSIONS)
def test_round_trip(version, tmp_path):
    image, path = stack(), tmp_path / "a é.ome.zarr"
    resamp.write(path, image, zarr_version=version, chunks="8x8x4")
    back = resamp.read(path)
    assert_same_bits(back.data, image.data)
    assert (back.axes, back.geometry.unit) == ("TCZYX", "um")
    assert np.array_equal(back.geometry.affine, image.geometry.affine)
    assert back.metadata == METADATA | {"format": "Zarr"}
    stored = zarr.open_array(path / "0", mode="r")
    assert_same_bits(stored[...], image.data)
    assert stored.chunks == (1, 1, 4, 8, 8)
    assert stored.metadata.zarr_format == (3 if version == "0.5" else 2)
    assert [entry.name for entry in tmp_path.iterdir()] == [path.name]


@pytest.mark.parametrize("version", VERSIONS)
def test_independent_readers_accept_a_pyramid(version, tmp_path):
    models = pytest.importorskip(f"ome_zarr_models.v{version.replace('.', '')}")
    ngff = pytest.importorskip("ngff_zarr")
    image, path = stack(), tmp_path / "a.ome.zarr"
    resamp.write(path, image, zarr_version=version, levels=3, chunks="8x8x4")
    models.Image.from_zarr(zarr.open_group(path, mode="r"))
    pyramid = ngff.from_ngff_zarr(str(path))
    assert_same_bits(pyramid.images[0].data, image.data)
    level = pyramid.images[1]
    assert list(level.dims) == list("tczyx")
    assert (level.axes_units["x"], level.axes_units["t"]) == ("micrometer", "second")
    assert [level.scale[axis] for axis in "tzyx"] == [2.5, 2, 1, 1]
    assert [level.translation[axis] for axis in "zyx"] == [30, 20.25, 10.25]
    assert [channel.label for channel in pyramid.metadata.omero.channels] == ["DAPI", "GFP"]


@needs("numpy", "2.1")
def test_what_ngff_zarr_writes_is_read(tmp_path):
    ngff = pytest.importorskip("ngff_zarr")
    x = noise((5, 6, 7))
    scale, translation = {"z": 3, "y": 2, "x": 1}, {"z": -1, "y": 0, "x": 4}
    image = ngff.to_ngff_image(x, dims=tuple("zyx"), scale=scale, translation=translation)
    for version in VERSIONS:
        path = str(tmp_path / f"{version}.zarr")
        ngff.to_ngff_zarr(path, ngff.to_multiscales(image, []), version=version)
        back = resamp.read(path)
        assert_same_bits(back.data, x)
        assert (back.geometry.spacing, back.geometry.origin) == ((1, 2, 3), (4, 0, -1))


def test_every_level_of_a_ramp_has_the_values_of_its_own_coordinates(tmp_path):
    """So offsets and pixels agree, odd lengths included."""
    z, y, x = np.mgrid[:37, :45, :51].astype(np.float64)
    image = Image(
        0.5 * x + 100 * (0.5 * y) + 10_000 * (2 * z), "ZYX", Geometry(np.diag([0.5, 0.5, 2, 1]))
    )
    resamp.write(tmp_path / "a.zarr", image, levels=3, pyramid="all")
    for level, shape in enumerate([(37, 45, 51), (18, 22, 25), (9, 11, 12)]):
        found = resamp.read(tmp_path / "a.zarr" / str(level))
        assert found.data.shape == shape
        world = found.geometry.affine @ [5, 4, 3, 1]
        assert found.data[3, 4, 5] == pytest.approx(world[:3] @ [1, 100, 10_000], rel=1e-12)
    transforms = multiscale(tmp_path / "a.zarr")["datasets"][1]["coordinateTransformations"]
    assert (transforms[0]["scale"][2], transforms[1]["translation"][2]) == (1.0, 0.25)


def test_auto_levels_and_axes_of_length_one(tmp_path):
    resamp.write(tmp_path / "a.zarr", Image(noise((2, 3, 1100)), "ZYX"), levels="auto")
    datasets = multiscale(tmp_path / "a.zarr")["datasets"]
    shapes = [zarr.open_array(tmp_path / "a.zarr" / d["path"], mode="r").shape for d in datasets]
    assert shapes == [(2, 3, 1100), (1, 1, 550), (1, 1, 275), (1, 1, 137)]
    assert datasets[-1]["coordinateTransformations"][0]["scale"] == [2, 2, 8]
    with pytest.raises(ResampError, match="use 1 to 11"):
        resamp.write(tmp_path / "b.zarr", Image(noise((2, 1100)), "YX"), levels=12)


@pytest.mark.parametrize("out", ["o.ome.zarr", "o.ome.tif"])
def test_a_pyramid_of_labels_invents_none(out, tmp_path):
    labels = np.random.default_rng(0).choice([0, 9, 200], (70, 90)).astype(np.uint8)
    np.save(tmp_path / "in.npy", labels)
    succeeds(
        "resize", tmp_path / "in.npy", tmp_path / out, "--scale=1", "--mode=label", "--levels=3"
    )
    for level in (1, 2):
        if out.endswith("tif"):
            values = tifffile.imread(tmp_path / out, level=level)
        else:
            values = resamp.read(tmp_path / out / str(level)).data
        assert set(np.unique(values)) == {0, 9, 200}


@pytest.mark.parametrize("budget", [[], ["--max-memory", "100G"]])
def test_a_tiff_pyramid_is_tiled_and_each_level_covers_the_same_extent(budget, tmp_path):
    x, out = noise((5, 301, 400)), tmp_path / "o.ome.tif"
    np.save(tmp_path / "in.npy", x)
    succeeds("resize", tmp_path / "in.npy", out, "--scale=1", "--levels=3", *budget)
    with tifffile.TiffFile(out) as file:
        assert file.is_ome and file.pages[0].is_tiled
        levels = [level.asarray() for level in file.series[0].levels]
    assert_same_bits(levels[0], x)
    for level, size in zip(levels[1:], [(151, 200), (76, 100)], strict=True):
        x = resamp.resize(x, sizes=size, axes=[1, 2], mode="linear", antialias=True)
        assert_same_bits(level, x)


def test_a_colour_picture_goes_through_and_comes_back(tmp_path):
    x = noise((20, 30, 4), "uint8")
    resamp.write(tmp_path / "a.zarr", Image(x, "YXS", None, {"color": "rgb", "alpha": "straight"}))
    assert [axis["name"] for axis in multiscale(tmp_path / "a.zarr")["axes"]] == list("cyx")
    back = resamp.read(tmp_path / "a.zarr")
    assert (back.axes, back.geometry, back.metadata["alpha"]) == ("SYX", None, "straight")
    assert back.metadata.get("alpha_index", 3) == 3
    resamp.write(tmp_path / "a.png", back)
    assert_same_bits(resamp.read(tmp_path / "a.png").data, x)


def test_imagej_order_becomes_ome_order(tmp_path):
    x = noise((3, 2, 5, 6))
    resamp.write(tmp_path / "a.zarr", Image(x, "ZCYX"))
    assert_same_bits(resamp.read(tmp_path / "a.zarr").data, x.transpose(1, 0, 2, 3))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "float64"])
@pytest.mark.parametrize("version", VERSIONS)
def test_types(dtype, version, tmp_path):
    x = noise((9, 11), "int16").astype(dtype)
    resamp.write(tmp_path / "a.zarr", x, zarr_version=version, levels=2, chunks=4)
    assert_same_bits(resamp.read(tmp_path / "a.zarr").data, x)
    assert_same_bits(zarr.open_array(tmp_path / "a.zarr/0", mode="r")[...], x)


def test_compression(tmp_path):
    x = noise((9, 11))
    resamp.write(tmp_path / "a.zarr", x, compression="zstd")
    stored = zarr.open_array(tmp_path / "a.zarr/0", mode="r")
    assert '"zstd"' in (tmp_path / "a.zarr/0/zarr.json").read_text()
    assert_same_bits(stored[...], x)
    with pytest.raises(ResampError, match="use zstd"):
        resamp.write(tmp_path / "b.zarr", x, compression="lz4", zarr_version="0.4")


def test_what_cannot_be_carried_is_named(tmp_path):
    affine = np.diag([-1.0, 1, 1, 1])
    image = Image(noise((5, 6, 7)), "ZYX", Geometry(affine, "mm", "RAS"), {"scaling": (2.0, -5.0)})
    with pytest.warns(ResampWarning, match="orientation in space.*real values"):
        resamp.write(tmp_path / "a.zarr", image)
    assert_same_bits(resamp.read(tmp_path / "a.zarr").data, image.data * np.float32(2) - 5)
    with pytest.raises(ResampError, match="`layout`"):
        resamp.write(tmp_path / "b.zarr", Image(noise((2, 5, 6, 3)), "CYXS"))


def test_dimension_names_name_the_axes(tmp_path):
    zarr.create_array(tmp_path / "a", data=noise((9, 5, 3)), dimension_names=["time", "y", "x"])
    assert resamp.read(tmp_path / "a").axes == "TYX"


def foreign(path, transforms, axes=None, **more):
    group = zarr.open_group(path, mode="w", zarr_format=2)
    group.create_array("s0", data=noise((5, 6, 7)))
    axes = axes or [{"name": name, "type": "space"} for name in "zyx"]
    datasets = [{"path": "s0", "coordinateTransformations": transforms}]
    group.attrs["multiscales"] = [{"version": "0.4", "axes": axes, "datasets": datasets, **more}]


def test_transforms_compose_and_units_are_made_one(tmp_path):
    units = zip("zyx", ["micrometer", "nanometer", "nanometer"], strict=True)
    foreign(
        tmp_path / "a",
        [{"type": "scale", "scale": [1, 2, 2]}, {"type": "translation", "translation": [0, 1, 2]}],
        [{"name": name, "type": "space", "unit": unit} for name, unit in units],
        coordinateTransformations=[{"type": "scale", "scale": [3, 10, 10]}],
    )
    geometry = resamp.read(tmp_path / "a").geometry
    assert geometry.spacing == pytest.approx((20, 20, 3000))
    assert (geometry.origin, geometry.unit) == ((20, 10, 0), "nm")


@pytest.mark.parametrize(
    "transforms",
    [
        [{"type": "scale", "scale": [1, 1]}],
        [{"type": "scale", "path": "x"}],
        [{"type": "affine"}],
        7,
    ],
)
def test_faulty_metadata_is_refused(transforms, tmp_path):
    foreign(tmp_path / "a", transforms)
    assert "not understood" in refused("info", tmp_path / "a")


def test_several_images_need_a_choice(tmp_path):
    zarr.open_group(tmp_path / "a", mode="w", zarr_format=2).attrs["bioformats2raw.layout"] = 3
    foreign(tmp_path / "a/0", [])
    assert resamp.read(tmp_path / "a").data.shape == (5, 6, 7)
    foreign(tmp_path / "a/1", [{"type": "scale", "scale": [4, 4, 4]}])
    assert "--series" in refused("convert", tmp_path / "a", tmp_path / "b.tif")
    assert resamp.read(tmp_path / "a", series=1).geometry.spacing == (4, 4, 4)


class QuietFiles(http.server.SimpleHTTPRequestHandler):
    failing = "nothing"

    def do_GET(self):
        if self.failing in self.path:
            self.send_error(503)
        else:
            super().do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def served(tmp_path):
    pytest.importorskip("aiohttp")
    handler = functools.partial(QuietFiles, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("version", VERSIONS)
def test_a_store_on_a_web_server(version, served, tmp_path):
    """This server ignores byte ranges, as simple ones do, and sends whole shards."""
    resamp.write(tmp_path / "a.zarr", stack(), zarr_version=version, chunks="16x16x4")
    for name, source in (("far", f"{served}/a.zarr/"), ("near", tmp_path / "a.zarr")):
        succeeds("resize", source, tmp_path / f"{name}.zarr", "--size=9x9", "--roi=0,0,0,.3,.3,.3")
    assert files_in(tmp_path / "far.zarr") == files_in(tmp_path / "near.zarr")
    assert "no Zarr array or group" in refused("info", f"{served}/typo.zarr")


def test_a_server_error_is_not_read_as_zeros(served, tmp_path, monkeypatch):
    zarr.create_array(tmp_path / "a", data=noise((8, 8)), chunks=(4, 4))
    monkeypatch.setattr(QuietFiles, "failing", "c/1/1")
    monkeypatch.setattr("resamp.formats.zarr.stores.PAUSES", (0,))
    with pytest.raises(ResampError, match=r"cannot read.*503"):
        resamp.read(f"{served}/a")


def test_other_urls(tmp_path):
    x = noise((8, 9))
    zarr.create_array("memory://tests/a.zarr", data=x, overwrite=True)
    resamp.write(tmp_path / "a.zarr", x)
    for url in ("memory://tests/a.zarr", f"file://{tmp_path}/a.zarr"):
        assert_same_bits(resamp.read(url).data, x)
    assert "nosuch" in refused("info", "nosuch://a.zarr")
    assert "URL" in refused("resize", tmp_path / "a.zarr", "memory://b.zarr", "--scale=2")


def planned_chunks(folder, chunks):
    image = Image(np.broadcast_to(np.uint8(0), (2, 500, 500, 500)), "CZYX")
    return tuple(image.write(folder / "a.zarr", chunks=chunks, dry_run=True)["output"]["chunks"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (None, (1, 32, 128, 128)),
        ("64", (1, 64, 64, 64)),
        ("256x200", (1, 32, 200, 256)),
        ("256X200×8", (1, 8, 200, 256)),
        ("z=4, c=2", (2, 4, 128, 128)),
        ("2,3,4,5", (2, 3, 4, 5)),
        ((2, 3, 4, 5), (2, 3, 4, 5)),
    ],
)
def test_chunk_forms(text, expected, tmp_path):
    assert planned_chunks(tmp_path, text) == expected


@pytest.mark.parametrize("text", ["", "0", "-4", "4x", "1x2x3x4", "4,4", "t=1", "z=1,z=2", "1.5"])
def test_faulty_chunk_forms(text, tmp_path):
    with pytest.raises(ResampError, match="`chunks"):
        planned_chunks(tmp_path, text)


@pytest.mark.parametrize(
    "flag", ["--chunks=8", "--resume", "--zarr-version=0.4", "--levels=2", "--scheduler=x:1"]
)
def test_flags_that_do_not_apply_are_errors(flag, tmp_path):
    np.save(tmp_path / "in.npy", noise((8, 8)))
    line = refused("resize", tmp_path / "in.npy", tmp_path / "o.npy", "--scale=2", flag)
    assert f"{flag.split('=')[0]} does not apply" in line


def test_a_dry_run_tells_the_layout(tmp_path):
    np.save(tmp_path / "in.npy", noise((8, 8, 8)))
    flags = ["--scale=100", "--levels=auto", "--dry-run", "--json"]
    text = succeeds("resize", tmp_path / "in.npy", tmp_path / "o.zarr", *flags).stdout
    assert json.loads(text)["output"]["levels"] == [[800] * 3, [400] * 3, [200] * 3]
    assert [path.name for path in tmp_path.iterdir()] == ["in.npy"]


@pytest.mark.parametrize(
    ("package", "flags", "extra"),
    [("zarr", [], "zarr"), ("distributed", ["--scheduler=x:1"], "dask")],
)
def test_a_missing_extra_gets_an_install_hint(package, flags, extra, tmp_path, monkeypatch):
    np.save(tmp_path / "in.npy", noise((8, 8)))
    monkeypatch.setitem(sys.modules, package, None)
    line = refused("resize", tmp_path / "in.npy", tmp_path / "o.zarr", "--scale=2", *flags)
    assert f'pip install ".[{extra}]"' in line


@pytest.mark.parametrize(
    "line", ["info in.zarr", "convert in.npy o.zarr", "convert in.npy o.zarr --series all"]
)
def test_a_process_that_never_had_zarr_gets_the_hint_too(line):
    np.save("in.npy", noise((8, 8)))
    resamp.write("in.zarr", noise((8, 8)))
    script = "import sys; sys.modules['zarr'] = None; from resamp_cli.main import main; main()"
    command = [sys.executable, "-c", script, *line.split()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr.endswith('run `pip install ".[zarr]"` in your clone of resamp\n')


@pytest.mark.parametrize("c_type", "iIlLqQ")
def test_each_c_integer_type_is_stored(c_type):
    """Two of these have the same size on any system, and tifffile gives the rarer one."""
    values = noise((5, 6)).astype(c_type)
    resamp.write("out.zarr", values)
    assert_same_bits(zarr.open_array("out.zarr/0", mode="r")[...], values)
