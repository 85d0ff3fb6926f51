"""Reads and writes OME-XML. It is built as a tree, never as text, so no name can inject markup."""

import copy
import html
import math
import re
import sys
from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from resamp.core.arrays import Array
from resamp.core.raster import Geometry, Raster
from resamp.core.units import (
    SECONDS_PER_UNIT,
    is_length,
    normalise_length_unit,
    unify_units,
    unit_factor,
)

# The metadata keys that this flavour carries, beyond those of any TIFF.
KEPT_KEYS = {
    *("geometry", "origin", "description", "channel_names", "channel_colors", "time_step"),
    *("planes", "annotations", "bits"),
}
# OME's name for each dtype that it has.
PIXEL_TYPES = {
    **{name: name for name in ("int8", "int16", "int32", "uint8", "uint16", "uint32")},
    **{"float32": "float", "float64": "double", "bool": "bit"},
    **{"complex64": "complex", "complex128": "double-complex"},
}
_SCHEMA = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
_XSI_NAMESPACE = "http://www.w3.org/2001/XMLSchema-instance"
# OME's names for units, where they differ from ours.
_UNIT_SPELLINGS = {"um": "µm", "us": "µs", "inch": "in", "angstrom": "Å", None: "pixel"}
# The elements that stay true on any grid, and so are carried over. They are grouped by where the
# schema puts them: first those beside the Image element, and then those inside it.
_BEFORE_IMAGE = (
    *("Rights", "Project", "Dataset", "Folder", "Experiment", "Plate", "Screen"),
    *("Experimenter", "ExperimenterGroup", "Instrument"),
)
_AFTER_IMAGE = ("StructuredAnnotations",)
_BEFORE_DESCRIPTION = ("AcquisitionDate", "ExperimenterRef")
_BEFORE_PIXELS = (
    *("ExperimentRef", "ExperimenterGroupRef", "InstrumentRef", "ObjectiveSettings"),
    *("ImagingEnvironment", "StageLabel"),
)
# A modulo annotation describes axes beyond OME's own, which are folded into Z, C or T.
_MODULO = "openmicroscopy.org/omero/dimension/modulo"
_MODULO_SCHEMA = "http://www.openmicroscopy.org/Schemas/Additions/2011-09"
# The ID of the modulo annotation that we write.
_UNNAMED_AXIS = "Annotation:UnnamedAxis"
# Annotations that say how the planes are stored, and so are not carried over: by namespace, what
# the writer's warning calls each, or "" for no warning.
_STORAGE_ANNOTATIONS = {
    "openmicroscopy.org/PyramidResolution": "",
    _MODULO: "the meaning of OME's further (modulo) axes",
}
_TIME_ATTRIBUTES = ("DeltaT", "ExposureTime")
_INVALID_XML_CHARACTER = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
# Stage positions within this fraction of a voxel of the geometry's need no table of their own.
_POSITION_TOLERANCE = 1e-6


def _parse(xml: str) -> Element:
    """Parse the XML, and take OME's namespace off its tags."""
    root = ElementTree.fromstring(xml)
    for element in root.iter():
        if element.tag.startswith("{http://www.openmicroscopy.org/Schemas/OME/"):
            element.tag = element.tag.rpartition("}")[2]
    return root


def metadata_file(xml: str | None) -> str | None:
    """Return the name of the file that describes the set, if this one holds only pixels."""
    if not xml or "BinaryOnly" not in xml:
        return None
    return next((node.get("MetadataFile") for node in _parse(xml).iter("BinaryOnly")), None)


def data_files(xml: str) -> list[str]:
    """List the names of the TIFF files in which the XML says that the pixels are."""
    if "FileName" not in xml:
        return []
    return sorted({node.get("FileName", "") for node in _parse(xml).iter("UUID")} - {""})


