"""Calls of NumPy's functions and of ndarray's methods, by name, and what is left out and why.

A case names the arguments that it wants, from `ARGUMENTS`, and may return any nest of results.
"""

import numpy as np
from numpy.lib import scimath
from numpy.lib.stride_tricks import as_strided, sliding_window_view
from numpy.polynomial import polynomial

# The two differ in order and in signs, so that a replay must follow more than the numbers.
X = np.array([0.62, -0.87, 0.13, 0.94, -0.36, 0.41])
OTHER = np.array([-0.71, 0.22, 0.83, -0.17, 0.57, 0.93])
GAPS = np.array([[0, np.nan, 0], [0, 0, 0]])
MASK = np.array([[True, False, True], [False, True, True]])
W = np.array([0.5, 2.0, 1.25])
GRID = np.linspace(-1, 1, 6)
ARGUMENTS = {
    "v": lambda x: 1.0 * x,
    "a": lambda x: x[0],
    "m": lambda x: 1.0 * x.reshape(2, 3),
    "s": lambda x: x[:3, None] * x[3:] + x[:3],
    "t": lambda x: x.reshape(2, 3, 1) * np.array([1.0, -0.6]),
    "p": lambda x: 2.0 + x,
    "z": lambda x: x[:3] + 1j * x[3:],
    "n": lambda x: x.reshape(2, 3) + GAPS,
}


def after(array, change):
    change(array)
    return array


def written(view, base):
    """`base` after a write through `view`, which shows whether that is a view or a copy."""
    view *= 3.0
    return view, base


def assigned(array, name, value):
    if name == "shape":
        array.shape = value
    elif name == "flat":
        array.flat = value
    elif name == "real":
        array.real = value
    else:
        array.imag = value
    return array


def flat_stores(s, v):
    s.flat[::4] += v[0]
    s.flat[[1, 2, 3]] = v[:2]
    s.T.flat[5] = v[3]
    return s


METHODS_OF_QUANTILES = [
    *("linear", "lower", "higher", "nearest", "midpoint", "hazen", "weibull", "inverted_cdf"),
    *("averaged_inverted_cdf", "closest_observation", "interpolated_inverted_cdf"),
    *("median_unbiased", "normal_unbiased"),
]
PAD_MODES = ["edge", "wrap", "reflect", "symmetric", "mean", "maximum", "median", "linear_ramp"]

