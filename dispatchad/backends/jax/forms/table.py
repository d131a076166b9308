"""What a form is: a function of JAX arrays and a primitive's parameters.

It returns the result, a `Checked` one if NumPy can raise, or None to leave these
operands to the host.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax

Form: TypeAlias = Callable[..., "jax.Array | Checked | None"]
Unchecked: TypeAlias = Callable[..., jax.Array]


class Checked(NamedTuple):
    result: jax.Array
    succeeded: jax.Array | bool


def real_only(form: Form) -> Form:
    def on_reals(*operands: jax.Array, **params: object) -> jax.Array | Checked | None:
        is_complex = any(x.dtype.kind == "c" for x in operands)
        return None if is_complex else form(*operands, **params)

    return on_reals