def with_file_name(xml: str, name: str) -> str | None:
    """Correct the file name in the XML of a file that was renamed or copied. Else return None.

    Without a UUID of its own, as in Micro-Manager's files, a file knows itself only by its name.
    """
    names = data_files(xml)
    if len(names) != 1 or names == [name] or _parse(xml).get("UUID"):
        return None
    attribute = f'FileName="{html.escape(name)}"'
    return re.sub(r"""FileName\s*=\s*("[^"]*"|'[^']*')""", lambda _: attribute, xml)


def _read_number(element: Element, name: str) -> float:
    """Return an attribute as a float, or NaN if it is absent or invalid."""
    try:
        return float(element.get(name, "nan"))
    except ValueError:
        return np.nan


def _time_unit(element: Element, name: str) -> str:
    """Return the unit of the attribute with this name, in our spelling."""
    return element.get(name + "Unit", "s").replace("µ", "u")


def attach_metadata(image: Raster, xml: str, number: int, name: str | None) -> Raster:
    """Add the metadata and geometry of one Image element, found by its name or else its number."""
    root = _parse(xml)
    nodes = [node for node in root.findall("Image") if node.find("Pixels/TiffData") is not None]
    named = [node for node in nodes if node.get("Name") == name]
    node = named[0] if len(named) == 1 else (nodes or root.findall("Image"))[number]
    pixels = node.findall("Pixels")[0]
    metadata = {**image.metadata, "ome": {}}
    if node.get("Name"):
        metadata["name"] = node.get("Name")
    if description := node.findtext("Description"):
        metadata["description"] = description
    if _read_number(pixels, "TimeIncrement") > 0:
        metadata["time_step"] = _read_number(pixels, "TimeIncrement")
        metadata["time_unit"] = _time_unit(pixels, "TimeIncrement")
    channels = pixels.findall("Channel")
    if len(channels) == image.length("C"):
        if any(channel.get("Name") for channel in channels):
            metadata["channel_names"] = [channel.get("Name", "") for channel in channels]
        if any(channel.get("Color") for channel in channels):
            colors = (int(channel.get("Color", -1)) % 2**32 for channel in channels)
            metadata["channel_colors"] = [tuple(color.to_bytes(4)[:3]) for color in colors]
    if node.find("ROIRef") is not None:
        metadata["regions"] = True
    if annotations := _read_annotations(root, node, channels, _SCHEMA in xml, metadata):
        metadata["annotations"] = annotations
    geometry = _read_planes(image, pixels, _read_spacing(pixels, metadata), metadata)
    return Raster(image.data, image.axes, geometry, metadata)


def _read_annotations(
    root: Element,
    node: Element,
    channels: list[Element],
    is_current_schema: bool,
    metadata: dict[str, Any],
) -> dict[str, Any] | None:
    """Collect the elements to carry over to an output, or return None if there are none.

    Those that cannot be carried are recorded in ``metadata`` as unread.
    """
    unread = []
    for group in root.findall("StructuredAnnotations"):
        for each in [each for each in group if each.get("Namespace") in _STORAGE_ANNOTATIONS]:
            group.remove(each)
            if each.get("ID") != _UNNAMED_AXIS:
                unread.append(_STORAGE_ANNOTATIONS[each.get("Namespace", "")])
    beside = [c for c in root if c.tag in _BEFORE_IMAGE + _AFTER_IMAGE and (len(c) or c.attrib)]
    inside = [c for c in node if c.tag in (*_BEFORE_DESCRIPTION, *_BEFORE_PIXELS, "AnnotationRef")]
    if not is_current_schema:  # Older schemas spell these otherwise; the date and optics are alike.
        if beside:
            unread.append("the instrument data and annotations of an older OME schema")
        beside, inside = [], node.findall("AcquisitionDate")
        channels = [Element("Channel", channel.attrib) for channel in channels]
    if any(unread):
        metadata["unread"] = [*metadata.get("unread", ()), *dict.fromkeys(filter(None, unread))]
    basic_attributes = {"ID", "Name", "Color", "SamplesPerPixel"}
    has_optics = any(channel.attrib.keys() - basic_attributes for channel in channels)
    if not (beside or has_optics or any(c.tag != "AnnotationRef" for c in inside)):
        return None
    return {"beside": beside, "inside": inside, "channels": channels, "id": node.get("ID")}


