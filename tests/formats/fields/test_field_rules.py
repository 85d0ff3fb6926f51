"""What depends on the grid follows it, or is dropped and named. What does not stays whole."""

import json
import os
import re
import struct
from pathlib import Path
from xml.etree import ElementTree

import imagecodecs
import nibabel
import nrrd
import numpy as np
import PIL.Image
import pytest
import tifffile
import zarr
from PIL.TiffImagePlugin import IFDRational

import resamp
from resamp import ResampError, ResampWarning
from systems import IS_POSIX, posix_only


def names(text):
    return pytest.warns(ResampWarning, match=text)


def series(slice_axis=0, extensions=()):
    image = nibabel.Nifti1Image(np.zeros((8, 6, 4, 4), np.float32), np.eye(4))
    header = image.header
    header.set_dim_info((slice_axis + 1) % 3, (slice_axis + 2) % 3, slice_axis)
    header["slice_code"], header["slice_end"], header["toffset"] = 1, 3, 10
    header["pixdim"][4] = 2
    header.extensions += [nibabel.nifti1.Nifti1Extension(code, b"text") for code in extensions]
    image.to_filename("in.nii")
    return resamp.open("in.nii")


@pytest.mark.parametrize("slice_axis", range(3))
@pytest.mark.parametrize("resized", range(3))
def test_slice_timing_runs_along_the_slice_axis(command, slice_axis, resized):
    series(slice_axis)
    said = command("resize", "in.nii", "out.nii", "--scale", f"{'xyz'[resized]}=0.5")
    header = nibabel.load("out.nii").header
    is_lost = slice_axis == resized
    assert ("slice timing" in said, header["slice_code"]) == (is_lost, not is_lost)
    assert header.get_dim_info() == nibabel.load("in.nii").header.get_dim_info()


def test_encoding_axes_follow_a_permutation_and_go_with_a_warp():
    image = series()
    resamp.open("in.nii", layout="TXYZ").write("out.nii")
    header = nibabel.load("out.nii").header
    assert (header.get_dim_info(), header["slice_code"]) == ((1, 0, 2), 1)
    with names("phase and slice axes and slice timing"):
        image.warp(reference=image).write("out.nii")
    assert nibabel.load("out.nii").header["dim_info"] == 0


def test_the_first_frames_time_follows():
    image = series()
    with names("slice timing"):
        image.resize(scale={"t": 0.5}).write("out.nii")
    header = nibabel.load("out.nii").header
    assert (header["toffset"], header["pixdim"][4]) == (11, 4)


def test_extensions_that_restate_the_grid_go():
    image = series(slice_axis=2, extensions=(4, 6, 20))
    image.clip(min=0).write("out.nii")
    assert nibabel.load("out.nii").header.extensions.get_codes() == [4, 6, 20]
    with names("extensions with code 4$"):
        image.resize(scale={"x": 0.5}).write("out.nii")
    assert nibabel.load("out.nii").header.extensions.get_codes() == [6, 20]


def test_nrrd_pairs_and_thicknesses():
    fields = {"space": "RAS", "space directions": [[np.nan] * 3, *np.eye(3)]}
    fields |= {"kinds": ["list", *["domain"] * 3], "thicknesses": [np.nan, np.nan, np.nan, 3]}
    fields |= {"DWMRI_gradient_0000": "1 0 0", "0028|0030": "1 1", "site": "north"}
    nrrd.write("in.nrrd", np.zeros((2, 4, 4, 4), np.uint8), fields)
    with names(r"grid: the NRRD fields 0028\|0030$"):
        resamp.open("in.nrrd").resize(scale={"x": 0.5}).write("out.nrrd")
    header = nrrd.read_header("out.nrrd")
    assert header.keys() >= {"site", "DWMRI_gradient_0000"}
    assert ("0028|0030" in header, header["thicknesses"][3]) == (False, 3)
    with names("DWMRI_gradient_0000.* and the slice thickness"):
        resamp.open("in.nrrd").resize(scale={"z": 0.5, "c": 0.5}).write("out.nrrd")
    assert not nrrd.read_header("out.nrrd").keys() & {"thicknesses", "DWMRI_gradient_0000"}


