"""One pass forward over the graph, which gives every node an interval."""

from collections.abc import Iterator, Sequence

from dispatchad.bounding.curves import Rectifier
from dispatchad.bounding.forms import Minorant, best_slopes, carry_back
from dispatchad.bounding.linear import as_interval, signed_rows
from dispatchad.bounding.nodes import ZERO, Combination, Interval, Node, ancestry, intersection
from dispatchad.ir import Value
from dispatchad.primitives.arithmetic import where
from dispatchad.primitives.layout import broadcast_to
from dispatchad.primitives.ufuncs import absolute, isfinite

# Where two quantities are equal, rounding in a backward pass must not decide which is greater:
# a mask or a branch would turn that error into a large one.
_MARGIN = 1e-12


def narrow(node: Node, interval: Interval) -> None:
    known = node.lower, node.upper
    node.lower, node.upper = (broadcast_to(x, node.shape) for x in intersection(interval, known))


def minorants(target: Node, optimise: bool) -> Iterator[Minorant]:
    """What lies below each entry of `target`, then below minus each, a batch of rows at a time."""
    nodes = ancestry([target])
    rectifiers = [node for node in nodes if type(node) is Rectifier] if optimise else []
    # The search keeps every form of a pass at once.
    width = (sum if rectifiers else max)(node.size for node in nodes)
    for form in signed_rows(target, width):
        yield carry_back(target, form, best_slopes(target, form, rectifiers))


def _magnitude(interval: Interval) -> Value:
    size = absolute(interval[0]) + absolute(interval[1])
    return where(isfinite(size), size, 0.0)


def _size_of_terms(node: Node) -> Value:
    if type(node) is not Combination:
        return _magnitude((node.lower, node.upper))
    terms = zip(node.weights, node.inputs, strict=True)
    return sum((_magnitude((weight * x.lower, weight * x.upper)) for weight, x in terms), ZERO)


def _tighten(node: Node, optimise: bool, done: set[Node]) -> None:
    if node.is_sharp or node in done:
        return
    done.add(node)
    if type(node) is Combination and len(node.inputs) == 1:
        _tighten(node.inputs[0], optimise, done)  # which other nodes may share
        narrow(node, node.enclose())
    else:
        lower, upper = as_interval([m.least() for m in minorants(node, optimise)], node.shape)
        margin = _MARGIN * (_magnitude((lower, upper)) + _size_of_terms(node))
        narrow(node, (lower - margin, upper + margin))


def propagate(nodes: Sequence[Node], *, relax: bool, tighten: bool, optimise: bool = False) -> None:
    """Narrow each node's interval.

    `relax` prepares for backward passes; `tighten` makes one from the input of each nonlinear node.
    """
    done: set[Node] = set()
    for node in nodes:
        if tighten and node.is_nonlinear:
            for source in node.inputs:
                _tighten(source, optimise, done)
        narrow(node, node.enclose())
        if relax:
            node.relax()
