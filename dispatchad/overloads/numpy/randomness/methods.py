"""What runs in place of a generator's constructor and methods."""

import functools
import random
from typing import Any

import numpy as np

from dispatchad.overloads.numpy.randomness.formulas import FORMULAS
from dispatchad.overloads.numpy.randomness.noise import noise
from dispatchad.packages import is_users
from dispatchad.rewriting.callables import BOUND_METHODS
from dispatchad.tracking import Tracked, as_tracked_array, plain, replaces, rng_tracking
from dispatchad.tracking.calls import call_on_plain
from dispatchad.tracking.draws import REPLAYED
from dispatchad.tracking.exits import ACTIVE, CONSTANT, PLAIN, status

_SEEDING = frozenset({"seed", "set_state", "setstate"})
_SEED_KEYWORDS = ("seed", "entropy", "bit_generator", "key", "x", "a", "state")
# The methods that give numbers, with how many of their leading arguments leave the shape alone.
_NAMES_BY_COUNT = {
    0: "random random_sample rand randn standard_normal standard_exponential standard_cauchy",
    1: "exponential rayleigh weibull pareto power standard_gamma chisquare standard_t poisson "
    "geometric zipf logseries dirichlet",
    2: "normal logistic gumbel laplace lognormal uniform gamma beta f wald vonmises binomial "
    "negative_binomial noncentral_chisquare multinomial multivariate_normal integers randint "
    "multivariate_hypergeometric",
    3: "triangular noncentral_f hypergeometric",
}
_PARAMETERS = {name: count for count, names in _NAMES_BY_COUNT.items() for name in names.split()}


def _seed_in(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return args[0] if args else next((kwargs[k] for k in _SEED_KEYWORDS if k in kwargs), None)


def _make(maker: Any, /, *args: Any, **kwargs: Any) -> Any:
    generator = maker(*plain(args), **plain(kwargs))
    rng_tracking.note_seed(generator, _seed_in(args, kwargs))
    if _seed_in(args, kwargs) is None:
        rng_tracking.note_unseeded(generator)
    return generator


def _reseed(generator: Any, reseed: Any, /, *args: Any, **kwargs: Any) -> None:
    rng_tracking.check_global(generator)
    reseed(*plain(args), **plain(kwargs))
    rng_tracking.note_seed(generator, _seed_in(args, kwargs))


def _draw(bound: Any, /, *args: Any, **kwargs: Any) -> Any:
    generator = bound.__self__
    # Python's generators only rearrange the items of a list, whatever they are.
    rearranges = isinstance(generator, random.Random) and args and type(args[0]) is list
    if not rearranges and status((args, kwargs)) is ACTIVE:
        raise rng_tracking.tracked_parameter_error(bound.__name__)
    rng_tracking.note_draw(generator)
    result = bound(*args, **kwargs) if rearranges else call_on_plain(bound, args, kwargs)
    if bound.__name__ in ("spawn", "jumped"):
        for child in result if type(result) is list else [result]:
            rng_tracking.note_seed(child, generator)
    return result


def _sample(bound: Any, /, *args: Any, **kwargs: Any) -> Any:
    name, level = bound.__name__, status((args, kwargs))
    if "out" in kwargs or (name.startswith(("random", "standard")) and len(args) > 2):
        return _draw(bound, *args, **kwargs)
    if name in FORMULAS and level > CONSTANT and "dtype" not in kwargs:
        return FORMULAS[name](bound.__self__, *args, **kwargs)
    if level is ACTIVE:
        raise rng_tracking.tracked_parameter_error(name)
    count = _PARAMETERS[name]
    kwargs = {key: plain(x) if key == "size" else x for key, x in kwargs.items()}
    return noise(bound.__self__, name, *args[:count], *plain(args[count:]), **kwargs)


def _holds_numbers(x: Any) -> bool:
    is_array = isinstance(x, Tracked) or type(x) in (np.ndarray, list, tuple, range)
    if not is_array or status(x) is not PLAIN:
        return is_array and np.ndim(x) > 0
    try:
        return np.ndim(x) > 0 and np.asarray(x).dtype.kind in "biufc"
    except ValueError:  # it is ragged
        return False


def _select(bound: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`choice` and `permutation`: the indices are drawn, and the items keep their derivatives."""
    items = args[0] if args else None
    is_count = isinstance(items, int | np.integer)
    if len(args) > 4 or not (is_count or _holds_numbers(items)):
        return _draw(bound, *args, **kwargs)
    if status((args[1:], kwargs)) is ACTIVE:
        raise rng_tracking.tracked_parameter_error(bound.__name__)
    # Only the probabilities `p` may differ at a replay: the other arguments decide the shape.
    rest = [x if place == 2 else plain(x) for place, x in enumerate(args[1:])]
    kwargs = {key: x if key == "p" else plain(x) for key, x in kwargs.items()}
    if is_count:
        return noise(bound.__self__, bound.__name__, plain(items), *rest, **kwargs)
    axis = rest.pop() if bound.__name__ == "permutation" and rest else kwargs.pop("axis", 0)
    items = as_tracked_array(items)
    index = noise(bound.__self__, bound.__name__, items.shape[axis], *rest, **kwargs)
    return np.take(items if status((items, index)) > CONSTANT else plain(items), index, axis)


def _generator_method(bound: Any) -> Any:
    if hasattr(bound, "__func__") and is_users(bound.__func__):
        return None
    if bound.__name__ in _SEEDING:
        return functools.partial(_reseed, bound.__self__, bound)
    if isinstance(bound.__self__, REPLAYED) and bound.__name__ in _PARAMETERS:
        return functools.partial(_sample, bound)
    if isinstance(bound.__self__, REPLAYED) and bound.__name__ in ("choice", "permutation"):
        return functools.partial(_select, bound)
    return functools.partial(_draw, bound)


BOUND_METHODS.update(dict.fromkeys(rng_tracking.GENERATORS, _generator_method))
replaces(np.random.seed)(functools.partial(_reseed, rng_tracking.NUMPY_GLOBAL, np.random.seed))
for _name in [
    "default_rng",
    "Generator",
    "RandomState",
    "SeedSequence",
    "MT19937",
    "PCG64",
    "PCG64DXSM",
    "Philox",
    "SFC64",
]:
    replaces(getattr(np.random, _name))(functools.partial(_make, getattr(np.random, _name)))
replaces(random.Random)(functools.partial(_make, random.Random))
