"""ImageJ hyperstacks and OME-TIFF."""

from xml.etree import ElementTree

import numpy as np
import pytest
import tifffile

import resamp
from resamp import Geometry, Image, ResampError, ResampWarning

RAMP = np.arange(256, dtype=np.uint8)
LUTS = [np.stack([RAMP, 0 * RAMP, RAMP]), np.stack([0 * RAMP, RAMP, 0 * RAMP])]


def ome_pixels(path):
    with tifffile.TiffFile(path) as tiff:
        return tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Pixels"]


@pytest.fixture
def hyperstack(noise):
    values = noise((3, 4, 2, 8, 10), np.uint16)
    metadata = {"axes": "TZCYX", "spacing": 1.5, "unit": "\\u00B5m", "finterval": 2.5}
    metadata |= {"mode": "composite", "LUTs": LUTS, "Ranges": (0, 900, 10, 4000), "Info": "Zürich"}
    metadata["Labels"] = [f"plane {number}" for number in range(24)]
    tifffile.imwrite("in.tif", values, imagej=True, resolution=(4, 5), metadata=metadata)
    return values


def test_a_hyperstack_keeps_its_meaning(halve, hyperstack):
    assert "untrue of the new grid: slice labels" in halve("in.tif", "out.tif")
    with tifffile.TiffFile("out.tif") as tiff:
        fields = tiff.imagej_metadata
        assert (tiff.series[0].axes, tiff.series[0].shape) == ("TZCYX", (3, 2, 2, 4, 5))
        assert tiff.series[0].dataoffset  # ImageJ reads the planes as one run.
        assert tiff.pages.first.resolution == (2, 2.5)
        means = hyperstack.reshape(3, 2, 2, 2, 4, 2, 5, 2).mean(axis=(2, 5, 7))
        assert np.abs(tiff.asarray() - means).max() <= 0.51
    assert (fields["spacing"], fields["unit"], fields["finterval"]) == (3, "um", 2.5)
    assert (fields["mode"], fields["Info"]) == ("composite", "Zürich")
    assert fields["Ranges"] == (0, 900, 10, 4000)
    np.testing.assert_array_equal(fields["LUTs"], LUTS)
    assert resamp.read("out.tif").geometry.origin == pytest.approx((0.25, 0.2, 0.75))


def test_slice_labels_stay_while_the_slices_do(command, hyperstack):
    assert "warning" not in command("resize", "in.tif", "out.tif", "--size", "5x4")
    assert resamp.read("out.tif").metadata["plane_labels"][23] == "plane 23"


def test_display_ranges_follow_rescaled_values(hyperstack):
    resamp.open("in.tif").clip(-1000, 9000, rescale=True, dtype="float32").write("out.tif")
    with tifffile.TiffFile("out.tif") as tiff:
        assert tiff.imagej_metadata["Ranges"] == pytest.approx((0.1, 0.19, 0.101, 0.5))


def test_imagej_to_ome_turns_luts_into_colours(hyperstack):
    with pytest.warns(ResampWarning, match="carry display ranges and slice labels$"):
        resamp.write("out.ome.tif", resamp.read("in.tif"))
    pixels = ome_pixels("out.ome.tif")
    assert [channel["Color"] % 2**32 for channel in pixels["Channel"]] == [0xFF00FFFF, 0x00FF00FF]
    assert [pixels[f"PhysicalSize{axis}"] for axis in "XYZ"] == [0.25, 0.2, 1.5]
    assert pixels["TimeIncrement"] == 2.5
    np.testing.assert_array_equal(tifffile.imread("out.ome.tif"), hyperstack)


def test_a_palette_in_imagej_only_shows_intensities(noise):
    values, colormap = noise((5, 6, 7)), LUTS[0].astype(np.uint16) << 8
    tifffile.imwrite("in.tif", values, imagej=True, colormap=colormap, metadata={"axes": "ZYX"})
    resamp.write("out.tif", resamp.read("in.tif"))
    with tifffile.TiffFile("out.tif") as tiff:
        np.testing.assert_array_equal(tiff.asarray(), values)
        np.testing.assert_array_equal(tiff.pages.first.colormap, colormap)


