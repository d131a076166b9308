"""The variables of a function whose source is being interpreted, and how to find that source."""

import ast
import builtins
import copy
import functools
import types
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

from dispatchad.rewriting import names
from dispatchad.rewriting.loop_syntax import Position, position_of
from dispatchad.staging.attempt import current_attempt
from dispatchad.staging.branches import read
from dispatchad.staging.failures import UnstagedError
from dispatchad.staging.places import Place, Variable
from dispatchad.tracking.workspace_views import resolved
from dispatchad.watching import current_watcher
from dispatchad.watching.functions import is_capture
from dispatchad.watching.reads import ABSENT
from dispatchad.watching.watcher import Bookkeeping, bookkeeping_of

if TYPE_CHECKING:
    from dispatchad.staging.streams import Consumer

Definition: TypeAlias = ast.FunctionDef | ast.Lambda
_analysis = functools.lru_cache(maxsize=1024)


@_analysis
def _nodes(table: Bookkeeping) -> list[ast.AST]:
    return list(ast.walk(ast.Module(list(table.source), [])))


def _table(code: types.CodeType) -> Bookkeeping:
    table = bookkeeping_of(code)
    if table is None:
        raise UnstagedError(f"the source of {code.co_name} is not available")
    return table


@_analysis
def _node_at(table: Bookkeeping, position: Position) -> Any:
    located = (x for x in _nodes(table) if isinstance(x, ast.stmt | ast.expr))
    return next(x for x in located if position_of(x) == position)


def node_at(code: types.CodeType, position: Position) -> Any:
    return _node_at(_table(code), position)


def _first_line(node: Definition) -> int:
    return min(one.lineno for one in (node, *getattr(node, "decorator_list", ())))


def _has_code_within(code: types.CodeType, node: ast.expr) -> bool:
    start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
    spans = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if None not in (a, b, c, d)]
    return any(start <= first < last <= end for first, last in spans)


@_analysis
def _namesakes(table: Bookkeeping, name: str, line: int) -> list[Definition]:
    functions = [x for x in _nodes(table) if isinstance(x, ast.FunctionDef | ast.Lambda)]
    return [
        x for x in functions if (getattr(x, "name", "<lambda>"), _first_line(x)) == (name, line)
    ]


def definition_of(code: types.CodeType) -> Definition:
    found = _namesakes(_table(code), code.co_name, code.co_firstlineno)
    if len(found) > 1:  # lambdas on one line, of which the inner ones come later
        found = [x for x in found if isinstance(x, ast.Lambda) and _has_code_within(code, x.body)]
    if not found:
        raise UnstagedError(f"the source of {code.co_name} is not available")
    return found[-1]


def code_of(definition: Definition, within: types.CodeType) -> types.CodeType:
    """The code of a function that is defined in `within`, or in one of its comprehensions."""
    pending = [within]
    for code in pending:
        inner = [x for x in code.co_consts if isinstance(x, types.CodeType) and not is_capture(x)]
        pending += inner
        for one in inner:
            name = getattr(definition, "name", "<lambda>")
            is_alike = (one.co_name, one.co_firstlineno) == (name, _first_line(definition))
            if is_alike and definition_of(one) is definition:
                return one
    raise UnstagedError("it defines a function whose code cannot be found")


own_names = _analysis(names.own_names)


@_analysis
def private_names(definition: Definition) -> set[str]:
    """The variables that no code but the function's own statements can read."""
    body = names.body_of(definition)
    if not names.INTROSPECTIVE.isdisjoint(names.mentioned_names(body)):
        return set()
    return own_names(definition) - names.captured_names(body)


@_analysis
def _last_mentioned_in(definition: Definition, statement: ast.stmt) -> set[str]:
    """The variables that a statement mentions, and that nothing after it reads."""
    assert isinstance(definition, ast.FunctionDef)
    live = names.live_after(definition.body, statement)
    if live is None:  # it stands for another statement
        return set()
    if isinstance(statement, ast.For | ast.While):
        live = live | names.Flow(statement.orelse).exposed
    mentioned = names.mentioned_names([statement]) | names.assigned_names([statement])
    return (mentioned & private_names(definition)) - live


@_analysis
def unread_after(definition: Definition, statement: ast.stmt) -> set[str]:
    """The variables that a statement assigns, and that nothing after it reads."""
    return names.assigned_names([statement]) & _last_mentioned_in(definition, statement)


@_analysis
def _returns_values(definition: Definition) -> bool:
    inside = names.in_own_scope(names.body_of(definition))
    return isinstance(definition, ast.Lambda) or any(
        isinstance(x, ast.Return) and x.value for x in inside
    )


carried_names = _analysis(names.carried_names)


class Frame:
    """`cells` has the function's own variables, and those of the functions around it."""

    def __init__(
        self, code: types.CodeType, namespace: dict[str, Any], cells: dict[str, types.CellType]
    ) -> None:
        self.code, self.namespace = code, namespace
        self.definition = definition_of(code)
        self.variables = {name: Variable(cell, name) for name, cell in cells.items()}
        attempt = current_attempt()
        self.has_returned, self.result = (
            attempt.variable(False),
            attempt.variable(ABSENT if _returns_values(self.definition) else None, "the result"),
        )
        self.loops: list[Variable] = []  # for each that is running: whether it has been left
        self.dead: set[Place] = set()  # at the end of the innermost loop's body, or of the function
        self.outermost: ast.AST | None = None  # the loop that was offered
        self.consumer: Consumer | None = None  # of a generator's items

    def with_own(self, own: Iterable[str]) -> "Frame":
        """The frame of a comprehension, which has these variables to itself."""
        inner = copy.copy(self)
        inner.variables = self.variables | {x: current_attempt().variable(name=x) for x in own}
        return inner

    def places(self, named: Iterable[str]) -> set[Place]:
        return {self.variables[name] for name in named if name in self.variables}

    def unread_after(self, statement: ast.stmt) -> set[Place]:
        return self.places(unread_after(self.definition, statement))

    def last_mentioned_in(self, statement: ast.stmt) -> set[Place]:
        return self.places(_last_mentioned_in(self.definition, statement))

    def load(self, name: str) -> Any:
        check_name(name)
        if name in self.variables:
            return resolved(read(self.variables[name]))
        found = self.namespace.get(name, ABSENT)
        if found is ABSENT and (found := getattr(builtins, name, ABSENT)) is ABSENT:
            raise NameError(name)
        return resolved(found)

    def variable(self, name: str) -> Variable:
        check_name(name)
        if name not in self.variables:
            raise UnstagedError(f"it assigns to the global variable {name}")
        return self.variables[name]

    def at(self, node: ast.stmt | ast.expr, action: Callable[..., Any], *args: object) -> Any:
        """Do `action(*args)` as a part of the line on which `node` starts."""
        attempt, watcher = current_attempt(), current_watcher()
        attempt.spend()
        attempt.line = (self.code.co_filename, node.lineno)
        if watcher is None:
            return action(*args)
        return watcher.at(_table(self.code).lines.get(node.lineno), action, *args)


def check_name(name: str) -> None:
    if name.startswith("__") and not name.endswith("__"):
        raise UnstagedError(f"it uses the private name {name}")


@functools.singledispatch
def evaluate(node: ast.expr, frame: Frame) -> Any:
    """The value of an expression. Other files of this package register each kind."""
    raise UnstagedError(f"it has an expression of the kind {type(node).__name__}")
