"""`prepare`: a function with compiled derivatives that take the function's own arguments."""

import contextlib
import functools
import importlib
import types
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict, overload

import numpy as np

from dispatchad.api.compiled import CompiledTape, by_plan
from dispatchad.api.selection import Form, Rearranged, Selection, Wrt
from dispatchad.api.signatures import AnArray, Floats, Other, Real
from dispatchad.backends import Choice
from dispatchad.backends.choice import checked
from dispatchad.errors import InputError
from dispatchad.ir import current_recording
from dispatchad.results import check_format
from dispatchad.rewriting import see
from dispatchad.runtime.inputs import check_callable
from dispatchad.runtime.plan import MISSED
from dispatchad.runtime.replayable import Replayable, Subject
from dispatchad.runtime.request import (
    DERIVATIVE,
    GRADIENT,
    HESSIAN,
    HVP,
    JACOBIAN,
    JVP,
    NEW,
    VALUE,
    VALUE_AND_GRADIENT,
    VJP,
    Operator,
    Request,
    variant,
)
from dispatchad.runtime.structured import Structured
from dispatchad.structures import is_structure
from dispatchad.watching.calls import reads_exactly

_FORMAT = 1
# Maps a function over rows.
Mapping: TypeAlias = Callable[[Callable[..., Any]], Callable[..., Any]]


class _Options(TypedDict):
    wrt: Wrt
    backend: Choice | None
    sparse: bool
    check: bool
    frozen: bool


class BatchNotStagedError(Exception):
    """The rows of a batch would be recorded one by one, so a call for each is quicker."""


class _Batch:
    """A method of a prepared function, mapped over rows, as `(unused, *args, *keywords)`."""

    wrapped_parts = ("function",)

    def __init__(self, prepared: "PreparedFunction", method: str, mapping: Mapping, form: Form):
        # Neither may keep alive the object that a prepared method belongs to.
        self._function, self._options = prepared._function, prepared._options
        self._method, self._mapping, self._form = method, mapping, form

    @property
    def function(self) -> Any:
        return self._function()

    @reads_exactly
    def __call__(self, unused: object, *given: object) -> object:
        method = getattr(PreparedFunction(self.function, self._options), self._method)
        count = self._form.positional
        keywords = dict(zip(self._form.keywords, given[count:], strict=True))
        return self._mapping(method)(*given[:count], **keywords)