def test_imagejs_signed_16_bits_are_a_calibration():
    fields = {"cf": 0, "c0": -32768.0, "c1": 1.0, "vunit": "HU", "min": 32768, "max": 32868}
    tifffile.imwrite("in.tif", np.full((4, 4), 31768, np.uint16), imagej=True, metadata=fields)
    image = resamp.read("in.tif")
    assert (image.scaling, image.metadata["display_ranges"]) == ((1, -32768), [(0, 100)])
    resamp.write("out.tif", image)
    with tifffile.TiffFile("out.tif") as tiff:
        assert {key: tiff.imagej_metadata[key] for key in fields} == fields


def test_imagejs_own_large_files_have_one_directory(noise):
    values = noise((6, 8, 9), np.uint16)
    tifffile.imwrite("in.tif", values, imagej=True, truncate=True, metadata={"axes": "ZYX"})
    np.testing.assert_array_equal(resamp.read("in.tif").data, values)


def test_ome_keeps_axes_names_sizes_and_positions(halve, noise):
    metadata = {"axes": "CZYX", "Name": "embryo", "AcquisitionDate": "2020-01-02T03:04:05"}
    metadata |= {"PhysicalSizeX": 0.5, "PhysicalSizeY": 500, "PhysicalSizeYUnit": "nm"}
    metadata["PhysicalSizeZ"] = 2
    metadata["Channel"] = {"Name": ["DAPI", "GFP"], "EmissionWavelength": [461.0, 507.0]}
    metadata["Plane"] = {
        **{"PositionX": [0.1] * 8, "PositionXUnit": ["mm"] * 8},
        **{"PositionZ": [10, 12, 14, 16] * 2, "PositionZUnit": ["µm"] * 8},
        "DeltaT": list(range(8)),
    }
    tifffile.imwrite("in.ome.tif", noise((2, 4, 8, 10), np.uint16), metadata=metadata)
    for name in ("out.ome.tif", "out.tif"):
        assert "warning" not in halve("in.ome.tif", name)
        pixels = ome_pixels(name)
        assert resamp.read(name).axes == "CZYX"
        assert [pixels[f"PhysicalSize{axis}"] for axis in "XYZ"] == [1, 1, 4]
        channels = [(c["Name"], c["EmissionWavelength"]) for c in pixels["Channel"]]
        assert channels == [("DAPI", 461), ("GFP", 507)]
        planes = [(p["PositionX"], p["PositionZ"], p["DeltaT"]) for p in pixels["Plane"]]
        assert planes == [
            (100.25, 11, 0.5),
            (100.25, 15, 2.5),
            (100.25, 11, 4.5),
            (100.25, 15, 6.5),
        ]
        with tifffile.TiffFile(name) as tiff:
            assert "<AcquisitionDate>2020-01-02T03:04:05<" in tiff.ome_metadata
            assert tiff.series[0].name == "embryo"


def test_no_spacing_is_made_up(halve, noise):
    tifffile.imwrite("in.ome.tif", noise((4, 8, 10)), photometric=1, metadata={"axes": "ZYX"})
    halve("in.ome.tif", "out.ome.tif")
    assert not [key for key in ome_pixels("out.ome.tif") if "Physical" in key]
    metadata = {"axes": "ZYX", "PhysicalSizeX": 2, "PhysicalSizeY": 2}
    tifffile.imwrite("in.ome.tif", noise((4, 8, 10)), photometric=1, metadata=metadata)
    halve("in.ome.tif", "out.ome.tif", "-f")
    assert "PhysicalSizeZ" not in ome_pixels("out.ome.tif")


@pytest.mark.parametrize("axes", ["TCZYX", "ZTYX", "CTYX", "YXS", "ZSYX", "CYXS", "YX"])
def test_ome_holds_any_order_of_axes(noise, axes):
    lengths = {"T": 2, "C": 4, "Z": 5, "Y": 6, "X": 7, "S": 3}
    values = noise([lengths[axis] for axis in axes])
    resamp.write("out.ome.tif", Image(values, axes))
    with tifffile.TiffFile("out.ome.tif") as tiff:
        assert (tiff.series[0].kind, tiff.series[0].axes) == ("ome", axes)
        np.testing.assert_array_equal(tiff.asarray(), values)


HOSTILE = 'a"/><Image Name="b & <c>\nimages=99\nµ\x1b[2J'


