"""Linear filters of images."""

import functools
import inspect
from typing import Any

import numpy as np
from scipy import ndimage

from dispatchad.overloads.numpy.creation import asarray
from dispatchad.overloads.scipy.signal import bordered, convolved
from dispatchad.tracking import overload, plain
from dispatchad.tracking.exits import no_rule

_PADDING = {
    "reflect": "symmetric",
    "grid-mirror": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
    "grid-wrap": "wrap",
    "grid-constant": "constant",
}


@overload(ndimage.correlate)
def correlate(
    input: Any,
    weights: Any,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Any:
    x, weights = asarray(input), asarray(weights)
    if output is not None:
        raise no_rule("a filter of scipy.ndimage with `output`")
    if weights.ndim != x.ndim:
        raise RuntimeError("filter weights array has incorrect shape.")
    before = np.array(weights.shape) // 2 + origin
    widths = [(int(n), int(k - 1 - n)) for n, k in zip(before, weights.shape, strict=True)]
    extended = bordered(x, widths, _PADDING.get(mode, mode), cval)
    return convolved(extended, np.conj(np.flip(weights)), x.ndim, valid=True)


@overload(ndimage.convolve)
def convolve(
    input: Any,
    weights: Any,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Any:
    weights = asarray(weights)
    mirrored = np.array(weights.shape) % 2 - 1 - origin
    return correlate(input, np.conj(np.flip(weights)), output, mode, cval, mirrored)


def _along_axis(
    whole: Any,
    /,
    input: Any,
    weights: Any,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Any:
    x = asarray(input)
    shape, origins = [1] * x.ndim, np.zeros(x.ndim, int)
    shape[axis], origins[axis] = -1, origin
    return whole(x, asarray(weights).reshape(shape), output, mode, cval, origins)


overload(ndimage.correlate1d)(functools.partial(_along_axis, correlate))
overload(ndimage.convolve1d)(functools.partial(_along_axis, convolve))


def _separable(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A filter that applies one kernel along each axis in turn."""
    options = dict(inspect.signature(original).bind(*args, **kwargs).arguments)
    x = asarray(options.pop("input"))
    options = plain(options, f"passing it as an option of scipy.ndimage.{original.__name__}")
    if options.get("output") is not None or options.get("cval") or options.get("axes"):
        raise no_rule(f"scipy.ndimage.{original.__name__} with `output`, `axes` or `cval`")
    axes = [options.pop("axis", -1)] if original.__name__.endswith("1d") else range(x.ndim)
    along = getattr(ndimage, original.__name__.removesuffix("1d") + "1d")
    for axis in axes:
        own = {name: v[axis] if np.ndim(v) else v for name, v in options.items() if name != "axes"}
        if own.get("sigma", 1) > 1e-15:
            matrix = along(np.eye(x.shape[axis], dtype=x.dtype), axis=-1, **own)
            x = np.moveaxis(np.moveaxis(x, axis, -1) @ matrix, -1, axis)
    return x


for _name in ("gaussian_filter", "gaussian_filter1d", "uniform_filter1d"):
    overload(getattr(ndimage, _name))(functools.partial(_separable, getattr(ndimage, _name)))


@overload(ndimage.uniform_filter)
def uniform_filter(input: Any, size: Any = 3, *args: Any, **kwargs: Any) -> Any:
    x = asarray(input)
    ones = np.ones(np.broadcast_to(size, x.ndim), x.dtype)
    return correlate(x, ones / ones.size, *args, **kwargs)


@overload(ndimage.laplace)
def laplace(input: Any, output: Any = None, mode: str = "reflect", cval: Any = 0.0) -> Any:
    x = asarray(input)
    stencil = np.array([1, -2, 1], x.dtype)
    return sum(_along_axis(correlate, x, stencil, i, output, mode, cval) for i in range(x.ndim))
