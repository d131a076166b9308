"""Linear filters of images."""

import functools
import inspect
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from scipy import ndimage

from dispatchad.overloads.numpy.convolutions import bordered, convolved
from dispatchad.overloads.numpy.creation import asarray
from dispatchad.overloads.numpy.fallback import call_or_refuse, while_finite
from dispatchad.overloads.numpy.support import times, with_value
from dispatchad.primitives.correlation import sliding_dot
from dispatchad.tracking import overload, plain, strong_operand, wrap
from dispatchad.tracking.calls import call_on_plain, deliver
from dispatchad.tracking.exits import ACTIVE, no_rule, status
from dispatchad.tracking.values import common_dtype

# For each mode, its name in `np.pad`.
_PADDING = {
    "reflect": "symmetric",
    "grid-mirror": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
    "wrap": "wrap",
    "grid-wrap": "wrap",
    "constant": "constant",
    "grid-constant": "constant",
}
# SciPy's filters in several dimensions skip the weights that are no larger.
_NEGLIGIBLE = np.finfo(float).eps


def _extended(x: Any, lengths: Any, origins: Any, mode: str, cval: Any) -> Any:
    """`x` with the border that a kernel of these lengths reaches."""
    if not isinstance(mode, str) or mode not in _PADDING:
        raise RuntimeError("boundary mode not supported")
    before = [k // 2 + int(origin) for k, origin in zip(lengths, origins, strict=True)]
    widths = [(n, k - 1 - n) for n, k in zip(before, lengths, strict=True)]
    if np.any(np.less(widths, 0)):
        raise ValueError("Invalid origin: it must lie within the weights")
    return bordered(x, widths, _PADDING[mode], cval)


def _axes(x: Any, axes: Any) -> tuple[int, ...]:
    return tuple(range(x.ndim)) if axes is None else normalize_axis_tuple(plain(axes), x.ndim)


def _for_each(axes: tuple[int, ...], *options: Any) -> list[tuple[Any, ...]]:
    """Each axis with its own options, which are given once or once for each."""
    spread: list[Any] = [
        option if np.iterable(option) and not isinstance(option, str) else [option] * len(axes)
        for option in options
    ]
    if any(len(option) != len(axes) for option in spread):
        raise RuntimeError("sequence argument must have length equal to input rank")
    return list(zip(axes, *spread, strict=True))


def _without_negligible(extended: Any, weights: Any) -> Any:
    """The correlation, in which a weight of zero hides inf and NaN."""
    weights = with_value(np.where(abs(weights) > _NEGLIGIBLE, weights, 0), weights)
    if np.all(np.isfinite(extended)):
        return convolved(extended, np.flip(weights), weights.ndim, valid=True)
    shape = np.subtract(extended.shape, weights.shape) + 1
    return sum(
        times(extended[tuple(map(slice, place, place + shape))], weights[place])
        for place in np.ndindex(weights.shape)
    )


def _correlate(
    x: Any,
    weights: Any,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    weights, axes = np.conj(asarray(weights)), _axes(x, axes)
    if weights.ndim != len(axes) or not weights.size:
        raise RuntimeError("filter weights array has incorrect shape.")
    if sorted(axes) != list(axes):
        raise no_rule("a filter of scipy.ndimage with weights for axes that do not ascend")
    origins = dict(_for_each(axes, origin))
    weights = np.expand_dims(weights, tuple(i for i in range(x.ndim) if i not in axes))
    extended = _extended(x, weights.shape, [origins.get(i, 0) for i in range(x.ndim)], mode, cval)
    if np.all(abs(weights) > _NEGLIGIBLE):
        return convolved(extended, np.flip(weights), x.ndim, valid=True)
    return _without_negligible(extended, weights)


def _convolve(
    x: Any,
    weights: Any,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    weights = asarray(weights)
    mirrored = np.array(weights.shape) % 2 - 1 - origin
    return _correlate(x, np.conj(np.flip(weights)), None, mode, cval, mirrored, axes=axes)


def _correlate1d(
    x: Any,
    weights: Any,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Any:
    weights, rows = np.conj(asarray(weights)), np.moveaxis(x, axis, -1)
    if weights.ndim != 1 or not weights.size:
        raise RuntimeError("no filter weights given")
    others = x.ndim - 1
    extended = _extended(rows, [1] * others + [len(weights)], [0] * others + [origin], mode, cval)
    y = sliding_dot(*common_dtype([strong_operand(extended), strong_operand(weights)]))
    return np.moveaxis(wrap(y), -1, axis)


def _convolve1d(
    x: Any,
    weights: Any,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Any:
    weights = np.conj(asarray(weights))[::-1]
    return _correlate1d(x, weights, axis, None, mode, cval, len(weights) % 2 - 1 - origin)


def _gaussian_weights(sigma: Any, order: int, radius: int) -> Any:
    """A sampled Gaussian of unit sum, times the Hermite polynomial that differentiates it."""
    if order < 0 or radius < 0:
        raise ValueError("The order and the radius must be nonnegative integers.")
    t = np.arange(-radius, radius + 1) / sigma
    bell = np.exp(-0.5 * t * t)
    earlier, weights = 0, bell / np.sum(bell)
    for n in range(order):
        earlier, weights = weights, t * weights - n * earlier
    return weights / sigma**order


def _gaussian1d(
    x: Any,
    sigma: Any,
    axis: int = -1,
    order: int = 0,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
) -> Any:
    radius = int(np.trunc(truncate * sigma + 0.5)) if radius is None else plain(radius)
    weights = _gaussian_weights(sigma, plain(order), radius).astype(x.real.dtype)
    return _correlate1d(x, weights, axis, None, mode, cval)


def _gaussian(
    x: Any,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> Any:
    for axis, width, n, how, reach in _for_each(_axes(x, axes), sigma, order, mode, radius):
        if width > 1e-15:
            x = _gaussian1d(x, width, axis, n, None, how, cval, truncate, radius=reach)
    return x


def _uniform1d(
    x: Any,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Any:
    if size < 1:
        raise RuntimeError("incorrect filter size")
    sums = _correlate1d(x, np.ones(int(size), x.dtype), axis, None, mode, cval, origin)
    # SciPy keeps a running sum, which carries inf and NaN on to the end of the line.
    given = (x, int(size), axis, None, mode, cval, origin)
    return while_finite(sums / int(size), ndimage.uniform_filter1d, *given)


def _uniform(
    x: Any,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    for axis, width, how, shift in _for_each(_axes(x, axes), size, mode, origin):
        if width > 1:
            x = _uniform1d(x, width, axis, None, how, cval, shift)
    return x


def _laplace(
    x: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, *, axes: Any = None
) -> Any:
    stencil, modes = np.array([1, -2, 1], x.dtype), _for_each(_axes(x, axes), mode)
    terms = [_correlate1d(x, stencil, axis, None, how, cval) for axis, how in modes]
    return sum(terms[1:], terms[0]) if terms else x


def _filter(target: Any, function: Any, /, input: Any, *args: Any, **kwargs: Any) -> Any:
    """Run a filter, and give its result the type or the place that `output` asks for."""
    x = asarray(input)
    names = list(inspect.signature(function).parameters)[1:]
    output: Any = (dict(zip(names, args, strict=False)) | kwargs).get("output")
    is_array = isinstance(output, np.ndarray)
    dtype = x.dtype if output is None else output.dtype if is_array else np.dtype(output)
    if dtype.kind not in "fc":
        if status((x, args, kwargs)) is not ACTIVE:
            return call_on_plain(target, (x, *args), kwargs)
        raise no_rule(
            "a filter of an image of integers, whose result SciPy rounds (convert the image with "
            "`.astype(float)`),"
        )
    y = call_or_refuse(
        target, function, x.astype(np.result_type(x.dtype, dtype), copy=False), *args, **kwargs
    )
    if not is_array:
        return y.astype(np.result_type(dtype, 1j) if y.dtype.kind == "c" else dtype, order="C")
    if output.shape != y.shape:
        raise RuntimeError("output shape not correct")
    return deliver(y, output)


for _target, _function in {
    ndimage.correlate: _correlate,
    ndimage.convolve: _convolve,
    ndimage.correlate1d: _correlate1d,
    ndimage.convolve1d: _convolve1d,
    ndimage.gaussian_filter: _gaussian,
    ndimage.gaussian_filter1d: _gaussian1d,
    ndimage.laplace: _laplace,
    ndimage.uniform_filter: _uniform,
    ndimage.uniform_filter1d: _uniform1d,
}.items():
    overload(_target)(functools.partial(_filter, _target, _function))
