"""A request about a structure, restated as one about plain inputs."""

import dataclasses
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from dispatchad.backends.devices import jax_part
from dispatchad.errors import InputError
from dispatchad.ir.resident import is_device_array
from dispatchad.results import DiffResult
from dispatchad.rewriting import see
from dispatchad.runtime.inputs import is_tracer
from dispatchad.runtime.request import NEW, Request
from dispatchad.structures.containers import entries
from dispatchad.structures.parts import (
    as_vector,
    filled,
    is_structure,
    leaves_of,
    pieces,
    slots,
    tangent_from,
    treedef_of,
)
from dispatchad.tracking.exits import PLAIN, status
from dispatchad.trees import rebuilt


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

    def __init__(self, f: Callable[..., Any], skip: int = 0) -> None:
        self.f, self.skip = f, skip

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
    is_jaxs = any(is_device_array(leaf) or is_tracer(leaf) for leaf in leaves)
    is_plain = is_jaxs and status(leaves) is PLAIN
    return jax_part("arrays").joined(leaves) if is_plain else as_vector(leaves)


def answer_structured(request: Request, answer: Callable[[Request, Packing], Any]) -> Any:
    """`answer` takes the restated request, and the packing to put first in `args`."""
    name, result = request.operator.name, request.result
    if name == "derivative":
        raise InputError("derivative takes a scalar, not a structure; use gradient or jacobian")
    storage = result.derivs[0] if isinstance(result, DiffResult) and result.derivs else result
    is_matrix = name in ("jacobian", "hessian", "value") or request.operator.order > 1
    is_flat = isinstance(storage, np.ndarray) or is_device_array(storage)
    x, packing = unpack(request.x, as_vectors=is_matrix or is_flat)
    restated = dataclasses.replace(request, x=x)
    if name in ("jvp", "hvp"):
        restated.seed = tuple(_seed_leaves(packing, request.seed))
    if packing.as_vectors or name == "jvp":
        return answer(restated, packing)
    if result is NEW:
        found = answer(restated, packing)
        tangent = tangent_from(packing.treedef, iter(found[1] if request.with_value else found))
        return (found[0], tangent) if request.with_value else tangent
    return _fill(restated, packing, answer)


def _seed_leaves(packing: Packing, seed: Any) -> Any:
    of = slots(packing.treedef)
    if isinstance(seed, np.ndarray) and seed.shape == (sum(int(np.prod(s.shape)) for s in of),):
        return pieces(seed, of)
    leaves = leaves_of(packing.treedef, seed, "v")
    return [np.zeros(s.shape) if leaf is None else leaf for leaf, s in zip(leaves, of, strict=True)]


def _fill(request: Request, packing: Packing, answer: Callable[[Request, Packing], Any]) -> Any:
    result = request.result
    members = [(packing.treedef, result)]
    if packing.is_tuple and type(result) is tuple and len(result) == len(packing.treedefs):
        members = list(zip(packing.treedefs, result, strict=True))
    # Each array gets a result of its own, which shares its member's value.
    groups = [
        [DiffResult(one.value, leaf) for leaf in leaves_of(treedef, one.gradient, "the result")]
        if isinstance(one, DiffResult)
        else leaves_of(treedef, one, "the result")
        for treedef, one in members
    ]
    request.result = tuple(leaf for group in groups for leaf in group)
    found = iter(answer(request, packing))
    done = []
    for (treedef, one), group in zip(members, groups, strict=True):
        parts = [next(found) for _ in group]
        if isinstance(one, DiffResult):
            tangent = tangent_from(treedef, (part.gradient for part in parts))
            one.value, one.gradient = parts[0].value, _updated(one.gradient, tangent)
        done.append(
            one
            if isinstance(one, DiffResult)
            else _updated(one, tangent_from(treedef, iter(parts)))
        )
    return tuple(done) if members[0][1] is not result else done[0]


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
