"""One run's way through the dispatch tables: the output, input and tape that they receive."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np

from dispatchad.backends import Backend, owner_of
from dispatchad.errors import InputError
from dispatchad.ir import Array, Instruction, Shape, Value
from dispatchad.ir.devices import is_device_array, on_host
from dispatchad.primitives.layout import reshape_to
from dispatchad.results import DiffResult
from dispatchad.runtime.inputs import fit_cotangent, fit_seed, read_numbers
from dispatchad.runtime.outline import InputOutline, each, outline_of
from dispatchad.runtime.request import JVP, NEW, Request
from dispatchad.seeding import construct_result, seeded_reverse_pass_
from dispatchad.seeding.checks import check_storage
from dispatchad.seeding.handles import (
    Handle,
    Layout,
    fresh,
    handle,
    handles_in,
    shaped_like,
    treedef_around,
)
from dispatchad.seeding.kinds import CsrArray
from dispatchad.seeding.passes import UNITS, rows
from dispatchad.seeding.sparse import SparseContent
from dispatchad.structures.parts import leaves_of
from dispatchad.tables import resolved
from dispatchad.transforms.autodiff.derivatives import Sparse
from dispatchad.transforms.autodiff.seedings import BlockShape, Pull, Push, Seedings

# Sweeps a run with these seedings and seeds, and gives the blocks as the caller is to get them.
Sweeper: TypeAlias = Callable[[Seedings, Sequence[Value]], Sequence[Any]]


class Answer:
    """`point`, `y` and the blocks are numbers, or if `nested`, what an outer recording tracks."""

    def __init__(
        self,
        request: Request,
        point: Sequence[Any],
        y: Any,
        is_constant: bool,
        sweeper: Sweeper,
        seeds: Sequence[Value],
        backend: Backend,
        nested: bool = False,
    ) -> None:
        self._request, self._seeds, self._nested = request, seeds, nested
        self.point, self.y, self.sweeper, self.backend = point, y, sweeper, backend
        self._outline = outline_of(request, point, y)
        self.value = reshaped(y, self._outline.output_shape)
        self._output = fresh(on_host(self.value)) if is_constant else handle(self.value)
        self._inputs: list[tuple[Handle, InputOutline]] = []
        self._input = each(self._handle, self._outline.parts)
        if request.arrange is not None:
            self._input = request.arrange(self._input)
        self._is_swept = False

    def _handle(self, part: InputOutline) -> Handle:
        # A tangent of the output has the output's precision.
        like = self.y if self._request.operator is JVP else self.point[part.position]
        made = handle(like, part.layouts, self._nested)
        made.sweep = self.sweep
        self._inputs.append((made, part))
        return made

    def variables(self) -> object:
        """A handle for each input, arranged as `x` is."""
        found = tuple(map(handle, self.point))
        for position, one in enumerate(found):
            one.position = position
        if self._request.arrange is not None:
            return self._request.arrange(found)
        return found if type(self._request.x) is tuple else found[0]

    def sweep(self, pulls: bool | None = None) -> None:
        """Take the operator's whole derivative, and leave it in the input's handles."""
        if self._is_swept:
            return
        seedings = self._outline.seedings(self.point[0].dtype.itemsize, pulls)
        found = self.sweeper(seedings, self._seeds)
        blocks = [SparseContent(*block) if type(block) is Sparse else block for block in found]
        for one, part in self._inputs:
            one.derivs = [blocks[place] for place in part.places]
        self._is_swept = True

    def deliver(self) -> Any:
        """Fill the result, and give what the operator returns."""
        request, y = self._request, self.y
        if request.y is not None:
            check_storage(request.y, Layout(y.shape, y.shape, y.dtype.kind == "c"), y, "array y")
        try:
            filled = self._filled(request.result) if request.operator.order else fresh(self.value)
        finally:
            for one, _ in self._inputs:
                one.sweep = None
            self.sweeper = _spent
        if request.y is not None:
            request.y[...] = on_host(y)
        if request.result is not NEW:
            return filled
        if request.operator.with_value:
            filled = (fresh(self.value), filled)
        like = None if request.operator.sparse or self._nested else request.device_input
        return filled if like is None else each(lambda one: _beside(one, like), filled)

    def again(self, result: object, point: Sequence[Array]) -> Any:
        """Deliver once more, after a new run has put its numbers in the same arrays."""
        request = self._request
        if request.operator is not JVP:
            for one, part in self._inputs:
                one.content = point[part.position]
        filled = self._filled(result) if request.operator.order else fresh(self.value)
        return (fresh(self.value), filled) if request.operator.with_value else filled

    def _filled(self, result: object) -> object:
        before = self._new_result() if result is NEW else (result,)
        filled = SeedableTape(self).dispatch(*before, self._output, self._input)
        return before[0] if filled is None and before else filled

    def needs_sweep(self, result: object) -> bool:
        """Whether a result of our own kinds is for more than a method's own seeds could give."""
        operator = self._request.operator
        is_beyond = operator.order > 1 or operator.seeding is not None
        return is_beyond and (result is NEW or _consists_of(result, _is_own_kind))

    def _new_result(self) -> tuple[object, ...]:
        """None is needed from a scalar to a scalar."""
        input, operator = self._input, self._request.operator
        if type(input) is not tuple and not (self.value.shape or input.shape or operator.is_matrix):
            return ()
        self._outline.check_fits_in_memory(self.point[0].dtype.itemsize)
        is_gradient = operator.shape_of_order(operator.order) is BlockShape.LIKE_INPUT
        given = (input,) if is_gradient else (self._output, input)
        return (resolved(construct_result, *given)(*given),)


