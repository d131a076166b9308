"""A function's derivative at a point as a linear map, and the transpose of a linear function."""

import copy
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from dispatchad.api import operators
from dispatchad.api.signatures import Function
from dispatchad.backends import Choice, backend_for
from dispatchad.errors import InputError, NotLinearError
from dispatchad.ir import (
    Array,
    Instruction,
    Operand,
    Params,
    Primitive,
    Recording,
    Value,
    current_recording,
    refuse,
    require,
)
from dispatchad.ir.instruction import concrete
from dispatchad.runtime.eager import answer_from, eager_choice
from dispatchad.runtime.fragility import warn_if_fragile
from dispatchad.runtime.inputs import any_complex, check_callable, read_args, read_point
from dispatchad.runtime.replayable import Replayable
from dispatchad.runtime.request import JVP, NEW, VALUE, VJP, Operator, Request
from dispatchad.runtime.run import Run, add_input, call
from dispatchad.runtime.structured import Structured, answer_structured, unpack
from dispatchad.structures import flatten, is_structure
from dispatchad.tracking.suspects import start_noting
from dispatchad.transforms.autodiff.linearity import FINITENESS_TESTS, fault_of

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator

# By name, as a pickled product holds a copy of its operator.
_PRODUCTS = {"jvp": JVP, "vjp": VJP}


class LinearMap:
    """The Jacobian of a function at one point: `J(v)`, `J.T(w)` and `J.as_operator()`."""

    def __init__(
        self, f: Function, x: object, args: object, backend: Choice | None, run: Run | None
    ) -> None:
        self._f, self._x, self._args, self._backend, self._run = f, x, args, backend, run

    def __getstate__(self) -> dict[str, object]:
        """A pickle holds no instructions, so an opened map runs its function for each product."""
        return {**vars(self), "_run": None}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, _run=None)

    def _product(self, operator: Operator, seed: object) -> Any:
        if self._run is None or current_recording() is not None:
            afresh = operators.jvp if operator.name == "jvp" else operators.vjp
            return afresh(self._f, self._x, seed, args=self._args, backend=self._backend)[1]
        run, backend = self._run, backend_for(eager_choice(self._backend, self._x))
        request = Request(_PRODUCTS[operator.name], NEW, self._x, seed)
        if is_structure(self._x):
            return answer_structured(request, lambda plain, _: answer_from(run, plain, backend))[1]
        return answer_from(run, request, backend)[1]

    def __call__(self, v: object) -> Any:
        """`J v`, for `v` shaped like `x`."""
        return self._product(JVP, v)

    @property
    def T(self) -> Callable[[Any], Any]:
        """The function `w -> Jᵀ w`, for `w` shaped like `y`."""
        return functools.partial(self._product, VJP)

    def as_operator(self) -> "LinearOperator":
        """This map between flat vectors, as a `scipy.sparse.linalg.LinearOperator`."""
        from scipy.sparse.linalg import LinearOperator

        vector, rebuild = flatten(self._x)

        def times(v: Array) -> Array:
            return np.ravel(self(np.ravel(v) if is_structure(self._x) else rebuild(np.ravel(v))))

        def transposed_times(w: Array) -> Array:
            return np.asarray(flatten(self.T(np.ravel(w)))[0])

        shape = (len(times(np.zeros_like(vector))), len(vector))
        return LinearOperator(shape, times, transposed_times, dtype=vector.dtype)


def _record(
    recording: Recording,
    f: Callable[..., object],
    x: object,
    args: object,
    like: Callable[[Value], Value] | None = None,
) -> Run:
    """`like` makes the point to record at from `x`."""
    check_callable(f)
    args = read_args(args)
    if is_structure(x):
        x, packing = unpack(x, as_vectors=False)
        f, args = Structured(f), (packing, *args)
    run = Run(recording, backend_for("numpy"))
    run.variables = [
        add_input(run, like(one) if like else one, active=True) for one in read_point(x)
    ]
    call(run, f, args, type(x) is tuple)
    recording.closed = True  # its instructions stay, for the sweeps
    _check_real(run.output, *run.variables)
    return run


def _check_real(*values: Value) -> None:
    """A derivative that is linear only over the reals would mislead SciPy's complex solvers."""
    if any_complex(*values):
        raise InputError(
            "a linear map is between real values, but x or the function's output is complex. Use "
            "jvp and vjp, or take the real and imaginary parts as separate real numbers"
        )


def linearize(
    f: Function, x: object, *, args: object = None, backend: Choice | None = None
) -> tuple[Any, LinearMap]:
    """`(y, J)`: the value of `f` at `x`, and its derivative there. `f` runs once.

    `J(v)` and `J.T(w)` are its products with vectors, and `J.as_operator()` is a SciPy
    `LinearOperator`.
    """
    x = copy.deepcopy(x)
    if isinstance(f, Replayable) or current_recording() is not None:
        zero = flatten(x)[0] * 0
        y = operators.jvp(
            f, x, zero if is_structure(x) else flatten(x)[1](zero), args=args, backend=backend
        )[0]
        _check_real(zero, y)
        return y, LinearMap(f, x, copy.deepcopy(args), backend, None)
    start_noting(recording := Recording())
    run = _record(recording, f, x, args)
    warn_if_fragile(run, order=1)
    y = answer_from(run, Request(VALUE, NEW, x), backend_for("numpy"))
    return y, LinearMap(f, x, args, backend, run if eager_choice(backend, x) == "numpy" else None)


class _LinearRecording(Recording):
    """Refuses, at the user's line, the first operation that is not linear in the inputs."""

    def __init__(self) -> None:
        super().__init__(kept=True)
        self.varying: set[Instruction] = set()

    def add_input(self, *args: Any, **kwargs: Any) -> Instruction:
        self.varying.add(super().add_input(*args, **kwargs))
        return self.inputs[-1]

    def record_pair(self, primitive: Primitive, a: Operand, b: Operand) -> Value:
        return self.record(primitive, (a, b), {})

    def record(self, primitive: Primitive, operands: tuple[Operand, ...], params: Params) -> Value:
        entry = super().record(primitive, operands, params)
        assert type(entry) is Instruction
        if primitive in FINITENESS_TESTS or not any(
            type(x) is Instruction and x in self.varying for x in operands
        ):
            return entry
        if (fault := fault_of(entry, self.varying)) is not None:
            is_branch = primitive is require or entry.dtype.kind == "b"
            what = "a comparison or branch on x" if is_branch else f"`{primitive}`"
            raise refuse(_not_linear(what, fault))
        self.varying.add(entry)
        return entry


def _not_linear(what: str, fault: str) -> NotLinearError:
    return NotLinearError(
        f"linear_transpose needs a linear function, but {what} makes this one {fault}. For the "
        "transposed derivative at a point, use ad.vjp or ad.linearize"
    )


def linear_transpose(f: Callable[..., Any], x: object, args: object = ()) -> Callable[[Any], Any]:
    """The transpose of the linear function `f`, as a function. `x` gives only the shapes.

    An operation that is not linear in `x`, or a branch on `x`, raises NotLinearError.
    """
    x = copy.deepcopy(x)
    run = _record(_LinearRecording(), f, x, args, like=lambda one: np.ones(one.shape, one.dtype))
    if getattr(run.output, "tape", None) is not run.tape and np.any(concrete(run.output)):
        raise _not_linear("its constant output", "affine")
    return LinearMap(f, x, args, None, None if run.is_nested else run).T
