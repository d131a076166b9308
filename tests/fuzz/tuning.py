"""Moving the package's thresholds, so that small programs take the ways that large ones do."""

import contextlib
from collections import Counter
from unittest import mock

from dispatchad.backends.native import jit
from dispatchad.transforms.loops import repeats, saving


def _without_optimisation():
    make = jit.Code.__init__
    return mock.patch.object(jit.Code, "__init__", lambda code, text, **_: make(code, text, 0))


def _noting(module, name, counts, way):
    function = getattr(module, name)

    def noted(*args):
        if result := function(*args):
            counts[way] = 1
        return result

    return mock.patch.object(module, name, noted)


def _patches(setting, counts):
    yield _noting(repeats, "find_stretches", counts, "rolled")
    # Within its own module it is called only to make checkpoints.
    yield _noting(saving, "repeat_with_checkpoints", counts, "checkpointed")
    if setting.rolls_eagerly:
        yield mock.patch.object(repeats, "SHORTEST", 4)
    if setting.saves_memory:
        yield mock.patch.multiple(saving, MOST_SAVED=1, _FEWEST_IN_BLOCKS=4)
    if setting.optimises:
        counts["optimised by LLVM"] = int("native" in setting.backends)
    else:
        yield _without_optimisation()


@contextlib.contextmanager
def tuned(setting):
    """Yields counts of 1 for the ways that the program took."""
    counts = Counter()
    with contextlib.ExitStack() as stack:
        for patch in _patches(setting, counts):
            stack.enter_context(patch)
        yield counts
