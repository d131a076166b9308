"""Functions of three numbers near 1, each with a form of control flow that must be staged."""

import bisect
import collections
import dataclasses
import enum
import itertools
import logging
import math
import types
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special, stats

import dispatchad as ad

DATA = np.random.default_rng(0).uniform(0.2, 1.8, 40)
ROWS = np.random.default_rng(1).normal(size=(40, 3))
GAPS = np.where(np.arange(40)[:, None] % 7 == 0, np.nan, ROWS)
LISTED = DATA.tolist()
RECORDS = [{"dose": dose, "seen": row} for dose, row in zip(LISTED, ROWS, strict=True)]
LOG = logging.getLogger(__name__)
FORMS = []


def form(f):
    FORMS.append(f)
    return f


@form
def over_range(p):
    total = 0
    for i in range(3, 37, 2):
        if DATA[i] > p[0]:
            total += p[1] * DATA[i - 1] * i
    return total * p[2]


@form
def over_zip_and_enumerate(p):
    total = 0.0
    for k, (value, row) in enumerate(zip(LISTED, ROWS, strict=True), start=1):
        total += row @ p / k if value > p[0] else np.sin(value * p[1])
    return total


@form
def over_reversed_records(p):
    total = 0.0
    for record in reversed(RECORDS):
        total = 0.9 * total + max(record["dose"], p[0]) * (record["seen"] @ p)
    return total


@form
def over_a_tracked_array(p):
    level = 0.0
    for x in np.cos(DATA * p[0]):
        level = level * p[1] / 2 + (x if x > 0.4 else p[2] * x * x)
    return level


@form
def over_a_few_objects(p):
    total = 0.0
    for name, law in [("a", np.sin), ("b", np.cos), ("c", math.exp), ("d", abs), ("e", np.tanh)]:
        if law(p[0]) > law(p[1]) and name != "b":
            total += law(p[2])
    return total + p[0]


@form
def with_elif_and_chains(p):
    total = 0.0
    for x in DATA:
        if 0.5 * p[0] < x <= p[1] and not x > 1.5:
            total += x * p[0]
        elif x > 1.2 * p[2] or x < 0.3:
            total -= p[1] ** x
        else:
            total += min(x, p[2], 1.1) * ((p[0] > x and p[1]) or p[2])
    return total


@form
def with_break_and_else(p):
    total = 0.0
    for i, x in enumerate(DATA):  # noqa: B007
        total += x * p[0]
        if total > 25 * p[1]:
            break
    else:
        total *= p[2]
    return total * i


@form
def with_continue(p):
    total = 0.0
    for y in GAPS:
        if np.isnan(y).any():
            continue
        if y[0] > p[0] - 1:
            if y[1] > 0:
                continue
            total += 1
        total += np.sum((np.outer(y, p) @ y) ** 2)
    return total


@form
def newton(p):
    x = p[1]
    while abs(x**3 - 5 * p[0]) > 1e-13:
        x -= (x**3 - 5 * p[0]) / (3 * x**2)
    return x * p[2]


@form
def newton_with_return(p):
    def solve(target):
        x = np.ones(2)
        for _ in range(50):
            step = np.linalg.solve(np.diag(3 * x**2) + 0.1, x**3 + 0.1 * x.sum() - target)
            x = x - step
            if np.abs(step).max() < 1e-13:
                return x
        raise RuntimeError("no convergence")

    return solve(9 * p[:2] ** 4) @ p[1:]


@form
def while_true(p):
    term, total, n = 1.0, 1.0, 0
    while True:
        n += 1
        term *= p[0] * p[1] * 3 / n
        total += term
        if term < 1e-14:
            break
    return total * p[2]


@form
def while_within_for(p):
    total = 0.0
    for x in DATA:
        steps = 0
        while x < 4 * p[0] and steps < 30:
            x, steps = x * (1 + p[1] / 2), steps + 1
        total += x / (1 + steps) * p[2]
    return total


