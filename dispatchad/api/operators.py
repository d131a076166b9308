"""The operators. In each, `f` is a function, a tape or a compiled tape.

`args` are passed on as `f(x, *args)` and are not differentiated. A tuple `x` is splatted, and
gives one result for each input. A name that ends in `_` fills its first argument and returns it.
"""

from collections.abc import Callable
from typing import Any, Literal, Unpack, overload

from dispatchad.api.compiled import by_plan
from dispatchad.api.signatures import (
    Alike,
    AnArray,
    Floats,
    Function,
    Named,
    Options,
    Other,
    Real,
    Result,
)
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


@overload
def derivative(f: Function, t: float, **options: Unpack[Options]) -> Any: ...
@overload
def derivative(f: Function, t: Alike, **options: Unpack[Options]) -> tuple[Any, ...]: ...
@overload
def derivative(f: Function, t: Other, **options: Unpack[Options]) -> Any: ...
def derivative(
    f: Function, t: object, *, args: object = None, backend: Choice | None = None
) -> Any:
    """The derivative of `f` at the scalar `t`, in the shape of `f(t)`."""
    return by_plan(DERIVATIVE, NEW, f, t, None, args, backend, _answer)


def derivative_(
    result: Result, f: Function, t: object, *, args: object = None, backend: Choice | None = None
) -> Result:
    """Fill `result` with the derivative of `f` at the scalar `t`."""
    filled: Result = by_plan(DERIVATIVE, result, f, t, None, args, backend, _answer)
    return filled


@overload
def gradient(f: Function, x: float, **options: Unpack[Options]) -> Real: ...
@overload
def gradient(f: Function, x: AnArray, **options: Unpack[Options]) -> Floats: ...
@overload
def gradient(f: Function, x: Alike, **options: Unpack[Options]) -> Alike: ...
@overload
def gradient(f: Function, x: Other, **options: Unpack[Options]) -> Any: ...
def gradient(f: Function, x: object, *, args: object = None, backend: Choice | None = None) -> Any:
    """The gradient of a real scalar function, in the shape of `x`.

    As in every operator, `f` is a function, a tape or a compiled tape. `x` is a number, an array, a
    list or a structure; a tuple is splatted, and gives one result for each input. `args` are passed
    on as `f(x, *args)` and are not differentiated. `backend` chooses what runs the derivative.
    """
    return by_plan(GRADIENT, NEW, f, x, None, args, backend, _answer)


def gradient_(
    result: Result, f: Function, x: object, *, args: object = None, backend: Choice | None = None
) -> Result:
    """Fill `result` with the gradient of a real scalar function.

    As in every operator that ends in `_`, `result` is a float array, a `DiffResult` or a tuple of
    these, and is returned. One that does not fit raises InputError before anything is written.
    """
    filled: Result = by_plan(GRADIENT, result, f, x, None, args, backend, _answer)
    return filled


@overload
def value_and_gradient(
    f: Function, x: float, *, has_aux: Literal[False] = False, **options: Unpack[Options]
) -> tuple[Real, Real]: ...
@overload
def value_and_gradient(
    f: Function, x: AnArray, *, has_aux: Literal[False] = False, **options: Unpack[Options]
) -> tuple[Real, Floats]: ...
@overload
def value_and_gradient(
    f: Function, x: Alike, *, has_aux: Literal[False] = False, **options: Unpack[Options]
) -> tuple[Real, Alike]: ...
@overload
def value_and_gradient(
    f: Function, x: Other, *, has_aux: bool = False, **options: Unpack[Options]
) -> tuple[Any, Any]: ...
def value_and_gradient(
    f: Function,
    x: object,
    *,
    args: object = None,
    has_aux: bool = False,
    backend: Choice | None = None,
) -> Any:
    """`(y, gradient)`. With `has_aux`, `f` returns `(y, aux)` and this `((y, aux), gradient)`."""
    if not has_aux:
        return by_plan(VALUE_AND_GRADIENT, NEW, f, x, None, args, backend, _answer)
    if isinstance(f, Replayable):
        raise InputError("a tape holds no auxiliary output; pass the function itself with has_aux")
    return _answer(Request(VALUE_AND_GRADIENT, NEW, x), f, args, backend, has_aux)


