"""The package's exceptions. Each names the line of the user's code that led to it."""

import os
import warnings
from types import FrameType
from typing import Any

from dispatchad.cpython import UNKNOWN_LINE, Line, innermost_frame, module_of
from dispatchad.packages import is_installed_file, is_standard_file

_PACKAGE = os.path.dirname(__file__) + os.sep
_LIBRARIES = frozenset({"numpy", "scipy", "pandas", "plum", "jax"})


def is_users_frame(frame: FrameType) -> bool:
    path = frame.f_code.co_filename
    if path.startswith(_PACKAGE):
        return False
    if is_standard_file(path):
        return False
    return module_of(frame).partition(".")[0] not in _LIBRARIES


def user_line() -> Line:
    """The file and line of the innermost running frame that is the user's own."""
    frame = innermost_frame(is_users_frame)
    return UNKNOWN_LINE if frame is None else (frame.f_code.co_filename, frame.f_lineno)


def is_users_own(frame: FrameType) -> bool:
    """Whether its code is the user's to change, unlike an installed library's."""
    if module_of(frame) == "__main__":
        return is_users_frame(frame)
    path = str(frame.f_globals.get("__file__", frame.f_code.co_filename))
    return is_users_frame(frame) and not is_installed_file(path)


def own_line() -> Line:
    """As `user_line`, but past any installed library, unless the whole program is one."""
    frame = innermost_frame(is_users_own)
    return user_line() if frame is None else (frame.f_code.co_filename, frame.f_lineno)


class DispatchADError(Exception):
    """The base of every error that dispatchad raises."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.filename, self.lineno = own_line()

    def __str__(self) -> str:
        return f"{self.args[0]} (at {self.filename}:{self.lineno})"


class InputError(DispatchADError, ValueError):
    """`x`, `result`, a seed, the output or an option does not fit."""


class UntrackedError(DispatchADError, TypeError):
    """A tracked value would lose its derivative."""


class NoRuleError(DispatchADError, NotImplementedError):
    """A function has no derivative rule."""


class StaleTapeError(DispatchADError, RuntimeError):
    """A tape disagrees with its function, or a value from an earlier recording was used."""


class TapeTooLongError(DispatchADError, RuntimeError):
    """A recording passed the limit that `limits` sets."""


class BackendError(DispatchADError, RuntimeError):
    """A back end or device is unavailable."""


class NotLinearError(DispatchADError, ValueError):
    """A function that must be linear is not."""


class NotANumberError(DispatchADError, FloatingPointError):
    """What `debug_nans` raises. Callers catch it as a FloatingPointError."""


class FragileDerivativeWarning(RuntimeWarning):
    """The derivative of the path taken is probably not the derivative of the function."""


# By file, the record that `warnings` keeps of what it has shown.
_SHOWN: dict[str, dict[Any, Any]] = {}


def warn_fragile(message: str, line: Line) -> None:
    registry = _SHOWN.setdefault(line[0], {})
    warnings.warn_explicit(message, FragileDerivativeWarning, *line, registry=registry)
