"""Series and DataFrames made from tracked values."""

import functools
from typing import Any

import numpy as np
import pandas as pd

from dispatchad import trees
from dispatchad.overloads.numpy import creation
from dispatchad.overloads.pandas.column import Column
from dispatchad.overloads.pandas.tables import TABLES, like, settled
from dispatchad.tracking import Tracked, plain, replaces
from dispatchad.tracking.elementwise import as_number
from dispatchad.tracking.exits import CONSTANT, status


def for_pandas(x: Any) -> Any:
    """Tracked vectors as columns, and scalars as Python's, to which pandas would convert them."""

    def converted(one: Any) -> Any:
        if not isinstance(one, Tracked):
            return one
        if status(one) <= CONSTANT:
            return plain(one)
        numbers = creation.array(one)
        if numbers.ndim == 2:
            return like(pd.DataFrame(np.zeros(numbers.shape)), numbers)
        return Column(numbers) if numbers.ndim else as_number(numbers[()])

    return trees.mapped(converted, x, trees.items)


def _make(kind: Any, data: Any = None, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = plain((args, kwargs), "using it as a label")
    if status(data) <= CONSTANT:
        return kind(plain(data), *args, **kwargs)
    dtype = kwargs.pop("dtype", None)
    if isinstance(data, Tracked):
        layout = kind(np.zeros(data.shape)[()], *args, **kwargs)
        made = like(layout, creation.array(data).reshape(layout.shape if data.shape else ()))
    elif (
        kind is pd.DataFrame
        and type(data) in (list, tuple)
        and any(isinstance(x, Tracked) and x.shape for x in data)
    ):
        return _make(kind, creation.array(data), *args, dtype=dtype, **kwargs)
    else:
        made = settled(kind(for_pandas(data), *args, **kwargs))
    return made if dtype is None else made.astype(dtype)


for _kind in TABLES:
    replaces(_kind)(functools.partial(_make, _kind))
