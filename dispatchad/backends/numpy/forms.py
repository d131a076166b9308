"""Each step as a NumPy call that writes into the workspace."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from dispatchad.backends.lowering.buffers import View
from dispatchad.backends.lowering.steps import COPY, Step
from dispatchad.ir import Array, DType, Primitive
from dispatchad.primitives import arithmetic, indexing, layout, linalg
from dispatchad.primitives.arithmetic import has_nan


def _scale(out: Array, a: Array, b: Array, mask: Array) -> None:
    np.multiply(a, b, out)
    if has_nan(out):
        for factor in (a, b):
            np.copyto(out, 0, where=np.equal(factor, 0, mask))


def _where(out: Array, condition: Array, a: Array, b: Array) -> None:
    np.copyto(out, b)
    np.copyto(out, a, where=condition)


def _convert(out: Array, x: Array, dtype: DType) -> None:
    np.copyto(out, x.real if dtype.kind in "fiu" else x, "unsafe")


def _matmul(out: Array, a: Array, b: Array) -> None:
    if 0 in a.strides or 0 in b.strides:
        out[...] = linalg.matmul.evaluate(a, b)
    else:
        np.matmul(a, b, out)


def _evaluate(primitive: Primitive, out: Array, *operands: Array, **params: object) -> None:
    out[...] = primitive.evaluate(*[x if x.shape else x[()] for x in operands], **params)


def _take_one(out: Array, rows: Array, index: Array) -> None:
    out[...] = rows[index[()]]


def _scatter_one(rows: Array, value: Array, index: Array) -> None:
    rows[index[()]] = value


def _scatter_add_one(rows: Array, value: Array, index: Array) -> None:
    rows[index[()]] += value


def _at_one_index(
    step: Step, workspace: Array, out: Array, operands: list[Array]
) -> Callable[[], None] | None:
    """A quicker call for a single index, as loops have, or None."""
    x = step.operands[0]
    if type(x) is not View or operands[-1].shape:
        return None
    before, indexed, rest = indexing.split_shape(x.shape, **step.params)
    merged = x.reshaped((*before, math.prod(indexed), *rest))
    if merged is None:
        return None
    rows = np.moveaxis(merged.array(workspace), len(before), 0)
    given = (out, rows) if step.primitive is indexing.take else (rows, operands[1])
    return partial(_AT_ONE_INDEX[step.primitive], *given, operands[-1])


_AT_ONE_INDEX: dict[Primitive, Callable[..., None]] = {
    indexing.take: _take_one,
    indexing.scatter: _scatter_one,
    indexing.scatter_add: _scatter_add_one,
}
FORMS: dict[Primitive, Callable[..., object]] = {
    COPY: np.copyto,
    arithmetic.where: _where,
    arithmetic.convert: _convert,
    linalg.matmul: _matmul,
    layout.reduce_sum: lambda out, x, axes: np.add.reduce(x, axes, x.dtype, out),
    indexing.scatter: lambda out, *a, **k: indexing.scatter.evaluate(*a, in_place=True, **k),
    indexing.scatter_add: lambda out, *a, **k: indexing.scatter_add.evaluate(
        *a, in_place=True, **k
    ),
}


def bind(step: Step, workspace: Array, scratch: Array | None = None) -> Callable[[], object]:
    """The call for `step`. `scratch` is a boolean array with room for the result of a `scale`."""
    out = step.out.array(workspace)
    operands = [x.array(workspace) if type(x) is View else np.asarray(x) for x in step.operands]
    if step.primitive is arithmetic.scale and scratch is not None:
        return partial(
            _scale, out, operands[0], operands[1], scratch[: out.size].reshape(out.shape)
        )
    if step.primitive in _AT_ONE_INDEX and (call := _at_one_index(step, workspace, out, operands)):
        return call
    if step.primitive in FORMS:
        return partial(FORMS[step.primitive], out, *operands, **step.params)
    ufunc = getattr(step.primitive, "ufunc", None)
    if isinstance(ufunc, np.ufunc) and not step.primitive.can_fail and not step.params:
        return partial(ufunc, *operands, out=out)
    return partial(_evaluate, step.primitive, out, *operands, **step.params)
