"""The images of a view, and their values on its panels. Only what is shown is read."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from resamp.core.arrays import Array
from resamp.core.dtypes import apply_scaling
from resamp.core.errors import ResampError
from resamp.core.levels import Level, level_index_map
from resamp.core.raster import UNSCALED, Geometry, Raster
from resamp.core.regions import whole
from resamp.formats.common.conversions import convert_to_real_values
from resamp.formats.common.layout import arrange_axes
from resamp.formats.common.reductions import find_reduced_levels
from resamp.options.operations import ResizeOptions, WarpOptions
from resamp.pipeline import budget
from resamp.pipeline.planning import apply_steps
from resamp.pipeline.stream import load
from resamp.pipeline.tiler import Tiler
from resamp.plans import views
from resamp.steps.assembly import assemble_steps
from resamp.steps.warp_assembly import assemble_warp
from resamp.viewing.layout import Panel
from resamp.viewing.projections import project

# A stored level serves if its voxels are at most this many pixels of the picture wide.
_COARSEST_LEVEL = math.sqrt(2)
# Where a voxel of the main image covers so many pixels each way, voxels are drawn as blocks.
_BLOCK_PIXELS = 16
# In voxels. Headers hold float32, so a plane that is meant to be a slice may miss it by this.
_SLACK = 1e-3
# A chunk's axis that is no longer than this may hold a pixel's samples.
_MOST_SAMPLES = 4


class Layer(NamedTuple):
    """An image that a view shows."""

    image: Raster
    # The 4×4 map from an index (x, y, z, 1) of the view's main image to one of this image.
    from_main: Array
    # The part of each axis beside space that is shown, by its letter.
    parts: Mapping[str, slice]
    # The numbers of the channels that are shown, which lie within that part.
    channels: Sequence[int]
    is_labels: bool


class Volume(NamedTuple):
    """A layer at one time point and one level. Its axes are CZYX, or ZYXS for RGB."""

    image: Raster
    from_main: Array


def is_colour(image: Raster) -> bool:
    """Whether a pixel's samples make one colour, and are not channels of their own."""
    color = image.metadata.color
    is_bare_rgb = color is None and image.length("S") in (3, 4)
    is_declared = image.length("S") > 1 and color in ("rgb", "cmyk", "lab")
    return is_bare_rgb or is_declared or image.alpha_index is not None


def read_panels(
    layers: Sequence[Layer], panels: Sequence[Panel], projection: str | None, threads: int | None
) -> list[list[Array]]:
    """Read the real values of each layer on each panel, as rows × columns × channels.

    Where a layer has no value, intensities are NaN and labels are 0. The main layer comes first.
    """
    volumes = [_open_volume(layer, panels, threads) for layer in layers]
    values = []
    for layer, volume in zip(layers, volumes, strict=True):
        if projection:
            on_main = _on_grid_of(volumes[0], volume, layer.is_labels, threads)
            flat = project(on_main, "max" if layer.is_labels else projection)
            sources = [_as_volume(flat[p.normal], volumes[0].from_main, p.normal) for p in panels]
        else:
            sources = [_load_if_read_whole(volume) if panels[1:] else volume] * len(panels)
        pairs = zip(sources, panels, strict=True)
        values.append([_sample(*pair, layer.is_labels, threads) for pair in pairs])
    return values


def _open_volume(layer: Layer, panels: Sequence[Panel], threads: int | None) -> Volume:
    """Choose a layer's level, time point and channels, and bring its values into one plain form."""
    image, from_main = layer.image, layer.from_main
    if level := _level_for(layer, panels):
        image = replace(image, data=level.open())
        from_main = np.linalg.solve(level_index_map(level, image.axes), from_main)
    region = list(whole(image.shape))
    for k, axis in enumerate(image.axes):
        if axis in layer.parts:  # Of several unnamed axes, only the first can be named.
            region[k] = slice(0, 1) if axis in image.axes[:k] else layer.parts[axis]
    image = Raster(views.crop_or_pad(image.data, tuple(region)), image.axes, None, image.metadata)
    if image.dtype.kind == "c":
        image = image.with_data(views.map_values(image.data, np.abs, np.float32))
    elif image.dtype.kind == "b":
        image = image.with_data(views.map_values(image.data, np.asarray, np.uint8))
    if is_colour(image):
        image = _as_rgb(arrange_axes(image, "ZYXS"), layer.is_labels, threads)
    elif image.length("S") > 1:
        image = replace(arrange_axes(image, "SZYX"), axes="CZYX")
    else:
        image = arrange_axes(image, "CZYX")
    image = _as_plain_labels(image) if layer.is_labels else _missing_as_nan(image)
    kept = {key: image.metadata[key] for key in ("scaling", "nodata") if key in image.metadata}
    return Volume(Raster(image.data, image.axes, None, kept), from_main)


