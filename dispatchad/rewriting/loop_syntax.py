"""The changes to loops and comprehensions, which offer each of them for staging.

A hook gets the loop's position, and a function whose closure holds the loop's variables. If it
stages the loop, it assigns to those cells, and Python's own loop then finds nothing left to do.
"""

import ast
from collections.abc import Container
from typing import Any, TypeAlias

from dispatchad.rewriting.escape_analysis import FUNCTIONS
from dispatchad.rewriting.names import (
    COMPREHENSIONS,
    INTROSPECTIVE,
    called_name,
    has_jump,
    in_own_scope,
    is_consuming_call,
    mentioned_names,
)
from dispatchad.rewriting.nodes import hook_call, hook_name
from dispatchad.rewriting.syntax import Rewriter
from dispatchad.watching.functions import CAPTURE

Position: TypeAlias = tuple[str, int, int, int | None, int | None]
# Calls that only arrange the members of their arguments, and are put off for that to be seen.
ARRANGERS = frozenset(
    {"zip", "enumerate", "reversed", "map", "range", "pairwise", "product", "combinations"}
    | {"itertuples", "iterrows"}
)
_AWAITING = (ast.Await, ast.AsyncFor, ast.AsyncWith)
_SUSPENDING = (ast.Yield, ast.YieldFrom, *_AWAITING)


def position_of(node: ast.stmt | ast.expr) -> Position:
    return (type(node).__name__, node.lineno, node.col_offset, node.end_lineno, node.end_col_offset)


def iterated_by(node: ast.expr) -> ast.expr | None:
    """What an expression loops over, if it is one that may be staged."""
    if isinstance(node, ast.Call) and is_consuming_call(node):
        first = node.args[0]
        if called_name(first) == "map":
            return first
        return first.generators[0].iter if isinstance(first, ast.GeneratorExp) else None
    return node.generators[0].iter if isinstance(node, ast.ListComp) else None


def _is_rest_simple(node: ast.expr) -> bool:
    """Whether it makes no difference that a call's other arguments are evaluated out of turn."""
    rest = [*node.args[1:], *node.keywords] if isinstance(node, ast.Call) else []
    return not any(isinstance(x, ast.Call) and called_name(x) != "len" for x in in_own_scope(rest))


def _arguments(node: ast.stmt | ast.expr) -> list[ast.expr]:
    """The two that every hook takes. This must come before `node` is rewritten."""
    names: list[ast.expr] = [ast.Name(name, ast.Load()) for name in sorted(mentioned_names([node]))]
    parameters = ast.arguments([], [ast.arg(CAPTURE)], None, [], [], None, [])
    position: Any = position_of(node)
    return [ast.Constant(position), ast.Lambda(parameters, ast.Tuple(names, ast.Load()))]


def _arranging_calls(node: ast.expr) -> list[ast.Call]:
    """The calls of `zip` and the like that make up an iterable, before it is rewritten."""
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(_, name), args) if name in ARRANGERS:
            return [node, *[call for one in args for call in _arranging_calls(one)]]
    return []


def _deferred(node: ast.expr, arranging: Container[ast.AST]) -> ast.expr:
    """A rewritten iterable, with those calls put off."""
    match node:
        case ast.Call(ast.Call(_, [function]) as seeing) if node in arranging:
            if hook_name(seeing) == "see":
                node.func = hook_call("deferring", seeing, function)
                node.args = [_deferred(one, arranging) for one in node.args]
    return node


class LoopRewriter(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self._offers = False  # whether the scope in hand is one whose loops may be staged
        self._outside_bodies: set[ast.AST] = set()

    def visit(self, node: ast.AST) -> Any:
        outer = self._offers
        is_offered = outer and isinstance(node, ast.expr) and self._can_offer_expression(node)
        arguments = _arguments(node) if is_offered and isinstance(node, ast.expr) else None
        arranging = _arranging_calls(iterated_by(node)) if arguments else []  # type: ignore[arg-type]
        if isinstance(node, (*FUNCTIONS, ast.ClassDef, *COMPREHENSIONS)):
            self._offers = isinstance(node, ast.FunctionDef | ast.Lambda) and (
                INTROSPECTIVE.isdisjoint(mentioned_names(ast.iter_child_nodes(node)))
            )
        if isinstance(node, FUNCTIONS):  # its defaults and decorators run in the scope around it
            self._outside_bodies |= {
                *in_own_scope([node.args, *vars(node).get("decorator_list", ())])
            }
        rewritten = super().visit(node)
        self._offers = outer
        return (
            rewritten if arguments is None else _offered_expression(rewritten, arguments, arranging)
        )

    def _can_offer_expression(self, node: ast.expr) -> bool:
        if iterated_by(node) is None or node in self._outside_bodies or not _is_rest_simple(node):
            return False
        inside = list(ast.walk(node))
        is_async = any(getattr(one, "is_async", False) for one in inside)
        return not (is_async or any(isinstance(x, (*_SUSPENDING, ast.NamedExpr)) for x in inside))

    def _can_offer(self, node: ast.For | ast.While) -> bool:
        awaits = any(isinstance(one, _AWAITING) for one in in_own_scope([node]))
        return self._offers and not awaits and not has_break(node.orelse)

    def visit_For(self, node: ast.For) -> Any:
        if not self._can_offer(node):
            return self._iteration(node)
        arguments, returns = _arguments(node), has_jump([node])
        arranging = _arranging_calls(node.iter)
        self._iteration(node)
        assert isinstance(node.iter, ast.Call)
        source, depth = node.iter.args
        node.iter = hook_call("each", node.iter, *arguments, _deferred(source, arranging), depth)
        return _with_ending(node, returns)

    def visit_While(self, node: ast.While) -> Any:
        if not self._can_offer(node):
            return self._testing(node)
        arguments, returns = _arguments(node), has_jump([node])
        self._testing(node)
        goes_on = hook_call("goes_on", node.test, *arguments)
        node.test = ast.copy_location(ast.BoolOp(ast.And(), [goes_on, node.test]), node.test)
        start = ast.Expr(hook_call("begins", node.test, arguments[0]))
        return [ast.copy_location(start, node.test), _with_ending(node, returns)]


def has_break(block: list[ast.stmt]) -> bool:
    return any(isinstance(one, ast.Break | ast.Continue) for one in in_own_scope(block))


def _with_ending(node: ast.For | ast.While, returns: bool) -> ast.stmt:
    """A staged loop has run its own `else`, and may have come to a `return`."""
    at = node.iter if isinstance(node, ast.For) else node.test
    staged: ast.stmt = ast.Pass()
    if returns:
        staged = ast.If(hook_call("has_returned", at), [ast.Return(hook_call("handed", at))], [])
    ending = ast.If(hook_call("was_staged", at), [staged], node.orelse)
    node.orelse = [ast.copy_location(ending, at)]
    return node


def _offered_expression(
    node: ast.expr, arguments: list[ast.expr], arranging: Container[ast.AST]
) -> ast.expr:
    """`handed() if offers(source) else node`, in which `node` loops over what is handed back."""
    inner = node.args[0] if isinstance(node, ast.Call) else node
    if isinstance(inner, ast.ListComp | ast.GeneratorExp):
        holder: Any = inner.generators[0].iter
    else:
        holder = node
    source, holder.args[0] = holder.args[0], hook_call("handed", node)
    test = hook_call("offers", node, *arguments, _deferred(source, arranging))
    return ast.copy_location(ast.IfExp(test, hook_call("handed", node), node), node)
