"""A tracked vector as one of pandas' extension arrays. As in a float column, NaN is missing."""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import extensions, indexers

from dispatchad.overloads.numpy import creation
from dispatchad.overloads.numpy.choices import guarded_choice
from dispatchad.overloads.pandas.reductions import RUNNING, reduced, running
from dispatchad.overloads.pandas.segments import mapped_segments, reduced_segments
from dispatchad.tracking import Tracked, as_tracked_array, plain
from dispatchad.tracking.elementwise import COMPARISONS, as_number
from dispatchad.tracking.exits import ACTIVE, no_rule, status
from dispatchad.tracking.protocols import ARITHMETIC, UNARY

_TABLES = (pd.Series, pd.DataFrame, pd.Index)


class TrackedDtype(extensions.ExtensionDtype):  # type: ignore[misc]
    _metadata = ("numpy_dtype",)
    _is_numeric, na_value = True, np.nan

    def __init__(self, numpy_dtype: Any) -> None:
        self.numpy_dtype = np.dtype(numpy_dtype)

    type = property(lambda self: self.numpy_dtype.type)
    kind = property(lambda self: self.numpy_dtype.kind)
    name = property(lambda self: self.numpy_dtype.name)
    itemsize = property(lambda self: self.numpy_dtype.itemsize)
    _is_boolean = property(lambda self: self.kind == "b")

    @classmethod
    def construct_array_type(cls) -> Any:
        return Column

    @classmethod
    def construct_from_string(cls, string: str) -> Any:
        raise TypeError(f"Cannot construct a 'TrackedDtype' from '{string}'")

    def _get_common_dtype(self, dtypes: Sequence[Any]) -> Any:
        bare = list(map(bare_dtype, dtypes))
        return TrackedDtype(np.result_type(*bare)) if all(map(holds_numbers, bare)) else None


def bare_dtype(dtype: Any) -> Any:
    return dtype.numpy_dtype if type(dtype) is TrackedDtype else dtype


