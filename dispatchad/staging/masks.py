"""A short mask that selects, as in `y[is_seen]`. Each of its patterns gives other shapes."""

import ast
import functools
from collections.abc import Callable, Sequence

import numpy as np

from dispatchad.rewriting.names import called_name
from dispatchad.staging.attempt import current_attempt, holder_of
from dispatchad.staging.branches import branch, flag_of
from dispatchad.staging.cases import is_computed
from dispatchad.staging.frames import Frame
from dispatchad.staging.places import Variable
from dispatchad.tracking import TrackedArray

_LONGEST = 4  # elements; the code that follows is staged for each pattern


@functools.lru_cache(maxsize=4096)
def _selectors(statement: ast.stmt) -> set[str]:
    """The variables by which it reads from something. A plain store by a mask needs no pattern."""
    keys: list[ast.expr] = []
    for node in ast.walk(statement):
        match node:
            case ast.Subscript(_, key, ast.Load()) | ast.AugAssign(ast.Subscript(_, key)):
                keys += key.elts if isinstance(key, ast.Tuple) else [key]
            case ast.Call(_, args) if called_name(node) == "ix_":
                keys += args
    return {key.id for key in keys if isinstance(key, ast.Name)}


def assigned_mask(node: ast.stmt, rest: Sequence[ast.stmt], frame: Frame) -> Variable | None:
    """The variable to which `node` has just given such a mask, for the `rest` of its block."""
    match node:
        case ast.Assign([ast.Name(name)]):
            x = frame.variable(name).get()
            is_short = type(x) is TrackedArray and x.ndim == 1 and x.size <= _LONGEST
            is_mask = is_short and x.dtype.kind == "b" and is_computed(x)
            if is_mask and any(name in _selectors(one) for one in rest):
                return frame.variable(name)
    return None


def for_each_pattern(variable: Variable, go_on: Callable[[], None]) -> None:
    """Stage `go_on` in an arm for each pattern, in which the variable holds a plain array."""
    attempt, mask = current_attempt(), variable.get()

    def from_(known: tuple[bool, ...]) -> None:
        if len(known) < mask.size:
            arms = [functools.partial(from_, (*known, truth)) for truth in (True, False)]
            branch(flag_of(mask[len(known)]), arms[0], arms[1])
            return
        pattern = np.array(known, bool)
        attempt.tie(pattern, [holder_of(mask)])
        attempt.store(variable, pattern)
        go_on()
        if variable.get() is pattern:
            attempt.store(variable, mask)

    from_(())
