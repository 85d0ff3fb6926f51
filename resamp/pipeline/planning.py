"""``Pipeline``: the steps of one call, planned for one image.

Some steps need a pass over the values, such as for percentiles. That pass is called measuring, and
it waits until the values are wanted. Until then the result is an outline: its shape, dtype and
geometry are right, but its values are not.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from resamp.core.arrays import Data
from resamp.core.errors import suppress_warnings
from resamp.core.grid_changes import GridChain, GridChange, Lengths, spatial_lengths
from resamp.core.plan import PlannedArray
from resamp.core.raster import Raster
from resamp.pipeline.pixels import PixelFormat, pixel_format
from resamp.pipeline.step import ImageStep, PixelStep, Stage, Step
from resamp.pipeline.summaries import load_if_small


class AppliedStage(NamedTuple):
    """A stage, with its input image and its result."""

    stage: Stage
    source: Raster
    result: Raster


class Pipeline:
    """A list of steps, planned for a source image. Constructing one checks the steps.

    That reads no values, unless they decide the result's shape, as in a crop to the foreground.
    """

    def __init__(
        self, steps: Sequence[Step], source: Raster, threads: int | None, is_outline: bool = False
    ) -> None:
        """Plan the steps. ``is_outline`` says that the source itself is still to be measured."""
        # A step that reads values is replaced below by steps that do the same without reading.
        self.steps, self.threads = steps, threads
        self.stages: list[Stage] = []
        # The source, followed by the results of as many stages as have been described so far.
        self._images = [source]
        self._source_pixels = pixels = pixel_format(source)
        self.source_is_outline = self.is_outline = is_outline
        data, waiting = source.data, [*reversed(steps)]
        while waiting:
            step = waiting.pop()
            if step.needs_image(pixels):
                resolved = step.resolve(self.outline())
                waiting += reversed(resolved)
                if step.reads_values:
                    self.steps = _replace_step(self.steps, step, resolved)
            elif stage := self._plan(step, pixels, data):
                self.stages.append(stage)
                pixels, data = stage.pixels, stage.data
                self.is_outline |= stage.is_pending
        self.pixels, self.data = pixels, data

    def _plan(self, step: Step, pixels: PixelFormat, data: Data) -> Stage | None:
        """Plan one step on the result so far. Return None if it has nothing to do."""
        if isinstance(step, PixelStep):
            return step.plan(pixels, data, self.threads)
        assert isinstance(step, ImageStep)
        if not step.applies_to(pixels):
            return None
        result = step.apply(self.outline(), self.threads)
        self._images = [*self._images, result]
        return Stage(step, pixel_format(result), result.data, notes=step.notes(pixels))

    @property
    def source(self) -> Raster:
        return self._images[0]

    def outline(self) -> Raster:
        """Return the result with its geometry and metadata, without a pass over any values.

        While ``is_outline`` is true, its shape, dtype and geometry are right, but its values are
        not.
        """
        images = self._images
        for stage in self.stages[len(images) - 1 :]:
            if isinstance(stage.step, PixelStep):
                images = [*images, stage.step.describe(stage, images[-1])]
            else:
                images = [*images, stage.step.apply(images[-1], self.threads)]
        self._images = images
        return images[-1]

    def grid_chain(self) -> GridChain:
        """Return the grids that the pixels pass through, and the maps between them."""
        axes, shape = self._source_pixels.axes, self.source.data.shape
        grids: list[Lengths] = []
        changes: list[GridChange] = []
        for stage in self.stages:
            change = stage.step.grid_change(stage) if isinstance(stage.step, PixelStep) else None
            if change and not changes:  # Earlier steps may have renamed the axes.
                grids.append(spatial_lengths(axes, shape))
            axes, shape = stage.pixels.axes, stage.data.shape
            if change:
                changes.append(change)
                grids.append(spatial_lengths(axes, shape))
        if not changes:
            grids.append(spatial_lengths(self._source_pixels.axes, self.source.data.shape))
        return GridChain(tuple(grids), tuple(changes))

    def applied_stages(self) -> Iterator[AppliedStage]:
        self.outline()
        return map(AppliedStage, self.stages, self._images, self._images[1:])

    def measure(self, source: Raster) -> None:
        """Make the passes over the values that the stages need.

        ``source`` is the final source, which replaces one that was only an outline.
        """
        measure_together([self], [source])

    def _input_of(self, number: int) -> tuple[PixelFormat, Data]:
        if number:
            return self.stages[number - 1].pixels, self.stages[number - 1].data
        return self._source_pixels, self.source.data

    def _pending_numbers(self) -> list[int]:
        return [number for number, stage in enumerate(self.stages) if stage.is_pending]

    def _replan_stage(self, number: int, step: PixelStep, pixels: PixelFormat, data: Data) -> None:
        """Plan a stage again with what was measured.

        Its lazy array is changed in place, since later stages already refer to it.
        """
        stage = self.stages[number]
        with suppress_warnings():
            final = step.plan(pixels, data, self.threads)
        assert (
            final and isinstance(final.data, PlannedArray) and isinstance(stage.data, PlannedArray)
        )
        stage.data.source, stage.data.plan = final.data.source, final.data.plan
        stage.step, stage.details, stage.is_pending = step, final.details, False


def _replace_step(steps: Sequence[Step], old: Step, new: Sequence[Step]) -> list[Step]:
    result: list[Step] = []
    for step in steps:
        result += new if step is old else [step]
    return result


def measure_together(pipelines: Sequence[Pipeline], sources: Sequence[Raster]) -> None:
    """Measure pipelines that have the same steps, with statistics taken over all their images."""
    for numbers in zip(*(each._pending_numbers() for each in pipelines), strict=True):
        members = list(zip(pipelines, numbers, strict=True))
        first = pipelines[0].stages[numbers[0]].step
        assert isinstance(first, PixelStep)
        if first.finds_statistics:
            _measure_stage(members)
        else:
            for member in members:
                _measure_stage([member])
    for pipeline, source in zip(pipelines, sources, strict=True):
        if pipeline.is_outline:
            pipeline._images = [source if pipeline.source_is_outline else pipeline.source]
            pipeline.is_outline = pipeline.source_is_outline = False


def _measure_stage(members: Sequence[tuple[Pipeline, int]]) -> None:
    """Measure one stage jointly over these (pipeline, stage number) pairs, and replan each."""
    pipeline, number = members[0]
    step = pipeline.stages[number].step
    assert isinstance(step, PixelStep)
    inputs = [each._input_of(its_number) for each, its_number in members]
    if step.finds_statistics and len(inputs) == 1:
        inputs = [(pixels, load_if_small(data)) for pixels, data in inputs]
    measured = step.measure(inputs, pipeline.threads)
    for (each, its_number), (pixels, data) in zip(members, inputs, strict=True):
        each._replan_stage(its_number, measured, pixels, data)


def apply_steps(steps: Sequence[Step], image: Raster, threads: int | None = None) -> Raster:
    """Plan and measure these steps on an image, and return the lazy result."""
    pipeline = Pipeline(steps, image, threads)
    pipeline.measure(image)
    return pipeline.outline()
