"""Moving the package's thresholds, so that small programs take the ways that large ones do."""

import contextlib
from collections import Counter
from unittest import mock

from dispatchad.backends.native import jit


def _without_optimisation():
    make = jit.Code.__init__
    return mock.patch.object(jit.Code, "__init__", lambda code, text, **_: make(code, text, 0))


@contextlib.contextmanager
def tuned(setting):
    """Yields counts of 1 for the ways that the program took."""
    counts = Counter()
    with contextlib.ExitStack() as stack:
        if setting.optimises:
            counts["optimised by LLVM"] = 1
        else:
            stack.enter_context(_without_optimisation())
        yield counts
