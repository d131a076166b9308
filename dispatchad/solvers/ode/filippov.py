"""Motion along a surface to which the rates on both of its sides lead (Filippov, 1988).

SciPy's solvers chatter across such a surface. What they approach is the mixture of the two rates
that stays on it. Here that mixture is the rate within a band, whose edges are ordinary surfaces.
"""

import numpy as np

from dispatchad.ir import Graph, Value
from dispatchad.primitives import ufuncs
from dispatchad.primitives.arithmetic import where
from dispatchad.primitives.layout import zeros
from dispatchad.solvers.building import (
    FLOAT,
    Function,
    applied,
    clipped,
    frozen,
    graph_from,
    row,
    total,
    type_of,
    when,
)
from dispatchad.solvers.ode.marching import Settings
from dispatchad.solvers.sweeps import Backward

_BAND = 3  # tolerances, to either side


def held_on_surface(
    rate: Graph, levels: Graph, which: int, settings: Settings, pull: float
) -> Graph:
    """`rate`, but along one of its surfaces. Drift from that decays at the rate `pull`."""
    types = list(map(type_of, rate.inputs))
    level = graph_from(lambda *x: [row(applied(levels, *x)[0], which)], types)
    gradient = Backward((0, 1), (0,)).of(level, is_last=False)

    def mixture(width: Value, t: Value, y: Value, *data: Value) -> list[Value]:
        (height,), (in_time, normal) = (
            applied(level, t, y, *data),
            applied(gradient, t, y, *data, 1.0),
        )
        across = frozen(normal / total(normal * normal))
        below, above = (
            Function(rate, data)(t, y + across * frozen(side * width - height)) for side in (-1, 1)
        )
        rises, falls = (in_time + total(normal * x) for x in (below, above))
        is_attracting = ufuncs.greater(frozen(rises), frozen(falls))
        share = clipped(
            (rises + pull * height) / where(is_attracting, rises - falls, 1.0), 0.0, 1.0
        )
        return [below + where(is_attracting, share, ufuncs.greater(height, 0)) * (above - below)]

    def build(t: Value, y: Value, *data: Value) -> list[Value]:
        (height,), (_, normal) = applied(level, t, y, *data), applied(gradient, t, y, *data, 1.0)
        allowed = np.array(settings.atol) + settings.rtol * ufuncs.absolute(y)
        width = frozen(_BAND * total(ufuncs.absolute(normal) * allowed))
        is_within = ufuncs.logical_and(ufuncs.less(height, width), ufuncs.less(-width, height))
        found = when(is_within, mixture, [width, t, y, *data], [zeros(y.shape, FLOAT)])
        return when(
            ufuncs.logical_not(is_within), lambda *x: applied(rate, *x), [t, y, *data], found
        )

    return graph_from(build, types)
