"""Which of a function's variables may be written to from elsewhere.

A plain array can be promoted at a store only through its sole reference. One that a call fills, or
that has a view or a second name by then, has to be tracked from the start. A wrong guess costs
time or a clear error, never a result.
"""

import ast
from collections.abc import Iterator

# Calls that are made for their effect, yet leave their arguments alone.
_KEEPING = frozenset({"append", "insert", "extend"})
_READING = frozenset({"print", "warn", "debug", "info", "warning"})
_VIEWING_METHODS = frozenset({"reshape", "ravel", "view", "transpose", "swapaxes", "squeeze"})
_VIEWING_FUNCTIONS = _VIEWING_METHODS | {"enumerate", "zip", "reversed", "asarray", "atleast_2d"}
_FILLING_METHODS = frozenset({"fill", "put"})
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_OWN_SCOPE = (*FUNCTIONS, ast.ClassDef, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def local_names(function: ast.FunctionDef | ast.AsyncFunctionDef) -> set[str]:
    names = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
    outside: set[str] = set()
    pending: list[ast.AST] = list(function.body)
    for node in pending:
        if isinstance(node, ast.Global | ast.Nonlocal):
            outside.update(node.names)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif not isinstance(node, _OWN_SCOPE):
            pending.extend(ast.iter_child_nodes(node))
    return names - outside


def last_name(call: ast.Call) -> str:
    """That of the function or method which is called."""
    return getattr(call.func, "attr", getattr(call.func, "id", ""))


def _roots(node: ast.AST) -> Iterator[str]:
    """The variables whose memory the expression may share."""
    match node:
        case ast.Name(name):
            yield name
        case ast.Subscript(inner) | ast.Starred(inner):
            yield from _roots(inner)
        case ast.Attribute(inner, "T" | "flat" | "real" | "imag"):
            yield from _roots(inner)
        case ast.Tuple(parts) | ast.List(parts):
            for part in parts:
                yield from _roots(part)
        case ast.Call(function, args) if last_name(node) in _VIEWING_FUNCTIONS:
            owner = [function.value] if isinstance(function, ast.Attribute) else []
            yield from _roots(ast.Tuple([*owner, *args]))


def _arguments(call: ast.Call) -> set[str]:
    return set(_roots(ast.Tuple([*call.args, *(keyword.value for keyword in call.keywords)])))


def _is_helper(function: ast.expr) -> bool:
    match function:
        case ast.Name() | ast.Attribute(ast.Name("self")):
            return True
    return False


def _filled(node: ast.AST) -> set[str]:
    """The variables that `node` may write to with no chance to rebind them."""
    match node:
        case ast.Expr(ast.Call(ast.Attribute(owner, name))) if name in _FILLING_METHODS:
            assert isinstance(node.value, ast.Call)
            return {*_roots(owner), *_arguments(node.value)}
        case ast.Expr(ast.Call() as call) if last_name(call) not in _KEEPING | _READING:
            return _arguments(call)
        case ast.Assign([target], ast.Call(function) as call) if _is_helper(function):
            return set(_roots(target)) & _arguments(call)  # as in `K = add_jitter(K, noise)`
        case ast.keyword("out", value):
            return set(_roots(value))
        case ast.Subscript(ast.Attribute() | ast.Call(), _, ast.Store()):
            return set(_roots(node))
        case ast.Attribute(_, _, ast.Store()):
            return set(_roots(node))
    return set()


def _stored(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.AugAssign(target) | (ast.Subscript(ctx=ast.Store()) as target):
            yield from _roots(target)


def stored_names(node: ast.AST) -> set[str]:
    """The variables whose arrays some statement within `node` may write into."""
    return {name for one in ast.walk(node) for name in _stored(one)}


def _sharing(node: ast.AST) -> Iterator[tuple[str, str]]:
    """Pairs of a variable and one whose memory it may come to share."""
    match node:
        case ast.Assign(targets, value):
            names = [n for t in targets if not isinstance(t, ast.Subscript) for n in _roots(t)]
            sources = [*_roots(value), *(names if len(targets) > 1 else ())]
        case ast.For(target, value):
            names, sources = list(_roots(target)), list(_roots(value))
        case ast.Call(ast.Attribute(_, name)) if name in _KEEPING:
            names, sources = [""], list(_arguments(node))
        case _:
            return
    yield from ((name, source) for name in names for source in sources if name != source)


def written_from_elsewhere(function: ast.AST) -> set[str]:
    nodes = list(ast.walk(function))
    found = {name for node in nodes for name in _filled(node)}
    stored = stored_names(function)
    pairs = {pair for node in nodes for pair in _sharing(node)}
    found |= {name for pair in pairs if stored.intersection(pair) for name in pair}
    while more := {source for name, source in pairs if name and name in found} - found:
        found |= more
    return found