def test_names_stay_text(noise):
    metadata = {"channel_names": [HOSTILE, "&amp;"], "description": HOSTILE}
    resamp.write("out.ome.tif", Image(noise((2, 4, 5)), "CYX", metadata=metadata))
    with tifffile.TiffFile("out.ome.tif") as tiff:
        root = ElementTree.fromstring(tiff.ome_metadata)
    assert len(root.findall("{*}Image")) == 1
    names = resamp.read("out.ome.tif").metadata["channel_names"]
    assert names == [HOSTILE.replace("\x1b", "\ufffd"), "&amp;"]
    resamp.write("out.tif", Image(noise((2, 4, 5)), "ZYX", Geometry(np.eye(4), HOSTILE)))
    image = resamp.read("out.tif")
    assert (image.data.shape, image.geometry.unit) == ((2, 4, 5), HOSTILE)


def write_set(values, companion):
    """One file for each plane; the first, or a companion file, describes them all."""
    start = '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"'
    planes = "".join(
        f'<TiffData FirstZ="{z}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="z{z}.ome.tif">urn:uuid:{z}</UUID></TiffData>'
        for z in range(3)
    )
    full = (
        '<Image ID="Image:0"><Pixels DimensionOrder="XYZCT" ID="Pixels:0" Type="uint8" SizeC="1" '
        f'SizeT="1" SizeX="5" SizeY="4" SizeZ="3"><Channel ID="Channel:0"/>'
        f"{planes}</Pixels></Image>"
    )
    pointer = f'<BinaryOnly MetadataFile="{"set.companion.ome" if companion else "z0.ome.tif"}"/>'
    with open("set.companion.ome", "w") as file:
        file.write(f'{start} UUID="urn:uuid:9">{full}</OME>')
    for z, plane in enumerate(values):
        xml = f'{start} UUID="urn:uuid:{z}">{pointer if z or companion else full}</OME>'
        tifffile.imwrite(f"z{z}.ome.tif", plane, description=xml, metadata=None, ome=False)


@pytest.mark.parametrize("companion", [False, True])
def test_a_set_of_files_opens_from_any_of_them(tmp_path, noise, companion):
    values = noise((3, 4, 5))
    write_set(values, companion)
    for z in range(3):
        np.testing.assert_array_equal(resamp.read(f"z{z}.ome.tif").data, values)
    (tmp_path / "z2.ome.tif").unlink()
    with pytest.raises(ResampError, match=r"lacks z2\.ome\.tif"):
        resamp.read("z1.ome.tif")


@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_a_pyramid_is_tiled_and_read_as_one_image(noise, compression):
    values = noise((2, 320, 640), np.uint16)
    image = Image(values, "CYX", Geometry(np.diag([0.5, 0.5, 1, 1]), "um"))
    resamp.write("out.ome.tif", image, levels=3, compression=compression)
    with tifffile.TiffFile("out.ome.tif") as tiff:
        [series] = tiff.series
        assert [level.shape for level in series.levels] == [
            (2, 320, 640),
            (2, 160, 320),
            (2, 80, 160),
        ]
        assert all(level.keyframe.is_tiled for level in series.levels)
        assert [level.keyframe.resolution[0] for level in series.levels] == [20000, 10000, 5000]
        half = resamp.resize(values, scales=[1, 0.5, 0.5], mode="linear", antialias=True)
        np.testing.assert_array_equal(series.levels[1].asarray(), half)
    np.testing.assert_array_equal(resamp.read("out.ome.tif").data, values)


def test_imagejs_text_is_escaped_once():
    unit = "µW\\new\nslices=9"
    facts = {"scaling": (2.0, 1.0), "value_unit": unit, "imagej": {"loop": True}}
    resamp.write("out.tif", Image(np.zeros((2, 4, 5), np.uint16), "ZYX", None, facts))
    assert "vunit=\\u00B5W\\u005Cnew\\u000Aslices\\u003D9" in tifffile.tiffcomment("out.tif")
    assert resamp.open("out.tif").metadata["value_unit"] == unit
    twice = tifffile.tiffcomment("out.tif").replace("\\u00B5", "\\u005Cu00B5")
    tifffile.tiffcomment("out.tif", twice)
    assert resamp.open("out.tif").metadata["value_unit"] == unit
