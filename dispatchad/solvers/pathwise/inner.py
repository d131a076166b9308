"""The function that a solver is given, as recordings that run on plain numbers."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from dispatchad.errors import NoRuleError
from dispatchad.ir import (
    INPUT,
    Array,
    DType,
    Instruction,
    Recording,
    Shape,
    Value,
    current_recording,
)
from dispatchad.ir.graph import copied
from dispatchad.ir.instruction import concrete
from dispatchad.ir.nesting import outlived
from dispatchad.ir.walks import backward_slice, failing
from dispatchad.rewriting import see
from dispatchad.solvers.building import FLOAT, piece
from dispatchad.solvers.hosting import Evaluator
from dispatchad.solvers.pathwise import formulas
from dispatchad.solvers.pathwise.formulas import PARAMETERS, VARIABLES, Formula, simplified
from dispatchad.solvers.pathwise.paths import Captures, Path
from dispatchad.tracking import TrackedArray, TrackedNumber, TrackedReal, plain, strong_operand
from dispatchad.tracking.conditions import use_once
from dispatchad.tracking.exits import CONSTANT, no_rule, status
from dispatchad.tracking.storage import Storage
from dispatchad.tracking.values import constant
from dispatchad.watching.uses import consumed

Result = TypeVar("Result")
UserFunction: TypeAlias = Callable[..., Any]
# A field with its data bound: a function of the vector of variables alone.
Evaluate: TypeAlias = Callable[[Array], Array]
# While the function is at hand, recording it again is quicker than trying more paths than this.
_MOST_TRIED = 8
_MOST_KEPT = 512


class TrackedValuesReachedError(Exception):
    """The function has read tracked values that the solve did not allow for, so it starts again."""


def _enclosing() -> list[Recording]:
    recording = current_recording()
    return [] if recording is None else recording.chain()


def own_copies(arguments: Sequence[Any]) -> list[Any]:
    """A solver's arrays, as ones that the function may store tracked values in."""
    return [constant(x.copy()) if type(x) is np.ndarray else x for x in arguments]


def watched(function: UserFunction) -> UserFunction:
    """`function`, for a solve on plain numbers that is given up if a tracked value has a part."""
    tapes = _enclosing()

    def watching(*arguments: Any) -> Any:
        before = sum(map(len, tapes))
        y = consumed(see(function)(*own_copies(arguments)))
        if status(y) > CONSTANT or sum(map(len, tapes)) > before:
            raise TrackedValuesReachedError
        return plain(y)

    return watching if callable(function) else function


def by_value(function: UserFunction) -> UserFunction:
    """`function` with plain results, for one that only steers a solver."""

    def steering(*arguments: Any) -> Any:
        y = consumed(see(function)(*own_copies(arguments)))
        return np.array(concrete(strong_operand(y)))[()] if status(y) else y

    return steering if callable(function) else function


class Variable(NamedTuple):
    """An argument that the solver varies. `is_state`: its values depend on the parameters."""

    shape: Shape = ()
    active: bool = True
    is_state: bool = True
    is_python: bool = False
    dtype: DType = FLOAT

    def tracked(self, entry: Instruction) -> TrackedArray | TrackedNumber | TrackedReal:
        if self.shape:
            return TrackedArray(Storage(entry), (), self.shape)
        return TrackedNumber(entry) if self.is_python else TrackedReal(entry)


class InnerFunction:
    """Records `function` at each point that no earlier path covers, until it is closed."""

    def __init__(self, name: str, function: UserFunction, variables: Sequence[Variable]) -> None:
        self.name = name
        self.paths: list[Path] = []
        self.output_shape: Shape = ()
        self._recorder: _Recorder | None = _Recorder(name, function, variables)

    @property
    def is_open(self) -> bool:
        return self._recorder is not None

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        assert self._recorder is not None
        try:
            with np.errstate(all="ignore"):
                yield
        except BaseException:
            use_once()  # the caller may catch it, and a replay could not tell when it would
            raise
        finally:
            self._recorder.tape.release()
            self._recorder = None
        if len(self.paths) > 1:
            use_once()  # at other parameters there may well be further paths

    def settled(self, attempt: Callable[[list[Value]], Result]) -> Result:
        """Call `attempt` with the captured operands, again whenever there turn out to be more."""
        assert self._recorder is not None
        while True:
            with contextlib.suppress(TrackedValuesReachedError):
                return attempt(self._recorder.captures.operands())

    def insist_on_no_memory(self, points: Sequence[Array], values: Sequence[Array]) -> None:
        """Call the function again where its paths gave `values`. Those paths keep no state."""
        assert self._recorder is not None
        if any(path.only_at is not None for path in self.paths):
            return  # it draws random numbers, or the like
        for point, known in zip(points, values, strict=True):
            again = np.ravel(concrete(self._recorder.called(point)[1]))
            if not np.allclose(again, known, 1e-5, 1e-5 * np.abs(known).max(), equal_nan=True):
                raise no_rule(
                    f"{self.name} of a function that remembers its earlier calls (make what it "
                    "remembers a part of the state, or solve from event to event)"
                )

    def evaluate(self, field: "Field", operands: Sequence[Array]) -> tuple[Path, list[Array]]:
        point = operands[0][: field.base_size]
        paths = self.paths
        for path in paths[:_MOST_TRIED] if self.is_open else paths:
            if path.only_at is not None and path.only_at != point.tobytes():
                continue
            try:
                values = field.on_path(path, operands)
            except Exception:  # a guard has failed, or an operation that the function may avoid
                continue
            if path is not paths[0]:
                self.paths = [path, *[other for other in paths if other is not path]]
            return path, values
        path = self._new_path(point)
        return path, field.on_path(path, operands)

    def _new_path(self, point: Array) -> Path:
        if self._recorder is None:
            raise NoRuleError(
                f"this derivative of {self.name} needs its function on a branch that the solver "
                "did not take. Write the branches with np.where, or look values up with np.interp"
            )
        known = len(self._recorder.captures.places)
        path, self.output_shape = self._recorder.record(point)
        self.paths = [path, *self.paths[:_MOST_KEPT]]
        if len(self._recorder.captures.places) > known:
            for other in self.paths:
                other.simplified.clear()
            raise TrackedValuesReachedError
        return path


