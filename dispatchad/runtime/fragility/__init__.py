"""`FragileDerivativeWarning`: whether the slope of the path taken is that of the function.

`tracking/suspects.py` notes ties and poles while the function runs. If there are any, the tape is
run again a small step to either side of its inputs. The function is never called.
"""

import collections
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dispatchad.cpython import Line
from dispatchad.errors import own_line, warn_fragile
from dispatchad.ir import Array, Instruction, Value
from dispatchad.ir.devices import is_within_reach
from dispatchad.ir.instruction import concrete, held
from dispatchad.ir.nesting import suspended
from dispatchad.packages import is_installed_file
from dispatchad.runtime.fragility.branches import is_branch
from dispatchad.runtime.fragility.defects import Defect, moving_poles
from dispatchad.runtime.fragility.neighbourhood import Neighbourhood
from dispatchad.runtime.fragility.probe import Probe
from dispatchad.runtime.fragility.ties import BISECTION_STEPS, Thin, Ties
from dispatchad.runtime.request import HVP, Operator
from dispatchad.runtime.run import Run
from dispatchad.staging.report import Report
from dispatchad.tracking.suspects import Suspects, stop_noting

_LARGEST_FETCHED = 1 << 16  # elements of a run's inputs, if they are on a device

_NEWTON = "iterate on ad.value(...) of the inputs and end with a Newton step on the tracked ones"
_BISECTION = (
    "this test closes in on the answer as a bisection does, which carries no derivative. Use a "
    f"root finder of scipy.optimize, such as brentq, or {_NEWTON}"
)
_BRANCH = (
    "this test comes out differently a tiny step to either side, so the derivative of the path "
    "taken is probably not that of the function. If it is a shortcut for a special value, remove "
    "it, or use np.where with a series. If it stops an iteration that began at its answer, use a "
    f"root finder of scipy.optimize, or {_NEWTON}"
)
_SELECTION = (
    "this test singles out one point, and what it selects there lacks a term of the {}derivative "
    "that the function has around it. Select a series instead, as in "
    "np.where(abs(x) < 1e-4, 1 + x / 2 + x**2 / 6, ...)"
)
_POLE = (
    "a zero cancels an infinite slope here. The product counts as 0, but the {}derivative a small "
    "step away is far from that. Use a formula that is smooth at this point, or a custom rule"
)
_IN_LIBRARY = (
    "If an input is exactly a default, or what the library's last call had, move it slightly or "
    "make the library's object anew. Otherwise wrap your call in ad.finite_difference"
)


class Finding(NamedTuple):
    message: str
    line: Line
    order: int = 1  # the lowest derivative that it bears on
    point: Sequence[Array] | None = None  # where, unless it is so all along the path

    def warn(self) -> None:
        if not is_installed_file(self.line[0]):
            return warn_fragile(self.message, self.line)
        cause, place = self.message.partition(". ")[0], "{}:{}".format(*self.line)
        return warn_fragile(f"in a library, at {place}, {cause}. {_IN_LIBRARY}", own_line())


def order_of(operator: Operator) -> int:
    return 2 if operator is HVP else operator.order


def warn_if_fragile(run: Run, order: int) -> None:
    """For a run whose function has just returned, and that is about to be differentiated."""
    suspects = stop_noting(run.tape)
    if suspects is None and Report not in run.tape.states:
        return
    # An outer recording will differentiate the derivative.
    order += any(type(x) is Instruction and x.active for x in run.outer.values())
    try:
        if finding := _examined(run, suspects, order):
            finding.warn()
    except BaseException:
        run.tape.release()
        raise


class Fragility:
    """What a tape found in a recording, kept until a derivative that it bears on is asked for."""

    def __init__(self, run: Run) -> None:
        suspects = stop_noting(run.tape)
        # A prepared function uses one recording for its value, its gradient and its Hessian.
        self._finding = _examined(run, suspects, order=2)

    def warn(self, operator: Operator, point: Sequence[Value]) -> None:
        finding = self._finding
        if finding is None or order_of(operator) < finding.order:
            return
        if finding.point is None or all(map(np.array_equal, finding.point, map(concrete, point))):
            finding.warn()
            self._finding = None


def _examined(run: Run, suspects: Suspects | None, order: int) -> Finding | None:
    is_staged = run.tape.has_compounds or bool(run.tape.states.get(Report, Report()).lines)
    if not (order and (suspects or is_staged) and _is_within_reach(run)):
        return None
    with np.errstate(all="ignore"), suspended():
        finding = suspects and next(_Examination(run, suspects).findings(order), None)
        return finding or (_probed(run, order) if is_staged else None)


