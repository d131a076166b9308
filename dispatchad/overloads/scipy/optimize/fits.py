"""Least squares. The derivative comes from the full Hessian of the cost, not Gauss-Newton's."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, optimize

from dispatchad.ir import Value
from dispatchad.overloads.scipy.optimize.arguments import Inner, as_tuple, floats, is_function
from dispatchad.overloads.scipy.optimize.limits import (
    limits_of,
    linear_function,
    on_vectors,
    problem_of,
)
from dispatchad.overloads.scipy.optimize.optimiser_calls import (
    Arguments,
    OptimiserCall,
    Plan,
    Slopes,
    Solver,
    call_by_name,
    optimiser,
)
from dispatchad.primitives import ufuncs
from dispatchad.primitives.arithmetic import where
from dispatchad.primitives.inverses import inverse_or_nan
from dispatchad.primitives.layout import reshape_to, swap_last
from dispatchad.primitives.linalg import matmul
from dispatchad.rewriting import see
from dispatchad.solvers.building import (
    EPSILON,
    Function,
    composed,
    constant,
    packed,
    row,
    size_of,
    total,
    type_of,
)
from dispatchad.solvers.calling import glue
from dispatchad.solvers.minima import diagonal_of, gradient_of, jacobian_of
from dispatchad.tracking import TrackedArray, wrap

_LOSSES: dict[str, Callable[[Value], Value]] = {
    "soft_l1": lambda z: 2 * (ufuncs.sqrt(1 + z) - 1),
    "huber": lambda z: where(ufuncs.greater(z, 1), 2 * ufuncs.sqrt(ufuncs.fmax(z, 0.5)) - 1, z),
    "cauchy": ufuncs.log1p,
    "arctan": ufuncs.arctan,
}


class _Fit(NamedTuple):
    """`loss` gives the cost of a vector of residuals, or is None for half their sum of squares."""

    residuals: Function
    loss: Function | None = None

    def cost(self) -> Function:
        r = self.residuals
        if self.loss is None:
            return composed(lambda r, x: total(ufuncs.square(r(x))) / 2, r.variables, r)
        return composed(lambda r, loss, x: loss(r(x)), r.variables, r, self.loss)

    def solution(self, call: OptimiserCall, field: str, bounds: Any = None) -> Value:
        limits = limits_of(bounds, size_of(call.fields[field]))
        return call.minimum(problem_of(self.cost(), limits), field).x

    def jacobian(self, x: Value) -> Value:
        """As SciPy reports it: each row is weighted by the root of the loss's curvature."""
        found = jacobian_of(self.residuals)(x)
        if self.loss is None:
            return found
        curvatures = diagonal_of(gradient_of(self.loss))(self.residuals(x))
        weights = ufuncs.sqrt(ufuncs.fmax(curvatures, EPSILON))
        return reshape_to(weights, (size_of(weights), 1)) * found

    def covariance(self, x: Value) -> Value:
        jacobian = self.jacobian(x)
        return inverse_or_nan(matmul(swap_last(jacobian), jacobian))


def _robust(call: OptimiserCall, residuals: Function, x: Value, options: Arguments) -> _Fit:
    loss, vector = options.get("loss", "linear"), [type_of(residuals.output)]
    if loss == "linear":
        return _Fit(residuals)
    width = reshape_to(floats(options.get("f_scale", 1.0)), ())
    if is_function(loss):  # it returns its two derivatives as well
        squares = ufuncs.square(residuals(x) / width)
        rows = call.recorded(Inner(loss, [squares.shape]), squares)
        rho = composed(lambda rows, z: row(rows(z), 0), vector, rows)
    else:
        rho = composed(_LOSSES[loss], vector)

    def cost(rho: Function, width: Function, r: Value) -> Value:
        return width() * width() * total(rho(ufuncs.square(r / width()))) / 2

    return _Fit(residuals, composed(cost, vector, rho, constant(width)))


def _with_keywords(function: Solver, keywords: Arguments | None) -> Solver:
    return glue(lambda *given: see(function)(*given, **keywords)) if keywords else function


@optimiser(optimize.least_squares)
def least_squares(given: Arguments) -> Plan:
    shapes, args = [(size_of(floats(given["x0"])),)], tuple(given.get("args", ()))
    arguments = {**given, "args": (), "kwargs": {}}
    for name in filter(lambda name: is_function(given.get(name)), ("fun", "jac")):
        arguments[name] = Inner(_with_keywords(given[name], given.get("kwargs")), shapes, args)

    def slopes(call: OptimiserCall) -> Slopes:
        x = call.fields[".x"]
        fit = _robust(call, on_vectors(call.recorded(arguments["fun"], x)), packed([x]), given)
        x, cost = fit.solution(call, ".x", given.get("bounds")), fit.cost()
        found = {".x": x, ".fun": fit.residuals(x), ".jac": fit.jacobian(x)}
        return {**found, ".cost": cost(x), ".grad": gradient_of(cost)(x)}

    return Plan(arguments, slopes)


