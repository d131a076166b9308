"""The ways in which real code converts, inspects and prints values."""

import collections
import copy
import logging
import math
import numbers
import pickle
import warnings

import numpy as np
import pytest
from checks import assert_close, check, finite_differences

import dispatchad as ad

X = np.array([0.3, 0.7, 1.9])
A = np.array([[1.0, 2.0, 0.5], [0.0, -1.0, 3.0]])

EXITS = [
    lambda v: np.asarray(v) + np.asarray(v, dtype=float) + np.asanyarray(v, np.float64),
    lambda v: np.array(v) + np.array(v, "d", ndmin=1) + np.array([v[0], 1, v[2]]),
    lambda v: np.atleast_1d(v[0]) * np.atleast_1d(list(v)) * np.atleast_2d(v)[0],
    lambda v: np.fromiter((e**2 for e in v), float) + np.fromiter(v, dtype="f8", count=3),
    lambda v: v.astype(float) + v.astype(complex).real + v[0].astype("float64"),
    lambda v: float(v[0]) * complex(v[1]).real * np.float64(v[2]) * np.float64(v) * np.double(v[0]),
    lambda v: v[0].item() * v.item(1) * v[2:].item() * sum(v.tolist()) * v[0].tolist(),
    lambda v: sum(v) * sum(e * e for e in v) * sum([v, v], 1.0) * sum(np.outer(v, v)),
    lambda v: min(v) * max(v) * max(v[0], v[1], 0.5) * min([v[2], 1]) * max([], default=v[0]),
    lambda v: abs(v) * abs(-v[0]) * pow(v, 2) * pow(2, v[1]) * round(v[2]) * divmod(v[2], 0.8)[1],
    lambda v: A.dot(v) + A.dot(list(v)) + A @ list(v) + np.ndarray.dot(A, v),
    lambda v: A[0].clip(v[0], v[2]) + A[0] * [v[0], v[1], 2] + (tuple(v) - A[1]),
    lambda v: A[0][np.argmax(v)] * A[1, v.argmin()] * A.take(np.argmax(v)) * v,
    lambda v: A[:, v > 0.5].sum() * [4, 5, 6][np.argmax(v)] * A[0, int(v[2])] * v,
    lambda v: np.sum([v[0], v[1]]) * np.exp([v[0], 1]) * np.dot([v[0], 1], [2, v[2]]),
    lambda v: copy.deepcopy({"v": [v]})["v"][0] * copy.copy(v) * copy.deepcopy(v[0]),
    lambda v: v.flat[1] * sum(v.flat) * v.real * (v.imag + 1) * (1j * v).imag * float(v[0]).real,
    lambda v: np.array(list(v), dtype=object).astype(float) * np.array(list(map(float, v))),
    lambda v: np.array([[float(v[0])]]) * math.exp(np.array(v[1])) * float(np.asarray(v[2])),
]


@pytest.mark.parametrize("through", EXITS)
def test_exit_keeps_the_derivative(through):
    check(through, X)


@pytest.mark.parametrize("through", EXITS)
def test_exit_does_not_freeze_args(through):
    def f(x, data, weight):
        return x[0] * np.sum(through(data)) + x[1] * np.sum(through(weight * X))

    tape = ad.GradientTape(f, X, args=(X, 1.0))
    for args in [(X + 0.01, 1.01), (X[::-1].copy(), 0.9)]:
        expected = finite_differences(lambda x, args=args: f(x, *args), X)[0]
        assert_close(ad.gradient(tape, X, args=args), expected, 1e-6)


class Wrapper:
    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.values, dtype)


def test_array_likes_of_the_users():
    check(lambda x: np.asarray(Wrapper(x)) * np.array(collections.deque(x), float), X)


