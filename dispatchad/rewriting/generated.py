"""Functions without source, such as the wrappers and initialisers that libraries generate.

Their code must run as it is. But where it only ever calls a name, or calls its attributes, that
name can hold a stand-in which has those calls seen.
"""

import builtins
import dataclasses
import dis
import functools
import inspect
import types
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from dispatchad.cpython import copy_of_function
from dispatchad.rewriting.source import HOOKS, nested_code

Path: TypeAlias = tuple[str, ...]  # a variable, then attributes

# These need their caller's own frame.
FRAME_BOUND = (super, locals, vars, globals, dir, eval, exec, warnings.warn)
# Python reads these from the dict itself.
_MODULE_NAMES = ("__name__", "__file__", "__builtins__", "__package__", "__spec__")


@dataclasses.dataclass
class _Uses:
    leading: set[Path] = dataclasses.field(default_factory=set)  # to a call, or to a store
    as_values: set[Path] = dataclasses.field(default_factory=set)
    assigns_globals: bool = False

    def can_replace(self, path: Path) -> bool:
        return path in self.leading and path not in self.as_values


_USES: weakref.WeakKeyDictionary[types.CodeType, _Uses] = weakref.WeakKeyDictionary()


def _span(step: dis.Instruction) -> tuple[object, tuple[int, int]]:
    """Where its expression starts and ends."""
    at = step.positions or dis.Positions()
    return (at.lineno, at.col_offset), (at.end_lineno or 0, at.end_col_offset or 0)


def _is_called(step: dis.Instruction, steps: Sequence[dis.Instruction]) -> bool:
    """Whether the smallest expression that starts with this one is a call."""
    start, end = _span(step)
    around = [x for x in steps if _span(x)[0] == start and _span(x)[1] > end]
    nearest = min((_span(x)[1] for x in around), default=None)
    return any(x.opname.startswith("CALL") and _span(x)[1] == nearest for x in around)


def _mentions(steps: Sequence[dis.Instruction]) -> Iterator[tuple[Path, bool]]:
    """Each path, and whether it is only called or has an attribute stored."""
    for place, step in enumerate(steps):
        is_variable = step.opcode in (*dis.haslocal, *dis.hasfree) or step.opname == "LOAD_GLOBAL"
        if not is_variable or step.opname == "MAKE_CELL":
            continue
        *others, name = step.argval if type(step.argval) is tuple else [step.argval]
        yield from [((other,), False) for other in others]
        path: Path = (name,)
        last = place
        while steps[last + 1].opname in ("LOAD_ATTR", "LOAD_METHOD"):
            path, last = (*path, steps[last + 1].argval), last + 1
        is_led_on = steps[last + 1].opname == "STORE_ATTR" or _is_called(steps[last], steps)
        yield path, "LOAD" in step.opname and is_led_on


def _uses_in(code: types.CodeType) -> _Uses:
    if code not in _USES:
        uses = _Uses()
        for one in nested_code(code):
            steps = [x for x in dis.get_instructions(one) if x.opname != "EXTENDED_ARG"]
            uses.assigns_globals |= any(x.opname == "STORE_GLOBAL" for x in steps)
            for path, leads_on in _mentions(steps):
                uses.leading |= {path[: k + 1] for k in range(len(path)) if leads_on}
                uses.as_values |= set() if leads_on else {path}
        _USES[code] = uses
    return _USES[code]


def _stand_in(x: object, path: Path, uses: _Uses) -> object:
    if not uses.can_replace(path) or any(x is one for one in FRAME_BOUND):
        return x
    return _Seen(x, path, uses)


class _Seen:
    __slots__ = ("parts",)

    def __init__(self, *parts: object) -> None:
        object.__setattr__(self, "parts", parts)

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        return HOOKS.see(object.__getattribute__(self, "parts")[0])(*args, **kwargs)

    def __getattribute__(self, name: str) -> object:
        target, path, uses = object.__getattribute__(self, "parts")
        return _stand_in(HOOKS.attribute(target, name), (*path, name), uses)

    def __setattr__(self, name: str, value: object) -> None:
        HOOKS.set_attribute(object.__getattribute__(self, "parts")[0], name, value)


class _Globals(dict[str, Any]):
    """A live view of a function's globals and builtins."""

    def __init__(self, function: types.FunctionType, uses: _Uses) -> None:
        self._scopes, self._uses = (function.__globals__, vars(builtins)), uses
        self.update({name: x for name, x in self._scopes[0].items() if name in _MODULE_NAMES})

    def __missing__(self, name: str) -> object:
        scope = self._scopes[0] if name in self._scopes[0] else self._scopes[1]
        return _stand_in(scope[name], (name,), self._uses)


def _cell(name: str, cell: types.CellType, uses: _Uses) -> types.CellType:
    if not uses.can_replace((name,)) or cell == types.CellType():
        return cell
    return types.CellType(_stand_in(cell.cell_contents, (name,), uses))


def with_calls_seen(function: types.FunctionType) -> Callable[..., Any]:
    code, uses = function.__code__, _uses_in(function.__code__)
    if not uses.leading or not {"globals", "locals", "vars", "eval", "exec"}.isdisjoint(
        code.co_names
    ):
        return function
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    namespace = function.__globals__ if uses.assigns_globals else _Globals(function, uses)
    closure = tuple(_cell(name, cell, uses) for name, cell in cells)
    copy = copy_of_function(function, code=code, globals=namespace, closure=closure)
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    if not any(uses.can_replace((name,)) for name in parameters):
        return copy
    return functools.partial(_call_with_stand_ins, copy, uses)


def _call_with_stand_ins(function: Any, uses: _Uses, /, *args: object, **kwargs: object) -> Any:
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    for name, parameter in bound.signature.parameters.items():
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            bound.arguments[name] = _stand_in(bound.arguments[name], (name,), uses)
    return function(*bound.args, **bound.kwargs)
