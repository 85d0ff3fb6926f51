"""Reads Imaris 5.5: HDF5 with a padded volume for each level, time point and channel."""

from __future__ import annotations

import itertools
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from resamp.core.errors import ResampError
from resamp.core.levels import Level, attach_overviews
from resamp.core.raster import Raster
from resamp.core.regions import Region
from resamp.core.units import unify_units
from resamp.formats.common.conversions import with_unread_note
from resamp.formats.common.layout import squeeze_axes
from resamp.formats.contract import Format, ReadOptions
from resamp.formats.io.refusals import DamagedFile
from resamp.formats.microscopy import hdf5_files, instruments
from resamp.formats.microscopy.hdf5_files import attribute_text
from resamp.plans import views

if TYPE_CHECKING:
    import h5py

# The path of a volume's group, given its level, time point and channel.
_VOLUME_PATH = "DataSet/ResolutionLevel {}/TimePoint {}/Channel {}"
FIRST_VOLUME_PATH = _VOLUME_PATH.format(0, 0, 0)


class _LevelArray(instruments.PlaneArray):
    """One resolution level as a lazy array with the axes TCZYX, without its padding."""

    def __init__(self, path: str, file: h5py.File, level: int) -> None:
        first = file[_VOLUME_PATH.format(level, 0, 0)]
        data = hdf5_files.require_readable(first["Data"])
        lengths = [int(attribute_text(first, f"ImageSize{axis}")) for axis in "ZYX"]
        if not all(0 < n <= padded for n, padded in zip(lengths, data.shape, strict=True)):
            raise DamagedFile(path, "it declares a larger image than it holds")
        # This is not found as the first volume's ancestor: behind an external link, that lies in
        # another file.
        times = file[f"DataSet/ResolutionLevel {level}"]
        super().__init__(path, (len(times), len(times["TimePoint 0"]), *lengths), data.dtype, 2)
        self.level, self.chunks = level, data.chunks and (1, 1, *data.chunks)

    def read_planes(self, targets: instruments.PlaneTargets, part: Region) -> None:
        with hdf5_files.open_file(self.path, "Imaris") as file:
            for index, out in targets:
                data = file[_VOLUME_PATH.format(self.level, *index)]["Data"]
                hdf5_files.require_readable(data).read_direct(out, part)


def open_image(path: str, options: ReadOptions) -> Raster:
    with hdf5_files.open_file(path, "Imaris") as file:
        hdf5_files.check_external_files(path, file, options.trust_paths)
        if FIRST_VOLUME_PATH not in file:
            raise ResampError(f"{path} is HDF5, but no Imaris image: name it .h5")
        numbers = itertools.takewhile(
            lambda k: _VOLUME_PATH.format(k, 0, 0) in file, itertools.count()
        )
        full, *reduced = (_LevelArray(path, file, level) for level in numbers)
        image = squeeze_axes(_build_raster(full, file["DataSetInfo"]))
        if "Scene" in file or "Scene8" in file:
            image = with_unread_note(image, "the Imaris scene, with its surfaces and spots")
        if "DataSet1" in file:
            image = with_unread_note(image, "the further images in the Imaris file")
    return attach_overviews(image, (_pyramid_level(data, image) for data in reduced))


def _pyramid_level(data: _LevelArray, image: Raster) -> Level:
    """Describe a reduced level, with the axes that the full-size image has."""
    shape = tuple(data.shape["TCZYX".index(axis)] for axis in image.axes)
    return Level(
        shape,
        partial(views.reshape, data, shape),
        tuple(map(_reduction_factor, image.shape, shape)),
    )


def _reduction_factor(full: int, reduced: int) -> float:
    """Return the size of a level's voxel along one axis, in full-size voxels.

    Each level averages pairs of voxels, and drops one that is left over. So 101 to 25 is a factor
    of 4. Lengths that no halving explains give their ratio.
    """
    powers = (2**k for k in range(full.bit_length()) if full >> k == reduced)
    return next(powers, full / reduced)


def _build_raster(data: _LevelArray, info: h5py.Group) -> Raster:
    """Make a raster with the geometry, the channels and the times from the DataSetInfo group."""
    frames, channel_count, *lengths = data.shape
    low, high = (
        np.array([float(attribute_text(info["Image"], f"Ext{end}{k}") or 0) for k in range(3)])
        for end in ("Min", "Max")
    )
    unit, (factor,), _ = unify_units([attribute_text(info["Image"], "Unit") or "um"])
    steps = (high - low) * factor / lengths[::-1]
    channels = [info.get(f"Channel {k}", info) for k in range(channel_count)]
    colors = [np.array(attribute_text(each, "Color").split(), float) for each in channels]
    ranges = [tuple(map(float, attribute_text(each, "ColorRange").split())) for each in channels]
    time_texts = [
        attribute_text(info.get("TimeInfo", info), f"TimePoint{k + 1}") for k in range(frames)
    ]
    moments = (
        list(map(datetime.fromisoformat, time_texts)) if all(time_texts) and frames > 1 else []
    )
    rgb = [tuple(round(255 * v) for v in color.clip(0, 1)) for color in colors]
    return instruments.build_raster(
        data,
        "TCZYX",
        dict(zip("XYZ", steps.tolist(), strict=True)),
        (low * factor + steps / 2).tolist(),
        unit,
        channel_names=[
            attribute_text(c, "Name").replace("(name not specified)", "") for c in channels
        ],
        channel_colors=rgb if all(len(color) == 3 for color in colors) else [],
        display_ranges=ranges if all(len(each) == 2 for each in ranges) else [],
        **instruments.time_metadata([(moment - moments[0]).total_seconds() for moment in moments]),
    )


FORMAT = Format(
    "Imaris",
    lambda path, head: head.startswith(hdf5_files.MAGIC) and path.lower().endswith(".ims"),
    open_image,
)
