"""``series="all"``: every image of a file gives what it gives when it is chosen alone."""

from pathlib import Path
from xml.etree import ElementTree

import h5py
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

import resamp
from formats.medical import dicom_files
from formats.microscopy.instrument_files import write_czi, write_nd2
from pipeline.support import files_in

zarr = pytest.importorskip("zarr")
pytestmark = pytest.mark.filterwarnings("ignore::resamp.ResampWarning")


def write_positions(path, stacks, names):
    with tifffile.TiffWriter(path, ome=True) as file:
        for k, (stack, name) in enumerate(zip(stacks, names, strict=True)):
            planes = {"PositionX": [100.0 * k] * len(stack), "PositionY": [-7.0] * len(stack)}
            planes |= {f"Position{axis}Unit": ["µm"] * len(stack) for axis in "XY"}
            sizes = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.25}
            metadata = {"axes": "CYX", "Name": name, "Plane": planes, **sizes}
            file.write(stack, photometric="minisblack", metadata=metadata)


@pytest.fixture(params=["in.nd2", "in.czi", "in.ome.tif", "in.h5", "study", "in.zarr"])
def acquisition(request, shell, rng):
    """The name of a file with three series, and their values."""
    name = request.param
    stacks = [rng.integers(0, 999, (2, 12 + 2 * k, 16), np.uint16) for k in range(3)]
    if name == "in.nd2":
        stacks = [stack[:, :12] for stack in stacks]
        write_nd2(name, np.reshape(stacks, (1, 3, 2, 12, 16, 1, 1)))
    elif name == "in.czi":
        write_czi(name, [(50 * k, 0, x[None, None, ..., None]) for k, x in enumerate(stacks)])
    elif name == "in.ome.tif":
        write_positions(name, stacks, "abc")
    elif name == "study":
        for k, stack in enumerate(stacks):
            fields = {"SeriesInstanceUID": f"1.2.{k}", "SeriesNumber": k + 1}
            dicom_files.save_series(f"study/{k}", stack, SeriesDescription=f"T{k}", **fields)
    elif name == "in.h5":
        with h5py.File(name, "w") as file:
            file.update(zip("abc", stacks, strict=True))
    else:
        group = zarr.open_group(name, mode="w")
        for key, stack in zip("abc", stacks, strict=True):
            group.create_array(key, shape=stack.shape, dtype=stack.dtype)[...] = stack
    return name, stacks


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_a_store_is_a_collection_that_other_readers_accept(shell, acquisition, version):
    name, stacks = acquisition
    flags = f"--levels 2 --zarr-version {version}"
    said = shell(f"convert {name} all.ome.zarr --series all {flags}").stderr
    assert "the first of 3 images" in said
    root = zarr.open_group("all.ome.zarr", mode="r")
    package = f"ome_zarr_models.v{version.replace('.', '')}"
    collection = pytest.importorskip(f"{package}.bioformats2raw").BioFormats2Raw.from_zarr(root)
    assert collection.ome_attributes.bioformats2raw_layout == 3
    nodes = ElementTree.parse("all.ome.zarr/OME/METADATA.ome.xml").findall("{*}Image/{*}Pixels")
    for k, (stack, pixels) in enumerate(zip(stacks, nodes, strict=True)):
        pytest.importorskip(package).Image.from_zarr(root[str(k)])
        assert_array_equal(root[f"{k}/0"][...], stack)
        assert (pixels.get("ID"), int(pixels.get("SizeY"))) == (f"Pixels:{k}", stack.shape[1])
        assert pixels.find("{*}MetadataOnly") is not None
        shell(f"convert {name} {k}.ome.zarr --series {k} {flags}")
        alone, member = resamp.open(f"{k}.ome.zarr"), resamp.open("all.ome.zarr", k)
        assert member.axes == alone.axes
        assert_array_equal(*(x.geometry.affine if x.geometry else 0 for x in (member, alone)))


def test_a_folder_gets_a_file_for_each(shell, acquisition):
    name, stacks = acquisition
    shell(f"convert {name} --series ALL --out-dir out --format npy")
    stem = name.partition(".")[0]
    assert sorted(path.name for path in Path("out").iterdir()) == [
        f"{stem}_{k}.npy" for k in range(3)
    ]
    for k, stack in enumerate(stacks):
        assert_array_equal(np.load(f"out/{stem}_{k}.npy"), stack)


def test_each_series_has_its_own_statistics(shell, acquisition):
    name, stacks = acquisition
    shell(f"clip {name} out.ome.zarr --series all --percentile 20,80 --dtype float32")
    for k, stack in enumerate(stacks):
        assert_allclose(
            resamp.open("out.ome.zarr", k), stack.clip(*np.percentile(stack, (20, 80))), 1e-6
        )


