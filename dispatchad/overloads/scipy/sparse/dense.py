"""A stand-in for the `np.matrix` that some methods of sparse matrices return."""

import functools
import operator
from typing import Any

import numpy as np

from dispatchad.errors import DispatchADError
from dispatchad.overloads.numpy.creation import array
from dispatchad.tracking import as_tracked_array
from dispatchad.tracking.calls import name_of
from dispatchad.tracking.exits import no_rule

# Functions whose result is a matrix if it has two axes, and those for which it never is.
_KEEPING = {np.linalg.inv, np.linalg.pinv, np.linalg.cholesky, np.dot, np.transpose, np.squeeze}
_LEAVING = {np.ravel, np.diag, np.trace, np.shape, np.ndim, np.size, np.linalg.norm}
_LEAVING |= {np.linalg.det, np.linalg.slogdet, np.linalg.eigvalsh, np.linalg.eigvals}


def _refusal(use: str) -> DispatchADError:
    return no_rule(f"{use} of an np.matrix (convert it with np.asarray, or use .toarray())")


def _unwrapped(x: Any) -> Any:
    return x.A if isinstance(x, DenseMatrix | np.matrix) else x


class DenseMatrix:
    """It has arithmetic of its own, so it does the little that is sure to agree with NumPy's."""

    __array_ufunc__ = None
    __array_priority__ = 2000.0
    ndim = 2

    def __init__(self, content: Any) -> None:
        self.A: Any = as_tracked_array(np.atleast_2d(content))
        self.shape, self.dtype, self.size = self.A.shape, self.A.dtype, self.A.size

    A1 = property(lambda self: self.A.ravel())
    T = property(lambda self: DenseMatrix(self.A.T))

    def __tracked_array__(self) -> Any:
        return self.A

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return array(self.A, object) if dtype is None else np.array(self.A, dtype)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        whole = function in (np.sum, np.mean, np.max, np.min) and len(args) == 1 and not kwargs
        if not (
            whole or function in _KEEPING or function in _LEAVING or function is np.linalg.solve
        ):
            raise _refusal(name_of(function))
        result = function(*map(_unwrapped, args), **kwargs)
        if function is np.linalg.solve:
            return DenseMatrix(result) if args[1] is not _unwrapped(args[1]) else result
        return DenseMatrix(result) if function in _KEEPING else result

    def __getitem__(self, key: Any) -> Any:
        part = self.A[key]
        if part.ndim == 1 and isinstance(key, tuple) and len(key) > 1 and np.isscalar(key[1]):
            part = part[:, None]
        return DenseMatrix(part) if part.shape else part

    def __len__(self) -> int:
        return len(self.A)

    def __mul__(self, other: Any) -> "DenseMatrix":
        other = _unwrapped(other)
        if not np.ndim(other):
            return DenseMatrix(self.A * other)
        return DenseMatrix(self.A @ (other if np.ndim(other) > 1 else np.atleast_2d(other)))

    def __rmul__(self, other: Any) -> "DenseMatrix":
        return DenseMatrix(_unwrapped(other) @ self.A if np.ndim(other) else other * self.A)

    def __bool__(self) -> bool:
        return bool(self.A)

    def __neg__(self) -> "DenseMatrix":
        return DenseMatrix(-self.A)

    def __getattr__(self, name: str) -> Any:
        if name in ("sum", "mean", "max", "min", "dot"):
            return functools.partial(getattr(np, name), self)
        if name in ("ravel", "flatten", "reshape", "transpose", "copy"):
            return lambda *args: DenseMatrix(getattr(self.A, name)(*args))
        if name in ("item", "tolist", "flat"):
            return getattr(self.A, name)
        if name.startswith("_") or not hasattr(np.matrix, name):
            raise AttributeError(name)
        raise _refusal(f"the attribute {name}")


def _operator(function: Any, swap: bool) -> Any:
    def apply(self: DenseMatrix, other: Any) -> DenseMatrix:
        a, b = self.A, _unwrapped(other)
        return DenseMatrix(function(b, a) if swap else function(a, b))

    return apply


def _in_place(function: Any) -> Any:
    def update(self: DenseMatrix, other: Any) -> DenseMatrix:
        self.A[...] = function(self, other).A
        return self

    return update


for _name in ("add", "sub", "mul", "truediv"):
    setattr(DenseMatrix, f"__i{_name}__", _in_place(getattr(operator, _name)))
for _name in ("eq", "ne"):
    setattr(DenseMatrix, f"__{_name}__", _operator(getattr(operator, _name), swap=False))
for _name in ("add", "sub", "truediv", "matmul"):
    setattr(DenseMatrix, f"__{_name}__", _operator(getattr(operator, _name), swap=False))
    setattr(DenseMatrix, f"__r{_name}__", _operator(getattr(operator, _name), swap=True))
