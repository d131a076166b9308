import numpy as np
import pytest
from checks import assert_close

import dispatchad as ad
from dispatchad.ir import Graph, Tape, require
from dispatchad.ir.graph import finished, graph_of
from dispatchad.ir.loop import Loop, record_loop
from dispatchad.ir.verifier import MalformedGraphError
from dispatchad.primitives import ufuncs
from dispatchad.transforms.autodiff.seedings import BlockShape, Units
from dispatchad.transforms.pipeline import derivative_of

FLOAT = np.dtype(float)
HESSIAN = (Units(True, BlockShape.LIKE_INPUT), Units(False, BlockShape.MATRIX))


def straight(factor=2.0, shape=(3,)):
    tape = Tape()
    x = tape.add_input(shape, FLOAT, True)
    ufuncs.cos(x)
    require(ufuncs.less(ufuncs.tan(tape.add_input((), FLOAT, False)), 9), expected=True, line="")
    return finished(tape, [ufuncs.sin(x) * factor])


def looped(count=4):
    """The state is a power of x and a count, and each iteration emits the power's sine."""
    tape = Tape()
    x = tape.add_input((), FLOAT, True)

    def iteration(_, counter, state):
        return [state[0] * x, state[1] + 1, ufuncs.sin(state[0])]

    return finished(tape, record_loop(tape, count, [x, np.float64(0)], iteration))


def names(graph):
    return [entry.primitive.name for entry in graph.instructions]


def test_evaluate():
    assert_close(straight().evaluate([np.ones(3), np.float64(0)])[0], np.full(3, 2 * np.sin(1)))
    power, count, sines = looped().evaluate([np.float64(2)])
    assert (power, count) == (32, 4)
    assert_close(sines, np.sin([2, 4, 8, 16]))


def test_evaluating_on_a_tape_records_the_same_graph():
    graph, tape = looped(), Tape()
    again = finished(tape, graph.evaluate(tape.inputs_like(graph.inputs)))
    assert again.digest() == graph.digest()


def test_live_keeps_guards():
    assert names(straight().live()) == ["tan", "less", "guard", "sin", "multiply"]


def test_live_looks_into_loops_and_leaves_the_original_alone():
    graph = looped()
    before = graph.digest()
    counting = Graph(graph.inputs, graph.instructions, graph.outputs[1:2]).live()
    assert names(counting.instructions[0].primitive.body) == ["add"]
    assert counting.evaluate([np.float64(2)]) == [4]
    assert graph.digest() == before


def test_only_results_that_depend_on_an_active_operand_are_active():
    assert [y.active for y in looped().outputs] == [True, False, True]


def test_digest():
    assert straight().digest() == straight().digest()
    others = [straight(), straight(3.0), straight(shape=(4,)), looped(), looped(5)]
    assert len({graph.digest() for graph in others}) == len(others)


def test_differentiating_changes_no_graph():
    def f(x):
        for _ in range(200):
            x = np.sin(x) * x[0]
        return x.sum()

    graph = ad.GradientTape(f, np.ones(3))._latest().graph
    before = graph.digest()
    first, second = (derivative_of(graph, HESSIAN).graph for _ in range(2))
    assert graph.digest() == before
    assert "loop" in names(first)
    assert first.digest() == second.digest()


def test_printing():
    assert str(looped()).splitlines() == [
        "v0: float64[] = input",
        "v1 = loop[count=4, state=2](v0, 0.0, v0)",
        "    v2: int64[] = input",
        "    v3: float64[] = input",
        "    v4: float64[] = input",
        "    v5: float64[] = input",
        "    v6: float64[] = multiply(v3, v5)",
        "    v7: float64[] = add(v4, 1)",
        "    v8: float64[] = sin(v3)",
        "    return v6, v7, v8",
        "v9: float64[] = result(v1, index=0)",
        "v10: float64[] = result(v1, index=1)",
        "v11: float64[4] = result(v1, index=2)",
        "return v9, v10, v11",
    ]


def with_wrong_shape():
    tape = Tape()
    x = tape.add_input((3,), FLOAT, True)
    return graph_of(tape, [tape.append(ufuncs.sin, (x,), {}, (4,), FLOAT)])


def with_state_that_changes_type():
    tape = Tape()
    x = tape.add_input((), FLOAT, True)
    return finished(tape, record_loop(tape, 2, [x], lambda _, i, state: [state[0] * np.ones(2)]))


def with_wrong_operand():
    loop, tape = looped().instructions[0].primitive, Tape()
    x = tape.add_input((2,), FLOAT, True)
    return finished(tape, tape.append_compound(Loop(4, loop.body, 2), [x, x, x]))


def changed(graph, inputs=slice(None), instructions=lambda entries: entries):
    return Graph(graph.inputs[inputs], instructions(graph.instructions), graph.outputs[:1])


@pytest.mark.parametrize(
    ("make", "fault"),
    [
        (lambda: changed(straight(), inputs=slice(1)), "read before"),
        (lambda: changed(straight(), instructions=lambda x: x[::-1]), "read before"),
        (lambda: changed(straight(), instructions=lambda x: x[:-1]), "read before"),
        (lambda: changed(straight(), instructions=lambda x: x + x[:1]), "defined twice"),
        (lambda: changed(looped(), instructions=lambda x: x[:-1]), "just its results"),
        (with_wrong_shape, "its operands give"),
        (with_state_that_changes_type, "do not fit"),
        (with_wrong_operand, "is given"),
    ],
)
def test_every_new_graph_is_verified_in_the_tests(make, fault):
    with pytest.raises(MalformedGraphError, match=fault):
        make()
