"""logsumexp, softmax and softplus."""

from typing import Any

import numpy as np
from scipy import special

from dispatchad.overloads.numpy.support import without_slope
from dispatchad.overloads.numpy.unmasked import inexact_array, unmasked_array
from dispatchad.tracking import overload


def _shift(x: Any, axis: Any) -> Any:
    """The largest entries, where finite. No result depends on them, so they carry no derivative."""
    largest = np.max(without_slope(x.real), axis, keepdims=True)
    return np.where(np.isfinite(largest), largest, 0)


def _log_total(shifted: Any, axis: Any) -> Any:
    """log Σ exp, which keeps the digits of terms far below a largest one of 1."""
    is_top = shifted == 0
    terms = np.exp(shifted)
    excess = np.sum(terms - is_top, axis, keepdims=True)
    tops = np.sum(is_top, axis, terms.dtype, keepdims=True)
    return np.log1p(excess + (tops - 1))


@overload(special.logsumexp)
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    a = inexact_array(a)
    if b is not None:
        a, b = np.broadcast_arrays(a, unmasked_array(b))
    if not a.size:
        return special.logsumexp(np.zeros(a.shape, a.dtype), axis, None, keepdims, return_sign)
    if not a.ndim:
        a = a[None]
    with np.errstate(all="ignore"):
        if b is None and not return_sign and a.dtype.kind == "f":
            shift = _shift(a, axis)
            results = [_log_total(a - shift, axis) + shift]
        else:
            results = _weighted(a, axis, 1 if b is None else b, return_sign)
    results = [(x if keepdims else np.squeeze(x, axis))[()] for x in results]
    return tuple(results) if return_sign else results[0]


def _weighted(a: Any, axis: Any, b: Any, return_sign: bool) -> list[Any]:
    shift = _shift(np.where(b == 0, -np.inf, a), axis)
    terms = np.exp(a - shift)
    # A zero weight cancels even an infinite term, but the slope in that weight is still the term.
    terms = np.where((b == 0) & ~np.isfinite(terms), 0, terms)
    total = np.sum(b * terms, axis, keepdims=True)
    if not return_sign:
        return [np.log(total) + shift]
    size = np.abs(total)
    return [np.log(size) + shift, total / size if total.dtype.kind == "c" else np.sign(total)]


@overload(special.softmax)
def softmax(x: Any, axis: Any = None) -> Any:
    x = inexact_array(x)
    terms = np.exp(x - np.max(without_slope(x.real), axis, keepdims=True))
    return terms / np.sum(terms, axis, keepdims=True)


@overload(special.log_softmax)
def log_softmax(x: Any, axis: Any = None) -> Any:
    x = inexact_array(x)
    shifted = x - _shift(x, axis)
    with np.errstate(divide="ignore"):
        return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))


if hasattr(special, "softplus"):  # since SciPy 1.15
    overload(special.softplus)(
        lambda x, out=None, **options: np.logaddexp(0, unmasked_array(x), out=out, **options)
    )
