"""The public methods of every univariate distribution, frozen or not.

SciPy's own would select the valid elements, which would tie a tape to their number.
"""

import functools
import inspect
import math
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from dispatchad.overloads.numpy.creation import asarray
from dispatchad.overloads.numpy.support import times
from dispatchad.overloads.scipy.stats.hooks import (
    call_hook,
    common_shape,
    flattened,
    hook_where,
    opaque,
)
from dispatchad.private_names import distribution_hook, own_distribution_hook
from dispatchad.rewriting import see
from dispatchad.rewriting.callables import BOUND_METHODS
from dispatchad.rewriting.rewritten_code import rewritten
from dispatchad.tracking import overload
from dispatchad.tracking.exits import CONSTANT, map_tracked, no_rule, status

CONTINUOUS, DISCRETE = stats.rv_continuous, stats.rv_discrete


class Parameters(NamedTuple):
    shapes: list[Any]
    loc: Any
    scale: Any
    valid: Any

    def support(self, dist: Any) -> Any:
        """Of the standardised distribution."""
        return call_hook(dist, "get_support", *self.shapes)


@functools.cache
def _signature(shapes: str | None, has_scale: bool) -> inspect.Signature:
    defaults = dict.fromkeys((shapes or "").replace(",", " ").split(), inspect.Parameter.empty)
    defaults |= {"loc": 0, "scale": 1} if has_scale else {"loc": 0}  # type: ignore[dict-item]
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    return inspect.Signature([inspect.Parameter(n, kind, default=d) for n, d in defaults.items()])


def parameters(dist: Any, args: Any, kwargs: dict[str, Any]) -> Parameters:
    has_scale = isinstance(dist, CONTINUOUS)
    given = _signature(dist.shapes, has_scale).bind(*args, **kwargs)
    given.apply_defaults()
    *shapes, loc, scale = map(asarray, given.args if has_scale else (*given.args, 1))
    if any(x.dtype.kind == "c" for x in (*shapes, loc, scale)):
        raise no_rule("a distribution with a complex parameter")
    valid = np.logical_and(call_hook(dist, "argcheck", *shapes), (scale > 0) & (loc == loc))
    return Parameters(shapes, loc, scale, valid)


def _select(condition: Any, chosen: Any, otherwise: Any) -> Any:
    """`np.where`, which stays off the tape when a constant condition holds throughout."""
    holds = status(condition) <= CONSTANT and np.all(condition)
    if holds and common_shape(condition, chosen, otherwise) == np.shape(chosen):
        return chosen
    return np.where(condition, chosen, otherwise)


def _public(kind: type, name: str) -> Callable[[Callable[..., Any]], None]:
    """Register `formula(name, dist, x, parameters)` as a method of one argument."""

    def register(formula: Callable[..., Any]) -> None:
        target = getattr(kind, name)
        label = list(inspect.signature(target).parameters)[1]

        def method(dist: Any, /, *args: Any, **kwargs: Any) -> Any:
            x, *rest = (kwargs.pop(label), *args) if label in kwargs else args
            with np.errstate(all="ignore"):
                x, given = asarray(x), parameters(dist, rest, kwargs)
                if x.dtype.kind == "c":
                    raise no_rule(f"the {name} of a distribution at a complex number")
                found = formula(name, dist, x, given)
                return _select(given.valid & (x == x), found, np.nan)[()]

        overload(target)(method)

    return register


def _standardised(x: Any, given: Parameters) -> Any:
    z = (x - given.loc) / given.scale
    return z.astype(np.result_type(x.dtype, float), copy=False)


def _density(name: str, dist: Any, x: Any, given: Parameters) -> Any:
    z = _standardised(x, given)
    inside = call_hook(dist, "support_mask", z, *given.shapes) & given.valid
    found = hook_where(dist, name, inside, z, given.shapes)
    if name == "pdf":
        return _select(inside, found / given.scale, 0.0)
    return _select(inside, found - np.log(given.scale), -np.inf)


