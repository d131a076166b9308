"""A call that keeps its 64-bit types within a `jax.jit` or `jax.vmap` that has x64 off.

Tracing under `enable_x64` is not enough. JAX batches and lowers later, under the caller's
setting, and its rules for argmax, scatter and others then mix 32 and 64 bits.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
from jax.core import AbstractValue
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

_Function: TypeAlias = Callable[..., Sequence[jax.Array]]
_call = Primitive("dispatchad_x64")
_call.multiple_results = True


def call_in_x64(function: _Function, *arrays: jax.Array) -> Sequence[jax.Array]:
    """`function` must be pure, and close over no tracer."""
    with jax.enable_x64(True):
        return list(_call.bind(*arrays, function=function))


def _evaluate(*arrays: jax.Array, function: _Function) -> Sequence[jax.Array]:
    with jax.enable_x64(True):
        return function(*arrays)


def _result_types(*types: AbstractValue, function: _Function) -> Sequence[AbstractValue]:
    with jax.enable_x64(True):
        return list(jax.make_jaxpr(function)(*types).out_avals)


def _lower(context: mlir.LoweringRuleContext, *operands: object, function: _Function) -> Any:
    with jax.enable_x64(True):
        return mlir.lower_fun(function, multiple_results=True)(context, *operands)


def _batch(
    _: object, arrays: Sequence[jax.Array], axes: Sequence[int | None], *, function: _Function
) -> tuple[Sequence[jax.Array], list[int | None]]:
    is_batched = any(axis is not None for axis in axes)
    results = call_in_x64(jax.vmap(function, tuple(axes)) if is_batched else function, *arrays)
    return results, [0 if is_batched else None] * len(results)


_call.def_impl(_evaluate)
_call.def_abstract_eval(_result_types)
mlir.register_lowering(_call, _lower)
batching.fancy_primitive_batchers[_call] = _batch
