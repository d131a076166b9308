"""The hooks by which rewritten code offers its loops, and the choice of which to stage."""

import ast
import functools
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any

from dispatchad.cpython import calling_frame, is_unshared
from dispatchad.ir import current_recording
from dispatchad.packages import is_installed, is_users, package_of
from dispatchad.rewriting import see
from dispatchad.rewriting.escape_analysis import stored_names
from dispatchad.rewriting.hooks import hook, iterable
from dispatchad.rewriting.loop_syntax import Position
from dispatchad.rewriting.names import is_consuming_call
from dispatchad.rewriting.promotion import can_hold_tracked
from dispatchad.staging import calls, policy, statements
from dispatchad.staging.attempt import current_attempt
from dispatchad.staging.comprehensions import (
    COLLECTING,
    FOLDING,
    check_takes_all,
    generator_for,
    listed,
)
from dispatchad.staging.deferral import (
    ARRANGERS,
    Deferred,
    deferred,
    has_generator,
    holds_items,
    is_generator_function,
    length_of,
    realised,
)
from dispatchad.staging.expressions import evaluate_all
from dispatchad.staging.failures import UnstagedError
from dispatchad.staging.frames import Frame, evaluate, node_at, own_names
from dispatchad.staging.places import Variable
from dispatchad.staging.policy import Site
from dispatchad.staging.tables import gives_rows
from dispatchad.tracking.exits import reaches_active
from dispatchad.tracking.values import constant
from dispatchad.watching.reads import ABSENT

_NEAR = 60  # objects, among which a loop's tracked values are looked for


class _Handover(threading.local):
    """What one hook leaves for the next, which follows at once."""

    def __init__(self) -> None:
        self.values: list[Any] = []
        self.was_staged = self.has_returned = False


_handover = _Handover()


@hook
def handed() -> Any:
    return _handover.values.pop()


@hook
def was_staged() -> bool:
    found, _handover.was_staged = _handover.was_staged, False
    return found


@hook
def has_returned() -> bool:
    return _handover.has_returned


@hook
def deferring(function: Any) -> Any:
    if any(function is one for one in ARRANGERS) or gives_rows(function):
        return functools.partial(deferred, function)
    return functools.partial(_call_realised, see(function))


@hook
def starting(function: Any) -> Any:
    """`see`, for a call whose result is iterated over."""
    is_put_off = current_recording() is not None and is_generator_function(function)
    return functools.partial(deferred, function) if is_put_off else see(function)


