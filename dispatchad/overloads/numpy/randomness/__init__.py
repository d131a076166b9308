"""Seeding and drawing, in `np.random` and in `random`."""

from dispatchad.overloads.numpy.randomness import methods

__all__ = ["methods"]
