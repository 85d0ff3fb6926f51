"""Parses a DICOM file into frames, each with its position in the file and in the patient."""

import datetime
import io
import math
import os
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pydicom
from pydicom.filereader import read_partial

from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.formats.fields.private_fields import redact_names
from resamp.formats.io.byte_reading import MAX_DEFLATE_RATIO, encoding_of, open_stream
from resamp.formats.io.refusals import DamagedFile, require_bytes
from resamp.formats.medical.dicom import is_dicomdir, mosaics
from resamp.formats.medical.dicom.fields import PATIENT_KEYWORDS, TAGS, DicomFields
from resamp.formats.medical.dicom.pixels import CODECS, FramePixels, PixelEncoding

# The tags of float, double and integer pixel data, with their dtype's kind. That of integers
# depends on PixelRepresentation.
_PIXEL_KINDS = {0x7FE00008: "f", 0x7FE00009: "f", 0x7FE00010: ""}
_UNDEFINED_LENGTH = 0xFFFFFFFF
_COLOUR_PHOTOMETRICS = ("RGB", "YBR_FULL", "YBR_FULL_422", "YBR_ICT", "YBR_RCT")
_ONE_SAMPLE_PHOTOMETRICS = ("MONOCHROME1", "MONOCHROME2", "PALETTE COLOR")
# The fields that may give the pixel spacing, the best first. Each has the distance between rows
# before that between columns.
_SPACING_KEYWORDS = (
    "PixelSpacing",
    "ImagerPixelSpacing",
    "ImagePlanePixelSpacing",
    "NominalScannedPixelSpacing",
)
# The code for centimetres among the units of an ultrasound region.
_CENTIMETRES = 3
_DICOMDIR_CLASS = "1.2.840.10008.1.3.10"
# The groups of the tags that describe the pixels, and of those that hold them.
_PIXEL_GROUP, _PIXEL_DATA_GROUP = 0x0028, 0x7FE0
# The bytes of the preamble, of "DICM", and of the element that gives the meta group's length.
_META_START = 144
# The bytes before the pixel data's value, without and with an explicit value representation (VR).
_IMPLICIT_VR_HEADER_BYTES, _EXPLICIT_VR_HEADER_BYTES = 8, 12
# Compressed pixel data are a sequence of items, each with a tag and a length before it.
_ITEM_TAG, _SEQUENCE_END_TAG = b"\xfe\xff\0\xe0", b"\xfe\xff\xdd\xe0"
_ITEM_HEADER_BYTES = 8
# A lookup table is expanded to an entry for every stored value, which takes at most so many bits.
_MAX_LOOKUP_BITS = 16
Vector = tuple[float, ...]


class SeriesInfo(NamedTuple):
    """What a frame's header says about the series that it belongs to."""

    uid: str
    number: float
    # These two tell the series apart for a user. Any patient's name has been removed from them.
    modality: str
    description: str
    is_localiser: bool
    # The number of a segmentation's segment, and whether its values are 0 and 1.
    segment: float
    is_mask: bool


class Frame(NamedTuple):
    """One 2-D picture of a file: how to read it, where it lies, and how it sorts among others.

    A tuple is empty where the header does not give it.
    """

    pixels: FramePixels
    series: SeriesInfo
    # In LPS and mm: the first pixel's centre, the directions of x and y, and the pixel spacing
    # along them.
    position: Vector
    orientation: Vector
    spacing: Vector
    # The distance to the next slice, as the header has it.
    thickness: float
    # Frames at one position that differ in these (echo, image type, stack) are separate images.
    contrast: tuple[tuple[str, str], ...]
    # Which volume of an image it belongs to: its temporal position, b-value and gradient.
    volume_key: tuple[float, float, Vector]
    # The key that sorts the frames at one position.
    sort_key: tuple[Any, ...]
    # In seconds: the acquisition and trigger times, and the stated interval between frames.
    times: tuple[float, float]
    interval: float
    # Whether the interval is a cine loop's frame time. Otherwise it is MR's repetition time, which
    # need not be the time between volumes.
    is_cine: bool
    # The height of a pixel over its width, where nothing gives its size.
    aspect: float
    # The stored value outside the scanned region, and the other end of a range of such values.
    padding: tuple[int, ...]
    # The real values that are shown black and white, if the header says.
    window: tuple[float, ...]
    instance_uid: str
    # For a writer's warning: what the header holds that the image does not get.
    unread: tuple[str, ...]
    # Why its pixels cannot be read. That matters only once its series is chosen.
    problem: str


