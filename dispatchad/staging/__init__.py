"""Staging: recording a loop's body once, and both arms of its branches.

Rewritten code offers each loop to `offers`. An attempt then interprets the loop's source on
stand-ins, with every store in a journal and only pure calls allowed. If that succeeds, and the
staged loop runs without a guard failing, its outcome is committed. Otherwise the journal is undone,
and Python runs the loop step by step.
"""

from dispatchad.staging import (
    calls,
    comprehensions,
    expressions,
    inner,
    offers,
    running,
    statements,
)

__all__ = ["calls", "comprehensions", "expressions", "inner", "offers", "running", "statements"]
