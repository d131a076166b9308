"""scipy.signal."""

from dispatchad.overloads.scipy.signal import convolutions, filters

__all__ = ["convolutions", "filters"]
