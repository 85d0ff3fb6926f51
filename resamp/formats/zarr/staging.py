"""Builds an output store in a staging folder, with a journal of its shards, and then renames it.

Zarr reads a missing chunk as zeros, so an unfinished store must never have the output's name.
"""

import contextlib
import json
import os
import re
import shutil
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

from resamp.core.errors import Interrupted, ResampError
from resamp.core.text import join_words
from resamp.formats.contract import WriteOptions
from resamp.formats.io.atomic import check_name, output_appeared_error, translate_write_errors
from resamp.formats.io.folders import (
    JOURNAL_NAME,
    UNFINISHED_SUFFIX,
    ZARR_MARKERS,
    refuse_unfinished,
)
from resamp.formats.io.locks import lock_file
from resamp.formats.zarr import parent_image_of

# What a store may hold beside its chunks and the files that mark its nodes.
OTHER_FILES = (".zattrs", ".zmetadata", "METADATA.ome.xml", JOURNAL_NAME)
# What file managers leave in a folder. On disks without extended attributes, macOS keeps those of
# each file in a "._NAME" beside it.
SYSTEM_FILE = re.compile(r"\.DS_Store|Thumbs\.db|desktop\.ini|\._.+")
# The old output waits under this name inside the new one, until that has taken its place.
REPLACED = "replaced" + UNFINISHED_SUFFIX
CHUNK_NAME = re.compile(r"(c|[0-9]+)(\.[0-9]+)*")
# A shard's temporary file, which a killed task leaves behind.
TEMPORARY_SHARD_NAME = re.compile(r".*\.[0-9a-f]{32}\.partial")
# More names than this are not listed in a message.
MAX_LISTED = 8


def check_folder(options: WriteOptions) -> None:
    """Refuse an output that may not be replaced, and an unfinished run that would be lost."""
    out, overwrite, resume = options.path, options.overwrite, options.resume
    target = Path(out).resolve()
    staging = Path(f"{target}{UNFINISHED_SUFFIX}")
    check_name(str(staging), f"{out} by way of {staging.name}")
    if parent_image := parent_image_of(out):
        if target.is_file() or target.name.startswith(".") or target.name in ZARR_MARKERS:
            raise ResampError(f"{out} cannot name a label image: choose another name")
        refuse_unfinished(parent_image)
    elif not target.parent.is_dir():
        raise ResampError(f"the folder {target.parent} does not exist: make it first")
    if target.is_dir() and _entries(target):
        if not any((target / name).is_file() for name in ZARR_MARKERS):
            raise ResampError(
                f"{out} is a folder but not a Zarr store, so even `overwrite=True` leaves it "
                "alone: write elsewhere, or remove it yourself"
            )
        if not (overwrite or (resume and (target / JOURNAL_NAME).exists())):
            nothing = " and has nothing to resume" if resume and not staging.exists() else ""
            raise ResampError(f"{out} exists already{nothing}: add `overwrite=True` to replace it")
        _refuse_other_files(target)
    elif target.is_file() and not overwrite:
        raise ResampError(f"{out} exists already: add `overwrite=True` to replace it")
    if os.path.lexists(staging):
        # The journal is the first thing that we put there, so without it the content is not ours.
        is_folder = staging.is_dir() and not staging.is_symlink()
        if not is_folder or (_entries(staging) and not (staging / JOURNAL_NAME).exists()):
            raise ResampError(f"{staging} is in the way: rename it, or write elsewhere")
        _refuse_other_files(staging)
        if not (resume or overwrite) and _read_journal(staging / JOURNAL_NAME)[1]:
            raise ResampError(
                f"an unfinished run is in {staging}: "
                "add `resume` to finish it, or `overwrite=True` to start again"
            )


def _entries(folder: Path) -> list[Path]:
    """List what a folder holds, apart from the files that file managers leave."""
    return [path for path in sorted(folder.iterdir()) if not SYSTEM_FILE.fullmatch(path.name)]


def _refuse_other_files(store: Path) -> None:
    """Refuse to replace a store that holds a file that is no part of Zarr.

    A folder of the user's own files becomes a "store" by one mistyped ``zarr.open``.
    """
    in_array = {str(store.parent): False}
    for folder, subfolders, names in os.walk(store):
        if REPLACED in subfolders and JOURNAL_NAME in names:
            subfolders.remove(REPLACED)
        holds_chunks = in_array[os.path.dirname(folder)] or _is_array(folder, names)
        in_array[folder] = holds_chunks
        for name in names:
            is_chunk = CHUNK_NAME.fullmatch(name) and (
                holds_chunks or (store / JOURNAL_NAME).exists()
            )
            is_known = name in (*ZARR_MARKERS, *OTHER_FILES, REPLACED)
            if not (
                is_chunk
                or is_known
                or TEMPORARY_SHARD_NAME.fullmatch(name)
                or SYSTEM_FILE.fullmatch(name)
            ):
                raise ResampError(
                    f"{os.path.join(folder, name)} is no part of a Zarr store, so even "
                    f"`overwrite=True` leaves {store.name} alone: write elsewhere, or move it"
                )