@form
def triangular(p):
    total = 0.0
    for i in range(12):
        for j in range(i):
            total += max(DATA[i] - p[0] * DATA[j], 0) * p[j % 3]
    return total


def piecewise(x, low, high):
    if x < low:
        return 0
    if x > 1.2 * high:
        return math.sqrt(x - high)
    return (x - low) ** 2


@form
def comprehension(p):
    return np.sum(np.array([piecewise(x, p[0] / 2, p[1]) for x in DATA]) * DATA) * p[2]


@form
def generator_with_filter(p):
    return sum(x * p[k] for x in DATA if x > p[0] for k in range(3))


@form
def generators_for_extremes(p):
    found = max(np.sin(x * p[0]) for x in DATA if x < 1.5 * p[1])
    return found + p[2] * any(x > 1.7 * p[2] for x in DATA)


@form
def mapped(p):
    return math.fsum(map(lambda x: piecewise(x, p[0] / 2, p[1]), DATA)) * p[2]  # noqa: C417


@form
def vectorized(p):
    return np.vectorize(piecewise, otypes=[float])(DATA, p[0] / 2, high=p[1]) @ DATA * p[2]


@form
def in_a_cell(p):
    level = 0.0

    def fill(x):
        nonlocal level
        level = min(level + x * p[0], 5 * p[1])

    for x in DATA:
        fill(x)
        level *= 0.8 * p[2]
    return level


class Tank:
    def __init__(self, size):
        self.size, self.level, self.spilt = size, 0, 0

    @property
    def room(self):
        return self.size - self.level

    def pour(self, amount):
        if amount > self.room:
            self.spilt += amount - self.room
            self.level = self.size
        else:
            self.level += amount


@form
def in_attributes(p):
    tank = Tank(4 * p[0])
    for x in DATA:
        tank.pour(x * p[1])
        tank.level *= 0.7 * p[2]
    return tank.spilt + tank.level


@dataclasses.dataclass(frozen=True)
class Body:
    position: np.ndarray
    speed: float = 0.0


class Pair(NamedTuple):
    a: float
    b: float


@form
def in_rebuilt_records(p):
    body, pair = Body(np.zeros(3)), Pair(1.0, 0.0)
    for row in ROWS:
        speed = body.speed + row @ p
        body = dataclasses.replace(body, speed=-speed if speed > p[0] else speed)
        body = Body(body.position + 0.1 * body.speed * row, body.speed)
        pair = Pair(pair.b, pair.a + body.speed)
    return body.position @ p + pair.a


@form
def in_dicts_and_lists(p):
    state, counts = {"wet": 1.0, "dry": 0}, [0.0, 0.0]
    box = types.SimpleNamespace(most=-np.inf)
    for x in DATA:
        moved = p[0] * x * state["wet"] / 9 if x > p[1] else -0.1 * state["dry"]
        state["wet"] -= moved
        state.update(dry=state["dry"] + moved)
        counts[int(x > p[2])] += moved
        box.most = max(box.most, moved)
    return state["dry"] * counts[0] + counts[1] + box.most


@form
def in_array_elements(p):
    u = np.zeros((40, 4))
    u[0] = 1
    for t in range(1, 40):
        u[t, 1:] = u[t - 1, :-1] * p
        if u[t, 3] > DATA[t]:
            u[t][0] = u[t - 1, 3] / 2
        else:
            u[t, 0] += DATA[t]
    return u.sum()


@form
def with_moving_slices(p):
    y = np.ones(40) * 0.5
    for t in range(3, 40):
        y[t] = np.clip(p @ y[t - 3 : t] / 3, 0, 1) + (DATA[t] > p[0]) * DATA[t - 2 : t].sum()
        y[t] = y[t] if y[t] < 2 * p[1] else 0.1
    return y @ y