def test_the_frame_of_vectors_is_kept_or_named():
    fields = {"space": "RAS", "space directions": [[np.nan] * 3, *np.eye(3)]}
    fields |= {"kinds": ["vector", *["domain"] * 3]}
    nrrd.write("in.nrrd", np.zeros((3, 4, 4, 4), np.float32), fields)
    with names("its vectors are in LPS"):
        resamp.open("in.nrrd").write("out.nii")


@pytest.mark.parametrize(
    "name", [pytest.param("new\nline.nhdr", marks=posix_only), "caf\udce9.nhdr"]
)
def test_a_name_that_a_header_cannot_hold_is_refused(name):
    with pytest.raises(ResampError, match="cannot name the data file"):
        resamp.write(name, np.ones((5, 6, 7), np.uint8))
    assert not os.listdir()


@pytest.mark.parametrize(
    "stem", ["LIST", " a", "\u00a0a", "café", "#a", "%d 1 2 1", *["a:=b", "a\\n"] * IS_POSIX]
)
def test_other_odd_names_are_read_back(stem, noise):
    values = noise((5, 6, 7))
    resamp.write(f"{stem}.nhdr", values)
    np.testing.assert_array_equal(resamp.open(f"{stem}.nhdr"), values)


def photo(details, orientation=1, **settings):
    exif = PIL.Image.Exif()
    exif.update({271: "Maker", 274: orientation, 34665: details | {42036: "a lens"}})
    PIL.Image.new("RGB", (400, 100)).save("in.jpg", exif=exif, **settings)
    return resamp.open("in.jpg")


def exif_details():
    with PIL.Image.open("out.jpg") as picture:
        details = picture.getexif().get_ifd(34665)
    assert details.pop(42036) == "a lens"
    return details


@pytest.mark.parametrize("number", [IFDRational, float])
@pytest.mark.parametrize("sizes", [{}, {40962: 400, 40963: 100}])
def test_exif_follows_a_resize_a_turn_and_a_crop(number, sizes):
    details = {41486: number(4000), 41487: number(3000), 37396: (101, 21, 40, 20), **sizes}
    photo(details).resize(scale=(0.5, 0.25)).write("out.jpg")
    assert [exif_details()[tag] for tag in (41486, 41487, 37396)] == [2000, 750, (50, 5, 20, 5)]
    photo(details, orientation=6).write("out.jpg")
    assert [exif_details()[tag] for tag in (41486, 41487, 37396)] == [3000, 4000, (78, 101, 20, 40)]
    image, shift = photo(details), np.eye(4)
    shift[0, 3] = 200
    with names("EXIF's subject area$"):
        image.resampled(image.to_numpy()[:, 200:], shift).write("out.jpg")
    assert (exif_details()[41486], 37396 in exif_details()) == (4000, False)
    with names("focal-plane resolution and EXIF's subject area"):
        image.warp(reference=image).write("out.jpg")
    assert exif_details().keys() == sizes.keys()


def test_xmp_follows_a_resize_and_names_what_a_turn_spoils():
    xmp = (
        b'<d exif:FocalPlaneXResolution="4000/2" exif:FocalPlaneYResolution="3000" dc:format="x" '
        b'drone-dji:CalibratedFocalLength="300.5"><GPano:FullPanoWidthPixels>800'
        b"</GPano:FullPanoWidthPixels><mwg-rs:Regions a='b'><c/></mwg-rs:Regions></d>"
    )
    photo({}, xmp=xmp).resize(scale=0.5).write("out.jpg")
    expected = xmp.replace(b"4000/2", b"1000000/1000").replace(b"3000", b"1500")
    expected = expected.replace(b"300.5", b"150.250000").replace(b">800", b">400")
    assert resamp.open("out.jpg").metadata["xmp"] == expected
    with names("CalibratedFocalLength, XMP's GPano:FullPanoWidthPixels and XMP's mwg-rs:Regions"):
        photo({}, orientation=6, xmp=xmp).write("out.jpg")
    assert resamp.open("out.jpg").metadata["xmp"] == (
        b'<d exif:FocalPlaneXResolution="3000000/1000" exif:FocalPlaneYResolution="2000" '
        b'dc:format="x"></d>'
    )


