"""The changes to a function's syntax tree. `hooks` holds what the changed code calls."""

import ast
import copy
from typing import Any

from dispatchad.cpython import BORROWS_PARAMETERS
from dispatchad.rewriting.escape_analysis import FUNCTIONS, local_names, written_from_elsewhere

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
_RELATIONS: dict[type, str] = {ast.Is: "is_", ast.IsNot: "is_", ast.In: "in_", ast.NotIn: "in_"}
_GIVING_TRUTH = frozenset({*COMPARISONS.values(), *_RELATIONS.values()})


def _of_hooks(name: str) -> ast.Attribute:
    return ast.Attribute(ast.Constant(PLACEHOLDER), name, ast.Load())


def _hook(name: str, at: ast.AST, *args: ast.expr) -> ast.Call:
    function = _of_hooks(name)
    call = ast.Call(function, list(args), [])
    for node in (function.value, function):
        # On one line, or Python would report the call at the expression's last line.
        ast.copy_location(node, at)
        node.end_lineno, node.end_col_offset = node.lineno, node.col_offset
    return ast.copy_location(call, at)


def _pair_up(targets: ast.Tuple, values: ast.Tuple) -> bool:
    return not any(isinstance(x, ast.Starred) for x in (*targets.elts, *values.elts))


def _through(name: str, node: ast.expr) -> ast.expr:
    return node if isinstance(node, ast.Constant) else _hook(name, node, node)


def _hook_name(node: ast.expr) -> str | None:
    match node:
        case ast.Call(ast.Attribute(ast.Constant(value), name)) if value == PLACEHOLDER:
            return name
    return None


def _unwrapped(node: ast.expr) -> ast.expr:
    return node.args[0] if isinstance(node, ast.Call) and _hook_name(node) == "tested" else node


def _named_values(pattern: ast.pattern) -> list[ast.expr]:
    """The dotted names in a pattern, which has no room for a hook."""
    values = [one.value for one in ast.walk(pattern) if isinstance(one, ast.MatchValue)]
    values += [one.cls for one in ast.walk(pattern) if isinstance(one, ast.MatchClass)]
    return [one for one in values if isinstance(one, ast.Attribute)]


class _Singletons(ast.NodeTransformer):
    """`case True` asks for identity, which only a hook can grant to a tracked value."""

    def visit_MatchSingleton(self, node: ast.MatchSingleton) -> ast.pattern:
        marker = ast.copy_location(_of_hooks(str(node.value).upper()), node)
        return node if node.value is None else ast.copy_location(ast.MatchValue(marker), node)


def _depth(target: ast.expr) -> int:
    """How many levels of brackets an assignment's target has."""
    if isinstance(target, ast.Tuple | ast.List):
        return 1 + max(map(_depth, target.elts), default=0)
    return _depth(target.value) if isinstance(target, ast.Starred) else 0


def _is_literal(node: ast.expr, *values: object) -> bool:
    return isinstance(node, ast.Constant) and any(node.value is one for one in values)


