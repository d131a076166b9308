"""Handing tracked values to code that cannot follow them."""

import enum
import functools
import threading
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from dispatchad import trees
from dispatchad.cpython import innermost_frame, module_of
from dispatchad.errors import DispatchADError, NoRuleError, UntrackedError
from dispatchad.ir import Instruction, Recording, current_recording, refuse
from dispatchad.ir.devices import is_device_array
from dispatchad.ir.nesting import stale_value_error
from dispatchad.tracking.conditions import NeedsNumberError, is_speculating, pin
from dispatchad.tracking.storage import take_at
from dispatchad.tracking.tracked import Tracked, TrackedArray, source

# The code of each function that call rewriting had to leave as it is, by id.
UNREWRITTEN: weakref.WeakValueDictionary[int, types.CodeType] = weakref.WeakValueDictionary()
_ATOMS = frozenset({float, int, bool, complex, str, bytes, type(None), np.float64, type})


class Status(enum.IntEnum):
    """The most that any value within an object is tracked."""

    PLAIN = 0
    CONSTANT = 1  # tracked in form only
    VARIABLE = 2  # differs between replays, but carries no derivative
    ACTIVE = 3


PLAIN, CONSTANT, VARIABLE, ACTIVE = Status


def _parts(x: object) -> trees.Children | None:
    """Opens what NumPy's functions may find numbers in: containers, slices and object arrays."""
    if type(x) is np.ndarray:
        return dict(enumerate(x.flat)) if x.dtype.kind == "O" else None
    return dict(enumerate((x.start, x.stop, x.step))) if type(x) is slice else trees.items(x)


def status(x: Any) -> Status:
    """Every call asks this of its arguments, so the common types are spelled out."""
    kind = type(x)
    if kind in _ATOMS:
        return PLAIN
    if isinstance(x, Tracked):
        node = source(x)
        if type(node) is not Instruction:
            return CONSTANT
        if node.tape.closed and (not node.active or current_recording() is None):
            return CONSTANT
        return ACTIVE if node.active else VARIABLE
    if kind is tuple or kind is list:
        return _highest(x)
    if kind is np.ndarray and x.dtype.kind != "O":
        return PLAIN
    inside = x if kind is dict else _parts(x)
    return _highest(inside.values()) if inside else PLAIN


def _highest(items: Iterable[object]) -> Status:
    highest = PLAIN
    for item in items:
        found = status(item)
        if found is ACTIVE:
            return found
        if found > highest:
            highest = found
    return highest


def reaches_active(x: object, budget: int = 400) -> bool:
    """Whether a derivative lies near `x`, within attributes and closures too.

    The search is bounded. Missing one costs a clear error later, never a wrong result.
    """
    queue, seen = [x], set()
    for item in queue:
        if type(item) in _ATOMS or id(item) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, Tracked | np.ndarray):
            if status(item) is ACTIVE:
                return True
        elif len(seen) < budget:
            queue.extend(_referents(item))
    return False


def _referents(x: object) -> Iterable[object]:
    if (inside := trees.items(x)) is not None:
        return [*inside.values(), *trees.other_state(x).values()]
    if isinstance(x, types.FunctionType):
        return (x.__closure__, x.__defaults__, x.__kwdefaults__)
    if isinstance(x, types.CellType):
        return () if x == types.CellType() else (x.cell_contents,)
    if isinstance(x, types.MethodType):
        return (x.__self__, x.__func__)
    if isinstance(x, functools.partial):
        return (x.func, x.args, x.keywords)
    if isinstance(x, type | types.ModuleType) or is_device_array(x):
        return ()
    return trees.attributes(x).values()


def map_tracked(
    change: Callable[[Any], object], x: object, further: trees.Opener | None = None
) -> Any:
    """`x`, with `change` applied to each tracked value within it. `further` opens other objects."""

    def opener(one: object) -> trees.Children | None:
        if isinstance(one, Tracked):
            return None
        if further is None:
            return None if status(one) is PLAIN else _parts(one)
        return _parts(one) or further(one)

    if isinstance(x, Tracked):
        return change(x)
    return trees.mapped(lambda one: change(one) if isinstance(one, Tracked) else one, x, opener)


def plain(x: object, use: str = "this conversion") -> Any:
    """`x` without tracking. A replay is held to the same numbers, and a derivative raises."""
    return map_tracked(functools.partial(_plain, use=use), x)


def _plain(x: Tracked, use: str) -> Any:
    node = source(x)
    if type(node) is Instruction:
        if status(x) is ACTIVE:
            raise stale_value_error() if node.tape.closed else lost_derivative(use)
        if not isinstance(x, TrackedArray):
            pin(node)
        elif node.active:
            return np.array(x.peek())
        else:
            _make_constant(x)
    return x.peek()


def _make_constant(x: TrackedArray) -> None:
    """Give `x` a plain buffer, so that writes by whoever receives it are seen."""
    if is_speculating():  # the change could not be undone
        raise NeedsNumberError
    if type(x.storage.value) is Instruction:
        x.storage.value, x.storage.owned = np.array(pin(x.storage.value)), False
    x.steps = tuple(
        (step, {**params, "index": pin(params["index"])} if step is take_at else params)
        for step, params in x.steps
    )


def _refuse(error: DispatchADError) -> DispatchADError:
    """As `refuse`, also in a thread that was handed a tracked value but knows of no recording."""
    if (
        current_recording() is None
        and (frame := innermost_frame(lambda one: _recording_in(one) is not None)) is not None
    ):
        recording = _recording_in(frame)
        if recording is not None and recording.thread != threading.get_ident():
            recording.refusal = recording.refusal or error
    return refuse(error)


def _recording_in(frame: types.FrameType) -> Recording | None:
    """The open recording of a tracked value that one of the package's own frames holds."""
    held = list(frame.f_locals.values()) if module_of(frame).startswith("dispatchad.") else []
    nodes = [source(x) for x in trees.leaves(held, trees.items, 3) if isinstance(x, Tracked)]
    tapes = [node.tape for node in nodes if type(node) is Instruction]
    return next((tape for tape in tapes if isinstance(tape, Recording) and not tape.closed), None)


def lost_derivative(use: str) -> DispatchADError:
    advice = "Use a NumPy function that keeps it, or `ad.value(v)` if no derivative is wanted here"
    frame = innermost_frame(lambda frame: id(frame.f_code) in UNREWRITTEN)
    if frame is not None:
        advice = (
            f"The calls in `{frame.f_code.co_qualname}` could not be rewritten to keep it, as "
            "its source is missing or has changed since it was loaded. Define it in a file or "
            "a notebook, or reload its module"
        )
    return _refuse(UntrackedError(f"{use} would lose the derivative of a tracked value. {advice}"))


def store_refused() -> DispatchADError:
    return _refuse(
        UntrackedError(
            "a tracked value cannot be stored in this plain array, which was made outside the "
            "function or has another name or view. Make the array inside the function, with "
            "np.zeros, np.empty, np.array or .copy()"
        )
    )


def no_rule(name: str) -> DispatchADError:
    return _refuse(
        NoRuleError(
            f"{name} has no derivative rule. Write it in terms of other NumPy functions, give it "
            "a rule with ad.pullback_of, or pass it `ad.value(v)` if no "
            "derivative is wanted through it"
        )
    )
