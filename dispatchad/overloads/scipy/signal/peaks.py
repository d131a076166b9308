"""Peaks. SciPy finds where they and their bases lie, and the tape measures them."""

from typing import Any

import numpy as np
from scipy import signal

from dispatchad.overloads.numpy.choices import guarded_choice
from dispatchad.overloads.numpy.creation import asarray
from dispatchad.tracking import overload


def _places(x: Any, *args: Any, **kwargs: Any) -> Any:
    """The peaks, and of their properties the names and those that are indices."""
    peaks, found = signal.find_peaks(x, *args, **kwargs)
    return peaks, {name: one if one.dtype.kind == "i" else None for name, one in found.items()}


@overload(signal.find_peaks)
def find_peaks(
    x: Any,
    height: Any = None,
    threshold: Any = None,
    distance: Any = None,
    prominence: Any = None,
    width: Any = None,
    wlen: Any = None,
    rel_height: Any = 0.5,
    plateau_size: Any = None,
) -> Any:
    x, limits = asarray(x, float), (height, threshold, distance, prominence, width, wlen)
    peaks, found = guarded_choice(_places, x, *limits, rel_height, plateau_size)
    measures = {"peak_heights": x[peaks]}
    measures |= {
        "left_thresholds": x[peaks] - x[peaks - 1],
        "right_thresholds": x[peaks] - x[peaks + 1],
    }
    if "prominences" in found:
        bases = found["left_bases"], found["right_bases"]
        measures["prominences"] = _prominences(x, peaks, *bases)
    if "widths" in found:
        widths = peak_widths(x, peaks, rel_height, (measures["prominences"], *bases))
        measures |= zip(("widths", "width_heights", "left_ips", "right_ips"), widths, strict=True)
    return peaks, {name: measures.get(name, one) for name, one in found.items()}


def _prominences(x: Any, peaks: Any, left: Any, right: Any) -> Any:
    return x[peaks] - np.maximum(x[left], x[right])


@overload(signal.peak_prominences)
def peak_prominences(x: Any, peaks: Any, wlen: Any = None) -> Any:
    x = asarray(x, float)
    bases = guarded_choice(lambda *args: signal.peak_prominences(*args)[1:], x, peaks, wlen)
    return _prominences(x, asarray(peaks, np.intp), *bases), *bases


def _crossed(*args: Any) -> Any:
    """For each side of each peak, the samples between which the signal crosses its level."""
    return [
        (np.floor(x).astype(np.intp), np.ceil(x).astype(np.intp))
        for x in signal.peak_widths(*args)[2:]
    ]


@overload(signal.peak_widths)
def peak_widths(
    x: Any, peaks: Any, rel_height: Any = 0.5, prominence_data: Any = None, wlen: Any = None
) -> Any:
    x = asarray(x, float)
    data = peak_prominences(x, peaks, wlen) if prominence_data is None else prominence_data
    levels = x[asarray(peaks, np.intp)] - data[0] * rel_height
    left, right = (
        below
        + (above - below) * (levels - x[below]) / np.where(above > below, x[above] - x[below], 1)
        for below, above in guarded_choice(_crossed, x, peaks, rel_height, tuple(data))
    )
    return right - left, levels, left, right
