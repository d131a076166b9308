"""Sample calls of SciPy's functions. A key lists the names that take the same arguments."""

import numpy as np
import scipy.sparse
from overloads.differential.calls import Call, call, draw, each
from overloads.differential.numpy_samples import (
    DEFINITE,
    KNOTS,
    NORM,
    NORMS,
    A,
    B,
    M,
    P,
    S,
    T,
    U,
    V,
    W,
)
from scipy import interpolate, signal, stats
from scipy.spatial.transform import Rotation

from dispatchad.overloads.scipy.special.direct import SPECIAL as SPECIAL_PRIMITIVES

NOT_FINITE = "nan inf -inf infinities"
WAVE, IMAGE = draw(24), draw(7, 8)


def using(use):
    """For a function that gives an object: `use` it, on the keyword `at` if there is one."""

    def via(function, *args, at=None, **kwargs):
        return use(function(*args, **kwargs), at)

    return via


_ONE = call(M).trying(n=[2, 5], plan=[], type=[1, 3, 4], orthogonalize=[True], **NORM)
_MANY = (
    call(T)
    .trying(s=[(2, 5)], shape=[(2, 2, 5)], plan=[], type=[1], orthogonalize=[True], **NORM)
    .loosely()
)
FFT = {
    "fft ifft rfft irfft hfft ihfft dct idct dst idst": _ONE,
    "fft2 ifft2 rfft2 irfft2 hfft2 ihfft2 fftn ifftn rfftn irfftn hfftn ihfftn": _MANY,
    "dctn idctn dstn idstn": _MANY,
    "fftshift ifftshift": call(M),
    "fftfreq rfftfreq": call(5, A).trying(xp=[np]),
}
FFTPACK = {
    "fft ifft dct idct dst idst": _ONE,
    "fft2 ifft2": call(M).trying(shape=[(2, 5)]),
    "fftn ifftn dctn idctn dstn idstn": _MANY,
}

_STEPS = {"x": [U, M], "dx": [A, draw(2), draw(4, 1), draw(3, 3), draw(3)], "initial": [0]}
_QUADRATURE = {"epsabs": [1e-3], "epsrel": [1e-3]}
# A solver that meets such values runs until it gives up.
_WILD = f"{NOT_FINITE} huge complex single"


def _bump(x, a):
    return np.exp(-a * x * x)


def _solution(result, _):
    return result.t, result.y, result.status


INTEGRATE = {
    "trapezoid cumulative_trapezoid simpson": [
        call(M).trying(**_STEPS),
        call(M, axis=0).trying(**_STEPS),
        call(V, x=KNOTS),
        call(V[:5], x=KNOTS[:5]),
        call(V, dx=A).loosely(),
    ],
    "quad": call(_bump, A, B, (A,), via=using(lambda found, _: found[0]))
    .trying(**_QUADRATURE, full_output=[1], limit=[3], points=[[1.0]], maxp1=[9], limlst=[9])
    .trying(weight=[], wvar=[], wopts=[])
    .without(_WILD),
    "quad_vec": call(_bump, 0, B, args=(U,), via=using(lambda found, _: found[0]))
    .trying(**_QUADRATURE, norm=["max"], cache_size=[99], limit=[9], points=[[1.0]])
    .trying(quadrature=["gk15"])
    .without(_WILD),
    "fixed_quad": call(_bump, A, B, (A,)).trying(n=[3]),
    "dblquad": call(
        lambda y, x, a: a * x * y, 0, 1, 0, 1, (A,), via=using(lambda found, _: found[0])
    )
    .trying(**_QUADRATURE)
    .alone(),
    "tplquad": call(
        lambda z, y, x, a: a * z, 0, 1, 0, 1, 1, 1, (A,), via=using(lambda found, _: found[0])
    )
    .trying(epsabs=[], epsrel=[])
    .alone(),
    "odeint": call(lambda y, t, a: -a * y, U, [0, 0.5], (A,))
    .trying(**{name: [1e-4] for name in ("rtol", "atol", "h0")}, hmax=[0.1], hmin=[1e-12])
    .trying(**{name: [1] for name in ("col_deriv", "ml", "mu", "mxhnil", "mxordn", "mxords")})
    .trying(Dfun=[lambda y, t, a: -a * np.eye(3)], tcrit=[[1.0]], mxstep=[999])
    .trying(full_output=[], ixpr=[], printmessg=[], tfirst=[])
    .without(_WILD),
    "solve_ivp": call(lambda t, y, a: -a * y, (0, 1), U, args=(A,), via=using(_solution))
    .trying(method=["BDF", "DOP853"], t_eval=[[0.3, 1]], events=[lambda t, y, a: t - 0.5])
    .without(_WILD),
}


