"""A recording's plain arrays: one for each content, however often it is read."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from dispatchad.ir.instruction import Array

_SAMPLES = 7
_WORTH_SHARING = 64  # elements
_MOST_ALIKE = 4  # contents that are remembered, of those whose samples agree


class Constants:
    def __init__(self) -> None:
        self._known: dict[Hashable, list[Array]] = {}

    def _alike(self, array: Array) -> list[Array]:
        sample = array.flat[:: 1 + array.size // _SAMPLES].tobytes()
        return self._known.setdefault((array.shape, array.strides, array.dtype, sample), [])

    def shared(self, array: Array, copy: bool) -> tuple[Array, bool]:
        """An earlier array with this content, or else this one or its copy, and which it is."""
        alike = self._alike(array)
        for earlier in alike:
            if earlier is array or _same_bits(earlier, array):
                return earlier, True
        alike[:] = [array.copy("K") if copy else array, *alike[: _MOST_ALIKE - 1]]
        return alike[0], False

    def deduplicated(self, x: Any) -> Any:
        """An operand, or if it is a large array, an earlier one with its content."""
        is_large = type(x) is np.ndarray and x.size >= _WORTH_SHARING and 0 not in x.strides
        return self.shared(x, copy=False)[0] if is_large else x


def _same_bits(a: Array, b: Array) -> bool:
    if a.itemsize > 8:
        return bool(a.tobytes() == b.tobytes())
    return bool((a.view(f"u{a.itemsize}") == b.view(f"u{a.itemsize}")).all())
