"""Running primitives as machine code, and seeing which steps it leaves to NumPy."""

import numpy as np
from checks import gradient_graph

import dispatchad as ad
from dispatchad import backends
from dispatchad.backends.native.machine import Machine
from dispatchad.ir.graph import graph_of
from dispatchad.transforms.optimise.simplify import SimplifyingTape


def graph_for(f, *arrays):
    """`f` is written in primitives."""
    tape = SimplifyingTape()
    return graph_of(tape, [f(*[tape.add_input(x.shape, x.dtype, False) for x in arrays])])


def on_host(graph):
    return sorted({step.primitive.name for step in Machine(graph, True).on_host})


def gradient_on_host(f, x):
    return on_host(gradient_graph(ad.GradientTape(f, x)._latest()))


def compiled(f, *arrays):
    """`f` for arrays like these, with no step on the host. It gives None if a guard fails."""
    runner = backends.backend_for("native").build(graph_for(f, *arrays))()
    assert not runner._copies, "NumPy reads an input"
    return lambda *arrays: runner.outputs[0].copy() if runner.run(*arrays) else None


def natively(f, *arrays):
    assert on_host(graph_for(f, *arrays)) == []
    return compiled(f, *arrays)(*arrays)


def assert_identical(actual, expected):
    """Down to the dtype and the sign of a zero."""
    np.testing.assert_array_equal(actual, expected, strict=True)
    is_zero = expected == 0
    assert np.array_equal(np.signbit(actual)[is_zero], np.signbit(expected)[is_zero])
