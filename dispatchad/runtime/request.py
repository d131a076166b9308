"""What an operator was asked for."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from dispatchad.backends import Backend
from dispatchad.errors import InputError
from dispatchad.ir import Value
from dispatchad.ir.devices import DeviceArray, is_device_array
from dispatchad.results import DiffResult
from dispatchad.runtime.inputs import any_complex, fit_cotangent, fit_seed, read_numbers
from dispatchad.seeding.handles import Handle
from dispatchad.seeding.kinds import CsrArray
from dispatchad.transforms.autodiff.seedings import BlockShape, Pull, Push, Seeding


@dataclasses.dataclass(frozen=True, eq=False)
class Operator:
    """What to take of a function. Orders above the first are Jacobians of the one before."""

    name: str
    shape: BlockShape  # of the first order
    order: int = 1
    sparse: bool = False  # of the highest order
    seeding: Seeding | None = None  # if the caller gives the seeds; otherwise dispatch chooses them
    with_value: bool = False  # it returns `(y, result)`

    def shape_of_order(self, order: int) -> BlockShape:
        if self.sparse and order == self.order:
            return BlockShape.SPARSE
        is_like_first = order == 1 or self.shape is BlockShape.LIKE_OUTPUT
        return self.shape if is_like_first else BlockShape.MATRIX

    @property
    def is_matrix(self) -> bool:
        return self.name in ("jacobian", "hessian")

    @property
    def needs_scalar_output(self) -> bool:
        return self.name in ("gradient", "hessian", "hvp")


VALUE = Operator("value", BlockShape.LIKE_OUTPUT, order=0)
DERIVATIVE = Operator("derivative", BlockShape.LIKE_OUTPUT)
GRADIENT = Operator("gradient", BlockShape.LIKE_INPUT)
VALUE_AND_GRADIENT = Operator("gradient", BlockShape.LIKE_INPUT, with_value=True)
JACOBIAN = Operator("jacobian", BlockShape.MATRIX)
HESSIAN = Operator("hessian", BlockShape.LIKE_INPUT, order=2)
JVP = Operator("jvp", BlockShape.LIKE_OUTPUT, seeding=Push(), with_value=True)
VJP = Operator("vjp", BlockShape.LIKE_INPUT, seeding=Pull(), with_value=True)
HVP = Operator("hvp", BlockShape.LIKE_INPUT, seeding=Push(through_gradient=True))

# In place of a result: the operator allocates one.
NEW = type("New", (), {})()


@functools.cache
def _variant(name: str, shape: BlockShape, order: int, sparse: bool) -> Operator:
    return Operator(name, shape, order, sparse)


def variant(operator: Operator, order: int = 0, sparse: bool = False) -> Operator:
    """`operator` to at least `order`, and sparse if asked. Equal variants are one object."""
    if order <= operator.order and (operator.sparse or not sparse):
        return operator
    order, sparse = max(order, operator.order), bool(sparse) or operator.sparse
    return _variant(operator.name, operator.shape, order, sparse)


def for_result(operator: Operator, result: object) -> Operator:
    """The variant that fills all of `result`."""
    if result is NEW:
        return operator
    return variant(operator, _order_held(result), operator.is_matrix and _holds_sparse(result))


def _order_held(result: object) -> int:
    if type(result) is tuple:
        return max(map(_order_held, result), default=0)
    return len(result.derivs) if isinstance(result, DiffResult) else 0


def _holds_sparse(result: object) -> bool:
    if isinstance(result, DiffResult):
        return _holds_sparse(result.derivs[-1:])
    return (
        any(map(_holds_sparse, result)) if type(result) is tuple else isinstance(result, CsrArray)
    )


_REAL_ONLY = ("derivative", "jacobian")


def _complex_point(name: str) -> InputError:
    products = "hvp" if name == "hessian" else "jvp or vjp"
    return InputError(
        f"x is complex, and a {name} there is not defined unless f is holomorphic. Use {products}, "
        "or take the real and imaginary parts as separate inputs: "
        f"ad.{name}(lambda re, im: f(re + 1j * im), (x.real, x.imag))"
    )


@dataclasses.dataclass(slots=True)
class Request:
    asked: Operator
    result: Any
    x: Any
    seed: Any = None
    y: Any = None  # in the writing form, the array that receives the value
    # For a structure: from a handle for each of its arrays to the `input` that methods receive.
    arrange: Callable[[Sequence[Handle]], object] | None = None
    operator: Operator = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        self.operator = for_result(self.asked, self.result)

    @property
    def members(self) -> tuple[Any, ...]:
        """The inputs that `x` stands for."""
        return self.x if type(self.x) is tuple else (self.x,)

    @property
    def device_input(self) -> DeviceArray | None:
        return next(filter(is_device_array, self.members), None)

    def check_point(self, point: Sequence[Value]) -> None:
        if self.operator.name == "derivative" and any(x.shape for x in point):
            raise InputError(
                "derivative takes a scalar, but this input is an array. Use gradient for a scalar "
                "output, or jacobian"
            )
        if any_complex(*point) and (self.operator.order > 1 or self.operator.name in _REAL_ONLY):
            raise _complex_point("hessian" if self.operator.order > 1 else self.operator.name)
        if self.operator.order > 2 and len(point) > 1:
            raise InputError("derivatives above the second order need a single input, not a tuple")

    def check_output(self, y: Value) -> None:
        if y.shape and self.operator.needs_scalar_output and math.prod(y.shape) != 1:
            raise InputError(
                f"{self.operator.name} needs a scalar output, but the function's has shape "
                f"{y.shape}. Sum it, or use jacobian"
            )
        if y.dtype.kind == "c" and self.operator.needs_scalar_output:
            raise InputError(
                f"{self.operator.name} needs a real output, but the function's is complex. Return "
                "y.real or abs(y)**2, or for the derivative of both parts use jvp, vjp or jacobian"
            )

    def read_seeds(self, point: Sequence[Value], y: Value, backend: Backend) -> list[Value]:
        """Check that the output suits the operator, and return the seeds that the caller gave."""
        self.check_output(y)
        if self.operator.seeding is None:
            return []
        if self.operator is VJP:
            return [fit_cotangent(read_numbers(self.seed, "w", backend), y.shape, y, point)]
        is_tuple = type(self.x) is tuple
        if is_tuple and (type(self.seed) is not tuple or len(self.seed) != len(point)):
            raise InputError(
                f"x is a tuple of {len(point)} inputs, so v must be a tuple of as many"
            )
        pairs = zip(self.seed if is_tuple else (self.seed,), point, strict=True)
        return [fit_seed(read_numbers(v, "v", backend), x.shape, x.dtype, "v") for v, x in pairs]
