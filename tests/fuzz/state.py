"""Random programs that read outside state, with changes to that state between calls.

    python -m tests.fuzz.state FIRST_SEED COUNT

A program reaches a leaf through a chain of holders, each read in one of the ways that Python has,
and makes a factor of it. The factor times a sum of squares is its result, so the plain function
tells the gradient too. The plain function runs on a twin of the state, as it may change that state.
"""

import linecache
import random
import sys
import warnings
from collections import Counter

import numpy as np

import dispatchad as ad

PRELUDE = """
import collections, copy, dataclasses, functools, itertools, math, operator, types
from concurrent.futures import ThreadPoolExecutor
import numpy as np, pandas as pd, scipy.sparse

class Plain:
    def __init__(self, a): self.a = a
    def get(self): return self.a
    def __call__(self): return self.a
    def __iter__(self): return iter([self.a])
    def __getitem__(self, key): return self.a
    def __neg__(self): return self.a
    def __enter__(self): return self.a
    def __exit__(self, *_): pass
    @property
    def p(self): return self.a

class Slotted:
    __slots__ = ("a",)
    def __init__(self, a): self.a = a

class Forwarding:
    def __init__(self, a): self.inner = {"a": a}
    def __getattr__(self, name):
        if name == "a":
            return self.inner[name]
        raise AttributeError(name)

@dataclasses.dataclass
class Record:
    a: object
    rate: float = 0.5

def inheriting(a):
    a = staticmethod(a) if callable(a) else a
    return type("Child", (type("Base", (), {"a": a, "__module__": __name__}),), {})()

def closing(a):
    def get(): return a
    return get

def defaulting(a):
    def get(b=a): return b
    return get

def module(a):
    made = types.ModuleType("settings")
    made.a = a
    return made

def keyword(a, **_): return a
exec("def sourceless(h): return h.a")
calls, history = 0, []
"""

# For each kind of holder: how it is made, the plain way to its content, how that is replaced, and
# statements that take `h` from the holder to its content.
HOLDERS = [
    ("{{'a': {}, 'b': 1}}", "{}['a']", None, [
        "h = h['a']", "h = h.get('a')", "h = dict(h)['a']", "h = {**h}['a']", "h = keyword(**h)",
        "h = list(h.values())[0]", "h = h.copy()['a']", "h = [v for k, v in h.items()][0]",
        "h = operator.itemgetter('a')(h)", "h = copy.copy(h)['a']", "h = (h | {})['a']",
        "match h:\n        case {'a': h}: pass", "h = h['a'] if 'a' in h else None",
        "h = types.SimpleNamespace(**h).a", "h = next(map(h.get, 'a'))", "h = eval('a', {}, h)",
    ]),
    ("[0, {}]", "{}[1]", None, [
        "h = h[1]", "h = h[-1]", "_, h = h", "h = h[1:][0]", "h = [*h][1]", "h = (h + [])[1]",
        "h = next(reversed(h))", "h = list(zip(h, h))[1][0]", "h = dict(enumerate(h))[1]",
        "for h in h: pass", "[(_, h)] = [h]", "h = next(itertools.islice(h, 1, None))",
        "match h:\n        case [_, h]: pass", "h = (lambda *a: a[1])(*h)", "h = tuple(h)[1]",
        "h = functools.reduce(lambda a, b: b, h)", "for _, h in [h]: pass",
    ]),
    ("collections.deque([{}])", "{}[0]", None, ["h = h[0]", "(h,) = h", "h = list(h)[0]"]),
    ("Plain({})", "{}.a", None, [
        "h = h.a", "h = h.get()", "h = h()", "(h,) = h", "h = h[0]", "h = -h", "h = h.p",
        "h = vars(h)['a']", "h = h.__dict__['a']", "h = getattr(h, 'a')", "h = copy.copy(h).a",
        "h = sourceless(h)", "with h as h: pass",
        "match h:\n        case Plain(a=h): pass", "h = functools.partial(Plain.get, h)()",
        "h = operator.attrgetter('a')(h)", "h = next(itertools.chain.from_iterable([h]))",
        "with ThreadPoolExecutor(1) as pool: h = pool.submit(h.get).result()",
    ]),
    ("Slotted({})", "{}.a", None, ["h = h.a", "h = copy.copy(h).a", "h = sourceless(h)"]),
    ("Forwarding({})", "{}.a", "{}.inner['a'] = {}", ["h = h.a", "h = sourceless(h)"]),
    ("Record({})", "{}.a", None, [
        "h = h.a", "h = dataclasses.replace(h, rate=1.0).a", "h = keyword(**vars(h))",
        "match h:\n        case Record(h): pass",
    ]),
    ("types.SimpleNamespace(a={})", "{}.a", None, ["h = h.a", "h = keyword(**vars(h))"]),
    ("inheriting({})", "{}.a", "type({}).__base__.a = vars(type(inheriting({})).__base__)['a']", [
        "h = h.a", "h = type(h).a", "h = type(h)().a", "h = sourceless(h)",
    ]),
    ("closing({})", "{}()", "{}.__closure__[0].cell_contents = {}", [
        "h = h()", "h = next(itertools.starmap(h, [()]))", "h = collections.defaultdict(h)[0]",
    ]),
    ("defaulting({})", "{}()", "{}.__defaults__ = ({},)", ["h = h()", "h = operator.call(h)"]),
    ("module({})", "{}.a", None, ["h = h.a", "h = vars(h)['a']", "h = sourceless(h)"]),
    ("functools.partial(keyword, a={})", "{}()", "{}.keywords['a'] = {}", ["h = h()"]),
]  # fmt: skip

