"""Special points, errors, replays and dtypes of NumPy's functions."""

import numpy as np
import pytest
from checks import assert_close, check
from numpy.polynomial import Chebyshev, Polynomial, chebyshev, hermite, legendre, polynomial

import dispatchad as ad

V = np.array([0.62, -0.87, 0.13, 0.94])
T = np.array([-0.5, 0.25, 2.0])


def test_sinc_at_zero_to_second_order():
    x = np.array([0.0, 1e-9])
    assert_close(ad.gradient(lambda x: np.sinc(x).sum(), x), -(np.pi**2) / 3 * x, 1e-15)
    assert_close(ad.hessian(lambda x: np.sinc(x).sum(), x), -(np.pi**2) / 3 * np.eye(2))


def test_i0_at_zero_to_second_order():
    assert_close(ad.hessian(lambda x: np.i0(x[0]), np.zeros(1)), [[0.5]])


@pytest.mark.parametrize("std", [np.std, np.nanstd])
def test_squared_deviation_of_equal_values(std):
    assert_close(ad.hessian(lambda x: std(x) ** 2, np.ones(2)), [[0.5, -0.5], [-0.5, 0.5]])


def test_curvature_at_a_perfect_correlation():
    check(lambda x: np.corrcoef(x, T)[0, 1], T)


@pytest.mark.parametrize("x", [[0, 2, 3], [0, 0, 3]])
def test_products_with_zeros(x):
    check(lambda x: np.r_[np.prod(x), np.cumprod(x), np.vander(x).ravel(), np.poly(x)], x)


@pytest.mark.parametrize(
    "f",
    [
        lambda c: np.poly1d(c)(T),
        lambda c: (np.poly1d(c) * np.poly1d([1, 2]))(T),
        lambda c: np.polyval(np.polymul(c, c + 1), T),
        lambda c: polynomial.polyval(T, polynomial.polyadd(c, [1.0])),
        lambda c: (Polynomial(c) * Polynomial([1, 2]))(T),
    ],
)
def test_zero_coefficients_keep_their_derivatives(f):
    check(f, np.zeros(3))


def test_a_root_at_zero_keeps_its_derivative():
    check(lambda c: np.sort(np.roots([1, c[0], c[1]])), [2, 0])


@pytest.mark.parametrize(
    "f",
    [
        lambda c: chebyshev.chebval(T, chebyshev.chebder(c)),
        lambda c: chebyshev.chebmul(c, c),
        lambda c: chebyshev.chebvander(c, 3),
        lambda c: legendre.legval(c, legendre.legint(c)),
        lambda c: hermite.hermval(c, [1, 2, 3]),
        lambda c: polynomial.polyfromroots(c),
        lambda c: polynomial.polyfit(np.arange(4), c, 2),
        lambda c: polynomial.polyroots([c[1], c[0], 1]),
        lambda c: Polynomial(c).deriv()(T),
        lambda c: Polynomial([1, 2, 3])(c),
        lambda c: (Polynomial(c) ** 2 + c[0]).integ().coef,
        lambda c: Chebyshev(c, domain=[0, 3])(T),
        lambda c: Polynomial.fit(np.arange(4), c, 2).convert().coef,
    ],
)
def test_polynomial_package(f):
    check(f, V, order=1)


def test_interpolation_at_the_ends_and_across_a_step():
    def f(x):
        return np.interp(x, [0, 1, 1, 2], [0, 2, 5, 8])

    x = np.array([0, 0.5, 1, 2, np.inf])
    value, slopes = ad.jvp(f, x, np.ones(5))
    assert_close(value, f(x))
    assert_close(slopes, [2, 2, 3, 3, 0])


@pytest.mark.parametrize(
    "f", [np.nansum, np.nanmean, np.nanstd, np.nanmax, np.nanmedian, np.nanprod]
)
def test_a_tape_follows_missing_values(f):
    check(lambda x: f(np.where(x > 0, x, np.nan)), V, np.array([-0.3, 0.5, 0.2, -0.9]))


