"""Derivatives, replays and memory where an overload takes another way for unusual numbers."""

import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from checks import BACKENDS, assert_close, check, finite_differences
from scipy import integrate, interpolate, ndimage, signal, special, stats
from scipy.spatial import distance
from scipy.spatial.transform import Rotation

import dispatchad as ad

X = np.array([0.7, -1.3, 2.1, 0.4, 1.6, -0.9])
WAVE = np.sin(np.arange(12.0) ** 1.3)
LONG = np.linspace(0, 6, 250)
CROSS = np.array([[0, 1, 0], [2, 0, 3], [0, 4, 0]])


def parts(z):
    return np.real(z) + 0.7 * np.imag(z)


def beside(x, *values):
    return np.concatenate([x, x**2, values])


CASES = {
    "steps": lambda x: integrate.trapezoid(x.reshape(3, 2), dx=x[:2], axis=0),
    "repeated knot": lambda x: interpolate.interp1d([0, 1, 1, 2], x[:4])([0.5, 1, 1.5]),
    "infinite knot": lambda x: np.interp([-3, 0.5], [-np.inf, 0, 1], x[:3]),
    "median": lambda x: np.median(np.r_[x[:4], -np.inf, -np.inf]),
    "quantile": lambda x: np.quantile(np.r_[x, np.inf], [0.2, 0.8], method="higher"),
    "running sum": lambda x: ndimage.uniform_filter1d(beside(x, np.nan), 3)[:9],
    "footprint": lambda x: ndimage.correlate(np.r_[np.nan, x, 1, 2].reshape(3, 3), CROSS)[1, 1],
    "width and border": lambda x: ndimage.gaussian_filter(
        np.outer(x, x), x[0], (2, 1), mode="constant", cval=x[1]
    ),
    "into an array": lambda x: ndimage.sobel(np.outer(x, x**2)) + ndimage.gaussian_laplace(x, 1),
    "absent zeros": lambda x: (scipy.sparse.csr_array(np.diag(x[:2])) @ [x[2], np.inf])[0],
    "transform": lambda x: signal.fftconvolve(np.outer(x, x), x.reshape(2, 3), "same"),
    "toeplitz": lambda x: scipy.linalg.matmul_toeplitz((x[:2], x[2:]), np.outer(x[:4], x[4:])),
    "many knots": lambda x: (
        interpolate.CubicSpline(LONG, np.sin(x[0] * LONG))(x[2])
        + interpolate.make_interp_spline(LONG, np.cos(x[1] * LONG), 4)(x[3])
    ),
    "right angles": lambda x: special.sindg(90 * np.arange(6) + x - X),
    "not normalised": lambda x: Rotation(x[:4], normalize=False).as_rotvec(),
    "one row undefined": lambda x: stats.sem(np.stack([x, x * np.nan]), 1)[0],
    "zero weight": lambda x: distance.chebyshev(np.r_[x, np.inf], np.zeros(7), [1] * 6 + [0]),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", CASES)
def test_derivatives(name):
    check(CASES[name], X, order=1, backends=())


@pytest.mark.parametrize("f", [scipy.linalg.sqrtm, scipy.linalg.logm])
def test_a_negative_eigenvalue_stays_above_the_cut(f):
    matrix = -np.r_[X, WAVE[:3]].reshape(3, 3)
    check(lambda a: parts(f(a)), matrix, order=1, backends=(), recordings=None)


def test_a_gaussian_filter_keeps_nan_local_in_every_replay():
    def f(x):
        return ndimage.gaussian_filter(np.outer([1, 2], beside(x, np.nan)), (0, 1))[1, :3]

    check(f, X, -X, backends=BACKENDS)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: ndimage.gaussian_filter1d(x, 1),
        lambda x: ndimage.gaussian_filter(x, 2, order=1),
        lambda x: ndimage.uniform_filter1d(x, 5),
        lambda x: scipy.linalg.matmul_toeplitz(x, x),
        lambda x: interpolate.CubicSpline(np.arange(len(x)), x)(0.5),
        lambda x: interpolate.make_interp_spline(np.arange(len(x)), x)(0.5),
    ],
)
def test_memory_is_linear(f):
    def total(x):
        return np.sum(f(x) ** 2)

    ad.gradient(total, LONG)
    tracemalloc.start()
    try:
        ad.gradient(total, np.ones(4000))
        assert tracemalloc.get_traced_memory()[1] < 10e6  # a square matrix takes 128 MB
    finally:
        tracemalloc.stop()


def length_by_distance(x):
    return distance.euclidean(x, np.zeros(6))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("f", [scipy.linalg.norm, length_by_distance])
def test_a_length_stays_in_range(f, backend):
    tape = ad.compile(ad.GradientTape(lambda x: f(x), X), backend)
    for size in (1e200, 1e-200, 1e-160, 1):
        value, gradient = ad.value_and_gradient(tape, size * X)
        assert value == pytest.approx(size * np.linalg.norm(X), rel=1e-14, abs=0)
        assert_close(gradient, X / np.linalg.norm(X))


def test_the_square_of_a_length_is_smooth_at_zero():
    assert_close(ad.hessian(lambda x: scipy.linalg.norm(x) ** 2, np.zeros(2)), 2 * np.eye(2))


@pytest.mark.parametrize("metric", ["cosine", "correlation"])
def test_parallel_vectors_are_at_no_negative_distance_and_keep_their_curvature(metric):
    sizes = np.array([1.1, 3.3, 0.7, 9.1, 0.013])[:, None]
    assert ad.jvp(lambda x: distance.pdist(sizes * x, metric), WAVE, WAVE)[0].min() >= 0
    check(lambda x: getattr(distance, metric)(x, 3.3 * X), X, backends=())


def test_a_large_convolution_keeps_its_faint_entries():
    def f(image):
        return signal.convolve2d(image, np.ones((20, 20)))

    sparse, dense = np.zeros((60, 60)), np.ones((60, 60))
    sparse[5, 5], dense[:2, :2] = 1, 1e-30
    for image in (sparse, dense):
        np.testing.assert_allclose(ad.jvp(f, image, image)[0], f(image), 1e-9)


def farthest(x):
    return distance.chebyshev(x, np.zeros(6))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_replay_asks_the_library_where_the_formula_fails(backend):
    def f(x):
        return signal.lfilter([1, 2], [1, 0.5], x)

    tape = ad.compile(ad.JacobianTape(f, X), backend)
    for gap in (np.inf, -np.inf, np.nan):
        x = np.r_[X[:3], gap, X[4:]]
        result = ad.jacobian_(ad.JacobianResult(np.zeros(6), x), tape, x)
        assert_close(result.value, f(x))
        assert_close(result.jacobian[:3], finite_differences(f, X)[:3])
    assert tape.recordings == 2


def test_a_number_that_only_the_library_finds_has_no_slope_that_could_pass_for_true():
    x = np.r_[X[:5], np.nan]
    value, gradient = ad.value_and_gradient(farthest, x)
    assert_close(value, farthest(x))
    assert np.isnan(gradient).any()
    stored = pickle.loads(pickle.dumps(ad.GradientTape(farthest, x)))
    assert_close(ad.value_and_gradient(stored, 2 * x)[0], farthest(2 * x))
