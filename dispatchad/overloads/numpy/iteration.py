"""NumPy's iterators over several arrays at once."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from dispatchad.overloads.numpy.shapes import memory_layout
from dispatchad.overloads.numpy.support import as_array
from dispatchad.tracking import TrackedArray, overload


@overload(np.broadcast)
class Broadcast:
    """A stand-in for `np.broadcast`, which code mostly asks only for its shape."""

    def __init__(self, *arrays: Any) -> None:
        self._arrays = list(map(as_array, arrays))
        self.shape = np.broadcast_shapes(*[a.shape for a in self._arrays])
        self.ndim = self.nd = len(self.shape)
        self.size, self.numiter = math.prod(self.shape), len(arrays)
        self.reset()

    def reset(self) -> None:
        self.index = 0
        self.iters = tuple(np.broadcast_to(a, self.shape).flat for a in self._arrays)

    def __iter__(self) -> "Broadcast":
        return self

    def __next__(self) -> tuple[Any, ...]:
        if self.index == self.size:
            raise StopIteration
        self.index += 1
        return tuple(map(next, self.iters))


@overload(np.nditer)
def nditer(op: Any, *, order: Any = "K") -> Iterator[Any]:
    """Plain reading loops only: any flag falls outside this signature, and so is refused."""
    arrays = list(map(as_array, op if isinstance(op, list | tuple) else [op]))
    layouts = [memory_layout(a) if type(a) is TrackedArray else a for a in arrays]
    walk = np.nditer(layouts, ["multi_index"], order=order)
    views: Any = np.broadcast_arrays(*arrays)
    rows = (tuple(view[(*walk.multi_index, ...)] for view in views) for _ in walk)
    return rows if len(arrays) > 1 else (row[0] for row in rows)
