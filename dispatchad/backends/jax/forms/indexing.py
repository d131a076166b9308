"""Reading and writing parts. Blocks go by slices, which XLA updates in place within a loop."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from dispatchad.backends.jax.fences import complete
from dispatchad.backends.jax.forms.table import Unchecked
from dispatchad.primitives.indexing import split_shape
from dispatchad.primitives.layout import leading
from dispatchad.primitives.region import Region

# These also take `unique`, which says that their indices are known not to repeat.
SCATTERS = frozenset({"scatter", "scatter_add"})


def _ranges(shape: tuple[int, ...], at: Region) -> list[range]:
    """For every axis of an array of `shape`, the positions that `at` selects."""
    own = [range(axis, axis + 1) if isinstance(axis, int) else axis for axis in at.axes]
    return [*map(range, leading(shape, len(own))), *own]


def _backwards(ranges: list[range]) -> list[int]:
    return [axis for axis, r in enumerate(ranges) if r.step < 0 and len(r) > 1]


def _ascending(ranges: list[range]) -> list[range]:
    return [
        range(min(r[0], r[-1]), max(r[0], r[-1]) + 1, abs(r.step) if r[1:] else 1) for r in ranges
    ]


def _block(x: jax.Array, ranges: list[range]) -> jax.Array:
    starts, stops, steps = ([getattr(r, end) for r in ranges] for end in ("start", "stop", "step"))
    return lax.slice(x, starts, stops, steps)


def _read(x: jax.Array, at: Region, detach: bool = False) -> jax.Array:
    ranges = _ranges(x.shape, at)
    block = lax.rev(_block(x, _ascending(ranges)), _backwards(ranges))
    return block.reshape(leading(x.shape, len(at.axes)) + at.shape)


def _as_block(base: jax.Array, value: jax.Array, at: Region) -> tuple[jax.Array, list[range]]:
    """`value` with the axes of `base`, and the ascending positions at which it goes."""
    ranges = _ranges(base.shape, at)
    full = jnp.broadcast_to(value.astype(base.dtype), leading(base.shape, len(at.axes)) + at.shape)
    return lax.rev(full.reshape([len(r) for r in ranges]), _backwards(ranges)), _ascending(ranges)


def _is_large_part(block: jax.Array, base: jax.Array) -> bool:
    return 8 * block.size >= base.size


def _padded(block: jax.Array, base: jax.Array, ranges: list[range]) -> jax.Array:
    """`block` among zeros, which XLA fuses with its neighbours."""
    widths = [(r.start, n - r.stop, r.step - 1) for r, n in zip(ranges, base.shape, strict=True)]
    return lax.pad(block, block.dtype.type(0), widths)


def _update(base: jax.Array, value: jax.Array, at: Region, in_place: bool = False) -> jax.Array:
    if 0 in at.shape:
        return base
    block, ranges = _as_block(base, value, at)
    if _is_large_part(block, base):
        return jnp.where(
            _padded(jnp.ones(block.shape, bool), base, ranges), _padded(block, base, ranges), base
        )
    if all(r.step == 1 for r in ranges):
        return lax.dynamic_update_slice(base, complete(block), [r.start for r in ranges])
    return base.at[at.key].set(value.astype(base.dtype))


def _accumulate(base: jax.Array, value: jax.Array, at: Region, in_place: bool = False) -> jax.Array:
    if 0 in at.shape:
        return base
    block, ranges = _as_block(base, value, at)
    if _is_large_part(block, base):
        return base + _padded(block, base, ranges)
    if all(r.step == 1 for r in ranges):
        total = _block(base, ranges) + block
        return lax.dynamic_update_slice(base, complete(total), [r.start for r in ranges])
    return base.at[at.key].add(value.astype(base.dtype))


def _bounds(x: jax.Array, shift: jax.Array, at: Region) -> tuple[list[jax.Array], tuple[int, ...]]:
    """The corner and the shape of the block that holds a window."""
    lead, shape = leading(x.shape, len(at.axes)), x.shape[-len(at.axes) :]
    strides = [shift.dtype.type(math.prod(shape[axis:])) for axis in range(len(shape) + 1)]
    corner = [lax.div(lax.rem(shift, outer), own) for outer, own in itertools.pairwise(strides)]
    return [jnp.zeros_like(shift)] * len(lead) + corner, lead + at.extent


def _read_window(x: jax.Array, shift: jax.Array, at: Region) -> jax.Array:
    return _read(lax.dynamic_slice(x, *_bounds(x, shift, at), allow_negative_indices=False), at)


def _write_window(
    write: Unchecked, base: jax.Array, value: jax.Array, shift: jax.Array, at: Region, **_: bool
) -> jax.Array:
    corner, shape = _bounds(base, shift, at)
    block = write(lax.dynamic_slice(base, corner, shape, allow_negative_indices=False), value, at)
    return lax.dynamic_update_slice(base, complete(block), corner, allow_negative_indices=False)


def _merged(x: jax.Array, span: int, after: int) -> tuple[jax.Array, int]:
    """`x` with its indexed axes as one, and the position of that axis."""
    before, indexed, rest = split_shape(x.shape, span, after)
    return x.reshape(*before, math.prod(indexed), *rest), len(before)


def _row(x: jax.Array, index: jax.Array, axis: int) -> jax.Array:
    row: jax.Array = lax.dynamic_index_in_dim(
        x, index, axis, keepdims=False, allow_negative_indices=False
    )
    return row


def _take(x: jax.Array, indices: jax.Array, span: int, after: int) -> jax.Array | None:
    merged, axis = _merged(x, span, after)
    if not merged.size:  # only on a replay whose guard fails
        return None
    if not indices.ndim:
        return _row(merged, indices, axis)
    return merged.take(indices, axis, mode="clip")


def _scatter(
    how: str,
    base: jax.Array,
    value: jax.Array,
    indices: jax.Array,
    span: int,
    after: int,
    unique: bool = False,
    in_place: bool = False,
) -> jax.Array:
    (merged, axis), value = _merged(base, span, after), value.astype(base.dtype)
    if not indices.ndim:
        old = _row(merged, indices, axis)
        new = old + value if how == "add" else jnp.broadcast_to(value, old.shape)
        written: jax.Array = lax.dynamic_update_index_in_dim(
            merged, complete(new), indices, axis, allow_negative_indices=False
        )
        return written.reshape(base.shape)
    if how == "set" and indices.size > 1 and not unique:  # XLA would let any of several writes win
        indices = jnp.where(_last_writes(indices), indices, merged.shape[axis])
    if indices.size == 1:  # XLA makes a slice of it
        value = complete(value)
    target = merged.at[(..., indices, *[slice(None)] * after)]
    write = target.add if how == "add" else target.set
    return write(value, mode="drop", unique_indices=unique).reshape(base.shape)


def _last_writes(indices: jax.Array) -> jax.Array:
    flat = indices.ravel()
    order = jnp.argsort(flat, stable=True)
    is_last = jnp.append(flat[order][1:] != flat[order][:-1], True)[: flat.size]
    return jnp.zeros(flat.size, bool).at[order].set(is_last).reshape(indices.shape)


FORMS: dict[str, Callable[..., Any]] = {
    "slice": _read,
    "update": _update,
    "accumulate": _accumulate,
    "read_window": _read_window,
    "update_window": functools.partial(_write_window, _update),
    "accumulate_window": functools.partial(_write_window, _accumulate),
    "take": _take,
    "scatter": functools.partial(_scatter, "set"),
    "scatter_add": functools.partial(_scatter, "add"),
    "last_writes": _last_writes,
    "nonzero": lambda mask, count: jnp.flatnonzero(mask, size=count),
}
