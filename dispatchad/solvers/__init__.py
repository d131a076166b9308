"""Roots, integrals and ODE solutions as instructions that hold graphs.

A `Search` finds the value that SciPy would, and has no derivative. A `Solution` passes that value
on, with the derivative that follows from the problem. Each turns into loops once all derivatives
have been taken.
"""
