"""Expressions over the variables of a draft."""

import math

from .operands import Operands

MAPS = [
    *["np.sin({})", "np.cos({})", "np.tanh({})", "np.exp(-{} ** 2)", "np.log1p({} ** 2)", "-{}"],
    *["np.sqrt(1 + {} ** 2)", "np.abs({} - 0.137)", "{} ** 2", "{} ** 3", "(2 + {} ** 2) ** -2"],
    *["0.7 * {}", "1 - {}", "{} / 3", "np.arctan({})", "np.clip({}, -0.413, 0.619)", "{} * 1"],
    *["np.maximum({}, 0.113)", "np.log(1.5 + np.sin({}))", "np.copy({})", "{} * 0", "{} ** 0"],
]
PAIRS = [
    *["{0} + {1}", "{0} - {1}", "{0} * {1}", "{0} + {1}", "{0} * {1}", "{0} / (1.5 + {1} ** 2)"],
    *[
        "np.minimum({0}, {1} + 0.0731)",
        "np.where({0} > 0.171, {0}, {1})",
        "np.hypot({0}, 1 + {1} ** 2)",
    ],
    *["np.where({1} < 0.093, 0.5, {0})", "{0} * ({1} > 0.219)", "np.logaddexp({0}, {1})"],
]
_CONVERSIONS = [
    *["{0}.astype(np.float32)", "{0}.astype(np.float64)", "{0} * np.float32(0.75)"],
    *["{0} * (2.37 * {1}).astype(int)", "{0} + (3.1 * {1}).astype(np.int8)", "{0} * np.int32(2)"],
    *["{0} * ({1} > 0.219).astype(np.uint8)", "{0} - np.floor(1.73 * {1} + 0.41)"],
    *["(({0} + 1j * {1}) ** 2).imag", "np.abs(np.exp(1j * {0}) + 2 + {1} ** 2)"],
]


class Expressions(Operands):
    def elementwise(self):
        name, shape = self.variable()
        if self.chance(0.35):
            return self.pick(MAPS).format(name)
        return self.pick(PAIRS).format(*self.some([name, self.like(shape)], 2))

    def stencil(self):
        name, shape = self.variable()
        axis, width = self.below(len(shape)), self.between(1, 4)
        starts = [self.between(0, width) for _ in range(3)]
        a, b, c = (f"{name}[{':, ' * axis}{i}:{i - width or ''}]" for i in starts)
        return self.pick([f"{a} - 2 * {b} + {c}", f"({a} - {b} ** 2) * {c}", f"{a} * np.sin({b})"])

    def view(self):
        name, shape = self.variable()
        order = self.some(range(len(shape)), len(shape))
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
        axis, other = self.between(-len(shape), len(shape) - 1), self.like(shape, exact=True)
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
            ]
        )

    def gather(self):
        name, shape = self.variable()
        return f"{name}[{self.fancy_index(shape)}]"

    def reduction(self):
        name, shape = self.variable()
        axes = self.some(range(len(shape)), self.between(0, len(shape)))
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
        if math.prod(shape) * max(shape) <= 100 * self.draft.room:
            options += [f"{name}[..., None] * {self.like((k,))}", f"{name} @ {name}.mT / {n}"]
        if n <= 50:
            matrix = (
                f"np.sin({self.like((n, n), exact=True)}) + {n + 1} * np.eye({n}, dtype=x.dtype)"
            )
            options.append(f"np.linalg.solve({matrix}, {name}.T)")
        return self.pick(options)

    def library(self):
        """A call that native code hands back to NumPy, or that counts."""
        name, shape = self.variable()
        other = self.like(shape, exact=True)
        bins = self.integers(0, 20, math.prod(shape))
        knots = "[-0.71, 0.13, 0.83]"
        return self.pick(
            [
                f"np.take_along_axis({name}, np.argsort({self.numbers(shape)} + d.flat[0]), -1)",
                f"np.einsum('...i,...i->...', {name}, {other}) / {1 + shape[-1] // 4}",
                f"np.convolve(np.ravel({name}), {self.like((3,), exact=True)}, 'same')",
                f"np.fft.irfft(np.fft.rfft({name}) * 0.5j, {shape[-1]})",
                f"np.bincount({bins}, np.ravel({name})) / 9",
                f"{name} * np.sum({other} > 0.219, -1, keepdims=True) / {shape[-1]}",
                f"np.where(np.any({other} > 0.771, 0), {name}, -{other})",
                f"np.interp({name}, {knots}, {self.like((3,), exact=True)})",
            ]
        )

    def conversion(self):
        name, shape = self.variable()
        return self.pick(_CONVERSIONS).format(name, self.like(shape))

    def expression(self):
        kinds = [self.elementwise] * 4 + [self.view, self.reduction, self.product] * 2
        kinds += [self.stencil, self.rearrangement, self.gather, self.library, self.conversion]
        # A program leans to a few kinds, as the optimiser's patterns need several in a row.
        seed = self.draft.setting.seed
        favourites = [kinds[number % len(kinds)] for number in divmod(seed, len(kinds))]
        return self.pick(favourites if self.chance(0.4) else kinds)()
