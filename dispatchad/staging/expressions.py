"""The value of each kind of expression, other than calls and comprehensions."""

import ast
import functools
import types
from collections.abc import Callable, Sequence
from typing import Any

from dispatchad.rewriting.nodes import COMPARISONS, OPERATORS
from dispatchad.rewriting.statements import mapping
from dispatchad.staging import access, operators
from dispatchad.staging.attempt import current_attempt
from dispatchad.staging.branches import chosen, flag_of, negated
from dispatchad.staging.failures import UnstagedError
from dispatchad.staging.forms import Maybe
from dispatchad.staging.frames import Definition, Frame, code_of, evaluate
from dispatchad.staging.operators import as_bool
from dispatchad.staging.purity import call_library
from dispatchad.staging.sequences import items_of
from dispatchad.tracking import TrackedNumber

_Then = Callable[[], Any] | None
_CONVERSIONS = {ord("s"): str, ord("r"): repr}


@evaluate.register
def _(node: ast.Constant, frame: Frame) -> Any:
    return node.value


@evaluate.register
def _(node: ast.Name, frame: Frame) -> Any:
    return frame.load(node.id)


@evaluate.register
def _(node: ast.NamedExpr, frame: Frame) -> Any:
    value = evaluate(node.value, frame)
    access.set_variable(frame.variable(node.target.id), value)
    return value


@evaluate.register
def _(node: ast.Attribute, frame: Frame) -> Any:
    return access.get_attribute(evaluate(node.value, frame), node.attr)


@evaluate.register
def _(node: ast.Subscript, frame: Frame) -> Any:
    return access.get_item(evaluate(node.value, frame), evaluate(node.slice, frame))


@evaluate.register
def _(node: ast.Slice, frame: Frame) -> Any:
    return slice(*[x and evaluate(x, frame) for x in (node.lower, node.upper, node.step)])


@evaluate.register
def _(node: ast.BinOp, frame: Frame) -> Any:
    left, right = evaluate(node.left, frame), evaluate(node.right, frame)
    return operators.as_in(frame.code, operators.apply, OPERATORS[type(node.op)], left, right)


@evaluate.register
def _(node: ast.UnaryOp, frame: Frame) -> Any:
    if isinstance(node.op, ast.Not):
        return as_bool(negated(test(node.operand, frame)))
    return operators.apply(OPERATORS[type(node.op)], evaluate(node.operand, frame))


def test(node: ast.expr, frame: Frame) -> Any:
    """The flag for an expression of which only the truth is wanted."""
    if not isinstance(node, ast.BoolOp):
        return flag_of(evaluate(node, frame))
    flag = test(node.values[0], frame)
    for one in node.values[1:]:
        is_or = isinstance(node.op, ast.Or)
        arms = (lambda: is_or, lambda: as_bool(test(one, frame)))  # noqa: B023
        flag = flag_of(chosen(flag, *(arms if is_or else arms[::-1])))
    return flag


@evaluate.register
def _(node: ast.BoolOp, frame: Frame) -> Any:
    return _short_circuit(node, frame, None, None)


def _short_circuit(node: ast.expr, frame: Frame, if_true: _Then, if_false: _Then) -> Any:
    """The value of `node`, or what follows from it by its truth.

    So in `c and a or b`, the false `c` never has to be merged with the number `a`.
    """
    if isinstance(node, ast.BoolOp) and len(node.values) > 1:
        rest = ast.BoolOp(node.op, node.values[1:]) if node.values[2:] else node.values[1]
        go_on = functools.partial(_short_circuit, rest, frame, if_true, if_false)
        ways = (if_true, go_on) if isinstance(node.op, ast.Or) else (go_on, if_false)
        return _short_circuit(node.values[0], frame, *ways)
    value = evaluate(node, frame)
    if if_true is if_false is None:
        return value
    return chosen(flag_of(value), if_true or (lambda: value), if_false or (lambda: value))


