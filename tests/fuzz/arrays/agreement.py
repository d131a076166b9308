"""The check of native code against plain NumPy, eager derivatives and differences.

Eager derivatives pass through neither the optimiser nor a back end. They share only the rules with
compiled ones, and the differences check those.
"""

import contextlib
import re
from collections import Counter
from unittest import mock

import numpy as np

import dispatchad as ad
from dispatchad.backends.native import jit, runner, threads, tiles
from dispatchad.processors import THREAD_LIMIT

from ..agreement import matches_differences
from ..memory import watching_memory

_VECTOR_UNITS = [jit.VectorUnit(8, 32), jit.VectorUnit(4, 16), jit.VectorUnit(2, 32)]
_TOLERANCE = 1e-9  # of an array's largest entry
_NOISE = 1e-12  # of the largest entry in any array, because terms may cancel to nothing


class _Gradient:
    """`expected` and `replayed` give arrays by name."""

    def __init__(self, f, setting):
        self.f, self.names, self.v = f, setting.variables, setting.point(9)[0]

    def named(self, what, arrays):
        return {f"{what} for {name}": x for name, x in zip(self.names, arrays, strict=True)}

    def record(self, x, d):
        return ad.GradientTape(self.f, x, args=d)

    def expected(self, x, d):
        return self.named("gradient", ad.gradient(self.f, x, args=d)) | {"value": self.f(*x, *d)}

    def replayed(self, replay, x, d):
        value, gradient = ad.value_and_gradient(replay, x, args=d)
        return self.named("gradient", gradient) | {"value": value}


class _HessianProduct(_Gradient):
    def expected(self, x, d):
        return super().expected(x, d) | self.named("H v", ad.hvp(self.f, x, self.v, args=d))

    def replayed(self, replay, x, d):
        product = ad.hvp(replay, x, self.v, args=d)
        return super().replayed(replay, x, d) | self.named("H v", product)


class _WideJacobian(_Gradient):
    """A few totals of many variables, which takes reverse mode."""

    def record(self, x, d):
        return ad.JacobianTape(self.f, x, args=d)

    def expected(self, x, d):
        rows = [ad.vjp(self.f, x, w, args=d)[1] for w in np.eye(len(self.f(*x, *d)))]
        blocks = [np.reshape(block, (len(rows), -1)) for block in zip(*rows, strict=True)]
        return self.named("Jacobian", blocks)

    def replayed(self, replay, x, d):
        return self.named("Jacobian", ad.jacobian(replay, x, args=d))


class _TallJacobian(_Gradient):
    """Many outputs along three directions, which takes forward mode."""

    def __init__(self, f, setting):
        self.f, self.directions = f, [setting.point(9 + i)[0] for i in range(3)]

    def moved(self, p, *inputs):
        steps = zip(inputs, *self.directions, strict=False)
        x = [one + p[0] * u + p[1] * v + p[2] * w for one, u, v, w in steps]
        return self.f(*x, *inputs[len(x) :])

    def record(self, x, d):
        return ad.JacobianTape(self.moved, np.zeros(3), args=x + d)

    def expected(self, x, d):
        columns = [ad.jvp(self.f, x, v, args=d)[1] for v in self.directions]
        return {"Jacobian": np.stack(columns, axis=1)}

    def replayed(self, replay, x, d):
        return {"Jacobian": ad.jacobian(replay, np.zeros(3), args=x + d)}


_OPERATORS = {
    "gradient": _Gradient,
    "hvp": _HessianProduct,
    "wide jacobian": _WideJacobian,
    "tall jacobian": _TallJacobian,
}


@contextlib.contextmanager
def _with_threads(setting):
    """The seed sets cores and vectors, so that any machine makes the same code. Yields splits."""
    small = {"WORK_PER_THREAD": 3000, "SMALLEST": 256, "TILE_BYTES": 4096}
    with (
        mock.patch.multiple(tiles, **small) if setting.splits_eagerly else contextlib.nullcontext(),
        mock.patch.object(jit, "vector_unit", lambda: _VECTOR_UNITS[setting.seed % 3]),
        mock.patch.object(threads, "most_threads", lambda: setting.cores),
        mock.patch.object(runner, "threads_allowed", lambda: THREAD_LIMIT.get() or setting.cores),
        mock.patch.object(threads, "_team", wraps=threads._team) as splits,
    ):
        yield splits


