"""The check that a program does with staging what it does in plain Python."""

import collections
import contextlib
import dataclasses
import io
import random
import warnings
from typing import Any, NamedTuple

import numpy as np

import dispatchad as ad
from dispatchad.tracking import Tracked

from ..agreement import matches_differences
from ..memory import watching_memory
from ..program import Program, Setting
from ..tuning import tuned
from . import surroundings
from .observer import thresholds, without_staging
from .writer import Writer

_OPERATORS = {"gradient": 90, "jvp": 7, "hessian": 3}
_BACKENDS = {"numpy": 930, "native": 67, "jax": 3}
_LENGTHS = {400: 72, 550: 26, 1000: 2}  # in characters, at most: the cost grows faster
_REPLAYS, _MOST_RECORDINGS = 3, 2
_SINGLE, _DOUBLE = 1e-5, 1e-8  # tolerances


class Case(NamedTuple):
    program: Program
    raises: tuple  # what an arm of it may raise


def case_for(seed, backend=None, longest=None):
    rng = random.Random(seed)
    longest = longest or rng.choices(list(_LENGTHS), list(_LENGTHS.values()))[0]
    while len(source := (writer := Writer(rng)).source()) > longest:
        pass
    operator, usual = (
        writer.rng.choices(list(weights), list(weights.values()))[0]
        for weights in (_OPERATORS, _BACKENDS)
    )
    setting = Setting(
        seed,
        (writer.length,),
        operator=operator,
        backends=(backend or usual,),
        saves_memory=writer.chance(0.1),
        optimises=writer.chance(0.5),
    )
    return Case(Program(setting, "", source), tuple(writer.raises))


def _described(x):
    """Nested lists of names of types, and of plain values."""
    x = x.peek() if isinstance(x, Tracked) else x
    if type(x) is float and x.is_integer():
        return int(x)  # a tape may hold an int as a float, so the program reports types itself
    if isinstance(x, np.ndarray | np.generic):
        return [type(x).__name__, x.dtype.name, x.tolist()]
    if isinstance(x, list | tuple | collections.deque):
        return [type(x).__name__, *map(_described, x)]
    if isinstance(x, dict):
        return _described(list(x.items()))
    if isinstance(x, surroundings.Box) or dataclasses.is_dataclass(type(x)):
        return [type(x).__name__, _described(getattr(x, "__dict__", (x.p, x.q)))]
    if isinstance(x, np.random.Generator):
        return x.bit_generator.state["state"]["state"]
    return "function" if callable(x) and not isinstance(x, type) else x


def _differences(a, b, tolerance):
    """The pairs of parts that differ."""
    if type(a) is type(b) is list and len(a) == len(b):
        return [pair for x, y in zip(a, b, strict=True) for pair in _differences(x, y, tolerance)]
    return [] if _is_same(a, b, tolerance) else [(a, b)]


def _is_same(a, b, tolerance):
    if type(a) is type(b) and type(a) in (float, complex):
        return a == b or (a != a and b != b) or abs(a - b) <= tolerance * max(1, abs(b))
    return type(a) is type(b) and a == b


class Run(NamedTuple):
    answer: Any  # a value, and perhaps a derivative
    error: Exception | None
    effects: dict


