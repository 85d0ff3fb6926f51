"""Positions, owners, serial numbers and patients stay out of new files, unless asked for."""

import gzip
import io
import json
import shutil
import zlib
from pathlib import Path

import nibabel
import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk
import tifffile
from PIL import PngImagePlugin

import resamp

SECRET, PUBLIC = "Zq7Secret", "Zq7Public"
PIXELS = np.arange(8 * 8, dtype=np.uint8).reshape(8, 8)
XMP = f"""<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description rdf:about=""
 xmlns:exif="http://ns.adobe.com/exif/1.0/" xmlns:aux="http://ns.adobe.com/exif/1.0/aux/"
 xmlns:xmp="http://ns.adobe.com/xap/1.0/" exif:GPSLatitude="{SECRET}" xmp:Label="{PUBLIC}">
<aux:SerialNumber>{SECRET}</aux:SerialNumber><aux:OwnerName>{SECRET}</aux:OwnerName>
</rdf:Description></rdf:RDF></x:xmpmeta>"""
OME = f"""<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06">
<Experimenter ID="Experimenter:0" LastName="{SECRET}"/><Instrument ID="Instrument:0">
<Microscope Model="{PUBLIC}" SerialNumber="{SECRET}"/></Instrument>
<Image ID="Image:0"><ExperimenterRef ID="Experimenter:0"/><InstrumentRef ID="Instrument:0"/>
<Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint8" SizeX="8" SizeY="8" SizeZ="1" SizeC="1"
 SizeT="1"><Channel ID="Channel:0:0" SamplesPerPixel="1"/><TiffData/></Pixels>
<AnnotationRef ID="Annotation:0"/></Image><StructuredAnnotations><MapAnnotation ID="Annotation:0">
<Value><M K="PatientName">{SECRET}</M></Value></MapAnnotation></StructuredAnnotations></OME>"""


def with_exif(name):
    exif = PIL.Image.Exif()
    exif[315] = PUBLIC  # the artist
    exif[34665] = dict.fromkeys((42032, 42033, 42037), SECRET) | {37500: SECRET.encode()}
    exif[34853] = {1: "N", 2: (48.0, 8.0, 15.0), 18: SECRET}
    PIL.Image.fromarray(PIXELS).convert("RGB").save(name, exif=exif.tobytes())


def with_xmp(name):
    PIL.Image.fromarray(PIXELS).convert("RGB").save(name, xmp=XMP.encode())


def with_text(name):
    text = PngImagePlugin.PngInfo()
    for key in ("exif:GPSLongitude", "dcm:Patient'sName", "exif:BodySerialNumber"):
        text.add_text(key, SECRET)
    text.add_text("Title", PUBLIC)
    PIL.Image.fromarray(PIXELS).save(name, pnginfo=text)


def with_dicom_tags(name):
    volume = sitk.GetImageFromArray(np.stack([PIXELS] * 2))
    for tag in ("0010|0010", "0010|0030", "0008|0080", "0018|1000", "PatientID"):
        volume.SetMetaData(tag, SECRET)
    volume.SetMetaData("0018|1030", PUBLIC)
    sitk.WriteImage(volume, name)


def with_extensions(name):
    volume = nibabel.Nifti1Image(np.stack([PIXELS] * 2).T, np.eye(4))
    fields = json.dumps({"PatientName": SECRET, "SequenceName": PUBLIC}).encode()
    volume.header.extensions.append(nibabel.nifti1.Nifti1Extension(44, fields))
    volume.to_filename(name)


def with_bids(name):
    nibabel.Nifti1Image(np.stack([PIXELS] * 2).T, np.eye(4)).to_filename(name)
    private = ("PatientName", "PatientBirthDate", "DeviceSerialNumber", "InstitutionName")
    fields = dict.fromkeys(private, SECRET) | {"EchoTime": 0.03, "ProtocolName": PUBLIC}
    Path(name).with_suffix(".json").write_text(json.dumps(fields))


def with_imagej_info(name):
    info = f"0010,0010  Patient's Name: {SECRET}\n0018,1030  Protocol Name: {PUBLIC}\n"
    tifffile.imwrite(name, PIXELS, imagej=True, metadata={"Info": info})


def with_ome(name):
    tifffile.imwrite(name, PIXELS, description=OME, metadata=None)


def with_attributes(name):
    resamp.write(name, PIXELS)
    group = pytest.importorskip("zarr").open_group(name)
    group.attrs["acquisition"] = {"operator": SECRET, "stain": PUBLIC}


