"""Running statements on stand-ins.

An `if` with a jump in it takes the rest of its block into both arms. So a jump only has to end the
block, and to note what the loop or function around it needs to know.
"""

import ast
import collections
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from dispatchad.ir import Instruction
from dispatchad.rewriting import names
from dispatchad.rewriting.nodes import OPERATORS
from dispatchad.staging import access, operators
from dispatchad.staging.aliasing import sole_contents
from dispatchad.staging.attempt import current_attempt
from dispatchad.staging.branches import Flag, branch, chosen, flag_of, guard, negated, nothing
from dispatchad.staging.containers import append, extend
from dispatchad.staging.expressions import function_for, test
from dispatchad.staging.failures import UnstagedError
from dispatchad.staging.forms import Maybe, Unknown
from dispatchad.staging.frames import Frame, carried_names, evaluate, private_names
from dispatchad.staging.loops import Repetition, repeat
from dispatchad.staging.masks import assigned_mask, for_each_pattern
from dispatchad.staging.operators import as_bool
from dispatchad.staging.patterns import SUBJECT, as_branches
from dispatchad.staging.sequences import Arranged, items_of, iterated, length, loop_over
from dispatchad.watching.reads import ABSENT

Block = Sequence[ast.stmt]


@functools.lru_cache(maxsize=4096)
def _has_jump(node: ast.stmt) -> bool:
    return names.has_jump([node])


def run(block: Block, frame: Frame) -> None:
    for place, node in enumerate(block):
        if _has_jump(node):
            _jumping(node, frame, block[place + 1 :])
            return
        frame.at(node, execute, node, frame)
        if (mask := assigned_mask(node, block[place + 1 :], frame)) is not None:
            for_each_pattern(mask, functools.partial(run, block[place + 1 :], frame))
            return


def _jumping(node: ast.stmt, frame: Frame, rest: Block) -> None:
    attempt = current_attempt()
    match node:
        case ast.If(condition, body, orelse):
            flag = frame.at(node, test, condition, frame)
            yes, no = (functools.partial(run, [*arm, *rest], frame) for arm in (body, orelse))
            branch(flag, yes, no, frame.dead)
        case ast.Return(value):
            attempt.store(frame.result, value and frame.at(node, evaluate, value, frame))
            for variable in (frame.has_returned, *frame.loops):
                attempt.store(variable, True)
        case ast.Match():
            run([*frame.at(node, _cases, node, frame), *rest], frame)
        case ast.Break():
            attempt.store(frame.loops[-1], True)
        case ast.For() | ast.While():
            frame.at(node, loop, node, frame, rest)
        case ast.Try(body, _, orelse, []):  # no exception is staged, so no handler ever runs
            run([*body, *orelse, *rest], frame)
        case ast.With(items, body):
            frame.at(node, _enter, items, frame)
            run([*body, *rest], frame)
        case _ if not isinstance(node, ast.Continue):
            raise UnstagedError(f"it jumps out of a statement of the kind {type(node).__name__}")


def execute(node: ast.stmt, frame: Frame) -> None:
    """A statement with no jump out of it."""
    match node:
        case ast.Expr(value):
            evaluate(value, frame)
        case ast.Assign(targets, value):
            result = evaluate(value, frame)
            for target in targets:
                assign(target, result, frame)
        case ast.AnnAssign(target, _, value) if value is not None:
            assign(target, evaluate(value, frame), frame)
        case ast.AugAssign():
            _update(node, frame)
        case ast.If(condition, body, orelse):
            yes, no = (functools.partial(run, arm, frame) for arm in (body, orelse))
            branch(test(condition, frame), yes, no, frame.unread_after(node))
        case ast.For() | ast.While():
            loop(node, frame, [])
        case ast.Match():
            run(_cases(node, frame), frame)
        case ast.Assert(condition):
            branch(test(condition, frame) if __debug__ else True, nothing, _raise)
        case ast.Raise():
            _raise()
        case ast.Try(body, _, orelse, finalbody):
            run([*body, *orelse, *finalbody], frame)
        case ast.With(items, body):
            _enter(items, frame)
            run(body, frame)
        case ast.FunctionDef(name, decorator_list=[]):
            access.set_variable(frame.variable(name), function_for(node, frame))
        case ast.Delete(targets) if all(isinstance(one, ast.Name) for one in targets):
            for name in names.assigned_names(targets):
                frame.load(name)
                access.set_variable(frame.variable(name), ABSENT)
        case ast.Pass() | ast.Global() | ast.Nonlocal() | ast.AnnAssign(ast.Name()):
            pass
        case _:
            raise UnstagedError(f"it has a statement of the kind {type(node).__name__}")


def _cases(node: ast.Match, frame: Frame) -> Block:
    subject = evaluate(node.subject, frame)
    frame.variables[SUBJECT] = current_attempt().variable(subject, SUBJECT)
    return as_branches(node)


def _raise() -> None:
    raise UnstagedError("it raises an exception")


def _enter(items: Sequence[ast.withitem], frame: Frame) -> None:
    """Staged code gives none of NumPy's warnings, so silencing them changes nothing."""
    for item in items:
        call = item.context_expr
        is_bare = isinstance(call, ast.Call) and not call.args and item.optional_vars is None
        if not (is_bare and evaluate(vars(call)["func"], frame) is np.errstate) or any(
            evaluate(keyword.value, frame) != "ignore" for keyword in vars(call)["keywords"]
        ):
            raise UnstagedError("it has a `with` statement")


