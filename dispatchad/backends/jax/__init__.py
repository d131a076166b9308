"""The JAX back end. It executes our derivative program, and never JAX's own differentiation."""

from collections.abc import Callable
from typing import Any

from dispatchad.backends.jax.running import JaxRunner, Plan
from dispatchad.errors import BackendError
from dispatchad.transforms.loops.instruction import at_every_depth
from dispatchad.transforms.program import Program


def check_dtypes(program: Program) -> None:
    if any(x.dtype.char in "gG" for x in (*program.inputs, *at_every_depth(program.instructions))):
        raise BackendError("JAX has no long double. Use backend='native' or 'numpy'")


def build(program: Program, once: bool, backend: Any = None) -> Callable[[], JaxRunner]:
    """XLA compiles at the first run, which shows where the inputs are; with `once`, never."""
    check_dtypes(program)
    plan = Plan(program, once, backend)
    return lambda: JaxRunner(plan)
