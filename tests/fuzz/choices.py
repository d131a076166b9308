"""Decisions read from bytes, so that one draw from Hypothesis makes a whole statement."""


class Choices:
    """A smaller byte picks an earlier option, and the first is picked once the bytes run out."""

    def __init__(self, data):
        self._bytes = iter(data)

    def below(self, count):
        if count <= 0:
            raise ValueError("nothing to choose from")
        if count <= 64:
            return next(self._bytes, 0) * count >> 8
        return (next(self._bytes, 0) << 8 | next(self._bytes, 0)) * count >> 16

    def between(self, low, high):
        return low + self.below(high - low + 1)

    def pick(self, options):
        return options[self.below(len(options))]

    def chance(self, probability):
        return next(self._bytes, 0) >= 256 * (1 - probability)

    def some(self, options, count):
        left = list(options)
        return tuple(left.pop(self.below(len(left))) for _ in range(count))
