"""`vmap`: a function applied to each row of a batch."""

import copy
import functools
import inspect
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dispatchad.api import axes
from dispatchad.api.axes import Argument, Axes
from dispatchad.api.prepared import BatchNotStagedError, PreparedFunction, is_published_as
from dispatchad.api.selection import Form
from dispatchad.errors import InputError
from dispatchad.ir import current_recording
from dispatchad.rewriting import see
from dispatchad.runtime.eager import answer_eagerly
from dispatchad.runtime.plan import MISSED
from dispatchad.runtime.replayable import Replayable
from dispatchad.runtime.request import NEW, VALUE, Request
from dispatchad.runtime.stacks import note_stacks
from dispatchad.staging.rows import Rows, Stacks, empty_stacks, staged_rows
from dispatchad.watching.calls import reads_exactly
from dispatchad.watching.uses import consumed

# Fewer calls of a prepared function take less time than recording their batch would.
_FEWEST_COMPILED = 100


class MappedFunction:
    """What `vmap` returns."""

    wrapped_parts = ("_f",)
    maps_rows = True

    def __init__(self, f: Callable[..., Any], in_axes: Axes, out_axes: Axes) -> None:
        functools.update_wrapper(self, f, updated=())
        self._f, self._in_axes, self._out_axes = f, in_axes, out_axes
        self._must_stage = False
        inner = _prepared_within(f)
        self._prepared = inner and inner._replace(levels=[*inner.levels, (in_axes, out_axes)])
        self._label = repr(self._prepared[1:]) if self._prepared else ""

    def __get__(self, instance: object, owner: object = None) -> Callable[..., Any]:
        if instance is None:
            return self
        if isinstance(self._in_axes, tuple | list):  # its first entry is for the instance
            return functools.partial(self, instance)
        return MappedFunction(types.MethodType(self._f, instance), self._in_axes, self._out_axes)

    @reads_exactly
    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        if kwargs:
            args, kwargs = self._by_position(args, kwargs)
        if self._prepared and current_recording() is None:
            found = self._compiled(self._prepared, args, kwargs)
            if found is not MISSED:
                return found
        stacked = self._stacked(self._rows(args, kwargs))
        return note_stacks(axes.with_axes_moved(stacked, self._out_axes))

    def _stacked(self, rows: Rows) -> object:
        stacks = staged_rows(rows) if rows.count else _without_rows(rows)
        if stacks is not None:
            return axes.with_leaves(stacks.example, stacks.arrays)
        if self._must_stage:
            raise BatchNotStagedError
        return axes.stacked(map(rows.result_of, range(rows.count)))

    def _rows(self, args: tuple[object, ...], kwargs: dict[str, object]) -> Rows:
        given = axes.positional(args, self._in_axes)
        keyword_axes = None if isinstance(self._in_axes, tuple | list) else self._in_axes
        named = {name: Argument(x, keyword_axes, name) for name, x in kwargs.items()}

        def result_of(index: object) -> object:
            keywords = {name: one.row(index) for name, one in named.items()}
            return self._function()(*[one.row(index) for one in given], **keywords)

        return Rows(axes.batch_size([*given, *named.values()]), result_of, axes.by_path)

    def _function(self) -> Any:
        is_replayed = isinstance(self._f, PreparedFunction) and current_recording() is None
        return self._f._unflattened if is_replayed else see(self._f)  # type: ignore[attr-defined]

    def _by_position(
        self, args: tuple[object, ...], kwargs: dict[str, object]
    ) -> tuple[tuple[object, ...], dict[str, object]]:
        """The call, with the keywords that `in_axes` has an entry for moved to their places."""
        wanted = len(self._in_axes) if isinstance(self._in_axes, tuple | list) else 0
        if len(args) >= wanted:
            return args, kwargs
        names = _parameters(self._f)[len(args) : wanted]
        if not set(names) <= kwargs.keys():
            return args, kwargs
        rest = {name: x for name, x in kwargs.items() if name not in names}
        return (*args, *[kwargs[name] for name in names]), rest

    def _compiled(
        self, prepared: "_Prepared", args: tuple[object, ...], kwargs: dict[str, object]
    ) -> Any:
        """The whole batch from one of the prepared function's tapes. MISSED if rows are better."""
        function, method, levels = prepared
        form = _form(len(args), tuple(kwargs), self._label)
        given = (*args, *kwargs.values()) if kwargs else args
        if (found := function._batched_again(form, given)) is not MISSED:
            return found
        if (count := self._rows(args, kwargs).count) < _FEWEST_COMPILED:
            return MISSED
        mapping = functools.partial(_nested, levels)
        return function._batched(form, method, mapping, count, given)

    def __reduce__(self) -> Any:
        if is_published_as(self):
            return vars(self)["__qualname__"]  # the decorator has taken the function's name
        return vmap, (self._f, self._in_axes, self._out_axes)

    def __repr__(self) -> str:
        return f"<vmap of {self._f!r}>"


