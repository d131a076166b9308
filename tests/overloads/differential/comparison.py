"""Running one call plainly and on tracked values, and saying how the two differ."""

import copy
import dataclasses
import warnings

import numpy as np
import scipy.sparse
from overloads.differential.calls import LIKE_RESULT

import dispatchad as ad
from dispatchad.ir import Recording
from dispatchad.overloads.scipy.sparse.arithmetic import to_dense
from dispatchad.overloads.scipy.sparse.entries import holds_tracked
from dispatchad.rewriting import see
from dispatchad.tracking import Tracked, wrap
from dispatchad.tracking.workspace_views import resolved

_TOLERANCES = {"e": 2e-2, "f": 2e-4, "F": 2e-4}


def leaves(result):
    """The values in a result, as plain arrays."""
    if isinstance(result := resolved(result), Tracked):
        return [np.array(result.peek())]
    if isinstance(result, list | tuple):
        return [leaf for item in result for leaf in leaves(item)]
    if scipy.sparse.issparse(result):
        return leaves(to_dense(result) if holds_tracked(result) else result.toarray())
    return [np.array(result)]


def _outcome(run):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        warnings.simplefilter("error", np.exceptions.ComplexWarning)
        try:
            return run()
        except Exception as error:
            return error


def plain_outcome(function, sample):
    """The leaves of the library's result, or its exception."""
    sample = sample.holding(map(copy.copy, sample.floats()))
    return _outcome(lambda: leaves(sample.via(function, *sample.args, **sample.kwargs)))


def tracked_outcome(function, sample, only=None, kept=False):
    """The same with every float tracked, or `only` that at one position. No sweep follows."""
    recording = Recording(kept=kept)

    def tracked(a):
        return wrap(recording.add_input(a.shape, a.dtype, True, copy.copy(a)))

    def run():
        with recording.running():
            floats = enumerate(sample.floats())
            given = sample.holding(tracked(a) if only in (None, i) else a.copy() for i, a in floats)
            return leaves(see(sample.via)(function, *given.args, **given.kwargs))

    try:
        return _outcome(run)
    finally:
        recording.release()


def _agreeing(found, expected, sample, is_strict):
    """Which entries agree."""
    if expected.dtype.kind not in "fc":
        return found == expected
    floats, finite = sample.floats(), np.isfinite(expected)
    dtypes = [a.dtype for a in (*floats, found, expected)]
    dtypes.append(np.dtype(sample.kwargs.get("dtype", float)))
    tolerance = max(_TOLERANCES.get(dtype.char, 1e-9) for dtype in dtypes)
    size = np.abs(expected)
    if not sample.elementwise:  # rounding is in proportion to the largest terms of a sum
        terms = min([1, *(np.abs(a).max(initial=0) for a in floats)])
        size = max(size[finite].max(initial=0), 1e-4 * terms)
    close = finite & (np.abs(found - expected) <= tolerance * size + np.finfo(found.dtype).tiny)
    agree = close | (found == expected) | (np.isnan(found) & np.isnan(expected))
    if sample.loose or expected.dtype.kind == "c":
        return agree | (~finite & ~np.isfinite(found))
    if sample.elementwise and is_strict:
        return agree & ((expected != 0) | (np.signbit(found) == np.signbit(expected)))
    return agree


def _mismatch(found, expected, sample, is_strict):
    is_single = any(a.dtype.char in "fF" for a in sample.floats()) or "dtype" in sample.kwargs
    types = [a.dtype.kind if is_single and not is_strict else a.dtype for a in (found, expected)]
    if found.shape != expected.shape or types[0] != types[1]:
        return f"{found.dtype}{found.shape} in place of {expected.dtype}{expected.shape}"
    with np.errstate(all="ignore"):
        wrong = ~_agreeing(found, expected, sample, is_strict)
    if not wrong.any():
        return None
    return (
        f"{found[wrong][:4]} in place of {expected[wrong][:4]} at {np.argwhere(wrong)[:4].tolist()}"
    )


def difference(found, expected, sample, is_strict):
    """In words, or None. A refusal is no difference, as it cannot go unnoticed.

    `is_strict` asks also for the signs of zeros, and for the precision of results from float32.
    """
    if isinstance(found, ad.DispatchADError):
        return None
    if isinstance(found, Exception) or isinstance(expected, Exception):
        both_raise = isinstance(found, Exception) and isinstance(expected, Exception)
        return None if both_raise else f"{found!r:.200} in place of {expected!r:.200}"
    if len(found) != len(expected):
        return f"{len(found)} results in place of {len(expected)}"
    mismatches = [_mismatch(*pair, sample, is_strict) for pair in zip(found, expected, strict=True)]
    return next((f"result {i}: {text}" for i, text in enumerate(mismatches) if text), None)


def with_room_for(result, sample):
    """The sample with an array like `result` for each keyword that asks for one."""
    kwargs = {
        name: np.full_like(result[0], 7) if value is LIKE_RESULT else value
        for name, value in sample.kwargs.items()
    }
    return dataclasses.replace(sample, kwargs=kwargs)
