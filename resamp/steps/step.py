"""An image's history: each step is an operation, applied to a file or to the step before it."""

from __future__ import annotations

import copy

from resamp.core.dtypes import DType
from resamp.core.errors import edited_warnings
from resamp.core.raster import Raster
from resamp.steps.job import Job, Operation


class Step:
    """It is checked at once, as a sketch. What needs a pass over values waits until it is used."""

    def __init__(self, operation: Operation, before: Step | Raster, threads: int | None) -> None:
        self.operation, self.before, self.threads = operation, before, threads
        self._warnings: set[str] = set()
        self._job: Job | None = None
        source = before.sketch.result if isinstance(before, Step) else before
        self.sketch: Job = self._apply(source, sketch=True)
        if not operation.reads_values and (isinstance(before, Raster) or before._job):
            self._job = self.sketch

    @property
    def job(self) -> Job:
        if self._job is None:
            source = self.before.job.result if isinstance(self.before, Step) else self.before
            self._job = self.sketch = self._apply(source, sketch=False)
        return self._job

    @property
    def history(self) -> list[Step]:
        return [*self.before.history, self] if isinstance(self.before, Step) else [self]

    def giving(self, dtype: DType) -> Step:
        """The same step, with its one rounding made to another type."""
        operation = copy.copy(self.operation)
        operation.dtype = dtype
        with edited_warnings(self._once):
            step = Step(operation, self.before, self.threads)
        step._warnings = self._warnings
        if self._job:  # its caller may have edited the metadata
            result = self._job.result._rescaled(step.job.result.data)
            if (missing := step.job.result.metadata.nodata) is not None:
                result = result._noting(nodata=missing)
            step._job = step.job._replace(result=result)
        return step

    def _apply(self, source: Raster, sketch: bool) -> Job:
        with edited_warnings(self._once):
            return self.operation(source, self.threads, sketch)

    def _once(self, message: str) -> str:
        is_new = message not in self._warnings
        self._warnings.add(message)
        return message if is_new else ""
