"""Changing between the two forms of a palette picture: its colours, and their codes."""

from dataclasses import dataclass

from resamp.core.raster import Raster
from resamp.pipeline import palettes
from resamp.pipeline.pixels import PixelFormat
from resamp.pipeline.step import ImageStep


@dataclass(frozen=True, eq=False)
class KeepLabelCodes(ImageStep):
    """A palette picture that is a label map goes on as its codes."""

    def applies_to(self, pixels: PixelFormat) -> bool:
        return bool(pixels.labels and pixels.codes)

    def apply(self, image: Raster, threads: int | None) -> Raster:
        return as_label_codes(image)


def as_label_codes(image: Raster) -> Raster:
    """A palette picture that is a label map as its codes; any other image as it is."""
    coded = palettes.as_codes(image) if image.is_label_map else image
    return image if coded is image else coded.with_metadata(prefers_colours=True)
