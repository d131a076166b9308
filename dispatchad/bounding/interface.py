"""`bounds`: reading the box, recording the function, and handing back the result."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dispatchad.bounding.forms import Minorant
from dispatchad.bounding.linear import as_interval, halves
from dispatchad.bounding.nodes import FLOAT, Input, Interval, Node, ancestry
from dispatchad.bounding.propagation import minorants, narrow, propagate
from dispatchad.bounding.translation import BranchCondition, translate
from dispatchad.errors import InputError
from dispatchad.ir import Array, Instruction, Value
from dispatchad.ir.instruction import concrete
from dispatchad.primitives import ufuncs
from dispatchad.primitives.arithmetic import cast, where, with_slope_of
from dispatchad.primitives.layout import broadcast_to, reshape_to, zeros
from dispatchad.runtime.inputs import any_complex, read_args, read_numbers
from dispatchad.runtime.run import call, start
from dispatchad.tracking import wrap
from dispatchad.tracking.conditions import insist

METHODS = ("interval", "crown", "crown-ibp", "alpha-crown")


@dataclasses.dataclass(frozen=True, eq=False)
class Bounds:
    """`lower <= f(x) <= upper` throughout the box; both have the shape of `f(x)`.

    `linear_lower` and `linear_upper` are pairs `(matrix, offset)`, or None for the interval method.
    `matrix @ x.ravel() + offset` lies below, or above, `f(x).ravel()`. For a tuple of inputs,
    `matrix` is a tuple with one matrix for each.
    """

    lower: Array
    upper: Array
    linear_lower: Any = None
    linear_upper: Any = None


def bounds(
    f: Callable[..., Any], lower: Any, upper: Any, method: str = "crown", args: Any = ()
) -> Bounds:
    """Bounds on `f(x, *args)` for all `x` with `lower <= x <= upper`, up to rounding.

    `method` is "interval", "crown-ibp", "crown" or "alpha-crown", from the quickest to the
    tightest. The result is differentiable in the box, in `args`, and in what `f` closes over.

    It has `.lower` and `.upper`, shaped like `f(x)`. Except with "interval", `.linear_lower` and
    `.linear_upper` are affine bounds, each a pair `(matrix, offset)`.
    """
    if not isinstance(method, str) or method not in METHODS:
        raise InputError(f"method must be one of {', '.join(map(repr, METHODS))}, not {method!r}")
    if not callable(f):
        raise InputError(f"f must be a function, not a {type(f).__name__}")
    is_tuple = type(lower) is tuple
    box = _read_box(lower, upper)
    inputs = [Input(cast(low, FLOAT), cast(high, FLOAT)) for low, high in box]
    # Kept, so that every comparison and branch is on the tape.
    run = start([concrete(low) / 2 + concrete(high) / 2 for low, high in box], kept=True)
    with np.errstate(all="ignore"):
        call(run, f, read_args(args), is_tuple)
        try:
            output, guards = translate(run, inputs)
        finally:
            run.tape.release()
        _enclose(output, guards, method)
        pairs = [] if method == "interval" else _linear_bounds(output, inputs, method)
        ends = _ordered(output.lower, output.upper)

    def deliver(x: Value) -> Any:
        x = cast(x, run.output.dtype)
        return wrap(x) if type(x) is Instruction else np.array(x, order="C")[()]

    linear = [
        (tuple(map(deliver, matrices)) if is_tuple else deliver(matrices[0]), deliver(offset))
        for matrices, offset in pairs
    ]
    return Bounds(*map(deliver, ends), *linear)


def _read_box(lower: Any, upper: Any) -> list[Interval]:
    if type(lower) is not tuple and type(upper) is not tuple:
        return [_read_interval(lower, upper)]
    if type(lower) is not type(upper) or len(lower) != len(upper) or not lower:
        raise InputError(
            "for several inputs, lower and upper must both be tuples, with an entry for each input"
        )
    return list(map(_read_interval, lower, upper))


def _read_interval(lower: ArrayLike, upper: ArrayLike) -> Interval:
    low, high = read_numbers(lower, "lower"), read_numbers(upper, "upper")
    if any_complex(low, high):
        raise InputError("lower and upper must be real; bound the two parts as separate inputs")
    try:
        shape = np.broadcast_shapes(low.shape, high.shape)
    except ValueError:
        raise InputError(
            f"lower has shape {low.shape} and upper has shape {high.shape}; they must broadcast"
        ) from None
    # Copies, as the function may reach the caller's arrays by another way and change them.
    low, high = (x if type(x) is Instruction else np.array(x)[()] for x in (low, high))
    insist(
        ufuncs.logical_and(ufuncs.isfinite(low), ufuncs.isfinite(high)),
        InputError("lower and upper must be finite"),
    )
    insist(ufuncs.less_equal(low, high), InputError("lower exceeds upper, so the box is empty"))
    return broadcast_to(low, shape), broadcast_to(high, shape)


def _enclose(output: Node, guards: Sequence[BranchCondition], method: str) -> None:
    nodes = ancestry([output, *[guard.flag for guard in guards]])
    propagate(nodes, relax=method != "interval", tighten=method in ("crown", "alpha-crown"))
    if method == "alpha-crown":
        # From CROWN's intervals, which can then only shrink.
        _linear_bounds(output, [], "crown")
        propagate(nodes, relax=True, tighten=True, optimise=True)
    for flag, expected, line in guards:
        insist(
            ufuncs.greater(flag.lower, 0.5) if expected else ufuncs.less(flag.upper, 0.5),
            InputError(
                f"the box does not decide the branch or check at {line}, as far as the method "
                f"{method!r} can tell. Split the box, or write the branch with np.where, "
                "np.maximum or np.clip"
            ),
        )


def _linear_bounds(
    output: Node, inputs: Sequence[Node], method: str
) -> list[tuple[list[Value], Value]]:
    """The matrices and offset below the output, and those above. They narrow its interval."""
    batches = list(minorants(output, optimise=method == "alpha-crown"))
    leasts = [batch.least() for batch in batches]
    narrow(output, as_interval(leasts, output.shape))
    # A row that has overflowed bounds nothing, and says so with an infinite offset.
    are_finite = list(map(ufuncs.isfinite, leasts))
    pairs = list(zip(batches, are_finite, strict=True))
    offsets = halves([where(is_finite, batch.offset, -np.inf) for batch, is_finite in pairs])
    matrices = [halves([_matrix(*pair, x) for pair in pairs]) for x in inputs]
    return [([pair[side] for pair in matrices], offsets[side]) for side in (0, 1)]


def _matrix(batch: Minorant, is_finite: Value, x: Node) -> Value:
    rows = is_finite.shape[0]
    if x not in batch.forms:
        return zeros((rows, x.size), FLOAT)
    return where(reshape_to(is_finite, (rows, 1)), reshape_to(batch.forms[x], (rows, x.size)), 0.0)


def _ordered(lower: Value, upper: Value) -> Interval:
    """Over a box of no width, rounding may leave the ends crossed."""
    return with_slope_of(ufuncs.minimum(lower, upper), lower), upper
