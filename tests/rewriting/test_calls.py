"""Every kind of callable is seen into. `math.sin` fails on a tracked value wherever one is not."""

import collections
import contextlib
import dataclasses
import enum
import functools
import itertools
import math
import operator
import statistics
import traceback
import typing
from math import sin

from numpy import asarray  # isort: skip

import numpy as np
import pytest
from checks import assert_close, check

import dispatchad as ad

X = np.array([0.3, 0.7, 1.9])
CASES = []


def case(f):
    CASES.append(f)
    return f


def scaled(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return math.exp(function(*args, **kwargs))

    return wrapper


class Lazy:
    def __init__(self, compute):
        self.compute = compute

    def __get__(self, instance, owner):
        value = vars(instance)[self.compute.__name__] = self.compute(instance)
        return value


class Sine:
    def __set_name__(self, owner, name):
        self.name = "_" + name

    def __get__(self, instance, owner):
        return sin(vars(instance)[self.name])

    def __set__(self, instance, value):
        vars(instance)[self.name] = sin(value)


class Base:
    stored = Sine()

    def __init__(self, v):
        self.v = sin(v)
        self.__hidden = sin(2 * v)

    def method(self, w):
        return sin(self.v * w) + self.__private() + self.__secret

    def __private(self):
        return sin(self.__hidden)

    @property
    def __secret(self):
        return sin(self.v)

    @property
    def value(self):
        return sin(self.v)

    @value.setter
    def value(self, v):
        self.v = sin(v)

    @functools.cached_property
    def cached(self):
        return sin(self.v)

    @Lazy
    def lazy(self):
        return sin(self.v)

    @classmethod
    def make(cls, v):
        return cls(sin(v))

    @staticmethod
    def static(v):
        return sin(v)

    fixed = functools.partialmethod(method, 2.0)

    @functools.singledispatchmethod
    def dispatched(self, w):
        return 0

    @dispatched.register
    def _(self, w: float):
        return sin(w)

    def __call__(self, w):
        return sin(self.v + w)

    def __add__(self, other):
        return Base(sin(self.v + getattr(other, "v", other)))

    __radd__ = __add__

    def __imul__(self, w):
        self.v = sin(self.v * w)
        return self

    def __neg__(self):
        return Base(-sin(self.v))

    def __abs__(self):
        return math.fabs(self.v)

    def __float__(self):
        return float(self.v)

    def __lt__(self, other):
        return sin(self.v) < sin(other.v)

    def __getitem__(self, i):
        return [sin(self.v), sin(2 * self.v)][i]

    def __setitem__(self, i, v):
        self.v = sin(i * v)

    def __len__(self):
        return 2 + math.floor(self.v)

    def __enter__(self):
        return sin(self.v)

    def __exit__(self, *exception):
        self.v = sin(self.v)


class Child(Base):
    def __init__(self, v):
        super().__init__(sin(v))

    def method(self, w):
        return super().method(sin(w)) + super(Child, self).value + Base.method(self, w)  # noqa: UP008

    def __radd__(self, other):
        return Base(3 * sin(self.v))

    def __iter__(self):
        yield from (sin(self.v), sin(3 * self.v))

    def __getattr__(self, name):
        if name != "missing":
            raise AttributeError(name)
        return sin(self.v)


@case
def imported_names(x):
    return sin(asarray(x, float)[0])


@case
def methods(x):
    base, child = Base.make(x[0]), Child(x[1])
    return base.method(x[1]) + child.method(x[2]) + Base.static(x[0]) + base(x[2]) + base.fixed()


@case
def properties_and_descriptors(x):
    thing = Child(x[0])
    thing.value = x[1]
    thing.value += x[2]
    thing.stored = x[2]
    return thing.value * thing.cached * thing.cached * thing.lazy * thing.stored * thing.missing


@case
def attribute_builtins(x):
    thing = Base(x[0])
    setattr(thing, "value", x[1])  # noqa: B010
    total = getattr(thing, "value", 0) + getattr(thing, "absent", 1) + hasattr(thing, "value")
    return total * operator.attrgetter("value")(thing) * operator.methodcaller("method", 2)(thing)


@case
def operator_methods(x):
    a, b = Base(x[0]), Child(x[1])
    a *= x[2]
    c = -(a + b) + (1 + a) + x[0] + sum([a, a])
    c[2] = c[1] * x[1]
    return abs(c) * float(a) * len(a) * math.cos(b) * (1 + (a < b)) * operator.add(a, 2).v


@case
def iteration_over_objects(x):
    a, b = Child(x[0])
    listed = [*Base(x[1]), *list(Child(x[2])), next(iter(Child(x[1])))]
    return a * b * sum(listed) * sum(p * q for p, q in zip(Base(x[0]), Child(x[1]), strict=True))


class Countdown:
    def __init__(self, v):
        self.v, self.left = v, 3

    def __iter__(self):
        return self

    def __next__(self):
        if not self.left:
            raise StopIteration
        self.left, self.v = self.left - 1, sin(self.v)
        return self.v


@case
def iterator_class(x):
    steps = Countdown(x[0])
    return next(steps) * sum(steps) * next(steps, 2)


@contextlib.contextmanager
def managed(v):
    yield sin(v)


@case
def context_managers(x):
    thing = Base(x[0])
    with thing as entered, managed(x[1]) as yielded, np.errstate(all="ignore"):
        total = entered * yielded
    with contextlib.ExitStack() as stack, contextlib.suppress(KeyError):
        total *= stack.enter_context(managed(x[2]))
        raise KeyError
    return total * thing.v


@dataclasses.dataclass
class Point:
    a: float
    scale: dataclasses.InitVar[float] = 2.0
    history: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(2))
    b: float = dataclasses.field(init=False, default=0.0)

    def __post_init__(self, scale):
        self.b = sin(self.a * scale)


