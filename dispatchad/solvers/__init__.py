"""What the overloads of root finders, quadratures and ODE solvers share.

The function that a solver is given is recorded once for each path through it (`inner`). The solver
then runs on plain numbers, and the outer tape gets a single instruction (`problems`), whose
derivatives solve further problems made from the derivatives of those recordings (`formulas`).
"""