def _noting_vectors(counts):
    optimise = jit._optimise

    def noted(module, *args):
        optimise(module, *args)
        counts["vectorised"] |= bool(re.search(r"<([2-9]|\d\d+) x double>", str(module)))

    return mock.patch.object(jit, "_optimise", noted)


def _disagreements(found, expected):
    sizes = {what: np.abs(array).max() for what, array in expected.items()}
    assert np.isfinite(list(sizes.values())).all(), "the reference is not finite"
    for what, array in expected.items():
        if np.shape(found[what]) != np.shape(array):
            yield f"{what}: shape {np.shape(found[what])} for {np.shape(array)}"
            continue
        errors = np.abs(found[what] - array)
        is_wrong = ~(errors <= _TOLERANCE * sizes[what] + _NOISE * max(1, *sizes.values()))
        if is_wrong.any():
            first, last = np.argwhere(np.atleast_1d(is_wrong))[[0, -1]].tolist()
            where = f"{is_wrong.sum()} of {is_wrong.size} entries, from {first} to {last}"
            yield f"{what}: off by {errors.max():.2g} in {sizes[what]:.2g}, at {where}"


def _compare(operator, tape, found, point):
    expected = operator.expected(*point)
    if faults := list(_disagreements(found, expected)):
        # The NumPy back end runs the same optimised graph, so it tells where to look.
        other = operator.replayed(ad.compile(tape, "numpy"), *point)
        verdict = "is wrong too" if any(_disagreements(other, expected)) else "is right"
        raise AssertionError("\n".join([*faults, f"The NumPy back end {verdict}."]))


def _matches_differences(f, setting, x, d):
    # The inputs that tie stay where they are, because a tie is a kink.
    v = tuple(setting.sample(name, 8) * (name[0] == "x") for name in setting.variables)

    def along(t):
        return f(*[one + t * step for one, step in zip(x, v, strict=True)], *d)

    return matches_differences("eager jvp", ad.jvp(f, x, v, args=d)[1], along, 0.0, 1.0)


def _replayed(operator, replay, point, watch):
    given = [tuple(map(watch.guarded, group)) for group in point]
    found = operator.replayed(replay, *given)
    assert all(map(np.array_equal, sum(given, ()), sum(point, ()))), "the inputs were changed"
    return found


def _check(f, setting, watch):
    operator = _OPERATORS[setting.operator](f, setting)
    recorded, point = setting.point(0), setting.point(1)
    tape = operator.record(*recorded)
    replay = ad.compile(tape, "native")
    found = _replayed(operator, replay, point, watch)
    _compare(operator, tape, found, point)
    # A total left over from the call between, or a race of threads, would change the answer.
    operator.replayed(replay, *recorded)
    with ad.limits(max_threads=1):
        for what, again in operator.replayed(replay, *point).items():
            assert np.array_equal(again, found[what]), f"{what}: differs on one thread"
    assert replay.recordings == 1, "it was recorded again, so its kernel gave no answer"
    return {"compared with differences": int(_matches_differences(f, setting, *point))}


def check_program(program):
    """Raise, with the program as a note, if it goes wrong. Returns what was done as counts of 1."""
    setting, counts = program.setting, Counter()
    try:
        with (
            program.function() as f,
            watching_memory() as watch,
            _with_threads(setting) as splits,
            _noting_vectors(counts),
        ):
            counts.update(_check(f, setting, watch))
    except Exception as error:
        error.add_note(f"Seed {setting.seed}:\n{program}")
        raise
    way = "split eagerly" if setting.splits_eagerly else "split at the usual size"
    return counts + Counter({setting.operator: 1, way: int(splits.called)})
