"""Steps as statements: one small assignment, repeated over a loop's shape."""

import math
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias, final

import numpy as np

from dispatchad.backends.lowering.buffers import Buffer, View, temporary
from dispatchad.backends.lowering.steps import COPY, Repeat, Step, StepOperand
from dispatchad.backends.native import scans
from dispatchad.backends.native.ir import TYPES
from dispatchad.backends.native.operations import OPERATIONS
from dispatchad.backends.native.routines import KernelCall
from dispatchad.backends.native.small_products import small_product, transposed
from dispatchad.ir import DType, Primitive, Shape, require
from dispatchad.primitives import arithmetic, indexing, layout, linalg, ordering, reductions
from dispatchad.primitives.elementwise import Elementwise
from dispatchad.private_names import largest_blas_integer

# Statements with at most this many elements are written out one element at a time.
UNROLLED = 16
_SMALL_PRODUCT = 1000
# The operation of a statement that sums its products along the axis on which `out` stays put.
PRODUCT = "product"
# BLAS's packing pays if no face of a product fits the cache, or if none of its sides is thin.
_FITS_CACHE, _THIN = 1 << 16, 96
# These would keep a fused loop from vectorising, so for longer arrays NumPy's own loop is called.
_DIVISIONS = frozenset({"floor_divide", "remainder"})
_DOUBLE, _SINGLE = np.dtype("f8"), np.dtype("f4")


@final
class Access(NamedTuple):
    """Where a statement reads or writes. Strides go with the axes of the statement's loop.

    With `by`, that access's value, held within `0 <= i < length`, adds `i * spacing`.
    """

    buffer: Buffer
    offset: int
    strides: Shape
    by: "Access | None" = None
    spacing: int = 0
    length: int = 0


Source: TypeAlias = Access | np.generic


@final
class Statement:
    """`out = operation(*operands)`, or `out = combine(out, operation(*operands))`."""

    __slots__ = ("combine", "operands", "operation", "out", "reads", "shape", "size")

    def __init__(
        self,
        operation: str,
        out: Access,
        operands: tuple[Source, ...],
        shape: Shape,
        combine: str | None = None,
    ) -> None:
        self.operation = operation
        self.out = out
        self.operands = operands
        self.shape = shape
        self.size = math.prod(shape)
        self.combine = combine
        self.reads = [x for x in operands if type(x) is Access]
        for x in (out, *self.reads):
            if x.by is not None:
                self.reads.append(x.by)

    def with_accesses(self, change: Callable[[Access], Access], shape: Shape) -> "Statement":
        def changed(x: Access) -> Access:
            return change(x if x.by is None else x._replace(by=change(x.by)))

        operands = tuple([changed(x) if type(x) is Access else x for x in self.operands])
        return Statement(self.operation, changed(self.out), operands, shape, self.combine)


@final
class BlasCall(NamedTuple):
    """A matrix product for BLAS."""

    out: View
    a: View
    b: View


@final
class Guard(NamedTuple):
    flag: Source
    expected: bool


# What a step becomes. One that stays a step is left to NumPy.
Translated: TypeAlias = Statement | BlasCall | KernelCall | Guard | Step


def dtype_in(operand: Source) -> DType:
    return operand.buffer.dtype if type(operand) is Access else operand.dtype


def source(x: StepOperand, shape: Shape) -> Source:
    """An operand, broadcast over a loop. A constant with one value becomes a scalar."""
    if type(x) is not View:
        return x
    if x.buffer.constant is not None and x.buffer.size == 1:
        scalar: np.generic = x.buffer.constant[0]
        return scalar
    return access(x, shape)


def access(x: View, shape: Shape) -> Access:
    buffer, offset, own, strides = x
    return Access(
        buffer, offset, strides if own == shape and 1 not in own else x.stretched(shape).strides
    )


def own_shape(x: Access, shape: Shape) -> Shape:
    """A loop's shape, with length 1 along the axes on which `x` stays put."""
    return tuple([n if stride else 1 for n, stride in zip(shape, x.strides, strict=True)])


def assignment(
    operation: str,
    out: View,
    *operands: StepOperand,
    shape: Shape | None = None,
    combine: str | None = None,
) -> Statement:
    shape = out.shape if shape is None else shape
    return Statement(
        operation, access(out, shape), tuple([source(x, shape) for x in operands]), shape, combine
    )


def _with_units(view: View, shape: Shape) -> View:
    """`view` in a shape that only adds or drops unit axes."""
    reshaped = view.reshaped(shape)
    assert reshaped is not None
    return reshaped


