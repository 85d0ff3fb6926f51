"""Running a job on each of many files, several at a time."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from resamp.api.report import Written
from resamp.api.side_by_side import Done, Work, in_processes, on_threads
from resamp.core import settings
from resamp.core.errors import ResampError, edited_warnings
from resamp.formats.files import trees
from resamp.formats.files.ledger import Ledger, identity, sharing
from resamp.formats.files.registry import split_suffix
from resamp.formats.files.sources import is_path, name_of
from resamp.formats.io.folders import JOURNAL, follow_link, is_url
from resamp.runtime.threads import default_threads

# From so many files on, processes repay the time that they take to start.
_MANY = 24


class NeedsRoom(Exception):
    """Raised by the work on a file that is too large to be held beside others."""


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
    work: Callable[[trees.Entry, str, bool], Any],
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
    """``work`` takes an input, the path of its output, and whether it has the machine to itself."""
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
    report = settings.current().progress
    large: list[str] = []

    def attempt(source: str, is_alone: bool) -> Any:
        try:
            with edited_warnings(lambda text: text if source in text else f"{source}: {text}"):
                return work(entries[source], outputs[source], is_alone)
        except Exception as error:
            # Its frames would hold the pixels.
            error.__traceback__ = error.__cause__ = error.__context__ = None
            return error

    def done(source: str, outcome: Any) -> None:
        if isinstance(outcome, NeedsRoom):
            return large.append(source)
        outcomes[source] = outcome
        if report:
            report(len(outcomes), len(attempted))

    folders = {os.path.join(out_dir, entries[source].folder) for source in pending}
    with sharing(ledger), _making({os.fspath(out_dir), *folders}):
        if not is_serial:
            paths = {source: outputs[source] for source in pending}
            _run_side_by_side(partial(attempt, is_alone=False), paths, done, threads)
        alone = pending if is_serial else large
        on_threads(partial(attempt, is_alone=True), alone, done, 1, threads or default_threads())
    failed = {s: outcomes[s] for s in attempted if isinstance(outcomes[s], Exception)}
    results = [outcomes[source] for source in attempted if source not in failed]
    return Batch(results, list(skipped), failed, found.passed_over)


def _run_side_by_side(
    work: Work, outputs: Mapping[str, str], done: Done, threads: int | None
) -> None:
    cpus, sources = threads or default_threads(), list(outputs)
    if cpus > 1 and len(sources) >= _MANY and _may_use_processes(outputs.values()):
        # The first file loads the modules and the kernels, which the processes then inherit.
        on_threads(work, sources[:1], done, 1, cpus)
        # Processes do not see each other's claims. Only outputs of one stem can share a side file.
        groups = defaultdict(list)
        for source in sources[1:]:
            folder, name = os.path.split(outputs[source].rstrip(os.sep))
            groups[folder, split_suffix(name)[0].casefold()].append(source)
        return in_processes(work, list(groups.values()), done, min(cpus, len(groups)))
    workers = max(1, min(most_workers(threads), len(sources)))
    on_threads(work, sources, done, workers, max(1, cpus // workers))


def _may_use_processes(outputs: Iterable[str]) -> bool:
    """Not where a link could lead the side files of two outputs to one place."""
    from resamp.runtime.processes import can_fork

    for folder in {os.path.dirname(out.rstrip(os.sep)) for out in outputs}:
        with os.scandir(folder or ".") as listing:
            if any(entry.is_symlink() for entry in listing):
                return False
    return can_fork()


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
    real_folder = cache(os.path.realpath)

    def real_path(path: str) -> str:
        folder, name = os.path.split(follow_link(path))
        return os.path.join(real_folder(folder), name)

    read = ((e.path, name) for name, e in entries.items() if not (e.reading or is_url(e.path)))
    inputs = {real_path(path): name for path, name in read}

    @cache
    def inputs_around(folder: str) -> list[str]:
        """Those that are this folder, or a folder above it."""
        own = [inputs[folder]] if folder in inputs and os.path.isdir(folder) else []
        return own + (inputs_around(above) if (above := os.path.dirname(folder)) != folder else [])

    for source, out in outputs.items():
        real = real_path(out)
        for other in (inputs.get(real, source), *inputs_around(os.path.dirname(real))):
            if other != source:
                raise ResampError(
                    f"the output {out} would land on the input {other}: choose another `out_dir`"
                )


@contextlib.contextmanager
def _making(folders: Iterable[str]) -> Iterator[None]:
    """Make the folders. Those that are new, and still empty after the block, are removed."""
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
    """Gives the folders that were made, the deepest first."""
    missing, path = [], os.path.abspath(folder)
    while not os.path.lexists(path):
        missing.append(path)
        path = os.path.dirname(path)
    if not os.path.isdir(path):
        raise ResampError(f"{path} is a file, not a folder: choose another `out_dir`")
    os.makedirs(folder, exist_ok=True)
    return missing