def test_a_jpegs_aspect_ratio_follows():
    content = imagecodecs.jpeg8_encode(np.zeros((16, 16), np.uint8))
    Path("in.jpg").write_bytes(content[:13] + struct.pack(">BHH", 0, 3, 2) + content[18:])
    resamp.open("in.jpg").resize(size=(8, 16)).write("out.jpg")
    with PIL.Image.open("out.jpg") as picture:
        assert (picture.info["jfif_unit"], picture.info["jfif_density"]) == (0, (3, 4))
    with names("aspect ratio"):
        resamp.open("in.jpg").write("out.bmp")


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_a_store_keeps_its_labels_and_display(version):
    group = zarr.open_group("in.zarr", mode="w", zarr_format=2)
    group.create_array("0", data=np.ones((2, 8, 6, 6), np.uint16))
    axes = [{"name": "t", "type": "time", "unit": "day"}]
    axes += [{"name": name, "type": "space"} for name in "zyx"]
    steps = [
        {"type": "scale", "scale": [1] * 4},
        {"type": "translation", "translation": [7, 0, 0, 0]},
    ]
    channel = {"color": "FF0000", "active": False, "inverted": True, "label": "cells"}
    channel["window"] = {"min": 0, "max": 4095, "start": 5, "end": 900}
    colors = [{"label-value": 1, "rgba": [255, 0, 0, 255]}]
    level = {"path": "0", "coordinateTransformations": steps}
    group.attrs["multiscales"] = [{"version": "0.4", "axes": axes, "datasets": [level]}]
    group.attrs["omero"] = {"channels": [channel], "rdefs": {"defaultZ": 6, "model": "color"}}
    properties = [{"label-value": 1, "class": "nucleus", "area (pixels)": 36}]
    group.attrs["image-label"] = {"colors": colors, "properties": properties}
    with names(r"grid: the labels' area \(pixels\)$"):
        resamp.open("in.zarr").resize(scale=0.5, mode="label").write("o.zarr", zarr_version=version)
    written = json.loads(json.dumps(dict(zarr.open_group("o.zarr", mode="r").attrs)))
    written = written.get("ome", written)
    assert written["omero"] == {"channels": [channel], "rdefs": {"defaultZ": 3, "model": "color"}}
    assert written["image-label"]["colors"] == colors
    assert written["image-label"]["properties"] == [{"label-value": 1, "class": "nucleus"}]
    [levels] = written["multiscales"]
    assert levels["axes"][0]["unit"] == "day"
    assert levels["datasets"][0]["coordinateTransformations"][1]["translation"][0] == 7


