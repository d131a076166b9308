"""`scipy.linalg`. A keyword such as `overwrite_a` is a permission, which is never used."""

from dispatchad.overloads.scipy.linalg import factorisations, functions, riccati, special, systems

__all__ = ["factorisations", "functions", "riccati", "special", "systems"]
