"""Quicker statements that are right almost always, with a flag raised when they may not be.

A raised flag sends the call to the fallback: the same graph, compiled without them.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from dispatchad.backends.lowering.buffers import Buffer, View, temporary
from dispatchad.backends.lowering.steps import Repeat, flattened
from dispatchad.backends.native.fusion import Item, is_unrolled, uses
from dispatchad.backends.native.jit import has_fused_multiply_add
from dispatchad.backends.native.routines import KernelCall
from dispatchad.backends.native.small_systems import with_small_systems
from dispatchad.backends.native.statements import (
    PRODUCT,
    UNROLLED,
    BlasCall,
    Statement,
    access,
    assignment,
)
from dispatchad.backends.native.subnormals import without_subnormal_factors
from dispatchad.backends.native.ufunc_loops import with_ufunc_loops
from dispatchad.backends.native.vector_math import LARGEST_ANGLE

# Fewer scalar `scale`s than this cost less than a look at the outputs.
_WORTH_RELAXING = 32
# A NaN in an operand of these always reaches the result.
_KEEP_NAN = frozenset(
    {"copy", "add", "accumulate", "subtract", "negative", "multiply", "scale", "relaxed_scale"}
)
_BOOL = np.dtype(bool)


def _raise_flag(needs_fallback: View, condition: View) -> Statement:
    return assignment(
        "convert", needs_fallback, condition, shape=condition.shape, combine="bitwise_or"
    )


def _with_garbage(items: Sequence[Item], given: set[Buffer]) -> set[Buffer]:
    """The buffers that may hold rows that a loop never reached, or what was made from those."""
    found = set(given)
    for item in items:
        if type(item) is Repeat and item.flag is not None:
            # Of another loop's rows, such a loop reads just those that were reached.
            found.update(item.stacks, _with_garbage(item.body, set()))
        elif type(item) is Repeat:
            found = _with_garbage(item.body, found)
        elif found and not found.isdisjoint(uses(item)[0]):
            found.update(uses(item)[1])
    return found


def _is_wide_angle(item: Statement, garbage: set[Buffer]) -> bool:
    is_wide = item.operation in ("sin", "cos") and item.size > UNROLLED
    return is_wide and item.out.buffer not in garbage


def _near_angles(items: Sequence[Item], needs_fallback: View, garbage: set[Buffer]) -> list[Item]:
    """Sines and cosines that vectorise, for angles that are not huge."""
    changed: list[Item] = []
    for item in items:
        if type(item) is Repeat:
            body = _near_angles(item.body, needs_fallback, garbage)
            if any(needs_fallback.buffer in uses(inner)[1] for inner in body):
                item = item._replace(body=body, changing=[*item.changing, needs_fallback.buffer])
        elif type(item) is Statement and _is_wide_angle(item, garbage):
            size, is_far = (
                temporary(item.shape, item.out.buffer.dtype),
                temporary(item.shape, _BOOL),
            )
            changed += [
                Statement("absolute", access(size, item.shape), item.operands, item.shape),
                assignment("greater", is_far, size, size.dtype.type(LARGEST_ANGLE)),
                _raise_flag(needs_fallback, is_far),
            ]
            item = Statement(f"near_{item.operation}", item.out, item.operands, item.shape)
        changed.append(item)
    return changed


def _keeps_nan(item: Item) -> bool:
    if type(item) is not Statement:
        return type(item) is BlasCall or (type(item) is KernelCall and item.keeps_nan)
    is_sum = item.operation == "convert" and item.combine == "accumulate"
    return is_sum or item.operation in _KEEP_NAN or item.operation == PRODUCT


def _relaxable(items: Sequence[Item], hides_nan: set[Buffer]) -> list[Statement]:
    """The scalar `scale`s whose NaN would reach the outputs. Adds to `hides_nan` on the way."""
    found = []
    for item in reversed(items):
        if type(item) is Repeat:
            known = -1
            while known < len(hides_nan):  # a later iteration may hide an earlier one's NaN
                known, in_body = len(hides_nan), _relaxable(item.body, hides_nan)
            found += in_body
            continue
        reads, writes = uses(item)
        if not _keeps_nan(item) or writes[0] in hides_nan:
            hides_nan.update(reads)
        elif type(item) is Statement and item.operation == "scale" and is_unrolled(item):
            found.append(item)
    return found


def _selects_floats(items: Iterable[object]) -> bool:
    """Other than on a test for infinity, which is how a quotient's slope avoids overflow."""
    statements = [x for x in items if type(x) is Statement]
    overflows = {x.out.buffer for x in statements if x.operation == "isinf"}
    selects = [x for x in statements if x.operation == "where" and x.out.buffer.dtype.kind == "f"]
    return any(x.reads[0].buffer not in overflows for x in selects if x.reads)


def _relaxed_scales(
    items: Sequence[Item], outputs: Sequence[View], needs_fallback: View, garbage: set[Buffer]
) -> list[Item]:
    """Plain products for scalar `scale`s. They differ only by a NaN, which the outputs show."""
    repeated = {id(x): x for loop in items if type(loop) is Repeat for x in flattened(loop.body)}
    # The side that is not selected is often NaN, and would send every call to the fallback.
    if _selects_floats(repeated.values()):
        return list(items)
    relaxed = _relaxable(items, set(garbage))
    is_repeated = any(id(item) in repeated for item in relaxed)
    if not is_repeated and sum(item.size for item in relaxed) < _WORTH_RELAXING:
        return list(items)
    for item in relaxed:
        item.operation = "relaxed_scale"
    checks = []
    for y in outputs:
        is_computed = y.buffer.constant is None and y.buffer not in garbage
        if is_computed and y.dtype in (np.float64, np.float32):
            is_nan = temporary(y.shape, _BOOL)
            checks += [assignment("isnan", is_nan, y), _raise_flag(needs_fallback, is_nan)]
    return [*items, *checks]


def with_shortcuts(
    items: Sequence[Item], outputs: Sequence[View], needs_fallback: View
) -> list[Item]:
    garbage = _with_garbage(items, set())
    items = _near_angles(items, needs_fallback, garbage) if has_fused_multiply_add() else items
    items = with_ufunc_loops(with_small_systems(items, needs_fallback))
    items = without_subnormal_factors(items, needs_fallback.buffer)
    return _relaxed_scales(items, outputs, needs_fallback, garbage)
