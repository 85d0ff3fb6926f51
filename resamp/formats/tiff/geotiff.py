"""GeoTIFF. The placement becomes the image's geometry, so that it follows the pixels."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from resamp.core.arrays import Array
from resamp.core.raster import UNSCALED, Geometry, Raster
from resamp.core.text import decoded_text
from resamp.formats.tiff.tags import DOUBLE, SHORT, Tag, raw_value, text_tag

if TYPE_CHECKING:
    from tifffile import TiffPage

_SCALE, _TIE_POINTS, _TRANSFORMATION = 33550, 33922, 34264
_KEYS, _DOUBLES, _TEXTS, _GDAL_METADATA, _CAMERA_MODEL = 34735, 34736, 34737, 42112, 50844
_RASTER_TYPE, _PIXEL_IS_POINT = 1025, 2
_LINEAR_UNITS, _METRE = 3076, 9001
_STATISTICS = re.compile(r'\s*<Item name="STATISTICS_[^>]*>[^<]*</Item>')
_SCALING = re.compile(r'\s*<Item ([^>]*\brole="(scale|offset)"[^>]*)>([^<]*)</Item>')


def is_placed(page: TiffPage) -> bool:
    return any(code in page.tags for code in (_TIE_POINTS, _TRANSFORMATION, _CAMERA_MODEL, _KEYS))


def _key(keys: tuple[int, ...], name: int) -> int | None:
    return next((keys[at + 3] for at in range(4, len(keys) - 3, 4) if keys[at] == name), None)


def _first_centre(keys: tuple[int, ...]) -> Array:
    """Takes an index to raster coordinates, which usually count from the first pixel's corner."""
    shift = np.eye(4)
    shift[:2, 3] = 0 if _key(keys, _RASTER_TYPE) == _PIXEL_IS_POINT else 0.5
    return shift


def described(image: Raster, page: TiffPage) -> Raster:
    def numbers(code: int) -> tuple[Any, ...]:
        return tuple(np.ravel(page.tags.valueof(code, ())).tolist())

    def text(code: int) -> str:
        return decoded_text((raw_value(page, code) or b"").rstrip(b"\0"))

    keys, scale = numbers(_KEYS), numbers(_SCALE)
    points = np.reshape(numbers(_TIE_POINTS), (-1, 6)).astype(float)
    own: dict[str, Any] = {"keys": keys, "doubles": numbers(_DOUBLES), "texts": text(_TEXTS)}
    own |= {"z_scale": scale[2] if len(scale) > 2 else 0.0}
    metadata = {**image.metadata, "geotiff": own}
    if _CAMERA_MODEL in page.tags:
        metadata["camera_model"] = True
    affine = np.eye(4)
    if _TRANSFORMATION in page.tags:
        affine[:2] = np.reshape(numbers(_TRANSFORMATION), (4, 4))[:2]
    elif scale and len(points):
        affine[0, 0], affine[1, 1] = scale[0], -scale[1]
        affine[:3, 3] = points[0, 3:] - affine[:3, :3] @ points[0, :3]
    else:
        if len(points):
            points[:, :2] -= _first_centre(keys)[:2, 3]
            metadata["control_points"] = points
        return Raster(image.data, image.axes, None, metadata)
    unit = "m" if _key(keys, _LINEAR_UNITS) == _METRE else None
    return Raster(image.data, image.axes, Geometry(affine @ _first_centre(keys), unit), metadata)


def with_bands(image: Raster, page: TiffPage) -> Raster:
    """GDAL's metadata. A scale and an offset that all bands share are the image's slope."""
    text = _STATISTICS.sub("", decoded_text((raw_value(page, _GDAL_METADATA) or b"").rstrip(b"\0")))
    bands = [{"scale": 1.0, "offset": 0.0} for _ in range(page.samplesperpixel)]
    for attributes, role, number in _SCALING.findall(text):
        with suppress(TypeError, ValueError, IndexError):
            bands[int(re.findall(r'sample="(\d+)"', attributes)[0])][role] = float(number)
    scaling, own = (bands[0]["scale"], bands[0]["offset"]), image.metadata["tiff"]
    if any(band != bands[0] for band in bands):
        image = image.with_metadata(tiff=own | {"unlike_scales": True})
    elif scaling != UNSCALED and scaling[0] and np.isfinite(scaling).all():
        image = image.with_metadata(scaling=scaling, tiff=own | {"scaled": True})
        text = _SCALING.sub("", text) if _SCALING.sub("", text).count("<Item") else ""
    if re.search(r'name="LAYER_TYPE"[^>]*>thematic<', text):
        image = image.with_metadata(labels=True)
    return image.with_metadata(gdal=text) if text else image


def band_tags(image: Raster, samples: int) -> list[Tag]:
    text = image.metadata.gdal or ""
    if image.scaling != UNSCALED:
        items = "".join(
            f'<Item name="{role.upper()}" sample="{band}" role="{role}">{float(number)!r}</Item>'
            for band in range(samples)
            for role, number in zip(("scale", "offset"), image.scaling, strict=True)
        )
        text = _SCALING.sub("", text).rpartition("</GDALMetadata>")[0] or "<GDALMetadata>"
        text += f"{items}</GDALMetadata>"
    return [text_tag(_GDAL_METADATA, text)] if text else []


def tags(image: Raster) -> list[Tag]:
    own = image.metadata["geotiff"]
    shift = _first_centre(own["keys"])
    doubles = {_DOUBLES: own["doubles"]}
    if image.geometry:
        affine = image.geometry.affine @ np.linalg.inv(shift)
        if affine[0, 1] == affine[1, 0] == 0 and affine[0, 0] > 0 > affine[1, 1]:
            doubles[_SCALE] = affine[0, 0], -affine[1, 1], own["z_scale"]
            doubles[_TIE_POINTS] = 0, 0, 0, *affine[:3, 3]
        else:
            affine[2] = 0
            doubles[_TRANSFORMATION] = tuple(affine.ravel())
    elif "control_points" in image.metadata:
        points = np.array(image.metadata["control_points"])
        points[:, :2] += shift[:2, 3]
        doubles[_TIE_POINTS] = tuple(points.ravel())
    result: list[Tag] = [(code, DOUBLE, len(v), v, True) for code, v in doubles.items() if v]
    if own["keys"]:
        result.append((_KEYS, SHORT, len(own["keys"]), own["keys"], True))
    return result + ([text_tag(_TEXTS, own["texts"])] if own["texts"] else [])