def _elementwise(step: Step) -> Sequence[Translated] | None:
    name, operands = step.primitive.name, step.operands
    if name not in OPERATIONS[TYPES[operands[-1].dtype]]:
        return None
    if name in _DIVISIONS and math.prod(step.out.shape) > UNROLLED:
        return None
    if name == "add" and operands[0] is step.out:
        name = "accumulate"
    checks = _none_negative(operands[1]) if name == "power" and step.out.dtype.kind == "i" else []
    return [*checks, assignment(name, step.out, *operands)]


def _none_negative(exponents: StepOperand) -> list[Translated]:
    """A guard, as NumPy raises for a negative power of an integer."""
    if type(exponents) is not View and exponents.item() >= 0:
        return []
    found = temporary((), np.dtype(bool))
    zero = exponents.dtype.type(0)
    return [
        assignment("copy", found, np.False_),
        assignment("less", found, exponents, zero, shape=exponents.shape, combine="bitwise_or"),
        Guard(source(found, ()), False),
    ]


def _reduction(step: Step, combine: str, start: float, axes: Shape) -> Sequence[Translated] | None:
    (x,), out = step.operands, step.out
    if combine not in OPERATIONS[TYPES[out.dtype]]:
        return None
    # A long sum in float32 would be less accurate than NumPy's pairwise one.
    is_widened = combine == "accumulate" and out.dtype == _SINGLE and math.prod(x.shape) > UNROLLED
    total = temporary(out.shape, _DOUBLE) if is_widened else out
    spread = _with_units(total, layout.with_unit_axes(x.shape, axes))
    return [
        assignment("copy", total, total.dtype.type(start)),
        assignment("convert", spread, x, shape=x.shape, combine=combine),
        *([assignment("convert", out, total)] if is_widened else []),
    ]


def _extreme(step: Step, combine: str) -> Sequence[Translated] | None:
    dtype = step.out.dtype
    lowest, highest = {"f": (-np.inf, np.inf), "b": (False, True), "i": (-(2**63), 2**63 - 1)}[
        dtype.kind
    ]
    return _reduction(
        step, combine, lowest if combine == "maximum" else highest, step.params["axes"]
    )


def _indirect(x: View, indices: StepOperand, span: int, after: int) -> tuple[Access, Shape] | None:
    """`x` as `take` and `scatter` address it, and the loop's shape."""
    before, indexed, rest = indexing.split_shape(x.shape, span, after)
    merged = x.reshaped((*before, math.prod(indexed), *rest))
    if merged is None or not math.prod(indexed):
        return None
    shape, count, at = before + indices.shape + rest, len(indices.shape), len(before)
    strides = merged.strides[:at] + (0,) * count + merged.strides[at + 1 :]
    strides = tuple([0 if n == 1 else s for n, s in zip(shape, strides, strict=True)])
    if type(indices) is View:
        indices = _with_units(indices, indices.shape + (1,) * after)
    by, spacing = source(indices, shape), merged.strides[at]
    if type(by) is not Access:
        return Access(x.buffer, x.offset + int(by.item()) * spacing, strides), shape
    return Access(x.buffer, x.offset, strides, by, spacing, math.prod(indexed)), shape


def _take(step: Step) -> Sequence[Translated] | None:
    x, indices = step.operands
    if type(x) is not View:
        return [assignment("copy", step.out, x)]
    found, before = _indirect(x, indices, **step.params), []
    if found is None:
        dense = temporary(x.shape, x.dtype)
        found, before = _indirect(dense, indices, **step.params), [assignment("copy", dense, x)]
    return found and [*before, Statement("copy", access(step.out, found[1]), (found[0],), found[1])]


def _scatter(step: Step, combine: str | None) -> Sequence[Translated] | None:
    _, value, indices = step.operands
    found = _indirect(step.out, indices, **step.params)
    if found is None or (combine and combine not in OPERATIONS[TYPES[step.out.dtype]]):
        return None
    return [Statement("copy", found[0], (source(value, found[1]),), found[1], combine)]


