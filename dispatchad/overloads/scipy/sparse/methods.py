"""The methods and operators of sparse matrices, for when tracked values are involved."""

import functools
import operator
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from dispatchad.ir import current_recording
from dispatchad.overloads.scipy.sparse import arithmetic
from dispatchad.overloads.scipy.sparse.arithmetic import add, dense_operand, mapped, negated
from dispatchad.overloads.scipy.sparse.entries import (
    ITEMISED,
    Entries,
    assembled,
    class_of,
    entries_of,
    has_vanished,
    holds_tracked,
    is_sparse,
    joined,
    merged,
    pruned,
    rearranged,
    store,
    unmark,
    with_data,
)
from dispatchad.rewriting import see
from dispatchad.rewriting.callables import BOUND_METHODS
from dispatchad.rewriting.printing import peeked
from dispatchad.tracking import Tracked, adapter, plain
from dispatchad.tracking.calls import call_on_plain
from dispatchad.tracking.exits import CONSTANT, PLAIN, no_rule, status

FORMATS = ("csr", "csc", "coo", "dia", "bsr", "lil", "dok")


def converted(matrix: Any, format: str | None, copy: bool = False) -> Any:
    if format in (None, matrix.format):
        return mapped(matrix, np.copy, linear=True) if copy else matrix
    build = pruned if has_vanished(matrix) else assembled
    return build(entries_of(matrix), class_of(matrix, str(format)))


def _moving(name: str) -> Callable[..., Any]:
    def move(matrix: Any, /, *args: Any, **kwargs: Any) -> Any:
        return rearranged(lambda m: getattr(m, name)(*plain(args), **plain(kwargs)), matrix)

    return move


def _become(matrix: Any, other: Any) -> Any:
    vars(matrix).clear()
    vars(matrix).update(vars(converted(other, matrix.format)))
    _note_change(matrix)
    return matrix


class _Changed(dict[int, Any]):
    """By id, the matrices that a recording has stored into."""


def _note_change(matrix: Any) -> None:
    """Once the recording ends, the matrix holds what the plain function would have left."""
    if (recording := current_recording()) is None:
        return
    outermost = recording.chain()[-1]
    if _Changed not in outermost.states:
        outermost.endings.append(functools.partial(_make_plain, outermost.states.of(_Changed)))
    outermost.states[_Changed][id(matrix)] = weakref.ref(matrix)


def _make_plain(changed: _Changed) -> None:
    for matrix in [found for one in changed.values() if (found := one()) is not None]:
        if matrix.format == "dok":
            for (row, column), value in list(matrix.items()):
                store(matrix, row, column, peeked(value))
        else:
            matrix.data = peeked(matrix.data).copy()
        unmark(matrix)


def _is_one_place(matrix: Any, key: Any) -> bool:
    if matrix.format not in ITEMISED or type(key) is not tuple or len(key) != 2:
        return False
    pairs = zip(key, matrix.shape, strict=True)
    return all(isinstance(i, int | np.integer) and -n <= i < n for i, n in pairs)


def _get_item(matrix: Any, key: Any) -> Any:
    key = plain(key)
    if not _is_one_place(matrix, key):
        return _moving("__getitem__")(matrix, key)
    row, column = (int(i) % n for i, n in zip(key, matrix.shape, strict=True))
    if matrix.format == "dok":
        return matrix.get((row, column), matrix.dtype.type(0))
    columns = matrix.rows[row]
    return matrix.data[row][columns.index(column)] if column in columns else matrix.dtype.type(0)


def _overwrite(matrix: Any, rows: Any, columns: Any, values: Any) -> None:
    if matrix.dtype.kind not in "fc":
        raise no_rule("storing in a sparse matrix of integers (make it with `dtype=float`)")
    new = Entries(values.astype(matrix.dtype), rows, columns, matrix.shape)
    if matrix.format in ITEMISED:
        for row, column, value in zip(rows.tolist(), columns.tolist(), new.data, strict=True):
            store(matrix, row, column, value)
        return _note_change(matrix)
    places, last = np.unique(new.flat_places()[::-1], return_index=True)
    old = entries_of(matrix)
    parts = [old.selected(~np.isin(old.flat_places(), places)), new.selected(len(rows) - 1 - last)]
    _become(matrix, assembled(joined(parts), class_of(matrix, matrix.format)))


def _set_item(matrix: Any, key: Any, value: Any) -> None:
    key = plain(key)
    value = arithmetic.to_dense(value) if is_sparse(value) else dense_operand(value)
    grids = np.indices(matrix.shape, sparse=True)
    rows, columns = (np.asarray(np.broadcast_to(grid, matrix.shape)[key]) for grid in grids)
    if value.size != rows.size or np.squeeze(value).shape != rows.squeeze().shape:
        value = np.broadcast_to(value, rows.shape)
    _overwrite(matrix, rows.ravel(), columns.ravel(), value.ravel())


def _setdiag(matrix: Any, values: Any, k: int = 0) -> None:
    values = dense_operand(values)
    count = min(matrix.shape[0] + min(k, 0), matrix.shape[1] - max(k, 0), *values.shape)
    values = values[:count] if values.shape else np.broadcast_to(values, count)
    _overwrite(matrix, np.arange(count) - min(k, 0), np.arange(count) + max(k, 0), values)


