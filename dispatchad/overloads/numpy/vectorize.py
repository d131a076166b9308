"""`np.vectorize`, wherever the vectorized function was made."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dispatchad.ir import INDEX, Shape
from dispatchad.overloads.numpy import creation
from dispatchad.rewriting import see
from dispatchad.rewriting.callables import BOUND_METHODS
from dispatchad.rewriting.source import HOOKS
from dispatchad.tracking import TrackedReal, plain, replaces
from dispatchad.tracking.elementwise import as_number


class _Elementwise:
    """The function, as one of just those arguments that are looped over."""

    wrapped_parts = ("function",)

    def __init__(self, function: Any, given: dict[Any, Any], looped: list[Any]) -> None:
        self.function, self._given, self._looped = function, given, looped
        self.takes_numbers = False  # if so, each of NumPy's scalars becomes Python's

    def __call__(self, *elements: Any) -> Any:
        elements = tuple(map(as_number, elements)) if self.takes_numbers else elements
        here = self._given | dict(zip(self._looped, elements, strict=True))
        args = [one for key, one in here.items() if type(key) is int]
        return see(self.function)(*args, **{k: one for k, one in here.items() if type(k) is str})


def call_vectorized(vectorized: Any, /, *args: Any, **kwargs: Any) -> Any:
    given: dict[Any, Any] = dict(enumerate(args))
    given.update(kwargs)
    looped = [key for key in given if key not in vectorized.excluded]
    call_on = _Elementwise(vectorized.pyfunc, given, looped)
    if not looped:
        return call_on()
    arrays = [creation.asarray(given[key]) for key in looped]
    pairs = list(zip(arrays, core_ranks(vectorized.signature, len(arrays)), strict=True))
    shape = np.broadcast_shapes(*[x.shape[: x.ndim - core] for x, core in pairs])
    if 0 in shape:
        return vectorized(*plain(args), **plain(kwargs))
    arrays = [np.broadcast_to(x, shape + x.shape[x.ndim - core :]) for x, core in pairs]
    loop = _over_elements if vectorized.signature is None else _over_cores
    outputs = loop(call_on, arrays, shape, vectorized.otypes)
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def call_on_elements(function: Any, args: Sequence[Any], dtype: Any) -> Any:
    """As a ufunc would call a function of NumPy's scalars."""
    arrays = np.broadcast_arrays(*map(creation.asarray, args))
    call = _Elementwise(function, {}, list(range(len(args))))
    return _over_elements(call, list(arrays), arrays[0].shape, [dtype], takes_numbers=False)[0][()]


def core_ranks(signature: str | None, count: int) -> list[int]:
    if signature is None:
        return [0] * count
    inputs = signature.replace(" ", "").partition("->")[0]
    return [len(part.split(",")) if part else 0 for part in inputs[1:-1].split("),(")]


def _outputs(result: Any) -> list[Any]:
    return [creation.array(x) for x in (result if isinstance(result, tuple) else [result])]


def _dtype_of(x: Any) -> str:
    """A number that is held as a float may stand for an int, as `max(0, y)` may."""
    dtype = creation.array(x).dtype
    is_whole = dtype.kind == "f" and isinstance(x, TrackedReal) and see(isinstance)(x, int)
    return INDEX.char if is_whole else str(dtype.char)


def _over_elements(
    call: _Elementwise, arrays: list[Any], shape: Shape, dtypes: Any, takes_numbers: bool = True
) -> Any:
    if dtypes is None:  # NumPy takes them from a trial call on the first elements
        first = call(*[x[(0,) * x.ndim] for x in arrays])
        dtypes = list(map(_dtype_of, first if isinstance(first, tuple) else [first]))
    call.takes_numbers = takes_numbers
    results = HOOKS.mapped(call, [np.ravel(x) for x in arrays]) if math.prod(shape) > 1 else None
    results = results or [call(*[x[place] for x in arrays]) for place in np.ndindex(shape)]
    columns = [results] if len(dtypes) == 1 else zip(*results, strict=True)
    return [_gathered(c, dtype).reshape(shape) for c, dtype in zip(columns, dtypes, strict=True)]


def _gathered(items: Any, dtype: Any) -> Any:
    if np.dtype(dtype).kind == "O":
        return np.fromiter(items, object)
    return creation.array(items, dtype)


def _over_cores(call: Callable[..., Any], arrays: list[Any], shape: Shape, dtypes: Any) -> Any:
    results = [_outputs(call(*[x[place] for x in arrays])) for place in np.ndindex(shape)]
    dtypes = dtypes or [x.dtype for x in results[0]]
    return [
        creation.array(column, dtype).reshape(shape + column[0].shape)
        for column, dtype in zip(zip(*results, strict=True), dtypes, strict=True)
    ]


def _vectorized_method(bound: Any) -> Any:
    is_ready = bound.__name__ == "__call__" and callable(bound.__self__.pyfunc)
    return functools.partial(call_vectorized, bound.__self__) if is_ready else None


BOUND_METHODS[np.vectorize] = _vectorized_method
# These two only keep the function, which is seen when they are called.
replaces(np.vectorize)(np.vectorize)
replaces(np.frompyfunc)(np.frompyfunc)
