"""What the statistics share: the keywords `axis`, `nan_policy` and `keepdims`."""

from typing import Any

import numpy as np

from dispatchad.overloads.numpy.reductions import squared_magnitude
from dispatchad.overloads.numpy.support import demand
from dispatchad.overloads.numpy.unmasked import inexact_array, unmasked_array


class Observations:
    """A sample along an axis. Each reduction keeps that axis, until `finish`."""

    def __init__(
        self, a: Any, axis: Any, nan_policy: str = "propagate", paired_with: Any = None
    ) -> None:
        if nan_policy not in ("propagate", "omit", "raise"):
            raise ValueError("nan_policy must be one of {'propagate', 'raise', 'omit'}")
        values = inexact_array(a)
        values = values if values.ndim else values[None]
        if paired_with is not None:
            paired_with = unmasked_array(paired_with)
            values = np.broadcast_to(values, np.broadcast_shapes(values.shape, paired_with.shape))
        self.values, self.axis = values, axis
        self.present: Any = True
        if nan_policy != "propagate":
            self.present = ~np.isnan(values if paired_with is None else values + paired_with)
        if nan_policy == "raise":
            demand(self.present, ValueError("The input contains nan values"))
        self.count = self.sum(np.ones(values.shape, values.dtype))

    def sum(self, x: Any) -> Any:
        x = x if self.present is True else np.where(self.present, x, 0)
        return np.sum(x, self.axis, keepdims=True)

    def mean(self, x: Any = None, weights: Any = None) -> Any:
        x = self.values if x is None else x
        if weights is None:
            return self.sum(x) / self.count
        weights = np.broadcast_to(unmasked_array(weights), x.shape)
        return self.sum(weights * x) / self.sum(weights)

    def moment(self, order: Any, centre: Any = None) -> Any:
        if order == 1 and centre is None:  # exactly, even beside an infinity
            return self.sum(np.where(np.isnan(self.values), self.values, 0))
        return self.mean((self.values - (self.mean() if centre is None else centre)) ** order)

    def variance(self, ddof: Any) -> Any:
        return self.sum(squared_magnitude(self.values - self.mean())) / (self.count - ddof).real

    def is_constant(self) -> Any:
        largest = np.max(self.values, self.axis, keepdims=True)
        return np.all(self.values == largest, self.axis, keepdims=True)

    def is_flat(self) -> Any:
        """Whether the spread is no more than rounding, which makes a standardised moment NaN."""
        return self.moment(2) <= (np.finfo(self.values.dtype).eps * self.mean()) ** 2

    def finish(self, result: Any, keepdims: bool = False) -> Any:
        return result if keepdims else np.squeeze(result, self.axis)[()]
