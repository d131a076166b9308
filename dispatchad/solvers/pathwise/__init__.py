"""Solvers whose inner function cannot be staged, as when it has an effect.

That function is recorded once for each path through it (`inner`). The solver then runs on plain
numbers, and the outer tape gets a single instruction (`problems`), whose derivatives solve further
problems made from the derivatives of those recordings (`formulas`).
"""
