"""Reads Nikon ND2. A frame holds all channels, and each stage position is a series."""

from __future__ import annotations

import math
import os
import re
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from resamp.core.arrays import Array
from resamp.core.errors import ResampError
from resamp.core.extras import import_optional
from resamp.core.raster import Raster
from resamp.core.regions import Region, region_shape
from resamp.formats.common.layout import squeeze_axes
from resamp.formats.common.series import SeriesInfo, choose_series_index
from resamp.formats.contract import Format, ReadOptions
from resamp.formats.io.refusals import DamagedFile
from resamp.formats.microscopy import instruments

if TYPE_CHECKING:
    from nd2 import ND2File

_MAGIC, _OLD_MAGIC = b"\xda\xce\xbe\x0a", b"\0\0\0\x0cjP  "
# The nd2 package's label for the loop over stage positions.
_POSITION_LABEL = "P"
_MAX_FRAMES = 1 << 24


class _PositionArray(instruments.PlaneArray):
    """The frames of one stage position as a lazy array.

    Its axes are the experiment's loops, then the channels, y, x and a colour camera's samples.
    ``frame_numbers`` has the file's frame for each index of the loops.
    """

    def __init__(self, path: str, file: Any, position: int) -> None:
        loops = {axis: n for axis, n in file.sizes.items() if axis not in "CYXS"}
        if math.prod(loops.values()) > _MAX_FRAMES:
            raise DamagedFile(path, f"it declares {math.prod(loops.values()):,} frames")
        numbers = np.arange(math.prod(loops.values())).reshape(list(loops.values()))
        self.frame_numbers = numbers[
            *(position if a == _POSITION_LABEL else slice(None) for a in loops), ...
        ]
        samples = 3 if file.components_per_channel == 3 else 1
        attributes = file.attributes
        frame = (
            attributes.componentCount // samples,
            attributes.heightPx,
            attributes.widthPx,
            samples,
        )
        super().__init__(
            path, (*self.frame_numbers.shape, *frame), file.dtype, self.frame_numbers.ndim
        )
        self.axes = "".join(a if a in "TZ" else "Q" for a in loops if a != _POSITION_LABEL) + "CYXS"
        self.is_compressed = attributes.compressionType == "lossless"
        self.chunks = (1,) * self.outer_rank + (
            frame[0],
            frame[1] if self.is_compressed else 1,
            *frame[2:],
        )

    def footprint(self, region: Region) -> int:
        """Add the rows that a read touches: the library maps the file, so they stay in memory."""
        channels, _, width, samples = self.shape[self.outer_rank :]
        frames = math.prod(region_shape(region)[: self.outer_rank])
        rows = 0 if self.is_compressed else frames * region_shape(region)[-3]
        return super().footprint(region) + rows * channels * width * samples * self.dtype.itemsize

    def read_planes(self, targets: instruments.PlaneTargets, part: Region) -> None:
        with _open_nd2(self.path) as file:
            for index, out in targets:
                frame = file.read_frame(self.frame_numbers[index])
                # A colour camera's samples are stored blue first.
                out[...] = frame.reshape(self.shape[self.outer_rank :])[..., ::-1][part]


def _open_nd2(path: str) -> ND2File:
    return import_optional("nd2", "microscopy", "reading Nikon ND2").ND2File(path)


def open_image(path: str, options: ReadOptions) -> Raster:
    with warnings.catch_warnings(action="ignore"), _open_nd2(path) as file:
        if file.is_legacy or file.attributes.compressionType == "lossy":
            raise ResampError(f"{path} is ND2 in JPEG 2000, which is not read: export OME-TIFF")
        if file.components_per_channel not in (1, 3):
            raise NotImplementedError(f"channels of {file.components_per_channel} components")
        data = _PositionArray(path, file, 0)
        axes, shape = instruments.drop_unit_axes(data.axes, data.shape)
        stage = (loop.parameters.points for loop in file.experiment if loop.type == "XYPosLoop")
        names = [point.name or "" for point in next(stage, ())] or [""]
        number = choose_series_index(
            path, [SeriesInfo(n, shape, axes, data.dtype.name) for n in names], options.series
        )
        data = _PositionArray(path, file, number)
        is_stored = np.isin(data.frame_numbers, _stored_frames(path))
        image = _build_raster(
            data, file, is_stored, name=names[number], series=number if len(names) > 1 else None
        )
    loops = data.axes[: data.outer_rank].lower()
    absent = (",".join(map("{}={}".format, loops, index)) for index in np.argwhere(~is_stored))
    instruments.warn_of_missing(path, "frames", absent, int(np.sum(~is_stored)), is_stored.size)
    return image


def _stored_frames(path: str) -> list[int]:
    """List the numbers of the frames that the file holds.

    They are in the table of chunks, to which the file's last 8 bytes point.
    """
    with open(path, "rb") as file:
        file.seek(-8, os.SEEK_END)
        file.seek(int.from_bytes(file.read(), "little"))
        return list(map(int, re.findall(rb"ImageDataSeq\|(\d+)!", file.read())))


def _build_raster(data: _PositionArray, file: Any, is_stored: Array, **fields: Any) -> Raster:
    """Make a raster with the file's spacing, stage position, channels and times."""
    channels = file.metadata.channels
    volume = channels[0].volume
    calibrations = zip(
        volume.axesCalibration, volume.axesCalibrated, volume.axesInterpretation, strict=True
    )
    steps = [step * (is_known and kind == "distance") for step, is_known, kind in calibrations]
    fields["channel_names"] = [each.channel.name for each in channels]
    if data.shape[-1] == 3:
        fields["color"] = "rgb"
    else:
        fields["channel_colors"] = [each.channel.color[:3] for each in channels]
    if "T" in data.axes:
        firsts = data.frame_numbers[
            *(slice(None) if a == "T" else 0 for a in data.axes[: data.outer_rank])
        ]
        fields |= instruments.time_metadata(
            _frame_times(file, firsts[firsts < file.attributes.sequenceCount])
        )
    stack = next((loop.parameters for loop in file.experiment if loop.type == "ZStackLoop"), None)
    if stack is not None and not stack.bottomToTop:
        steps[2] = -steps[2]
    # The stage position is that of the picture's centre, in the stack's home plane.
    centre = (data.shape[-2] - 1) / 2, (data.shape[-3] - 1) / 2, stack.homeIndex if stack else 0
    stage = _stage_position(file, data.frame_numbers[is_stored])
    origin = (0, 0, 0) if stage is None else (stage - np.multiply(steps, centre)).tolist()
    spacing = dict(zip("XYZ", steps, strict=True))
    return squeeze_axes(instruments.build_raster(data, data.axes, spacing, origin, **fields))


def _stage_position(file: Any, frames: Array) -> Array | None:
    """Return the stage position of the first of these frames, in µm, or None if it is unknown."""
    try:
        position = file.frame_metadata(int(frames[0])).channels[0].position.stagePositionUm
    except IndexError:  # Not every file has the table.
        return None
    found = np.array([position.x, position.y, position.z], float)
    return found if found.any() else None


def _frame_times(file: Any, frames: Array) -> list[float]:
    """Return these frames' times in seconds, or an empty list if they are unknown."""
    try:
        return [file.frame_metadata(int(k)).channels[0].time.relativeTimeMs / 1000 for k in frames]
    except IndexError:  # Not every file has the table.
        return []


def _recognises(path: str, head: bytes) -> bool:
    return head.startswith(_MAGIC) or (
        head.startswith(_OLD_MAGIC) and path.lower().endswith(".nd2")
    )


FORMAT = Format("Nikon ND2", _recognises, open_image, has_series=True)
