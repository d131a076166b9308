"""The forward sweep."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dispatchad.ir import Compound, Instruction, Operand, Shape, Tape, Value, result
from dispatchad.ir.instruction import without_hints
from dispatchad.ir.walks import Environment, backward_slice, last_uses
from dispatchad.primitives import arithmetic
from dispatchad.primitives.arithmetic import cast, with_slope_of
from dispatchad.primitives.indexing import scatter_add, split_shape, take, terms_scattered, write
from dispatchad.primitives.layout import accurate_sum, broadcast_to, reduce_sum, reshape_to
from dispatchad.primitives.linalg import accurate_matmul, matmul
from dispatchad.primitives.operation import Partial, Pushforward
from dispatchad.primitives.precision import dtype_for_sum, is_narrow
from dispatchad.primitives.reductions import accurate_cumsum, cumsum
from dispatchad.transforms.autodiff.merging import Replacements
from dispatchad.transforms.autodiff.quotients import QUOTIENTS, Link, links_of, reach_of, steps_over
from dispatchad.transforms.autodiff.sweep import ByResult, Sweep, or_zeros

_MANY = 256  # indices


@functools.singledispatch
def push_compound(
    primitive: Compound, entry: Instruction, given: Sequence[Value | None], sweep: Sweep
) -> ByResult:
    """The tangents of a compound's results, given those of its operands, or None for each."""
    raise NotImplementedError(f"{primitive} has no forward rule")


class _Forward(Sweep):
    writes_in_place = True  # which is safe only in the tape's own order

    def run(
        self, entries: Sequence[Instruction], outputs: Sequence[Value], tangents: Environment
    ) -> None:
        last_use, self.tangents = last_uses(entries, outputs), tangents
        # For each quotient that is stepped over: the values, further back, that it may read.
        self.reaches: dict[Instruction, set[Instruction]] = {}
        for time, entry in enumerate(entries):
            if entry.primitive in QUOTIENTS and steps_over(entry):
                reach = self.reaches[entry] = set(reach_of(entry))
                last_use |= {x: max(last_use.get(x, time), time) for x in reach}
        for time, entry in enumerate(entries):
            given = [tangents.get(x) if type(x) is Instruction else None for x in entry.operands]
            moves = any(tangent is not None for tangent in given) or entry in self.reaches
            if moves and (pushed := self.step(entry, given)) is not None:
                tangents[entry] = pushed
            for x in self.reaches.get(entry, entry.operands):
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
        if entry in self.reaches:
            total = self._push_links(links_of(entry, self.numeric), entry)
        else:
            total = self._push_each(entry, given)
        if total is None:
            return None
        return broadcast_to(cast(total, entry.dtype), self.batch + entry.shape)

    def _push_links(self, links: list[Link], onto: Instruction) -> Value | None:
        total = None
        for slope, node, further, moves in links:
            if further is None:
                tangent = self.tangents.get(node)
            else:
                tangent = self._push_links(further, node.source if moves else node)
            if tangent is None:
                continue
            if moves:
                whole = broadcast_to(tangent, self.batch + node.source.shape)
                tangent = node.primitive(whole, **node.params)
            term = self.times(self._padded(tangent, onto.ndim), slope)
            total = term if total is None else total + term
        return total

    def _push_linear(self, entry: Instruction, given: list[Value | None]) -> Value:
        primitive = entry.primitive
        operands = [
            x if primitive.rule(position) is None else or_zeros(given[position], self.batch, x)
            for position, x in enumerate(self.values(entry)[1])
        ]
        if is_narrow(entry.dtype) and (total := _long_sum(entry, operands)) is not None:
            return total
        if (
            primitive is take
            and not self.numeric
            and (same := _any_of(*operands, **entry.params)) is not None
        ):
            return broadcast_to(same, self.batch + entry.shape)
        if not primitive.writes:
            return primitive(*operands, **entry.params)
        # A tangent is as free to be overwritten as the value that it belongs to.
        params = dict(entry.params)
        owned = params.pop("in_place", False) and given[0] is not None and self.writes_in_place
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
                term = self.times_slope(
                    _unrepeated(self._aligned(tangent, entry)), rule.slope, entry
                )
            else:
                others = list(self.values(entry)[1])
                others[position] = self._aligned(tangent, entry)
                product = accurate_matmul if entry.primitive is matmul else entry.primitive
                term = product(*others, **entry.params)
            total = term if total is None else total + term
        return total

    def _aligned(self, tangent: Value, entry: Instruction) -> Value:
        is_batched = self.batch and entry.primitive.broadcasts
        return self._padded(tangent, entry.ndim) if is_batched else tangent

    def _padded(self, tangent: Value, ndim: int) -> Value:
        """Keep the batch in front of every axis that broadcasting adds."""
        own = tangent.shape[len(self.batch) :]
        if not self.batch or len(own) == ndim:
            return tangent
        return reshape_to(tangent, self.batch + (1,) * (ndim - len(own)) + own)

    def _push_by_rule(
        self, rule: Pushforward, entry: Instruction, position: int, tangent: Value
    ) -> Value:
        linear, pushed = self.through_pushforward(rule, entry, position)
        seed = {linear.inputs[0]: tangent}
        (term,) = forward(linear, seed, [pushed], self.batch, False, self.scale)
        linear.release()
        return self._aligned(term, entry)


