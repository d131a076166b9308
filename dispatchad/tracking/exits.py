"""Handing tracked values to code that cannot follow them."""

import enum
import functools
import re
import threading
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from dispatchad import trees
from dispatchad.cpython import innermost_frame, locals_of, module_of
from dispatchad.errors import DispatchADError, NoRuleError, UntrackedError, is_users_own
from dispatchad.ir import Instruction, Recording, current_recording, refuse
from dispatchad.ir.devices import is_device_array
from dispatchad.ir.nesting import stale_value_error
from dispatchad.tracking.blame import Blame, blame
from dispatchad.tracking.conditions import NeedsNumberError, is_speculating, pin
from dispatchad.tracking.holders import HOLDERS, holder_of_tracked, rebuilt
from dispatchad.tracking.storage import Storage, take_at
from dispatchad.tracking.tracked import (
    Tracked,
    TrackedArray,
    TrackedInstance,
    is_subclassed,
    real_instance,
    source,
)
from dispatchad.tracking.workspace_views import as_workspace, resolved
from dispatchad.tracking.workspaces import EXPOSED, WORKSPACES, can_be_workspace

# The code of each function that call rewriting had to leave as it is, by id.
UNREWRITTEN: weakref.WeakValueDictionary[int, types.CodeType] = weakref.WeakValueDictionary()
_MEETING = re.compile(r"Tracked(Array|Real|Number|Instance|Bytes)|__array__ method not producing")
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
    if HOLDERS and type(x) not in (list, tuple, dict) and (holder := holder_of_tracked(x)):
        return holder.parts(x)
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
    if kind is np.ndarray and x.dtype.kind != "O" and not WORKSPACES:
        return PLAIN
    if WORKSPACES and (stand_in := resolved(x)) is not x:
        return status(stand_in)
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
            queue += getattr(item, "__dict__", {}).values() if is_subclassed(item) else ()
        elif len(seen) < budget:
            queue.extend(_referents(item))
    return False


def _referents(x: object) -> Iterable[object]:
    if holder := holder_of_tracked(x):
        return holder.parts(x).values()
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

    def leaf(one: object) -> object:
        one = resolved(one)
        return change(one) if isinstance(one, Tracked) else one

    if isinstance(x, Tracked):
        return change(x)
    return trees.mapped(leaf, x, opener, rebuilt)


def plain(x: object, use: str = "this conversion") -> Any:
    """`x` without tracking. A replay is held to the same numbers, and a derivative raises."""
    return map_tracked(functools.partial(_plain, use=use), x)


def _plain(x: Tracked, use: str) -> Any:
    if type(x) is TrackedInstance:
        return real_instance(x, functools.partial(plain, use=use))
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
    if type(x) is TrackedArray and type(x.storage) is Storage:
        EXPOSED[id(x.storage.value)] = x.storage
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


def _way_past(found: Blame) -> str:
    """A black box can be differenced in its arguments, but not in what its object holds."""
    owner = locals_of(found.frames[0].frame).get("self") if found.frames else None
    return found.way_past(takes_arrays=not (found.makes_object or reaches_active(owner)))


def explained(error: Exception) -> DispatchADError | None:
    """Our own error for another's, if that came from meeting a tracked value."""
    if isinstance(error, DispatchADError) or not _MEETING.search(str(error)):
        return None
    found = blame(error)
    cause = found.located(f"code that is not rewritten needs a plain array or number ({error})")
    ours = UntrackedError(f"{cause}. {_way_past(found)}")
    if found.own is not None:
        ours.filename, ours.lineno = found.own.frame.f_code.co_filename, found.own.line
    return ours


def lost_derivative(use: str) -> DispatchADError:
    found = blame()
    frame = innermost_frame(lambda frame: id(frame.f_code) in UNREWRITTEN and is_users_own(frame))
    if frame is not None and not found.frames:
        advice = (
            f"The calls in `{frame.f_code.co_qualname}` could not be rewritten to keep it, as "
            "its source is missing or has changed since it was loaded. Define it in a file or "
            "a notebook, or reload its module"
        )
    elif found.frames or found.call:
        advice = f"{_way_past(found)}, or pass `ad.value(v)` if no derivative is wanted here"
    else:
        advice = "Use a NumPy function that keeps it, or `ad.value(v)` if no derivative is wanted"
    cause = found.located(f"{use} would lose the derivative of a tracked value")
    return _refuse(UntrackedError(f"{cause}. {advice}"))


def writable(array: Any) -> Any:
    """The stand-in for a plain array into which a derivative is about to be stored."""
    if not array.flags.writeable and issubclass(type(array), np.ndarray):
        raise ValueError("assignment destination is read-only")
    if array.flags.writeable and can_be_workspace(array):
        return as_workspace(array)
    found = blame()
    cause = found.located(
        f"a tracked value cannot be stored in this plain array of {array.dtype}. Only floats in "
        "memory that NumPy owns can take one, and not a file or a foreign buffer"
    )
    advice = _way_past(found) if found.frames else "Store into a new array from np.zeros"
    raise _refuse(UntrackedError(f"{cause}. {advice}"))


def no_rule(name: str) -> DispatchADError:
    found = blame()
    return _refuse(
        NoRuleError(
            f"{found.located(f'{name} has no derivative rule')}. {_way_past(found)}. Or give it "
            "a rule with ad.pullback_of, or pass `ad.value(v)` if no derivative is wanted there"
        )
    )