def _mass(name: str, dist: Any, k: Any, given: Parameters) -> Any:
    k, (low, high) = k - given.loc, given.support(dist)
    inside = (k >= low) & (k <= high) & given.valid
    if not hasattr(dist, "xk"):  # a table of values need not hold integers
        inside = inside & (np.floor(k) == k)
    found = hook_where(dist, name, inside, k, given.shapes)
    return _select(inside, found, 0.0 if name == "pmf" else -np.inf)


# Each function's values below and above the support.
_LIMITS = {"cdf": (0.0, 1.0), "sf": (1.0, 0.0), "logcdf": (-np.inf, 0.0), "logsf": (0.0, -np.inf)}


def _probability(name: str, dist: Any, x: Any, given: Parameters) -> Any:
    is_continuous = isinstance(dist, CONTINUOUS)
    z = _standardised(x, given) if is_continuous else x - given.loc
    low, high = given.support(dist)
    inside = ((z > low) if is_continuous else (z >= low) & (z > -np.inf)) & (z < high) & given.valid
    # Beyond a support that moves, some hooks call each other without end.
    support_moves = is_continuous and own_distribution_hook(dist, "get_support") is not None
    within = _select(inside, z, np.where(z >= high, high, low)) if support_moves else z
    found = hook_where(dist, name, inside, within, given.shapes)
    return _select(inside, found, np.where(z >= high, *_LIMITS[name][::-1]))


def _quantile(name: str, dist: Any, q: Any, given: Parameters) -> Any:
    if isinstance(dist, DISCRETE):  # a step function of all but the location
        shape = common_shape(q, *given.shapes)
        return opaque(getattr(dist, name), shape, q, *given.shapes) + given.loc
    inside = (q > 0) & (q < 1) & given.valid
    first, last = given.support(dist)[:: 1 if name == "ppf" else -1]
    ends = np.where(q == 0, first, np.where(q == 1, last, np.nan))
    found = hook_where(dist, name, inside, q.astype(float), given.shapes)
    return _select(inside, found, ends) * given.scale + given.loc


for _name in ("pdf", "logpdf"):
    _public(CONTINUOUS, _name)(_density)
for _name in ("pmf", "logpmf"):
    _public(DISCRETE, _name)(_mass)
for _kind in (CONTINUOUS, DISCRETE):
    for _name in _LIMITS:
        _public(_kind, _name)(_probability)
    for _name in ("ppf", "isf"):
        _public(_kind, _name)(_quantile)


def _each(dist: Any, name: str, shapes: list[Any], *leading: Any) -> Any:
    """A hook that takes scalars only, over all parameters."""
    shape = common_shape(*shapes)
    spread = [np.broadcast_to(a, shape) for a in shapes]
    found = [call_hook(dist, name, *leading, *[a[i] for a in spread]) for i in np.ndindex(shape)]
    return np.reshape(asarray(found), shape)


class _Moments:
    """Of a standardised distribution: what `_stats` states, and the rest from `_munp`."""

    def __init__(self, dist: Any, shapes: list[Any], letters: str) -> None:
        self.dist, self.shapes = dist, shapes
        shape = common_shape(*shapes)
        takes_letters = "moments" in inspect.signature(distribution_hook(dist, "stats")).parameters
        options = {"moments": letters} if takes_letters else {}
        found = call_hook(dist, "stats", *flattened(shapes, shape), **options)
        self.stated = {
            letter: np.reshape(np.broadcast_to(asarray(value), (math.prod(shape),)), shape)
            for letter, value in zip("mvsk", found, strict=True)
            if value is not None
        }

    def __getitem__(self, letter: str) -> Any:
        if letter not in self.stated:
            self.stated[letter] = self._derived(letter)
        return self.stated[letter]

    def _derived(self, letter: str) -> Any:
        order = "mvsk".index(letter) + 1
        raw = _each(self.dist, "munp", self.shapes, order)
        if letter == "m":
            return raw
        central = raw - self._without_highest_cumulant(order)
        if letter == "v":
            return np.where(np.isinf(self["m"]), np.inf, central)
        return central / self["v"] ** (order / 2)

    def _without_highest_cumulant(self, order: int) -> Any:
        m = self["m"]
        if order == 2:
            return m**2
        v = self["v"]
        if order == 3:
            return m**3 + 3 * m * v
        return m**4 + 6 * m**2 * v + 4 * m * self["s"] * v**1.5 + 3 * v**2

    def raw(self, order: int) -> Any:
        if order < 2:
            return self["m"] if order else 1.0
        if order > 4 or "mvsk"[order - 1] not in self.stated:
            return _each(self.dist, "munp", self.shapes, order)
        cumulant = self["v"] if order == 2 else self["mvsk"[order - 1]] * self["v"] ** (order / 2)
        return cumulant + self._without_highest_cumulant(order)


