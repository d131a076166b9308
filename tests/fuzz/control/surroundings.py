"""What the programs find around them: modules, classes, data, and state that they may change."""

import bisect
import collections
import dataclasses
import enum
import itertools
import math

import numpy as np

import dispatchad as ad

LONGEST = 9
Mode = enum.Enum("Mode", "UP DOWN OFF")
Pair = collections.namedtuple("Pair", "p q")


class Box:
    def __init__(self, p=0.0, q=0):
        self.p, self.q = p, q

    def push(self, y):
        self.q += 1
        self.p = 0.5 * self.p + y
        return self.p

    @property
    def half(self):
        return 0.5 * self.p

    @half.setter
    def half(self, y):
        self.p = 2 * y


@dataclasses.dataclass(slots=True)
class Record:
    p: float
    q: float = 0


@dataclasses.dataclass(frozen=True)
class Frozen:
    p: float
    q: float = 0


def endless(y):
    return endless(y) + 1


def smoothed(items, limit=9):
    level = 0
    for y in items:
        level = 0.5 * level + y
        if level > limit:
            return
        yield level


def halvings(y):
    yield y
    y = 2.1 + y
    while y > 0.113:
        y = y * 0.5
        if y < 1.013:
            yield y
    yield from smoothed([y, 1, 0.5])


def state(number):
    """The globals that a program may read or change, as they are before a call."""
    rng = np.random.default_rng(number)
    gaps = np.where(rng.random(LONGEST) < 0.3, np.nan, rng.uniform(-1, 1, LONGEST))
    return {
        "gaps": gaps,
        "order": rng.permutation(LONGEST) % 6,
        "table": rng.uniform(-1, 1, LONGEST).tolist(),
        "log": [],
        "reported": [],
        "calls": number,
        "outside": Box(0.25, number),
        "store": {"p": 0.5, "q": number},
        "scratch": np.zeros(LONGEST),
        "generator": rng,
    }


NAMES = {"ad": ad, "collections": collections, "dataclasses": dataclasses, "math": math}
NAMES |= {
    one.__name__: one
    for one in (bisect, itertools, Mode, Pair, Box, Record, Frozen, endless, smoothed, halvings)
}
