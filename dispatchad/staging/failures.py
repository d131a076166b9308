"""How an attempt, or a part of one, gives up. No library on the way catches these."""

from dispatchad.tracking.conditions import NeedsNumberError

HAS_ROUTINE = "it calls a function with a rule of its own"


class UnstagedError(BaseException):
    """This code cannot be staged. If it is in an arm, a guard keeps that arm from being taken."""


class UnsettledError(UnstagedError):
    """A loop cannot be staged from here, but perhaps it can after one more iteration."""


class AbandonedError(BaseException):
    """The whole attempt is over."""


# Any other exception is one that the user's code might have raised, were the arm ever taken.
ARM_FAILURES = (UnstagedError, NeedsNumberError, Exception)


def reason_for(error: BaseException) -> str:
    """What follows "as" in a report."""
    if isinstance(error, UnstagedError | AbandonedError):
        return str(error)
    if isinstance(error, NeedsNumberError):
        return "it needs a plain number, or makes a shape, that changes from step to step"
    if isinstance(error, OverflowError):
        return "it has a number that does not fit in 64 bits"
    return f"it raises {type(error).__name__}"
