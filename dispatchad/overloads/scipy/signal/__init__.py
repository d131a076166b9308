"""scipy.signal."""

from dispatchad.overloads.scipy.signal import convolutions, filters, peaks

__all__ = ["convolutions", "filters", "peaks"]
