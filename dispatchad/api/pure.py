"""`as_jax`: a tape's derivative as a pure function, for use inside `jax.jit` and `jax.vmap`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dispatchad import trees
from dispatchad.backends import backend_for
from dispatchad.backends.choice import loading
from dispatchad.errors import InputError
from dispatchad.ir import Instruction
from dispatchad.ir.devices import is_tracer
from dispatchad.runtime.arguments import split, without_free_parts
from dispatchad.runtime.inputs import read_numbers
from dispatchad.runtime.outline import InputOutline, each, outline_of
from dispatchad.runtime.replayable import Subject
from dispatchad.runtime.request import NEW, Request
from dispatchad.runtime.structured import Structured, answer_structured
from dispatchad.runtime.version import Version
from dispatchad.structures import is_structure
from dispatchad.tracking.assumptions import SameMemoryOrder
from dispatchad.transforms.autodiff.seedings import Seedings
from dispatchad.transforms.pipeline import derivative_of

_X64_ADVICE = (
    ". Without x64, jax.jit rounds its arguments to 32 bits: call it under `with "
    "jax.enable_x64(True):`, or record the tape in float32"
)


def _check_is_pure(subject: Subject, latest: Version, versions: Sequence[Version]) -> None:
    if subject.operator.sparse:
        raise InputError("JAX cannot hold a csr_array; record the tape without sparse=True")
    if any(version.noise for version in versions):
        raise InputError(
            "this function draws random numbers, which a pure function cannot. Draw them "
            "outside, with jax.random, and pass them through `args`"
        )
    if not latest.reusable:
        raise InputError(
            "this function has to be recorded afresh at each call, as no guard can tell when its "
            "path applies, so it has no pure form. Call the operator on it outside jax.jit"
        )


def _misfit(given: Any, entry: Instruction) -> str | None:
    """Why `given` cannot be this input. Data may be widened, unless JAX could have rounded it."""
    shape, dtype = np.shape(given), np.result_type(getattr(given, "dtype", given))
    what = "x" if entry.active else "an array in args"
    if shape != entry.shape:
        return f"{what} has shape {shape}, but the tape was recorded with {entry.shape}"
    may_widen = not entry.active and (not shape or dtype.kind == entry.dtype.kind in "iu")
    if dtype == entry.dtype or (may_widen and np.can_cast(dtype, entry.dtype)):
        return None
    advice = _X64_ADVICE if dtype.itemsize < entry.dtype.itemsize else ""
    return f"{what} has dtype {dtype}, but the tape was recorded with {entry.dtype}{advice}"


def _first_misfit(inputs: Sequence[Any], version: Version) -> str | None:
    return next(filter(None, map(_misfit, inputs, version.graph.inputs)), None)


def _ordered_like(model: object, x: object) -> Any:
    """`x` with its dicts in the recorded order, as JAX's transformations sort their keys."""
    wanted, given = trees.children(model), trees.children(x)
    if not wanted or not given or wanted.keys() != given.keys():
        return x
    return trees.rebuilt(x, {key: _ordered_like(one, given[key]) for key, one in wanted.items()})


class PureDerivative:
    """Holds the versions that the tape had when it was made, most recently used first."""

    def __init__(self, subject: Subject, latest: Version, versions: Sequence[Version]) -> None:
        _check_is_pure(subject, latest, versions)
        self._subject, self._versions = subject, versions
        self._functions: dict[Version, Callable[[list[Any]], Sequence[Any]]] = {}

    def as_function(self) -> Callable[..., Any]:
        def derivative(x: Any, *args: Any) -> Any:
            subject = self._subject
            request = Request(subject.operator, NEW, x)
            if type(subject.f) is not Structured:
                if is_structure(x):
                    raise InputError("x is a structure, but this tape was recorded with arrays")
                return self._answer(request, _ordered_like(subject.args, args or subject.args))
            request.x = _ordered_like(subject.args[0].treedef, x)
            rest = _ordered_like(subject.args[1:], args or subject.args[1:])
            return answer_structured(request, lambda r, packing: self._answer(r, (packing, *rest)))

        return derivative

    def _answer(self, request: Request, args: tuple[Any, ...]) -> Any:
        backend, is_tuple = backend_for("jax"), type(request.x) is tuple
        point = [x if is_tracer(x) else read_numbers(x, "x", backend) for x in request.members]
        args = args if self._subject.y is None else (self._subject.y, *args)
        free: list[Any] = []
        form = without_free_parts(split(args, free) if args else ())
        version = self._fitting(is_tuple, len(point), form, [*point, *free])
        outline = outline_of(request, point, version.graph.outputs[0])
        function = self._function(version, outline.seedings(point[0].dtype.itemsize))
        _, *blocks = function([*point, *free, *version.captured])

        def block_for(part: InputOutline) -> object:
            layout = part.layouts[-1]
            dtype = layout.dtype_in(point[part.position].dtype)
            return backend.conformed(blocks[part.places[-1]], layout.table, dtype)

        return each(block_for, outline.parts)

    def _fitting(self, is_tuple: bool, count: int, form: object, inputs: list[Any]) -> Version:
        reasons = []
        for version in self._versions:
            recorded_tuple, *shapes, arguments = version.signature
            if (recorded_tuple, len(shapes)) != (is_tuple, count):
                reasons.append("x is not made up as it was when the tape was recorded")
            elif reason := _first_misfit(inputs[:count], version):
                reasons.append(reason)
            elif without_free_parts(arguments) != form:
                reasons.append(
                    "x or args differ from the recorded ones in form, or in an int, string or "
                    "object. Under jax.jit, such an argument must be static or closed over"
                )
            elif reason := _first_misfit(inputs, version):
                reasons.append(reason)
            elif all(
                a.holds(inputs, ()) for a in version.assumptions if type(a) is SameMemoryOrder
            ):
                return version
            else:
                reasons.append("the function depends on the memory order of its inputs")
        raise InputError(f"a function from as_jax cannot record again, and {reasons[0]}")

    def _function(
        self, version: Version, seedings: Seedings
    ) -> Callable[[list[Any]], Sequence[Any]]:
        if version not in self._functions:
            with loading("jax"):
                from dispatchad.backends.jax.pure import PureFunction
            self._functions[version] = PureFunction(derivative_of(version.graph, seedings).graph)
        return self._functions[version]
