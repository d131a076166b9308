"""Second derivatives of functions of eigenvalues or singular values, where those repeat.

If `w` is the cotangent of the values `λ`, the matrix's is `V diag(w) Vᴴ`. Its derivative holds the
quotients `(wᵢ - wⱼ) / (λᵢ - λⱼ)`, which are 0 / 0 where values repeat. For a function that is
symmetric in those values, the limit is the same quotient of the tangents of `w` and `λ`. So the
reverse sweep pushes a probe from `λ` to `w`, and writes the limit into the formula that the next
sweep differentiates. A second probe moves all else that `w` depends on. If the two disagree, the
function is not symmetric, and its second derivative is NaN.
"""

import functools
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import numpy as np

from dispatchad.ir import INPUT, Array, Instruction, Recording, Tape, Value, result
from dispatchad.ir.instruction import concrete
from dispatchad.primitives import factorisations, indexing, ufuncs
from dispatchad.primitives.arithmetic import (
    add,
    cast,
    conj,
    divide,
    real,
    scale,
    stop_gradient,
    subtract,
    where,
    with_slope_of,
)
from dispatchad.primitives.factorisations import adjoint_product, as_column, as_row, negligible
from dispatchad.primitives.layout import reduce_sum, zeros
from dispatchad.primitives.linalg import adjoint, matmul
from dispatchad.primitives.reductions import reduce_max
from dispatchad.primitives.region import along
from dispatchad.primitives.ufuncs import absolute, less_equal, logical_and, logical_not, logical_or
from dispatchad.transforms.autodiff.forward_mode import pushed_along

# Two numbers that differ by this many roundings of their ingredients count as equal.
_ROUNDINGS = 256


class FurtherOrder:
    """As a tape's state: whether what a sweep now appends will be differentiated again."""

    follows = False


def needs_limits(entry: Instruction) -> bool:
    """Whether `entry` reads the values of a factorisation, and a later sweep may need limits."""
    if entry.primitive is not indexing.read or type(packed := entry.operands[0]) is not Instruction:
        return False
    if packed.primitive not in (factorisations.eigh, factorisations.svd) or 0 in entry.shape:
        return False
    tape = entry.tape
    if not tape.varies(packed) or entry.params["at"] != along(packed.shape, -2, 0):
        return False
    if not isinstance(tape, Recording):
        return tape.states.of(FurtherOrder).follows
    if tape.kept:
        return True
    values = concrete(entry).real
    is_repeated = np.sum(concrete(_near(_pairs(subtract, values), values))) > values.size
    has_zero = (
        packed.primitive is factorisations.svd and concrete(_near(as_row(values), values)).any()
    )
    return bool(is_repeated or has_zero)


def _pairs(combine: Callable[[Value, Value], Value], x: Value) -> Value:
    return combine(as_row(x), as_column(x))


def _largest(x: Value) -> Value:
    return as_column(as_column(reduce_max(absolute(x), axes=(-1,))))


def _near(gaps: Value, values: Value) -> Value:
    """Which gaps would leave a quotient less than half of its digits."""
    return less_equal(absolute(gaps), _largest(values) * float(np.finfo(values.dtype).eps) ** 0.5)


def _anywhere(masks: list[Value]) -> Value:
    mask = functools.reduce(logical_or, masks)
    return as_column(as_column(reduce_max(mask, axes=(-2, -1))))


class _Probe(NamedTuple):
    of_values: Value
    of_cotangent: Value


def _ancestors(w: Value, is_source: Callable[[Instruction], bool]) -> Iterator[Instruction]:
    """Operands first, back to the sources."""
    stack, seen = [(w, False)], set()
    while stack:
        x, is_done = stack.pop()
        if type(x) is not Instruction:
            continue
        if is_done:
            yield x
        elif x not in seen:
            seen.add(x)
            stack += [(x, True), *[(u, False) for u in (() if is_source(x) else x.operands)]]


def _probes(entry: Instruction, w: Value, seeds: Collection[Instruction]) -> list[_Probe]:
    """A probe of the values alone, and one of all that `w` depends on."""
    tape: Tape = entry.tape

    def is_source(x: Instruction) -> bool:
        if x is entry or x.tape is not tape or x.primitive is INPUT or x in seeds:
            return True
        if x.primitive is result:  # a compound pushes only the tangents of active operands
            return x.source.primitive.can_fail or tape.reads_outer or bool(seeds)
        return x.primitive.can_fail  # it may have no forward rule, and every replay would run it

    path = [x for x in _ancestors(w, is_source) if x.dtype.kind in "fcO"]
    sources = [x for x in path if is_source(x) and (x.active or x in seeds)]
    steps = [x for x in path if not is_source(x)]
    rng, count = np.random.default_rng(0), entry.shape[-1]
    rising = [np.arange(1, count + 1) + rng.uniform(0, 0.5, entry.shape) for _ in range(2)]
    alone = {entry: (rising[0] * (-1) ** np.arange(count)).astype(entry.dtype)}
    together = {x: cast(rng.normal(size=x.shape), x.dtype) for x in sources}
    together[entry] = rising[1].astype(entry.dtype)
    return [
        _Probe(real(given[entry]), stop_gradient(real(pushed_along(steps, given, w))))
        for given in (alone, together)
    ]


class _Quotients(NamedTuple):
    """For each pair of values, the sum or difference of their cotangents, over their own."""

    values: Value
    is_limit: Value
    is_undefined: Value


