"""The forward and reverse sweeps over a tape.

A sweep computes on the numbers that a recording holds, or else records: it appends the derivative
to the tape. Tangents and cotangents carry the axes `batch` in front, one entry for each seed.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dispatchad.primitives import arithmetic
from dispatchad.primitives.arithmetic import cast
from dispatchad.primitives.indexing import Patch, write
from dispatchad.primitives.layout import broadcast_to, reshape_to, sum_to, zeros
from dispatchad.primitives.operation import Partial, Pushforward, Transpose
from dispatchad.tape import Instruction, Shape, Tape, Value, shape_of
from dispatchad.tracking.calls import is_unshared
from dispatchad.transforms.loops import rules
from dispatchad.transforms.loops.instruction import is_loop, result
from dispatchad.transforms.simplify import SimplifyingTape
from dispatchad.transforms.stencils import is_shift, sum_of_shifts

_LARGE = 8192  # elements, from which an array costs more than looking for a way round it


class _Sweep:
    def __init__(self, batch: Shape, numeric: bool, scale: Callable[..., Value]) -> None:
        self.batch = batch
        self.numeric = numeric
        self.scale = scale

    def for_body(self, sweep: Callable[..., list[Value]]) -> rules.Sweep:
        return functools.partial(sweep, batch=self.batch, numeric=False, scale=self.scale)

    def values(self, entry: Instruction) -> tuple[Value, Sequence[Value]]:
        """The result and operands of `entry`, as its rules take them."""
        if not self.numeric:
            return entry, entry.operands
        values = []
        for x in entry.operands:
            values.append(x.value if type(x) is Instruction else x)
        return entry.value, values

    def slope_arguments(self, entry: Instruction) -> list[Value]:
        """The result, then the operands in its precision."""
        numeric, dtype = self.numeric, entry.dtype
        arguments = [entry.value if numeric else entry]
        for x in entry.operands:
            if numeric and type(x) is Instruction:
                x = x.value
            is_fit = type(x) is float or type(x) is int or getattr(x, "dtype", dtype) is dtype
            arguments.append(x if is_fit else _widened(x, dtype))
        return arguments

    def times_slope(self, seed: Value, slope: Any, entry: Instruction) -> Value:
        if callable(slope):
            box = [slope(*self.slope_arguments(entry), **entry.params)]
            if type(seed) is np.ndarray and seed.size >= _LARGE and self.scale is operator.mul:
                return _large_product(seed, box)
            return self.scale(seed, box[0])
        return seed if slope == 1 else -seed if slope == -1 else seed * slope

    def through_pushforward(
        self, rule: Pushforward, entry: Instruction, position: int
    ) -> tuple[Tape, Value]:
        """The rule as a small tape that is linear in its input, and so can be swept itself."""
        y, operands = self.values(entry)
        linear = Tape(level=entry.tape.level + (2 << 30))
        tangent = linear.add_input(operands[position].shape, operands[position].dtype, True)
        return linear, rule.push(tangent, y, *operands, **entry.params)


def _large_product(seed: Any, box: list[Any]) -> Any:
    """`seed` times the slope in `box`, without a new array where none is needed."""
    if not shape_of(box[0]) and not any(seed.strides):
        return broadcast_to(seed.flat[0] * box[0], seed.shape)
    is_spare = type(box[0]) is np.ndarray and box[0].flags.owndata and is_unshared(box)
    if is_spare and (box[0].shape, box[0].dtype) == (seed.shape, seed.dtype):
        return np.multiply(seed, box[0], box[0])
    return seed * box[0]


def _widened(x: Value, dtype: np.dtype[Any]) -> Value:
    """An operand in the result's precision, so that a slope is neither rounded nor an integer."""
    own = getattr(x, "dtype", None)
    return x if own is None or (own.kind == "c" and dtype.kind != "c") else cast(x, dtype)


def _on_tape(x: Value, entry: Instruction) -> bool:
    return type(x) is Instruction and x.tape is entry.tape and x.active


