"""Elementwise leaves of NumPy functions that are not ufuncs with one result."""

from typing import Any

import numpy as np

from dispatchad.ir import Array, Value
from dispatchad.primitives.elementwise import Elementwise, signature_of
from dispatchad.primitives.operation import draw, sample

frexp_exponent = Elementwise(
    "frexp_exponent",
    lambda x: np.frexp(x)[1],
    lambda x: (np.result_type(x, np.float16), np.dtype(np.intc)),
    [None],
    lambda: [sample(np.array([0.3, -1.5, 5.0])), sample(np.float64(0.7))],
)


def _bessel(x: Array, *, order: int) -> Any:
    if order == 0:
        return np.i0(x)[()]
    from scipy.special import iv  # slow to import, and only derivatives need it

    return iv(order, x).astype(x.dtype)


def _bessel_slope(y: Value, x: Value, *, order: int) -> Value:
    above = integer_bessel_i(x, order=order + 1)
    return 0.5 * (integer_bessel_i(x, order=order - 1) + above) if order else above


integer_bessel_i = Elementwise(
    "integer_bessel_i",
    _bessel,
    signature_of(np.exp),
    [_bessel_slope],
    lambda: [sample(draw(5), order=0), sample(draw(), order=2)],
)
