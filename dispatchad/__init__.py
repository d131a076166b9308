"""Exact derivatives of unmodified NumPy and SciPy code."""

from inspect import isfunction as _isfunction

from dispatchad import overloads as _overloads  # noqa: F401  (they register themselves)
from dispatchad import random as random
from dispatchad import released_paths as _released_paths
from dispatchad.api.checking import check_derivatives
from dispatchad.api.compiled import CompiledTape, compile
from dispatchad.api.linear_maps import linear_transpose, linearize
from dispatchad.api.mapping import vmap
from dispatchad.api.operators import (
    derivative,
    derivative_,
    gradient,
    gradient_,
    hessian,
    hessian_,
    hvp,
    jacobian,
    jacobian_,
    jvp,
    value_and_gradient,
    vjp,
)
from dispatchad.api.prepared import PreparedFunction, prepare
from dispatchad.api.tapes import DerivativeTape, GradientTape, HessianTape, JacobianTape
from dispatchad.backends import JaxBackend, available_backends, use_backend
from dispatchad.bounding import bounds
from dispatchad.errors import (
    BackendError,
    DispatchADError,
    FragileDerivativeWarning,
    InputError,
    NoRuleError,
    NotLinearError,
    StaleTapeError,
    TapeTooLongError,
    UntrackedError,
)
from dispatchad.ir import limits
from dispatchad.results import DiffResult, GradientResult, HessianResult, JacobianResult
from dispatchad.rules import (
    finite_difference,
    primitive,
    pullback_of,
    pushforward_of,
    skip,
    stop_gradient,
)
from dispatchad.runtime.nans import debug_nans
from dispatchad.seeding.handles import deriv, value
from dispatchad.structures import flatten, move, no_derivative, zero_tangent
from dispatchad.tracking import TrackedArray, TrackedReal

__all__ = [
    "BackendError",
    "CompiledTape",
    "DerivativeTape",
    "DiffResult",
    "DispatchADError",
    "FragileDerivativeWarning",
    "GradientResult",
    "GradientTape",
    "HessianResult",
    "HessianTape",
    "InputError",
    "JacobianResult",
    "JacobianTape",
    "JaxBackend",
    "NoRuleError",
    "NotLinearError",
    "PreparedFunction",
    "StaleTapeError",
    "TapeTooLongError",
    "TrackedArray",
    "TrackedReal",
    "UntrackedError",
    "available_backends",
    "bounds",
    "check_derivatives",
    "compile",
    "debug_nans",
    "deriv",
    "derivative",
    "derivative_",
    "finite_difference",
    "flatten",
    "gradient",
    "gradient_",
    "hessian",
    "hessian_",
    "hvp",
    "jacobian",
    "jacobian_",
    "jvp",
    "limits",
    "linear_transpose",
    "linearize",
    "move",
    "no_derivative",
    "prepare",
    "primitive",
    "pullback_of",
    "pushforward_of",
    "skip",
    "stop_gradient",
    "use_backend",
    "value",
    "value_and_gradient",
    "vjp",
    "vmap",
    "zero_tangent",
]


_public = {name: globals()[name] for name in __all__}
_released_paths.register(_public)
for _exported in filter(_isfunction, _public.values()):
    _exported.__module__ = __name__  # pickles then name this module, and files are free to move
