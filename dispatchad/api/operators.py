"""The operators. In each, `f` is a function, a tape or a compiled tape.

`args` are passed on as `f(x, *args)` and are not differentiated. A tuple `x` is splatted, and
gives one result for each input. A name that ends in `_` fills its first argument and returns it.
"""

from typing import Any

from dispatchad.api.compiled import CompiledTape
from dispatchad.api.tapes import answer_on_tape, split_y_x
from dispatchad.errors import InputError
from dispatchad.runtime.eager import evaluate
from dispatchad.runtime.inputs import check_callable, read_args
from dispatchad.runtime.replayable import MISSED, Replayable, writing
from dispatchad.runtime.request import (
    DERIVATIVE,
    GRADIENT,
    HESSIAN,
    HVP,
    JACOBIAN,
    JVP,
    NEW,
    VJP,
    Request,
    variant,
)
from dispatchad.runtime.structured import Structured, answer_structured
from dispatchad.structures import is_structure
from dispatchad.transforms.autodiff.derivatives import Operator


def _answer(request: Request, f: Any, args: Any, backend: Any, has_aux: bool = False) -> Any:
    if isinstance(f, Replayable):
        return answer_on_tape(f, request, args, backend)
    check_callable(f)
    args = read_args(args)
    if is_structure(request.x):
        return _answer_structured(
            request, Structured(f, skip=request.y is not None), args, backend, has_aux
        )
    return _evaluate(request, f, args, backend, has_aux)


def _answer_structured(request: Request, f: Any, args: Any, backend: Any, has_aux: bool) -> Any:
    return answer_structured(
        request, lambda plain, packing: _evaluate(plain, f, (packing, *args), backend, has_aux)
    )


def _evaluate(request: Request, f: Any, args: Any, backend: Any, has_aux: bool) -> Any:
    if request.y is None:
        return evaluate(request, f, args, backend, has_aux)
    return evaluate(request, writing(f, request.x), (request.y, *args), backend)


def _fill(operator: Operator, result: Any, f: Any, x: Any, args: Any, backend: Any) -> Any:
    if type(f) is CompiledTape and backend is None:
        filled = f.again(operator, result, x, args)
        if filled is not MISSED:
            return filled
    return _answer(Request(operator, result, x), f, args, backend)


def derivative(f: Any, t: Any, *, args: Any = None, backend: Any = None) -> Any:
    """The derivative of `f` at the scalar `t`, in the shape of `f(t)`."""
    return _fill(DERIVATIVE, NEW, f, t, args, backend)


def derivative_(result: Any, f: Any, t: Any, *, args: Any = None, backend: Any = None) -> Any:
    """Fill `result` with the derivative of `f` at the scalar `t`."""
    return _fill(DERIVATIVE, result, f, t, args, backend)


def gradient(f: Any, x: Any, *, args: Any = None, backend: Any = None) -> Any:
    """The gradient of a real scalar function, in the shape of `x`.

    As in every operator, `f` is a function, a tape or a compiled tape. `x` is a number, an array, a
    list or a structure; a tuple is splatted, and gives one result for each input. `args` are passed
    on as `f(x, *args)` and are not differentiated. `backend` chooses what runs the derivative.
    """
    return _fill(GRADIENT, NEW, f, x, args, backend)


def gradient_(result: Any, f: Any, x: Any, *, args: Any = None, backend: Any = None) -> Any:
    """Fill `result` with the gradient of a real scalar function.

    As in every operator that ends in `_`, `result` is a float array, a `DiffResult` or a tuple of
    these, and is returned. One that does not fit raises InputError before anything is written.
    """
    return _fill(GRADIENT, result, f, x, args, backend)


def value_and_gradient(
    f: Any, x: Any, *, args: Any = None, has_aux: bool = False, backend: Any = None
) -> Any:
    """`(y, gradient)`. With `has_aux`, `f` returns `(y, aux)` and this `((y, aux), gradient)`."""
    if type(f) is CompiledTape and backend is None and not has_aux:
        filled = f.again(GRADIENT, NEW, x, args, with_value=True)
        if filled is not MISSED:
            return filled
    if has_aux and isinstance(f, Replayable):
        raise InputError("a tape holds no auxiliary output; pass the function itself with has_aux")
    return _answer(Request(GRADIENT, NEW, x, with_value=True), f, args, backend, has_aux)


def jacobian(
    f: Any, *y_x: Any, x: Any = None, args: Any = None, backend: Any = None, sparse: bool = False
) -> Any:
    """`jacobian(f, x)`: the `(y.size, x.size)` matrix, with both flattened in C order.

    `jacobian(f_, y, x)`: the same for `f_(y, x)`, which writes into `y`. `y` receives the value.
    With `sparse`, the result is a `scipy.sparse.csr_array`.
    """
    return jacobian_(NEW, f, *y_x, x=x, args=args, backend=backend, sparse=sparse)


def jacobian_(
    result: Any,
    f: Any,
    *y_x: Any,
    x: Any = None,
    args: Any = None,
    backend: Any = None,
    sparse: bool = False,
) -> Any:
    """Fill `result` with the Jacobian: `jacobian_(result, f, x)` or `(result, f_, y, x)`."""
    operator = variant(JACOBIAN, sparse=True) if sparse else JACOBIAN
    if len(y_x) == 1 and x is None:
        return _fill(operator, result, f, y_x[0], args, backend)
    y, x = split_y_x(y_x, x)
    return _answer(Request(operator, result, x, y=y), f, args, backend)


def hessian(f: Any, x: Any, *, args: Any = None, backend: Any = None, sparse: bool = False) -> Any:
    """The `(x.size, x.size)` Hessian of a real scalar function; for a tuple, its blocks.

    With `sparse`, the result is a `scipy.sparse.csr_array`.
    """
    return _fill(variant(HESSIAN, sparse=True) if sparse else HESSIAN, NEW, f, x, args, backend)


def hessian_(
    result: Any, f: Any, x: Any, *, args: Any = None, backend: Any = None, sparse: bool = False
) -> Any:
    """Fill `result` with the Hessian of a real scalar function."""
    return _fill(variant(HESSIAN, sparse=True) if sparse else HESSIAN, result, f, x, args, backend)


def jvp(f: Any, x: Any, v: Any, *, args: Any = None, backend: Any = None) -> Any:
    """`(y, J v)`, where `v` is shaped like `x`."""
    return _answer(Request(JVP, NEW, x, v, with_value=True), f, args, backend)


def vjp(f: Any, x: Any, w: Any, *, args: Any = None, backend: Any = None) -> Any:
    """`(y, wᵀ J)`, where `w` is shaped like `y`."""
    return _answer(Request(VJP, NEW, x, w, with_value=True), f, args, backend)


def hvp(f: Any, x: Any, v: Any, *, args: Any = None, backend: Any = None) -> Any:
    """The Hessian of a real scalar function times `v`, in the shape of `x`."""
    return _answer(Request(HVP, NEW, x, v), f, args, backend)
