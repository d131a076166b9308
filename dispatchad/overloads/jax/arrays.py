"""Between JAX's arrays and those that the overloads take and give."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from dispatchad.ir import Instruction, current_recording
from dispatchad.ir.devices import is_jax_array
from dispatchad.primitives import layout
from dispatchad.tracking import Tracked, TrackedArray, TrackedReal, strong_operand, wrap
from dispatchad.tracking.immutability import mark
from dispatchad.tracking.storage import Storage
from dispatchad.tracking.tracked import source

jax: Any = sys.modules["jax"]


def to_numpy(x: Any) -> Any:
    """`x`, with NumPy's arrays for JAX's, within lists, tuples, dicts and slices too."""
    if type(x) in (list, tuple):
        return type(x)(map(to_numpy, x))
    if type(x) is dict:
        return {key: to_numpy(one) for key, one in x.items()}
    if type(x) is slice:
        return slice(*to_numpy((x.start, x.stop, x.step)))
    if not is_jax_array(x):
        return x
    value = strong_operand(x)
    return wrap(value) if type(value) is Instruction else np.array(value)[()]


def immutable(x: Any, given: Any = ()) -> Any:
    """A result as JAX would give it: no view, and never the same array as one of those `given`."""
    if isinstance(x, list | tuple):
        items = [immutable(one, given) for one in x]
        return x._make(items) if hasattr(x, "_make") else type(x)(items)
    recording = current_recording()
    if recording is None or not isinstance(x, Tracked | np.ndarray | np.generic):
        return x
    node = strong_operand(x)
    if type(node) is not Instruction or node.tape.closed:
        if node.dtype.kind in "biu":
            return jax.numpy.asarray(node)
        node = recording.record(layout.copy, (node,), {"order": "K"})  # JAX would round it
    elif node.tape is not recording or _is_among(node, given):
        node = recording.record(layout.copy, (node,), {"order": "K"})
    mark(node, True)
    return TrackedArray(Storage(node), (), node.shape) if node.shape else TrackedReal(node)


def _is_among(node: Instruction, given: Any) -> bool:
    if isinstance(given, list | tuple):
        return any(_is_among(node, one) for one in given)
    return isinstance(given, Tracked) and source(given) is node


def on_numpy(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that is written for NumPy's arrays, as one of JAX's."""
    result = function(*to_numpy(args), **to_numpy(kwargs))
    return immutable(result, (*args, *kwargs.values()))
