import numpy as np
import pytest
from programs import PARTS, check_program, generate


@pytest.mark.parametrize(
    ("size", "seed"),
    [
        *[("tiny", seed) for seed in range(8)],
        *[("small", seed) for seed in (10, 11, 12, 13, 16, 20)],
        *[("medium", seed) for seed in (18, 20, 21)],
    ],
)
def test_every_way_to_differentiate_agrees(size, seed):
    program = generate(seed, size)
    print(program)  # shown if it fails
    check_program(program)


@pytest.mark.parametrize("seed", [22, 23, 25])
def test_large_arrays(seed):
    program = generate(seed, "large")
    print(program)
    check_program(program, backends=["native"], parts=PARTS[:3])


def test_a_seed_gives_the_same_program_again():
    first, second = generate(7), generate(7)
    assert first.source == second.source
    assert all(map(np.array_equal, first.constants.values(), second.constants.values()))
