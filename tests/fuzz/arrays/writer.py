"""The program of a seed.

Rounding must not decide a derivative. So comparisons are with odd thresholds, and values tie only
if they are copies of one another or come straight from an input with few distinct values.
"""

import math
import random
import re

from .draft import MOST_ELEMENTS, Draft, Setting

OPERATORS = {"gradient": 14, "hvp": 3, "wide jacobian": 1.5, "tall jacobian": 1.5}
LENGTHS = {"medium": (2_000, 20_000), "large": (20_000, 100_000), "huge": (100_000, 200_010)}
_UNARY = [
    *(f"np.{name}({{0}})" for name in ["sin", "cos", "tanh", "exp", "abs", "arctan", "expm1"]),
    *["-{0}", "{0} ** 2", "{0} ** 3", "0.5 * {0} + 1", "np.exp(-{0} * {0})", "np.log1p({0} ** 2)"],
    *["np.log(2 + np.sin({0}))", "np.sqrt(1 + {0} ** 2)", "1 / (1 + np.exp(-{0}))"],
    *["np.maximum({0}, 0.137)", "np.clip({0}, -0.413, 0.637)", "(1 + {0} ** 2) ** 0.7"],
]
_BINARY = [
    *["{0} + {1}", "{0} - {1}", "{0} * {1}", "{0} * {1} + {0}", "({0} - {1}) ** 2"],
    *["{0} / (1 + {1} ** 2)", "np.maximum({0}, {1})", "np.minimum({0}, {1})"],
    *["np.logaddexp({0}, {1})", "np.sin({0}) * np.exp({1})"],
]
_WHERE = [
    "np.where({0} > 0.137, {1}, {2})",
    "np.where({1} - {2} < 0.137, {0}, 0.0)",
    "np.where(({0} > -0.213) & ({1} < 0.437), {0} * {2}, np.sin({1}))",
    "({1} > 0.137) * {0} + {2}",
]
# {a} is shifted by {top} to give {e}, the exponential. {over} names the axes, and keeps them.
_SHIFTS_THAT_CANCEL = [
    "{top} + np.log(np.sum({e}, {over}))",
    "np.log(np.mean({e}, {over})) + {top}",
    "np.squeeze({top}, {axes}) + np.log(np.sum({e}, {axes}))",
    "{e} / np.sum({e}, {over})",
    "{a} - {top} - np.log(np.sum({e}, {over}))",
    "np.sum({e} * {b}, {over}) / np.sum({e}, {over})",
]
_SHIFTS_THAT_STAY = [
    "np.log(np.sum({e}, {over}))",
    "0.5 * {top} + np.log(np.sum({e}, {over}))",
    "np.log(np.sum({e}, {over})) - {top}",
    "{top} + np.log(1 + np.sum({e}, {over}))",
    "{top} + 2 * np.log(np.sum({e}, {over}))",
    "{top} + np.log(np.sum({e} * {e}, {over}))",
    "{top} + np.log1p(np.sum({e}, {over}))",
    "np.min({a}, {over}) + np.log(np.sum({e}, {over}))",
    "np.max({b} + {a}, {over}) + np.log(np.sum({e}, {over}))",
    "{top} + np.log(0.01 + np.sum({e}, axis={other}, keepdims=True))",
    "{top} + np.log(np.sum({e}, {over})) + {e}",
    "{e} / (0.5 + np.sum({e}, {over}))",
    "{e} / np.sum({e} * {e}, {over})",
    "{e} / np.sum({e}, {over}) + {top}",
]
_DISTANCES = [
    "np.sum(({p}[:, None] - {c}) ** 2, axis=2)",
    "np.sum(np.abs({p}[:, None, :] - {c}[None]), axis=-1)",
    "np.sqrt(0.1 + (({p} - {c}[:, None]) ** 2).sum(axis=2)).T",
    "np.sum({c} ** 2, axis=1) - 2 * ({p} @ {c}.T)",
    "np.sum({p} ** 2, axis=1)[:, None] - 2 * {p} @ {c}.T + np.sum({c} ** 2, axis=1)",
]
_LOG_DETERMINANTS = [
    "np.linalg.slogdet({m})[1]",
    "np.linalg.slogdet({m}[..., ::-1, :])[1]",  # which needs pivoting
    "np.log(np.linalg.det({m}))",
    "np.log(np.diagonal(np.linalg.cholesky({m} @ np.swapaxes({m}, -1, -2)), 0, -2, -1)).sum(-1)",
]
_TOTALS = ["np.sum({})", "np.sum(np.sin({} + 0.3))", "np.sum({} ** 2)", "np.mean(np.cos({} - 1))"]


def _indexed(name, axis, index):
    return f"{name}[{':, ' * axis}{index}]"