FUNCTIONS = {
    # Making arrays.
    "arange": lambda a: (np.arange(a, a + 1.1, 0.25), np.arange(0, 2.5 * a, a)),
    "array": lambda v: (
        np.array([[v[0], 1], [2, v[1]]]),
        np.array(v, ndmin=2),
        np.array(v, complex),
    ),
    "asanyarray": lambda v: np.asanyarray([v, v], float),
    "asarray": lambda v: written(np.asarray(v, float), v),
    "asarray_chkfinite": lambda v: np.asarray_chkfinite([v[0], v[1]]),
    "ascontiguousarray": lambda m: written(np.ascontiguousarray(m.T), m),
    "asfortranarray": lambda m: written(np.asfortranarray(m.T), m),
    "astype": lambda v: (np.astype(v, complex), np.astype(4 * v, int)),
    "copy": lambda v: written(np.copy(v), v),
    "empty": lambda v: after(np.empty(2), lambda y: y.fill(v[0])),
    "empty_like": lambda v: after(np.empty_like(v), lambda y: y.fill(v[0])),
    "eye": lambda v: after(np.eye(2), lambda y: y.put(1, v[0])),
    "fromfunction": lambda v: np.fromfunction(lambda i, j: v[0] * i + v[1] * j, (2, 2)),
    "fromiter": lambda v: np.fromiter((e * e for e in v), float),
    "full": lambda v: (np.full((2, 2), v[0]), np.full((2, 3), v[:3])),
    "full_like": lambda m, a: np.full_like(m, a),
    "geomspace": lambda p: (
        np.geomspace(p[0], p[1], 4),
        np.geomspace(-p[:2], -9, 3, False, axis=1),
    ),
    "identity": lambda v: after(np.identity(2), lambda y: y.put(1, v[0])),
    "linspace": lambda v: (
        np.linspace(v[0], v[1], 4, retstep=True),
        np.linspace(0, v[:2], 3, endpoint=False, axis=-1),
        np.linspace(v[0], 1, 1),
    ),
    "logspace": lambda v, p: np.logspace(v[0], v[1], 3, base=p[2]),
    "meshgrid": lambda v: (
        np.meshgrid(v[:2], W),
        np.meshgrid(v[:2], v[2:], [1, 2], indexing="ij", sparse=True),
    ),
    "mgrid": lambda v: (np.mgrid[v[0] : v[1] : 3j], np.mgrid[0 : v[1] : 3j, 0.0:2]),
    "ogrid": lambda v: np.ogrid[0 : v[1] : 3j, 0.0:2],
    "ones": lambda v: after(np.ones(2), lambda y: y.put(1, v[0])),
    "ones_like": lambda v: after(np.ones_like(v), lambda y: y.put(1, v[0])),
    "require": lambda m: (written(np.require(m, float, "CW"), m), np.require(m, None, ["F"])),
    "zeros": lambda v: after(np.zeros(2), lambda y: y.put(1, v[0])),
    "zeros_like": lambda v: after(np.zeros_like(v), lambda y: y.put(1, v[0])),
    # Views.
    "array_split": lambda v: written(np.array_split(v, 4)[1], v),
    "atleast_1d": lambda a, v: np.atleast_1d(a, v),
    "atleast_2d": lambda v: written(np.atleast_2d(v), v),
    "atleast_3d": lambda m: np.atleast_3d(m),
    "broadcast_arrays": lambda m, a: np.broadcast_arrays(m, a, W),
    "broadcast_to": lambda v: np.broadcast_to(v, (2, 6)),
    "diag": lambda m, v: (np.diag(m, 1), np.diag(v[:2], -1)),
    "diagonal": lambda t: np.diagonal(t, -1, 1, 2),
    "dsplit": lambda t: written(np.dsplit(t, 2)[1], t),
    "expand_dims": lambda m: written(np.expand_dims(m, (0, 2)), m),
    "flip": lambda t: (np.flip(t), written(np.flip(t, (0, -1)), t)),
    "fliplr": lambda m: written(np.fliplr(m), m),
    "flipud": lambda m: written(np.flipud(m), m),
    "hsplit": lambda m: written(np.hsplit(m, [1])[1], m),
    "imag": lambda z, v: (np.imag(v), written(np.imag(z), z)),
    "lib.stride_tricks.as_strided": lambda v: as_strided(v[1:], (2, 3), (16, 8)),
    "lib.stride_tricks.sliding_window_view": lambda v, m: (
        sliding_window_view(m, 2, axis=1),
        written(v, sliding_window_view(v, 3)[::2]),
    ),
    "matrix_transpose": lambda t: written(np.matrix_transpose(t), t),
    "moveaxis": lambda t: written(np.moveaxis(t, 0, -1), t),
    "ravel": lambda m: (written(np.ravel(m, "F"), m), written(np.ravel(m.T, "K"), m)),
    "real": lambda z, v: (np.real(v), written(np.real(z), z)),
    "reshape": lambda m: (np.reshape(m, (3, 2), order="F"), written(np.reshape(m.T, -1), m)),
    "rollaxis": lambda t: written(np.rollaxis(t, 2), t),
    "rot90": lambda m: (np.rot90(m, 2), written(np.rot90(m, -1), m)),
    "split": lambda v, m: (np.split(m, 3, axis=1), written(np.split(v, [2, 2, 5])[2], v)),
    "squeeze": lambda v: written(np.squeeze(v[None, :, None], 0), v),
    "swapaxes": lambda t: written(np.swapaxes(t, 0, 1), t),
    "transpose": lambda t: written(np.transpose(t, (1, 2, 0)), t),
    "unstack": lambda m: written(np.unstack(m, axis=1)[1], m),
    "vsplit": lambda m: written(np.vsplit(m, 2)[1], m),
    # Joining and repeating.
    "append": lambda m, a: (np.append(m, a), np.append(m, [W], 0), np.append([], [a, 1])),
    "block": lambda m, a: (np.block([[m, np.eye(2)], [W, a, 1]]), np.block([a, W])),
    "c_": lambda m, v: (np.c_[m.T, W, v[:3]], np.c_[v[0], 1], np.c_["0", v, v]),
    "column_stack": lambda m, v: np.column_stack([v[:2], m, [1, 2]]),
    "concatenate": lambda m, v: (np.concatenate([m, m], 1), np.concatenate([m, v], None)),
    "delete": lambda m, v: (np.delete(m, 1, 1), np.delete(m, [0, -1]), np.delete(v, np.argmax(v))),
    "diagflat": lambda m: np.diagflat(m, 1),
    "dstack": lambda m: np.dstack([m, MASK]),
    "hstack": lambda m, v: (np.hstack([v, v[0], 1]), np.hstack((m, m))),
    "insert": lambda m, v: (
        np.insert(v, 0, 0),
        np.insert(m, 1, v[:2], 1),
        np.insert(W, [0, 2], v[:2]),
    ),
    "pad": lambda m, v: (
        np.pad(m, 1),
        np.pad(m, ((1, 0), (2, 1)), constant_values=(v[0], 2)),
        np.pad(v, 2, "reflect", reflect_type="odd"),
        [np.pad(v[:5], (2, 1), mode) for mode in PAD_MODES],
    ),
    "r_": lambda m, v: (
        np.r_[0, v, v[0], 1:3, v[0] : v[1] : 3j],
        np.r_["0,2", W, v[:3]],
        np.r_[m, m],
    ),
    "repeat": lambda m, a: (np.repeat(m, 2), np.repeat(m, [1, 0, 2], 1), np.repeat(a, 2)),
    "resize": lambda m: np.resize(m, (2, 4)),
    "roll": lambda m: (np.roll(m, 1), np.roll(m, (1, -1), (0, 1))),
    "stack": lambda m: np.stack([m, MASK], -1),
    "tile": lambda m, a: (written(np.tile(m, 1), m), np.tile(m, (2, 1, 2)), np.tile(a, 2)),
    "vstack": lambda m: np.vstack([m, W, [m[0, 0], 1, 2]]),
    # Selecting and storing.
    "argwhere": lambda m: np.argwhere(m > 0),
    "choose": lambda v: (np.choose(v > 0, [v, 2]), np.choose([0, 5], [v[:2], v[2:4]], mode="clip")),
    "compress": lambda m, v: (np.compress([1, 0, 1], m, 1), np.compress(v > 0, v)),
    "copyto": lambda m: after(m, lambda y: np.copyto(y, y[0] ** 2, where=y > 0)),
    "extract": lambda m: np.extract(m > 0, m),
    "fill_diagonal": lambda s, v: (
        after(s, lambda y: np.fill_diagonal(y.T, v[:2])),
        after(np.zeros((4, 2)), lambda y: np.fill_diagonal(y, v[0], wrap=True)),
    ),
    "flatnonzero": lambda m: np.flatnonzero(m > 0),
    "ix_": lambda s, v: s[np.ix_(np.argsort(v[:3]), [0, 2])],
    "nonzero": lambda m: np.nonzero(m > 0),
    "place": lambda m, v: after(m, lambda y: np.place(y, y > 0, v[:3])),
    "put": lambda m, v: after(m, lambda y: np.put(y.T, [0, 7, np.argmax(v)], v[:2], mode="wrap")),
    "put_along_axis": lambda m, a: after(
        m, lambda y: np.put_along_axis(y, np.argmax(y, 1, keepdims=True), a, 1)
    ),
    "putmask": lambda m, v: after(m, lambda y: np.putmask(y, y > 0, v[:4] ** 2)),
    "ravel_multi_index": lambda m: np.ravel_multi_index(np.nonzero(m > 0), (2, 3), order="F"),
    "select": lambda v: np.select([v > 0.5, v > 0], [v**2, 3], v[0]),
    "take": lambda m, v: (
        written(np.take(m, 1, 1), m),
        np.take(m, [[0, 9]], mode="clip"),
        np.take(GRID, np.argmax(v)),
    ),
    "take_along_axis": lambda m: np.take_along_axis(m, np.argsort(m, 0), 0),
    "tril": lambda t, v: (np.tril(t, -1), np.tril(v)),
    "trim_zeros": lambda v: np.trim_zeros(np.concatenate([[0], v, [0, 0]]), "b"),
    "triu": lambda m: np.triu(m, 1),
    "unravel_index": lambda m: np.unravel_index(np.argmax(m), m.shape),
    "where": lambda m: (np.where(m > 0, m**2, 1), np.where(m > 0)),
    # Sorting and searching.
    "argpartition": lambda m: np.argpartition(m, 1),
    "argsort": lambda m: (np.argsort(m, 0, kind="stable"), np.argsort(m, None)),
    "digitize": lambda v: (np.digitize(v, GRID), np.digitize(v, GRID[::-1], right=True)),
    "intersect1d": lambda v: np.intersect1d(v[:4], v[2:]),
    "isin": lambda v: (np.isin(v, v[:2]), np.isin(np.argsort(v), [1, 2], invert=True)),
    "lexsort": lambda v: np.lexsort((v, v > 0)),
    "partition": lambda v, m: (np.partition(v, 2), np.partition(m, [0, 1], 0)),
    "searchsorted": lambda v: (
        np.searchsorted(GRID, v),
        np.searchsorted(v, 0.3, "right", np.argsort(v)),
    ),
    "setdiff1d": lambda v: np.setdiff1d(v, v[:2]),
    "setxor1d": lambda v: np.setxor1d(v[:4], v[2:]),
    "sort": lambda t: (np.sort(t), np.sort(t, 1), np.sort(t, None)),
    "sort_complex": lambda z: np.sort_complex(z),
    "union1d": lambda v: np.union1d(v[:4], v[2:]),
    "unique": lambda m, n: (
        np.unique(m[[0, 1, 0]], True, True, True),
        np.unique(m[:, [0, 1, 0]], True, True, True, axis=1),
        np.unique(n[[0, 0]])[:-1],
    ),
    "unique_all": lambda v: np.unique_all(v[[0, 1, 0]]),
    "unique_counts": lambda v: np.unique_counts(v[[0, 1, 0]]).counts,
    "unique_inverse": lambda v: np.unique_inverse(v[[0, 1, 0]]),
    "unique_values": lambda v: np.sort(np.unique_values(v[[0, 1, 0]])),
    # Reductions and statistics.
    "all": lambda m: np.all(m > -0.5, 1),
    "amax": lambda m: np.amax(m, 0),
    "amin": lambda m: np.amin(m, 0),
    "any": lambda m: np.any(m > 0.7, 1, keepdims=True),
    "argmax": lambda t: (np.argmax(t), np.argmax(t, 1, keepdims=True)),
    "argmin": lambda t: np.argmin(t, 0),
    "average": lambda m, p: (np.average(m, 1, p[:3], True), np.average(m, 0, returned=True)),
    "bincount": lambda v: (np.bincount([0, 2, 2, 1, 0, 2], v, 5), np.bincount(np.argsort(v))),
    "corrcoef": lambda m, v: (np.corrcoef(m), np.corrcoef(v, GRID), np.corrcoef(m.T, rowvar=False)),
    "count_nonzero": lambda m: np.count_nonzero(m > 0, axis=1),
    "cov": lambda m, v, p, z: (
        np.cov(v),
        np.cov(m.T, W, rowvar=False, bias=True),
        np.cov(m, fweights=[1, 2, 1], aweights=p[:3]),
        np.cov(z, z**2),
    ),
    "cumprod": lambda m: (np.cumprod(m), np.cumprod(m, 0)),
    "cumsum": lambda m: (np.cumsum(m), np.cumsum(m, 0, out=np.zeros((2, 3)))),
    "cumulative_prod": lambda v: np.cumulative_prod(v, include_initial=True),
    "cumulative_sum": lambda m: np.cumulative_sum(m, axis=1, include_initial=True),
    "histogram": lambda v, p: (
        np.histogram(v, 3, weights=p, density=True),
        np.histogram(v, [-0.5, 0, 0.9]),
        np.histogram(GRID, 2, (-1, 1), weights=v),
    ),
    "histogram2d": lambda v, p: np.histogram2d(v, GRID, (2, 3), weights=p),
    "histogram_bin_edges": lambda v: np.histogram_bin_edges(v, 3),
    "histogramdd": lambda m, p: np.histogramdd(m.T, 2, weights=p[:3], density=True),
    "max": lambda t, m: (np.max(t, (0, 2), keepdims=True), np.max(m, 1, initial=0.2, where=MASK)),
    "mean": lambda t, m: (np.mean(t, (0, 2)), np.mean(m, 1, where=MASK), np.mean([m[0, 0], 1])),
    "median": lambda t, v: (np.median(v), np.median(t, 1), np.median(t, (0, 2), keepdims=True)),
    "min": lambda t: np.min(t, -1),
    "nanargmax": lambda n: np.nanargmax(n, 1),
    "nanargmin": lambda n: np.nanargmin(n),
    "nancumprod": lambda n: np.nancumprod(n, 1),
    "nancumsum": lambda n: np.nancumsum(n),
    "nanmax": lambda n: np.nanmax(n, 0, keepdims=True),
    "nanmean": lambda n: (np.nanmean(n, 1), np.nanmean(n, where=MASK)),
    "nanmedian": lambda n: (np.nanmedian(n, 1), np.nanmedian(n)),
    "nanmin": lambda n: np.nanmin(n),
    "nanpercentile": lambda n: np.nanpercentile(n, [10, 100], 0),
    "nanprod": lambda n: np.nanprod(n, 0),
    "nanquantile": lambda n: np.nanquantile(n, 0.3, 1, keepdims=True),
    "nanstd": lambda n: np.nanstd(n, 1, ddof=1),
    "nansum": lambda n: np.nansum(n, axis=0, keepdims=True),
    "nanvar": lambda n: np.nanvar(n),
    "percentile": lambda t, p: (np.percentile(t, [[25, 70]], 1), np.percentile(W, 25 * p[0])),
    "prod": lambda t, m: (np.prod(t, (0, 1)), np.prod(m, initial=2, where=MASK)),
    "ptp": lambda m: np.ptp(m, 1),
    "quantile": lambda v, m: (
        [np.quantile(v, [0, 0.25, 0.5, 0.7, 1], method=how) for how in METHODS_OF_QUANTILES],
        np.quantile(m, [0.3, 0.6], 1, weights=W, method="inverted_cdf"),
    ),
    "std": lambda m, z: (np.std(m, 1, ddof=1, keepdims=True), np.std(z)),
    "sum": lambda t, m: (np.sum(t, (0, -1), keepdims=True), np.sum(m, initial=1, where=m > 0)),
    "var": lambda t, m: (np.var(t, (0, 1)), np.var(m, 1, where=MASK, correction=1)),
    # Sampled functions and polynomials.
    "convolve": lambda v, z: [
        (np.convolve(v, v[:2], mode), np.convolve(z, v[:4], mode), np.convolve(W, v, mode))
        for mode in ("full", "same", "valid")
    ],
    "correlate": lambda v, z: [
        (np.correlate(v, z[:2], mode), np.correlate(z[:2], v[:5], mode), np.correlate(z, z, mode))
        for mode in ("full", "same", "valid")
    ],
    "diff": lambda m, a: (np.diff(m, 2), np.diff(m, axis=0, prepend=a, append=[W]), np.diff(m > 0)),
    "ediff1d": lambda m, a: np.ediff1d(m, to_begin=a, to_end=[1, 2]),
    "gradient": lambda s, v, p: (
        np.gradient(s, p[0]),
        np.gradient(v, np.cumsum(p), edge_order=2),
        np.gradient(GRID**2, p[0]),
    ),
    "interp": lambda v, p, z: (
        np.interp(2 * v, GRID, v, left=v[0]),
        np.interp([0.1, 3.3, 7.7, 50], np.cumsum(p), p),
        np.interp(v[0], GRID, GRID**2),
        np.interp(9 * v, W, z, period=3),
    ),
    "poly": lambda v, z: (np.poly(v[:3]), np.poly([z[0], np.conj(z[0])])),
    "poly1d": lambda v: (
        np.poly1d(v)(W),
        (np.poly1d(v[:3]) ** 2 - 2 * np.poly1d([1, 2]) + v[3]).deriv().integ(k=v[0]).coeffs,
        np.poly1d(v[:2], r=True)(np.poly1d(W))(v[2]),
        np.poly1d(W)(v),
        (float(v[0]) * np.poly1d(W))[0],
    ),
    "polyadd": lambda v: np.polyadd(v, W),
    "polyder": lambda v: np.polyder(v, 2),
    "polydiv": lambda v, p: np.polydiv(v, p[:3]),
    "polyfit": lambda v, p: (np.polyfit(GRID, v, 2, w=p), np.polyfit(v, GRID, 1, cov=True)),
    "polyint": lambda v: np.polyint(v, 2, k=[v[0], 1]),
    "polymul": lambda v: np.polymul([0, v[0], v[1]], v),
    "polynomial.polynomial.polygrid2d": lambda v, m: polynomial.polygrid2d(v[:2], W, m),
    "polynomial.polynomial.polyval2d": lambda v, m: polynomial.polyval2d(v[:3], W, m),
    "polynomial.polynomial.polyvalnd": lambda v, m: polynomial.polyvalnd((v[:3], W), m),
    "polysub": lambda v: np.polysub(W, v),
    "polyval": lambda v: (np.polyval(v, W), np.polyval([1, v[0], 2], v[1])),
    "roots": lambda p: np.sort(np.roots([0, 1, 3 * p[0], p[1], 0])),
    "trapezoid": lambda m, v: (
        np.trapezoid(m, v[:2], axis=0),
        np.trapezoid(m, m),
        np.trapezoid(W, dx=v[0]),
    ),
    "unwrap": lambda v: np.unwrap(7 * v),
    "vander": lambda v: (np.vander(v[:3]), np.vander(v, 2, increasing=True)),
    # Elementwise.
    "allclose": lambda v: (np.allclose(v, v + 1e-12), np.allclose(v, 0)),
    "angle": lambda z, v: (np.angle(z, deg=True), np.angle(v)),
    "around": lambda v: np.around(10 * v),
    "array_equal": lambda v, n: (np.array_equal(v, W), np.array_equal(n, n, equal_nan=True)),
    "array_equiv": lambda v: (np.array_equiv(v, [v, v]), np.array_equiv(v, W)),
    "clip": lambda v: (np.clip(v, -0.5, 0.5), np.clip(GRID, None, v), np.clip([v[0], 2], 0, 1)),
    "fix": lambda v: np.fix(3 * v),
    "i0": lambda v: np.i0(3 * v),
    "isclose": lambda v, n: (np.isclose(v, 0.5, atol=0.2), np.isclose(n, n, equal_nan=True)),
    "iscomplex": lambda z, v: (np.iscomplex(z), np.iscomplex(v)),
    "isneginf": lambda v: np.isneginf(np.where(v > 0, v, -np.inf)),
    "isposinf": lambda v: np.isposinf(np.where(v > 0, v, np.inf)),
    "isreal": lambda z, v: (np.isreal(z), np.isreal(v)),
    "lib.scimath.arccos": lambda v: scimath.arccos(v),
    "lib.scimath.arcsin": lambda v: scimath.arcsin(v),
    "lib.scimath.arctanh": lambda v: scimath.arctanh(0.5 * v),
    "lib.scimath.log": lambda v: scimath.log(v),
    "lib.scimath.log10": lambda v: scimath.log10(v),
    "lib.scimath.log2": lambda v: scimath.log2(v),
    "lib.scimath.logn": lambda v, p: scimath.logn(2 * p, v),
    "lib.scimath.power": lambda v: scimath.power(v, 1.5),
    "lib.scimath.sqrt": lambda v: scimath.sqrt(v),
    "nan_to_num": lambda n, a: (
        np.nan_to_num(n * (1 + 1j)),
        np.nan_to_num(np.where(n > 0, np.inf, n), nan=a, posinf=2),
    ),
    "real_if_close": lambda z, v: (np.real_if_close(z), np.real_if_close(v + 0j)),
    "round": lambda v: np.round(v, 1),
    "sinc": lambda v: (np.sinc(v), np.sinc(0.1 * v)),
    # Functions of functions.
    "apply_along_axis": lambda m: np.apply_along_axis(lambda row: row * row[0], 1, m),
    "apply_over_axes": lambda t: np.apply_over_axes(np.sum, t, [0, 2]),
    "piecewise": lambda v: np.piecewise(v, [v < 0], [np.sin, lambda u: u * u]),
    # Iterators.
    "broadcast": lambda m: (np.broadcast(m, 1).shape, [a * b for a, b in np.broadcast(m, W)]),
    "ndenumerate": lambda m: [value * place[1] for place, value in np.ndenumerate(m)],
    "nditer": lambda m: (list(np.nditer(m.T)), [a * b for a, b in np.nditer([m, W])]),
    # Layout.
    "can_cast": lambda v: np.can_cast(v, np.float32),
    "common_type": lambda v: np.common_type(v) is np.float64,
    "diag_indices_from": lambda s: s[np.diag_indices_from(s)],
    "finfo": lambda v: np.finfo(v.dtype).precision,
    "iscomplexobj": lambda z: np.iscomplexobj(z),
    "isrealobj": lambda z: np.isrealobj(z),
    "may_share_memory": lambda v: (np.may_share_memory(v[::2], v[1::2]), np.may_share_memory(v, W)),
    "ndim": lambda m: np.ndim(m),
    "result_type": lambda v: np.result_type(v, 1j) == np.complex128,
    "shape": lambda m: np.shape([m, m]),
    "shares_memory": lambda v: (np.shares_memory(v[::2], v[1::2]), np.shares_memory(v, v[1:])),
    "size": lambda m: np.size(m, 1),
    "tril_indices_from": lambda s: s[np.tril_indices_from(s)],
    "triu_indices_from": lambda s: s[np.triu_indices_from(s, 1)],
    # Ufuncs that the general case in test_numpy.py does not suit.
    "arccosh": lambda p: np.arccosh(p),
    "ldexp": lambda v: np.ldexp(v, [1, 2, 3, -1, 0, 4]),
    "sign": lambda v, z: (np.sign(v), np.sign(z)),
    "spacing": lambda p: np.spacing(p),
}

