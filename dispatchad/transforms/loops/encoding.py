"""A graph as arrays of numbers, in which repetition can be found quickly."""

import functools
import math
from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np

from dispatchad.ir import INPUT, Array, Graph, Instruction, Operand, Params, Primitive, Value
from dispatchad.ir.instruction import without_hints
from dispatchad.primitives import indexing
from dispatchad.primitives.elementwise import Elementwise
from dispatchad.primitives.region import Region

CONSTANT = -1
# An array is read element by element if one in this many is, and at least this many are.
_OFTEN = 16


class Encoding:
    """The inputs and then the instructions, each at a position.

    Two have the same kind if they differ only in their constants, where they index, and which
    values they read. `sources` has the position of each operand, from `starts[position]` on.
    """

    def __init__(self, graph: Graph) -> None:
        inputs, entries, outputs = graph.inputs, graph.instructions, graph.outputs
        self.entries = list(inputs)
        self._positions = {x: i for i, x in enumerate(inputs)}
        self._elements = _shared_elements(entries)
        self._kinds = [-1 - i for i in range(len(inputs))]
        self._known: dict[Hashable, int] = {}
        self._sources: list[int] = []
        for entry in entries:
            if entry not in self._elements:
                self._positions[entry] = self._add(entry)
        self.outputs = list(map(self._position, outputs))
        self.kinds, self.sources = np.array(self._kinds), np.array(self._sources, np.intp)
        self.starts = np.cumsum([0] + [len(entry.operands) for entry in self.entries])
        self.last_use = self._last_uses()

    def _position(self, x: Value) -> int:
        if type(x) is not Instruction:
            return CONSTANT
        return self._add(x) if x in self._elements else self._positions[x]

    def _add(self, entry: Instruction) -> int:
        primitive, positions = entry.primitive, self._positions
        key = [primitive, _params_kind(entry.params) if entry.params else None]
        sources = []
        for x in entry.operands:
            if type(x) is Instruction:
                position = positions.get(x)
                sources.append(self._add(x) if position is None else position)
                key += (x.shape, x.dtype)
            else:
                sources.append(CONSTANT)
                key.append(_constant_kind(x, primitive))
        self._kinds.append(self._known.setdefault(tuple(key), len(self._known)))
        self._sources += sources
        self.entries.append(entry)
        return len(self.entries) - 1

    def _last_uses(self) -> Array:
        count = len(self.entries)
        last = np.zeros(count + 1, np.intp)  # the spare place takes the constants
        np.maximum.at(last, self.sources, np.repeat(np.arange(count), np.diff(self.starts)))
        last[self.outputs] = count
        return last[:count]

    def sources_of(self, start: int, period: int, count: int) -> Array:
        """The sources in `count` repetitions of a stretch, as a row for each."""
        return self.sources[self.starts[start] : self.starts[start + period * count]].reshape(
            count, -1
        )


def _shared_elements(entries: Sequence[Instruction]) -> set[Instruction]:
    """Reads of one element, to be listed anew at each use.

    A recording reads each element only once, which makes a regular loop look irregular.
    """
    read = indexing.read
    elements = [entry for entry in entries if entry.primitive is read and not entry.shape]
    # An input may have been replaced by its numbers.
    elements = [entry for entry in elements if type(entry.operands[0]) is Instruction]
    written = {id(entry.operands[0]) for entry in entries if entry.primitive.writes}
    arrays = {
        x
        for x, count in Counter(entry.source for entry in elements).items()
        if id(x) not in written
        and (x.primitive is INPUT or count >= max(_OFTEN, math.prod(x.shape) // _OFTEN))
    }
    return {entry for entry in elements if entry.operands[0] in arrays}


def _params_kind(params: Params) -> Hashable:
    if "at" in params:
        return _region_kind(params["at"])
    if hasattr(params.get("routine"), "likeness"):  # each call has a routine of its own
        return params["routine"].likeness()  # type: ignore[no-any-return]
    return tuple(without_hints(params).items())


@functools.lru_cache(maxsize=1024)
def _region_kind(at: Region) -> Hashable:
    return tuple([(len(x), len(x) > 1 and x.step) if type(x) is range else None for x in at.axes])


def _constant_kind(x: Operand, primitive: Primitive) -> Hashable:
    kind: type = type(x)
    if type(x) is np.ndarray:
        return (x.shape, x.dtype)
    # A Python number has no dtype of its own, and only an elementwise primitive says which it gets.
    is_typed = hasattr(x, "dtype") or (type(primitive) is Elementwise and _fits(x))
    return kind if is_typed else (kind, repr(x))


def _fits(number: Operand) -> bool:
    return type(number) is not int or abs(number) < 2**63
