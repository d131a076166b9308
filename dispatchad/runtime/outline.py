"""The shapes of an operator's answer, and the seeds that dispatch chooses for them."""

import dataclasses
import functools
import itertools
import math
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dispatchad.errors import InputError
from dispatchad.ir import Shape, Value
from dispatchad.runtime.request import JVP, Operator, Request
from dispatchad.seeding.handles import Layout, handle
from dispatchad.seeding.passes import chooses_to_pull
from dispatchad.transforms.autodiff.seedings import BlockShape, Seedings, Units


@dataclasses.dataclass(frozen=True)
class InputOutline:
    """What one input handle stands for."""

    position: int  # of the input that its highest order is taken along
    layouts: tuple[Layout, ...]  # for each order
    places: tuple[int, ...]  # for each order, where its block lies among all the blocks


def each(change: Callable[[Any], object], nest: object) -> Any:
    """Apply `change` within tuples that are nested as the inputs of a derivative are."""
    return tuple([each(change, one) for one in nest]) if type(nest) is tuple else change(nest)


class Outline:
    """`parts` is nested as the `input` of the dispatch tables is."""

    def __init__(
        self,
        operator: Operator,
        y: Shape,
        xs: tuple[Shape, ...],
        are_complex: tuple[bool, ...],
        is_tuple: bool,
        is_joint: bool,
    ) -> None:
        """`are_complex` tells of each input, and then of the output."""
        self._operator, self._xs, self._are_complex = operator, xs, are_complex
        self.output_shape = () if operator.needs_scalar_output else y
        self._y, order, positions = y, operator.order, range(len(xs))
        self.parts: object
        if not order:
            self.parts = ()
        elif not is_tuple or operator is JVP:
            self.parts = self._part((0,) * order)
        elif is_joint:
            self.parts = tuple(tuple(self._part((i, j)) for j in positions) for i in positions)
        else:
            self.parts = tuple(self._part((i,) * order) for i in positions)
        inputs = tuple(map(_stand_in, xs))
        self._pulls = chooses_to_pull(
            _stand_in(self.output_shape), inputs if is_tuple else inputs[0]
        )
        columns = sum(map(math.prod, xs)) if operator.is_matrix and not operator.sparse else 0
        self._dense_shape = (columns if operator.needs_scalar_output else math.prod(y), columns)
        self._units = [
            tuple(
                [Units(pulls and k == 1, operator.shape_of_order(k)) for k in range(1, order + 1)]
            )
            for pulls in (False, True)
        ]

    def _part(self, path: tuple[int, ...]) -> InputOutline:
        """`path` has the position of the input that each order is taken along."""
        count = len(self._xs)
        starts = itertools.accumulate((count**k for k in range(1, len(path))), initial=0)
        places = itertools.accumulate(path, lambda place, i: place * count + i)
        return InputOutline(path[-1], self._layouts(path), tuple(map(int.__add__, starts, places)))

    def _layouts(self, path: tuple[int, ...]) -> tuple[Layout, ...]:
        layouts, natural, is_complex = [], self._y, self._are_complex[-1]
        for order, x in enumerate([self._xs[position] for position in path], 1):
            shape = self._operator.shape_of_order(order)
            if shape is BlockShape.LIKE_OUTPUT:
                layouts.append(Layout(natural, natural, is_complex))
            elif shape is BlockShape.LIKE_INPUT:
                is_complex = self._are_complex[path[0]]
                layouts, natural = [Layout(x, natural + x, is_complex)], x
            else:
                table = (math.prod(natural), math.prod(x))
                natural += x
                layouts.append(Layout(table, natural, is_complex, shape is BlockShape.SPARSE))
        return tuple(layouts)

    def seedings(self, itemsize: int, pulls: bool | None = None) -> Seedings:
        """Those of the whole derivative. By default they go the way that our own method chooses."""
        operator = self._operator
        if operator.seeding is not None:
            return (operator.seeding,)
        self.check_fits_in_memory(itemsize)
        return self._units[self._pulls if pulls is None else pulls]

    def check_fits_in_memory(self, itemsize: int) -> None:
        rows, columns = self._dense_shape
        size = rows * columns * itemsize
        if 2 * size > _memory():  # the sweep's own copy, and the result
            raise InputError(
                f"a dense {rows:,} by {columns:,} derivative takes {size / 1e9:,.1f} GB, which "
                "does not fit in memory beside its workspace. Pass sparse=True, or use jvp, vjp or "
                "hvp"
            )


def _stand_in(shape: Shape) -> object:
    return handle(np.broadcast_to(0.0, shape))


@functools.cache
def _memory() -> float:
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError, OSError):  # not a POSIX system
        return math.inf


_outline = functools.lru_cache(maxsize=32)(Outline)


def outline_of(request: Request, point: Sequence[Value], y: Value) -> Outline:
    operator, xs = request.operator, tuple([x.shape for x in point])
    # Whether second derivatives across the inputs of a tuple have a place in the result.
    is_joint = operator.order > 1 and (
        operator.name == "hessian" or type(request.result) is not tuple
    )
    are_complex = tuple([one.dtype.kind == "c" for one in (*point, y)])
    return _outline(operator, y.shape, xs, are_complex, type(request.x) is tuple, is_joint)
