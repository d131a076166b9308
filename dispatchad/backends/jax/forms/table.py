"""What a form is: a function of JAX arrays and a primitive's parameters.

It returns the result, a `Checked` one if NumPy can raise, or NotImplemented to leave these
operands to the host.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

Form: TypeAlias = Callable[..., Any]


class Checked(NamedTuple):
    result: Any
    succeeded: Any


def real_only(form: Form) -> Form:
    def on_reals(*operands: Any, **params: Any) -> Any:
        is_complex = any(x.dtype.kind == "c" for x in operands)
        return NotImplemented if is_complex else form(*operands, **params)

    return on_reals
