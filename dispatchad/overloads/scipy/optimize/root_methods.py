"""SciPy's root finders as searches, and which of our algorithms stands in for each."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import optimize

from dispatchad.ir import Array, Value
from dispatchad.primitives import ufuncs
from dispatchad.primitives.arithmetic import where
from dispatchad.primitives.indexing import stack
from dispatchad.solvers import bracketing
from dispatchad.solvers.building import EPSILON, Function, mapped, row, size_of
from dispatchad.solvers.compounds import Fields, Found, Method, SearchFailedError
from dispatchad.solvers.newton import Hybrid, newton

_BRACKETING = ("brentq", "brenth", "bisect")
_FROM_A_POINT = ("newton", "secant", "halley")
# The options that our algorithms follow, or that make no difference to a solve that succeeds.
_KNOWN = {"xtol", "rtol", "tol", "maxiter", "maxfev", "factor", "method", "disp", "col_deriv"}
_LARGEST_HYBRID = 50  # unknowns. Beyond that, MINPACK's updates of its factors are worth more.
_LONGEST_REPEATED = 60  # instructions of a function, which is written out for each end


@dataclasses.dataclass(frozen=True)
class RootFinder(Method):
    """`starts` names the operands, and `slopes` the functions after the first."""

    name: str
    options: Mapping[str, Any]
    starts: Sequence[str]
    slopes: Sequence[str]
    size: int

    def by_scipy(self, functions: Sequence[Any], *operands: Array) -> Found:
        given = {**self.options, **dict(zip(self.starts, operands, strict=True))}
        given |= dict(zip(self.slopes, functions[1:], strict=True))
        if self.name == "root_scalar" and "a" in given:
            given["bracket"] = given.pop("a"), given.pop("b")
        found = getattr(optimize, self.name)(functions[0], **given)
        if isinstance(found, np.ndarray | float):
            return {"x": np.array(found, float)}
        if self.name == "fsolve":
            return _unless_failed(found[2] == 1, found[0], {**found[1], "message": found[3]})
        report = found[1] if type(found) is tuple else found
        if not isinstance(report, dict):  # Newton's method on an array
            return _unless_failed(report.converged.all(), report.root, report._asdict())
        if self.name == "root":
            return _unless_failed(report["success"], report["x"], report)
        return _unless_failed(report["converged"], report["root"], report)

    @property
    def _algorithm(self) -> str | None:
        if self.name in ("fsolve", "root"):
            is_hybrid = str(self.options.get("method", "hybr")).lower() == "hybr"
            return "hybrid" if is_hybrid and self.size <= _LARGEST_HYBRID else None
        if self.name != "root_scalar":
            return self.name if self.name in (*_BRACKETING, "newton") else None
        method = str(self.options.get("method", "")).lower()
        if "a" in self.starts:
            return (method or "brentq") if method in ("", *_BRACKETING) else None
        by_default = _FROM_A_POINT[2 * len(self.slopes) - 2] if self.slopes else "secant"
        is_given = bool(self.slopes) or "x1" in self.starts or method == "secant"
        return "newton" if is_given and method in ("", by_default) else None

    def provides(self, field: str) -> bool:
        is_usual = self._settings.keys() <= {*_KNOWN, "full_output"}
        return bool(self._algorithm) and is_usual and field in ("succeeded", "x")

    @property
    def _settings(self) -> dict[str, Any]:
        found = {**self.options, **self.options.get("options", {})}
        return {name: x for name, x in found.items() if name != "options"}

    def on_tape(
        self, functions: Sequence[Function], fields: Fields, *operands: Value
    ) -> tuple[Value, Mapping[str, Value]]:
        get, f, algorithm = self._settings.get, functions[0], self._algorithm
        if algorithm == "hybrid":
            hybrid = Hybrid(f, get("xtol", get("tol", 1.49012e-8)), get("factor", 100.0))
            succeeded, x = hybrid.run(operands[0], get("maxfev") or 100 * (self.size + 1))
        elif algorithm == "newton":
            second = operands[1] if len(operands) > 1 else _beside(operands[0])
            rtol = get("rtol", 0.0) if self.size == 1 else 0.0
            tol = get("tol", get("xtol", 1.48e-8))
            succeeded, x = newton(functions, operands[0], second, tol, rtol, get("maxiter", 50))
        else:
            limits = (get("xtol", 2e-12), get("rtol", 4 * EPSILON), get("maxiter", 100))
            ends = _ends(f, *operands[:2])
            if algorithm == "bisect":
                succeeded, x = bracketing.bisection(f, *ends, *limits)
            else:
                succeeded, x = bracketing.brent(f, *ends, *limits, algorithm == "brenth")
        return succeeded, {"x": x}


def _unless_failed(succeeded: bool, x: Any, report: Mapping[str, Any]) -> Found:
    if not succeeded:
        raise SearchFailedError
    return {**report, "x": np.array(x, float)}


def _beside(x: Value) -> Value:
    """The second point of the secant method, where SciPy puts it."""
    gap = 1e-4 if size_of(x) == 1 else EPSILON**0.33
    return x * (1 + gap) + where(ufuncs.less(x, 0), -gap, gap)


def _ends(f: Function, a: Value, b: Value) -> tuple[bracketing.Point, bracketing.Point]:
    entries = f.graph.instructions
    if len(entries) <= _LONGEST_REPEATED and not any(x.primitive.graphs for x in entries):
        return bracketing.Point(a, f(a)), bracketing.Point(b, f(b))
    (values,) = mapped(lambda x: [f(x)], stack([a, b], -1))
    return bracketing.Point(a, row(values, 0)), bracketing.Point(b, row(values, 1))
