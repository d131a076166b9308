"""scipy.optimize."""

from dispatchad.overloads.scipy.optimize import optimisers, roots

__all__ = ["optimisers", "roots"]
