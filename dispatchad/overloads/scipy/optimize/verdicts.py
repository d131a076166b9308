"""Giving an optimiser's answer its derivatives, or a warning that says why it has none."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dispatchad.ir import INDEX, Value
from dispatchad.ir.instruction import concrete
from dispatchad.overloads.scipy.optimize.polishing import Polish, Verdict
from dispatchad.primitives import ufuncs
from dispatchad.primitives.arithmetic import where
from dispatchad.solvers.building import FLOAT, frozen, size_of, type_of
from dispatchad.solvers.compounds import search
from dispatchad.solvers.minima import Minimum, Problem, jacobian_of, minimum_of
from dispatchad.tracking.conditions import succeeds, warn_about
from dispatchad.tracking.exits import PLAIN, status

# How far from the minimum an answer may be, relative to its size. SciPy's default tolerances often
# leave 1e-3. One that is reported as a failure, such as a loss of precision, has to be closer.
_REACH, _REACH_OF_FAILURE = 2e-2, 1e-3
_NAN = "so its derivatives are NaN"
_REASONS = {
    Verdict.TIED: "has ended on a constraint that is only just active, or on constraints that are "
    "not independent, so its derivatives may hold on one side only. Remove any redundant "
    "constraint or bound",
    Verdict.FAR: f"has not ended near a point where the gradient vanishes, {_NAN}. If it has not "
    "converged, tighten its tolerances or allow more iterations. If the minimum is at a kink, "
    "smooth that or write it as a constraint",
    Verdict.ROUGH: f"has ended where its function is not smooth or not finite, {_NAN}. Smooth any "
    "kink or write it as a constraint, and tighten the tolerances of any solver within",
    Verdict.FLAT: f"has ended where the Hessian is singular, {_NAN}. Remove or penalise the "
    "variables that the problem does not determine",
    Verdict.SADDLE: f"has ended at a saddle or a maximum, {_NAN}. Start it from another point",
}


class NoDerivativeError(Exception):
    """The user has been warned, and no part of the result has a derivative."""


def loosest_tolerance(given: Mapping[str, Any]) -> float:
    options = {**given, **(given.get("options") or {}), **(given.get("tolerances") or {})}
    found = [x for name, x in options.items() if name.endswith("tol") and status(x) is PLAIN]
    return max([float(x) for x in found if isinstance(x, float)], default=0.0)


def examined(name: str, problem: Problem, x: Value, success: Value, tolerance: float) -> Minimum:
    """The exact minimum beside `x`, with its derivatives. It may raise NoDerivativeError."""
    functions = [problem.stationarity, jacobian_of(problem.stationarity)]
    if problem.constraints is not None:
        functions += [problem.constraints, jacobian_of(problem.constraints)]
    reach = where(success, max(_REACH, 10 * tolerance), _REACH_OF_FAILURE)
    rows = size_of(problem.lower)
    fields = {"verdict": ((), INDEX), "x": type_of(x), "sides": ((rows,), INDEX)}
    if problem.constraints is not None:
        fields["multipliers"] = ((rows - problem.size,), FLOAT)
    operands = [x, frozen(problem.lower), frozen(problem.upper), reach]
    found = search(Polish(), functions, operands, fields)
    if not succeeds(ufuncs.equal(found["verdict"], int(Verdict.REGULAR))):
        verdict = Verdict(int(concrete(found["verdict"])))
        warn_about(name, _REASONS[verdict])
        if verdict is not Verdict.TIED:
            raise NoDerivativeError
    point = Minimum(found["x"], found.get("multipliers", np.zeros(0)))
    return minimum_of(problem, point, found["sides"])
