"""Random programs with loops and branches, and a check that staging changes nothing about them.

`writer` puts a program together from the templates in `syntax`, `states` and `hazards`.
`agreement` compares it with plain Python, while `observer` notes what staging made of it.
`python -m tests.fuzz.control --help` tells how to make a long run.
"""