def _curve(curve, at):
    return curve(at)


def _calculus(curve, at):
    return curve(at), curve(at, 1), curve(at, 4), curve.derivative()(at)


def _integrals(curve, at):
    return *_calculus(curve, at), curve.antiderivative()(at), curve.integrate(at[1], at[-1])


POINTS = np.r_[0, KNOTS, KNOTS + 0.2]
_TABLE = draw(6, 6)
_TCK = interpolate.splrep(KNOTS, V)
_SURFACE = interpolate.RectBivariateSpline(KNOTS, KNOTS, _TABLE)
_EXTRAPOLATE = {"extrapolate": [True, False, "periodic"]}
_FITTED = {"w": [P], "bbox": [[0, 9]], "k": [1, 2, 4], "ext": [1, 2, 3]}
_KINDS = ["linear", "nearest", "nearest-up", "previous", "next", "zero", "slinear", "cubic"]
_GRID = {"method": ["nearest", "cubic"], "fill_value": [None, A], "solver": [], "solver_args": []}
INTERPOLATE = {
    "interp1d": [
        *[
            call(KNOTS, V, kind, bounds_error=False, at=POINTS, via=using(_curve))
            for kind in _KINDS
        ],
        call(KNOTS, _TABLE, bounds_error=False, at=POINTS, via=using(_curve)).trying(
            fill_value=[A, (A, V), "extrapolate"]
        ),
        call(KNOTS, V, fill_value="extrapolate", at=POINTS, via=using(_curve)),
        call(KNOTS, V, at=KNOTS, via=using(_curve)),
    ],
    "CubicSpline PchipInterpolator Akima1DInterpolator": call(
        KNOTS, _TABLE, at=POINTS, via=using(_integrals)
    ).trying(**_EXTRAPOLATE, bc_type=["natural", "clamped", ((1, V), (2, W))], method=["makima"]),
    "CubicHermiteSpline": call(KNOTS, V, W, at=POINTS, via=using(_integrals)).trying(
        **_EXTRAPOLATE
    ),
    "PPoly": call(draw(3, 5), KNOTS, at=POINTS, via=using(_integrals)).trying(**_EXTRAPOLATE),
    "pchip_interpolate": call(KNOTS, V, POINTS).trying(der=[1, [0, 2]]),
    "BSpline": [
        call(_TCK[0], V, 3, at=POINTS, via=using(_calculus)).trying(**_EXTRAPOLATE),
        call([0, 0, 0, 1, 1, 2, 2, 2, 2], V, 2, at=[0, 1, 1.5, 2], via=using(_curve)).alone(),
    ],
    "make_interp_spline CubicSpline": call(
        np.cumsum(draw(300, low=0.5)), draw(300, 2), at=20 * POINTS, via=using(_curve)
    )
    .trying(k=[2, 5], bc_type=["natural"])
    .alone(),
    "make_interp_spline": call(KNOTS, V, at=POINTS, via=using(_calculus)).trying(
        k=[1, 2, 4], t=[_TCK[0]], bc_type=["natural", "not-a-knot"]
    ),
    "InterpolatedUnivariateSpline": call(KNOTS, V, at=POINTS, via=using(_curve)).trying(**_FITTED),
    "UnivariateSpline": call(KNOTS, V, s=0, at=POINTS, via=using(_curve)).trying(**_FITTED),
    "splrep": call(KNOTS, V).trying(
        w=[P],
        xb=[0.0],
        xe=[9.0],
        k=[1, 2],
        task=[0],
        s=[0, 1],
        t=[[3.0]],
        full_output=[1],
        per=[1],
        quiet=[0],
    ),
    "splev": call(POINTS, _TCK).trying(der=[1], ext=[1, 2, 3]),
    "bisplev": call(KNOTS, KNOTS - 0.2, [*_SURFACE.tck, 3, 3]).trying(dx=[1], dy=[2]),
    "RectBivariateSpline": call(
        KNOTS, KNOTS, _TABLE, at=POINTS, via=using(lambda surface, at: surface.ev(at, at[::-1]))
    ).trying(bbox=[[0, 9, 0, 9]], kx=[1], ky=[2], s=[1], maxit=[5]),
    "RegularGridInterpolator": [
        call(
            (KNOTS, KNOTS), _TABLE, bounds_error=False, at=(POINTS, POINTS[::-1]), via=using(_curve)
        ).trying(**_GRID),
        call((KNOTS,), V, "nearest", at=KNOTS[1:] - 0.1, via=using(_curve)),
    ],
    "interpn": call((KNOTS, KNOTS), _TABLE, (KNOTS, KNOTS[::-1])).trying(**_GRID),
}

