"""Making a program smaller while it fails in the same way."""

import ast
import signal
import warnings

from .verdict import verdict_on

_PATIENCE = 2  # seconds; without some statement, a `while` may never end


class _OutOfTime(BaseException):
    pass


def _give_up(*_):
    raise _OutOfTime


def _smaller(node):
    """What may take the place of a node, as lists of nodes."""
    if isinstance(node, ast.stmt):
        return [[], *[body for name in ("body", "orelse") if (body := getattr(node, name, None))]]
    if not isinstance(node, ast.expr) or isinstance(node, ast.Constant | ast.Name):
        return []
    parts = [[one] for one in ast.iter_child_nodes(node) if isinstance(one, ast.expr)]
    return [[ast.Constant(1)], *parts]


def _edits(node):
    """Yields once for each edit of the tree, and then takes that edit back."""
    for name, old in list(ast.iter_fields(node)):
        children = old if isinstance(old, list) else [old]
        for k, child in enumerate(children):
            for new in _smaller(child):
                setattr(node, name, [*old[:k], *new, *old[k + 1 :]] if children is old else new[0])
                yield
            setattr(node, name, old)
        for child in children:
            yield from _edits(child) if isinstance(child, ast.AST) else ()


def _signs(case):
    signal.signal(signal.SIGALRM, _give_up)
    signal.setitimer(signal.ITIMER_REAL, _PATIENCE, _PATIENCE)
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(case.program.source, "", "exec")
            verdict = verdict_on(case)
    except (SyntaxError, _OutOfTime):
        return set()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    return {(verdict.failure.split(":")[0], verdict.is_stagings), *verdict.swallowed}


def shrunk(case):
    """If it does not fail, it goes on making staging swallow the same exceptions."""
    verdict, start = verdict_on(case), 0
    kept = {(verdict.failure.split(":")[0], verdict.is_stagings)}
    kept |= set(() if verdict.failure else verdict.swallowed)
    while True:
        tree = ast.parse(case.program.source)
        sources = [ast.unparse(tree) + "\n" for _ in _edits(tree)]
        for k in [*range(start, len(sources)), *range(min(start, len(sources)))]:
            smaller = case._replace(program=case.program._replace(source=sources[k]))
            if kept <= _signs(smaller):
                case, start = smaller, k
                break
        else:
            return case
