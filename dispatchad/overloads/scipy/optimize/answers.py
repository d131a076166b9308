"""An optimiser's result as named fields, and those as a result again."""

import copy
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from scipy import optimize, sparse

from dispatchad.ir import Array, Value
from dispatchad.ir.instruction import is_active
from dispatchad.primitives.arithmetic import add, cast, scale, with_slope_of
from dispatchad.primitives.layout import broadcast_to, reshape_to
from dispatchad.solvers.building import FLOAT, change_in, size_of, total
from dispatchad.tracking import wrap
from dispatchad.tracking.elementwise import as_number

_PYTHON_NUMBERS = (bool, int, float)
_STEPWISE = (".active_mask",)  # floats whose derivative really is zero


class InverseHessian:
    """Stands for the operator that L-BFGS-B returns, whose plain numbers would pass as constant."""

    def __init__(self, matrix: Any) -> None:
        self._matrix, self.shape = matrix, matrix.shape

    def todense(self) -> Any:
        return self._matrix.copy()

    def dot(self, x: Any) -> Any:
        return self._matrix @ x

    matvec = matmat = __matmul__ = __mul__ = __call__ = dot


def _with_fields(change: Callable[[str, Any], object], x: Any, name: str = "") -> Any:
    """A copy with each number or array changed. Their names are paths, such as `.2.fvec`."""
    if type(x) in (list, tuple):
        return type(x)(_with_fields(change, item, f"{name}.{i}") for i, item in enumerate(x))
    if isinstance(x, dict):
        other = copy.copy(x)
        other.update({key: _with_fields(change, item, f"{name}.{key}") for key, item in x.items()})
        return other
    if isinstance(x, optimize.LbfgsInvHessProduct):
        return InverseHessian(change(name, x.todense()))
    if isinstance(x, sparse.linalg.LinearOperator) or sparse.issparse(x):
        return change(name, x @ np.eye(x.shape[1]))
    is_array = isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "biuf"
    return change(name, x) if is_array or type(x) in _PYTHON_NUMBERS else x


def fields_of(result: object) -> dict[str, Array]:
    found: dict[str, Array] = {}
    _with_fields(lambda name, x: found.setdefault(name, np.array(x)), result)
    return found


def undefined(sources: Iterable[Value]) -> Value:
    """Zero, with a derivative of NaN in each of some values."""
    active = {id(x): x for x in sources if is_active(x)}
    zeros = [cast(total(scale(change_in(x), np.nan)), FLOAT) for x in active.values()]
    start: Value = np.zeros(())[()]
    return functools.reduce(add, zeros, start)


def rebuilt(
    result: object, fields: Mapping[str, Value], slopes: Mapping[str, Value], otherwise: Value
) -> Any:
    """`result` with the values of `fields`, and the derivatives of `slopes` or of `otherwise`."""

    def tracked(name: str, like: object) -> Any:
        value = fields[name]
        if value.dtype.kind == "f" and name not in _STEPWISE and size_of(value):
            is_known = name in slopes and size_of(slopes[name]) == size_of(value)
            shape = value.shape
            formula = (
                reshape_to(slopes[name], shape) if is_known else broadcast_to(otherwise, shape)
            )
            value = with_slope_of(value, cast(formula, value.dtype))
        return as_number(wrap(value)) if type(like) in _PYTHON_NUMBERS else wrap(value)

    return _with_fields(tracked, result)
