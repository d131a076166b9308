"""scipy.special. The tester of primitives covers each rule at ordinary points."""

import numpy as np
import pytest
from checks import assert_close, check
from scipy import special as sp

import dispatchad as ad

X = np.array([0.3, 0.7, 1.4])
N = np.arange(4)[:, None]


def parts(z):
    return np.real(z) + 0.7 * np.imag(z)


CASES = {
    "list": lambda x: sp.gammaln([x[0], 2.0, x[2]]),
    "polygamma": lambda x: sp.polygamma(N, x + 1),
    "multigammaln": lambda x: sp.multigammaln(x + 2, 3),
    "zeta": lambda x: sp.zeta(x + 2) + sp.zeta(x + 2, x[1]) + sp.zeta(x[0] - 1),
    "counting": lambda x: sp.factorial(x) + sp.comb(x + 3, x[0]) + sp.perm(x + 3, 2),
    "repetition": lambda x: sp.comb(x + 1, N, repetition=True),
    "rgamma at its zeros": lambda x: sp.rgamma(x - X - np.arange(3)),
    "huber": lambda x: sp.huber(x[1], 3 * x - 1.2) + sp.pseudo_huber(x[1], x),
    "boxcox at power 0": lambda x: sp.boxcox(x, x[0] - 0.3) + sp.inv_boxcox1p(x, x[0] - 0.3),
    "exprel at 0": lambda x: sp.exprel(x - X),
    "voigt": lambda x: sp.voigt_profile(20 * x - 6, x[0], x[1]) + sp.voigt_profile(x, 0, x[1]),
    "complex": lambda x: parts(sp.wofz(x + 1j * x[0]) + sp.erf(x * 1j + 1) + sp.jv(1, x + 1j)),
    "lambertw": lambda x: sp.lambertw(x).real + sp.lambertw(-x / 6, -1).real,
    "bessel at 0": lambda x: sp.j1(x - X) + sp.i1(x - X) + sp.spherical_jn(N, x - X),
    "bessel derivatives": lambda x: (
        sp.jvp(1, x, 2) + sp.kvp(1, x + 1) + sp.spherical_in(2, x, True)
    ),
    "integer orders": lambda x: sp.kn(2, x + 1) + sp.yn(1, x + 1) + sp.jn(2, x) + sp.jve(1, x),
    "orders": lambda x: sp.kve(5 * x - 2, [[0.9], [400]]) ** 0.1 + sp.ive(3 * x, [[0.1], [900]]),
    "several outputs": lambda x: sum(sp.airy(x) + sp.sici(x) + sp.fresnel(x) + sp.shichi(x)),
    "elliptic": lambda x: sum(sp.ellipj(4 * x, x[1])) + sp.ellipk(x[0] - 0.3) + sp.agm(x, 2),
    "many turns": lambda x: sp.ellipkinc(5 * x, x[0]) + sp.ellipeinc(-5 * x, -x[1]),
    "polynomials": lambda x: sp.eval_legendre(N, x) + sp.eval_hermite(N, x) + sp.eval_chebyc(N, x),
    "associated": lambda x: sp.lpmv(N - 1, 2, x / 2) + sp.lpmv(N, 1, x / 2),
    "harmonics": lambda x: parts(sp.sph_harm_y(2, 2 * N - 3, 3 * x, x[0])),
    "degrees": lambda x: sp.sindg(x) + sp.cosm1(x) + sp.exp10(x) + sp.powm1(x, x[0]),
    "chi-squared": lambda x: sp.chdtr(x, x[0]) + sp.chdtri(3 * x, x[0]) + sp.gdtrc(x, 2, x[1]),
    "counts": lambda x: sp.pdtr(N, x) + sp.bdtr(N, 3, x / 2) + sp.nbdtrc(N, 3, x / 2),
    "fisher": lambda x: sp.fdtr(x, 3, x[0]) + sp.fdtrc(2, x, 1) + sp.fdtri(4, x + 2, x[0]),
    "student": lambda x: sp.stdtr(5 * x, [[-9], [0], [0.1], [4]] + x - X),
    "logsumexp": lambda x: sp.logsumexp(x * N, axis=1) + sp.logsumexp(x[0]),
    "keepdims": lambda x: sp.logsumexp(x * N, (0, 1), keepdims=True),
    "weights": lambda x: sp.logsumexp(x, b=x[::-1] - 0.3),
    "sign": lambda x: np.prod(sp.logsumexp(x, b=[1, 1, -2], return_sign=True)),
    "impossible": lambda x: sp.logsumexp([x[0], -np.inf, 900 * x[1]]) / 900,
    "softmax": lambda x: sp.softmax(x * N, axis=0) + sp.log_softmax(x + 900),
}


@pytest.mark.parametrize("name", CASES)
def test_derivatives(name):
    check(CASES[name], X, backends=())


@pytest.mark.parametrize(
    ("f", "x", "slope"),
    [
        (sp.log_ndtr, -1e8, 1e8),
        (sp.log_ndtr, 30.0, np.exp(-450) / np.sqrt(2 * np.pi)),
        (sp.erfcx, 1e8, -1e-16 / np.sqrt(np.pi)),
        (sp.dawsn, 1e7, -0.5e-14),
        (sp.expit, 50.0, np.exp(-50)),
        (sp.log_expit, -900.0, 1.0),
        (sp.ndtri_exp, -5e15, 1e-8),
        (lambda y: sp.xlogy(0, y), 0.0, 0.0),
        (lambda a: sp.gammainc(a, np.inf) + sp.gammainc(a, 0), 2.0, 0.0),
    ],
)
def test_tails(f, x, slope):
    assert ad.jvp(f, x, 1.0)[1] == pytest.approx(slope, rel=1e-10, abs=0)


def test_curvature_of_log_ndtr_far_out():
    assert_close(ad.hessian(lambda x: sp.log_ndtr(x[0]), np.array([-1e6])), [[-1.0]])


@pytest.mark.parametrize("a", [1e-3, 0.2, 1.0, 7.0, 3e3])
@pytest.mark.parametrize("p", [1e-40, 0.01, 0.5])
def test_shape_parameters_keep_relative_accuracy(a, p):
    tails = [
        (sp.gammainc, (sp.gammaincinv(a, p),)),
        (sp.gammaincc, (sp.gammainccinv(a, p),)),
        (sp.betainc, (40.0, sp.betaincinv(a, 40.0, p))),
        (sp.betaincc, (40.0, sp.betainccinv(a, 40.0, p))),
    ]
    for function, rest in tails:
        if rest[-1] > 1e-300:
            step = 1e-5 * min(a, np.sqrt(a))
            expected = np.log(function(a + step, *rest) / function(a - step, *rest)) / (2 * step)
            found = ad.jvp(lambda a: np.log(function(a, *rest)), a, 1.0)[1]  # noqa: B023
            assert found == pytest.approx(expected, rel=1e-7)


def test_a_missing_slope_is_refused_only_where_it_is_needed():
    with pytest.raises(ad.NoRuleError, match="jv, in its order"):
        ad.gradient(lambda x: sp.jv(x[0], 1.0), X)
    check(lambda x: sp.jv(np.floor(x[2]), x), X, backends=())


def test_single_precision_stays_single():
    value, slope = ad.jvp(lambda x: sp.erfcx(x) + sp.gammainc(x, x), *[X.astype("f4")] * 2)
    assert value.dtype == slope.dtype == np.float32