class PreparedFunction:
    """What `prepare` returns. Each method compiles once that pays, and returns fresh arrays."""

    wrapped_parts = ("_f",)

    def __init__(self, f: Callable[..., Any], options: _Options) -> None:
        functools.update_wrapper(self, f, updated=())
        self._f, self._options = f, options
        self._function: Callable[[], Any] = lambda: f
        self._tapes: dict[Form, CompiledTape] = {}
        # The same tapes, for the usual call: an array to differentiate, then arguments by position.
        self._by_count: dict[int, CompiledTape] = {}
        self._unstaged: dict[Form, int] = {}  # the most rows for which a batch was not staged
        self._bound: dict[int, PreparedFunction] = {}  # for a method: its state, by instance
        self._is_mapped = hasattr(type(f), "maps_rows")  # its rows may be indices or seeds
        self._selection = Selection(f, options["wrt"])
        self.__signature__ = self._selection.signature

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "_f" not in vars(self):
            raise AttributeError(name)
        return getattr(self._f, name)  # such as the `errordef` that iminuit reads

    def __get__(self, instance: object, owner: object = None) -> "PreparedFunction":
        if instance is None or not isinstance(self._f, types.FunctionType):
            return self
        method = types.MethodType(self._f, instance)
        if id(instance) not in self._bound:
            template = PreparedFunction(method, self._options)
            with contextlib.suppress(TypeError):  # without weak references, the instance is kept
                template._function = weakref.WeakMethod(method)
                weakref.finalize(instance, self._bound.pop, id(instance), None)
            del template._f, template.__wrapped__
            self._bound[id(instance)] = template
        bound = object.__new__(PreparedFunction)
        vars(bound).update(vars(self._bound[id(instance)]), _f=method, __wrapped__=method)
        return bound

    @property
    def recordings(self) -> int:
        """How many times the function has been recorded."""
        return sum(tape.recordings for tape in list(self._tapes.values()))

    @property
    def reasons(self) -> list[str]:
        """Why the function was recorded again. `args[i]` counts those that `wrt` leaves out."""
        return [reason for tape in list(self._tapes.values()) for reason in tape.reasons]

    def explain(self) -> str:
        """How the latest recording treats each loop and branch, and what a call of it costs."""
        recorded = [tape for tape in list(self._tapes.values()) if tape.recordings]
        return "\n\n".join(tape.explain() for tape in recorded) or "Nothing has been recorded yet."

    def reset(self) -> None:
        """Forget every recording, so that the next call runs the function again."""
        for tape in list(self._tapes.values()):
            tape.reset()
        self._unstaged.clear()
        for template in list(self._bound.values()):
            template.reset()

    @reads_exactly
    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        if current_recording() is not None:
            return see(self._f)(*args, **kwargs)
        if self._is_mapped and self._selection.selects_integers(args, kwargs):
            form = Form(len(args), tuple(kwargs), ())
            return self._ask(VALUE, form, 0.0, (*args, *kwargs.values()))
        return self._answer(VALUE, args, kwargs)

    def value_and_gradient(self, /, *args: object, **kwargs: object) -> Any:
        """`(y, gradient)`, as `minimize(..., jac=True)` takes them."""
        return self._answer(VALUE_AND_GRADIENT, args, kwargs)

    def derivative(self, /, *args: object, **kwargs: object) -> Any:
        """The derivative with respect to a scalar argument."""
        return self._answer(DERIVATIVE, args, kwargs)

    def gradient(self, /, *args: object, **kwargs: object) -> Any:
        """The gradient, as the `jac` of `minimize`."""
        return self._answer(GRADIENT, args, kwargs)

    def jacobian(self, /, *args: object, **kwargs: object) -> Any:
        """The Jacobian, as the `jac` of `least_squares`, `root` or `solve_ivp`."""
        return self._answer(variant(JACOBIAN, sparse=self._options["sparse"]), args, kwargs)

    def hessian(self, /, *args: object, **kwargs: object) -> Any:
        """The Hessian, as the `hess` of `minimize`."""
        return self._answer(variant(HESSIAN, sparse=self._options["sparse"]), args, kwargs)

    def jvp(self, x: object, v: object, /, *args: object, **kwargs: object) -> Any:
        """The Jacobian times `v`, which is shaped like `x`. `args` are the other arguments."""
        return self._product(JVP, x, v, args, kwargs)[1]

    def vjp(self, x: object, w: object, /, *args: object, **kwargs: object) -> Any:
        """`w` times the Jacobian. `w` is shaped like the value. `args` are the other arguments."""
        return self._product(VJP, x, w, args, kwargs)[1]

    def hvp(self, x: object, v: object, /, *args: object, **kwargs: object) -> Any:
        """The Hessian times `v`, as SciPy's `hessp`. `args` are the other arguments."""
        return self._product(HVP, x, v, args, kwargs)

    def _product(
        self,
        operator: Operator,
        x: object,
        seed: object,
        args: tuple[object, ...],
        kwargs: dict[str, object],
    ) -> Any:
        tape = self._by_count.get(1 + len(args))
        if tape is not None and not kwargs and type(x) is np.ndarray and self._options["wrt"] == 0:
            return by_plan(operator, NEW, tape, x, seed, args, None, _unplanned)
        given = self._selection.with_variables(x, args)
        form, x, others = self._selection.arrange(given, kwargs)
        answer = self._ask(operator, form, x, others, seed)
        self._note_if_usual(form, x, given)
        return answer

    def weighted_hessian(self, x: object, v: object, /, *args: object, **kwargs: object) -> Any:
        """The Hessian of `v @ f(x)`, as the `hess` of SciPy's `NonlinearConstraint`."""
        form, x, others = self._selection.arrange(self._selection.with_variables(x, args), kwargs)
        others = (v if hasattr(v, "dtype") else np.asarray(v, float), *others)
        operator = variant(HESSIAN, sparse=self._options["sparse"])
        return self._ask(operator, form._replace(weighted=True), x, others)

    def _unflattened(self, /, *args: object, **kwargs: object) -> Any:
        """The value for one row of a batch, which keeps its structure as the batch's does."""
        if self._selection.selects_integers(args, kwargs):
            return self._f(*args, **kwargs)  # a tape would be recorded again for each integer
        form, x, others = self._selection.arrange(args, kwargs)
        return self._ask(VALUE, form._replace(is_row=True), x, others)

    def _batched_again(self, form: Form, given: tuple[object, ...]) -> Any:
        """A batch, by the plan that an earlier call has left. MISSED if none fits."""
        return by_plan(VALUE, NEW, self._tapes.get(form), 0.0, None, given, None, _missed)

    def _batched(
        self, form: Form, method: str, mapping: Mapping, count: int, given: tuple[object, ...]
    ) -> Any:
        """What `mapping` makes of a method, for `count` rows, from one tape. MISSED if none can."""
        if count <= 2 * self._unstaged.get(form, 0) or self._options["sparse"]:
            return MISSED
        if self._options["check"]:  # which compares each row's call with the function
            return MISSED
        tape = self._tapes.get(form)
        if tape is None:
            tape = self._new_tape(form, _Batch(self, method, mapping, form))
        try:
            return by_plan(VALUE, NEW, tape, 0.0, None, given, None, _unplanned)
        except BatchNotStagedError:
            self._unstaged[form] = count
            return MISSED

    def _answer(
        self, operator: Operator, args: tuple[object, ...], kwargs: dict[str, object]
    ) -> Any:
        tape = self._by_count.get(len(args))
        if tape is not None and not kwargs and type(args[0]) is np.ndarray:
            return by_plan(operator, NEW, tape, args[0], None, args[1:], None, _unplanned)
        form, x, others = self._selection.arrange(args, kwargs, operator is not DERIVATIVE)
        answer = self._ask(operator, form, x, others)
        self._note_if_usual(form, x, args)
        return answer

    def _note_if_usual(self, form: Form, x: object, args: tuple[object, ...]) -> None:
        if type(x) is np.ndarray and args and x is args[0] and form == Form(len(args), (), (0,)):
            self._by_count[len(args)] = self._tapes[form]

    def _ask(
        self,
        operator: Operator,
        form: Form,
        x: object,
        others: tuple[object, ...],
        v: object = None,
    ) -> Any:
        if type(x) is not np.ndarray and is_structure(x):
            form = form._replace(structured=True)
        if (tape := self._tapes.get(form)) is None:
            tape = self._new_tape(form, Rearranged(self._function, form))
        return by_plan(operator, NEW, tape, x, v, others, None, _unplanned)

    def _new_tape(self, form: Form, f: Callable[..., object]) -> CompiledTape:
        subject = Subject(
            Structured(f) if form.structured else f, None, (), VALUE, frozen=self._options["frozen"]
        )
        tape = CompiledTape(subject, self._options["backend"], None, self._options["check"])
        return self._tapes.setdefault(form, tape)

    def __reduce__(self) -> Any:
        f, name = self._f, getattr(self._f, "__name__", "")
        if (
            isinstance(f, types.MethodType)
            and getattr(getattr(type(f.__self__), name, None), "_f", None) is f.__func__
        ):
            return getattr, (f.__self__, name)
        if is_published_as(self):
            return self.__qualname__  # the decorator has taken the function's name
        options = {name: one for name, one in self._options.items() if one or name != "frozen"}
        return object.__new__, (PreparedFunction,), {"format": _FORMAT, "f": f, **options}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format(state, _FORMAT)
        options = _Options(
            wrt=state["wrt"],
            backend=state["backend"],
            sparse=state["sparse"],
            check=state["check"],
            frozen=state.get("frozen", False),
        )
        PreparedFunction.__init__(self, state["f"], options)

    def __repr__(self) -> str:
        return f"<prepared {self._f!r}>"


