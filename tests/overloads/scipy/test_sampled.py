"""Filters, interpolators, distances, rotations and integrals of samples."""

import numpy as np
import pytest
from checks import check
from scipy import integrate, interpolate, ndimage, signal
from scipy.spatial import distance
from scipy.spatial.transform import Rotation

import dispatchad as ad

X = np.array([0.3, -0.5, 0.9, 0.2, 0.75, -0.1])
KNOTS = np.array([0.0, 1, 2.5, 3, 4.2, 5])
POINTS = np.array([[0.4, 1.7], [3.3, 4.9]])
WAVE = np.sin(np.arange(24.0) ** 1.3)
IMAGE = WAVE.reshape(4, 6)
SOS = signal.butter(3, 0.3, output="sos")
TURN = Rotation.from_rotvec([0.3, -1, 2])
BUILT = [
    interpolate.CubicSpline(KNOTS, IMAGE, axis=1),
    interpolate.Akima1DInterpolator(KNOTS, X),
    interpolate.make_interp_spline(KNOTS, X, 2),
    interpolate.interp1d(KNOTS, IMAGE),
    interpolate.UnivariateSpline(KNOTS * 0.9, X, s=0.1, ext="const"),
    interpolate.interp1d(KNOTS, X, "cubic"),
    interpolate.RegularGridInterpolator((KNOTS, KNOTS), np.outer(X, X)),
]


def joined(parts):
    return np.concatenate([np.ravel(part) for part in parts])


CASES = {
    "lfilter": lambda x: signal.lfilter(x[:3], [2, x[3]], IMAGE * x, axis=0),
    "lfilter_state": lambda x: joined(signal.lfilter(x[:2], [2, x[3], x[4]], x, zi=x[4:])),
    "sosfilt": lambda x: signal.sosfilt(SOS, x),
    "filtfilt": lambda x: signal.filtfilt(x[:2], [1, x[3]], WAVE * x[5]),
    "sosfiltfilt": lambda x: signal.sosfiltfilt(SOS, (IMAGE * x).ravel(), padtype="even"),
    "freqz": lambda x: abs(signal.freqz(x[:3], [1, x[3]], 5)[1]),
    "freqz_at": lambda x: signal.freqz(x[:3], worN=x[3:], fs=4)[1].imag,
    "trapezoid": lambda x: integrate.trapezoid(IMAGE * x, KNOTS + x / 9),
    "cumulative": lambda x: integrate.cumulative_trapezoid(IMAGE * x, dx=x[0], axis=0, initial=0),
    "simpson_even": lambda x: integrate.simpson(x, x=KNOTS + x / 9),
    "simpson_odd": lambda x: integrate.simpson(x[1:], dx=x[0]),
    "squareform": lambda x: distance.squareform(distance.squareform(x) ** 2),
    "own_metric": lambda x: distance.pdist(x.reshape(3, 2), lambda u, v: float(u @ v)),
    "euclidean": lambda x: distance.euclidean(x[:3], x[3:], w=[1, 2, 3]),
    "rotvec": lambda x: Rotation.from_rotvec(x.reshape(2, 3)).apply(x[:3], inverse=True),
    "composed": lambda x: (TURN * Rotation.from_quat(x[:4]).inv() * TURN).as_rotvec(),
    "applied": lambda x: TURN.apply(x.reshape(2, 3)),
    "mrp": lambda x: (Rotation.from_mrp(x[:3]) ** x[3]).as_mrp(),
    "from_matrix": lambda x: Rotation.from_matrix(
        Rotation.from_rotvec(3 * x[:3]).as_matrix()
    ).as_quat(),
    "spline_calculus": lambda x: interpolate.CubicSpline(KNOTS, x).derivative().integrate(x[0], 4),
    "antiderivative": lambda x: interpolate.CubicSpline(KNOTS, x).antiderivative(2)(POINTS),
    "parabola": lambda x: interpolate.CubicSpline(KNOTS[:3], x[:3])(x[3]),
    "periodic": lambda x: interpolate.CubicSpline(KNOTS, [*x[:5], x[0]], bc_type="periodic")(9 * x),
    "ends": lambda x: interpolate.CubicSpline(KNOTS, x, 0, ((1, x[0]), (2, x[1])))(POINTS, 2),
    "pchip": lambda x: interpolate.PchipInterpolator(KNOTS + x / 9, x + KNOTS)(POINTS),
    "bspline": lambda x: interpolate.make_interp_spline(KNOTS, x, 4).derivative()(POINTS, 1),
    "akima": lambda x: interpolate.Akima1DInterpolator(KNOTS, x)(POINTS),
    "makima": lambda x: interpolate.Akima1DInterpolator(KNOTS, x, method="makima")(POINTS),
    "grid": lambda x: interpolate.interpn((KNOTS[:4], KNOTS), IMAGE * x, (x[0], x + 1.13)),
    "gaussian": lambda x: ndimage.gaussian_filter(IMAGE * x, (1, 0.7), order=(0, 1)),
    "uniform": lambda x: ndimage.uniform_filter(IMAGE * x, 2, mode="wrap"),
    "laplace": lambda x: ndimage.laplace(IMAGE * x, mode="nearest"),
    "convolve1d": lambda x: ndimage.convolve1d(IMAGE, x[:4], 1, mode="mirror", origin=1),
    "correlate": lambda x: ndimage.correlate(IMAGE, x.reshape(2, 3), mode="constant", cval=x[0]),
}