class _Recorder:
    """All runs share one tape, so that a work array can pass from each to the next."""

    def __init__(self, name: str, function: UserFunction, variables: Sequence[Variable]) -> None:
        self.name, self.function, self.variables = name, function, variables
        self.captures = Captures()
        self.tape = Recording(kept=True)
        self._errors = np.geterr()
        # The order of what the function has computed, also from its parameters alone.
        self._order: dict[Instruction, tuple[int, int]] = {}

    def called(self, point: Array) -> tuple[list[Instruction], Value]:
        """The inputs and the output of a run."""
        tape, inputs, start = self.tape, [], 0
        for variable in self.variables:
            value = np.array(piece(point, start, variable.shape))[()]
            inputs.append(tape.add_input(value.shape, value.dtype, variable.active, value))
            self._order[inputs[-1]] = (-1, 0)
            start += value.size
        marks = {each: len(each) for each in (tape, *_enclosing())}
        tape.reusable = True
        with tape.running(), np.errstate(**self._errors):
            arguments = [v.tracked(x) for v, x in zip(self.variables, inputs, strict=True)]
            output = outlived(strong_operand(consumed(see(self.function)(*arguments))))
        for each, mark in marks.items():
            for index, entry in enumerate(each.instructions[mark:], mark):
                self._order[entry] = (each.level, index)
        return inputs, output

    def record(self, point: Array) -> tuple[Path, Shape]:
        tape = self.tape
        marks = {each: len(each) for each in (tape, *_enclosing())}
        inputs, output = self.called(point)
        if output.dtype.kind == "c":
            raise no_rule(f"{self.name} of a function with complex values")
        new = [entry for each, mark in marks.items() for entry in each.instructions[mark:]]
        path = self._path(inputs, new, output, failing(tape.instructions[marks[tape] :]))
        path.only_at = None if tape.reusable else point.tobytes()
        return path, output.shape

    def _path(
        self,
        inputs: list[Instruction],
        new: list[Instruction],
        output: Value,
        guards: list[Instruction],
    ) -> Path:
        """From the function's instructions that lead to the output. Older values are captured."""
        order = self._order.__getitem__
        found = backward_slice(sorted(new, key=order), [output], guards)
        if any(x in self._order for x in found.needed - {*found.instructions, *inputs}):
            # A work array holds what an earlier run has computed.
            found = backward_slice(sorted(self._order, key=order), [output], guards)
        steps = [x for x in found.instructions if x.primitive is not INPUT]
        earlier = [x for x in found.instructions if x.primitive is INPUT and x not in inputs]
        run, captured, _ = copied(inputs, steps, [output], constants={x: x.value for x in earlier})
        for x in captured:
            self.captures.add(x)
        places = [self.captures.places[x] for x in captured]
        return Path(run, [variable.is_state for variable in self.variables], places)


class Field:
    """An inner function or one of its derivatives, on whichever path applies.

    It maps the vectors `u` and `p`, and any fixed data, to a vector.
    """

    def __init__(
        self,
        inner: InnerFunction,
        base_size: int,
        transforms: tuple[Callable[..., Value], ...] = (),
    ) -> None:
        self.inner, self.base_size, self.transforms = inner, base_size, transforms
        self._derived: dict[Hashable, Field] = {}

    def derived(self, transform: Callable[..., Value], *options: Hashable) -> "Field":
        if (transform, options) not in self._derived:
            transforms: Any = (*self.transforms, functools.partial(transform, *options))
            self._derived[transform, options] = Field(self.inner, self.base_size, transforms)
        return self._derived[transform, options]

    @property
    def in_variables(self) -> "Field":
        return self.derived(formulas.jacobian, VARIABLES)

    @property
    def in_parameters(self) -> "Field":
        return self.derived(formulas.jacobian, PARAMETERS)

    def on_path(self, path: Path, operands: Sequence[Array]) -> list[Array]:
        key = (self, len(operands[0]))
        if key not in path.simplified:
            formula: Formula = path
            for transform in self.transforms:
                formula = functools.partial(transform, formula)
            outputs = (lambda *x: [formula(*x)]) if self.transforms else path.with_switches
            path.simplified[key] = Evaluator(simplified(outputs, operands))
        return path.simplified[key](*operands)

    def __call__(self, *operands: Array) -> Array:
        return np.array(self.inner.evaluate(self, operands)[1][0])
