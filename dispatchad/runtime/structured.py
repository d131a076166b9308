"""A request about a structure, restated as one about plain inputs."""

import dataclasses
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from dispatchad.backends import owner_of
from dispatchad.errors import InputError
from dispatchad.ir.devices import is_device_array
from dispatchad.results import DiffResult
from dispatchad.rewriting import see
from dispatchad.runtime.request import NEW, Request
from dispatchad.seeding import extract_result_, seeded_reverse_pass_
from dispatchad.seeding.handles import Handle, handle
from dispatchad.structures.containers import Tangent, entries
from dispatchad.structures.parts import (
    as_vector,
    filled,
    is_structure,
    leaves_of,
    pieces,
    slots,
    tangent_from,
    treedef_of,
    with_slots_replaced,
)
from dispatchad.tables import is_built_in, resolved
from dispatchad.tracking.exits import PLAIN, status
from dispatchad.trees import rebuilt
from dispatchad.watching.calls import reads_exactly


@dataclasses.dataclass(frozen=True)
class Packing:
    """How plain inputs make up `x`. It goes first in `args`, where a tape guards it."""

    treedefs: tuple[Any, ...]  # one for each argument that `x` gives
    is_tuple: bool
    as_vectors: bool  # one input for each argument, not one for each array

    def arguments(self, inputs: Any) -> list[Any]:
        if not self.as_vectors:
            leaves = iter(inputs)
            return [filled(treedef, leaves, check=True) for treedef in self.treedefs]
        pairs = zip(self.treedefs, inputs, strict=True)
        return [filled(h, pieces(np.ravel(x), slots(h)), check=True) for h, x in pairs]

    @property
    def treedef(self) -> Any:
        return self.treedefs if self.is_tuple else self.treedefs[0]


class Structured:
    """`f(*x, *args)` as a function `(*inputs, packing, *args)`. `skip` arguments come before."""

    wrapped_parts = ("f",)

    def __init__(self, f: Callable[..., Any], skip: int = 0) -> None:
        self.f, self.skip = f, skip

    @reads_exactly
    def __call__(self, *given: Any) -> Any:
        place = next(i for i, one in enumerate(given) if type(one) is Packing)
        arguments = given[place].arguments(given[self.skip : place])
        return see(self.f)(*given[: self.skip], *arguments, *given[place + 1 :])


def unpack(x: Any, as_vectors: bool) -> tuple[Any, Packing]:
    """The plain inputs for `x`, and the way back."""
    members = x if type(x) is tuple else (x,)
    treedefs, leaves = zip(*map(treedef_of, members), strict=True)
    packing = Packing(treedefs, type(x) is tuple, as_vectors)
    if not as_vectors:
        return tuple(leaf for group in leaves for leaf in group), packing
    inputs = tuple(
        _as_vector(group) if is_structure(one) else group[0]
        for one, group in zip(members, leaves, strict=True)
    )
    return inputs if packing.is_tuple else inputs[0], packing


def _as_vector(leaves: list[Any]) -> Any:
    return owner_of(*leaves).joined(leaves) if status(leaves) is PLAIN else as_vector(leaves)


def answer_structured(request: Request, answer: Callable[[Request, Packing], Any]) -> Any:
    """`answer` takes the restated request, and the packing to put first in `args`."""
    name, result = request.operator.name, request.result
    if name == "derivative":
        raise InputError("derivative takes a scalar, not a structure; use gradient or jacobian")
    storage = result.derivs[0] if isinstance(result, DiffResult) and result.derivs else result
    is_matrix = name in ("jacobian", "hessian", "value") or request.operator.order > 1
    is_flat = isinstance(storage, np.ndarray) or is_device_array(storage)
    x, packing = unpack(request.x, as_vectors=is_matrix or is_flat)
    restated = Request(request.asked, result, x, request.seed, request.y)
    if name in ("jvp", "hvp"):
        restated.seed = tuple(_seed_leaves(packing, request.seed))
    if packing.as_vectors or name == "jvp":
        return answer(restated, packing)
    if result is NEW:
        found = answer(restated, packing)
        tangent = tangent_from(
            packing.treedef, iter(found[1] if request.operator.with_value else found)
        )
        return (found[0], tangent) if request.operator.with_value else tangent
    return _fill(restated, packing, answer)


