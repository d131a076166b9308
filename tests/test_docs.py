import importlib.util
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import integrate, optimize

import dispatchad as ad
from dispatchad import seeding

ROOT = Path(__file__).parents[1]
MANUAL = sorted(ROOT.glob("docs/*.md"))
EXAMPLE = re.compile(r"```python\n(.*?)```", re.DOTALL)
PRINTED = re.compile(r"```text\n(.*?)```", re.DOTALL)
PAGES = [page for page in [ROOT / "README.md", *MANUAL] if EXAMPLE.search(page.read_text("utf-8"))]
# Its examples add a primitive and a back end, which other tests must not find.
NEEDS_A_PROCESS = {"architecture.md"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, tmp_path):
    """The examples hold their own assertions, or are followed by what they print."""
    script = tmp_path / "examples.py"
    script.write_text("\n".join(EXAMPLE.findall(page.read_text("utf-8"))), "utf-8")
    assert "assert " in script.read_text("utf-8")
    if page.name in NEEDS_A_PROCESS:
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        printed = subprocess.check_output([sys.executable, script], env=environment, text=True)
        assert printed == "".join(PRINTED.findall(page.read_text("utf-8")))
    else:
        runpy.run_path(str(script))


def test_readme_lists_every_page():
    listed = re.findall(r"\(docs/([\w-]+\.md)\)", (ROOT / "README.md").read_text("utf-8"))
    assert set(listed) == {page.name for page in MANUAL} - {"index.md"}


@pytest.mark.parametrize(("prefix", "module"), [("ad", ad), ("seeding", seeding)])
def test_pages_name_only_what_exists(prefix, module):
    text = "".join(page.read_text("utf-8") for page in MANUAL)
    named = set(re.findall(rf"\b{prefix}\.(\w+)", text))
    assert named and named <= {*module.__all__, "random"}


@pytest.mark.parametrize("module", [ad, seeding])
def test_public_names_have_docstrings(module):
    """The API reference leaves out what has none."""
    assert [name for name in module.__all__ if not getattr(module, name).__doc__] == []


def test_reference_lists_every_error():
    """It finds the other public names by itself."""
    listed = re.findall(r"::: dispatchad\.(\w+Error)", (ROOT / "docs/api.md").read_text("utf-8"))
    assert set(listed) == {name for name in ad.__all__ if name.endswith("Error")}


@pytest.fixture
def run_script(capsys, monkeypatch, tmp_path):
    """Run an example where its plot opens no window, and return what it printed."""
    monkeypatch.setenv("MPLBACKEND", "Agg")
    monkeypatch.chdir(tmp_path)

    def run(name):
        runpy.run_path(str(ROOT / f"docs/examples/{name}.py"), run_name="__main__")
        can_plot = importlib.util.find_spec("matplotlib") is not None
        assert (tmp_path / f"{name}.png").exists() == can_plot
        return capsys.readouterr().out

    return run


def test_quickstart(run_script):
    expected = {"0.4812", "0.02483", "0.02753", "0.9260", "34.91", "3.862", "594.74", "native"}
    assert expected <= set(run_script("quickstart").split())


@pytest.mark.parametrize("with_matplotlib", [True, False])
@pytest.mark.parametrize(
    ("example", "expected"),
    [
        ("quaternions", "w = 0.8000, v = [0.  0.6 0. ], from 1 recording"),
        ("compiled_routine", "absorption = 0.300 + 0.500 x"),
        ("dosing", "0.607 +/- 0.0083"),
        ("variational", "fitted"),
        ("phase_retrieval", "recovered to 0.6%"),
    ],
)
def test_scripts(example, expected, with_matplotlib, run_script, monkeypatch):
    if not with_matplotlib:
        monkeypatch.setitem(sys.modules, "matplotlib", None)
        monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    assert expected in run_script(example)


def solve(solver, method, derivative, start, sparse):
    """Give a solver of SciPy's a problem whose answer is all ones."""
    cost = ad.prepare(lambda x: np.sum((x - 1) ** 2 + (x - 1) ** 4), sparse=sparse, backend="numpy")
    rates = ad.prepare(lambda x: 1e3 * (2 - x - x**3), sparse=sparse, backend="numpy")
    jac, zeros = rates.jacobian, np.zeros_like(start)
    match solver:
        case "minimize":
            hess = cost.hessian if derivative == "Hessian" else None
            return optimize.minimize(cost, start, (), method, cost.gradient, hess).x
        case "NonlinearConstraint":
            at_rest = optimize.NonlinearConstraint(rates, 0, 0, jac)
            return optimize.minimize(cost, start, (), method, cost.gradient, constraints=at_rest).x
        case "least_squares" | "root":
            return getattr(optimize, solver)(rates, start, jac=jac, method=method).x
        case "curve_fit":
            options = {"jac": lambda t, *p: jac(np.array(p)), "method": method}
            fit = optimize.curve_fit(
                lambda t, *p: rates(np.array(p)), zeros, zeros, start, **options
            )
            return fit[0]
        case "fsolve":
            return optimize.fsolve(rates, start, fprime=jac)
        case "solve_ivp":
            options = {"jac": lambda t, u: jac(u), "method": method}
            return integrate.solve_ivp(lambda t, u: rates(u), (0, 10), start, **options).y[:, -1]
        case "odeint":
            return integrate.odeint(lambda u, t: rates(u), start, [0, 10], (), lambda u, t: jac(u))[
                -1
            ]
    pytest.fail(f"no problem for {solver}")


def solver_table():
    section = (ROOT / "docs/scipy.md").read_text("utf-8").split("## What each solver accepts")[1]
    for row in re.findall(r"^\| (`.*) \|$", section, re.MULTILINE):
        solver, methods, *rest = [cell.strip(" *") for cell in row.replace("`", "").split("|")]
        for method in methods.split(", "):
            yield pytest.param(solver, method, *rest, id=f"{solver}-{method}")


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.filterwarnings("ignore:Covariance of the parameters")  # as many as there are data
@pytest.mark.parametrize(
    ("solver", "method", "derivative", "sparse", "single"), list(solver_table())
)
def test_what_each_solver_accepts(solver, method, derivative, sparse, single):
    def verdict(dtype, sparse):
        try:
            found = solve(
                solver, method or None, derivative, np.array([1.5, 0.5, 2], dtype), sparse
            )
        except ad.DispatchADError:
            raise
        except Exception:  # SciPy's refusals have no type in common
            return "no"
        np.testing.assert_allclose(found, 1, atol=1e-3)
        return "yes"

    assert verdict(np.float64, sparse=False) == "yes"
    assert verdict(np.float32, sparse=False) == single
    if sparse:
        assert verdict(np.float64, sparse=True) == sparse