def _quotients(
    combine: Callable[[Value, Value], Value],
    values: Value,
    w: Value,
    probes: list[_Probe],
    wanted: Array,
) -> _Quotients:
    gaps, changes, eps = _pairs(combine, values), _pairs(combine, w), np.finfo(values.dtype).eps
    limit, other = (
        _pairs(combine, probe.of_cotangent) / where(wanted, _pairs(combine, probe.of_values), 1)
        for probe in probes
    )
    noise, size = float(_ROUNDINGS * eps), _largest(values)
    curvature, further = (_largest(probe.of_cotangent) for probe in probes)
    leeway = noise * (curvature + further + _largest(w) / where(ufuncs.equal(size, 0), 1, size))
    is_symmetric = logical_and(
        less_equal(absolute(limit - other), float(eps) ** (1 / 3) * absolute(limit) + leeway),
        less_equal(
            absolute(changes - limit * gaps), noise * (_pairs(add, absolute(w)) + curvature * size)
        ),
    )
    is_limit = logical_and(wanted, logical_and(_near(gaps, values), is_symmetric))
    is_closed = negligible(gaps, values)
    usual = divide(changes, where(is_closed, 1, gaps))
    return _Quotients(
        where(is_limit, limit, where(wanted, usual, 0)),
        is_limit,
        logical_and(wanted, logical_and(is_closed, logical_not(is_limit))),
    )


class _Spectrum:
    """`left diag(values) rightᴴ`, with the cotangent `w` of the values."""

    def __init__(self, entry: Instruction, w: Value, probes: list[_Probe]) -> None:
        self.packed, self.matrix = entry.source, entry.source.source
        self.values, self.w, self.probes = stop_gradient(real(entry)), w, probes
        self.is_eigh = self.packed.primitive is factorisations.eigh
        self.left, self.right = factorisations.unmarked_vectors(self.packed)
        self.found: list[_Quotients] = []

    def pulled(self) -> Value:
        usual = matmul(self.left * as_row(self.w), adjoint(self.right))
        formula = self._to_first_order()
        is_special = _anywhere([found.is_limit for found in self.found])
        is_undefined = _anywhere([found.is_undefined for found in self.found])
        either = where(is_special, formula + self._unknown_from_second_order(is_special), usual)
        pulled = with_slope_of(usual, factorisations.spoil(either, is_undefined))
        pulled = conj(pulled)  # a complex cotangent is the conjugate of a gradient
        return _onto_triangle(pulled, self.packed.params["lower"]) if self.is_eigh else pulled

    def _quotients(self, combine: Callable[[Value, Value], Value], wanted: Array) -> Value:
        found = _quotients(combine, self.values, stop_gradient(self.w), self.probes, wanted)
        self.found.append(found)
        return found.values

    def _to_first_order(self) -> Value:
        """A formula for the cotangent that has its value and its first derivative."""
        u, v = stop_gradient(self.left), stop_gradient(self.right)
        rows, columns = self.matrix.shape[-2:]
        moved, eye = _displacement(self.matrix), np.eye(self.values.shape[-1], dtype=bool)
        if self.is_eigh:
            moved = factorisations.hermitian(moved, self.packed.params["lower"])
        change = adjoint_product(u, matmul(moved, v))
        diagonal, mixing = where(eye, as_row(self.w), 0), self._quotients(subtract, ~eye)
        if self.is_eigh:
            return matmul(u, matmul(diagonal + mixing * change, adjoint(v)))
        # A real square matrix has no use for the quotient of a value with itself.
        is_plain = rows == columns and self.matrix.dtype.kind == "f"
        turning = self._quotients(add, ~eye if is_plain else np.ones_like(eye))
        inside = mixing * (change + adjoint(change)) + turning * (change - adjoint(change))
        formula = matmul(u, matmul(diagonal + 0.5 * inside, adjoint(v)))
        ratios = factorisations.diagonal_of(turning)
        if rows > columns:
            outside = matmul(moved, v) - matmul(u, change)
            return formula + matmul(outside * as_row(ratios), adjoint(v))
        if rows < columns:
            outside = adjoint_product(u, moved) - matmul(change, adjoint(v))
            return formula + matmul(u, as_column(ratios) * outside)
        return formula

    def _unknown_from_second_order(self, mask: Value) -> Value:
        """Zero, with a first derivative of zero, and where `mask` holds a second one of NaN."""
        rng = np.random.default_rng(1)
        total = _generic_change(self.matrix, rng) + _generic_change(as_row(self.w), rng)
        return scale(scale(total, total), where(mask, self.w.dtype.type(np.nan), 0))


def _displacement(x: Value) -> Value:
    """Zero, with the derivative of `x`."""
    return with_slope_of(zeros(x.shape, x.dtype), x)


def _generic_change(x: Value, rng: np.random.Generator) -> Value:
    """For each matrix in `x`, a zero whose derivative is not zero if that of the matrix is not."""
    weights = rng.normal(size=x.shape[-2:]) * (1 + 1j if x.dtype.kind == "c" else 1)
    weighed = real(_displacement(x) * weights.astype(x.dtype))
    return as_column(as_column(reduce_sum(weighed, axes=(-2, -1))))


def _onto_triangle(cotangent: Value, lower: bool) -> Value:
    """The transpose of `hermitian`."""
    below = np.tri(cotangent.shape[-1], k=-1, dtype=bool)
    both = where(below if lower else below.T, cotangent + adjoint(cotangent), 0)
    return where(np.eye(len(below), dtype=bool), real(cotangent), both)


def pull_values(entry: Instruction, cotangent: Value, seeds: Collection[Instruction]) -> Value:
    """The cotangent of the matrix whose values `entry` reads. `seeds` began the sweep."""
    spectrum = _Spectrum(entry, real(cotangent), _probes(entry, cotangent, seeds))
    return spectrum.pulled()