class _Reverse(_Sweep):
    def __init__(self, batch: Shape, numeric: bool, scale: Callable[..., Value]) -> None:
        super().__init__(batch, numeric, scale)
        self.totals: dict[Instruction, Value] = {}
        # Those whose total nothing else refers to, so that it can be updated in place.
        self.owned: set[Instruction] = set()
        # For a tape to be compiled: the cotangents of shifted slices, to be summed in one go.
        self.shifts: dict[Instruction, list[tuple[Value, range]]] = {}

    def take_total(self, x: Instruction) -> Value:
        if x in self.shifts:
            terms = self.shifts.pop(x)
            if x in self.totals:
                terms.append((self.totals[x], range(x.shape[0])))
            self.totals[x] = sum_of_shifts(terms, self.batch + x.shape)
            self.owned.discard(x)
        return self.totals.pop(x, None)

    def run(self, instructions: Sequence[Instruction]) -> None:
        totals, shifts = self.totals, self.shifts
        for entry in reversed(instructions):
            cotangent = self.take_total(entry) if shifts else totals.pop(entry, None)
            if cotangent is None:
                continue
            if entry.primitive.slopes:
                self._pull_elementwise(entry, cotangent)
            elif entry.primitive.writes:
                self._pull_write(entry, cotangent)
            elif entry.primitive is result:  # a loop's cotangent is a table of its results'
                totals.setdefault(entry.operands[0], {})[entry] = cotangent
            elif is_loop(entry):
                for x, pulled in rules.pulled(entry, cotangent, self.batch, self.for_body(reverse)):
                    self.add(x, pulled)
            else:
                self._pull(entry, cotangent)

    def run_inspected(self, instructions: Sequence[Instruction], inspector: Any) -> None:
        self.scale = inspector.scale
        for entry in reversed(instructions):
            with inspector.sweeping(entry):
                self.run([entry])
                inspector.check_derivatives(
                    [self.totals.get(x) for x in entry.operands if type(x) is Instruction]
                )

    def _pull_elementwise(self, entry: Instruction, cotangent: Value) -> None:
        """Most instructions come here, so the common case of `add` is spelled out."""
        totals, tape = self.totals, entry.tape
        for x, slope in zip(entry.operands, entry.primitive.slopes, strict=False):
            if type(x) is not Instruction or not x.active or x.tape is not tape or slope is None:
                continue
            term = cotangent if slope == 1 else self.times_slope(cotangent, slope, entry)
            if term.dtype is not x.dtype or term.shape != x.shape or self.batch or x in self.owned:
                self.add(x, term)
            else:
                totals[x] = totals[x] + term if x in totals else term

    def _pull(self, entry: Instruction, cotangent: Value) -> None:
        operands = self.values(entry)[1]
        for position, x in enumerate(entry.operands):
            if type(x) is not Instruction or not x.active or x.tape is not entry.tape:
                continue
            rule = entry.primitive.rule(position)
            if type(rule) is Transpose:
                self.add(x, rule.pull(cotangent, *operands, **entry.params))
            elif type(rule) is Partial:
                self.add(x, self.times_slope(cotangent, rule.slope, entry))
            elif rule is not None:
                self.add(x, self._pull_pushforward(rule, entry, position, cotangent))

    def _pull_pushforward(
        self, rule: Pushforward, entry: Instruction, position: int, cotangent: Value
    ) -> Value:
        linear, pushed = self.through_pushforward(rule, entry, position)
        seed = {pushed: sum_to(cast(cotangent, pushed.dtype), entry.shape, pushed.shape)}
        (pulled,) = reverse(linear, seed, linear.inputs, self.batch, False, self.scale)
        linear.release()
        return pulled

    def _pull_write(self, entry: Instruction, cotangent: Value) -> None:
        base, new = entry.operands[:2]
        operands = self.values(entry)[1]
        params = {**entry.params, "in_place": entry in self.owned}
        if _on_tape(new, entry):
            self.add(new, entry.primitive.rule(1).pull(cotangent, *operands, **params))
        if _on_tape(base, entry):
            pulled = entry.primitive.rule(0).pull(cotangent, *operands, **params)
            is_new = pulled is not cotangent or params["in_place"]
            self.add(base, pulled)
            if is_new and self.totals[base] is pulled:
                self.owned.add(base)

    def add(self, x: Instruction, cotangent: Value) -> None:
        if type(cotangent) is Patch:
            self._add_patch(x, *cotangent)
            return
        total = self.totals.get(x)
        if cotangent.shape != self.batch + x.shape:
            cotangent = sum_to(cotangent, cotangent.shape[len(self.batch) :], x.shape)
        if cotangent.dtype is not x.dtype:
            cotangent = cast(cotangent, x.dtype)
        self.totals[x] = cotangent if total is None else total + cotangent
        self.owned.discard(x)

    def _add_patch(self, x: Instruction, primitive: Any, operands: Any, params: Any) -> None:
        is_owned = x in self.owned
        if is_owned and self.numeric:
            primitive.evaluate(self.totals[x], *operands, in_place=True, **params)
        elif type(x.tape) is SimplifyingTape and "at" in params and is_shift(x.shape, params["at"]):
            self.shifts.setdefault(x, []).append((operands[0], params["at"].axes[0]))
        else:
            total = self.totals[x] if x in self.totals else zeros(self.batch + x.shape, x.dtype)
            self.totals[x] = write(primitive, total, *operands, owned=is_owned, **params)
            if x.shape:
                self.owned.add(x)


def reverse(
    tape: Tape,
    seeds: dict[Instruction, Value],
    inputs: Sequence[Instruction],
    batch: Shape,
    numeric: bool,
    scale: Callable[..., Value] = arithmetic.scale,
) -> list[Value]:
    """The cotangent of each input, given those of some outputs."""
    sweep = _Reverse(batch, numeric, scale)
    sweep.totals.update(seeds)
    if tape.inspector is None:
        sweep.run(list(tape.instructions))
    else:
        sweep.run_inspected(list(tape.instructions), tape.inspector)
    return [_or_zeros(sweep.take_total(x), batch, x) for x in inputs]


