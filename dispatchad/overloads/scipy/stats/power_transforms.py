"""The Box-Cox and Yeo-Johnson transforms, and their likelihoods."""

from typing import Any

import numpy as np
from scipy import special, stats

from dispatchad.overloads.numpy.fallback import overload_while_finite
from dispatchad.overloads.numpy.unmasked import inexact_array, unmasked_array
from dispatchad.overloads.scipy.stats.samples import Observations
from dispatchad.tracking import overload, plain


def _yeo_johnson(x: Any, power: Any) -> Any:
    with np.errstate(all="ignore"):
        return np.where(x >= 0, special.boxcox1p(x, power), -special.boxcox1p(-x, 2 - power))


def _given_power(name: str, transform: Any) -> Any:
    def function(x: Any, lmbda: Any = None, *args: Any, **kwargs: Any) -> Any:
        if lmbda is None:
            return getattr(stats, name)(
                plain(x, f"fitting the power of {name}"), None, *args, **kwargs
            )
        return transform(unmasked_array(x), lmbda)

    return function


overload(stats.boxcox)(_given_power("boxcox", special.boxcox))
overload(stats.yeojohnson)(_given_power("yeojohnson", _yeo_johnson))


@overload_while_finite(stats.boxcox_llf)
def boxcox_llf(
    lmb: Any, data: Any, *, axis: Any = 0, keepdims: bool = False, nan_policy: str = "propagate"
) -> Any:
    logs = Observations(np.log(unmasked_array(data)), axis, nan_policy)
    # About the geometric mean, so that large powers neither overflow nor cancel.
    centred = Observations(special.boxcox(np.exp(logs.values - logs.mean()), lmb), axis, nan_policy)
    return logs.finish(-logs.count * (logs.mean() + np.log(centred.moment(2)) / 2), keepdims)


@overload(stats.yeojohnson_llf)
def yeojohnson_llf(lmb: Any, data: Any) -> Any:
    x = inexact_array(data)
    stretch = np.sum(np.where(x >= 0, np.log1p(abs(x)), -np.log1p(abs(x))), 0)
    return (lmb - 1) * stretch - len(x) / 2 * np.log(np.var(_yeo_johnson(x, lmb), 0))
