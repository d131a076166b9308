"""The changes to syntax that reads an object with no call or operator: tests, patterns, displays
and imports. `statements` holds the hooks."""

import ast
import copy
from typing import Any

from dispatchad.rewriting.nodes import COMPARISONS, hook_call, hook_name, of_hooks, through

_RELATIONS: dict[type, str] = {ast.Is: "is_", ast.IsNot: "is_", ast.In: "in_", ast.NotIn: "in_"}
_GIVING_TRUTH = frozenset({*COMPARISONS.values(), *_RELATIONS.values()})


def _unwrapped(node: ast.expr) -> ast.expr:
    return node.args[0] if isinstance(node, ast.Call) and hook_name(node) == "tested" else node


def _named_values(pattern: ast.pattern) -> list[ast.expr]:
    """The dotted names in a pattern, which has no room for a hook."""
    values = [one.value for one in ast.walk(pattern) if isinstance(one, ast.MatchValue)]
    values += [one.cls for one in ast.walk(pattern) if isinstance(one, ast.MatchClass)]
    return [one for one in values if isinstance(one, ast.Attribute)]


class _Singletons(ast.NodeTransformer):
    """`case True` asks for identity, which only a hook can grant to a tracked value."""

    def visit_MatchSingleton(self, node: ast.MatchSingleton) -> ast.pattern:
        marker = ast.copy_location(of_hooks(str(node.value).upper()), node)
        return node if node.value is None else ast.copy_location(ast.MatchValue(marker), node)


def _is_literal(node: ast.expr, *values: object) -> bool:
    return isinstance(node, ast.Constant) and any(node.value is one for one in values)


class ReadRewriter(ast.NodeTransformer):
    def visit_Compare(self, node: ast.Compare) -> Any:
        self.generic_visit(node)
        operands, op = [node.left, *node.comparators], type(node.ops[0])
        if len(node.ops) > 1:
            is_identity = any(isinstance(one, ast.Is | ast.IsNot) for one in node.ops)
            node.left, *node.comparators = (
                through("identified" if is_identity else "consumed", x) for x in operands
            )
            return node
        if op in (ast.Is, ast.IsNot) and any(_is_literal(x, None, ...) for x in operands):
            return node
        call = hook_call((COMPARISONS | _RELATIONS)[op], node, *operands)
        is_negated = op in (ast.IsNot, ast.NotIn)
        return ast.copy_location(ast.UnaryOp(ast.Not(), call), node) if is_negated else call

    def visit_match_case(self, node: ast.match_case) -> Any:
        pattern, node.pattern = node.pattern, ast.MatchAs()
        self.generic_visit(node)
        node.pattern, node.guard = (
            _Singletons().visit(pattern),
            node.guard and self.test(node.guard),
        )
        return node

    def visit_Match(self, node: ast.Match) -> Any:
        values = [one for case in node.cases for one in _named_values(case.pattern)]
        self.generic_visit(node)
        node.subject = hook_call(
            "subject", node.subject, node.subject, *[self.visit(copy.deepcopy(x)) for x in values]
        )
        return node

    def test(self, node: ast.expr) -> ast.expr:
        """An expression that has been rewritten, and of which only the truth is wanted."""
        if isinstance(node, ast.BoolOp):
            node.values = [self.test(_unwrapped(one)) for one in node.values]
            return node
        is_plain = isinstance(node, ast.UnaryOp | ast.Compare) or hook_name(node) in _GIVING_TRUTH
        return node if is_plain else through("truth", node)

    def _testing(self, node: Any) -> Any:
        self.generic_visit(node)
        node.test = self.test(node.test)
        return node

    visit_If = visit_While = visit_IfExp = visit_Assert = _testing

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        self.generic_visit(node)
        node.values[:-1] = [through("tested", one) for one in node.values[:-1]]
        return node

    def visit_FormattedValue(self, node: ast.FormattedValue) -> Any:
        self.generic_visit(node)
        node.value = through("formatted", node.value)
        return node

    def visit_keyword(self, node: ast.keyword) -> Any:
        self.generic_visit(node)
        node.value = through("mapping", node.value) if node.arg is None else node.value
        return node

    def visit_Dict(self, node: ast.Dict) -> Any:
        self.generic_visit(node)
        for place, key in enumerate(node.keys):
            if key is None:
                node.values[place] = through("mapping", node.values[place])
            else:
                node.keys[place] = through("key", key)
        return node

    def visit_DictComp(self, node: ast.DictComp) -> Any:
        self.generic_visit(node)
        node.key = through("key", node.key)
        return node

    def visit_Set(self, node: ast.Set) -> Any:
        self.generic_visit(node)
        node.elts = [x if isinstance(x, ast.Starred) else through("key", x) for x in node.elts]
        return node

    def visit_SetComp(self, node: ast.SetComp) -> Any:
        self.generic_visit(node)
        node.elt = through("key", node.elt)
        return node

    def visit_YieldFrom(self, node: ast.YieldFrom) -> Any:
        self.generic_visit(node)
        node.value = through("delegate", node.value)
        return node

    def _import(self, node: ast.Import | ast.ImportFrom) -> Any:
        names = tuple(alias.name for alias in node.names)
        module = None if isinstance(node, ast.Import) else "." * node.level + (node.module or "")
        noted = hook_call("imported", node, *map(ast.Constant, (module, *names)))
        return node if module == "__future__" else [node, ast.copy_location(ast.Expr(noted), node)]

    visit_Import = visit_ImportFrom = _import
