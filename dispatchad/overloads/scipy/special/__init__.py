"""scipy.special."""

from dispatchad.overloads.scipy.special import derived, direct, exponential_sums

__all__ = ["derived", "direct", "exponential_sums"]
