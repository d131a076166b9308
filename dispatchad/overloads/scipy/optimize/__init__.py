"""scipy.optimize."""

from dispatchad.overloads.scipy.optimize import assignment, optimisers, roots

__all__ = ["assignment", "optimisers", "roots"]
