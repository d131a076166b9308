"""scipy.interpolate. Stand-ins take the place of interpolators that meet tracked values."""

from dispatchad.overloads.scipy.interpolate import bsplines, cubic, surfaces, tables

__all__ = ["bsplines", "cubic", "surfaces", "tables"]
