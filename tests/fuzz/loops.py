"""Loops that walk along an axis of an array, carrying two states and collecting results."""

import numpy as np

from .draft import indented

# Each contracts, or grows slowly: a chaotic loop would leave no digits to compare.
_UPDATES = [
    *[
        "{a} = 0.9 * {a} + 0.1 * {t}",
        "{a} = np.tanh({a} * {t} + 0.3)",
        "{a} = {a} + 0.1 * {t} ** 2",
    ],
    *["{a} += 0.1 * {t}", "{a} *= 1 + 0.02 * np.sin({t})", "{a} = np.sin({t}) - 0.5 * {b}"],
    *["{a}, {b} = {b}, 0.5 * ({a} + {b})", "{a}, {b} = {b}, {a}", "{b} = {a}", "{a} = {t} * 1"],
    *["{a}, {b} = {b}, 0.4 * {a} + np.sin({t})", "{a}, {b} = {a} + 0.1 * {b}, {b} - 0.1 * {a}"],
    *["{a} = np.maximum(0.9 * {a}, {t} + 0.0731)", "{a} = np.where({t} > 0.171, {a}, 0.7 * {b})"],
    *["{a} = 0.5 * {a} + np.mean({t})", "{a} = {a} / np.sqrt(1 + np.sum({b} ** 2))"],
]
_ARRAY_UPDATES = [
    *["{a} = 0.8 * {a}[::-1] + 0.1 * {t}", "{a} = np.roll({a}, 1) * np.cos({t})"],
    *["{a}[0] = np.mean({t})", "{a}[1:] = 0.5 * ({a}[1:] + {a}[:-1])"],
    *["{a}[{i} % len({a})] *= 0.5", "{a} = {a} - 0.1 * {b}[{i} % len({b})]"],
]
_LONGEST = 40
_MARGIN = 2  # how far past the counter a body may read