def _unrepeated(x: Value) -> Value:
    """Arithmetic on a broadcast constant would fill a whole array."""
    if type(x) is not np.ndarray or all(x.strides):
        return x
    return x[tuple([slice(None) if stride else slice(1) for stride in x.strides])]


def _any_of(table: Value, indices: Value, *, span: int, after: int) -> Value | None:
    """What any index takes from a constant, if that is the same, as a colour's seed often is."""
    if type(table) is not np.ndarray or np.size(table) == 0 or math.prod(indices.shape) < _MANY:
        return None
    before, _, rest = split_shape(table.shape, span, after)
    first = take(table, np.zeros((1,) * span, np.intp), span=span, after=after)
    return (
        reshape_to(first, before + (1,) * indices.ndim + rest) if (table == first).all() else None
    )


def _long_sum(entry: Instruction, operands: list[Value]) -> Value | None:
    """What a linear primitive gives, if it may add more terms than its dtype has digits for."""
    primitive = entry.primitive
    if primitive is reduce_sum:
        return accurate_sum(operands[0], entry.params["axes"])
    if primitive is cumsum:
        return accurate_cumsum(operands[0])
    if primitive is not scatter_add:
        return None
    base, value, indices = operands
    axes = without_hints(entry.params)
    dtype = dtype_for_sum(entry.dtype, terms_scattered(base.shape, indices, **axes))
    if dtype == entry.dtype:
        return None
    return cast(scatter_add(cast(base, dtype), cast(value, dtype), indices, **axes), entry.dtype)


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
    if Replacements in tape.states:
        tape.states[Replacements].is_open = False
    return [
        or_zeros(tangents.get(y) if type(y) is Instruction else None, batch, y) for y in outputs
    ]


def pushed_along(steps: Sequence[Instruction], seeds: Environment, y: Value) -> Value:
    """Record the tangent of `y` through just these steps. Any instruction may have a seed."""
    tangents, sweep = dict(seeds), _Forward((), False, arithmetic.scale)
    sweep.writes_in_place = False
    sweep.run(steps, [y], tangents)
    return or_zeros(tangents.get(y) if type(y) is Instruction else None, (), y)


def needed(instructions: Sequence[Instruction], outputs: Sequence[Value]) -> list[Instruction]:
    """The instructions through which a derivative reaches the outputs."""
    active = [entry for entry in instructions if entry.active]
    return backward_slice(active, outputs, (), _sloping).instructions


def _sloping(entry: Instruction) -> Sequence[Operand]:
    return entry.operands[1:] if entry.primitive is with_slope_of else entry.operands
