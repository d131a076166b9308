"""Linear filters of images."""

import functools
import inspect
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from scipy import ndimage

from dispatchad.overloads.numpy.convolutions import bordered, convolved
from dispatchad.overloads.numpy.creation import asarray
from dispatchad.tracking import overload, plain
from dispatchad.tracking.calls import call_on_plain
from dispatchad.tracking.exits import ACTIVE, no_rule, status

_PADDING = {
    "reflect": "symmetric",
    "grid-mirror": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
    "grid-wrap": "wrap",
    "grid-constant": "constant",
}


def _of_integers(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    if status((args, kwargs)) is ACTIVE:
        raise no_rule(
            "a filter of an image of integers, whose result SciPy rounds (convert the image with "
            "`.astype(float)`),"
        )
    return call_on_plain(original, args, kwargs)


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
    if x.dtype.kind not in "fc":
        return _of_integers(ndimage.correlate, x, weights, None, mode, cval, origin)
    before = np.array(weights.shape) // 2 + origin
    widths = [(int(n), int(k - 1 - n)) for n, k in zip(before, weights.shape, strict=True)]
    extended = bordered(x, widths, _PADDING.get(mode, mode), cval)
    y = convolved(extended, np.conj(np.flip(weights)), x.ndim, valid=True)
    return y.astype(np.result_type(x.dtype, 1j) if y.dtype.kind == "c" else x.dtype, copy=False)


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


def _for_each_axis(ndim: int, axes: Any, options: dict[str, Any]) -> list[tuple[int, Any]]:
    """Each axis with its own options, which are given once or once for each."""
    axes = range(ndim) if axes is None else normalize_axis_tuple(axes, ndim)
    if any(np.ndim(option) and len(option) != len(axes) for option in options.values()):
        raise RuntimeError("sequence argument must have length equal to input rank")
    return [
        (axis, {name: option[i] if np.ndim(option) else option for name, option in options.items()})
        for i, axis in enumerate(axes)
    ]


def _separable(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A filter that applies one kernel along each axis in turn. SciPy gives each as a matrix."""
    name = original.__name__
    options = dict(inspect.signature(original).bind(*args, **kwargs).arguments)
    x = asarray(options.pop("input"))
    options = plain(options, f"passing it as an option of scipy.ndimage.{name}")
    if x.dtype.kind not in "fc":
        return _of_integers(original, x, **options)
    if options.get("output") is not None or options.get("cval"):
        raise no_rule(f"scipy.ndimage.{name} with `output` or `cval`")
    axes = options.pop("axis", -1) if name.endswith("1d") else options.pop("axes", None)
    along = getattr(ndimage, name.removesuffix("1d") + "1d")
    x = x.copy()
    for axis, own in _for_each_axis(x.ndim, axes, options):
        if own.get("sigma", 1) > 1e-15:
            matrix = along(np.eye(x.shape[axis], dtype=x.dtype), axis=-1, **own)
            x = np.moveaxis(np.moveaxis(x, axis, -1) @ matrix, -1, axis).copy()
    return x


for _name in ("gaussian_filter", "gaussian_filter1d", "uniform_filter1d"):
    overload(getattr(ndimage, _name))(functools.partial(_separable, getattr(ndimage, _name)))


@overload(ndimage.uniform_filter)
def uniform_filter(
    input: Any,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    x = asarray(input)
    if x.dtype.kind not in "fc":
        return _of_integers(ndimage.uniform_filter, x, size, output, mode, cval, origin, axes=axes)
    options = plain({"size": size, "mode": mode, "origin": origin})
    for axis, own in _for_each_axis(x.ndim, axes, options):
        width = max(int(own.pop("size")), 1)
        x = _along_axis(
            correlate, x, np.ones(width, x.dtype) / width, axis, output, cval=cval, **own
        )
    return x


@overload(ndimage.laplace)
def laplace(input: Any, output: Any = None, mode: str = "reflect", cval: Any = 0.0) -> Any:
    x = asarray(input)
    stencil = np.array([1, -2, 1], x.dtype)
    return sum(_along_axis(correlate, x, stencil, i, output, mode, cval) for i in range(x.ndim))