STRUCTURES = ["gen", "sym", "her", "pos", "diagonal", "tridiagonal", "upper triangular"]
_BAND = np.array([[0.3, 0.5, -0.2], [3.0, 4.0, 5.0], [0.7, -0.4, 0.2]])
_SUBSETS = {"subset_by_index": [(1, 2)], "subset_by_value": [(3, 9)], "driver": ["ev", "evx"]}
_TOLERANCES = {"atol": [3.0], "rtol": [0.5]}
LINALG = {
    "expm cosm sinm tanm coshm sinhm tanhm": call(S / 4).without("huge"),
    "expm_frechet": call(S / 4, S.T).trying(method=["blockEnlarge"]).without("huge"),
    # The second result that `disp` asks for is an estimate of the rounding error.
    "sqrtm logm": [
        call(S).trying(disp=[], blocksize=[2]),
        call(draw(7, 7)).trying(disp=[]).alone(),
    ],
    "fractional_matrix_power": [call(S, A).loosely(), call(S, 2)],
    "eigh eigvalsh": [
        call(S).trying(**_SUBSETS, type=[1]),
        call(draw(9, 9), subset_by_value=(-2, 2)).alone(),
        call(S, b=DEFINITE).trying(type=[2, 3]),
    ],
    "eigh_tridiagonal eigvalsh_tridiagonal": [
        call(V, W[1:]).trying(tol=[1e-14], lapack_driver=["stev", "stebz"]),
        call(V, W[1:], select="i", select_range=(1, 2)),
    ],
    "eig eigvals": [call(S).trying(b=[DEFINITE])],
    "svd svdvals": call(M).trying(lapack_driver=["gesvd"]),
    "qr": call(M).trying(lwork=[99], mode=["economic", "r", "raw"]),
    "polar": [call(M).trying(side=["left"]), call(M.T)],
    "norm": [call(M).trying(ord=[*NORMS, "nuc"]), call(V), call(V, 2), call(V, 3)],
    "pinv pinvh": call(S).trying(**_TOLERANCES),
    "lstsq": call(M, V[:4]).trying(cond=[0.5], lapack_driver=["gelsy", "gelss"]),
    "solve_sylvester": call(S, DEFINITE, S.T),
    "solve_continuous_lyapunov solve_discrete_lyapunov": call(S, DEFINITE).trying(
        method=["bilinear"]
    ),
    "solve_continuous_are solve_discrete_are": call(S / 9, M.T[:, :1], DEFINITE, P[:1, None])
    .trying(e=[DEFINITE], s=[M.T[:, 1:2]])
    .without("huge tiny"),
    "solve": call(DEFINITE + S, U).trying(assume_a=STRUCTURES),
    "inv": call(DEFINITE + S).trying(assume_a=STRUCTURES),
    "det cholesky cho_factor": call(DEFINITE + S),
    "lu lu_factor": [call(M), call(S[::-1])],
    "solve_triangular": call(S, U).trying(trans=[1, "C"]),
    "cho_solve": call((S, False), U),
    "lu_solve": call((S, np.array([2, 1, 2], np.int32)), U).trying(trans=[1, 2]),
    "solve_banded": call((1, 1), _BAND, U),
    "solveh_banded": call(_BAND[:2], U),
    "block_diag": call(M, U),
    "circulant companion": call(V),
    "toeplitz hankel": call(V).trying(r=[U]),
    "solve_toeplitz matmul_toeplitz": call((S[2, ::-1], U), U),
    "khatri_rao": call(M, S),
    "diagsvd": call(U, 4, 3),
    "issymmetric ishermitian": [call(DEFINITE), call(S).trying(**_TOLERANCES)],
}

MODES = ["constant", "nearest", "mirror", "wrap", "grid-wrap", "grid-constant", "grid-mirror"]
_BORDERS = {"mode": MODES, "cval": [A], "origin": [1, -1]}
_GAUSSIAN = _BORDERS | {"order": [1, 2], "truncate": [1.0], "radius": [2, 9]}
NDIMAGE = {
    "correlate convolve": [
        call(IMAGE, M).trying(**_BORDERS),
        call(IMAGE, np.array([[0, 1, 0], [2, 0, 3], [0, 4, 0]]), mode="constant", cval=A),
        call(IMAGE, U, axes=(1,)),
    ],
    "correlate1d convolve1d": [call(IMAGE, V[:4]).trying(**_BORDERS), call(WAVE, [1, 0, -1])],
    "gaussian_filter gaussian_filter1d": [
        call(WAVE, 0.8),
        call(IMAGE, 0.5).trying(**_GAUSSIAN),
        call(IMAGE, 0.5, order=1, mode="constant", cval=A),
    ],
    "uniform_filter uniform_filter1d": [
        call(IMAGE, size=3).trying(**_BORDERS, size=[1, 4, 20]),
        call(WAVE, 2, mode="constant", cval=A),
    ],
    "laplace": call(IMAGE).trying(**_BORDERS),
}

