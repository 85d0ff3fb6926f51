"""GeoTIFF and GDAL's tags. The georeferencing becomes the geometry, so it follows the pixels."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from resamp.core.arrays import Array
from resamp.core.raster import UNSCALED, Geometry, Raster
from resamp.core.text import decode_text
from resamp.formats.tiff.tags import DOUBLE, SHORT, Tag, make_text_tag, read_raw_value

if TYPE_CHECKING:
    from tifffile import TiffPage

# Tag numbers.
_PIXEL_SCALE, _TIE_POINTS, _TRANSFORMATION = 33550, 33922, 34264
_GEO_KEYS, _GEO_DOUBLES, _GEO_TEXTS, _GDAL_METADATA, _CAMERA_MODEL = (
    34735,
    34736,
    34737,
    42112,
    50844,
)
# Two GeoKeys, each with the value that matters here.
_RASTER_TYPE, _PIXEL_IS_POINT = 1025, 2
_LINEAR_UNITS, _METRE = 3076, 9001
# Items of GDAL's XML: a band's statistics, which would be stale, and its scale or offset.
_STATISTICS_ITEM = re.compile(r'\s*<Item name="STATISTICS_[^>]*>[^<]*</Item>')
_SCALING_ITEM = re.compile(r'\s*<Item ([^>]*\brole="(scale|offset)"[^>]*)>([^<]*)</Item>')


def is_georeferenced(page: TiffPage) -> bool:
    return any(
        code in page.tags for code in (_TIE_POINTS, _TRANSFORMATION, _CAMERA_MODEL, _GEO_KEYS)
    )


def _read_geo_key(keys: tuple[int, ...], key_id: int) -> int | None:
    """Return a GeoKey's value from the key directory, which has four numbers for each, or None."""
    return next(
        (keys[start + 3] for start in range(4, len(keys) - 3, 4) if keys[start] == key_id), None
    )


def _index_to_raster(keys: tuple[int, ...]) -> Array:
    """Return the 4×4 map from a pixel's index to GeoTIFF's raster coordinates.

    Those count from the first pixel's corner, unless the file says PixelIsPoint.
    """
    shift = np.eye(4)
    shift[:2, 3] = 0 if _read_geo_key(keys, _RASTER_TYPE) == _PIXEL_IS_POINT else 0.5
    return shift


def attach_georeferencing(image: Raster, page: TiffPage) -> Raster:
    """Read the GeoTIFF tags: the projection, and an affine geometry or else control points."""

    def read_numbers(code: int) -> tuple[Any, ...]:
        return tuple(np.ravel(page.tags.valueof(code, ())).tolist())

    def read_text(code: int) -> str:
        return decode_text((read_raw_value(page, code) or b"").rstrip(b"\0"))

    keys, scale = read_numbers(_GEO_KEYS), read_numbers(_PIXEL_SCALE)
    points = np.reshape(read_numbers(_TIE_POINTS), (-1, 6)).astype(float)
    fields: dict[str, Any] = {
        "keys": keys,
        "doubles": read_numbers(_GEO_DOUBLES),
        "texts": read_text(_GEO_TEXTS),
    }
    fields |= {"z_scale": scale[2] if len(scale) > 2 else 0.0}
    metadata = {**image.metadata, "geotiff": fields}
    if _CAMERA_MODEL in page.tags:
        metadata["camera_model"] = True
    affine = np.eye(4)
    if _TRANSFORMATION in page.tags:
        affine[:2] = np.reshape(read_numbers(_TRANSFORMATION), (4, 4))[:2]
    elif scale and len(points):
        affine[0, 0], affine[1, 1] = scale[0], -scale[1]
        affine[:3, 3] = points[0, 3:] - affine[:3, :3] @ points[0, :3]
    else:
        if len(points):
            points[:, :2] -= _index_to_raster(keys)[:2, 3]
            metadata["control_points"] = points
        return Raster(image.data, image.axes, None, metadata)
    unit = "m" if _read_geo_key(keys, _LINEAR_UNITS) == _METRE else None
    return Raster(image.data, image.axes, Geometry(affine @ _index_to_raster(keys), unit), metadata)


def attach_gdal_metadata(image: Raster, page: TiffPage) -> Raster:
    """Read GDAL's metadata. A scale and offset that all bands share become the image's scaling."""
    text = _STATISTICS_ITEM.sub(
        "", decode_text((read_raw_value(page, _GDAL_METADATA) or b"").rstrip(b"\0"))
    )
    bands = [{"scale": 1.0, "offset": 0.0} for _ in range(page.samplesperpixel)]
    for attributes, role, number in _SCALING_ITEM.findall(text):
        with suppress(TypeError, ValueError, IndexError):
            bands[int(re.findall(r'sample="(\d+)"', attributes)[0])][role] = float(number)
    scaling, tiff_fields = (bands[0]["scale"], bands[0]["offset"]), image.metadata["tiff"]
    if any(band != bands[0] for band in bands):
        image = image.with_metadata(tiff=tiff_fields | {"unlike_scales": True})
    elif scaling != UNSCALED and scaling[0] and np.isfinite(scaling).all():
        image = image.with_metadata(scaling=scaling, tiff=tiff_fields | {"scaled": True})
        text = _SCALING_ITEM.sub("", text) if _SCALING_ITEM.sub("", text).count("<Item") else ""
    if re.search(r'name="LAYER_TYPE"[^>]*>thematic<', text):
        image = image.with_metadata(labels=True)
    return image.with_metadata(gdal=text) if text else image


def build_gdal_tags(image: Raster, samples: int) -> list[Tag]:
    """Build GDAL's metadata tag, with the image's scaling as each band's scale and offset."""
    text = image.metadata.gdal or ""
    if image.scaling != UNSCALED:
        items = "".join(
            f'<Item name="{role.upper()}" sample="{band}" role="{role}">{float(number)!r}</Item>'
            for band in range(samples)
            for role, number in zip(("scale", "offset"), image.scaling, strict=True)
        )
        text = _SCALING_ITEM.sub("", text).rpartition("</GDALMetadata>")[0] or "<GDALMetadata>"
        text += f"{items}</GDALMetadata>"
    return [make_text_tag(_GDAL_METADATA, text)] if text else []


def build_tags(image: Raster) -> list[Tag]:
    """Build the GeoTIFF tags from the image's projection, and its geometry or control points."""
    fields = image.metadata["geotiff"]
    shift = _index_to_raster(fields["keys"])
    doubles = {_GEO_DOUBLES: fields["doubles"]}
    if image.geometry:
        affine = image.geometry.affine @ np.linalg.inv(shift)
        if affine[0, 1] == affine[1, 0] == 0 and affine[0, 0] > 0 > affine[1, 1]:
            doubles[_PIXEL_SCALE] = affine[0, 0], -affine[1, 1], fields["z_scale"]
            doubles[_TIE_POINTS] = 0, 0, 0, *affine[:3, 3]
        else:
            affine[2] = 0
            doubles[_TRANSFORMATION] = tuple(affine.ravel())
    elif "control_points" in image.metadata:
        points = np.array(image.metadata["control_points"])
        points[:, :2] += shift[:2, 3]
        doubles[_TIE_POINTS] = tuple(points.ravel())
    result: list[Tag] = [(code, DOUBLE, len(v), v, True) for code, v in doubles.items() if v]
    if fields["keys"]:
        result.append((_GEO_KEYS, SHORT, len(fields["keys"]), fields["keys"], True))
    return result + ([make_text_tag(_GEO_TEXTS, fields["texts"])] if fields["texts"] else [])