def _or_zeros(found: Value, batch: Shape, like: Value) -> Value:
    return zeros(batch + like.shape, like.dtype) if found is None else found


class _Forward(_Sweep):
    def run(self, entries: Sequence[Instruction], tangents: dict[Instruction, Value]) -> None:
        last_use = {x: entry for entry in entries for x in entry.operands if type(x) is Instruction}
        for entry in entries:
            given = [tangents.get(x) if type(x) is Instruction else None for x in entry.operands]
            moves = any(tangent is not None for tangent in given)
            if moves and (pushed := self.step(entry, given)) is not None:
                tangents[entry] = pushed
            for x in entry.operands:
                if type(x) is Instruction and last_use[x] is entry and x not in self.outputs:
                    tangents.pop(x, None)

    outputs: frozenset[Instruction]

    def step(self, entry: Instruction, given: list[Value]) -> Value:
        """The tangent of `entry`, or None if it is zero."""
        inspector = entry.tape.inspector
        if inspector is None:
            pushed = self._push(entry, given)
            return None if isinstance(pushed, np.generic) and pushed == 0 else pushed
        self.scale = inspector.scale
        with inspector.sweeping(entry):
            pushed = self._push(entry, given)
            inspector.check_derivatives([pushed])
        return pushed

    def _push(self, entry: Instruction, given: list[Value]) -> Value:
        if entry.primitive.linear:
            return self._push_linear(entry, given)
        if entry.primitive is result:  # a loop's tangent is a table of its results'
            return given[0].get(entry)
        if is_loop(entry):
            return rules.pushed(entry, given, self.batch, self.for_body(forward))
        return self._push_each(entry, given)

    def _push_linear(self, entry: Instruction, given: list[Value]) -> Value:
        primitive = entry.primitive
        operands = [
            x if primitive.rule(position) is None else _or_zeros(given[position], self.batch, x)
            for position, x in enumerate(self.values(entry)[1])
        ]
        if not primitive.writes:
            return primitive(*operands, **entry.params)
        # A tangent is as free to be overwritten as the value that it belongs to.
        params = dict(entry.params)
        owned = params.pop("in_place", False) and given[0] is not None
        return write(primitive, *operands, owned=owned, **params)

    def _push_each(self, entry: Instruction, given: list[Value]) -> Value:
        total = None
        for position, tangent in enumerate(given):
            rule = entry.primitive.rule(position)
            if tangent is None or rule is None:
                continue
            if type(rule) is Pushforward:
                term = self._push_by_rule(rule, entry, position, tangent)
            elif type(rule) is Partial:
                term = self.times_slope(self._aligned(tangent, entry), rule.slope, entry)
            else:
                others = list(self.values(entry)[1])
                others[position] = self._aligned(tangent, entry)
                term = entry.primitive(*others, **entry.params)
            total = term if total is None else total + term
        if total is None:
            return None
        return broadcast_to(cast(total, entry.dtype), self.batch + entry.shape)

    def _aligned(self, tangent: Value, entry: Instruction) -> Value:
        """Keep the batch in front of every axis that broadcasting adds."""
        own = tangent.shape[len(self.batch) :]
        if not (self.batch and entry.primitive.broadcasts) or len(own) == len(entry.shape):
            return tangent
        return reshape_to(tangent, self.batch + (1,) * (len(entry.shape) - len(own)) + own)

    def _push_by_rule(
        self, rule: Pushforward, entry: Instruction, position: int, tangent: Value
    ) -> Value:
        linear, pushed = self.through_pushforward(rule, entry, position)
        seed = {linear.inputs[0]: tangent}
        (term,) = forward(linear, seed, [pushed], self.batch, False, self.scale)
        linear.release()
        return self._aligned(term, entry)


def forward(
    tape: Tape,
    seeds: dict[Instruction, Value],
    outputs: Sequence[Value],
    batch: Shape,
    numeric: bool,
    scale: Callable[..., Value] = arithmetic.scale,
) -> list[Value]:
    """The tangent of each output, given those of some inputs."""
    sweep, tangents = _Forward(batch, numeric, scale), dict(seeds)
    sweep.outputs = frozenset(y for y in outputs if type(y) is Instruction)
    sweep.run(needed(tape.instructions, sweep.outputs), tangents)
    return [
        _or_zeros(tangents.get(y) if type(y) is Instruction else None, batch, y) for y in outputs
    ]


def needed(
    instructions: Sequence[Instruction], outputs: frozenset[Instruction]
) -> list[Instruction]:
    """The instructions through which a derivative reaches the outputs."""
    wanted, found = set(outputs), []
    for entry in reversed(instructions):
        if entry.active and entry in wanted:
            found.append(entry)
            wanted.update([x for x in entry.operands if type(x) is Instruction])
    return found[::-1]
