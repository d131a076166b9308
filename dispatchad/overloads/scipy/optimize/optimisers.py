"""Optimisers, which run on plain values and refuse a problem that carries a derivative."""

import functools
import inspect
from typing import Any

from scipy import optimize

from dispatchad.rewriting import see
from dispatchad.solvers.pathwise.inner import own_copies
from dispatchad.tracking import plain, replaces
from dispatchad.tracking.exits import ACTIVE, no_rule, reaches_active, status


def _without_derivative(name: str, x: Any) -> Any:
    """An optimiser's argument, with every function in it checked for a derivative."""
    if type(x) in (list, tuple):
        return type(x)(_without_derivative(name, item) for item in x)
    if type(x) is dict:
        return {key: _without_derivative(name, item) for key, item in x.items()}
    if status(x) is ACTIVE:
        raise _refusal(name)
    if not callable(x) or isinstance(x, type):
        return plain(x)

    @functools.wraps(x)  # curve_fit reads the signature
    def checked(*args: Any, **kwargs: Any) -> Any:
        y = see(x)(*own_copies(args), **kwargs)
        if reaches_active(y):
            raise _refusal(name)
        return plain(y)

    return checked


def _refusal(name: str) -> Exception:
    return no_rule(
        f"{name} of a problem that depends on tracked values (scipy.optimize.root of its "
        "gradient is differentiated)"
    )


def _optimiser(optimiser: Any, /, *args: Any, **kwargs: Any) -> Any:
    given = inspect.signature(optimiser).bind(*args, **kwargs)
    name = f"scipy.optimize.{optimiser.__name__}"
    for key, value in given.arguments.items():
        given.arguments[key] = _without_derivative(name, value)
    return optimiser(*given.args, **given.kwargs)


for _name in [
    "minimize",
    "minimize_scalar",
    "least_squares",
    "leastsq",
    "curve_fit",
    "fmin",
    "fmin_bfgs",
    "fmin_cg",
    "fmin_powell",
    "fmin_l_bfgs_b",
    "fmin_slsqp",
    "fmin_tnc",
    "fminbound",
    "brent",
    "golden",
    "brute",
    "basinhopping",
    "dual_annealing",
    "differential_evolution",
    "shgo",
    "broyden1",
    "broyden2",
    "anderson",
    "newton_krylov",
]:
    replaces(getattr(optimize, _name))(functools.partial(_optimiser, getattr(optimize, _name)))
