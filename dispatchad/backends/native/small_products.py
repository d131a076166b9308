"""Products of small matrices, by routines that hold a row of the result in a vector."""

import math

from dispatchad.backends.lowering.buffers import View
from dispatchad.backends.native.ir import Function
from dispatchad.backends.native.routines import Argument, Block, KernelCall, routine_call
from dispatchad.backends.native.rows import RowVectors

LARGEST_SIDE = 8
_MOST_STAGES, _WIDEST_ROW = 16, 64


def transposed(x: View) -> View:
    *stack, rows, columns = range(len(x.shape))
    return x.permuted((*stack, columns, rows))


def with_unit_axis(x: View, position: int) -> View:
    """`x` with a new axis before the one at `position`."""
    shape, strides = x.shape, x.strides
    return x._replace(
        shape=(*shape[:position], 1, *shape[position:]),
        strides=(*strides[:position], 0, *strides[position:]),
    )


def _row_times_matrix(
    f: Function, out: Block, row: Block, matrix: Block, inner: int, columns: int
) -> None:
    rows = RowVectors(f, out.kind, columns)
    total = "zeroinitializer"
    for k in range(inner):
        total = rows.plus_multiple(total, row.load(k), rows.load(matrix.at(k)))
    rows.store(total, out)


def small_product(out: View, a: View, b: View) -> KernelCall | None:
    """None unless the result has short contiguous rows or columns, of few terms each."""
    if out.shape[-1] == 1 or out.strides[-1] != 1:
        out, a, b = transposed(out), transposed(b), transposed(a)
    inner, columns = b.shape[-2:]
    # A single row is how a Runge-Kutta step combines its stages.
    is_one_row = math.prod(out.shape) == columns and b.strides[-1] == 1
    is_small = is_one_row and inner <= _MOST_STAGES and columns <= _WIDEST_ROW
    is_small |= max(inner, columns) <= LARGEST_SIDE
    if not is_small or out.strides[-1] != 1 or columns == 1:
        return None
    factors = [Argument(a, 1, any_strides=True), Argument(with_unit_axis(b, -2), 2)]
    call = routine_call(_row_times_matrix, [Argument(out, 1)], factors, inner, columns)
    return call._replace(keeps_nan=True)