def _missing_as_nan(image: Raster) -> Raster:
    """The stored values as lazy floats, with NaN for no-data and padding, if it has either."""
    metadata = image.metadata
    ends = metadata.padding if metadata.nodata is None else (metadata.nodata,)
    if ends is None:
        return image
    data = views.map_values(image.data, partial(_nan_between, min(ends), max(ends)), np.float32)
    return image.with_data(data).with_metadata(nodata=math.nan)


def _nan_between(low: float, high: float, values: Array) -> Array:
    with np.errstate(over="ignore"):
        floats = values.astype(np.float32)
        floats[(floats >= np.float32(low)) & (floats <= np.float32(high))] = np.nan
    return floats


def _as_plain_labels(image: Raster) -> Raster:
    """The labels as integers that need no slope, with 0 where there is none."""
    if image.dtype.kind in "iu" and image.scaling == UNSCALED and image.metadata.nodata is None:
        return image
    convert = partial(_label_codes, image.scaling, image.metadata.nodata)
    return Raster(views.map_values(image.data, convert, np.int64), image.axes)


def _label_codes(scaling: tuple[float, float], nodata: float | None, stored: Array) -> Array:
    has_label = np.isfinite(stored) & (stored != nodata)
    real = np.where(has_label, stored if scaling == UNSCALED else apply_scaling(scaling, stored), 0)
    if real.dtype.kind == "f":
        # Labels beside a slope were rounded to its steps when they were stored.
        if stored.dtype.kind == "f" and (real != np.rint(real)).any():
            raise ResampError(
                "`overlay` outlines a label map, but this one has fractions: show it with `against`"
            )
        real = np.rint(real)
    return real.astype(np.int64)


def _as_rgb(image: Raster, is_labels: bool, threads: int | None) -> Raster:
    """Convert any colours to RGB. What is transparent becomes white, or in a label map no label."""
    fill = None if image.alpha_index is None or is_labels else image.full_scale
    steps = assemble_steps(ResizeOptions({"color": "rgb", "fill": fill})).steps
    return apply_steps(steps, image, threads)


def _level_for(layer: Layer, panels: Sequence[Panel]) -> Level | None:
    """Find the smallest reduced version that has about the picture's detail, if there is one."""
    if layer.is_labels and not layer.image.is_label_map:
        return None  # Whatever made its levels may have blended the labels.
    per_pixel = np.max([_voxels_per_pixel(layer.from_main @ p.to_index) for p in panels], axis=0)
    for level in reversed(find_reduced_levels(layer.image.data)):
        steps = np.abs(level_index_map(level, layer.image.axes).diagonal()[:3])
        allowed = per_pixel * (_COARSEST_LEVEL if level.is_stored else 1)
        if (steps <= np.maximum(allowed, 1)).all():
            return level
    return None


def _voxels_per_pixel(to_index: Array) -> Array:
    """How far one pixel of a panel reaches along x, y and z."""
    return np.linalg.norm(to_index[:3, :2], axis=1)


def _load_if_read_whole(volume: Volume) -> Volume:
    """Load a volume that each plane would decode in full, as from a gzip file or DICOM slices."""
    image, tiler = volume.image, Tiler(volume.image.data)
    # Chunks that are slices, or strips of slices, are flat: the planes across them need them all.
    is_flat = tiler.chunks and sum(length > _MOST_SAMPLES for length in tiler.chunks) < 3
    is_read_whole = tiler.sequential or is_flat
    if is_read_whole and image.data.nbytes <= budget.request_allowance(0) // 4:
        return volume._replace(image=image.with_data(load(image.data)))
    return volume


