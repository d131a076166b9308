"""The distribution functions of the noncentral chi-squared and skew-normal distributions."""

import importlib
import math

from dispatchad.ir import Value
from dispatchad.primitives.arithmetic import POSITIVE, divide, log, where
from dispatchad.primitives.special.base import Missing, computed, special
from dispatchad.primitives.special.basic import gammaln, ndtr, normal_density, xlogy
from dispatchad.primitives.special.bessel import ive
from dispatchad.primitives.ufuncs import exp, less, log1p, sqrt


def noncentral_log_density(x: Value, df: Value, nc: Value) -> Value:
    """By a few terms of the series where x·nc is tiny, as the Bessel form is singular at zero."""
    half, u = df / 2, x * nc / 4
    series = log1p(u / half * (1 + u / (2 * (half + 1)) * (1 + u / (3 * (half + 2)))))
    near = xlogy(half - 1, x / 2) - (x + nc) / 2 - gammaln(half) + series
    power = (half - 1) / 2 * log(divide(x, nc))
    far = power - (sqrt(x) - sqrt(nc)) ** 2 / 2 + log(ive(half - 1, 2 * sqrt(u)))
    return where(less(u, 1e-5), near, far) - math.log(2)


chndtr = special(
    "chndtr",
    lambda y, x, df, nc: exp(noncentral_log_density(x, df, nc)),
    Missing("degrees of freedom"),
    lambda y, x, df, nc: -exp(noncentral_log_density(x, df + 2, nc)),
    domain=POSITIVE,
)

# Owen's T gives it too, but by a difference that cancels in the thin tail.
skew_ndtr = computed(
    "skew_ndtr",
    lambda x, a: importlib.import_module("scipy.stats").skewnorm.cdf(x, a),
    lambda y, x, a: 2 * normal_density(x) * ndtr(a * x),
    lambda y, x, a: -exp(-0.5 * x * x * (1 + a * a)) / (math.pi * (1 + a * a)),
)
