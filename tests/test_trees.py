"""Every feature opens the same containers, whatever their class."""

import collections
import dataclasses
import sys
import types
from collections.abc import Mapping

import numpy as np
import pytest
from checks import assert_close

import dispatchad as ad
from dispatchad import trees

X = np.array([0.5, -1.2, 2.0])


class Attributes(dict):
    def __init__(self, **entries):
        super().__init__(entries)
        self.__dict__ = self


class Mirroring(dict):
    def __init__(self, **entries):
        super().__init__(entries)
        vars(self).update(entries)


class Doubling(dict):
    def __init__(self, a):
        self["a"] = a / 2

    def __setitem__(self, key, value):
        super().__setitem__(key, 2 * value)


class Frozen(dict):
    def __setitem__(self, key, value):
        raise TypeError("frozen")

    def __copy__(self):
        return self


class Settings(Mapping):
    def __init__(self, **entries):
        self._entries = entries

    def __getitem__(self, key):
        return self._entries[key]

    def __iter__(self):
        return iter(self._entries)

    def __len__(self):
        return len(self._entries)


class Elsewhere(dict):
    def __init__(self, a):
        self.stored = {"a": a}

    def __getitem__(self, key):
        return self.stored[key]


class Row(list):
    def __init__(self, first, second):
        super().__init__([first, second])


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    a: float


Named = collections.namedtuple("Named", "a")


def by_key(box):
    return box["a"]


def by_name(box):
    return box.a


CONTAINERS = {
    "OrderedDict": (lambda a: collections.OrderedDict(a=a), by_key),
    "defaultdict": (lambda a: collections.defaultdict(float, a=a), by_key),
    "Counter": (lambda a: collections.Counter({"a": a}), by_key),
    "UserDict": (lambda a: collections.UserDict(a=a), by_key),
    "ChainMap": (lambda a: collections.ChainMap({}, {"a": a}), by_key),
    "proxy": (lambda a: types.MappingProxyType({"a": a}), by_key),
    "keys as attributes": (lambda a: Attributes(a=a), by_name),
    "mirrored attributes": (lambda a: Mirroring(a=a), by_name),
    "own __setitem__": (Doubling, by_key),
    "items kept elsewhere": (Elsewhere, lambda box: box.stored["a"]),
    "frozen": (lambda a: Frozen(a=a), by_key),
    "own mapping": (lambda a: Settings(a=a), by_key),
    "list subclass": (lambda a: Row("label", a), lambda box: box[1]),
    "dataclass": (Record, by_name),
    "named tuple": (Named, by_name),
}
each_container = pytest.mark.parametrize(("pack", "read"), CONTAINERS.values(), ids=CONTAINERS)


@each_container
@pytest.mark.parametrize("stop", [ad.value, ad.stop_gradient])
def test_derivatives_are_stopped_inside(stop, pack, read):
    def f(t):
        box = pack(t)
        return read(stop(box)) * read(box)

    assert ad.derivative(f, 3.0) == 3
    assert ad.derivative(ad.compile(ad.DerivativeTape(f, 3.0)), 5.0) == 5


def test_value_opens_plain_objects():
    assert ad.derivative(lambda t: t * ad.value(types.SimpleNamespace(a=t)).a, 3.0) == 3


@each_container
def test_floats_in_args_replay(pack, read):
    model = ad.prepare(lambda x, box: read(box) * (x @ x))
    for a in (1.0, 2.0, 3.0, 4.0):
        box = pack(a)
        assert_close(model.gradient(X, box), 2 * a * X)
        assert type(read(box)) is float
    assert model.recordings == 1


@each_container
def test_as_input(pack, read):
    gradient = ad.gradient(lambda p: p["b"] * read(p["box"]) ** 2, {"box": pack(3.0), "b": 1.0})
    assert gradient["b"] == 9
    if isinstance(pack(3.0), dict | list | tuple | Record):
        assert read(gradient["box"]) == 6
    else:
        assert gradient["box"] is None


@each_container
def test_as_auxiliary_output(pack, read):
    (_, aux), _ = ad.value_and_gradient(lambda t: (t * t, pack(2 * t)), 3.0, has_aux=True)
    assert type(aux) is type(pack(1.0))
    assert type(read(aux)) is np.float64
    assert read(aux) == 6


def test_state_beside_the_items_is_part_of_the_signature():
    class Scaled(dict):
        pass

    model = ad.prepare(lambda x, box, more: box.power * box["a"] * more["missing"] * x)
    for power, default in [(1, 1), (1, 1), (2, 1), (2, 3)]:
        box = Scaled(a=5.0)
        box.power = power
        more = collections.defaultdict(lambda default=default: default, b=1.0)
        assert model.derivative(1.0, box, more) == 5 * power * default


def test_a_cycle_in_args():
    model = ad.prepare(lambda x, box: box["self"]["a"] * box["a"] * x)
    for a in (2.0, 2.0, 3.0):
        box = {"a": a}
        box["self"] = box
        assert model.derivative(1.0, box) == a * a


def test_unchanged_containers_are_kept():
    log, numbers = ["text"], [1.0]
    changed = trees.mapped(lambda x: -x if type(x) is float else x, (log, numbers, sys.float_info))
    assert changed[0] is log
    assert changed[2] is sys.float_info
    assert (changed[1], numbers) == ([-1], [1])
