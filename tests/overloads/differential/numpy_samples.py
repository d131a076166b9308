"""Sample calls of NumPy's functions. A key lists the names that take the same arguments."""

import numpy as np
from numpy.lib import NumpyVersion
from overloads.differential.calls import call, draw, each

A, B = np.float64(0.6), np.float64(2.3)
V, W, P = draw(6), draw(7)[1:], draw(6, low=0.5, high=2)
U, M, S, T = draw(3), draw(4, 3), draw(3, 3) + np.diag([2.0, 4, 6]), draw(2, 3, 4)
KNOTS = np.cumsum(P)
DEFINITE = S @ S.T
MASK = M > 0
INDICES = np.array([2, 0, 2])
Z = M + 1j * M[::-1]


def written(function, target, *args, **kwargs):
    target = target.copy()
    function(target, *args, **kwargs)
    return target


def listed(function, *args, **kwargs):
    return list(function(*args, **kwargs))


def shape_only(function, *args, **kwargs):
    return np.shape(function(*args, **kwargs))


def as_text(function, *args, **kwargs):
    return str(function(*args, **kwargs))


def _on_positions(function, x, *args, **kwargs):
    """For functions of integers, which a tape tracks if they depend on its input."""
    return function(np.argsort(x, kind="stable"), *args, **kwargs)


REDUCTION = call(M).trying(where=[MASK], initial=[A])
MOMENT = call(M).trying(where=[MASK], ddof=[1, 12, 13], correction=[1], mean=[A])
METHODS = """lower higher nearest midpoint hazen weibull inverted_cdf averaged_inverted_cdf
    closest_observation interpolated_inverted_cdf median_unbiased normal_unbiased""".split()  # noqa: SIM905
PAD_MODES = ["edge", "wrap", "reflect", "symmetric", "mean", "maximum", "median", "linear_ramp"]
SORTING = {"kind": ["stable"], "order": [], "stable": [True], "descending": [True]}
PARTITION = {"kind": ["introselect"], "order": [], "descending": [True]}
NO_OBJECTS = {"ndmin": [3], "ndmax": [2], "copy": [True, None, False]}
TEXT = {name: [] for name in "formatter style legacy floatmode sign".split()} | {  # noqa: SIM905
    name: [2]
    for name in "max_line_width precision threshold edgeitems pad_left pad_right".split()  # noqa: SIM905
}


def _quantiles(q):
    return [
        call(M, q).trying(method=METHODS, interpolation=[], weights=[]),
        call(V, q[1]),
        call(V, q, method="midpoint"),
        call(V, q, method="nearest"),
        call(V, q, method="inverted_cdf", weights=P),
    ]


def _binned(*data, **keywords):
    return call(*data, bins=3).trying(density=[True], weights=[P], **keywords)


