"""When a tracked value leaves an operation to another kind of array, as NumPy's own would.

Such an array may have units or named dimensions, which converting it would strip.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from dispatchad.tracking.assumptions import SameFloatTypes, assume
from dispatchad.tracking.tracked import (
    Tracked,
    TrackedArray,
    TrackedInstance,
    TrackedNumber,
    TrackedReal,
    is_subclassed,
)
from dispatchad.tracking.values import PYTHON_NUMBERS

_COMMON = PYTHON_NUMBERS | {TrackedArray, TrackedReal, TrackedNumber, np.ndarray, np.float64}
_COMMON |= {list, tuple, str, type(None)}
_PROTOCOLS = ("__array__", "__array_ufunc__", "__array_function__")
# The overloads follow these packages' arrays themselves.
_FOLLOWED = frozenset({"dispatchad", "pandas", "jax", "jaxlib"})
# The `__array_priority__` of a NumPy scalar. An array's is 0.
_LOWEST_PRIORITY = np.float64(0).__array_priority__


def is_duck(x: object) -> bool:
    """Whether `x` speaks NumPy's protocols, but is no plain array, nor known to the overloads."""
    kind = type(x)
    if kind in _COMMON or kind is TrackedInstance or issubclass(kind, np.ndarray | np.generic):
        return is_subclassed(x)
    if any(str(base.__module__).partition(".")[0] in _FOLLOWED for base in kind.__mro__):
        return False
    return any(hasattr(kind, name) for name in _PROTOCOLS)


def ducks_in(values: Iterable[object], nested: bool = False) -> list[Any]:
    """With `nested`, also those inside lists and tuples, as `np.concatenate` takes them."""
    found = []
    for x in values:
        if type(x) not in _COMMON:
            found += [x] if is_duck(x) else []
        elif nested and (type(x) is list or type(x) is tuple):
            found += ducks_in(x, nested)
    return found


def overriding(ducks: list[Any], protocol: str) -> list[Any]:
    """One duck of each class with a `protocol` of its own: subclasses first, then from the left."""
    order: list[Any] = []
    inherited = getattr(np.ndarray, protocol)
    for x in ducks:
        kinds = [other.__class__ for other in order]
        if getattr(x.__class__, protocol, inherited) is not inherited and x.__class__ not in kinds:
            bases = [i for i, other in enumerate(kinds) if issubclass(x.__class__, other)]
            order.insert(min(bases, default=len(order)), x)
    return order


def gives_way(tracked: Tracked, other: object, reflected: bool) -> bool:
    """Whether an operator of the value that `tracked` stands for would give `NotImplemented`."""
    if type(tracked) is not TrackedArray:
        assume(SameFloatTypes)
    if type(tracked) is TrackedNumber:
        return True
    if hasattr(other.__class__, "__array_ufunc__"):
        return other.__class__.__array_ufunc__ is None
    own = 0 if type(tracked) is TrackedArray else _LOWEST_PRIORITY
    return not reflected and getattr(other, "__array_priority__", _LOWEST_PRIORITY) > own