def test_a_plain_lut_is_no_loss_where_its_colour_is_kept():
    green = np.outer([0, 1, 0], np.arange(256)).astype(np.uint8)
    values = np.zeros((4, 4), np.uint8)
    tifffile.imwrite("in.tif", values, imagej=True, metadata={"LUTs": [green]})
    resamp.open("in.tif").write("out.zarr")
    assert resamp.open("out.zarr").metadata["channel_colors"] == [(0, 255, 0)]
    tifffile.imwrite("in.tif", values, imagej=True, metadata={"LUTs": [green // 2 * 2]})
    with names("does not carry LUTs"):
        resamp.open("in.tif").write("out.zarr")


@pytest.mark.parametrize("keeps_private", [False, True])
def test_every_ome_reference_resolves(keeps_private):
    xml = """<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06">
    <Dataset ID="Dataset:0"><ImageRef ID="Image:7"/><ImageRef ID="Image:8"/></Dataset>
    <Experimenter ID="Experimenter:0" UserName="ann"/><Instrument ID="Instrument:0"/>
    <Image ID="Image:7"><ExperimenterRef ID="Experimenter:0"/><InstrumentRef ID="Instrument:0"/>
    <Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint8" SizeX="8" SizeY="8" SizeZ="1"
    SizeC="1" SizeT="1"><Channel ID="Channel:0:0" SamplesPerPixel="1"/><TiffData/></Pixels>
    <AnnotationRef ID="Annotation:0"/><AnnotationRef ID="Annotation:1"/></Image>
    <StructuredAnnotations><TagAnnotation ID="Annotation:0"><Value>good</Value></TagAnnotation>
    <MapAnnotation ID="Annotation:1" Namespace="openmicroscopy.org/PyramidResolution">
    <Value><M K="1">4 4</M></Value></MapAnnotation></StructuredAnnotations></OME>"""
    tifffile.imwrite("in.ome.tif", np.zeros((8, 8), np.uint8), description=xml, metadata=None)
    resamp.open("in.ome.tif").resize(scale=0.5).write("out.ome.tif", keep_private=keeps_private)
    written = tifffile.tiffcomment("out.ome.tif")
    held = {e.get("ID") for e in ElementTree.fromstring(written).iter() if e.tag[-3:] != "Ref"}
    references = re.findall(r'Ref ID="([^"]+)"', written)
    assert references == [
        "Image:7",
        *["Experimenter:0"] * keeps_private,
        "Instrument:0",
        "Annotation:0",
    ]
    assert held >= set(references)
    assert "Pyramid" not in written


@pytest.mark.parametrize(
    ("frame", "kind"),
    [
        (b"\xf7\0\x0b\x08\0\x08\0\x08\1\1\x11\0", "JPEG-LS"),
        (b"\xde\0\x0b\x08\0\x08\0\x08\1\1\x11\0", "hierarchical"),
        (b"\xc0\0\x0e\x08\0\x08\0\x08\2\1\x11\0\2\x11\0", "2 components"),
        (b"\xc0\0\x0b\x08\0\0\0\x08\1\1\x11\0", "height after its pixels"),
        (b"\xc0\0\x0b\x08\0\x08\xff\xff\1\1\x11\0", "more than 65500"),
        (b"\xc0\0\x11\x08\0\x08\0\x08\3\1\x31\0\2\x21\0\3\x11\0", "by a fraction"),
    ],
)
def test_a_sound_jpeg_is_not_called_damaged(frame, kind):
    scan = b"\xff\xda\0\x08\1\1\0\0\x3f\0" + bytes(2048)
    Path("in.jpg").write_bytes(b"\xff\xd8\xff" + frame + scan + b"\xff\xd9")
    with pytest.raises(ResampError, match=f"^in.jpg is (?!damaged).*{kind}.*does not read"):
        resamp.open("in.jpg")


def test_a_sound_nifti_is_not_called_damaged():
    def save(**fields):
        header = nibabel.Nifti1Header()
        header.set_data_shape((2, 2, 2))
        for name, value in {"vox_offset": 352, **fields}.items():
            header[name] = value
        Path("in.nii").write_bytes(header.binaryblock + bytes(4 + 32))
        return "in.nii"

    assert resamp.read(save(dim=[4, 2, 2, 2, 0, 0, 0, 0])).shape == (1, 2, 2, 2)
    with pytest.raises(ResampError, match="holds packed bits"):
        resamp.open(save(datatype=1, bitpix=1))
    with pytest.raises(ResampError, match="holds FreeSurfer's values"):
        resamp.open(save(dim=[3, -1, 1, 1, 1, 1, 1, 1], glmin=8))


def test_a_warp_in_place_names_what_it_cannot_move():
    with names("EXIF's subject area$"):
        photo({37396: (101, 21)}).warp(theta=np.array([[0.0, 1, 0], [-1, 0, 0]])).write("out.jpg")