# For each kind of leaf: how it is made from a number, how that is changed, and its factors.
LEAVES = [
    ("float({})", None, [
        "h", "math.exp(h / 9)", "2 if (h > 4) is True else 3", "{'k%d' % int(h): 1}.get('k3', 2)",
        "len(f'{int(h) ** 3}')", "np.full(2, h).sum()",
    ]),
    ("{}", None, ["h", "len(range(h))", "1 + (h in (2, 3, 5, 7))", "2 if 1 < h < 5 else 3"]),
    ("np.full(4, float({}))", "{}[:] = {}", [
        "h[1]", "h.sum()", "copy.deepcopy([h])[0][0]", "np.mean(h[::2])", "max(h)",
        "float(h.T[0])", "h.tolist()[2]",
        "np.sum(h * one)", "np.asarray(h).reshape(2, 2)[1, 0]", "sum(v for v in h)", "(-h)[0]",
        "np.interp(0.5, [0, 1, 2, 3], h)", "h[np.argmax(x)]", "np.dot(h, one * np.ones(4))",
    ]),
    ("np.full((40, 30), float({}))", "{}[...] = {}", [
        "np.mean(h * one)", "np.mean(h.T @ (one * np.ones(40)))", "h[3, 4]", "h[:, 2].sum()",
        "h.dot(one * np.ones(30))[0]", "np.mean(np.multiply(one, h[2:]))", "np.mean(one + h)",
        "sum(row @ (one * np.ones(30)) for row in h)", "np.einsum('ij,->', h, one)",
    ]),
    ("[float({})] * 40", "{}[:] = [float({})] * 40", ["np.mean(h)", "sum(h)", "np.array(h)[3]"]),
    ("{{{}}}", "{0}.clear(); {0}.add({1})", ["max(h)", "sum(h)", "1 + (3 in h)"]),
    ("pd.DataFrame({{'y': [float({})] * 2, 'name': ['a', 'b']}})", "{}.loc[:, 'y'] = float({})", [
        "h['y'].sum()", "h.y.values[0]", "h.loc[0, 'y']", "h[['y']].to_numpy().sum()",
        "h[h.name == 'a']['y'].sum()", "h.query('name == \"b\"').y.sum()",
    ]),
    ("scipy.sparse.csr_array(np.eye(2) * float({}))", "{}.data[:] = {}", [
        "h.sum()", "(h @ (one * np.ones(2)))[0]", "h.data[0]", "h.toarray()[1, 1]",
    ]),
    ("itertools.cycle([{}, 1, 2])", "next({0})", ["next(h)", "list(itertools.islice(h, 2))[1]"]),
    ("[{}, 1, 2]", "{}[0] = {}", ["h.append(h.pop(0)) or h[0]"]),
]  # fmt: skip