def assign(target: ast.expr, value: Any, frame: Frame) -> None:
    match target:
        case ast.Name(name):
            access.set_variable(frame.variable(name), value)
        case ast.Attribute(owner, name):
            access.set_attribute(evaluate(owner, frame), name, value)
        case ast.Subscript(container, key):
            access.set_item(evaluate(container, frame), evaluate(key, frame), value)
        case ast.Starred(inner):
            assign(inner, value, frame)
        case ast.Tuple(parts) | ast.List(parts):
            for part, item in zip(parts, _unpacked(value, parts), strict=True):
                assign(part, item, frame)


def _unpacked(value: Any, targets: Sequence[ast.expr]) -> list[Any]:
    star = next((i for i, one in enumerate(targets) if isinstance(one, ast.Starred)), None)
    if type(value) is Arranged and star is not None:
        source, value = iterated(value), current_attempt().made([])
        loop_over(source, functools.partial(append, value), lambda: True)
    if star is not None and id(value) in current_attempt().buffers:
        return _ends_of(value, star, len(targets) - star - 1)
    items = items_of(value)
    if len(items) < len(targets) - (star is not None) or (
        star is None and len(items) > len(targets)
    ):
        raise ValueError
    if star is None:
        return items
    stop = star + len(items) - len(targets) + 1
    return [*items[:star], current_attempt().made(items[star:stop]), *items[stop:]]


def _ends_of(items: list[Any], head: int, tail: int) -> list[Any]:
    """For a list whose length depends on a test. What lies between its ends cannot be used."""
    is_long_enough = flag_of(length(items) >= head + tail)
    if type(is_long_enough) is Instruction:
        guard(is_long_enough)
    ends = [access.get_item(items, k) for k in (*range(head), *range(-tail, 0))]
    if is_long_enough is False:
        raise ValueError
    return [*ends[:head], Unknown(), *ends[head:]]


def _update(node: ast.AugAssign, frame: Frame) -> None:
    def updated(old: Any) -> Any:
        name, operand = OPERATORS[type(node.op)], evaluate(node.value, frame)
        if name == "add" and type(old) in (list, collections.deque):
            extend(old, operand)
            return old
        return operators.as_in(frame.code, operators.update, name, old, operand)

    match node.target:
        case ast.Name(name):
            access.set_variable(frame.variable(name), updated(frame.load(name)))
        case ast.Attribute(owner, name):
            x = evaluate(owner, frame)
            access.set_attribute(x, name, updated(access.get_attribute(x, name)))
        case ast.Subscript(container, index):
            x, key = evaluate(container, frame), evaluate(index, frame)
            access.set_item(x, key, updated(access.get_item(x, key)))


def loop(
    node: ast.For | ast.While, frame: Frame, rest: Block, source: Any = ABSENT, first: int = 0
) -> None:
    """A loop, its `else`, and the `rest` of its block. `source` is what it runs over, if known."""
    attempt = current_attempt()
    has_left = attempt.variable(False)
    finished = frame.unread_after(node)
    dead = finished - frame.places(carried_names(node))
    private = frame.places(private_names(frame.definition))
    details: dict[str, Any] = {
        "first": first,
        "dead": dead,
        "finished": finished,
        "unread": sole_contents(frame.last_mentioned_in(node)),
        "carried": frame.places(names.assigned_names([node]) & carried_names(node)),
        "exclusive": {(frame.result, place) for place in private},
        "is_outermost": node is frame.outermost,
    }

    def body(item: Any = None) -> None:
        outer, frame.dead = frame.dead, dead
        frame.loops.append(has_left)
        try:
            for variable in (frame.has_returned, *frame.loops):
                attempt.store(variable, False)
            if isinstance(node, ast.For):
                frame.at(node, assign, node.target, item, frame)
            run(node.body, frame)
        finally:
            frame.dead = outer
            frame.loops.pop()

    def stays() -> Flag:
        return negated(flag_of(has_left.get()))

    def proceeds(_: object) -> Flag:
        assert isinstance(node, ast.While)
        holds = functools.partial(frame.at, node, test, node.test, frame)
        return flag_of(chosen(stays(), lambda: as_bool(holds()), lambda: False))

    if isinstance(node, ast.For):
        sequence = iterated(evaluate(node.iter, frame) if source is ABSENT else source)
        loop_over(sequence, body, stays, **details)
    else:
        repeat(Repetition(body, proceeds, None, **details))
    _after_loop(node, frame, rest, stays())


def _after_loop(node: ast.For | ast.While, frame: Frame, rest: Block, has_ended: Flag) -> None:
    def returned() -> None:
        if rest and type(result := frame.result.get()) is Maybe and result.otherwise is ABSENT:
            current_attempt().store(frame.result, result.value)

    def go_on() -> None:
        branch(flag_of(frame.has_returned.get()), returned, lambda: run(rest, frame), frame.dead)

    if not _has_jump(node):
        branch(has_ended if node.orelse else False, lambda: run(node.orelse, frame), nothing)
    elif node.orelse:
        branch(has_ended, lambda: run([*node.orelse, *rest], frame), go_on, frame.dead)
    else:
        go_on()
