"""A program being written. It is run as it grows, so that the shapes of its values are known."""

import math
import re
import textwrap
import warnings

import numpy as np

from .program import LARGEST_VALUE, Program, new_namespace

# What plain NumPy, or a writer that finds no fitting variable, rejects a statement with.
UNFIT = (ValueError, IndexError, TypeError, AttributeError, ZeroDivisionError, Warning)


def indented(lines):
    return textwrap.indent("\n".join(lines), "    ")


class Draft:
    def __init__(self, setting):
        self.setting = setting
        self.room = max(200, 3 * math.prod(setting.shape))
        self.lines, self._compiled, self._constants = [], [], {}
        self.namespace = new_namespace()
        self._inputs = {"d": setting.sample(1), "x": setting.sample(0)}
        # An array that is made from data alone cannot always take tracked values.
        self.active = {"x"}
        self._run_again()

    def _variables(self):
        return {name: v for name, v in self.namespace.items() if name[0] in "xdv"}

    def _run_again(self):
        for name in self._variables():
            del self.namespace[name]
        self.namespace |= {name: value.copy() for name, value in self._inputs.items()}
        for code in self._compiled:
            exec(code, self.namespace)
        self.values = self._variables()

    def new_name(self, skip=0):
        return f"v{len(self.values) + skip}"

    def constant(self, expression):
        """A name for an array. In its expression, `RANDOM` stands for a generator of its own."""
        number = len(self._constants)
        name, text = f"c{number}_", expression.replace("RANDOM", f"rng({number})")
        self.namespace[name], self._constants[name] = eval(text, self.namespace), text
        return name

    def add(self, text, active=()):
        """Keep a statement if plain NumPy runs it to moderate numbers."""
        code = compile(text, "<draft>", "exec")
        try:
            with warnings.catch_warnings(action="error"):
                exec(code, self.namespace)
                if not all(map(self._is_moderate, self._variables().values())):
                    raise ValueError("too large")
        except UNFIT:
            self._run_again()
            raise
        self.lines.append(text)
        self._compiled.append(code)
        self.values = self._variables()
        self.active.update(active)

    def _is_moderate(self, value):
        return np.size(value) <= self.room and np.abs(value).max(initial=0) < LARGEST_VALUE

    def finish(self, output):
        source = f"def f(x, d):\n{indented([*self.lines, f'return {output}'])}\n"
        used = dict.fromkeys(re.findall(r"\bc\d+_", source))
        constants = "\n".join(f"{name} = {self._constants[name]}" for name in used)
        return Program(self.setting, constants, source)
