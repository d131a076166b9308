"""Which of the lines that look like bookkeeping may have a part in the result after all."""

import dataclasses
import types

from dispatchad.packages import is_users
from dispatchad.watching.attributes import class_attribute, stored_attributes
from dispatchad.watching.containers import CONTAINERS
from dispatchad.watching.reads import ANY_NAME, ASSERTION, CONTAINER, Read, Statement
from dispatchad.watching.watcher import Watcher


def live_sites(watcher: Watcher, reads: list[Read]) -> set[Statement]:
    """The bookkeeping whose results other code has read, at whatever remove."""
    sites = {site for read in reads for site in read.sites or ()}
    used = [read for read in reads if read.sites is None]
    names = {ANY_NAME, ASSERTION, *watcher.live_names, *[r.key for r in used if type(r.key) is str]}
    live = watcher.live_sites | {
        site for site in sites if site.is_test and not _is_harmless(watcher, site, used)
    }
    sites = sites.union(*[table.lines.values() for table in watcher.tables])
    while True:
        names.update(*[site.sources for site in live])
        more = {site for site in sites - live if not names.isdisjoint(site.sinks)}
        if not more:
            return live
        live |= more


def _is_harmless(watcher: Watcher, test: Statement, used: list[Read]) -> bool:
    """Whether an arm that has not run would store only under the names that it shows.

    A setter or a method could store anywhere, and a container may be read by another name.
    """
    objects = [entry.target for entry in watcher.outside.values() if is_users(entry.target)]
    holders = {id(x) for read in used for x in (read.holder, read.key)}
    for sink in test.sinks:
        name = sink.removesuffix(CONTAINER)
        if any(_has_setter(type(x), name) for x in objects):
            return False
        if sink != name:
            found = _known_as(watcher, name)
            if not found or not all(
                isinstance(x, CONTAINERS) and id(x) not in holders for x in found
            ):
                return False
    return True


def _has_setter(kind: type, name: str) -> bool:
    found = class_attribute(kind, name)
    is_computed = hasattr(type(found), "__set__") and type(found) is not types.MemberDescriptorType
    # A frozen dataclass has a `__setattr__` too, which only raises.
    is_own = type(class_attribute(kind, "__setattr__")) is types.FunctionType
    return is_computed or (is_own and not dataclasses.is_dataclass(kind))


def _known_as(watcher: Watcher, name: str) -> list[object]:
    """The outside objects that a variable or attribute of this name holds."""
    entries = list(watcher.outside.values())
    found = [entry.target for entry in entries if entry.name == name]
    return found + [x[name] for e in entries if name in (x := stored_attributes(e.target))]
