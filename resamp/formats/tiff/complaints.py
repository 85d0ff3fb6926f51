"""Hearing tifffile, which only logs some damage, and goes on with fewer planes or with zeros."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tifffile import tifffile

from resamp.formats.io.refusals import Damaged

_BROKEN = re.compile(
    "invalid (page )?offset|corrupted tag list|circular reference|contains no pages"
    "|incorrect Strip|missing data offset|missing required tags|incompletely written"
    "|invalid value offset|truncated (strip|tile)"
)


class Complaints(logging.Logger):
    """It stands in for tifffile's logger, which a program may have turned off."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.heard: list[str] = []

    def isEnabledFor(self, level: int) -> bool:
        return level >= logging.WARNING

    def handle(self, record: logging.LogRecord) -> None:
        self.heard.append(re.sub("<[^>]*> ?| padded$", "", record.getMessage()))

    def refuse_broken(self) -> None:
        for complaint in filter(_BROKEN.search, self.heard):
            raise Damaged(self.name, complaint)


_listener: ContextVar[Complaints | None] = ContextVar("listener", default=None)
_own_logger = tifffile.logger
tifffile.logger = lambda: _listener.get() or _own_logger()


@contextmanager
def listening(path: str) -> Iterator[Complaints]:
    """Refuse the file if tifffile finds it broken. Threads of tifffile's own are not heard."""
    token = _listener.set(complaints := Complaints(path))
    try:
        yield complaints
    finally:
        _listener.reset(token)
    complaints.refuse_broken()
