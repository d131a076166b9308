"""The forward and reverse sweeps over a tape.

A sweep computes on the numbers that a recording holds, or else records: it appends the derivative
to the tape. Tangents and cotangents carry the axes `batch` in front, one entry for each seed.
"""

from dispatchad.transforms.sweeps.pulling import reverse
from dispatchad.transforms.sweeps.pushing import forward, needed

__all__ = ["forward", "needed", "reverse"]
