"""Writes and updates the OME-XML that bioformats2raw keeps beside its images.

That document repeats the images' sizes and types, so it has to follow when they change.
"""

from collections.abc import Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from resamp.core.raster import Raster
from resamp.core.units import METRES_PER_UNIT
from resamp.formats.fields.private_fields import clean_ome
from resamp.formats.tiff.ome import PIXEL_TYPES, build_metadata_only_xml

FILE = "OME/METADATA.ome.xml"
# The metadata that a new document takes from each image.
_DESCRIBED_KEYS = (
    *("name", "channel_names", "channel_colors", "bits"),
    *("unknown_spacing", "time_step", "time_unit"),
)


def image_names(xml: bytes) -> list[str | None]:
    return [image.get("Name") for image in ElementTree.fromstring(xml).findall("{*}Image")]


def create_document(images: Sequence[Raster]) -> bytes:
    """Make a new document for these images, with what OME-Zarr's own metadata say of each."""
    plain = []
    for image in images:
        # The store has one axis beside time and space, whatever that holds.
        axes = image.axes.replace("S", "C").replace("Q", "C")
        metadata = {key: image.metadata[key] for key in _DESCRIBED_KEYS if key in image.metadata}
        plain.append(Raster(image.data, axes, image.geometry, metadata))
    return build_metadata_only_xml(plain)


def update_document(xml: bytes, images: Sequence[tuple[Raster, Raster]]) -> tuple[bytes, list[str]]:
    """Update the document, given each image before and after its steps.

    Also return the titles of what was removed as no longer true.
    """
    root, dropped = _parse(xml), []
    for node, (old, new) in zip(root.findall("Image"), images, strict=True):
        [pixels] = node.findall("Pixels")
        _update_pixels_element(pixels, old, new)
        if any(old.length(axis) != new.length(axis) for axis in "TCZ"):
            dropped += _remove_children(pixels, "Plane", "plane times and stage positions")
        if old.length("C") != new.length("C"):
            by_name = {channel.get("Name"): channel for channel in pixels.findall("Channel")}
            kept = [by_name.get(name) for name in new.metadata.channel_names or [""]]
            lost = _remove_children(pixels, "Channel", "the OME-XML's channels")
            if None in kept or len(set(kept)) != new.length("C"):
                dropped += lost
            else:
                pixels[:0] = [channel for channel in kept if channel is not None]
        if new.metadata.regridded:
            _remove_children(node, "ROIRef", "")
            dropped += _remove_children(root, "ROI", "OME regions of interest")
    return ElementTree.tostring(root, "UTF-8", xml_declaration=True), dropped


def without_private(xml: bytes) -> bytes:
    """Return the document without its people, serial numbers and private key/value pairs."""
    root = _parse(xml)
    return ElementTree.tostring(root, "UTF-8", xml_declaration=True) if clean_ome(root) else xml


def _parse(xml: bytes) -> Element:
    """Parse the document, with its namespace as an attribute of the root, and not in every tag."""
    root = ElementTree.fromstring(xml)
    namespace = root.tag[: root.tag.find("}") + 1]
    for element in root.iter():
        element.tag = element.tag.removeprefix(namespace)
    root.set("xmlns", namespace[1:-1])
    return root


def _update_pixels_element(pixels: Element, old: Raster, new: Raster) -> None:
    """Set a Pixels element's lengths, type, voxel size and time step to the new image's."""
    for axis in "XYZT":
        pixels.set(f"Size{axis}", str(new.length(axis)))
    pixels.set("SizeC", str(new.length("C") * new.length("S") * new.length("Q")))
    if new.dtype != old.dtype:
        pixels.set("Type", PIXEL_TYPES[new.dtype.name])
        pixels.attrib.pop("SignificantBits", None)
    for k, axis in enumerate("XYZ"):
        key = f"PhysicalSize{axis}"
        if new.geometry and new.geometry.unit in METRES_PER_UNIT and axis in new.calibrated_axes:
            size = new.geometry.spacing[k] * float(
                METRES_PER_UNIT[new.geometry.unit or ""] / METRES_PER_UNIT["um"]
            )
            pixels.attrib |= {key: f"{size:.15g}", f"{key}Unit": "µm"}
        elif new.geometry and old.geometry:
            _scale_attribute(pixels, key, new.geometry.spacing[k] / old.geometry.spacing[k])
    _scale_attribute(
        pixels, "TimeIncrement", (new.metadata.time_step or 1) / (old.metadata.time_step or 1)
    )


def _scale_attribute(element: Element, key: str, factor: float) -> None:
    if key in element.attrib:
        element.set(key, f"{float(element.attrib[key]) * factor:.15g}")


def _remove_children(parent: Element, tag: str, title: str) -> list[str]:
    """Remove the children with this tag. Return the title in a list if there were any."""
    found = parent.find(tag) is not None
    parent[:] = [child for child in parent if child.tag != tag]
    return [title] if found else []
