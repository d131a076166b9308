"""Seeded random NumPy programs, and a check that every way to differentiate one agrees.

`python tests/programs.py FIRST LAST` checks a range of seeds, and prints each failure shrunk.
"""

import contextlib
import dataclasses
import linecache
import math
import random
import re
import sys
import warnings

import numpy as np

import dispatchad as ad

# Native code unrolls up to 16 elements, recomputes from 1,024 and fuses stencils from 20,000.
SHAPES = {
    "tiny": [(), (1,), (2,), (5,), (16,), (2, 2), (3, 4), (1, 3), (4, 1), (2, 3, 2), (0,), (3, 0)],
    "small": [
        (17,),
        (40,),
        (64,),
        (5, 5),
        (9, 9),
        (17, 3),
        (3, 20),
        (24, 2),
        (4, 3, 5),
        (6, 2, 2, 3),
    ],
    "medium": [(1030,), (2500,), (18, 18), (40, 40), (33, 50), (400, 3), (2, 600), (12, 10, 11)],
    "large": [(20_001,), (32_000,), (36_000,), (180, 180), (11_000, 3), (32, 32, 32)],
    "huge": [(200_003,), (450, 450), (70_000, 3)],  # split across cores
}
_MAPS = [
    *["np.sin({})", "np.cos({})", "np.tanh({})", "np.exp(-{} ** 2)", "np.log1p({} ** 2)", "-{}"],
    *["np.sqrt(1 + {} ** 2)", "np.abs({} - 0.137)", "{} ** 2", "{} ** 3", "(2 + {} ** 2) ** -2"],
    *["0.7 * {}", "1 - {}", "{} / 3", "np.arctan({})", "np.clip({}, -0.413, 0.619)", "{} * 1"],
    *["np.maximum({}, 0.113)", "np.log(1.5 + np.sin({}))", "np.copy({})", "{} * 0", "{} ** 0"],
]
_PAIRS = [
    *["{0} + {1}", "{0} - {1}", "{0} * {1}", "{0} + {1}", "{0} * {1}", "{0} / (1.5 + {1} ** 2)"],
    *[
        "np.minimum({0}, {1} + 0.0731)",
        "np.where({0} > 0.171, {0}, {1})",
        "np.hypot({0}, 1 + {1} ** 2)",
    ],
    *["np.where({1} < 0.093, 0.5, {0})", "{0} * ({1} > 0.219)", "np.logaddexp({0}, {1})"],
]
_LARGEST_VALUE = 300


@dataclasses.dataclass
class Program:
    """`f(x, d)`, where `d` is data like `x`. With `is_local`, its derivatives are sparse."""

    seed: int
    shape: tuple
    dtype: type
    is_local: bool
    lines: list = dataclasses.field(default_factory=list)
    constants: dict = dataclasses.field(default_factory=dict)
    output: str = "locals()"

    @property
    def source(self):
        body = "\n".join([*self.lines, f"return {self.output}"]).replace("\n", "\n    ")
        return f"def f(x, d):\n    {body}\n"

    def __str__(self):
        used = {k: (v.shape, v.dtype.name) for k, v in self.constants.items() if k in self.source}
        return f"# seed {self.seed}, x: {self.dtype.__name__}{self.shape}, {used}\n{self.source}"

    def function(self):
        source = self.source
        name = f"<program {self.seed} {hash(source):x}>"
        linecache.cache[name] = (len(source), None, source.splitlines(True), name)
        namespace = {"np": np, "__name__": "program", **self.constants}
        exec(compile(source, name, "exec"), namespace)
        return namespace["f"]

    def sample(self, number):
        rng = np.random.default_rng([self.seed, number])
        return rng.uniform(-1, 1, self.shape).astype(self.dtype)[()]