_CONVOLUTION = {"mode": ["same", "valid"], "method": ["direct", "fft"]}
_SOS = signal.butter(3, 0.3, output="sos")
_NUMERATOR, _DENOMINATOR = signal.butter(2, 0.3)
_PADDING = {"padtype": ["even", "constant", None], "padlen": [0, 2]}
_RESPONSE = {"worN": [4, V, A], "fs": [B], "plot": []}
SIGNAL = {
    "convolve correlate": [call(IMAGE, M).trying(**_CONVOLUTION), call(U, V, "same")],
    "fftconvolve oaconvolve": call(IMAGE, M).trying(**_CONVOLUTION),
    "convolve2d correlate2d": [
        call(IMAGE, M).trying(**_CONVOLUTION, boundary=["wrap", "symm"], fillvalue=[A]),
        call(M, IMAGE, "same"),
        call(M, IMAGE, "valid"),
    ],
    "lfilter": [
        call(_NUMERATOR, _DENOMINATOR, IMAGE).trying(zi=[IMAGE[:, :2]]),
        call(U, 2.0, WAVE, zi=U[:2]),
        call(U[:1], _DENOMINATOR, WAVE),
    ],
    "lfilter_zi": call(_NUMERATOR, _DENOMINATOR),
    "sosfilt": call(_SOS, WAVE).trying(zi=[S[:2, :2]]),
    "sosfilt_zi": call(_SOS),
    "filtfilt": call(_NUMERATOR, _DENOMINATOR, WAVE).trying(**_PADDING, method=["gust"], irlen=[5]),
    "sosfiltfilt": call(_SOS, WAVE).trying(**_PADDING),
    "freqz": call(_NUMERATOR, _DENOMINATOR, worN=5).trying(**_RESPONSE),
    "sosfreqz freqz_sos": call(_SOS, worN=5).trying(**_RESPONSE),
}


def _from_sparse(function, *args, **kwargs):
    """Each array with two axes becomes a sparse one."""

    def sparse(x):
        if isinstance(x, list):
            return [sparse(item) for item in x]
        return scipy.sparse.csc_array(x) if np.ndim(x) == 2 else x

    return function(*[sparse(x) for x in args], **kwargs)


def _arithmetic(a, at):
    a = a.tocsr()
    return a, a @ at, a.T @ a, a + a, a.multiply(at), a.sum(0), a.mean(), abs(a), a / at[0]


GAPPED = np.triu(S)
_FORMAT = {"format": ["csr"], "dtype": [np.float32]}
SPARSE = {
    " ".join(
        f"{name}_{family}"
        for name in ("csr", "csc", "coo", "dia", "bsr", "lil", "dok")
        for family in ("matrix", "array")
    ): call(GAPPED).trying(shape=[(3, 3)], blocksize=[(1, 1)], maxprint=[5], dtype=[np.float32]),
    "csr_array": call((V, ([0, 0, 1, 2, 2, 0], [0, 2, 1, 2, 0, 2])), at=U, via=using(_arithmetic)),
    "diags diags_array": call([U, V[:2]], offsets=[0, 1]).trying(**_FORMAT, shape=[(3, 3)]),
    "spdiags": call(S, [0, 1, -1], m=3, n=3).trying(**_FORMAT),
    "hstack vstack block_diag": call([GAPPED, S], via=_from_sparse).trying(**_FORMAT),
    "bmat block_array": call([[GAPPED, None], [S, S]], via=_from_sparse).trying(**_FORMAT),
    "tril triu": call(S, via=_from_sparse).trying(k=[1], **_FORMAT),
    "kron": call(GAPPED, M, via=_from_sparse).trying(**_FORMAT),
}
_SUPERLU = {"permc_spec": ["NATURAL"], "diag_pivot_thresh": [0.5], "relax": [1], "panel_size": [2]}


def _once(*args, use=lambda found: found[0], **kwargs):
    """For a solver that has tests of its own, which also try its keywords and its failures."""
    return (
        call(*args, via=using(lambda found, _: use(found)), **kwargs).trying_no_keywords().alone()
    )


