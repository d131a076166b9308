"""Constants that repeat themselves."""

import numpy as np

from dispatchad.ir import Array

_LONG = 1024  # elements


def compact(array: Array) -> Array:
    """A constant, cut to length 1 along each axis along which it does not vary."""
    for axis, length in enumerate(array.shape):
        if length > 1 and array.size:
            first, last = (array[(slice(None),) * axis + (s,)] for s in (slice(1), slice(-1, None)))
            if array.strides[axis] == 0 or (_same(first, last) and _same(array, first)):
                array = first
    return array.reshape(())[()] if array.size == 1 else array


def _same(a: Array, b: Array) -> bool:
    if a.size > _LONG and a.dtype == np.float64:  # one pass, where the values would take three
        return bool((a.view(np.int64) == b.view(np.int64)).all())
    if not (a == b).all():
        return False
    return a.dtype.kind not in "fc" or bool((np.signbit(a.real) == np.signbit(b.real)).all())
