"""The error and the warning that the package addresses to its user."""

import inspect
import os
import re
import traceback
import warnings

_PACKAGE = os.path.dirname(__file__) + os.sep
# Control characters other than the newline, overrides of writing direction, and what XML forbids.
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffe\uffff]")


def printable(text: str) -> str:
    """Escapes the characters with which text from a file could control a terminal."""
    return _UNPRINTABLE.sub(lambda match: repr(match[0])[1:-1], text)


class CredalError(ValueError):
    """Something the user can put right. The message names the cause and the remedy."""

    def __str__(self) -> str:
        return printable(super().__str__())


class CredalWarning(UserWarning):
    """The work went on, but the user should know something about its result."""


def warn(message: str) -> None:
    """Issues a `CredalWarning`, which points at the caller's line and not into this package."""
    frames = enumerate(traceback.walk_stack(inspect.currentframe()), 1)
    ours = [level for level, (frame, _) in frames if frame.f_code.co_filename.startswith(_PACKAGE)]
    warnings.warn(printable(message), CredalWarning, stacklevel=ours[-1] + 1)
