"""Conversions that no derivative can pass. Left alone, they would fail without saying why."""

import decimal
import fractions
import json
from collections.abc import Callable
from typing import Any

from dispatchad.tracking import overload
from dispatchad.tracking.calls import call_on_plain


def _on_plain_values(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: call_on_plain(function, args, kwargs)


_function: Any
for _function in (decimal.Decimal, fractions.Fraction, json.dump, json.dumps):
    overload(_function)(_on_plain_values(_function))
