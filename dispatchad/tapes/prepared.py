"""`prepare`: a function with compiled derivatives that take the function's own arguments."""

import contextlib
import functools
import importlib
import inspect
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dispatchad.backends import named_backend
from dispatchad.errors import InputError
from dispatchad.evaluation.inputs import check_callable
from dispatchad.evaluation.request import (
    DERIVATIVE,
    GRADIENT,
    HESSIAN,
    HVP,
    JACOBIAN,
    NEW,
    VALUE,
    Request,
    variant,
)
from dispatchad.evaluation.structured import Structured, answer_structured
from dispatchad.results import check_format
from dispatchad.structures import is_structure
from dispatchad.tape import current_recording
from dispatchad.tapes.compiled import CompiledTape
from dispatchad.tapes.replayable import MISSED, Subject
from dispatchad.tracking import see
from dispatchad.transforms.derivatives import Operator

_FORMAT = 1
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class _Form(NamedTuple):
    """How one call gave its arguments. They are numbered positional first, then by keyword."""

    positional: int
    keywords: tuple[str, ...]
    variables: tuple[int, ...]
    as_vector: bool = False
    weighted: bool = False
    structured: bool = False


class _Rearranged:
    """The function as `(x, *others)`, or for a weighted sum of its outputs `(x, v, *others)`."""

    def __init__(self, function: Callable[[], Any], form: _Form) -> None:
        self._function, self._form = function, form

    def __call__(self, *given: Any) -> Any:
        form, rest = self._form, list(given)
        variables = list(rest.pop(0)) if form.as_vector else [rest.pop(0) for _ in form.variables]
        weights = rest.pop(0) if form.weighted else None
        for place, variable in sorted(
            zip(form.variables, variables, strict=True), key=lambda p: p[0]
        ):
            rest.insert(place, variable)
        keywords = dict(zip(form.keywords, rest[form.positional :], strict=True))
        y = see(self._function())(*rest[: form.positional], **keywords)
        return y if weights is None else _weighted_sum(weights, y)


def _weighted_sum(weights: Any, y: Any) -> Any:
    weights, y = (np.ravel(see(np.asarray)(one)) for one in (weights, y))
    if weights.shape != y.shape:
        raise InputError(f"v has {weights.size} entries, but the function has {y.size} outputs")
    return np.sum(weights * y)


