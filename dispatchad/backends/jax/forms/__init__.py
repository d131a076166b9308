"""Each primitive in JAX. One without a form runs on the host, as docs/jax.md describes."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from dispatchad.backends.jax.forms import elementwise, indexing, layout, linalg, signals, special
from dispatchad.backends.jax.forms.host import host_callback
from dispatchad.backends.jax.forms.table import Checked, Form
from dispatchad.ir import Instruction, Params, Primitive, dtype_of, require, result, shape_of
from dispatchad.primitives.elementwise import Elementwise

FORMS: dict[str, Form] = {
    name: form
    for family in (elementwise, indexing, layout, linalg, signals, special)
    for name, form in family.FORMS.items()
}


def form_of(primitive: Primitive) -> Form | None:
    return FORMS.get(primitive.name) or elementwise.ufunc_form(primitive)


def _promoted(entry: Instruction, operands: list[jax.Array]) -> list[jax.Array]:
    """In the dtypes that NumPy computes in. JAX would take an int32 for a float32."""
    if not isinstance(entry.primitive, Elementwise):
        return operands
    dtypes = entry.primitive.dtypes(entry.operands)
    return [
        x.astype(dtype) if dtype.kind in "fc" else x
        for x, dtype in zip(operands, dtypes, strict=False)
    ]


def _params(entry: Instruction) -> Params:
    if entry.primitive.name in indexing.SCATTERS and type(entry.operands[2]) is np.ndarray:
        places = entry.operands[2]
        return {**entry.params, "unique": np.unique(places).size == places.size}
    return entry.params


def _by_form(entry: Instruction, operands: list[jax.Array]) -> jax.Array | Checked | None:
    form = form_of(entry.primitive)
    return None if form is None else form(*_promoted(entry, operands), **_params(entry))


def runs_on_host(entry: Instruction) -> bool:
    """A form may decline some operands, so it is asked with stand-ins for them."""
    if entry.primitive.graphs or entry.primitive in (require, result) or 0 in entry.shape:
        return False
    with jax.enable_x64(True):
        stand_ins = [jax.ShapeDtypeStruct(shape_of(x), dtype_of(x)) for x in entry.operands]
        return jax.eval_shape(functools.partial(_by_form, entry), stand_ins) is None


def _compute(entry: Instruction, operands: list[jax.Array]) -> Checked:
    if 0 in entry.shape:
        return Checked(jnp.zeros(entry.shape, entry.dtype), True)
    found = _by_form(entry, operands)
    if found is None:
        return Checked(*host_callback(entry, operands))
    return found if isinstance(found, Checked) else Checked(found, True)


def apply(entry: Instruction, operands: list[jax.Array]) -> tuple[jax.Array, jax.Array | None]:
    """The result of an instruction, and whether it succeeded if it could fail, else None.

    Where `entry` holds a constant, `operands` must hold the same numbers.
    """
    operands = [jnp.asarray(x) for x in operands]
    if entry.primitive.name == "guard":
        return operands[0], operands[0] == entry.params["expected"]
    found, succeeded = _compute(entry, operands)
    return found.astype(entry.dtype), jnp.asarray(succeeded) if entry.primitive.can_fail else None