SPARSE_LINALG = {
    "spsolve": call(S, U, via=_from_sparse).trying(**_SUPERLU),
    "spsolve_triangular": call(GAPPED.T, U, via=_from_sparse),
    "splu": call(S, U, via=lambda f, a, b, **kwargs: _from_sparse(f, a, **kwargs).solve(b)).trying(
        **_SUPERLU, options=[{"Equil": False}]
    ),
    "factorized": call(S, U, via=lambda f, a, b: _from_sparse(f, a)(b)),
    "inv": call(S, via=_from_sparse),
    "cg bicg bicgstab cgs minres qmr tfqmr gmres lgmres gcrotmk lsqr lsmr": _once(DEFINITE, U),
    "eigsh eigs": _once(DEFINITE, k=1, v0=np.ones(3)),
    "svds": _once(M, k=1, v0=np.ones(3), return_singular_vectors=False),
    "lobpcg": _once(DEFINITE, np.ones((3, 1))),
    "spilu": _once(use=lambda found: found.solve(U), A=scipy.sparse.csc_array(S)),
    "norm": call(GAPPED, via=_from_sparse).trying(ord=[1, np.inf, -1, "fro"]),
}

METRICS = (
    "sqeuclidean euclidean cityblock chebyshev minkowski cosine correlation braycurtis canberra"
)
_CLOUD = draw(6, 2)
DISTANCE = {
    METRICS: [call(V, W).trying(p=[1, 3, np.inf, 0.5]), call(V, W, w=P), call(V, 3.3 * V)],
    "seuclidean": call(V, W, P),
    "mahalanobis": call(U, V[:3], DEFINITE),
    "cdist": [
        *[call(M, S, metric=name) for name in METRICS.split()],
        *[call(M, S, name, w=P[:3]) for name in METRICS.split()],
    ],
    "pdist": [
        *[call(M, metric=name) for name in [*METRICS.split(), "seuclidean"]],
        call(_CLOUD, "mahalanobis"),
    ],
    "squareform": [call(V).trying(force=["tomatrix"]), call(DEFINITE - np.diag(np.diag(DEFINITE)))],
}


def _views(turn, _):
    forms = turn.as_quat(), turn.as_quat(True), turn.as_matrix(), turn.as_rotvec(), turn.as_mrp()
    return *forms, turn.magnitude(), (turn * turn).as_quat(), turn.inv().as_quat()


def _of_rotation(function, vector, *args, **kwargs):
    found = function(Rotation.from_rotvec(vector), *args, **kwargs)
    return found.as_quat() if isinstance(found, Rotation) else found


TURN = Rotation.from_rotvec([0.3, -1, 2])
ROTATION = {
    "Rotation Rotation.from_quat": [
        call(M.T, via=using(_views)),
        call(np.r_[U, 0], via=using(_views)).alone(),
    ],
    "Rotation.from_rotvec Rotation.from_mrp": call(3 * M, via=using(_views)),
    "Rotation.from_euler": [
        call(
            seq,
            3 * M,
            via=using(lambda turn, _: (turn.as_quat(), turn.as_euler("zyx"), turn.as_euler("XZX"))),
        )
        for seq in ("xyz", "ZXZ")
    ],
    "Rotation.from_matrix": [
        call(TURN.as_matrix(), via=using(_views)),
        call(S, via=using(_views)).trying(assume_valid=[]),
    ],
    "Rotation.inv Rotation.as_matrix Rotation.as_rotvec": call(M, via=_of_rotation),
    "Rotation.apply": call(U, M, via=_of_rotation),
    "Rotation.__mul__": call(M, TURN, via=_of_rotation),
    "Rotation.__pow__": call(4 * M, A, via=_of_rotation).trying(modulus=[]),
    "Rotation.concatenate": call(U, via=lambda f, v: f([Rotation.from_rotvec(v), TURN]).as_quat()),
}

ORDERS = np.arange(4).reshape(4, 1, 1)
_X = np.array([0.2, 0.5, 0.9])


def _ufunc_sample(name):
    """Arguments in which there is no slope are whole numbers, which stay plain."""
    slopes = [
        type(getattr(rule, "slope", None)).__name__ for rule in SPECIAL_PRIMITIVES[name].rules
    ]
    return call(
        *[2 if slope in ("Missing", "NoneType") and len(slopes) > 1 else _X for slope in slopes]
    )


