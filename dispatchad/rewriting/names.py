"""Which variables a piece of code mentions, assigns, or may read before it assigns them."""

import ast
from collections.abc import Iterable, Iterator, Sequence

from dispatchad.rewriting.escape_analysis import FUNCTIONS

COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
# Code that mentions these may reach any variable by its name.
INTROSPECTIVE = frozenset({"locals", "vars", "eval", "exec"})
_SCOPES = (*FUNCTIONS, ast.ClassDef, *COMPREHENSIONS)


def in_own_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes and all within them, but for what lies inside a further scope."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        yield node
        if not isinstance(node, _SCOPES):
            pending += ast.iter_child_nodes(node)


def assigned_names(nodes: Iterable[ast.AST]) -> set[str]:
    found: set[str] = set()
    for node in in_own_scope(nodes):
        match node:
            case ast.Name(name, ast.Store() | ast.Del()):
                found.add(name)
            case ast.alias(name, other):
                found.add(other or name.partition(".")[0])
            case ast.MatchMapping(rest=str(name)):
                found.add(name)
            case _ if isinstance(node, COMPREHENSIONS):
                found |= {x.target.id for x in ast.walk(node) if isinstance(x, ast.NamedExpr)}
            case _ if isinstance(getattr(node, "name", None), str):  # a definition or a capture
                found.add(vars(node)["name"])
    return found


def declared_names(nodes: Iterable[ast.AST], kind: type[ast.Global | ast.Nonlocal]) -> set[str]:
    return {name for node in in_own_scope(nodes) if isinstance(node, kind) for name in node.names}


