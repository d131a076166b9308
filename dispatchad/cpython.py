"""All that the package assumes about CPython: reference counts, frames and object layouts.

Nothing here is promised by the language, so the checks at the end try it on the running Python.
"""

import ctypes
import functools
import gc
import itertools
import sys
from collections.abc import Callable, Sequence
from types import CodeType, FrameType, FunctionType
from typing import Any, ParamSpec, TypeAlias, TypeVar

import numpy as np

from dispatchad.forks import after_fork

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Line: TypeAlias = tuple[str, int]  # a file and a number

UNKNOWN_LINE: Line = ("<unknown>", 0)
# Whether a parameter may share its caller's reference, so that it adds nothing to the count.
BORROWS_PARAMETERS = sys.version_info >= (3, 14)


def copy_of_function(function: FunctionType, **changes: Any) -> FunctionType:
    """With another `code`, `globals`, `name` or `closure`. Its `__dict__` is not copied."""
    parts: dict[str, Any] = {
        "code": function.__code__,
        "globals": function.__globals__,
        "name": function.__name__,
        "argdefs": function.__defaults__,
        "closure": function.__closure__,
    }
    copy = FunctionType(**(parts | changes))
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _count(box: Sequence[object], index: int) -> int:
    return sys.getrefcount(box[index])


# How many references the call itself adds differs between versions of Python, so it is measured.
_BOX_ALONE = _count([object()], 0)


def other_references(box: Sequence[object], index: int = 0) -> int:
    """How many references lead to `box[index]`, apart from that one.

    The object comes in a box because passing it as an argument may or may not add a reference.
    """
    return _count(box, index) - _BOX_ALONE


def is_unshared(box: Sequence[Any], others: int = 0) -> bool:
    """Whether only `box` and `others` known references lead to the memory of the array in it."""
    if _count(box, 0) > _BOX_ALONE + others:
        return False
    # The result of `.reshape` or `.T` on a temporary is as good as a new array.
    return box[0].base is None or (
        type(box[0].base) is np.ndarray and is_unshared([box[0].base], 1)
    )


def wrapped_function(ufunc: np.ufunc) -> Callable[..., Any] | None:
    """The function inside a ufunc from `np.frompyfunc`, which only the garbage collector sees."""
    return next(filter(callable, gc.get_referents(ufunc)), None)


_pauses = 0


