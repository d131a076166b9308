"""Filling a result as the package's own methods would, without going through them.

A call uses one of these if no method of the user's could apply, and if each part of the result has
just the shape and dtype of an output. Output 0 is the value, and the blocks follow.
"""

import abc
import contextlib
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from dispatchad.backends import Runner
from dispatchad.ir import Array, Value
from dispatchad.ir.devices import is_device_array
from dispatchad.results import DiffResult
from dispatchad.runtime.outline import InputOutline, Outline, each
from dispatchad.runtime.request import JVP, NEW, Request
from dispatchad.seeding import (
    construct_result,
    extract_result_,
    extract_result_value_,
    seeded_reverse_pass_,
)
from dispatchad.seeding.handles import handle
from dispatchad.seeding.kinds import CsrArray
from dispatchad.seeding.sparse import has_pattern
from dispatchad.tables import may_reach_users
from dispatchad.transforms.pipeline import Derivative
from dispatchad.transforms.sparsity.patterns import Pattern

TABLES = (seeded_reverse_pass_, extract_result_, extract_result_value_, construct_result)


class Filler(abc.ABC):
    @abc.abstractmethod
    def fits(self, result: Any) -> bool:
        """Whether `result`, whose type is the planned one, also has the planned form."""

    @abc.abstractmethod
    def fill(self, result: Any, outputs: Sequence[Any]) -> Any:
        """What the operator returns."""


class Allocating(Filler):
    """`places` is nested as the answer is."""

    def __init__(self, places: object, with_value: bool, is_on_device: bool) -> None:
        self._take = _taker((0, places) if with_value else places, is_on_device)

    def fits(self, result: object) -> bool:
        return True

    def fill(self, result: object, outputs: Sequence[Any]) -> Any:
        return self._take(outputs)


def _taker(places: Any, is_on_device: bool) -> Callable[[Sequence[Any]], Any]:
    """What gives a caller its own copy of some outputs. A device array needs no copying."""
    if type(places) is not tuple:
        if is_on_device:
            return itemgetter(places)
        return lambda outputs: y.copy() if (y := outputs[places]).shape else y[()]
    if is_on_device and len(places) > 1 and tuple not in map(type, places):
        return itemgetter(*places)
    takers = [_taker(place, is_on_device) for place in places]
    return lambda outputs: tuple([take(outputs) for take in takers])


class Refilling(Filler):
    """For an array, a `DiffResult` or a tuple of these, whose arrays take the outputs `places`."""

    def __init__(self, result: object, places: list[int], like: Sequence[Value]) -> None:
        self._kinds = list(map(type, result)) if type(result) is tuple else None
        self._places, self._like = places, like
        self._skipped = places[0] - 1  # how many blocks come before the first that it takes
        self._scalars = () if like[0].shape else (np.float64, float, like[0].dtype.type)

    def arrays(self, result: Any) -> Sequence[Any] | None:
        """Those that take the blocks, or None if `result` is not made up as planned."""
        if type(result) is DiffResult:
            is_fit = type(result.value) in self._scalars or self._takes(result.value, self._like[0])
            return result.derivs if is_fit else None
        if type(result) is not tuple:
            return (result,)
        if list(map(type, result)) != self._kinds:
            return None
        found = [one[0] for one in map(self.arrays, result) if one is not None and len(one) == 1]
        return found if len(found) == len(result) else None

    def fits(self, result: object) -> bool:
        arrays = self.arrays(result)
        if arrays is None or len(arrays) != len(self._places):
            return False
        return all(map(self._takes, arrays, [self._like[place] for place in self._places]))

    @abc.abstractmethod
    def _takes(self, storage: Any, output: Value) -> bool: ...


class Overwriting(Refilling):
    """NumPy's arrays are written into."""

    def _takes(self, storage: Any, output: Value) -> bool:
        return (
            type(storage) is np.ndarray
            and storage.shape == output.shape
            and storage.dtype == output.dtype
            and storage.flags.writeable
        )

    def fill(self, result: Any, outputs: Sequence[Array]) -> Any:
        for array, place in zip(self.arrays(result) or (), self._places, strict=True):
            array[...] = outputs[place]
        return _with_value(result, outputs[0])

    def written_by(self, runner: Runner, result: Any, inputs: Sequence[object]) -> object:
        """Have the kernel write the blocks itself. Gives what `Runner.run_into` does."""
        assert runner.run_into is not None
        try:
            # The usual results are spelled out, as this takes much of a small kernel's time.
            kind = type(result)
            is_usual = kind is DiffResult and type(result.value) in self._scalars
            arrays: Sequence[Any] | None = (result,) if kind is np.ndarray else None
            arrays = arrays or (result.derivs if is_usual else self.arrays(result))
            if arrays and self._skipped:  # those stay in the runner's own workspace
                arrays = (*runner.outputs[1 : 1 + self._skipped], *arrays)
            status = runner.run_into(*inputs, *arrays) if arrays else None
            if status is True and is_usual:
                result.value = runner.outputs[0][()]
            elif status is True and kind is not np.ndarray:
                _with_value(result, runner.outputs[0])
            return status
        except KeyboardInterrupt:  # the kernel may have written its part, so write the rest
            with contextlib.suppress(Exception):  # the interrupt is what the caller must see
                if type(result) is not np.ndarray and self.fits(result) and runner.run(*inputs):
                    self.fill(result, runner.outputs)
            raise