@pytest.mark.parametrize("f", [np.median, np.nanmedian, np.nanmax, np.nanmean, np.ptp])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_values_that_are_not_finite(f):
    offsets = np.array([[np.nan] * 4, [0, 0, np.nan, 0], [0, np.inf, 0, 0], [-np.inf, 0, 0, 0]])
    assert_close(ad.jvp(lambda x: f(x + offsets, 1), V, V)[0], f(V + offsets, 1))


def test_a_tape_records_again_for_another_number_of_unique_values():
    def f(x):
        return np.sum(np.unique(np.maximum(x, 0)) ** 2)

    check(f, V, [-0.5, -0.2, 0.3, 0.4], recordings=2)


def test_a_tape_records_again_for_a_range_of_another_length():
    check(lambda x: np.sum(np.arange(0, 1, x[0])), [0.3], [0.22], recordings=2)


def test_estimated_bins_follow_the_data():
    check(lambda x: np.histogram(x, "sturges", density=True)[0], V, order=1, recordings=None)


@pytest.mark.parametrize(
    ("f", "error"),
    [
        (lambda x: np.average(T, weights=x[:3] - x[:3].min() * (x[0] < 0)), ZeroDivisionError),
        (lambda x: np.quantile(T, x[0]), ValueError),
        (lambda x: np.asarray_chkfinite(np.where(x > 0, x, np.inf)[:1]).sum(), ValueError),
        (lambda x: np.nanargmax(np.where(x[:1] > 0, x[:1], np.nan)) * x[0], ValueError),
        (lambda x: np.take(x, np.where(x[0] > 0, 1, 9)), IndexError),
    ],
)
def test_a_replay_raises_where_numpy_does(f, error):
    tape = ad.GradientTape(f, V)
    with pytest.raises(error):
        f(-np.ones(4))
    with pytest.raises(error):
        ad.gradient(tape, -np.ones(4))


@pytest.mark.parametrize(
    "store",
    [
        lambda x, outside: np.copyto(outside, x),
        lambda x, outside: np.fill_diagonal(outside, x),
        lambda x, outside: np.put(outside, [0], x[0]),
        lambda x, outside: np.add.at(outside, 0, x),
        lambda x, outside: np.cumsum(x, out=outside[0]),
    ],
)
def test_an_array_from_outside_takes_a_derivative(store):
    outside = np.zeros((4, 4))
    check(lambda x: (outside.fill(0), store(x, outside), outside**2)[2], V, recordings=None)


def test_reading_bits_is_refused():
    with pytest.raises(ad.NoRuleError, match=r"ndarray\."):
        ad.gradient(lambda x: (x.view(np.int64), x[0])[1], V)


def test_views_of_a_new_array_take_derivatives():
    def f(x):
        y, z = np.zeros(6), np.zeros(3, complex)
        first, second = np.split(y, 2)
        part = z.imag
        part[1:] = 2.0
        np.flip(second)[:2] = x[:2]
        z.real[:2] += x[2:]
        part[0] = x[0]
        first += np.abs(z)
        return y

    check(f, V)


def test_data_can_change_without_a_new_recording():
    def f(x, data):
        table = np.vstack([np.sort(data), np.gradient(data), np.tile(np.median(data), 4)])
        return np.sum(table * np.interp(data, np.arange(4), x) ** 2)

    tape = ad.GradientTape(f, V, args=(V + 1,))
    assert_close(ad.gradient(tape, V, args=(2 - V,)), ad.gradient(f, V, args=(2 - V,)))
    assert tape.recordings == 1


def test_printing_shows_the_values():
    seen = []
    ad.gradient(lambda x: (seen.append(np.array2string(x, precision=1)), x[0])[1], V)
    assert seen == [np.array2string(V, precision=1)]


@pytest.mark.parametrize(
    "f",
    [
        np.median,
        np.sinc,
        np.nanmean,
        np.trapezoid,
        np.nan_to_num,
        np.i0,
        lambda x: np.pad(x, 1),
        lambda x: np.r_[0, x, 1.5],
        lambda x: np.linspace(x[0], 1, 3),
        lambda x: np.convolve(x, x),
    ],
)
def test_single_precision_stays_single(f):
    x = V.astype(np.float32)
    assert ad.jvp(lambda x: f(x), x, x)[0].dtype == f(x).dtype == np.float32
