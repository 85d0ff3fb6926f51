"""The interface between a step, such as a crop or a resize, and the pipeline that plans it.

Each decision is made as early as it can be. A step is made from the options, once for a call or a
recipe. It is bound to a pixel format once for each kind of image, which chooses its kernels; the
functions that do so are memoised in ``core.bindings``. It is planned for each image, which only
works out lengths and offsets. The result's geometry and metadata wait until they are asked for.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from resamp.core.arrays import Data
from resamp.core.dtypes import DType
from resamp.core.grid_changes import GridChange
from resamp.core.raster import Raster
from resamp.pipeline.pixels import PixelFormat


class Step:
    """The base class of steps, each of which is one operation on an image.

    A subclass is a frozen dataclass. Steps are compared by identity, so that they are quick to look
    up in a cache.
    """

    # Whether ``resolve`` reads the image's values, since they decide the result's shape.
    reads_values: ClassVar[bool] = False

    def for_labels(self) -> Step | None:
        """Return the step that takes a label map to the same grid; None if this moves no pixel."""
        return self

    def for_geometry(self) -> Step | None:
        """Return the step to use when only the result's grid is wanted, or None to skip it."""
        return self.for_labels()

    def with_dtype(self, dtype: DType) -> Step:
        """Return this step with another output dtype, if it is the one that rounds the result."""
        return self

    def needs_image(self, pixels: PixelFormat) -> bool:
        """Whether it must see the geometry or the metadata before it can be planned."""
        return False

    def resolve(self, image: Raster) -> Sequence[Step]:
        """Return the steps that do this one's work on this image. Called if ``needs_image``."""
        raise NotImplementedError


@dataclass(slots=True, eq=False)
class Stage:
    """A step as it was planned for one image."""

    step: PixelStep | ImageStep
    # The format and the lazy values of its result.
    pixels: PixelFormat
    data: Data
    # What the step keeps of its binding and its plan, to describe or to export the result.
    details: Any = None
    # What is done beyond the step's own operation, such as "linear light".
    notes: tuple[str, ...] = ()
    # Whether the result's values are wrong until ``measure`` has made a pass over the input's.
    is_pending: bool = False


class ImageStep(Step):
    """A step that is a function of the whole image, such as one that only changes its geometry."""

    @abstractmethod
    def apply(self, image: Raster, threads: int | None) -> Raster:
        """Return the resulting image, whose values are lazy."""

    def applies_to(self, pixels: PixelFormat) -> bool:
        """Whether the step has anything to do for an image of this format."""
        return True

    def notes(self, source: PixelFormat) -> tuple[str, ...]:
        """Return what is done beyond the step's own operation, for ``Stage.notes``."""
        return ()

    def attributes(self) -> dict[str, Any]:
        """Return the step's settings, as ``--json`` and ``--dry-run`` report them."""
        return {}


class PixelStep(Step):
    """A step that is planned from a pixel format and a shape alone."""

    # The ONNX operator that does its main work, if there is one.
    operator: ClassVar[str | None] = None
    # Whether ``measure`` finds statistics. If so, the images of a plate share them, and the input
    # is worth keeping in memory, since it is read again.
    finds_statistics: ClassVar[bool] = False

    @abstractmethod
    def plan(self, pixels: PixelFormat, data: Data, threads: int | None) -> Stage | None:
        """Plan the step without reading any values. Return None if it has nothing to do."""

    @abstractmethod
    def describe(self, stage: Stage, image: Raster) -> Raster:
        """Return the stage's result with its geometry and metadata, given its input image."""

    def attributes(self, stage: Stage) -> dict[str, Any]:
        """Return the step's settings, as ``--json`` and ``--dry-run`` report them."""
        return {}

    def grid_change(self, stage: Stage) -> GridChange | None:
        """Return the map from the result's grid to the input's; None if no pixel moves."""
        return None

    def mode_of(self, stage: Stage) -> str | None:
        """Return the name of the stage's filter, or None if it does not resample."""
        return None

    def measure(self, inputs: Sequence[tuple[PixelFormat, Data]], threads: int | None) -> PixelStep:
        """Read these inputs' values for a pending stage. Return the step with what was found."""
        raise NotImplementedError


class Operation(NamedTuple):
    """The steps of one command, or of one call of a method."""

    steps: tuple[Step, ...]
    # The files that the steps read beside the image, such as a reference.
    files: tuple[str, ...] = ()
    # The no-data value that the caller named, if any.
    nodata: float | str | None = None

    def for_labels(self) -> Operation:
        """Return the operation that takes a label map of the image to the same grid."""
        steps = (step.for_labels() for step in self.steps)
        return Operation(tuple(filter(None, steps)), self.files)

    def with_dtype(self, dtype: DType) -> Operation:
        """Return the same steps, with the one that rounds the result giving this dtype."""
        return self._replace(steps=tuple(step.with_dtype(dtype) for step in self.steps))
