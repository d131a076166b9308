"""Finding the variables among the arguments of a prepared function."""

import contextlib
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dispatchad import trees
from dispatchad.backends import owner_of
from dispatchad.errors import InputError
from dispatchad.ir.devices import is_device_array
from dispatchad.rewriting import see
from dispatchad.runtime.stacks import note_stacks
from dispatchad.tracking.exits import PLAIN, status
from dispatchad.watching.calls import reads_exactly

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


Wrt: TypeAlias = int | str | slice | tuple[int | str, ...]


class Form(NamedTuple):
    """How one call gave its arguments. They are numbered positional first, then by keyword."""

    positional: int
    keywords: tuple[str, ...]
    variables: tuple[int, ...]
    as_vector: bool = False
    weighted: bool = False
    structured: bool = False
    batch: str = ""  # for a method under `vmap`: which one, and along which axes
    is_row: bool = False  # whether `vmap` will stack the value


class Rearranged:
    """The function as `(x, *others)`, or for a weighted sum of its outputs `(x, v, *others)`."""

    wrapped_parts = ("function",)

    def __init__(self, function: Callable[[], Any], form: Form) -> None:
        self._function, self._form = function, form

    @property
    def function(self) -> Any:
        return self._function()

    @reads_exactly
    def __call__(self, *given: Any) -> object:
        form, rest = self._form, list(given)
        variables = list(rest.pop(0)) if form.as_vector else [rest.pop(0) for _ in form.variables]
        if not form.variables:
            del rest[0]  # a tape must have an `x`, though the function takes none
        weights = rest.pop(0) if form.weighted else None
        for place, variable in sorted(
            zip(form.variables, variables, strict=True), key=lambda p: p[0]
        ):
            rest.insert(place, variable)
        keywords = dict(zip(form.keywords, rest[form.positional :], strict=True))
        y = see(self.function)(*rest[: form.positional], **keywords)
        y = note_stacks(y) if form.is_row else y
        return y if weights is None else _weighted_sum(weights, y)


def _weighted_sum(weights: Any, y: Any) -> object:
    weights, y = (np.ravel(see(np.asarray)(one)) for one in (weights, y))
    if weights.shape != y.shape:
        raise InputError(f"v has {weights.size} entries, but the function has {y.size} outputs")
    return np.sum(weights * y)


def _make_a_vector(variables: list[Any]) -> bool:
    """In a vector with complex numbers, a real one would become complex."""
    are_scalars = all(
        isinstance(x, float | int | complex) or getattr(x, "shape", None) == () for x in variables
    )
    return are_scalars and len(set(map(np.iscomplexobj, variables))) == 1


def _is_integral(x: Any) -> bool:
    return isinstance(x, int | range) or getattr(getattr(x, "dtype", None), "kind", "f") in "biu"


def _stacked(scalars: list[Any]) -> object:
    if any(map(is_device_array, scalars)) and status(scalars) is PLAIN:
        return owner_of(*scalars).joined(scalars)
    return see(np.array)(scalars)