def _sum_duplicates(matrix: Any) -> None:
    if not has_vanished(matrix):
        _become(matrix, assembled(merged(entries_of(matrix)), class_of(matrix, matrix.format)))


def _eliminate_zeros(matrix: Any) -> None:
    _become(matrix, pruned(entries_of(matrix), class_of(matrix, matrix.format)))


def _rescale(update: Any, matrix: Any, factor: Any) -> Any:
    if np.ndim(factor):
        return NotImplemented
    if matrix.format in ITEMISED or has_vanished(matrix) or not isinstance(matrix.data, Tracked):
        return _become(matrix, mapped(matrix, lambda data: data * update(1.0, factor), linear=True))
    update(matrix.data, factor)  # other matrices may share it
    return matrix


def _add_in_place(matrix: Any, other: Any) -> Any:
    if matrix.format not in ITEMISED:
        return NotImplemented
    if is_sparse(other):
        return _become(matrix, add(matrix, other))
    _set_item(matrix, (slice(None), slice(None)), add(matrix, other))
    return matrix


def _transpose(matrix: Any, axes: Any = None, copy: bool = False) -> Any:
    if matrix.format not in ("csr", "csc", "coo") or has_vanished(matrix):
        return _moving("transpose")(matrix, axes)
    pattern = with_data(matrix, np.zeros(matrix.data.shape, bool)).transpose(axes, copy)
    return with_data(pattern, matrix.data.copy() if copy else matrix.data)


_METHODS: dict[str, Callable[..., Any]] = {
    "__add__": add,
    "__radd__": add,
    "__sub__": lambda a, b: add(a, negated(b)),
    "__rsub__": lambda a, b: add(negated(a), b),
    "__neg__": negated,
    "__abs__": lambda a: mapped(a, np.abs),
    "__mul__": arithmetic.times,
    "__rmul__": functools.partial(arithmetic.times, reflected=True),
    "__truediv__": arithmetic.divide,
    "__matmul__": arithmetic.matmul,
    "__rmatmul__": lambda a, b: arithmetic.matmul(b, a),
    "__pow__": arithmetic.raised,
    "__imul__": functools.partial(_rescale, operator.imul),
    "__itruediv__": functools.partial(_rescale, operator.itruediv),
    "__iadd__": _add_in_place,
    "__isub__": lambda a, b: _add_in_place(a, negated(b)),
    "__getitem__": _get_item,
    "__setitem__": _set_item,
    "asformat": converted,
    "astype": lambda a, dtype, casting=None, copy=True: mapped(a, lambda v: v.astype(dtype), True),
    "copy": lambda a: converted(a, None, copy=True),
    "dot": arithmetic.dot,
    "eliminate_zeros": _eliminate_zeros,
    "mean": arithmetic.mean,
    "multiply": arithmetic.multiply,
    "power": arithmetic.power,
    "setdiag": _setdiag,
    "sort_indices": _sum_duplicates,
    "sum": arithmetic.total,
    "sum_duplicates": _sum_duplicates,
    "toarray": arithmetic.to_dense,
    "todense": lambda a, order=None: arithmetic.dense_result(arithmetic.to_dense(a), a),
    "transpose": _transpose,
    "trace": lambda a, offset=0: np.sum(_METHODS["diagonal"](a, offset)),
}
for _name in ("conj", "conjugate"):
    _METHODS[_name] = lambda a, copy=True: mapped(a, np.conjugate, linear=True)
for _name in ("reshape", "diagonal", "getrow", "getcol"):
    _METHODS[_name] = _moving(_name)
for _name in FORMATS:
    _METHODS[f"to{_name}"] = lambda a, copy=False, _format=_name: converted(a, _format, copy)
for _name in "sqrt sin tan sinh tanh arcsin arctan arcsinh arctanh expm1 log1p sign".split():  # noqa: SIM905
    _METHODS[_name] = functools.partial(mapped, function=getattr(np, _name))


def _call_method(bound: Any, /, *args: Any, **kwargs: Any) -> Any:
    matrix, name, level = bound.__self__, bound.__name__, status((args, kwargs))
    involved = holds_tracked((matrix, *args))
    if not involved and level <= CONSTANT:
        return bound(*args, **kwargs) if level is PLAIN else call_on_plain(bound, args, kwargs)
    if name in _METHODS:
        return _METHODS[name](matrix, *args, **kwargs)
    # SciPy's own code, which raises if it converts a value that carries a derivative.
    return see(bound.__func__)(matrix, *args, **kwargs)


@adapter(scipy.sparse.spmatrix, scipy.sparse.sparray)
class _Operand:
    """A sparse matrix beside a tracked value, in code that is not rewritten."""

    __array_ufunc__ = None

    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix


def _forwarded(name: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: _METHODS[name](self.matrix, other)


for _name in ("add", "sub", "mul", "matmul"):
    for _dunder in (f"__{_name}__", f"__r{_name}__"):
        setattr(_Operand, _dunder, _forwarded(_dunder))
for _family in (scipy.sparse.spmatrix, scipy.sparse.sparray):
    BOUND_METHODS[_family] = lambda bound: functools.partial(_call_method, bound)
