"""Whether a result can take what it is about to be given, so that none is left half written."""

import math
from typing import Any

import numpy as np

from dispatchad.errors import InputError, UntrackedError
from dispatchad.ir import refuse
from dispatchad.results import DiffResult
from dispatchad.seeding.handles import Handle, Layout, content_of
from dispatchad.seeding.kinds import CsrArray, Storage, Tuple
from dispatchad.tables import built_in, resolved, table
from dispatchad.tracking.exits import ACTIVE, status


def is_exact_fit(storage: object, content: Any) -> bool:
    """The common case, which needs no other check: two arrays of one shape and dtype."""
    return (
        type(storage) is np.ndarray is type(content)
        and storage.shape == content.shape
        and storage.dtype is content.dtype
        and storage.flags.writeable
    )


def check_storage(storage: Any, layout: Layout, content: Any, what: str = "result") -> None:
    """Raise unless an array or a number can take `content`, which has `layout`."""
    if is_exact_fit(storage, content) or (isinstance(storage, float) and not layout.table):
        return
    if not isinstance(storage, Storage):
        raise unfit_type(storage, what)
    shape: Any = getattr(storage, "shape", ())
    allowed = [layout.table, layout.natural, (math.prod(layout.table),)]
    if shape not in allowed[: 1 if isinstance(storage, CsrArray) else 3]:
        listed = " or ".join(map(str, dict.fromkeys(allowed)))
        raise InputError(f"the {what} has shape {shape}, but it must have shape {listed}")
    if isinstance(storage, np.ndarray) or shape:
        _check_array(storage, layout, content, what)


def _check_array(storage: Any, layout: Layout, content: Any, what: str) -> None:
    kind = "complex" if layout.is_complex else "float"
    if storage.dtype.kind != np.dtype(kind).kind:
        raise InputError(f"the {what} has dtype {storage.dtype}; give it a {kind} dtype")
    memory = storage.data if isinstance(storage, CsrArray) else storage
    if isinstance(memory, np.ndarray) and not memory.flags.writeable:
        raise InputError(f"the {what} is read-only; pass a writeable array, such as a copy")
    if type(storage) is np.ndarray and status(content) is ACTIVE:
        raise refuse(
            UntrackedError(
                f"the {what} is a plain array, but an outer recording tracks what it would be "
                "filled with. Use the allocating form of the operator, without the underscore"
            )
        )


def unfit_type(result: object, what: str = "result") -> InputError:
    return InputError(
        f"the {what} is a {type(result).__name__}, which cannot be filled. Pass an array, a "
        "DiffResult or a tuple of these, or add a method to dispatchad.seeding.extract_result_"
    )


def of_order(input: Any, order: int, field: str, depth: int = 0) -> Any:
    """The `derivs` or `layouts` of one order, nested as the input is."""
    if type(input) is not tuple:
        found = getattr(input, field)
        return found[order] if found else None  # there is no sweep for a constant output
    if depth > order:  # a row of Hessian blocks shares one gradient
        return of_order(input[0], order, field, depth)
    return tuple(of_order(one, order, field, depth + 1) for one in input)


def check_result(result: object, output: object, input: object) -> None:
    """Raise if any part of `result` does not fit."""
    resolved(_check_result, result)(result, output=output, input=input)


@table
def _check_result(result: object, *, output: object, input: object) -> None:
    """The methods behind `check_result`."""


@built_in(_check_result)
def _(result: object, *, output: object, input: object) -> None:
    """A type of the user's own, whose methods know what fits."""


@built_in(_check_result)
def _(result: Storage, *, output: object, input: Any) -> None:
    if type(input) is tuple:
        check_count(result, input)
    check_storage(result, input.layouts[-1], of_order(input, -1, "derivs"))


@built_in(_check_result)
def _(result: DiffResult, *, output: object, input: Any) -> None:
    first = input
    while type(first) is tuple:
        first = first[0]
    if not isinstance(first, Handle):  # a structure, which only a method of the user's is given
        return
    if 0 < len(result.derivs) < len(first.layouts):
        raise InputError("this DiffResult has no room for a Hessian; use ad.HessianResult(x)")
    value = content_of(output)
    layout = Layout(value.shape, () if value.size == 1 else value.shape, value.dtype.kind == "c")
    check_storage(result.value, layout, value, "DiffResult's value")
    for order, storage in enumerate(result.derivs):
        _check_each(storage, of_order(input, order, "layouts"), of_order(input, order, "derivs"))


@built_in(_check_result)
def _(result: Tuple, *, output: object, input: Any) -> None:
    check_count(result, input)
    for one, one_input in zip(result, input, strict=True):
        check_result(one, output, one_input)


def _check_each(storage: Any, layouts: Any, contents: Any) -> None:
    if type(layouts) is Layout and type(storage) is not tuple:
        check_storage(storage, layouts, contents, "DiffResult's derivative")
        return
    check_count(storage, layouts)
    for parts in zip(storage, layouts, contents, strict=True):
        _check_each(*parts)


def check_count(result: object, inputs: object) -> None:
    if type(inputs) is not tuple:
        raise InputError("the result is a tuple, but x is not; pass one array or DiffResult")
    if type(result) is not tuple or len(result) != len(inputs):
        raise InputError(
            f"x is a tuple of {len(inputs)} inputs, so the result must be a tuple of as many"
        )