def _read_spacing(pixels: Element, metadata: dict[str, Any]) -> Geometry | None:
    """Read the voxel size as a geometry, and record in ``metadata`` the axes that have none."""
    sizes = {axis: _read_number(pixels, f"PhysicalSize{axis}") for axis in "XYZ"}
    given = [axis for axis, size in sizes.items() if 0 < size < np.inf]
    units = [axis in given and pixels.get(f"PhysicalSize{axis}Unit", "µm") for axis in "XYZ"]
    unit, factors, unitless = unify_units(units)
    if given and (unknown := "".join(a for a in "XYZ" if a in unitless or a not in given)):
        metadata["unknown_spacing"] = unknown
    spacing = [
        sizes[a] * factor if a in given else 1 for a, factor in zip("XYZ", factors, strict=True)
    ]
    return Geometry(np.diag([*spacing, 1.0]), unit) if given else None


def _read_planes(
    image: Raster, pixels: Element, geometry: Geometry | None, metadata: dict[str, Any]
) -> Geometry | None:
    """Read the planes' times and stage positions, and return the geometry with its origin set.

    The first plane's position is the origin. The "planes" metadata get the times, and how far each
    plane's position departs from the geometry, as arrays of (T, C, Z).
    """
    shape = tuple(image.length(axis) for axis in "TCZ")
    unit = geometry.unit if geometry else "um"
    tables: dict[str, Any] = {}
    for plane in pixels.findall("Plane"):
        index = tuple(int(plane.get(f"The{axis}", 0)) for axis in "TCZ")
        if not all(0 <= i < length for i, length in zip(index, shape, strict=True)):
            continue
        for name in plane.attrib.keys() & {
            *_TIME_ATTRIBUTES,
            "PositionX",
            "PositionY",
            "PositionZ",
        }:
            if name in _TIME_ATTRIBUTES:
                factor = SECONDS_PER_UNIT.get(_time_unit(plane, name), 1.0)
            else:
                position_unit = normalise_length_unit(plane.get(name + "Unit", "reference frame"))
                factor = unit_factor(position_unit, unit)
                if not is_length(position_unit):
                    metadata["ome"]["position_unit"] = plane.get(name + "Unit")
            if name not in tables:
                tables[name] = np.full(shape, np.nan)
            tables[name][index] = _read_number(plane, name) * factor
    if geometry:
        for axis, name in enumerate("XYZ"):
            if np.isfinite(table := tables.get(f"Position{name}", np.nan)).any():
                table -= _expected_positions(geometry, axis, shape)
                geometry.affine[axis, 3] = table[np.isfinite(table)][0]
                table -= geometry.affine[axis, 3]
                if np.allclose(table, 0, atol=_POSITION_TOLERANCE * geometry.spacing[axis]):
                    del tables[f"Position{name}"]
                metadata["ome"]["positioned"] = metadata["ome"].get("positioned", "") + name
    if tables:
        metadata["planes"] = tables
    return geometry


def _expected_positions(geometry: Geometry, axis: int, shape: tuple[int, ...]) -> Array:
    """Return each plane's stage position along one world axis, as the geometry implies it."""
    step = math.copysign(geometry.spacing[2], geometry.affine[2, 2])  # A scan may run downwards.
    steps = np.arange(shape[2]) * step * (axis == 2)
    return np.broadcast_to(geometry.origin[axis] + steps, shape)


