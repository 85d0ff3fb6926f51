"""Removes GPS positions, owners, serial numbers and patient fields from an image's metadata.

A field is known by its name or its DICOM tag, wherever a program has copied it to. Free text, such
as a title that someone typed, is not searched. Authors and copyright notices stay.
"""

import copy
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from resamp.core.metadata import Metadata
from resamp.core.raster import Raster
from resamp.formats.fields import exif, xmp

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

# Matched against a field's name as it is spelled.
_GPS_PATTERN = r"GPS|Gps|(?<![A-Za-z])gps"
# Matched against a name in lower case, without its spaces and punctuation.
_NAME_PATTERN = (
    r"latitude|longt?itude|absolutealtitude|ownername|username|serialn(o|um)|makernote"
    r"|patients?(name|id|birth|sex|age|size|weight|height|address|tele|mother|comment|insur|ident)"
    r"|physician|operator|institution|stationname|accessionnumber|studyid|medicalrecord"
    r"|ethnicgroup|^rawprofiletype(app1|exif|xmp)"
)
# DICOM's groups for the patient and the visit, any private group, and the elements elsewhere that
# name the hospital, its staff, the order and the machine.
_DICOM_TAG_PATTERN = (
    r"(?<![0-9a-f])(00(10|38)[|,_][0-9a-f]{4}|[0-9a-f]{3}[13579bdf]\|[0-9a-f]{4}"
    r"|0008[|,_](0050|008[01]|009[0-6]|1010|1040|1048|1050|1060|1070)"
    r"|0018[|,_]1000|0020[|,_]0010|0032[|,_]1032)(?![0-9a-f])"
)
# Matches the names and DICOM tags of a patient's name, ID and date of birth.
_PATIENT_IDENTITY = re.compile(r"(?i)patient'?s?[\W_]*(name|id|birth)|0010[|,_]?00[123]0")
# The code of the NIfTI extension that holds a DICOM header.
_DICOM_EXTENSION = 2
# In a line of text, at most this many characters before "=" or ": " count as a field's name.
_MAX_NAME_LENGTH = 120
# A word of up to this many letters is redacted only where it stands alone.
_MAX_SHORT_WORD = 3


def is_private(name: object) -> bool:
    """Return whether a field's name, such as "0010|0010" or "exif:GPSLatitude", is private."""
    text = str(name).lower()
    return bool(
        re.search(_GPS_PATTERN, str(name))
        or re.search(_NAME_PATTERN, re.sub("[^a-z0-9]", "", text))
        or re.search(_DICOM_TAG_PATTERN, text)
    )


def without_private(image: Raster) -> Raster:
    """Return the image without private fields. Its "withheld" lists the keys that have changed."""
    metadata, withheld = Metadata(image.metadata), []
    for key in _CLEANERS.keys() & metadata.keys():
        cleaned = _CLEANERS[key](metadata[key])
        if cleaned != metadata[key]:
            withheld.append(key)
            metadata[key] = cleaned
            if not cleaned:
                del metadata[key]
    return replace(image, metadata=Metadata(metadata, withheld=withheld)) if withheld else image


def redact_names(text: str, names: str) -> str:
    """Replace each word of ``names`` in the text by "…". A short one must match a whole word."""
    for word in sorted(re.findall(r"[^\W_]{2,}", names), key=len, reverse=True):
        if word.lower() in text.lower():
            whole_word = rf"(?<![^\W_]){word}(?![^\W_])"
            text = re.sub(
                word if len(word) > _MAX_SHORT_WORD else whole_word, "…", text, flags=re.IGNORECASE
            )
    return text


def redact_patient(text: str, metadata: Metadata) -> str:
    """Redact from the text any patient's name, ID or birth date in OME or Zarr metadata."""
    pairs = list(_iter_json_pairs(metadata.store_attributes))
    for group in (metadata.annotations or {}).get("beside", ()):
        for element in group.iter():
            pairs.append((element.get("K"), element.text))
            pairs.append((element.findtext("{*}Key"), element.findtext("{*}Value")))
    names = [str(value) for key, value in pairs if value and _PATIENT_IDENTITY.search(str(key))]
    return redact_names(text, " ".join(names))


