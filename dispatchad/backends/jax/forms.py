"""Each primitive in JAX. One without a form here runs on the host, as a callback."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dispatchad.primitives import indexing, layout
from dispatchad.primitives.region import Region
from dispatchad.tape import Instruction

# JAX's versions of these differ from NumPy's at special values or by dtype.
_ONLY_ON_HOST = frozenset({"spacing", "bitwise_count"})


def _indices_last(shape: tuple[int, ...], span: int, after: int) -> tuple[int, ...]:
    before, indexed, rest = indexing.split_shape(shape, span, after)
    return (*before, math.prod(indexed), *rest)


def _take(x: Any, indices: Any, span: int, after: int) -> Any:
    return jnp.take(
        x.reshape(_indices_last(x.shape, span, after)), indices, -1 - after, mode="clip"
    )


def _scatter(how: str, base: Any, value: Any, indices: Any, span: int, after: int) -> Any:
    merged = base.reshape(_indices_last(base.shape, span, after))
    if how == "set" and indices.size > 1:  # XLA would let any of several writes win
        indices = jnp.where(_last_writes(indices), indices, merged.shape[-1 - after])
    target = merged.at[(..., indices, *[slice(None)] * after)]
    return getattr(target, how)(value, mode="drop").reshape(base.shape)


def _last_writes(indices: Any) -> Any:
    flat = indices.ravel()
    order = jnp.argsort(flat, stable=True)
    is_last = jnp.append(flat[order][1:] != flat[order][:-1], True)[: flat.size]
    return jnp.zeros(flat.size, bool).at[order].set(is_last).reshape(indices.shape)


def _accumulate(base: Any, value: Any, at: Region) -> Any:
    """As a pad, which XLA fuses with its neighbours, where the part is not tiny."""
    ranges = [range(axis, axis + 1) if isinstance(axis, int) else axis for axis in at.axes]
    if 8 * value.size < base.size or not all(r and r.step > 0 for r in ranges):
        return base.at[at.key].add(value)
    lead = layout.leading(base.shape, len(ranges))
    widths = [
        (r[0], n - 1 - r[-1], r.step - 1)
        for r, n in zip(ranges, base.shape[len(lead) :], strict=True)
    ]
    block = value.reshape(*lead, *map(len, ranges))
    return base + lax.pad(block, base.dtype.type(0), [(0, 0, 0)] * len(lead) + widths)


def _join(*pieces: Any, axis: int, parts: Any) -> Any:
    return (jnp.concatenate if isinstance(parts[0], range) else jnp.stack)(pieces, axis)


def _convert(x: Any, dtype: np.dtype[Any]) -> Any:
    return (jnp.real(x) if dtype.kind in "fiu" else x).astype(dtype)


def _stacked(solver: Callable[..., Any]) -> Callable[..., Any]:
    def solve(a: Any, b: Any, **params: Any) -> Any:
        stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        if a.ndim == 2 < b.ndim and b.size:
            columns = jnp.moveaxis(b, -2, 0)
            solved = solver(a, columns.reshape(len(columns), -1), **params)
            return jnp.moveaxis(solved.reshape(columns.shape), 0, -2)
        return solver(*[jnp.broadcast_to(m, stack + m.shape[-2:]) for m in (a, b)], **params)

    return solve


FORMS: dict[str, Callable[..., Any]] = {
    "scale": lambda a, b: jnp.where((a == 0) | (b == 0), 0, a * b),
    "where": jnp.where,
    "convert": _convert,
    "imag": jnp.imag,
    "conjugate": jnp.conjugate,
    "reshape": lambda x, old, new: x.reshape(layout.leading(x.shape, len(old)) + new),
    "transpose": lambda x, order: x.transpose(layout.full_order(order, x.ndim)),
    "broadcast": lambda x, old, new: jnp.broadcast_to(x, layout.leading(x.shape, len(old)) + new),
    "sum": lambda x, axes: jnp.sum(x, axes, x.dtype),
    "max": lambda x, axes: jnp.max(x, axes),
    "min": lambda x, axes: jnp.min(x, axes),
    "prod": lambda x: jnp.prod(x, -1, x.dtype),
    "argmax": lambda x: jnp.argmax(x, -1),
    "argmin": lambda x: jnp.argmin(x, -1),
    "cumsum": lambda x: jnp.cumsum(x, -1, x.dtype),
    "cumprod": lambda x: jnp.cumprod(x, -1, x.dtype),
    "slice": lambda x, at: x[at.key],
    "update": lambda base, value, at: base.at[at.key].set(value),
    "accumulate": _accumulate,
    "take": _take,
    "scatter": functools.partial(_scatter, "set"),
    "scatter_add": functools.partial(_scatter, "add"),
    "last_writes": _last_writes,
    "nonzero": lambda mask, count: jnp.flatnonzero(mask, size=count),
    "join": _join,
    "matmul": functools.partial(jnp.matmul, precision=lax.Precision.HIGHEST),
    "solve": _stacked(jnp.linalg.solve),
    "solve_triangular": _stacked(functools.partial(lax.linalg.triangular_solve, left_side=True)),
    "cholesky": functools.partial(lax.linalg.cholesky, symmetrize_input=False),
}


def form_of(primitive: Any) -> Callable[..., Any] | None:
    if primitive.name in FORMS:
        return FORMS[primitive.name]
    name = getattr(getattr(primitive, "ufunc", None), "__name__", "")
    is_numpys = name not in _ONLY_ON_HOST and getattr(np, name, None) is getattr(
        primitive, "ufunc", 0
    )
    return getattr(jnp, name, None) if is_numpys else None


def _on_host(entry: Instruction, *operands: Any) -> tuple[Any, Any]:
    def call(*raw: Any) -> tuple[Any, Any]:
        pairs = zip(raw, operands_types, strict=True)
        values = [np.array(x).view(dtype).reshape(shape)[()] for x, (shape, dtype) in pairs]
        try:
            with np.errstate(all="ignore"):
                result, succeeded = entry.primitive.evaluate(*values, **entry.params), True
        except Exception:
            result, succeeded = np.zeros(entry.shape), False
        return np.ravel(np.asarray(result, entry.dtype)).view(np.uint8), np.bool_(succeeded)

    # Bytes cross the boundary: XLA's threads do not see `enable_x64`, and would round to float32.
    operands_types = [(x.shape, x.dtype) for x in operands]
    size = math.prod(entry.shape) * entry.dtype.itemsize
    types = (jax.ShapeDtypeStruct((size,), np.uint8), jax.ShapeDtypeStruct((), bool))
    raw, succeeded = jax.pure_callback(call, types, *[x.ravel().view(np.uint8) for x in operands])
    return raw.view(entry.dtype).reshape(entry.shape), succeeded


def apply(entry: Instruction, operands: list[Any]) -> tuple[Any, Any]:
    """The result of an instruction, and whether it succeeded if it could fail, else None."""
    if entry.primitive.name == "guard":
        return operands[0], operands[0] == entry.params["expected"]
    if 0 in entry.shape:
        return jnp.zeros(entry.shape, entry.dtype), None
    form = form_of(entry.primitive)
    if form is None:
        return _on_host(entry, *operands)
    result = form(*operands, **entry.params).astype(entry.dtype)
    # Where LAPACK makes NumPy raise, JAX gives inf or NaN.
    return result, jnp.isfinite(result).all() if entry.primitive.can_fail else None