def without_collection(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Pause the garbage collector, which would double the time that compiling takes.

    It is a decorator because Ctrl-C can strike a context manager before it has cleaned up.
    """

    @functools.wraps(function)
    def paused(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        global _pauses
        if not gc.isenabled():  # whoever turned it off turns it on, be that another thread
            return function(*args, **kwargs)
        try:
            _pauses += 1
            gc.disable()
            return function(*args, **kwargs)
        finally:
            _pauses -= 1
            gc.enable()

    return paused


def _resume() -> None:
    global _pauses
    if _pauses:
        _pauses = 0
        gc.enable()


after_fork(_resume)


# Rewritten code needs up to this many frames for each one of the plain function's.
_FRAMES_PER_CALL = 8
_HIGHEST_LIMIT = 12_000  # which the C stack of a main thread still bears
_deep_calls: set[object] = set()
_limits = [0, 0]  # the user's own, and the one in its place


def with_room_to_recurse(function: Callable[..., Result], /, *args: object) -> Result:
    """Call rewritten code, which must be able to recurse as deeply as the plain function can.

    The limit belongs to the process, so the first call raises it and the last restores it.
    """
    call = object()
    try:
        _deep_calls.add(call)
        if (limit := sys.getrecursionlimit()) != _limits[1]:
            _limits[:] = limit, limit + min(limit * (_FRAMES_PER_CALL - 1), _HIGHEST_LIMIT)
            sys.setrecursionlimit(_limits[1])
        return function(*args)
    finally:
        _deep_calls.discard(call)
        if not _deep_calls and sys.getrecursionlimit() == _limits[1]:
            sys.setrecursionlimit(_limits[0])
            _limits[1] = 0


def calling_frame() -> FrameType:
    """The frame that called the function which asks."""
    return sys._getframe(2)


def innermost_frame(accepts: Callable[[FrameType], bool]) -> FrameType | None:
    """The innermost running frame that `accepts` is true of."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not accepts(frame):
        frame = frame.f_back
    return frame


def span_at(code: CodeType, offset: int) -> tuple[int, int, int, int] | None:
    """The first and last line, and first and last column, of what an instruction evaluates."""
    positions = itertools.islice(code.co_positions(), offset // 2, None)
    span: Any = next(positions, (None,))
    return None if None in span else span


def locals_of(frame: FrameType) -> dict[str, Any]:
    """What `locals()` gives there. From Python 3.13, `f_locals` would write through."""
    found = frame.f_locals
    return found if type(found) is dict else dict(found)


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


class LineFinder:
    """Finds the line that `innermost_frame` would, for a caller that asks very often."""

    def __init__(self, accepts: Callable[[FrameType], bool]) -> None:
        self._accepts = accepts
        # The keys are ids, which are quicker than hashing code. Holding the code keeps them valid.
        self._verdicts: dict[int, tuple[CodeType, bool]] = {}
        self._lines: dict[tuple[int, int], Line] = {}

    def running(self) -> Line:
        verdicts = self._verdicts
        frame: FrameType | None = sys._getframe(2)
        while frame is not None:
            code = frame.f_code
            known = verdicts.get(id(code))
            if (known or verdicts.setdefault(id(code), (code, self._accepts(frame))))[1]:
                place = (id(code), frame.f_lasti)
                return self._lines.get(place) or self._lines.setdefault(
                    place, (code.co_filename, frame.f_lineno)
                )
            frame = frame.f_back
        return UNKNOWN_LINE


# Byte offsets within an ndarray's C structure, and within a float's, on a 64-bit CPython.
_HEAD = object.__basicsize__
ARRAY_FIELDS = {
    "type": _HEAD - 8,
    "data": _HEAD,
    "ndim": _HEAD + 8,
    "shape": _HEAD + 16,
    "dtype": _HEAD + 40,
    "flags": _HEAD + 48,
}
FLOAT_VALUE_OFFSET = _HEAD
CONTIGUOUS_AND_ALIGNED, WRITEABLE = 0x101, 0x400  # bits of an ndarray's flags
_METH_FASTCALL = 0x80


def api_address(name: str) -> int:
    """The address of a function of CPython's C API."""
    return ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0


def _api(name: str, *types: type[Any]) -> Callable[..., Any]:
    return ctypes.PYFUNCTYPE(*types)((name, ctypes.pythonapi))


def capsule_pointer(capsule: object) -> int:
    name = _api("PyCapsule_GetName", ctypes.c_char_p, ctypes.py_object)(capsule)
    get_pointer = _api("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return int(get_pointer(capsule, name))


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_new_builtin = _api(
    "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.py_object
)


def builtin(address: int, self: object, keep_alive: object) -> Callable[..., object]:
    """The machine code at `address` as a builtin method of `self`, which takes a fast call."""
    definition = _MethodDefinition(b"kernel", address, _METH_FASTCALL, None)
    # CPython keeps the last argument as the function's `__module__`, and frees it last.
    made: Callable[..., object] = _new_builtin(
        ctypes.addressof(definition), self, (definition, keep_alive)
    )
    return made


def counts_references() -> bool:
    """Whether a name for an array, and a view of it, each count as one reference."""
    box = [np.empty(2)]
    counts = [other_references(box)]
    named = box[0]
    counts.append(other_references(box))
    view = named[:1]
    return [*counts, other_references(box)] == [0, 1, 2] and not is_unshared([view], 1)


def has_known_layouts() -> bool:
    """Whether arrays and floats are laid out in memory as native code expects."""
    array, number = np.zeros((2, 3)), np.float64(1.5)

    def field(name: str, kind: type[Any] = ctypes.c_int64) -> int:
        return int(kind.from_address(id(array) + ARRAY_FIELDS[name]).value)

    found = [field("type"), field("dtype"), field("data"), field("ndim", ctypes.c_int)]
    return (
        found == [id(np.ndarray), id(array.dtype), array.ctypes.data, 2]
        and field("flags", ctypes.c_int) == array.flags.num
        # This pointer is followed only now that the fields around it have proved right.
        and list((ctypes.c_int64 * 2).from_address(field("shape"))) == [2, 3]
        and ctypes.c_double.from_address(id(number) + FLOAT_VALUE_OFFSET).value == number
    )


if not counts_references():
    raise ImportError("dispatchad relies on CPython's reference counts, which this Python lacks")
