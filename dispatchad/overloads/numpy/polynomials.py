"""Polynomials. `np.polynomial` is recorded through.

NumPy drops the highest coefficients of a polynomial if they are zero. One that depends on the
input is kept here, since it has a derivative all the same.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import polyutils

from dispatchad.ir import Instruction, Value, shape_of
from dispatchad.ir.instruction import concrete
from dispatchad.overloads.numpy.convolutions import convolve
from dispatchad.overloads.numpy.support import (
    as_array,
    as_inexact,
    record_through,
    through,
)
from dispatchad.primitives.arithmetic import convert
from dispatchad.primitives.operation import Transpose
from dispatchad.private_names import set_coefficients
from dispatchad.rewriting import see
from dispatchad.rewriting.promotion import note_fresh
from dispatchad.tracking import overload, plain, replaces, strong_operand
from dispatchad.tracking.exits import ACTIVE, PLAIN, status

through("poly polyfit")


@overload(np.vander)
def vander(x: Any, N: Any = None, increasing: bool = False) -> Any:
    x = as_array(x)
    if x.ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    powers = [np.ones(len(x), np.result_type(x, int))]
    count = len(x) if N is None else plain(N)
    while len(powers) < count:
        powers.append(powers[-1] * x)
    table = np.stack(powers if increasing else powers[::-1], 1)
    return table if count else table[:, :0]


def _dependence(value: Value, depth: int = 64) -> Any:
    """NaN where `value` may depend on the input, and zero where it is known not to."""
    if type(value) is not Instruction or not value.active:
        return np.zeros(shape_of(value))
    step: Any = value.primitive
    if step is convert and depth:
        return _dependence(value.operands[0], depth - 1)
    if not depth or not getattr(step, "linear", False) or value.dtype.kind != "f":
        return np.full(value.shape, np.nan)
    deeper = depth // 2 if len(value.operands) > 1 else depth - 1  # which bounds the search
    operands = [
        _dependence(x, deeper) if type(step.rule(i)) is Transpose else concrete(x)
        for i, x in enumerate(value.operands)
    ]
    if any(x is None for x in operands):  # an index that a long recording has dropped
        return np.full(value.shape, np.nan)
    return step.evaluate(*operands, **value.params)


def _significant_length(lowest_first: Any) -> int:
    """How many coefficients remain without the highest ones that are zero for every input."""
    length = len(lowest_first)
    if status(lowest_first) is ACTIVE:
        varies = np.isnan(_dependence(strong_operand(lowest_first)))
    else:
        varies = np.zeros(length, bool)
    while length > 1 and not varies[length - 1] and lowest_first[length - 1] == 0:
        length -= 1
    return length


def _trimmed(highest_first: Any) -> Any:
    return highest_first[len(highest_first) - _significant_length(highest_first[::-1]) :]


overload(polyutils.trimseq)(lambda seq: seq[: _significant_length(as_array(seq))])


@overload(np.poly1d)
def poly1d(c_or_r: Any, r: bool = False, variable: Any = None) -> Any:
    coefficients = np.atleast_1d(as_array(see(np.poly)(c_or_r) if r else c_or_r))
    if coefficients.ndim > 1:
        raise ValueError("Polynomial must be 1d only.")
    polynomial = np.poly1d([0], variable=variable)
    set_coefficients(polynomial, _trimmed(coefficients))
    return polynomial


def _takes_poly1d(target: Any, count: int = 2, gives_poly1d: bool = True) -> Callable[..., Any]:
    """Register a function of coefficients, for one whose first arguments may be `np.poly1d`."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            opened = [x.coeffs if isinstance(x, np.poly1d) else x for x in args[:count]]
            if status((opened, args, kwargs)) is PLAIN:
                return note_fresh([target(*args, **kwargs)])
            result = function(*opened, *args[count:], **kwargs)
            if not (gives_poly1d and any(isinstance(x, np.poly1d) for x in args[:count])):
                return result
            return tuple(map(poly1d, result)) if type(result) is tuple else poly1d(result)

        overload(target)(replaces(target)(call))
        return function

    return register


@_takes_poly1d(np.polyval, 1, gives_poly1d=False)
def polyval(p: Any, x: Any) -> Any:
    if isinstance(x, np.poly1d):
        return poly1d(functools.reduce(lambda y, c: polyadd(polymul(y, x.coeffs), c), p, [0]))
    x = as_array(x)
    y = np.zeros(x.shape, x.dtype)[()]
    for coefficient in as_array(p):
        y = y * x + coefficient
    return y


@_takes_poly1d(np.polyadd)
def polyadd(a1: Any, a2: Any) -> Any:
    a, b = (np.atleast_1d(as_array(x)) for x in (a1, a2))
    length = max(len(a), len(b))
    return np.pad(a, (length - len(a), 0)) + np.pad(b, (length - len(b), 0))


_takes_poly1d(np.polysub)(lambda a1, a2: polyadd(a1, -as_array(a2)))
_takes_poly1d(np.polyder, 1)(functools.partial(record_through, np.polyder))
_takes_poly1d(np.polyint, 1)(functools.partial(record_through, np.polyint))


@_takes_poly1d(np.polymul)
def polymul(a1: Any, a2: Any) -> Any:
    return convolve(*[_trimmed(np.atleast_1d(as_array(x))) for x in (a1, a2)])


@_takes_poly1d(np.polydiv)
def polydiv(u: Any, v: Any) -> Any:
    u, v = (np.atleast_1d(as_inexact(x)) for x in (u, v))
    terms = []
    while len(u) >= len(v):
        terms.append(u[0] / v[0])
        u = np.concatenate([u[1 : len(v)] - terms[-1] * v[1:], u[len(v) :]])
    return as_array(terms or [0.0]), _trimmed(u) if len(u) else np.zeros(1, u.dtype)


@_takes_poly1d(np.roots, 1, gives_poly1d=False)
def roots(p: Any) -> Any:
    p = _trimmed(np.atleast_1d(as_inexact(p)))
    p, at_zero = np.split(p, [_significant_length(p)])
    if len(p) < 2:
        return np.zeros(len(at_zero))
    companion = np.concatenate([-p[None, 1:] / p[0], np.eye(len(p) - 2, len(p) - 1, dtype=p.dtype)])
    found = np.linalg.eigvals(companion)
    if found.dtype.kind != p.dtype.kind and not np.any(found.imag):
        found = found.real  # from NumPy 2.5 on, `eigvals` leaves this to its callers
    return np.concatenate([found, np.zeros(len(at_zero), p.dtype)])
