"""The changes to a function's syntax tree. `hooks` holds what the changed code calls."""

import ast
from typing import Any

from dispatchad.cpython import BORROWS_PARAMETERS
from dispatchad.rewriting.escape_analysis import FUNCTIONS, local_names, written_from_elsewhere
from dispatchad.rewriting.nodes import OPERATORS, hook_call, of_hooks, through
from dispatchad.rewriting.reading_syntax import ReadRewriter


def _pair_up(targets: ast.Tuple, values: ast.Tuple) -> bool:
    return not any(isinstance(x, ast.Starred) for x in (*targets.elts, *values.elts))


def _depth(target: ast.expr) -> int:
    """How many levels of brackets an assignment's target has."""
    if isinstance(target, ast.Tuple | ast.List):
        return 1 + max(map(_depth, target.elts), default=0)
    return _depth(target.value) if isinstance(target, ast.Starred) else 0


def _owning_parameters(node: ast.FunctionDef) -> list[ast.stmt]:
    """From Python 3.14 a parameter may borrow the caller's reference, and so not be counted."""
    names = [one.arg for one in (*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs)]
    at = node.body[0]
    return [
        ast.copy_location(
            ast.Assign(
                [ast.Name(name, ast.Store())], hook_call("owned", at, ast.Name(name, ast.Load()))
            ),
            at,
        )
        for name in names
    ]


class Rewriter(ReadRewriter):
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
        is_function = isinstance(node, FUNCTIONS)
        self._locals, self._enclosing = names, set().union(*outer) if is_function else set()
        returns, node.returns = getattr(node, "returns", None), None
        self.generic_visit(node)
        (self._locals, self._enclosing), node.returns = outer, returns
        return node

    def visit_FunctionDef(self, node: Any) -> Any:
        names, outer = local_names(node), self._written
        self._written = written_from_elsewhere(node) & names
        self._scope(node, names)
        self._written = outer
        node.decorator_list = [hook_call("decorator", one, one) for one in node.decorator_list]
        if BORROWS_PARAMETERS:
            start = ast.get_docstring(node) is not None
            node.body[start:start] = _owning_parameters(node)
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

    # An annotation computes nothing.
    visit_arg = _unchanged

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
            node.func = hook_call("see", node.func, node.func)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        self.generic_visit(node)
        both_literal = isinstance(node.left, ast.Constant) and isinstance(node.right, ast.Constant)
        if both_literal or type(node.op) not in OPERATORS:
            return node
        return hook_call(OPERATORS[type(node.op)], node, node.left, node.right)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        self.generic_visit(node)
        if isinstance(node.op, ast.Not):
            node.operand = self.test(node.operand)
        if isinstance(node.operand, ast.Constant) or type(node.op) not in OPERATORS:
            return node
        return hook_call(OPERATORS[type(node.op)], node, node.operand)

    def visit_With(self, node: ast.With) -> Any:
        self.generic_visit(node)
        for entry in node.items:
            entry.context_expr = hook_call("context", entry.context_expr, entry.context_expr)
        return node

    def visit_Starred(self, node: ast.Starred) -> Any:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            node.value = hook_call("iterable", node.value, node.value)
        return node

    def _iteration(self, node: Any) -> Any:
        self.generic_visit(node)
        if not getattr(node, "is_async", False):
            node.iter = hook_call(
                "iterable", node.iter, node.iter, ast.Constant(_depth(node.target))
            )
        if isinstance(node, ast.comprehension):
            node.ifs = list(map(self.test, node.ifs))
        return node

    visit_For = visit_comprehension = _iteration

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            return hook_call("attribute", node, node.value, self._name(node))
        if isinstance(node.ctx, ast.Store):
            node.value = hook_call("owner", node, node.value)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        if isinstance(node.ctx, ast.Store):
            return self._item_target(node)
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            return hook_call("item", node, node.value, node.slice)
        node.value = through("mapping", node.value)
        return node

    def _item_target(self, node: ast.Subscript) -> ast.Subscript:
        """`root[i][j] = v` becomes `within(place(root), i)[j] = v`, so the root can be rebound."""
        root: ast.expr = node
        keys: list[ast.expr] = []
        while isinstance(root, ast.Subscript):
            keys.insert(0, self.visit(root.slice))
            root = root.value
        if isinstance(root, ast.Name) and root.id in self._locals and self._stored is not None:
            self._stored.append(root.id)
            place = hook_call("local_place", node, root)
        elif isinstance(root, ast.Name) and root.id in self._enclosing:
            # A function that reads the name is the way to the cell that holds it.
            place = hook_call(
                "cell_place", node, ast.Lambda(ast.arguments([], [], None, [], [], None, []), root)
            )
        elif isinstance(root, ast.Attribute):
            place = hook_call("attribute_place", node, self.visit(root.value), self._name(root))
        else:
            place = hook_call("fixed_place", node, self.visit(root))
        for key in keys[:-1]:
            place = hook_call("within", node, place, key)
        return ast.copy_location(ast.Subscript(place, keys[-1], ast.Store()), node)

    def _assignment(self, node: ast.stmt) -> list[ast.stmt]:
        self._stored = []
        self.generic_visit(node)
        names, self._stored = dict.fromkeys(self._stored), None
        return [node, *(self._rebind(name, "rebound", node) for name in names)]

    def visit_Assign(self, node: ast.Assign) -> Any:
        statements = self._assignment(node)
        unpacks = len(node.targets) == 1 and isinstance(node.targets[0], ast.Tuple | ast.List)
        if unpacks and not isinstance(node.value, ast.Tuple):
            depth = ast.Constant(_depth(node.targets[0]) - 1)
            node.value = hook_call("iterable", node.value, node.value, depth)
        else:
            node.value = self._made_writable(node.targets[0], node.value)
            if (levels := max(map(_depth, node.targets))) > unpacks:
                node.value = hook_call("unpacked", node.value, node.value, ast.Constant(levels))
        return statements

    def _made_writable(self, target: ast.expr, value: ast.expr) -> ast.expr:
        if isinstance(target, ast.Name) and target.id in self._written:
            return hook_call("tracked_if_new", value, ast.List([value], ast.Load()))
        if (
            isinstance(target, ast.Tuple)
            and isinstance(value, ast.Tuple)
            and _pair_up(target, value)
        ):
            value.elts[: len(target.elts)] = map(self._made_writable, target.elts, value.elts)
        return value

    def _rebind(self, name: str, hook: str, at: ast.stmt, *more: ast.expr) -> ast.stmt:
        value = hook_call(hook, at, ast.Name(name, ast.Load()), *more)
        return ast.copy_location(ast.Assign([ast.Name(name, ast.Store())], value), at)

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        name = OPERATORS.get(type(node.op))
        if isinstance(node.target, ast.Name) and name is not None:
            is_local = ast.Constant(node.target.id in self._locals)
            return self._rebind(node.target.id, f"i{name}", node, self.visit(node.value), is_local)
        if isinstance(node.target, ast.Attribute):
            owner, attribute = self.visit(node.target.value), self._name(node.target)
            place = hook_call("attribute_place", node, owner, attribute)
            node.target = ast.Subscript(place, of_hooks("ITSELF"), ast.Store())
            node.value = self.visit(node.value)
            return node
        return self._assignment(node)