@form
def with_swapped_buffers(p):
    u, new = np.array(DATA), np.zeros(40)
    for _ in range(30):
        new[1:-1] = u[1:-1] + 0.2 * p[0] * np.diff(u, 2)
        new[0] = p[1] if u[1] > p[2] else 0.0
        u, new = new, u
    return u @ u


@form
def in_appended_lists(p):
    xs, states = [1] * 17, [np.zeros(3)]
    for i, x in enumerate(DATA):
        xs.append(xs[-17] * p[0] / 2 + (xs[-1] if x > p[1] else xs[i] / 2))
        states.append(states[-1] * 0.9 + xs[-1] * p)
    return sum(xs) + np.array(states).sum() / len(xs)


@form
def with_a_sliding_window(p):
    window, recent, total = [0.0] * 4, collections.deque([0.0] * 3, 3), 0.0
    for x in DATA:
        window.append(max(x * p[0], p[1]))
        window.pop(0)
        recent.append(sum(window))
        total += recent[0] * p[2]
    return total


@form
def appending_on_data_alone(p):
    found = []
    for row in GAPS:
        if not np.isnan(row[0]):
            found.append((row[0], max(row @ p, 0.0)))
    return sum(a * b for a, b in found) / len(found)


@form
def while_on_the_time(p):
    t, y, path = 0.0, 1.0, []
    while t < 4:
        y += 0.1 * (p[0] if y < 1.5 * p[1] else -p[2] * y)
        t += 0.1
        path.append(y)
    return np.mean(path) * len(path)


@form
def starting_as_none(p):
    previous, total = None, 0.0
    for x in DATA:
        if previous is not None:
            total += abs(x * p[0] - previous) * p[2]
        if x > p[1] / 2:
            previous = x * p[1]
    return total


@form
def with_a_table(p):
    table, total = [p[0], 2.0, p[1] * p[2], 0.5], 0.0
    for i, x in enumerate(DATA):
        total += table[int(x * p[0]) % 4] * DATA[(i * i) % 40] + np.interp(x * p[1], [0, 1, 3], p)
    return total if total > 0 else 0.0


@form
def with_rare_arms(p):
    total = 0.0
    for i, x in enumerate(DATA):
        assert x > 0
        if x * p[0] > 1e6:
            print("large", x)
        if total < -1:
            raise ValueError(f"{total} is negative")
        try:
            total += math.log(x - p[1]) ** 2 if x > p[1] + 0.05 else DATA[i + 1 if i < 39 else 0]
        except ValueError:
            total = 0.0
    return total * p[2]


@form
def with_special_functions(p):
    total = 0.0
    for x in DATA:
        with np.errstate(divide="ignore"):
            if x > p[0]:
                total += special.gammaln(x * p[1]) + stats.norm.logpdf(x, p[2], 2.0)
    return total


@form
def with_a_derivative_inside(p):
    def energy(q, stiffness):
        return stiffness * q**2 if q > 0.3 else q**4 + np.sin(q)

    q, speed = p[0], 0.0
    for _ in range(25):
        speed -= 0.1 * ad.derivative(energy, q, args=(p[1],))
        q += 0.1 * speed * p[2]
    return q


@form
def with_recursion(p):
    def halved(x):
        return x if x < p[0] / 2 else halved(x / 2) * p[1]

    return sum(halved(x * p[2]) for x in DATA)


