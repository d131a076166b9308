"""The instruction that holds a replay to the path that was recorded."""

import numpy as np

from dispatchad.ir.primitive import Primitive


class GuardFailedError(Exception):
    """A replay left the recorded path. Never reaches the user."""


def _check(flag: object, *, expected: bool, line: str) -> np.bool_:
    if bool(flag) is not expected:
        raise GuardFailedError(line)
    return np.True_


require = Primitive("guard", _check, lambda flag, **_: ((), np.dtype(bool)), can_fail=True)
