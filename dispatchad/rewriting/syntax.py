"""The changes to a function's syntax tree. `hooks` holds what the changed code calls."""

import ast
from typing import Any

from dispatchad.rewriting.escape_analysis import written_from_elsewhere

# Stands among the code's constants until the module of hooks takes its place.
PLACEHOLDER = "\0dispatchad hooks\0"

OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.Invert: "invert",
}
COMPARISONS: dict[type, str] = {
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.Eq: "eq",
    ast.NotEq: "ne",
}
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_OWN_SCOPE = (*_FUNCTIONS, ast.ClassDef, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def _hook(name: str, at: ast.AST, *args: ast.expr) -> ast.Call:
    function = ast.Attribute(ast.Constant(PLACEHOLDER), name, ast.Load())
    call = ast.Call(function, list(args), [])
    for node in (function.value, function):
        # On one line, or Python would report the call at the expression's last line.
        ast.copy_location(node, at)
        node.end_lineno, node.end_col_offset = node.lineno, node.col_offset
    return ast.copy_location(call, at)


def _local_names(function: ast.FunctionDef | ast.AsyncFunctionDef) -> set[str]:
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


def _pair_up(targets: ast.Tuple, values: ast.Tuple) -> bool:
    return not any(isinstance(x, ast.Starred) for x in (*targets.elts, *values.elts))


class Rewriter(ast.NodeTransformer):
    """Sends calls, operators, subscripts and attributes through hooks."""

    def __init__(self) -> None:
        self._locals: set[str] = set()
        self._enclosing: set[str] = set()  # the local names of the functions around this one
        self._class_name = ""
        self._written: set[str] = set()  # the local names whose arrays are tracked from the start
        # The local names that the statement in hand stores into, or None outside assignments.
        self._stored: list[str] | None = None

    def _scope(self, node: Any, names: set[str]) -> Any:
        outer = self._locals, self._enclosing
        is_function = isinstance(node, _FUNCTIONS)
        self._locals, self._enclosing = names, set().union(*outer) if is_function else set()
        returns, node.returns = getattr(node, "returns", None), None
        self.generic_visit(node)
        (self._locals, self._enclosing), node.returns = outer, returns
        return node

    def visit_FunctionDef(self, node: Any) -> Any:
        names, outer = _local_names(node), self._written
        self._written = written_from_elsewhere(node) & names
        self._scope(node, names)
        self._written = outer
        return node

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_ClassDef(self, node: ast.ClassDef) -> Any:
        # The class's own name does not apply to its bases and decorators.
        body, node.body = node.body, []
        self.generic_visit(node)
        outer, self._class_name = self._class_name, node.name.lstrip("_")
        node.body = self._scope(ast.Module(body, []), set()).body
        self._class_name = outer
        return node

    def _name(self, node: ast.Attribute) -> ast.Constant:
        """The attribute's name, mangled as the compiler would."""
        is_private = self._class_name and node.attr.startswith("__") and node.attr[-2:] != "__"
        return ast.Constant(f"_{self._class_name}{node.attr}" if is_private else node.attr)

    def _unchanged(self, node: Any) -> Any:
        return node

    # Annotations and patterns allow only some expressions, and compute nothing.
    visit_arg = visit_MatchValue = visit_MatchClass = visit_MatchMapping = _unchanged

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        if node.value is not None and not isinstance(node.target, ast.Name):
            store = ast.copy_location(ast.Assign([node.target], node.value), node)
            # `None._: T` does nothing, but the names in T stay among the function's free variables.
            nowhere = ast.Attribute(ast.Constant(None), "_", ast.Store())
            mention = ast.copy_location(ast.AnnAssign(nowhere, node.annotation, None, 0), node)
            return [*self._assignment(store), mention]
        if node.value is not None:
            node.value = self._made_writable(node.target, self.visit(node.value))
        return node

    def visit_Call(self, node: ast.Call) -> Any:
        self.generic_visit(node)
        if not (isinstance(node.func, ast.Name) and node.func.id == "super"):
            node.func = _hook("see", node.func, node.func)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        self.generic_visit(node)
        both_literal = isinstance(node.left, ast.Constant) and isinstance(node.right, ast.Constant)
        if both_literal or type(node.op) not in OPERATORS:
            return node
        return _hook(OPERATORS[type(node.op)], node, node.left, node.right)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        self.generic_visit(node)
        if isinstance(node.operand, ast.Constant) or type(node.op) not in OPERATORS:
            return node
        return _hook(OPERATORS[type(node.op)], node, node.operand)

    def visit_Compare(self, node: ast.Compare) -> Any:
        self.generic_visit(node)
        if len(node.ops) > 1 or type(node.ops[0]) not in COMPARISONS:
            return node
        return _hook(COMPARISONS[type(node.ops[0])], node, node.left, *node.comparators)

    def visit_With(self, node: ast.With) -> Any:
        self.generic_visit(node)
        for entry in node.items:
            entry.context_expr = _hook("context", entry.context_expr, entry.context_expr)
        return node

    def visit_Starred(self, node: ast.Starred) -> Any:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            node.value = _hook("iterable", node.value, node.value)
        return node

    def _iteration(self, node: Any) -> Any:
        self.generic_visit(node)
        if not getattr(node, "is_async", False):
            node.iter = _hook("iterable", node.iter, node.iter)
        return node

    visit_For = visit_comprehension = _iteration

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            return _hook("attribute", node, node.value, self._name(node))
        if isinstance(node.ctx, ast.Store):
            node.value = _hook("owner", node, node.value)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        if isinstance(node.ctx, ast.Store):
            return self._item_target(node)
        self.generic_visit(node)
        return (
            _hook("item", node, node.value, node.slice) if isinstance(node.ctx, ast.Load) else node
        )

    def _item_target(self, node: ast.Subscript) -> ast.Subscript:
        """`root[i][j] = v` becomes `place(root)[i, j] = v`, so that the root can be rebound."""
        root: ast.expr = node
        keys: list[ast.expr] = []
        while isinstance(root, ast.Subscript):
            keys.insert(0, self.visit(root.slice))
            root = root.value
        if isinstance(root, ast.Name) and root.id in self._locals and self._stored is not None:
            self._stored.append(root.id)
            place = _hook("local_place", node, root)
        elif isinstance(root, ast.Name) and root.id in self._enclosing:
            # A function that reads the name is the way to the cell that holds it.
            place = _hook(
                "cell_place", node, ast.Lambda(ast.arguments([], [], None, [], [], None, []), root)
            )
        elif isinstance(root, ast.Attribute):
            place = _hook("attribute_place", node, self.visit(root.value), self._name(root))
        else:
            place = _hook("fixed_place", node, self.visit(root))
        return ast.copy_location(
            ast.Subscript(place, ast.Tuple(keys, ast.Load()), ast.Store()), node
        )

    def _assignment(self, node: ast.stmt) -> list[ast.stmt]:
        self._stored = []
        self.generic_visit(node)
        names, self._stored = dict.fromkeys(self._stored), None
        return [node, *(self._rebind(name, "rebound", node) for name in names)]

    def visit_Assign(self, node: ast.Assign) -> Any:
        statements = self._assignment(node)
        unpacks = len(node.targets) == 1 and isinstance(node.targets[0], ast.Tuple | ast.List)
        if unpacks and not isinstance(node.value, ast.Tuple):
            node.value = _hook("iterable", node.value, node.value)
        else:
            node.value = self._made_writable(node.targets[0], node.value)
        return statements

    def _made_writable(self, target: ast.expr, value: ast.expr) -> ast.expr:
        if isinstance(target, ast.Name) and target.id in self._written:
            return _hook("writable", value, ast.List([value], ast.Load()))
        if (
            isinstance(target, ast.Tuple)
            and isinstance(value, ast.Tuple)
            and _pair_up(target, value)
        ):
            value.elts[: len(target.elts)] = map(self._made_writable, target.elts, value.elts)
        return value

    def _rebind(self, name: str, hook: str, at: ast.stmt, *more: ast.expr) -> ast.stmt:
        value = _hook(hook, at, ast.Name(name, ast.Load()), *more)
        return ast.copy_location(ast.Assign([ast.Name(name, ast.Store())], value), at)

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        name = OPERATORS.get(type(node.op))
        if isinstance(node.target, ast.Name) and name is not None:
            is_local = ast.Constant(node.target.id in self._locals)
            return self._rebind(node.target.id, f"i{name}", node, self.visit(node.value), is_local)
        if isinstance(node.target, ast.Attribute):
            owner, attribute = self.visit(node.target.value), self._name(node.target)
            place = _hook("attribute_place", node, owner, attribute)
            node.target = ast.Subscript(place, ast.Tuple([], ast.Load()), ast.Store())
            node.value = self.visit(node.value)
            return node
        return self._assignment(node)