class Selection:
    """Tells the arguments that `wrt` selects from the others."""

    def __init__(self, f: Callable[..., Any], wrt: Wrt) -> None:
        self._wrt = wrt
        self._forms: dict[tuple[int, tuple[str, ...]], Form] = {}
        self.signature: Any = None
        with contextlib.suppress(TypeError, ValueError):  # some compiled functions have none
            self.signature = inspect.signature(f)
        self._declared = list(self.signature.parameters.values()) if self.signature else None

    def arrange(
        self, args: tuple[object, ...], kwargs: dict[str, Any], may_stack: bool = True
    ) -> tuple[Form, object, tuple[object, ...]]:
        """The form of a call, its `x`, and its other arguments."""
        key = (len(args), tuple(kwargs))
        form = self._forms.get(key)
        if form is None:
            missing = self._defaulted(*key)
            if missing:
                return self.arrange(args, {**kwargs, **missing}, may_stack)
            form = self._forms[key] = Form(*key, self._places(*key))
        given = (*args, *kwargs.values())
        if isinstance(self._wrt, int | str):
            (place,) = form.variables
            x = given[place]
            return form, list(x) if type(x) is tuple else x, given[:place] + given[place + 1 :]
        variables = [given[place] for place in form.variables]
        others = tuple([one for place, one in enumerate(given) if place not in form.variables])
        if may_stack and _make_a_vector(variables):
            return form._replace(as_vector=True), _stacked(variables), others
        return form, tuple(list(x) if type(x) is tuple else x for x in variables), others

    def selects_integers(self, args: tuple[object, ...], kwargs: dict[str, Any]) -> bool:
        """Whether a variable of this call has integers or booleans, which `x` turns to floats."""
        if args and self._wrt == 0 and type(args[0]) is np.ndarray:
            return args[0].dtype.kind in "biu"
        return any(map(_is_integral, trees.leaves(self.arrange(args, kwargs, False)[1])))

    def _names(self) -> list[str]:
        return [p.name for p in self._declared or () if p.kind in _POSITIONAL]

    def _most_positional(self) -> float:
        is_open = self._declared is None or any(p.kind is p.VAR_POSITIONAL for p in self._declared)
        return np.inf if is_open else len(self._names())

    def _wanted(self, count: int) -> list[int | str]:
        """The positions and names that `wrt` selects, given `count` positional arguments."""
        wrt, total = self._wrt, max(count, len(self._names()))
        if isinstance(wrt, slice):
            return list(range(total)[wrt])
        chosen = wrt if isinstance(wrt, tuple) else (wrt,)
        return [one + total if isinstance(one, int) and one < 0 else one for one in chosen]

    def _place(self, wanted: int | str, count: int, keywords: Sequence[str]) -> int | str:
        """The number of an argument in a call, or its name if the call leaves it out."""
        names = self._names()
        position = names.index(wanted) if isinstance(wanted, str) and wanted in names else wanted
        if isinstance(position, int) and 0 <= position < count:
            return position
        name = (
            names[position]
            if isinstance(position, int) and 0 <= position < len(names)
            else str(wanted)
        )
        return count + keywords.index(name) if name in keywords else name

    def _defaulted(self, count: int, keywords: Sequence[str]) -> dict[str, Any]:
        """The defaults of the arguments that `wrt` names but a call leaves out."""
        if isinstance(self._wrt, slice):
            return {}
        defaults = {p.name: p.default for p in self._declared or () if p.default is not p.empty}
        places = [self._place(wanted, count, keywords) for wanted in self._wanted(count)]
        return {
            name: defaults[name] for name in places if isinstance(name, str) and name in defaults
        }

    def _places(self, count: int, keywords: Sequence[str]) -> tuple[int, ...]:
        if self._declared is not None:
            self.signature.bind(*range(count), **dict.fromkeys(keywords))  # raises as `f` would
        places = [self._place(wanted, count, keywords) for wanted in self._wanted(count)]
        found = tuple(place for place in places if isinstance(place, int))
        is_short = len(found) < len(places) and not isinstance(self._wrt, slice)
        if not found or is_short or len(set(found)) < len(found):
            raise InputError(
                f"wrt={self._wrt!r} does not select distinct arguments of this call, "
                f"which has {count} by position and {list(keywords)} by keyword. "
                "Give each argument to differentiate once, by its position from 0 or by its name"
            )
        return found

    def with_variables(self, x: Any, others: tuple[Any, ...]) -> tuple[Any, ...]:
        """The function's positional arguments, given `x` apart from the others."""
        variables = [x] if isinstance(self._wrt, int | str) else list(x) if np.iterable(x) else []
        count = len(variables) + len(others)
        found = [self._place(wanted, count, ()) for wanted in self._wanted(count)]
        places = [place for place in found if isinstance(place, int)]
        if not places or len(places) != len(variables) or count > self._most_positional():
            raise InputError(
                f"a product takes (x, v, *others), in that order. With wrt={self._wrt!r}, x is the "
                "selected argument, or a tuple of them if there are several, and v is shaped like "
                "it. The other arguments follow by position, up to the last selected one"
            )
        args = list(others)
        for place, variable in sorted(
            zip(places, variables, strict=True), key=lambda pair: pair[0]
        ):
            args.insert(place, variable)
        return tuple(args)
