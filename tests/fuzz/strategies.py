"""Programs for Hypothesis. It shrinks one by dropping statements and lowering their bytes."""

import contextlib
from unittest import mock

import hypothesis
from hypothesis import strategies as st

from .choices import Choices
from .draft import UNFIT, Draft
from .program import Setting
from .statements import Statements

# Native code unrolls up to 16 elements, recomputes from 1,024 and fuses stencils from 20,000.
SHAPES = {
    "tiny": [
        (2,),
        (),
        (1,),
        (5,),
        (8,),
        (12,),
        (14,),
        (16,),
        (2, 2),
        (3, 4),
        (1, 3),
        (4, 1),
        (7, 2),
    ],
    "odd": [(2, 3, 2), (0,), (3, 0), (0, 6), (1, 1, 1)],
    "small": [
        (17,),
        (27,),
        (42,),
        (5, 5),
        (9, 9),
        (17, 3),
        (3, 20),
        (24, 2),
        (4, 3, 5),
        (6, 2, 2, 3),
    ],
    "medium": [(1030,), (2500,), (18, 18), (40, 40), (33, 50), (400, 3), (2, 600), (12, 10, 11)],
    "large": [(20_001,), (32_000,), (180, 180), (11_000, 3), (32, 32, 32)],
    "huge": [(200_003,), (450, 450), (70_000, 3)],  # split across cores
}
_USUAL_SIZES = ["tiny"] * 44 + ["odd"] * 4 + ["small"] * 14 + ["medium"] * 2
# These hold no matrix, and so suit any size.
_PRODUCTS = ["gradient"] * 9 + ["derivative"] * 3 + ["hvp"]
_MATRICES = ["jacobian", "sparse jacobian"] * 2 + ["hessian", "hessian", "sparse hessian"]
_VARIATION = "hypothesis.internal.conjecture.engine.ConjectureRunner.generate_mutations_from"


def _setting(choices, size):
    size = size or ("large" if choices.chance(0.004) else choices.pick(_USUAL_SIZES))
    has_matrices = size in ("tiny", "odd", "small") and choices.chance(0.22)
    return Setting(
        shape=choices.pick(SHAPES[size]),
        operator=choices.pick(_MATRICES if has_matrices else _PRODUCTS),
        dtype="float32" if choices.chance(0.12) else "float64",
        layout=choices.pick(["contiguous"] * 5 + ["strided", "reversed", "unaligned"]),
        backends=("numpy", "native", *["jax"] * choices.chance(0.012)),
        rolls_eagerly=choices.chance(0.8),
        saves_memory=choices.chance(0.4),
        optimises=choices.chance(0.05),
        goes_far=choices.chance(0.25),
        seed=choices.below(60_000),
    )


def _bytes(count):
    return st.binary(min_size=count, max_size=count)


@st.composite
def programs(draw, longest, size=None, loops=1, **fixed):
    """`longest` bounds the statements; a loop is one.

    `loops` multiplies the weight of loops among them, and `fixed` are fields of the setting.
    """
    draft = Draft(_setting(Choices(draw(_bytes(16))), size)._replace(**fixed))
    for data in draw(st.lists(_bytes(96), min_size=1, max_size=longest)):
        with contextlib.suppress(*UNFIT):
            Statements(draft, data).write(loops)
    return draft.finish(Statements(draft, draw(_bytes(8))).output())


def for_programs(check, count, seed, longest=8, **options):
    """Call `check` on `count` programs. If it raises, the error shows the program, shrunk."""

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(programs(longest, **options))
    def attempt(program):
        hypothesis.note(str(program))
        check(program)

    # Hypothesis would follow each fresh draw with several variations, too alike to be worth it.
    with mock.patch(_VARIATION, lambda *_: None):
        attempt()
