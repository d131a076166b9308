"""Generator functions. Their code runs as a loop would, with the loop's body at each `yield`."""

import ast
import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

from dispatchad.rewriting.names import in_own_scope
from dispatchad.staging.branches import negated
from dispatchad.staging.failures import UnstagedError
from dispatchad.staging.frames import Definition, Frame, evaluate
from dispatchad.staging.operators import as_bool
from dispatchad.staging.sequences import iterated, loop_over
from dispatchad.staging.streams import Consumer, Stream


class _Leaves(ast.expr):
    """Whether the consumer leaves, once it has been given what `value` yields."""

    _fields = ("value",)
    value: ast.Yield | ast.YieldFrom


@evaluate.register
def _(node: _Leaves, frame: Frame) -> Any:
    consumer, given = frame.consumer, node.value.value
    assert consumer is not None
    item = given and evaluate(given, frame)
    if isinstance(node.value, ast.Yield):
        consumer.visit(item)
    else:
        loop_over(iterated(item), consumer.visit, consumer.stays)
    return as_bool(negated(consumer.stays()))


@evaluate.register
def _(node: ast.Yield | ast.YieldFrom, frame: Frame) -> Any:
    if frame.consumer is None:
        raise UnstagedError("it yields to code that is not staged with it")
    raise UnstagedError("it uses the value of a `yield`, or has one in `try` or `with`")


def _with_exits(block: Sequence[ast.stmt]) -> list[ast.stmt]:
    return list(map(_with_exit, block))


def _with_exit(node: ast.stmt) -> ast.stmt:
    """A `yield` becomes a test that returns if the consumer has left, as it then never resumes."""
    match node:
        case ast.Expr(ast.Yield() | ast.YieldFrom() as value):
            end = ast.copy_location(ast.Return(None), node)
            return ast.copy_location(ast.If(_Leaves(value=value), [end], []), node)  # type: ignore[call-arg]
        case ast.If() | ast.For() | ast.While() if _yields(node):
            changed = copy.copy(node)
            changed.body, changed.orelse = _with_exits(node.body), _with_exits(node.orelse)
            return changed
    return node


def _yields(node: ast.stmt) -> bool:
    return any(isinstance(x, ast.Yield | ast.YieldFrom) for x in in_own_scope([node]))


@functools.lru_cache(maxsize=1024)
def _as_loop(definition: Definition) -> ast.FunctionDef:
    if not isinstance(definition, ast.FunctionDef):
        raise UnstagedError("it calls a lambda that yields")
    changed = copy.copy(definition)
    changed.body = _with_exits(definition.body)
    return changed


def stream_of(frame: Frame, run: Callable[[Frame], object]) -> Stream:
    """What a generator yields. `run` interprets the function of its frame."""
    definition = frame.definition = _as_loop(frame.definition)

    def feed(consumer: Consumer) -> None:
        frame.consumer = consumer
        frame.outermost = definition.body[-1] if consumer.is_outermost else None
        run(frame)

    return Stream(feed)