def test_a_collection_resumes(shell, acquisition):
    name, _ = acquisition
    shell(f"convert {name} whole.zarr --series all --levels 2")

    def stop_half_way(done, total):
        if 2 * done > total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), resamp.limits(progress=stop_half_way):
        resamp.open(name, "all").convert().write("out.zarr", levels=2)
    stamps = {
        p: p.stat().st_mtime_ns for p in Path().glob("out.zarr.partial/0/0/c/**/0") if p.is_file()
    }
    assert stamps
    shell(f"convert {name} out.zarr --series all --levels 2 --resume")
    assert files_in(Path("out.zarr")) == files_in(Path("whole.zarr"))
    for path, stamp in stamps.items():
        assert Path(str(path).replace(".partial", "")).stat().st_mtime_ns == stamp


def test_each_image_lies_at_its_stage_position(shell, rng):
    names = ["a <b> & c", "d", "e"]
    write_positions("in.ome.tif", rng.integers(0, 99, (3, 2, 8, 8), np.uint8), names)
    shell("resize in.ome.tif out.ome.zarr --series all --bin 2")
    root = zarr.open_group("out.ome.zarr", mode="r")
    nodes = ElementTree.parse("out.ome.zarr/OME/METADATA.ome.xml").findall("{*}Image")
    assert [node.get("Name") for node in nodes] == names
    for k, node in enumerate(nodes):
        [multiscale] = root[str(k)].attrs["ome"]["multiscales"]
        scale, shift = multiscale["datasets"][0]["coordinateTransformations"]
        assert (multiscale["name"], scale["scale"]) == (names[k], [1, 0.5, 1])
        assert_allclose(shift["translation"], [0, -7 + 0.125, 100 * k + 0.25])
        assert float(node.find("{*}Pixels/{*}Plane").get("PositionX")) == 100 * k + 0.25


def test_one_image_is_a_collection_too_and_rgb_counts_as_channels(shell):
    shell.samples("photo.png")
    shell("convert photo.png one.ome.zarr --series all")
    shell("resize one.ome.zarr two.ome.zarr --scale 0.5")
    for name in ("one", "two"):
        pixels = ElementTree.parse(f"{name}.ome.zarr/OME/METADATA.ome.xml").find(
            "{*}Image/{*}Pixels"
        )
        assert pixels.get("SizeC") == "3"
    assert resamp.compare("photo.png", "one.ome.zarr/0")
    shell("convert photo.png copy.tif --series all")
    shell("convert photo.png --out-dir out --series all")
    assert resamp.compare("copy.tif", "out/photo.png")


def test_thumbnails_are_no_series(shell, rng):
    with tifffile.TiffWriter("in.tif") as file:
        for side, is_reduced in ((30, False), (9, True), (21, False)):
            file.write(
                rng.integers(0, 99, (side, side + 20), np.uint8), subfiletype=int(is_reduced)
            )
    shell("convert in.tif --series all --out-dir out")
    assert sorted(path.name for path in Path("out").iterdir()) == ["in_0.tif", "in_2.tif"]


def test_refusals(shell, rng):
    write_positions("in.ome.tif", rng.integers(0, 99, (2, 2, 8, 8), np.uint8), "ab")
    shell.refuses("convert in.ome.tif out.tif --series all", ".ome.zarr", "--out-dir")
    shell.refuses("convert in.ome.tif --series all --out-dir . --name {stem} -f", "--name")
    shell("convert in.ome.tif host.ome.zarr --series 0")
    shell.refuses("convert in.ome.tif host.ome.zarr/labels/x --series all", "--series")
    with pytest.raises(resamp.ResampError, match="give its path"):
        resamp.open(Path("in.ome.tif").read_bytes(), "all")


def test_a_studys_headers_are_not_read_again_for_each_series(shell, monkeypatch):
    from resamp.formats.medical.dicom import headers

    for k in range(8):
        dicom_files.save_series(
            f"study/{k}", np.ones((2, 4, 4), "u2"), SeriesInstanceUID=f"1.2.{k}"
        )
    reads, read_frames = [], headers.read_frames
    monkeypatch.setattr(headers, "read_frames", lambda *a: reads.append(a) or read_frames(*a))
    for output in ("out.ome.zarr", "--out-dir out --format nii --name {series}_{description}"):
        reads.clear()
        shell(f"convert study {output} --series all --threads 1")
        assert 16 <= len(reads) <= 2 * 16


@pytest.mark.parametrize(
    "name",
    [
        "samples/vendors/cluster.nd2",
        "samples/vendors/S3_1Pos_2Mosaic_T1_Z1_CH1.czi",
        "files/vendors/PR2729_frameOrderCombinedScanTypes.lif",
        "samples/dicom/MR700",
    ],
)
def test_real_files(shell, shared, name):
    if name.endswith(".czi"):
        pytest.importorskip("pylibCZIrw")
    facts = resamp.info(shared / name)
    shell("convert --series all", shared / name, "out.ome.zarr")
    for k in range(len(facts.get("series", [0]))):
        alone, member = resamp.open(shared / name, k), resamp.open("out.ome.zarr", k)
        assert resamp.compare(alone, member)
        assert_allclose(np.abs(member.geometry.origin[:2]), np.abs(alone.geometry.origin[:2]))
