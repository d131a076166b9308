"""Reading and storing items and attributes in staged code."""

import collections
import itertools
import types
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from dispatchad.packages import is_users
from dispatchad.primitives import ufuncs
from dispatchad.rewriting import hooks, stores
from dispatchad.staging import tables
from dispatchad.staging.attempt import current_attempt, holder_of
from dispatchad.staging.branches import guard
from dispatchad.staging.cases import by_case, for_each, is_computed, known_key
from dispatchad.staging.choices import Choice, is_symbol, refuse
from dispatchad.staging.failures import AbandonedError, UnsettledError, UnstagedError
from dispatchad.staging.forms import is_plain_instance
from dispatchad.staging.frames import check_name
from dispatchad.staging.lists import buffer_for, computed_item
from dispatchad.staging.places import Attribute, Members, Variable
from dispatchad.staging.purity import INDEX_TRICKS, call_library, check_argument, in_library
from dispatchad.tracking import Tracked, TrackedArray, TrackedNumber, as_tracked_array, operand
from dispatchad.tracking.conditions import insist
from dispatchad.tracking.exits import CONSTANT, status
from dispatchad.tracking.intervals import constant_difference, interval_of
from dispatchad.tracking.storage import take_at
from dispatchad.tracking.subscripts import in_range
from dispatchad.watching import current_watcher, uses
from dispatchad.watching.attributes import class_attribute, own_dict

SEQUENCES = (list, tuple, collections.deque)
DICTS = (dict, collections.OrderedDict, collections.defaultdict)
_LONGEST_SELECTED = 8  # items of a list, each of which a store by a computed index may change


class NotYetError(AbandonedError):
    """The attempt must wait until Python itself has run an iteration."""


def check_key(key: object) -> None:
    """Looking it up must run none of the user's code."""
    if type(key).__hash__ is not object.__hash__ and not hasattr(type(key), "_member_map_"):
        check_argument(key)


def _is_solver_result(x: object) -> bool:
    """Whether it is a dict with attributes that a solver has made within this recording."""
    kinds = [kind.__name__ for kind in type(x).__mro__]
    return "OptimizeResult" in kinds and not (is_users(x) or _is_outside(x))


def get_item(x: Any, key: Any) -> Any:
    attempt, kind = current_attempt(), type(x)
    if kind is Choice and is_computed(key) and (found := _ragged_item(x, key)) is not None:
        return found
    if Choice in (kind, type(key)):
        return by_case(get_item, x, key)
    if id(x) in attempt.buffers:
        return attempt.buffers[id(x)].get(key)
    if kind is tables.Indexer or tables.is_table(x):
        return tables.item(x, key)
    if any(x is one for one in INDEX_TRICKS):
        return call_library(x.__getitem__, key)
    if kind is np.ndarray or kind is TrackedArray:
        return _array_item(x, key)
    if _is_solver_result(x) and type(key) is str:
        return x[key]
    if hooks.has_python_method(x, "__getitem__"):
        return hooks.special_method(x, "__getitem__")(key)
    check_key(key)
    if isinstance(x, SEQUENCES) and is_computed(key):
        return computed_item(x, key)
    if kind in DICTS and is_computed(key):
        return get_item(x, known_key(key, uses.consumed(x)))
    if isinstance(x, dict) and key not in x and hasattr(x, "__missing__"):
        raise UnsettledError("it makes a dict add a key")
    if not isinstance(
        x, (*SEQUENCES, dict, str, range, Tracked, np.generic, types.MappingProxyType)
    ):
        raise UnstagedError(f"it indexes a {kind.__name__}")
    return attempt.adopted([hooks.item(x, key)])


