"""A `match` statement over values, as the chain of `if` and `elif` that it stands for."""

import ast
import functools
from typing import Any

from dispatchad.staging.failures import UnstagedError

SUBJECT = "the subject of a match"


@functools.lru_cache(maxsize=256)
def as_branches(node: ast.Match) -> list[ast.stmt]:
    """The tests read the variable `SUBJECT`. All are made before any body runs."""
    chain: list[ast.stmt] = []
    for case in reversed(node.cases):
        tests = [_test_for(case.pattern, ast.Name(SUBJECT)), *filter(None, [case.guard])]
        test = ast.BoolOp(ast.And(), tests)
        chain = [ast.copy_location(ast.If(test, case.body, chain), case.pattern)]
    return chain


def _test_for(pattern: Any, subject: ast.expr) -> ast.expr:
    match pattern:
        case ast.MatchValue(value):
            return ast.Compare(subject, [ast.Eq()], [value])
        case ast.MatchSingleton(value):
            return ast.Compare(subject, [ast.Is()], [ast.Constant(value)])
        case ast.MatchOr(patterns):
            return ast.BoolOp(ast.Or(), [_test_for(one, subject) for one in patterns])
        case ast.MatchAs(None, None):
            return ast.Constant(True)
    raise UnstagedError("it matches a pattern that takes a value apart")
