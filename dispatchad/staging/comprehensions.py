"""Comprehensions, and the functions that consume an iterable, as staged loops."""

import ast
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dispatchad.ir import Instruction
from dispatchad.rewriting import see
from dispatchad.rewriting.hooks import iterable
from dispatchad.rewriting.names import assigned_names
from dispatchad.staging import access, numbers, operators
from dispatchad.staging.attempt import current_attempt
from dispatchad.staging.branches import Flag, branch, chosen, flag_of, guard, negated, nothing, read
from dispatchad.staging.containers import append
from dispatchad.staging.deferral import Deferred
from dispatchad.staging.expressions import test
from dispatchad.staging.failures import UnstagedError
from dispatchad.staging.forms import Maybe, Number
from dispatchad.staging.frames import Frame, evaluate
from dispatchad.staging.purity import call_library
from dispatchad.staging.sequences import Arranged, iterated, length, loop_over
from dispatchad.staging.statements import assign
from dispatchad.staging.streams import Consumer
from dispatchad.tracking.exits import CONSTANT, status
from dispatchad.watching.reads import ABSENT

_LONGEST_FOLDED = 8  # items; an overload does better with a longer list or array


class Generator(NamedTuple):
    """A comprehension, or a generator expression that is about to be consumed."""

    node: ast.GeneratorExp | ast.ListComp | ast.DictComp
    frame: Frame
    source: Any  # what its first `for` runs over


def generator_for(node: Any, frame: Frame, source: Any = ABSENT) -> Generator:
    source = evaluate(node.generators[0].iter, frame) if source is ABSENT else source
    return Generator(node, frame, source)


def feed(items: Any, consumer: Consumer) -> None:
    if type(items) is not Generator:
        details = {"carried": consumer.carried, "is_outermost": consumer.is_outermost}
        loop_over(iterated(items), consumer.visit, consumer.stays, **details)
        return
    node, own = items.node, assigned_names(one.target for one in items.node.generators)
    frame = items.frame.with_own(own)
    parts = ast.Tuple([node.key, node.value]) if isinstance(node, ast.DictComp) else node.elt

    def clause(place: int, source: Any) -> None:
        dead = frame.places(assigned_names(one.target for one in node.generators[place:]))
        dead -= frame.places(assigned_names(one.target for one in node.generators[:place]))
        loop_over(
            iterated(source),
            functools.partial(visit, place),
            consumer.stays,
            dead=dead,
            finished=dead,
            carried=consumer.carried,
            is_outermost=consumer.is_outermost and not place,
        )

    def visit(place: int, item: Any) -> None:
        assign(node.generators[place].target, item, frame)
        filtered(place, node.generators[place].ifs)

    def filtered(place: int, conditions: Sequence[ast.expr]) -> None:
        if conditions:
            flag = frame.at(conditions[0], test, conditions[0], frame)
            branch(flag, lambda: filtered(place, conditions[1:]), nothing)
        elif place + 1 < len(node.generators):
            clause(place + 1, evaluate(node.generators[place + 1].iter, frame))
        else:
            consumer.visit(frame.at(node, evaluate, parts, frame))

    clause(0, items.source)


def listed(items: Any, is_outermost: bool = False) -> list[Any]:
    made: list[Any] = current_attempt().made([])
    feed(items, Consumer(functools.partial(append, made), is_outermost=is_outermost))
    return made


@evaluate.register
def _(node: ast.ListComp, frame: Frame) -> Any:
    return listed(generator_for(node, frame))


@evaluate.register
def _(node: ast.DictComp, frame: Frame) -> Any:
    made: dict[Any, Any] = current_attempt().made({})
    feed(generator_for(node, frame), Consumer(lambda pair: access.set_item(made, *pair)))
    return made


def _folded(items: Any, start: Any, step: Callable[[Any, Any], Any]) -> Any:
    attempt = current_attempt()
    total = attempt.variable(start, "a running total")
    feed(items, Consumer(lambda x: attempt.store(total, step(read(total), x)), carried=[total]))
    return read(total)


def _is_lazy(items: object) -> bool:
    return type(items) in (Generator, Deferred, Arranged)


def _is_long(items: Any) -> bool:
    if _is_lazy(items) or id(items) in current_attempt().buffers:
        return False
    return isinstance(items, np.ndarray) or (
        type(items) in (list, tuple) and len(items) > _LONGEST_FOLDED
    )