class PreparedFunction:
    """What `prepare` returns. Each method compiles at its first use, and returns fresh arrays."""

    def __init__(self, f: Callable[..., Any], options: dict[str, Any]) -> None:
        functools.update_wrapper(self, f, updated=())
        self._f, self._options = f, options
        self._function: Callable[[], Any] = lambda: f
        self._tapes: dict[_Form, CompiledTape] = {}
        self._forms: dict[tuple[int, tuple[str, ...]], _Form] = {}
        self._bound: dict[int, PreparedFunction] = {}  # for a method: its state, by instance
        self._declared: list[inspect.Parameter] | None = None
        with contextlib.suppress(TypeError, ValueError):  # some compiled functions have none
            self.__signature__ = inspect.signature(f)
            self._declared = list(self.__signature__.parameters.values())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "_f" not in vars(self):
            raise AttributeError(name)
        return getattr(self._f, name)  # such as the `errordef` that iminuit reads

    def __get__(self, instance: Any, owner: Any = None) -> "PreparedFunction":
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

    def reset(self) -> None:
        """Forget every recording, so that the next call sees changes to captured data."""
        for tape in list(self._tapes.values()):
            tape.reset()
        for template in list(self._bound.values()):
            template.reset()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if current_recording() is not None:
            return see(self._f)(*args, **kwargs)
        return self._answer(VALUE, args, kwargs)

    def value_and_gradient(self, /, *args: Any, **kwargs: Any) -> Any:
        """`(y, gradient)`, as `minimize(..., jac=True)` takes them."""
        return self._answer(GRADIENT, args, kwargs, with_value=True)

    def derivative(self, /, *args: Any, **kwargs: Any) -> Any:
        """The derivative with respect to a scalar argument."""
        return self._answer(DERIVATIVE, args, kwargs)

    def gradient(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._answer(GRADIENT, args, kwargs)

    def jacobian(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._answer(variant(JACOBIAN, sparse=self._options["sparse"]), args, kwargs)

    def hessian(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._answer(variant(HESSIAN, sparse=self._options["sparse"]), args, kwargs)

    def hvp(self, x: Any, v: Any, /, *args: Any, **kwargs: Any) -> Any:
        """The Hessian times `v`, as SciPy's `hessp`. `args` are the other arguments."""
        form, x, others = self._arrange(self._with_variables(x, args), kwargs)
        return self._ask(form, Request(HVP, NEW, x, v), others)

    def weighted_hessian(self, x: Any, v: Any, /, *args: Any, **kwargs: Any) -> Any:
        """The Hessian of `v @ f(x)`, as the `hess` of SciPy's `NonlinearConstraint`."""
        form, x, others = self._arrange(self._with_variables(x, args), kwargs)
        others = (v if hasattr(v, "dtype") else np.asarray(v, float), *others)
        request = Request(variant(HESSIAN, sparse=self._options["sparse"]), NEW, x)
        return self._ask(form._replace(weighted=True), request, others)

    def _answer(self, operator: Operator, args: Any, kwargs: Any, with_value: bool = False) -> Any:
        form, x, others = self._arrange(args, kwargs, may_stack=operator is not DERIVATIVE)
        shortcut = self._tape(form).shortcuts.get(operator)
        filled = MISSED if shortcut is None else shortcut(NEW, x, others, with_value)
        if filled is MISSED:
            filled = self._ask(form, Request(operator, NEW, x, with_value=with_value), others)
        return filled

    def _ask(self, form: _Form, request: Request, others: tuple[Any, ...]) -> Any:
        if not is_structure(request.x):
            return self._tape(form).answer(request, others, None)
        tape = self._tape(form._replace(structured=True))
        return answer_structured(
            request, lambda plain, packing: tape.answer(plain, (packing, *others), None)
        )

    def _tape(self, form: _Form) -> CompiledTape:
        if form not in self._tapes:
            f = _Rearranged(self._function, form)
            subject = Subject(Structured(f) if form.structured else f, None, (), VALUE)
            tape = CompiledTape(subject, self._options["backend"], None, self._options["check"])
            self._tapes.setdefault(form, tape)
        return self._tapes[form]

    def _arrange(
        self, args: Any, kwargs: dict[str, Any], may_stack: bool = True
    ) -> tuple[_Form, Any, Any]:
        """The form of a call, its `x`, and its other arguments."""
        key = (len(args), tuple(kwargs))
        form = self._forms.get(key)
        if form is None:
            missing = self._defaulted(*key)
            if missing:
                return self._arrange(args, {**kwargs, **missing}, may_stack)
            form = self._forms[key] = _Form(*key, self._places(*key))
        given = (*args, *kwargs.values())
        if isinstance(self._options["wrt"], int | str):
            (place,) = form.variables
            x = given[place]
            return form, list(x) if type(x) is tuple else x, given[:place] + given[place + 1 :]
        variables = [given[place] for place in form.variables]
        others = tuple([one for place, one in enumerate(given) if place not in form.variables])
        if may_stack and all(
            isinstance(x, float | int) or getattr(x, "shape", None) == () for x in variables
        ):
            return form._replace(as_vector=True), see(np.array)(variables), others
        return form, tuple(list(x) if type(x) is tuple else x for x in variables), others

    def _names(self) -> list[str]:
        return [p.name for p in self._declared or () if p.kind in _POSITIONAL]

    def _wanted(self, count: int) -> list[int | str]:
        """The positions and names that `wrt` selects, given `count` positional arguments."""
        wrt, total = self._options["wrt"], max(count, len(self._names()))
        if isinstance(wrt, slice):
            return list(range(total)[wrt])
        chosen = wrt if isinstance(wrt, tuple) else (wrt,)
        return [one + total if isinstance(one, int) and one < 0 else one for one in chosen]

    def _place(self, wanted: int | str, count: int, keywords: Sequence[str]) -> int | str:
        """The number of an argument in a call, or its name if the call leaves it out."""
        names = self._names()
        position = names.index(wanted) if isinstance(wanted, str) and wanted in names else wanted
        if isinstance(position, int) and 0 <= position < count:
            return position
        name = (
            names[position]
            if isinstance(position, int) and 0 <= position < len(names)
            else str(wanted)
        )
        return count + keywords.index(name) if name in keywords else name

    def _defaulted(self, count: int, keywords: Sequence[str]) -> dict[str, Any]:
        """The defaults of the arguments that `wrt` names but a call leaves out."""
        if isinstance(self._options["wrt"], slice):
            return {}
        defaults = {p.name: p.default for p in self._declared or () if p.default is not p.empty}
        places = [self._place(wanted, count, keywords) for wanted in self._wanted(count)]
        return {
            name: defaults[name] for name in places if isinstance(name, str) and name in defaults
        }

    def _places(self, count: int, keywords: Sequence[str]) -> tuple[int, ...]:
        if self._declared is not None:
            self.__signature__.bind(*range(count), **dict.fromkeys(keywords))  # raises as `f` would
        places = [self._place(wanted, count, keywords) for wanted in self._wanted(count)]
        found = tuple(place for place in places if isinstance(place, int))
        is_short = len(found) < len(places) and not isinstance(self._options["wrt"], slice)
        if not found or is_short or len(set(found)) < len(found):
            raise InputError(
                f"wrt={self._options['wrt']!r} does not select distinct arguments of this call, "
                f"which has {count} by position and {list(keywords)} by keyword"
            )
        return found

    def _with_variables(self, x: Any, others: tuple[Any, ...]) -> tuple[Any, ...]:
        """The function's positional arguments, given `x` apart from the others."""
        variables = [x] if isinstance(self._options["wrt"], int | str) else list(x)
        count = len(variables) + len(others)
        found = [self._place(wanted, count, ()) for wanted in self._wanted(count)]
        places = [place for place in found if isinstance(place, int)]
        if len(places) != len(variables):
            raise InputError(
                "x must hold each argument that `wrt` selects, and those be positional"
            )
        args = list(others)
        for place, variable in sorted(
            zip(places, variables, strict=True), key=lambda pair: pair[0]
        ):
            args.insert(place, variable)
        return tuple(args)

    def __reduce__(self) -> Any:
        f, name = self._f, getattr(self._f, "__name__", "")
        if (
            isinstance(f, types.MethodType)
            and getattr(getattr(type(f.__self__), name, None), "_f", None) is f.__func__
        ):
            return getattr, (f.__self__, name)
        if _is_published_as(self):
            return self.__qualname__  # the decorator has taken the function's name
        return object.__new__, (PreparedFunction,), {"format": _FORMAT, "f": f, **self._options}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format(state, _FORMAT)
        options = {name: state[name] for name in ("wrt", "backend", "sparse", "check")}
        PreparedFunction.__init__(self, state["f"], options)

    def __repr__(self) -> str:
        return f"<prepared {self._f!r}>"


def _is_published_as(prepared: PreparedFunction) -> bool:
    try:
        module: Any = importlib.import_module(vars(prepared)["__module__"])
        return functools.reduce(getattr, prepared.__qualname__.split("."), module) is prepared
    except (ImportError, AttributeError, KeyError):
        return False


PreparedFunction.__module__ = "dispatchad"


def prepare(
    f: Callable[..., Any] | None = None,
    wrt: Any = 0,
    backend: str | None = None,
    sparse: bool = False,
    check: bool = False,
) -> Any:
    """`f` with compiled derivatives as methods, which take the same arguments as `f`.

    `wrt` is the position or name of the argument to differentiate, or a tuple or slice of them.
    Several scalars act as one vector. Without `f`, this returns a decorator.
    """
    chosen = wrt if isinstance(wrt, tuple) else (wrt,)
    if not isinstance(wrt, slice) and not (
        chosen and all(type(one) in (int, str) for one in chosen)
    ):
        raise InputError(
            f"wrt must be a position, a name, or a tuple or slice of them, not {wrt!r}"
        )
    backend = None if backend is None else named_backend(backend)
    if f is None:
        return functools.partial(prepare, wrt=wrt, backend=backend, sparse=sparse, check=check)
    check_callable(f)
    return PreparedFunction(f, {"wrt": wrt, "backend": backend, "sparse": sparse, "check": check})
