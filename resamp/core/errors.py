"""How resamp refuses and warns."""

import warnings


class ResampError(ValueError):
    """A refusal. Its message is one line that names the cause and the way out."""


class ResampWarning(UserWarning):
    """The work goes on, but the user should know something about its result."""


def warn(message: str) -> None:
    warnings.warn(message, ResampWarning, stacklevel=3)
