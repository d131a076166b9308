"""What a program is lowered to: steps over memory, and loops of them."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from dispatchad.backends.lowering.buffers import Buffer, View
from dispatchad.primitives import layout

COPY = layout.copy


class Step(NamedTuple):
    """`out = primitive(*operands)`. An operand is a view or a NumPy scalar.

    For a primitive that writes, the first operand is `out` itself.
    """

    primitive: Any
    out: View
    operands: tuple[Any, ...]
    params: dict[str, Any]


class Repeat(NamedTuple):
    """Runs its body `times` times, at least once.

    Of the buffers that outlive an iteration, the body only reads the `constant` ones.
    """

    times: int
    body: Sequence[Any]
    constant: list[Buffer]
    changing: list[Buffer]


class Lowered(NamedTuple):
    inputs: list[View]
    steps: list[Step | Repeat]
    outputs: list[View]


def buffers_of(step: Step | Repeat) -> list[Buffer]:
    if isinstance(step, Repeat):
        return step.changing + step.constant
    return [x.buffer for x in (step.out, *step.operands) if type(x) is View]


def flattened(items: Sequence[Any]) -> Iterator[Any]:
    """The items, with the body of each loop in its place."""
    for item in items:
        if type(item) is Repeat:
            yield from flattened(item.body)
        else:
            yield item
