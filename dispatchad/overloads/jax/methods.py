"""The methods and operators of JAX's arrays when they meet tracked values, and `.at[...]`."""

import functools
import operator
from typing import Any

import numpy as np

from dispatchad.ir.devices import is_jax_array
from dispatchad.overloads.jax import differences
from dispatchad.overloads.jax.arrays import on_numpy, to_numpy
from dispatchad.rewriting import see
from dispatchad.tracking import Tracked, as_tracked_array, method
from dispatchad.tracking.assumptions import SameMutability, assume
from dispatchad.tracking.exits import PLAIN, no_rule, status
from dispatchad.tracking.immutability import is_immutable
from dispatchad.tracking.protocols import ARITHMETIC

_REFLECTED = {f"__r{name}__": f"__{name}__" for name in ARITHMETIC}
_UFUNCS = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "power": np.power,
    "min": np.minimum,
    "max": np.maximum,
}
# An index that is out of range raises, so these change nothing.
_OPTIONS = frozenset({"mode", "fill_value", "indices_are_sorted", "unique_indices", "out_sharding"})


@functools.cache
def _names(kind: type) -> dict[int, str]:
    members = [pair for base in reversed(kind.__mro__) for pair in vars(base).items()]
    return {id(getattr(member, "fget", member)): name for name, member in members}


def method_name(function: Any, owner: Any) -> str | None:
    """The name under which `function` is a method or property of `owner`, if that is an array."""
    kind: Any = type(owner)
    return _names(kind).get(id(function)) if is_jax_array(owner) else None


def call_method(function: Any, name: str, array: Any, /, *args: Any, **kwargs: Any) -> Any:
    if name == "at":
        return Indexer(array)
    if status((args, kwargs)) is PLAIN:
        return function(array, *args, **kwargs)
    if name in _REFLECTED:
        return on_numpy(getattr(operator, _REFLECTED[name]), *args, array)
    if name == "take":
        return on_numpy(differences.take, array, *args, **kwargs)
    if not hasattr(np.ndarray, name):
        raise no_rule(f"jax.Array.{name}")
    kwargs.pop("precision", None)
    return on_numpy(getattr(as_tracked_array(to_numpy(array)), name), *args, **kwargs)


def _updated(how: str, array: Any, key: Any, values: Any = None) -> Any:
    array = as_tracked_array(array)
    if how == "get":
        return array[key]
    # Without x64, jnp.zeros is float32, which must not round a float64 that is put into it.
    incoming = as_tracked_array(values).dtype if status(values) is not PLAIN else array.dtype
    widens = array.dtype.kind in "fc" and incoming.kind in ("f", array.dtype.kind)
    result = array.astype(np.result_type(array.dtype, incoming) if widens else array.dtype)
    if how == "set":
        result[key] = values
    elif status(key) is PLAIN and _is_basic(key):
        result[key] = _UFUNCS[how](result[key], values)
    elif how in ("divide", "power"):  # JAX combines repeated operands by multiplying them
        combined = _updated("multiply", np.ones(result.shape, result.dtype), key, values)
        return _UFUNCS[how](result, combined)
    else:
        see(_UFUNCS[how].at)(result, key, values)
    return result


def _is_basic(key: Any) -> bool:
    parts = key if type(key) is tuple else (key,)
    return all(part is None or part is ... or isinstance(part, int | slice) for part in parts)


class Indexer:
    """`array.at`."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def __getitem__(self, key: Any) -> "Indexed":
        return Indexed(self._array, key)


class Indexed:
    """`array.at[key]`. JAX itself does the work as long as nothing is tracked."""

    def __init__(self, array: Any, key: Any) -> None:
        self._array, self._key = array, key

    def _apply(self, how: str, *args: Any, **options: Any) -> Any:
        if status((self._array, self._key, args, options)) is PLAIN:
            return getattr(self._array.at[self._key], how)(*args, **options)
        args += (options.pop("values"),) if "values" in options else ()
        unsupported = ["apply"] if how == "apply" else sorted(options.keys() - _OPTIONS)
        if unsupported:
            raise no_rule(f".at[...] with `{unsupported[0]}`")
        return on_numpy(_updated, how, self._array, self._key, *args)


for _how in ("get", "set", "apply", *_UFUNCS):
    setattr(Indexed, _how, functools.partialmethod(Indexed._apply, _how))

Tracked.at = property(Indexer)  # type: ignore[attr-defined]
method("block_until_ready")(lambda array: array)


_sort_in_place = vars(Tracked)["sort"]


@method()
def sort(array: Any, *args: Any, **kwargs: Any) -> Any:
    """JAX's returns a new array."""
    assume(SameMutability)
    if is_immutable(array):
        return on_numpy(differences.sort, array, *args, **kwargs)
    return _sort_in_place(array, *args, **kwargs)
