"""Solutions, inverses, determinants and Cholesky factors of small matrices, as a shortcut.

A matrix that is nearly singular, or not finite, stops the run and sends it to the fallback. That
calls LAPACK, so it fails just where NumPy does, and has the cofactors of a singular matrix.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dispatchad.backends.lowering.buffers import View, constant_view, temporary
from dispatchad.backends.lowering.steps import Repeat, Step
from dispatchad.backends.native import elimination
from dispatchad.backends.native.fusion import Item, uses
from dispatchad.backends.native.routines import Argument, routine_call
from dispatchad.backends.native.small_products import LARGEST_SIDE, transposed, with_unit_axis
from dispatchad.backends.native.statements import Guard, assignment, source
from dispatchad.ir import INDEX, Primitive
from dispatchad.primitives import inverses, linalg
from dispatchad.primitives.region import along

_DOUBLE = np.dtype("f8")
# Products for each matrix. With more right-hand sides than that, LAPACK's blocks are quicker.
_MOST_WORK = 20_000


class _Factors(NamedTuple):
    lu: View
    order: View
    det: View


def _for_each_column(x: View, rank: int) -> Argument:
    """A matrix or vector that all columns of the right-hand side share."""
    return Argument(with_unit_axis(x, -rank), rank)


def _columns(x: View) -> Argument:
    return Argument(transposed(x), 1, any_strides=True)


class _SystemWriter:
    """Rewrites one run of items. Steps on one matrix, or on its transpose, share its factors."""

    def __init__(self, needs_fallback: View) -> None:
        self.items: list[Item] = []
        self._flag = Argument(needs_fallback, 0)
        self._known: dict[View, _Factors] = {}

    def add(self, item: Item) -> None:
        if type(item) is Step and _is_small(item):
            self._step(item)
        else:
            self.items.append(item)
        if self._known:
            written = uses(item)[1]
            self._known = {a: x for a, x in self._known.items() if a.buffer not in written}

    def _step(self, step: Step) -> None:
        """NumPy too works in float64, whatever it is given."""
        operands = [self._in_double(x) for x in step.operands if type(x) is View]
        out = step.out if step.out.dtype == _DOUBLE else temporary(step.out.shape, _DOUBLE)
        _WRITERS[step.primitive](self, out, *operands, **step.params)
        if out is not step.out:
            self.items.append(assignment("convert", step.out, out))

    def _in_double(self, x: View) -> View:
        if x.dtype == _DOUBLE:
            return x
        wide = temporary(x.shape, _DOUBLE)
        self.items.append(assignment("convert", wide, x))
        return wide

    def _stop_if_flagged(self) -> None:
        """So that nothing reaches the caller's result in a call that the fallback then fails."""
        is_raised = temporary((), np.dtype(bool))
        self.items.append(assignment("convert", is_raised, self._flag.view))
        self.items.append(Guard(source(is_raised, ()), False))

    def _factors(self, a: View) -> _Factors:
        if a not in self._known:
            lu, order = temporary(a.shape, _DOUBLE), temporary(a.shape[:-1], INDEX)
            det = temporary(a.shape[:-2], _DOUBLE)
            outs = [Argument(lu, 2), Argument(order, 1), Argument(det, 0), self._flag]
            self.items.append(
                routine_call(elimination.factorise, outs, [Argument(a, 2)], a.shape[-1])
            )
            self._stop_if_flagged()
            self._known[a] = _Factors(lu, order, det)
        return self._known[a]

    def _determinant(self, a: View) -> View:
        return (self._known.get(transposed(a)) or self._factors(a)).det

    def solve(self, out: View, a: View, b: View) -> None:
        is_flipped = a not in self._known and transposed(a) in self._known
        lu, order, _ = self._factors(transposed(a) if is_flipped else a)
        write = elimination.solve_transposed if is_flipped else elimination.solve_factorised
        operands = [_for_each_column(lu, 2), _for_each_column(order, 1), _columns(b)]
        self.items.append(routine_call(write, [_columns(out)], operands, a.shape[-1]))

    def inverse(self, out: View, a: View) -> None:
        self.solve(out, a, constant_view(np.eye(a.shape[-1])))

    def det(self, out: View, a: View) -> None:
        self.items.append(assignment("copy", out, self._determinant(a)))

    def slogdet(self, out: View, a: View) -> None:
        det, size = self._determinant(a), temporary(a.shape[:-2], _DOUBLE)
        sign, logarithm = (out.part(along(out.shape, -1, i)) for i in range(2))
        self.items += [
            assignment("sign", sign, det),
            assignment("absolute", size, det),
            assignment("log", logarithm, size),
        ]

    def cofactors(self, out: View, a: View) -> None:
        inverse = temporary(a.shape, _DOUBLE)
        self.inverse(transposed(inverse), a)
        det = self._determinant(a)
        spread = det._replace(shape=(*det.shape, 1, 1), strides=(*det.strides, 0, 0))
        self.items.append(assignment("multiply", out, spread, inverse))

    def cholesky(self, out: View, a: View) -> None:
        outs = [Argument(out, 2), self._flag]
        self.items.append(routine_call(elimination.cholesky, outs, [Argument(a, 2)], a.shape[-1]))
        self._stop_if_flagged()

    def solve_triangular(self, out: View, a: View, b: View, lower: bool) -> None:
        outs, operands = [_columns(out), self._flag], [_for_each_column(a, 2), _columns(b)]
        write = elimination.solve_triangular
        self.items.append(routine_call(write, outs, operands, a.shape[-1], lower))
        self._stop_if_flagged()


_WRITERS: dict[Primitive, Callable[..., None]] = {
    linalg.solve: _SystemWriter.solve,
    linalg.solve_triangular: _SystemWriter.solve_triangular,
    linalg.cholesky: _SystemWriter.cholesky,
    inverses.inverse: _SystemWriter.inverse,
    inverses.inverse_or_nan: _SystemWriter.inverse,
    inverses.det: _SystemWriter.det,
    inverses.slogdet: _SystemWriter.slogdet,
    inverses.cofactors: _SystemWriter.cofactors,
}


def _is_small(step: Step) -> bool:
    if step.primitive not in _WRITERS:
        return False
    if any(x.dtype.char not in "fd" or 0 in x.shape for x in (step.out, *step.operands)):
        return False
    shape = step.operands[0].shape
    work = shape[-1] * math.prod(step.out.shape) / math.prod(shape[:-2])
    return shape[-1] <= LARGEST_SIDE and work <= _MOST_WORK


def with_small_systems(items: Sequence[Item], needs_fallback: View) -> list[Item]:
    writer = _SystemWriter(needs_fallback)
    for item in items:
        if type(item) is Repeat:
            body = with_small_systems(item.body, needs_fallback)
            item = item._replace(body=body)
            is_used = any(needs_fallback.buffer in uses(inner)[1] for inner in body)
            if is_used and needs_fallback.buffer not in item.changing:
                item = item._replace(changing=[*item.changing, needs_fallback.buffer])
        writer.add(item)
    return writer.items
