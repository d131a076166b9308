"""Calling the methods by which a distribution defines itself: `_pdf`, `_cdf` and their kin.

SciPy documents these for subclassing. They take flat arrays, for the standardised distribution.
"""

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dispatchad.overloads.numpy.creation import asarray
from dispatchad.overloads.numpy.support import with_value
from dispatchad.packages import package_of
from dispatchad.primitives.special.opaque import limited_order, opaque_call
from dispatchad.private_names import distribution_hook, scipy_apply_where
from dispatchad.rewriting import see
from dispatchad.rewriting.rewritten_code import rewritten
from dispatchad.tracking import overload, strong_operand, wrap
from dispatchad.tracking.calls import OVERLOADS
from dispatchad.tracking.exits import ACTIVE, CONSTANT, status

# Each step doubles the number of exact terms in the root's Taylor series.
_NEWTON_STEPS = 2


def opaque(function: Callable[..., Any], shape: tuple[int, ...], *inputs: Any) -> Any:
    """The floats that `function` gives on plain values, without a derivative."""
    operands = map(strong_operand, inputs)
    return wrap(opaque_call(*operands, function=function, shape=shape, dtype=np.dtype(float)))


def common_shape(*inputs: Any) -> tuple[int, ...]:
    return np.broadcast_shapes(*map(np.shape, inputs))


def call_hook(dist: Any, name: str, *args: Any, **kwargs: Any) -> Any:
    hook = distribution_hook(dist, name)
    function = getattr(hook, "__func__", None)
    is_open = isinstance(function, types.FunctionType) and id(function) not in OVERLOADS
    if is_open and status(args) > CONSTANT:
        # `see` would hold a replay to the same values of arguments that carry no derivative.
        return rewritten(function)(hook.__self__, *args, **kwargs)
    return see(hook)(*args, **kwargs)


def flattened(inputs: Sequence[Any], shape: tuple[int, ...]) -> list[Any]:
    return [np.ravel(x if x.size == 1 else np.broadcast_to(x, shape)) for x in inputs]


def hook_where(dist: Any, name: str, wanted: Any, x: Any, shapes: Sequence[Any]) -> Any:
    """A hook's values, which are arbitrary outside `wanted`."""
    shape = common_shape(wanted, x, *shapes)
    if 0 in shape:
        return np.zeros(shape)
    if package_of(dist) != "scipy":  # the user's own hook may count on valid arguments
        mask, found = np.broadcast_to(wanted, shape), see(np.zeros)(shape)
        chosen = [np.broadcast_to(a, shape)[mask] for a in (x, *shapes)]
        if chosen[0].size:
            found[mask] = call_hook(dist, name, *chosen)
        return found
    flat = np.ravel(np.broadcast_to(x, shape))
    found = asarray(call_hook(dist, name, flat, *flattened(shapes, shape)))
    if found.size != flat.size:  # a hook that pairs its arguments off needs them all in full
        spread = [np.ravel(np.broadcast_to(a, shape)) for a in shapes]
        found = asarray(call_hook(dist, name, flat, *spread))
    return np.reshape(np.broadcast_to(found, flat.shape), shape)


def implicit_quantile(name: str, dist: Any, q: Any, *shapes: Any) -> Any:
    """`ppf` or `isf`, by the implicit function theorem: Newton's method, begun at the root."""
    root = x = opaque(getattr(dist, name), common_shape(q, *shapes), q, *shapes)
    if not hasattr(dist, "pdf"):  # discrete, so a step function
        return root
    q, *limited = (_of_limited_order(a) for a in (q, *shapes))
    for _ in range(_NEWTON_STEPS):
        if name == "ppf":
            excess = call_hook(dist, "cdf", x, *limited) - q
        else:
            excess = q - call_hook(dist, "sf", x, *limited)
        x = with_value(root, x - excess / call_hook(dist, "pdf", x, *limited))
    return x


def _of_limited_order(x: Any) -> Any:
    if status(x) is not ACTIVE:
        return x
    return wrap(limited_order(strong_operand(x), taken=0, most=2**_NEWTON_STEPS - 1))


def _apply_where(
    cond: Any, args: Any, f1: Any, f2: Any = None, /, *, fill_value: Any = None, xp: Any = None
) -> Any:
    """Both formulas everywhere, so that a replay need not find the same elements on each side."""
    cond, *args = np.broadcast_arrays(*map(asarray, (cond, *_as_tuple(args))))
    with np.errstate(all="ignore"):
        first, second = (fill_value if f is None else _opened(f)(*args) for f in (f1, f2))
    return np.where(cond, first, second)


def _as_tuple(args: Any) -> tuple[Any, ...]:
    return args if isinstance(args, tuple) else (args,)


def _opened(function: Any) -> Any:
    return rewritten(function) if isinstance(function, types.FunctionType) else see(function)


if (_target := scipy_apply_where()) is not None:
    overload(_target)(_apply_where)

implicit_ppf = functools.partial(implicit_quantile, "ppf")
implicit_isf = functools.partial(implicit_quantile, "isf")