SPECIAL = {
    # These call the library's own function for their value, so few calls are enough.
    **{name: _ufunc_sample(name).alone() for name in SPECIAL_PRIMITIVES},
    "airy sici shichi fresnel log1p expm1 exp2 cbrt round exp10 cosm1": each(_X),
    "softplus": [each(_X), each(_X, out=_X, where=_X > 0.3).alone()],
    "sindg cosdg tandg cotdg": [each(_X), each(90.0 * np.arange(-4, 5)).alone()],
    "ellipj powm1 agm huber pseudo_huber chdtr chdtrc chdtri": each(_X, _X[::-1]),
    "voigt_profile gdtr gdtrc fdtr fdtrc fdtri": each(_X, _X + 1, _X[::-1]),
    "yn kn jve yve hankel1e hankel2e pdtr pdtrc polygamma": each(ORDERS, _X),
    "eval_chebyc eval_chebys eval_sh_legendre eval_sh_chebyt eval_sh_chebyu": each(ORDERS, _X),
    "spherical_jn spherical_yn spherical_in spherical_kn": [
        each(ORDERS, _X),
        each(ORDERS, _X, True),
    ],
    "jvp yvp ivp kvp h1vp h2vp": each(ORDERS, _X).trying(n=[0, 2]),
    "bdtr bdtrc nbdtr nbdtrc": each(2 * ORDERS - 1, 3, _X),
    "lpmv": each(ORDERS - 1, 2, _X),
    "sph_harm_y": each(2, ORDERS - 1, _X, _X[::-1]).trying(diff_n=[1]),
    "lambertw": each(_X).trying(k=[-1, 1], tol=[1e-3]),
    "zeta": [each(_X + 1), each(_X + 1, q=_X)],
    "multigammaln": call(_X + 2, 3),
    "factorial": each(_X).trying(extend=["complex"]),
    "comb perm": each(_X + 3, _X),
    "logsumexp": [call(M), call(M, 0), call(V, b=P), call(V, b=W, return_sign=True)],
    "softmax log_softmax": [call(M), call(M, 0)],
}

SAMPLE = draw(8, 2, low=0.5, high=2)
X, Y = SAMPLE.T.copy()
GAPS = np.where(SAMPLE > 1.8, np.nan, SAMPLE)
_ALTERNATIVE = {"alternative": ["less", "greater"]}
_OMITTING = call(GAPS, nan_policy="omit")
STATISTICS = {
    "skew kurtosis gmean hmean gstd zscore gzscore sem variation describe": [
        call(SAMPLE).trying(ddof=[2, 8, 9], weights=[SAMPLE[::-1], X], dtype=[np.float32]),
        _OMITTING.trying(dtype=[]),
    ],
    "moment": [call(SAMPLE).trying(order=[0, [1, 2]], center=[A]), call(SAMPLE, 3)],
    "pmean": [call(SAMPLE, 2).trying(dtype=[np.float32]), call(X, -2, weights=Y)],
    "zmap": call(X, Y).trying(ddof=[1]),
    "iqr": call(SAMPLE).trying(rng=[(90, 20)], scale=["normal", B], interpolation=["midpoint"]),
    "median_abs_deviation": [call(SAMPLE).trying(center=[np.mean], scale=["normal"]), _OMITTING],
    "trim_mean": call(SAMPLE, 0.2),
    "rankdata": call(SAMPLE).trying(method=["min", "dense", "ordinal"]),
    "entropy": [call(SAMPLE).trying(base=[B]), call(X, qk=Y)],
    "pearsonr": call(X, Y).trying(**_ALTERNATIVE, method=[]),
    "spearmanr linregress ttest_rel": call(X, Y).trying(**_ALTERNATIVE),
    "ttest_1samp": call(SAMPLE, A).trying(**_ALTERNATIVE),
    "ttest_ind": [
        call(X, Y[:5]).trying(**_ALTERNATIVE, trim=[0.2], method=[]),
        call(X, Y, equal_var=False),
    ],
    "chisquare": [call(SAMPLE).trying(ddof=[1]), call(X, f_exp=X[::-1])],
    "boxcox yeojohnson": call(X, A).trying(alpha=[0.1], optimizer=[]),
    "boxcox_llf yeojohnson_llf": call(A, SAMPLE).loosely(),
}

_KDE = {
    f"gaussian_kde.{name}": call(
        X, V, via=lambda f, data, at: f(stats.gaussian_kde(data), at)
    ).loosely()
    for name in ("evaluate", "pdf", "logpdf")
}


def _densities(frozen, at):
    return frozen.pdf(at), frozen.logpdf(at), frozen.entropy()