def _owning_parameters(node: ast.FunctionDef) -> list[ast.stmt]:
    """From Python 3.14 a parameter may borrow the caller's reference, and so not be counted."""
    names = [one.arg for one in (*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs)]
    at = node.body[0]
    return [
        ast.copy_location(
            ast.Assign(
                [ast.Name(name, ast.Store())], _hook("owned", at, ast.Name(name, ast.Load()))
            ),
            at,
        )
        for name in names
    ]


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
        node.decorator_list = [_hook("decorator", one, one) for one in node.decorator_list]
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

    # Annotations and patterns allow only some expressions, and compute nothing.
    visit_arg = _unchanged

    def visit_match_case(self, node: ast.match_case) -> Any:
        pattern, node.pattern = node.pattern, ast.MatchAs()
        self.generic_visit(node)
        node.pattern, node.guard = (
            _Singletons().visit(pattern),
            node.guard and self._test(node.guard),
        )
        return node

    def visit_Match(self, node: ast.Match) -> Any:
        values = [one for case in node.cases for one in _named_values(case.pattern)]
        self.generic_visit(node)
        node.subject = _hook(
            "subject", node.subject, node.subject, *[self.visit(copy.deepcopy(x)) for x in values]
        )
        return node

    def _test(self, node: ast.expr) -> ast.expr:
        """An expression that has been rewritten, and of which only the truth is wanted."""
        if isinstance(node, ast.BoolOp):
            node.values = [self._test(_unwrapped(one)) for one in node.values]
            return node
        is_plain = isinstance(node, ast.UnaryOp | ast.Compare) or _hook_name(node) in _GIVING_TRUTH
        return node if is_plain else _through("truth", node)

    def _testing(self, node: Any) -> Any:
        self.generic_visit(node)
        node.test = self._test(node.test)
        return node

    visit_If = visit_While = visit_IfExp = visit_Assert = _testing

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        self.generic_visit(node)
        node.values[:-1] = [_through("tested", one) for one in node.values[:-1]]
        return node

    def visit_FormattedValue(self, node: ast.FormattedValue) -> Any:
        self.generic_visit(node)
        node.value = _through("formatted", node.value)
        return node

    def visit_keyword(self, node: ast.keyword) -> Any:
        self.generic_visit(node)
        node.value = _through("mapping", node.value) if node.arg is None else node.value
        return node

    def visit_Dict(self, node: ast.Dict) -> Any:
        self.generic_visit(node)
        for place, key in enumerate(node.keys):
            if key is None:
                node.values[place] = _through("mapping", node.values[place])
            else:
                node.keys[place] = _through("key", key)
        return node

    def visit_DictComp(self, node: ast.DictComp) -> Any:
        self.generic_visit(node)
        node.key = _through("key", node.key)
        return node

    def visit_Set(self, node: ast.Set) -> Any:
        self.generic_visit(node)
        node.elts = [x if isinstance(x, ast.Starred) else _through("key", x) for x in node.elts]
        return node

    def visit_SetComp(self, node: ast.SetComp) -> Any:
        self.generic_visit(node)
        node.elt = _through("key", node.elt)
        return node

    def visit_YieldFrom(self, node: ast.YieldFrom) -> Any:
        self.generic_visit(node)
        node.value = _through("delegate", node.value)
        return node

    def _import(self, node: ast.Import | ast.ImportFrom) -> Any:
        names = tuple(alias.name for alias in node.names)
        module = None if isinstance(node, ast.Import) else "." * node.level + (node.module or "")
        noted = _hook("imported", node, *map(ast.Constant, (module, *names)))
        return node if module == "__future__" else [node, ast.copy_location(ast.Expr(noted), node)]

    visit_Import = visit_ImportFrom = _import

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
        if isinstance(node.op, ast.Not):
            node.operand = self._test(node.operand)
        if isinstance(node.operand, ast.Constant) or type(node.op) not in OPERATORS:
            return node
        return _hook(OPERATORS[type(node.op)], node, node.operand)

    def visit_Compare(self, node: ast.Compare) -> Any:
        self.generic_visit(node)
        operands, op = [node.left, *node.comparators], type(node.ops[0])
        if len(node.ops) > 1:
            is_identity = any(isinstance(one, ast.Is | ast.IsNot) for one in node.ops)
            node.left, *node.comparators = (
                _through("identified" if is_identity else "consumed", x) for x in operands
            )
            return node
        if op in (ast.Is, ast.IsNot) and any(_is_literal(x, None, ...) for x in operands):
            return node
        call = _hook((COMPARISONS | _RELATIONS)[op], node, *operands)
        is_negated = op in (ast.IsNot, ast.NotIn)
        return ast.copy_location(ast.UnaryOp(ast.Not(), call), node) if is_negated else call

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
            node.iter = _hook("iterable", node.iter, node.iter, ast.Constant(_depth(node.target)))
        if isinstance(node, ast.comprehension):
            node.ifs = list(map(self._test, node.ifs))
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
        if isinstance(node.ctx, ast.Load):
            return _hook("item", node, node.value, node.slice)
        node.value = _through("mapping", node.value)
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
        for key in keys[:-1]:
            place = _hook("within", node, place, key)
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
            node.value = _hook("iterable", node.value, node.value, depth)
        else:
            node.value = self._made_writable(node.targets[0], node.value)
            if (levels := max(map(_depth, node.targets))) > unpacks:
                node.value = _hook("unpacked", node.value, node.value, ast.Constant(levels))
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
            node.target = ast.Subscript(place, _of_hooks("ITSELF"), ast.Store())
            node.value = self.visit(node.value)
            return node
        return self._assignment(node)
