"""scipy.spatial."""

from dispatchad.overloads.scipy.spatial import distance, hulls, rotation, trees

__all__ = ["distance", "hulls", "rotation", "trees"]
