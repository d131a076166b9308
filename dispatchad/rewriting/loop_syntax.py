"""The changes to loops and comprehensions, which offer each of them for staging.

A hook gets the loop's position, and a function whose closure holds the loop's variables. If it
stages the loop, it assigns to those cells, and Python's own loop then finds nothing left to do.
"""

import ast
from collections.abc import Mapping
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
    | {"islice", "itertuples", "iterrows"}
)
_AWAITING = (ast.Await, ast.AsyncFor, ast.AsyncWith)
_SUSPENDING = (ast.Yield, ast.YieldFrom, *_AWAITING)


def position_of(node: ast.stmt | ast.expr) -> Position:
    return (type(node).__name__, node.lineno, node.col_offset, node.end_lineno, node.end_col_offset)


def iterated_by(node: ast.expr) -> ast.expr | None:
    """What an expression loops over, if it is one that may be staged."""
    if isinstance(node, ast.Call) and is_consuming_call(node):
        first = node.args[0]
        if called_name(first) == "map" or _may_start_generator(node):
            return first
        return first.generators[0].iter if isinstance(first, ast.GeneratorExp) else None
    return node.generators[0].iter if isinstance(node, ast.ListComp) else None


def _may_start_generator(node: ast.expr) -> bool:
    """Whether it is like `list(steps(x))`. It is common to find `np.sum(f(x))`, but not so."""
    match node:
        case ast.Call(function, [ast.Call() as first, *rest]) if called_name(first) != "map":
            is_builtin = isinstance(function, ast.Name) and not rest
            return is_builtin or called_name(node) in ("fsum", "fromiter")
    return False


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


def _deferrable_calls(node: ast.expr) -> dict[ast.AST, str]:
    """The calls that make up an iterable, before it is rewritten, each with its hook."""
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(_, name), args) if name in ARRANGERS:
            inner = {call: hook for one in args for call, hook in _deferrable_calls(one).items()}
            return {node: "deferring"} | inner
    return {node: "starting"} if isinstance(node, ast.Call) else {}


def _deferred(node: ast.expr, hooks: Mapping[ast.AST, str]) -> ast.expr:
    """A rewritten iterable, with those calls put off."""
    match node:
        case ast.Call(ast.Call(_, [function]) as seeing) if node in hooks:
            if hook_name(seeing) == "see":
                node.func = hook_call(hooks[node], seeing, function)
                node.args = [_deferred(one, hooks) for one in node.args]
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
        arranging = _deferrable_calls(iterated_by(node)) if arguments else {}  # type: ignore[arg-type]
        hook = "offers_generator" if arguments and _may_start_generator(node) else "offers"  # type: ignore[arg-type]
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
        if arguments is None:
            return rewritten
        return _offered_expression(rewritten, hook, arguments, arranging)

    def _can_offer_expression(self, node: ast.expr) -> bool:
        if iterated_by(node) is None or node in self._outside_bodies or not _is_rest_simple(node):
            return False
        return _runs_straight(node)

    def visit_Assign(self, node: ast.Assign) -> Any:
        """Offers `*_, last = steps(x)`, which is a way to run a generator to its end."""
        value, targets = node.value, getattr(node.targets[0], "elts", ())
        has_star = len(node.targets) == 1 and any(isinstance(x, ast.Starred) for x in targets)
        is_call = isinstance(value, ast.Call) and not is_consuming_call(value)
        if not (self._offers and has_star and is_call and _runs_straight(value)):
            return super().visit_Assign(node)
        arguments, hooks = _arguments(value), _deferrable_calls(value)
        statements, unpacking = super().visit_Assign(node), vars(node)["value"]
        test = hook_call("offers_generator", value, *arguments, _deferred(unpacking.args[0], hooks))
        handed = [hook_call("handed", value) for _ in range(2)]
        unpacking.args[0] = ast.copy_location(ast.IfExp(test, *handed), value)
        return statements

    def _can_offer(self, node: ast.For | ast.While) -> bool:
        awaits = any(isinstance(one, _AWAITING) for one in in_own_scope([node]))
        return self._offers and not awaits and not has_break_or_continue(node.orelse)

    def visit_For(self, node: ast.For) -> Any:
        if not self._can_offer(node):
            return self._iteration(node)
        arguments, returns = _arguments(node), has_jump([node])
        arranging = _deferrable_calls(node.iter)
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


def _runs_straight(node: ast.expr) -> bool:
    """Whether it neither suspends nor assigns."""
    inside = list(ast.walk(node))
    is_async = any(getattr(one, "is_async", False) for one in inside)
    return not (is_async or any(isinstance(x, (*_SUSPENDING, ast.NamedExpr)) for x in inside))


def has_break_or_continue(block: list[ast.stmt]) -> bool:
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
    node: ast.expr, hook: str, arguments: list[ast.expr], arranging: Mapping[ast.AST, str]
) -> ast.expr:
    """`handed() if offers(source) else node`, in which `node` loops over what is handed back."""
    inner = node.args[0] if isinstance(node, ast.Call) else node
    if isinstance(inner, ast.ListComp | ast.GeneratorExp):
        holder: Any = inner.generators[0].iter
    else:
        holder = node
    source, holder.args[0] = holder.args[0], hook_call("handed", node)
    test = hook_call(hook, node, *arguments, _deferred(source, arranging))
    return ast.copy_location(ast.IfExp(test, hook_call("handed", node), node), node)
