"""NumPy's iterators over several arrays at once."""

import math
from typing import Any

import numpy as np

from dispatchad.overloads.numpy.shapes import memory_layout
from dispatchad.overloads.numpy.support import as_array, numbered
from dispatchad.rewriting.stores import store_item
from dispatchad.tracking import TrackedArray, as_tracked_array, overload
from dispatchad.tracking.storage import picking
from dispatchad.tracking.values import constant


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


@overload(np.nditer, on_constants=True)
class NdIter:
    """A stand-in for `np.nditer`. NumPy's own walks over the positions of the elements."""

    def __init__(
        self,
        op: Any,
        flags: Any = None,
        op_flags: Any = None,
        op_dtypes: Any = None,
        order: Any = "K",
        casting: Any = "safe",
        **options: Any,
    ) -> None:
        given = op if isinstance(op, list | tuple) else [op]
        arrays = [x if x is None or type(x) is np.ndarray else as_array(x) for x in given]
        blanks = [x if x is None else np.zeros_like(_layout(x)) for x in arrays]
        with np.nditer(blanks, flags, op_flags, op_dtypes, order, casting, **options) as model:
            pairs = zip(arrays, model.operands, strict=True)
            self.operands = tuple(constant(np.zeros_like(y)) if x is None else x for x, y in pairs)
            self.dtypes = model.dtypes
        positions = [_positions(_layout(x)) for x in self.operands]
        self._walk = np.nditer(positions, flags, op_flags, order=order, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["_walk"], name)

    def __getitem__(self, which: int) -> Any:
        array, at, dtype = self.operands[which], np.array(self._walk[which]), self.dtypes[which]
        if at.ndim:
            array = as_tracked_array(array)
            view = array.view_by(picking(at, array.ndim), at.shape)
        else:
            key: Any = (*map(int, np.unravel_index(at, array.shape)), ...)
            view = array[key]
        if view.dtype != dtype:  # a store would go to the copy
            view = view.astype(dtype)
            view.setflags(write=False)
        return view

    def __setitem__(self, which: int, value: object) -> None:
        store_item(self[which], ..., value)

    @property
    def value(self) -> Any:
        views = tuple(self[i] for i in range(len(self)))
        return views if len(views) > 1 else views[0]

    def __len__(self) -> int:
        return len(self.operands)

    def __iter__(self) -> "NdIter":
        return self

    def __next__(self) -> Any:
        next(self._walk)
        return self.value

    def __enter__(self) -> "NdIter":
        return self

    def __exit__(self, *exception: object) -> None:
        self._walk.close()


def _layout(x: Any) -> Any:
    return memory_layout(x) if type(x) is TrackedArray else x


def _positions(layout: Any) -> Any:
    """The flat position of each element, in an array whose memory runs the same ways."""
    turned = tuple(slice(None, None, -1 if stride < 0 else 1) for stride in layout.strides)
    key: Any = (*turned, ...)
    positions = np.empty_like(layout, np.intp)[key]
    positions[...] = numbered(layout.shape)
    return positions
