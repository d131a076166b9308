"""Compiling makes many objects and little garbage; collecting meanwhile doubles its time."""

import functools
import gc
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from dispatchad.forks import after_fork

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
_pauses = 0


def without_collection(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """A decorator, as Ctrl-C can strike a context manager before it has cleaned up."""

    @functools.wraps(function)
    def paused(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        global _pauses
        if not gc.isenabled():  # whoever turned it off turns it on, be that another thread
            return function(*args, **kwargs)
        try:
            _pauses += 1
            gc.disable()
            return function(*args, **kwargs)
        finally:
            _pauses -= 1
            gc.enable()

    return paused


def _resume() -> None:
    global _pauses
    if _pauses:
        _pauses = 0
        gc.enable()


after_fork(_resume)