@form
def with_integers(p):
    seed, total = 12345, 0.0
    for k in range(40):
        seed = (1103515245 * seed + 12345) % 2**31
        if seed / 2**31 < p[0] / 2:
            total += (-1) ** k * (k // 3) * p[1] + 2 ** (k % 5) * p[2]
    return total


LABELS = ["ab"[int(x > 1)] for x in DATA]
NAMES = [f"subject {k}" for k in range(40)]
DOSES = dict.fromkeys(range(3, 40, 7), 1.5) | {"note": 0.0, 12.0: 0.5}
SERIES = [DATA[k : k + 1 + k % 5] for k in range(20)]
FRAME = pd.DataFrame({"dose": DATA, "arm": LABELS}, index=range(100, 140))


class Motion(NamedTuple):
    x: float
    v: float


class Mode(enum.Enum):
    HEATING, COOLING, IDLE = 1, 2, 3


@form
def with_named_states(p):
    stage, size = "young", 0.1
    for x in DATA:
        if stage == "young" and size > p[0]:
            stage = "grown"
        elif stage in ("grown", "old"):
            stage = "old" if size > 4 * p[1] else stage
        size += {"young": 0.2, "grown": 0.3, "old": -0.05}[stage] * x * p[2]
    return size


@form
def with_an_enum_and_match(p):
    mode, heat = Mode.HEATING, 0.0
    for x in DATA:
        match mode:
            case Mode.HEATING if x > 0.3:
                heat += p[0] * x
            case Mode.COOLING | Mode.IDLE:
                heat -= p[1] * x / mode.value
            case _:
                continue
        if abs(heat) > p[2] and mode is not Mode.IDLE:
            mode = Mode.COOLING if heat > 0 else Mode.HEATING
    return heat


@form
def with_labels_as_keys(p):
    effect, level = {"a": p[0], "b": p[1]}, {"a": 0.0, "b": 0}
    weight = dict(zip(NAMES, LISTED, strict=True))
    for label, name, x in zip(LABELS, NAMES, DATA, strict=True):
        level[label] += max(x, effect[label]) * weight[name] * p[2]
    return level["a"] * level["b"]


@form
def with_doses_by_step(p):
    drug = 0.0
    for step in range(40):
        drug = drug * p[0] / 2 + DOSES.get(step, 0)
        if step in DOSES and drug > 1.5 * p[1]:
            drug -= p[2] * DOSES[step] / 2
    return drug


@form
def with_the_first_free_server(p):
    free_at, waited = [0.0, 0.1, 0.2], 0.0
    for k, work in enumerate(DATA):
        server = int(np.argmin(free_at))
        waited += max(free_at[server] - 0.3 * k, 0)
        free_at[server] = max(free_at[server], 0.3 * k) + work * p[server]
    return waited


@form
def with_a_long_delay_line(p):
    line = collections.deque([0.0] * 20)
    for x in DATA:
        line.append(max(x, p[0]) + p[1] * line.popleft())
    return sum(line) * p[2]


@form
def with_an_array_that_is_reset_and_updated(p):
    values, total = np.ones(3), 0.0
    for x in DATA:
        if x > 1.3 * p[0]:
            values = np.full(3, 0.5)
        values *= p
        total += values.sum()
    return total


@form
def with_buffers_that_swap(p):
    u, new = np.sin(np.arange(6.0)), np.zeros(6)
    for x in DATA:
        new[1:-1] = u[1:-1] + 0.2 * p[0] * (u[2:] - 2 * u[1:-1] + u[:-2])
        new[0] = max(x, p[1]) * p[2]
        u, new = new, u
    return u @ u


@form
def until_all_are_close(p):
    def settled(x):
        y = np.zeros(3)
        while True:
            y, before = np.tanh(0.3 * p * y + x), y
            if np.allclose(y, before, rtol=1e-14, atol=0):
                return y.sum()

    return sum(settled(x) for x in DATA)


@form
def with_lists_that_tests_make_longer(p):
    total = 0.0
    for row in ROWS:
        times, shares = [0.0], [x * p[1] for x in DATA if x > p[0] + row[0] / 9]
        while times[-1] < 3 + row[1]:
            times.append(times[-1] + p[2] / 2)
        total += np.mean(shares) + sum(times) / len(times) + max(shares) * times[-2]
    return total


@form
def with_a_median(p):
    level = 0.0
    for row in ROWS:
        level = sorted([level * p[0] / 2 + row[0], row[1] * p[1], p[2]])[1] + level / 2
    return level


@form
def over_ragged_series(p):
    total = 0.0
    for series in SERIES:
        level = 0.0
        for x in series:
            level = p[0] * level + max(x, p[1])
        total += level * p[2] / len(series)
    return total


@form
def over_pairs_and_grids(p):
    total = 0.0
    for a, b in itertools.pairwise(DATA):
        total += max(b - a, p[0] - 1)
    for i, x in itertools.product(range(5), DATA[:9]):
        total += min(x, p[1]) * i
    for a, b in itertools.combinations(ROWS[:9], 2):
        total += max(a @ b, p[2])
    return total


@form
def over_the_rows_of_a_frame(p):
    total = 0.0
    for row in FRAME.itertuples():
        total += max(row.dose, p[0]) if row.arm == "a" else row.Index * p[1] / 100
    for _, row in FRAME.iterrows():
        total += min(row["dose"], p[2])
    for i in range(1, len(FRAME)):
        total += max(FRAME.loc[100 + i, "dose"] - FRAME.dose.iloc[i - 1], p[1] - 1)
    return total


@form
def with_replaced_fields_and_a_quiet_log(p):
    state = Motion(1.0, 0.0)
    for x in DATA:
        state = state._replace(v=state.v - 0.1 * max(state.x, x - p[0]))
        state = state._replace(x=state.x + 0.1 * np.r_[state.v, x] @ p[1:])
        LOG.debug("at %s", x)
    return state.x


PATCHY = np.where(np.random.default_rng(2).random((40, 2)) < 0.3, np.nan, ROWS[:, :2])


@form
def with_readings_that_are_partly_missing(p):
    state, spread, misfit = np.zeros(2), np.eye(2), 0.0
    for reading in PATCHY:
        spread = 0.8 * spread + p[0] * np.array([[1, 0.3], [0.3, 1]])
        seen = ~np.isnan(reading)
        if not seen.any():
            continue
        error = reading[seen] - state[seen]
        total = spread[np.ix_(seen, seen)] + p[1] * np.eye(seen.sum())
        state = state + p[2] * spread[:, seen] @ np.linalg.solve(total, error)
        misfit += error @ error
    return misfit


@form
def with_searches_in_lists(p):
    free_at, edges, total = [0.0, 0.05], [0.2, 0.5, 0.9, 1.4, 1.5], 0.0
    for x in DATA:
        server = free_at.index(min(free_at))
        free_at[server] += x * p[server]
        total += (bisect.bisect(edges, x * p[2]) + bisect.bisect_left(edges, x)) * p[2]
    for label in FRAME.index:
        total += max(FRAME.at[label, "dose"], p[0])
    return total + max(free_at)


@form
def with_a_frame_of_its_history(p):
    rows, level = [], 0
    for step, x in enumerate(DATA):
        level = level * p[0] / 2 + max(x, p[1])
        rows.append({"step": step, "level": level * p[2]})
    return pd.DataFrame(rows)["level"].mean()


def _decay(p):
    level = 5.0
    yield level
    while level > p[0]:
        level *= 1 - p[1] / 10
        yield level


class _Tank:
    def levels(self, p):
        level = 0
        for x in DATA:
            level = min(level * p[0] / 2 + x, 2 * p[1])
            yield level
        yield from _decay(p)


@form
def over_a_generator(p):
    total = 0.0
    for level in _Tank().levels(p):
        if level > 4.3 * p[2] and total > 900:
            break
        total += level**2 * p[2]
    return total


@form
def over_generators_beside_other_items(p):
    first = [(x - level) ** 2 for x, level in zip(DATA, _Tank().levels(p), strict=False)]
    second = sum(i * level for i, level in enumerate(itertools.islice(_Tank().levels(p), 30)))
    return np.mean(first) + second * p[2] + sum(_decay(p))
