"""The assignment problem, whose answer is only indices."""

from typing import Any

from scipy import optimize

from dispatchad.overloads.numpy.choices import computed_choice
from dispatchad.overloads.numpy.creation import asarray
from dispatchad.tracking import overload


@overload(optimize.linear_sum_assignment)
def linear_sum_assignment(cost_matrix: Any, maximize: bool = False) -> tuple[Any, ...]:
    costs = asarray(cost_matrix)
    shape = (2, min(costs.shape, default=0))
    return tuple(computed_choice(optimize.linear_sum_assignment, shape, costs, maximize))
