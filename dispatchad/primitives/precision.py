"""Long sums of derivatives, which are kept in double precision.

Once a float32 total is 1e7 times its terms, adding one no longer changes it.
"""

import numpy as np

from dispatchad.ir import DType

# The most terms that are added, one after another, in less than double precision.
SHORT_SUM = 128
_WIDER: dict[DType, DType] = {
    np.dtype(np.float16): np.dtype(np.float64),
    np.dtype(np.float32): np.dtype(np.float64),
    np.dtype(np.complex64): np.dtype(np.complex128),
}
is_narrow = _WIDER.__contains__


def dtype_for_sum(dtype: DType, terms: int) -> DType:
    return _WIDER.get(dtype, dtype) if terms > SHORT_SUM else dtype
