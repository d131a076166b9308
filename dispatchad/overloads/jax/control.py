"""`jax.jit` and the control flow of jax.lax, run as plain Python so that they are recorded."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dispatchad.overloads.jax import differences
from dispatchad.overloads.jax.arrays import immutable, jax, on_numpy
from dispatchad.rewriting import see
from dispatchad.tracking import Tracked, TrackedNumber
from dispatchad.tracking.exits import PLAIN, reaches_active, status
from dispatchad.tracking.immutability import is_immutable

# Their functions only move leaves about, so they take tracked values as they are.
TREE_MODULES = frozenset({"jax.tree", "jax.tree_util", "jax._src.tree", "jax._src.tree_util"})
IN_PYTHON: dict[int, Callable[..., Any]] = {}
_JITTED = type(jax.jit(abs))


def is_jitted(function: Any) -> bool:
    return type(function) is _JITTED and hasattr(function, "__wrapped__")


def _as_jaxs(tree: Any) -> Any:
    """As JAX hands arguments to a function that it traces: NumPy's arrays become its own."""

    def convert(leaf: Any) -> Any:
        is_array = isinstance(leaf, Tracked | np.ndarray) and type(leaf) is not TrackedNumber
        return immutable(leaf, leaf) if is_array and not is_immutable(leaf) else leaf

    return jax.tree.map(convert, tree)


def call_jitted(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    inner, leaves = function.__wrapped__, jax.tree.leaves((args, kwargs))
    if _is_traced(leaves) or (status(leaves) is PLAIN and not reaches_active((inner, leaves))):
        return function(*args, **kwargs)
    return see(inner)(*_as_jaxs(args), **_as_jaxs(kwargs))


def _is_traced(leaves: list[Any]) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)


def _in_python(original: Any) -> Callable[[Any], Any]:
    """Even on plain arguments, since a body may close over tracked values."""

    def register(function: Any) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            is_traced = _is_traced(jax.tree.leaves((args, kwargs)))
            return (original if is_traced else function)(*args, **kwargs)

        IN_PYTHON[id(original)] = call
        return function

    return register


def _arrays(tree: Any) -> Any:
    """For a loop's state, in which Python's numbers become arrays too."""
    return _as_jaxs(
        jax.tree.map(lambda leaf: np.asarray(leaf) if type(leaf) is float else leaf, tree)
    )


@_in_python(jax.lax.stop_gradient)
def _stop_gradient(x: Any) -> Any:
    def stop(leaf: Any) -> Any:
        return on_numpy(differences.stop_gradient, leaf) if isinstance(leaf, Tracked) else leaf

    return jax.tree.map(stop, x)


@_in_python(jax.lax.cond)
def _cond(pred: Any, true_fun: Any, false_fun: Any, *operands: Any, **named: Any) -> Any:
    operands += (named["operand"],) if "operand" in named else ()
    return see(true_fun if pred else false_fun)(*_arrays(operands))


@_in_python(jax.lax.switch)
def _switch(index: Any, branches: Any, *operands: Any) -> Any:
    return see(branches[min(max(int(index), 0), len(branches) - 1)])(*_arrays(operands))


@_in_python(jax.lax.while_loop)
def _while_loop(cond_fun: Any, body_fun: Any, init_val: Any) -> Any:
    state = _arrays(init_val)
    while see(cond_fun)(state):
        state = see(body_fun)(state)
    return state


@_in_python(jax.lax.fori_loop)
def _fori_loop(lower: Any, upper: Any, body_fun: Any, init_val: Any, unroll: Any = None) -> Any:
    state = _arrays(init_val)
    for i in range(int(lower), int(upper)):
        state = see(body_fun)(i, state)
    return state


@_in_python(jax.lax.scan)
def _scan(
    f: Any, init: Any, xs: Any = None, length: Any = None, reverse: bool = False, unroll: Any = 1
) -> Any:
    columns, structure = jax.tree.flatten(_as_jaxs(xs))
    lengths = {len(column) for column in columns} | ({int(length)} if length is not None else set())
    if len(lengths) != 1 or 0 in lengths:
        raise ValueError(f"to be recorded, scan needs one positive length, not {sorted(lengths)}")
    state, emitted, order = _arrays(init), [], -1 if reverse else 1
    for i in range(lengths.pop())[::order]:
        state, y = see(f)(state, structure.unflatten([column[i] for column in columns]))
        emitted.append(y)
    return state, jax.tree.map(lambda *ys: on_numpy(see(np.stack), ys), *emitted[::order])


@_in_python(jax.lax.map)
def _map(f: Any, xs: Any, batch_size: Any = None) -> Any:
    return _scan(lambda state, x: (state, see(f)(x)), None, xs)[1]