def _iter_json_pairs(value: Any) -> Iterator[tuple[Any, Any]]:
    """Yield the keys and values of nested dictionaries and lists, at every depth."""
    if isinstance(value, dict):
        yield from value.items()
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _iter_json_pairs(item)


def clean_json(value: Any) -> Any:
    """Copy nested dictionaries and lists, without the entries that have private names."""
    if isinstance(value, dict):
        return {key: clean_json(item) for key, item in value.items() if not is_private(key)}
    return [clean_json(item) for item in value] if isinstance(value, list) else value


def _clean_text(text: str) -> str:
    """Remove the private fields from JSON text, or from lines that each hold one field.

    ImageJ and Bio-Formats write lines such as "0010,0010  Patient's Name: …".
    """
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError):
        return "".join(line for line in text.splitlines(True) if not _is_private_line(line))
    return text if (cleaned := clean_json(fields)) == fields else json.dumps(cleaned)


def _is_private_line(line: str) -> bool:
    field = re.match(rf"([^=]{{1,{_MAX_NAME_LENGTH}}}?)(=|:\s)", line)
    return bool(field and is_private(field[1]))


def _clean_xmp(packet: bytes) -> bytes:
    """Remove the properties that have private names from an XMP packet."""
    names = set(re.findall(rb"[\s<]([\w-]+:[\w-]+)", packet))
    private = [re.escape(name) for name in names if is_private(name.partition(b":")[2].decode())]
    return xmp.remove_properties(packet, b"|".join(private))[0] if private else packet


def _clean_gdal(xml: str) -> str:
    """Remove the private items that GDAL copied from EXIF. Its other latitudes define the map."""
    item = r"""\s*<Item name=["'](EXIF_[^"']*)["'][^>]*>[^<]*</Item>"""
    return re.sub(item, lambda found: "" if is_private(found[1]) else found[0], xml)


def _clean_extensions(extensions: list[tuple[int, bytes]]) -> list[tuple[int, bytes]]:
    """Drop a DICOM header from NIfTI's extensions, and clean the text of the others.

    MR spectra, for example, keep JSON there.
    """
    cleaned = []
    for code, content in extensions:
        text = content.rstrip(b"\0").decode(errors="surrogateescape")
        if (rest := _clean_text(text)) != text:
            content = rest.encode(errors="surrogateescape")
        if code != _DICOM_EXTENSION and content:
            cleaned.append((code, content))
    return cleaned


def _clean_annotations(annotations: dict[str, Any]) -> dict[str, Any]:
    """Return a cleaned copy of the OME annotations, or the same object if none is private."""
    from xml.etree.ElementTree import Element

    cleaned, has_changed = dict(annotations), False
    for place in ("beside", "inside", "channels"):
        parent = Element(place)
        parent.extend(copy.deepcopy(annotations.get(place, ())))
        has_changed |= clean_ome(parent)
        cleaned[place] = list(parent)
    return cleaned if has_changed else annotations


def clean_ome(root: "Element") -> bool:
    """Remove OME-XML's people, serial numbers and private key/value pairs, in place.

    Return whether it had any.
    """
    has_changed = False
    for parent in list(root.iter()):
        kept = [child for child in parent if not _is_private_element(child)]
        names = list(filter(is_private, parent.attrib))
        has_changed |= len(kept) < len(parent) or bool(names)
        parent[:] = kept
        for name in names:
            del parent.attrib[name]
    return has_changed


def _is_private_element(element: "Element") -> bool:
    tag = element.tag.rpartition("}")[2]
    is_person = tag in ("Experimenter", "ExperimenterRef", "Leader")
    # A map annotation's entry, or one of a vendor's fields as Bio-Formats keeps them.
    key = element.get("K") or element.findtext("{*}Key") or ""
    return is_person or is_private(tag) or is_private(key)


# For each metadata key that may hold private fields: the function that returns it without them.
_CLEANERS: dict[str, Callable[[Any], Any]] = {
    "exif": exif.without_private,
    "xmp": _clean_xmp,
    "gdal": _clean_gdal,
    "description": _clean_text,
    "plane_labels": lambda labels: list(map(_clean_text, labels)),
    "extensions": _clean_extensions,
    "annotations": _clean_annotations,
    **dict.fromkeys(("text", "pairs", "bids", "store_attributes", "imagej"), clean_json),
}
