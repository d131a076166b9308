"""One thing that a function has read, and how to tell that it is still the same."""

import dataclasses
import enum
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

# What a getter gives for a name or key that is not there.
ABSENT: Any = object()
_BY_VALUE = frozenset({int, float, complex, str, bytes, bool, range})


class Origin(enum.IntEnum):
    """How an outside object reached the function."""

    CAPTURED = 0
    ARGUMENT = 1
    COPY = 2  # of a container in `args`, which the call's signature covers


class Statement(NamedTuple):
    """A line of bookkeeping: it only prints, or stores what it computes under certain names."""

    sinks: frozenset[str] = frozenset()
    sources: frozenset[str] = frozenset()
    line: int = 0
    is_test: bool = False  # that of an `if`, whose sinks are in arms that may not have run


# Sinks that always matter. Other code may know a local variable's object by any name.
ANY_NAME, ASSERTION = "<any name>", "<assertion>"
# Beside the sink for a container that a statement adds to, there is one with this ending.
CONTAINER = "[]"
# A routine's arguments are on the tape, but what it changes in them it also changes at a replay.
ROUTINE_ARGUMENTS = Statement(line=-1)
# What a routine captures, it reads afresh at each replay. Such a read is provisional: it is made
# to learn the state before the routine ran, in case other code should read it too.
ROUTINE_BODY = Statement(line=-2)


@dataclasses.dataclass(slots=True, eq=False)
class Read:
    """The claim that `get(holder, key, default)` gives `value`."""

    name: str  # of the variable or attribute through which it was reached
    get: Callable[[Any, Any, Any], object]
    holder: Any
    key: Any
    default: Any = ABSENT
    is_content: bool = False  # whether it changes in place, and not by rebinding a name
    origin: Origin = Origin.CAPTURED
    value: object = True
    # The bookkeeping that has read it, or None once any other code has.
    sites: set[Statement] | None = dataclasses.field(default_factory=set)

    def now(self) -> object:
        return self.get(self.holder, self.key, self.default)

    def holds(self) -> bool:
        try:
            return is_equivalent(self.now(), self.value)
        except Exception:  # its holder is gone, or is no longer of the same kind
            return False

    @property
    def may_return(self) -> bool:
        """Whether it is a setting that may well get its old value back."""
        return self.value is None or (type(self.value) in _BY_VALUE and self.value is not True)


def is_equivalent(a: Any, b: Any) -> bool:
    """Whether no code could tell `a` from `b`, short of asking for their identity."""
    kind = type(a)
    if a is b or kind is not type(b):
        return a is b
    if kind is float or kind is complex:
        return repr(a) == repr(b)
    if kind is tuple:
        return len(a) == len(b) and all(map(is_equivalent, a, b))
    if isinstance(a, np.number | np.bool_):
        return bool(a.tobytes() == b.tobytes())
    return (kind in _BY_VALUE or kind is types.MethodType) and bool(a == b)


def has_changed(*_: object) -> bool:
    """The getter for a state that cannot be read, such as a generator's."""
    return False