# Each is called on positive numbers below one.
UFUNCS = """absolute add arccos arcsin arcsinh arctan arctan2 arctanh cbrt ceil conjugate copysign
cos cosh deg2rad degrees divide divmod equal exp exp2 expm1 fabs float_power floor floor_divide
fmax fmin fmod frexp greater greater_equal heaviside hypot isfinite isinf isnan less less_equal log
log10 log1p log2 logaddexp logaddexp2 logical_and logical_not logical_or logical_xor maximum
minimum modf multiply negative nextafter not_equal positive power rad2deg radians reciprocal
remainder rint signbit sin sinh sqrt square subtract tan tanh trunc""".split()  # noqa: SIM905

BINARY = [np.add, np.multiply, np.maximum, np.fmin, np.logaddexp, np.hypot, np.subtract, np.divide]
UFUNC_METHODS = {
    "accumulate": lambda v, m: [(u.accumulate(v), u.accumulate(m, 1)) for u in BINARY],
    "at": lambda v: (
        [after(v.copy(), lambda y, u=u: u.at(y, [0, 2, 0, 0], v[1:5])) for u in BINARY]
        + [
            after(np.zeros((2, 2)), lambda y: np.add.at(y, (1 * (v > 0), 1), v)),
            after(v.copy(), lambda y: np.sin.at(y, [1, 1])),
        ]
    ),
    "outer": lambda m, v: (np.subtract.outer(m, v[:2]), np.multiply.outer(W, [v[0], 1])),
    "reduce": lambda v, m: (
        [
            (u.reduce(v[:5]), u.reduce(m, 1, keepdims=True), u.reduce(m, initial=0.3, where=MASK))
            for u in BINARY
        ]
        + [np.logaddexp.reduce(m, None), np.logical_or.reduce([v > 0.5, v < -0.5])]
    ),
    "reduceat": lambda v, m: [
        (u.reduceat(v, [0, 4, 1, 3]), u.reduceat(m, [0, 1], 1)) for u in BINARY
    ],
}