def body_of(function: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> Sequence[ast.AST]:
    return [function.body] if isinstance(function, ast.Lambda) else function.body


def own_names(function: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> set[str]:
    """A function's parameters and local variables."""
    body, given = body_of(function), function.args
    parameters = [*given.posonlyargs, *given.args, *given.kwonlyargs, given.vararg, given.kwarg]
    names = {one.arg for one in parameters if one} | assigned_names(body)
    return names - declared_names(body, ast.Global) - declared_names(body, ast.Nonlocal)


def _free_names(scope: ast.AST) -> set[str]:
    """The variables of the surrounding code that a nested scope mentions."""
    if isinstance(scope, COMPREHENSIONS):
        targets = assigned_names(one.target for one in scope.generators)
        inside = mentioned_names(ast.iter_child_nodes(scope)) - targets
        return inside | mentioned_names([scope.generators[0].iter])
    if not isinstance(scope, FUNCTIONS):
        body = vars(scope)["body"]
        return mentioned_names(ast.iter_child_nodes(scope)) - assigned_names(body)
    body = body_of(scope)
    inside = mentioned_names(body) - own_names(scope) - declared_names(body, ast.Global)
    defaults = filter(None, [*scope.args.defaults, *scope.args.kw_defaults])
    return inside | mentioned_names([*defaults, *getattr(scope, "decorator_list", ())])


def mentioned_names(nodes: Iterable[ast.AST]) -> set[str]:
    found: set[str] = set()
    for node in in_own_scope(nodes):
        if isinstance(node, ast.Name):
            found.add(node.id)
        elif isinstance(node, _SCOPES):
            found |= _free_names(node)
    return found


def captured_names(nodes: Sequence[ast.AST]) -> set[str]:
    """The variables that a nested function or generator may use at some later time."""
    everything = list(in_own_scope(nodes))
    consumed = {x.args[0] for x in everything if is_consuming_call(x)}  # type: ignore[attr-defined]
    found: set[str] = set()
    for node in everything:
        if isinstance(node, COMPREHENSIONS) and (
            node in consumed or type(node) is not ast.GeneratorExp
        ):
            found |= captured_names(list(ast.iter_child_nodes(node)))
        elif isinstance(node, _SCOPES):
            found |= _free_names(node)
    return found


# Functions that are done with an iterable when they return, and that staging can stand in for.
CONSUMERS = frozenset(
    {"sum", "fsum", "prod", "max", "min", "any", "all", "list", "tuple", "sorted", "fromiter"}
)


def called_name(node: ast.AST) -> str | None:
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(ast.Name(), name)):
            return name
    return None


def is_consuming_call(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and bool(node.args) and called_name(node) in CONSUMERS


def _read_names(nodes: Iterable[ast.AST]) -> set[str]:
    found: set[str] = set()
    for node in in_own_scope(nodes):
        match node:
            case ast.Name(name, ast.Load() | ast.Del()) | ast.AugAssign(ast.Name(name)):
                found.add(name)
            case _ if isinstance(node, _SCOPES):
                found |= _free_names(node)
    return found


def _targets(nodes: Iterable[ast.AST]) -> set[str]:
    """The variables that assignment to these targets is sure to bind."""
    found: set[str] = set()
    for node in nodes:
        if isinstance(node, ast.Name):
            found.add(node.id)
        elif isinstance(node, ast.Tuple | ast.List):
            found |= _targets(node.elts)
    return found


class Flow:
    """A block may read its `exposed` variables before it assigns them.

    If it runs to its end, it has assigned the `bound` ones.
    """

    def __init__(self, block: Sequence[ast.stmt]) -> None:
        self.exposed: set[str] = set()
        self.bound: set[str] = set()
        for statement in block:
            exposed, bound = _flow_of(statement)
            self.exposed |= exposed - self.bound
            self.bound |= bound


def _flow_of(node: ast.stmt) -> tuple[set[str], set[str]]:
    match node:
        case ast.Assign(targets):
            return _read_names([node]), _targets(targets)
        case ast.AnnAssign(target, _, value) if value is not None:
            return _read_names([target, value]), _targets([target])
        case ast.FunctionDef(name):
            return _read_names([node]), {name}
        case ast.If(test, body, orelse):
            first, second = Flow(body), Flow(orelse)
            exposed = _read_names([test]) | first.exposed | second.exposed
            return exposed, first.bound & second.bound
        case ast.For(_, head, _, orelse) | ast.While(head, _, orelse):
            return _read_names([head]) | carried_names(node) | Flow(orelse).exposed, set()
    return _read_names([node]), set()


def carried_names(loop: ast.For | ast.While) -> set[str]:
    """The variables whose values an iteration may take from before it."""
    if isinstance(loop, ast.While):
        return _read_names([loop.test]) | Flow(loop.body).exposed
    return _read_names([loop.target]) | (Flow(loop.body).exposed - _targets([loop.target]))


def has_jump(block: Iterable[ast.AST], in_loop: bool = False) -> bool:
    """Whether control may leave a block by `return`, or by `break` or `continue`."""
    for node in block:
        if isinstance(node, ast.Return) or (
            isinstance(node, ast.Break | ast.Continue) and not in_loop
        ):
            return True
        if isinstance(node, ast.For | ast.While):
            if has_jump(node.body, True) or has_jump(node.orelse, in_loop):
                return True
        elif not isinstance(node, (ast.expr, *_SCOPES)) and has_jump(
            ast.iter_child_nodes(node), in_loop
        ):
            return True
    return False


def live_after(block: Sequence[ast.stmt], target: ast.stmt) -> set[str] | None:
    """The variables that may be read once `target` has ended. None if it is not in the block."""
    for place, statement in enumerate(block):
        within = set() if statement is target else _live_within(statement, target)
        if within is not None:
            return within | Flow(block[place + 1 :]).exposed
    return None


def _live_within(statement: ast.stmt, target: ast.stmt) -> set[str] | None:
    if not any(node is target for node in in_own_scope([statement])):
        return None
    if not isinstance(statement, ast.If | ast.For | ast.While | ast.With):
        return _read_names([statement])
    found = live_after(statement.body, target)
    if found is None:
        return live_after(getattr(statement, "orelse", []), target)
    if isinstance(statement, ast.For | ast.While):
        return found | carried_names(statement) | Flow(statement.orelse).exposed
    return found
