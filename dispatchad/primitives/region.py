"""A basic index in normal form."""

import functools
from collections.abc import Iterable
from typing import Any, SupportsInt

from dispatchad.ir import Shape


def _as_slice(axis: range) -> slice:
    if not axis:
        return slice(0, 0, 1)
    stop = axis[-1] + (1 if axis.step > 0 else -1)
    return slice(axis.start, None if stop < 0 else stop, axis.step)


class Region:
    """One position or range of positions for each of an array's trailing axes."""

    __slots__ = ("_hash", "axes", "key", "shape")

    def __init__(self, axes: tuple[int | range, ...]) -> None:
        self.axes = axes
        self.shape: Shape = tuple([len(axis) for axis in axes if isinstance(axis, range)])
        self.key: Any = (..., *[_as_slice(a) if isinstance(a, range) else a for a in axes])
        self._hash = hash(axes)

    def then(self, inner: "Region") -> "Region":
        """The region that `inner` selects from this one."""
        picks = iter(inner.key[1:])
        return region(*[a[next(picks)] if isinstance(a, range) else a for a in self.axes])

    @property
    def corner(self) -> list[int]:
        """The lowest position on each axis, of a region that is not empty."""
        return [axis if isinstance(axis, int) else min(axis[0], axis[-1]) for axis in self.axes]

    @property
    def extent(self) -> Shape:
        """The shape of the smallest block that holds it."""
        return tuple(1 if isinstance(a, int) else abs(a[-1] - a[0]) + 1 for a in self.axes)

    def moved(self, by: Iterable[SupportsInt]) -> "Region":
        pairs = zip(self.axes, map(int, by), strict=True)
        return region(
            *[
                a + k if isinstance(a, int) else range(a.start + k, a.stop + k, a.step)
                for a, k in pairs
            ]
        )

    def covers(self, shape: Shape) -> bool:
        """Whether this selects the whole of an array of `shape`, unchanged."""
        return self.axes == tuple(map(range, shape[len(shape) - len(self.axes) :]))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Region) and self.axes == other.axes

    def __repr__(self) -> str:
        parts = [
            f"{part.start}:{'' if part.stop is None else part.stop}:{part.step}".removesuffix(":1")
            if isinstance(part, slice)
            else str(part)
            for part in self.key[1:]
        ]
        return f"[{', '.join(parts)}]"


@functools.lru_cache(maxsize=1 << 14)
def region(*axes: int | range) -> Region:
    return Region(axes)


def along(shape: Shape, axis: int, part: int | range) -> Region:
    """The region that takes `part` of one negative axis and all of those after it."""
    return region(part, *map(range, shape[len(shape) + axis + 1 :]))