@evaluate.register
def _(node: ast.IfExp, frame: Frame) -> Any:
    flag = test(node.test, frame)
    return chosen(flag, lambda: evaluate(node.body, frame), lambda: evaluate(node.orelse, frame))


@evaluate.register
def _(node: ast.Compare, frame: Frame) -> Any:
    def from_(place: int, left: Any) -> Any:
        right = evaluate(node.comparators[place], frame)
        result = _compared(node.ops[place], left, right)
        if place == len(node.ops) - 1:
            return result
        return chosen(flag_of(result), lambda: from_(place + 1, right), lambda: result)

    match node:
        case ast.Compare(ast.Name(name), [ast.Is() | ast.IsNot() as op], [ast.Constant(None)]):
            value = frame.variables[name].get() if name in frame.variables else None
            if type(value) is Maybe and value.otherwise is None:
                is_set: Any = value.flag
                return (
                    TrackedNumber(is_set) if isinstance(op, ast.IsNot) else as_bool(negated(is_set))
                )
    return from_(0, evaluate(node.left, frame))


def _compared(op: ast.cmpop, a: Any, b: Any) -> Any:
    if type(op) in COMPARISONS:
        return operators.apply(COMPARISONS[type(op)], a, b)
    result = operators.is_(a, b) if isinstance(op, ast.Is | ast.IsNot) else operators.in_(a, b)
    return as_bool(negated(flag_of(result))) if isinstance(op, ast.IsNot | ast.NotIn) else result


def evaluate_all(nodes: Sequence[ast.expr], frame: Frame) -> list[Any]:
    """The values of a display's elements or a call's arguments, with the starred ones spread."""
    values: list[Any] = []
    for node in nodes:
        is_starred = isinstance(node, ast.Starred)
        values += (
            items_of(evaluate(vars(node)["value"], frame))
            if is_starred
            else [evaluate(node, frame)]
        )
    return values


@evaluate.register
def _(node: ast.Tuple, frame: Frame) -> Any:
    return tuple(evaluate_all(node.elts, frame))


@evaluate.register
def _(node: ast.List, frame: Frame) -> Any:
    return current_attempt().made(evaluate_all(node.elts, frame))


def spread(x: Any) -> dict[Any, Any]:
    """What `**x` gives."""
    if type(x) not in access.DICTS:
        raise UnstagedError(f"it spreads a {type(x).__name__}")
    return dict(mapping(x))


@evaluate.register
def _(node: ast.Dict, frame: Frame) -> Any:
    made: dict[Any, Any] = current_attempt().made({})
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None:
            made.update(spread(evaluate(value, frame)))
        else:
            access.set_item(made, evaluate(key, frame), evaluate(value, frame))
    return made


@evaluate.register
def _(node: ast.JoinedStr, frame: Frame) -> Any:
    return "".join([evaluate(part, frame) for part in node.values])


@evaluate.register
def _(node: ast.FormattedValue, frame: Frame) -> Any:
    value = evaluate(node.value, frame)
    if node.conversion == ord("a"):
        raise UnstagedError("it makes text")
    value = call_library(_CONVERSIONS[node.conversion], value) if node.conversion > 0 else value
    return call_library(
        format, value, evaluate(node.format_spec, frame) if node.format_spec else ""
    )


@evaluate.register
def _(node: ast.Lambda, frame: Frame) -> Any:
    return function_for(node, frame)


def function_for(definition: Definition, frame: Frame) -> types.FunctionType:
    """A real function, whose closure holds the cells of the frame."""
    code, given = code_of(definition, frame.code), definition.args
    closure = tuple([frame.variable(name).holder for name in code.co_freevars])
    defaults = tuple(evaluate_all(given.defaults, frame)) or None
    function = types.FunctionType(code, frame.namespace, None, defaults, closure)
    pairs = zip(given.kwonlyargs, given.kw_defaults, strict=True)
    function.__kwdefaults__ = {x.arg: evaluate(y, frame) for x, y in pairs if y is not None} or None
    current_attempt().made(function)
    return function
