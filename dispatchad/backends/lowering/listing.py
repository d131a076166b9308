"""Lowered steps as text."""

from collections.abc import Iterator, Sequence

from dispatchad.backends.lowering.buffers import Buffer, View
from dispatchad.backends.lowering.steps import Lowered, Repeat, Step


def listing(lowered: Lowered) -> str:
    """A view is shown as its buffer, then its offset, shape and strides unless it is all of it."""
    names = {view.buffer: f"input{i}" for i, view in enumerate(lowered.inputs)}
    lines = list(_lines(lowered.steps, names))
    return "\n".join([*lines, "return " + ", ".join(_shown(y, names) for y in lowered.outputs)])


def _lines(steps: Sequence[Step | Repeat[Step]], names: dict[Buffer, str]) -> Iterator[str]:
    for step in steps:
        if isinstance(step, Repeat):
            yield _heading(step, names)
            yield from (f"    {line}" for line in _lines(step.body, names))
        else:
            operands = ", ".join(_shown(x, names) for x in step.operands)
            yield f"{_shown(step.out, names)} = {step.primitive}({operands})"


def _heading(loop: Repeat[Step], names: dict[Buffer, str]) -> str:
    if loop.flag is None:
        return f"repeat {loop.times} times:"
    flag = _shown(loop.flag, names)
    return f"if {flag}:" if loop.is_branch else f"while {flag}, up to {loop.times} times:"


def _shown(x: object, names: dict[Buffer, str]) -> str:
    if not isinstance(x, View):
        return str(x)
    kind = "buffer" if x.buffer.constant is None else "constant"
    name = names.setdefault(x.buffer, f"{kind}{len(names)}")
    is_whole = (x.offset, x.shape, x.strides) in [(0, (x.buffer.size,), (1,)), (0, (), ())]
    return name if is_whole and (x.shape or x.buffer.size == 1) else f"{name}{list(x[1:])}"
