"""Making results, and copying values and derivatives into them."""

from typing import Any

import numpy as np

from dispatchad.backends import owner_of
from dispatchad.ir import DType, Shape
from dispatchad.ir.devices import is_device_array, on_host
from dispatchad.primitives.arithmetic import complex_dtype
from dispatchad.results import DiffResult
from dispatchad.seeding.checks import check_result, is_exact_fit, of_order, unfit_type
from dispatchad.seeding.handles import Handle, content_of, swept
from dispatchad.seeding.kinds import CsrArray, Storage, Tuple
from dispatchad.seeding.sparse import empty_csr
from dispatchad.seeding.storing import store
from dispatchad.tables import FALLBACK, built_in, resolved, table
from dispatchad.tracking import as_tracked_array


@table
def construct_result(*output_and_input: object) -> Any:
    """`(input)`: storage for a gradient. `(output, input)`: storage for a Jacobian."""


@built_in(construct_result)
def _(input: Any) -> Any:
    shape = input.shape if isinstance(input, Handle) else np.shape(input)
    return _allocate(shape, _precision_of(input), input)


@built_in(construct_result)
def _(output: Any, input: Any) -> Any:
    if not isinstance(input, Handle):
        dtype = _precision_of(input)
        dtype = complex_dtype(dtype) if np.iscomplexobj(output) else dtype
        return _allocate((np.size(output), np.size(input)), dtype, input)
    layout = input.layouts[-1]
    dtype = layout.dtype_in(input.dtype)
    return (
        empty_csr(layout.table, dtype) if layout.sparse else _allocate(layout.table, dtype, input)
    )


@built_in(construct_result)
def _(input: Tuple) -> Tuple:
    return tuple([resolved(construct_result, one)(one) for one in input])


@built_in(construct_result)
def _(output: object, input: Tuple) -> Tuple:
    return tuple([resolved(construct_result, output, one)(output, one) for one in input])


def _precision_of(input: object) -> DType:
    dtype = getattr(input, "dtype", np.dtype(complex if type(input) is complex else float))
    return dtype if dtype.kind in "fc" else np.dtype(float)


def _allocate(shape: Shape, dtype: DType, input: Any) -> Any:
    if is_device_array(getattr(input, "content", None)) and not input.nested:
        return owner_of(input.content).zeros(shape, dtype, beside=input.content)
    make = np.zeros if not shape or getattr(input, "nested", True) else np.empty
    storage = make(shape, dtype)
    if not shape:
        return storage[()]
    return as_tracked_array(storage) if getattr(input, "nested", False) else storage


@table
def extract_result_(result: object, output: object, *input: object) -> Any:
    """Fill `result` from the swept `input` and return it. Without `input`, `output` is constant."""


@built_in(extract_result_)
def _(result: Storage, output: object, input: Handle) -> object:
    swept(input)
    content = of_order(input, -1, "derivs")
    if type(result) is np.ndarray and is_exact_fit(result, content):
        result[...] = content
        return result
    check_result(result, output, input)
    return store(result, content)


@built_in(extract_result_)
def fill_diff_result(result: DiffResult, output: object, input: Handle | Tuple) -> object:
    """Every order that it has room for, and the value too."""
    swept(input)
    check_result(result, output, input)
    orders = enumerate(result.derivs)
    result.derivs = tuple([store(storage, of_order(input, k, "derivs")) for k, storage in orders])
    return with_value(result, output)


def with_value(result: object, output: object) -> object:
    """Store the value. A method of the user's that fills `result` need not return it."""
    filled = resolved(extract_result_value_, result, output)(result, output)
    return result if filled is None else filled


@built_in(extract_result_)
def _(result: Tuple, output: object, input: Tuple) -> Tuple:
    check_result(result, output, input)
    return tuple(extract_result_(r, output, one) for r, one in zip(result, input, strict=True))


@built_in(extract_result_)
def _(result: Storage, output: object) -> object:
    if isinstance(result, CsrArray):
        result.data[...] = 0
        return result
    return store(
        result, np.broadcast_to(np.zeros((), getattr(result, "dtype", float)), np.shape(result))
    )


@built_in(extract_result_)
def zero_diff_result(result: DiffResult, output: object) -> object:
    result.derivs = resolved(extract_result_, result.derivs, output)(result.derivs, output)
    return with_value(result, output)


@built_in(extract_result_)
def _(result: Tuple, output: object) -> Tuple:
    return tuple(extract_result_(one, output) for one in result)


@built_in(extract_result_, FALLBACK)
def refuse_result(result: object, output: object, *input: object) -> object:
    raise unfit_type(result)


@table
def extract_result_value_(result: object, output: object) -> Any:
    """Store the function's value in `result`, if it has a place for one, and return it."""


@built_in(extract_result_value_, FALLBACK)
def _(result: object, output: object) -> object:
    return result


@built_in(extract_result_value_)
def _(result: DiffResult, output: object) -> object:
    content = content_of(output)
    if result.derivs and type(result.derivs[0]) is np.ndarray:
        content = on_host(content)  # a number goes where the arrays beside it are
    result.value = store(result.value, content)
    return result


@built_in(extract_result_value_)
def _(result: Tuple, output: object) -> Tuple:
    return tuple(extract_result_value_(one, output) for one in result)
