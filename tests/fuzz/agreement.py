"""The check that every way to differentiate a program agrees."""

import contextlib
from collections import Counter

import numpy as np

import dispatchad as ad

from .memory import watching_memory
from .operators import OPERATORS
from .program import LARGEST_VALUE
from .tuning import tuned

_STEP = 1e-6
_LONGEST_ON_JAX = 120  # instructions; XLA takes seconds over more


def _plain(f, x, d):
    return np.array(f(x.copy(), d.copy()))


def _assert_same(what, actual, expected, tolerance):
    assert np.shape(actual) == np.shape(expected), f"{what}: shape {np.shape(actual)}"
    error = np.abs(actual - expected).max(initial=0) / np.abs(expected).max(initial=1)
    assert error <= tolerance, f"{what}: off by {error:.2g}"


def matches_differences(what, slope, g, x, v):
    """Assert that `g` has this slope along `v`. Returns whether a nonzero one was judged.

    An entry whose two one-sided slopes differ is at a kink or a jump, and is not judged.
    """
    before, here, after = (np.array(g(x + k * _STEP * v)) for k in (-1, 0, 1))
    if not before.shape == here.shape == after.shape:
        return False
    central = (after - before) / (2 * _STEP)
    scale = max(np.abs(slope).max(initial=1), np.abs(here).max(initial=1))
    is_smooth = np.abs(after - 2 * here + before) / _STEP < 1e-5 * scale
    _assert_same(what, np.where(is_smooth, central, slope) / scale, slope / scale, 1e-5)
    return bool(np.any(is_smooth & (central != 0)))


class _Checker:
    def __init__(self, program, f, watch):
        self.setting, self.f, self.watch = program.setting, f, watch
        self.rounds = "np.float32)" in program.source  # to single precision, whatever `x` is
        self.tolerance = 2e-3 if self.rounds or self.setting.dtype == "float32" else 1e-8
        self.operator = OPERATORS[self.setting.operator](f, self.setting)
        self.counts = Counter()

    def same(self, what, actual, expected):
        _assert_same(what, actual, expected, self.tolerance)

    def runs_at(self, point):
        try:
            with np.errstate(all="raise", under="ignore"):
                return bool(np.all(np.abs(_plain(self.f, *point)) < 100 * LARGEST_VALUE))
        except (
            ValueError,
            IndexError,
            TypeError,
            AttributeError,
            ArithmeticError,
        ):  # as for a shorter mask
            return False

    def modes(self, x, d):
        """The value against NumPy's, and forward mode against reverse mode and differences."""
        y, v = _plain(self.f, x, d), self.setting.sample(6)
        w = self.setting._replace(shape=y.shape, dtype=y.dtype).sample(7)
        value, pushed = ad.jvp(self.f, x, v, args=(d,))
        self.same("value", value, y)
        assert value.dtype == y.dtype, f"value: {value.dtype} for {y.dtype}"
        pulled = ad.vjp(self.f, x, w, args=(d,))[1]
        scale = max(1, np.sum(np.abs(w * pushed)))
        self.same("vjp", np.sum(pulled * v) / scale, np.sum(w * pushed) / scale)
        if self.rounds:
            return
        if x.dtype != float:  # differences need double precision
            x, d, v = (np.float64(one) for one in (x, d, v))
            pushed = ad.jvp(self.f, x, v, args=(d,))[1]
        if matches_differences("jvp", pushed, lambda x: _plain(self.f, x, d), x, v):
            self.counts["compared with differences"] = 1
        if self.operator.order == 2:
            loss = self.operator.function
            product = ad.hvp(loss, x, v, args=(d,))
            if matches_differences("hvp", product, lambda x: ad.gradient(loss, x, args=(d,)), x, v):
                self.counts["second order compared"] = 1

    def laid_out(self, x):
        """A copy of `x` between guard zones."""
        layout = self.setting.layout
        if not x.shape:
            return x
        if layout == "strided":
            return self.watch.guarded(np.stack([x, np.nan * x], -1))[..., 0]
        if layout == "reversed":
            return self.watch.guarded(x[::-1])[::-1]
        return self.watch.guarded(x, shift=layout == "unaligned")

    def replays(self, first):
        tape = self.operator.record(*first)
        replays = {"tape": tape}
        for name in self.setting.backends:
            if name != "jax" or len(tape) <= _LONGEST_ON_JAX:
                replays[name] = ad.compile(tape, name)
        return replays

    def replay(self, replays, x, d):
        expected = self.operator.expected(x, d)
        for name, replay in replays.items():
            given = self.laid_out(x), self.laid_out(d)
            found = self.operator.replayed(replay, *given, self.watch.guarded)
            for what, one in found.items():
                self.same(f"{name} {what}", one, expected[what])
            assert all(map(np.array_equal, given, (x, d))), f"{name}: changed its inputs"
            if name != "tape" and replay.recordings == 1:  # so its kernel gave the answer
                self.counts[f"on {name}"] = 1

    def check(self):
        sample = self.setting.sample
        first, far = (sample(0), sample(1)), (sample(4), sample(5))
        # Near the first point the path is mostly the same; at the other it often is not.
        near = first[0] + sample(2) / 500, first[1] + sample(3) / 500
        points = [*filter(self.runs_at, [near, *[far] * self.setting.goes_far])] or [first]
        self.modes(*points[0])
        replays = self.replays(first)
        for point in points:
            self.replay(replays, *point)


def check_program(program):
    """Raise if any two ways disagree. Returns which comparisons could be made, as counts of 1."""
    with contextlib.ExitStack() as stack:
        f = stack.enter_context(program.function())
        watch = stack.enter_context(watching_memory())
        rolled = stack.enter_context(tuned(program.setting))
        checker = _Checker(program, f, watch)
        checker.check()
    return checker.counts + rolled
