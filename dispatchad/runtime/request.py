"""What an operator was asked for."""

import dataclasses
import functools
import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from dispatchad.errors import InputError
from dispatchad.ir import Value
from dispatchad.ir.resident import is_device_array
from dispatchad.results import DiffResult
from dispatchad.runtime.inputs import read_seeds
from dispatchad.seeding.kinds import CsrArray
from dispatchad.transforms.autodiff.derivatives import Operator

VALUE = Operator("value", "value", order=0)
DERIVATIVE = Operator("derivative", "derivative")
GRADIENT = Operator("gradient", "gradient")
JACOBIAN = Operator("jacobian", "jacobian")
HESSIAN = Operator("hessian", "gradient", order=2)
JVP, VJP, HVP = (Operator(name, name) for name in ("jvp", "vjp", "hvp"))
# In place of a result: the operator allocates one.
NEW: Any = object()
_VARIANTS = {(o.name, o.order, False): o for o in (DERIVATIVE, GRADIENT, JACOBIAN, HESSIAN)}


def variant(operator: Operator, order: int = 0, sparse: bool = False) -> Operator:
    """`operator` to at least `order`, and sparse if asked. Equal variants are one object."""
    order, sparse = max(order, operator.order), bool(sparse) or operator.sparse
    if (order, sparse) == (operator.order, operator.sparse):
        return operator
    changed = dataclasses.replace(operator, order=order, sparse=sparse)
    return _VARIANTS.setdefault((operator.name, order, sparse), changed)


def dense(operator: Operator) -> Operator:
    return _VARIANTS[operator.name, operator.order, False] if operator.sparse else operator


@dataclasses.dataclass(slots=True)
class Request:
    operator: Operator
    result: Any
    x: Any
    seed: Any = None
    with_value: bool = False  # return `(y, result)`
    y: Any = None  # in the writing form, the array that receives the value

    def __post_init__(self) -> None:
        if self.result is not NEW:
            is_matrix = self.operator.name in ("jacobian", "hessian")
            sparse = is_matrix and _holds_sparse(self.result)
            self.operator = variant(self.operator, order_held(self.result), sparse)

    def check_point(self, point: Sequence[Value]) -> None:
        if self.operator.first == "derivative" and any(x.shape for x in point):
            raise InputError(
                "derivative takes a scalar, but this input is an array. Use gradient for a scalar "
                "output, or jacobian"
            )
        if self.operator.order > 2 and len(point) > 1:
            raise InputError("derivatives above the second order need a single input, not a tuple")

    def check_output(self, y: Value) -> None:
        if self.operator.first in ("gradient", "hvp") and y.shape and math.prod(y.shape) != 1:
            raise InputError(
                f"{self.operator.name} needs a scalar output, but the function's has shape "
                f"{y.shape}. Sum it, or use jacobian"
            )

    def read_seeds(self, point: Sequence[Value], y: Value, stays: bool = False) -> list[Value]:
        """Check that the output suits the operator, and return the seeds that it needs."""
        self.check_output(y)
        operator = self.operator
        if operator.first == "vjp":
            return read_seeds(self.seed, [y], False, "w", stays)
        if operator.first in ("jvp", "hvp"):
            return read_seeds(self.seed, point, type(self.x) is tuple, "v", stays)
        if operator.name in ("jacobian", "hessian") and not operator.sparse:
            columns = sum(math.prod(x.shape) for x in point)
            rows = math.prod(y.shape) if operator.name == "jacobian" else columns
            _check_fits_in_memory(rows, columns, point[0].dtype.itemsize)
        return []


@functools.cache
def _memory() -> float:
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError, OSError):  # not a POSIX system
        return math.inf


def _check_fits_in_memory(rows: int, columns: int, itemsize: int) -> None:
    size = rows * columns * itemsize
    if 2 * size > _memory():  # the sweep's own copy, and the result
        raise InputError(
            f"a dense {rows:,} by {columns:,} derivative takes {size / 1e9:,.1f} GB, which does "
            "not fit in memory beside its workspace. Pass sparse=True, or use jvp, vjp or hvp"
        )


def order_held(result: Any) -> int:
    if type(result) is tuple:
        return max(map(order_held, result), default=0)
    return len(result.derivs) if isinstance(result, DiffResult) else 0


def _holds_sparse(result: Any) -> bool:
    if isinstance(result, DiffResult):
        return _holds_sparse(result.derivs[-1:])
    return (
        any(map(_holds_sparse, result)) if type(result) is tuple else isinstance(result, CsrArray)
    )


def jax_input(x: Any) -> Any:
    """The first `jax.Array` among the inputs, or None."""
    for one in x if type(x) is tuple else (x,):
        if type(one) is not np.ndarray and is_device_array(one):
            return one
    return None
