"""Finding the stretches of a tape that a loop could stand for."""

import bisect
import heapq
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dispatchad.ir import Array
from dispatchad.transforms.loops.encoding import Encoding

# Anything shorter, in instructions or in repetitions, is better left as it is.
SHORTEST = 160
_FEWEST = 3
# How many iterations back a value may come from.
LONGEST_DELAY = 8
# The flow of values may repeat only every few repetitions of the instructions.
_MULTIPLES = (1, 2, 3, 4)
_LOOP_COST = 20  # in instructions
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Stretch(NamedTuple):
    start: int
    period: int
    count: int  # type: ignore[assignment]

    @property
    def stop(self) -> int:
        return self.start + self.period * self.count


def _is_long(length: int, period: int) -> bool:
    return length >= SHORTEST and length >= _FEWEST * period


def find_stretches(encoding: Encoding) -> list[Stretch]:
    """Stretches that do not overlap, in order. The longest come first, so outer loops win."""
    waiting = [(start - stop, period, start, stop) for start, stop, period in _runs(encoding.kinds)]
    heapq.heapify(waiting)
    found: list[Stretch] = []
    while waiting:
        _, period, start, stop = heapq.heappop(waiting)
        gaps = list(_gaps(found, start, stop))
        if gaps == [(start, stop)]:
            for stretch in _best_cover(encoding, start, stop, period):
                bisect.insort(found, stretch)
            continue
        for start, stop in gaps:
            if _is_long(stop - start, period):
                heapq.heappush(waiting, (start - stop, period, start, stop))
    return found


def _gaps(taken: list[Stretch], start: int, stop: int) -> Iterator[tuple[int, int]]:
    first = bisect.bisect_right(taken, start, key=lambda stretch: stretch.stop)
    last = bisect.bisect_left(taken, stop, key=lambda stretch: stretch.start)
    for stretch in taken[first:last]:
        yield start, stretch.start
        start = stretch.stop
    yield start, stop


def _runs(kinds: Array) -> set[tuple[int, int, int]]:
    """The start, stop and period of each run over which the kinds repeat.

    A window that is long enough to occur once in a period recurs exactly one period later.
    """
    runs: set[tuple[int, int, int]] = set()
    hashes, width = (kinds.astype(np.uint64) + np.uint64(1)) * _MIXER, 1
    while width < len(hashes):
        periods = _distances_to_next(hashes)
        edges = np.flatnonzero(np.diff(periods, prepend=-1, append=-1))
        starts, periods = edges[:-1], periods[edges[:-1]]
        stops = edges[1:] + width - 1 + periods
        is_long = (periods > 0) & (stops - starts >= np.maximum(SHORTEST, _FEWEST * periods))
        runs.update(zip(*[x[is_long].tolist() for x in (starts, stops, periods)], strict=True))
        if not periods.any() or (stops - starts)[is_long].max(initial=0) > 0.9 * len(kinds):
            break
        mixed = (hashes ^ (hashes >> np.uint64(29))) * _MIXER
        hashes, width = (mixed[:-width] + hashes[width:]) * _MIXER, 2 * width
    # Hashes can collide.
    return {(a, b, p) for a, b, p in runs if np.array_equal(kinds[a : b - p], kinds[a + p : b])}


def _distances_to_next(hashes: Array) -> Array:
    """For each position, how far it is to the next equal hash, or 0."""
    bits = np.uint64(len(hashes).bit_length())
    ordered = np.sort(hashes >> bits << bits | np.arange(len(hashes), dtype=np.uint64))
    leading = ordered >> bits
    positions = (ordered - (leading << bits)).astype(np.intp)
    distances = np.zeros(len(hashes), np.intp)
    distances[positions[:-1]] = np.diff(positions) * (leading[1:] == leading[:-1])
    return distances


def _best_cover(encoding: Encoding, start: int, stop: int, period: int) -> list[Stretch]:
    best: list[Stretch] = []
    most = 0
    for multiple in _MULTIPLES:
        if _is_long(stop - start, multiple * period) and most < 0.9 * (stop - start - 4 * period):
            cover = list(_cover(encoding, start, stop, multiple * period))
            saving = sum((count - 1) * own - _LOOP_COST for _, own, count in cover)
            if cover and (saving > most or not best):
                best, most = cover, saving
    return best


def _cover(encoding: Encoding, start: int, stop: int, period: int) -> Iterator[Stretch]:
    """The parts of a run in which the values also flow alike in each repetition."""
    start += _narrowest_cut(encoding, Stretch(start, period, (stop - start) // period))
    failures = 0
    while _is_long(stop - start, period):
        count = _regular_count(encoding, Stretch(start, period, (stop - start) // period))
        if _is_long(count * period, period):
            yield Stretch(start, period, count)
            start, failures = start + count * period, 0
        else:  # the first iterations often differ; after those, give up ever more quickly
            start, failures = start + period * (1 + failures**2 // 64), failures + 1


def _narrowest_cut(encoding: Encoding, run: Stretch) -> int:
    """Where in its period a run should begin, so that the least passes between iterations."""
    period = run.period
    start = run.start + period * (run.count // 2)
    before, sources = encoding.sources_of(start - period, period, 2)
    readers = np.repeat(np.arange(period), np.diff(encoding.starts[start : start + period + 1]))
    moves = (sources - before == period) & (sources >= run.start)
    made = sources[moves] - start
    lives = np.zeros(period, np.intp)
    np.maximum.at(lives, made % period, readers[moves] - made)
    sizes = np.array([1 + math.prod(x.shape) for x in encoding.entries[start : start + period]])
    # Whole periods of a life cross every cut alike.
    changes, births = np.zeros(2 * period + 1, np.intp), np.arange(period) + 1
    np.add.at(changes, births, sizes)
    np.add.at(changes, births + lives % period, -sizes)
    return int(np.cumsum(changes)[:-1].reshape(2, period).sum(0).argmin())


def _regular_count(encoding: Encoding, run: Stretch) -> int:
    """For how many repetitions each operand comes from outside, or from a fixed way back."""
    count = 0
    while count < run.count:
        count = min(run.count, 16 * (count + 1))
        sources = encoding.sources_of(run.start, run.period, count) - run.start
        rows, is_inside = np.arange(count)[:, None], sources >= 0
        delays = np.where(is_inside.any(0), is_inside.argmax(0), count)
        steps = sources - run.period * (rows - delays)
        first = steps[np.minimum(delays, count - 1), np.arange(len(delays))]
        fits = (steps == first) & (first < run.period) & (delays <= LONGEST_DELAY)
        irregular = np.flatnonzero(((rows >= delays) & ~fits).any(1))
        if irregular.size:
            return int(irregular[0])
    return count
