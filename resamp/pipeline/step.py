"""What a step offers the pipeline.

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
    """A frozen dataclass. Steps are compared by identity, so that they are quick to look up."""

    # Whether ``resolve`` reads the image's values, since they decide the result's shape.
    reads_values: ClassVar[bool] = False

    def for_labels(self) -> Step | None:
        """The step that takes an image's labels to the same grid; None if this moves nothing."""
        return self

    def for_geometry(self) -> Step | None:
        """The same for a pipeline that is only asked where its pixels lie."""
        return self.for_labels()

    def with_dtype(self, dtype: DType) -> Step:
        """The same step, but giving this type, if it is the one that rounds the result."""
        return self

    def needs_image(self, pixels: PixelFormat) -> bool:
        """Whether it must see the geometry or the metadata before it can be planned."""
        return False

    def resolve(self, image: Raster) -> Sequence[Step]:
        """If it needs the image: the steps that do its work on this one."""
        raise NotImplementedError


@dataclass(slots=True, eq=False)
class Stage:
    """A step as it was planned for one image."""

    step: PixelStep | ImageStep
    # Its lazy result.
    pixels: PixelFormat
    data: Data
    # What the step keeps of its binding and its plan, to describe or to export the result.
    details: Any = None
    # What is done beyond the step's own operation, such as "linear light".
    notes: tuple[str, ...] = ()
    # Whether the result is only an outline until a pass has been made over the input's values.
    is_pending: bool = False


class ImageStep(Step):
    """A step that is a function of the whole image, such as one that only changes its geometry."""

    @abstractmethod
    def apply(self, image: Raster, threads: int | None) -> Raster:
        """The lazy result."""

    def applies_to(self, pixels: PixelFormat) -> bool:
        return True

    def notes(self, source: PixelFormat) -> tuple[str, ...]:
        """The notes of its stage."""
        return ()

    def attributes(self) -> dict[str, Any]:
        """What ``--json`` and ``--dry-run`` say of it."""
        return {}


class PixelStep(Step):
    """A step that is planned from a pixel format and a shape alone."""

    # The ONNX operator at its heart, if it has one.
    operator: ClassVar[str | None] = None
    # Whether what ``measure`` finds are statistics. They are shared by the images of a plate, and
    # the input is worth holding, since it is read again.
    finds_statistics: ClassVar[bool] = False

    @abstractmethod
    def plan(self, pixels: PixelFormat, data: Data, threads: int | None) -> Stage | None:
        """None if it has nothing to do. It reads no values."""

    @abstractmethod
    def describe(self, stage: Stage, image: Raster) -> Raster:
        """The stage's result with its geometry and metadata, given its input's."""

    def attributes(self, stage: Stage) -> dict[str, Any]:
        """What ``--json`` and ``--dry-run`` say of it."""
        return {}

    def grid_change(self, stage: Stage) -> GridChange | None:
        """How the result's grid lies on the input's, if the step moves any pixel."""
        return None

    def mode_of(self, stage: Stage) -> str | None:
        """Its filter, if it resamples."""
        return None

    def measure(self, inputs: Sequence[tuple[PixelFormat, Data]], threads: int | None) -> PixelStep:
        """For a pending stage: the step with what it needs to know of these inputs' values."""
        raise NotImplementedError


class Operation(NamedTuple):
    """The steps of one command, or of one call of a method."""

    steps: tuple[Step, ...]
    # What they read beside the image.
    files: tuple[str, ...] = ()
    # The no-data value that the caller named, if any.
    nodata: float | str | None = None

    def for_labels(self) -> Operation:
        """What takes an image's labels to the same grid."""
        steps = (step.for_labels() for step in self.steps)
        return Operation(tuple(filter(None, steps)), self.files)

    def with_dtype(self, dtype: DType) -> Operation:
        """The same steps, with their one rounding made to this type."""
        return self._replace(steps=tuple(step.with_dtype(dtype) for step in self.steps))