def _is_array(folder: str, names: list[str]) -> bool:
    """Whether a folder with these files is a Zarr array, and not a group."""
    return ".zarray" in names or (
        "zarr.json" in names and b'"chunk_grid"' in Path(folder, "zarr.json").read_bytes()
    )


def _find_extra_nodes(store: Path, new_groups: Collection[str], prefix: str = "") -> list[str]:
    """List the folders that replacing a store would lose: labels, tables and further images.

    These are all but its levels, and the groups that the new store also has.
    """
    if not store.is_dir() or _is_array(str(store), os.listdir(store)):
        return []
    levels = set()
    for name in ("zarr.json", ".zattrs"):
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            attrs = json.loads((store / name).read_bytes())
            attrs = attrs.get("attributes", attrs)
            datasets = attrs.get("ome", attrs)["multiscales"][0]["datasets"]
            levels |= {str(dataset["path"]).split("/")[0] for dataset in datasets}
    others = []
    for path in sorted(store.iterdir()):
        if path.name == "labels" or prefix + path.name in new_groups:
            others += _find_extra_nodes(path, new_groups, f"{prefix}{path.name}/")
        elif path.is_dir() and path.name not in (*levels, REPLACED):
            others.append(prefix + path.name)
    return others


def refuse_deleting(out: str, new_groups: Collection[str]) -> None:
    """Refuse to replace a store that holds more than the groups that the new one will have."""
    if names := _find_extra_nodes(Path(out).resolve(), new_groups):
        listed = (
            names
            if len(names) <= MAX_LISTED
            else [*names[:MAX_LISTED], f"{len(names) - MAX_LISTED} more"]
        )
        raise ResampError(
            f"replacing {out} would delete {join_words(listed, 'and')} in it: "
            f"move or delete {'them' if len(names) > 1 else 'that'} first, or write elsewhere"
        )


def _read_journal(path: Path) -> tuple[str, dict[tuple[int, int], int]]:
    """Return a journal's fingerprint, and the bytes of each finished shard by (array, number).

    The first line is the job's fingerprint. Each other line is a shard's array, number and bytes.
    """
    try:
        # What follows the last newline was cut short.
        lines = path.read_text(errors="replace").split("\n")[:-1]
    except FileNotFoundError:
        return "", {}
    entries = (re.fullmatch(r"([0-9]+) ([0-9]+) ([0-9]+)", line) for line in lines[1:])
    finished = {(int(entry[1]), int(entry[2])): int(entry[3]) for entry in entries if entry}
    return lines[0] if lines else "", finished


