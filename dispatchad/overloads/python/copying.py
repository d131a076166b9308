"""The `copy` module. An array that it makes is the function's own, and can take tracked stores."""

import copy
from typing import Any

import numpy as np

from dispatchad.rewriting.hooks import has_python_method, special_method
from dispatchad.rewriting.promotion import mark_fresh
from dispatchad.tracking import replaces
from dispatchad.tracking.exits import reaches_active
from dispatchad.tracking.values import constant


@replaces(copy.copy)
def shallow(x: Any) -> Any:
    if has_python_method(x, "__copy__"):
        return special_method(x, "__copy__")()
    return constant(copy.copy(x)) if type(x) is np.ndarray else copy.copy(x)


@replaces(copy.deepcopy)
def deep(x: Any, memo: Any = None) -> Any:
    if type(x) is np.ndarray and memo is None:
        return constant(copy.deepcopy(x))
    copies = {} if memo is None else memo
    if memo is None and has_python_method(x, "__deepcopy__") and reaches_active(x):
        return special_method(x, "__deepcopy__")(copies)
    result = copy.deepcopy(x, copies)
    if memo is None:
        for made in copies.values():
            if type(made) is np.ndarray:
                mark_fresh(made)
    return result