PICTURES = ["jpg", "png", "webp", "tif"]
CASES = [
    *((with_exif, source, target) for source in PICTURES for target in PICTURES),
    *((with_exif, "jpg", target) for target in ("avif", "jxl")),
    *((with_xmp, "jpg", target) for target in PICTURES),
    (with_text, "png", "png"),
    *((with_dicom_tags, a, b) for a in ("nrrd", "mha") for b in ("nrrd", "mhd")),
    (with_extensions, "nii", "nii.gz"),
    (with_bids, "nii", "nii"),
    (with_imagej_info, "tif", "tif"),
    (with_ome, "ome.tif", "ome.tif"),
    (with_attributes, "zarr", "zarr"),
]


def words_in(folder):
    """Which of the two words the folder's files hold, in any encoding that the formats use."""
    contents = []
    for path in filter(Path.is_file, Path(folder).rglob("*")):
        content = path.read_bytes()
        contents.append(gzip.decompress(content) if path.suffix == ".gz" else content)
        for chunk in content.split(b"zTXt")[1:]:
            contents.append(zlib.decompressobj().decompress(chunk.partition(b"\0\0")[2]))
    return {
        word
        for word in (SECRET, PUBLIC)
        for encoding in ("ascii", "utf-16le", "utf-16be")
        if any(word.encode(encoding) in content for content in contents)
    }


@pytest.mark.parametrize(("make", "source", "target"), CASES)
def test_private_fields_pass_only_on_request(command, make, source, target):
    make(f"in.{source}")
    for folder in ("clean", "kept", "library"):
        Path(folder).mkdir()
    step = ["convert"] if source == "zarr" else ["resize", "--scale=0.5"]
    said = command(*step, f"in.{source}", f"clean/out.{target}")
    assert words_in("clean") == {PUBLIC} and "--keep-private" in said
    command(*step, f"in.{source}", f"kept/out.{target}", "--keep-private")
    assert words_in("kept") == {PUBLIC, SECRET}
    resamp.write(f"library/out.{target}", resamp.read(f"in.{source}"))
    assert words_in("library") == {PUBLIC}


def test_a_file_that_is_rewritten_in_place_keeps_them(command):
    Path("own").mkdir()
    with_exif("own/in.jpg")
    shutil.copy("own/in.jpg", "copy.jpg")
    command("resize", "own/in.jpg", "own/in.jpg", "-f", "--scale=0.5")
    assert words_in("own") == {PUBLIC, SECRET}
    command("resize", "copy.jpg", "own/in.jpg", "-f", "--scale=0.5")
    assert words_in("own") == {PUBLIC}


def test_batches_and_bytes_leave_them_out(command):
    with_exif("in.jpg")
    command("resize", "in.jpg", "--out-dir=clean", "--scale=0.5")
    command("resize", "in.jpg", "--out-dir=kept", "--scale=0.5", "--keep-private")
    assert (words_in("clean"), words_in("kept")) == ({PUBLIC}, {PUBLIC, SECRET})
    for keeps in (False, True):
        stream = io.BytesIO()
        resamp.open(Path("in.jpg").read_bytes()).write(stream, format="jpg", keep_private=keeps)
        assert (SECRET.encode() in stream.getvalue()) == keeps


@pytest.mark.parametrize(
    ("meaning", "mime", "told"),
    [("MotionPhoto", "video/mp4", True), ("GainMap", "image/jpeg", False)],
)
def test_xmp_does_not_declare_an_attachment_that_is_gone(command, meaning, mime, told):
    item = '<rdf:li><Container:Item Item:Mime="{}" Item:Semantic="{}" Item:Length="9"/></rdf:li>'
    items = item.format("image/jpeg", "Primary") + item.format(mime, meaning)
    flag = 'GCamera:MotionPhoto="1"' if told else 'hdrgm:Version="1.0"'
    directory = f"<Container:Directory><rdf:Seq>{items}</rdf:Seq></Container:Directory>"
    xmp = f'<rdf:Description {flag} xmp:Label="{PUBLIC}">{directory}</rdf:Description>'
    PIL.Image.fromarray(PIXELS).save("in.jpg", xmp=xmp.encode())
    said = command("resize", "in.jpg", "out.jpg", "--scale=0.5")
    with PIL.Image.open("out.jpg") as picture:
        left = picture.info["xmp"].decode()
    assert PUBLIC in left and meaning not in left and "hdrgm:Version" not in left
    assert ("video" in said) == told
