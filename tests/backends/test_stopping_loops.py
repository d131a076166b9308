"""Loops that stop early, and branches, built by hand and run on each back end."""

import math
import signal
import sys

import numpy as np
import pytest
from checks import BACKENDS, assert_close, finite_differences

from dispatchad import backends
from dispatchad.backends.lowering import lower
from dispatchad.backends.lowering.listing import listing
from dispatchad.backends.lowering.steps import flattened, repeats_in
from dispatchad.backends.native import jit, parts
from dispatchad.ir import INDEX, require
from dispatchad.ir.graph import graph_of
from dispatchad.ir.loop import record_loop
from dispatchad.ir.walks import compute
from dispatchad.primitives import indexing, linalg, ufuncs
from dispatchad.primitives.arithmetic import cast, where
from dispatchad.primitives.layout import permute, reduce_sum, reshape_to
from dispatchad.transforms.autodiff.seedings import BlockShape, Push, Units, differentiate
from dispatchad.transforms.optimise.simplify import SimplifyingTape

FLOAT = np.dtype(float)
GRADIENT = Units(pulls=True, shape=BlockShape.LIKE_INPUT)
BY_ROWS, BY_COLUMNS = (Units(pulls, BlockShape.MATRIX) for pulls in (True, False))
sin, greater, less = ufuncs.sin, ufuncs.greater, ufuncs.less
ZERO, ONE = np.float64(0), np.float64(1)


def at(x, index):
    if isinstance(index, int):
        return indexing.part_along(x, -1, index)
    return indexing.take(x, index, span=1, after=0)


def stored(x, index, value):
    return indexing.scatter(x, value, index, span=1, after=0)


def total(x):
    return reduce_sum(x, axes=tuple(range(-len(x.shape), 0)))


def check(condition):
    require(condition, expected=True, line="")


def while_(tape, limit, first, state, body, *outer):
    """`body(tape, counter, *state, *outer)` gives the flag, the state, and what to emit."""

    def iteration(inner, counter, now):
        flag, *rest = body(inner, counter, *now[2:], *map(inner.imported, outer))
        return [flag, counter + 1, *rest]

    return record_loop(tape, limit, [first, INDEX.type(0), *state], iteration, stops=True)[2:]


def if_(tape, condition, state, arm, *outer):
    def body(inner, _, *values):
        return [np.False_, *arm(inner, *values)]

    return while_(tape, 1, condition, state, body, *outer)


def for_(tape, count, state, body, *outer):
    return record_loop(tape, count, state, lambda inner, i, now: body(inner, i, *now, *outer))


def graph_for(program, size, *seedings):
    tape = SimplifyingTape()
    x = tape.add_input((size,), FLOAT, True)
    y = program(tape, x)
    seeds = [np.linspace(1, 2, size)]
    return graph_of(tape, [y, *differentiate(seedings, tape, [x], y, seeds)])


def runner_for(graph, backend):
    return backends.backend_for(backend).build(graph)()


def reference(graph, x):
    with np.errstate(all="ignore"):
        return graph.evaluate([x], compute)


def lone_branch(tape, x):
    (y,) = if_(tape, greater(at(x, 0), 0), [at(x, 1)], lambda _, y, x: [sin(y) * at(x, 2)], x)
    return y * y * at(x, 2)


def root_if_positive(tape, x):
    def body(inner, i, s, x):
        v = at(x, i)
        (s,) = if_(inner, greater(v, 0), [s], lambda _, s, v: [sin(s) + ufuncs.sqrt(v)], v)
        return if_(inner, less(v, 0), [s], lambda _, s, v: [s * v + sin(v)], v)

    return for_(tape, x.shape[0], [ONE], body, x)[0]


def halving(tape, x):
    def body(_, i, y, s, x):
        return [greater(y * 0.5, 0.1), y * 0.5, s + sin(y * at(x, 1))]

    return while_(tape, 40, greater(at(x, 0), 0.1), [at(x, 0), at(x, 2)], body, x)[1]


def reaches_its_limit(tape, x):
    return total(while_(tape, 3, np.True_, [x], lambda _, i, y: [np.True_, sin(y) * y])[0])