def build_xml(image: Raster, planar: bool) -> bytes:
    """Build the OME-XML for a TIFF of this image. ``planar`` means samples in separate planes."""
    metadata = image.metadata
    annotations = metadata.get("annotations", {})

    def carried(place: str, tags: tuple[str, ...]) -> list[Element]:
        return [element for element in annotations.get(place, ()) if element.tag in tags]

    root = _new_root()
    root.extend(carried("beside", _BEFORE_IMAGE))
    node = SubElement(
        root, "Image", ID=annotations.get("id") or "Image:0", Name=metadata.get("name", "Image0")
    )
    node.extend(carried("inside", _BEFORE_DESCRIPTION))
    if "description" in metadata:
        SubElement(node, "Description").text = metadata["description"]
    node.extend(carried("inside", _BEFORE_PIXELS))
    count = image.length("T") * image.length("C") * image.length("Z")
    node.append(_build_pixels(image, planar, Element("TiffData", IFD="0", PlaneCount=str(count))))
    node.extend(carried("inside", ("AnnotationRef",)))
    root.extend(carried("beside", _AFTER_IMAGE))
    root = _without_dangling_references(root)
    if metadata.get("ome", {}).get("has_unnamed_axis"):
        _declare_unnamed_axis(root, image.length("T"))
    return _serialise(root)


def build_metadata_only_xml(images: Sequence[Raster]) -> bytes:
    """Build the OME-XML for images whose pixels are stored elsewhere, as in a Zarr collection."""
    root = _new_root()
    for number, image in enumerate(images):
        name = image.metadata.get("name", f"Image{number}")
        node = SubElement(root, "Image", ID=f"Image:{number}", Name=name)
        node.append(_build_pixels(image, True, Element("MetadataOnly"), number))
    return _serialise(root)


def _new_root() -> Element:
    root = Element("OME", {"xmlns": _SCHEMA, "Creator": "resamp"})
    root.set(f"{{{_XSI_NAMESPACE}}}schemaLocation", f"{_SCHEMA} {_SCHEMA}/ome.xsd")
    return root


def _serialise(root: Element) -> bytes:
    """Return the document in ASCII, with the characters that XML forbids replaced."""
    text = _INVALID_XML_CHARACTER.sub("\ufffd", ElementTree.tostring(root, encoding="unicode"))
    return b'<?xml version="1.0" encoding="UTF-8"?>' + text.encode("ascii", "xmlcharrefreplace")


def _declare_unnamed_axis(root: Element, length: int) -> None:
    """Add a modulo annotation that says that T is not time. OME has only z, channels and time."""
    SubElement(root.findall("Image")[0], "AnnotationRef", ID=_UNNAMED_AXIS)
    if (group := root.find("StructuredAnnotations")) is None:
        group = SubElement(root, "StructuredAnnotations")
    annotation = SubElement(group, "XMLAnnotation", ID=_UNNAMED_AXIS, Namespace=_MODULO)
    modulo = SubElement(SubElement(annotation, "Value"), "Modulo", namespace=_MODULO_SCHEMA)
    SubElement(modulo, "ModuloAlongT", Type="other", Start="0", End=str(length - 1))


def _without_dangling_references(root: Element) -> Element:
    """Copy the tree without references to what is left out, such as other images and regions."""
    root = copy.deepcopy(root)

    def is_reference(element: Element) -> bool:
        return element.tag.endswith(("Ref", "Settings")) or element.tag == "Leader"

    defined_ids = {element.get("ID") for element in root.iter() if not is_reference(element)} | {
        None
    }
    # The content of an annotation is free-form, so it is left alone.
    for parent in [each for top in root if top.tag not in _AFTER_IMAGE for each in top.iter()]:
        # A manipulation must refer to regions, and those are left out.
        parent[:] = [
            child
            for child in parent
            if child.get("ID") in defined_ids and child.tag != "MicrobeamManipulation"
        ]
    return root


def _length_spelling(unit: str | None) -> str:
    """Return OME's name for a unit of length."""
    return _UNIT_SPELLINGS.get(unit) or (str(unit) if is_length(unit) else "reference frame")


