"""Many files in one process, a file to a thread."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

import click

from resamp import formats
from resamp.core.errors import ResampError
from resamp.operations.job import Job
from resamp.runtime.threads import default_threads, for_each
from resamp.streaming import machine
from resamp_cli import console
from resamp_cli.pipeline import MakeJob, Pipeline, thread_limit
from resamp_cli.report import Report


class _Stopped(BaseException):
    """Unwinds a thread's file, and so removes what it has written, after Ctrl-C."""


def run_batch(
    pipeline: Pipeline, label: str, prepare: Callable[[], MakeJob], also_read: Sequence[str]
) -> None:
    folder = pipeline.out_dir or "."
    if pipeline.emit_onnx is not None:
        raise ResampError("--emit-onnx writes one model, for one input: it excludes --out-dir")
    if pipeline.skip_existing and pipeline.force:
        raise ResampError("--skip-existing and --force conflict: give one of them")
    outputs = output_paths(pipeline.paths, folder, pipeline.suffix)
    skipped = {s for s, out in outputs.items() if pipeline.skip_existing and os.path.exists(out)}
    sources = [source for source in outputs if source not in skipped]

    threads = pipeline.threads or default_threads()
    # A budget or a cluster serves one file at a time.
    is_serial = pipeline.delivery.max_memory or pipeline.delivery.scheduler
    # One more file than CPUs fills the waits for the disk.
    most = threads + 1 if pipeline.threads is None and threads > 1 else threads
    workers = 1 if is_serial else max(1, min(most, len(sources)))
    threads = max(1, threads // workers)
    room, one_large_file = machine.available() // (2 * workers), threading.Lock()
    results: dict[str, Any] = {}
    failures: dict[str, str] = {}
    stopping = threading.Event()

    def heed_stop(done: int = 0, total: int = 0) -> None:
        if stopping.is_set():
            raise _Stopped

    def admitted(turn: contextlib.ExitStack, job: Job) -> None:
        """Pictures are held whole, so those too large to be held side by side take turns."""
        if 3 * (job.source.data.nbytes + job.result.data.nbytes) > room:
            turn.enter_context(one_large_file)
            heed_stop()

    def process(source: str) -> None:
        heed_stop()
        out = outputs[source]
        try:
            with console.about(source), contextlib.ExitStack() as turn:
                admit = functools.partial(admitted, turn)
                facts = pipeline.carry_out(make, source, out, also_read, threads, admit)
        except Exception as error:
            failures[source] = console.named(source, console.explain(error))
        else:
            # The report holds the job, and so the pixels: keep only its words.
            results[source] = _words(facts, pipeline)
        report(len(results) + len(failures), len(sources))

    with (
        console.progress(f"{label} {len(sources)} files") as report,
        pipeline.delivery.limits(os.path.join(folder, "."), heed_stop),
        thread_limit(threads),
    ):
        make = prepare()
        new_folders = _make_folder(folder)
        try:
            _wait_for(lambda: for_each(process, sources, workers), stopping)
        finally:
            for made in new_folders:
                with contextlib.suppress(OSError):  # it stays unless it is empty
                    os.rmdir(made)
    _summarise(pipeline, outputs, results, failures, skipped)


def _wait_for(work: Callable[[], None], stopping: threading.Event) -> None:
    """Keep the work off the main thread: Ctrl-C there could leave a lock held that others need."""
    finished = threading.Event()
    failures: list[BaseException] = []

    def run() -> None:
        try:
            work()
        except BaseException as failure:
            failures.append(failure)
        finally:
            finished.set()

    threading.Thread(target=run, daemon=True).start()
    try:
        while not finished.wait(0.5):  # on Windows an endless wait is deaf to Ctrl-C
            pass
    finally:
        stopping.set()
        finished.wait()
    if failures:
        raise failures[0]


def output_paths(sources: Sequence[str], folder: str, suffix: str | None) -> dict[str, str]:
    """Where each input goes, once it is known that no two meet and none lands on another."""
    if suffix is not None:
        suffix = "." + suffix.lstrip(".")
        if os.sep in suffix or "/" in suffix:
            raise ResampError(f"--format takes a suffix, such as png or nii.gz, not {suffix[1:]!r}")
        formats.format_for("output" + suffix)
    outputs: dict[str, str] = {}
    taken: dict[str, str] = {}
    for source in dict.fromkeys(sources):
        stem, own = formats.split_suffix(source.rstrip("/" + os.sep))
        if suffix is None and os.path.isdir(source) and not own.lower().endswith(".zarr"):
            own += os.sep  # a folder of slices
        out = outputs[source] = os.path.join(folder, stem + (suffix or own))
        other = taken.setdefault(out if sys.platform == "linux" else out.casefold(), source)
        if other != source:
            raise ResampError(
                f"{other} and {source} would both be written to {out}: "
                "run them apart, with different --out-dir"
            )
    return outputs


def _make_folder(folder: str) -> list[str]:
    """Gives the folders that were made, the deepest first."""
    missing, path = [], os.path.abspath(folder)
    while not os.path.lexists(path):
        missing.append(path)
        path = os.path.dirname(path)
    if not os.path.isdir(path):
        raise ResampError(f"--out-dir {folder}: {path} is a file, not a folder")
    os.makedirs(folder, exist_ok=True)
    return missing


def _words(facts: Report, pipeline: Pipeline) -> Any:
    return facts.as_dict() if pipeline.as_json else facts.line()


def _summarise(
    pipeline: Pipeline,
    outputs: dict[str, str],
    results: dict[str, Any],
    failures: dict[str, str],
    skipped: set[str],
) -> None:
    done = [results[source] for source in outputs if source in results]
    failed = {source: failures[source] for source in outputs if source in failures}
    if pipeline.as_json:
        console.show_json(
            {
                "results": done,
                "skipped": [source for source in outputs if source in skipped],
                "failed": [{"path": path, "error": error} for path, error in failed.items()],
            }
        )
    elif pipeline.dry_run:
        for line in done:
            console.show(line)
    for error in failed.values():
        console.complain(f"error: {error}")
    verb = "would be written" if pipeline.dry_run else "written"
    counts = {"skipped": len(skipped), "failed": len(failed)}
    rest = "".join(f", {count} {what}" for what, count in counts.items() if count)
    console.say(f"{len(done)} of {len(outputs)} files {verb} to {pipeline.out_dir}{rest}")
    if failed:
        raise click.exceptions.Exit(2)
