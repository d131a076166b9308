"""A sparse derivative on its way into a CSR array."""

from typing import TYPE_CHECKING, Any

import numpy as np

from dispatchad.ir import Array, DType
from dispatchad.transforms.sparsity.patterns import Pattern

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def empty_csr(shape: tuple[int, ...], dtype: DType) -> "csr_array":
    from scipy import sparse  # slow to import, and most callers never need it

    return sparse.csr_array(shape, dtype=dtype)


class SparseContent:
    """The values of the entries that a boolean CSR array stores."""

    def __init__(self, entries: Any, pattern: Pattern) -> None:
        self.entries, self.pattern = entries, pattern
        self.shape, self.dtype = pattern.shape, entries.dtype

    def into(self, matrix: "csr_array") -> "csr_array":
        """Fill `matrix`: in place if it has this pattern, else by giving it new arrays."""
        pattern = self.pattern
        if has_pattern(matrix, pattern):
            matrix.data[...] = self.entries
        else:
            matrix.data = self.entries.astype(matrix.dtype)
            matrix.indices, matrix.indptr = pattern.indices.copy(), pattern.indptr.copy()
            matrix.has_canonical_format = True
        return matrix

    def copy(self) -> "csr_array":
        return self.into(empty_csr(self.shape, self.dtype))

    def toarray(self) -> Array:
        return np.asarray(self.copy().toarray())


def has_pattern(matrix: "csr_array", pattern: Pattern) -> bool:
    pairs = [(matrix.indptr, pattern.indptr), (matrix.indices, pattern.indices)]
    return matrix.shape == pattern.shape and all(np.array_equal(*pair) for pair in pairs)
