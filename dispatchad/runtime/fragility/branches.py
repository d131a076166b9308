"""Telling a branch from a check or a report, which leads to no other function, by its source."""

import ast
import functools
import linecache

from dispatchad.tracking.suspects import Site

_REPORTS = ("print", "warn", "warning", "info", "debug")


def is_branch(site: Site) -> bool:
    lines = {site.line, site.asker}
    around = [x for path, at in lines for x in _around("".join(linecache.getlines(path)), at)]
    is_tested = any(isinstance(node, ast.If | ast.IfExp | ast.While) for node in around)
    return not any(map(_only_reports, around)) and (is_tested or not site.is_count)


@functools.lru_cache(maxsize=64)
def _around(source: str, number: int) -> list[ast.AST]:
    """The calls that span a line, and whatever has a test that does."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return []
    parts = {x: x if isinstance(x, ast.Call) else getattr(x, "test", None) for x in ast.walk(tree)}
    return [x for x, at in parts.items() if at and at.lineno <= number <= (at.end_lineno or 0)]


def _only_reports(node: ast.AST) -> bool:
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name)):
            return name in _REPORTS or name.startswith("assert")
        case ast.Expr(call):
            return _only_reports(call)
        case ast.If(body=[*_, ast.Raise()]) | ast.If(orelse=[*_, ast.Raise()]) | ast.Assert():
            return True
        case ast.If(body=body, orelse=orelse):
            return all(isinstance(one, ast.Expr) and _only_reports(one) for one in body + orelse)
    return False