def _probed(run: Run, order: int) -> Finding | None:
    """Staged code was recorded without its numbers, so its suspects are found by a replay."""
    if run.tape.has_forgotten:
        return None
    probe = Probe(run).run
    try:
        suspects = stop_noting(probe.tape)
        has_any = suspects is not None and (suspects.ties or suspects.poles)
        return (
            next(_Examination(probe, suspects).findings(order), None)
            if suspects and has_any
            else None
        )
    finally:
        probe.tape.release()


def _is_within_reach(run: Run) -> bool:
    """The examination runs on the host."""
    if not run.is_on_device:
        return True
    arrays = [x for x in map(held, run.tape.inputs) if run.backend.owns(x)]
    size = sum(math.prod(x.shape) for x in run.tape.inputs)
    return size <= _LARGEST_FETCHED and all(map(is_within_reach, arrays))


class _Examination:
    def __init__(self, run: Run, suspects: Suspects) -> None:
        self._run, self._suspects = run, suspects
        self._around = Neighbourhood(run.tape, run.variables)
        compared = [x for tie in suspects.ties for x in self._around.by_id[tie.id].operands]
        inexact = filter(run.tape.varies, [*run.variables, *compared, run.output])
        self._eps = max(float(np.finfo(kind).eps) for kind in {x.dtype for x in inexact})
        counts = collections.Counter(tie.line for tie in suspects.ties)
        ties = [t for t in suspects.ties if t.is_close or counts[t.line] >= BISECTION_STEPS]
        self._ties = Ties(self._around, ties, self._eps)

    def findings(self, order: int) -> Iterator[Finding]:
        ties, thin = self._ties, Thin()
        if ties.any_flips():
            if line := ties.bisection():
                yield Finding(_BISECTION, line)
            thin = ties.thin(ties.tiny)
            yield from self._failing_decisions(thin, ties.tiny)
            loose = ties.thin(ties.wide)
            yield from self._failing_decisions(self._unused(loose), ties.wide)
            thin |= loose
        yield from self._defects(thin, order)

    def _unused(self, thin: Thin) -> Thin:
        """Those whose small quantity is dropped. If the output uses it, the branch is a series."""
        used = {*self._around.leading_to([self._run.output])} if thin else set()
        used |= {x for y in used for x in y.operands if type(x) is Instruction}
        return {x: mask for x, mask in thin.items() if not used & self._ties.measured(x, mask)}

    def _failing_decisions(self, thin: Thin, step: float) -> Iterator[Finding]:
        sites, ties = self._suspects.decisions, self._ties
        thin = {x: mask for x, mask in thin.items() if not ties.is_at_minimum(x, mask)}
        if not (thin and sites):
            return
        made = [self._around.by_id[key] for key in sites]
        before = self._around.at(0, made)
        sides = [self._around.at(each, made, ties.following(thin)) for each in (step, -step)]
        failing = [
            dict.fromkeys(sites[id(x)] for x in made if np.any(after[x] != before[x]))
            for after in sides
        ]
        up, down = ([site.line for site in side if is_branch(site)] for side in failing)
        if up and down:
            yield Finding(_BRANCH, next((line for line in up if line in down), up[0]))

    def _defects(self, thin: Thin, highest: int) -> Iterator[Finding]:
        run, around, poles = self._run, self._around, self._suspects.poles
        moving = moving_poles(around, poles, self._eps) if poles else {}
        if type(run.output) is not Instruction or not (thin or moving):
            return
        lines = {x: self._ties.by_entry[x].line for x in thin}
        lines |= {x: pole.line for x, pole in moving.items()}
        defect = Defect(around, run.output, self._ties.following(thin), moving, self._eps)
        if (order := defect.order(highest, lines)) is None:
            return
        # Blame the first line without which all would be well.
        places = [*dict.fromkeys((line, x in thin) for x, line in lines.items())]
        needed = (
            place
            for place in (places[:8] if len(places) > 1 else ())
            if not defect.order(order, {x for x in lines if (lines[x], x in thin) != place})
        )
        line, is_tie = next(needed, places[0])
        message = (_SELECTION if is_tie else _POLE).format("" if order == 1 else "higher ")
        yield Finding(message, line, order, list(map(concrete, run.variables)))
