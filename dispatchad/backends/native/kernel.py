"""A compiled function that the driver calls."""

from typing import NamedTuple

from dispatchad.backends.lowering.buffers import Buffer

# Stands for the function's name in its text, until it joins a module.
NAME = "KERNEL"


class Kernel(NamedTuple):
    """A function's text, with what to call it on. Alike loops over other buffers share the text."""

    text: str
    pointers: list[tuple[Buffer, int]]  # a buffer and an offset in it
    scalars: list[str]  # typed literals