def holds_numbers(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biufc"


def bare(x: Any) -> Any:
    """What NumPy is to get for an operand."""
    if type(x) is Column:
        return x.numbers
    if isinstance(x, pd.Series | pd.Index):
        return bare(x.array)
    if isinstance(x, extensions.ExtensionArray):
        x = x.to_numpy(float, na_value=np.nan) if pd.isna(x).any() else x.to_numpy()
    if type(x) is np.ndarray and x.dtype.kind == "O":
        return creation.array([np.nan if one is None else one for one in x.flat]).reshape(x.shape)
    return np.nan if x is None or x is pd.NA else x


class Column(extensions.ExtensionArray):  # type: ignore[misc]
    __array_priority__ = 2000

    def __init__(self, numbers: Any, source: tuple[Any, int] | None = None) -> None:
        """`source` is a matrix and a position, if `numbers` is that column of it."""
        self.numbers: Any = as_tracked_array(numbers)
        self.source = source

    dtype = property(lambda self: TrackedDtype(self.numbers.dtype))
    nbytes = property(lambda self: self.numbers.nbytes)

    @classmethod
    def _from_sequence(cls, scalars: Any, *, dtype: Any = None, copy: bool = False) -> "Column":
        numbers = creation.array(
            bare(scalars) if hasattr(scalars, "dtype") else list(map(bare, scalars))
        )
        if not holds_numbers(numbers.dtype) or numbers.ndim != 1:
            raise TypeError("a column of tracked values holds only numbers")
        wanted = numbers.dtype if dtype is None else bare_dtype(dtype)
        return cls(numbers.astype(wanted) if wanted.kind in "fc" else numbers)

    @classmethod
    def _from_factorized(cls, values: Any, original: "Column") -> "Column":
        return cls(values)

    @classmethod
    def _concat_same_type(cls, to_concat: Sequence["Column"]) -> "Column":
        return cls(np.concatenate([one.numbers for one in to_concat]))

    def _values_for_factorize(self) -> tuple[Any, Any]:
        return np.asarray(plain(self.numbers, "using a column as a key")), np.nan

    def _values_for_argsort(self) -> Any:
        return guarded_choice(lambda x: np.unique(x, return_inverse=True)[1], self.numbers)

    def _rank(self, **options: Any) -> Any:
        options.pop("axis", None)
        return (
            pd.Series(np.where(self.isna(), np.nan, self._values_for_argsort()))
            .rank(**options)
            .array.to_numpy()
        )

    def argmin(self, skipna: bool = True) -> int:
        return int(np.nanargmin(self.numbers) if skipna else np.argmin(self.numbers))

    def argmax(self, skipna: bool = True) -> int:
        return int(np.nanargmax(self.numbers) if skipna else np.argmax(self.numbers))

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[Any]:
        yield from map(as_number, self.numbers)

    def _key(self, key: Any) -> Any:
        parts = [one for one in key if one is not ...] if type(key) is tuple else [key]
        return indexers.check_array_indexer(self, plain(bare(parts[0]))) if parts else slice(None)

    def __getitem__(self, key: Any) -> Any:
        key = self._key(key)
        if type(key) is slice and key == slice(None):
            return Column(self.numbers, self.source)
        found = self.numbers[key]
        return Column(found) if found.ndim else found

    def __setitem__(self, key: Any, value: Any) -> None:
        key, value = self._key(key), bare(value)
        if self.dtype.kind not in "fc":
            self.source = None
            self.numbers = as_tracked_array(
                self.numbers.astype(np.result_type(self.numbers, value))
            )
        is_one = isinstance(key, int | np.integer) and np.ndim(value) == 1
        self.numbers[key] = value[0] if is_one else value

    def take(self, indices: Any, *, allow_fill: bool = False, fill_value: Any = None) -> "Column":
        places = extensions.take(
            np.arange(len(self)), indices, allow_fill=allow_fill, fill_value=-1
        )
        found = self.numbers[places] if len(self) else np.zeros(len(places))
        return Column(
            np.where(places < 0, bare(fill_value), found) if (places < 0).any() else found
        )

    def copy(self) -> "Column":
        return Column(self.numbers.copy())

    def isna(self) -> Any:
        if self.dtype.kind not in "fc":
            return np.zeros(len(self), bool)
        return np.array(plain(np.isnan(self.numbers)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        """pandas can still move and add tracked scalars, as objects."""
        if status(self.numbers) is not ACTIVE or not (dtype is None or np.dtype(dtype) == object):
            return np.array(plain(self.numbers, "converting a column to plain numbers"), dtype)
        objects = np.fromiter(self, object, len(self))
        objects[self.isna()] = np.nan
        return objects

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        dtype = bare_dtype(pd.api.types.pandas_dtype(dtype))
        if not holds_numbers(dtype):
            return super().astype(dtype, copy)
        numbers = self.numbers.astype(dtype, copy=copy)
        return Column(numbers) if dtype.kind in "fc" else np.asarray(plain(numbers))

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if any(isinstance(x, _TABLES) for x in inputs):
            return NotImplemented
        if "out" in kwargs:
            kwargs["out"] = tuple(map(bare, kwargs["out"]))
        found = getattr(ufunc, method)(*map(bare, inputs), **kwargs)
        return tuple(map(_as_column, found)) if type(found) is tuple else _as_column(found)

    def _reduce(
        self, name: str, *, skipna: bool = True, keepdims: bool = False, **options: Any
    ) -> Any:
        options.pop("axis", None)
        found = reduced(name, self.numbers, skipna=skipna, **options)
        return Column(np.reshape(found, 1)) if keepdims else found

    def _accumulate(self, name: str, *, skipna: bool = True, **options: Any) -> "Column":
        return Column(running(name, self.numbers, skipna))

    def _quantile(self, qs: Any, interpolation: str) -> "Column":
        return Column(np.quantile(self.numbers[~self.isna()], qs, method=interpolation))  # type: ignore[call-overload]

    def _groupby_op(
        self,
        *,
        how: str,
        has_dropped_na: bool,
        min_count: int,
        ngroups: int,
        ids: Any,
        **options: Any,
    ) -> Any:
        if how in ("rank", "idxmin", "idxmax"):
            return self._by_order(how, ids, **options)
        order = np.argsort(ids, kind="stable")[np.count_nonzero(ids < 0) :]
        lengths = np.bincount(ids[order], minlength=ngroups)
        segments = self.numbers[order], np.cumsum(lengths) - lengths, lengths
        if how not in RUNNING:
            reduce = functools.partial(reduced, how, min_count=min_count, **options)
            return _as_column(reduced_segments(reduce, *segments))
        places = np.full(len(self), -1)
        places[order] = np.arange(len(order))
        totals = mapped_segments(
            functools.partial(running, how, skipna=options.get("skipna", True)), *segments
        )
        return Column(totals).take(places, allow_fill=True)

    def _by_order(self, how: str, ids: Any, **options: Any) -> Any:
        ranks = pd.Series(np.where(self.isna(), np.nan, self._values_for_argsort()))
        if "ties_method" in options:
            options["method"] = options.pop("ties_method")
        return getattr(ranks.groupby(np.where(ids < 0, np.nan, ids)), how)(**options).to_numpy()

    def interpolate(
        self,
        *,
        method: str,
        index: Any,
        limit: Any,
        limit_direction: Any,
        limit_area: Any,
        **_: Any,
    ) -> "Column":
        if method not in ("linear", "index", "values", "time"):
            raise no_rule(f"interpolate(method={method!r})")
        known = ~self.isna()
        places = np.arange(len(self)) if method == "linear" else np.asarray(index).astype(float)
        limits = {"limit": limit, "limit_direction": limit_direction, "limit_area": limit_area}
        is_left = pd.Series(np.where(known, 0.0, np.nan)).interpolate(**limits).isna().to_numpy()
        order = np.flatnonzero(known)[np.argsort(places[known])]
        filled = np.interp(places, places[order], self.numbers[order]) if known.any() else np.nan
        return Column(np.where(known | is_left, self.numbers, filled))

    def round(self, decimals: int = 0, *args: Any, **kwargs: Any) -> "Column":
        return Column(np.round(self.numbers, decimals))

    def any(self, **options: Any) -> Any:
        return reduced("any", self.numbers)

    def all(self, **options: Any) -> Any:
        return reduced("all", self.numbers)

    def _formatter(self, boxed: bool = False) -> Callable[[Any], str]:
        return lambda x: str(x.peek() if isinstance(x, Tracked) else x)


def _as_column(x: Any) -> Any:
    return Column(x) if isinstance(x, Tracked) and x.ndim == 1 else x


def _operator(name: str, swap: bool) -> Callable[..., Any]:
    function = getattr(operator, f"__{name}__")

    def apply(self: Column, *others: Any) -> Any:
        if any(isinstance(x, _TABLES) for x in others):
            return NotImplemented
        operands = [self.numbers, *map(bare, others)]
        with np.errstate(all="ignore"):
            return _as_column(function(*operands[:: -1 if swap else 1]))

    return apply


for _name in (*ARITHMETIC, *COMPARISONS, *UNARY):
    setattr(Column, f"__{_name}__", _operator(_name, swap=False))
for _name in ARITHMETIC:
    setattr(Column, f"__r{_name}__", _operator(_name, swap=True))