def _sum(items: Any, /, start: Any = 0) -> Any:
    if _is_long(items) or isinstance(start, str | bytes):
        return call_library(sum, items, start)
    return _folded(items, start, functools.partial(operators.apply, "add"))


def _product(items: Any, /, *, start: Any = 1) -> Any:
    return _folded(items, start, functools.partial(operators.apply, "mul"))


def _extreme(beats: str, *args: Any, key: Any = None, default: Any = ABSENT) -> Any:
    if len(args) > 1 and default is not ABSENT:
        raise TypeError
    attempt = current_attempt()
    best = attempt.variable(name="the best item so far")

    def visit(item: Any) -> None:
        new, old = (item if key is None else see(key)(item), *[item][: key is not None]), best.get()

        def better() -> Any:
            wins = flag_of(operators.apply(beats, new[0], read(best)[0]))
            return chosen(wins, lambda: new, lambda: read(best))

        is_first: Any = negated(old.flag) if type(old) is Maybe else old is ABSENT  # type: ignore[arg-type]
        attempt.store(best, chosen(is_first, lambda: new, better))

    feed(args[0] if len(args) == 1 else args, Consumer(visit))
    return default if best.get() is ABSENT and default is not ABSENT else read(best)[-1]


def _search(wanted: bool, items: Any, /) -> Any:
    """`any`, or for an item that is not true, `all`."""
    attempt = current_attempt()
    found = attempt.variable(False)

    def visit(item: Any) -> None:
        flag = flag_of(item)
        attempt.store(found, operators.as_bool(flag if wanted else negated(flag)))

    def stays() -> Flag:
        return negated(flag_of(found.get()))

    feed(items, Consumer(visit, stays))
    return found.get() if wanted else operators.as_bool(stays())


def _whole(function: Any, items: Any = (), /, *args: Any, **kwargs: Any) -> Any:
    """A function that needs all the items at once."""
    is_ready = type(items) in (list, tuple) and id(items) not in current_attempt().buffers
    members = current_attempt().made(list(iterable(items))) if is_ready else listed(items)
    if function in (list, tuple) and not (args or kwargs):
        return members if function is list else tuple(members)
    check_takes_all(args, kwargs, len(members))
    return call_library(function, members, *args, **kwargs)


def _sorted(items: Any, /, **options: Any) -> Any:
    """A few numbers are put in order by exchanges. A library would need their values."""
    members = _whole(list, items)
    is_few = len(members) <= _LONGEST_FOLDED and all(map(numbers.type_of, members))
    if options or not is_few or status(members) <= CONSTANT:
        return call_library(sorted, members, **options)
    for x in members:
        if type(is_nan := flag_of(operators.apply("ne", x, x))) is Instruction:
            guard(is_nan, expected=False)
    for last in range(1, len(members)):
        for k in range(last, 0, -1):
            a, b = members[k - 1 : k + 1]
            is_less = flag_of(operators.apply("lt", b, a))
            members[k - 1 : k + 1] = chosen(is_less, lambda: (b, a), lambda: (a, b))  # noqa: B023
    return members


def over_numbers(function: Any, items: Any = None, /, *args: Any, **kwargs: Any) -> Any:
    """`np.sum` or `np.mean`. Of a list that is being filled, they are loops."""
    buffer = current_attempt().buffers.get(id(items))
    form = buffer and buffer.usage.form
    if args or kwargs or not (isinstance(form, Number) and form.dtype == np.float64):
        return call_library(function, items, *args, **kwargs)
    if type(is_empty := negated(flag_of(items))) is Instruction and function is np.mean:
        guard(is_empty, expected=False)
    total = _sum(items, np.float64(0))
    return total if function is np.sum else operators.apply("truediv", total, length(items))


def check_takes_all(args: Sequence[Any], kwargs: dict[str, Any], length: int | None) -> None:
    """`np.fromiter` stops after `count` items, and the rest are then never computed."""
    if kwargs.get("count", (*args, -1, -1)[1]) not in (-1, length):
        raise UnstagedError("it takes only some items of an iterable")


# What stands for each function that takes a generator expression.
FOLDING: dict[Any, Callable[..., Any]] = {
    sum: _sum,
    math.prod: _product,
    max: functools.partial(_extreme, "gt"),
    min: functools.partial(_extreme, "lt"),
    any: functools.partial(_search, True),
    all: functools.partial(_search, False),
}
COLLECTING: dict[Any, Callable[..., Any]] = {
    function: functools.partial(_whole, function)
    for function in (list, tuple, math.fsum, np.fromiter)
} | {sorted: _sorted}
