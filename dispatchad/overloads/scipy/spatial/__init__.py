"""scipy.spatial."""

from dispatchad.overloads.scipy.spatial import distance, rotation

__all__ = ["distance", "rotation"]
