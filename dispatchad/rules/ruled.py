"""A call that is differentiated by the user's rules.

A rule written in NumPy is recorded, so it can be batched, transposed and differentiated. One that
cannot be recorded runs as a routine of its own. Either way it sees the values of the replay.
"""

import ctypes
import functools
import inspect
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from dispatchad.errors import InputError, NoRuleError, UntrackedError
from dispatchad.ir import Instruction, Primitive, Shape, Value, refuse
from dispatchad.ir.instruction import concrete
from dispatchad.ir.nesting import suspended
from dispatchad.primitives.arithmetic import cast
from dispatchad.primitives.foreign import foreign
from dispatchad.primitives.indexing import concatenate
from dispatchad.primitives.layout import raveled, reshape_to, swap_last
from dispatchad.primitives.linalg import matmul
from dispatchad.primitives.operation import Transpose
from dispatchad.rewriting import see
from dispatchad.rules.bundles import Bundle, packed, unpacked
from dispatchad.rules.calls import RoutineCall, same_constants
from dispatchad.rules.recorded import RecordedRule, record_rule, row_by_row, swept
from dispatchad.rules.state import noting_state
from dispatchad.rules.table import PULLBACK, PUSHFORWARD, Rules
from dispatchad.tracking import strong_operand, wrap
from dispatchad.tracking.exits import reaches_active

_OPPOSITE = {PULLBACK: PUSHFORWARD, PUSHFORWARD: PULLBACK}


class _Underivable:
    """A routine with no derivative. Without a function it passes its vector on."""

    def __init__(self, reason: str, shape: Shape, dtype: Any, function: Any = None) -> None:
        self._reason, self.shape, self.dtype = reason, shape, dtype
        self.run = function or (lambda vector: vector)

    def push(self, *values: Value) -> Value:
        raise refuse(
            NoRuleError(
                f"{self._reason}, so this derivative of higher order is unknown. Write the rule "
                "in NumPy, from the arguments and the result alone"
            )
        )


class _RuleMap(Primitive):
    """The linear map at one call. It is recorded only on the small tapes that pushforwards make."""

    def __init__(self, call: "RuledCall") -> None:
        super().__init__("rule", self, lambda *_: (call.shape, call.dtype))
        self._call, self.differentiable = call, True

    def rule(self, position: int) -> Transpose:
        return Transpose(lambda seed, _, *values: self._call.apply(PULLBACK, seed, values))

    def __call__(self, *operands: Any, **params: object) -> Value:
        return self._call.apply(PUSHFORWARD, operands[0], operands[1:])


