"""The outside objects that a recording has met, and the reads that it has made of them."""

import ast
import copy
import dataclasses
import functools
import types
from collections.abc import Callable, Collection, Hashable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np

from dispatchad.cpython import innermost_frame, module_of
from dispatchad.ir import Instruction, Value, current_recording
from dispatchad.tracking import TrackedArray, TrackedNumber, TrackedReal
from dispatchad.tracking.assumptions import Assumption
from dispatchad.watching.reads import ROUTINE_BODY, Origin, Read, Statement

if TYPE_CHECKING:
    from dispatchad.watching.whole import Walk

# Types whose instances hold nothing that could change unseen.
INERT = frozenset(
    {float, int, bool, complex, bytes, type(None), type(...), range, object}
    | {TrackedArray, TrackedNumber, TrackedReal, np.ufunc}
    | set(np.sctypeDict.values()) - {np.void, np.object_, np.str_}
)
_PARTS = {
    types.MethodType: ("__func__", "__self__"),
    types.BuiltinMethodType: ("__self__",),
    types.MethodWrapperType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    slice: ("start", "stop", "step"),
}
# The site that reads are put down to, if it is not that of the running statement.
_RUNNING = Statement(line=-3)
_site: ContextVar[Statement | None] = ContextVar("dispatchad_site", default=_RUNNING)


class Bookkeeping:
    """The last constant of rewritten code. It knows which of the code's lines are bookkeeping."""

    def __init__(
        self, find: Callable[[], dict[int, Statement]], source: Sequence[ast.stmt] = ()
    ) -> None:
        self._find = find
        self.source = source  # the statements that hold the function, as they were written
        # For this code or any within it, an equal of the code that it was rewritten from.
        self.as_written: Callable[[types.CodeType], types.CodeType] = lambda code: code
        self._lines: dict[int, Statement] | None = None

    @property
    def lines(self) -> dict[int, Statement]:
        if self._lines is None:
            self._lines = self._find()
        return self._lines


def bookkeeping_of(code: types.CodeType) -> Bookkeeping | None:
    """None for code that has not been rewritten."""
    last = code.co_consts[-1] if code.co_consts else None
    return last if type(last) is Bookkeeping else None


def running_frame() -> types.FrameType | None:
    """The frame whose statement has led to the running hook."""
    return innermost_frame(lambda frame: not module_of(frame).startswith("dispatchad."))


def fixed_parts(x: Any) -> list[object] | None:
    """What an object holds for good, or None if it is not of such a kind.

    One of the package's own wrappers names the attributes for this in `wrapped_parts`.
    """
    kind = type(x)
    if issubclass(kind, tuple | frozenset):
        return [*tuple.__iter__(x)] if issubclass(kind, tuple) else [*x]
    kind = types.BuiltinMethodType if issubclass(kind, types.BuiltinMethodType) else kind
    names = _PARTS.get(kind) or getattr(kind, "wrapped_parts", None)
    return None if names is None else [getattr(x, name) for name in names]


@dataclasses.dataclass(slots=True)
class Outside:
    """An object that was there before the function ran."""

    target: Any
    name: str
    origin: Origin
    parent: "Outside | None" = None  # for a view that the function has taken of an array
    parts_read: int = 0


