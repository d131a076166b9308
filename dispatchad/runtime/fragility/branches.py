"""Telling a branch from a check or a report, which leads to no other function, by its source."""

import ast
import linecache
from collections.abc import Iterator

from dispatchad.cpython import Line
from dispatchad.tracking.suspects import Site

_REPORTS = ("print", "warn", "warning", "info", "debug")


def is_branch(site: Site) -> bool:
    around = [node for line in {site.line, site.asker} for node in _around(line)]
    is_tested = any(isinstance(node, ast.If | ast.IfExp | ast.While) for node in around)
    return not any(map(_only_reports, around)) and (is_tested or not site.is_count)


def _around(line: Line) -> Iterator[ast.AST]:
    """The assertions and calls that span a line, and whatever has a test that does."""
    path, number = line
    try:
        tree = ast.parse("".join(linecache.getlines(path)))
    except (SyntaxError, ValueError, RecursionError):
        return
    for node in ast.walk(tree):
        part = node if isinstance(node, ast.Call) else getattr(node, "test", None)
        if part is not None and part.lineno <= number <= (part.end_lineno or 0):
            yield node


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
