"""Random NumPy programs, and a check that every way to differentiate one agrees.

`strategies` draws bytes with Hypothesis, and `statements`, `loops` and `expressions` write a
`Program` from them. `agreement` checks it, while `memory` watches the buffers.
`python -m tests.fuzz --help` tells how to make a long run. The programs of `arrays` are
large enough to be vectorised and split across threads.
"""
