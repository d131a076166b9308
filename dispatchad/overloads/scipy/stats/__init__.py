"""scipy.stats."""

from dispatchad.overloads.scipy import special
from dispatchad.overloads.scipy.stats import (
    descriptive,
    distributions,
    formulas,
    inference,
    multivariate,
    power_transforms,
)

__all__ = [
    "descriptive",
    "distributions",
    "formulas",
    "inference",
    "multivariate",
    "power_transforms",
    "special",
]
