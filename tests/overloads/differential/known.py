"""The differences that remain, by their reason.

Each entry gives names of functions, then labels of calls. A label is a special value with or
without the position of the float that takes it, or a keyword.
"""

_NOT_FINITE = "nan inf -inf infinities"
_SPLINES = """interp1d CubicSpline PchipInterpolator CubicHermiteSpline PPoly pchip_interpolate
    BSpline make_interp_spline splrep splev bisplev"""


def _at(position, labels):
    return " ".join(f"{label}:{position}" for label in labels.split())


_DISORDERED = f"{_NOT_FINITE} zero zeros tie equal negated"
_BY_REASON = {
    "The library's result is undefined, as knots are out of order or a matrix is not triangular": {
        "interp splev": _at(1, _DISORDERED),
        "digitize": "nan:1",  # which raises from NumPy 2.6
        "interp1d": "nan:0 inf:0 infinities:0",
        "splrep": _at(0, _DISORDERED),
        "bisplev": f"{_at(2, _DISORDERED)} {_at(3, _DISORDERED)}",
        "spsolve_triangular": "equal:0 complex:0 infinities:0 lower",
    },
    "The library's own steps overflow, underflow or spread a NaN, where ours give the number": {
        _SPLINES: "huge:0 tiny:0",
        "simpson linregress boxcox_llf gamma.moment Rotation.from_matrix": "tiny",
        "simpson solve_toeplitz eigvalsh_tridiagonal eig eigvals": "huge tiny",
        "histogram": _at(2, _NOT_FINITE),
        "mgrid.__getitem__": _at(0, _NOT_FINITE),
        "BSpline": _at(1, _NOT_FINITE),
        "ellipj nbinom.cdf": "edges",
    },
    "The library has a fault": {
        "linalg.inv": "assume_a",  # with "diagonal", it returns the other entries as they were
        "describe": "axis zeros equal huge tiny inf -inf infinities",  # in its masked arrays
        "gstd": "negated",
        "zscore gzscore": "ddof",
    },
    "Ours raises or gives NaN, where the library gives a number or an infinity": {
        "arange": "inf complex",
        "roots lfilter_zi sosfilt_zi multivariate_t.logpdf": "zeros equal",
        "cond matrix_rank": _NOT_FINITE,
        "nextafter": "steps",
        "cho_solve lu_solve": "zero:0 zeros:0 -inf:0 infinities:0 huge:0",
        "splrep": _at(1, _NOT_FINITE),
        "spsolve_triangular": _NOT_FINITE,
        "multivariate_normal.__call__ multivariate_t.__call__ Rotation.from_matrix": "inf",
    },
    "Ours gives NaN or an infinity, where the library raises": {
        "eigvalsh": "inf infinities",
        "solve_discrete_lyapunov": "huge",
    },
    "The matrix is singular, so the function has no derivative and rounding decides its type": {
        "sqrtm logm": "zeros equal",
    },
    "The result is not determined, and rounding decides it, differently on each processor": {
        "linalg.polar linalg.eig": "equal",  # of a matrix of rank 1
        "cdist": "equal",  # the correlation of a constant
    },
    "A highest coefficient that depends on the input is kept, as it has a derivative": {
        "polymul polydiv polyutils.trimseq": "zeros tiny",
        "polydiv": f"{_NOT_FINITE} huge",
    },
    "NumPy 2.0 differs from later releases": {
        "quantile nanquantile": "nan:2 inf:2 zeros:2",
        "cond": "complex",
    },
    "SciPy 1.18 differs from 1.17": {
        "euclidean minkowski seuclidean": "huge",
        "linregress yeojohnson_llf": "zeros:0 equal",
        "cho_factor": "overwrite_a",
    },
    "The type is another": {"mgrid.__getitem__ frompyfunc math.trunc": "single"},
    "The library computes in exact fractions": {
        "statistics.variance statistics.pvariance stdev pstdev": f"{_NOT_FINITE} huge",
    },
}


def is_known(name, label):
    return any(
        f".{name}".endswith(tuple(f".{one}" for one in names.split()))
        and not {label, label.partition(":")[0]}.isdisjoint(labels.split())
        for entries in _BY_REASON.values()
        for names, labels in entries.items()
    )