def _build_pixels(image: Raster, planar: bool, storage: Element, image_number: int = 0) -> Element:
    """Build the Pixels element. ``storage`` is the child that says where the pixels are."""
    metadata, samples = image.metadata, image.length("S")
    order = [axis for axis in reversed(image.axes) if axis in "ZCT"]
    order += [axis for axis in "ZCT" if axis not in order]
    pixels = Element("Pixels", ID=f"Pixels:{image_number}", DimensionOrder="XY" + "".join(order))
    pixels.set("Type", PIXEL_TYPES[image.dtype.name])
    pixels.set("BigEndian", str(sys.byteorder == "big").lower())
    for axis in "XYZCT":
        pixels.set(f"Size{axis}", str(image.length(axis) * (samples if axis == "C" else 1)))
    if samples > 1:
        pixels.set("Interleaved", str(not planar).lower())
    if "bits" in metadata:
        pixels.set("SignificantBits", str(metadata["bits"]))
    if geometry := image.geometry:
        for axis in image.calibrated_axes:
            size = geometry.spacing["XYZ".index(axis)]
            pixels.set(f"PhysicalSize{axis}", f"{size:.15g}")
            pixels.set(f"PhysicalSize{axis}Unit", _length_spelling(geometry.unit))
    if "time_step" in metadata and (unit := metadata.get("time_unit", "s")) in SECONDS_PER_UNIT:
        pixels.set("TimeIncrement", f"{metadata['time_step']:.15g}")
        pixels.set("TimeIncrementUnit", _UNIT_SPELLINGS.get(unit, unit))
    pixels.extend(_build_channels(image, image_number))
    pixels.append(storage)
    pixels.extend(_build_planes(image, order[::-1]))
    return pixels


def _build_channels(image: Raster, image_number: int) -> list[Element]:
    """Build the Channel elements, with the source's optical settings if the count still matches."""
    metadata, count = image.metadata, image.length("C")
    channels = [Element("Channel") for _ in range(count)]
    originals = metadata.get("annotations", {}).get("channels", ())
    for number, channel in enumerate(channels):
        if len(originals) == count:
            channel.attrib.update(originals[number].attrib)
            channel.extend(originals[number])
        channel.set("ID", f"Channel:{image_number}:{number}")
        channel.set("SamplesPerPixel", str(image.length("S")))
    for channel, name in zip(channels, metadata.get("channel_names", ()), strict=False):
        channel.set("Name", name)
    for channel, color in zip(channels, metadata.get("channel_colors", ()), strict=False):
        channel.set("Color", str(int.from_bytes(bytes([*color, 255]), signed=True)))
    return channels


def _build_planes(image: Raster, order: list[str]) -> list[Element]:
    """Build the Plane elements, with times and stage positions, or none if there are no such data.

    ``order`` has the letters Z, C and T, from the slowest axis to the fastest.
    """
    shape, ome_fields = tuple(image.length(axis) for axis in "TCZ"), image.metadata.get("ome", {})
    tables = {k: v for k, v in image.metadata.get("planes", {}).items() if v.shape == shape}
    if geometry := image.geometry:
        for axis, name in enumerate("XYZ"):
            is_measured = name not in (image.metadata.unknown_spacing or "")
            if (is_measured and geometry.origin[axis]) or name in ome_fields.get("positioned", ""):
                offsets = tables.get(f"Position{name}", 0)
                tables[f"Position{name}"] = offsets + _expected_positions(geometry, axis, shape)
    unit = ome_fields.get("position_unit", _length_spelling(geometry.unit if geometry else "um"))
    if not tables:
        return []
    planes = []
    for index in np.ndindex(*map(image.length, order)):
        indices = dict(zip(order, index, strict=True))
        plane = Element("Plane", {f"The{axis}": str(indices[axis]) for axis in "ZCT"})
        for name, table in sorted(tables.items()):
            if np.isfinite(value := table[indices["T"], indices["C"], indices["Z"]]):
                plane.set(name, f"{value:.12g}")
                if name in _TIME_ATTRIBUTES or unit:
                    plane.set(name + "Unit", "s" if name in _TIME_ATTRIBUTES else unit)
        planes.append(plane)
    return planes
