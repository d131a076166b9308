"""Reading the arguments of those of SciPy's functions that would honour a mask."""

from typing import Any

import numpy as np

from dispatchad.overloads.numpy.creation import asarray
from dispatchad.overloads.numpy.support import as_array, as_inexact


def unmasked_array(a: Any, dtype: Any = None) -> Any:
    """`np.asarray`, but masked entries are refused, where it would count them."""
    return asarray(as_array(a) if np.ma.is_masked(a) else a, dtype)


def inexact_array(a: Any) -> Any:
    return as_inexact(unmasked_array(a))
