"""Keeping XLA from fusing.

On a CPU it drops an optimisation barrier before it fuses, but not a branch. A GPU waits for the
host at every branch, so it gets only the barrier. The platform is not known until JAX lowers, so
a fence is a primitive. (`lax.platform_dependent` would itself lower to a branch.)
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.typing import ArrayLike

_Body: TypeAlias = Callable[..., Sequence[jax.Array]]
_Types: TypeAlias = tuple[ShapedArray, ...]
_fence = Primitive("dispatchad_fence")
_fence.multiple_results = True


def fenced(compute: Callable[[], Sequence[ArrayLike]]) -> list[jax.Array]:
    """`compute()`, which XLA does not fuse with what uses its results."""
    traced = jax.make_jaxpr(compute)()

    def body(*captured: jax.Array) -> Sequence[jax.Array]:
        return jax.core.eval_jaxpr(traced.jaxpr, captured)

    return list(_fence.bind(*traced.consts, body=body, types=tuple(traced.out_avals)))


def complete(block: jax.Array) -> jax.Array:
    """A block to write into an array, computed in full before the write begins.

    XLA on a CPU may fuse `y[1:] = sin(y[:-1])` into one pass that reads what it has just written.
    """
    is_at_risk = block.size > 1 and isinstance(block, jax.core.Tracer)
    return fenced(lambda: [block])[0] if is_at_risk else block


def _behind_branch(*captured: jax.Array, body: _Body, types: _Types) -> list[jax.Array]:
    made: list[jax.Array] = lax.cond(
        lax.optimization_barrier(True),
        lambda: list(body(*captured)),
        lambda: [jnp.zeros(x.shape, x.dtype) for x in types],
    )
    return made


def _behind_barrier(*captured: jax.Array, body: _Body, types: _Types) -> list[jax.Array]:
    return list(lax.optimization_barrier(body(*captured)))


def _lower(form: _Body, context: mlir.LoweringRuleContext, *operands: object, **params: Any) -> Any:
    with jax.enable_x64(True):
        return mlir.lower_fun(form, multiple_results=True)(context, *operands, **params)


def _batch(
    _: object, arrays: Sequence[jax.Array], axes: Sequence[int | None], body: _Body, types: _Types
) -> tuple[list[jax.Array], list[int | None]]:
    is_batched = any(axis is not None for axis in axes)
    mapped = jax.vmap(body, tuple(axes)) if is_batched else body
    return fenced(lambda: mapped(*arrays)), [0 if is_batched else None] * len(types)


def _push(arrays: Sequence[jax.Array], tangents: Sequence[Any], **params: Any) -> Any:
    """For a caller's `jax.grad`. JAX knows how to reverse a branch, so this keeps it everywhere."""
    seeds = tuple(map(ad.instantiate_zeros, tangents))
    return jax.jvp(functools.partial(_behind_branch, **params), tuple(arrays), seeds)


_fence.def_impl(lambda *captured, body, types: body(*captured))
_fence.def_abstract_eval(lambda *_, body, types: types)
mlir.register_lowering(_fence, functools.partial(_lower, _behind_barrier))
mlir.register_lowering(_fence, functools.partial(_lower, _behind_branch), platform="cpu")
batching.fancy_primitive_batchers[_fence] = _batch
ad.primitive_jvps[_fence] = _push
