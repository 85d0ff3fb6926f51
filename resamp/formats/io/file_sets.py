"""Several files that replace their old versions together, such as a header and its data.

No system call renames two files at once. So the first file of a set, by which it is opened, steps
aside before the others change, and comes back last: in between no program can open the set. A
hidden journal lists the renames. If the process is killed among them, the next one that reads or
writes the set undoes them.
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
    lock,
    place_without_overwrite,
    translate_write_errors,
)


class _SetMember(NamedTuple):
    path: str
    # Makes the names of its hidden files unique.
    token: str
    replaces: bool

    @property
    def target(self) -> str:
        return os.path.realpath(self.path)  # A link is written through, not replaced.

    def hidden_path(self, suffix: str) -> str:
        folder, name = os.path.split(self.target)
        return os.path.join(folder, f".{name[:MAX_NAME_PREFIX]}.{self.token}.{suffix}")

    def is_placed(self) -> bool:
        staged = self.hidden_path("part")
        if not os.path.exists(self.target):
            return False
        return not os.path.exists(staged) or os.path.samefile(staged, self.target)


@contextmanager
def atomic_files(paths: Sequence[str], overwrite: bool) -> Iterator[list[BinaryIO]]:
    """Hidden files that take these names, all in one folder, if the block ends well."""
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
    folder, name = os.path.split(path)
    return os.path.join(
        folder, f".{name[:MAX_NAME_PREFIX]}.{zlib.crc32(os.fsencode(name)):08x}.journal"
    )


def _swap_in(members: list[_SetMember]) -> None:
    recover(members[0].path)
    name = _journal_path(members[0].path)
    with open(name, "x") as journal:
        try:
            lock(journal.fileno())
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
    with suppress(FileNotFoundError):
        os.unlink(journal.name)


def _commit_or_roll_back(members: list[_SetMember]) -> None:
    """Keep the new files if the first is in place, and else bring the old ones back."""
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
    """Settle the set that this file opens, if a process was killed while replacing it.

    False if there was nothing to settle.
    """
    if "\0" in path or not os.access(name := _journal_path(path), os.F_OK):
        return False
    with suppress(OSError), open(name) as journal:
        lock(journal.fileno())  # A process that is still at work holds the lock.
        with suppress(ValueError, TypeError, LookupError):  # cut short, before any rename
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