def _description(v):
    kinds = (np.ndarray, float, int, complex, np.floating, np.generic, numbers.Real, list)
    names = ("__len__", "__iter__", "shape", "dtype", "ndim", "item", "__array__", "real")
    return (
        type(v),
        [isinstance(v, kind) for kind in kinds],
        [hasattr(v, name) for name in names],
        getattr(v, "shape", None),
        (np.isscalar(v), np.iterable(v), np.ndim(v), np.shape(v), np.size(v), callable(v)),
        (np.isrealobj(v), np.iscomplexobj(v), np.result_type(v)),
    )


@pytest.mark.parametrize(
    "value",
    [
        lambda x, w: x,
        lambda x, w: x[0],
        lambda x, w: float(x[0]),
        lambda x, w: np.asarray(x[0]),
        lambda x, w: x[0] > 0,
        lambda x, w: np.argmax(x),
        lambda x, w: math.floor(x[0]),
        lambda x, w: max(x[0], 2.0),
        lambda x, w: w,
        lambda x, w: w > 0,
        lambda x, w: np.zeros(2),
    ],
)
def test_tracked_values_look_plain(value):
    seen = []

    def f(x, w):
        seen.append(_description(value(x, w)))
        return x[0]

    f(X, 2.0)
    ad.gradient(f, X, args=(2.0,))
    ad.GradientTape(f, X, args=(2.0,))
    assert seen[1] == seen[0]
    assert seen[2] == seen[0]


def test_python_keeps_the_first_at_a_tie():
    def f(x):
        return max(x[0], x[1]) + 10 * min(x[1], x[0]) + 100 * max(x) + 1000 * max(1.0, x[2])

    tape, tie = ad.GradientTape(f, X), np.ones(3)
    assert_close(ad.gradient(f, tie), [101, 10, 0])
    assert_close(ad.gradient(tape, tie), [101, 10, 0])
    assert tape.recordings == 1


def test_sorting_replays_in_any_order():
    check(lambda x: np.array(sorted(x)) * sorted(x, reverse=True)[0], X, X[::-1])


def test_max_passes_over_nan_as_python_does():
    tape = ad.GradientTape(lambda x: max(x) + max(x[0], x[1]), X)
    assert_close(ad.gradient(tape, np.array([1.0, np.nan, 2.0])), [1, 0, 1])


def test_clamped_root_has_no_slope_outside():
    check(lambda x: math.sqrt(max(x[0], 0)) + np.sqrt(max(0.0, x[1])), X, -X)


def test_printing(capsys, caplog):
    def f(x):
        print(x, x[0], [x[1]], f"{x[0]:.2f} {x!r}", "{:5.1e}".format(float(x[2])))  # noqa: UP032
        print("%g %d %s" % (x[0], x[2], x), "%(a).1f" % {"a": x[1]}, "%f" % x[0])  # noqa: UP031
        print(np.array2string(x, precision=1), round(x[0], 2), np.round(x, 1), x.tolist())
        logging.getLogger("model").warning("loss %.3f", x[0])
        return x @ x

    f(X)
    expected = capsys.readouterr().out
    assert_close(ad.gradient(f, X), 2 * X)
    assert capsys.readouterr().out == expected
    assert caplog.messages == ["loss 0.300"] * 2
    assert {record.funcName for record in caplog.records} == {"f"}
    check(f, X)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: float(str(x[0])),
        lambda x: float(f"{x[0]:.12f}"),
        lambda x: float("%r" % float(x[0])),  # noqa: UP031
        lambda x: pickle.loads(pickle.dumps(x)).sum(),
    ],
)
def test_lossy_exit_raises(f):
    with pytest.raises(ad.UntrackedError, match=r"test_exits\.py"):
        ad.gradient(f, X)


def test_warnings_turned_into_errors_are_a_branch():
    def f(x):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            try:
                return np.log(x[0]) * x[1]
            except RuntimeWarning:
                return 5 * x[2]

    assert_close(ad.gradient(ad.GradientTape(f, X), -X), [0, 0, 5])
    assert_close(ad.gradient(ad.GradientTape(f, -X), X), ad.gradient(f, X))
