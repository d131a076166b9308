"""Which entries of a Jacobian can be nonzero, read from a graph without loops.

Each element of each value is labelled with a set: the input's elements that it depends on.
Primitives that only move elements move the labels, by running on the arrays of labels.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias, TypeGuard

import numpy as np

from dispatchad.ir import Array, Graph, Instruction, Shape, Value, shape_of
from dispatchad.ir.walks import last_uses
from dispatchad.primitives import arithmetic, indexing, layout, linalg, reductions
from dispatchad.transforms.autodiff import needed
from dispatchad.transforms.sparsity.indices import BY_INDEX, possible_values

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Which entries of a matrix can be nonzero, as a boolean CSR array.
Pattern: TypeAlias = "csr_array"

_MOVES = frozenset(
    {indexing.read, indexing.join, indexing.update, indexing.take, indexing.scatter}
    | {layout.reshape, layout.transpose, layout.broadcast, layout.copy}
)
_EMPTY = 0
_FEW, _MANY = 8, 1000
# Sets are copied out of the table if it has this many members for each of them.
_WORTH_EXTRACTING = 256


class TooDenseError(Exception):
    """The sets outgrew the budget that the caller gave."""


class _Sets:
    """Sets of columns, as the rows of a growing CSR structure. Set `i + 1` starts as `{i}`."""

    def __init__(self, columns: int, budget: float) -> None:
        self.columns, self.budget = columns, budget
        self.count = columns + 1
        self.starts = np.concatenate([[0], np.arange(columns + 1)])
        self.members = np.arange(columns, dtype=np.int32)

    def _append(self, sizes: Array | list[int], members: Array) -> Array:
        used = self.starts[self.count]
        if used + len(members) > self.budget:
            raise TooDenseError
        self.starts = _with_room(self.starts, self.count + 1 + len(sizes))
        self.members = _with_room(self.members, used + len(members))
        self.starts[self.count + 1 :][: len(sizes)] = used + np.cumsum(sizes)
        self.members[used : used + len(members)] = members
        self.count += len(sizes)
        return np.arange(self.count - len(sizes), self.count)

    def _sizes(self, labels: Array) -> Array:
        return np.asarray(self.starts[1:][labels] - self.starts[labels])

    def matrix(self, groups: Array, labels: Array, count: int) -> Pattern:
        """A boolean CSR array whose row `g` is the union of the sets labelled in group `g`."""
        from scipy import sparse

        if self.budget < math.inf and self._sizes(labels).sum() > 16 * self.budget:
            raise TooDenseError
        used = self.starts[self.count]
        if used > _WORTH_EXTRACTING * len(labels):
            distinct, labels = np.unique(labels, return_inverse=True)
            starts, members = self._extracted(distinct)
        else:
            starts, members = self.starts[: self.count + 1], self.members[:used]
        index = sparse.get_index_dtype(maxval=max(len(members), len(starts), count, self.columns))
        content = (np.ones(len(members), bool), members, starts.astype(index))
        rows = sparse.csr_array(content, (len(starts) - 1, self.columns))
        choices = (np.ones(len(labels), bool), (groups.astype(index), labels.astype(index)))
        return sparse.csr_array(choices, (count, rows.shape[0])) @ rows

    def _extracted(self, labels: Array) -> tuple[Array, Array]:
        """The starts and members of just these sets."""
        sizes = self._sizes(labels)
        ends = np.cumsum(sizes)
        places = np.arange(sizes.sum()) + np.repeat(self.starts[labels] - (ends - sizes), sizes)
        return np.concatenate([[0], ends]), self.members[places]

    def _merged(self, groups: Array, labels: Array, count: int) -> Array:
        """A union that is one of its sets keeps that label, so that later unions are trivial."""
        merged = self.matrix(groups, labels, count)
        sizes, found = np.diff(merged.indptr), np.zeros(count, np.intp)
        is_whole = self._sizes(labels) == sizes[groups]
        found[groups[is_whole]] = labels[is_whole]
        is_new = found == _EMPTY
        found[is_new] = self._append(sizes[is_new], merged.indices[np.repeat(is_new, sizes)])
        return found

    def union(self, groups: Array, labels: Array, count: int) -> Array:
        """For each of `count` groups, the label of the union of its sets."""
        keep = labels != _EMPTY
        groups, labels = groups[keep], labels[keep]
        found = np.zeros(count, np.intp)
        found[groups] = labels
        is_mixed = np.zeros(count, bool)
        is_mixed[groups[found[groups] != labels]] = True
        if count == 1 and is_mixed[0] and len(labels) <= _FEW:
            parts = [self.members[self.starts[i] : self.starts[i + 1]] for i in labels]
            members = np.unique(np.concatenate(parts))
            return self._append([len(members)], members)
        if is_mixed.any():
            keep, renumbered = is_mixed[groups], np.cumsum(is_mixed) - 1
            mixed = renumbered[groups[keep]]
            found[is_mixed] = self._merged(mixed, labels[keep], renumbered[-1] + 1)
        return found

    def across(self, labels: Array, axes: Shape) -> Array:
        """The unions along negative `axes`, which are kept with length 1."""
        shape = layout.with_unit_axes(labels.shape, axes)
        groups = np.broadcast_to(_numbered(shape), labels.shape)
        return self.union(groups.ravel(), labels.ravel(), math.prod(shape)).reshape(shape)

    def either(self, terms: Sequence[Array], shape: Shape) -> Array:
        terms = [term if term.shape == shape else np.broadcast_to(term, shape) for term in terms]
        if len(terms) < 2:
            return terms[0] if terms else np.zeros(shape, np.intp)
        first, *others = map(np.ravel, terms)
        differs = np.logical_or.reduce([term != first for term in others])
        found, columns = first.copy(), [term[differs] for term in (first, *others)]
        # Neighbours, such as a point's coordinates, often have the same sets.
        is_new = np.logical_or.reduce([np.diff(x, prepend=-1) != 0 for x in columns])
        labels = np.stack([x[is_new] for x in columns], -1)
        groups = np.arange(len(labels)).repeat(len(columns))
        unite = self._merged if len(labels) > _MANY and labels.all() else self.union
        found[differs] = unite(groups, labels.ravel(), len(labels))[np.cumsum(is_new) - 1]
        return found.reshape(shape)


def _with_room(array: Array, size: int) -> Array:
    if size <= len(array):
        return array
    larger = np.empty(max(size, 4 * len(array)), array.dtype)  # only what is used takes memory
    larger[: len(array)] = array
    return larger


def _numbered(shape: Shape) -> Array:
    return np.arange(math.prod(shape)).reshape(shape)


class _Labeller:
    def __init__(self, sets: _Sets) -> None:
        self.sets = sets
        self.labels: dict[Instruction, Array] = {}

    def of(self, x: Value) -> Array:
        found = self.labels.get(x) if type(x) is Instruction else None
        return np.broadcast_to(np.intp(_EMPTY), shape_of(x)) if found is None else found

    def has(self, x: Value) -> TypeGuard[Instruction]:
        return type(x) is Instruction and x in self.labels

    def label(self, entry: Instruction, owns_base: bool) -> Array:
        primitive, operands = entry.primitive, entry.operands
        if primitive.slopes:
            return self._elementwise(entry)
        if primitive is linalg.matmul:
            return self._product(entry)
        if primitive in (layout.reduce_sum, reductions.reduce_max, reductions.reduce_min):
            return self.sets.across(self.of(operands[0]), entry.params["axes"]).reshape(entry.shape)
        if primitive in BY_INDEX and type(operands[-1]) is Instruction:
            values = possible_values(operands[-1])
            return self._by_one_of(entry, values) if values else self._computed_index(entry)
        if primitive in (indexing.accumulate, indexing.scatter_add):
            return self._added(entry, owns_base)
        if primitive in _MOVES:
            return self._moved(entry, owns_base)
        if primitive.name in ("cumsum", "cumprod", "prod"):
            rows = self.sets.across(self.of(operands[0]), (-1,))
            return rows[..., 0] if primitive.name == "prod" else np.broadcast_to(rows, entry.shape)
        if primitive is arithmetic.conjugate:
            return self.of(operands[0])
        # Anything else may mix all that it is given.
        everything = np.concatenate([self.of(x).ravel() for x in operands if self.has(x)])
        return np.broadcast_to(self.sets.across(everything, (-1,))[0], entry.shape)

    def _elementwise(self, entry: Instruction) -> Array:
        terms = []
        for position, x in enumerate(entry.operands):
            if self.has(x) and entry.primitive.rule(position) is not None:
                mask = _constant_mask(entry, position)
                terms.append(
                    self.labels[x] if mask is None else np.where(mask, self.labels[x], _EMPTY)
                )
        return self.sets.either(terms, entry.shape)

    def _moved(self, entry: Instruction, owns_base: bool) -> Array:
        primitive = entry.primitive
        operands = [
            x if primitive.rule(i) is None else self.of(x) for i, x in enumerate(entry.operands)
        ]
        params = dict(entry.params)
        if primitive.writes:
            params["in_place"] = owns_base
        moved = np.asarray(primitive.evaluate(*operands, **params))
        return moved.copy() if primitive is indexing.read else moved

    def _added(self, entry: Instruction, owns_base: bool) -> Array:
        base, new, *indices = entry.operands
        total = self.of(base) if owns_base else np.array(self.of(base), order="C")
        if not indices:
            part = total[entry.params["at"].key]
            part[...] = self.sets.either([part, self.of(new)], part.shape)
            return total
        return self._scattered(total, entry, indices[0])

    def _scattered(self, total: Array, entry: Instruction, index: Value) -> Array:
        """Add the sets of what `entry` writes to those in `total`, in place."""
        axes = {key: entry.params[key] for key in ("span", "after")}
        places = np.ravel(indexing.take.evaluate(_numbered(total.shape), index, **axes))
        touched, groups = np.unique(places, return_inverse=True)
        groups = np.concatenate([groups, np.arange(len(touched))])
        labels = np.concatenate([self.of(entry.operands[1]).ravel(), total.flat[touched]])
        total.flat[touched] = self.sets.union(groups, labels, len(touched))
        return total

    def _by_one_of(self, entry: Instruction, values: list[Array]) -> Array:
        """For an index that has one of a few values. A guard rules out any that is too large."""
        axes = {key: entry.params[key] for key in ("span", "after")}
        base = self.of(entry.operands[0])
        last = math.prod(indexing.split_shape(base.shape, **axes)[1]) - 1
        values = [np.clip(one, 0, last) for one in values]
        if entry.primitive is indexing.take:
            taken = [np.asarray(indexing.take.evaluate(base, one, **axes)) for one in values]
            return self.sets.either(taken, entry.shape)
        total = np.array(base, order="C")
        for one in values:
            self._scattered(total, entry, one)
        return total

    def _computed_index(self, entry: Instruction) -> Array:
        """The pattern must hold whatever the index is."""
        span, after = entry.params["span"], entry.params["after"]
        *arrays, indices = entry.operands
        before, _, rest = indexing.split_shape(arrays[0].shape, span, after)
        count, spread = (indices.ndim, span) if entry.primitive.writes else (span, indices.ndim)
        mixed = self.sets.across(self.of(arrays[-1]), tuple(range(-after - count, -after)))
        mixed = mixed.reshape(before + (1,) * spread + rest)
        return self.sets.either([mixed, *map(self.of, arrays[:-1])], entry.shape)

    def _product(self, entry: Instruction) -> Array:
        a, b = entry.operands
        terms = []
        if self.has(b):
            terms.append(self._left_product(a, self.labels[b]))
        if self.has(a):
            left = b if type(b) is Instruction else b.swapaxes(-1, -2)
            terms.append(self._left_product(left, self.labels[a].swapaxes(-1, -2)).swapaxes(-1, -2))
        return self.sets.either(terms, entry.shape)

    def _left_product(self, matrix: Value, labels: Array) -> Array:
        if type(matrix) is Instruction or math.prod(matrix.shape[:-2]) != 1 or matrix.all():
            return self.sets.across(labels, (-2,))
        rows, inner = np.nonzero(matrix.reshape(matrix.shape[-2:]))
        shape = (*labels.shape[:-2], matrix.shape[-2], labels.shape[-1])
        if len(rows) * labels.size > 16 * self.sets.budget * labels.shape[-2]:
            raise TooDenseError
        groups = _numbered(shape)[..., rows, :].ravel()
        return self.sets.union(groups, labels[..., inner, :].ravel(), math.prod(shape)).reshape(
            shape
        )


def _constant_mask(entry: Instruction, position: int) -> Array | None:
    """Where an operand counts, if a constant settles that."""
    operands = entry.operands
    if entry.primitive is arithmetic.where and type(operands[0]) is not Instruction:
        return operands[0] if position == 1 else np.logical_not(operands[0])
    if entry.primitive in (arithmetic.multiply, arithmetic.scale):
        other = operands[1 - position]
        return None if type(other) is Instruction or np.all(other) else np.not_equal(other, 0)
    return None


def jacobian_pattern(graph: Graph, position: int, budget: float = math.inf) -> Pattern:
    """A boolean CSR array, true wherever the output's derivative in one input can be nonzero."""
    x, (y,) = graph.inputs[position], graph.outputs
    labeller = _Labeller(_Sets(math.prod(x.shape), budget))
    labeller.labels[x] = _numbered(x.shape) + 1
    entries = needed(graph.instructions, [y])
    last_use = last_uses(entries)
    # Those whose labels no other value shares, so that a write can change them in place.
    unshared: set[Instruction] = set()
    for time, entry in enumerate(entries):
        given = [x for x in entry.operands if labeller.has(x)]
        if given:
            base = entry.operands[0]
            owns_base = labeller.has(base) and base in unshared and last_use[base] == time
            labeller.labels[entry] = labeller.label(entry, owns_base)
            if entry.primitive.writes and labeller.labels[entry].flags.writeable:
                unshared.add(entry)
            elif entry.primitive not in (indexing.read, indexing.take):
                unshared.difference_update(given)
        for operand in given:
            if last_use[operand] == time:
                labeller.labels.pop(operand, None)
    labels = labeller.of(y).ravel()
    pattern = labeller.sets.matrix(np.arange(len(labels)), labels, len(labels))
    pattern.sort_indices()
    return pattern
