"""Switches a palette label map from its colours to its codes, the indices into the palette."""

from dataclasses import dataclass

from resamp.core.raster import Raster
from resamp.pipeline import palettes
from resamp.pipeline.pixels import PixelFormat
from resamp.pipeline.step import ImageStep


@dataclass(frozen=True, eq=False)
class KeepLabelCodes(ImageStep):
    """Replaces the colours of a palette picture by its codes, if it is a label map."""

    def applies_to(self, pixels: PixelFormat) -> bool:
        return bool(pixels.labels and pixels.codes)

    def apply(self, image: Raster, threads: int | None) -> Raster:
        return as_label_codes(image)


def as_label_codes(image: Raster) -> Raster:
    """Return a palette label map as its codes, and any other image unchanged."""
    coded = palettes.as_codes(image) if image.is_label_map else image
    return image if coded is image else coded.with_metadata(prefers_colours=True)
