"""The LU factorisation, Sylvester's equation and functions of a matrix, all computed by SciPy."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dispatchad.ir import Array, Value
from dispatchad.ir.primitive import Type
from dispatchad.primitives.arithmetic import where
from dispatchad.primitives.elementwise import broadcast_shapes
from dispatchad.primitives.factorisations import chosen_by, matrix_samples
from dispatchad.primitives.indexing import concatenate, part_along, take
from dispatchad.primitives.layout import broadcast_to, swap_last, zeros
from dispatchad.primitives.linalg import matmul, solve_triangular
from dispatchad.primitives.operation import Operation, Pushforward, Sample, Transpose, draw, sample


def _scipy(name: str) -> Any:
    from scipy import linalg  # slow to import, and most functions never need it

    return getattr(linalg, name)


def _like_last(*operands: Value, **params: object) -> Type:
    stack = broadcast_shapes(*(x.shape[:-2] for x in operands))
    return stack + operands[-1].shape[-2:], np.result_type(*(x.dtype for x in operands))


def _each(function: Callable[..., Array], *operands: Array) -> Array:
    """Apply a function of matrices to stacks of them."""
    result = np.empty(*_like_last(*operands))
    stack = result.shape[:-2]
    spread = [np.broadcast_to(x, stack + x.shape[-2:]).astype(result.dtype) for x in operands]
    for place in np.ndindex(stack):
        result[place] = function(*(x[place] for x in spread))
    return result


def _apply(a: Any, *, name: str) -> Any:
    if name == "expm":
        return _scipy(name)(a).astype(a.dtype, copy=False)
    return _each(_scipy(name), a)


def _doubled(diagonal: Value, corner: Value) -> Value:
    """[[diagonal, corner], [0, diagonal]]. A function of it has its derivative in that corner."""
    shape, dtype = _like_last(diagonal, corner)
    diagonal, corner = broadcast_to(diagonal, shape), broadcast_to(corner, shape)
    top = concatenate([diagonal, corner], -1)
    return concatenate([top, concatenate([zeros(shape, dtype), diagonal], -1)], -2)


def _corner(a: Value) -> Value:
    half = a.shape[-1] // 2
    return part_along(part_along(a, -2, range(half)), -1, range(half, 2 * half))


def _frechet(a: Array, direction: Array, *, name: str) -> Any:
    # The direction is scaled, so that its size does not affect the accuracy.
    size = np.abs(direction).max((-2, -1), keepdims=True, initial=0)
    usable = np.isfinite(size) & (size > 0)
    unit = np.where(usable, direction, 0) / np.where(usable, size, 1)
    return _corner(_apply(_doubled(a, unit), name=name)) * size


def _push_frechet(tangent: Value, y: Value, a: Value, direction: Value, *, name: str) -> Value:
    both = _doubled(tangent, zeros(tangent.shape, tangent.dtype))
    return _corner(frechet(_doubled(a, direction), both, name=name))


def _function_samples() -> list[Sample]:
    real, complex_ = (s.operands[0] for s in matrix_samples(2, 2))
    return [sample(real / 4, name="expm"), sample(complex_, name="logm")]


# The derivative of a matrix function at `a`, in a direction.
frechet: Operation = Operation(
    "frechet",
    _frechet,
    _like_last,
    [
        Pushforward(_push_frechet),
        Transpose(lambda cotangent, a, _, name: frechet(swap_last(a), cotangent, name=name)),
    ],
    lambda: [sample(draw(2, 2), draw(2, 2, 2), name="expm")],
    broadcasts=True,
)


def _push_function(tangent: Value, y: Value, a: Value, *, name: str) -> Value:
    return sylvester(y, y, tangent) if name == "sqrtm" else frechet(a, tangent, name=name)


# SciPy's `expm`, `logm` or `sqrtm`. The last two need a complex operand.
matrix_function = Operation(
    "matrix_function",
    _apply,
    _like_last,
    [Pushforward(_push_function)],
    _function_samples,
    can_fail=True,
)


def _sylvester(a: Array, b: Array, c: Array) -> Any:
    if not all(np.isfinite(x).all() for x in (a, b, c)):
        return np.full(c.shape, np.nan)
    return _scipy("solve_sylvester")(a, b, c)


# The X for which A X + X B = C.
sylvester: Operation = Operation(
    "sylvester",
    functools.partial(_each, _sylvester),
    _like_last,
    [
        Pushforward(lambda tangent, y, a, b, c: -sylvester(a, b, matmul(tangent, y))),
        Pushforward(lambda tangent, y, a, b, c: -sylvester(a, b, matmul(y, tangent))),
        Transpose(lambda cotangent, a, b, c: sylvester(swap_last(a), swap_last(b), cotangent)),
    ],
    lambda: [sample(draw(2, 2) + 4 * np.eye(2), draw(3, 3), draw(2, 3))],
    broadcasts=True,
    can_fail=True,
)


def _getrf(a: Array) -> Any:
    """Unlike `lu_factor`, it does not warn of a singular matrix."""
    return _scipy("get_lapack_funcs")("getrf", (a,))(a)


def _pivots(a: Array) -> Any:
    return _getrf(a)[1]


def _order_of_rows(pivots: Array, *, rows: int) -> list[int]:
    order = list(range(rows))
    for i, j in enumerate(pivots.tolist()):
        order[i], order[j] = order[j], order[i]
    return order


class PivotChoices(NamedTuple):
    exchanges: Callable[[Array], Array]
    order: Callable[..., list[int]]


# A back end that has its own form of `lu` must make these choices too.
PIVOT_CHOICES = PivotChoices(_pivots, _order_of_rows)


def pivots_of(a: Value) -> Value:
    return chosen_by(_pivots, a, shape=(min(a.shape),), dtype=np.int32)


def row_order(pivots: Value, rows: int) -> Value:
    """The permutation that a sequence of exchanges amounts to."""
    return chosen_by(_order_of_rows, pivots, shape=(rows,), dtype=np.intp, rows=rows)


def _squared(a: Value, size: int) -> Value:
    """`a`, cut or extended with the identity to `size` by `size`."""
    identity = np.eye(size, dtype=a.dtype)
    a = part_along(a, -2, range(min(size, a.shape[0])))
    a = part_along(a, -1, range(min(size, a.shape[1])))
    a = concatenate([a, identity[: a.shape[0], a.shape[1] :]], -1)
    return concatenate([a, identity[a.shape[0] :]], -2)


def _push_lu(tangent: Value, y: Value, a: Value) -> Value:
    """L⁻¹ P dA U⁻¹ is L⁻¹ dL below the diagonal, and dU U⁻¹ elsewhere."""
    rows, columns = a.shape
    below = np.tri(rows, columns, -1, dtype=bool)
    lower = _squared(where(below, y, np.eye(rows, columns, dtype=a.dtype)), rows)
    upper = _squared(where(below, 0, y), columns)
    permuted = take(tangent, row_order(pivots_of(a), rows), span=1, after=1)
    half = swap_last(solve_triangular(lower, permuted, lower=True))
    change = swap_last(solve_triangular(swap_last(upper), half, lower=True))
    return matmul(lower, where(below, change, 0)) + matmul(where(below, 0, change), upper)


# Both triangles of one matrix's factorisation.
lu = Operation(
    "lu",
    lambda a: _getrf(a)[0],
    _like_last,
    [Pushforward(_push_lu)],
    lambda: [sample(draw(*shape)) for shape in [(3, 3), (3, 2), (2, 3)]],
)