class SeedableTape:
    """The `tape` that a method of `seeded_reverse_pass_` receives.

    A seed may have one more leading axis, which the answer then has too.
    """

    __slots__ = ("_answer", "_has_own_seeds", "_has_swept", "_path")

    def __init__(self, answer: Answer, path: tuple[int, ...] = ()) -> None:
        self._answer, self._path = answer, path
        self._has_own_seeds = self._has_swept = False

    def dispatch(self, *given: object) -> Any:
        """Run the method for `(result, output, input)`, or `(output, input)`, with this tape."""
        filled = resolved(seeded_reverse_pass_, *given, self)(*given, self)
        is_first_order = self._has_own_seeds and not self._has_swept
        if is_first_order and self._answer.needs_sweep(given[0] if len(given) == 3 else NEW):
            # A method that was written for first derivatives has also matched, say, a Hessian.
            return rows(*given, self)
        return filled

    def sweep(self) -> None:
        """Take the operator's whole derivative, for `ad.deriv(input)`."""
        self._has_swept = True
        self._answer.sweep()

    def pull(self, w: object) -> Any:
        """`wᵀ J`, shaped like the input. `w` is shaped like the output."""
        answer = self._answer
        if w is UNITS:
            return answer.sweep(pulls=True)
        seed = read_numbers(w, "w", answer.backend)
        batch = _batch(seed, answer.value.shape, "w")
        seed = fit_cotangent(seed, seed.shape, answer.y, answer.point)
        self._has_own_seeds = True
        blocks = answer.sweeper((Pull(batch),), [reshaped(seed, batch + answer.y.shape)])
        return shaped_like(self._variables(), lambda one: fresh(blocks[one.position]))

    def push(self, v: object) -> Any:
        """`J v`, shaped like the output. `v` is shaped like the input."""
        answer = self._answer
        if v is UNITS:
            return answer.sweep(pulls=False)
        batch, given = self._tangents(v)
        seeds = [
            fit_seed(given[i], batch + x.shape, x.dtype, "v")
            if i in given
            else np.zeros(batch + x.shape, x.dtype)[()]
            for i, x in enumerate(answer.point)
        ]
        self._has_own_seeds = True
        (block,) = answer.sweeper((Push(batch),), seeds)
        return fresh(reshaped(block, batch + answer.value.shape))

    def _tangents(self, v: object) -> tuple[Shape, dict[int, Value]]:
        """The batch axis, and by position, the seed for each input that `v` has one for."""
        variables = self._variables()
        pairs = zip(
            handles_in(variables), leaves_of(treedef_around(variables), v, "v"), strict=True
        )
        given, batches = {}, set()
        for x, one in pairs:
            if one is not None or x is variables:
                given[x.position] = read_numbers(one, "v", self._answer.backend)
                batches.add(_batch(given[x.position], x.shape, "v"))
        if len(batches) > 1:
            raise InputError(f"the parts of v must have one batch axis, not {sorted(batches)}")
        return next(iter(batches), ()), given

    def member(self, index: int) -> "SeedableTape":
        """The tape for one member of a tuple of inputs, whose products are for that input alone."""
        return SeedableTape(self._answer, (*self._path, index))

    def _variables(self) -> object:
        found = self._answer.variables()
        # A Hessian's blocks are nested more deeply than the inputs are.
        return found[self._path[0]] if self._path and type(found) is tuple else found


def _spent(seedings: Seedings, seeds: Sequence[Value]) -> NoReturn:
    raise InputError("this tape was for one call of a method, and that call has ended")


def _batch(seed: Value, shape: Shape, name: str) -> Shape:
    if shape not in (seed.shape, seed.shape[1:]):
        raise InputError(
            f"{name} has shape {seed.shape}, but it must have shape {shape}, or one more axis "
            "in front of that for a batch of seeds"
        )
    return tuple(seed.shape[: len(seed.shape) - len(shape)])


def reshaped(x: Any, shape: Shape) -> Any:
    if x.shape == shape:
        return x
    if type(x) is Instruction:
        return reshape_to(x, shape)
    return owner_of(x).conformed(x, shape, x.dtype) if is_device_array(x) else x.reshape(shape)


def _beside(x: object, like: object) -> object:
    return x if is_device_array(x) else owner_of(like).place(x, like)


def _consists_of(result: object, accepts: Callable[[object], bool]) -> bool:
    if type(result) is DiffResult:
        result = result.derivs
    if type(result) is tuple:
        return bool(result) and all(_consists_of(one, accepts) for one in result)
    return accepts(result)


def _is_own_kind(x: object) -> bool:
    return type(x) is np.ndarray or isinstance(x, float | CsrArray) or is_device_array(x)


def stays_on_device(request: Request) -> bool:
    """Whether what a device computes for `request` is delivered where it is."""
    if request.operator.sparse or request.device_input is None:
        return False
    return not _consists_of(request.result, lambda one: type(one) is np.ndarray)
