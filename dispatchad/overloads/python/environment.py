"""Calls through which the world outside decides what the function does: clocks and warnings."""

import datetime
import os
import secrets
import time
import uuid
import warnings
from collections.abc import Callable
from typing import Any

from dispatchad.rewriting.callables import BOUND_METHODS
from dispatchad.tracking import replaces
from dispatchad.tracking.conditions import note_warnings_raise, use_once


def _unrepeatable(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        use_once()
        return function(*args, **kwargs)

    return call


_CLOCKS = ("time", "perf_counter", "monotonic", "process_time", "thread_time")
for _function in (
    *[getattr(time, name + unit) for name in _CLOCKS for unit in ("", "_ns")],
    os.urandom,
    secrets.randbits,
    secrets.randbelow,
    uuid.uuid1,
    uuid.uuid4,
):
    replaces(_function)(_unrepeatable(_function))


def _class_method(bound: Any) -> Any:
    is_clock = getattr(bound, "__name__", None) in ("now", "utcnow", "today")
    return _unrepeatable(bound) if is_clock and issubclass(bound.__self__, datetime.date) else None


BOUND_METHODS[type] = _class_method


def _filtering(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        if kwargs.get("action", args[0] if args else None) == "error":
            note_warnings_raise()
        return function(*args, **kwargs)

    return call


for _function in (warnings.simplefilter, warnings.filterwarnings, warnings.catch_warnings):
    replaces(_function)(_filtering(_function))