@optimiser(optimize.leastsq)
def leastsq(given: Arguments) -> Plan:
    shapes, args = [(size_of(floats(given["x0"])),)], as_tuple(given.get("args", ()))
    functions = {k: Inner(given[k], shapes, args) for k in ("func", "Dfun") if given.get(k)}

    def slopes(call: OptimiserCall) -> Slopes:
        fit = _Fit(on_vectors(call.recorded(functions["func"], call.fields[".0"])))
        x = fit.solution(call, ".0")
        if not given.get("full_output"):
            return {".0": x}
        return {".0": x, ".1": fit.covariance(x), ".2.fvec": fit.residuals(x)}

    return Plan({**given, **functions, "args": ()}, slopes)


def _less(f: Function, target: Value) -> Function:
    return composed(lambda f, y, x: packed([f(x) - y()]), f.variables, f, constant(target))


@optimiser(optimize.nnls)
def nnls(given: Arguments) -> Plan:
    def slopes(call: OptimiserCall) -> Slopes:
        fit = _Fit(_less(linear_function(given["A"]), packed([floats(given["b"])])))
        x = fit.solution(call, ".0", (0.0, np.inf))
        return {".0": x, ".1": ufuncs.sqrt(2 * fit.cost()(x))}

    return Plan(given, slopes)


@optimiser(optimize.lsq_linear)
def lsq_linear(given: Arguments) -> Plan:
    def slopes(call: OptimiserCall) -> Slopes:
        fit = _Fit(_less(linear_function(given["A"]), packed([floats(given["b"])])))
        x = fit.solution(call, ".x", given.get("bounds"))
        return {".x": x, ".fun": fit.residuals(x), ".cost": fit.cost()(x)}

    return Plan(given, slopes)


def _curve_data(given: Arguments) -> Arguments:
    """The data as the model meets them: in arrays, and without the points that are omitted."""
    x, y, sigma = given["xdata"], wrap(floats(given["ydata"])), given.get("sigma")
    x = wrap(floats(x)) if isinstance(x, list | tuple | np.ndarray | TrackedArray) else x
    sigma = None if sigma is None else wrap(floats(sigma))
    if given.get("nan_policy") == "omit":
        x = wrap(floats(x))
        kept = ~(np.isnan(x).reshape(-1, len(y)).any(axis=0) | np.isnan(y))
        x, y = x[..., kept], y[kept]
        if sigma is not None and sigma.size > 1:
            sigma = sigma[kept] if sigma.ndim == 1 else sigma[kept][:, kept]
    return {"xdata": x, "ydata": y, "sigma": sigma}


def _weighted(residuals: Function, sigma: Any) -> Function:
    if sigma is None:
        return residuals
    if sigma.ndim == 2 and sigma.size > 1:
        factor = see(linalg.cholesky)(sigma, lower=True)
        whiten = linear_function(see(np.linalg.inv)(factor))
        return composed(lambda r, w, x: w(r(x)), residuals.variables, residuals, whiten)
    deviations = constant(packed([floats(sigma)]))
    return composed(lambda r, s, x: r(x) / s(), residuals.variables, residuals, deviations)


def _parameter_count(given: Arguments) -> int:
    if given.get("p0") is not None:
        return size_of(floats(given["p0"]))
    parameters = inspect.signature(given["f"]).parameters.values()
    return sum(one.kind <= one.POSITIONAL_OR_KEYWORD for one in parameters) - 1


def _run_curve_fit(count: int, solver: Solver, given: Arguments) -> Any:
    """The staged functions already hold `xdata`, and take the parameters as one vector."""

    def as_model(f: Solver) -> Solver:
        def model(xdata: object, *parameters: float) -> Any:
            return f(parameters)

        kind = inspect.Parameter.POSITIONAL_ONLY  # without `p0`, SciPy counts them
        names = [inspect.Parameter(f"p{i}", kind) for i in range(count + 1)]
        vars(model)["__signature__"] = inspect.Signature(names)
        return model

    models = {name: as_model(given[name]) for name in ("f", "jac") if callable(given.get(name))}
    return call_by_name(solver, given | models)


@optimiser(optimize.curve_fit)
def curve_fit(given: Arguments) -> Plan:
    count, data = _parameter_count(given), _curve_data(given)

    def inner(model: Solver) -> Inner:
        return Inner(glue(lambda p, x: see(model)(x, *p)), [(count,)], (data["xdata"],))

    functions = {name: inner(given[name]) for name in ("f", "jac") if callable(given.get(name))}

    def slopes(call: OptimiserCall) -> Slopes:
        x = call.fields[".0"]
        residuals = _less(call.recorded(functions["f"], x), floats(data["ydata"]))
        fit = _robust(call, _weighted(residuals, data["sigma"]), x, given.get("kwargs", {}))
        x = fit.solution(call, ".0", given.get("bounds"))
        found, spare = {".0": x, ".2.fvec": fit.residuals(x)}, size_of(residuals.output) - count
        if given.get("absolute_sigma"):
            found[".1"] = fit.covariance(x)
        elif spare > 0:
            found[".1"] = fit.covariance(x) * (2 * fit.cost()(x) / spare)
        return found

    return Plan(given | data | functions, slopes, functools.partial(_run_curve_fit, count))
