"""What rewritten code calls for operators and comparisons."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from dispatchad.ir import current_recording
from dispatchad.ir.devices import is_jax_array
from dispatchad.rewriting.callables import see
from dispatchad.rewriting.hooks import (
    COMPILED,
    DIRECT,
    NUMERIC,
    SCALARS,
    TRACKED,
    has_python_method,
    hook,
    special_method,
)
from dispatchad.rewriting.nodes import COMPARISONS, OPERATORS
from dispatchad.rewriting.printing import percent_format
from dispatchad.rewriting.promotion import can_hold_tracked, is_fresh, note_fresh, promoted
from dispatchad.rewriting.source import HOOKS
from dispatchad.tracking.deferral import is_duck
from dispatchad.tracking.elementwise import misses_array_cache
from dispatchad.tracking.exits import CONSTANT, reaches_active, status, writable
from dispatchad.tracking.immutability import update_rebinds
from dispatchad.tracking.protocols import MIRRORED
from dispatchad.tracking.tracked import TrackedArray, TrackedInstance
from dispatchad.tracking.values import as_instance, as_tracked_array
from dispatchad.tracking.workspace_views import resolved
from dispatchad.tracking.workspaces import WORKSPACES
from dispatchad.watching import current_watcher, uses
from dispatchad.watching.calls import reads_exactly
from dispatchad.watching.uses import consumed


def _meeting(x: Any, other: Any) -> Any:
    """A plain array's compiled operator would call the protocols of a duck as they are."""
    if not issubclass(type(x), np.ndarray) or x.dtype.kind not in "biufc":
        return x
    if not (is_duck(x) or is_duck(other)) or not (
        status(other) > CONSTANT or reaches_active(other)
    ):
        return x
    return as_instance(consumed(x)) if is_duck(x) else as_tracked_array(consumed(x))


def _operate(name: str, a: Any, b: Any) -> Any:
    """Python's protocol for a binary operator."""
    native, forward, reflected = getattr(operator, f"__{name}__"), f"__{name}__", f"__r{name}__"
    if current_recording() is None:
        return native(a, b)
    a, b = _meeting(a, b), _meeting(b, a)
    is_alike = type(a) is type(b) and a.__class__ is b.__class__
    attempts = [(a, forward, b), (b, reflected, a)][: 1 if is_alike else 2]
    if not any(has_python_method(x, method) for x, method, _ in attempts):
        return native(consumed(a), consumed(b))
    left, right = (x.__class__ if type(x) is TrackedInstance else type(x) for x in (a, b))
    overrides = getattr(right, reflected, None) is not getattr(left, reflected, None)
    if (overrides and issubclass(right, left)) or (type(a) in TRACKED and is_jax_array(b)):
        attempts.reverse()
    for x, method, other in attempts:
        if type(x) in (list, tuple, str):
            continue  # their concatenation and repetition come last
        bound = special_method(x, method)
        if bound is not None and (result := bound(other)) is not NotImplemented:
            return result
    return native(consumed(a), consumed(b))


def _read_operands(name: str, a: Any, b: Any) -> tuple[Any, ...]:
    watcher = current_watcher()
    if watcher is None or (name == "add" and type(a) is type(b) is str):
        return a, b
    if name == "add" and type(a) is type(b) and type(a) in (list, tuple):
        uses.read_members(watcher, a)
        uses.read_members(watcher, b)
        return a, b
    return uses.operands(watcher, (a, b))


def _binary(name: str) -> Callable[[Any, Any], Any]:
    native = getattr(operator, f"__{name}__")

    def binary(a: Any, b: Any) -> Any:
        if type(a) in NUMERIC and type(b) in NUMERIC:
            return native(a, b)
        if WORKSPACES:
            a, b = resolved(a), resolved(b)
        if type(a) not in COMPILED or type(b) not in COMPILED:
            return _operate(name, a, b)
        a, b = _read_operands(name, a, b)
        if type(a) in DIRECT and type(b) in DIRECT:
            return native(a, b)
        return note_fresh([native(*_with_lists_tracked(a, b))])

    return reads_exactly(binary)


