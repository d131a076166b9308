"""The way into machine code: a builtin function of CPython's own kind, which costs no conversion.

It checks that each argument is a C-contiguous array (or a float) of the recorded type, and returns
NotImplemented if not, False if a guard fails, None to ask for the fallback, else True.
After the inputs may come an array for each block of the derivative, to be filled in place.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dispatchad.backends.lowering.buffers import View
from dispatchad.backends.native.ir import Function, address
from dispatchad.cpython import (
    ARRAY_FIELDS,
    CONTIGUOUS_AND_ALIGNED,
    FLOAT_VALUE_OFFSET,
    WRITEABLE,
    api_address,
)

FAILED, _RAISED = 1, 2
_WORD = 8
THREADS_SLOT = _WORD
# Optimising such a function would take milliseconds, to save nanoseconds.
_RUNS_ONCE = "noinline optnone"


class Header(NamedTuple):
    """The start of a workspace: the thread's state, the most threads that it may use, and then
    pointers to inputs and to NumPy calls.
    """

    inputs: int  # the results that may be filled directly count among them
    host_calls: int

    def input_slot(self, position: int) -> int:
        return _WORD * (2 + position)

    def host_slot(self, position: int) -> int:
        return self.input_slot(self.inputs + position)

    @property
    def size(self) -> int:
        return self.host_slot(self.host_calls)


def _api(name: str) -> str:
    return address(api_address(name))


def _object(x: object) -> str:
    return address(id(x))


def _release_gil(f: Function) -> None:
    f.store("ptr", f.effect(f"call ptr {_api('PyEval_SaveThread')}()"), "%w")


def _take_gil(f: Function) -> None:
    f.lines.append(f"call void {_api('PyEval_RestoreThread')}(ptr {f.load('ptr', '%w')})")


def host_function(frees_gil: bool) -> str:
    """Call the Python callable in a slot. It returns True, or False if its step failed."""
    f = Function(set())
    if frees_gil:
        _take_gil(f)
    callable_ = f.load("ptr", f.pure("getelementptr i8, ptr %w, i64 %slot"))
    result = f.effect(f"call ptr {_api('PyObject_CallNoArgs')}(ptr {callable_})")
    f.lines.append(f"call void {_api('Py_DecRef')}(ptr {result})")
    if frees_gil:
        _release_gil(f)
    status = f.select(f.pure(f"icmp eq ptr {result}, {_object(True)}"), "i32", "0", str(FAILED))
    f.lines.append(
        f"ret i32 {f.select(f.pure(f'icmp eq ptr {result}, null'), 'i32', str(_RAISED), status)}"
    )
    return f.text(f"define internal i32 @host(ptr %w, i64 %slot) {_RUNS_ONCE}")


def poll_function() -> str:
    """Run the handlers of any signals. Code that is long enough to call this has freed the GIL."""
    f = Function(set())
    _take_gil(f)
    outcome = f.effect(f"call i32 {_api('PyErr_CheckSignals')}()")
    raised = f.pure(f"icmp ne i32 {outcome}, 0")
    _release_gil(f)
    f.lines.append(f"ret i32 {f.select(raised, 'i32', str(_RAISED), '0')}")
    return f.text(f"define internal i32 @poll(ptr %w) cold {_RUNS_ONCE}")


def _branch(f: Function, condition: str, otherwise: str) -> None:
    name = f.label()
    f.lines += [f"br i1 {condition}, label %{name}, label %{otherwise}", f"{name}:"]


def _expect(f: Function, kind: str, pointer: str, offset: int, wanted: object) -> None:
    _branch(
        f, f.pure(f"icmp eq {kind} {f.load(kind, f.offset(pointer, offset))}, {wanted}"), "unfit"
    )


def _take_input(
    f: Function, position: int, view: View, slot: int, needs: int = CONTIGUOUS_AND_ALIGNED
) -> None:
    x = f.load("ptr", f.offset("%args", _WORD * position))
    target, kind = f.offset("%w", slot), f.load("ptr", f.offset(x, ARRAY_FIELDS["type"]))
    done = f.label()
    if not view.shape and view.dtype == float:
        matches = [f.pure(f"icmp eq ptr {kind}, {_object(t)}") for t in (float, np.float64)]
        _branch(f, f.pure(f"or i1 {matches[0]}, {matches[1]}"), f"{done}.array")
        f.store("ptr", f.effect(f"getelementptr i8, ptr {x}, i64 {FLOAT_VALUE_OFFSET}"), target)
        f.lines += [f"br label %{done}", f"{done}.array:"]
    _expect(f, "ptr", x, ARRAY_FIELDS["type"], _object(np.ndarray))
    _expect(f, "ptr", x, ARRAY_FIELDS["dtype"], _object(np.dtype(view.dtype.char)))
    _expect(f, "i32", x, ARRAY_FIELDS["ndim"], len(view.shape))
    flags = f.pure(f"and i32 {f.load('i32', f.offset(x, ARRAY_FIELDS['flags']))}, {needs}")
    _branch(f, f.pure(f"icmp eq i32 {flags}, {needs}"), "unfit")
    lengths = f.load("ptr", f.offset(x, ARRAY_FIELDS["shape"]))
    for axis, length in enumerate(view.shape):
        _expect(f, "i64", lengths, _WORD * axis, length)
    f.store("ptr", f.load("ptr", f.offset(x, ARRAY_FIELDS["data"])), target)
    f.lines += [f"br label %{done}", f"{done}:"]


def _take_results(
    f: Function, header: Header, inputs: Sequence[View], results: Sequence[View]
) -> None:
    """Point each derivative at the array given for it, or if none are given, at the workspace."""
    for position, view in enumerate(results, len(inputs)):
        f.store(
            "ptr", f.offset("%w", view.buffer.start), f.offset("%w", header.input_slot(position))
        )
    f.lines += [
        f"br i1 {f.pure(f'icmp eq i64 %count, {len(inputs)}')}, label %ready, label %aim",
        "aim:",
    ]
    known = dict(f.known)
    _branch(f, f.pure(f"icmp eq i64 %count, {len(inputs) + len(results)}"), "unfit")
    for position, view in enumerate(results, len(inputs)):
        _take_input(
            f, position, view, header.input_slot(position), CONTIGUOUS_AND_ALIGNED | WRITEABLE
        )
        _branch(f, f.effect(f"call i1 @apart(ptr %w, i64 {position})"), "unfit")
    f.lines += ["br label %ready", "ready:"]
    f.known = known  # what was computed on the way here may have been skipped


def _apart_function(header: Header, views: Sequence[View]) -> str:
    """Whether the array at a position overlaps none before it. As a loop, its text stays short."""
    table = f"[{len(views)} x i64]"
    sizes = ", ".join(f"i64 {view.buffer.size * view.dtype.itemsize}" for view in views)
    f = Function(set())

    def extent(position: str) -> tuple[str, str]:
        slots = f.offset("%w", header.input_slot(0))
        start = f.load("ptr", f.pure(f"getelementptr ptr, ptr {slots}, i64 {position}"))
        size = f.load("i64", f.pure(f"getelementptr i64, ptr @sizes, i64 {position}"))
        return start, f.pure(f"getelementptr i8, ptr {start}, i64 {size}")

    f.lines.append("first:")
    start, end = extent("%position")
    f.lines += ["br label %other", "other:"]
    f.lines.append("%other.i = phi i64 [0, %first], [%other.next, %other.latch]")
    other_start, other_end = extent("%other.i")
    before = f.pure(f"icmp ule ptr {end}, {other_start}")
    after = f.pure(f"icmp ule ptr {other_end}, {start}")
    _branch(f, f.pure(f"or i1 {before}, {after}"), "overlap")
    f.end_loop("other", "%position")
    f.lines += ["ret i1 1", "overlap:", "ret i1 0"]
    function = f.text(f"define internal i1 @apart(ptr %w, i64 %position) {_RUNS_ONCE}")
    return f"@sizes = internal constant {table} [{sizes}]\n{function}"


def all_parts(callees: Sequence[str]) -> str:
    f = Function(set())
    for callee in callees:
        status, name = f.effect(f"call i32 {callee}(ptr %w)"), f.label()
        f.lines += [f"br i1 {f.pure(f'icmp eq i32 {status}, 0')}, label %{name}, label %{name}.out"]
        f.lines += [f"{name}.out:", f"ret i32 {status}", f"{name}:"]
    f.lines.append("ret i32 0")
    return f.text(f"define internal i32 @parts(ptr %w) {_RUNS_ONCE}")


def _clear_exception(f: Function, status: str) -> str:
    """Whether a ufunc's inner loop has set one. The fallback will meet it again, from Python."""
    exception = f.effect(f"call ptr {_api('PyErr_Occurred')}()")
    is_set = f.pure(f"icmp ne ptr {exception}, null")
    is_stray = f.pure(f"and i1 {is_set}, {f.pure(f'icmp ne i32 {status}, {_RAISED}')}")
    _branch(f, is_stray, "cleared")
    f.lines += [f"call void {_api('PyErr_Clear')}()", "br label %cleared", "cleared:"]
    return is_stray