def nest(tape, x):
    """A while in a branch in a while in a counted loop, with a flag among the state."""

    def innermost(_, i, s, v):
        return [less(cast(i, FLOAT), v), sin(s) + v]

    def arm(inner, s, odd, v):
        return [*while_(inner, 20, greater(v, 0.5), [s], innermost, v), ufuncs.logical_not(odd)]

    def middle(inner, j, s, odd, i, x):
        v = at(x, j)
        return [less(j, i), *if_(inner, greater(v, 0), [s, odd], arm, v)]

    def outer(inner, i, s, odd, x):
        return while_(inner, x.shape[0], greater(i, 0), [s, odd], middle, i, x)

    s, odd = for_(tape, 4, [at(x, 1), np.False_], outer, x)
    return where(odd, s * s, s * at(x, 0))


def conditional_writes(tape, x):
    def body(inner, i, out, x):
        def arm(_, out, x, i):
            return [stored(out, i, sin(at(x, i)) * at(out, 0))]

        return if_(inner, greater(at(x, i), 0), [out], arm, x, i)

    (out,) = for_(tape, x.shape[0], [x * 2.0], body, x)
    return total(out * out)


def arrays_in_arms(tape, x):
    """An arm's kernels read what the driver holds in registers, and so does one after the arm."""
    scale, flags = at(x, 1) * at(x, 2), greater(x, 0)
    (y,) = if_(tape, at(flags, 0), [x * x], lambda _, y, s, x: [sin(y * s) + x], scale, x)
    return total(y * scale) + at(y, 3)


def reads_around_a_write(tape, x):
    def body(inner, i, out, s, x):
        old = at(out, 1)

        def arm(_, out, x, i):
            return [stored(out, i, at(x, i) * at(x, 0))]

        (out,) = if_(inner, greater(at(x, i), 0), [out], arm, x, i)
        return [out, s + old * at(out, 1)]

    return for_(tape, x.shape[0], [x + 1.0, ZERO], body, x)[1]


def emits_until_negative(tape, x):
    def body(_, i, n, x):
        return [greater(at(x, i), 0), n + 1, at(x, i) * at(x, 0)]

    n, stack = while_(tape, x.shape[0], greater(at(x, 0), 0), [INDEX.type(0)], body, x)
    return total(where(less(np.arange(x.shape[0]), n), sin(stack), ZERO))


PROGRAMS = [
    lone_branch,
    root_if_positive,
    halving,
    reaches_its_limit,
    nest,
    conditional_writes,
    arrays_in_arms,
    reads_around_a_write,
    emits_until_negative,
]


def points(size):
    x = np.random.default_rng(size).uniform(0.2, 2.5, size)
    mixed = x * np.resize([1, 1, -1, 1, -1], size)
    return [mixed, -x, x, -mixed]


def assert_as_reference(graph, size, backend):
    runner = runner_for(graph, backend)
    for x in points(size):
        assert runner.run(x)
        for found, expected in zip(runner.outputs, reference(graph, x), strict=True):
            assert_close(np.asarray(found), expected)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("size", [5, 20])
@pytest.mark.parametrize("program", PROGRAMS)
def test_first_derivatives(program, size, backend):
    assert_as_reference(graph_for(program, size, GRADIENT), size, backend)
    assert_as_reference(graph_for(program, size, Push()), size, backend)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("second", [BY_ROWS, BY_COLUMNS], ids=["rows", "columns"])
@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.slow
def test_hessians(program, second, backend):
    size = 18 if second is BY_COLUMNS else 5
    assert_as_reference(graph_for(program, size, GRADIENT, second), size, backend)


@pytest.mark.parametrize("second", [BY_ROWS, BY_COLUMNS], ids=["rows", "columns"])
@pytest.mark.parametrize("program", PROGRAMS)
def test_the_reference_agrees_with_finite_differences(program, second):
    graph, first = graph_for(program, 5, GRADIENT, second), graph_for(program, 5, GRADIENT)
    for x in points(5):
        _, gradient, hessian = reference(graph, x)
        assert_close(gradient, finite_differences(lambda x: reference(first, x)[0], x)[0], 1e-6)
        assert_close(hessian, finite_differences(lambda x: reference(first, x)[1], x), 1e-6)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("seeding", [BY_ROWS, BY_COLUMNS], ids=["rows", "columns"])
