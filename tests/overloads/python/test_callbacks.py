"""NumPy functions that call the user's function back."""

import math

import numpy as np
import pytest
from checks import check

X = np.array([0.3, 0.7, 1.9])
T = np.arange(6.0).reshape(2, 3)


@np.vectorize
def kinked(a, b=2.0):
    return math.sin(a * b) if a > 0.5 else a * a


@np.vectorize(otypes=[float], excluded={"terms"})
def series(a, terms):
    return 0 if a < 0.5 else sum(c * math.pow(a, k) for k, c in enumerate(terms))


BOTH = np.vectorize(lambda a: (math.sin(a), math.cos(a)))
LENGTH = np.vectorize(lambda row, c: c * math.hypot(*row), signature="(n),()->()")
OBJECTS = np.frompyfunc(math.atan2, 2, 1)


class Model:
    def __init__(self, rate):
        self.rate = rate

    def at(self, t):
        return math.exp(-self.rate * t)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: kinked(x) + kinked(T, b=x[0]) + kinked(x[1], x) + kinked(list(x)),
        lambda x: series(x, terms=[1.0, x[0], 2.0]),
        lambda x: np.multiply(*BOTH(x)),
        lambda x: LENGTH(T + x, x[0]),
        lambda x: np.vectorize(Model(x[0]).at)(T) + np.vectorize(float)(x),
        lambda x: np.vectorize(lambda v: 1 if v < 0.5 else v)(x) * x,  # NumPy makes these integers
        lambda x: x * (np.vectorize(lambda t: "ab"[int(t > 2)] * 2)(T) == "aa"),
        lambda x: OBJECTS(x, 2.0).astype(float) + OBJECTS(x[0], x[1]),
        lambda x: np.frompyfunc(lambda t: math.sin(t * x[0]), 1, 1)(T).astype(float),
        lambda x: np.apply_along_axis(lambda row: math.hypot(*row), 1, T + x),
        lambda x: np.apply_along_axis(lambda c, k: np.outer(c, x) * k, 0, T, k=x[0]),
        lambda x: np.apply_along_axis(np.cumsum, -1, T * x),
        lambda x: np.apply_over_axes(lambda a, axis: np.asarray(a).sum(axis) ** 2, T * x, [0, 1]),
        lambda x: np.piecewise(x, [x < 0.5, x > 1], [np.sin, lambda v: np.asarray(v) ** 2, 3]),
        lambda x: np.piecewise(T, [x[2] > T], [lambda t: t * math.exp(x[0]), x[1]]),
        lambda x: np.piecewise(x[0], x[0] > 0, [lambda v: v**3, 0]),
        lambda x: np.fromfunction(lambda i, j: math.sin(x[0]) * i + x[j], (2, 3), dtype=int),
    ],
)
def test_callback(f):
    check(f, X)