class RuledCall(RoutineCall):
    def __init__(self, rules: Rules, args: Any, kwargs: dict[str, Any], makes: type | None) -> None:
        """`makes` is the class, if the function is its initialiser and has been given no `self`."""
        super().__init__(rules.function, args, kwargs)
        self._rules, self._makes = rules, makes
        if makes is not None:
            self.function = functools.partial(_initialised, makes, rules)

    def refuse_active_keywords(self, kwargs: dict[str, Any]) -> None:
        if reaches_active(kwargs):
            raise refuse(
                NoRuleError(
                    f"the rules of {self.name} do not cover its keyword-only arguments. Make the "
                    "tracked one an ordinary parameter, or pass `ad.value(v)` if no derivative is "
                    "wanted through it"
                )
            )

    def first_call(self, args: Any, kwargs: dict[str, Any]) -> tuple[Bundle, list[Any]]:
        with noting_state(self._rules, (args, kwargs)):
            return self.call_on(args, kwargs)

    def record_value(self) -> Any:
        """Put the call on the tape, and return what the caller sees."""
        values = self.record()
        value = self.result.value(values)
        if self._rules.residuals and (type(value) is not tuple or len(value) != 2):
            raise InputError(f"{self.name} has residuals=True, so it must return a pair (y, saved)")
        args = self.arguments_at(self.example[0], self.example[1:])[0]
        self._found = {kind: self._find(kind, args) for kind in (PULLBACK, PUSHFORWARD)}
        if any(self.is_active) and not any(self._found.values()):
            types = ", ".join(type(x).__name__ for x in args)
            raise refuse(
                NoRuleError(
                    f"{self.name} has no rule for the arguments ({types}). Give it one with "
                    "ad.pullback_of"
                )
            )
        plain = self.result.value(unpacked(self.example_result, self.result.leaves))
        self._y = Bundle(plain[0] if self._rules.residuals else plain, [], with_ints=True)
        return value[0] if self._rules.residuals else value

    def _find(self, kind: str, args: Sequence[Any]) -> Any:
        """The rule, and what it takes before and after the call's own arguments."""
        befores = [()] if self._makes is None else [(), (object.__new__(self._makes),)]
        for before in befores:
            for after in ((), _defaults(self._rules.function, len(args) + len(befores) - 1)):
                if (rule := self._rules.find(kind, (*before, *args, *after))) is not None:
                    return rule, before, after
        return None

    def fits(self, bundle: Bundle) -> bool:
        count = len(self._y.constants)  # what is saved may be any object
        return bundle.leaves == self.result.leaves and same_constants(
            bundle.constants[:count], self._y.constants
        )

    def likeness(self) -> Hashable:
        """A rule is recorded along one path, so it must take that path at each such call."""
        values = [self.example_result, *self.example]
        try:
            rules = [self._recording(kind, values) for kind in self._found if self._found[kind]]
        except Exception:  # it shows again if the rule is needed
            return self
        return (super().likeness(), id(self._rules), *[one and one.graph.digest() for one in rules])

    @property
    def _needs_own_call(self) -> bool:
        """Whether the function leaves its rule something that is not on the tape."""
        saved = self.result.constants[len(self._y.constants) :]
        return bool(self._rules.state) or any(x is not None for x in saved)

    def _call_rule(self, kind: str, seed: Any, y: Any, vector: Any, *others: Any) -> Any:
        """The rule as a function between vectors, on plain or tracked values."""
        call = self._call_pushforward if kind == PUSHFORWARD else self._call_pullback
        args, kwargs = self.arguments_at(vector, others)
        if not self._needs_own_call:
            return call(seed, self._result_at(y, vector), args, kwargs, others)
        # The rule gets the objects that this call has changed, but arrays that it has not.
        used, kwargs = self.arguments_at(vector, others)
        bundle, found = self.call_on(used, kwargs)
        args = [a if isinstance(a, np.ndarray) else b for a, b in zip(args, used, strict=True)]
        return call(seed, bundle.value(found), args, kwargs, others)

    def _call_pushforward(
        self, seed: Any, result: Any, args: Any, kwargs: dict[str, Any], others: Sequence[Any]
    ) -> Any:
        rule, before, after = self._found[PUSHFORWARD]
        idle = [np.zeros(x.shape, x.dtype)[()] for x in others]
        tangents = self.arguments.tangent(self.merged(unpacked(seed, self.active_leaves), idle))
        dargs = (*[None] * len(before), *(tangents[0] or [None] * len(args)), *map(_zero, after))
        returned = see(rule)(dargs, result, *before, *args, *after, **kwargs)
        found = self._y.leaves_of(returned, f"what the pushforward of {self.name} returned")
        for_residuals = [None] * (len(self.result.leaves) - len(found))
        return packed(found + for_residuals, self.result.leaves, self.dtype)

    def _call_pullback(
        self, seed: Any, result: Any, args: Any, kwargs: dict[str, Any], others: Sequence[Any]
    ) -> Any:
        rule, before, after = self._found[PULLBACK]
        given, what = (*before, *args, *after), f"what the pullback of {self.name} returned"
        dy = self._y.tangent(unpacked(seed, self._y.leaves))
        returned = see(rule)(dy, result, *given, **kwargs)
        # A rule with defaults of its own still answers for the arguments that the call left out.
        omitted = _defaults(self._rules.function, len(args) + (self._makes is not None))
        if type(returned) is tuple and len(returned) == len(before) + len(args) + len(omitted):
            given = (*given, *omitted[len(after) :])
        cotangents = _one_each(returned, given, what)[len(before) :][: len(args)]
        found = self.arguments.leaves_of((cotangents, None), what, self.is_active)
        return packed(self.only_active(found), self.active_leaves, self.vector_dtype)

    def _result_at(self, y: Any, vector: Any) -> Any:
        values = unpacked(y, self.result.leaves)
        if self._rules.residuals and type(y) is not np.ndarray:
            # The rules say nothing of how the saved values change.
            reason = f"the rule of {self.name} uses saved residuals"
            size = (y.shape[0] + vector.shape[0],)
            both = strong_operand(np.concatenate([y, vector]))
            saved = wrap(foreign(both, routine=_Underivable(reason, size, both.dtype)))
            residuals = slice(len(self._y.leaves), None)
            values[residuals] = unpacked(saved, self.result.leaves)[residuals]
        return self.result.value(values)

    def push(self, tangent: Value, y: Value, vector: Value, *others: Value) -> Value:
        assert type(tangent) is Instruction
        return tangent.tape.record(_RuleMap(self), (tangent, y, vector, *others), {})

    def apply(self, kind: str, seed: Value, values: Sequence[Value]) -> Value:
        """Push or pull a seed, which may be a batch. `values` are `(y, vector, *others)`."""
        own = kind if self._found[kind] else _OPPOSITE[kind]  # the rule that the user has written
        batch = seed.shape[:-1]
        if own == kind and not batch and not any(type(x) is Instruction for x in (seed, *values)):
            return self._plainly(kind, seed, *values)
        recorded = self._recording(own, values)
        if recorded is not None and recorded.is_linear and (batch or own != kind):
            return swept(recorded, own == kind, seed, values)
        if own == kind:
            return self._each(own, recorded, seed, values)
        (size,), dtype = self._type_of(kind)
        matrix = self._each(own, recorded, np.eye(size, dtype=dtype), values)
        product = matmul(reshape_to(seed, (*batch, 1, seed.shape[-1])), swap_last(matrix))
        return cast(reshape_to(product, (*batch, size)), dtype)

    def _type_of(self, kind: str) -> tuple[Shape, Any]:
        """That of the vector which a rule gives."""
        if kind == PUSHFORWARD:
            return self.shape, self.dtype
        return self.example[0].shape, self.vector_dtype

    def _plainly(self, kind: str, *values: Value) -> Value:
        with suspended():
            found: Value = self._call_rule(kind, *values)
        return found

    def _each(self, kind: str, recorded: RecordedRule | None, seed: Value, values: Any) -> Value:
        """The rule as it is written, on each seed of a batch."""
        shape, dtype = self._type_of(kind)
        if recorded is not None:
            return row_by_row(recorded.__call__, seed, values, (shape, dtype))

        def run(_: Any, seed: Any, *values: Any) -> Any:
            return row_by_row(functools.partial(self._plainly, kind), seed, values, (shape, dtype))

        reason = f"the {kind} of {self.name} is not written in NumPy"
        routine = _Underivable(reason, seed.shape[:-1] + shape, dtype, run)
        # The first operand is there to be differentiated, and so to refuse that.
        varying = [raveled(seed), raveled(values[1])]
        everything = concatenate([cast(x, np.dtype(complex)) for x in varying], -1)
        return foreign(everything, seed, *values, routine=routine)

    def _recording(self, kind: str, values: Sequence[Value]) -> RecordedRule | None:
        """The rule recorded at `values`, or where those have no numbers, at the call's own."""
        if self._needs_own_call:
            return None
        examples = list(map(concrete, values))
        if any(x is None for x in examples):
            examples = [self.example_result, *self.example]
        (size,), dtype = self._type_of(_OPPOSITE[kind])
        seed = np.linspace(1, 2, size, dtype=dtype)
        try:
            return record_rule(functools.partial(self._call_rule, kind), [seed, *examples])
        except (UntrackedError, NoRuleError, TypeError, AttributeError, ctypes.ArgumentError):
            return None  # if the fault is the rule's own, it shows again on plain values