def _unplanned(request: Request, tape: CompiledTape, args: object, backend: Choice | None) -> Any:
    return tape.answer(request, args, backend)


def _missed(*call: object) -> Any:
    return MISSED


def is_published_as(wrapper: Any) -> bool:
    """Whether its module has it under the name of the function that it wraps."""
    try:
        module: Any = importlib.import_module(vars(wrapper)["__module__"])
        return functools.reduce(getattr, wrapper.__qualname__.split("."), module) is wrapper
    except (ImportError, AttributeError, KeyError):
        return False


PreparedFunction.__module__ = "dispatchad"


if TYPE_CHECKING:

    class PreparedInFirst(PreparedFunction):
        """What a type checker sees if the first argument is the one that is differentiated."""

        @overload
        def gradient(self, x: float, /, *args: object, **kwargs: object) -> Real: ...
        @overload
        def gradient(self, x: AnArray, /, *args: object, **kwargs: object) -> Floats: ...
        @overload
        def gradient(self, /, *args: Other, **kwargs: object) -> Any: ...
        def gradient(self, /, *args: object, **kwargs: object) -> Any: ...

        @overload
        def value_and_gradient(
            self, x: float, /, *args: object, **kwargs: object
        ) -> tuple[Real, Real]: ...
        @overload
        def value_and_gradient(
            self, x: AnArray, /, *args: object, **kwargs: object
        ) -> tuple[Real, Floats]: ...
        @overload
        def value_and_gradient(self, /, *args: Other, **kwargs: object) -> Any: ...
        def value_and_gradient(self, /, *args: object, **kwargs: object) -> Any: ...

        @overload
        def jacobian(self, x: float, /, *args: object, **kwargs: object) -> Floats: ...
        @overload
        def jacobian(self, x: AnArray, /, *args: object, **kwargs: object) -> Floats: ...
        @overload
        def jacobian(self, /, *args: Other, **kwargs: object) -> Any: ...
        def jacobian(self, /, *args: object, **kwargs: object) -> Any: ...

        @overload
        def hessian(self, x: float, /, *args: object, **kwargs: object) -> Floats: ...
        @overload
        def hessian(self, x: AnArray, /, *args: object, **kwargs: object) -> Floats: ...
        @overload
        def hessian(self, /, *args: Other, **kwargs: object) -> Any: ...
        def hessian(self, /, *args: object, **kwargs: object) -> Any: ...


