"""From a graph to steps over memory."""

import math

from dispatchad.backends.lowering import loops as loops  # it registers its lowering
from dispatchad.backends.lowering.buffers import Buffer, View, temporary, whole
from dispatchad.backends.lowering.instructions import Lowering
from dispatchad.backends.lowering.steps import Lowered
from dispatchad.ir import Graph


def lower(graph: Graph, for_vectors: bool = False) -> Lowered:
    """With `for_vectors`, arrays are laid out so that their innermost axis is a long one."""
    lowering = Lowering(graph.instructions, graph.outputs, for_vectors, {})
    inputs = [
        whole(Buffer(math.prod(x.shape), x.dtype, input=position), x.shape)
        for position, x in enumerate(graph.inputs)
    ]
    lowering.views.update(zip(graph.inputs, inputs, strict=True))
    lowering.run()
    outputs: list[View] = []
    for view in map(lowering.view_of, graph.outputs):
        is_derivative = for_vectors and bool(outputs)
        if view.buffer.input >= 0 or (is_derivative and not _stands_alone(view, outputs)):
            view = lowering.copy(temporary(view.shape, view.dtype), view)
        outputs.append(view)
    return Lowered(inputs, lowering.steps, outputs)


def _stands_alone(view: View, earlier: list[View]) -> bool:
    """Whether it is a whole buffer of its own in C order, which a result can stand in for."""
    buffer, size = view.buffer, math.prod(view.shape)
    is_whole = buffer.size == size and view.reshaped((size,)) == whole(buffer, (size,))
    is_own = buffer.constant is None and all(x.buffer is not buffer for x in earlier)
    return size <= 1 or (is_whole and is_own)
