"""Making results, and copying values and derivatives into them."""

import numbers
from typing import Any

import numpy as np

from dispatchad.backends import like_jax_array
from dispatchad.errors import InputError
from dispatchad.results import DiffResult
from dispatchad.seeding.checks import check_storage, unfit_type
from dispatchad.seeding.dispatch import FALLBACK, JaxArray, built_in, resolved, table
from dispatchad.seeding.handles import Handle, Layout
from dispatchad.tracking import Tracked, as_tracked_array

Storage = np.ndarray | numbers.Real | JaxArray


@table
def construct_result(*output_and_input: Any) -> Any:
    """`(input)`: storage for a gradient. `(output, input)`: storage for a Jacobian."""


@built_in(construct_result)
def _(input: object) -> Any:
    return _allocate(input.shape if isinstance(input, Handle) else np.shape(input), input)


@built_in(construct_result)
def _(output: object, input: object) -> Any:
    if isinstance(input, Handle):
        return _allocate(input.layouts[-1].table, input)
    return _allocate((np.size(output), np.size(input)), input)


@built_in(construct_result)
def _(input: tuple) -> Any:
    return tuple(map(construct_result, input))


@built_in(construct_result)
def _(output: object, input: tuple) -> Any:
    return tuple(construct_result(output, one) for one in input)


def _allocate(shape: tuple[int, ...], input: Any) -> Any:
    dtype = getattr(input, "dtype", np.dtype(float))
    storage = np.zeros(shape, dtype if dtype.kind == "f" else float)[()]
    return as_tracked_array(storage) if shape and getattr(input, "nested", False) else storage


@table
def store(storage: Any, content: Any) -> Any:
    """Put `content` in an array, or in the place of something immutable."""


@built_in(store)
def _(storage: np.ndarray, content: object) -> Any:
    storage[...] = content.reshape(storage.shape) if content.shape != storage.shape else content
    return storage


@built_in(store)
def _(storage: numbers.Real, content: object) -> Any:
    scalar = content.reshape(())[()] if content.shape else content[()]
    return scalar.astype(storage.dtype) if isinstance(storage, np.float32) else scalar


@built_in(store)
def _(storage: JaxArray, content: object) -> Any:
    return like_jax_array(np.reshape(content, storage.shape).astype(storage.dtype), storage)


@built_in(store)
def _(storage: tuple, content: tuple) -> Any:
    return tuple(map(store, storage, content))


def content_of(output: Any) -> Any:
    return output.content if isinstance(output, Handle) else np.asarray(output)


@table
def extract_result_(result: Any, output: Any, *input: Any) -> Any:
    """Fill `result` from the swept `input`, and return it. Without `input`, `output` is constant."""


@built_in(extract_result_)
def _(result: Storage, output: object, input: Tracked) -> Any:
    content = input.derivs[-1]
    check_storage(result, input.layouts[-1], content)
    return resolved(store, result, content)(result, content)


@built_in(extract_result_)
def _(result: DiffResult, output: object, input: Tracked | tuple) -> Any:
    check_result(result, output, input)
    result.derivs = tuple(
        [store(storage, _of_order(input, k, "derivs")) for k, storage in enumerate(result.derivs)]
    )
    return extract_result_value_(result, output)


@built_in(extract_result_)
def _(result: tuple, output: object, input: tuple) -> Any:
    check_result(result, output, input)
    return tuple(extract_result_(r, output, one) for r, one in zip(result, input, strict=True))


@built_in(extract_result_)
def _(result: Storage, output: object) -> Any:
    return store(result, np.zeros(np.shape(result), getattr(result, "dtype", float)))


@built_in(extract_result_)
def _(result: DiffResult, output: object) -> Any:
    result.derivs = extract_result_(result.derivs, output)
    return extract_result_value_(result, output)


@built_in(extract_result_)
def _(result: tuple, output: object) -> Any:
    return tuple(extract_result_(one, output) for one in result)


@built_in(extract_result_, FALLBACK)
def refuse_result(result: object, output: object, *input: object) -> Any:
    raise unfit_type(result)


@table
def extract_result_value_(result: Any, output: Any) -> Any:
    """Store the function's value in `result`, if it has a place for one, and return it."""


@built_in(extract_result_value_, FALLBACK)
def _(result: object, output: object) -> Any:
    return result


@built_in(extract_result_value_)
def _(result: DiffResult, output: object) -> Any:
    result.value = store(result.value, content_of(output))
    return result


@built_in(extract_result_value_)
def _(result: tuple, output: object) -> Any:
    return tuple(extract_result_value_(one, output) for one in result)


def _of_order(input: Any, order: int, field: str, depth: int = 0) -> Any:
    """The derivatives, or layouts, of one order, nested as the input is."""
    if type(input) is not tuple:
        return getattr(input, field)[order]
    if depth > order:  # a row of Hessian blocks shares one gradient
        return _of_order(input[0], order, field, depth)
    return tuple(_of_order(one, order, field, depth + 1) for one in input)


def _first(input: Any) -> Any:
    return _first(input[0]) if type(input) is tuple else input


@table
def check_result(result: Any, output: Any, input: Any) -> Any:
    """Raise if any part of `result` does not fit, so that nothing is left half written."""


@built_in(check_result)
def _(result: object, output: object, input: object) -> Any:
    """A type of the user's own, whose methods know what fits."""


@built_in(check_result)
def _(result: Storage, output: object, input: object) -> Any:
    if type(input) is tuple:
        _check_count(result, input)
    check_storage(result, input.layouts[-1], _contents(input, -1))


@built_in(check_result)
def _(result: DiffResult, output: object, input: object) -> Any:
    if 0 < len(result.derivs) < len(_first(input).layouts):
        raise InputError("this DiffResult has no room for a Hessian; use ad.HessianResult(x)")
    value = content_of(output)
    layout = Layout(value.shape, () if value.size == 1 else value.shape)
    check_storage(result.value, layout, value, "DiffResult's value")
    for order, storage in enumerate(result.derivs):
        layouts = _of_order(input, order, "layouts")
        _check_each(storage, layouts, _contents(input, order), "DiffResult's derivative")


@built_in(check_result)
def _(result: tuple, output: object, input: object) -> Any:
    _check_count(result, input)
    for one, one_input in zip(result, input, strict=True):
        check_result(one, output, one_input)


def _contents(input: Any, order: int) -> Any:
    """What will be stored, where that decides whether a plain array can take it."""
    if type(input) is tuple:
        return tuple(_contents(one, order) for one in input)
    return input.derivs[order] if input.derivs else None


def _check_each(storage: Any, layouts: Any, content: Any, what: str) -> None:
    if type(layouts) is Layout and type(storage) is not tuple:
        check_storage(storage, layouts, content, what)
        return
    _check_count(storage, layouts)
    for one, layout in zip(storage, layouts, strict=True):
        _check_each(one, layout, content, what)


def _check_count(result: Any, inputs: Any) -> None:
    if type(inputs) is not tuple:
        raise InputError("the result is a tuple, but x is not; pass one array or DiffResult")
    if type(result) is not tuple or len(result) != len(inputs):
        raise InputError(
            f"x is a tuple of {len(inputs)} inputs, so the result must be a tuple of as many"
        )
