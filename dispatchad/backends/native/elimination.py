"""The routines that factorise small float64 matrices and substitute in their factors.

Whether LAPACK meets a pivot of exactly zero depends on how it rounds. So these routines do not
decide that a matrix is singular. They raise a flag wherever it might be, and LAPACK then decides.
"""

import functools
from collections.abc import Callable, Sequence

from dispatchad.backends.native.ir import Function, literal
from dispatchad.backends.native.routines import Block
from dispatchad.backends.native.rows import RowVectors

_ZERO, _ONE = literal(0.0), literal(1.0)
# A pivot that is a smaller share of its column than this may be nothing but rounding error.
_NOISE = literal(2.0**-44)


def _apply(f: Function, opcode: str, a: str, b: str) -> str:
    return f.pure(f"{opcode} double {a}, {b}")


def _size(f: Function, x: str) -> str:
    return f.intrinsic("fabs", "double", x)


def _flag_unless(f: Function, flag: Block, conditions: Sequence[str]) -> None:
    holds = functools.reduce(lambda a, b: f.pure(f"and i1 {a}, {b}"), conditions)
    flag.store(f.select(holds, "i64", flag.load(), "1"))


def _are_sound(f: Function, pivots: Sequence[str], scales: Sequence[str]) -> list[str]:
    """Whether each pivot stands clear of the noise, which a small earlier pivot magnifies."""
    conditions, least = [], _ONE
    for pivot, scale in zip(pivots, scales, strict=True):
        share = _apply(f, "fdiv", pivot, scale)
        conditions.append(_apply(f, "fcmp ogt", _apply(f, "fmul", share, least), _NOISE))
        least = f.select(_apply(f, "fcmp olt", share, least), "double", share, least)
    return conditions


