"""The quick way back into a kernel whose inputs and results are on a device."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dispatchad.ir.resident import on_host
from dispatchad.results import DiffResult
from dispatchad.runtime.answer import Answer, stays_on_device
from dispatchad.runtime.eager import with_patterns
from dispatchad.runtime.kernels import Repeatable, Workspace, built_in_extractors
from dispatchad.runtime.replayable import MISSED, Call
from dispatchad.runtime.request import NEW, Request
from dispatchad.runtime.version import Version
from dispatchad.runtime.versions import Versions

# Puts a kernel's outputs into a result, and gives what the operator returns.
Filler = Callable[[Any, Sequence[Any]], Any]


def _form(result: Any) -> Any:
    """What decides how a result is filled, if it is of the package's own types."""
    kind = type(result)
    if kind is DiffResult:
        value = result.value
        is_scalar = type(value) is not np.ndarray and getattr(value, "shape", None) == ()
        return (is_scalar or _form(value), *map(_form, result.derivs))
    if kind is tuple:
        return list(map(_form, result))
    try:
        return kind, result.shape, result.dtype
    except AttributeError:
        return kind


def _filler(filled: Any, places: dict[int, int]) -> Filler:
    """Repeat a filling that did no more than hand on outputs. Raises KeyError for any other."""
    if type(filled) is tuple:
        members = [_filler(one, places) for one in filled]
        return lambda results, outputs: tuple(
            [fill(NEW if results is NEW else results[i], outputs) for i, fill in enumerate(members)]
        )
    if type(filled) is not DiffResult:
        place = places[id(filled)]
        return lambda _, outputs: outputs[place]
    value, count = places[id(filled.value)], len(filled.derivs)
    in_order = [places.get(id(one)) for one in filled.derivs] == list(range(1, count + 1))
    derivs = _filler(filled.derivs, places)

    def fill(result: Any, outputs: Sequence[Any]) -> Any:
        result.value = outputs[value]
        result.derivs = outputs[1 : count + 1] if in_order else derivs(NEW, outputs)
        return result

    return fill


def _repeating(
    conditions: Repeatable,
    repeat: Any,
    fill: Filler,
    model: Any,
    captured: tuple[Any, ...],
    has_value: bool,
) -> Callable[..., Any]:
    """A closure, as it is called in less time than an object: every microsecond shows here."""
    form, versions, is_outdated = _form(model), conditions.versions, conditions.is_outdated
    is_bare = not (conditions.signature or conditions.count or captured)
    # What the last DiffResult was given. If it holds just that, it fits again.
    last: tuple[Any, Any] = (NEW, NEW)

    def shortcut(result: Any, x: Any, args: tuple[Any, ...], with_value: bool = False) -> Any:
        nonlocal last
        is_diff_result = type(result) is DiffResult
        if is_diff_result:
            fits = (result.value is last[0] and result.derivs is last[1]) or _form(result) == form
        else:
            fits = model is NEW if result is NEW else _form(result) == form
        if not fits or is_outdated() or (with_value and not has_value):
            return MISSED
        if is_bare and not args:
            outputs = repeat((x,))
        else:
            inputs = conditions.inputs(x, args)
            outputs = inputs and repeat(inputs + captured)
        if outputs is None:
            return MISSED
        versions.calls += 1
        filled = fill(result, outputs)
        if is_diff_result:
            last = (result.value, result.derivs)
        return (outputs[0], filled) if with_value else filled

    return shortcut


def device_shortcut(
    workspace: Workspace,
    request: Request,
    call: Call,
    filled: Any,
    version: Version,
    versions: Versions,
) -> Callable[..., Any] | None:
    """A shortcut for calls like the one that has just given `filled`, if there can be one."""
    runner: Any = workspace.runner
    places = {id(y): place for place, y in reversed(list(enumerate(runner.outputs)))}
    filled = filled[1] if request.with_value else filled
    try:
        fill = _filler(filled, places)
    except KeyError:
        return None
    members = filled if type(filled) is tuple else (filled,)
    if request.operator.order and not built_in_extractors(workspace.answer, members):
        return None
    repeat = runner.repeater([*call.point, *call.free, *version.captured])
    conditions, has_value = Repeatable(call, versions), not runner.outputs[0].shape
    return _repeating(conditions, repeat, fill, request.result, tuple(version.captured), has_value)


def host_shortcut(
    workspace: Workspace, request: Request, call: Call, version: Version, versions: Versions
) -> Callable[..., Any]:
    """A shortcut for calls like this one, which the jax back end runs but answers on the host."""
    runner: Any = workspace.runner
    captured, count = tuple(version.captured), len(runner.outputs)
    repeat = runner.repeater([*call.point, *call.free, *captured])
    conditions, operator, patterns = (
        Repeatable(call, versions),
        request.operator,
        workspace.patterns,
    )

    def shortcut(result: Any, x: Any, args: tuple[Any, ...], with_value: bool = False) -> Any:
        asked = Request(operator, result, x, with_value=with_value)
        if asked.operator is not operator or conditions.is_outdated() or stays_on_device(asked):
            return MISSED
        inputs = conditions.inputs(x, args)
        outputs = inputs and repeat(inputs + captured)
        if outputs is None:
            return MISSED
        versions.calls += 1
        point = list(map(on_host, x if conditions.count else [x]))
        y, *blocks = map(np.asarray, outputs[:count])
        answer = Answer(asked, point, y, False)
        answer.set_derivatives(with_patterns(blocks, patterns))
        answer.set_point(point)
        return answer.deliver(asked)

    return shortcut
