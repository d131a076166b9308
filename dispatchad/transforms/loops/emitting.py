"""A loop that fills an array row by row, as one that emits the rows.

The array is then no part of the state, so it needs no first content, and no place in a checkpoint.
"""

from collections import Counter
from collections.abc import Callable, Sequence

from dispatchad.ir import Instruction, Value
from dispatchad.ir.graph import copied
from dispatchad.ir.loop import Loop
from dispatchad.primitives import indexing


def _filled_rows(loop: Loop) -> dict[int, Value]:
    """By position in the state, the row that each iteration stores in an array it never reads."""
    uses = Counter(id(x) for entry in loop.body.instructions for x in entry.operands)
    uses.update(map(id, loop.body.outputs))
    found = {}
    for position, (x, y) in enumerate(zip(loop.state, loop.updated, strict=True)):
        if type(y) is not Instruction or y.primitive is not indexing.scatter:
            continue
        base, row, index = y.operands
        is_row = index is loop.counter and y.params["after"] == x.ndim - 1
        is_whole = x.shape == (loop.count, *row.shape) and row.dtype == x.dtype
        if base is x and is_row and is_whole and uses[id(x)] == uses[id(y)] == 1:
            found[position] = row
    return found


def by_emitting(
    loop: Loop, operands: Sequence[Value], run: Callable[[Loop, Sequence[Value]], Sequence[Value]]
) -> Sequence[Value]:
    """The results of a loop that does not stop, of which `run` records the simpler form."""
    rows = _filled_rows(loop)
    if not rows:
        return run(loop, operands)
    kept = [i for i in range(len(operands)) if i not in rows]
    order = [*(i for i in range(len(loop.body.outputs)) if i not in rows), *rows]
    stores = {id(loop.updated[i]) for i in rows}
    body = copied(
        [loop.counter, *[loop.parameters[i] for i in kept]],
        [entry for entry in loop.body.instructions if id(entry) not in stores],
        [rows.get(i, loop.body.outputs[i]) for i in order],
    ).graph
    results = run(Loop(loop.count, body, loop.size - len(rows)), [operands[i] for i in kept])
    return [y for _, y in sorted(zip(order, results, strict=True), key=lambda pair: pair[0])]
