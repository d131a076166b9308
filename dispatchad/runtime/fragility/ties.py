"""Which ties hold a path to a thin slice of the inputs."""

import collections
import functools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from dispatchad.cpython import Line
from dispatchad.ir import Array, Instruction, Value
from dispatchad.primitives import arithmetic
from dispatchad.runtime.fragility.neighbourhood import Adjustments, Neighbourhood, Values
from dispatchad.tracking.suspects import Tie

# For some ties, the elements that a step in either direction takes out of their slice.
Thin: TypeAlias = dict[Instruction, Array]

BISECTION_STEPS = 5  # that it takes to know one
_DEPTH = 8  # how many instructions lie between a tie and the difference that it measures, at most
_SUMS = (arithmetic.add, arithmetic.subtract)


class Ties:
    """A tiny step leaves any slice that is as thin as rounding; a wide one, a usual tolerance."""

    def __init__(self, around: Neighbourhood, ties: Sequence[Tie], eps: float) -> None:
        self._around, self._eps = around, eps
        self.by_entry = {around.by_id[tie.id]: tie for tie in ties}
        self.tiny = eps**0.5 / 2
        self.wide = max(1.2e-4, 8 * self.tiny)
        self._sides = {x for tie in self.by_entry for x in tie.operands if type(x) is Instruction}
        self._values: dict[tuple[float, int, bool], Values] = {}

    @functools.cached_property
    def _ancestors(self) -> set[Instruction]:
        """The ties' sides, and what has a derivative and lies a few instructions before them."""
        found = layer = self._sides
        for _ in range(_DEPTH):
            layer = {x for y in layer for x in y.operands if y.tape.varies(x)} - found
            found = found | layer
        return found

    def _at(self, step: float, direction: int = 0, with_ancestors: bool = False) -> Values:
        key = (step, direction, with_ancestors)
        if key not in self._values:
            wanted = self._ancestors if with_ancestors else self._sides
            self._values[key] = self._around.at(step, wanted, None, direction)
        return self._values[key]

    def _flips(self, entry: Instruction, step: float) -> Any:
        sides = map(self._at(step).of, entry.operands)
        return entry.primitive.evaluate(*sides, **entry.params) != self.by_entry[entry].outcome

    def _gap(self, entry: Instruction, step: float, direction: int = 0) -> Any:
        a, *b = map(self._at(step, direction).of, entry.operands)
        return np.broadcast_to(a - b[0] if b else a, entry.shape)

    def _crossing(self, entry: Instruction, step: float) -> Any:
        """How many such steps lead to where the two sides are equal."""
        gap = self._gap(entry, 0)
        return np.real(gap / (gap - self._gap(entry, step)))

    def any_flips(self) -> bool:
        return any(self._flips(entry, self.wide).any() for entry in self.by_entry)

    def thin(self, step: float) -> Thin:
        """Those that fail on both sides, alone or in pairs, and have not converged."""
        flips = {x: (self._flips(x, step), self._flips(x, -step)) for x in self.by_entry}
        flips = {x: (up, down) for x, (up, down) in flips.items() if (up | down).any()}
        found = {x: up & down for x, (up, down) in flips.items()}
        for group in self._alike(flips, step) if step == self.tiny else ():
            up, down = (np.any([flips[x][side] for x in group], axis=0) for side in (0, 1))
            for x in group:
                found[x] = found[x] | (up & down & (flips[x][0] | flips[x][1]))
        share = max(1e-4, 100 * step)
        return {
            x: mask
            for x, mask in found.items()
            if mask.any() and not self._has_converged(x, mask, step, share)
        }

    def _alike(self, entries: Iterable[Instruction], step: float) -> Iterator[list[Instruction]]:
        """Groups that bound one quantity, as `x > 0` and `x < 0` do. Others are separate kinks."""
        groups: dict[Hashable, list[Instruction]] = collections.defaultdict(list)
        for x in entries:
            groups[x.shape, frozenset(filter(x.tape.varies, x.operands))].append(x)
            # A search tests a new quantity each time, but all of them move alike with the inputs.
            if not x.shape and abs(self._crossing(x, step)) > 1e-4:
                first, second = (self._gap(x, step, k) - self._gap(x, 0) for k in (0, 1))
                groups[self.by_entry[x].line, f"{abs(first / second):.3g}"].append(x)
        return (group for group in groups.values() if len(group) > 1)

    def _change(self, x: Value, mask: Array, step: float) -> tuple[float, float]:
        """The largest change that the step makes in `x`, and its largest size before."""
        before, after = (np.asarray(self._at(h, with_ancestors=True).of(x)) for h in (0, step))
        if before.shape == mask.shape:
            before, after = before[mask], after[mask]
        return np.abs(after - before).max(initial=0), np.abs(before).max(initial=0)

    def _vanishing(self, entry: Instruction, mask: Array, step: float) -> list[Instruction]:
        """The operands that are all but zero, in that the step changes them beyond their size."""
        known = [x for x in entry.operands if entry.tape.varies(x) and x in self._ancestors]
        changes = [self._change(x, mask, step) for x in known]
        return [x for x, (change, size) in zip(known, changes, strict=True) if change > size / 10]

    def _has_converged(self, tie: Instruction, mask: Array, step: float, share: float) -> bool:
        """Whether it measures a difference whose slopes cancel, as its terms do.

        So they do at the end of an iteration, where only rounding can change the outcome.
        """

        def cancels(entry: Instruction, change: float) -> bool:
            terms = [self._change(x, mask, step) for x in entry.operands if entry.tape.varies(x)]
            return any(change <= share * moved + 64 * self._eps * size for moved, size in terms)

        @functools.cache
        def has_converged(entry: Instruction) -> bool:
            if not self._ancestors.issuperset(filter(entry.tape.varies, entry.operands)):
                return False
            inner = self._vanishing(entry, mask, step)
            if entry is tie:
                change = np.abs(self._gap(tie, step) - self._gap(tie, 0))[mask].max()
            else:
                change = self._change(entry, mask, step)[0]
            is_sum = entry is tie or entry.primitive in _SUMS or not inner
            return (is_sum and cancels(entry, change)) or (
                bool(inner) and all(map(has_converged, inner))
            )

        return has_converged(tie)

    def measured(self, tie: Instruction, mask: Array) -> set[Instruction]:
        """The quantities that a tie finds to be all but zero."""
        found: set[Instruction] = set()
        for _ in range(_DEPTH):
            found |= {x for y in {tie, *found} for x in self._vanishing(y, mask, self.wide)}
        return found

    def is_at_minimum(self, tie: Instruction, mask: Array) -> bool:
        """Whether it is exact, and has no slope: so is a sum of squares that guards a root."""
        at, tiny, wide = (np.abs(self._gap(tie, step))[mask] for step in (0, self.tiny, self.wide))
        return not at.any() and bool(np.all(wide / self.wide > 4 * tiny / self.tiny))

    def bisection(self) -> Line | None:
        """A line whose ties close in on the inputs from both sides, by a fixed ratio."""
        groups = collections.defaultdict(list)
        for entry, tie in self.by_entry.items():
            groups[tie.line, entry.shape].append(entry)
        for (line, shape), entries in groups.items():
            if len(entries) < BISECTION_STEPS:
                continue
            first = np.arange(np.prod(shape, dtype=int)).reshape(shape) == 0
            # An end of the bracket may be tested again and again.
            by_crossing = {self._crossing(x, self.wide).flat[0]: x for x in entries}
            for start in _closing_in(np.array(list(by_crossing))):
                entry = list(by_crossing.values())[start]
                if not self._has_converged(entry, first, self.wide, 1e-3 * self.wide):
                    return line
        return None

    def following(self, thin: Thin) -> Adjustments:
        """With these, the thin elements come out as they do after the step."""
        return {
            x: functools.partial(_chosen, mask, self.by_entry[x].outcome)
            for x, mask in thin.items()
        }


def _chosen(mask: Array, old: Array, new: Array) -> Any:
    return np.where(mask, new, old)[()]


def _closing_in(crossings: Array) -> Iterator[int]:
    """Where runs start that move by ever shorter steps, in a fixed ratio, and straddle zero."""
    moves = np.abs(np.diff(crossings))
    ratios = moves[1:] / moves[:-1]
    for start in range(len(crossings) - BISECTION_STEPS + 1):
        run = ratios[start : start + BISECTION_STEPS - 2]
        if 0.25 < run[0] < 0.8 and np.ptp(run) < 0.02 and abs(crossings[start + 2]) < 1:
            near = crossings[max(start - BISECTION_STEPS, 0) : start + 2 * BISECTION_STEPS]
            if near.min() <= 0 <= near.max():
                yield start
