"""Python's and NumPy's protocols on tracked values."""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dispatchad.ir import INDEX, Array, Instruction, Value
from dispatchad.primitives import layout
from dispatchad.primitives.arithmetic import cast
from dispatchad.tracking.assumptions import SameFloatTypes, assume
from dispatchad.tracking.calls import adapted, call_function, call_ufunc, deliver, method
from dispatchad.tracking.conditions import decide, pin, use_once
from dispatchad.tracking.deferral import gives_way, is_duck
from dispatchad.tracking.elementwise import (
    COMPARISONS,
    is_number,
    on_operands,
    python_arithmetic,
    python_result,
    scalar_operator,
)
from dispatchad.tracking.exits import ACTIVE, CONSTANT, plain, status
from dispatchad.tracking.subscripts import get_item, set_item
from dispatchad.tracking.tracked import Tracked, TrackedArray, TrackedNumber, TrackedReal
from dispatchad.tracking.values import PYTHON_NUMBERS, as_tracked_array, operand, wrap

ARITHMETIC: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "matmul": np.matmul,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
}
UNARY: dict[str, np.ufunc] = {
    "neg": np.negative,
    "pos": np.positive,
    "abs": np.abs,
    "invert": np.invert,
}
MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
# A Python complex is not: it would take a float64 beside it for a float of its own.
_SIMPLE = (PYTHON_NUMBERS - {complex}) | {TrackedArray, TrackedReal, np.float64}


def _is_array_like(x: object) -> bool:
    if isinstance(x, Tracked | list | tuple | range | int | float | complex):
        return True
    return hasattr(x, "__array__") and getattr(x, "__array_ufunc__", True) is not None


def _overrides(x: object, base: type, name: str) -> bool:
    """Whether `x` is of a subclass of `base` that has an operator `name` of its own."""
    kind = x.__class__
    return issubclass(kind, base) and getattr(kind, name, None) is not getattr(base, name, None)


def _binary(name: str, ufunc: np.ufunc, swap: bool) -> Callable[[Any, Any], Any]:
    python_operator = getattr(operator, f"__{name}__")
    primitive = on_operands(ufunc)
    opposite = f"__{MIRRORED.get(name, name if swap else f'r{name}')}__"

    def with_other_kind(self: Tracked, other: object) -> Any:
        """The result where it is `other` that decides it, and else None."""
        if is_duck(other):
            is_asked_first = type(self) is TrackedArray and not swap
            is_asked_first &= _overrides(other, np.ndarray, opposite)
            return NotImplemented if is_asked_first or gives_way(self, other, swap) else None
        if not _is_array_like(other):
            stand_in = adapted(other)
            if stand_in is other:
                return NotImplemented
            return python_operator(stand_in, self) if swap else python_operator(self, stand_in)
        if _overrides(other, float, opposite) and type(self) is TrackedNumber and not swap:
            assume(SameFloatTypes)
            return NotImplemented
        return None

    def general(self: Tracked, other: object) -> Any:
        inputs = (other, self) if swap else (self, other)
        if type(other) not in _SIMPLE and (result := with_other_kind(self, other)) is not None:
            return result
        if type(self) is TrackedNumber and is_number(other):
            return python_arithmetic(python_operator, ufunc, *inputs)
        return call_ufunc(ufunc, "__call__", inputs, {})

    def on_array(self: TrackedArray, other: object) -> Any:
        # A short cut past the general dispatch, for the commonest case.
        if type(other) in _SIMPLE and type(self.storage.value) is Instruction:
            assert primitive is not None
            a, b = self.node, operand(other)
            return wrap(primitive(b, a) if swap else primitive(a, b))
        return general(self, other)

    dunder = f"__r{name}__" if swap else f"__{name}__"
    setattr(TrackedNumber, dunder, general)
    setattr(TrackedArray, dunder, on_array if primitive else general)
    setattr(
        TrackedReal, dunder, scalar_operator(primitive, general, swap) if primitive else general
    )
    return general


def _in_place(name: str, ufunc: np.ufunc) -> Callable[[Any, Any], Any]:
    def update(self: TrackedArray, other: object) -> Any:
        if is_duck(other) and hasattr(type(other), "__array_ufunc__"):
            return call_ufunc(ufunc, "__call__", (self, other), {"out": (self,)})
        result = getattr(self, f"__{name}__")(other)
        return result if result is NotImplemented else deliver(result, self)

    return update


def _unary(name: str, ufunc: np.ufunc) -> Callable[[Any], Any]:
    def apply(self: Tracked) -> Any:
        if type(self) is TrackedNumber:
            return python_arithmetic(getattr(operator, name), ufunc, self)
        return call_ufunc(ufunc, "__call__", (self,), {})

    return apply