def _return(f: Function, result: str) -> None:
    f.lines += [f"call void {_api('Py_IncRef')}(ptr {result})", f"ret ptr {result}"]


def entry_functions(
    header: Header,
    inputs: Sequence[View],
    results: Sequence[View],
    frees_gil: bool,
    needs_fallback: int | None,
) -> list[str]:
    """`needs_fallback` is where in the workspace that flag lies, if there is one."""
    f = Function(set())
    f.lines.append(f"%w = load ptr, ptr {f.offset('%workspace', ARRAY_FIELDS['data'])}")
    _branch(f, f.pure(f"icmp sge i64 %count, {len(inputs)}"), "unfit")
    for position, view in enumerate(inputs):
        _take_input(f, position, view, header.input_slot(position))
    _take_results(f, header, inputs, results)
    if needs_fallback is not None:
        f.store("i64", "0", f.offset("%w", needs_fallback))
    if frees_gil:
        _release_gil(f)
    status = f.effect("call i32 @parts(ptr %w)")
    if frees_gil:
        _take_gil(f)
    result = f.select(f.pure(f"icmp eq i32 {status}, 0"), "ptr", _object(True), _object(False))
    if needs_fallback is not None:
        is_raised = f.pure(f"icmp ne i64 {f.load('i64', f.offset('%w', needs_fallback))}, 0")
        is_raised = f.pure(f"or i1 {is_raised}, {_clear_exception(f, status)}")
        result = f.select(is_raised, "ptr", _object(None), result)
    _return(f, f.select(f.pure(f"icmp eq i32 {status}, {_RAISED}"), "ptr", "null", result))
    f.lines.append("unfit:")
    _return(f, _object(NotImplemented))
    entry = f.text(f"define ptr @entry(ptr %workspace, ptr %args, i64 %count) {_RUNS_ONCE}")
    apart = [_apart_function(header, [*inputs, *results])] if results else []
    return [*apart, entry]