def test_jacobian_of_repeated_squaring(seeding, backend):
    def program(tape, x):
        def body(_, i, y):
            return [less(at(y * y, 0), 100), y * y]

        return while_(tape, 50, less(at(x, 0), 100), [x], body)[0]

    runner = runner_for(graph_for(program, 3, seeding), backend)
    for first, power in [(2.0, 8), (200.0, 1), (11.0, 2)]:
        x = np.array([first, 0.5, -1.1])
        assert runner.run(x)
        assert_close(np.asarray(runner.outputs[1]), np.diag(power * x ** (power - 1)))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_guard_counts_only_in_an_arm_that_runs(backend):
    def arm(_, s, v):
        check(less(v, 5))
        return [s + v]

    def program(tape, x):
        def body(inner, i, s, x):
            check(greater(at(x, i), -5))
            return if_(inner, greater(at(x, 0), 0), [s], arm, at(x, i))

        return for_(tape, 3, [ZERO], body, x)[0]

    runner = runner_for(graph_for(program, 3, GRADIENT), backend)
    assert runner.run(np.array([-1.0, 9, 9])) and runner.run(np.array([1.0, 2, 3]))
    assert not runner.run(np.array([1.0, 9, 3]))
    assert not runner.run(np.array([1.0, -9, 3])) and not runner.run(np.array([-1.0, -9, 3]))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_failed_guard_ends_an_endless_loop(backend):
    def body(_, i, y):
        check(less(y, 10))
        return [np.True_, y + 1.0]

    graph = graph_for(lambda tape, x: while_(tape, 2**60, np.True_, [at(x, 0)], body)[0], 2)
    assert not runner_for(graph, backend).run(np.ones(2))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("index", [INDEX.type(10**12), np.array([0, -(10**12)])])
def test_a_constant_index_out_of_range_in_an_arm(index, backend):
    def arm(_, s, table, index):
        check(less(total(ufuncs.absolute(index)), 3))
        return [s + total(at(table, index))]

    def program(tape, x):
        (s,) = if_(tape, greater(at(x, 0), 0), [ONE], arm, x, index)
        return if_(tape, greater(at(x, 0), 0), [s], arm, np.arange(3.0), index)[0]

    runner = runner_for(graph_for(program, 3), backend)
    assert runner.run(-np.ones(3)) and runner.outputs[0] == 1
    assert not runner.run(np.ones(3))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_skipped_arm_shares_no_factorisation(backend):
    def program(tape, x):
        a, b = reshape_to(x, (2, 2)) + 5 * np.eye(2), np.ones((2, 1))
        (y,) = if_(tape, greater(at(x, 0), 0), [b], lambda _, b, a: [linalg.solve(a, b)], a)
        return total(linalg.solve(permute(a, [1, 0]), y))

    assert_as_reference(graph_for(program, 4), 4, backend)


def test_a_branch_has_no_counter():
    def program(tape, x):
        return if_(tape, greater(at(x, 0), 0), [sin(at(x, 1))], lambda _, y: [y * y])[0]

    assert listing(lower(graph_for(program, 2))).splitlines()[2:-1] == [
        "if buffer1:",
        "    buffer3 = multiply(buffer2, buffer2)",
        "    buffer2 = copy(buffer3)",
    ]


@pytest.mark.parametrize("seedings", [(), (GRADIENT,), (Push(),), (Push(through_gradient=True),)])
@pytest.mark.parametrize("program", [conditional_writes, reads_around_a_write, root_if_positive])
def test_no_iteration_passes_over_a_large_array(program, seedings):
    lowered = lower(graph_for(program, 1000, *seedings), for_vectors=True)
    repeated = [step for loop in repeats_in(lowered.steps) for step in flattened(loop.body)]
    whole = [step for step in repeated if not step.primitive.writes]
    assert max(math.prod(step.out.shape) for step in whole) == 1, listing(lowered)


@pytest.fixture
def modules(monkeypatch):
    """The text and effort of each module that is compiled."""
    found, compile_text = [], jit.Code.__init__

    def note(code, text, effort, **options):
        found.append((text, effort))
        compile_text(code, text, effort, **options)

    monkeypatch.setattr(jit.Code, "__init__", note)
    return found


def assert_needs_no_fallback(graph, inputs):
    runner = runner_for(graph, "native")
    for x in inputs:
        assert runner._enter(x) is True


def test_an_unselected_nan_needs_no_fallback():
    def body(_, i, s, x):
        return [s * 0.5 + where(greater(at(x, i), 0), ufuncs.sqrt(at(x, i)) * s, s)]

    graph = graph_for(lambda tape, x: for_(tape, 20, [ONE], body, x)[0], 20, GRADIENT)
    assert_needs_no_fallback(graph, points(20))


def test_a_quotient_keeps_the_shortcuts(modules):
    def body(_, i, s, x):
        u = s * at(x, i) + at(x, 0)
        return [u / (1.0 + u * u)]

    runner_for(graph_for(lambda tape, x: for_(tape, 20, [ONE], body, x)[0], 20, GRADIENT), "native")
    assert "select" in modules[-1][0] and "insertelement" not in modules[-1][0]


