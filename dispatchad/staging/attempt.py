"""The state of one attempt at staging, and the one way by which its code may store."""

import types
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dispatchad.cpython import Line, is_unshared, other_references
from dispatchad.ir import Instruction, Recording, Value
from dispatchad.ir.constants import Constants
from dispatchad.staging.failures import AbandonedError, UnstagedError
from dispatchad.staging.places import Content, Place, Stored, Variable
from dispatchad.staging.scope import Scope
from dispatchad.tracking import TrackedArray
from dispatchad.tracking.storage import Storage
from dispatchad.tracking.values import constant
from dispatchad.tracking.workspace_views import resolved
from dispatchad.tracking.workspaces import owner_of
from dispatchad.watching.reads import ABSENT

if TYPE_CHECKING:
    from dispatchad.staging.lists import ListBuffer

_MOST_STEPS = 60_000  # statements and calls, which bounds the time that a hopeless attempt takes
# A recursion that branches is written out in full, which Python itself does many times faster.
_RECURSIVE_STEP = 20


class Rank(NamedTuple):
    """Which type a number has, where that depends on the path: see `numbers`."""

    number: object  # kept alive, as the table goes by id
    value: Value
    may_be_int: bool


def holder_of(x: object) -> object:
    """What a store into `x` changes."""
    if type(x) is TrackedArray:
        return x.storage.base
    return owner_of(x) if type(x) is np.ndarray else x


class Attempt:
    """`room` is the number of iterations for which a list that a `while` fills has room."""

    def __init__(
        self, host: Recording, line: Line, see: Callable[[Any], Any], room: int, is_last: bool
    ) -> None:
        self.host, self.line, self._see, self.room = host, line, see, room
        self.is_last = is_last  # whether no further attempt will follow, an iteration later
        self.scopes: list[Scope] = []
        self.constants = Constants()
        self.lines: dict[Instruction, Line] = {}  # of those that may make a derivative fragile
        self.ranks: dict[int, Rank] = {}
        self.buffers: dict[int, ListBuffer] = {}  # by the id of the list
        self.whole_lists: dict[int, object] = {}  # those that must not have a buffer
        self.guarded_arms: dict[Line, str] = {}  # why each could not be staged
        self.spoilt: dict[Instruction, str] = {}  # contents that are not known, and why not
        # For `special_points`: whether each has been reached, and how many tests may lead to one.
        self.events: dict[tuple[Line, str], Variable] = {}
        self.narrow_tests = 0
        self.loops: dict[Line, None] = {}  # those that it has staged
        # The ids of the code of the functions that are being interpreted.
        self.calls: list[int] = []
        self.has_choice = False  # whether it has staged a test that depends on the inputs
        # Whether it writes out each loop that is not long, and whether there is such a loop.
        self.unrolls = self.has_short_loop = False
        self.needs_room = self.is_in_library = self.is_committed = False
        self.steps = 0
        self._checked: set[int] = set()
        self.root = Scope(self)

    @property
    def scope(self) -> Scope:
        return self.scopes[-1]

    def close(self) -> None:
        """Undo all that is still in the journal, and let go of the function's objects."""
        self.root.discard()
        self.lines, self.ranks, self.buffers, self.whole_lists = {}, {}, {}, {}
        self.constants = Constants()

    def see(self, function: Any) -> Any:
        return self._see(function)

    def spend(self) -> None:
        is_recursive = len(self.calls) > 2 and self.calls.count(self.calls[-1]) > 2
        self.steps += _RECURSIVE_STEP if is_recursive else 1
        if self.steps > _MOST_STEPS:
            raise AbandonedError("its body is too long, or has too many paths")

    def made(self, x: Any) -> Any:
        """Note that staged code has made this container, instance or cell."""
        (self.scopes or [self.root])[-1].births[id(x)] = x
        return x

    def adopted(self, box: list[Any]) -> Any:
        """The result in `box`, noted if it is new. A new array can take tracked stores."""
        kind = type(box[0])
        if kind is np.ndarray and is_unshared(box):
            return constant(box.pop()) if box[0].dtype.kind in "fc" else self.made(box[0])
        if kind in (list, dict) and not other_references(box):
            self.made(box[0])
        return resolved(box[0])

    def variable(self, value: object = ABSENT, name: str = "a value") -> Variable:
        variable = Variable(self.made(types.CellType()), name)
        variable.put(value)
        return variable

    def lasting_variable(self, value: object) -> Variable:
        """One that is as old as the attempt, whichever scope first needs it."""
        cell = types.CellType(value)
        self.root.births[id(cell)] = cell
        return Variable(cell)

    def before_store(self, place: Place) -> None:
        if any(id(place.holder) in one.frozen for one in self.scopes):
            self._spoil_others(place)
        self._journal(place)

    def _spoil_others(self, place: Place) -> None:
        """The store may show through other arrays. That does no harm if nothing reads them."""
        own = self.identities(place.holder)
        tied = [pair for one in self.scopes for pair in one.may_be.values()]
        others = own | {id(x): x for x, known in tied if not own.keys().isdisjoint(known)}
        is_appended = any(
            not others.keys().isdisjoint(x) for one in self.scopes for x in one.appended
        )
        reason = f"it changes {place} that may also go by another name"
        if is_appended or len(others) == 1 or not all(type(x) is Storage for x in others.values()):
            raise UnstagedError(reason)
        for other in map(Content, others.values()):
            if other.holder is not place.holder:
                spoilt = self.root.stand_in(other.get().value)
                self.spoilt[spoilt] = reason
                self._journal(other)
                other.put(Stored(spoilt))

    def _journal(self, place: Place) -> None:
        scope = self.scope
        if place not in scope.journal and not scope.owns(place.holder):
            scope.journal[place] = place.get()

    def store(self, place: Place, value: object) -> None:
        self.before_store(place)
        place.put(value)

    def before_write(self, storage: Storage) -> None:
        is_plain = type(storage.value) is np.ndarray
        is_new = id(storage) not in self._checked and not self.scope.owns(storage)
        if is_plain and is_new and other_references([storage.value]) > 1:
            raise UnstagedError("it writes into an array of which there is a plain view")
        self._checked.add(id(storage))
        self.before_store(Content(storage))
        # Neither the journal's array nor an example on a tape may be overwritten.
        storage.value = np.array(storage.value) if is_plain else storage.value
        storage.owned = False

    def identities(self, holder: object, *further: Scope) -> dict[int, object]:
        """By id, the holder and all that it may be."""
        found = {id(holder): holder}
        for scope in (*self.scopes, *further):
            found |= scope.may_be.get(id(holder), (None, {}))[1]
        return found

    def tie(self, holder: object, others: Iterable[object]) -> None:
        """`holder` is a copy that stands for any one of `others`, so none of them may change."""
        if known := {id(x): x for x in others}:
            self.scope.may_be[id(holder)] = (holder, known)
            self.scope.frozen |= {id(holder): holder, **known}


CURRENT: ContextVar[Attempt] = ContextVar("dispatchad_attempt")
current_attempt = CURRENT.get