def _call_realised(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return function(*map(realised, args), **kwargs)


def _frame(code: types.CodeType, capture: types.FunctionType) -> Frame:
    cells = dict(zip(capture.__code__.co_freevars, capture.__closure__ or (), strict=True))
    return Frame(code, capture.__globals__, cells)


def _promote(frame: Frame, node: ast.AST) -> None:
    """Let the plain arrays that a loop stores into take tracked values, if they have one name."""
    for place in frame.places(stored_names(node) & own_names(frame.definition)):
        box = [place.get()]
        if can_hold_tracked(box[0]) and box[0].flags.writeable and is_unshared(box, 1):
            current_attempt().store(place, constant(box[0].copy("K")))


def _is_librarys_own(site: Site, capture: types.FunctionType, source: object) -> bool:
    """Whether a loop in an installed library only does its own business, such as parsing units."""
    is_own = is_installed(package_of(capture)) and not reaches_active((capture, source), _NEAR)
    site.is_over |= is_own
    return is_own


def _is_loop_staged(site: Site, capture: types.FunctionType, source: Any, first: int) -> bool:
    if _is_librarys_own(site, capture, source):
        return False

    def stage() -> list[Variable]:
        frame, node = _frame(site.code, capture), node_at(site.code, site.position)
        frame.outermost = node
        _promote(frame, node)
        frame.at(node, statements.loop, node, frame, [], source, first)
        return [frame.has_returned, frame.result]

    found = policy.attempted(site, stage)
    if found is not None:
        _handover.was_staged, _handover.has_returned = True, bool(found[0])
        _handover.values += found[1:] if _handover.has_returned else []
    return found is not None


def _site_over(
    source: Any, position: Position, capture: types.FunctionType, frame: types.FrameType
) -> Site | None:
    """The site of a loop over `source`, or None if there is no point in an attempt."""
    recording = current_recording()
    if recording is None or not recording.may_stage:
        return None
    if has_generator(source) and is_users(capture):
        return Site(recording, frame.f_code, position, None, is_expression=True)
    count = length_of(source)
    is_short = count is not None and count < policy.FEWEST_ITERATIONS
    if (not recording.kept and (count is None or is_short)) or not is_users(capture):
        return None
    site = Site(recording, frame.f_code, position, count, holds_items(source))
    if count is not None and not is_short:
        return site
    if site.line not in site.outcomes:
        kind = (
            source.function.__name__ + " of an iterator"
            if type(source) is Deferred
            else type(source).__name__
        )
        site.refuse("it is short" if is_short else f"it runs over a {kind}", is_needless=is_short)
    return None


@hook
def each(position: Position, capture: types.FunctionType, source: Any, depth: int) -> Any:
    """What a `for` statement iterates over. It ends early if the rest of the loop is staged."""
    site = _site_over(source, position, capture, calling_frame())
    if site is None:
        return iterable(realised(source), depth)
    if site.is_due(0) and _is_loop_staged(site, capture, source, 0):
        return ()
    items = iterable(realised(source), depth)
    return items if site.is_over else _until_staged(site, capture, source, iter(items))


def _until_staged(
    site: Site, capture: types.FunctionType, source: Any, items: Iterator[Any]
) -> Iterator[Any]:
    index = 0
    while not site.is_over:
        try:
            yield next(items)
        except StopIteration:
            return
        index += 1
        if site.is_due(index) and _is_loop_staged(site, capture, source, index):
            return
    yield from items


class _Whiles(dict[Position, Site]):
    """The `while` loops that are running. A mix-up between two can only mistime an attempt."""


@hook
def begins(position: Position) -> None:
    if (recording := current_recording()) is not None:
        recording.states.of(_Whiles).pop(position, None)


@hook
def goes_on(position: Position, capture: types.FunctionType) -> bool:
    """False once the rest of a `while` loop has been staged."""
    recording = current_recording()
    if recording is None or not recording.may_stage:
        return True
    sites, code = recording.states.of(_Whiles), calling_frame().f_code
    if position not in sites or sites[position].code is not code:
        sites[position] = Site(recording, code, position, None)
        sites[position].is_over |= not is_users(capture)
    site = sites[position]
    site.rounds += 1
    if site.is_over or not site.is_due(site.rounds - 1):
        return True
    return not _is_loop_staged(site, capture, ABSENT, 0)


@hook
def offers(position: Position, capture: types.FunctionType, source: Any) -> bool:
    """For a comprehension or the like. It hands over the result, or else what to iterate over."""
    site = _site_over(source, position, capture, calling_frame())
    return _is_expression_staged(site, capture, source)


def _is_expression_staged(site: Site | None, capture: types.FunctionType, source: Any) -> bool:
    if site is not None:
        site.is_expression = True
        if site.is_due(0) and (found := _staged_expression(site, capture, source)) is not None:
            _handover.values.append(found[0])
            return True
    _handover.values.append(realised(source))
    return False


@hook
def offers_generator(position: Position, capture: types.FunctionType, source: Any) -> bool:
    """As `offers`, for a call that has a loop in it only if it starts a generator."""
    site = _site_over(source, position, capture, calling_frame()) if has_generator(source) else None
    return _is_expression_staged(site, capture, source)


def _staged_expression(site: Site, capture: types.FunctionType, source: Any) -> list[Any] | None:
    if _is_librarys_own(site, capture, source):
        return None
    node = node_at(site.code, site.position)
    finish: list[Callable[[list[Any]], Any]] = []  # the call that then takes the list of items

    def stage() -> list[Variable]:
        frame = _frame(site.code, capture)
        return [current_attempt().variable(frame.at(node, value_of, frame))]

    def value_of(frame: Frame) -> Any:
        if isinstance(node, ast.ListComp):
            return listed(generator_for(node, frame, source), is_outermost=True)
        if not is_consuming_call(node):  # it is unpacked
            return listed(source, is_outermost=True)
        is_generator = isinstance(node.args[0], ast.GeneratorExp)
        items = generator_for(node.args[0], frame, source) if is_generator else source
        function = evaluate(node.func, frame)
        if calls.is_among(function, FOLDING):
            return calls.call(node, frame, items)
        rest, named = evaluate_all(node.args[1:], frame), calls.keywords_of(node, frame)
        if not calls.is_among(function, COLLECTING):
            raise UnstagedError("it hands a generator to a function")
        is_one_each = not is_generator or [len(x.ifs) for x in node.args[0].generators] == [0]
        check_takes_all(rest, named, site.count if is_one_each else None)
        finish[:] = [lambda members: see(function)(members, *rest, **named)]
        return listed(items, is_outermost=True)

    found = policy.attempted(site, stage)
    return [finish[0](found[0])] if found is not None and finish else found


@hook
def mapped(function: Callable[..., Any], arrays: list[Any]) -> list[Any] | None:
    """`function` of the elements of some vectors in turn, or None if that is not staged."""
    recording = current_recording()
    if recording is None or not recording.may_stage or len(arrays[0]) < policy.FEWEST_ITERATIONS:
        return None
    site = Site.of_call(recording, len(arrays[0]))
    source = Deferred(map, (function, *arrays), {})

    def stage() -> list[Variable]:
        return [current_attempt().variable(listed(source, is_outermost=True))]

    found = policy.attempted(site, stage) if site.is_due(0) else None
    return found and found[0]


@hook
def branching(function: Any, otherwise: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function whose branches keep flipping, with both arms of each on the tape."""
    recording = current_recording()
    assert recording is not None
    code = getattr(function, "__func__", function).__code__
    site = Site.of_function(recording, code)

    def stage() -> list[Variable]:
        return [current_attempt().variable(see(function)(*args, **kwargs))]

    found = policy.attempted(site, stage) if site.is_due(0) else None
    return otherwise(*args, **kwargs) if found is None else found[0]
