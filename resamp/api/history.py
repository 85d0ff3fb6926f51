"""What an ``Image`` is made of: its source, and the method calls that lead from there to it."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from resamp.core.arrays import Data
from resamp.core.errors import ResampError, suppress_warnings
from resamp.core.grid_changes import GridChain, spatial_lengths
from resamp.core.plan import path_of
from resamp.core.raster import Raster
from resamp.formats.files.sources import as_raster, snapshot_raster
from resamp.pipeline.planning import Pipeline, measure_together
from resamp.pipeline.step import Operation
from resamp.steps.label_maps import with_label_guess

# A file's size and the time of its last change; None for a folder, or for a file that is gone.
Stamp = tuple[int, int] | None


class PlannedCall(NamedTuple):
    """One call of a method such as ``resize``: its steps, and those steps planned for this
    image.
    """

    operation: Operation
    pipeline: Pipeline


class History(NamedTuple):
    """An image's source, the calls made on it so far, and the files that they read."""

    # As it was opened or given. Its data may be another library's array.
    source: Raster
    calls: tuple[PlannedCall, ...] = ()
    # The name that it was opened by, and the absolute path of that file.
    name: str | None = None
    path: str | None = None
    # The files that are read lazily, as they were when they were opened.
    inputs: Mapping[str, Stamp] = {}
    # For a palette picture that was loaded: its colours, which still know their codes.
    colours: Data | None = None

    def with_call(self, operation: Operation, threads: int | None) -> History:
        """Return this history with one more call, which is checked and planned now."""
        if self.calls:
            if any(step.reads_values for step in operation.steps):
                self.measure()
            last = self.calls[-1].pipeline
            source, is_outline = as_raster(last.outline()), last.is_outline
        else:
            source, is_outline = snapshot_raster(self.with_label_guess()), False
        call = PlannedCall(operation, Pipeline(operation.steps, source, threads, is_outline))
        files = [
            each for each in (path_of(source.data), *operation.files) if each not in self.inputs
        ]
        inputs = stamp_files(files) | dict(self.inputs) if any(files) else self.inputs
        return History(self.source, (*self.calls, call), self.name, self.path, inputs)

    def replay(self, source: Raster, calls: Iterable[PlannedCall] | None = None) -> History:
        """Apply the same calls, or the given ones, to another source image."""
        history = History(source)
        for operation, pipeline in self.calls if calls is None else calls:
            history = history.with_call(operation, pipeline.threads)
        return history

    def with_dtype(self, dtype: np.dtype[np.generic]) -> History:
        """Plan the last call again, so that it rounds its result to another type."""
        operation, old = self.calls[-1]
        operation = operation.with_dtype(dtype)
        with suppress_warnings():
            new = Pipeline(operation.steps, old.source, old.threads, old.source_is_outline)
        if not old.is_outline:  # Its caller may have edited the metadata.
            new.measure(old.source)
            result = new.outline()
            missing = result.metadata.nodata
            result.metadata = old.outline().with_real_values(result.data).metadata
            if missing is not None:
                result.metadata["nodata"] = missing
        return self._replace(calls=(*self.calls[:-1], PlannedCall(operation, new)))

    @property
    def data(self) -> Data:
        """The lazy result. Until it is measured, only its shape and its type are valid."""
        return self.calls[-1].pipeline.data if self.calls else self.source.data

    @property
    def axes(self) -> str:
        return self.calls[-1].pipeline.pixels.axes if self.calls else self.source.axes

    @property
    def start(self) -> Raster:
        """The source as the first call took it, with any guess that it is a label map."""
        return self.calls[0].pipeline.source if self.calls else self.with_codes()

    def outline(self) -> Raster:
        """Describe the result without a pass over any values, so any statistics are still
        missing.
        """
        return self.calls[-1].pipeline.outline() if self.calls else self.with_codes()

    def result(self) -> Raster:
        """Return the finished lazy result, after any passes over the values that it needs."""
        self.measure()
        return self.outline()

    def measure(self) -> None:
        """Make the passes over the values that the steps need, such as for percentiles."""
        if self.calls and self.calls[-1].pipeline.is_outline:
            measure_all([self])

    def grid_chain(self) -> GridChain:
        """List the grids that the pixels pass through in all the calls."""
        chain = GridChain((spatial_lengths(self.source.axes, self.source.shape),))
        for call in self.calls:
            chain = chain.followed_by(call.pipeline.grid_chain())
        return chain

    def with_codes(self) -> Raster:
        """Return the source. A palette picture keeps its link to its indices, unless its colours
        were edited.
        """
        image = as_raster(self.source)
        if self.colours is not None and np.array_equal(self.colours, image.data):
            image.data = self.colours
        return image

    def with_label_guess(self) -> Raster:
        """Return the source, marked as a label map if it is named like one and looks like one."""
        # The images of a plate are judged each on its own, when they are written.
        image = self.with_codes()
        return image if "several_images" in image.metadata else with_label_guess(image, self.path)

    def refuse_changed_inputs(self) -> None:
        """Refuse to go on if a file that is read lazily has changed since it was opened."""
        for path, then in self.inputs.items():
            if then != _stamp_of(_try_stat(path)):
                raise ResampError(f"{path} has changed or gone since it was opened: open it again")


def measure_all(histories: Sequence[History]) -> None:
    """Find the statistics for images that took the same calls, from all their values together."""
    before: Sequence[Pipeline] = ()
    for calls in zip(*(history.calls for history in histories), strict=True):
        pipelines = [call.pipeline for call in calls]
        sources = [as_raster(each.outline()) for each in before] or [p.source for p in pipelines]
        measure_together(pipelines, sources)
        before = pipelines


def _try_stat(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except (OSError, ValueError):
        return None


def _stamp_of(status: os.stat_result | None) -> Stamp:
    is_file = status and stat.S_ISREG(status.st_mode)
    return (status.st_size, status.st_mtime_ns) if status and is_file else None


def stamp_files(paths: Iterable[str]) -> dict[str, Stamp]:
    """Record the size and the time of each path that exists, by its absolute path."""
    return {os.path.abspath(path): _stamp_of(found) for path in paths if (found := _try_stat(path))}
