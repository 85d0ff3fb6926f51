"""The view step. It is planned from the headers, and draws its picture when that is first read."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from resamp.core import settings
from resamp.core.arrays import Array, Data, LazyArray
from resamp.core.errors import ResampError
from resamp.core.forks import ProcessLock
from resamp.core.grid_changes import GridChange
from resamp.core.plan import path_of
from resamp.core.raster import Raster
from resamp.core.regions import Region
from resamp.formats.files.sources import explain_secondary_input, is_path, name_of, snapshot_raster
from resamp.options.viewing import ViewOptions
from resamp.pipeline.pixels import PixelFormat, pixel_format
from resamp.pipeline.step import Operation, PixelStep, Stage, Step
from resamp.steps.label_maps import with_label_guess
from resamp.viewing.drawing import draw
from resamp.viewing.scene import Scene, plan_scene


def assemble_view(options: ViewOptions) -> Operation:
    """Check the options, and open the headers of the further images."""
    if options.project and set(dict(options.at or ())) & set("XYZ"):
        raise ResampError("`project` shows no one plane: drop x, y and z from `at`")
    given = options.against, options.overlay
    against, overlay = (None if each is None else _open_further(each) for each in given)
    files = [os.fspath(each) for each in given if is_path(each)]
    files += [path_of(each.data) for each in (against, overlay) if each]
    return Operation((View(options, against, overlay),), tuple(filter(None, files)))


def _open_further(source: Any) -> Raster:
    with explain_secondary_input(source):
        image = snapshot_raster(source)
    return with_label_guess(image, os.path.abspath(name_of(source))) if is_path(source) else image


@dataclass(frozen=True, eq=False)
class View(Step):
    """A view with its further images, before the main image is known."""

    options: ViewOptions
    against: Raster | None
    overlay: Raster | None

    # Any statistics of earlier steps must be known, since they decide the display windows.
    reads_values = True

    def needs_image(self, pixels: PixelFormat) -> bool:
        return True

    def resolve(self, image: Raster) -> Sequence[Step]:
        return [ShowScene(plan_scene(image, self.options, self.against, self.overlay))]


@dataclass(frozen=True, eq=False)
class ShowScene(PixelStep):
    """The view of one image. Its stage's details are the picture, with its metadata."""

    scene: Scene

    def plan(self, pixels: PixelFormat, data: Data, threads: int | None) -> Stage:
        result = Raster(
            _Picture(self.scene, threads), "YXS", None, {"color": "rgb", "has_white": True}
        )
        if (source := self.scene.main.image.metadata).color == "rgb" and source.icc:
            result.metadata["icc"] = source.icc
        return Stage(self, pixel_format(result), result.data, result, ("drawing a view",))

    def describe(self, stage: Stage, image: Raster) -> Raster:
        return stage.details

    def attributes(self, stage: Stage) -> dict[str, Any]:
        position = {axis.lower(): index for axis, index in self.scene.position.items()}
        return {"at": position, "project": self.scene.projection}

    def grid_change(self, stage: Stage) -> GridChange:
        raise ResampError("a view's panels have no one mapping: take that of the image before it")


class _Picture(LazyArray):
    """The pixels of a view, which are drawn once, in full."""

    is_decoded_whole = True
    is_portable = False

    def __init__(self, scene: Scene, threads: int | None) -> None:
        self.scene, self.threads = scene, threads
        self.shape, self.dtype = (scene.layout.height, scene.layout.width, 3), np.dtype(np.uint8)
        self._pixels: Array | None = None
        self._lock = ProcessLock()

    def stamp(self) -> bytes:
        """A view is quick to draw again, so no job on it resumes."""
        return os.urandom(16)

    def read(self, region: Region) -> Array:
        with self._lock:
            if self._pixels is None:
                # Its caller has budgeted for the picture alone, not for the reads that make it.
                with settings.override(memory_granted=False):
                    self._pixels = draw(self.scene, self.threads)
                self._pixels.flags.writeable = False
        return self._pixels[region]
