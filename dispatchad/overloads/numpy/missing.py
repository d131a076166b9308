"""Reductions that skip NaN. They mask it, so a tape replays wherever the NaNs move."""

import functools
from typing import Any

import numpy as np

from dispatchad.overloads.numpy import reductions
from dispatchad.overloads.numpy.reductions import given
from dispatchad.overloads.numpy.support import as_array, demand
from dispatchad.private_names import NO_VALUE
from dispatchad.tracking import overload
from dispatchad.tracking.calls import deliver


def _filled(a: Any, filler: float) -> Any:
    a = as_array(a)
    return np.where(np.isnan(a), filler, a) if a.dtype.kind in "fc" else a


def _with_filler(function: Any, filler: float, /, a: Any, *args: Any, **kwargs: Any) -> Any:
    return function(_filled(a, filler), *args, **kwargs)


overload(np.nansum)(functools.partial(_with_filler, np.sum, 0))
overload(np.nanprod)(functools.partial(_with_filler, np.prod, 1))
overload(np.nancumsum)(functools.partial(_with_filler, np.cumsum, 0))
overload(np.nancumprod)(functools.partial(_with_filler, np.cumprod, 1))


def _present(a: Any, where: Any) -> Any:
    present = ~np.isnan(as_array(a))
    return present if given(where, True) is True else present & as_array(where)


def _moment(function: Any, /, a: Any, *args: Any, where: Any = True, **kwargs: Any) -> Any:
    return function(_filled(a, 0), *args, where=_present(a, where), **kwargs)


overload(np.nanmean)(functools.partial(_moment, reductions.mean))
overload(np.nanvar)(functools.partial(_moment, functools.partial(reductions.var, _too_few=np.nan)))
overload(np.nanstd)(functools.partial(_moment, functools.partial(reductions.std, _too_few=np.nan)))


def _extreme(
    function: Any,
    loser: float,
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = NO_VALUE,
    where: Any = True,
) -> Any:
    start = initial if given(initial) is None else _filled(initial, loser)
    best = function(_filled(a, loser), axis, None, keepdims, start, where)
    if best.dtype.kind == "f" and (given(initial) is None or np.isnan(initial)):
        best = np.where(np.any(_present(a, where), axis, keepdims=keepdims), best, np.nan)[()]
    return deliver(best, out)


overload(np.nanmax)(functools.partial(_extreme, reductions.max_, -np.inf))
overload(np.nanmin)(functools.partial(_extreme, reductions.min_, np.inf))


def _position(find: Any, loser: float, a: Any, axis: Any = None, *args: Any, **kwargs: Any) -> Any:
    demand(np.any(_present(a, True), axis), ValueError("All-NaN slice encountered"))
    return find(_filled(a, loser), axis, *args, **kwargs)


overload(np.nanargmax)(functools.partial(_position, np.argmax, -np.inf))
overload(np.nanargmin)(functools.partial(_position, np.argmin, np.inf))
