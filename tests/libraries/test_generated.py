"""Code without source, and errors from within libraries."""

import ctypes
import dataclasses
import math

import numpy as np
import pytest
from checks import agrees, named
from scipy import cluster, linalg

import dispatchad as ad

X = np.array([0.7, 1.3, 0.4])


def helper(x):
    return np.array([math.exp(float(v)) for v in x])


def generated(source, **names):
    scope = {"helper": helper, "np": np, "math": math, **names}
    exec(source, scope)
    return scope["made"]


class Record:
    __init__ = generated("def made(self, x):\n    self.x = x\n    self.finish()")

    def finish(self):
        self.y = helper(self._x)

    x = property(None, lambda self, x: setattr(self, "_x", np.asarray(x, float)))


@named(
    generated("def made(*args, **kwargs):\n    return helper(*args, **kwargs)"),
    generated("def made(x):\n    return call(helper, x)", call=lambda f, x: f(x)),
    generated("def outer(f):\n    return lambda x: f(x)\nmade = outer(helper)"),
    generated("def made(x, *, f=helper):\n    return f(x)"),
    generated("def made(x):\n    return np.asarray([math.sin(v) for v in x], dtype=float)"),
    generated("def made(x):\n    return inner(x)", inner=generated("made = lambda x: helper(x)")),
    generated(
        "made = lambda x: helper(x) * (helper.__name__ == 'helper') * isinstance(1.0, float)"
    ),
    lambda x: Record(x).y,
)
def test_what_it_calls_is_rewritten(f):
    agrees(f, recordings=1)


def test_it_keeps_its_own_globals():
    f = generated("calls = 0\ndef made(x):\n    global calls\n    calls += 1\n    return x @ x")
    ad.gradient(f, X)
    assert f.__globals__["calls"] == 1


def test_a_replay_sees_what_it_reads():
    f = generated("made = lambda x: helper(x) * scale", scale=2.0)
    prepared = ad.prepare(f)
    prepared(X)
    f.__globals__["scale"] = 3.0
    assert np.allclose(prepared(X), 3 * np.exp(X))


def test_an_error_names_the_public_function_and_the_way_past():
    def f(x):
        return linalg.ldl(np.diag(x) + 1, lower=True)[1].sum()

    with pytest.raises(ad.DispatchADError) as caught:
        ad.gradient(f, X)
    message = str(caught.value)
    assert message.startswith("`linalg.ldl` cannot be differentiated: inside it, in scipy.linalg")
    assert "`ad.finite_difference(linalg.ldl)(np.diag(x) + 1, lower=True)`" in message
    assert (caught.value.filename, caught.value.lineno) == (__file__, f.__code__.co_firstlineno + 1)
    agrees(lambda x: ad.finite_difference(linalg.ldl)(np.diag(x) + 1, lower=True)[1].sum())


def test_an_error_when_the_library_is_the_function():
    with pytest.raises(ad.DispatchADError, match=r"^`scipy\.cluster\..*linkage` cannot"):
        ad.jacobian(cluster.hierarchy.linkage, np.outer(X, X[:2]))


def test_a_compiled_routine_is_named():
    routine = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(math.sin)
    with pytest.raises(ad.DispatchADError, match=r"ad\.finite_difference\(routine\)\(x\[0\]\)"):
        ad.gradient(lambda x: routine(x[0]), X)


def test_nobody_is_told_to_edit_a_library():
    scope = {"__name__": "library", "__file__": "site-packages/library.py"}
    exec("def convert(x):\n    return [float][0](x)", scope)
    convert = scope["convert"]
    with pytest.raises(ad.UntrackedError, match="finite_difference") as caught:
        ad.gradient(lambda x: convert(x[0]), X)
    assert "reload" not in str(caught.value)


def test_a_library_that_needs_the_real_type_is_named():
    with pytest.raises(
        ad.UntrackedError, match=r"ad\.finite_difference\(memoryview\)\(x\)"
    ) as caught:
        ad.gradient(lambda x: memoryview(x)[0], X)
    assert caught.value.filename == __file__


class Cell:
    def __init__(self, vectors):
        self.vectors = vectors

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.vectors, dtype)


class Floating:
    def __set__(self, instance, value):
        vars(instance)["number"] = float(value)


@dataclasses.dataclass(frozen=True)
class Frozen:
    value: Floating = Floating()


def with_nested_arrays(x):
    polynomials = np.empty((1, 2), object)
    polynomials[0, 0], polynomials[0, 1] = x, x[:2] ** 2
    return [one.item().sum() for one in np.nditer(polynomials.T, flags=["refs_ok"])]


@named(
    lambda x: np.linalg.det(Cell(np.diag(x) + 1)) * np.sum(Cell(x)),
    lambda x: Frozen(x[0]).number ** 2,
    lambda x: x.__array__() ** 2,
    with_nested_arrays,
)
def test_habits_of_libraries(f):
    agrees(f, recordings=1)
