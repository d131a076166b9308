"""Seeding and drawing, in `np.random` and in `random`."""

import functools
import random
from typing import Any

import numpy as np

from dispatchad.tracking import plain, replaces
from dispatchad.tracking.calls import call_on_plain
from dispatchad.tracking.exits import ACTIVE, status
from dispatchad.tracking.rewriting import chance
from dispatchad.tracking.rewriting.callables import BOUND_METHODS
from dispatchad.tracking.rewriting.packages import is_users

_SEEDING = frozenset({"seed", "set_state", "setstate"})
_SEED_KEYWORDS = ("seed", "entropy", "bit_generator", "key", "x", "a", "state")


def _seed_in(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return args[0] if args else next((kwargs[k] for k in _SEED_KEYWORDS if k in kwargs), None)


def _make(maker: Any, /, *args: Any, **kwargs: Any) -> Any:
    generator = maker(*plain(args), **plain(kwargs))
    chance.note_seed(generator, _seed_in(args, kwargs))
    return generator


def _reseed(generator: Any, reseed: Any, /, *args: Any, **kwargs: Any) -> None:
    chance.check_global(generator)
    reseed(*plain(args), **plain(kwargs))
    chance.note_seed(generator, _seed_in(args, kwargs))


def _draw(bound: Any, /, *args: Any, **kwargs: Any) -> Any:
    generator = bound.__self__
    # Python's generators only rearrange the items of a list, whatever they are.
    rearranges = isinstance(generator, random.Random) and args and type(args[0]) is list
    if not rearranges and status((args, kwargs)) is ACTIVE:
        raise chance.tracked_parameter_error(bound.__name__)
    chance.note_draw(generator)
    result = bound(*args, **kwargs) if rearranges else call_on_plain(bound, args, kwargs)
    if bound.__name__ in ("spawn", "jumped"):
        for child in result if type(result) is list else [result]:
            chance.note_seed(child, generator)
    return result


def _generator_method(bound: Any) -> Any:
    if hasattr(bound, "__func__") and is_users(bound.__func__):
        return None
    if bound.__name__ in _SEEDING:
        return functools.partial(_reseed, bound.__self__, bound)
    return functools.partial(_draw, bound)


BOUND_METHODS.update(dict.fromkeys(chance.GENERATORS, _generator_method))
replaces(np.random.seed)(functools.partial(_reseed, chance.NUMPY_GLOBAL, np.random.seed))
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