def _on_grid_of(main: Volume, volume: Volume, is_labels: bool, threads: int | None) -> Raster:
    """Resample a volume onto the main one's grid, so that both are projected along the same
    rays.
    """
    matrix = volume.from_main @ np.linalg.inv(main.from_main)
    size = [main.image.length(axis) for axis in "XYZ"]
    is_same_size = size == [volume.image.length(axis) for axis in "XYZ"]
    if is_same_size and (np.abs(matrix - np.eye(4))[:3] @ [*size, 1]).max() < _SLACK:
        return volume.image
    return _warp(
        volume.image, matrix, size, "nearest" if is_labels else "linear", is_labels, threads
    )


def _as_volume(projection: Raster, from_main: Array, normal: str) -> Volume:
    """Wrap a projection as a volume that has the same values at every position along its axis."""
    from_main = from_main.copy()
    from_main["XYZ".index(normal)] = 0
    return Volume(projection, from_main)


def _sample(volume: Volume, panel: Panel, is_labels: bool, threads: int | None) -> Array:
    """Crop the volume to the panel, shrink it with antialiasing, and warp it onto the panel."""
    image, to_index = volume.image, volume.from_main @ panel.to_index
    image, to_index = _crop_to_panel(image, to_index, panel)
    reach = _voxels_per_pixel(to_index)
    if not is_labels and (reach > 1).any():
        image, to_index = _shrink(image, to_index, reach, threads)
    has_large_voxels = _voxels_per_pixel(panel.to_index).max() <= 1 / _BLOCK_PIXELS
    mode = "nearest" if is_labels or has_large_voxels else "linear"
    image = _warp(image, to_index, (panel.width, panel.height, 1), mode, is_labels, threads)
    values = load(convert_to_real_values(image)[0].data)
    return values[0] if image.axes == "ZYXS" else np.moveaxis(values[:, 0], 0, -1)


def _crop_to_panel(image: Raster, to_index: Array, panel: Panel) -> tuple[Raster, Array]:
    """Crop to the voxels that the panel passes through, and return the map to the new indices."""
    edges = itertools.product((-0.5, panel.width - 0.5), (-0.5, panel.height - 0.5), [0], [1])
    corners = to_index[:3] @ np.transpose(list(edges))
    to_box, region = to_index.copy(), list(whole(image.shape))
    for k, axis in enumerate("XYZ"):
        low, high, last = corners[k].min(), corners[k].max(), image.length(axis) - 1
        if high - low < _SLACK:  # The panel lies along the slices, so it shows the nearest one.
            low = high = math.floor(low + 0.5 + _SLACK)
            to_box[k] = 0, 0, 0, low
        first, final = (min(max(end, 0), last) for end in (math.floor(low), math.ceil(high)))
        region[image.axes.index(axis)] = slice(first, final + 1)
        to_box[k, 3] -= first
    return image.with_data(views.crop_or_pad(image.data, tuple(region))), to_box


def _shrink(
    image: Raster, to_index: Array, reach: Array, threads: int | None
) -> tuple[Raster, Array]:
    """Filter the voxels down to about the panel's pixels, and give the map to the new indices."""
    old = np.array([image.length(axis) for axis in "XYZ"])
    new = np.maximum(np.rint(old / np.maximum(reach, 1)), 1).astype(int)
    to_smaller = np.diag([*new / old, 1])
    to_smaller[:3, 3] = (new / old - 1) / 2
    options = ResizeOptions({"size": new.tolist(), "dtype": "float32"})
    return apply_steps(assemble_steps(options).steps, image, threads), to_smaller @ to_index


def _warp(
    image: Raster,
    to_index: Array,
    size: Sequence[int],
    mode: str,
    is_labels: bool,
    threads: int | None,
) -> Raster:
    """Sample the image on a grid of this size, x first. Outside it, labels are 0 and others NaN."""
    # As a reference, the grid gets the image's values right up to their edges, unblended.
    grid = Raster(np.broadcast_to(np.uint8(0), size[::-1]), "ZYX", Geometry(to_index))
    outside = {} if is_labels else {"fill": math.nan, "dtype": "float32"}
    steps = assemble_warp(WarpOptions({"reference": grid, "mode": mode, **outside})).steps
    return apply_steps(steps, replace(image, geometry=Geometry(np.eye(4))), threads)
