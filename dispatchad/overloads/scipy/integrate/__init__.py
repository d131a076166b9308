"""scipy.integrate."""

from dispatchad.overloads.scipy.integrate import odes, quadrature, samples

__all__ = ["odes", "quadrature", "samples"]
