"""In staged code an overload sees only example numbers, and nothing may follow from those."""

import copy
import warnings

import numpy as np
import pytest
from overloads.differential.calls import at_special_values
from overloads.differential.comparison import difference, leaves, plain_outcome, tracked_outcome
from overloads.test_differential import FUNCTIONS, SAMPLES

from dispatchad.ir import Recording, current_recording
from dispatchad.ir.instruction import concrete
from dispatchad.ir.walks import compute
from dispatchad.rewriting import see
from dispatchad.rewriting.callables import seen_in
from dispatchad.staging.attempt import CURRENT, Attempt
from dispatchad.staging.failures import ARM_FAILURES, AbandonedError
from dispatchad.staging.purity import is_pure
from dispatchad.tracking import Tracked, TrackedArray, wrap

STAGED = [name for name, function in FUNCTIONS.items() if is_pure(function)]
SPECIAL = ("nan", "negated")


def read(result):
    """The result with each view read, which takes instructions."""
    if isinstance(result, list | tuple):
        return list(map(read, result))
    if type(result) is TrackedArray:
        return wrap(result.node)
    if not isinstance(result, Tracked | np.ndarray | np.generic | int | float | complex):
        raise TypeError("a loop does not carry this")
    return result


def staged_outcome(function, sample, example=None):
    """The leaves of the result, or None if the loop would be left to Python.

    The floats change from step to step if there is an `example`, and otherwise come from before.
    """
    host = Recording(kept=False)
    attempt = Attempt(host, ("", 0), lambda f: seen_in(current_recording(), f), 1, True)
    root, token = attempt.root, CURRENT.set(attempt)
    try:
        with host.running(), warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            given = [host.add_input(a.shape, a.dtype, True, copy.copy(a)) for a in sample.floats()]
            inputs = given if example is None else list(map(root.stand_in, example.floats()))
            with root.entered():
                call = sample.holding(map(wrap, inputs))
                result = read(see(sample.via)(function, *call.args, **call.kwargs))
            for x, real in zip(inputs, given, strict=True):
                x.value = real.value
            for entry in root.instructions:
                entry.value = compute(entry, list(map(concrete, entry.operands)))
            return leaves(result)
    except (*ARM_FAILURES, AbandonedError):
        return None
    finally:
        CURRENT.reset(token)
        host.release()


def outcomes(function, sample):
    """For each way to stage it: a label, the sample that is run, and what that gives."""
    other = sample.holding([(0.8 * a + 0.1).astype(a.dtype)[()] for a in sample.floats()])
    yield "invariant", sample, staged_outcome(function, sample)
    yield "varying", sample, staged_outcome(function, sample, other)
    for label, varied in at_special_values(sample):
        alike = [(a.shape, a.dtype) for a in varied.floats()] == [
            (a.shape, a.dtype) for a in sample.floats()
        ]
        if alike and label.partition(":")[0] in SPECIAL:
            yield label, varied, staged_outcome(function, varied, sample)


@pytest.mark.parametrize("part", range(8))
def test_values_are_those_of_a_recording_step_by_step(part):
    wrong, staged = [], set()
    for name in STAGED[part::8]:
        function = FUNCTIONS[name]
        for sample in SAMPLES[name]:
            for label, run, found in outcomes(function, sample):
                if found is None:
                    continue
                staged.add(name)
                if difference(found, plain_outcome(function, run), run, False):
                    text = difference(found, tracked_outcome(function, run), run, False)
                    wrong += [f"{name}, {label}: {text}"] if text else []
    assert not wrong, "\n".join(wrong)
    assert len(staged) > 0.7 * len(STAGED[part::8])
