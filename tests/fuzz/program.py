"""A program, and the text from which it can be run again."""

import ast
import contextlib
import linecache
from typing import NamedTuple

import numpy as np

LARGEST_VALUE = 300


class Setting(NamedTuple):
    """The inputs of a program, and what is asked of it."""

    seed: int = 0
    shape: tuple = (3,)
    dtype: str = "float64"
    layout: str = "contiguous"
    operator: str = "gradient"
    backends: tuple = ("numpy", "native")
    rolls_eagerly: bool = False  # whether even short loops are rolled
    saves_memory: bool = False  # whether even small loops are checkpointed
    optimises: bool = True  # whether LLVM does, which takes longer than all else together
    goes_far: bool = True  # whether it is also replayed far from the recorded inputs

    def sample(self, number):
        rng = np.random.default_rng([self.seed, number])
        return rng.uniform(-1, 1, self.shape).astype(self.dtype)[()]


def new_namespace():
    return {"np": np, "rng": np.random.default_rng, "__name__": "program"}


class Program(NamedTuple):
    """`source` defines `f(x, d)`, where `d` is data like `x`. It reads the `constants`."""

    setting: Setting
    constants: str
    source: str

    def __str__(self):
        return f"# {self.setting._asdict()}\n{self.constants}\n{self.source}"

    @classmethod
    def parse(cls, text):
        heading, rest = text.split("\n", 1)
        constants, start, body = rest.partition("def f(")
        return cls(Setting(**ast.literal_eval(heading[2:])), constants[:-1], start + body)

    @contextlib.contextmanager
    def function(self):
        """`f`, with its source where the rewriter looks for it."""
        name, namespace = f"<program {hash(self.source):x}>", new_namespace()
        linecache.cache[name] = (len(self.source), None, self.source.splitlines(True), name)
        exec(self.constants, namespace)
        exec(compile(self.source, name, "exec"), namespace)
        try:
            yield namespace["f"]
        finally:
            linecache.cache.pop(name, None)
