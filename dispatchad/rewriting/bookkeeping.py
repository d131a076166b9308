"""Which lines are only bookkeeping: they print, log, count or note a result.

A counter that only such lines read can change at each call and the tape still be replayed. Whether
what a line stores is later read by other code is seen while the function runs, by its name.
"""

import ast
from collections.abc import Iterator

from dispatchad.rewriting.escape_analysis import last_name, local_names
from dispatchad.watching.reads import ANY_NAME, ASSERTION, CONTAINER, Statement

_SHOWING = frozenset(
    {"print", "pprint", "warn", "debug", "info", "warning", "error", "critical", "exception", "log"}
    | {"write", "writerow", "flush", "set_description", "set_postfix", "next"}
)
_STORING = frozenset({"append", "appendleft", "extend", "add", "update", "put", "setdefault"})
# These give a result and do nothing else, so what they are handed goes no further.
_PURE = _SHOWING | frozenset(
    {"abs", "array", "copy", "dict", "float", "format", "get", "getattr", "int", "join", "len"}
    | {"list", "max", "min", "repr", "round", "str", "sum", "tuple", "value", "getLogger", "open"}
)
_LIBRARIES = frozenset({"np", "numpy", "math"})
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")


def _keeps_to_itself(call: ast.Call) -> bool:
    root = call.func
    while isinstance(root, ast.Attribute):
        root = root.value
    return last_name(call) in _PURE | _STORING or getattr(root, "id", "") in _LIBRARIES


def _names(node: ast.AST) -> set[str]:
    """The variables and attributes that `node` reads."""
    found = [one for one in ast.walk(node) if isinstance(one, ast.Name | ast.Attribute)]
    loads = [one for one in found if isinstance(one.ctx, ast.Load)]
    return {one.id if isinstance(one, ast.Name) else one.attr for one in loads}


def _inner(node: ast.AST) -> Iterator[ast.AST]:
    for block in _BLOCKS:
        yield from getattr(node, block, ())


def _header(node: ast.AST) -> list[ast.AST]:
    """The parts of a statement that are not in a block."""
    inner = set(_inner(node))
    return [part for part in ast.iter_child_nodes(node) if part not in inner]


def _lines(node: ast.AST) -> set[int]:
    parts = [one for part in _header(node) for one in ast.walk(part) if hasattr(one, "lineno")]
    return {getattr(one, "lineno", 0) for one in (node, *parts)}


class _Function:
    def __init__(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        self._local = local_names(node)
        self._statements: list[ast.AST] = list(node.body)
        for one in self._statements:
            self._statements += () if isinstance(one, (*_FUNCTIONS, ast.ClassDef)) else _inner(one)
        self._used: set[str] = set()  # the local names that other code reads

    def lines(self) -> dict[int, Statement | None]:
        while True:
            found = {one: self._sinks(one) for one in self._statements}
            others = [one for one, sinks in found.items() if sinks is None]
            parts = [p for o in others for p in ([o] if isinstance(o, _FUNCTIONS) else _header(o))]
            used = self._local & set().union(*map(_names, parts))
            if used <= self._used:
                return _by_line(found)
            self._used |= used

    def _sinks(self, node: ast.AST) -> set[str] | None:
        """The names under which a statement of bookkeeping stores. None for any other."""
        if not all(map(self._is_contained, _header(node))):
            return None
        match node:
            case ast.Pass() | ast.Global() | ast.Nonlocal():
                return set()
            case ast.Expr(ast.Call(ast.Attribute(owner, name))) if name in _STORING:
                return self._target(ast.Subscript(owner, ast.Constant(0), ast.Store()))
            case ast.Expr(ast.Call() as call) if last_name(call) in _SHOWING:
                return set()
            case ast.Assign(targets):
                return _union([self._target(target) for target in targets])
            case ast.AugAssign(target) | ast.AnnAssign(target):
                return self._target(target)
            case ast.Assert():
                return {ASSERTION}
            case ast.With(items):
                names = [self._target(one.optional_vars) for one in items if one.optional_vars]
                return None if None in names else _union(list(map(self._sinks, _inner(node))))
            case ast.If():
                return _union([self._sinks(one) for one in _inner(node)])
        return None

    def _target(self, target: ast.expr) -> set[str] | None:
        match target:
            case ast.Name(name):
                return None if name in self._used else {name}
            case ast.Attribute(_, name):
                return {name}
            case ast.Subscript(ast.Name(name)) if name in self._local:
                return {ANY_NAME}
            case ast.Subscript(inner):
                names = self._target(inner)
                return names and names | {
                    name.removesuffix(CONTAINER) + CONTAINER for name in names
                }
            case ast.Tuple(parts):
                return _union([self._target(part) for part in parts])
        return None

    def _is_contained(self, expression: ast.AST) -> bool:
        """Whether all that it reads from outside stays within the statement."""
        for node in ast.walk(expression):
            if isinstance(node, ast.Yield | ast.YieldFrom | ast.Await | ast.NamedExpr | ast.Lambda):
                return False
            if isinstance(node, ast.Call) and not _keeps_to_itself(node):
                given = [one for part in (*node.args, *node.keywords) for one in ast.walk(part)]
                if not all(map(self._is_local, given)):
                    return False
        return True

    def _is_local(self, node: ast.AST) -> bool:
        if isinstance(node, ast.Name):
            return node.id in self._local
        return not isinstance(node, ast.Attribute | ast.Subscript)


def _union(sinks: list[set[str] | None]) -> set[str] | None:
    return None if None in sinks else set().union(*[one or () for one in sinks])


def _by_line(found: dict[ast.AST, set[str] | None]) -> dict[int, Statement | None]:
    lines: dict[int, Statement | None] = {}
    for node, sinks in found.items():
        sources = frozenset().union(*map(_names, _header(node)))
        for line in _lines(node):
            other = lines.get(line, Statement())
            if other is None or sinks is None:
                lines[line] = None
            else:
                lines[line] = Statement(
                    other.sinks | sinks,
                    other.sources | sources,
                    line,
                    other.is_test or isinstance(node, ast.If),
                )
    return lines


def bookkeeping_lines(statements: list[ast.stmt]) -> dict[int, Statement]:
    """Those of every function within `statements`."""
    lines: dict[int, Statement | None] = {}
    for node in ast.walk(ast.Module(statements, [])):
        if isinstance(node, _FUNCTIONS):
            lines.update(_Function(node).lines())
    return {line: found for line, found in lines.items() if found is not None}
