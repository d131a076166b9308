"""Reading, writing and joining parts of arrays, each in time proportional to the part.

`in_place=True` on a write promises that nothing will read the old array again. Whoever makes
that promise reads parts of the array with `detach=True`, so that no view of it survives.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dispatchad.ir import Array, Instruction, Params, Primitive, Shape, Value, dtype_of, shape_of
from dispatchad.ir.primitive import Type
from dispatchad.primitives.arithmetic import where
from dispatchad.primitives.layout import leading, reshape_to, zeros
from dispatchad.primitives.operation import Operation, Sample, Transpose, draw, like_first, sample
from dispatchad.primitives.region import Region, along, region


class Patch(NamedTuple):
    """A cotangent that is zero but for one part: the write that would add it to a total."""

    primitive: Operation
    operands: tuple[Value, ...]
    params: Params


def write(
    primitive: Primitive, base: Value, *operands: Value, owned: bool, **params: object
) -> Value:
    """Apply a write, in place if `base` is `owned` and no tape holds it as a constant."""
    if owned:
        tape = base.tape if type(base) is Instruction else None
        for operand in operands:
            if type(operand) is Instruction and operand.tape is not tape:
                owned = False
    return primitive(base, *operands, in_place=owned, **params)


def _writable(base: Array, in_place: bool) -> Array:
    if in_place:
        return base
    return np.array(base, order="C" if 0 in base.strides else "K")


# Basic indexing.
def _read(x: Array, *, at: Region, detach: bool = False) -> Any:
    part = x[at.key]
    if not part.ndim:
        return part[()]
    return part.copy("K") if detach else part


def _update(base: Array, value: Array, *, at: Region, in_place: bool = False) -> Array:
    base = _writable(base, in_place)
    base[at.key] = value
    return base


def _accumulate(base: Array, value: Array, *, at: Region, in_place: bool = False) -> Array:
    base = _writable(base, in_place)
    if base.ndim == len(at.axes) and not at.shape:
        base[at.axes] += value
    else:
        part = base[at.key]
        part += value
    return base


def _pull_written_part(cotangent: Value, *_: Value, at: Region, in_place: bool = False) -> Value:
    return read(cotangent, at=at, detach=True)


def _pull_update_base(cotangent: Value, *_: Value, at: Region, in_place: bool = False) -> Value:
    blank = zeros(leading(cotangent.shape, len(at.axes)) + at.shape, cotangent.dtype)
    return write(update, cotangent, blank, owned=in_place, at=at)


def _write_samples() -> list[Sample]:
    return [
        sample(draw(6, 7), draw(4, 5), at=region(range(1, 5), range(6, 1, -1))),
        sample(draw(6, 7), draw(), at=region(2, 3)),
    ]


read = Operation(
    "slice",
    _read,
    lambda x, at, detach=False: (leading(x.shape, len(at.axes)) + at.shape, x.dtype),
    [Transpose(lambda cotangent, x, at, **_: Patch(accumulate, (cotangent,), {"at": at}))],
    lambda: [sample(s.operands[0], **s.params) for s in _write_samples()],
    linear=True,
)
update = Operation(
    "update",
    _update,
    like_first,
    [Transpose(_pull_update_base), Transpose(_pull_written_part)],
    _write_samples,
    linear=True,
    writes=True,
)
accumulate: Operation = Operation(
    "accumulate",
    _accumulate,
    like_first,
    [Transpose(lambda cotangent, *_, **__: cotangent), Transpose(_pull_written_part)],
    _write_samples,
    linear=True,
    writes=True,
)


def part_along(x: Value, axis: int, part: int | range) -> Value:
    """`part` of one negative axis of `x`."""
    return read(x, at=along(x.shape, axis, part))


# Indexing by arrays. The indices are in range and not negative. They address `span` adjacent axes
# as if those were one, and `after` more axes follow.
def split_shape(shape: Shape, span: int, after: int) -> tuple[Shape, Shape, Shape]:
    stop = len(shape) - after
    return shape[: stop - span], shape[stop - span : stop], shape[stop:]


def _fancy_key(shape: Shape, indices: Array, span: int, after: int) -> tuple[Any, ...]:
    indexed = split_shape(shape, span, after)[1]
    if span > 1:
        coordinates = np.unravel_index(np.ravel(indices), indexed)
        return (..., *[c.reshape(shape_of(indices)) for c in coordinates], *[slice(None)] * after)
    return (..., indices, *[slice(None)] * after)


def _merged(x: Array, span: int, after: int) -> Array:
    before, indexed, rest = split_shape(x.shape, span, after)
    return x.reshape((*before, math.prod(indexed), *rest))


def _take(x: Array, indices: Array, *, span: int, after: int) -> Array:
    if x.flags.c_contiguous:
        return _merged(x, span, after).take(indices, -1 - after)
    return np.array(x[_fancy_key(x.shape, indices, span, after)], order="C")[()]


def _taken(x: Value, indices: Value, *, span: int, after: int) -> Type:
    before, _, rest = split_shape(x.shape, span, after)
    return before + shape_of(indices) + rest, x.dtype


def _scatter(
    assign: Callable[..., None],
    base: Array,
    value: Array,
    indices: Array,
    span: int,
    after: int,
    in_place: bool = False,
) -> Array:
    base = _writable(base, in_place)
    target = base
    if base.flags.c_contiguous:
        target, span = _merged(base, span, after), 1
    key = _fancy_key(target.shape, indices, span, after)
    assign(target, key[1] if target.ndim == 1 else key, value)
    return base


def _assign_in_order(target: Array, key: Array | tuple[Any, ...], value: Array) -> None:
    # NumPy lets the last of several writes win only if it walks them in C order.
    parts = key if isinstance(key, tuple) else (key,)
    ordered = tuple(np.array(p, order="C") if isinstance(p, np.ndarray) else p for p in parts)
    target[ordered] = np.array(value, order="C")


def _last_writes(indices: Array) -> Array:
    flat = np.ravel(indices)
    survives = np.zeros(flat.size, bool)
    survives[flat.size - 1 - np.unique(flat[::-1], return_index=True)[1]] = True
    return survives.reshape(np.shape(indices))[()]


def _pull_scattered(
    cotangent: Value, base: Value, value: Value, indices: Value, in_place: bool = False, **axes: int
) -> Value:
    return take(cotangent, indices, **axes)


def _pull_last_scattered(
    cotangent: Value, base: Value, value: Value, indices: Value, in_place: bool = False, **axes: int
) -> Value:
    taken = take(cotangent, indices, **axes)
    if not shape_of(indices):
        return taken
    survives = last_writes(indices)
    if type(survives) is not Instruction and survives.all():
        return taken
    return where(reshape_to(survives, survives.shape + (1,) * axes["after"]), taken, 0)


def _pull_scatter_base(
    cotangent: Value, base: Value, value: Value, indices: Value, in_place: bool = False, **axes: int
) -> Value:
    blank = zeros(*_taken(cotangent, indices, **axes))
    return write(scatter, cotangent, blank, indices, owned=in_place, **axes)


def _scatter_samples() -> list[Sample]:
    return [
        sample(draw(5, 6), draw(4, 6), np.array([3, 0, 3, 1]), span=1, after=1),
        sample(draw(2, 3, 4), draw(2, 2, 2), np.array([[11, 0], [5, 5]]), span=2, after=0),
        sample(draw(4), draw(), np.intp(2), span=1, after=0),
    ]


last_writes = Operation(
    "last_writes",
    _last_writes,
    lambda indices: (indices.shape, np.dtype(bool)),
    [None],
    lambda: [sample(np.array([3, 0, 3, 1]))],
)
take = Operation(
    "take",
    _take,
    _taken,
    [Transpose(lambda cotangent, x, at, **axes: Patch(scatter_add, (cotangent, at), axes)), None],
    lambda: [sample(s.operands[0], s.operands[2], **s.params) for s in _scatter_samples()],
    linear=True,
)
scatter = Operation(
    "scatter",
    functools.partial(_scatter, _assign_in_order),
    like_first,
    [Transpose(_pull_scatter_base), Transpose(_pull_last_scattered), None],
    _scatter_samples,
    linear=True,
    writes=True,
)
scatter_add: Operation = Operation(
    "scatter_add",
    functools.partial(_scatter, np.add.at),
    like_first,
    [Transpose(lambda cotangent, *_, **__: cotangent), Transpose(_pull_scattered), None],
    _scatter_samples,
    linear=True,
    writes=True,
)


def terms_scattered(shape: Shape, indices: Value, *, span: int, after: int) -> int:
    """How many terms `scatter_add` may add to one entry of an array of `shape`, roughly.

    A modest number among far more entries counts as one, as it is not worth a pass over them all.
    """
    count, entries = math.prod(shape_of(indices)), math.prod(split_shape(shape, span, after)[1])
    return count if 16 * count >= min(entries, 1 << 16) else 1


def _nonzero(mask: Array, *, count: int) -> Array:
    found = np.flatnonzero(mask)
    # Another count means that a guard fails; until it is checked, stay in range.
    return found if found.size == count else np.zeros(count, np.intp)


nonzero = Operation(
    "nonzero",
    _nonzero,
    lambda mask, count: ((count,), np.dtype(np.intp)),
    [None],
    lambda: [sample(np.array([[True, False], [True, True]]), count=3)],
)


# Joining.
class _Join(Operation):
    """Its rule depends on the operand's position: each takes back its own part."""

    def rule(self, position: int) -> Transpose:
        return _own_part(position)


