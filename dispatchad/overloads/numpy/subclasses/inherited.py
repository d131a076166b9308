"""The methods and attributes that a subclass inherits from ndarray."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dispatchad.overloads.numpy.subclasses.calls import call_with_classes
from dispatchad.overloads.numpy.subclasses.making import array_wrap, instance_like, new_instance
from dispatchad.private_names import SET_SHAPE
from dispatchad.rewriting import see
from dispatchad.rewriting.hooks import attribute, item
from dispatchad.rewriting.stores import ATTRIBUTE_SETTERS, store_directly
from dispatchad.tracking.calls import call_ufunc
from dispatchad.tracking.deferral import ducks_in, overriding
from dispatchad.tracking.elementwise import COMPARISONS
from dispatchad.tracking.protocols import ARITHMETIC, UNARY
from dispatchad.tracking.tracked import TrackedInstance, stripped

# These give an array of the instance's own class.
_VIEWS = frozenset({"T", "mT", "real", "imag"})
_KEEPING = frozenset(
    {"argmax", "argmin", "argpartition", "argsort", "astype", "choose", "compress", "conj", "copy"}
    | {"conjugate", "diagonal", "flatten", "ravel", "repeat", "reshape", "round", "squeeze"}
    | {"swapaxes", "take", "transpose", "__copy__", "__deepcopy__"}
)
_REDUCTIONS = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}
_REDUCTIONS |= {"any": np.logical_or, "all": np.logical_and}


def inherited(x: Any, name: str) -> Any:
    """What ndarray itself gives for `x.name`, where `x` is tracked."""
    if type(x) is not TrackedInstance:
        return getattr(x, name)
    if name in _METHODS:
        return functools.partial(_METHODS[name], x)
    if name in _KEEPING:
        return functools.partial(_keeping_class, x, name)
    if name == "__array_priority__":
        return 0.0
    found = attribute(stripped(x), name)
    return instance_like(x, found) if name in _VIEWS else found


def _keeping_class(x: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    found = getattr(stripped(x), name)(*map(stripped, args), **kwargs)
    if not kwargs.get("subok", True):
        return found
    return x if found is stripped(x) else instance_like(x, found)


def _view(x: Any, dtype: Any = None, type: Any = None) -> Any:
    if inspect.isclass(dtype) and issubclass(dtype, np.ndarray):
        dtype, type = None, dtype
    numbers = stripped(x).view(dtype)
    return numbers if type is np.ndarray else new_instance(numbers, type or x.__class__, x)


def _reduce(ufunc: np.ufunc, x: Any, /, *args: Any, **kwargs: Any) -> Any:
    names = (
        ("axis", "dtype", "out", "keepdims")
        if ufunc in (np.add, np.multiply)
        else ("axis", "out", "keepdims")
    )
    return see(ufunc.reduce)(x, **{"axis": None, **dict(zip(names, args, strict=False)), **kwargs})


def _accumulate(
    ufunc: np.ufunc, x: Any, axis: Any = None, dtype: Any = None, out: Any = None
) -> Any:
    source = inherited(x, "ravel")() if axis is None else x
    return see(ufunc.accumulate)(source, -1 if axis is None else axis, dtype, out)


def _trace(
    x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Any:
    return see(np.add.reduce)(inherited(x, "diagonal")(offset, axis1, axis2), -1, dtype, out)


def _count(x: Any, axis: Any, where: Any, keepdims: bool) -> Any:
    if where is not True:
        return np.sum(np.broadcast_to(stripped(where), x.shape), axis, keepdims=keepdims)
    return x.size if axis is None else math.prod(np.take(x.shape, np.atleast_1d(axis)).tolist())


def _mean(
    x: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Any:
    total = _reduce(np.add, x, axis, dtype, keepdims=keepdims, where=where)
    return see(np.divide)(total, _count(x, axis, where, keepdims), out=out)


def _var(
    x: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: int = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Any:
    deviations = see(np.subtract)(x, _mean(x, axis, dtype, keepdims=True, where=where))
    squares = see(np.square)(see(np.absolute)(deviations) if x.dtype.kind == "c" else deviations)
    total = _reduce(np.add, squares, axis, dtype, keepdims=keepdims, where=where)
    return see(np.divide)(total, _count(x, axis, where, keepdims) - ddof, out=out)


def clip(x: Any, min: Any = None, max: Any = None, out: Any = None) -> Any:
    raised = x if min is None else see(np.maximum)(x, min)
    return (
        see(np.positive)(raised, out=out) if max is None else see(np.minimum)(raised, max, out=out)
    )


def _array_ufunc(x: Any, ufunc: np.ufunc, how: str, /, *inputs: Any, **kwargs: Any) -> Any:
    if overriding(ducks_in((*inputs, *kwargs.get("out", ()))), "__array_ufunc__"):
        return NotImplemented
    return call_ufunc(ufunc, how, inputs, kwargs)


def _array_function(x: Any, function: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if not all(issubclass(kind, np.ndarray) for kind in types):
        return NotImplemented
    if not ducks_in((*args, *kwargs.values()), nested=True):
        return see(function)(*args, **kwargs)
    return call_with_classes(function, args, kwargs)


def _gives_way(x: Any, other: Any) -> bool:
    if hasattr(other.__class__, "__array_ufunc__"):
        return other.__class__.__array_ufunc__ is None
    return bool(getattr(other, "__array_priority__", -np.inf) > x.__array_priority__)


def _forward(ufunc: np.ufunc, x: Any, other: Any, modulus: None = None) -> Any:
    if ufunc is np.power and type(other) is int and other == 2:  # as NumPy does
        return see(np.square)(x)
    return NotImplemented if _gives_way(x, other) else see(ufunc)(x, other)


def _reflected(ufunc: np.ufunc, x: Any, other: Any, modulus: None = None) -> Any:
    return see(ufunc)(other, x)


def _in_place(ufunc: np.ufunc, x: Any, other: Any) -> Any:
    return see(ufunc)(x, other, out=x)


def _of_numbers(function: Callable[..., Any], x: Any, /, *args: Any, **kwargs: Any) -> Any:
    return see(function)(stripped(x), *args, **kwargs)


_METHODS: dict[str, Callable[..., Any]] = {
    "view": _view,
    SET_SHAPE: lambda x, shape: ATTRIBUTE_SETTERS["shape"](stripped(x), shape),
    "mean": _mean,
    "var": _var,
    "std": lambda *args, **kwargs: see(np.sqrt)(_var(*args, **kwargs)),
    "clip": clip,
    "trace": _trace,
    "cumsum": functools.partial(_accumulate, np.add),
    "cumprod": functools.partial(_accumulate, np.multiply),
    "dot": lambda x, other, out=None: instance_like(x, stripped(x).dot(stripped(other), out=out)),
    "__getitem__": lambda x, key: instance_like(x, item(stripped(x), key)),
    "__setitem__": lambda x, key, value: store_directly(stripped(x), key, value),
    "__iter__": lambda x: (x[i] for i in range(len(stripped(x)))),
    "__divmod__": functools.partial(_forward, np.divmod),
    "__rdivmod__": functools.partial(_reflected, np.divmod),
    "__float__": functools.partial(_of_numbers, float),
    "__complex__": functools.partial(_of_numbers, complex),
    "__array__": functools.partial(_of_numbers, np.asarray),
    "__array_finalize__": lambda x, parent: None,
    "__array_wrap__": array_wrap,
    "__array_ufunc__": _array_ufunc,
    "__array_function__": _array_function,
    **{name: functools.partial(_reduce, ufunc) for name, ufunc in _REDUCTIONS.items()},
    **{
        f"__{name}__": functools.partial(_forward, f)
        for name, f in (ARITHMETIC | COMPARISONS).items()
    },
    **{f"__r{name}__": functools.partial(_reflected, f) for name, f in ARITHMETIC.items()},
    **{f"__i{name}__": functools.partial(_in_place, f) for name, f in ARITHMETIC.items()},
    **{f"__{name}__": lambda x, ufunc=f: see(ufunc)(x) for name, f in UNARY.items()},
}
# Those that Python looks for on the type, apart from the protocols of NumPy's own calls.
SPECIAL_METHODS = [
    *[name for name in _METHODS if name.startswith("__") and not name.startswith("__array")],
    *[f"__{name}__" for name in ("len", "bool", "int", "index", "contains", "copy", "deepcopy")],
]
