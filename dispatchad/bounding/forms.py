"""CROWN's backward pass, and the search for the best lower slopes that makes it alpha-CROWN."""

import heapq
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dispatchad.bounding.curves import Rectifier
from dispatchad.bounding.linear import added, least
from dispatchad.bounding.nodes import FLOAT, ZERO, Input, Node, plus
from dispatchad.ir import Array, Instruction, Tape, Value
from dispatchad.ir.graph import copied
from dispatchad.primitives.arithmetic import cast, where
from dispatchad.primitives.layout import broadcast_to, reshape_to
from dispatchad.primitives.ufuncs import absolute, greater, less, maximum, minimum
from dispatchad.transforms.autodiff import reverse
from dispatchad.transforms.replay import replayed

_STEPS = 0.4 * 0.8 ** np.arange(20)
# A gradient below this share of the bound is rounding, whose sign differs between back ends.
_NOISE = 1e-10


class Minorant(NamedTuple):
    """Affine functions of the inputs, one for each row."""

    forms: dict[Node, Value]
    offset: Value

    def least(self) -> Value:
        return sum((least(form, node) for node, form in self.forms.items()), self.offset)


def carry_back(target: Node, form: Array, slopes: Mapping[Rectifier, Value]) -> Minorant:
    """What lies below `form` of `target` throughout the box."""
    rows = len(form)
    forms: dict[Node, Value] = {target: form}
    pending = [(-target.serial, target)]
    offset: Value = np.zeros(rows)
    while pending:
        node = heapq.heappop(pending)[1]
        if type(node) is Input:
            continue
        if type(node) is Rectifier and node in slopes:
            pulled, term = node.pull_with(forms.pop(node), slopes[node])
        else:
            pulled, term = node.pull(forms.pop(node))
        offset = plus(offset, term)
        for source, part in zip(node.inputs, pulled, strict=False):
            if source not in forms:
                heapq.heappush(pending, (-source.serial, source))
            forms[source] = added(forms.get(source), part, source, rows)
    return Minorant(forms, offset)


class _Objective:
    """The bounds and their gradients, as a function of the slopes: a tape that is made once."""

    def __init__(self, target: Node, form: Array, rectifiers: Sequence[Rectifier]) -> None:
        rows, self._tape = len(form), Tape()
        slopes = {r: self._tape.add_input((rows, *r.shape), FLOAT, True) for r in rectifiers}
        bound = carry_back(target, form, slopes).least()
        seeds: dict[Instruction, Value] = (
            {bound: np.ones(rows)} if type(bound) is Instruction else {}
        )
        results = [bound, *reverse(self._tape, seeds, self._tape.inputs, (), False)]
        self._graph, outer, _ = copied(self._tape.inputs, self._tape.instructions, results)
        # An enclosing recording that will never be replayed has no use for the search.
        self._outer = list(map(_unless_replayed, outer))

    def __call__(self, slopes: Sequence[Value]) -> list[Value]:
        return self._graph.evaluate([*slopes, *self._outer], replayed)

    def release(self) -> None:
        self._tape.release()


def _by_row(x: Value, like: Value) -> Value:
    return reshape_to(x, x.shape + (1,) * (len(like.shape) - 1))


def _stepped(slopes: Value, gradient: Value, noise: Value, step: float) -> Value:
    noise = _by_row(noise, slopes)
    direction = cast(greater(gradient, noise), FLOAT) - cast(less(gradient, -noise), FLOAT)
    return minimum(maximum(slopes + step * direction, ZERO), 1.0)


def _unless_replayed(x: Value) -> Value:
    return x.value if type(x) is Instruction and not x.tape.kept else x


def best_slopes(
    target: Node, form: Array, rectifiers: Sequence[Rectifier]
) -> dict[Rectifier, Value]:
    """Lower slopes for each row, found by projected ascent from CROWN's.

    Steps follow only the gradient's signs. So the slopes are piecewise constant in the box and in
    the parameters, and the bound's derivative owes nothing to the search.
    """
    if not rectifiers:
        return {}
    objective = _Objective(target, form, rectifiers)
    best = slopes = [
        broadcast_to(_unless_replayed(r.usual_slope), (len(form), *r.shape)) for r in rectifiers
    ]
    bound, *gradients = objective(slopes)
    record = bound
    for step in _STEPS:
        noise = _NOISE * absolute(bound)
        slopes = [_stepped(s, g, noise, step) for s, g in zip(slopes, gradients, strict=True)]
        bound, *gradients = objective(slopes)
        is_better = greater(bound, record + noise)
        record = where(is_better, bound, record)
        best = [where(_by_row(is_better, s), s, b) for s, b in zip(slopes, best, strict=True)]
    objective.release()
    return dict(zip(rectifiers, best, strict=True))
