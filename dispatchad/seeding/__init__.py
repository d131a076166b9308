"""The dispatch tables over result, output and input types.

A result type of your own joins in by adding a method to `extract_result_` (or, to control the
sweep, to `seeded_reverse_pass_`). It then works with functions, tapes and compiled tapes.
"""

from dispatchad.seeding.extraction import construct_result, extract_result_, extract_result_value_
from dispatchad.seeding.passes import seeded_reverse_pass_

__all__ = ["construct_result", "extract_result_", "extract_result_value_", "seeded_reverse_pass_"]
