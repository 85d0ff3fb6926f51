"""Runs a job on each of many files, several at a time."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

from resamp.api.parallel import OnFinished, Work, run_in_processes, run_on_threads
from resamp.api.report import WriteReport
from resamp.core import settings
from resamp.core.errors import ResampError, edit_warnings
from resamp.formats.common.series import cache_headers
from resamp.formats.files import trees
from resamp.formats.files.ledger import Ledger, file_identity, share_ledger
from resamp.formats.files.listing import FileList, find_inputs, read_description, read_file_list
from resamp.formats.files.naming import (
    NameTemplate,
    default_name,
    fill_placeholders,
    has_placeholders,
)
from resamp.formats.files.registry import split_suffix
from resamp.formats.files.sources import is_path
from resamp.formats.io.folders import JOURNAL_NAME, follow_link, is_url
from resamp.runtime.threads import default_threads

# From so many files on, processes repay the time that they take to start.
_LEAST_FILES_FOR_PROCESSES = 24


class TooLargeToShareMemory(Exception):
    """Raised by the work on a file that is too large to be held beside others, so that it is run
    alone.
    """


class BatchResult(NamedTuple):
    """What became of each input of a batch. The lists keep the order of the inputs."""

    results: list[WriteReport]
    skipped: list[str]
    failed: dict[str, Exception]
    # With ``recursive``: the files that are no image, and no part of one.
    passed_over: list[str]


def count_workers(threads: int | None) -> int:
    """Choose how many files are worked on at once.

    Unless the threads are given, it is one more than the CPUs, which fills the waits for the disk.
    """
    cpus = threads or default_threads()
    return cpus + 1 if threads is None and cpus > 1 else cpus


def run_on_each_file(
    work: Callable[[trees.BatchEntry, str, bool], Any],
    sources: Iterable[str | os.PathLike[str]],
    out_dir: str | os.PathLike[str],
    *,
    name: str | None = None,
    files_from: FileList | None = None,
    recursive: bool = False,
    suffix: str | None = None,
    skip_existing: bool = False,
    overwrite: bool = False,
    threads: int | None = None,
    is_serial: bool = False,
    reading: Mapping[str, Any] = {},
    further_inputs: Callable[[trees.BatchEntry], Iterable[str]] = lambda entry: (),
) -> BatchResult:
    """Run ``work`` on each input, and collect the results and the failures.

    ``work`` takes an input, the path of its output, and whether it has the machine to itself.
    ``further_inputs`` gives the other files that it reads for one, which no output may replace.
    """
    if skip_existing and overwrite:
        raise ResampError("`skip_existing` and `overwrite=True` conflict: give one of them")
    if recursive and has_placeholders(out_dir):
        raise ResampError(
            "`recursive` mirrors a tree in one folder: drop the placeholder from `out_dir`"
        )
    template = None if name is None else NameTemplate(name)
    named: Any = [sources] if is_path(sources) else sources
    named = [*named, *(() if files_from is None else read_file_list(files_from))]
    with cache_headers():
        found = find_inputs(named, os.fspath(out_dir), recursive, reading)
        entries = {entry.name: entry for entry in found.images}
        outputs, outcomes = _name_outputs(entries, os.fspath(out_dir), template, suffix)
    _refuse_replacing_inputs(entries, outputs)
    outcomes |= _find_clashes(outputs)
    skipped = {
        source: out
        for source, out in outputs.items()
        if skip_existing and source not in outcomes and _is_finished(out)
    }
    attempted = [source for source in entries if source not in skipped]
    pending = [source for source in attempted if source not in outcomes]
    read = ((entry.path, *further_inputs(entry)) for entry in entries.values())
    ledger = Ledger(path for paths in read for path in paths)
    report = settings.current().progress
    large: list[str] = []

    def attempt(source: str, is_alone: bool) -> Any:
        try:
            with edit_warnings(lambda text: text if source in text else f"{source}: {text}"):
                return work(entries[source], outputs[source], is_alone)
        except Exception as error:
            # Its frames would hold the pixels.
            error.__traceback__ = error.__cause__ = error.__context__ = None
            return error

    def done(source: str, outcome: Any) -> None:
        if isinstance(outcome, TooLargeToShareMemory):
            return large.append(source)
        outcomes[source] = outcome
        if report:
            report(len(outcomes), len(attempted))

    folders = {os.path.dirname(outputs[source].rstrip(os.sep)) for source in pending}
    with share_ledger(ledger), cache_headers(), _create_output_folders(folders):
        if not is_serial:
            paths = {source: outputs[source] for source in pending}
            _run_in_parallel(partial(attempt, is_alone=False), paths, done, threads)
        alone = pending if is_serial else large
        run_on_threads(
            partial(attempt, is_alone=True), alone, done, 1, threads or default_threads()
        )
    failed = {s: outcomes[s] for s in attempted if isinstance(outcomes[s], Exception)}
    results = [outcomes[source] for source in attempted if source not in failed]
    return BatchResult(results, list(skipped), failed, found.passed_over)


def _run_in_parallel(
    work: Work, outputs: Mapping[str, str], done: OnFinished, threads: int | None
) -> None:
    """Work on the files in parallel: in forked processes if there are many, and otherwise on
    threads.
    """
    cpus, sources = threads or default_threads(), list(outputs)
    if (
        cpus > 1
        and len(sources) >= _LEAST_FILES_FOR_PROCESSES
        and _may_use_processes(outputs.values())
    ):
        # The first file loads the modules and the kernels, which the processes then inherit.
        run_on_threads(work, sources[:1], done, 1, cpus)
        # Processes do not see each other's claims. Only outputs of one stem can share a side file.
        groups = defaultdict(list)
        for source in sources[1:]:
            folder, name = os.path.split(outputs[source].rstrip(os.sep))
            groups[folder, split_suffix(name)[0].casefold()].append(source)
        return run_in_processes(work, list(groups.values()), done, min(cpus, len(groups)))
    workers = max(1, min(count_workers(threads), len(sources)))
    run_on_threads(work, sources, done, workers, max(1, cpus // workers))


def _may_use_processes(outputs: Iterable[str]) -> bool:
    """Whether the batch may fork. It may not where a link could lead two outputs' side files to one
    place.
    """
    from resamp.runtime.processes import can_fork

    for folder in {os.path.dirname(out.rstrip(os.sep)) for out in outputs}:
        with os.scandir(folder or ".") as listing:
            if any(entry.is_symlink() for entry in listing):
                return False
    return can_fork()


def _name_outputs(
    entries: Mapping[str, trees.BatchEntry],
    out_dir: str,
    template: NameTemplate | None,
    suffix: str | None,
) -> tuple[dict[str, str], dict[str, Any]]:
    """Work out the path of each input's output, and the error of each input that cannot
    have one.
    """
    outputs, errors = {}, {}
    for source, entry in entries.items():
        try:
            stem = template.name_for(entry, read_description) if template else default_name(entry)
        except ResampError as error:
            errors[source] = error
            continue
        folder = os.path.join(fill_placeholders(out_dir, entry), entry.folder)
        outputs[source] = os.path.join(folder, stem + (suffix or entry.suffix))
    return outputs, errors


def _is_finished(out: str) -> bool:
    """Whether an output is complete. A store keeps its journal if its job was killed while tidying
    up.
    """
    return os.path.exists(out) and not os.path.exists(os.path.join(out, JOURNAL_NAME))


def _find_clashes(outputs: Mapping[str, str]) -> Iterator[tuple[str, ResampError]]:
    """Yield each input that shares its output with another, together with its error."""
    by_output = defaultdict(list)
    for source, out in outputs.items():
        by_output[file_identity(out)].append(source)
    for sources in by_output.values():
        for source in sources if sources[1:] else ():
            other = sources[source == sources[0]]
            message = (
                f"{source} and {other} would both be written to {outputs[source]}: "
                "tell them apart with `name='{parent}_{stem}'` or the like, or run them apart"
            )
            yield source, ResampError(message)


def _refuse_replacing_inputs(
    entries: Mapping[str, trees.BatchEntry], outputs: Mapping[str, str]
) -> None:
    """Refuse the batch if an output would replace another input, or lie inside one."""
    # A series is only some of its folder's files, so outputs may lie beside them.
    real_folder = cache(os.path.realpath)

    def real_path(path: str) -> str:
        folder, name = os.path.split(follow_link(path))
        return os.path.join(real_folder(folder), name)

    whole = (
        e for e in entries.values() if not (e.read_options.get("is_shallow") or is_url(e.path))
    )
    inputs = {real_path(entry.path): entry.name for entry in whole}

    @cache
    def inputs_around(folder: str) -> list[str]:
        """Those that are this folder, or a folder above it."""
        own = [inputs[folder]] if folder in inputs and os.path.isdir(folder) else []
        return own + (inputs_around(above) if (above := os.path.dirname(folder)) != folder else [])

    for source, out in outputs.items():
        real = real_path(out)
        if entries[source].is_one_of_several and real in inputs:
            raise ResampError(f"the output {out} would replace all series with one: change `name`")
        for other in (inputs.get(real, source), *inputs_around(os.path.dirname(real))):
            if other != source:
                raise ResampError(
                    f"the output {out} would land on the input {other}: choose another `out_dir`"
                )


@contextlib.contextmanager
def _create_output_folders(folders: Iterable[str]) -> Iterator[None]:
    """Make the folders for a block. Those that are new, and still empty after it, are removed
    again.
    """
    new: list[str] = []
    try:
        for folder in sorted(folders):
            new[:0] = _make_folder(folder or ".")
        yield
    finally:
        for folder in new:
            with contextlib.suppress(OSError):
                os.rmdir(folder)


def _make_folder(folder: str) -> list[str]:
    """Make a folder with its parents, and return those that are new, the deepest first."""
    missing, path = [], os.path.abspath(folder)
    while not os.path.lexists(path):
        missing.append(path)
        path = os.path.dirname(path)
    if not os.path.isdir(path):
        raise ResampError(f"{path} is a file, not a folder: choose another `out_dir`")
    os.makedirs(folder, exist_ok=True)
    return missing
