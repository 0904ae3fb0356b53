"""The error and the warning that the package addresses to its user."""

import warnings


class CredalError(ValueError):
    """Something the user can put right. The message names the cause and the remedy."""


class CredalWarning(UserWarning):
    """The work went on, but the user should know something about its result."""


def warn(message: str) -> None:
    """Issues a `CredalWarning`."""
    warnings.warn(message, CredalWarning, stacklevel=3)