def _ragged_item(choice: Choice, index: Any) -> Any:
    """An item of one of some lists or plain arrays, whose lengths may differ. None for others."""
    rows = uses.consumed(choice.options)
    is_plain = all(type(x) in (list, tuple) or (type(x) is np.ndarray and x.ndim) for x in rows)
    has_buffer = any(id(x) in current_attempt().buffers for x in rows)
    if not is_plain or has_buffer or index.dtype.kind != "i" or index.shape:
        return None
    lengths = list(map(len, rows))
    length, start = map(choice.looked_up, (lengths, [0, *itertools.accumulate(lengths)]))
    guard(ufuncs.logical_and(ufuncs.less_equal(0, operand(index)), ufuncs.less(index.node, length)))
    position = TrackedNumber(start + index.node)
    return computed_item([item for row in rows for item in row], position)


def _array_item(x: Any, key: Any) -> Any:
    attempt = current_attempt()
    check_argument((x, key))
    if type(x) is TrackedArray or status(key) <= CONSTANT:
        return attempt.adopted([hooks.item(*_with_slices_moved(x, key))])
    watcher = current_watcher()
    data = x if watcher is None else uses.operands(watcher, (x, key))[0]
    found = hooks.item(*_with_slices_moved(as_tracked_array(data), key))
    if type(found) is TrackedArray and found.steps:  # NumPy's would be a view of the plain array
        attempt.tie(found.storage, [holder_of(x)])
    return found


def _with_slices_moved(x: Any, key: Any) -> tuple[Any, Any]:
    """A view and a key that select the same, with no slice whose bounds are computed."""
    parts = list(key) if type(key) is tuple else [key]
    for axis, part in enumerate(parts):
        if part is None or part is ... or getattr(part, "ndim", 0) > 1:
            break
        if type(part) is slice and is_computed(part.start) and part.step is None:
            x, parts[axis] = _moved(x, axis, part), slice(None)
    return x, tuple(parts) if type(key) is tuple else parts[0]


def _moved(x: TrackedArray, axis: int, part: slice) -> TrackedArray:
    is_whole = all(isinstance(one, int | np.integer) for one in (part.start, part.stop))
    length = constant_difference(operand(part.stop), operand(part.start)) if is_whole else None
    if length is None or not 0 < length <= x.shape[axis]:
        raise UnstagedError("it takes a slice whose length changes")
    start, last = operand(part.start), x.shape[axis] - length
    if not interval_of(start).lies_within(0, last):
        inside = ufuncs.logical_and(ufuncs.less_equal(0, start), ufuncs.less_equal(start, last))
        insist(inside, IndexError())
    step = (take_at, {"index": start, "after": x.ndim - 1 - axis, "length": length})
    return x.view_by((step,), (*x.shape[:axis], length, *x.shape[axis + 1 :]))


def _before_outside_store(holder: object, key: Hashable, read: Callable[[], object]) -> None:
    """A store that may not happen leaves the old value, which a replay then relies on."""
    watcher = current_watcher()
    if watcher is not None and (id(holder), key) not in watcher.reads:
        if not current_attempt().is_last:
            raise NotYetError("it stores into an object from outside the function")
        read()


def _is_outside(x: object) -> bool:
    watcher = current_watcher()
    return watcher is not None and id(x) in watcher.outside


def set_variable(variable: Variable, value: object) -> None:
    watcher, place = current_watcher(), (id(variable.holder), "cell_contents")
    before = None if watcher is None else watcher.before_assignment.get(place)
    if watcher is not None and before is not None and before.holds():
        _before_outside_store(
            variable.holder,
            place[1],
            lambda: watcher.note(variable.holder, place[1], lambda: before),
        )
    current_attempt().store(variable, value)


def before_changing(container: Any) -> None:
    """Journal a list, deque or dict that is about to change in a way that no buffer can follow."""
    attempt = current_attempt()
    if id(container) in attempt.buffers:
        attempt.buffers[id(container)].restart(None)
    attempt.before_store(Members(container))