class OverwritingEntries(Overwriting):
    """A CSR array that has the derivative's pattern takes its last block."""

    def __init__(self, result: object, like: Sequence[Value], pattern: Pattern) -> None:
        super().__init__(result, [len(like) - 1], like)
        self._pattern = pattern

    def arrays(self, result: Any) -> Sequence[Any] | None:
        return (result.data,) if has_pattern(result, self._pattern) else None


def sparse_filler_for(
    request: Request, point: Sequence[Value], derivative: Derivative
) -> Filler | None:
    """For a sparse request that is otherwise ordinary, with one input and a CSR array to fill."""
    result, outputs = request.result, derivative.graph.outputs
    if (
        not isinstance(result, CsrArray)
        or len(point) > 1
        or not _is_plain(request, point, outputs[0])
    ):
        return None
    pattern = derivative.patterns[-1]
    filler = None if pattern is None else OverwritingEntries(result, outputs, pattern)
    return filler if filler and filler.fits(result) else None


def _with_value(result: Any, y: Array) -> Any:
    for one in result if type(result) is tuple else (result,):
        if type(one) is DiffResult and type(one.value) is np.ndarray:
            one.value[...] = y
        elif type(one) is DiffResult:
            one.value = y[()]
    return result


class Replacing(Refilling):
    """Device arrays never change, so the outputs take their places."""

    _last: tuple[object, object] = (None, None)  # what a DiffResult was last given

    def _takes(self, storage: Any, output: Value) -> bool:
        is_like = is_device_array(storage) and storage.shape == output.shape
        return is_like and (storage.dtype == output.dtype or not output.shape)

    def fits(self, result: object) -> bool:
        value, derivs = self._last
        is_last = type(result) is DiffResult and result.value is value and result.derivs is derivs
        return is_last or super().fits(result)

    def fill(self, result: Any, outputs: Sequence[Any]) -> Any:
        blocks = tuple([outputs[place] for place in self._places])
        if type(result) is tuple:
            pairs = zip(result, blocks, strict=True)
            return tuple([_replaced(one, outputs[0], (block,)) for one, block in pairs])
        self._last = (outputs[0], blocks)
        return _replaced(result, outputs[0], blocks)


def _replaced(result: object, value: object, blocks: tuple[object, ...]) -> object:
    if type(result) is not DiffResult:
        return blocks[0]
    result.value, result.derivs = value, blocks
    return result


def _first_arguments(request: Request, point: Sequence[Value], y: Value) -> list[object]:
    """Something of each type that a dispatch table may be given first, for this request."""
    result = request.result
    if result is not NEW:
        return [result, *result] if type(result) is tuple else [result]
    arrays = [
        np.empty(0),
        np.float64(0),
        *request.members,
        *map(handle, [y, np.float64(0), *point]),
    ]
    return [(), *arrays]


def has_own_sweep(request: Request, point: Sequence[Value], y: Value) -> bool:
    """Whether a method of the user's may choose the seeds."""
    return may_reach_users([seeded_reverse_pass_], lambda: _first_arguments(request, point, y))


def is_ordinary(request: Request, point: Sequence[Value], y: Value, is_on_device: bool) -> bool:
    """Whether only our own methods could answer, and have no more to do than hand outputs on."""
    if request.result is NEW and not is_on_device and request.device_input is not None:
        return False
    return not request.operator.sparse and _is_plain(request, point, y)


def _is_plain(request: Request, point: Sequence[Value], y: Value) -> bool:
    if request.y is not None or request.arrange is not None:
        return False
    return not may_reach_users(TABLES, lambda: _first_arguments(request, point, y))


def filler_for(
    request: Request,
    outline: Outline,
    point: Sequence[Value],
    outputs: Sequence[Value],
    is_on_device: bool,
) -> Filler | None:
    """For an ordinary request. None if the result needs another shape or dtype than an output."""
    result, parts, operator = request.result, outline.parts, request.operator
    if outputs[0].shape != outline.output_shape:
        return None
    if not operator.order:
        return Allocating(0, False, is_on_device)
    if result is not NEW:
        return _refilling(result, parts, outputs, is_on_device)
    fitting: list[bool] = []

    def place_of(part: InputOutline) -> int:
        block = outputs[1 + part.places[-1]]
        like = outputs[0] if operator is JVP else point[part.position]
        layout = part.layouts[-1]
        fitting.append((block.shape, block.dtype) == (layout.table, layout.dtype_in(like.dtype)))
        return 1 + part.places[-1]

    places = each(place_of, parts)
    return Allocating(places, operator.with_value, is_on_device) if all(fitting) else None


def _refilling(
    result: object, parts: object, outputs: Sequence[Value], is_on_device: bool
) -> Filler | None:
    if type(parts) is InputOutline and type(result) is not tuple:
        blocks = parts.places if type(result) is DiffResult else parts.places[-1:]
    elif type(parts) is tuple is type(result) and len(outputs) == 1 + len(parts):
        blocks = tuple(range(len(parts)))
    else:
        return None
    places = [1 + place for place in blocks]
    filler = (Replacing if is_on_device else Overwriting)(result, places, outputs)
    return filler if filler.fits(result) else None