@pytest.mark.parametrize("longest", [2500, 10], ids=["fully", "quickly"])
def test_a_hot_loop_is_optimised_in_a_long_driver(longest, modules, monkeypatch):
    def body(_, i, s, x):
        return [where(greater(at(x, i), 0), ufuncs.sqrt(at(x, i)) * s, by_factorising(s))]

    def by_factorising(s):
        return total(linalg.cholesky(reshape_to(s * s + 1.0, (1, 1))))

    def program(tape, x):
        y = at(x, 0)
        for k in range(400):
            y = sin(y) + at(x, k % 20) if k != 200 else for_(tape, 20, [y], body, x)[0]
        return y

    monkeypatch.setattr(parts, "_LONGEST_OPTIMISED", longest)
    assert_as_reference(graph_for(program, 20, GRADIENT), 20, "native")
    (hot, high), (rest, low) = [(text, effort) for text, effort in modules if "@part" in text]
    assert (high, low) == (2, 0) and "@llvm.sqrt.f64(double %" not in rest
    assert hot.count("\n") < rest.count("\n") and ("optnone" in hot) == (longest == 10)


def test_a_short_loop_does_not_look_for_signals(modules):
    runner_for(graph_for(nest, 20, GRADIENT), "native")
    assert not any("@poll" in text for text, _ in modules)


def test_rows_that_were_not_reached_need_no_fallback():
    def program(tape, x):
        (stack,) = if_(tape, greater(at(x, 0), 0), [], lambda _, x: [x * x], x)
        return [stack, sin(stack)]

    tape = SimplifyingTape()
    x = tape.add_input((20,), FLOAT, True)
    gradient = differentiate((GRADIENT,), tape, [x], root_if_positive(tape, x))
    runner = runner_for(graph_of(tape, [*program(tape, x), *gradient]), "native")
    for garbage in (np.nan, 1e300):
        runner.outputs[0][...] = garbage
        assert runner._enter(-np.ones(20)) is True


def spinning(counts, stops):
    """A nest of loops whose innermost runs only if `x[0] > 0`, and then practically for ever."""

    def level(tape, depth, y):
        if depth == len(counts):
            return [sin(y) + 1.0]
        if not stops:
            return for_(tape, counts[depth], [y], lambda inner, _, y: level(inner, depth + 1, y))
        return while_(
            tape, counts[depth], np.True_, [y], lambda t, _, y: [np.True_, *level(t, depth + 1, y)]
        )

    def program(tape, x):
        return if_(tape, greater(at(x, 0), 0), [at(x, 1)], lambda t, y: level(t, 0, y))[0]

    return graph_for(program, 2)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
@pytest.mark.parametrize("stops", [False, True])
@pytest.mark.parametrize("counts", [(10**13,), (10**12, 5), (3, 10**12), (300,) * 5])
def test_ctrl_c_stops_a_native_loop(counts, stops):
    runner = runner_for(spinning(counts, stops), "native")
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        for _ in range(2):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
                runner.run(np.ones(2))
            assert runner.run(np.array([-1.0, 7.0])) and runner.outputs[0] == 7
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def test_a_loop_goes_on_after_looking_for_signals():
    graph = graph_for(lambda t, x: for_(t, 10**8, [at(x, 0)], lambda _, i, y: [y + 1.0])[0], 2)
    runner = runner_for(graph, "native")
    assert runner.run(np.ones(2)) and runner.outputs[0] == 10**8 + 1


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory in Linux's units")
@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_rows_that_are_not_reached_take_no_memory(backend):
    def program(tape, x):
        def body(_, i, y):
            return [less(i, 3), sin(y)]

        return total(while_(tape, 2_000_000, np.True_, [x], body)[0])

    def resident():
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * 4096

    make = backends.backend_for(backend).build(graph_for(program, 4, GRADIENT, BY_COLUMNS))
    before, runner = resident(), make()
    assert runner.run(np.ones(4))
    assert resident() - before < 40e6  # of 320 MB


def test_one_element_of_a_loops_state_is_not_filled_directly():
    """All of the state would be written into the caller's array of one element."""
    tape = SimplifyingTape()
    x = tape.add_input((3,), FLOAT, True)
    (y,) = for_(tape, 2, [x], lambda _, i, y: [sin(y)])
    runner = runner_for(graph_of(tape, [total(y), at(y, 0)]), "native")
    assert runner.run_into is None
    assert runner.run(np.ones(3))
    assert_close(runner.outputs[1], np.sin(np.sin(1)))