class _Author:
    """Adds a statement at a time, and keeps it if plain NumPy runs it to moderate numbers."""

    def __init__(self, seed, size):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.pick = self.random.choice
        size = size or self.pick(["tiny"] * 3 + ["small"] * 4 + ["medium"] * 3 + ["large"] * 2)
        dtype = np.float32 if self.chance(0.12) else np.float64
        self.program = Program(seed, self.pick(SHAPES[size]), dtype, self.chance(0.4))
        self.favourites = [self.random.randrange(1000) for _ in range(2)]
        self.room = max(300, 3 * math.prod(self.program.shape))
        self.values, self.active = self.run(self.program), {"x"}

    def chance(self, probability):
        return self.random.random() < probability

    def run(self, program):
        found = program.function()(program.sample(0), program.sample(1))
        return {name: v for name, v in found.items() if name[0] in "xdv"}

    def write(self):
        program, wanted = self.program, self.random.randint(3, 18)
        for _ in range(20 * wanted):
            with contextlib.suppress(ValueError, IndexError, TypeError, ZeroDivisionError, Warning):
                longer = dataclasses.replace(program, lines=[*program.lines, self.statement()])
                values = self.run(longer)
                if all(
                    np.size(v) <= self.room and np.all(np.abs(v) < _LARGEST_VALUE)
                    for v in values.values()
                ):
                    program, self.values = longer, values
                    self.note_activity(program.lines[-1])
            if len(program.lines) == wanted:
                break
        return dataclasses.replace(program, output=self.output(program.source))

    def note_activity(self, line):
        made = re.fullmatch(r"(v\d+) = (.*)", line)
        source = made and re.search(r"\b(x|d|v\d+)\b", made[2])
        if source and source[1] in self.active and not re.search("[<>]", made[2]):
            self.active.add(made[1])

    def output(self, text):
        unused = [name for name in self.values if text.count(name) == 1][-4:]
        names = list(dict.fromkeys([list(self.values)[-1], *unused, self.name()]))
        if self.chance(0.2):
            return names[0]
        if not self.program.is_local and self.chance(0.4):
            inner = self.pick(["{}", "np.sin({})", "{} ** 2"])
            counts = {name: 1 + np.size(self.values[name]) // 50 for name in names}
            sums = [f"np.sum({inner.format(name)}) / {n}" for name, n in counts.items()]
            return f"np.array([{', '.join(sums)}])"
        return f"np.concatenate([{', '.join(f'np.ravel({name})' for name in names)}])"

    def name(self):
        names = list(self.values)
        return self.pick(names[-2:] if self.chance(0.5) and len(names) > 2 else [*names, "x"])

    def variable(self):
        name = self.name()
        return name, np.shape(self.values[name])

    def target(self):
        """An array to write into. One made from data alone cannot take tracked values."""
        name, shape = self.variable()
        if not shape or name not in self.active:
            raise ValueError
        return name, shape

    def constant(self, array):
        name = f"c{len(self.program.constants)}_"
        self.program.constants[name] = np.asarray(array)
        return name

    def numbers(self, shape, scale=1.0):
        if math.prod(shape) > 40 * self.room:
            raise ValueError
        array = np.array(scale * self.rng.uniform(-1, 1, shape), self.program.dtype)
        if self.chance(0.2):
            array *= self.rng.random(shape) < 0.3
        if self.chance(0.15) and shape:
            array = np.broadcast_to(array[..., :1] if self.chance(0.5) else array[:1], shape)
        return self.constant(array.T.copy().T if self.chance(0.2) else array)

    def cut(self, length, count):
        """A slice of `count` elements."""
        step = self.pick([s for s in (1, 1, 1, 2, 3) if s * (count - 1) < length])
        span = max(0, step * (count - 1) + 1)
        start = self.pick([0, length - span, self.random.randint(0, length - span)])
        if self.chance(0.15) and count:
            return f"{start + span - 1}:{start - 1 if start else ''}:{-step}"
        return f"{start}:{start + span}:{step}"

    def like(self, shape, exact=False):
        """An expression that broadcasts to `shape`."""
        if not exact and self.chance(0.25):
            shape = tuple(1 if self.chance(0.5) else n for n in shape)[self.pick([0, 0, 1]) :]
        for _ in range(4):
            name, own = self.variable()
            if own == shape and self.chance(0.7):
                return name
            if own[::-1] == shape and len(own) > 1:
                return f"{name}.T"
            if len(own) == len(shape) > 0 and all(np.greater_equal(own, shape)):
                return f"{name}[{', '.join(map(self.cut, own, shape))}]"
            if math.prod(own) >= math.prod(shape) and self.chance(0.5):
                part = self.cut(math.prod(own), math.prod(shape))
                return f"np.ravel({name})[{part}].reshape({shape})"
        return self.numbers(shape)

    def basic_index(self, shape):
        parts = []
        for n in shape:
            near = max(0, n - self.pick([1, 1, 2, 3]))
            count = self.pick([n, near, near, n // 2, self.random.randint(0, n)])
            is_single = n and self.chance(0.15)
            parts.append(str(self.random.randrange(-n, n)) if is_single else self.cut(n, count))
        return ", ".join(parts) or "..."

    def fancy_index(self, shape):
        axis = self.random.randrange(len(shape))
        n, before = shape[axis], ":, " * axis
        count = self.pick([(1,), (3,), (n,), (n // 2,), (n + 3,), (2, 3), (n // 3, 2)])
        kind = self.random.random()
        if kind < 0.15:
            return before + self.constant(self.rng.random(shape[axis:][: self.pick([1, 2])]) < 0.5)
        if kind < 0.4 and not self.program.is_local:
            source = self.like(self.pick([count, (n,)]), exact=True)
            computed = f"(np.abs({source}) * 2.37).astype(int) % {n}", f"np.argmax({source})"
            return before + self.pick([*computed, f"{self.like((n,), exact=True)} > 0.157"])
        lengths = shape[axis:][: self.pick([1, 1, 2])]
        return before + ", ".join(self.constant(self.rng.integers(-k, k, count)) for k in lengths)

    def elementwise(self):
        name, shape = self.variable()
        if self.chance(0.35):
            return self.pick(_MAPS).format(name)
        return self.pick(_PAIRS).format(*self.random.sample([name, self.like(shape)], 2))

    def stencil(self):
        name, shape = self.variable()
        axis, width = self.random.randrange(len(shape)), self.random.randint(1, 4)
        starts = [self.random.randint(0, width) for _ in range(3)]
        a, b, c = (f"{name}[{':, ' * axis}{i}:{i - width or ''}]" for i in starts)
        return self.pick([f"{a} - 2 * {b} + {c}", f"({a} - {b} ** 2) * {c}", f"{a} * np.sin({b})"])

    def view(self):
        name, shape = self.variable()
        order = tuple(self.random.sample(range(len(shape)), len(shape)))
        return self.pick(
            [
                *[f"{name}[{self.basic_index(shape)}]"] * 4,
                *[f"{name}.transpose({order})", f"{name}.T", f"{name}[..., None]", f"{name}[None]"],
                *[
                    f"{name}.reshape(-1, {self.pick([1, 2, 3, 4])})",
                    f"{name}.reshape({shape[::-1]})",
                ],
                *[f"np.flip({name})", f"np.broadcast_to({name}, {(2, *shape)}) * 1"],
            ]
        )

    def rearrangement(self):
        name, shape = self.variable()
        axis, other = self.random.randrange(-len(shape), len(shape)), self.like(shape, exact=True)
        return self.pick(
            [
                *[
                    f"np.concatenate([{name}, {other}], {axis})",
                    f"np.stack([{other}, {name}], {axis})",
                ],
                *[
                    f"np.roll({name}, {self.pick([1, -1, 5])}, {axis})",
                    f"np.diff({name}, axis={axis})",
                ],
                *[f"np.repeat({name}, 2, {axis})", f"np.tile({name}, 2)", f"np.pad({name}, 1)"],
                *[f"np.zeros({shape}, x.dtype)", f"np.ones_like({name})", f"{name}.copy()"],
                *[f"np.diagonal({name}).copy()", f"{name}.flatten('F')"],
                *[f"{name}.astype(np.float32)"] * self.chance(0.3),
            ]
        )

    def gather(self):
        name, shape = self.variable()
        return f"{name}[{self.fancy_index(shape)}]"

    def reduction(self):
        name, shape = self.variable()
        axes = tuple(self.random.sample(range(len(shape)), self.random.randint(0, len(shape))))
        how = f"axis={axes or None}, keepdims={self.chance(0.4)}"
        axis = self.pick(axes or [-1])
        return self.pick(
            [
                *[
                    f"np.{fold}({name}, {how})"
                    for fold in ("sum", "sum", "mean", "max", "min", "var")
                ],
                *[
                    f"np.prod(1 + {name} / {1 + math.prod(shape)}, {how})",
                    f"np.sort({name}, {axis})",
                ],
                *[
                    f"np.cumsum({name}, {axis}) / 9",
                    f"{name} - np.mean({name}, {axis}, keepdims=True)",
                ],
            ]
        )

    def product(self):
        name, shape = self.variable()
        n, k = shape[-1], self.pick([1, 2, 3, 17, 20, min(shape[-1], 40)])
        right, left = self.pick([(n,), (n, k)]), self.pick([(), (k,), (2, k)]) + shape[-2:][:1]
        options = [
            f"{name} @ {self.like(right, exact=True)} / {1 + n // 4}",
            f"{self.like(left, exact=True)} @ {name} / {1 + left[-1] // 4}",
            f"{name} @ {self.numbers(right, (1 + n) ** -0.5)}",
        ]
        if math.prod(shape) * max(shape) <= 100 * self.room:
            options += [f"{name}[..., None] * {self.like((k,))}", f"{name} @ {name}.mT / {n}"]
        if n <= 50:
            matrix = (
                f"np.sin({self.like((n, n), exact=True)}) + {n + 1} * np.eye({n}, dtype=x.dtype)"
            )
            options.append(f"np.linalg.solve({matrix}, {name}.T)")
        return self.pick(options)

    def store(self):
        name, shape = self.target()
        is_fancy = self.chance(0.35)
        index = self.fancy_index(shape) if is_fancy else self.basic_index(shape)
        namespace = {"np": np, **self.program.constants, **self.values}
        value = self.like(np.shape(eval(f"{name}[{index}]", namespace)))
        # NumPy leaves undefined what some overlapping assignments do.
        fresh = self.pick(["np.sin({})", "0.5 * {}", "np.copy({})"]).format(value)
        return self.pick(
            [
                *[f"{name}[{index}] = {fresh}"] * 2,
                f"{name}[{index}] {self.pick(['+=', '-=', '*='])} {value}",
                f"{name}[{index}] = {self.pick([0, 0.25])}",
                f"{name} {self.pick(['+=', '*='])} {self.like(shape)}",
                f"np.multiply({self.like(shape, exact=True)}, {self.like(shape)}, out={name})",
                *[f"np.add.at({name}, np.s_[{index}], {fresh})"] * (3 * is_fancy),
            ]
        )

    def library(self):
        """A call that native code hands back to NumPy, or that leaves the floats for a while."""
        name, shape = self.variable()
        other = self.like(shape, exact=True)
        bins = self.constant(self.rng.integers(0, 20, math.prod(shape)))
        knots = self.constant([-0.71, 0.13, 0.83])
        return self.pick(
            [
                f"np.take_along_axis({name}, np.argsort({self.numbers(shape)} + d.flat[0]), -1)",
                f"np.einsum('...i,...i->...', {name}, {other}) / {1 + shape[-1] // 4}",
                f"np.convolve(np.ravel({name}), {self.like((3,), exact=True)}, 'same')",
                f"np.fft.irfft(np.fft.rfft({name}) * 0.5j, {shape[-1]})",
                f"(({name} + 1j * {other}) ** 2).imag",
                f"np.bincount({bins}, np.ravel({name})) / 9",
                f"{name} * np.sum({other} > 0.219, -1, keepdims=True) / {shape[-1]}",
                f"np.where(np.any({other} > 0.771, 0), {name}, -{other})",
                f"np.interp({name}, {knots}, {self.like((3,), exact=True)})",
            ]
        )

    def expression(self):
        kinds = [self.elementwise] * 4 + [self.view] * 2
        kinds += [self.stencil, self.rearrangement, self.gather]
        if not self.program.is_local:
            kinds += [self.reduction, self.product] * 2 + [self.library]
        # A program leans to a few kinds, as the optimiser's patterns need several in a row.
        favourites = [kinds[number % len(kinds)] for number in self.favourites]
        return self.pick(favourites if self.chance(0.6) else kinds)()

    def change(self):
        """A statement that makes no new variable."""
        name, shape = self.variable()
        if self.chance(0.6) or name == "d":
            return self.store()
        return f"{name} = {self.pick(_PAIRS).format(f'np.tanh({name})', self.like(shape))}"

    def statement(self):
        kind = self.random.random()
        if kind < 0.66:
            return f"v{len(self.values)} = {self.expression()}"
        if kind < 0.86:
            return self.store()
        if kind < 0.92:
            tested = self.like((), exact=True)
            return f"if {tested} > -0.317:\n    {self.change()}\nelse:\n    {self.change()}"
        name, shape = self.target()
        if kind < 0.96:
            return (
                f"for i in range({self.pick([2, 3, 6])}):\n    {self.change()}\n    {self.change()}"
            )
        step = f"{name}[i] = np.sin({name}[i - 1]) * {name}[i] + {self.like(shape[1:])}"
        return f"for i in range(1, {min(shape[0], 12)}):\n    {step}"


def generate(seed, size=None):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return _Author(seed, size).write()


class _Checker:
    def __init__(self, program, backends):
        self.program, self.backends = program, backends
        self.is_single = program.dtype is np.float32 or "float32" in program.source
        self.tolerance = 2e-3 if self.is_single else 1e-8
        self.rng = np.random.default_rng(program.seed)
        self.f = f = program.function()
        self.loss = lambda x, d: np.sum(np.sin(f(x, d) + 0.3))
        if program.seed % 3 == 0:  # a constant cotangent, which the optimiser makes much of
            self.loss = lambda x, d: np.sum(f(x, d))
        self.first = program.sample(0), program.sample(1)
        # Near the first point the path is mostly the same; at the other it often is not.
        near = tuple(x + program.sample(2 + i) / 500 for i, x in enumerate(self.first))
        far = program.sample(4), program.sample(5)
        self.points = [*filter(self.runs_at, [near, near, far]), self.first]

    def runs_at(self, point):
        try:
            return bool(np.all(np.abs(self.plain(self.f, *point)) < _LARGEST_VALUE))
        except (ValueError, IndexError):  # a mask of another length
            return False

    @staticmethod
    def plain(f, x, d):
        return np.array(f(x.copy(), d.copy()))

    def same(self, what, actual, expected, tolerance=None):
        assert np.shape(actual) == np.shape(expected), f"{what}: shape {np.shape(actual)}"
        error = np.abs(actual - expected).max(initial=0) / np.abs(expected).max(initial=1)
        assert error <= (tolerance or self.tolerance), f"{what}: off by {error:.2g}"

    def like_differences(self, what, actual, g, x, v):
        """Entries for which the two one-sided slopes differ are at a kink, and are not judged."""
        if self.is_single:
            return
        step = 1e-7
        before, here, after = (np.array(g(x + k * step * v)) for k in (-1, 0, 1))
        if before.shape == here.shape == after.shape:
            slope = (after - before) / (2 * step)
            scale = max(np.abs(actual).max(initial=1), np.abs(here).max(initial=1))
            is_smooth = np.abs(after - 2 * here + before) / step < 2e-5 * scale
            self.same(what, np.where(is_smooth, slope, actual) / scale, actual / scale, 1e-4)

    def direction(self, like):
        return self.rng.uniform(-1, 1, np.shape(like)).astype(like.dtype)[()]

    def replays(self, kind, f, **options):
        tape = kind(f, self.first[0], args=self.first[1:], **options)
        return {"tape": tape, **{name: ad.compile(tape, name) for name in self.backends}}

    def first_order(self):
        is_cheap = self.program.is_local or self.first[0].size <= 100
        replays = self.replays(ad.JacobianTape, self.f, sparse=True) if is_cheap else {}
        for x, d in self.points[-3:]:
            y = self.plain(self.f, x, d)
            v, w = self.direction(x), self.direction(y)
            value, pushed = ad.jvp(self.f, x, v, args=(d,))
            self.same("value", value, y)
            assert value.dtype == y.dtype, "value: dtype"
            self.like_differences("jvp", pushed, lambda x, d=d: self.plain(self.f, x, d), x, v)
            pulled = ad.vjp(self.f, x, w, args=(d,))[1]
            scale = max(1, np.sum(np.abs(w * pushed)))
            self.same("vjp", np.sum(pulled * v) / scale, np.sum(w * pushed) / scale)
            for name, replay in replays.items():
                matrix = ad.jacobian(replay, x, args=(d,))
                self.same(f"{name} sparse J v", matrix @ np.ravel(v), np.ravel(pushed))
                self.same(f"{name} sparse w J", np.ravel(w) @ matrix, np.ravel(pulled))

    def gradients(self):
        replays = self.replays(ad.GradientTape, self.loss)
        for x, d in self.points:
            y, expected = self.plain(self.loss, x, d), ad.gradient(self.loss, x, args=(d,))
            strided = np.stack([x, x], -1)[..., 0] if self.rng.random() < 0.25 else x.copy()
            for name, replay in replays.items():
                result = ad.gradient_(ad.GradientResult(x), replay, strided, args=(d,))
                self.same(f"{name} value", result.value / (1 + x.size), y / (1 + x.size))
                self.same(f"{name} gradient", result.gradient, expected)
                assert np.array_equal(strided, x), f"{name}: changed x"

    def jacobians(self):
        sizes = self.first[0].size, self.plain(self.f, *self.first).size
        if min(sizes) * max(*sizes, 3 * sizes[0]) > 400_000:
            return
        replays = {"eager": self.f, **self.replays(ad.JacobianTape, self.f)}
        for x, d in self.points:
            v = self.direction(x)
            pushed = ad.jvp(self.f, x, v, args=(d,))[1]
            for name, replay in replays.items():
                matrix = ad.jacobian(replay, x, args=(d,))
                self.same(f"{name} J v", matrix @ np.ravel(v), np.ravel(pushed))

    def derivatives(self):
        """Forward mode, along a line through `x`."""
        f, zero = self.f, self.program.dtype(0)
        tape = ad.DerivativeTape(
            lambda t, x, v, d: f(x + t * v, d), zero, args=(self.first[0], *self.first)
        )
        replays = {"tape": tape, **{name: ad.compile(tape, name) for name in self.backends}}
        for x, d in self.points:
            v = self.direction(x)
            y, pushed = ad.jvp(f, x, v, args=(d,))
            for name, replay in replays.items():
                result = ad.DiffResult(np.empty_like(y), np.empty_like(y))
                result = ad.derivative_(result, replay, zero, args=(x, v, d))
                self.same(f"{name} value", result.value, y)
                self.same(f"{name} derivative", result.derivative, pushed)

    def hessians(self):
        size, replays = self.first[0].size, {}
        if size <= 100:
            replays = {"eager": self.loss, **self.replays(ad.HessianTape, self.loss)}
        if self.program.is_local or (size <= 100 and self.program.seed % 2):
            sparse = self.replays(ad.HessianTape, self.loss, sparse=True)
            replays |= {f"{name} sparse": replay for name, replay in sparse.items()}
        products = {} if replays else self.replays(ad.GradientTape, self.loss)
        for x, d in self.points[-3:][:2]:
            v = self.direction(x)
            expected = ad.hvp(self.loss, x, v, args=(d,))
            self.like_differences(
                "hvp", expected, lambda x, d=d: ad.gradient(self.loss, x, args=(d,)), x, v
            )
            for name, replay in replays.items():
                matrix = ad.hessian(replay, x, args=(d,))
                self.same(f"{name} H v", matrix @ np.ravel(v), np.ravel(expected))
            for name, replay in products.items():
                self.same(f"{name} hvp", ad.hvp(replay, x, v, args=(d,)), expected)


PARTS = ("first_order", "gradients", "derivatives", "jacobians", "hessians")


def check_program(program, backends=("numpy", "native"), parts=PARTS):
    checker = _Checker(program, backends)
    for part in parts:
        getattr(checker, part)()


def _fault(program, part):
    try:
        _Checker.plain(program.function(), program.sample(0), program.sample(1))
    except Exception:
        return None
    try:
        check_program(program, parts=[part])
    except Exception as error:
        return error
    return None


def _shrunk(program, part, fault):
    """The program without the statements that the fault does not need."""
    outputs = re.findall(r"^(v\d+) = ", "\n".join(program.lines), re.MULTILINE)
    for output in ["x", *outputs]:
        if type(_fault(shorter := dataclasses.replace(program, output=output), part)) is type(
            fault
        ):
            program = shorter
            break
    for place in reversed(range(len(program.lines))):
        shorter = dataclasses.replace(
            program, lines=program.lines[:place] + program.lines[place + 1 :]
        )
        if type(_fault(shorter, part)) is type(fault):
            program = shorter
    return program


def main(first, last, size=None):
    for seed in range(int(first), int(last)):
        print(seed, end=" ", flush=True)
        program = generate(seed, size)
        for part in PARTS:
            if (fault := _fault(program, part)) is not None:
                print(
                    f"\nFAILED {part}: {fault!r:.300}\n{_shrunk(program, part, fault)}", flush=True
                )
                break


if __name__ == "__main__":
    main(*sys.argv[1:])