@pytest.mark.parametrize("name", CASES)
def test_derivatives(name):
    if name == "mrp":
        pytest.importorskip("scipy", "1.17")  # before that, `**` rounds its exponent to float32
    check(CASES[name], X)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize(
    "name", ["convolve", "correlate", "fftconvolve", "convolve2d", "correlate2d"]
)
def test_convolutions(name, mode):
    def f(x):
        function = getattr(signal, name)
        image, kernel = IMAGE * x, x.reshape(2, 3)
        return joined([function(image, kernel, mode), function(kernel, image, mode)])

    check(f, X, order=1)


@pytest.mark.parametrize(
    "metric",
    [
        "euclidean",
        "sqeuclidean",
        "cityblock",
        "chebyshev",
        "minkowski",
        "cosine",
        "correlation",
        "seuclidean",
        "mahalanobis",
        "braycurtis",
        "canberra",
    ],
)
def test_metrics(metric):
    def f(x):
        points = (IMAGE * x + 0.1).reshape(8, 3)
        return joined(
            [distance.pdist(points, metric), distance.cdist(points, IMAGE[:, :3], metric)]
        )

    check(f, X, order=1)


def test_squared_distances_are_smooth_on_the_diagonal():
    check(lambda x: np.exp(-(distance.cdist(x[:, None], x[:, None]) ** 2)), X)


@pytest.mark.parametrize("seq", ["xyz", "ZYX", "zxz", "XZX", "yxz"])
def test_euler_angles(seq):
    check(lambda x: (Rotation.from_euler(seq, x) * TURN).as_euler(seq, degrees=True), X[:3])


def test_zero_rotation():
    def f(x):
        turn = Rotation.from_rotvec(x)
        return joined([turn.apply(X[:3]), turn.as_rotvec(), turn.magnitude() ** 2])

    check(f, np.zeros(3), X[:3])


@pytest.mark.parametrize("bc_type", ["not-a-knot", "natural", "clamped"])
def test_cubic_spline(bc_type):
    check(lambda x: interpolate.CubicSpline(KNOTS + x / 9, IMAGE * x, 1, bc_type)(POINTS + x[0]), X)


@pytest.mark.parametrize("kind", ["linear", "nearest", "previous", "next", "quadratic", "cubic"])
def test_interp1d(kind):
    def f(x):
        options = {"bounds_error": False, "fill_value": (x[0], 2)}
        return interpolate.interp1d(KNOTS[::-1] + x / 9, x, kind, **options)(7 * x)

    check(f, X, order=1)


@pytest.mark.parametrize("built", BUILT)
def test_built_outside_and_replayed_in_other_intervals(built):
    check(lambda x: built(x), POINTS, POINTS[::-1])


def test_unsupported_method_is_named():
    with pytest.raises(ad.NoRuleError, match="roots"):
        ad.gradient(lambda x: interpolate.CubicSpline(KNOTS, x).roots()[0], X)
