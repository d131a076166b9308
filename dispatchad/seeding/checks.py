"""Whether a result can take what it is about to be given."""

import math
import numbers
from typing import Any

import numpy as np

from dispatchad.errors import InputError, UntrackedError
from dispatchad.seeding.dispatch import JaxArray
from dispatchad.seeding.handles import Layout
from dispatchad.tape import refuse
from dispatchad.tracking.exits import ACTIVE, status


def check_storage(storage: Any, layout: Layout, content: Any, what: str = "result") -> None:
    """Raise unless an array or a number can take `content`, which has `layout`."""
    if not isinstance(storage, np.ndarray | JaxArray | numbers.Real):
        raise unfit_type(storage, what)
    shape = getattr(storage, "shape", ())
    allowed = dict.fromkeys([layout.table, layout.natural, (math.prod(layout.table),)])
    if shape not in allowed:
        listed = " or ".join(map(str, allowed))
        raise InputError(f"the {what} has shape {shape}, but it must have shape {listed}")
    if isinstance(storage, numbers.Real):
        return
    if storage.dtype.kind != "f":
        raise InputError(f"the {what} has dtype {storage.dtype}; give it a float dtype")
    if isinstance(storage, np.ndarray) and not storage.flags.writeable:
        raise InputError(f"the {what} is read-only; pass a writeable array, such as a copy")
    if type(storage) is np.ndarray and status(content) is ACTIVE:
        raise refuse(
            UntrackedError(
                f"the {what} is a plain array, but an outer recording tracks what it would be "
                "filled with. Use the allocating form of the operator, without the underscore"
            )
        )


def unfit_type(result: Any, what: str = "result") -> InputError:
    return InputError(
        f"the {what} is a {type(result).__name__}, which cannot be filled. Pass an array, a "
        "DiffResult or a tuple of these, or add a method to dispatchad.seeding.extract_result_"
    )
