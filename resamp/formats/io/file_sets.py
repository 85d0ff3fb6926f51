"""Replaces several files together, such as a header and its data.

No system call renames two files at once. So the first file of a set, by which it is opened, is
moved aside before the others change, and is put in place last: in between, no program can open the
set. A hidden journal lists the renames. If the process is killed among them, the next one that
reads or writes the set undoes them.
"""

import json
import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO, NamedTuple, TextIO

from resamp.formats.io.atomic import (
    MAX_NAME_PREFIX,
    atomic_file,
    create_staging_file,
    place_without_overwrite,
    translate_write_errors,
)
from resamp.formats.io.locks import lock_file


class _SetMember(NamedTuple):
    """One file of a set. Its fields are an entry of the journal."""

    path: str
    # Random text that makes the names of its hidden files unique.
    token: str
    # Whether it replaces an existing file.
    replaces: bool

    @property
    def target(self) -> str:
        return os.path.realpath(self.path)  # A link is written through, not replaced.

    def hidden_path(self, suffix: str) -> str:
        """Return the path of its new content (suffix "part") or of its old content ("old")."""
        folder, name = os.path.split(self.target)
        return os.path.join(folder, f".{name[:MAX_NAME_PREFIX]}.{self.token}.{suffix}")

    def is_placed(self) -> bool:
        """Return whether the target exists and is the new file."""
        staged = self.hidden_path("part")
        if not os.path.exists(self.target):
            return False
        return not os.path.exists(staged) or os.path.samefile(staged, self.target)


@contextmanager
def atomic_files(paths: Sequence[str], overwrite: bool) -> Iterator[list[BinaryIO]]:
    """Open a hidden file for each path, and rename them all into place unless the block raises.

    The paths must be in one folder. The first is the file by which the set is opened.
    """
    if len(paths) == 1:
        with atomic_file(paths[0], overwrite) as file:
            yield [file]
        return
    members = [_SetMember(path, os.urandom(4).hex(), False) for path in paths]
    try:
        with translate_write_errors(paths[0], overwrite):
            with ExitStack() as stack:
                yield [
                    stack.enter_context(create_staging_file(each.hidden_path("part"), each.target))
                    for each in members
                ]
            _swap_in([m._replace(replaces=overwrite and os.path.exists(m.path)) for m in members])
    finally:
        for member in members:
            with suppress(OSError):
                os.unlink(member.hidden_path("part"))


def _journal_path(path: str) -> str:
    """Return the path of the journal for the set whose first file this is."""
    folder, name = os.path.split(path)
    return os.path.join(
        folder, f".{name[:MAX_NAME_PREFIX]}.{zlib.crc32(os.fsencode(name)):08x}.journal"
    )


def _swap_in(members: list[_SetMember]) -> None:
    """Write the journal, move the old files aside, and put the new ones in place in reverse."""
    recover(members[0].path)
    name = _journal_path(members[0].path)
    with open(name, "x") as journal:
        try:
            lock_file(journal.fileno())
            json.dump([[os.path.basename(path), *rest] for path, *rest in members], journal)
            journal.flush()
            for member in members:
                if member.replaces:
                    os.rename(member.target, member.hidden_path("old"))
            for member in reversed(members):
                place_without_overwrite(member.hidden_path("part"), member.target)
        finally:
            _commit_or_roll_back(members)
            _remove_journal(journal)


def _remove_journal(journal: TextIO) -> None:
    journal.close()  # Windows removes no file that is open.
    with suppress(FileNotFoundError, PermissionError):  # Then a waiting process removes it.
        os.unlink(journal.name)


def _commit_or_roll_back(members: list[_SetMember]) -> None:
    """Delete the old files if the first new one is in place, and otherwise restore them."""
    is_complete = members[0].is_placed()
    for member in reversed(members):
        old = member.hidden_path("old")
        if os.path.exists(old) and is_complete:
            os.unlink(old)
        elif os.path.exists(old):
            os.replace(old, member.target)
        elif not (is_complete or member.replaces) and member.is_placed():
            os.unlink(member.path)
        with suppress(FileNotFoundError):
            os.unlink(member.hidden_path("part"))


def recover(path: str) -> bool:
    """Finish or undo the replacement of a set of files, if a process was killed in the middle.

    ``path`` is the set's first file. Return False if there was nothing to recover.
    """
    if "\0" in path or not os.access(name := _journal_path(path), os.F_OK):
        return False
    with suppress(OSError), open(name) as journal:
        lock_file(journal.fileno())  # A process that is still at work holds the lock.
        with suppress(ValueError, TypeError, LookupError):  # A cut journal means no renames yet.
            folder = os.path.dirname(path)
            members = [
                _SetMember(
                    os.path.join(folder, os.path.basename(member_path)),
                    os.path.basename(token),
                    replaces,
                )
                for member_path, token, replaces in json.load(journal)
            ]
            _commit_or_roll_back(members)
        _remove_journal(journal)
    return True
