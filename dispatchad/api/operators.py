"""The operators. In each, `f` is a function, a tape or a compiled tape.

`args` are passed on as `f(x, *args)` and are not differentiated. A tuple `x` is splatted, and
gives one result for each input. A name that ends in `_` fills its first argument and returns it.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from dispatchad.api.compiled import by_plan
from dispatchad.api.tapes import split_y_x
from dispatchad.backends import Choice
from dispatchad.errors import InputError
from dispatchad.runtime.eager import answer_eagerly
from dispatchad.runtime.inputs import check_callable, read_args
from dispatchad.runtime.replayable import Replayable, writing
from dispatchad.runtime.request import (
    DERIVATIVE,
    GRADIENT,
    HESSIAN,
    HVP,
    JACOBIAN,
    JVP,
    NEW,
    VALUE_AND_GRADIENT,
    VJP,
    Request,
    variant,
)
from dispatchad.runtime.structured import Structured, answer_structured
from dispatchad.structures import is_structure

Function: TypeAlias = Callable[..., object] | Replayable


def _answer(
    request: Request, f: Function, args: object, backend: Choice | None, has_aux: bool = False
) -> Any:
    if isinstance(f, Replayable):
        return f.answer(request, args, backend)
    check_callable(f)
    if not is_structure(request.x):
        return _eagerly(request, f, read_args(args), backend, has_aux)
    structured, rest = Structured(f, skip=request.y is not None), read_args(args)
    return answer_structured(
        request,
        lambda plain, packing: _eagerly(plain, structured, (packing, *rest), backend, has_aux),
    )


def _eagerly(
    request: Request,
    f: Callable[..., object],
    args: tuple[object, ...],
    backend: Choice | None,
    has_aux: bool,
) -> Any:
    if request.y is not None:
        f, args = writing(f, request.x), (request.y, *args)
    return answer_eagerly(request, f, args, backend, has_aux)


def derivative(f: Any, t: Any, *, args: Any = None, backend: Any = None) -> Any:
    """The derivative of `f` at the scalar `t`, in the shape of `f(t)`."""
    return by_plan(DERIVATIVE, NEW, f, t, None, args, backend, _answer)


def derivative_(result: Any, f: Any, t: Any, *, args: Any = None, backend: Any = None) -> Any:
    """Fill `result` with the derivative of `f` at the scalar `t`."""
    return by_plan(DERIVATIVE, result, f, t, None, args, backend, _answer)


def gradient(f: Any, x: Any, *, args: Any = None, backend: Any = None) -> Any:
    """The gradient of a real scalar function, in the shape of `x`.

    As in every operator, `f` is a function, a tape or a compiled tape. `x` is a number, an array, a
    list or a structure; a tuple is splatted, and gives one result for each input. `args` are passed
    on as `f(x, *args)` and are not differentiated. `backend` chooses what runs the derivative.
    """
    return by_plan(GRADIENT, NEW, f, x, None, args, backend, _answer)


def gradient_(result: Any, f: Any, x: Any, *, args: Any = None, backend: Any = None) -> Any:
    """Fill `result` with the gradient of a real scalar function.

    As in every operator that ends in `_`, `result` is a float array, a `DiffResult` or a tuple of
    these, and is returned. One that does not fit raises InputError before anything is written.
    """
    return by_plan(GRADIENT, result, f, x, None, args, backend, _answer)


def value_and_gradient(
    f: Any, x: Any, *, args: Any = None, has_aux: bool = False, backend: Any = None
) -> Any:
    """`(y, gradient)`. With `has_aux`, `f` returns `(y, aux)` and this `((y, aux), gradient)`."""
    if not has_aux:
        return by_plan(VALUE_AND_GRADIENT, NEW, f, x, None, args, backend, _answer)
    if isinstance(f, Replayable):
        raise InputError("a tape holds no auxiliary output; pass the function itself with has_aux")
    return _answer(Request(VALUE_AND_GRADIENT, NEW, x), f, args, backend, has_aux)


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
        return by_plan(operator, result, f, y_x[0], None, args, backend, _answer)
    y, x = split_y_x(y_x, x)
    return _answer(Request(operator, result, x, y=y), f, args, backend)


def hessian(f: Any, x: Any, *, args: Any = None, backend: Any = None, sparse: bool = False) -> Any:
    """The `(x.size, x.size)` Hessian of a real scalar function; for a tuple, its blocks.

    With `sparse`, the result is a `scipy.sparse.csr_array`.
    """
    return by_plan(
        variant(HESSIAN, sparse=True) if sparse else HESSIAN,
        NEW,
        f,
        x,
        None,
        args,
        backend,
        _answer,
    )


def hessian_(
    result: Any, f: Any, x: Any, *, args: Any = None, backend: Any = None, sparse: bool = False
) -> Any:
    """Fill `result` with the Hessian of a real scalar function."""
    return by_plan(
        variant(HESSIAN, sparse=True) if sparse else HESSIAN,
        result,
        f,
        x,
        None,
        args,
        backend,
        _answer,
    )


def jvp(f: Any, x: Any, v: Any, *, args: Any = None, backend: Any = None) -> Any:
    """`(y, J v)`, where `v` is shaped like `x`."""
    return by_plan(JVP, NEW, f, x, v, args, backend, _answer)


def vjp(f: Any, x: Any, w: Any, *, args: Any = None, backend: Any = None) -> Any:
    """`(y, wᵀ J)`, where `w` is shaped like `y`."""
    return by_plan(VJP, NEW, f, x, w, args, backend, _answer)


def hvp(f: Any, x: Any, v: Any, *, args: Any = None, backend: Any = None) -> Any:
    """The Hessian of a real scalar function times `v`, in the shape of `x`."""
    return by_plan(HVP, NEW, f, x, v, args, backend, _answer)