@overload
def jacobian(
    f: Function, x: float, /, *, sparse: Literal[False] = False, **options: Unpack[Options]
) -> Floats: ...
@overload
def jacobian(
    f: Function, x: AnArray, /, *, sparse: Literal[False] = False, **options: Unpack[Options]
) -> Floats: ...
@overload
def jacobian(
    f: Function, x: Named, /, *, sparse: bool = False, **options: Unpack[Options]
) -> Any: ...
@overload
def jacobian(
    f: Function, x: Alike, /, *, sparse: Literal[False] = False, **options: Unpack[Options]
) -> tuple[Floats, ...]: ...
@overload
def jacobian(
    f: Function, *y_x: Other, x: object = None, sparse: bool = False, **options: Unpack[Options]
) -> Any: ...
def jacobian(
    f: Function,
    *y_x: object,
    x: object = None,
    args: object = None,
    backend: Choice | None = None,
    sparse: bool = False,
) -> Any:
    """`jacobian(f, x)`: the `(y.size, x.size)` matrix, with both flattened in C order.

    `jacobian(f_, y, x)`: the same for `f_(y, x)`, which writes into `y`. `y` receives the value.
    With `sparse`, the result is a `scipy.sparse.csr_array`.
    """
    return jacobian_(NEW, f, *y_x, x=x, args=args, backend=backend, sparse=sparse)


def jacobian_(
    result: Result,
    f: Function,
    *y_x: object,
    x: object = None,
    args: object = None,
    backend: Choice | None = None,
    sparse: bool = False,
) -> Result:
    """Fill `result` with the Jacobian: `jacobian_(result, f, x)` or `(result, f_, y, x)`."""
    operator = variant(JACOBIAN, sparse=True) if sparse else JACOBIAN
    filled: Result
    if len(y_x) == 1 and x is None:
        filled = by_plan(operator, result, f, y_x[0], None, args, backend, _answer)
    else:
        y, x = split_y_x(y_x, x)
        filled = _answer(Request(operator, result, x, y=y), f, args, backend)
    return filled


@overload
def hessian(
    f: Function, x: float, *, sparse: Literal[False] = False, **options: Unpack[Options]
) -> Floats: ...
@overload
def hessian(
    f: Function, x: AnArray, *, sparse: Literal[False] = False, **options: Unpack[Options]
) -> Floats: ...
@overload
def hessian(f: Function, x: Named, *, sparse: bool = False, **options: Unpack[Options]) -> Any: ...
@overload
def hessian(
    f: Function, x: Alike, *, sparse: Literal[False] = False, **options: Unpack[Options]
) -> tuple[tuple[Floats, ...], ...]: ...
@overload
def hessian(f: Function, x: Other, *, sparse: bool = False, **options: Unpack[Options]) -> Any: ...
def hessian(
    f: Function,
    x: object,
    *,
    args: object = None,
    backend: Choice | None = None,
    sparse: bool = False,
) -> Any:
    """The `(x.size, x.size)` Hessian of a real scalar function; for a tuple, its blocks.

    With `sparse`, the result is a `scipy.sparse.csr_array`.
    """
    operator = variant(HESSIAN, sparse=True) if sparse else HESSIAN
    return by_plan(operator, NEW, f, x, None, args, backend, _answer)


def hessian_(
    result: Result,
    f: Function,
    x: object,
    *,
    args: object = None,
    backend: Choice | None = None,
    sparse: bool = False,
) -> Result:
    """Fill `result` with the Hessian of a real scalar function."""
    operator = variant(HESSIAN, sparse=True) if sparse else HESSIAN
    filled: Result = by_plan(operator, result, f, x, None, args, backend, _answer)
    return filled


def jvp(
    f: Function, x: object, v: object, *, args: object = None, backend: Choice | None = None
) -> tuple[Any, Any]:
    """`(y, J v)`, where `v` is shaped like `x`."""
    y, pushed = by_plan(JVP, NEW, f, x, v, args, backend, _answer)
    return y, pushed


@overload
def vjp(f: Function, x: float, w: object, **options: Unpack[Options]) -> tuple[Any, Real]: ...
@overload
def vjp(f: Function, x: AnArray, w: object, **options: Unpack[Options]) -> tuple[Any, Floats]: ...
@overload
def vjp(f: Function, x: Alike, w: object, **options: Unpack[Options]) -> tuple[Any, Alike]: ...
@overload
def vjp(f: Function, x: Other, w: object, **options: Unpack[Options]) -> tuple[Any, Any]: ...
def vjp(
    f: Function, x: object, w: object, *, args: object = None, backend: Choice | None = None
) -> Any:
    """`(y, wᵀ J)`, where `w` is shaped like `y`."""
    return by_plan(VJP, NEW, f, x, w, args, backend, _answer)


@overload
def hvp(f: Function, x: float, v: object, **options: Unpack[Options]) -> Real: ...
@overload
def hvp(f: Function, x: AnArray, v: object, **options: Unpack[Options]) -> Floats: ...
@overload
def hvp(f: Function, x: Alike, v: object, **options: Unpack[Options]) -> Alike: ...
@overload
def hvp(f: Function, x: Other, v: object, **options: Unpack[Options]) -> Any: ...
def hvp(
    f: Function, x: object, v: object, *, args: object = None, backend: Choice | None = None
) -> Any:
    """The Hessian of a real scalar function times `v`, in the shape of `x`."""
    return by_plan(HVP, NEW, f, x, v, args, backend, _answer)
