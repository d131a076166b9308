"""One kind of tape for each operator."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from dispatchad.errors import InputError
from dispatchad.evaluation.inputs import check_callable, check_writable_output, read_args
from dispatchad.evaluation.request import DERIVATIVE, GRADIENT, HESSIAN, JACOBIAN, variant
from dispatchad.results import check_format
from dispatchad.tapes.replayable import Replayable, Subject, example_of
from dispatchad.transforms.derivatives import Operator

_FORMAT = 1
_OPERATORS = {operator.name: operator for operator in (DERIVATIVE, GRADIENT, JACOBIAN, HESSIAN)}


def state_of(subject: Subject) -> dict[str, Any]:
    """What a pickle holds. It has no instructions: an opened tape records at its first use."""
    fields = {"f": subject.f, "x": subject.x, "args": subject.args, "y": subject.y}
    fields["sparse"] = subject.operator.sparse
    return {"format": _FORMAT, "operator": subject.operator.name, **fields}


def subject_of(state: dict[str, Any]) -> Subject:
    check_format(state, _FORMAT)
    operator = variant(_OPERATORS[state["operator"]], sparse=state["sparse"])
    return Subject(state["f"], state["x"], state["args"], operator, state["y"])


class RecordedTape(Replayable):
    """`f` recorded at `x`, to be replayed at other inputs or compiled."""

    _operator: ClassVar[Operator]

    def __init__(self, f: Callable[..., Any], x: Any, *, args: Any = ()) -> None:
        self._start(f, x, args)

    def _start(
        self, f: Callable[..., Any], x: Any, args: Any, y: Any = None, sparse: bool = False
    ) -> None:
        if isinstance(f, Replayable):
            raise InputError("this is a tape already; record the function that it was made from")
        check_callable(f)
        operator = variant(self._operator, sparse=sparse)
        Replayable.__init__(self, Subject(f, example_of(x), read_args(args), operator, y))
        self._latest()

    def __getstate__(self) -> dict[str, Any]:
        return state_of(self._subject)

    def __setstate__(self, state: dict[str, Any]) -> None:
        Replayable.__init__(self, subject_of(state))


class DerivativeTape(RecordedTape):
    """`f` recorded at the scalar `x`, for `derivative`."""

    _operator = DERIVATIVE


class GradientTape(RecordedTape):
    """`f` recorded at `x`, for `gradient` and `value_and_gradient`."""

    _operator = GRADIENT


class HessianTape(RecordedTape):
    """`f` recorded at `x`, for `hessian`."""

    _operator = HESSIAN

    def __init__(self, f: Callable[..., Any], x: Any, *, args: Any = (), sparse: bool = False):
        self._start(f, x, args, sparse=sparse)


class JacobianTape(RecordedTape):
    """`JacobianTape(f, x)`, or `JacobianTape(f_, y, x)` for a function that writes into `y`."""

    _operator = JACOBIAN

    def __init__(
        self, f: Callable[..., Any], *y_x: Any, x: Any = None, args: Any = (), sparse: bool = False
    ) -> None:
        y, x = split_y_x(y_x, x)
        self._start(f, x, args, None if y is None else np.array(y), sparse)


def split_y_x(positional: tuple[Any, ...], x: Any) -> tuple[Any, Any]:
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
