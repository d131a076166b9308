"""The forward and reverse sweeps over a tape.

A sweep computes on the numbers that a recording holds, or else records: it appends the derivative
to the tape. Tangents and cotangents carry the axes `batch` in front, one entry for each seed.
"""

from dispatchad.transforms.autodiff import loops as loops  # it registers its rules
from dispatchad.transforms.autodiff.forward_mode import forward, needed
from dispatchad.transforms.autodiff.reverse_mode import reverse

__all__ = ["forward", "needed", "reverse"]
