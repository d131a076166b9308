"""The forward sweep."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dispatchad.ir import Compound, Instruction, Operand, Shape, Tape, Value, result
from dispatchad.ir.walks import Environment, backward_slice, last_uses
from dispatchad.primitives import arithmetic
from dispatchad.primitives.arithmetic import cast, with_slope_of
from dispatchad.primitives.indexing import write
from dispatchad.primitives.layout import broadcast_to, reshape_to
from dispatchad.primitives.operation import Partial, Pushforward
from dispatchad.transforms.autodiff.sweep import ByResult, Sweep, or_zeros


@functools.singledispatch
def push_compound(
    primitive: Compound, entry: Instruction, given: Sequence[Value | None], sweep: Sweep
) -> ByResult:
    """The tangents of a compound's results, given those of its operands, or None for each."""
    raise NotImplementedError(f"{primitive} has no forward rule")


class _Forward(Sweep):
    def run(
        self, entries: Sequence[Instruction], outputs: Sequence[Value], tangents: Environment
    ) -> None:
        last_use = last_uses(entries, outputs)
        for time, entry in enumerate(entries):
            given = [tangents.get(x) if type(x) is Instruction else None for x in entry.operands]
            moves = any(tangent is not None for tangent in given)
            if moves and (pushed := self.step(entry, given)) is not None:
                tangents[entry] = pushed
            for x in entry.operands:
                if type(x) is Instruction and last_use[x] == time:
                    tangents.pop(x, None)

    def step(self, entry: Instruction, given: list[Any]) -> Any:
        """The tangent of `entry`, or None if it is zero. That of a compound is `ByResult`."""
        inspector = entry.tape.inspector
        if inspector is None:
            pushed = self._push(entry, given)
            return None if isinstance(pushed, np.generic) and pushed == 0 else pushed
        self.scale = inspector.scale
        with inspector.sweeping(entry):
            pushed = self._push(entry, given)
            inspector.check_derivative(pushed, entry)
        return pushed

    def _push(self, entry: Instruction, given: list[Any]) -> Any:
        if entry.primitive.linear:
            return self._push_linear(entry, given)
        if entry.primitive is result:
            return given[0].get(entry.params["index"])
        if isinstance(entry.primitive, Compound):
            return push_compound(entry.primitive, entry, given, self)
        return self._push_each(entry, given)

    def _push_linear(self, entry: Instruction, given: list[Value | None]) -> Value:
        primitive = entry.primitive
        operands = [
            x if primitive.rule(position) is None else or_zeros(given[position], self.batch, x)
            for position, x in enumerate(self.values(entry)[1])
        ]
        if not primitive.writes:
            return primitive(*operands, **entry.params)
        # A tangent is as free to be overwritten as the value that it belongs to.
        params = dict(entry.params)
        owned = params.pop("in_place", False) and given[0] is not None
        return write(primitive, *operands, owned=owned, **params)

    def _push_each(self, entry: Instruction, given: list[Value | None]) -> Value | None:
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
    tangents = dict(seeds)
    _Forward(batch, numeric, scale).run(needed(tape.instructions, outputs), outputs, tangents)
    return [
        or_zeros(tangents.get(y) if type(y) is Instruction else None, batch, y) for y in outputs
    ]


def needed(instructions: Sequence[Instruction], outputs: Sequence[Value]) -> list[Instruction]:
    """The instructions through which a derivative reaches the outputs."""
    active = [entry for entry in instructions if entry.active]
    return backward_slice(active, outputs, (), _sloping).instructions


def _sloping(entry: Instruction) -> Sequence[Operand]:
    return entry.operands[1:] if entry.primitive is with_slope_of else entry.operands
