"""Optimisers. The local ones are differentiated at their solution, and the others refuse."""

import functools
from typing import Any, NoReturn

from scipy import optimize

from dispatchad.ir import Value
from dispatchad.overloads.scipy.optimize import elementwise, fits, minimisers
from dispatchad.overloads.scipy.optimize.arguments import ByValue, with_leaves
from dispatchad.tracking import replaces
from dispatchad.tracking.exits import no_rule

__all__ = ["elementwise", "fits", "minimisers"]

_GLOBAL = ("brute", "basinhopping", "dual_annealing", "differential_evolution", "shgo")
_ROOT_FINDERS = ("broyden1", "broyden2", "anderson", "newton_krylov")


def _without_derivative(name: str, /, *args: Any, **kwargs: Any) -> Any:
    def refuse(value: Value) -> NoReturn:
        other = "minimize, started from its answer," if name in _GLOBAL else "root"
        raise no_rule(
            f"scipy.optimize.{name} of a problem that depends on tracked values "
            f"(scipy.optimize.{other} is differentiated)"
        )

    args, kwargs = with_leaves(ByValue(refuse), (args, kwargs))
    return getattr(optimize, name)(*args, **kwargs)


for _name in (*_GLOBAL, *_ROOT_FINDERS):
    replaces(getattr(optimize, _name))(functools.partial(_without_derivative, _name))
