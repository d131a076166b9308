"""A program under way. Each statement is run as it is written, which gives its shape and range."""

import ast
import math
from typing import NamedTuple

import numpy as np

from ..program import Program, new_namespace

MOST_ELEMENTS = 1_300_000
_LARGEST_VALUE = 8  # so that any value can go into exp


class UnfitError(Exception):
    """The statement does not suit the values at hand, and another is drawn."""


class Setting(NamedTuple):
    """The first letter of an input's name gives its kind.

    An x is differentiated. So is a t, whose few distinct values make exact ties. A d is data, and
    an i holds indices below the number that ends its name.
    """

    seed: int
    operator: str
    cores: int
    splits_eagerly: bool  # whether even short loops are split across threads
    inputs: dict  # the shape for each name

    @property
    def variables(self):
        return [name for name in self.inputs if name[0] in "xt"]

    @property
    def data(self):
        return [name for name in self.inputs if name[0] in "di"]

    def sample(self, name, number):
        rng, shape = np.random.default_rng([self.seed, number, *name.encode()]), self.inputs[name]
        if name[0] == "i":
            return rng.integers(int(name.partition("_")[2]), size=shape)
        return rng.integers(-2, 3, shape) / 2 if name[0] == "t" else rng.uniform(-1, 1, shape)

    def point(self, number):
        """A tuple of the variables, and one of the data."""
        groups = self.variables, self.data
        return [tuple(self.sample(name, number) for name in names) for names in groups]


class ArrayProgram(Program):
    """`source` defines `f`, which takes the variables and then the data."""

    @classmethod
    def parse(cls, text):
        heading, source = text.split("\n", 1)
        return cls(Setting(**ast.literal_eval(heading[2:])), "", source.lstrip("\n"))


class Draft:
    def __init__(self, setting):
        self.setting, self.lines = setting, []
        # A long sum may be small at the recorded point and large at the replayed one, so both run.
        self.namespaces = [new_namespace(), new_namespace()]
        self.values = []  # the names that statements may use, all of which depend on a variable

    def shape(self, name):
        return np.shape(self.namespaces[0][name])

    def input(self, kind, shape, suffix=""):
        self.require(math.prod(shape) <= MOST_ELEMENTS)
        name = f"{kind}{len(self.setting.inputs)}{suffix}"
        self.setting.inputs[name] = tuple(shape)
        for number, namespace in enumerate(self.namespaces):
            namespace[name] = self.setting.sample(name, number)
        return name

    def require(self, condition):
        if not condition:
            raise UnfitError

    def let(self, expression, tames=False):
        """Name a value. One that is to be tamed is scaled down if it is large."""
        values = [eval(expression, namespace) for namespace in self.namespaces]
        self.require(0 < np.size(values[0]) <= MOST_ELEMENTS)
        if tames and (largest := int(max(np.abs(x).max() for x in values))) >= _LARGEST_VALUE:
            expression, values = f"({expression}) / {largest}", [x / largest for x in values]
        name = f"v{len(self.lines)}"
        for namespace, value in zip(self.namespaces, values, strict=True):
            namespace[name] = value
        self.lines.append(f"{name} = {expression}")
        return name

    def attempt(self, write):
        """Add the expression that `write` returns as a value, or leave no trace if it is unfit."""
        count, inputs = len(self.lines), list(self.setting.inputs)
        try:
            self.values.append(self.let(write(), tames=True))
        except UnfitError:
            del self.lines[count:]
            for name in self.setting.inputs.keys() - inputs:
                del self.setting.inputs[name]

    def finish(self, output):
        names = ", ".join(self.setting.variables + self.setting.data)
        body = "".join(f"    {line}\n" for line in [*self.lines, f"return {output}"])
        return ArrayProgram(self.setting, "", f"def f({names}):\n{body}")