@overload
def prepare(
    f: Callable[..., object],
    *,
    backend: Choice | None = None,
    check: bool = False,
    frozen: bool = False,
) -> "PreparedInFirst": ...
@overload
def prepare(
    f: Callable[..., object],
    wrt: Wrt = 0,
    backend: Choice | None = None,
    sparse: bool = False,
    check: bool = False,
    *,
    frozen: bool = False,
) -> PreparedFunction: ...
@overload
def prepare(
    f: None = None,
    wrt: Wrt = 0,
    backend: Choice | None = None,
    sparse: bool = False,
    check: bool = False,
    *,
    frozen: bool = False,
) -> Callable[[Callable[..., object]], PreparedFunction]: ...
def prepare(
    f: Callable[..., Any] | None = None,
    wrt: Wrt = 0,
    backend: Choice | None = None,
    sparse: bool = False,
    check: bool = False,
    *,
    frozen: bool = False,
) -> Any:
    """`f` with compiled derivatives as methods, which take the same arguments as `f`.

    `wrt` is the position or name of the argument to differentiate, or a tuple or slice of them.
    Several scalars act as one vector. Without `f`, this returns a decorator.

    With `sparse`, Jacobians and Hessians are CSR arrays. `backend`, `check` and `frozen` are as in
    `compile`.
    """
    chosen = wrt if isinstance(wrt, tuple) else (wrt,)
    if not isinstance(wrt, slice) and not (
        chosen and all(type(one) in (int, str) for one in chosen)
    ):
        raise InputError(
            f"wrt must be a position, a name, or a tuple or slice of them, not {wrt!r}"
        )
    backend = None if backend is None else checked(backend)
    options = _Options(wrt=wrt, backend=backend, sparse=sparse, check=check, frozen=frozen)
    if f is None:
        return functools.partial(prepare, **options)
    if isinstance(f, Replayable):
        raise InputError("this is a tape already; prepare the function that it was made from")
    check_callable(f)
    return PreparedFunction(f, options)