def _where_valid(found: Any, given: Parameters) -> Any:
    shape = common_shape(given.valid, given.loc, *given.shapes)
    return np.where(np.broadcast_to(given.valid, shape), found, np.nan)[()]


@overload(CONTINUOUS.stats)
@np.errstate(all="ignore")
def summary(dist: Any, /, *args: Any, moments: str = "mv", **kwargs: Any) -> Any:
    if args and isinstance(args[-1], str):
        args, moments = args[:-1], args[-1]
    given = parameters(dist, args, kwargs)
    standard = _Moments(dist, given.shapes, moments)
    found = {letter: standard[letter] for letter in "mvsk" if letter in moments}
    if "m" in found:
        found["m"] = found["m"] * given.scale + given.loc
    if "v" in found:
        found["v"] = found["v"] * given.scale * given.scale
    results = tuple(_where_valid(value, given) for value in found.values())
    return results[0] if len(results) == 1 else results


overload(CONTINUOUS.mean)(functools.partial(summary, moments="m"))
overload(CONTINUOUS.var)(functools.partial(summary, moments="v"))
overload(CONTINUOUS.std)(lambda *args, **kwargs: np.sqrt(summary(*args, moments="v", **kwargs)))
overload(CONTINUOUS.median)(lambda dist, *args, **kwargs: see(dist.ppf)(0.5, *args, **kwargs))


@overload(CONTINUOUS.moment)
@np.errstate(all="ignore")
def moment(dist: Any, /, order: Any, *args: Any, **kwargs: Any) -> Any:
    if order < 0 or order != int(order):
        raise ValueError("Moment must be a positive integer.")
    n, given = int(order), parameters(dist, args, kwargs)
    standard = _Moments(dist, given.shapes, "mvsk"[:n])
    terms = [
        times(math.comb(n, k) * given.loc ** (n - k) * given.scale**k, standard.raw(k))
        for k in range(n + 1)
    ]
    return _where_valid(sum(terms), given)


@overload(CONTINUOUS.entropy)
@np.errstate(all="ignore")
def entropy(dist: Any, /, *args: Any, **kwargs: Any) -> Any:
    given = parameters(dist, args, kwargs)
    return _where_valid(_each(dist, "entropy", given.shapes) + np.log(given.scale), given)


@overload(CONTINUOUS.support)
def support(dist: Any, /, *args: Any, **kwargs: Any) -> Any:
    given = parameters(dist, args, kwargs)
    return tuple(_where_valid(end * given.scale + given.loc, given) for end in given.support(dist))


@overload(CONTINUOUS.nnlf)
def negative_log_likelihood(dist: Any, theta: Any, x: Any) -> Any:
    total = -np.sum(see(dist.logpdf if hasattr(dist, "logpdf") else dist.logpmf)(x, *theta), 0)
    return np.where(np.isnan(total), np.inf, total)[()]


@overload(CONTINUOUS.freeze, CONTINUOUS.__call__)
def freeze(dist: Any, /, *args: Any, **kwargs: Any) -> Any:
    # The numbers serve only to build the object: all that it keeps of them is replaced below.
    numbers, named = map_tracked(lambda x: x.peek(), (args, kwargs))
    frozen = dist.freeze(*numbers, **named)
    frozen.args, frozen.kwds = args, kwargs
    frozen.a, frozen.b = parameters(dist, args, kwargs).support(dist)
    return frozen


# A frozen distribution's methods only pass its parameters on, which must stay tracked.
BOUND_METHODS[stats.distributions.rv_frozen] = lambda bound: types.MethodType(
    rewritten(bound.__func__), bound.__self__
)
