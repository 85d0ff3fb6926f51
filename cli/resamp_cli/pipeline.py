"""What resize, gridsample and clip share: their files, and how a job is carried out."""

from __future__ import annotations

import copy
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import click

from resamp.core.errors import ResampError, warn
from resamp_cli import console, delivery, options

if TYPE_CHECKING:
    from resamp.core.raster import Raster
    from resamp.operations.job import Job
    from resamp_cli.report import Report


class MakeJob(Protocol):
    dtype: Any

    def __call__(self, image: Raster, threads: int | None, /) -> Job: ...


class Pipeline(NamedTuple):
    paths: tuple[str, ...]
    out_dir: str | None
    suffix: str | None
    skip_existing: bool
    reading: dict[str, Any]
    writing: dict[str, Any]
    emit_onnx: str | None
    delivery: delivery.Delivery
    threads: int | None
    force: bool
    dry_run: bool
    as_json: bool

    def run(
        self, label: str, prepare: Callable[[], MakeJob], also_read: Sequence[str] = ()
    ) -> None:
        """``prepare`` checks the flags and reads ``also_read``, once for all files."""
        if self.out_dir is not None:
            from resamp_cli.batch import run_batch

            return run_batch(self, label, prepare, also_read)
        source, out = self._in_and_out()
        with (
            console.progress(label) as report,
            self.delivery.limits(out, report),
            thread_limit(self.threads),
        ):
            facts = self.carry_out(prepare(), source, out, also_read, self.threads)
        if self.as_json:
            console.show_json(facts.as_dict())
        elif self.dry_run:
            facts.show()
        else:
            console.say(facts.line())

    def carry_out(
        self,
        make: MakeJob,
        source: str,
        out: str,
        also_read: Sequence[str],
        threads: int | None,
        admit: Callable[[Job], None] = lambda job: None,
    ) -> Report:
        """``admit`` may hold the job back until there is room for it."""
        from resamp import formats
        from resamp_cli.report import Report

        # A dry run harms nothing, so it may describe a job whose output is there already.
        force = self.force or self.dry_run
        self.delivery.check(out, [source, *also_read], force)
        image = formats.open_image(source, **self.reading)
        job = make(image, threads)
        admit(job)
        writing = {**self.writing, "threads": threads}
        stored = formats.check_output(out, job.result, **writing)
        if stored.scaling != job.result.scaling:
            # OUT gets real values as floats, which must not be rounded to the stored type first.
            make = copy.copy(make)
            make.dtype = dtype = stored.data.dtype
            job = make(image, threads)
            warn(f"the output has no scl_slope, so the real values are stored, as {dtype}")
        model = self._model(job, [source, out, *also_read], force)
        if self.dry_run:
            return Report(job, source, out, stored, self.delivery.describe(job.result, out))
        mode = getattr(getattr(job.operation, "spec", None), "mode", "linear")
        if job.result.metadata.get("labels") and mode != "nearest":
            mode = "label"
        if model is None:
            self.delivery.deliver(job.result, out, mode, force, **writing)
        else:
            from resamp.formats.common.atomic import atomic_file

            # The model appears only if the image does.
            with atomic_file(str(self.emit_onnx)) as file:
                file.write(model)
                file.flush()
                self.delivery.deliver(job.result, out, mode, force, **writing)
        return Report(job, source, out, stored, {})

    def _model(self, job: Job, others: Sequence[str], force: bool) -> bytes | None:
        if self.emit_onnx is None:
            return None
        from resamp.formats.common.atomic import check_target
        from resamp.graph.emit import job_model

        if os.path.realpath(self.emit_onnx) in map(os.path.realpath, others):
            raise ResampError(f"--emit-onnx {self.emit_onnx} is an input or OUT: rename it")
        check_target(self.emit_onnx, force)
        return job_model(job).SerializeToString()

    def _in_and_out(self) -> tuple[str, str]:
        for flag, given in (("--format", self.suffix), ("--skip-existing", self.skip_existing)):
            if given:
                raise ResampError(f"{flag} does not apply to one OUT: it needs --out-dir")
        if len(self.paths) != 2:
            count = "only one file is" if len(self.paths) == 1 else f"{len(self.paths)} files are"
            raise ResampError(f"{count} named: give IN and OUT, or any inputs and --out-dir DIR")
        return self.paths[0], self.paths[1]


@contextmanager
def thread_limit(threads: int | None) -> Iterator[None]:
    """Decoders take no argument for their threads, only the process's default."""
    outer = os.environ.get("RESAMP_THREADS")
    if threads:
        os.environ["RESAMP_THREADS"] = str(threads)
    try:
        yield
    finally:
        os.environ.pop("RESAMP_THREADS", None)
        if outer is not None:
            os.environ["RESAMP_THREADS"] = outer


_OPTIONS = options.together(
    click.argument("paths", nargs=-1, required=True, type=options.PATH, metavar="IN OUT"),
    options.dtype,
    options.reading,
    options.writing,
    click.option(
        "--out-dir",
        type=options.PATH,
        metavar="DIR",
        help="Take every file named as an input, and write each result here under the same name.",
    ),
    click.option(
        "--format", "suffix", metavar="SUFFIX", help="With --out-dir: the outputs' suffix."
    ),
    click.option(
        "--skip-existing", is_flag=True, help="With --out-dir: leave finished outputs alone."
    ),
    click.option(
        "--emit-onnx",
        type=options.PATH,
        metavar="FILE",
        help="Also write the operation as an ONNX model.",
    ),
    delivery.options,
    options.threads,
    options.force,
    options.dry_run,
    options.as_json,
    options.quiet,
)


def pipeline_options(command: Callable[..., Any]) -> Any:
    """Adds the files and the shared flags. All but --dtype reach the command as ``pipeline``."""

    @functools.wraps(command)
    def gathered(**keywords: Any) -> Any:
        pipeline = Pipeline(**{name: keywords.pop(name) for name in Pipeline._fields})
        return command(pipeline=pipeline, **keywords)

    return _OPTIONS(gathered)
