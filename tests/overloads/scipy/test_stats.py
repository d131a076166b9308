"""scipy.stats."""

import numpy as np
import pytest
from checks import assert_close, check
from scipy import special, stats

import dispatchad as ad

DATA = np.array([0.45, 0.8, 1.1])
COUNTS = np.array([0, 2, 5])
X = np.array([0.3, 0.7, 1.4])
TABLE = np.random.default_rng(0).uniform(0.5, 2, (6, 2))
POINTS = np.random.default_rng(1).normal(size=(4, 2))

CONTINUOUS = {
    "norm": [],
    "expon": [],
    "uniform": [],
    "cauchy": [],
    "logistic": [],
    "t": [4.5],
    "gamma": [2.5],
    "beta": [2.5, 1.5],
    "lognorm": [0.7],
    "weibull_min": [1.5],
    "invgauss": [0.8],
    "truncnorm": [-1.0, 2.0],
    "exponnorm": [1.5],
    # SciPy has a branch of its own for each of these values.
    "genextreme": [0.0],
    "genpareto": [0.0],
    "skewnorm": [0.0],
    "kappa4": [0.0, 0.1],
}
DISCRETE = {"poisson": [2.5], "nbinom": [3.5, 0.4], "geom": [0.3], "yulesimon": [2.5]}


@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous(name):
    dist = getattr(stats, name)

    def f(x):
        frozen, at = dist(*x[:-3], loc=x[-3], scale=x[-2]), DATA + x[-1]
        found = [frozen.pdf(at), dist.logpdf(at, *x[:-1]), frozen.cdf(at), frozen.logsf(at)]
        return np.concatenate([*found, frozen.ppf(at / 2)])

    check(f, [*CONTINUOUS[name], 0.2, 1.3, 0.0], backends=(), recordings=None)


@pytest.mark.parametrize("name", DISCRETE)
def test_discrete(name):
    dist = getattr(stats, name)

    def f(x):
        found = [dist.pmf(COUNTS, *x), dist(*x).logpmf(COUNTS + 1), dist.cdf(COUNTS, *x)]
        return np.concatenate([*found, [dist.mean(*x), dist.ppf(0.55, *x)]])

    check(f, DISCRETE[name], backends=())


def covariance(x):
    return np.array([[x[2], x[0]], [x[0], x[1]]])


class Ramp(stats.rv_continuous):
    def _pdf(self, x, k):
        assert np.all(x >= 0)
        return (k + 1) * x**k


RAMP = Ramp(a=0, b=1)
STANDARD = stats.multivariate_normal([0, 1], [[2, 0.5], [0.5, 1]])
ESTIMATE = stats.gaussian_kde(TABLE.T)

CASES = {
    "keywords": lambda x: stats.gamma.pdf(x=DATA, a=x[2], scale=x[1]),
    "broadcast": lambda x: stats.t.logpdf(DATA, x[:, None] + 1, x[0]),
    "outside": lambda x: stats.lognorm.pdf([-1, 0, 2], x[1]) + stats.beta.cdf([-1, 0.5, 2], *x[1:]),
    "moments": lambda x: np.array([*stats.gamma.stats(*x, moments="mvsk"), stats.beta.std(*x)]),
    "raw moments": lambda x: np.array([stats.gamma(*x).moment(n) for n in range(6)]) / 100,
    "entropy": lambda x: stats.gamma.entropy(x) + stats.norm(x[0], x[1]).entropy(),
    "interval": lambda x: np.array([*stats.norm.interval(*x), *stats.uniform.support(*x[1:])]),
    "nnlf": lambda x: stats.norm.nnlf(x[:2], DATA),
    "binomial": lambda x: stats.binom.pmf(COUNTS, 5, x[0]) + stats.binom.sf(COUNTS, 5, x[1]),
    "bernoulli": lambda x: stats.bernoulli.logpmf([0, 1, 1], x / 2),
    "summed": lambda x: stats.betabinom.cdf(COUNTS, 6, *x[1:]) + stats.skellam.pmf(-1, *x[1:]),
    "noncentral": lambda x: stats.ncx2.logpdf(DATA, 4 * x[1], x[2]) + stats.ncx2.sf(x, 3, x[0]),
    "subclass": lambda x: RAMP.logpdf([0.2, 0.9], x[1]) + RAMP.pdf([-1, 0.5], x[0]),
    "normal": lambda x: stats.multivariate_normal.logpdf(POINTS, x[:2], covariance(x)),
    "frozen normal": lambda x: stats.multivariate_normal(cov=x[:2], mean=[0, 1]).pdf(POINTS),
    "plain normal": lambda x: STANDARD.logpdf(x[:2]),
    "one dimension": lambda x: stats.multivariate_normal.pdf(DATA, x[0], x[1]),
    "normal entropy": lambda x: stats.multivariate_normal.entropy(cov=covariance(x)),
    "student": lambda x: stats.multivariate_t.logpdf(POINTS, x[:2], covariance(x), df=x[2]),
    "student entropy": lambda x: stats.multivariate_t(x[:2], covariance(x), x[2]).entropy(),
    "dirichlet": lambda x: stats.dirichlet.logpdf(special.softmax(x), x + 1),
    "frozen dirichlet": lambda x: stats.dirichlet(x).pdf([0.2, 0.3, 0.5]),
    "multinomial": lambda x: stats.multinomial.logpmf(COUNTS, 7, special.softmax(x)),
    "frozen multinomial": lambda x: stats.multinomial(7, special.softmax(x)).pmf(COUNTS),
    "wishart": lambda x: stats.wishart.logpdf(covariance(x), 3 + x[0], covariance(x) + np.eye(2)),
    "kde points": lambda x: ESTIMATE(x[:2]) + ESTIMATE.logpdf(x[1:]),
    "kde data": lambda x: stats.gaussian_kde(x, bw_method=x[0]).pdf(DATA),
}


