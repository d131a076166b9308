"""What a function reads of an outside DataFrame or Series: its labels, and the columns used."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from dispatchad.private_names import column_values, numbers_behind
from dispatchad.watching import Watcher, uses
from dispatchad.watching.fingerprints import has_same_content
from dispatchad.watching.foreign import READERS
from dispatchad.watching.reads import Read
from dispatchad.watching.watcher import Outside

_FORM = frozenset({"shape", "size", "ndim", "empty", "index", "columns"})


def _values(table: Any, position: int) -> Any:
    return table.array if table.ndim == 1 else column_values(table, position)


def _same_values(table: Any, position: int, saved: tuple[Any, bytes | None]) -> bool:
    values, (copy, content) = _values(table, position), saved
    if values.dtype is not copy.dtype and values.dtype != copy.dtype:
        return False
    if content is None:
        return has_same_content(values, copy)
    numbers = np.ascontiguousarray(numbers_behind(values))
    if numbers.dtype.hasobject:
        return numbers.tobytes() == content
    return numbers.nbytes == len(content) and content.startswith(numbers)  # type: ignore[arg-type]


def _read_column(watcher: Watcher, entry: Outside, position: int) -> None:
    def first() -> Read:
        # The bytes of objects are their addresses, which the copy keeps in use.
        copy = _values(entry.target, position).copy()
        numbers = numbers_behind(copy)
        saved = (copy, numbers.tobytes() if type(numbers) is np.ndarray else None)
        return Read(entry.name, _same_values, entry.target, position, saved, True, entry.origin)

    watcher.note(entry.target, position, first)


def _same_labels(table: Any, axis: str, saved: tuple[Any, Any]) -> bool:
    labels, (before, names) = getattr(table, axis), saved
    return bool((labels is before or labels.identical(before)) and labels.names == names)


def _read_labels(watcher: Watcher, entry: Outside) -> None:
    table = entry.target
    for axis in ("index", "columns")[: table.ndim]:
        saved = (getattr(table, axis), list(getattr(table, axis).names))
        read = Read(entry.name, _same_labels, table, axis, saved, True, entry.origin)
        watcher.note(table, axis, lambda read=read: read)  # type: ignore[misc]


def _read_table(watcher: Watcher, entry: Outside) -> Iterable[object]:
    _read_labels(watcher, entry)
    for position in range(1 if entry.target.ndim == 1 else entry.target.shape[1]):
        _read_column(watcher, entry, position)
    if entry.target.ndim == 1:
        name = Read(entry.name, getattr, entry.target, "name", origin=entry.origin)
        watcher.note_value(entry.target, "name", name)
    attrs = Read(entry.name, getattr, entry.target, "attrs", origin=entry.origin)
    watcher.note_value(entry.target, "attrs", attrs)
    return [entry.target.attrs]


def _read_columns(watcher: Watcher, entry: Outside, key: object) -> bool:
    names, columns = key if type(key) is list else [key], entry.target.columns
    if not columns.is_unique or columns.nlevels > 1:
        return False
    if not all(type(name) in (str, int) and name in columns for name in names):
        return False
    uses.consumed(key)
    _read_labels(watcher, entry)
    for name in names:
        _read_column(watcher, entry, columns.get_loc(name))
    return True


def _read_attribute(watcher: Watcher, entry: Outside, name: str) -> bool:
    if name in _FORM:
        _read_labels(watcher, entry)
        return True
    is_column = not hasattr(pd.DataFrame, name) and name not in vars(entry.target)
    return is_column and _read_columns(watcher, entry, name)


READERS.update({pd.DataFrame: _read_table, pd.Series: _read_table, pd.Index: lambda *_: ()})
uses.ITEM_READERS[pd.DataFrame] = _read_columns
uses.ATTRIBUTE_READERS[pd.DataFrame] = _read_attribute
