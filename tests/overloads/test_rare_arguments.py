"""Arguments that a quick reading of a function's signature gets wrong, against the plain call."""

import decimal
import fractions
import json
import math

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
from checks import assert_close, check, finite_differences
from scipy import integrate, interpolate, ndimage, special, stats
from scipy.spatial import distance
from scipy.spatial.transform import Rotation

import dispatchad as ad

X = np.array([0.7, -1.3, 2.1, 0.4, 1.6, -0.9])
IMAGE = np.arange(12).reshape(3, 4) ** 2 % 7


@pytest.mark.parametrize("order", [1.0, 2.0, 3.0])
@pytest.mark.parametrize("norm", [np.linalg.norm, np.linalg.vector_norm, scipy.linalg.norm])
def test_a_norm_has_a_slope_in_its_order(norm, order):
    check(lambda p: norm(p[1:], ord=p[0]), [order, 0.7, -1.3, 2.1], backends=())


def frame(x):
    return pd.DataFrame(x[:4].reshape(2, 2))


CASES = {
    "axes=0": lambda x: ndimage.gaussian_filter(x.reshape(2, 3), 0.8, axes=0),
    "a sigma for each of the axes": lambda x: ndimage.gaussian_filter(
        x.reshape(2, 3), (0.5, 1.5), axes=(1, 0)
    ),
    "a mode for each axis": lambda x: ndimage.uniform_filter(
        x.reshape(2, 3), (2, 3), mode=("wrap", "nearest")
    ),
    "select=2": lambda x: scipy.linalg.eigvalsh_tridiagonal(x[:3], x[3:5], 2, (0, 1)),
    "select='V'": lambda x: scipy.linalg.eigvalsh_tridiagonal(x[:3], x[3:5], "V", (0, 9)),
    "linear spline with knots": lambda x: interpolate.make_interp_spline(
        [0, 1, 2, 3], x[:4], 1, t=[0, 0, 0.8, 2.3, 3, 3]
    )([0.5, 1.5, 2.5]),
    "complex distance": lambda x: np.real(distance.euclidean(x[:3] + 1j * x[3:], [1, 2j, 3])),
    "a Series as a condition": lambda x: frame(x).where(pd.Series([True, False]), 0.0).to_numpy(),
    "a Series as a mask": lambda x: frame(x).mask(pd.Series([True, False]), -frame(x)).to_numpy(),
    "a Series as a filler": lambda x: frame(x).shift().fillna(pd.Series([1.0, 5.0])).to_numpy(),
    "axis='rows'": lambda x: frame(x).mul(pd.Series([1.0, 5.0]), axis="rows").to_numpy(),
    "crossed limits": lambda x: pd.Series(x).clip(1, 0).to_numpy(),
    "np.clip of a Series": lambda x: np.clip(pd.Series(x), np.nan, 1).to_numpy(),
    "no freedom left": lambda x: x[0] * np.isnan(pd.Series(x).var(ddof=6)),
    "first power": lambda x: (Rotation.from_rotvec(2 * x[:3]) ** 1).as_quat(),
    "inverse power": lambda x: (Rotation.from_rotvec(2 * x[:3]) ** -1).as_quat(),
    "remainder by infinity": lambda x: math.remainder(x[0], math.inf),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_derivatives(name):
    check(CASES[name], X, recordings=None, backends=())


def value_of(f, x):
    return ad.jvp(f, x, np.ones_like(x))[0]


@pytest.mark.parametrize("x", [1e17, 7.5, -4.5, 10.5])
def test_remainder_is_exact(x):
    assert value_of(lambda x: math.remainder(x[0], 3), np.array([x])) == math.remainder(x, 3)


def test_interp_keeps_nan_beside_a_level_segment():
    def f(heights):
        return np.interp([np.nan, 0.5], [0, 1, 2], heights)

    heights = np.array([1.0, 2.0, 2.0])
    assert_close(value_of(f, heights), [np.nan, 1.5])


def test_a_filtered_image_keeps_its_dtype():
    def f(weights):
        return ndimage.correlate1d(IMAGE.astype(np.float32), weights)

    assert value_of(f, X[:3]).dtype == f(X[:3]).dtype


def test_an_image_of_integers_is_refused():
    with pytest.raises(ad.NoRuleError, match="astype"):
        ad.gradient(lambda w: ndimage.convolve(IMAGE, w.reshape(2, 3)).sum(), X)


@pytest.mark.parametrize(
    "use",
    [
        lambda x, masked: np.average(x, weights=masked),
        lambda x, masked: np.trapezoid(x, masked),
        lambda x, masked: np.clip(x, masked, 9).sum(),
        lambda x, masked: np.polyval(x, masked).sum(),
        lambda x, masked: stats.ttest_ind(x, masked).statistic,
        lambda x, masked: stats.linregress(masked, x).slope,
        lambda x, masked: stats.gmean(abs(x), weights=masked),
        lambda x, masked: special.logsumexp(x, b=masked),
        lambda x, masked: integrate.trapezoid(x, masked),
    ],
)
def test_a_mask_is_never_dropped(use):
    masked = np.ma.masked_less(np.arange(1.0, 7), 3)
    try:
        value, gradient = ad.value_and_gradient(lambda x: use(x, masked), X)
    except (ad.NoRuleError, ad.UntrackedError) as error:
        assert "MaskedArray" in str(error) or "finite_difference" in str(error)
    else:
        assert_close(value, use(X, masked))
        assert_close(gradient, finite_differences(lambda x: use(x, masked), X)[0], 1e-6)


@pytest.mark.parametrize("dtype", [np.float16, np.longdouble])
@pytest.mark.parametrize(
    "call",
    [
        lambda a: np.linalg.solve(a, np.ones(2)),
        lambda a: np.linalg.solve(np.eye(2), a),
        lambda a: np.linalg.lstsq(np.eye(2), a)[0],
        np.linalg.inv,
        np.linalg.det,
        np.linalg.pinv,
        np.linalg.eigvalsh,
        np.linalg.svdvals,
    ],
)
def test_numpy_linalg_takes_only_lapack_s_dtypes(call, dtype):
    def f(x):
        return np.sum(call(x[:4].reshape(2, 2).astype(dtype)).astype(float))

    for run in (f, lambda x: ad.gradient(f, x)):
        with pytest.raises(TypeError, match="unsupported in linalg"):
            run(X)


def test_half_precision_where_it_is_allowed():
    def f(x):
        a = x[:4].reshape(2, 2).astype(np.float16)
        return scipy.linalg.lu_factor(a)[0] + np.linalg.matrix_power(a, 2)

    assert value_of(f, X).dtype == f(X).dtype
    assert_close(value_of(f, X), f(X), 1e-3)


CONVERSIONS = {
    "json.dumps": lambda v: len(json.dumps({"loss": v})),
    "Decimal": lambda v: float(decimal.Decimal(v)),
    "Fraction": lambda v: float(fractions.Fraction(v)),
}


@pytest.mark.parametrize("name", CONVERSIONS)
def test_a_conversion_names_itself_and_the_way_out(name):
    convert = CONVERSIONS[name]
    with pytest.raises(ad.UntrackedError, match=rf"{name}.*ad\.value"):
        ad.gradient(lambda x: x[1] * convert(x[0]), X)
    tape = ad.GradientTape(lambda x: x[1] * convert(ad.value(x[0])), X)
    assert ad.gradient(tape, X / 3)[1] == convert(X[0] / 3)