METHODS = {
    "T": lambda m: written(m.T, m),
    "all": lambda m: (m > -0.5).all(1),
    "any": lambda m: (m > 0.7).any(axis=0),
    "argmax": lambda m: m.argmax(1),
    "argmin": lambda m: m.argmin(),
    "argpartition": lambda v: v.argpartition(2),
    "argsort": lambda v: v[v.argsort()[::-1]],
    "astype": lambda v: written(v.astype(float), v),
    "base": lambda v: (v.base is None, v[1:].base),
    "choose": lambda v: (1 * (v > 0)).choose([v, GRID]),
    "clip": lambda v: (v.clip(0), v.clip(max=0.5)),
    "compress": lambda m: m.compress([True, False], axis=0),
    "conj": lambda z: z.conj(),
    "conjugate": lambda z: z.conjugate(),
    "copy": lambda m: written(m.copy(), m),
    "cumprod": lambda m: m.cumprod(1),
    "cumsum": lambda m: m.cumsum(axis=0),
    "device": lambda v: v.device == "cpu",
    "diagonal": lambda s: written(s, s.diagonal(1)),
    "dot": lambda m: (m.dot(W), W.dot(m.T)),
    "dtype": lambda z: z.dtype == np.complex128,
    "fill": lambda m, a: after(m, lambda y: y[0].fill(a)),
    "flags": lambda m: (m.flags.c_contiguous, m.T.flags.c_contiguous, m.flags.writeable),
    "flat": lambda m, s, v: (
        (m.T.flat[1], m.flat[-1], m.flat[1:4], list(m.T.flat), np.array(m.flat), sum(m.flat)),
        (flat_stores(s, v), assigned(m.copy(), "flat", v[:4]), written(m.flat[:2], m)),
    ),
    "flatten": lambda m: written(m.flatten("F"), m),
    "imag": lambda z, v: (assigned(z, "imag", v[:3] ** 2), written(z[1:].imag[:1], z)),
    "item": lambda m: (m.item(4), m.item(1, 2)),
    "itemsize": lambda z: z.itemsize,
    "mT": lambda t: t.mT,
    "max": lambda m: m.max(1),
    "mean": lambda m: m.mean(axis=0, keepdims=True),
    "min": lambda m: m.min(),
    "nbytes": lambda m: m.nbytes,
    "ndim": lambda m: m.ndim,
    "nonzero": lambda m: (m > 0).nonzero(),
    "partition": lambda v: after(v, lambda y: y.partition(3)),
    "prod": lambda m: m.prod(0),
    "put": lambda m, a: after(m, lambda y: y.put([1, 4], a)),
    "ravel": lambda m: written(m.ravel(), m),
    "real": lambda z, v: (assigned(np.ones(6, complex), "real", v), written(z.real, z)),
    "repeat": lambda m: m.repeat(2, axis=0),
    "reshape": lambda m: written(m.reshape(3, -1), m),
    "resize": lambda v: after(v.copy(), lambda y: y.resize((2, 4), refcheck=False)),
    "round": lambda v: v.round(1),
    "searchsorted": lambda v: (GRID.searchsorted(v), np.sort(v).searchsorted(0)),
    "setflags": lambda v: after(v, lambda y: y.setflags(write=False)).flags.writeable,
    "shape": lambda v: (written(assigned(v[:], "shape", (3, -1)), v), v.shape),
    "size": lambda m: m.size,
    "sort": lambda m: after(m, lambda y: y.T.sort(axis=0)),
    "squeeze": lambda v: v[None].squeeze(),
    "std": lambda m: m.std(1),
    "strides": lambda m: m.T.strides,
    "sum": lambda m: m.sum(-1),
    "swapaxes": lambda t: t.swapaxes(0, 2),
    "take": lambda m: m.take([2, 0], axis=1),
    "to_device": lambda v: v.to_device("cpu"),
    "tolist": lambda m: m.tolist(),
    "trace": lambda s: s.trace(1),
    "transpose": lambda t: t.transpose(2, 0, 1),
    "var": lambda m: m.var(ddof=1),
    "view": lambda v, z: (
        written(v.view(), v),
        written(v.view(complex)[1:], v),
        written(z.view(float)[::3], z),
    ),
}