for _name, _ufunc in ARITHMETIC.items():
    _binary(_name, _ufunc, swap=False)
    _binary(_name, _ufunc, swap=True)
    setattr(TrackedArray, f"__i{_name}__", _in_place(_name, _ufunc))
for _name, _ufunc in COMPARISONS.items():
    _binary(_name, _ufunc, swap=False)
for _name, _ufunc in UNARY.items():
    method(f"__{_name}__")(_unary(_name, _ufunc))


def _divmod(self: Any, other: Any, swap: bool) -> Any:
    a, b = (other, self) if swap else (self, other)
    if not is_duck(other):
        return a // b, a % b
    if gives_way(self, other, swap):
        return NotImplemented
    return call_ufunc(np.divmod, "__call__", (a, b), {})


method("__divmod__")(lambda self, other: _divmod(self, other, swap=False))
method("__rdivmod__")(lambda self, other: _divmod(self, other, swap=True))


@method()
def __array_ufunc__(
    self: Tracked, ufunc: np.ufunc, how: str, *inputs: object, **kwargs: object
) -> Any:
    return call_ufunc(ufunc, how, inputs, kwargs)


@method()
def __array_function__(
    self: Tracked,
    function: Callable[..., Any],
    types: object,
    args: Sequence[Any],
    kwargs: dict[str, Any],
) -> Any:
    if status((args, kwargs)) < CONSTANT:  # this value is inside a container such as a deque
        args = [list(x) if _is_other_container(x) else x for x in args]
        if status(args) < CONSTANT:
            return NotImplemented
    return call_function(function, args, kwargs)


def _is_other_container(x: object) -> bool:
    return hasattr(x, "__len__") and hasattr(x, "__iter__") and not isinstance(x, str | np.ndarray)


def _array(self: Tracked, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
    return np.array(plain(self, "converting to a plain array"), dtype, copy=copy)


def _length(self: TrackedArray) -> int:
    if not self.shape:
        raise TypeError("len() of unsized object")
    return self.shape[0]


def _iterate(self: TrackedArray) -> Iterator[Any]:
    if not self.shape:
        raise TypeError("iteration over a 0-d array")
    return (get_item(self, i) for i in range(self.shape[0]))


# A scalar has no `__array__`, so that without rewriting NumPy can still hold it as an object.
for _name, _function in {
    "__array__": _array,
    "__len__": _length,
    "__iter__": _iterate,
    "__setitem__": set_item,
    "__contains__": lambda self, item: bool(np.any(self == item)),
    "__hash__": None,
}.items():
    setattr(TrackedArray, _name, _function)
method("__getitem__")(get_item)
TrackedReal.__iter__ = None  # type: ignore[attr-defined]


def _only_element(x: Tracked) -> Value:
    return layout.reshape_to(operand(x), ())


@method()
def __bool__(self: Tracked) -> bool:
    return decide(_only_element(self)) if self.size == 1 else bool(self.peek())


@method()
def __int__(self: Tracked) -> int:
    whole = python_result(int, self)
    return int(pin(cast(_only_element(self), INDEX) if abs(whole) < 2**62 else _only_element(self)))


@method()
def __index__(self: Tracked) -> int:
    operator.index(self.shown())  # raises for a float
    return int(pin(self.node)) if self.dtype.kind == "f" else __int__(self)


method("__float__")(lambda self: float(plain(self, "converting to a plain float")))
method("__complex__")(lambda self: complex(plain(self, "converting to a plain complex")))
method("__repr__")(lambda self: repr(self.shown()))
method("__str__")(lambda self: str(self.shown()))
method("__format__")(lambda self, spec: format(self.shown(), spec))


@method()
def __hash__(self: Tracked) -> int:
    """A dict then compares the keys that it finds, which is guarded. A miss is not."""
    if status(self) is not ACTIVE:
        return hash(plain(self))
    use_once()
    return hash(self.peek())


@method()
def __reduce_ex__(self: Tracked, protocol: int) -> tuple[object, ...]:
    return operator.getitem, ((plain(self, "pickling"),), 0)


@method("__copy__", "__deepcopy__")
def _copy(self: Tracked, memo: object = None) -> Any:
    return (
        wrap(layout.copy(self.node, order="K"))
        if type(self) is TrackedArray and self.shape
        else _copy_scalar(self)
    )


def _copy_scalar(x: Tracked) -> Any:
    return as_tracked_array(get_item(x, ())) if type(x) is TrackedArray else x
