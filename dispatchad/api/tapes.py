"""One kind of tape for each operator."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from dispatchad.errors import InputError
from dispatchad.ir import Array
from dispatchad.ir.devices import fit_for_pickling, map_device_arrays
from dispatchad.results import check_format
from dispatchad.runtime.inputs import check_callable, check_writable_output, read_args
from dispatchad.runtime.replayable import Replayable, Subject, example_of
from dispatchad.runtime.request import (
    DERIVATIVE,
    GRADIENT,
    HESSIAN,
    JACOBIAN,
    Operator,
    variant,
)
from dispatchad.runtime.structured import Structured, unpack
from dispatchad.structures import is_structure

_FORMAT = 1
_OPERATORS = {operator.name: operator for operator in (DERIVATIVE, GRADIENT, JACOBIAN, HESSIAN)}


def _subject(
    f: Callable[..., object],
    x: object,
    args: tuple[Any, ...],
    operator: Operator,
    y: Array | None,
    frozen: bool,
) -> Subject:
    if is_structure(x):
        x, packing = unpack(x, as_vectors=operator.name != "gradient")
        f, args = Structured(f, skip=y is not None), (packing, *args)
    return Subject(f, example_of(x), args, operator, y, frozen)


def state_of(subject: Subject) -> dict[str, Any]:
    """What a pickle holds. It has no instructions: an opened tape records at its first use."""
    # Where `x` was is no part of the tape.
    f, x, args = subject.f, map_device_arrays(np.array, subject.x), fit_for_pickling(subject.args)
    if type(f) is Structured:
        members = args[0].arguments(x if type(x) is tuple else (x,))
        f, x, args = f.f, tuple(members) if args[0].is_tuple else members[0], args[1:]
    fields = {"f": f, "x": x, "args": args, "y": subject.y}
    fields["sparse"] = subject.operator.sparse
    fields |= {"frozen": True} if subject.frozen else {}
    return {"format": _FORMAT, "operator": subject.operator.name, **fields}


def subject_of(state: dict[str, Any]) -> Subject:
    check_format(state, _FORMAT)
    operator = variant(_OPERATORS[state["operator"]], sparse=state["sparse"])
    return _subject(
        state["f"], state["x"], state["args"], operator, state["y"], state.get("frozen", False)
    )


class RecordedTape(Replayable):
    """`f` recorded at `x`, to be replayed at other inputs or compiled."""

    _operator: ClassVar[Operator]

    def __init__(
        self, f: Callable[..., Any], x: object, *, args: object = (), frozen: bool = False
    ) -> None:
        self._start(f, x, args, frozen)

    def _start(
        self,
        f: Callable[..., Any],
        x: object,
        args: object,
        frozen: bool,
        y: Array | None = None,
        sparse: bool = False,
    ) -> None:
        if isinstance(f, Replayable):
            raise InputError("this is a tape already; record the function that it was made from")
        check_callable(f)
        operator = variant(self._operator, sparse=sparse)
        Replayable.__init__(self, _subject(f, x, read_args(args), operator, y, frozen))
        self._latest()

    def __getstate__(self) -> dict[str, Any]:
        return state_of(self._subject)

    def __setstate__(self, state: dict[str, Any]) -> None:
        Replayable.__init__(self, subject_of(state))


class DerivativeTape(RecordedTape):
    """`f` recorded at the scalar `x`, for `derivative`."""

    _operator = DERIVATIVE


class GradientTape(RecordedTape):
    """`f` recorded at `x`, for `gradient` and `value_and_gradient`.

    Like every tape, it stands in for `f` in the operator, and records again when a branch, a shape,
    a dtype or anything that `f` has read changes. `frozen=True` promises that the data which `f`
    captures does not change in place, and skips that check.
    """

    _operator = GRADIENT


class HessianTape(RecordedTape):
    """`f` recorded at `x`, for `hessian`."""

    _operator = HESSIAN

    def __init__(
        self,
        f: Callable[..., Any],
        x: object,
        *,
        args: object = (),
        sparse: bool = False,
        frozen: bool = False,
    ):
        self._start(f, x, args, frozen, sparse=sparse)


class JacobianTape(RecordedTape):
    """`JacobianTape(f, x)`, or `JacobianTape(f_, y, x)` for a function that writes into `y`."""

    _operator = JACOBIAN

    def __init__(
        self,
        f: Callable[..., Any],
        *y_x: object,
        x: object = None,
        args: object = (),
        sparse: bool = False,
        frozen: bool = False,
    ) -> None:
        y, x = split_y_x(y_x, x)
        self._start(f, x, args, frozen, None if y is None else np.array(y), sparse)


def split_y_x(positional: tuple[Any, ...], x: object) -> tuple[Any, Any]:
    """Tell `(x)` from `(y, x)`."""
    given = positional if x is None else (*positional, x)
    if len(given) not in (1, 2):
        raise InputError("expected (f, x) or (f_, y, x); pass other arguments as args=(...)")
    if len(given) == 2:
        check_writable_output(given[0])
    return (given[0] if len(given) == 2 else None), given[-1]


# Pickles name the public module, which leaves this file free to move.
for _kind in (DerivativeTape, GradientTape, HessianTape, JacobianTape):
    _kind.__module__ = "dispatchad"
