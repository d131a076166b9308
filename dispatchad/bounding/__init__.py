"""Certified bounds on a function over a box.

`translation` turns a recording into a graph of `nodes` and `curves`, with the help of `algebra`.
`propagation` carries intervals forward over that graph, and `forms` carries linear forms back.
"""

from dispatchad.bounding.interface import Bounds, bounds

__all__ = ["Bounds", "bounds"]
