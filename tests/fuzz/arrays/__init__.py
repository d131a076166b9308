"""Random array programs, large enough for their loops to be fused, vectorised and split.

`draft` keeps the values of a program as `writer` adds statements to it, and `agreement` checks the
native back end on the result. `python -m tests.fuzz.arrays --help` tells how to make a long run.
"""
