"""Series and DataFrames, which hold tracked values in columns of an extension type.

So pandas itself aligns, joins, groups and selects, and asks the columns for each step that reads
their numbers.
"""

from dispatchad.overloads.pandas import calls, expressions, functions, watching

__all__ = ["calls", "expressions", "functions", "watching"]
