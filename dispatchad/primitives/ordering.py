"""Positions in sorted order. They are recorded, so a tape follows a new order on replay."""

from typing import Any

import numpy as np

from dispatchad.ir import INDEX, Array
from dispatchad.primitives.operation import Operation, draw, sample


def _partition_order(x: Array, *, kth: tuple[int, ...], **direction: Any) -> Array:
    """Where each element of `np.partition(x, kth)` comes from."""
    ranks = np.partition(x, kth, -1, **direction).argsort(-1, "stable").argsort(-1)
    return np.take_along_axis(x.argsort(-1, "stable"), ranks, -1)


argsort = Operation(
    "argsort",
    lambda x, kind: np.argsort(x, -1, kind),
    lambda x, kind: (x.shape, INDEX),
    [None],
    lambda: [sample(draw(3, 4), kind="stable"), sample(draw(5), kind=None)],
)
argpartition = Operation(
    "argpartition",
    lambda x, kth, **direction: np.argpartition(x, kth, -1, **direction),
    lambda x, kth, **direction: (x.shape, INDEX),
    [None],
    lambda: [sample(draw(3, 4), kth=(1,))],
)
partition_order = Operation(
    "partition_order", _partition_order, argpartition.infer, [None], argpartition.samples
)
searchsorted = Operation(
    "searchsorted",
    lambda table, x, side: np.searchsorted(table, x, side),
    lambda table, x, side: (x.shape, INDEX),
    [None],
    lambda: [
        sample(np.sort(draw(5)), draw(2, 3), side="left"),
        sample(np.sort(draw(5)), draw(), side="right"),
    ],
)
