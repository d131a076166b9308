"""Which sweep, and which extraction, each result, output and input call for."""

import contextlib
from typing import Any

import numpy as np

from dispatchad.results import DiffResult
from dispatchad.seeding.checks import check_result, unfit_type
from dispatchad.seeding.extraction import (
    extract_result_,
    extract_result_value_,
    refuse_result,
)
from dispatchad.seeding.handles import deriv
from dispatchad.seeding.kinds import Storage, Tuple
from dispatchad.tables import FALLBACK, built_in, resolved, table
from dispatchad.tracking import Tracked, TrackedReal

Constant = np.ndarray | np.generic | float | int


def completed(fill: Any, *arguments: Any) -> Any:
    """Copy into a result, and finish doing so even after Ctrl-C, so that its parts agree."""
    try:
        return fill(*arguments)
    except KeyboardInterrupt:
        with contextlib.suppress(Exception):  # the interrupt is what the caller must see
            fill(*arguments)
        raise


@table
def seeded_reverse_pass_(*result_output_input_tape: Any) -> Any:
    """`(result, output, input, tape)`: sweep the tape, fill `result` and return it.

    `(output, input, tape)`, scalar to scalar: return the derivative.
    """


@built_in(seeded_reverse_pass_)
def _(output: TrackedReal, input: TrackedReal, tape: Any) -> Any:
    tape.sweep()
    return deriv(input)


@built_in(seeded_reverse_pass_)
def _(output: Constant, input: TrackedReal, tape: Any) -> Any:
    return input.dtype.type(0)


@built_in(seeded_reverse_pass_)
def sweep_and_extract(
    result: Storage | DiffResult, output: Tracked, input: Tracked | Tuple, tape: Any
) -> Any:
    """A gradient, a derivative or the rows of a Jacobian: the tape knows which seeds to push."""
    tape.sweep()
    if type(input) is tuple:
        check_result(result, output, input)
    return completed(resolved(extract_result_, result, output, input), result, output, input)


@built_in(seeded_reverse_pass_, FALLBACK)
def _for_other_types(result: Any, output: Tracked, input: Any, tape: Any) -> Any:
    tape.sweep()
    return _then_value(result, extract_result_(result, output, input), output)


@built_in(seeded_reverse_pass_, FALLBACK)
def _for_constants(result: Any, output: Constant, input: Any, tape: Any) -> Any:
    check_result(result, output, input)
    return _then_value(result, extract_result_(result, output), output)


def _then_value(result: Any, extracted: Any, output: Any) -> Any:
    result = result if extracted is None else extracted
    filled = extract_result_value_(result, output)
    return result if filled is None else filled


@built_in(seeded_reverse_pass_)
def _(result: Tuple, output: Tracked | Constant, input: Any, tape: Any) -> Any:
    tape.sweep()
    check_result(result, output, input)
    _check_types(result, output, input, tape)
    return completed(_fill_members, result, output, input, tape)


def _fill_members(result: Any, output: Any, input: Any, tape: Any) -> Any:
    pairs = zip(result, input, strict=True)
    return tuple(
        [resolved(seeded_reverse_pass_, r, output, i, tape)(r, output, i, tape) for r, i in pairs]
    )


def _check_types(result: Any, output: Any, input: Any, tape: Any) -> None:
    """Refuse a member of a tuple that no method fills, before any other member is written."""
    for one, one_input in zip(result, input, strict=True):
        chosen = resolved(seeded_reverse_pass_, one, output, one_input, tape)
        if chosen in (_for_other_types, _for_constants):
            given = (output, one_input) if isinstance(output, Tracked) else (output,)
            if resolved(extract_result_, one, *given) is refuse_result:
                raise unfit_type(one)
        elif type(one) is tuple:
            _check_types(one, output, one_input, tape)