MULTIVARIATE = _KDE | {
    f"{family}.{name}": sample.trying(seed=[1], df=[B, np.inf], maxpts=[], abseps=[], releps=[])
    for family in ("multivariate_normal", "multivariate_t")
    for name, sample in {
        "__call__": call(U, DEFINITE, at=M, via=using(_densities)),
        "entropy": call(U, DEFINITE),
        "pdf": call(M, U, DEFINITE),
        "logpdf": call(M, U, DEFINITE),
    }.items()
}
FROZEN = {
    method: call(M)
    for frozen in (stats.multivariate_normal(U, DEFINITE), stats.multivariate_t(U, DEFINITE, 3))
    for method in (frozen.pdf, frozen.logpdf)
}

# The distributions with formulas of ours, and values of their shape parameters.
CONTINUOUS = {
    **{"norm": [], "cauchy": [], "cosine": [], "beta": [2.5, 1.5], "betaprime": [2.5, 5.5]},
    **{"genhyperbolic": [0.5, 1.5, -0.5], "geninvgauss": [2.3, 1.5], "ncx2": [3.5, 1.1]},
    **{"invgauss": [0.8], "rice": [0.8], "skewnorm": [2.0], "genpareto": [0.1]},
    **{"genextreme": [-0.1], "kappa4": [0.1, 0.2], "loggamma": [0.4], "pearson3": [0.3]},
    **{"truncpareto": [1.8, 5.3]},
}
DISCRETE = {
    **{"binom": [5, 0.4], "nbinom": [3.5, 0.4], "poisson": [2.5], "bernoulli": [0.3]},
    **{"skellam": [1.5, 0.8], "betabinom": [5, 2.3, 0.6]},
}
# SciPy finds the rest for these by quadrature, which is slow.
_DENSITY_ONLY = ("genhyperbolic", "geninvgauss")


def _distribution_samples(name, shapes, density):
    shapes = [np.float64(shape) if type(shape) is float else shape for shape in shapes]
    at = each(np.array([-1, 0, 0.3, 1, 1.5, 2, 7]), *shapes).varying(0).without("single")
    found = {f"{name}.{density}": at, f"{name}.log{density}": at}
    if name not in _DENSITY_ONLY:
        found |= {f"{name}.{method}": at for method in ("cdf", "sf", "logcdf", "logsf")}
        found[f"{name}.ppf {name}.isf"] = each(_X, *shapes).varying(0).without("single")
    return found


DISTRIBUTIONS = {
    "gamma.pdf gamma.logpdf gamma.cdf gamma.logsf gamma.ppf": each(
        _X, B, loc=A / 9, scale=B
    ).varying(1, 2, 3),
    "nbinom.pmf nbinom.cdf": each(ORDERS[..., None], B, A),
    "gamma.mean gamma.var gamma.std gamma.median gamma.entropy gamma.support": call(B, A, B),
    "gamma.stats": call(B, A, B, moments="mvsk"),
    "gamma.moment": call(3, B, A, B).loosely(),
    "binom.pmf": each(ORDERS, 10**12, A * 1e-12).alone(),
    "nbinom.pmf": each(ORDERS, B * 1e9, 1 - A * 1e-9).alone(),
    "ncx2.pdf": each(np.array([11900.0]), 6700, 5300).alone(),
    "norminvgauss.sf": each(_X, [1, 1, 1], 0).alone(),
    "truncnorm.cdf truncnorm.sf": each(_X + 3, 3, 4),
    "loglaplace.moment": call(2, _X + 1).alone(),
    "nbinom.stats": call(B, A, moments="mvsk"),
    "bernoulli.stats genextreme.stats loggamma.stats": call(A / 9, moments="mvsk").alone(),
    "genextreme.moment genpareto.moment": call(5, A / 9).alone(),
    "truncpareto.moment": call(5, B, 2 * B).alone(),
    "norm.nnlf": call((A, B), V),
    "gamma.freeze gamma.__call__": call(B, at=P, via=using(lambda frozen, at: frozen.pdf(at))),
}
for _family, _density in [(CONTINUOUS, "pdf"), (DISCRETE, "pmf")]:
    for _name, _shapes in _family.items():
        for _names, _sample in _distribution_samples(_name, _shapes, _density).items():
            DISTRIBUTIONS[_names] = [_sample, *filter(None, [DISTRIBUTIONS.get(_names)])]


def _cubic(x, a):
    return x**3 + x - a


def _root_of(result, _):
    found = result[0] if isinstance(result, tuple) else result
    return found.root if hasattr(found, "root") else found.x if hasattr(found, "x") else found


def _solving(*args, **kwargs):
    return call(*args, args=(B,), via=using(_root_of), **kwargs).without(_WILD)


