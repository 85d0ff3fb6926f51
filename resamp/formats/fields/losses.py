"""Builds the one warning that names everything that an output does not carry."""

from collections.abc import Iterable, Sequence

import numpy as np

from resamp.core.arrays import Array
from resamp.core.metadata import declared_fields
from resamp.core.raster import Geometry
from resamp.core.text import join_words
from resamp.formats.contract import FittedImage
from resamp.formats.fields import exif, xmp


def ramp_luts(colors: Iterable[Sequence[float]] | None) -> list[Array]:
    """Return a 3×256 lookup table for each channel colour: a linear ramp from black to it."""
    return [np.rint(np.outer(c, np.arange(256) / 255)).astype(np.uint8) for c in colors or ()]


def loss_warning(format_name: str, fitted: FittedImage) -> str | None:
    """Return the warning about what the output loses or changes, or None if there is nothing."""
    image, kept = fitted.image, set(fitted.kept)
    luts, colors = image.metadata.luts, image.metadata.channel_colors
    if luts and "channel_colors" in kept and np.array_equal(ramp_luts(colors), luts):
        kept.add("luts")
    lost = [
        rule.title
        for rule, _ in declared_fields(image.metadata)
        if rule.title and rule.key not in kept
    ]
    if image.metadata.color in ("cmyk", "lab") and "color" not in kept:
        lost.insert(0, f"the colour space ({image.metadata['color']})")
    if image.scaling != (1, 0) and "scaling" not in kept:
        lost.insert(
            0, "the slope and intercept (real = {:g} × stored {:+g})".format(*image.scaling)
        )
    if xmp.declares_video(image.metadata.xmp or b""):
        lost.append("the motion photo's video")
    lost = _lost_geometry(image.geometry, fitted) + lost + (image.metadata.unread or [])
    parts = [f"this {format_name} output does not carry {join_words(lost)}"] if lost else []
    if fitted.notes:
        parts.append(("" if lost else f"{format_name} output: ") + "; ".join(fitted.notes))
    stale = list(image.metadata.dropped or ())
    if "exif" in kept:
        stale += exif.dropped_fields(image)
    if "xmp" in kept:
        stale += xmp.dropped_fields(image)
    if stale:
        parts.append(
            f"dropped, as untrue of the new grid: {join_words(list(dict.fromkeys(stale)))}"
        )
    return "; ".join(parts) or None


def _lost_geometry(geometry: Geometry | None, fitted: FittedImage) -> list[str]:
    """Name the parts of the geometry that the image has but the file will not keep."""
    if geometry is None:
        return []
    axes = geometry.affine[:3, :3]
    is_turned = not np.allclose(axes, np.diag(geometry.spacing), atol=1e-6 * np.abs(axes).max())
    parts = {
        "geometry": ("the spacing", True),
        "origin": ("the origin", any(geometry.origin)),
        "direction": ("the orientation in space", is_turned or geometry.space is not None),
    }
    return [
        name for key, (name, is_present) in parts.items() if is_present and key not in fitted.kept
    ]