class _Writer(Draft):
    def __init__(self, setting, rng):
        super().__init__(setting)
        self.rng, self.pick = rng, rng.choice

    def chance(self, probability):
        return self.rng.random() < probability

    def side(self):
        """A short axis: within a vector register, or a few of them with a remainder."""
        return self.pick([1, 2, 2, 3, 3, 3, 4, 4, 5, 7, 8, 9, 16, 17, 33])

    def first_shape(self, size):
        low, high = LENGTHS[size]
        while True:
            n, k, d = self.rng.randint(low, high), self.side(), self.side()
            n = self.pick([n, n | 1, n - n % 64])
            shape = self.pick([(n,), (n,), (n, k), (n, k), (n, 3), (k, n), (k, n, d), (n, k, d)])
            if math.prod(shape) <= 4 * high:
                return shape

    def value(self, ranks=range(1, 5)):
        """Late values are preferred, for long chains, and so are large ones."""
        fit = [name for name in self.values if len(self.shape(name)) in ranks]
        self.require(fit)
        weights = [2**i * math.prod(self.shape(name)) ** 0.3 for i, name in enumerate(fit)]
        return self.rng.choices(fit, weights)[0]

    def fresh(self, shape):
        return self.input(self.pick("xxd"), shape)

    def like(self, shape):
        fit = [name for name in self.values if self.shape(name) == shape]
        return self.pick(fit) if fit and self.chance(0.7) else self.fresh(shape)

    def partner(self, a):
        """A value that broadcasts to the shape of `a`."""
        shape = self.shape(a)

        def fits(other):
            pairs = zip(other[::-1], shape[::-1], strict=False)
            return len(other) <= len(shape) and all(m in (1, n) for m, n in pairs)

        others = [name for name in self.values if name != a and fits(self.shape(name))]
        if others and self.chance(0.6):
            return self.pick(others)
        kept = shape[self.pick([0, self.rng.randint(0, len(shape))]) :]
        return self.fresh(tuple(1 if self.chance(0.3) else n for n in kept))

    def axis(self, a):
        return self.rng.randrange(len(self.shape(a)))

    def axes(self, a):
        rank = len(self.shape(a))
        if self.chance(0.65):
            return self.rng.randrange(-rank, rank)
        some = self.rng.sample(range(rank), self.rng.randint(1, rank))
        return self.pick([None, tuple(some), tuple(sorted(some))])

    def over(self, a):
        return f"axis={self.axes(a)}" + ", keepdims=True" * self.chance(0.5)

    def unary(self):
        return self.pick(_UNARY).format(self.value(range(5)))

    def binary(self):
        a = self.value()
        return self.pick(_BINARY).format(*self.rng.sample([a, self.partner(a)], 2))

    def outer(self):
        a, k = self.value((1, 2)), self.side()
        self.require(k * math.prod(self.shape(a)) <= MOST_ELEMENTS)
        if self.chance(0.5):
            return self.pick(_BINARY).format(f"{a}[..., None]", self.fresh((k,)))
        return self.pick(_BINARY).format(a, self.fresh((k,) + (1,) * len(self.shape(a))))

    def where(self):
        a = self.value()
        return self.pick(_WHERE).format(a, self.partner(a), self.partner(a))

    def reduction(self):
        a = self.value()
        return f"np.{self.pick(['sum', 'sum', 'mean', 'max', 'min'])}({a}, {self.over(a)})"

    def normalisation(self):
        """A reduction that goes straight back into its operand, which one loop cannot do."""
        a, how = self.value(), self.pick(["mean", "max", "min"])
        reduced = self.let(f"np.{how}({a}, axis={self.axes(a)}, keepdims=True)")
        return self.pick(_BINARY).format(a, reduced)

    def shift(self):
        a = self.value()
        b, axes, other = self.partner(a), self.axes(a), self.axis(a)
        if self.chance(0.25):  # exp overflows or vanishes if the shift is dropped
            a = self.let(self.pick([f"{a} + 800", f"{a} - 800", f"100 * {a} + 700"]))
        over = f"axis={axes}, keepdims=True"
        top = self.let(f"np.max({a}, {over})")
        e = self.let(f"np.exp({a} - {top})")
        form = self.pick(self.pick([_SHIFTS_THAT_CANCEL, _SHIFTS_THAT_STAY]))
        return form.format(a=a, b=b, top=top, e=e, over=over, axes=axes, other=other)

    def nearest(self):
        p, k = self.value((2,)), self.side()
        if self.shape(p)[0] < self.shape(p)[1]:
            p = self.let(f"{p}.T")
        self.require((k + 1) * math.prod(self.shape(p)) <= MOST_ELEMENTS)
        c = self.fresh((k, self.shape(p)[1]))
        if self.chance(0.25):  # two centres tie
            c = self.let(f"np.concatenate([{c}, {c}[:1]])")
        distances = self.let(self.pick(_DISTANCES).format(p=p, c=c))
        return f"{distances}.min(axis={self.pick([1, 1, 1, 0])})"

    def tied_input(self):
        a, how = self.value(), self.pick(["max", "min"])
        t, over = self.input("t", self.shape(a)), self.over(a)
        tied = self.pick([t, f"{t} ** 2", f"np.exp({t})", f"np.{how}imum({t}, {t}[::-1])"])
        # Data is added, or rounding would settle the ties that are left in later statements.
        noise = f"np.mean({self.input('d', self.shape(a))}, {over})"
        return f"(np.{how}({tied}, {over}) + {noise}) * np.mean({a}, {over})"

    def tied_copies(self):
        a, how = self.value(), self.pick(["max", "min"])
        self.require(2 * math.prod(self.shape(a)) <= MOST_ELEMENTS)
        forms = [f"np.concatenate([{a}, {a}[::-1]])", f"np.maximum({a}, 0.137)"]
        return f"np.{how}({self.pick(forms)}, {self.over(a)})"

    def join(self):
        a = self.value((1, 2, 3))
        parts = [a, *(self.like(self.shape(a)) for _ in range(self.pick([1, 1, 2])))]
        self.require(len(parts) * math.prod(self.shape(a)) <= MOST_ELEMENTS)
        how, axis = self.pick(["stack", "concatenate"]), self.pick([self.axis(a), -1])
        if how == "concatenate" and axis >= 0 and self.chance(0.5):
            parts[-1] = _indexed(parts[-1], axis, self.pick([":1", "1:", "::2"]))
        return f"np.{how}([{', '.join(self.rng.sample(parts, len(parts)))}], axis={axis})"

    def roll(self):
        a = self.value()
        rolled = f"np.roll({a}, {self.pick([1, -1, 2, -7, 1001])}, axis={self.axis(a)})"
        return self.pick(["{0}", *_BINARY]).format(rolled, a)

    def view(self):
        a = self.value()
        index = self.pick(["1:", ":-1", "::2", "1::3", "::-1", "3:-2", "-2::-2"])
        sliced = _indexed(a, self.axis(a), index)
        moved = f"np.moveaxis({a}, {self.axis(a)}, {self.axis(a)})"
        return self.pick([sliced, sliced, sliced, moved, f"{a}.T", f"{a}.ravel()"])

    def stencil(self):
        a = self.value()
        axis = self.axis(a)
        self.require(self.shape(a)[axis] > 2)
        left, middle, right = (_indexed(a, axis, index) for index in (":-2", "1:-1", "2:"))
        forms = [f"{left} - 2 * {middle} + {right}", f"({right} - {left} ** 2) * np.sin({middle})"]
        return self.pick([*forms, f"np.diff({a}, axis={axis}) ** 2"])

    def columns(self):
        a = self.value((2, 3, 4))
        axis = min(range(len(self.shape(a))), key=self.shape(a).__getitem__)
        chosen = self.rng.choices(range(self.shape(a)[axis]), k=3)
        p, q, r = (_indexed(a, axis, i) for i in chosen)
        forms = [p, f"{p} * {q} - np.sin({r})", f"np.stack([{p} * {q}, {r}, {p} + {r}], axis=-1)"]
        narrow = _indexed(a, axis, f"{chosen[0]}:{chosen[0] + 1}")
        return self.pick([*forms, _indexed(a, axis, chosen), f"{a} * {narrow}"])

    def gather(self):
        """Indices repeat, so that the derivative adds into one element from several places."""
        a = self.value()
        axis = self.axis(a)
        length, count = (
            self.shape(a)[axis],
            self.pick([*self.shape(a), self.rng.randint(1, 50_000)]),
        )
        self.require(math.prod(self.shape(a)) // length * count <= MOST_ELEMENTS)
        if self.chance(0.5):
            return _indexed(a, axis, self.input("i", (count,), f"_{length}"))
        return _indexed(a, axis, f"np.arange({count}) * {self.pick([1, 7, 4099])} % {length}")

    def lookup(self):
        """A long gather from a short table, whose derivative piles up on a few elements."""
        a, k = self.value(), self.side()
        index = self.input("i", self.shape(a)[:1], f"_{k}")
        table = self.input("x", (k, *self.shape(a)[1:]))
        return self.pick(_BINARY).format(a, f"{table}[{index}]")

    def product(self):
        a, k = self.value((1, 2, 3)), self.side()
        shape = self.shape(a)
        if self.chance(0.5):
            return f"{a} @ {self.like(shape[-1:])}"
        inner = shape[-min(2, len(shape))]
        if self.chance(0.4):
            return f"{self.like((inner,))} @ {a}"
        self.require(math.prod(shape[:-1]) * k <= MOST_ELEMENTS)
        return f"{a} @ {self.fresh((shape[-1], k))}"

    def matrices(self, rows=None):
        """The name of a batch of small matrices, which are square unless `rows` is given."""
        a = self.value((2, 3))
        if self.shape(a)[-1] > 9:
            a = self.let(f"np.moveaxis({a}, -1, 0)")
        *batch, d = self.shape(a)
        self.require(d <= 9 and math.prod(batch) * d * (rows or d) <= MOST_ELEMENTS)
        if len(batch) == 2 and batch[1] == (rows or d):
            return a
        column = self.fresh((rows, 1)) if rows else f"np.sin({a}[..., None])"
        return self.let(f"{a}[..., None, :] * {column} + {self.fresh((rows or d, d))}", tames=True)

    def batched_product(self):
        m = self.matrices(self.rng.randint(1, 5))
        *batch, rows, d = self.shape(m)
        form, shape = self.pick(
            [
                ("{} @ {}", (*batch, d, self.rng.randint(1, 4))),
                ("{1} @ {0}", (self.rng.randint(1, 4), rows)),
                ("{} @ np.swapaxes({}, -1, -2)", self.shape(m)),
                ("np.einsum('...ij,...j->...i', {}, {})", (*batch, d)),
                ("np.einsum('...ij,...ij->...', {}, {})", self.shape(m)),
                ("np.einsum('...ij,jk->...ki', {}, {})", (d, 3)),
            ]
        )
        return form.format(m, self.like(shape))

    def einsum(self):
        a = self.value((2, 3))
        letters = "ijk"[: len(self.shape(a))]
        second = self.rng.sample(letters, self.rng.randint(1, len(letters)))
        kept = self.rng.sample(letters, self.rng.randrange(len(letters)))
        b = self.like(tuple(self.shape(a)[letters.index(letter)] for letter in second))
        return f"np.einsum('{letters},{''.join(second)}->{''.join(kept)}', {a}, {b})"

    def log_determinant(self):
        m = self.matrices()
        d = self.shape(m)[-1]
        self.require(math.prod(self.shape(m)) <= MOST_ELEMENTS // 4)
        dominant = self.let(f"np.tanh({m}) + {d + 1} * np.eye({d})")
        return self.pick(_LOG_DETERMINANTS).format(m=dominant)

    def output(self):
        """It uses each value that nothing else does, and now and then one that something does."""
        used = set(re.findall(r"\w+", " ".join(line.partition("=")[2] for line in self.lines)))
        names = [name for name in self.values if name not in used or self.chance(0.15)]
        if self.setting.operator == "tall jacobian":
            return f"np.concatenate([{', '.join(f'np.ravel({name})' for name in names)}])"
        if self.setting.operator == "wide jacobian":
            totals = [self.pick(_TOTALS).format(name) for name in [*names, self.values[-1]]]
            return f"np.stack([{', '.join(totals)}])"
        return " + ".join(self.pick(_TOTALS).format(name) for name in names)


_STATEMENTS = {
    **{_Writer.unary: 4, _Writer.binary: 5, _Writer.outer: 2, _Writer.where: 2},
    **{_Writer.reduction: 5, _Writer.normalisation: 2, _Writer.shift: 5, _Writer.nearest: 4},
    **{_Writer.tied_input: 1.5, _Writer.tied_copies: 1, _Writer.join: 2, _Writer.roll: 1},
    **{_Writer.view: 2, _Writer.stencil: 2, _Writer.columns: 3, _Writer.gather: 1.5},
    **{_Writer.lookup: 1, _Writer.product: 2, _Writer.batched_product: 3, _Writer.einsum: 2},
    _Writer.log_determinant: 3,
}


def program_of(seed, longest=6, size=None, **fixed):
    """`longest` bounds the statements, and `fixed` are fields of the setting."""
    rng = random.Random(seed)
    (operator,) = rng.choices(list(OPERATORS), list(OPERATORS.values()))
    usual_size = rng.choice(["medium", "medium", "large", "huge"])
    setting = Setting(seed, operator, rng.choice([2, 2, 3, 4, 7]), rng.random() < 0.5, {})
    writer = _Writer(setting._replace(**fixed), rng)
    writer.values.append(writer.input("x", writer.first_shape(size or usual_size)))
    count = rng.randint(min(2, longest), longest)
    while len(writer.values) <= count:
        (write,) = rng.choices(list(_STATEMENTS), list(_STATEMENTS.values()))
        writer.attempt(write.__get__(writer))
    return writer.finish(writer.output())
