"""Presents all series of a file in another format as one store, in bioformats2raw's layout."""

from collections.abc import Mapping
from typing import Any

from resamp.core.errors import ResampError
from resamp.core.raster import Raster
from resamp.formats.zarr import series_xml
from resamp.formats.zarr.collection import ImageSet

_LAYOUT_VERSION = 3


class FileSeriesSet(ImageSet):
    """The series of one file or folder. They get the paths 0, 1, 2 and so on, in its order."""

    def __init__(self, location: str, series: Mapping[int | str, Raster]) -> None:
        """``series`` has each image, keyed by the value of the `series` option that opens it."""
        self.location = location
        self._series = {str(number): pair for number, pair in enumerate(series.items())}
        self.images = dict.fromkeys(self._series, "")

    def display_name(self, path: str) -> str:
        return f"{self.location} (series {self._series[path][0]})"

    def open(self, path: str, **read_options: Any) -> Raster:
        """Return an image. In a collection it needs a name, so DICOM's takes its description."""
        _, image = self._series[path]
        name = image.metadata.name or image.metadata.series_description
        return image.with_metadata(name=name) if name else image

    def group_attributes(self) -> dict[str, dict[str, Any]]:
        return {
            "": {"bioformats2raw.layout": _LAYOUT_VERSION},
            "OME": {"series": list(self.images)},
        }

    def ome_xml(self, pairs: Mapping[str, tuple[Raster, Raster]]) -> tuple[bytes, list[str]]:
        return series_xml.create_document([new for _, new in pairs.values()]), []

    def several_images_error(self) -> ResampError:
        return ResampError(
            f"{self.location} holds {len(self.images)} series: write them to .ome.zarr, or to a "
            "file each with `out_dir`, or pick one with `series=N`"
        )