@dataclasses.dataclass(frozen=True, slots=True, kw_only=True)
class Frozen:
    a: float

    def __post_init__(self):
        object.__setattr__(self, "a", sin(self.a))


class Shifted(Point):
    def __init__(self, a):
        super().__init__(a + 1)


class Pair(typing.NamedTuple):
    a: float
    b: float = 2.0

    def both(self):
        return sin(self.a) * self.b


@case
def data_classes(x):
    point = Point(x[0], x[1])
    point.history[1] = x[2]
    frozen = dataclasses.replace(Frozen(a=x[1]), a=x[2])
    parts = dataclasses.astuple(frozen)[0] * dataclasses.asdict(point)["b"]
    return point.history.sum() * frozen.a * Shifted(x[0]).b * parts * (point == point)


@case
def named_tuples(x):
    Local = collections.namedtuple("Local", "p q")
    return Pair(x[0])._replace(b=x[1]).both() * np.sum(Local(x[0], q=x[2])) * Pair(*x[:2]).b


class Counting(type):
    def __call__(cls, *args):
        return super().__call__(*args)


class Counted(typing.Generic[typing.AnyStr], metaclass=Counting):
    def __new__(cls, v):
        instance = super().__new__(cls)
        instance.early = sin(v)
        return instance

    def __init__(self, v):
        self.late = sin(v)


@case
def metaclass_and_new(x):
    return Counted(x[0]).early * Counted(x[1]).late


@functools.singledispatch
def generic(v):
    return 0


generic.register(np.ndarray, lambda v: sin(v[0]))
generic.register(float, lambda v: sin(2 * v))


@case
def single_dispatch(x):
    return generic(x) * generic(x[1]) * generic(float(x[2])) * Base(1).dispatched(x[0])


@scaled
@functools.lru_cache
def decorated(v, *, power=2):
    return sin(v) ** power


@case
def decorators_and_partials(x):
    @scaled
    def inner(v=sin(x[0])):  # noqa: B008
        return sin(v)

    return decorated(x[0]) * functools.partial(decorated, power=3)(x[1]) * inner()


FIRST, SECOND = (lambda v: sin(v)), (lambda v: math.cos(v))


@case
def lambdas_on_one_line(x):
    return FIRST(x[0]) * SECOND(x[1]) * (lambda a: lambda b: sin(a * b))(x[0])(x[2])


def accumulator(total):
    while True:
        total = sin(total + (yield total))


@case
def generators(x):
    running = accumulator(x[0])
    next(running)
    squares = {i: sin(v) for i, v in enumerate(x)}
    return running.send(x[1]) * sum(y for v in squares.values() if (y := sin(v)) > 0) * y


class Kind(enum.Enum):
    SINE = 1

    def apply(self, v):
        return sin(v)


@case
def match_statement(x):
    match (Kind(1), Pair(x[0], x[1]), {"k": x[2]}, -1):
        case (Kind.SINE as kind, Pair(a=float() as a, b=b), {"k": k}, -1) if sin(k) > 0:
            return kind.apply(a * b * k)
    return 0