def _seed_leaves(packing: Packing, seed: Any) -> Any:
    of = slots(packing.treedef)
    if isinstance(seed, np.ndarray) and seed.shape == (sum(int(np.prod(s.shape)) for s in of),):
        return pieces(seed, of)
    leaves = leaves_of(packing.treedef, seed, "v")
    return [np.zeros(s.shape) if leaf is None else leaf for leaf, s in zip(leaves, of, strict=True)]


def _has_own_method(treedef: object, result: object) -> bool:
    """Whether a method of the user's takes `result` with the whole structure as its input."""
    if type(result) in (dict, list, tuple, DiffResult) or isinstance(result, np.ndarray | Tangent):
        return False
    input = with_slots_replaced(treedef, lambda slot: handle(np.broadcast_to(0.0, slot.shape)))
    given = (result, handle(np.float64(0)), input)
    methods = resolved(extract_result_, *given), resolved(seeded_reverse_pass_, *given, None)
    return not all(map(is_built_in, methods))


def _results_for(treedef: object, result: object) -> list[object]:
    """A result for each array. Those of a DiffResult share its value."""
    if isinstance(result, DiffResult):
        leaves = leaves_of(treedef, result.gradient, "the result")
        return [DiffResult(result.value, leaf) for leaf in leaves]
    try:
        return leaves_of(treedef, result, "the result")
    except InputError as error:
        if entries(result) is not None or not hasattr(result, "__dict__"):
            raise
        raise InputError(
            f"{error}. If you have a method for this result, its `input` is the whole "
            f"{type(treedef).__name__}, so do not annotate that as ad.TrackedArray"
        ) from None


def _gathered(treedef: object, result: object, parts: list[Any]) -> object:
    """`result`, with what those for its arrays have been filled with."""
    if not isinstance(result, DiffResult):
        return _updated(result, tangent_from(treedef, iter(parts)))
    tangent = tangent_from(treedef, (part.gradient for part in parts))
    result.value, result.gradient = parts[0].value, _updated(result.gradient, tangent)
    return result


def _inputs_for(treedef: object, is_whole: bool, handles: Iterator[Handle]) -> list[object]:
    if is_whole:
        return [with_slots_replaced(treedef, lambda _: next(handles))]
    return [next(handles) for _ in slots(treedef)]


def _fill(request: Request, packing: Packing, answer: Callable[[Request, Packing], Any]) -> Any:
    result, treedefs = request.result, packing.treedefs
    if _has_own_method(packing.treedef, result):
        request.arrange = lambda handles: _inputs_for(packing.treedef, True, iter(handles))[0]
        return answer(request, packing)
    is_split = packing.is_tuple and type(result) is tuple and len(result) == len(treedefs)
    members = list(zip(treedefs, result, strict=True)) if is_split else [(packing.treedef, result)]
    wholes = [is_split and _has_own_method(*member) for member in members]
    groups = [
        [one] if is_whole else _results_for(treedef, one)
        for (treedef, one), is_whole in zip(members, wholes, strict=True)
    ]

    def arrange(handles: Sequence[Handle]) -> object:
        each = itertools.repeat(iter(handles))
        return tuple(itertools.chain(*map(_inputs_for, treedefs, wholes, each)))

    request.result = tuple(itertools.chain(*groups))
    request.arrange = arrange if any(wholes) else None
    found = iter(answer(request, packing))
    done = [
        next(found) if is_whole else _gathered(*member, [next(found) for _ in group])
        for member, is_whole, group in zip(members, wholes, groups, strict=True)
    ]
    return tuple(done) if is_split else done[0]


def _updated(old: Any, new: Any) -> Any:
    """`old` with the numbers of `new`, changed in place where it can be. Its arrays are filled."""
    inside, changes = entries(old), entries(new)
    if inside is None or changes is None:
        return old if new is None else new
    inside.update(
        {key: _updated(inside[key], one) for key, one in changes.items() if key in inside}
    )
    if isinstance(old, tuple):
        return rebuilt(old, inside)
    for key, one in inside.items():
        (operator.setitem if isinstance(old, dict | list) else object.__setattr__)(old, key, one)
    return old