def _with_lists_tracked(a: Any, b: Any) -> tuple[Any, Any]:
    """A list of tracked values that meets a plain array must not become an object array."""
    if type(b) in (list, tuple) and status(b) > CONSTANT:
        return a, see(np.asarray)(b)
    if type(a) in (list, tuple) and status(a) > CONSTANT:
        return see(np.asarray)(a), b
    return a, b


def _unary(name: str) -> Callable[[Any], Any]:
    native = getattr(operator, name)

    def unary(x: Any) -> Any:
        x = resolved(x)
        if has_python_method(x, f"__{name}__"):
            return special_method(x, f"__{name}__")()
        return note_fresh([native(consumed(x))])

    return reads_exactly(unary)


@reads_exactly
def update(name: str, a: Any, b: Any) -> Any:
    """Python's protocol for `a op= b`."""
    target, b = resolved(a), resolved(b)
    if issubclass(type(target), np.ndarray) and target.dtype.kind in "fc" and reaches_active(b):
        target = writable(target)
    result = _updated(name, target, b)
    return a if result is target else result


def _updated(name: str, a: Any, b: Any) -> Any:
    if has_python_method(a, f"__i{name}__"):
        result = special_method(a, f"__i{name}__")(b)
        return _operate(name, a, b) if result is NotImplemented else result
    if hasattr(type(a), f"__i{name}__") and not update_rebinds(a):
        if (watcher := current_watcher()) is not None:
            b = uses.updated_with(watcher, a, b)
        return getattr(operator, f"__i{name}__")(a, b)
    return getattr(HOOKS, name)(a, b)


def _in_place(name: str) -> Callable[[Any, Any, bool], Any]:
    native = getattr(operator, f"__i{name}__")

    def in_place(a: Any, b: Any, is_local: bool) -> Any:
        if type(a) in NUMERIC and type(b) in NUMERIC:
            if type(a) is not TrackedArray or not update_rebinds(a):
                return native(a, b)
        elif can_hold_tracked(a) and status(b) > CONSTANT:
            box = [a]
            del a
            tracked = promoted(box, 1, is_local or is_fresh(box[0]))
            a = box[0] if tracked is None else tracked
        return update(name, a, b)

    return in_place


for _name in OPERATORS.values():
    if _name in ("neg", "pos", "invert"):
        setattr(HOOKS, _name, _unary(_name))
    else:
        setattr(HOOKS, _name, _binary(_name))
        setattr(HOOKS, f"i{_name}", _in_place(_name))


_remainder = HOOKS.mod


@hook
def mod(a: Any, b: Any) -> Any:
    return percent_format(a, consumed(b)) if type(a) is str else _remainder(a, b)


def _comparison(name: str) -> Callable[[Any, Any], Any]:
    native, forward, mirrored = getattr(operator, name), f"__{name}__", f"__{MIRRORED[name]}__"

    def compare(a: Any, b: Any) -> Any:
        if type(a) in NUMERIC and type(b) in NUMERIC:
            return native(a, b)
        a, b = resolved(a), resolved(b)
        if type(a) in DIRECT and type(b) in DIRECT:
            return native(consumed(a), consumed(b))
        a, b = _meeting(a, b), _meeting(b, a)
        if type(a) is np.ndarray or type(b) is np.ndarray:
            if name in ("eq", "ne") and misses_array_cache(a, b):
                return np.full(np.shape(consumed((a, b))[0]), name == "ne")
            return native(*_with_lists_tracked(*_read_operands(name, a, b)))
        is_subclass = type(a) is not type(b) and issubclass(type(b), type(a))
        for x, method, other in [(a, forward, b), (b, mirrored, a)][:: -1 if is_subclass else 1]:
            if has_python_method(x, method):
                if (result := special_method(x, method)(other)) is not NotImplemented:
                    return result
            elif type(x) not in SCALARS and getattr(type(x), method) is not vars(object)[method]:
                return native(consumed(a), consumed(b))  # a compiled method comes first
        if (watcher := current_watcher()) is not None:
            # With no method to say otherwise, they compare by identity.
            uses.read_key(watcher, (a, b))
        return native(a, b)

    return compare


for _name in COMPARISONS.values():
    setattr(HOOKS, _name, _comparison(_name))
