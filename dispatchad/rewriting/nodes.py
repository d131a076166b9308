"""The nodes with which a rewritten syntax tree calls its hooks."""

import ast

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


def of_hooks(name: str) -> ast.Attribute:
    return ast.Attribute(ast.Constant(PLACEHOLDER), name, ast.Load())


def hook_call(name: str, at: ast.AST, *args: ast.expr) -> ast.Call:
    function = of_hooks(name)
    call = ast.Call(function, list(args), [])
    for node in (function.value, function):
        # On one line, or Python would report the call at the expression's last line.
        ast.copy_location(node, at)
        node.end_lineno, node.end_col_offset = node.lineno, node.col_offset
    return ast.copy_location(call, at)


def through(name: str, node: ast.expr) -> ast.expr:
    return node if isinstance(node, ast.Constant) else hook_call(name, node, node)


def hook_name(node: ast.expr) -> str | None:
    match node:
        case ast.Call(ast.Attribute(ast.Constant(value), name)) if value == PLACEHOLDER:
            return name
    return None
