"""numba's compiled functions, differentiated through the Python source that they keep."""

import copy
import functools
import types
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from dispatchad import trees
from dispatchad.ir.nesting import suspended
from dispatchad.overloads.numpy import creation
from dispatchad.overloads.numpy.vectorize import call_on_elements, core_ranks
from dispatchad.packages import STAND_INS_BY_PACKAGE
from dispatchad.private_names import takes_arrays
from dispatchad.rewriting import see
from dispatchad.rewriting.callables import call_foreign
from dispatchad.rewriting.machine_integers import with_machine_integers
from dispatchad.rewriting.printing import peeked
from dispatchad.rewriting.promotion import note_fresh
from dispatchad.rewriting.rewritten_code import as_written
from dispatchad.structures.containers import is_numeric
from dispatchad.tracking import Tracked
from dispatchad.tracking.calls import call_on_plain, deliver
from dispatchad.tracking.conditions import is_speculating, warn_about
from dispatchad.tracking.exits import ACTIVE, CONSTANT, PLAIN, no_rule, status

# Whether a compiled function is running whose result will be compared with numba's.
_is_checking = ContextVar("dispatchad_checking_numba", default=False)
_TOLERANCE = 1e-4  # numba may reorder sums, in single precision too
_DIFFERS = (
    "gives another result than its Python source, which is what is differentiated. numba keeps a "
    "global as it was at the first call, and casts to a declared signature. Pass such data as an "
    "argument of the declared type, or wrap the call in ad.finite_difference"
)


def _captured(function: Any) -> list[object]:
    cells = function.__closure__ or ()
    return [cell.cell_contents for cell in cells if cell != types.CellType()]


def _call_jitted(jitted: Any, /, *args: Any, **kwargs: Any) -> Any:
    if status((args, kwargs, _captured(jitted.py_func))) is PLAIN:
        return note_fresh([jitted(*args, **kwargs)])
    source = see(with_machine_integers(jitted.py_func))
    if _is_checking.get() or is_speculating() or status(_captured(jitted.py_func)) is not PLAIN:
        return source(*args, **kwargs)
    before, token = copy.deepcopy(peeked((args, kwargs))), _is_checking.set(True)
    try:
        found = source(*args, **kwargs)
    finally:
        _is_checking.reset(token)
    _compare(jitted, before, found)
    return found


def _compare(jitted: Any, given: tuple[Any, Any], found: object) -> None:
    """Warn if numba means something else by the source than Python does."""

    def outcome() -> list[Any]:
        args, kwargs = copy.deepcopy(given)
        return trees.leaves(jitted(*args, **kwargs))

    with suspended():
        try:
            expected = outcome()
        except Exception:  # numba cannot take these arguments, so there is nothing to compare
            return
        is_other = not _agree(expected, trees.leaves(peeked(found)))
        is_other = is_other and _agree(expected, outcome())  # it may draw random numbers
    if is_other:
        warn_about(f"numba's {jitted.__name__}", _DIFFERS)


def _agree(first: list[Any], second: list[Any]) -> bool:
    for a, b in zip(first, second, strict=False):
        if is_numeric(a) and np.shape(a) == np.shape(b) and np.asarray(b).dtype.kind in "biufc":
            scale = np.abs(a * 1.0, where=np.isfinite(a), out=np.zeros(np.shape(a))).max(initial=0)
            if not np.allclose(a, b, 0, _TOLERANCE * (scale + _TOLERANCE), equal_nan=True):
                return False
    return True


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
    blank = [None] * ufunc.ufunc.nout
    dtypes = ufunc.ufunc.resolve_dtypes((*[x.dtype for x in inputs], *blank))
    inputs = [x.astype(dtype, copy=False) for x, dtype in zip(inputs, dtypes, strict=False)]
    if signature is None:
        source = with_machine_integers(ufunc.__wrapped__)
        return deliver(call_on_elements(source, inputs, models.dtype), outs or None)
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
        see(with_machine_integers(gufunc.__wrapped__))(*cores)


def _call_other(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A decorator must get a function as it was written."""
    try:
        return call_foreign(function, *map(as_written, args), **kwargs)
    except TypeError as error:
        if status((args, kwargs)) is not ACTIVE:
            raise
        raise no_rule(f"numba's {type(function).__name__}") from error


def _call_type(kind: Any, /, *args: Any) -> Any:
    """A cast, as in `numba.float64(x)`. On other types, the same call makes a signature."""
    is_cast = len(args) == 1 and isinstance(args[0], Tracked)
    return see(np.dtype(kind.name).type)(*args) if is_cast else kind(*args)


def _stand_in(function: Any) -> Any:
    if hasattr(function, "py_func"):
        return functools.partial(_call_jitted, function)
    if type(function).__name__ in ("Float", "Integer", "Complex"):
        return functools.partial(_call_type, function)
    is_ufunc = type(function).__name__ in ("DUFunc", "GUFunc")
    return functools.partial(_call_ufunc if is_ufunc else _call_other, function)


STAND_INS_BY_PACKAGE["numba"] = _stand_in