class Watcher:
    """What one recording, with those within it, has read from outside."""

    def __init__(self, volatile: Collection[int] | None = None) -> None:
        """Unless `volatile` is None, large arrays become inputs, as do those whose ids it has."""
        self.outside: dict[int, Outside] = {}
        # By the id of its holder and a key. None where the function wrote before it read.
        self.reads: dict[tuple[int, Hashable], Read | None] = {}
        # The names that code other than bookkeeping has read, and the bookkeeping known to matter.
        self.live_names: set[str] = set()
        self.live_sites: set[Statement] = set()
        self.tables: set[Bookkeeping] = set()  # of the functions that have run
        self._has_met_bookkeeping = False
        self.entered: dict[int, object] = {}  # the functions that have run
        # What each variable held that a running function may assign, as no hook sees that happen.
        self.before_assignment: dict[tuple[int, Hashable], Read] = {}
        self.texts: dict[str, list[Value]] = {}  # each made from tracked values, with those
        # By id, the callables that were handed to a library, and whether it has had each rewritten.
        self.callbacks: dict[int, tuple[object, bool]] = {}
        # By id, each stand-in for a part of `args`, that part, and its place among the free ones.
        self.originals: dict[int, tuple[object, object, int | None]] = {}
        self.identities: dict[tuple[int, int], Assumption] = {}
        self.needs_same_objects = False  # whether equal objects in `args` would not do
        self.walked: dict[int, Walk] = {}  # by id, the objects whose whole content matters
        self.volatile = volatile
        self.inputs: dict[Hashable, tuple[Instruction, Outside, Any]] = {}
        self.snapshotted: set[int] = set()  # by the id of the array that owns the memory

    def checkpoint(self) -> Callable[[], None]:
        """A function that makes it forget all that it notes from now on."""
        state = {name: copy.copy(one) for name, one in vars(self).items() if name != "volatile"}
        sites = [(read, set(read.sites)) for read in self.reads.values() if read and read.sites]

        def restore() -> None:
            vars(self).update(state)
            for read, before in sites:
                read.sites = before

        return restore

    def reach(self, x: object, name: str, origin: Origin = Origin.CAPTURED) -> None:
        """Note that `x` has come from outside."""
        if type(x) in INERT or type(x) is str:
            return
        known = self.outside.get(id(x))
        if known is None:
            self.outside[id(x)] = Outside(x, name, origin)
            for one in fixed_parts(x) or ():
                self.reach(one, name, origin)
        elif origin > known.origin:
            known.origin = origin

    def within(self, entry: Outside | None, parts: list[object]) -> list[object]:
        """Return `parts`, which have come from outside if what holds them has."""
        if entry is not None:
            for part in parts:
                self.reach(part, entry.name, entry.origin)
        return parts

    def site(self) -> Statement | None:
        """The bookkeeping that is running, or None for any other code."""
        if (given := _site.get()) is not _RUNNING:
            return given
        frame = running_frame()
        table = None if frame is None else bookkeeping_of(frame.f_code)
        found = None if frame is None or table is None else table.lines.get(frame.f_lineno)
        self._has_met_bookkeeping |= found is not None
        return found

    def at(self, site: Statement | None, action: Callable[..., object], *args: object) -> Any:
        """Do `action(*args)`, with its reads put down to `site`."""
        token = _site.set(site)
        self._has_met_bookkeeping |= site is not None and site.line > 0
        try:
            return action(*args)
        finally:
            _site.reset(token)

    def note(self, holder: object, key: Hashable, make: Callable[[], Read]) -> Read | None:
        """The read of `key` in `holder`, made if it is the first. None after a write to it."""
        place = (id(holder), key)
        if place not in self.reads:
            self.reads[place] = make()
        read = self.reads[place]
        if read is not None and read.sites is not None:
            site = self.site()
            if site is None:
                read.sites = None
            else:
                read.sites.add(site)
        return read

    def note_value(self, holder: object, key: Hashable, read: Read) -> None:
        """As `note`, for a read whose value is whatever it gives now, and so is outside too."""

        def first() -> Read:
            read.value = read.now()
            self.reach(read.value, read.name, min(read.origin, Origin.ARGUMENT))
            return read

        self.note(holder, key, first)

    def is_settled(self, holder: object, key: Hashable) -> bool:
        """Whether another read of `key` in `holder` would add nothing."""
        read = self.reads.get((id(holder), key), _UNREAD)
        return read is None or read.sites is None

    def note_write(self, holder: object, key: Hashable) -> None:
        read = self.reads.setdefault((id(holder), key), None)
        if read is not None and read.sites == {ROUTINE_BODY}:
            self.reads[id(holder), key] = None  # the read was provisional
        elif read is not None and read.sites:
            read.sites.discard(self.site())  # what is only written back goes nowhere else

    def note_new_content(self, x: object, value: object) -> None:
        """`x`, which is outside, now holds `value`, which a walk of `x` has not seen."""
        if type(value) not in INERT and id(x) in self.walked:
            self.walked.clear()

    def note_own_store(self) -> None:
        """The running statement stores into an object that the function has made."""
        if self._has_met_bookkeeping and (site := self.site()) is not None:
            self.live_sites.add(site)

    def note_name(self, name: str) -> None:
        if name not in self.live_names and self.site() is None:
            self.live_names.add(name)


_UNREAD = Read("", getattr, None, None)


def current_watcher() -> Watcher | None:
    """The watcher, if what is running may be replayed."""
    recording = current_recording()
    watcher: Watcher | None = None if recording is None else recording.watcher
    return watcher
