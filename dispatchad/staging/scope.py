"""The tape of one body or arm, with a journal of what its code has stored."""

import collections
import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from dispatchad.ir import (
    Array,
    Compound,
    DType,
    GuardFailedError,
    Instruction,
    Operand,
    Params,
    Primitive,
    Recording,
    Shape,
    Value,
    dtype_of,
    require,
    shape_of,
)
from dispatchad.ir.instruction import concrete, without_hints
from dispatchad.ir.loop import Loop
from dispatchad.ir.nesting import as_current
from dispatchad.primitives.windows import WINDOWS
from dispatchad.staging.failures import HAS_ROUTINE, AbandonedError, UnstagedError
from dispatchad.staging.places import Place
from dispatchad.tracking.conditions import Varying
from dispatchad.tracking.storage import Storage, tick
from dispatchad.tracking.suspects import could_be_suspect

if TYPE_CHECKING:
    from dispatchad.staging.attempt import Attempt

_LONGEST = 20_000  # instructions
_DECIDES = "it calls a function that takes another path for other values"
_REDIRECTED = ("record", "record_pair", "append_compound")


def _tame(value: Array) -> Array:
    """An example with no inf or NaN, which would lead the overloads down their rare paths."""
    if value.dtype.kind not in "fc" or (finite := np.isfinite(value)).all():
        return value
    return np.where(finite, value, 1).astype(value.dtype)[()]


def has_computed_index(primitive: Primitive, params: Params) -> bool:
    return "span" in params or primitive in WINDOWS


def _example(primitive: Primitive, operands: Sequence[Operand], params: Params) -> Array:
    values = [x.value if type(x) is Instruction else x for x in operands]
    try:
        return _tame(primitive.evaluate(*values, **params))
    except GuardFailedError:
        pass
    except np.linalg.LinAlgError:
        if len(set(shape_of(operands[0])[-2:])) != 1:
            raise
    except (IndexError, ValueError):
        is_integer_power = primitive.name == "power" and dtype_of(operands[0]).kind == "i"
        if not (has_computed_index(primitive, params) or is_integer_power):
            raise
    return np.ones(*primitive.infer(*operands, **params))[()]


class Scope(Recording):
    """Its instructions hold example numbers, which serve the overloads and decide nothing.

    While it is entered it takes every operation, also those on outer values alone, since its code
    may never run.
    """

    def __init__(self, attempt: "Attempt", is_loop: bool = False) -> None:
        super().__init__(kept=True)
        self.attempt, self.staging, self.speculates = attempt, attempt, True
        self.is_loop = is_loop
        self.constants = attempt.constants
        self.journal: dict[Place, Any] = {}  # what each place held before its first store here
        # By id: each array or container that stands for one of several, and which those are.
        self.may_be: dict[int, tuple[object, dict[int, object]]] = {}
        self.frozen: dict[int, object] = {}  # those into which a store could not be followed
        self.appends: collections.Counter[int] = collections.Counter()  # at most, by the list's id
        self.appended: list[dict[int, object]] = []  # for each mutable item, what it may be
        self.stand_ins: dict[int, object] = {}  # for the arrays and containers that a loop carries
        self.begin()

    def begin(self) -> None:
        """Only what is made from now on is its own, and so needs no journal."""
        self._born = tick()
        self.births: dict[int, object] = {}

    def owns(self, holder: object) -> bool:
        return (
            holder.born > self._born if isinstance(holder, Storage) else id(holder) in self.births
        )

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        outer = self.chain()[1:]
        before = [dict(vars(one)) for one in (self, *outer)]
        try:
            self.attempt.scopes.append(self)
            for name in _REDIRECTED:
                vars(self).pop(name, None)
                for one in outer:
                    setattr(one, name, getattr(self, name))
            yield from as_current(self)
        finally:
            if self.attempt.scopes[-1:] == [self]:
                self.attempt.scopes.pop()
            for one, state in zip((self, *outer), before, strict=True):
                for name in _REDIRECTED:
                    vars(one).pop(name, None)
                    vars(one).update({name: state[name]} if name in state else {})
        if self.refusal is not None or not self.reusable:
            raise UnstagedError("it does something that no guard can cover")

    def undo(self) -> dict[Place, Any]:
        """Put back what its code has changed, and return what it had left in each place."""
        changes = {place: place.get() for place in self.journal}
        while self.journal:
            place, old = self.journal.popitem()
            place.put(old)
        return changes

    def discard(self) -> None:
        self.undo()
        self.release()

    def release(self) -> None:
        super().release()
        self.births, self.may_be, self.frozen, self.stand_ins, self.appended = {}, {}, {}, {}, []

    def stand_in(self, example: Value, is_active: bool = True) -> Instruction:
        # A view of a plain buffer would count as another name for it.
        is_buffer = type(example) is np.ndarray and example.flags.writeable
        numbers = _tame(np.array(concrete(example), copy=is_buffer or None)[()])
        is_active = is_active and numbers.dtype.kind in "fc"
        entry = self.add_input(numbers.shape, numbers.dtype, is_active, numbers)
        self.states.of(Varying).add(entry)
        return entry

    def record(self, primitive: Primitive, operands: tuple[Operand, ...], params: Params) -> Value:
        if "routine" in params or "problem" in params:
            raise UnstagedError(HAS_ROUTINE)
        if primitive is require and params["line"] and self.attempt.is_in_library:
            self.attempt.guarded_arms.setdefault(self.attempt.line, _DECIDES)
        # Each read of plain data brings a copy of its own.
        params, operands = without_hints(params), tuple(map(self.constants.deduplicated, operands))
        try:
            value = _example(primitive, operands, params)
        except Exception:
            self.use_once()
            raise
        return self._add(primitive, operands, params, value.shape, value.dtype, value)

    def record_pair(self, primitive: Primitive, a: Operand, b: Operand) -> Value:
        return self.record(primitive, (a, b), {})

    def _add(
        self,
        primitive: Primitive,
        operands: tuple[Operand, ...],
        params: Params,
        shape: Shape,
        dtype: DType,
        value: Array,
    ) -> Instruction:
        if len(self.instructions) >= _LONGEST:
            raise AbandonedError("its body is too long")
        given = [x for x in operands if type(x) is Instruction]
        is_active = primitive.differentiable and dtype.kind in "fc" and any(x.active for x in given)
        entry = Instruction(self, primitive, operands, params, value, shape, dtype, is_active)
        self.instructions.append(entry)
        if any(x.active for x in given) and could_be_suspect(primitive):
            self.attempt.lines[entry] = self.attempt.line
        if any(x in x.tape.states.get(Varying, ()) for x in given):
            self.states.of(Varying).add(entry)
        return entry

    def append_compound(self, primitive: Compound, operands: Sequence[Value]) -> list[Instruction]:
        results = super().append_compound(primitive, operands)
        self.states.of(Varying).update(results)
        return results

    def results_of(self, primitive: Compound, operands: Sequence[Array]) -> Sequence[Array]:
        size = primitive.size if isinstance(primitive, Loop) else 0
        stacks = [
            np.broadcast_to(kind.type(1), shape) for shape, kind in primitive.types()[1][size:]
        ]
        return [*[_tame(np.asarray(x)[()]) for x in operands[:size]], *stacks]

    def use_once(self) -> None:
        self.reusable = False
