"""Reading pandas' frames and series of plain data in staged code."""

from collections.abc import Callable
from typing import Any

from dispatchad.rewriting import hooks
from dispatchad.staging.attempt import current_attempt
from dispatchad.staging.cases import by_case, is_computed, known_key
from dispatchad.staging.choices import Choice
from dispatchad.staging.failures import UnstagedError
from dispatchad.staging.purity import check_argument, in_library
from dispatchad.tracking import operand
from dispatchad.tracking.subscripts import in_range
from dispatchad.watching.uses import consumed

_BY_LABEL, _BY_POSITION = ("loc", "at"), ("iloc", "iat")
_READERS = ("itertuples", "iterrows")


def _is_pandas(x: object, *names: str) -> bool:
    return type(x).__name__ in names and type(x).__module__.startswith("pandas")


def is_series(x: object) -> bool:
    """Or an index, which is read in the same way."""
    return _is_pandas(x, "Series", "Index", "RangeIndex")


def is_table(x: object) -> bool:
    return _is_pandas(x, "Series", "DataFrame")


def gives_rows(function: Any) -> bool:
    return is_table(getattr(function, "__self__", None)) and function.__name__ in _READERS


class Indexer:
    """`table.loc` or one of its kin."""

    def __init__(self, table: Any, name: str) -> None:
        self.table, self.name = table, name


def _read(hook: Callable[[Any, Any], Any], x: Any, key: Any) -> Any:
    with in_library():
        return current_attempt().adopted([hook(x, key)])


def attribute(table: Any, name: str) -> Any:
    if name in (*_BY_LABEL, *_BY_POSITION):
        return current_attempt().made(Indexer(table, name))
    return _read(hooks.attribute, table, name)


def item(x: Any, key: Any) -> Any:
    """`x[key]`, where a number that is computed may choose the row or the column."""
    table, name = (x.table, x.name) if type(x) is Indexer else (x, "")
    parts = list(key) if type(key) is tuple and name else [key]
    for axis, part in enumerate(parts):
        if is_computed(part):
            labels = consumed(table).axes[axis if name else -1]
            parts[axis] = _chosen_by(part, labels, name in _BY_POSITION)

    def case(*known: Any) -> Any:
        check_argument(known)
        source = _read(hooks.attribute, table, name) if name else table
        return _read(hooks.item, source, known if type(key) is tuple and name else known[0])

    return by_case(case, *parts)


def _chosen_by(number: Any, labels: Any, is_position: bool) -> Choice:
    if number.dtype.kind != "i" or number.shape:
        raise UnstagedError("it selects from a table by what is not one integer")
    if not is_position:
        return known_key(number, labels.tolist())
    position: Any = in_range(operand(number), len(labels))
    return Choice(position, range(len(labels)))
