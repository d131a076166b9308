"""A call that keeps its 64-bit types within a `jax.jit` or `jax.vmap` that has x64 off.

Tracing under `enable_x64` is not enough. JAX batches and lowers later, under the caller's
setting, and its rules for argmax, scatter and others then mix 32 and 64 bits.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

_call = Primitive("dispatchad_x64")
_call.multiple_results = True


def call_in_x64(function: Callable[..., Sequence[Any]], *arrays: Any) -> Sequence[Any]:
    """`function` must be pure, and close over no tracer."""
    with jax.enable_x64(True):
        return list(_call.bind(*arrays, function=function))


def _evaluate(*arrays: Any, function: Any) -> Any:
    with jax.enable_x64(True):
        return function(*arrays)


def _result_types(*types: Any, function: Any) -> Any:
    with jax.enable_x64(True):
        return jax.make_jaxpr(function)(*types).out_avals


def _lower(context: Any, *operands: Any, function: Any) -> Any:
    with jax.enable_x64(True):
        return mlir.lower_fun(function, multiple_results=True)(context, *operands)


def _batch(_: Any, arrays: Any, axes: Any, *, function: Any) -> Any:
    is_batched = any(axis is not None for axis in axes)
    results = call_in_x64(jax.vmap(function, tuple(axes)) if is_batched else function, *arrays)
    return results, [0 if is_batched else None] * len(results)


_call.def_impl(_evaluate)
_call.def_abstract_eval(_result_types)
mlir.register_lowering(_call, _lower)
batching.fancy_primitive_batchers[_call] = _batch