_IN_THE_PLANE = [call(U[:2], U)] if NumpyVersion(np.__version__) < "2.5.0" else []
_BOUNDS_BY_NAME = [call(V, min=A, max=B)] if NumpyVersion(np.__version__) >= "2.1.0" else []
NUMPY = {
    # Making and converting.
    "zeros ones": call((2, 3)),
    "empty": call((2, 3), via=shape_only),
    "eye": call(3).trying(M=[2], k=[1]),
    "identity": call(3),
    "zeros_like ones_like": call(M).trying(shape=[(2,)]),
    "empty_like": call(M, via=shape_only).trying(shape=[(2,)]),
    "full": call((2, 3), U),
    "full_like": call(M, A).trying(shape=[(2,)]),
    "array asarray asanyarray ascontiguousarray asfortranarray asarray_chkfinite copy": [
        call(M).trying(**NO_OBJECTS),
        call([A, 1, B]),
    ],
    "require": call(M).trying(requirements=["F", ["C", "O"]]),
    "astype": call(M, np.float32),
    "float16 float32 float64 longdouble complex64 complex128 bool_": each(V),
    "int32 int64": call(9 * V).without("nan inf -inf infinities huge"),
    "fromiter": call([A, B], float).trying(count=[1]),
    "fromfunction": call(lambda i, j, a: a * i + j, (2, 2), a=A),
    "matrix": call(np.eye(2, dtype=int)),
    "arange": call(A, B, A / 2).without("huge tiny"),
    "linspace logspace geomspace": [
        call(A, B).trying(num=[0, 1, 4], base=[B]),
        call(P[:2], B, 3),
    ],
    "meshgrid": call(U, V).trying(indexing=["ij"]),
    "r_.__getitem__": call((A, V, slice(0, 1, 3j))),
    "mgrid.__getitem__": call(A, B, via=lambda f, a, b: f((slice(a, b, 3j), slice(0.0, 2)))),
    # Views and layout.
    "ravel flip flipud fliplr matrix_transpose atleast_1d atleast_2d atleast_3d real imag": call(Z),
    "reshape": call(M, (2, 6)).trying(copy=[True], newshape=[]),
    "transpose unstack": call(M),
    "squeeze": call(M[None]),
    "swapaxes moveaxis": call(T, 0, 2),
    "rollaxis": call(T, 2).trying(start=[1]),
    "rot90": call(M).trying(k=[2, -1]),
    "expand_dims": call(M, 1),
    "broadcast_to": call(U, (2, 3)),
    "broadcast_arrays": call(M, U),
    "diagonal trace": call(T).trying(offset=[1, -1, 5], axis1=[2], axis2=[2]),
    "diag diagflat tril triu": [call(M).trying(k=[1, -1]), call(U)],
    "split array_split hsplit vsplit dsplit": call(T, [1]),
    "lib.stride_tricks.sliding_window_view": call(V, 2),
    "lib.stride_tricks.as_strided": call(V).trying(
        shape=[(3,)], strides=[(0,)], check_bounds=[True]
    ),
    "shape ndim size iscomplexobj isrealobj isscalar diag_indices_from": call(S),
    "tril_indices_from triu_indices_from": call(S).trying(k=[1]),
    "result_type common_type": call(M, A, via=as_text),
    "finfo": call(A, via=lambda f, a: f(a).eps),
    "can_cast": call(M, np.float32),
    "shares_memory may_share_memory": call(
        V, via=lambda f, v: (f(v, v[1:]), f(v[:2], v[2:]))
    ).trying(max_work=[]),
    "array2string array_repr array_str": call(V).trying(
        **TEXT, suppress_small=[True], separator=[","], prefix=["a"], suffix=["a"]
    ),
    "format_float_positional format_float_scientific": call(A).trying(
        **TEXT, trim=["-"], min_digits=[3], exp_digits=[3]
    ),
    "broadcast": call(M, U, via=listed),
    "nditer": call([M, U], via=listed).trying(
        flags=[["buffered"]],
        op_flags=[["readonly"]],
        op_dtypes=[["d", "d"]],
        buffersize=[2],
        op_axes=[[[0, 1], [-1, 0]]],
        itershape=[(4, 3)],
    ),
    # Joining, selecting and storing.
    "concatenate stack hstack vstack dstack column_stack block": call([M, 2 * M]),
    "append": call(M, S),
    "roll": call(M, 2),
    "tile repeat": call(M, 2),
    "resize": call(M, (5, 3)),
    "delete": call(M, [0, 2]),
    "insert": call(M, 1, A),
    "pad": [call(M, (2, 1), constant_values=A), *[call(V, (2, 8), mode) for mode in PAD_MODES]],
    "take": call(M, INDICES).trying(mode=["wrap", "clip"]),
    "take_along_axis": call(M, INDICES[None], axis=0),
    "compress extract": call(V, W),
    "choose": call(INDICES, [U, A, S]).trying(mode=["wrap", "clip"]),
    "select": call([MASK, ~MASK[0]], [M, U]).trying(default=[A]),
    "where": [call(V, W, A), call(M)],
    "nonzero flatnonzero argwhere count_nonzero any all": call(M * MASK),
    "trim_zeros": call(np.r_[0, V, 0]).trying(trim=["f", "b"]),
    "ix_": call(U, via=_on_positions),
    "unravel_index": call(V, (2, 3), via=_on_positions),
    "ravel_multi_index": call(S[:2], (3, 4), via=_on_positions).trying(mode=["wrap", "clip"]),
    "copyto": call(M, U, via=written).trying(where=[MASK]),
    "put": call(M, [0, 5, 7], U[:2], via=written).trying(mode=["wrap", "clip"]),
    "putmask place": call(M, MASK, U, via=written),
    "put_along_axis": call(M, INDICES[None], A, 0, via=written),
    "fill_diagonal": call(M, U[:2], via=written),
    # Sorting and sets. The order of equal elements is left open unless it is asked to be stable.
    "sort": call(M).trying(**SORTING),
    "argsort": call(M, kind="stable").trying(**SORTING),
    "partition argpartition": call(M, 1).trying(**PARTITION),
    "sort_complex lexsort": call(M),
    "searchsorted": call(KNOTS, KNOTS[::2]).trying(side=["right"], sorter=[np.arange(6)]),
    "digitize": call(KNOTS[::2], KNOTS),
    "isin": call(V, V[1:4]).trying(kind=["sort"]),
    "union1d intersect1d setdiff1d setxor1d": call(V, V[1:5]),
    "unique": call(M[[0, 1, 0]]).trying(sorted=[True]),
    "unique_values": call(V, via=lambda f, v: np.sort(f(v))),
    "unique_all unique_inverse unique_counts": call(V[[0, 1, 0, 2]]),
    # Reductions and statistics.
    "sum prod nansum nanprod": REDUCTION,
    "top_k": call(M, 2).trying(mode=["smallest"], sorted=[False]),
    "max amax min amin nanmax nanmin minmax": [call(M), call(M, axis=0, initial=A, where=MASK)],
    "ptp argmax argmin nanargmax nanargmin cumsum cumprod nancumsum nancumprod": [
        call(M),
        call(M, 0),
    ],
    "cumulative_sum cumulative_prod": call(M, axis=0),
    "mean nanmean": REDUCTION,
    "var std nanvar nanstd": MOMENT,
    "median nanmedian": [call(M), call(V[:4]), call(V[:5]), call(M, 0)],
    "quantile nanquantile": _quantiles(np.array([0, 0.3, 0.4, 0.5, 0.9, 1])),
    "percentile nanpercentile": _quantiles(np.array([0, 30, 50, 100.0]))[:2],
    "average": [call(M), call(V, weights=P)],
    "cov": [
        call(M).trying(y=[S], ddof=[0, 3], fweights=[[1, 2, 1]]),
        call(V, W, aweights=P).loosely(),
    ],
    "corrcoef": [call(M).trying(bias=[], ddof=[]), call(V, y=W)],
    "bincount": call(INDICES, U).trying(minlength=[5]),
    "histogram histogram_bin_edges": [
        _binned(V, range=[(-0.5, 0.5)], bins=["auto", [-1, 0, 1]]),
        call(V, np.array([-1, 0, 0.3, 1]), weights=P),
    ],
    "histogram2d": _binned(V, W, range=[[(-1, 1), (0, 1)]]),
    "histogramdd": _binned(draw(6, 2), range=[[(-1, 1), (0, 1)]]),
    # Sampled functions and polynomials.
    "diff": call(M).trying(n=[0, 2], prepend=[A], append=[M]),
    "ediff1d": call(M).trying(to_end=[U], to_begin=[A]),
    "gradient": [call(M, A).trying(edge_order=[2]), call(V, KNOTS)],
    "trapezoid": [call(M).trying(x=[U, M], dx=[A, U[:2], M[:, :1]]), call(V, KNOTS)],
    "interp": [
        call(np.r_[0, KNOTS, KNOTS + 0.2], KNOTS, V).trying(left=[A], right=[A], period=[B]),
        call(KNOTS, KNOTS[:1], V[:1]),
    ],
    "unwrap": call(9 * M).trying(discont=[4.0], period=[B]),
    "convolve correlate": [call(V, U, mode=mode) for mode in ("full", "same", "valid")]
    + [call(U[:2], V, "same"), call(V, V[:4], "same")],
    "vander": call(U).trying(N=[0, 2]),
    "poly roots": call(U),
    "polyfit": call(KNOTS, V, 2).trying(rcond=[0.1], w=[P]).loosely(),
    "poly1d": call(U, via=lambda f, *args, **kwargs: f(*args, **kwargs)(0.5)).trying(
        variable=["z"]
    ),
    "polyval": call(U, V),
    "polyadd polysub": call(V, U),
    "polyder polyint": call(V).trying(m=[2], k=[A]),
    "polymul polydiv": call(V, U),
    "polynomial.polyutils.trimseq": call(V),
    # Products.
    "matmul dot": [call(M, S), call(M, U).trying(axes=[])],
    "matvec vecdot": call(M, U).trying(axes=[[(0, 1), (0,), (0,)], [(1,), (0,)]]),
    "vecmat": call(U, S).trying(axes=[[(0,), (1, 0), (0,)]]),
    "inner outer kron": call(M, U),
    "vdot": call(V, W),
    "tensordot": call(M, 2 * M).trying(axes=[0, (0, 0)]),
    "cross": [call(S, S.T).trying(axisa=[0], axisb=[0], axisc=[0]), *_IN_THE_PLANE],
    "einsum": [
        call("ij,kj,k->i", M, S, U).loosely(),
        call("ii", S),
        call("ij,k->i", M, U).loosely(),
    ],
    "einsum_path": call("ij,jk", M, S, via=as_text).trying(optimize=["optimal"], einsum_call=[]),
    # Elementwise.
    "radians degrees conjugate modf sign frexp sinc i0 fix isposinf isneginf angle": each(V),
    "isreal iscomplex": each(V),
    "divmod float_power": each(V, P),
    "ldexp": each(V, np.array([[-1100], [-1], [3], [1100], [5000]])),
    "clip": [each(V, -P / 2, P / 2).trying(min=[], max=[]), *_BOUNDS_BY_NAME],
    "round around": each(9 * V).trying(decimals=[1, -1]),
    "nan_to_num": each(V).trying(nan=[A], posinf=[A], neginf=[A]),
    "real_if_close": call(V + 1e-15j).trying(tol=[1]),
    "isclose": each(V, V + 1e-9).trying(rtol=[0], atol=[0]),
    "allclose array_equal array_equiv": call(V, V).trying(rtol=[0], atol=[0]),
    # Functions of functions.
    "apply_along_axis": call(np.cumsum, 0, M),
    "apply_over_axes": call(np.sum, T, [0, 2]),
    "piecewise": call(V, [V > 0], [np.sin, 2.0]),
    "vectorize": call(V, via=lambda f, v, **kwargs: f(lambda a: a * a, **kwargs)(v)).trying(
        pyfunc=[], otypes=["f"], doc=["A square."], excluded=[{0}], signature=["()->()"]
    ),
    "frompyfunc": call(V, via=lambda f, v: list(f(lambda a: a * a, 1, 1)(v))),
}