# These may pass each branch only its own elements, whose number the values decide.
MAY_RECORD_AGAIN = {"piecewise"}

if hasattr(np, "top_k"):  # new in NumPy 2.6
    FUNCTIONS["minmax"] = lambda m: (*np.minmax(m), *np.minmax(m, 1, keepdims=True))
    FUNCTIONS["top_k"] = lambda m: (*np.top_k(m, 2), *np.top_k(m, 1, axis=0, mode="smallest"))

_REASONS = {
    "a part of `minmax` that has no public name": "minimummaximum",
    "not applicable: for dates": "busday_count busday_offset datetime_as_string is_busday isnat",
    "not applicable: for integers": """bitwise_and bitwise_count bitwise_or bitwise_xor gcd invert
        lcm left_shift packbits right_shift unpackbits""",
    "not applicable: for strings": """count endswith find index isalnum isalpha isdecimal isdigit
        islower isnumeric isspace istitle isupper rfind rindex startswith str_len""",
    "not applicable: gives text": "array2string array_repr array_str",
    "not applicable: takes no floats": "frombuffer fromfile fromstring genfromtxt loadtxt tri",
    "unsupported: depends on the bits of a value": """min_scalar_type ndarray.byteswap
        ndarray.ctypes ndarray.data ndarray.getfield ndarray.setfield""",
    "not applicable: gives a key for a cache, and no real bytes": "ndarray.tobytes",
    "unsupported: a file cannot hold a derivative, so write `ad.value(v)`": """save savetxt savez
        savez_compressed ndarray.dump ndarray.dumps ndarray.tofile""",
    "unsupported: removed from later releases of NumPy 2": """in1d trapz row_stack ndarray.itemset
        ndarray.newbyteorder ndarray.ptp ndarray.tostring""",
}
LEFT_OUT = {name: reason for reason, names in _REASONS.items() for name in names.split()}
MODULES_LEFT_OUT = {
    "lib.recfunctions": "unsupported: structured arrays",
    "char": "not applicable: for strings",
    "strings": "not applicable: for strings",
}