class _Prepared(NamedTuple):
    """A method of a prepared function, and the axes of each `vmap` around it, innermost first."""

    function: PreparedFunction
    method: str
    levels: list[tuple[Axes, Axes]]


def _prepared_within(f: Any) -> _Prepared | None:
    if type(f) is MappedFunction:
        return f._prepared
    if type(f) is PreparedFunction:
        return _Prepared(f, "__call__", [])
    owner = f.__self__ if type(f) is types.MethodType else None
    return _Prepared(owner, f.__name__, []) if type(owner) is PreparedFunction else None


def _parameters(f: Callable[..., Any]) -> list[str]:
    """A method of a prepared function takes that function's, and a product a vector as well."""
    prepared = _prepared_within(f)
    names = list(inspect.signature(prepared.function if prepared else f).parameters)
    takes_vector = prepared and prepared.method in ("jvp", "vjp", "hvp", "weighted_hessian")
    return [] if takes_vector else names


@functools.lru_cache(maxsize=256)
def _form(positional: int, keywords: tuple[str, ...], label: str) -> Form:
    return Form(positional, keywords, (), batch=label)


def _nested(levels: list[tuple[Axes, Axes]], f: Callable[..., Any]) -> MappedFunction:
    for level in levels:
        f = mapped = MappedFunction(f, *level)
    mapped._must_stage = True
    return mapped


def _without_rows(rows: Rows) -> Stacks:
    """If the function cannot be staged, only running it would tell its result's shape."""
    found: list[Stacks | None] = []

    @reads_exactly
    def find(x: object = None) -> object:
        found.append(empty_stacks(rows))
        return x

    if current_recording() is None:
        answer_eagerly(Request(VALUE, NEW, 0.0), find, (), "numpy")
    else:
        find()
    return found[0] or Stacks(0.0, [np.zeros(0)])


@reads_exactly
def vmap(f: Callable[..., Any], in_axes: Axes = 0, out_axes: Axes = 0) -> Callable[..., Any]:
    """A function that applies `f` to each row of its arguments, and stacks the results.

    `in_axes` is the axis to map over, or a tuple with one for each positional argument. None
    shares an argument between the rows. `out_axes` is where the new axis goes in the result, which
    may be a tuple or a structure.

    It equals the Python loop, whatever `f` does. Within `prepare`, or around a prepared function or
    one of its methods, the whole batch is compiled.
    """
    if isinstance(f, Replayable) or not callable(f):
        raise InputError(
            f"vmap takes a function, not this {type(f).__name__}. For a derivative of each row, "
            "use ad.vmap(ad.prepare(f).gradient)"
        )
    axes.check_axes(consumed(in_axes), "in_axes")
    axes.check_axes(consumed(out_axes), "out_axes")
    return MappedFunction(f, *copy.deepcopy((in_axes, out_axes)))