ASIDES = [
    "calls += 1",
    "history.append(calls)",
    "if calls % 2 == 0:\n        history.append(f'{x[0]:.3f}')",
    "match (x[0] > 0).item():\n        case False: raise AssertionError",
    "rows = [[0.0]]; rows[-1][rows.append([1.0]) or 0] = x[0]; assert rows[1] == [1.0]",
]


def program(rng):
    """The source, and functions that each give a statement which changes the state."""
    holders, (leaf, in_place, factors) = (
        rng.choices(HOLDERS, k=rng.randint(1, 3)),
        rng.choice(LEAVES),
    )

    def made(level, number):
        return (
            holders[level][0].format(made(level + 1, number))
            if holders[level:]
            else leaf.format(number)
        )

    def path(level):
        return holders[level - 1][1].format(path(level - 1)) if level else "state"

    def change(number):
        level = rng.randint(0, len(holders) + bool(in_place))
        if level > len(holders):
            return in_place.format(path(level - 1), number)
        if level and holders[level - 1][2]:
            return holders[level - 1][2].format(path(level - 1), made(level, number))
        return f"{path(level)} = {made(level, number)}"

    is_given = rng.random() < 0.4
    lines = [
        "global calls",
        "one = x[0] ** 0",
        "h = given" if is_given else "h = state",
        *rng.sample(ASIDES, rng.randint(0, 2)),
        *[rng.choice(holder[3]) for holder in holders],
        f"return ({rng.choice(factors)}) * np.sum(x**2)",
    ]
    body = "".join(f"    {line}\n" for line in lines)
    return f"{PRELUDE}state = {made(0, 3)}\ndef f(x, given=None):\n{body}", is_given, change


def check_seed(seed):
    """Raise unless each call gives what the plain function does. Returns some counts."""
    rng = random.Random(seed)
    source, is_given, change = program(rng)
    name = f"<state {seed}>"
    linecache.cache[name] = (len(source), None, source.splitlines(True), name)
    own, twin = ({"__name__": "program"} for _ in range(2))
    for namespace in (own, twin):
        exec(compile(source, name, "exec"), namespace)
    model, story = ad.prepare(own["f"], backend="numpy"), [source[len(PRELUDE) :]]
    for call in range(12):
        if call % 3 == 0 and call:
            story.append(change(rng.randint(2, 8)))
            exec(story[-1], own), exec(story[-1], twin)
        x = np.array([1.0, 2.0]) + call / 8
        expected = twin["f"](x, *[twin["state"]] * is_given)
        story.append("call")
        try:
            value, gradient = model.value_and_gradient(x, *[own["state"]] * is_given)
            np.testing.assert_allclose([value, *gradient], expected * np.r_[1, 2 * x / (x @ x)])
        except Exception as error:
            error.add_note("\n".join([f"seed {seed}", *story]))
            raise
    del linecache.cache[name]
    return Counter(programs=1, replayed=model.recordings <= 4)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    counts = Counter(failures=0)
    warnings.simplefilter("error")
    for seed in range(first, first + count):
        try:
            counts.update(check_seed(seed))
        except Exception as error:
            counts["failures"] += 1
            print(f"{error!r:.300}", *getattr(error, "__notes__", ()), sep="\n", flush=True)
    print(dict(counts))
    sys.exit(counts["failures"] > 0)
