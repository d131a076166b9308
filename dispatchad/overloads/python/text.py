"""Printing, formatting and logging, which show values and consume no derivative."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from dispatchad.rewriting.callables import BOUND_METHODS
from dispatchad.rewriting.printing import as_text, peeked
from dispatchad.tracking import method, overload, replaces

_LEVELS = frozenset({"debug", "info", "warning", "error", "critical", "exception", "log"})

method("__repr__")(lambda x: as_text(repr(x.peek()), x))
method("__str__")(lambda x: as_text(str(x.peek()), x))
method("__format__")(lambda x, spec: as_text(format(x.peek(), spec), x, spec))


def _showing(function: Callable[..., str]) -> Callable[..., str]:
    return lambda *args, **kwargs: as_text(function(*peeked(args), **peeked(kwargs)), args)


for _function in (
    np.array2string,
    np.array_repr,
    np.array_str,
    np.format_float_positional,
    np.format_float_scientific,
):
    overload(_function)(_showing(_function))


def _logging(function: Callable[..., None]) -> Callable[..., None]:
    def log(*args: Any, stacklevel: int = 1, **kwargs: Any) -> None:
        function(*peeked(args), stacklevel=stacklevel + 1, **kwargs)

    return log


for _level in _LEVELS:
    replaces(getattr(logging, _level))(_logging(getattr(logging, _level)))
for _kind in (logging.Logger, logging.LoggerAdapter):
    BOUND_METHODS[_kind] = lambda bound: _logging(bound) if bound.__name__ in _LEVELS else None
