"""Which seeds go through the tape, and how the result is filled, by result, output and input type.

Each method is a row of the table in docs/extending.md.
"""

import contextlib
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar

import numpy as np

from dispatchad.results import DiffResult
from dispatchad.seeding.checks import check_count, check_result, unfit_type
from dispatchad.seeding.extraction import (
    extract_result_,
    fill_diff_result,
    refuse_result,
    with_value,
    zero_diff_result,
)
from dispatchad.seeding.handles import RealHandle, deriv, handles_in
from dispatchad.seeding.kinds import Storage, Tuple
from dispatchad.tables import FALLBACK, Method, built_in, is_built_in, resolved, table
from dispatchad.tracking import Tracked, TrackedArray, TrackedReal

Filled = TypeVar("Filled")

# As a seed: a 1 at each element in turn. The derivative is left in the inputs, for `deriv`, and a
# result with room for higher orders gets each by pushing such seeds through the order before.
UNITS = object()


class Seedable(Protocol):
    """The `tape` that a method receives. One sweep serves every input, so it runs only once."""

    def pull(self, w: object) -> Any: ...

    def push(self, v: object) -> Any: ...

    def sweep(self) -> None: ...

    def member(self, index: int) -> "Seedable": ...

    def dispatch(self, *given: object) -> Any: ...


class _NoResult:
    """In place of a result, to find out only which seeds a method chooses."""


if TYPE_CHECKING:
    Tape: TypeAlias = Seedable
    RealInput: TypeAlias = RealHandle
    Constant: TypeAlias = np.ndarray[Any, Any] | np.generic | float
else:  # what dispatch goes by
    Tape = object
    RealInput = TrackedReal
    Constant = np.ndarray | np.generic | float | int
Array: TypeAlias = Storage | _NoResult


@table
def seeded_reverse_pass_(*result_output_input_tape: object) -> Any:
    """`(result, output, input, tape)`: sweep the tape, fill `result` and return it.

    `(output, input, tape)`, scalar to scalar: return the derivative.

    `tape.pull(w)` gives `wᵀ J` and `tape.push(v)` gives `J v`. `tape.sweep()` takes the operator's
    whole derivative, for `ad.deriv(input)`.
    """


@table
def rows(*result_output_input_tape: object) -> Any:
    """The same methods, without any of the user's."""


def _row(method: Method) -> Method:
    return built_in(seeded_reverse_pass_)(built_in(rows)(method))


def _fallback(method: Method) -> Method:
    return built_in(seeded_reverse_pass_, FALLBACK)(built_in(rows, FALLBACK)(method))


@_row
def _(output: TrackedReal, input: TrackedReal, tape: Tape) -> object:
    tape.pull(UNITS)
    return deriv(input)


@_row
def _(result: Array | DiffResult, output: TrackedReal, input: TrackedReal, tape: Tape) -> object:
    tape.pull(UNITS)
    return _extracted(result, output, input)


@_row
def _(result: Array | DiffResult, output: TrackedArray, input: TrackedReal, tape: Tape) -> object:
    tape.push(UNITS)
    return _extracted(result, output, input)


@_row
def _(
    result: Array | DiffResult, output: TrackedReal, input: TrackedArray | Tuple, tape: Tape
) -> object:
    tape.pull(UNITS)
    return _extracted(result, output, input)


@_row
def _(result: Array, output: TrackedArray, input: TrackedArray | Tuple, tape: Tape) -> object:
    _rows_or_columns(output, input, tape)
    return _extracted(result, output, input)


@_row
def _(result: DiffResult, output: TrackedArray, input: TrackedArray | Tuple, tape: Tape) -> object:
    _rows_or_columns(output, input, tape)
    return _extracted(result, output, input)  # the Jacobian, then the value


@_row
def _(output: Constant, input: RealInput, tape: Tape) -> object:
    return input.layouts[-1].dtype_in(input.dtype).type(0)


@_fallback
def _for_constants(result: object, output: Constant, input: object, tape: Tape) -> object:
    check_result(result, output, input)
    return _extracted(result, output)


@_row
def _(result: Tuple, output: Tracked | Constant, input: object, tape: Tape) -> object:
    _prepare_members(result, output, input, tape)
    return completed(_fill_members, result, output, input, tape)


@_fallback
def _for_other_types(result: object, output: Tracked, input: object, tape: Tape) -> object:
    tape.sweep()
    return _extracted(result, output, input)


def _rows_or_columns(output: TrackedArray, input: object, tape: Tape) -> None:
    """Whichever are fewer."""
    if output.size < sum(math.prod(one.shape) for one in handles_in(input)):
        tape.pull(UNITS)
    else:
        tape.push(UNITS)


def _extracted(result: object, output: object, *input: object) -> object:
    """`result` with the derivative in it, and then the value."""
    if type(result) is _NoResult:
        return result
    extract = resolved(extract_result_, result, output, *input)
    if extract is fill_diff_result or extract is zero_diff_result:
        return completed(extract, result, output, *input)
    if input and type(input[0]) is tuple:
        check_result(result, output, *input)
    filled = extract(result, output, *input)
    return with_value(result if filled is None else filled, output)


def completed(fill: Callable[..., Filled], *arguments: object) -> Filled:
    """Copy into a result, and finish doing so even after Ctrl-C, so that its parts agree."""
    try:
        return fill(*arguments)
    except KeyboardInterrupt:
        with contextlib.suppress(Exception):  # the interrupt is what the caller must see
            fill(*arguments)
        raise


def _members(result: Tuple, output: object, input: Tuple, tape: Tape) -> list[Tuple]:
    """The arguments for each member."""
    return [(one, output, input[i], tape.member(i)) for i, one in enumerate(result)]


def _prepare_members(result: Tuple, output: object, input: Any, tape: Tape) -> None:
    """Sweep once for all of them, and refuse any that cannot be filled before one is written."""
    check_count(result, input)
    for one, _, one_input, one_tape in _members(result, output, input, tape):
        chosen = resolved(seeded_reverse_pass_, one, output, one_input, one_tape)
        if chosen in (_for_other_types, _for_constants):
            given = (output, one_input) if isinstance(output, Tracked) else (output,)
            if resolved(extract_result_, one, *given) is refuse_result:
                raise unfit_type(one)
        elif type(one) is tuple:
            _prepare_members(one, output, one_input, one_tape)
        if is_built_in(chosen) and isinstance(output, Tracked):
            tape.sweep()
        check_result(one, output, one_input)


def _fill_members(result: Tuple, output: object, input: Tuple, tape: Tape) -> Tuple:
    members = _members(result, output, input, tape)
    filled = [one_tape.dispatch(*given) for *given, one_tape in members]
    return tuple([old if new is None else new for old, new in zip(result, filled, strict=True)])


class _Asking:
    """A tape that only notes which way it is asked to sweep."""

    pulls = False

    def pull(self, w: object) -> None:
        self.pulls = True

    def push(self, v: object) -> None:
        self.pulls = False


def chooses_to_pull(output: object, input: object) -> bool:
    """Whether the package's method for this output and input pulls its seeds, or pushes them."""
    tape = _Asking()
    rows(_NoResult(), output, input, tape)
    return tape.pulls
