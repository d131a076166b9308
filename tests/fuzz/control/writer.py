"""Writing a program by filling in templates."""

import contextlib
import itertools
import re
import textwrap

from . import syntax
from .hazards import HAZARDS
from .states import LOCAL, STATES
from .surroundings import LONGEST

_DEEPEST = 3  # expressions within expressions
_OPEN_ENDED = re.compile(r"\$[eca]")
_OWN_NAME = re.compile(r"\$([uvw])")


def _options(text):
    return text.split(" ; ") if text else []


def _indented(text):
    return textwrap.indent(text, "    ")


class Writer:
    def __init__(self, rng):
        self.rng, self._numbers = rng, itertools.count()
        self.pick, self.length = self.rng.choice, self.rng.randint(6, LONGEST)
        self.raises = set()  # what an arm of the program may raise
        self._states, self._reads, self._places, self._calls = [], [], [], []
        self._index, self._item, self._depth, self._loops, self._blocks = "1", "x[3]", 0, 0, 0
        self._starts, self._left_over = [], []

    def chance(self, probability):
        return self.rng.random() < probability

    def _named(self, *templates):
        """The templates, with the same new names in each."""
        number = next(self._numbers)
        return [_OWN_NAME.sub(rf"\g<1>{number}", one) for one in templates]

    def fill(self, template):
        lines = self._named(template)[0].split("|")
        return "\n".join(map(self._line, lines))

    def _line(self, line):
        if line.strip() == "$b":
            return textwrap.indent(self._block(), line[:-2])
        return re.sub(r"\$(\w)", lambda found: self._part(found[1]), line)

    def _part(self, letter):
        if letter in "eca":
            return self._expression(letter)
        if letter == "r":
            return f"({self.fill(self.pick(self._reads + self._places + ['$t']))})"
        if letter in "pz":
            return self.fill(self.pick(self._places if letter == "p" else syntax.STARTS))
        if letter == "o":
            return f"{self.rng.uniform(-0.5, 0.5):.5f}"
        late = self.rng.randint(3, self.length - 1)
        return str({"i": self._index, "t": self._item, "n": self.length, "k": late}[letter])

    def _expression(self, letter):
        options = {"e": syntax.NUMBERS + self._calls * 8, "c": syntax.TESTS, "a": syntax.VECTORS}
        template = self.pick(options[letter])
        while self._depth >= _DEEPEST - 1 and _OPEN_ENDED.search(template):
            template = self.pick(options[letter])
        self._depth += 1
        text = self.fill(template)
        self._depth -= 1
        return f"({text})"

    @contextlib.contextmanager
    def _inside(self, index, item):
        before = self._index, self._item
        self._index, self._item = index or self._index, self.fill(item)
        self._loops += 1
        yield
        self._loops -= 1
        self._index, self._item = before

    def _sequence(self, may_be_empty):
        is_inner = may_be_empty and self._loops and self.chance(0.6)
        chosen = self.pick(syntax.INNER_SEQUENCES if is_inner else syntax.SEQUENCES)
        return [self.fill(one) for one in self._named(*chosen)]

    def _fold(self):
        if self.chance(0.15):
            template, item = self._named(self.pick(syntax.MAPPINGS), "$w")
            with self._inside("", item):
                return self.fill(template)
        template = self.pick(syntax.FOLDS)
        target, sequence, index, item = self._sequence(may_be_empty="$g" not in template)
        clause = f"for {target} in {sequence}"
        with self._inside(index, item):
            filtered = clause + " if $c" * self.chance(0.4)
            return self.fill(template.replace("$g", clause).replace("$h", filtered))

    def _header(self):
        """The start of a loop, its index, its item, and its variables."""
        if self.chance(0.22):
            head, index = self._named(self.pick(syntax.WHILES), "$v")
            return self.fill(head), index, f"x[{index}]", [index]
        target, sequence, index, item = self._sequence(may_be_empty=True)
        head = f"for {target} in {sequence}:"
        if not index and not self._loops:
            count = self._named("$v")[0]
            head, index = f"{count} = -1\n{head}\n    {count} += 1", f"({count} % {self.length})"
        return head, index, item, re.findall(r"\w+", target)

    def _loop(self, states=()):
        head, index, item, variables = self._header()
        with self._inside(index, item):
            count = self.pick([0, 1, 1, 2] if states else [1, 1, 2])
            writers = [self._statement] * count + [lambda s=s: self._step(s) for s in states]
            self.rng.shuffle(writers)
            body = "\n".join(write() for write in writers)
        if states:
            self._left_over += variables
        ending = "\n" + self.fill("else:|    $p = $e") if self.chance(0.12) else ""
        return f"{head}\n{_indented(body)}{ending}"

    def _step(self, state):
        steps = _options(state.steps) or [f"{place} = $e" for place in _options(state.places)]
        step = self.fill(self.pick(steps))
        return f"if {self.fill('$c')}:\n{_indented(step)}" if self.chance(0.2) else step

    def _block(self):
        self._blocks += 1
        text = "\n".join(self._statement() for _ in range(self.pick([1, 1, 1, 2])))
        self._blocks -= 1
        return text

    def _statement(self):
        is_shallow = self._blocks + self._loops < 3
        kinds = {
            lambda: self.fill(self.pick(syntax.STATEMENTS)): 5,
            lambda: self._step(self.pick(self._states)): 2 * is_shallow,
            lambda: self.fill(self.pick(syntax.BRANCHES)): 3 * is_shallow / (1 + 3 * self._blocks),
            lambda: self.fill(self.pick(syntax.JUMPS)): 3 * is_shallow * bool(self._loops),
            self._loop: 1.2 * (self._loops < 2),
            lambda: f"{self.fill('$p')} = {self._fold()}": 0.5 * (self._loops < 2),
        }
        return self.rng.choices(list(kinds), list(kinds.values()))[0]()

    def _add(self, state):
        state = state._make([*self._named(*state[:-1]), state.raises])
        self._states.append(state)
        self._starts += [self.fill(state.start)] if state.start else []
        self._reads += _options(state.reads)
        self._places += _options(state.places)
        self.raises.update(state.raises)

    def _declare(self):
        self._add(LOCAL)
        for _ in range(self.pick([0, 1, 1, 1, 2])):
            self._add(self.pick(STATES))
        if self.chance(0.3):
            self._add(self.pick(HAZARDS))
        if self.chance(0.15):
            definition, call = self._named(*self.pick(syntax.HELPERS))
            self._starts.append(self.fill(definition))
            self._calls.append(call)

    def _middle(self):
        if len(self._states) == 1 and self.chance(0.6):
            return f"{self.fill('$p')} = {self._fold()}"
        loop = self._loop(self._states)
        if self.raises and self.chance(0.4):
            names = "".join(sorted(f"{one.__name__}, " for one in self.raises))
            return f"try:\n{_indented(loop)}\nexcept ({names}):\n    print('caught')"
        return loop + "\n" + self._loop(self._states[-1:]) if self.chance(0.08) else loop

    def _ending(self, reports):
        """Some of the variables are used. The others are dead, which staging makes use of."""
        lines = [self.fill(self.pick(_options(s.after))) for s in self._states if s.after]
        lines = [line for line in lines if line != "pass" and self.chance(0.5)]
        used = [self._states[0], *[s for s in self._states[1:] if self.chance(0.9)]]
        terms = [self.fill(state.result) for state in used]
        names = sorted(set(re.findall(r"\b[vw]\d+", " ".join(terms))))
        if self._left_over and self.chance(0.3):
            names.append(self.pick(self._left_over))
            terms.append(f"np.sum({names[-1]}) / 9")
        if reports:
            lines.append(
                f"reported.append([{', '.join(f'{name}, type({name})' for name in names)}])"
            )
        return "\n".join([*lines, f"return 0.1 * x[0] + {' + '.join(terms)}"])

    def source(self):
        """It defines `f(x, d)`. Sometimes that calls the rest within a loop of its own."""
        self._declare()
        is_nested = self.chance(0.07)
        parts = [*self._starts, self._middle(), self._ending(not is_nested and self.chance(0.7))]
        body = _indented("\n".join(parts))
        if not is_nested:
            return f"def f(x, d):\n{body}\n"
        outer = "s = 0\nfor y in x[:5]:\n    s += g(x * np.cos(y), d)\nreturn s"
        return f"def f(x, d):\n{_indented(outer)}\ndef g(x, d):\n{body}\n"
