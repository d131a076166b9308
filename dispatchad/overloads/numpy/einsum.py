"""Einstein summation, as a sequence of matrix products."""

import itertools
import math
import string
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from dispatchad.ir import Value
from dispatchad.overloads.numpy.support import as_array
from dispatchad.primitives import linalg
from dispatchad.primitives.arithmetic import cast
from dispatchad.primitives.layout import permute, reduce_sum, reshape_to
from dispatchad.tracking import TrackedArray, overload, strong_operand, wrap
from dispatchad.tracking.calls import call_on_plain, deliver
from dispatchad.tracking.exits import CONSTANT, map_tracked, status

_LETTERS = string.ascii_uppercase + string.ascii_lowercase


class _Term(NamedTuple):
    value: Value
    labels: str


def _spelled(sublist: Sequence[Any]) -> str:
    return "".join("..." if label is ... else _LETTERS[label] for label in sublist)


def _split_arguments(arguments: Sequence[Any]) -> tuple[str, list[Any]]:
    """The subscripts and the arrays, from either way of calling."""
    if isinstance(arguments[0], str):
        return arguments[0].replace(" ", ""), list(arguments[1:])
    inputs = ",".join(map(_spelled, arguments[1::2]))
    if len(arguments) % 2:
        return f"{inputs}->{_spelled(arguments[-1])}", list(arguments[:-1:2])
    return inputs, list(arguments[::2])


def _labels(subscripts: str, ndims: Sequence[int]) -> tuple[list[str], str]:
    """The labels of each operand and of the result, with those of an ellipsis written out."""
    inputs, arrow, output = subscripts.partition("->")
    terms = inputs.split(",")
    hidden = [ndim - len(term.replace("...", "")) for term, ndim in zip(terms, ndims, strict=True)]
    spare = "".join(chr(0x100 + i) for i in range(max(hidden)))
    if not arrow:
        output = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    terms = [t.replace("...", spare[len(spare) - n :]) for t, n in zip(terms, hidden, strict=True)]
    return terms, output.replace("...", spare)


def _validate(subscripts: str, arrays: Sequence[Any]) -> None:
    """Have NumPy reject bad subscripts, on arrays too small to cost anything."""
    np.einsum(subscripts, *[np.zeros((1,) * a.ndim) for a in arrays])


def _diagonals(array: Any, labels: str) -> tuple[Any, str]:
    """A view in which no label is repeated."""
    for label in labels:
        while labels.count(label) > 1:
            i, j = labels.index(label), labels.rindex(label)
            if array.shape[i] != array.shape[j]:
                raise ValueError(f"dimensions for collapsing index '{label}' don't match")
            whole, array = array, np.diagonal(array, 0, i, j)
            if type(array) is TrackedArray:
                array.writeable = whole.writeable
            labels = labels[:i] + labels[i + 1 : j] + labels[j + 1 :] + label
    return array, labels


def _lengths(terms: Sequence[_Term]) -> dict[str, int]:
    lengths: dict[str, int] = {}
    for value, labels in terms:
        for label, length in zip(labels, value.shape, strict=True):
            if lengths.get(label, 1) == 1:
                lengths[label] = length
            elif length not in (1, lengths[label]):
                raise ValueError("operands could not be broadcast together with remapped shapes")
    return lengths


def _unbroadcast(term: _Term, lengths: dict[str, int]) -> _Term:
    """Without the unit axes that another operand stretches."""
    pairs = zip(term.labels, term.value.shape, strict=True)
    labels = "".join(label for label, length in pairs if length == lengths[label])
    return _Term(reshape_to(term.value, tuple(lengths[label] for label in labels)), labels)


def _summed(term: _Term, wanted: Collection[str]) -> _Term:
    axes = tuple(i for i, c in enumerate(term.labels, -len(term.labels)) if c not in wanted)
    value = reduce_sum(term.value, axes=axes) if axes else term.value
    return _Term(value, "".join(label for label in term.labels if label in wanted))


def _grouped(term: _Term, groups: Sequence[str], lengths: dict[str, int]) -> Value:
    """The term with one axis for each group of labels."""
    order = [term.labels.index(label) for label in "".join(groups)]
    shape = tuple(math.prod(lengths[label] for label in group) for group in groups)
    return reshape_to(permute(term.value, order), shape)


def _contract(a: _Term, b: _Term, wanted: Collection[str], lengths: dict[str, int]) -> _Term:
    a, b = _summed(a, {*wanted, *b.labels}), _summed(b, {*wanted, *a.labels})
    stack = [c for c in a.labels if c in b.labels and c in wanted]
    inner = "".join(c for c in a.labels if c in b.labels and c not in wanted)
    rows = "".join(c for c in a.labels if c not in b.labels)
    columns = "".join(c for c in b.labels if c not in a.labels)
    if stack and not rows and not columns:  # a stack of dot products is slow as matrices
        product = a.value * _grouped(b, list(a.labels), lengths)
        return _summed(_Term(product, a.labels), wanted)
    left = _grouped(a, [*stack, rows, inner], lengths)
    right = _grouped(b, [*stack, inner, columns], lengths)
    product = linalg.matmul(left, right) if inner else left * right
    labels = "".join(stack) + rows + columns
    return _Term(reshape_to(product, tuple(lengths[label] for label in labels)), labels)


def _contract_all(terms: list[_Term], output: str, lengths: dict[str, int]) -> _Term:
    """Contract in pairs, always the pair that frees the most memory."""

    def wanted(pair: tuple[int, int]) -> set[str]:
        return set(output).union(*(t.labels for i, t in enumerate(terms) if i not in pair))

    def growth(pair: tuple[int, int]) -> int:
        a, b = (set(terms[i].labels) for i in pair)
        sizes = [math.prod(lengths[c] for c in s) for s in ((a | b) & wanted(pair), a, b)]
        return sizes[0] - sizes[1] - sizes[2]

    while len(terms) > 1:
        i, j = min(itertools.combinations(range(len(terms)), 2), key=growth)
        terms[i] = _contract(terms[i], terms[j], wanted((i, j)), lengths)
        del terms[j]
    return _summed(terms[0], output)


@overload(np.einsum, on_constants=True)
def einsum(*arguments: Any, out: Any = None, dtype: Any = None, **options: Any) -> Any:
    subscripts, arrays = _split_arguments(arguments)
    if len(arrays) > 1 and status((arrays, out)) <= CONSTANT:
        return call_on_plain(np.einsum, arguments, {"out": out, "dtype": dtype, **options})
    arrays, casting = [as_array(a) for a in arrays], options.get("casting", "same_kind")
    _validate(subscripts, arrays)
    inputs, output = _labels(subscripts, [a.ndim for a in arrays])
    views = [_diagonals(a, labels) for a, labels in zip(arrays, inputs, strict=True)]
    if len(views) == 1 and len(views[0][1]) == len(output) > 0 and dtype is None:
        view, labels = views[0]
        return deliver(np.transpose(view, [labels.index(label) for label in output]), out, casting)
    common = np.result_type(*(a.dtype for a in arrays)) if dtype is None else np.dtype(dtype)
    terms = [_Term(cast(strong_operand(view), common), labels) for view, labels in views]
    lengths = _lengths(terms)
    result = _contract_all([_unbroadcast(term, lengths) for term in terms], output, lengths)
    return deliver(wrap(_grouped(result, list(output), lengths)), out, casting)


@overload(np.einsum_path)
def einsum_path(*arguments: Any, **options: Any) -> Any:
    return np.einsum_path(*map_tracked(lambda x: x.outline(), arguments), **options)  # reads shapes