def _one_each(returned: Any, args: Sequence[Any], what: str) -> tuple[Any, ...]:
    """A cotangent for each argument. That of a single argument need not be in a tuple."""
    is_bare = type(returned) is not tuple or (
        len(args) == 1 and type(args[0]) is tuple and len(returned) != 1
    )
    if len(args) > 1 and type(returned) is list:
        returned, is_bare = tuple(returned), False
    cotangents = (returned,) if is_bare else returned
    if len(cotangents) != len(args):
        raise InputError(
            f"{what} holds {len(cotangents)} cotangents for {len(args)} arguments; give one, or "
            "None, for each"
        )
    return tuple(cotangents)


def _zero(default: Any) -> Any:
    return 0.0 if isinstance(default, float) else None


def _defaults(function: Callable[..., Any], given: int) -> tuple[Any, ...]:
    """The values of the positional parameters that a call has left out."""
    if not inspect.isfunction(function):
        return ()
    missing = function.__code__.co_argcount - given
    return (function.__defaults__ or ())[-missing:] if missing > 0 else ()


def _initialised(kind: type, rules: Rules, /, *args: Any, **kwargs: Any) -> Any:
    instance: Any = object.__new__(kind)
    saved = rules.function(instance, *args, **kwargs)
    return (instance, saved) if rules.residuals else instance
