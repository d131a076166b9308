"""A recording whose arrays stay on their device, and are computed one operation at a time."""

from collections.abc import Callable, Sequence
from typing import Any, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np

from dispatchad.backends.jax import windows
from dispatchad.backends.jax.forms import apply, form_of
from dispatchad.backends.jax.sites import Site
from dispatchad.ir import (
    Array,
    DType,
    Instruction,
    Operand,
    Params,
    Primitive,
    Recording,
    Shape,
    Tape,
    Value,
)
from dispatchad.ir.devices import Resident, is_device_array, is_within_reach
from dispatchad.ir.instruction import concrete, held, without_hints
from dispatchad.primitives import arithmetic, indexing, layout
from dispatchad.primitives.elementwise import Elementwise
from dispatchad.tracking.conditions import errors_raise

_UNCHANGING = (arithmetic.stop_gradient, arithmetic.with_slope_of)
_WINDOWS: dict[Primitive, Callable[..., jax.Array]] = {
    indexing.read: windows.read,
    indexing.update: windows.update,
}


class DeviceRecording(Recording):
    """Scalars live on the host: Python consumes them, and NumPy is far quicker with them.

    It is always kept, so that masks and indices are instructions, and stay on the device too.
    """

    def __init__(self, site: Site) -> None:
        super().__init__(kept=True)
        self.site: Site = site
        self._uploads: dict[int, tuple[Array, jax.Array]] = {}

    def add_input(self, shape: Shape, dtype: DType, active: bool, value: Any = None) -> Instruction:
        if is_device_array(value):
            with self.site.working():
                value = _kept(self.site.put(value, is_data=not active))
        return super().add_input(shape, dtype, active, value)

    def placed(self, x: Value) -> jax.Array:
        """The numbers of `x` as a `jax.Array`."""
        with self.site.working():
            return self.site.put(held(x))

    def record_pair(self, primitive: Primitive, a: Operand, b: Operand) -> Value:
        if _is_resident(a) or _is_resident(b):
            return self.record(primitive, (a, b), {})
        return super().record_pair(primitive, a, b)

    def record(self, primitive: Primitive, operands: tuple[Operand, ...], params: Params) -> Value:
        if not any(map(_is_resident, operands)):
            return super().record(primitive, operands, params)
        stand_in = Primitive(
            primitive.name,
            lambda *_, **__: self._value(primitive, operands, params),
            primitive.infer,
        )
        stand_in.differentiable = primitive.differentiable
        entry = super().record(stand_in, operands, params)
        assert type(entry) is Instruction
        entry.primitive = primitive
        return entry

    def _value(
        self, primitive: Primitive, operands: Sequence[Operand], params: Params
    ) -> Array | Resident:
        """From the device if it can. NumPy repeats an operation that may have failed."""
        first: Resident = _stored(operands[0])
        if primitive in _UNCHANGING:
            return first
        if primitive is layout.copy:
            return Resident(first.array, _memory_order(primitive, [first], params))
        can_fetch = all(is_within_reach(x.value.array) for x in operands if _is_resident(x))
        if not can_fetch or _suits_device(primitive, operands):
            try:
                if (result := self._on_device(primitive, operands, params)) is not None:
                    stored = list(map(_stored, operands))
                    return _kept(result, _memory_order(primitive, stored, params))
            except (TypeError, ValueError, OverflowError):
                if not can_fetch:
                    raise
        return primitive.evaluate(*map(concrete, operands), **params)

    def _on_device(
        self, primitive: Primitive, operands: Sequence[Operand], params: Params
    ) -> jax.Array | None:
        params = without_hints(params)
        shape, dtype = primitive.infer(*operands, **params)
        dtypes = (
            primitive.dtypes(operands) if type(primitive) is Elementwise else [None] * len(operands)
        )
        with self.site.working():
            arrays = list(map(self._operand, operands, dtypes))
            if primitive in _WINDOWS and windows.is_window(arrays[0], params["at"]):
                return _WINDOWS[primitive](*arrays, **params)
            tape = Tape()
            inputs = [tape.add_input(a.shape, a.dtype, False) for a in arrays]
            entry = tape.append(primitive, tuple(inputs), params, shape, dtype)
            result, holds = apply(entry, arrays)
            if holds is not None and not jax.device_get(holds):
                return None
            if errors_raise(self) and not jax.device_get(jnp.isfinite(result).all()):
                return None
            return result

    def _operand(self, x: Operand, dtype: DType | None) -> jax.Array:
        """`x` on the device, in the dtype that NumPy would compute in."""
        if _is_resident(x):
            array: jax.Array = x.value.array
        elif type(x) is np.ndarray:  # the tape's own copy, which never changes
            if id(x) not in self._uploads:
                self._uploads[id(x)] = (x, self.site.put(x))
            array = self._uploads[id(x)][1]
        else:
            array = self.site.put(np.asarray(concrete(x), dtype))
        return array if dtype is None or array.dtype == dtype else array.astype(dtype)

    def release(self) -> None:
        super().release()
        self._uploads = {}


def _stored(x: Operand) -> Any:
    return x.value if type(x) is Instruction else x


def _is_resident(x: Operand) -> TypeGuard[Instruction]:
    return type(x) is Instruction and type(x.value) is Resident


def _kept(array: jax.Array, order: Shape | None = None) -> Array | Resident:
    return Resident(array, order) if array.shape else jax.device_get(array)[()]


def _suits_device(primitive: Primitive, operands: Sequence[Operand]) -> bool:
    if primitive is arithmetic.power and primitive.dtypes(operands)[-1].kind == "i":
        return type(operands[1]) is int and operands[1] >= 0  # NumPy refuses a negative one
    return form_of(primitive) is not None


def _memory_order(
    primitive: Primitive, values: Sequence[Array | Resident], params: Params
) -> Shape | None:
    """How NumPy would lay out the result, which decides whether a later reshape is a view."""
    if all(len(getattr(x, "shape", ())) < 2 for x in values):
        return None
    if primitive in (layout.transpose, layout.copy):
        model = primitive.evaluate(_miniature(values[0]), **params)
    elif type(primitive) is Elementwise or primitive is arithmetic.convert:
        models = [*map(_miniature, values), None]
        dtypes = [None] * len(values) + [bool]
        model = np.nditer(models, ["zerosize_ok"], op_dtypes=dtypes).operands[-1]
    elif primitive.writes:
        model = _miniature(values[0])
    elif primitive is indexing.read:
        picks = [0 if isinstance(axis, int) else slice(None) for axis in params["at"].axes]
        model = _miniature(values[0])[(..., *picks)]
    else:
        return None
    return tuple(sorted(range(model.ndim), key=lambda axis: -abs(model.strides[axis])))


def _miniature(x: Array | Resident) -> Array:
    if isinstance(x, Resident):
        return x.outline(longest=2)
    return np.asarray(np.asarray(x)[(slice(2),) * np.ndim(x)])