def read_frames(path: str, cache: dict[Any, Any]) -> list[Frame]:
    """Read a file's header into frames. A file that is no image, such as a report, has none.

    ``cache`` holds parsed values, and is shared by the files of a folder.
    """
    try:
        with open_stream(path, encoding := encoding_of(path)) as file:
            return _DicomFile(path, file, encoding, cache).frames()
    except (ResampError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.filename:
            raise
    # This is raised outside the handler, since pydicom's message and traceback may quote the
    # header.
    raise DamagedFile(path, "its DICOM header cannot be parsed")


class _PixelElement(NamedTuple):
    """The header of the data element that holds the pixels."""

    tag: int
    vr: str | None
    length: int


class _DicomFile:
    """An open file whose header has been parsed, up to the start of its pixel data."""

    def __init__(self, path: str, file: Any, encoding: str, cache: dict[Any, Any]) -> None:
        self.path, self.cache, self.encoding, self.start = path, cache, encoding, 0
        self.pixel_element: _PixelElement | None = None
        self.last_group = 0
        self.dataset = read_partial(file, self._stop_at_pixels, force=True, specific_tags=TAGS)
        self.fields = DicomFields(path, [self.dataset], cache)
        self.syntax = pydicom.uid.UID(self.dataset.file_meta.get("TransferSyntaxUID") or "")
        # The most bytes that the file can hold once it is decompressed.
        self.file, self.max_bytes = file, os.path.getsize(path)
        if self.syntax == pydicom.uid.DeflatedExplicitVRLittleEndian and encoding == "raw":
            self.file, self.encoding = self.dataset.buffer, "deflate"
            self.start = _META_START + self.dataset.file_meta.FileMetaInformationGroupLength
        if self.encoding != "raw":
            self.max_bytes *= MAX_DEFLATE_RATIO

    def _stop_at_pixels(self, tag: int, vr: str | None, length: int) -> bool:
        """Tell pydicom to stop parsing at the pixel data, and record that element's header."""
        self.last_group = tag >> 16
        if self.last_group == _PIXEL_DATA_GROUP and int(tag) in _PIXEL_KINDS:
            self.pixel_element = _PixelElement(int(tag), vr, length)
            return True
        return False

    def frames(self) -> list[Frame]:
        """List the file's frames. Each slice of a mosaic is a frame of its own."""
        fields, dataset = self.fields, self.dataset
        if self.pixel_element is None:
            if self._is_cut_short():
                raise DamagedFile(self.path, "it ends before its pixels")
            return []
        is_implicit = self.pixel_element.vr is None
        header_bytes = _IMPLICIT_VR_HEADER_BYTES if is_implicit else _EXPLICIT_VR_HEADER_BYTES
        self.file.seek(header_bytes, io.SEEK_CUR)
        count = int(fields.number("NumberOfFrames")) or 1
        coding = self._read_encoding()
        problem = self._unsupported_reason(coding)
        spans = [(0, 0, 0)] if problem else self._frame_spans(coding, count)
        shared = fields.values("SharedFunctionalGroupsSequence")[:1]
        per_frame = fields.values("PerFrameFunctionalGroupsSequence")
        if per_frame and len(per_frame) < len(spans):
            raise DamagedFile(self.path, f"it has {count} frames, but describes {len(per_frame)}")
        table = None if problem else self._lookup_table(coding)
        frames = []
        for index, span in enumerate(spans):
            if per_frame or shared:
                fields = DicomFields(
                    self.path, [*per_frame[index : index + 1], *shared, dataset], self.cache
                )
            # A dose's scaling overrules any rescale slope beside it.
            if dose := fields.number("DoseGridScaling"):
                rescale = dose, 0.0
            else:
                rescale = fields.number("RescaleSlope") or 1.0, fields.number("RescaleIntercept")
            if table is not None or coding.samples > 1:
                rescale = 1.0, 0.0
            source = os.path.abspath(self.path), self.encoding, self.start
            pixels = FramePixels(*source, *span, coding, rescale, table)
            frames.append(_build_frame(fields, pixels, index, problem))
        if count > 1 and not per_frame and frames[0].position:
            frames = _spread_positions(frames, fields)
        return [tile for frame in frames for tile in self._split_mosaic(frame)]

    def _is_cut_short(self) -> bool:
        """Whether a file without pixel data is a truncated image.

        A complete file without them is an index, a report, raw data or the like.
        """
        stored_class = self.dataset.file_meta.get("MediaStorageSOPClassUID") or ""
        sop_class = pydicom.uid.UID(self.fields.text("SOPClassUID") or stored_class)
        if sop_class == _DICOMDIR_CLASS or is_dicomdir(self.path):
            return False
        if not self.fields.text("SOPInstanceUID"):
            return True
        if "Rows" in self.dataset:  # Spectra have rows too, in the vendors' own classes as well.
            return "Spectro" not in sop_class.name and not (sop_class and sop_class.is_private)
        return "Image Storage" in sop_class.name and self.last_group <= _PIXEL_GROUP

    def _read_encoding(self) -> PixelEncoding:
        """Read how the pixels are stored. The codec is "?" for an unknown transfer syntax."""
        assert self.pixel_element
        tag, vr, length = self.pixel_element
        number = self.fields.number
        allocated = int(number("BitsAllocated"))
        kind = _PIXEL_KINDS[tag] or ("i" if number("PixelRepresentation") else "u")
        stored = allocated if kind == "f" else int(number("BitsStored")) or allocated
        shape = int(number("Rows")), int(number("Columns"))
        if min(shape) < 1 or not 0 < stored <= allocated:
            raise DamagedFile(self.path, "its header does not describe its pixels")
        high = int(number("HighBit", default=stored - 1))
        is_big_endian = not self.dataset.original_encoding[1]
        samples = int(number("SamplesPerPixel")) or 1
        return PixelEncoding(
            codec=CODECS.get(self.syntax, "?") if length == _UNDEFINED_LENGTH else "",
            shape=shape,
            samples=samples,
            photometric=self.fields.text("PhotometricInterpretation") or "MONOCHROME2",
            is_planar=bool(number("PlanarConfiguration")),
            kind=kind,
            bits_allocated=allocated,
            bits_stored=stored,
            high_bit=high if stored - 1 <= high < allocated else stored - 1,
            swap_bytes=(2 if vr == "OW" and allocated == 8 else allocated // 8)
            if is_big_endian
            else 0,
        )

    def _unsupported_reason(self, coding: PixelEncoding) -> str:
        """Say why the pixels cannot be read and what to do about it, or return "" if they can."""
        if coding.codec == "?":
            is_named = self.syntax.name != self.syntax
            name = self.syntax.name if is_named else "a compression that is not known here"
            name = "a private compression" if self.syntax.is_private else name
            return f"its pixels are stored as {name}; export it uncompressed"
        if "Whole Slide" in pydicom.uid.UID(self.fields.text("SOPClassUID")).name:
            return "it is a microscope's slide in tiles; convert it to OME-TIFF or OME-Zarr"
        if coding.bits_allocated not in ((32, 64) if coding.kind == "f" else (1, 8, 16, 32, 64)):
            return f"its pixels are packed in {coding.bits_allocated} bits; export it with 16"
        if coding.photometric not in {1: _ONE_SAMPLE_PHOTOMETRICS, 3: _COLOUR_PHOTOMETRICS}.get(
            coding.samples, ()
        ):
            return "its colours are neither gray, RGB, a palette's nor full YCbCr; export it as RGB"
        if coding.bits_allocated == 1 and (
            coding.codec not in ("", "deflate") or coding.swap_bytes
        ):
            return "its 1-bit pixels are compressed; export it uncompressed"
        if {"VFRAME", "GRID"} & set(self.fields.values("ImageType")):
            return "it is a mosaic of slices, and not one of Siemens'; convert it with dcm2niix"
        return ""

    def _frame_spans(self, coding: PixelEncoding, count: int) -> list[tuple[int, int, int]]:
        """Return each frame's first byte, the byte after its last, and the bits to skip."""
        assert self.pixel_element
        if coding.codec:
            return self._fragment_spans(count)
        start = self.file.tell()
        samples = 2 if coding.photometric == "YBR_FULL_422" else coding.samples
        bits = math.prod(coding.shape) * samples * coding.bits_allocated
        available = min(self.pixel_element.length, self.max_bytes - start)
        require_bytes(self.path, max(-(-count * bits // 8), 1), available if count > 0 else 0)
        # A span is a whole number of words, since a big-endian file is swapped word by word.
        word_bits = 8 * (coding.swap_bytes or 1)
        spans = []
        for k in range(count):
            first_word, skipped_bits = divmod(k * bits, word_bits)
            stop_word = -(-(k + 1) * bits // word_bits)
            spans.append(
                (
                    start + first_word * word_bits // 8,
                    start + stop_word * word_bits // 8,
                    skipped_bits,
                )
            )
        return spans

    def _fragment_spans(self, count: int) -> list[tuple[int, int, int]]:
        """Find the spans of compressed frames, each of which is one or more fragments."""
        offset_table = pydicom.encaps.parse_basic_offsets(self.file)
        # The first two bytes of each fragment, by its offset in the file.
        items = {}
        while (header := self.file.read(_ITEM_HEADER_BYTES))[:4] == _ITEM_TAG:
            position, (length,) = self.file.tell(), struct.unpack("<4xI", header)
            items[position - _ITEM_HEADER_BYTES] = self.file.read(min(length, 2))
            self.file.seek(position + length)
        if header[:4] != _SEQUENCE_END_TAG or not items:
            raise DamagedFile(self.path, "its pixels end early")
        starts = list(items)
        if len(offset_table) == count:
            starts = [starts[0] + offset for offset in offset_table]
        # Without an offset table, a fragment starts a frame if it begins as the first one does.
        elif len(items) != count:
            starts = [position for position in starts if items[position] == items[starts[0]]]
            if count <= 1:
                starts = starts[:1]
        if len(starts) != count or not items.keys() >= set(starts):
            raise DamagedFile(self.path, f"it declares {count} frames, but holds other than that")
        stops = [*starts[1:], self.file.tell() - _ITEM_HEADER_BYTES]
        return [(start, stop, 0) for start, stop in zip(starts, stops, strict=True)]

    def _lookup_table(self, coding: PixelEncoding) -> Array | None:
        """Tabulate the colour or the real value of every stored value, from the least up.

        Return None if the file has neither a palette nor a modality LUT.
        """
        from pydicom.pixels import apply_color_lut, apply_modality_lut

        is_palette = coding.photometric == "PALETTE COLOR"
        if not is_palette and not self.fields.values("ModalityLUTSequence"):
            return None
        if coding.bits_stored > _MAX_LOOKUP_BITS:
            raise DamagedFile(self.path, "it has a table of values for more than 16 bits")
        values = np.arange(coding.stored_range[0], coding.stored_range[1] + 1)
        if is_palette:
            return apply_color_lut(values, self.dataset)[:, :3]
        return apply_modality_lut(values, self.dataset)

    def _split_mosaic(self, frame: Frame) -> Iterator[Frame]:
        """Yield a frame for each slice of a mosaic. Any other frame is yielded as it is."""
        count, normal = mosaics.read_slice_count_and_normal(self.dataset)
        if frame.problem or not (count or "MOSAIC" in self.fields.values("ImageType")):
            yield frame
            return
        tiles_per_side, shape = math.isqrt(max(count, 1) - 1) + 1, frame.pixels.shape
        if not (count and normal and frame.position and frame.spacing) or any(
            np.mod(shape, tiles_per_side)
        ):
            yield frame._replace(
                problem="it is a mosaic, without the Siemens header that tells its slices; "
                "get a copy that keeps the private fields"
            )
            return
        step = self.fields.number("SpacingBetweenSlices", "SliceThickness") or 1.0
        tiles = mosaics.locate_tiles(
            frame.position,
            frame.orientation,
            frame.spacing,
            shape,
            tiles_per_side,
            count,
            normal,
            step,
        )
        for window, position in tiles:
            yield frame._replace(pixels=frame.pixels._replace(tile=window), position=position)


def _build_frame(fields: DicomFields, pixels: FramePixels, index: int, problem: str) -> Frame:
    """Collect what the header says of one frame, which is number ``index`` in its file."""
    position = fields.numbers("ImagePositionPatient", count=3)
    orientation = fields.numbers("ImageOrientationPatient", count=6)
    if not position or not any(orientation[:3]) or not any(orientation[3:]):
        position = orientation = ()
    spacing = fields.numbers(*_SPACING_KEYWORDS)[::-1] or _ultrasound_spacing(fields)
    types = fields.values("FrameType", "ImageType")
    series = SeriesInfo(
        uid=fields.text("SeriesInstanceUID"),
        number=fields.number_or_zero("SeriesNumber"),
        modality=_text_without_patient(fields, "Modality"),
        description=_text_without_patient(fields, "SeriesDescription"),
        is_localiser=bool({"LOCALIZER", "SCOUT"} & set(types)),
        segment=fields.number("ReferencedSegmentNumber"),
        is_mask=fields.text("SegmentationType") in ("BINARY", "LABELMAP"),
    )
    contrast = (
        ("echo", fields.text("EchoNumbers") + " " + fields.text("EffectiveEchoTime", "EchoTime")),
        ("image type", " ".join(map(str, types)) + fields.text("ComplexImageComponent")),
        ("stack", fields.text("StackID")),
    )
    temporal = fields.number_or_zero("TemporalPositionIndex", "TemporalPositionIdentifier")
    b_value = fields.number_or_zero("DiffusionBValue")
    gradient = tuple(round(part, 2) for part in fields.numbers("DiffusionGradientOrientation"))
    trigger = fields.number_or_zero(
        "NominalCardiacTriggerDelayTime", "TriggerTime", "FrameReferenceTime"
    )
    times = _acquisition_seconds(fields), trigger / 1000
    order = temporal, fields.number_or_zero("AcquisitionNumber"), *times
    unread = {
        "the diffusion gradients": b_value or ("DIFFUSION" in types and "ORIGINAL" in types),
        "DICOM's mapping to real-world values": pixels.rescale == (1, 0)
        and (
            fields.number_or_zero("RealWorldValueSlope") or 1,
            fields.number_or_zero("RealWorldValueIntercept"),
        )
        != (1, 0),
    }
    return Frame(
        pixels=pixels,
        series=series,
        position=position,
        orientation=orientation,
        spacing=(spacing * 2)[:2] if spacing and min(spacing) > 0 else (),
        thickness=abs(fields.number_or_zero("SpacingBetweenSlices"))
        or abs(fields.number_or_zero("SliceThickness")),
        contrast=contrast,
        volume_key=(temporal, round(b_value), gradient),
        sort_key=(
            *order,
            fields.number_or_zero("InstanceNumber"),
            fields.numbers("DimensionIndexValues"),
            index,
        ),
        times=times,
        interval=fields.number_or_zero("FrameTime", "RepetitionTime") / 1000,
        is_cine=bool(fields.number_or_zero("FrameTime")),
        aspect=_read_aspect(fields),
        padding=_read_padding(fields, pixels.coding),
        window=_read_window(fields),
        instance_uid=fields.text("SOPInstanceUID"),
        unread=tuple(title for title, is_present in unread.items() if is_present),
        problem=problem,
    )


def _ultrasound_spacing(fields: DicomFields) -> Vector:
    """Return an ultrasound picture's pixel spacing in mm, if all its spatial regions agree on it.

    Regions that show a spectrum or a trace do not count.
    """
    found = {
        tuple(round(abs(region.get(f"PhysicalDelta{axis}") or 0) * 10, 12) for axis in "XY")
        for region in fields.values("SequenceOfUltrasoundRegions")
        if all(region.get(f"PhysicalUnits{axis}Direction") == _CENTIMETRES for axis in "XY")
    }
    return found.pop() if len(found) == 1 else ()


def _read_aspect(fields: DicomFields) -> float:
    """Return a pixel's height over its width, or 1 if the header gives no valid ratio."""
    with suppress(DamagedFile, ValueError):
        height, width = fields.numbers("PixelAspectRatio")
        return height / width if min(height, width) > 0 else 1.0
    return 1.0


def _read_padding(fields: DicomFields, coding: PixelEncoding) -> tuple[int, ...]:
    """Return both ends of the range of stored values that pad the picture, if there are any."""
    if not fields.values("PixelPaddingValue") or coding.kind == "f" or coding.samples > 1:
        return ()
    ends = (
        fields.number_or_zero("PixelPaddingValue"),
        fields.number_or_zero("PixelPaddingRangeLimit", "PixelPaddingValue"),
    )
    # Some files give a negative value as unsigned.
    return tuple(np.array(ends, np.int64).astype(coding.dtype).tolist())


def _text_without_patient(fields: DicomFields, keyword: str) -> str:
    """Return a field's text without the patient's name, which staff sometimes type into it."""
    return redact_names(fields.text(keyword), " ".join(map(fields.text, PATIENT_KEYWORDS)))


def _read_window(fields: DicomFields) -> tuple[float, ...]:
    """Return the real values that are shown as black and as white, if the header says."""
    centre, width = fields.number_or_zero("WindowCenter"), fields.number_or_zero("WindowWidth")
    return (centre - width / 2, centre + width / 2) if width > 0 else ()


def _acquisition_seconds(fields: DicomFields) -> float:
    """Return when the frame was taken, in seconds, or 0 if that is not known.

    Only the differences between these times have a meaning.
    """
    day = re.sub(r"\D", "", fields.text("AcquisitionDate")).rjust(8, "0")
    text = fields.text("FrameAcquisitionDateTime")
    if not text:
        time = fields.text("AcquisitionTime").replace(":", "")
        text = day + time if time else fields.text("AcquisitionDateTime")
    if not (parts := re.match(r"(\d{8})(\d\d)(\d\d)(\d\d(?:\.\d+)?)", text)):
        return 0.0
    days = 0
    with suppress(ValueError):
        # Fewer days leave a float enough digits for fractions of a second.
        days = datetime.date.fromisoformat(parts[1]).toordinal() % 10_000
    return ((days * 24 + int(parts[2])) * 60 + int(parts[3])) * 60 + float(parts[4])


def _spread_positions(frames: list[Frame], fields: DicomFields) -> list[Frame]:
    """Give each frame of an older multi-frame file its own position.

    Such a file has one position, and either a rule for the other frames or none.
    """
    first, count = frames[0], len(frames)
    step = fields.number_or_zero("SpacingBetweenSlices")
    if offsets := fields.numbers("GridFrameOffsetVector", count=count):  # an RT dose
        distances = np.subtract(offsets, offsets[0])
    elif fields.number_or_zero("FrameTime"):
        return frames
    # In nuclear medicine, the step's sign gives the direction.
    elif step:
        slices = fields.numbers("SliceVector", count=count) or range(1, count + 1)
        distances = np.subtract(slices, 1) * step
    else:  # Projections, or else unknown: the position is not every frame's.
        return [frame._replace(position=(), orientation=()) for frame in frames]
    normal = np.cross(first.orientation[:3], first.orientation[3:])
    positions = (first.position + np.outer(distances, normal / np.linalg.norm(normal))).tolist()
    return [
        frame._replace(position=tuple(position))
        for frame, position in zip(frames, positions, strict=True)
    ]
