"""One call of a function that runs only on plain values, as an instruction."""

import abc
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from dispatchad.errors import UntrackedError
from dispatchad.ir import GuardFailedError, Value, current_recording, refuse
from dispatchad.ir.instruction import concrete
from dispatchad.ir.nesting import suspended
from dispatchad.primitives.foreign import foreign
from dispatchad.rules.bundles import Bundle, carrier_dtype, packed, size_of, unpacked
from dispatchad.staging.failures import HAS_ROUTINE, UnstagedError
from dispatchad.tracking import strong_operand, wrap
from dispatchad.tracking.calls import name_of
from dispatchad.tracking.conditions import is_speculating
from dispatchad.tracking.exits import ACTIVE, CONSTANT, status


class RoutineCall(abc.ABC):
    """The routine for one call. The arguments that carry a derivative are packed in its vector."""

    def __init__(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> None:
        self.function, self.name = function, name_of(function)
        values: list[Any] = []
        self.arguments = Bundle((args, kwargs), values)
        self.is_on_tape = status(values) > CONSTANT
        self.is_active = [status(value) is ACTIVE for value in values]
        self.active_leaves = self.only_active(self.arguments.leaves)
        self.vector_dtype = carrier_dtype(self.active_leaves)
        self._values = values

    def only_active(self, items: Sequence[Any]) -> list[Any]:
        return [item for item, is_active in zip(items, self.is_active, strict=True) if is_active]

    def merged(self, active: Sequence[Any], others: Sequence[Any]) -> list[Any]:
        """A value for each leaf of the arguments, from those of each kind."""
        sources = iter(others), iter(active)
        return [next(sources[is_active]) for is_active in self.is_active]

    def arguments_at(self, vector: Any, others: Sequence[Any]) -> Any:
        """`(args, kwargs)`, with copies of the arrays, which the function may write to."""
        values = self.merged(unpacked(vector, self.active_leaves), [x.copy() for x in others])
        return self.arguments.value(values)

    def call_plainly(self, vector: Any, others: Sequence[Any]) -> tuple[Bundle, list[Any]]:
        return self.call_on(*self.arguments_at(vector, others))

    def first_call(self, args: Any, kwargs: dict[str, Any]) -> tuple[Bundle, list[Any]]:
        return self.call_on(args, kwargs)

    def call_on(self, args: Any, kwargs: dict[str, Any]) -> tuple[Bundle, list[Any]]:
        values: list[Any] = []
        with suspended():
            bundle = Bundle(self.function(*args, **kwargs), values, with_ints=True)
        if status(values) > CONSTANT:
            raise refuse(
                UntrackedError(
                    f"{self.name} runs on plain values, but reached a tracked one by way of a "
                    "closure or a global. Pass that value to it as an argument"
                )
            )
        return bundle, values

    def record(self, anchor: Sequence[Value] = ()) -> list[Any]:
        """Put the call on the tape, and return a tracked value for each leaf of its result."""
        if is_speculating():  # the function must not be run on a staged body's made-up numbers
            raise UnstagedError(HAS_ROUTINE)
        values, self._values = self._values, []
        vector = strong_operand(
            packed(self.only_active(values), self.active_leaves, self.vector_dtype)
        )
        others = [
            strong_operand(x)
            for x, active in zip(values, self.is_active, strict=True)
            if not active
        ]
        self.count = len(others)
        # The first result gives the instruction its shape, and then serves as its value.
        self.example = [np.array(concrete(x))[()] for x in (vector, *others)]
        try:
            self.result, found = self.first_call(
                *self.arguments_at(self.example[0], self.example[1:])
            )
        except Exception:
            if (recording := current_recording()) is not None:
                recording.use_once()
            raise
        self.arguments.note_own_changes()
        self.shape, self.dtype = (size_of(self.result.leaves),), carrier_dtype(self.result.leaves)
        self.example_result = self._first = packed(found, self.result.leaves, self.dtype)
        return unpacked(wrap(foreign(vector, *others, *anchor, routine=self)), self.result.leaves)

    def run(self, vector: Any, *others: Any) -> Any:
        first, self._first = self._first, None
        if first is not None:
            return first
        bundle, found = self.call_plainly(vector, others[: self.count])
        if not self.fits(bundle):
            raise GuardFailedError(f"the result of {self.name}")
        return packed(found, bundle.leaves, self.dtype)

    def fits(self, bundle: Bundle) -> bool:
        """Whether a result differs from the recorded one only in its numbers."""
        return bundle.leaves == self.result.leaves and same_constants(
            bundle.constants, self.result.constants
        )

    def likeness(self) -> Hashable:
        """Equal for calls of which any one can stand for all, as in a loop."""
        forms = self.arguments.likeness(), self.result.likeness()
        return (type(self), id(self.function), self.count, *forms, *self.is_active)

    @abc.abstractmethod
    def push(self, tangent: Value, y: Value, vector: Value, *others: Value) -> Value:
        """The pushforward, in terms of primitives."""

    def __repr__(self) -> str:
        return self.name


def same_constants(new: Sequence[Any], old: Sequence[Any]) -> bool:
    return len(new) == len(old) and all(
        a is b or (type(a) is str and a == b) for a, b in zip(new, old, strict=True)
    )
