"""What a Python function reads without a hook: its code, defaults, globals and closure."""

import dataclasses
import dis
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from dispatchad.watching.attributes import read_stored
from dispatchad.watching.containers import read_shallow
from dispatchad.watching.reads import ABSENT, Origin, Read, Statement
from dispatchad.watching.watcher import Watcher, bookkeeping_of

_GLOBAL_LOADS = frozenset({"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"})
_CELL_LOADS = frozenset({"LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"})
_STORES = frozenset({"STORE_GLOBAL", "STORE_DEREF"})
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
# The parameter of a function that rewriting adds only for its closure. It is never called.
CAPTURE = "<capture>"


@dataclasses.dataclass
class Variables:
    """The outside variables of some code, and of the functions within it."""

    # For each that is loaded: the sites of the loads, with None for any that is not bookkeeping.
    loaded: dict[str, set[Statement | None]] = dataclasses.field(default_factory=dict)
    # Those that are assigned on every path before they are loaded, and all that are assigned.
    assigned_first: set[str] = dataclasses.field(default_factory=set)
    assigned: set[str] = dataclasses.field(default_factory=set)
    stored: set[str] = dataclasses.field(default_factory=set)  # also attributes and containers
    # Every name, attribute and string that code other than bookkeeping mentions.
    live_names: set[str] = dataclasses.field(default_factory=set)
    live_variables: set[str] = dataclasses.field(default_factory=set)


_VARIABLES: dict[int, tuple[weakref.ref[types.CodeType], Variables]] = {}


def is_capture(code: types.CodeType) -> bool:
    return code.co_varnames == (CAPTURE,)


def variables_of(code: types.CodeType) -> Variables:
    if id(code) not in _VARIABLES:
        found, key = Variables(), id(code)
        _scan(code, frozenset(code.co_freevars), found, is_outermost=True)
        _VARIABLES[key] = (weakref.ref(code, lambda _: _VARIABLES.pop(key, None)), found)
    return _VARIABLES[id(code)][1]


def _with_sites(code: types.CodeType) -> Iterator[tuple[dis.Instruction, Statement | None]]:
    table = bookkeeping_of(code)
    lines = {} if table is None else table.lines
    for step in dis.get_instructions(code):
        yield step, lines.get((step.positions and step.positions.lineno) or 0)


def _scan(
    code: types.CodeType, cells: frozenset[str], found: Variables, is_outermost: bool
) -> None:
    """`cells` are the names that refer, in `code`, to the outermost function's closure."""
    jumped_to = 0
    for step, site in _with_sites(code):
        name = step.argval
        if step.opcode in _JUMPS:
            jumped_to = max(jumped_to, name)
        elif isinstance(name, types.CodeType):
            if not is_capture(name):
                _scan(name, cells & set(name.co_freevars), found, is_outermost=False)
        elif type(name) is not str:
            continue
        elif step.opname in _GLOBAL_LOADS or (step.opname in _CELL_LOADS and name in cells):
            found.loaded.setdefault(name, set()).add(_without_sink(site, name))
        elif step.opname in _STORES and (step.opname == "STORE_GLOBAL" or name in cells):
            found.assigned.add(name)
            if is_outermost and name not in found.loaded and jumped_to <= step.offset:
                found.assigned_first.add(name)
        if type(name) is str and step.opname in _STORES | {"STORE_ATTR"}:
            found.stored.add(name)
        found.stored |= site.sinks if site is not None else set()
        if site is None and type(name) is str and "FAST" not in step.opname:
            found.live_names.add(name)
            if step.opname in _GLOBAL_LOADS | _CELL_LOADS:
                found.live_variables.add(name)


def _without_sink(site: Statement | None, name: str) -> Statement | None:
    """What goes back into the variable that it came from has reached nothing new."""
    return site and site._replace(sinks=site.sinks - {name})


def _cell_content(cell: types.CellType, *_: object) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # its variable has not been assigned
        return ABSENT


def _variable(function: types.FunctionType, name: str) -> tuple[object, str, Read]:
    """Its holder, its key there, and the read."""
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    if name not in cells:
        return function.__globals__, name, Read(name, dict.get, function.__globals__, name)
    get: Any = _cell_content if _cell_content(cells[name]) is ABSENT else getattr
    return cells[name], "cell_contents", Read(name, get, cells[name], "cell_contents")


def _read_variable(watcher: Watcher, holder: object, key: str, read: Read) -> None:
    before = watcher.before_assignment.get((id(holder), key))
    if before is not None and not before.holds():
        watcher.note_write(holder, key)
    watcher.note_value(holder, key, read)


def _read_definition(watcher: Watcher, function: types.FunctionType) -> list[object]:
    entry = watcher.outside.get(id(function))
    for name in ("__code__", "__defaults__", "__kwdefaults__"):
        if getattr(function, name) is not None:
            read_stored(watcher, function, name, Origin.CAPTURED if entry is None else entry.origin)
    if function.__kwdefaults__:
        read_shallow(watcher, watcher.outside[id(function.__kwdefaults__)])
    return [function.__defaults__, function.__kwdefaults__]


def read_function(watcher: Watcher, function: types.FunctionType, code: types.CodeType) -> None:
    """`function` is about to run as `code`. If that is not rewritten, the call reads it whole."""
    if id(function) in watcher.entered or bookkeeping_of(code) is None:
        return
    if id(function) not in watcher.outside and bookkeeping_of(function.__code__) is not None:
        return  # it was made in this run, by a function whose variables include its own
    watcher.entered[id(function)] = function
    watcher.at(None, _read_definition, watcher, function)
    found = variables_of(code)
    watcher.live_names |= found.live_variables
    watcher.tables.update(filter(None, [bookkeeping_of(code)]))
    for name in found.assigned:
        holder, key, read = _variable(function, name)
        read.value = read.now()
        watcher.before_assignment.setdefault((id(holder), key), read)
    for name in sorted(found.loaded.keys() - found.assigned_first):
        for site in found.loaded[name]:
            watcher.at(site, _read_variable, watcher, *_variable(function, name))


def read_variables(
    watcher: Watcher,
    function: types.FunctionType,
    code: types.CodeType,
    wanted: Callable[[str], bool],
) -> list[object]:
    """For a function that runs with no hooks: read its variables, and give their values."""
    found, values = variables_of(code), _read_definition(watcher, function)
    for name in filter(wanted, sorted(found.loaded.keys() - found.assigned_first)):
        holder, key, read = _variable(function, name)
        _read_variable(watcher, holder, key, read)
        values.append(read.now())
    return values