def _as_choice(x: Any, key: Any) -> Any:
    """A computed key of a dict or a short list, as a choice among those that it has."""
    if type(x) is Choice:
        refuse()
    if not is_computed(key) or id(x) in current_attempt().buffers:
        return key
    if type(x) in DICTS:
        return known_key(key, uses.consumed(x))
    is_short = type(x) is list and 0 < len(uses.consumed(x)) <= _LONGEST_SELECTED
    if is_short and key.dtype.kind in "iu" and not key.shape:
        position: Any = in_range(operand(key), len(x))
        return Choice(position, range(len(x)))
    return key


def set_item(x: Any, key: Any, value: object) -> None:
    kind, key = type(x), _as_choice(x, key)
    if type(key) is Choice:
        return for_each(key, lambda option: set_item(x, option, value))
    if kind is TrackedArray:
        check_argument((key, value))
    elif kind is list and (is_computed(key) or id(x) in current_attempt().buffers):
        buffer = None if _is_outside(x) else buffer_for(x, value, is_append=False)
        if buffer is None:
            raise UnstagedError("it assigns to a list by a computed index")
        return buffer.set(key, value)
    elif kind in (list, collections.deque, *DICTS):
        _before_setting(x, key, value)
    elif (
        kind is np.ndarray and current_attempt().scope.owns(x) and status((key, value)) <= CONSTANT
    ):
        current_attempt().before_store(Members(x))
    elif not hooks.has_python_method(x, "__setitem__"):
        raise UnsettledError(f"it stores into a plain {kind.__name__}")
    stores.store_item(*(_with_slices_moved(x, key) if kind is TrackedArray else (x, key)), value)


def _before_setting(x: Any, key: Any, value: object) -> None:
    check_key(key)
    if type(key) is slice:
        check_argument(value)
    if _is_outside(x) and (watcher := current_watcher()) is not None:
        if type(key) is slice or type(x) is collections.deque:
            raise UnstagedError("it stores into a sequence from outside the function")
        known = key % len(x) if type(x) is list else key
        _before_outside_store(x, known, lambda: uses.read_item(watcher, x, key))
    before_changing(x)


def get_attribute(x: Any, name: str) -> Any:
    check_name(name)
    if type(x) is Choice:
        return by_case(get_attribute, x, name)
    if tables.is_table(x):
        return tables.attribute(x, name)
    if type(x) is tables.Indexer:
        raise UnstagedError(f"it reads {name} of an indexer")
    if _is_solver_result(x):
        return getattr(x, name)
    if is_symbol(x) and name in ("name", "value"):
        with in_library():
            return hooks.attribute(x, name)
    if isinstance(x, type) and hooks.has_python_method(class_attribute(x, name), "__get__"):
        raise UnstagedError(f"it reads {name} through a descriptor")
    if name == "__class__" and id(x) in current_attempt().ranks:
        raise UnstagedError("it asks for the type of a number, which depends on a test")
    return current_attempt().adopted([hooks.attribute(x, name)])


def set_attribute(x: Any, name: str, value: object) -> None:
    check_name(name)
    if type(x) is Choice:
        for_each(x, lambda option: set_attribute(option, name, value))
    elif hooks.has_python_method(x, "__setattr__"):
        hooks.special_method(x, "__setattr__")(name, value)
    else:
        store_attribute(x, name, value)


def store_attribute(x: Any, name: str, value: object) -> None:
    """What `object.__setattr__` does."""
    descriptor = class_attribute(type(x), name)
    has_setter = hooks.has_python_method(descriptor, "__set__") or isinstance(descriptor, property)
    is_compiled = (
        hasattr(descriptor, "__set__") and type(descriptor) is not types.MemberDescriptorType
    )
    if not has_setter:
        if is_compiled or not is_plain_instance(x):
            raise UnstagedError(f"it sets an attribute of a {type(x).__name__}")
        if _is_outside(x) and (watcher := current_watcher()) is not None:
            holder = x if own_dict(x) is None else own_dict(x)
            _before_outside_store(holder, name, lambda: uses.read_attribute(watcher, x, name))
        current_attempt().before_store(Attribute(x, name))
    stores.set_through_descriptor(object.__setattr__, x, name, value)
