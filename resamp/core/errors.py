"""The exceptions that resamp raises, and the way that it issues warnings.

A message names a parameter in backticks, as `size` or `mode='label'`. The command line spells these
as its flags.
"""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

# The functions that this thread's warnings pass through, the innermost first.
_warning_editors: ContextVar[tuple[Callable[[str], str], ...]] = ContextVar("editors", default=())


class ResampError(ValueError):
    """The error of every refusal, a ``ValueError``. Its one line names the cause and a way out.

    Examples
    --------
    >>> try:
    ...     resamp.Recipe("64x64", mode="bilinear")
    ... except resamp.ResampError as error:
    ...     print(error.parameter)
    mode
    """

    @property
    def parameter(self) -> str | None:
        """The first parameter that the message names, if it names one."""
        names = (quoted.partition("=")[0] for quoted in str(self).split("`")[1::2])
        return next(filter(str.isidentifier, names), None)


class Interrupted(ResampError):
    """A valid job could not go on, as when its cluster is lost. What it finished can be kept."""


class ResampWarning(UserWarning):
    """The category of every warning, a ``UserWarning``. The work goes on.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     report = resamp.open("examples/cells.ome.tif").write("cells.npy")
    >>> caught[0].category is resamp.ResampWarning
    True
    """


def summarise_error(cause: object, max_length: int = 200) -> str:
    """Shorten another library's error to one line, for quoting inside a message of ours."""
    return " ".join(str(cause).split()).rstrip(".")[:max_length] or type(cause).__name__


def warn(message: str) -> None:
    """Issue a ``ResampWarning``, attributed to the first caller outside resamp."""
    for edit in _warning_editors.get():
        message = message and edit(message)
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("resamp."):
        level, frame = level + 1, frame.f_back
    if message:
        warnings.warn(message, ResampWarning, stacklevel=level)


@contextmanager
def edit_warnings(edit: Callable[[str], str]) -> Iterator[None]:
    """Pass this thread's warnings through ``edit`` inside the block. An empty result drops one."""
    token = _warning_editors.set((edit, *_warning_editors.get()))
    try:
        yield
    finally:
        _warning_editors.reset(token)


def suppress_warnings() -> AbstractContextManager[None]:
    """Drop all warnings inside the block. Use it for repeated work that has already warned."""
    return edit_warnings(lambda message: "")