# LAPACK's singular value decomposition may never return from these.
INFINITE = "inf -inf infinities"
NORMS = [1, -1, 2, -2, np.inf, -np.inf]
LINALG = {
    "matmul": call(M, S),
    "vecdot cross": [call(M, U).trying(axis=[]), call(S, S.T, axis=0).trying(axis=[])],
    "outer": call(V, U),
    "tensordot": call(M, 2 * M).trying(axes=[0]),
    "multi_dot": call([M, S, U]).loosely(),
    "matrix_transpose": call(T),
    "diagonal trace": call(T).trying(offset=[1]),
    "solve": call(S, U),
    "cholesky": call(DEFINITE),
    "inv det slogdet": call(S),
    "matrix_power": [call(S, n) for n in (-2, 0, 3)],
    "tensorinv": call(S[:, None]).trying(ind=[1]),
    "tensorsolve": call(S, U),
    "eigh eigvalsh": call(S).trying(UPLO=["U"]),
    "eig eigvals": call(S),
    "svd svdvals": [call(M).without(INFINITE), call(S).without(INFINITE)],
    "qr": call(M).trying(mode=["complete", "r", "raw"]),
    "pinv": call(S).trying(rcond=[0.5], rtol=[0.5, None]).without(INFINITE),
    "lstsq": call(M, V[:4]).trying(rcond=[0.5, -1]).without(INFINITE),
    "norm vector_norm": [
        call(M).trying(ord=[*NORMS, "nuc"]),
        *[call(V, ord=p) for p in (0, 3, -1, np.inf)],
    ],
    "matrix_norm": call(T).trying(ord=[*NORMS, "nuc"]),
    "cond": [call(S).trying(p=[*NORMS, "fro"]), call(S, 1)],
    "matrix_rank": call(S).trying(tol=[3.0], rtol=[0.5]),
}

NORM = {"norm": ["ortho", "forward"]}
FFT = {
    "fft ifft rfft irfft hfft ihfft": call(M).trying(n=[2, 5], **NORM),
    "fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn": call(T).trying(s=[(2, 5)], **NORM).loosely(),
    "fftshift ifftshift": call(M),
    "fftfreq rfftfreq": call(5, A),
}

_BINARY = ("add", "multiply", "maximum", "fmin", "logaddexp", "hypot", "subtract")
UFUNC_METHODS = {
    " ".join(f"{name}.{how}" for name in _BINARY): sample
    for how, sample in {
        "reduce": call(M).trying(
            initial=[A], where=[MASK], keepdims=[True], axis=[1, None], dtype=["f"]
        ),
        "accumulate": call(M),
        "reduceat": call(M, [0, 3, 1]),
        "outer": call(U, V),
        "at": call(V, INDICES, U, via=written),
    }.items()
}

SAMPLES = {"numpy": NUMPY | UFUNC_METHODS, "numpy.linalg": LINALG, "numpy.fft": FFT}
