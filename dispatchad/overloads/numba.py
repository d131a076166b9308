"""numba's compiled functions, differentiated through the Python source that they keep."""

import functools
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from dispatchad.ir.nesting import suspended
from dispatchad.overloads.numpy import creation
from dispatchad.overloads.numpy.vectorize import call_on_elements, core_ranks
from dispatchad.packages import STAND_INS_BY_PACKAGE
from dispatchad.private_names import takes_arrays
from dispatchad.rewriting import see
from dispatchad.rewriting.callables import call_foreign
from dispatchad.rewriting.printing import peeked
from dispatchad.rewriting.promotion import note_fresh
from dispatchad.rewriting.rewritten_code import as_written
from dispatchad.tracking.calls import call_on_plain, deliver
from dispatchad.tracking.exits import CONSTANT, PLAIN, no_rule, status


def _captured(function: Any) -> list[object]:
    cells = function.__closure__ or ()
    return [cell.cell_contents for cell in cells if cell != types.CellType()]


def _call_jitted(jitted: Any, /, *args: Any, **kwargs: Any) -> Any:
    if status((args, kwargs, _captured(jitted.py_func))) is PLAIN:
        return note_fresh([jitted(*args, **kwargs)])
    return see(jitted.py_func)(*args, **kwargs)


def _call_ufunc(ufunc: Any, /, *args: Any, **kwargs: Any) -> Any:
    if status((args, kwargs)) <= CONSTANT:
        return call_on_plain(ufunc, args, kwargs)
    if kwargs.keys() - {"out"}:
        raise no_rule(f"numba's {ufunc.__name__} with keywords other than out")
    signature = ufunc.signature
    count = ufunc.nin if signature is None else signature.partition("->")[0].count("(")
    inputs, out = list(map(creation.asarray, args[:count])), kwargs.get("out", args[count:])
    outs = out if type(out) is tuple else () if out is None else (out,)
    with suspended():  # the plain call checks the arguments, and shows the results' types
        models = ufunc(*[np.array(x) for x in peeked((*inputs, *outs))])
    if signature is None:
        return deliver(call_on_elements(ufunc.__wrapped__, inputs, models.dtype), outs or None)
    blanks = [see(np.zeros_like)(x) for x in (models if type(models) is tuple else [models])]
    results = outs or tuple(blanks)
    _over_cores(ufunc, [*inputs, *results], count)
    return results[0][()] if len(results) == 1 else tuple(x[()] for x in results)


def _over_cores(gufunc: Any, arrays: Sequence[Any], count: int) -> None:
    """Call the function for each place along the loop's axes. It writes into its last arguments."""
    ranks = core_ranks(gufunc.signature.replace("->", ","), len(arrays))
    pairs = list(zip(arrays, ranks, strict=True))
    shape = np.broadcast_shapes(*[x.shape[: x.ndim - rank] for x, rank in pairs])
    spread = [np.broadcast_to(x, shape + x.shape[x.ndim - rank :]) for x, rank in pairs[:count]]
    # A core without axes may be declared as an array of one element, and a result always is.
    keys = [
        (None,) if is_array and not rank else ()
        for is_array, rank in zip(takes_arrays(gufunc), ranks, strict=True)
    ]
    for place in np.ndindex(shape):
        cores = [x[(*place, *key)] for x, key in zip([*spread, *arrays[count:]], keys, strict=True)]
        see(gufunc.__wrapped__)(*cores)


def _call_other(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A decorator must get a function as it was written."""
    return call_foreign(function, *map(as_written, args), **kwargs)


def _stand_in(function: Any) -> Any:
    if hasattr(function, "py_func"):
        return functools.partial(_call_jitted, function)
    is_ufunc = type(function).__name__ in ("DUFunc", "GUFunc")
    return functools.partial(_call_ufunc if is_ufunc else _call_other, function)


STAND_INS_BY_PACKAGE["numba"] = _stand_in
