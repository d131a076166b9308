"""Elementwise functions that have no IR, as calls of their ufuncs' own inner loops.

The values are then the library's, and a loop is as safe without the GIL as when NumPy runs it.
It is a shortcut because under `scipy.special.errstate` a loop may set a Python exception. The
entry looks for one, and asks for the fallback.
"""

import functools
from collections.abc import Sequence

import numpy as np

from dispatchad.backends.lowering.buffers import View, temporary
from dispatchad.backends.lowering.steps import Repeat, Step
from dispatchad.backends.native.erfcx_derivatives import erfcx_derivative
from dispatchad.backends.native.fusion import Item
from dispatchad.backends.native.ir import TYPES, Function
from dispatchad.backends.native.routines import (
    Argument,
    Block,
    KernelCall,
    as_view,
    merged_axes,
    routine_call,
)
from dispatchad.ir import DType, Primitive
from dispatchad.primitives.elementwise import Elementwise
from dispatchad.primitives.special import basic
from dispatchad.primitives.special.base import SPECIAL, scipy_function
from dispatchad.private_names import InnerLoop, hurwitz_zeta_ufunc, inner_loop

_BYTES = {"double": 8, "float": 4, "i64": 8, "i1": 1}
_WORD = 8


def _ufunc_of(primitive: Elementwise) -> object:
    if primitive is basic.zeta:
        return hurwitz_zeta_ufunc()
    return scipy_function(primitive.name) if primitive.name in SPECIAL else primitive.ufunc


@functools.cache  # which also keeps each loop's data alive
def _loop_for(primitive: Primitive, dtypes: tuple[DType, ...]) -> InnerLoop | None:
    ufunc = _ufunc_of(primitive) if type(primitive) is Elementwise else None
    return inner_loop(ufunc, dtypes) if isinstance(ufunc, np.ufunc) else None


def _on_stack(f: Function, kind: str, words: Sequence[str]) -> str:
    array = f.slot(f"[{len(words)} x {kind}]")
    for i, word in enumerate(words):
        f.store(kind, word, f.offset(array, _WORD * i))
    return array


def _call_loop(f: Function, out: Block, *others: Block | str) -> None:
    blocks = [*(x for x in others if isinstance(x, Block)), out]
    length, *addresses = [x for x in others if isinstance(x, str)]
    function, context, data = (f.pure(f"inttoptr i64 {x} to ptr") for x in addresses)
    starts = _on_stack(f, "ptr", [x.start for x in blocks])
    steps = [f.pure(f"mul i64 {x.strides[0]}, {_BYTES[x.kind]}") for x in blocks]
    arguments = [context, starts, _on_stack(f, "i64", [length]), _on_stack(f, "i64", steps), data]
    f.effect(f"call i32 {function}({', '.join(f'ptr {x}' for x in arguments)})")


def _with_longest_axis_last(views: list[View]) -> list[View]:
    """The same elements in the fewest axes, so that the loop is called the fewest times."""
    order = sorted(range(len(views[0].shape)), key=lambda axis: -abs(views[0].strides[axis]))
    views = [x.permuted(order) for x in views]
    axes = merged_axes(views[0].shape, views) or [(1, [0] * len(views))]
    axes.sort(key=lambda axis: axis[0])
    shape = tuple([length for length, _ in axes])
    return [
        x._replace(shape=shape, strides=tuple([strides[i] for _, strides in axes]))
        for i, x in enumerate(views)
    ]


def _as_call(step: Step) -> KernelCall | None:
    dtypes = tuple([x.dtype for x in (*step.operands, step.out)])
    if step.params or 0 in step.out.shape or any(dtype not in TYPES for dtype in dtypes):
        return None
    loop = _loop_for(step.primitive, dtypes)
    if loop is None:
        return None
    spread = [as_view(x).stretched(step.out.shape) for x in (step.out, *step.operands)]
    views = _with_longest_axis_last(spread)
    out, *operands = [Argument(x, 1, any_strides=True) for x in views]
    integers = (views[0].shape[-1], loop.function, loop.context, loop.data)
    return routine_call(_call_loop, [out], operands, integers=integers)._replace(may_raise=True)


def _erfcx_derivative(step: Step) -> Sequence[Item]:
    x, values = as_view(step.operands[0]), temporary(step.out.shape, step.out.dtype)
    call = _as_call(Step(basic.erfcx, values, (x,), {}))
    if call is None:
        return [step]
    out, *operands = [Argument(view, 0) for view in (step.out, x, values)]
    return [call, routine_call(erfcx_derivative, [out], operands, step.params["order"])]


def _replacements(item: Item) -> Sequence[Item]:
    if type(item) is Repeat:
        return [item._replace(body=with_ufunc_loops(item.body))]
    if type(item) is not Step:
        return [item]
    if item.primitive is basic.erfcx_derivative and item.out.dtype == np.float64:
        return _erfcx_derivative(item)
    return [_as_call(item) or item]


def with_ufunc_loops(items: Sequence[Item]) -> list[Item]:
    return [new for item in items for new in _replacements(item)]