class StagingFolder:
    """The folder in which a store is built, and its journal.

    ``stage_store`` makes it, and locks it for one process.
    """

    def __init__(self, target: Path) -> None:
        self.target, self.path = target, Path(f"{target}{UNFINISHED_SUFFIX}")
        self.made_parent = not target.parent.exists()  # as for an image's first labels
        self.path.mkdir(parents=True, exist_ok=True)
        self.journal = open(self.path / JOURNAL_NAME, "a", buffering=1)  # noqa: SIM115
        self.finished: dict[tuple[int, int], int] = {}
        self.resumed = False

    def lock(self) -> None:
        if not lock_file(self.journal.fileno(), waits=False):
            raise ResampError(f"another process is writing {self.target}: wait for it")

    def restore_replaced(self) -> None:
        """Bring the old output back, if it was moved aside and nothing has taken its place."""
        if os.path.lexists(self.path / REPLACED) and not self.target.exists():
            (self.path / REPLACED).rename(self.target)

    def discard(self) -> None:
        """Remove the folder. The journal goes last, since it shows that the folder is ours."""
        with contextlib.suppress(OSError):
            self._clear()
            self.journal.close()
            (self.path / JOURNAL_NAME).unlink()
            self.path.rmdir()
            if self.made_parent:
                self.target.parent.rmdir()

    def _clear(self) -> None:
        """Remove everything but the journal."""
        for entry in self.path.iterdir():
            if entry.name != JOURNAL_NAME:
                _remove(entry)

    def begin(self, fingerprint: str | None, resume: bool, overwrite: bool) -> None:
        """Resume from the journal if that is asked for and the job is the same, or start afresh."""
        recorded, finished = _read_journal(self.path / JOURNAL_NAME)
        if finished and not (resume or overwrite):
            raise output_appeared_error(str(self.path))
        if resume and finished:
            if fingerprint != recorded:
                raise ResampError(
                    f"cannot resume {self.path}: the input or the settings have changed since, "
                    "or resamp's version has; run the same job, or use `overwrite=True` "
                    "without `resume` to start again"
                )
            self.finished, self.resumed = finished, True
            # If the last line was cut short, this ends it so that it cannot be parsed.
            self.journal.write("-\n")
            return
        self.journal.truncate(0)
        self._clear()
        self.journal.write(f"{fingerprint}\n")

    def stored_bytes(self, keys: Iterable[str]) -> int | None:
        """Return the total size of a shard's files, or None if one is missing."""
        try:
            return sum(os.stat(f"{self.path}/{key}").st_size for key in keys)
        except FileNotFoundError:
            return None

    def is_finished(self, array: int, number: int, keys: Iterable[str]) -> bool:
        """Whether the journal has this shard, and its files still have the recorded size."""
        size = self.finished.get((array, number))
        return size is not None and size == self.stored_bytes(keys)

    def record(self, array: int, number: int, keys: Iterable[str]) -> None:
        """Add a shard that has just been written to the journal."""
        size = self.stored_bytes(keys)
        if size is None:
            raise Interrupted(
                f"a shard that was written is not in {self.path}: "
                "every machine must see that folder under the same path"
            )
        self.journal.write(f"{array} {number} {size}\n")
        self.finished[array, number] = size

    def publish(self, overwrite: bool, register: Callable[[], None]) -> None:
        """Give the store its name. Until its journal is gone, ``resume`` can repeat this."""
        for folder, _, names in os.walk(self.path):
            for name in filter(TEMPORARY_SHARD_NAME.fullmatch, names):
                Path(folder, name).unlink(missing_ok=True)
        # No rename replaces a full folder, so the old one is moved aside until the new one is
        # there.
        try:
            if self.target.exists() and overwrite:
                _remove(self.path / REPLACED)
                self.target.rename(self.path / REPLACED)
            elif self.target.exists():
                self.target.rmdir()  # only an empty folder gives way
            if sys.platform == "win32":
                self.journal.close()  # Windows renames no folder that holds an open file.
            self.path.rename(self.target)
        except OSError as error:
            if overwrite or not self.target.exists():
                raise
            raise output_appeared_error(str(self.target)) from error
        finally:
            self.restore_replaced()
        register()
        _remove(self.target / REPLACED)
        (self.target / JOURNAL_NAME).unlink()


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _reopen_interrupted(target: Path, fingerprint: str | None) -> None:
    """Move a store back to its staging folder if this job was killed just after the rename."""
    staging = Path(f"{target}{UNFINISHED_SUFFIX}")
    if not staging.exists() and _read_journal(target / JOURNAL_NAME)[0] == fingerprint:
        with open(target / JOURNAL_NAME) as journal:
            if lock_file(journal.fileno(), waits=False):
                _remove(target / REPLACED)
                journal.close()
                target.rename(staging)


@contextlib.contextmanager
def stage_store(
    options: WriteOptions,
    fingerprint: str | None,
    new_groups: Collection[str],
    register: Callable[[], None],
) -> Iterator[StagingFolder]:
    """Provide the folder to build a store in. It becomes the output on success.

    After a failure it stays if it is worth resuming. ``new_groups`` has the paths of the store's
    groups. ``register`` is called once the store has its name.
    """
    target = Path(options.path).resolve()
    if options.resume and target.is_dir():
        _reopen_interrupted(target, fingerprint)
        if target.exists():
            check_folder(options._replace(resume=None))
    staging = StagingFolder(target)
    with staging.journal:
        staging.lock()
        staging.restore_replaced()
        staging.begin(fingerprint, bool(options.resume), options.overwrite)
        try:
            yield staging
        except BaseException as error:
            # Repairing a damaged input changes it, and then no run could be resumed.
            bad_input = isinstance(error, ResampError) and not isinstance(error, Interrupted)
            if not staging.finished or (bad_input and not staging.resumed):
                staging.discard()
            elif isinstance(error, Interrupted | OSError):
                cause = getattr(error, "strerror", None) or error
                raise Interrupted(
                    f"{cause}; `resume` will finish {options.path} from the shards in "
                    f"{staging.path.name}"
                ) from error
            raise
        # The job may have taken hours, in which something else may have taken the output's name, or
        # been added to it.
        if options.overwrite:
            check_folder(options)
            refuse_deleting(options.path, new_groups)
        with translate_write_errors(options.path, options.overwrite):
            staging.publish(options.overwrite, register)
