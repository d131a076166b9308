"""SciPy's Fourier, cosine and sine transforms."""

import functools
import math
from typing import Any

import numpy as np
import scipy.fft

from dispatchad.ir import Value
from dispatchad.overloads.numpy import fft
from dispatchad.overloads.numpy.support import inexact
from dispatchad.primitives.fourier import INVERSE_TYPE, trigonometric
from dispatchad.tracking import overload, wrap

# By (sine, type): the ends of the input and of the output that the orthogonal form reweighs.
_SPECIAL_ENDS: dict[tuple[bool, int], tuple[list[int], list[int]]] = {
    (False, 1): ([0, -1], [0, -1]),
    (False, 2): ([], [0]),
    (False, 3): ([0], []),
    (True, 2): ([], [-1]),
    (True, 3): ([-1], []),
}


def _one(
    name: str,
    /,
    x: Any,
    n: Any = None,
    axis: int = -1,
    norm: Any = None,
    overwrite_x: bool = False,
    workers: Any = None,
    *,
    plan: None = None,
) -> Any:
    return fft.transform_one(name, x, n, axis, norm)


def _many(
    name: str,
    usual: Any,
    /,
    x: Any,
    s: Any = None,
    axes: Any = ...,
    norm: Any = None,
    overwrite_x: bool = False,
    workers: Any = None,
    *,
    plan: None = None,
) -> Any:
    return fft.transform_many(name, usual, x, s, axes, norm)


for _name in fft.TRANSFORMS:
    overload(getattr(scipy.fft, _name))(functools.partial(_one, _name))
    overload(getattr(scipy.fft, f"{_name}2"))(functools.partial(_many, _name, (-2, -1)))
    overload(getattr(scipy.fft, f"{_name}n"))(functools.partial(_many, _name, None))
overload(scipy.fft.fftshift)(lambda x, axes=None: np.fft.fftshift(x, axes))
overload(scipy.fft.ifftshift)(lambda x, axes=None: np.fft.ifftshift(x, axes))
overload(scipy.fft.fftfreq)(lambda n, d=1.0: np.fft.fftfreq(int(n)) / d)
overload(scipy.fft.rfftfreq)(lambda n, d=1.0: np.fft.rfftfreq(int(n)) / d)


def _reweighed(x: Value, ends: list[int], weight: float) -> Value:
    weights = np.ones(x.shape[-1], x.dtype)
    weights[ends] = weight
    return x * weights if ends else x


def _real_transform(name: str, type: int, orthogonalize: Any, x: Value, n: Any, norm: Any) -> Value:
    if type not in INVERSE_TYPE:
        raise ValueError("invalid transform type")
    inverse, sine = name[0] == "i", "s" in name
    type, n = INVERSE_TYPE[type] if inverse else type, fft.points(n, x.shape[-1])
    orthogonal = norm == "ortho" if orthogonalize is None else orthogonalize
    before, after = ([], []) if orthogonal else _SPECIAL_ENDS.get((sine, type), ([], []))
    y = trigonometric(_reweighed(fft.resized(x, n), before, math.sqrt(0.5)), sine=sine, type=type)
    period = 2 * (n if type > 1 else n + 1 if sine else n - 1)
    factor = math.sqrt(period) * fft.normalisation(period, norm, inverse)
    return _reweighed(y, after, math.sqrt(2)) * factor


def real_many(
    name: str,
    /,
    x: Any,
    type: int = 2,
    s: Any = None,
    axes: Any = None,
    norm: Any = None,
    overwrite_x: bool = False,
    workers: Any = None,
    orthogonalize: Any = None,
) -> Any:
    value, transform = inexact(x), functools.partial(_real_transform, name, type, orthogonalize)
    for n, axis in fft.lengths_and_axes(value, s, axes):
        value = fft.along_axis(transform, value, n, axis, norm)
    return wrap(value)


def real_one(
    name: str, /, x: Any, type: int = 2, n: Any = None, axis: int = -1, *args: Any, **kwargs: Any
) -> Any:
    return real_many(name, x, type, n, axis, *args, **kwargs)


for _name in ("dct", "idct", "dst", "idst"):
    overload(getattr(scipy.fft, _name))(functools.partial(real_one, _name))
    overload(getattr(scipy.fft, f"{_name}n"))(functools.partial(real_many, _name))
