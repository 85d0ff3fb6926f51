"""Running a job on each of many files in one process, a file to a thread."""

import contextlib
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from resamp.api.report import Written
from resamp.core import settings
from resamp.core.errors import ResampError, edited_warnings
from resamp.formats.files import trees
from resamp.formats.files.ledger import Ledger, identity, sharing
from resamp.formats.files.sources import is_path, name_of
from resamp.formats.io.folders import JOURNAL, local_path
from resamp.runtime.threads import default_threads, for_each, start_thread


class _Stopped(BaseException):
    """Unwinds a thread's file, and so removes what it has written, after Ctrl-C."""


class Batch(NamedTuple):
    """Each file is in one of these, in the order given."""

    results: list[Written]
    skipped: list[str]
    failed: dict[str, Exception]
    # With ``recursive``: the files that are no image, and no part of one.
    passed_over: list[str]


def most_workers(threads: int | None) -> int:
    """Unless the threads are given, one more file than CPUs fills the waits for the disk."""
    cpus = threads or default_threads()
    return cpus + 1 if threads is None and cpus > 1 else cpus


def for_files(
    work: Callable[[trees.Entry, str], Any],
    sources: Iterable[str | os.PathLike[str]],
    out_dir: str | os.PathLike[str],
    *,
    recursive: bool = False,
    suffix: str | None = None,
    skip_existing: bool = False,
    overwrite: bool = False,
    threads: int | None = None,
    is_serial: bool = False,
    series: int | str | None = None,
    shared_inputs: Sequence[str] = (),
) -> Batch:
    """Call ``work`` with each input and the path of its output. It gives one of the results."""
    if skip_existing and overwrite:
        raise ResampError("`skip_existing` and `overwrite=True` conflict: give one of them")
    names: Any = [sources] if is_path(sources) else sources
    if not all(map(is_path, names := list(names))):
        raise ResampError("`out_dir` names each output after its input: give files, not a stream")
    found = _find_inputs(list(map(name_of, names)), os.fspath(out_dir), recursive, series)
    entries = {entry.name: entry for entry in found.images}
    outputs = {
        name: os.path.join(out_dir, entry.folder, entry.stem + (suffix or entry.suffix))
        for name, entry in entries.items()
    }
    _refuse_landing_on_inputs(entries, outputs)
    outcomes: dict[str, Any] = dict(_clashes(outputs))
    skipped = {
        source: out
        for source, out in outputs.items()
        if skip_existing and source not in outcomes and _is_finished(out)
    }
    attempted = [source for source in outputs if source not in skipped]
    pending = [source for source in attempted if source not in outcomes]
    ledger = Ledger([*(entry.path for entry in entries.values()), *shared_inputs])
    cpus = threads or default_threads()
    workers = 1 if is_serial else max(1, min(most_workers(threads), len(pending)))
    stopping, report = threading.Event(), settings.current().progress

    def heed_stop(done: int = 0, total: int = 0) -> None:
        if stopping.is_set():
            raise _Stopped

    def process(source: str) -> None:
        heed_stop()
        try:
            with edited_warnings(lambda text: text if source in text else f"{source}: {text}"):
                outcomes[source] = work(entries[source], outputs[source])
        except Exception as error:
            # Its frames would hold the pixels.
            error.__traceback__ = error.__cause__ = error.__context__ = None
            outcomes[source] = error
        if report:
            report(len(outcomes), len(attempted))

    with settings.using(threads=max(1, cpus // workers), progress=heed_stop), sharing(ledger):
        new_folders: list[str] = []
        try:
            folders = (os.path.join(out_dir, entries[source].folder) for source in pending)
            for folder in dict.fromkeys([os.fspath(out_dir), *folders]):
                new_folders[:0] = _make_folder(folder or ".")
            _wait_for(lambda: for_each(process, pending, workers), stopping)
        finally:
            for made in new_folders:
                with contextlib.suppress(OSError):  # it stays unless it is empty
                    os.rmdir(made)
    failed = {s: outcomes[s] for s in attempted if isinstance(outcomes[s], Exception)}
    results = [outcomes[source] for source in attempted if source not in failed]
    return Batch(results, list(skipped), failed, found.passed_over)


def _wait_for(work: Callable[[], None], stopping: threading.Event) -> None:
    """Keep the work off the main thread: Ctrl-C there could leave a lock held that others need."""
    finished = threading.Event()
    may_begin = threading.Event()  # so an interruption while the thread starts finds nothing begun
    failures: list[BaseException] = []

    def run() -> None:
        try:
            may_begin.wait()
            work()
        except BaseException as failure:
            failures.append(failure)
        finally:
            finished.set()

    start_thread(run)
    try:
        may_begin.set()
        while not finished.wait(0.5):  # on Windows an endless wait is deaf to Ctrl-C
            pass
    finally:
        stopping.set()
        may_begin.set()
        finished.wait()
    if failures:
        raise failures[0]


def _find_inputs(
    sources: Sequence[str], out_dir: str, recursive: bool, series: int | str | None
) -> trees.Tree:
    found = trees.Tree([], [])
    for source in sources:
        if not (recursive and trees.is_tree(source)):
            found.images.append(trees.entry_for(source))
            continue
        # Several trees, such as one for each class of a data set, must not merge.
        top = os.path.basename(os.path.abspath(source)) if len(set(sources)) > 1 else ""
        tree = trees.images_under(source, out_dir, top, splits_series=series is None)
        found.images.extend(tree.images)
        found.passed_over.extend(tree.passed_over)
    return found


def _is_finished(out: str) -> bool:
    """A store still has its journal if its job was killed while it tidied up."""
    return os.path.exists(out) and not os.path.exists(os.path.join(out, JOURNAL))


def _clashes(outputs: Mapping[str, str]) -> Iterator[tuple[str, ResampError]]:
    """The inputs that share an output with another, and the error of each."""
    by_output = defaultdict(list)
    for source, out in outputs.items():
        by_output[identity(out)].append(source)
    for sources in by_output.values():
        for source in sources if sources[1:] else ():
            other = sources[source == sources[0]]
            message = (
                f"{source} and {other} would both be written to {outputs[source]}: "
                "run them apart, with different `out_dir`"
            )
            yield source, ResampError(message)


def _refuse_landing_on_inputs(
    entries: Mapping[str, trees.Entry], outputs: Mapping[str, str]
) -> None:
    # A series is only some of its folder's files, so outputs may lie beside them.
    inputs = {local_path(e.path): name for name, e in entries.items() if not e.reading}
    for source, out in outputs.items():
        place = os.path.join(real := os.path.realpath(out), "")
        while place != (place := os.path.dirname(place)):
            other = inputs.get(place, source)
            if other != source and (place == real or os.path.isdir(place)):
                raise ResampError(
                    f"the output {out} would land on the input {other}: choose another `out_dir`"
                )


def _make_folder(folder: str) -> list[str]:
    """Gives the folders that were made, the deepest first."""
    missing, path = [], os.path.abspath(folder)
    while not os.path.lexists(path):
        missing.append(path)
        path = os.path.dirname(path)
    if not os.path.isdir(path):
        raise ResampError(f"{path} is a file, not a folder: choose another `out_dir`")
    os.makedirs(folder, exist_ok=True)
    return missing