@case
def class_in_function(x):
    class Local(Base):
        factor: float = sin(x[0])
        table = [sin(v) for v in x]  # noqa: RUF012
        table[0] += factor

        def method(self, w: "undefined" = 0) -> float:  # noqa: F821
            self.__own: float = self.factor * self.table[0]
            self.__own *= 2
            return super().method(self.__own)

    return Local(x[1]).method()


@case
def closures_and_scopes(x):
    total = 0

    def add(v, depth):
        nonlocal total
        total += sin(v)
        return depth and add(v / 2, depth - 1)

    add(x[0], 3)
    names = {"gone": 1}
    del names["gone"]
    assert "total" in locals()
    return eval(" sin(total)") * eval("f(v)", {"f": sin}, {"v": x[1]})


@functools.cache
def lattice(steps, up):
    return sin(up) if steps == 0 else (lattice(steps - 1, up) + up * lattice(steps - 1, up))


@case
def memoised_recursion(x):
    return lattice(30, x[0] / 10) + lattice(2, x[1])


@case
def higher_order_builtins(x):
    mapped = list(map(sin, map(float, filter(lambda v: sin(v) > 0.5, x))))
    reduced = functools.reduce(lambda a, b: sin(a) * b, x, 1.0)
    ordered = sorted(x, key=math.cos)
    mapped.sort(key=lambda v: -sin(v))
    return mapped[0] * reduced * ordered[0] * max(x, key=sin) * min(*x, key=math.cos)


@case
def itertools_callbacks(x):
    parts = [
        *itertools.starmap(math.hypot, itertools.pairwise(x)),
        *itertools.accumulate(x, math.atan2),
        *itertools.accumulate(x),
        *itertools.takewhile(lambda v: sin(v) < 0.5, x),
        *[next(group) for _, group in itertools.groupby(x, lambda v: sin(v) < 0.5)],
    ]
    return math.prod(parts)


@case
def statistics_module(x):
    spread = statistics.stdev(x) * statistics.pvariance(list(x)) * statistics.median(x)
    return (
        spread
        * statistics.mean(x)
        * statistics.fmean(x)
        * statistics.NormalDist(x[0], x[1]).pdf(x[2])
    )


@case
def plain_containers(x):
    table = collections.defaultdict(float)
    table["a"] += x[0]
    queue = collections.deque(x, maxlen=2)
    return table["a"] * sum(queue) * collections.OrderedDict(k=x[1])["k"]


@pytest.mark.parametrize("f", CASES)
def test_construct(f):
    check(f, X)


def test_callable_objects_as_the_function():
    check(functools.partial(lambda w, x: sin(w * x[0]), 2.0), X)
    check(Base(1.0), 0.3)
    check(Child(1.0).method, 0.3)


def test_function_that_leaks_runs_plainly():
    leaked = []

    def f(x):
        leaked.append(lambda v: (Base(v) + 1).value * np.zeros(2))
        return x[0]

    ad.gradient(f, X)
    assert type(leaked[0](1.0)) is np.ndarray


def test_evaluation_order_is_kept():
    def run(x, log):
        def note(name, value):
            log.append(name)
            return value

        table = [[0, 0]]
        note("root", table)[note("i", 0)][note("j", 1)] = note("value", x[0])
        note("root", table)[note("i", 0)][note("j", 1)] += note("value", x[1])
        note("owner", Base(1)).value *= note("value", 2)
        return note("f", sin)(note("a", table[0][1]) + note("b", 1))

    plain, recorded = [], []
    run(X, plain)
    assert_close(ad.gradient(lambda x: run(x, recorded), X), np.cos(2) * np.array([1, 1, 0]))
    assert recorded == plain


def test_traceback_shows_the_users_lines():
    def helper(v):
        return math.sqrt(-v)

    def f(x):
        y = 2 * x
        return helper(y[0])

    with pytest.raises(ValueError, match=r"math domain error|nonnegative") as caught:
        ad.gradient(f, X)
    frames = [frame for frame in traceback.extract_tb(caught.tb) if frame.filename == __file__]
    assert [frame.line for frame in frames[1:]] == ["return helper(y[0])", "return math.sqrt(-v)"]


def test_asserts_still_fail():
    def f(x):
        assert sin(x[0]) > 1, "too small"
        return x[0]

    with pytest.raises(AssertionError, match="too small"):
        ad.gradient(f, X)