def _are_moderate(f: Function, sizes: Sequence[str]) -> list[str]:
    """Whether no product of them can leave the range of a float."""
    limit = 2.0 ** (1000 // len(sizes))
    bounds = [("fcmp olt", literal(limit)), ("fcmp ogt", literal(1 / limit))]
    return [_apply(f, test, x, bound) for x in sizes for test, bound in bounds]


def _copy_rows(rows: RowVectors, target: Block, source: Block) -> list[str]:
    """Gives the largest size in each column."""
    f, kind, largest = rows.f, rows.kind, "zeroinitializer"
    for i in range(rows.length):
        row = rows.load(source.at(i))
        rows.store(row, target.at(i))
        sizes = rows.intrinsic("fabs", row)
        is_larger = f.pure(f"fcmp ogt {kind} {sizes}, {largest}")
        largest = f.pure(
            f"select <{rows.length} x i1> {is_larger}, {kind} {sizes}, {kind} {largest}"
        )
    return [rows.get(largest, k) for k in range(rows.length)]


def _pivot_row(f: Function, lu: Block, k: int, n: int) -> str:
    """The first of the rows from `k` on that has the largest entry in column `k`."""
    best, largest = str(k), _size(f, lu.load(k, k))
    for i in range(k + 1, n):
        size = _size(f, lu.load(i, k))
        is_larger = _apply(f, "fcmp ogt", size, largest)
        best = f.select(is_larger, "i64", str(i), best)
        largest = f.select(is_larger, "double", size, largest)
    return best


def _exchange(rows: RowVectors, lu: Block, order: Block, k: int, other: str) -> None:
    first, second = rows.load(lu.at(k)), rows.load(lu.at(other))
    rows.store(first, lu.at(other))
    rows.store(second, lu.at(k))
    first, second = order.load(k), order.load(other)
    order.store(first, other)
    order.store(second, k)


def _eliminate(rows: RowVectors, lu: Block, k: int) -> str:
    """Clear column `k` below its pivot, which is returned, and leave the multipliers there."""
    f, top = rows.f, rows.load(lu.at(k))
    pivot = rows.get(top, k)
    for i in range(k + 1, rows.length):
        row = rows.load(lu.at(i))
        factor = _apply(f, "fdiv", rows.get(row, k), pivot)
        negated = f.pure(f"fneg {rows.kind} {rows.zero_before(top, k + 1)}")
        rows.store(rows.with_element(rows.plus_multiple(row, factor, negated), k, factor), lu.at(i))
    return pivot


def factorise(
    f: Function, lu: Block, order: Block, det: Block, flag: Block, a: Block, n: int
) -> None:
    """`a[order] = L U` by partial pivoting. `lu` holds both, without the ones of L."""
    rows = RowVectors(f, "double", n)
    scales, sizes, product = _copy_rows(rows, lu, a), [], _ONE
    for k in range(n):
        order.store(k, k)
    for k in range(n):
        if k < n - 1:
            best = _pivot_row(f, lu, k, n)
            _exchange(rows, lu, order, k, best)
            stays = f.pure(f"icmp eq i64 {best}, {k}")
            product = f.select(stays, "double", product, f.pure(f"fneg double {product}"))
        pivot = _eliminate(rows, lu, k)
        product = _apply(f, "fmul", product, pivot)
        sizes.append(_size(f, pivot))
    det.store(product)
    _flag_unless(f, flag, _are_sound(f, sizes, scales) + _are_moderate(f, sizes))


def _less_products(f: Function, total: str, pairs: Sequence[tuple[str, str]]) -> str:
    for a, b in pairs:
        total = f.intrinsic("fmuladd", "double", f.pure(f"fneg double {a}"), b, total)
    return total


def cholesky(f: Function, out: Block, flag: Block, a: Block, n: int) -> None:
    """From the lower triangle of `a`."""
    lower: list[list[str]] = []
    diagonal, pivots = [a.load(i, i) for i in range(n)], []
    for i in range(n):
        row: list[str] = []
        for j, above in enumerate(lower):
            rest = _less_products(f, a.load(i, j), list(zip(row, above, strict=False)))
            row.append(_apply(f, "fdiv", rest, above[j]))
        pivots.append(_less_products(f, diagonal[i], [(x, x) for x in row]))
        lower.append([*row, f.intrinsic("sqrt", "double", pivots[i])])
        for j in range(n):
            out.store(lower[i][j] if j <= i else _ZERO, i, j)
    _flag_unless(f, flag, _are_sound(f, pivots, [_size(f, x) for x in diagonal]))


def _substituted(
    f: Function, entry: Callable[[int, int], str], b: Sequence[str], lower: bool, is_unit: bool
) -> list[str]:
    """The solution of a triangular system. With `is_unit`, its diagonal counts as ones."""
    x: dict[int, str] = {}
    for i in range(len(b))[:: 1 if lower else -1]:
        rest = _less_products(f, b[i], [(entry(i, j), known) for j, known in x.items()])
        x[i] = rest if is_unit else _apply(f, "fdiv", rest, entry(i, i))
    return [x[i] for i in range(len(b))]


def solve_factorised(f: Function, x: Block, lu: Block, order: Block, b: Block, n: int) -> None:
    halfway = _substituted(f, lu.load, [b.load(order.load(i)) for i in range(n)], True, True)
    for i, value in enumerate(_substituted(f, lu.load, halfway, False, False)):
        x.store(value, i)


def solve_transposed(f: Function, x: Block, lu: Block, order: Block, b: Block, n: int) -> None:
    """With the transpose of the matrix that was factorised."""
    flipped = lu._replace(strides=lu.strides[::-1]).load
    halfway = _substituted(f, flipped, [b.load(i) for i in range(n)], True, False)
    for i, value in enumerate(_substituted(f, flipped, halfway, False, True)):
        x.store(value, order.load(i))


def solve_triangular(
    f: Function, x: Block, flag: Block, a: Block, b: Block, n: int, lower: bool
) -> None:
    _flag_unless(f, flag, [_apply(f, "fcmp one", a.load(i, i), _ZERO) for i in range(n)])
    for i, value in enumerate(_substituted(f, a.load, [b.load(i) for i in range(n)], lower, False)):
        x.store(value, i)