@pytest.mark.parametrize("name", CASES)
def test_distributions(name):
    check(CASES[name], X, backends=())


def with_gap(a):
    return np.where(TABLE[0, 0] == TABLE, np.nan, a)


STATISTICS = {
    "shape": lambda a: stats.skew(a) + stats.kurtosis(a, bias=False) + stats.skew(a, None, False),
    "moment": lambda a: stats.moment(a, [1, 2, 3]) + stats.moment(a, 2, center=1, keepdims=True),
    "means": lambda a: stats.gmean(a, weights=a) + stats.hmean(a) + stats.pmean(a, 3, axis=None),
    "scores": lambda a: stats.zscore(a, ddof=1) + stats.zmap(a, a * a) + stats.gzscore(a),
    "spread": lambda a: stats.sem(a) + stats.variation(a, ddof=1) + stats.gstd(a),
    "robust": lambda a: stats.iqr(a, 0, scale="normal") + stats.trim_mean(a, 0.2),
    "deviation": lambda a: (
        stats.median_abs_deviation(a) + stats.median_abs_deviation(a, 0, np.mean)
    ),
    "omit": lambda a: stats.skew(with_gap(a), nan_policy="omit"),
    "describe": lambda a: np.vstack(stats.describe(a)[1:]),
    "ranks": lambda a: a * stats.rankdata(a, axis=0) * stats.spearmanr(*a.T).correlation,
    "entropy": lambda a: stats.entropy(a, base=2) + stats.entropy(*a.T),
    "pearsonr": lambda a: np.array(tuple(stats.pearsonr(*a.T))),
    "linregress": lambda a: np.array([*(fit := stats.linregress(*a.T)), fit.intercept_stderr]),
    "t tests": lambda a: np.array(
        [*stats.ttest_ind(*a.T), *stats.ttest_ind(*a.T, equal_var=False), *stats.ttest_rel(*a.T)]
    ),
    "chisquare": lambda a: np.array(tuple(stats.chisquare(a))),
    "boxcox": lambda a: stats.boxcox(a[:, 0], a[0, 1]) + stats.boxcox_llf(a[0, 1], a[:, 0]),
    "yeojohnson": lambda a: stats.yeojohnson_llf(a[0, 1], a[:, 0] - 1),
}


@pytest.mark.parametrize("name", STATISTICS)
def test_statistics(name):
    check(STATISTICS[name], TABLE, backends=())


def test_a_tape_holds_as_points_leave_the_support():
    check(lambda x: stats.lognorm.pdf(DATA, *x), [0.7, 0.2, 1.3], [0.7, 0.9, 1.3])


def test_a_replay_with_an_invalid_parameter_gives_nan():
    tape = ad.GradientTape(lambda x: stats.norm(*x).logpdf(DATA).sum(), np.ones(2))
    assert np.isnan(ad.gradient_(ad.GradientResult(np.ones(2)), tape, -np.ones(2)).value)


def test_a_replay_takes_the_branch_for_a_bad_covariance():
    def f(x):
        try:
            return stats.multivariate_normal.logpdf([1, 0], cov=covariance(x))
        except ValueError:
            return x[0]

    tape = ad.GradientTape(f, X)
    assert_close(ad.gradient(tape, np.array([5.0, 1, 1])), [1.0, 0, 0])


def test_masses_at_the_ends_of_the_parameter_range():
    assert_close(ad.jvp(lambda p: stats.binom.pmf([0, 1, 2], 4, p), 0.0, 1.0)[1], [-4.0, 4, 0])
    assert_close(ad.jvp(lambda mu: stats.poisson.pmf([0, 1, 2], mu), 0.0, 1.0)[1], [-1.0, 1, 0])


def test_an_implicit_quantile_is_exact_to_third_order_and_refuses_the_fourth():
    def differentiated(f, order):
        return differentiated(lambda q: ad.jvp(f, q, 1.0)[1], order - 1) if order else f

    def implicit(q):
        return stats.skewnorm.ppf(q, 0)

    assert_close(differentiated(implicit, 3)(0.3), differentiated(special.ndtri, 3)(0.3))
    with pytest.raises(ad.NoRuleError, match="order 3"):
        differentiated(implicit, 4)(0.3)


@pytest.mark.parametrize("f", [stats.genextreme.mean, lambda skew: stats.pearson3.pdf(0.5, skew)])
def test_a_branch_that_ignores_the_shape_parameter_is_refused(f):
    check(f, 0.2, backends=())
    with pytest.raises(ad.NoRuleError, match="at this value"):
        ad.jvp(f, 0.0, 1.0)


def test_a_tape_holds_for_new_data():
    def f(x, data):
        return np.sum(stats.t.logpdf(data, x[2]) + stats.gamma(x[0]).logpdf(data))

    tape = ad.GradientTape(f, X, args=(DATA,))
    assert_close(ad.gradient(tape, X, args=(2 * DATA,)), ad.gradient(f, X, args=(2 * DATA,)))
    assert tape.recordings == 1


def test_entropies_that_are_summed():
    def f(x):
        summed = stats.yulesimon.entropy(x[0]) + stats.betanbinom.entropy(5, x[0], x[1])
        return summed + stats.poisson.entropy(x[1])

    check(f, [9.3, 1.5], [6.0, 2.5], order=1, backends=(), recordings=None)
