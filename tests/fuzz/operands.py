"""Variables, constants and indices of a wanted shape."""

import math

import numpy as np

from .choices import Choices


class Operands(Choices):
    def __init__(self, draft, data):
        super().__init__(data)
        self.draft = draft

    def variable(self):
        names = list(self.draft.values)[::-1]
        name = self.pick([*names, "x"] if self.chance(0.4) else [k for k in names if k != "d"][:2])
        return name, np.shape(self.draft.values[name])

    def active_array(self):
        values = reversed(self.draft.values.items())
        return self.pick([(k, v.shape) for k, v in values if k in self.draft.active and np.ndim(v)])

    def numbers(self, shape, scale=1.0):
        if math.prod(shape) > 40 * self.draft.room:
            raise ValueError("too large")
        text = (
            f"RANDOM.uniform(-{scale:.3}, {scale:.3}, {shape}).astype('{self.draft.setting.dtype}')"
        )
        if self.chance(0.2):
            text = f"({text} * (rng(0).random({shape}) < 0.3))"
        if self.chance(0.15) and shape:
            text = f"np.broadcast_to({text}[{self.pick([':1', '..., :1'])}], {shape})"
        return self.draft.constant(f"{text}.T.copy().T" if self.chance(0.2) else text)

    def integers(self, low, high, shape):
        return self.draft.constant(f"RANDOM.integers({low}, {high}, {shape})")

    def cut(self, length, count):
        """A slice of `count` elements."""
        step = self.pick([s for s in (1, 1, 1, 2, 3) if s * (count - 1) < length])
        span = max(0, step * (count - 1) + 1)
        start = self.pick([0, length - span, self.between(0, length - span)])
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
            count = self.pick([n, near, near, n // 2, self.between(0, n)])
            is_single = n and self.chance(0.15)
            parts.append(str(self.between(-n, n - 1)) if is_single else self.cut(n, count))
        return ", ".join(parts) or "..."

    def fancy_index(self, shape):
        axis = self.below(len(shape))
        n, before = shape[axis], ":, " * axis
        lengths = shape[axis:][: self.pick([1, 1, 2])]
        count = self.pick([(1,), (3,), (n,), (n // 2,), (n + 3,), (2, 3), (n // 3, 2)])
        if self.chance(0.15):
            return before + self.draft.constant(f"RANDOM.random({lengths}) < 0.5")
        if self.chance(0.3):
            source = self.like(self.pick([count, (n,)]), exact=True)
            # In another order, NumPy does not say which of several writes to one element wins.
            in_c_order = f"(np.abs({source}) * 2.37).astype(int, order='C') % {n}"
            computed = in_c_order, f"np.argmax({source})"
            return before + self.pick([*computed, f"{self.like((n,), exact=True)} > 0.157"])
        return before + ", ".join(self.integers(-k, k, count) for k in lengths)
