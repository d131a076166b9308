"""Making instances as NumPy does: by a view, from a template, or to wrap a result."""

from typing import Any

import numpy as np

from dispatchad.ir.instruction import Shape
from dispatchad.rewriting import see
from dispatchad.tracking import Tracked, as_tracked_array, plain, replaces
from dispatchad.tracking.exits import CONSTANT, no_rule, status
from dispatchad.tracking.tracked import TrackedInstance, stripped


def new_instance(numbers: Any, kind: type[Any], parent: object) -> Any:
    """A view of `numbers` with the class `kind`, which has been told of its `parent`."""
    if status(numbers) > CONSTANT:
        made = TrackedInstance(as_tracked_array(numbers), kind, {})
    else:
        made = np.ndarray.view(np.asarray(plain(numbers)), kind)
        if stripped(parent) is parent:  # NumPy has finalised it for just such a parent
            return made
    if (finalise := kind.__array_finalize__) not in (None, np.ndarray.__array_finalize__):
        see(finalise)(made, parent)
    return made


def instance_like(parent: Any, result: Any) -> Any:
    """What a method of ndarray gives: an array has the class of `parent`, and a scalar none."""
    is_array = isinstance(result, np.ndarray)
    return new_instance(result, parent.__class__, parent) if is_array else result


def array_wrap(self: Any, array: Any, context: object = None, return_scalar: bool = False) -> Any:
    if array.__class__ is self.__class__:
        return array.view()
    return new_instance(stripped(array), self.__class__, self)


@replaces(np.ndarray.__new__)
def _new(kind: type[Any], /, *args: Any, **kwargs: Any) -> Any:
    names = ("shape", "dtype", "buffer", "offset", "strides", "order")
    given = dict(zip(names, args, strict=False)) | kwargs
    buffer = given.get("buffer")
    if not isinstance(buffer, Tracked) or status(buffer) <= CONSTANT:
        return np.ndarray.__new__(kind, **plain(given))
    numbers = _over(stripped(buffer), **{k: plain(x) for k, x in given.items() if k != "buffer"})
    return numbers if kind is np.ndarray else new_instance(numbers, kind, None)


def _over(
    buffer: Any,
    shape: Shape,
    dtype: Any = float,
    offset: int = 0,
    strides: Shape | None = None,
    order: Any = None,
) -> Any:
    if np.dtype(dtype) != buffer.dtype or offset or strides is not None:
        raise no_rule("an ndarray over a buffer with another dtype, offset or strides")
    return buffer.ravel("K")[: np.prod(shape, dtype=int)].reshape(shape, order=order or "C")