class Checker:
    def __init__(self, program, f, counts):
        self.setting, self.f, self.counts = program.setting, f, counts
        self.backend, self.direction = self.setting.backends[0], self.setting.sample(99)
        self.tolerance = _SINGLE if "float32" in program.source else _DOUBLE
        self.state = {}
        f.__globals__.update(surroundings.NAMES)

    def _reset(self, number):
        """Each object stays the same one where it can, so that a recording can be replayed."""
        for name, new in surroundings.state(number).items():
            old = self.state.setdefault(name, new)
            if isinstance(new, np.ndarray | list):
                old[:] = new
            elif isinstance(new, np.random.Generator):
                old.bit_generator.state = new.bit_generator.state
            elif isinstance(new, int):
                self.state[name] = new
            elif old is not new:
                old, new = (getattr(one, "__dict__", one) for one in (old, new))
                old.clear(), old.update(new)
        self.f.__globals__.update(self.state)

    def run(self, function, x, data):
        """`data` is a number, from which come `d` and the outside state."""
        self._reset(data)
        answer = error = None
        with contextlib.redirect_stdout(io.StringIO()) as text:
            try:
                answer = function(x.copy(), self.setting.sample(50 + data))
            except Exception as raised:
                error = raised
        effects = {name: self.f.__globals__[name] for name in self.state}
        return Run(answer, error, effects | {"printed": text.getvalue()})

    def described(self, *args):
        run = self.run(*args)
        return run._replace(effects={name: _described(x) for name, x in run.effects.items()})

    def same(self, what, got, expected):
        for one, other in _differences(got, expected, self.tolerance):
            raise AssertionError(f"{what}: {one!r}, expected {other!r}")

    def close(self, what, got, expected):
        self.same(what, *(np.asarray(one, float).tolist() for one in (got, expected)))

    def _eager(self, x, d, backend="numpy"):
        if self.setting.operator == "jvp":
            return ad.jvp(self.f, x, self.direction, args=(d,))
        return ad.value_and_gradient(self.f, x, args=(d,), backend=backend)

    def compare(self, what, function, x, data, has_effects):
        """Compare the value or the exception with Python's. Returns any derivative to judge."""
        run = self.described if has_effects else self.run
        plain, got = run(self.f, x, data), run(function, x, data)
        if type(got.error) is not type(plain.error):
            raise AssertionError(
                f"{what} raises: {got.error!r}, not {plain.error!r}"
            ) from got.error
        for name, expected in plain.effects.items() if has_effects else ():
            self.same(f"{what} leaves in {name}", got.effects[name], expected)
        if plain.error is not None:
            self.counts["raised as Python does"] = 1
            return None
        self.close(f"{what} value", got.answer[0], plain.answer)
        return got.answer[1] if abs(plain.answer) < 1e6 else None

    def against_differences(self, what, derivative, x, data):
        def plain(x):
            answer = self.run(self.f, x, data).answer
            return np.nan if answer is None else answer

        if self.tolerance == _DOUBLE and np.isfinite(derivative).all():
            slope = derivative @ self.direction if np.ndim(derivative) else derivative
            if matches_differences(f"{what} slope", slope, plain, x, self.direction):
                self.counts["compared with differences"] = 1

    def against_steps(self, what, derivative, function, x, data):
        with without_staging():
            expected = self.run(function, x, data).answer
        if expected is not None and np.isfinite(expected[1]).all():
            self.close(f"{what} derivative", derivative, expected[1])
            self.counts["compared with steps"] = 1

    def _judge(self, what, derivative, x, data, by_steps):
        if derivative is None:
            return
        if not by_steps and np.isfinite(derivative).all():
            with contextlib.suppress(AssertionError):  # differences can be misled, so steps decide
                return self.against_differences(what, derivative, x, data)
        self.against_steps(what, derivative, self._eager, x, data)

    def check_eager_call(self):
        x = self.setting.sample(0)
        backend = "numpy" if self.backend == "jax" else self.backend
        derivative = self.compare("eager", lambda x, d: self._eager(x, d, backend), x, 0, True)
        self._judge("eager", derivative, x, 0, by_steps=False)

    def check_replays(self):
        model = ad.prepare(self.f, backend=self.backend)

        def answer(x, d):
            if self.setting.operator != "jvp":
                return model.value_and_gradient(x, d)
            value = model(x, d)
            self._reset(data)
            return value, model.jacobian(x, d).ravel() @ self.direction

        for number in range(_REPLAYS + 1):
            x, is_last, before = (
                self.setting.sample(1 + number),
                number == _REPLAYS,
                model.recordings,
            )
            data = int(is_last and self.setting.seed % 4 == 0)
            has_effects = not (number or self.setting.operator == "jvp")
            what = "replay" if number else "recording"
            derivative = self.compare(what, answer, x, data, has_effects)
            self._judge(what, derivative, x, data, by_steps=is_last and self.setting.seed % 2 == 0)
            if derivative is not None and model.recordings == before:
                self.counts["replayed"] = 1
            if derivative is not None and number < 2 and self.setting.operator == "hessian":
                self._check_hessian(model, x, data)
            if model.recordings >= _MOST_RECORDINGS and self.setting.seed % 8:
                return  # a few go on, as a branch that keeps flipping is staged too

    def _check_hessian(self, model, x, data):
        def eager(x, d):
            return None, ad.hessian(self.f, x, args=(d,))

        got = self.run(model.hessian, x, data)
        if got.error is not None:
            raise AssertionError(f"hessian raises: {got.error!r}") from got.error
        self.against_steps("second", got.answer, eager, x, data)
        self.counts["second order compared"] = 1


def check_program(program, counts):
    """Raise unless it agrees with plain Python. Notes in `counts` which comparisons were made."""
    setting, rng = program.setting, random.Random(-program.setting.seed)
    is_native = "native" in setting.backends
    with contextlib.ExitStack() as stack:
        checker = Checker(program, stack.enter_context(program.function()), counts)
        for context in [
            *thresholds(rng, compiles=is_native and rng.random() < 0.15),
            *[tuned(setting), warnings.catch_warnings(action="ignore")],
            *([watching_memory()] if is_native else []),
        ]:
            stack.enter_context(context)
        checker.check_eager_call()
        checker.check_replays()
    counts[f"on {checker.backend}"] = 1