def _matmul(step: Step) -> Sequence[Translated] | None:
    (a, b), out = step.operands, step.out
    assert type(a) is View and type(b) is View
    if out.dtype.kind != "f" or not a.dtype == b.dtype == out.dtype:
        return None
    rows, inner, columns = a.shape[-2], a.shape[-1], b.shape[-1]
    is_large = rows * inner * columns > _SMALL_PRODUCT and (
        rows * columns > 1 or out.dtype == _SINGLE
    )
    sides = sorted([rows, inner, columns])
    is_thick = sides[0] >= _THIN and len(out.shape) == 2
    if is_large and (sides[0] * sides[1] > _FITS_CACHE or is_thick or inner == 1):
        return _blas_product(out, a, b) if len(out.shape) == 2 else None
    shape, copies = (*out.shape[:-1], inner, columns), list[Translated]()
    if not is_large and math.prod(shape) > UNROLLED and (call := small_product(out, a, b)):
        return [call]
    if is_large:
        a, b = _packed(out, a, b, copies)
    left, right = _with_units(a, (*a.shape, 1)), _with_units(b, (*b.shape[:-2], 1, inner, columns))
    spread = _with_units(out, (*out.shape[:-1], 1, columns))
    if is_large:
        factors = access(left, shape), access(right, shape)
        return [*copies, Statement(PRODUCT, access(spread, shape), factors, shape)]
    return [
        assignment("copy", out, out.dtype.type(0)),
        assignment("multiply", spread, left, right, shape=shape, combine="accumulate"),
    ]


def _packed(out: View, a: View, b: View, copies: list[Translated]) -> tuple[View, View]:
    """The factors, with a copy of a small one if that lets vectors lie along the result's rows."""
    if out.strides[-1] != 1 and out.strides[-2] == 1:
        b, a = _packed(transposed(out), transposed(b), transposed(a), copies)
        return transposed(a), transposed(b)
    if b.strides[-1] == 1 or b.shape[-1] == 1 or a.shape[-2] < UNROLLED:
        return a, b
    dense = temporary(b.shape, b.dtype)
    copies.append(assignment("copy", dense, b))
    return a, dense


def is_column_major(matrix: View) -> bool:
    (rows, columns), (down, across) = matrix.shape, matrix.strides
    return (rows == 1 or down == 1) and (columns == 1 or across >= rows)


def _blas_product(out: View, *factors: View) -> Sequence[Translated] | None:
    largest = max(max(x.buffer.size, math.prod(x.shape)) for x in (out, *factors))
    if largest > largest_blas_integer() or sys.byteorder != "little":  # see `blas._by_reference`
        return None
    copies, operands = [], []
    for x in factors:
        if not is_column_major(x) and not is_column_major(x.permuted((1, 0))):
            operands.append(temporary(x.shape, x.dtype))
            copies.append(assignment("copy", operands[-1], x))
        else:
            operands.append(x)
    return [*copies, BlasCall(out, *operands)]


_TRANSLATIONS: dict[Primitive, Callable[[Step], Sequence[Translated] | None]] = {
    COPY: lambda step: [assignment("copy", step.out, *step.operands)],
    arithmetic.convert: lambda step: [assignment("convert", step.out, *step.operands)],
    layout.reduce_sum: lambda step: _reduction(step, "accumulate", 0, step.params["axes"]),
    reductions.reduce_prod: lambda step: _reduction(step, "multiply", 1, (-1,)),
    reductions.reduce_max: lambda step: _extreme(step, "maximum"),
    reductions.reduce_min: lambda step: _extreme(step, "minimum"),
    reductions.cumsum: lambda step: scans.running_total(step, "add"),
    reductions.cumprod: lambda step: scans.running_total(step, "multiply"),
    reductions.argmax: lambda step: scans.first_extreme(step, "less"),
    reductions.argmin: lambda step: scans.first_extreme(step, "greater"),
    ordering.searchsorted: scans.sorted_position,
    indexing.take: _take,
    indexing.scatter: lambda step: _scatter(step, None),
    indexing.scatter_add: lambda step: _scatter(step, "accumulate"),
    linalg.matmul: _matmul,
    require: lambda step: [Guard(source(step.operands[0], ()), step.params["expected"])],
}


def translated(steps: Sequence[Step | Repeat[Step]]) -> list[Translated | Repeat[Translated]]:
    return [item for step in steps for item in _translated(step)]


def _translated(step: Step | Repeat[Step]) -> Sequence[Translated | Repeat[Translated]]:
    """The statements, products and guards for a step, or the step itself if NumPy must run it."""
    if isinstance(step, Repeat):
        return [Repeat(step.times, translated(step.body), *step[2:])]
    for x in (step.out, *step.operands):
        if x.dtype not in TYPES:
            return [step]
    how = _elementwise if type(step.primitive) is Elementwise else _TRANSLATIONS.get(step.primitive)
    return (how and how(step)) or [step]
