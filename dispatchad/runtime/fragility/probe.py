"""Writing out the first iterations of staged loops with their numbers, to look for suspects."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dispatchad.cpython import Line
from dispatchad.ir import INDEX, Instruction, Value, require, result
from dispatchad.ir.instruction import concrete
from dispatchad.ir.loop import RUNNING, Loop, applies_solver
from dispatchad.ir.walks import Environment, apply_again, backward_slice
from dispatchad.primitives.arithmetic import cast
from dispatchad.primitives.indexing import concatenate
from dispatchad.primitives.layout import raveled
from dispatchad.runtime.run import Run, start
from dispatchad.staging.report import Report
from dispatchad.tracking.suspects import Site, Suspects, start_noting

# In instructions: after how many a loop of known count is cut short, and after how many any is.
_ENOUGH, _MOST = 400, 6000
_FEWEST_ITERATIONS = 2
_MOST_ELEMENTS = 1 << 20  # in all the values, which are kept
_LARGEST_STATE = 1 << 18  # elements, each of which an iteration may copy


class _CutShortError(Exception):
    """`state` is what the outermost loop had reached."""

    state: Sequence[Value] = ()


class Probe:
    """`run` repeats another, up to where its loops were cut short, and has its own suspects."""

    def __init__(self, original: Run) -> None:
        self.run = start(list(map(concrete, original.variables)), kept=True)
        self._tape, self._reached = self.run.tape, list[Value]()
        self._suspects = self._tape.states.of(Suspects)
        self._start = self._elements = 0
        start_noting(self._tape)
        values: Environment = dict(zip(original.variables, self.run.variables, strict=True))
        lines, entries = original.tape.states.of(Report).lines, original.tape.instructions
        for entry in backward_slice(
            entries, [original.output], (), lambda x: x.operands
        ).instructions:
            operands = [
                values.get(x, x.value) if type(x) is Instruction else x for x in entry.operands
            ]
            values[entry] = self._outermost(entry, operands, lines.get(id(entry)))
        y = original.output
        ends = [values.get(y, y) if type(y) is Instruction else y, *self._reached]
        parts = [cast(raveled(x), np.dtype(float)) for x in ends if self._tape.varies(x)]
        self.run.output = concatenate(parts, -1) if parts else np.zeros(())

    def _outermost(self, entry: Instruction, operands: list[Any], line: Line | None) -> Any:
        """Whatever is not repeated keeps its recorded numbers."""
        if entry.primitive is result:
            return operands[0][entry.params["index"]]
        is_call = applies_solver(entry) or "routine" in entry.params or "problem" in entry.params
        if is_call or Instruction not in map(type, operands):
            return entry.value
        self._start = len(self._tape)
        try:
            return self._apply(entry, operands, line)
        except _CutShortError as cut:
            self._reached += cut.state
            return entry.value

    def _apply(self, entry: Instruction, operands: list[Any], line: Line | None) -> Any:
        if isinstance(entry.primitive, Loop):
            return self._iterate(entry.primitive, operands)
        if entry.primitive.graphs:  # a solver
            raise _CutShortError
        if entry.primitive is require:
            self._decide(operands[0])
            return np.True_
        self._suspects.line = line
        made = apply_again(entry, operands)
        self._suspects.line, self._elements = None, self._elements + math.prod(entry.shape)
        return made

    def _decide(self, flag: Value) -> bool:
        suspects = self._suspects
        if type(flag) is Instruction and suspects.follows_a_tie(flag):
            line = suspects.ties[-1].line
            suspects.decisions.setdefault(id(flag), Site(line, line, is_count=False))
        return bool(concrete(flag))

    def _iterate(self, loop: Loop, operands: list[Any]) -> list[Value]:
        state, lines = operands[: loop.size], loop.lines
        try:
            if loop.emitted or sum(int(np.prod(x.shape)) for x in state) > _LARGEST_STATE:
                raise _CutShortError
            for counter in range(loop.count):
                if loop.stops and not self._decide(state[RUNNING]):
                    break
                self._check_budget(loop, counter)
                state = self._iteration(
                    loop, [INDEX.type(counter), *state, *operands[loop.size :]], lines
                )
        except _CutShortError as cut:
            cut.state = [*state, *cut.state]
            raise
        return state

    def _iteration(self, loop: Loop, inputs: list[Any], lines: Mapping[Instruction, Line]) -> Any:
        return loop.body.evaluate(inputs, lambda x, given: self._apply(x, given, lines.get(x)))

    def _check_budget(self, loop: Loop, counter: int) -> None:
        made, left = (
            len(self._tape) - self._start,
            (loop.count - counter) * len(loop.body.instructions),
        )
        is_long = not loop.stops and counter >= _FEWEST_ITERATIONS and made + left > _MOST
        if (
            made > max(_MOST - self._start, _ENOUGH)
            or counter > _MOST
            or self._elements > _MOST_ELEMENTS
            or (is_long and (made > _ENOUGH or counter > _ENOUGH // 10))
        ):
            raise _CutShortError
