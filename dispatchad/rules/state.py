"""What a routine and its rules read from outside, and what the one leaves for the others.

Neither runs with hooks, so the names in their code tell which attributes and variables they read.
"""

import contextlib
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from dispatchad.rewriting.rewritten_code import code_for
from dispatchad.rules.table import Rules
from dispatchad.watching import Watcher, containers, current_watcher, read_whole
from dispatchad.watching.attributes import read_attribute
from dispatchad.watching.functions import variables_of
from dispatchad.watching.reads import ROUTINE_ARGUMENTS, ROUTINE_BODY
from dispatchad.watching.watcher import Outside
from dispatchad.watching.whole import Walk


class _NamedWalk(Walk):
    """Follows only the names that the code on its way mentions outside its bookkeeping."""

    def __init__(self, watcher: Watcher, names: set[str], ignored: set[str]) -> None:
        super().__init__(watcher, names)
        self._ignored = ignored

    def follows(self, name: str) -> bool:
        return name.startswith("__") or (name in self.names and name not in self._ignored)

    def code_of(self, function: types.FunctionType) -> types.CodeType:
        return code_for(function)

    def read_attribute_names(self, entry: Outside) -> None:
        for name in sorted(self.names - self._ignored):
            if name.isidentifier() and not hasattr(type(entry.target), name):
                read_attribute(self._watcher, entry, name)


def _walk_by_name(watcher: Watcher, roots: object, ignored: set[str]) -> _NamedWalk:
    """A method that is met late may name what was passed over, so this goes on until none does."""
    walk, known = _NamedWalk(watcher, set(), ignored), -1
    while len(walk.names) > known:
        walk, known = _NamedWalk(watcher, walk.names, ignored), len(walk.names)
        watcher.at(None, walk.visit, roots)
    return walk


@contextlib.contextmanager
def noting_state(rules: Rules, arguments: object) -> Iterator[None]:
    """Around a call of the routine: learn whether it changes anything that its rules read."""
    watcher, roots = Watcher(), (tuple(rules.written), _objects(arguments))
    watcher.reach(roots, "")
    names = _walk_by_name(watcher, roots, set()).names
    yield
    reads = [read for read in watcher.reads.values() if read is not None]
    rules.state |= {read.name for read in reads if read.now() is not read.value}
    if isinstance(rules.function, types.FunctionType):
        # It may have stored the very numbers that were there.
        stored = variables_of(code_for(rules.function)).stored
        rules.state |= stored & names & {read.name for read in reads}


def _objects(arguments: Any) -> tuple[object, ...]:
    """The routine and its rules each get their own copies of arrays."""
    args, kwargs = arguments
    return tuple(x for x in (*args, *kwargs.values()) if not isinstance(x, np.ndarray))


def read_before_routine(function: object, arguments: object) -> None:
    """Before a call that each replay makes again."""
    if (watcher := current_watcher()) is not None:
        watcher.at(ROUTINE_ARGUMENTS, read_whole, watcher, arguments)
        watcher.at(ROUTINE_BODY, read_whole, watcher, function)


def read_rules(rules: Rules, arguments: object) -> None:
    """After the call. What the rules read may be compiled into a kernel."""
    if (watcher := current_watcher()) is None:
        return
    watcher.reach(rules.written, "the rules")
    watcher.at(None, containers.read_keys, watcher, watcher.outside[id(rules.written)])
    _walk_by_name(watcher, (*rules.written, arguments), rules.state)