class Loop:
    def __init__(self, writer):
        self.writer, self.pick, self.chance = writer, writer.pick, writer.chance
        self.source, shape = writer.active_array()
        self.axis = shape.index(max(shape)) if self.chance(0.7) else writer.below(len(shape))
        self.length, self.whole = shape[self.axis], shape
        if 0 in shape and not self.chance(0.2):
            raise ValueError("mostly, loops should compute something")
        wanted = self.pick([3, 4, 5, 6, 6, 7, 8, 8, 9, 10, 11, 12, 14, 16, 25, _LONGEST])
        fits = self.length - _MARGIN >= 3
        self.count = min(wanted, self.length - _MARGIN) if fits else wanted
        self.wraps = not fits
        self.width = 3 if fits and self.chance(0.2) else 0
        self.row = shape[: self.axis] + (self.width,) * bool(self.width) + shape[self.axis + 1 :]
        self.made, self.before, self.after = [], [], []
        self.states = [self._state(), self._state()]

    def _new(self, expression, lines):
        name = self.writer.draft.new_name(len(self.made))
        self.made.append(name)
        lines.append(f"{name} = {expression}")
        return name

    def _state(self):
        read = self._element(self.source, self.pick(["0", str(self.length - 1 - _MARGIN)]))
        starts = [f"{read} * 0.5", f"np.cos({read})", f"np.zeros_like({read})[()]"]
        return self._new(self.pick(starts + ["0.3"] * (not self.row)), self.before)

    def _element(self, name, position):
        index = f"{position}:{position} + {self.width}" if self.width else position
        return f"{name}[{':, ' * self.axis}{index}]"

    def _position(self, counter):
        if self.chance(0.15):
            table = self.writer.integers(0, self.length - self.width + bool(self.width), _LONGEST)
            return f"{table}[{counter}]"
        if self.wraps:
            return f"{counter} % {self.length}"
        last = self.length - 1 - _MARGIN
        options = [counter, counter, f"{last} - {counter}", f"{counter} // 2"]
        options.append(f"2 * {counter} % {last + 1}")
        shifted = [f"{counter} + 1", f"{counter} + 1", f"{counter} + 2", f"{counter} - 1"]
        return self.pick(options if self.width else options + shifted)

    def _read(self, counter):
        values = self.writer.draft.values
        alike = [name for name, value in values.items() if np.shape(value) == self.whole]
        name = self.pick(alike) if self.chance(0.3) else self.source
        return self._element(name, self._position(counter))

    def _term(self, counters):
        """Something of the states' shape that varies with the counters."""
        counter = self.pick(counters)
        factors = [
            lambda: "",
            lambda: "",
            lambda: f" * {self._read(self.pick(counters))}",
            lambda: f" * ({counter} * 0.05)",
            lambda: f" - {self.writer.numbers((_LONGEST,))}[{counter}]",
            lambda: f" * {self.writer.numbers((_LONGEST, *self.row))}[{counter}]",
            lambda: f" * {self.writer.like(self.row)}",
            lambda: f" / ({counter} + 1)",
            lambda: f" * (-1) ** {counter}",
            lambda: f" - {self.pick(self.states)} / 4",
        ]
        return f"({self._read(counter)}{self.pick(factors)()})"

    def _update(self, counters):
        a, b = self.writer.some(self.states, 2)
        template = self.pick(_ARRAY_UPDATES if self.row and self.chance(0.25) else _UPDATES)
        term = self._term(counters) if "{t}" in template else ""
        return template.format(a=a, b=b, t=term, i=counters[0])

    def _result(self, counters):
        state = self.pick(self.states)
        return f"{state} * {self._term(counters)}" if self.chance(0.4) else state

    def _fill(self, counters):
        """A store into a new array, which the body may also read back."""
        i, rows, value = counters[0], self.count + 1, self._result(counters)
        is_last = bool(self.row) and self.chance(0.4)
        shape, at = ((*self.row, rows), "..., ") if is_last else ((rows, *self.row), "")
        y = self._new(f"np.{self.pick(['zeros', 'ones'])}({shape}, x.dtype)", self.before)
        stores = [f"{y}[{at}{i}] = {value}", f"{y}[{at}{i} + 1] = 0.5 * {y}[{at}{i}] + {value}"]
        stores += [f"{y}[{at}{i} // 2] += {value}", f"{y}[{at}-1 - {i}] = {value}"]
        return self.pick(stores)

    def _overwrite(self, counters):
        target = self._element(self.source, self._position(counters[0]))
        value = f"np.sin({self._term(counters)} + {self.pick(self.states)} / 4)"
        return self.pick([f"{target} = 0.5 * {value}", f"{target} += 0.1 * {value}"])

    def _append(self, counters):
        items = f"items{len(self.before)}"
        self.before.append(f"{items} = [{self.states[0]} * 1]")
        uses = [f"np.stack({items})", f"np.array({items}[1:])", f"sum({items}) / len({items})"]
        uses += [f"{items}[len({items}) // 2] * {items}[-1]", f"np.stack({items}[::2], -1)"]
        total = self._new(self.pick(uses), self.after)
        if self.chance(0.35):
            order = self.pick([items, f"reversed({items})", f"{items}[1::2]"])
            self.after[-1] = f"{total} = {items}[0] * 1"
            self.after.append(f"for item in {order}:\n    {total} = 0.7 * {total} + np.sin(item)")
        delayed = f" - 0.5 * {items}[{self.pick(['-1', f'len({items}) // 2'])}]"
        return f"{items}.append({self._result(counters)}{delayed * self.chance(0.3)})"

    def _branch(self, counters):
        i, state = counters[0], self.pick(self.states)
        tests = [f"{i} % 2", f"{i} % 3 == 0", f"{i} > {self.count // 2}", f"{i} == 1"]
        tests += [f"np.sum({self._read(i)}) > -0.317", f"np.sum({state}) < 7.13"]
        lines = [f"if {self.pick(tests)}:", indented([self._update(counters)])]
        if self.chance(0.5):
            lines += ["else:", indented([self._update(counters)])]
        return "\n".join(lines)

    def _while(self, counters):
        state = self.pick(self.states)
        return f"while np.sum({state} ** 2) > 0.713:\n    {state} = {state} * 0.6"

    def _leave(self, counters):
        test = f"{counters[0]} > 2 and np.sum({self.pick(self.states)}) > 0.913"
        return f"if {test}:\n    {self.pick(['break', 'continue'])}"

    def _inner(self, counters):
        longest = max(2, min(self.count, 32 // self.count))
        count = self.pick([longest, longest, f"min(i, {longest})"])
        return f"for j in range({count}):\n{self._body(['j', *counters], self.pick([1, 1, 2]))}"

    def _body(self, counters, length):
        kinds = [self._update] * 5 + [self._fill, self._append] * 3 + [self._overwrite] * 2
        if len(counters) == 1:
            kinds += [self._branch, self._inner] * 2 + [self._while, self._leave]
        lines = [self._update(counters), *(self.pick(kinds)(counters) for _ in range(length - 1))]
        return indented(self.writer.some(lines, length))

    def text(self):
        n = self.count
        ranges = [f"range({n})"] * 4 + [f"range({n - 1}, -1, -1)"]
        steps = self.pick(ranges + [f"range(1, {n})"] * (n > 3) + [f"range(0, {n}, 2)"] * (n > 6))
        body = self._body(["i"], self.pick([1, 2, 2, 2, 3]))
        self._new(" + ".join(self.states), self.after)
        return "\n".join([*self.before, f"for i in {steps}:", body, *self.after])
