"""Dicts, lists, NamedTuples and dataclasses as differentiable values."""

from dispatchad.structures.containers import no_derivative
from dispatchad.structures.parts import flatten, is_structure
from dispatchad.structures.tangents import move, zero_tangent

__all__ = ["flatten", "is_structure", "move", "no_derivative", "zero_tangent"]
