"""Reading `x`, seeds and the function's output."""

import inspect
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dispatchad.backends import Backend, owner_of
from dispatchad.errors import InputError
from dispatchad.ir import DType, Instruction, Shape, Value
from dispatchad.ir.devices import is_tracer, on_host
from dispatchad.ir.nesting import outlived
from dispatchad.primitives.arithmetic import cast, real
from dispatchad.primitives.layout import reshape_to
from dispatchad.structures import flatten
from dispatchad.tracking import TrackedReal, strong_operand
from dispatchad.tracking.exits import PLAIN, status
from dispatchad.tracking.tracked import stripped
from dispatchad.trees import is_dataclass

FLOAT = np.dtype(float)
_OUTPUT = "the function's output"


def tracer_refused(what: str) -> InputError:
    return InputError(
        f"{what} is being traced by jax.jit or the like, so it has no numbers to record with. "
        "Compile a tape outside, and call its .as_jax() inside"
    )


def _not_numbers(x: object, what: str, error: Exception) -> InputError:
    lists = "or a rectangular list of numbers"
    if what != "w":  # which goes with the output as one vector
        lists = "a rectangular list of numbers, or a dict or dataclass of these"
    message = f"{what} must be a number, an array, {lists}, not this {type(x).__name__}"
    if what == _OUTPUT and type(x) is tuple and len(x) == 2:
        return InputError(f"{message}. For a pair (y, aux), use value_and_gradient's has_aux=True")
    return InputError(f"{message} ({error})" if isinstance(x, list | tuple | int) else message)


def check_unmasked(x: object, what: str) -> None:
    if "numpy.ma" in sys.modules and isinstance(x, np.ma.MaskedArray) and np.ma.is_masked(x):
        raise InputError(f"{what} has masked entries; fill or drop them first")


def read_numbers(x: Any, what: str, backend: Backend | None = None) -> Value:
    """`x` as floats, real or complex: a plain array or scalar, maybe `x` itself, or an instruction.

    An array that `backend` owns is left on its device.
    """
    if type(x) is np.ndarray and x.dtype is FLOAT:
        return x
    if type(x) is TrackedReal and x.node.dtype is FLOAT:
        return outlived(x.node)
    value: Value
    if backend is not None and backend.owns(x):
        on_device: Value = backend.conformed(x, x.shape, _floating(x.dtype))
        return on_device
    if is_tracer(x):
        raise tracer_refused(what)
    check_unmasked(x, what)
    try:
        array = np.asarray(on_host(x)) if status(x) is PLAIN else None
        if array is None or array.dtype.kind == "O":
            value = outlived(strong_operand(stripped(x) if array is None else array))
        else:
            value = array
    except (TypeError, ValueError, OverflowError) as error:
        raise _not_numbers(x, what, error) from None
    if value.dtype.kind not in "biufc":
        raise InputError(
            f"{what} must hold real numbers or complex ones, not {type(x).__name__} ({value.dtype})"
        )
    return cast(value, _floating(value.dtype))


def _floating(dtype: DType) -> DType:
    return np.dtype(dtype.char) if dtype.kind in "fc" else FLOAT


def any_complex(*values: Value) -> bool:
    return any(x.dtype.kind == "c" for x in values)


def read_point(x: object, backend: Backend | None = None) -> list[Value]:
    """One value for each input that `x` stands for."""
    if type(x) is not tuple:
        return [read_numbers(x, "x", backend)]
    if not x:
        raise InputError("x is an empty tuple; give at least one input")
    return [read_numbers(one, f"x[{i}]", backend) for i, one in enumerate(x)]


def fit_seed(seed: Value, shape: Shape, dtype: DType, name: str) -> Value:
    size = math.prod(shape)
    if seed.shape not in (shape, (size,)) and (seed.shape, size) != ((), 1):
        raise InputError(f"{name} has shape {seed.shape}, but it must have shape {shape}")
    if any_complex(seed) and dtype.kind != "c":
        raise InputError(
            f"{name} is complex, but what it goes with is real. Take the products with "
            f"{name}.real and {name}.imag separately"
        )
    if type(seed) is Instruction:
        return reshape_to(cast(seed, dtype), shape)
    fitted: Value = owner_of(seed).conformed(seed, shape, dtype)
    return fitted


def fit_cotangent(w: Value, shape: Shape, y: Value, point: Sequence[Value]) -> Value:
    """At a complex point `w` weighs the output as in `Re vdot(w, y)`, even if that is real."""
    if any_complex(*point) and not any_complex(y):
        w = real(w) if type(w) is Instruction else w.real
    return fit_seed(w, shape, y.dtype, "w")


def read_output(y: object) -> Value:
    if y is None:
        raise InputError(
            "the function returned None. Return its value, or if it writes into an array `y`, "
            "use jacobian(f_, y, x)"
        )
    if isinstance(y, dict) or is_dataclass(y):
        y = flatten(y)[0]
    return read_numbers(y, _OUTPUT)


def read_args(args: object) -> tuple[Any, ...]:
    """As in SciPy, anything but a tuple is a single argument."""
    return args if isinstance(args, tuple) else () if args is None else (args,)


def explain_arity(
    error: TypeError, f: Callable[..., object], inputs: int, extras: int, is_tuple: bool
) -> None:
    """Explain an error from calling `f`, if the number of arguments is its cause."""
    try:
        signature = inspect.signature(f)
    except (TypeError, ValueError):
        return
    try:
        signature.bind(*range(inputs + extras))
    except TypeError:
        if is_tuple:
            raise InputError(
                f"x is a tuple, so the function is called with its {inputs} entries as separate "
                f"arguments, which does not fit {signature}. To pass them as one array, use a list"
            ) from None
        error.add_note(
            f"dispatchad calls f(x, *args), here with {extras} in args. Pass data as args=(...), "
            "and several inputs to differentiate as a tuple: gradient(f, (a, b))"
        )


def check_callable(f: object) -> None:
    if not callable(f):
        raise InputError(
            f"f must be a function, a tape or a compiled tape, not this {type(f).__name__}. Pass "
            "the function itself, uncalled, in the order gradient(f, x) or gradient_(result, f, x)"
        )


def check_writable_output(y: object) -> None:
    if not isinstance(y, np.ndarray) or y.dtype.kind not in "fc" or not y.flags.writeable:
        raise InputError(
            "in the form (f_, y, x), y must be a writeable array of floats. To pass further "
            "arguments to f(x), use args=(...)"
        )