@functools.lru_cache(maxsize=1024)
def _own_part(position: int) -> Transpose:
    def pull(cotangent: Value, *_: Value, axis: int, parts: Sequence[int | range]) -> Value:
        return part_along(cotangent, axis, parts[position])

    return Transpose(pull)


def _join(*pieces: Array, axis: int, parts: Sequence[int | range]) -> Array:
    if isinstance(parts[0], range):
        return np.concatenate(pieces, axis)
    stacked = np.array(pieces)
    return stacked if axis == -stacked.ndim else np.moveaxis(stacked, 0, axis).copy()


def _joined(*pieces: Value, axis: int, parts: Sequence[int | range]) -> Type:
    shape, last = list(shape_of(pieces[0])), parts[-1]
    if isinstance(last, range):
        shape[axis] = last.stop
    else:
        shape.insert(len(shape) + 1 + axis, len(parts))
    return tuple(shape), dtype_of(pieces[0])


# Pieces of one dtype, laid along a negative axis: at ranges of an old axis, or along a new one.
join = _Join(
    "join",
    _join,
    _joined,
    [_own_part(0)],
    lambda: [
        sample(
            draw(2, 7), draw(0, 7), draw(3, 7), axis=-2, parts=(range(2), range(2, 2), range(2, 5))
        ),
        sample(draw(9), draw(9, seed=1), axis=-1, parts=(0, 1)),
        sample(draw(), draw(seed=1), axis=-1, parts=(0, 1)),
    ],
    linear=True,
)


def concatenate(pieces: Sequence[Value], axis: int) -> Value:
    parts, start = [], 0
    for piece in pieces:
        parts.append(range(start, start + piece.shape[axis]))
        start += piece.shape[axis]
    return join(*pieces, axis=axis, parts=tuple(parts))


def stack(pieces: Sequence[Value], axis: int) -> Value:
    return join(*pieces, axis=axis, parts=tuple(range(len(pieces))))
