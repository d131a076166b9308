"""Linear filters and their frequency responses."""

import functools
from typing import Any

import numpy as np
from scipy import signal

from dispatchad.overloads.numpy.convolutions import convolved
from dispatchad.overloads.numpy.creation import asarray
from dispatchad.overloads.numpy.fallback import overload_while_finite
from dispatchad.overloads.numpy.support import demand, horner, inexact
from dispatchad.primitives.filters import recurrence
from dispatchad.tracking import operand, overload, plain, wrap
from dispatchad.tracking.exits import no_rule


def _vector(x: Any) -> Any:
    return wrap(inexact(x)).reshape(-1)


def _padded(x: Any, length: int) -> Any:
    zeros = np.zeros((*x.shape[:-1], length - x.shape[-1]), x.dtype)
    return np.concatenate([x, zeros], -1) if zeros.size else x


def _normalised(b: Any, a: Any) -> tuple[Any, Any]:
    if max(np.ndim(asarray(b)), np.ndim(asarray(a))) > 1:
        raise ValueError("The coefficients must be one-dimensional.")
    b, a = _vector(b), _vector(a)
    demand(a[0] != 0, ValueError("the first coefficient of the denominator is zero"))
    length = max(len(a), len(b))
    return _padded(b, length) / a[0], _padded(a, length) / a[0]


@overload_while_finite(signal.lfilter)
def lfilter(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    is_recursive = np.size(asarray(a)) > 1
    (b, a), x = _normalised(b, a), np.moveaxis(asarray(x), axis, -1)
    count, forcing = x.shape[-1], convolved(x, b)
    if zi is not None:
        zi = np.moveaxis(asarray(zi), axis, -1)
        if zi.shape[-1] != len(a) - 1:
            raise ValueError(f"Unexpected shape for zi: expected {len(a) - 1} along the axis")
        forcing = forcing + _padded(zi, forcing.shape[-1])
    y = forcing[..., :count]
    if is_recursive:
        y = wrap(recurrence(operand(a), operand(y)))
    if zi is None:
        return np.moveaxis(y, -1, axis).copy()
    state = (forcing - convolved(y, a) if is_recursive else forcing)[..., count:]
    return np.moveaxis(y, -1, axis).copy(), np.moveaxis(state, -1, axis).copy()


@overload_while_finite(signal.lfilter_zi)
def lfilter_zi(b: Any, a: Any) -> Any:
    b, a = _normalised(b, a)
    # In the steady state each delay holds the sum of what all later taps feed it.
    fed = (b - a * (b.sum() / a.sum()))[1:]
    return np.tri(len(fed), dtype=fed.dtype).T @ fed


def _sections(sos: Any, normalised: bool = True) -> Any:
    sos = asarray(sos)
    sos = sos[None] if sos.ndim == 1 else sos
    if sos.ndim != 2 or sos.shape[1] != 6:
        raise ValueError("sos array must be shape (n_sections, 6)")
    if normalised:
        demand(sos[:, 3] == 1, ValueError("sos[:, 3] should be all ones"))
    return sos


@overload_while_finite(signal.sosfilt)
def sosfilt(sos: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    states = []
    for i, section in enumerate(_sections(sos)):
        if zi is None:
            x = lfilter(section[:3], section[3:], x, axis)
        else:
            x, state = lfilter(section[:3], section[3:], x, axis, asarray(zi)[i])
            states.append(state)
    return x if zi is None else (x, np.stack(states))


@overload_while_finite(signal.sosfilt_zi)
def sosfilt_zi(sos: Any) -> Any:
    states, gain = [], 1.0
    for section in _sections(sos, normalised=False):
        states.append(gain * lfilter_zi(section[:3], section[3:]))
        gain = gain * section[:3].sum() / section[3:].sum()
    return np.stack(states)


def _extended(x: Any, padtype: Any, edge: int) -> Any:
    if padtype not in ("even", "odd", "constant", None):
        raise ValueError(f"Unknown value '{padtype}' given to padtype")
    if x.shape[-1] <= edge:
        raise ValueError(
            f"The length of the input vector x must be greater than padlen, which is {edge}."
        )
    before, after = x[..., edge:0:-1], x[..., -2 : -edge - 2 : -1]
    if padtype == "odd":
        before, after = 2 * x[..., :1] - before, 2 * x[..., -1:] - after
    elif padtype == "constant":
        before, after = x[..., [0] * edge], x[..., [-1] * edge]
    return np.concatenate([before, x, after], -1)


def _both_ways(one_way: Any, x: Any, axis: int, padtype: Any, edge: int) -> Any:
    edge = edge if padtype else 0
    y = _extended(np.moveaxis(asarray(x), axis, -1), padtype, edge)
    y = one_way(one_way(y)[..., ::-1])[..., ::-1]
    return np.moveaxis(y[..., edge : y.shape[-1] - edge], -1, axis)


@overload(signal.filtfilt)
def filtfilt(
    b: Any,
    a: Any,
    x: Any,
    axis: int = -1,
    padtype: Any = "odd",
    padlen: int | None = None,
    method: str = "pad",
    irlen: Any = None,
) -> Any:
    if method != "pad":
        raise no_rule(f"scipy.signal.filtfilt with method={method!r}")
    steady = lfilter_zi(b, a)
    edge = 3 * (len(steady) + 1) if padlen is None else padlen
    return _both_ways(
        lambda x: lfilter(b, a, x, -1, steady * x[..., :1])[0], x, axis, padtype, edge
    )


@overload(signal.sosfiltfilt)
def sosfiltfilt(
    sos: Any, x: Any, axis: int = -1, padtype: Any = "odd", padlen: int | None = None
) -> Any:
    sos = _sections(sos)
    steady = sosfilt_zi(sos)
    if padlen is None:
        unused = min(int(np.sum(sos[:, 2] == 0)), int(np.sum(sos[:, 5] == 0)))
        padlen = 3 * (2 * len(sos) + 1 - unused)

    def one_way(x: Any) -> Any:
        return sosfilt(sos, x, -1, [state * x[..., :1] for state in steady])[0]

    return _both_ways(one_way, x, axis, padtype, padlen)


@overload(signal.freqz)
def freqz(
    b: Any,
    a: Any = 1,
    worN: Any = 512,
    whole: bool = False,
    plot: None = None,
    fs: Any = 2 * np.pi,
    include_nyquist: bool = False,
) -> Any:
    if worN is None or isinstance(worN, int | np.integer):
        grid = signal.freqz(1, 1, plain(worN), whole, fs=1, include_nyquist=include_nyquist)[0]
        w = grid * fs
    else:
        w = wrap(inexact(worN)) if np.ndim(worN) else _vector(worN)
    delay = np.exp(-2j * np.pi * (w / fs))
    b, a = (asarray(c) if np.ndim(asarray(c)) else _vector(c) for c in (b, a))
    response = horner(b[::-1], delay) / horner(a[::-1], delay)
    return w, response + 0 * delay  # which a filter of one tap has not met


@overload(signal.sosfreqz, getattr(signal, "freqz_sos", signal.sosfreqz))
def sosfreqz(sos: Any, worN: Any = 512, whole: bool = False, fs: Any = 2 * np.pi) -> Any:
    responses = [freqz(section[:3], section[3:], worN, whole, fs=fs) for section in _sections(sos)]
    return responses[0][0], functools.reduce(np.multiply, [h for _, h in responses])
