"""The statements of a program, and what it returns."""

import re

import numpy as np

from .draft import indented
from .expressions import PAIRS, Expressions
from .loops import Loop


class Statements(Expressions):
    def write(self, loops):
        """Add one statement to the draft, or raise one of `UNFIT`."""
        kinds = [self.assignment] * 11 + [self.write_in_place] * 4 + [self.branch, self.repetition]
        self.pick(kinds + [self.loop] * 4 * loops)()

    def assignment(self):
        name, expression = self.draft.new_name(), self.expression()
        first = re.search(r"\b(x|d|v\d+)\b", expression)
        is_active = first and first[1] in self.draft.active and not re.search("[<>]", expression)
        self.draft.add(f"{name} = {expression}", [name] if is_active else [])

    def write_in_place(self):
        self.draft.add(self.store())

    def branch(self):
        test, taken, other = self.like((), exact=True), self.change(), self.change()
        self.draft.add(f"if {test} > -0.317:\n    {taken}\nelse:\n    {other}")

    def repetition(self):
        body = [self.change() for _ in range(self.between(1, 2))]
        self.draft.add(f"for i in range({self.pick([2, 3, 5, 9])}):\n{indented(body)}")

    def loop(self):
        loop = Loop(self)
        self.draft.add(loop.text(), loop.made)

    def store(self):
        name, shape = self.active_array()
        is_fancy = self.chance(0.35)
        index = self.fancy_index(shape) if is_fancy else self.basic_index(shape)
        with np.errstate(all="ignore"):
            value = self.like(np.shape(eval(f"{name}[{index}]", self.draft.namespace)))
        # NumPy leaves undefined what some overlapping assignments do.
        fresh = self.pick(["np.sin({})", "0.5 * {}", "np.copy({})"]).format(value)
        # And `add.at` reads past the end of a vector that it should broadcast.
        in_full = f"np.broadcast_to({fresh}, np.shape({name}[{index}]))"
        return self.pick(
            [
                *[f"{name}[{index}] = {fresh}"] * 2,
                f"{name}[{index}] {self.pick(['+=', '-=', '*='])} {value}",
                f"{name}[{index}] = {self.pick([0, 0.25])}",
                f"{name} {self.pick(['+=', '*='])} {self.like(shape)}",
                f"np.multiply({self.like(shape, exact=True)}, {self.like(shape)}, out={name})",
                *[f"np.add.at({name}, np.s_[{index}], {in_full})"] * (3 * is_fancy),
            ]
        )

    def change(self):
        """A statement that makes no new variable."""
        name, shape = self.variable()
        if self.chance(0.6) or name == "d":
            return self.store()
        return f"{name} = {self.pick(PAIRS).format(f'np.tanh({name})', self.like(shape))}"

    def output(self):
        """The last variable, and those that nothing else reads."""
        text, values = "\n".join(self.draft.lines), self.draft.values
        assigned = [name for name in values if name[0] == "v"]
        unread = [name for name in assigned if len(re.findall(rf"\b{name}\b", text)) == 1]
        recent = assigned[::-1][: self.pick([1, 2, 4])]
        active = [name for name in values if name in self.draft.active and np.size(values[name])]
        names = list(dict.fromkeys([*active[-1:], *recent, *unread[-3:], self.variable()[0]]))
        if not self.chance(0.85):
            return names[0]
        if self.chance(0.4):
            inner = self.pick(["{}", "np.sin({})", "{} ** 2"])
            counts = {name: 1 + np.size(values[name]) // 50 for name in names}
            return " + ".join(f"np.sum({inner.format(name)}) / {n}" for name, n in counts.items())
        return f"np.concatenate([{', '.join(f'np.ravel({name})' for name in names)}])"