_STOPPING = {name: [1e-3] for name in ("xtol", "rtol", "tol")} | {"maxiter": [99]}
_SLOPES = {"fprime": [lambda x, a: 3 * x * x + 1], "fprime2": [lambda x, a: 6 * x], "x1": [2.0]}


def _bowl(x):
    return np.sum(np.cosh(x - 0.3))


def _misfit(x):
    return x - 0.3


def _optimising(*args, **kwargs):
    """An optimiser is SciPy's own, so its keywords need no trial."""
    return call(*args, via=using(_root_of), **kwargs).trying_no_keywords()


OPTIMIZE = {
    "minimize fmin fmin_bfgs fmin_cg fmin_powell fmin_slsqp": _optimising(_bowl, [1.0]),
    "fmin_l_bfgs_b fmin_tnc": _optimising(_bowl, [1.0], approx_grad=True),
    "minimize_scalar brent golden": _optimising(_bowl),
    "fminbound": _optimising(_bowl, 0, 1),
    "least_squares leastsq broyden1 broyden2 anderson newton_krylov": _optimising(_misfit, [1.0]),
    "curve_fit": _optimising(lambda x, a: a * x, [1, 2], [2, 5]),
    "fmin_ncg": _optimising(_bowl, [1.0], lambda x: np.sinh(x - 0.3)),
    "nnls": _once(M, np.ones(4)),
    "lsq_linear": _once(M, np.ones(4), use=lambda found: found.x),
    "LinearConstraint": _once(M, A, B, use=lambda found: found.A * found.ub[0]),
    "brute shgo": _optimising(_bowl, [(0, 1)]),
    "basinhopping": _optimising(_bowl, [1.0], 1, seed=0),
    "dual_annealing differential_evolution": _optimising(_bowl, [(0, 1)], maxiter=1, seed=0),
    "brentq brenth bisect ridder toms748": _solving(_cubic, -9, 9).trying(**_STOPPING, k=[2]),
    "newton": _solving(_cubic, 1.0).trying(**_STOPPING, **_SLOPES),
    "root_scalar": _solving(_cubic, x0=1.0).trying(
        **_STOPPING, **_SLOPES, method=["secant"], bracket=[(0, 2)], options=[{}]
    ),
    "fsolve": _solving(_cubic, [1.0]).trying(
        **_STOPPING,
        **_SLOPES,
        full_output=[1],
        col_deriv=[1],
        maxfev=[99],
        band=[(0, 0)],
        epsfcn=[1e-9],
        factor=[9],
        diag=[[2.0]],
    ),
    "root": _solving(_cubic, [1.0]).trying(
        **_STOPPING, method=["lm"], jac=_SLOPES["fprime"], callback=[], options=[{"xtol": 1e-3}]
    ),
    "fixed_point": _solving(lambda x, a: np.cos(x) / a, 1.0)
    .trying(**_STOPPING, method=["iteration"])
    .alone(),
}


def _real(sample):
    return sample.without("complex")


def _changed(table, change):
    return {
        names: [*map(change, calls if type(calls) is list else [calls])]
        for names, calls in table.items()
    }


SAMPLES = {
    "scipy.fft": FFT,
    "scipy.fftpack": FFTPACK,
    "scipy.integrate": INTEGRATE,
    "scipy.interpolate": _changed(INTERPOLATE, Call.loosely),
    "scipy.linalg": LINALG,
    "scipy.ndimage": NDIMAGE,
    "scipy.optimize": OPTIMIZE,
    "scipy.optimize.elementwise": {
        "find_root": _once(_cubic, (-9, 9), args=(B,), use=lambda found: found.x),
        "find_minimum": _once(
            lambda x, a: (x - a) ** 2, (-9, 0, 9), args=(A,), use=lambda found: found.x
        ),
        "bracket_root bracket_minimum": _once(
            lambda x, a: x * x - a, 0.1, args=(B,), use=lambda found: found.bracket
        ),
    },
    "scipy.signal": SIGNAL,
    "scipy.sparse": SPARSE,
    "scipy.sparse.linalg": SPARSE_LINALG,
    "scipy.spatial": {"distance_matrix": call(M, S).trying(p=[1, np.inf], threshold=[2])},
    "scipy.spatial.distance": DISTANCE,
    "scipy.spatial.transform": ROTATION,
    "scipy.special": _changed(SPECIAL, lambda sample: sample.trying(dtype=[np.float32])),
    "scipy.stats": _changed(STATISTICS | MULTIVARIATE | DISTRIBUTIONS | FROZEN, _real),
}
