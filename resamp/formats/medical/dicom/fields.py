"""Looks up the fields of a DICOM header. Only those that are listed here are read from a file."""

import math
from collections.abc import MutableSequence, Sequence
from typing import Any

from pydicom import Dataset
from pydicom.datadict import keyword_dict
from pydicom.dataelem import RawDataElement

from resamp.formats.io.refusals import DamagedFile

_KEYWORDS = """SOPClassUID SOPInstanceUID SeriesInstanceUID SeriesNumber SeriesDescription Modality
    ImageType Rows Columns NumberOfFrames SamplesPerPixel PhotometricInterpretation BitsAllocated
    BitsStored HighBit PixelRepresentation PlanarConfiguration RescaleSlope RescaleIntercept
    DoseGridScaling ModalityLUTSequence RealWorldValueMappingSequence RealWorldValueSlope
    RealWorldValueIntercept ImagePositionPatient ImageOrientationPatient PixelSpacing
    ImagerPixelSpacing SliceThickness SpacingBetweenSlices GridFrameOffsetVector SliceVector
    NumberOfSlices DetectorInformationSequence SharedFunctionalGroupsSequence
    PerFrameFunctionalGroupsSequence InstanceNumber AcquisitionNumber AcquisitionDate
    AcquisitionTime AcquisitionDateTime FrameAcquisitionDateTime TriggerTime FrameReferenceTime
    NominalCardiacTriggerDelayTime TemporalPositionIdentifier TemporalPositionIndex FrameTime
    DimensionIndexValues RepetitionTime EchoNumbers EchoTime EffectiveEchoTime FrameType
    ComplexImageComponent StackID ReferencedSegmentNumber SegmentationType DiffusionBValue
    DiffusionGradientOrientation DiffusionGradientDirectionSequence ImagePlanePixelSpacing
    NominalScannedPixelSpacing SequenceOfUltrasoundRegions PixelAspectRatio PixelPaddingValue
    PixelPaddingRangeLimit WindowCenter WindowWidth"""
_PALETTE_TAGS = (0x00281101, 0x00281102, 0x00281103, *range(0x00281201, 0x00281205))
_SEGMENTED_PALETTE_TAGS = range(0x00281221, 0x00281225)
# These are read only so that their values can be removed from a series' description.
PATIENT_KEYWORDS = ("PatientName", "PatientID", "PatientBirthDate")
# The tags that may hold Siemens' private CSA image header, one for each block of its group.
SIEMENS_CSA_TAGS = (0x00291010, 0x00291110, 0x00291210)
TAGS = [
    *(keyword_dict[keyword] for keyword in (*_KEYWORDS.split(), *PATIENT_KEYWORDS)),
    *(*_PALETTE_TAGS, *_SEGMENTED_PALETTE_TAGS, *SIEMENS_CSA_TAGS),
]
# The functional groups. An enhanced multi-frame file nests such fields in these, for each frame or
# for all frames.
_GROUPS = """PlanePosition PlaneOrientation PixelMeasures PixelValueTransformation FrameContent
    MRImageFrameType CTImageFrameType MREcho MRTimingAndRelatedParameters MRDiffusion
    CardiacSynchronization SegmentIdentification DiffusionGradientDirection
    RealWorldValueMapping DetectorInformation FrameVOILUT"""
_GROUP_TAGS = [keyword_dict[f"{name}Sequence"] for name in _GROUPS.split()]


class DicomFields:
    """A frame's fields, by keyword.

    The first dataset that has a field wins: the frame's own functional groups, then those that all
    frames share, and then the file's top level.
    """

    def __init__(self, path: str, datasets: Sequence[Dataset], cache: dict[Any, Any]) -> None:
        """``cache`` holds parsed values, so that what a folder's files share is parsed once."""
        self.path, self.cache = path, cache
        self.dataset_by_tag: dict[int, Dataset] = {}
        for dataset in reversed(datasets):
            self._add(dataset)

    def _add(self, dataset: Dataset) -> None:
        """Index a dataset's tags and those in its functional groups, overriding earlier ones."""
        tags = dict.fromkeys(map(int, dataset.keys()), dataset)
        for tag in _GROUP_TAGS:
            if tag in tags and dataset[tag].value:
                self._add(dataset[tag].value[0])
        self.dataset_by_tag |= tags

    def values(self, *keywords: str) -> tuple[Any, ...]:
        """Return the values of the first of these fields that has any."""
        for tag in map(keyword_dict.__getitem__, keywords):
            if (holder := self.dataset_by_tag.get(tag)) is None:
                continue
            raw = holder.get_item(tag)
            key = (tag, raw.value, raw.is_little_endian) if type(raw) is RawDataElement else None
            if key is None or key not in self.cache:
                value = holder[tag].value
                listed = value if isinstance(value, MutableSequence) else [value]
                self.cache[key] = tuple(each for each in listed if each not in (None, ""))
            if self.cache[key]:
                return tuple(self.cache[key])
        return ()

    def text(self, *keywords: str) -> str:
        """Return the values as one string, joined by spaces."""
        return " ".join(map(str, self.values(*keywords))).strip()

    def numbers(self, *keywords: str, count: int | None = None) -> tuple[float, ...]:
        """Return the values as finite numbers, ``count`` of them if that is given.

        An absent field gives an empty tuple. An invalid one raises an error, which never quotes
        what the field holds.
        """
        try:
            numbers = tuple(map(float, self.values(*keywords)))
        except (ValueError, TypeError):
            numbers = (math.nan,)
        if numbers and (count not in (None, len(numbers)) or not math.isfinite(sum(numbers))):
            raise DamagedFile(self.path, f"its {' or '.join(keywords)} is not valid")
        return numbers

    def number(self, *keywords: str, default: float = 0) -> float:
        """Return the first value as a number, or the default if the field is absent."""
        return (*self.numbers(*keywords), default)[0]

    def number_or_zero(self, *keywords: str) -> float:
        """Return a number that the image can do without: 0 if it is absent or malformed."""
        try:
            return self.number(*keywords)
        except DamagedFile:
            return 0.0
