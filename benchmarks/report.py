"""Run the suites, and rewrite the tables in docs/benchmarks.md and the chart beside it.

python report.py [compiled] [more] [eager] [backends] [c]
"""

import json
import re
import statistics
import subprocess
import sys
from pathlib import Path

import compare
from more_workloads import MORE_WORKLOADS
from peers import CASADI_WORKLOADS
from workloads import WORKLOADS

DOCS = Path(__file__).parents[1] / "docs"
# A process of its own for each workload, with the imports done before the clock starts.
FOOTPRINT = """
import json, sys, time
import compare, scipy.linalg, scipy.sparse, workloads
every = {w.name: w for w in compare.WORKLOADS + compare.MORE_WORKLOADS}
compare.compiled(workloads.Workload("", "gradient", lambda np: np.sum, [1.0, 2.0]))
start = time.perf_counter()
compare.compiled(every[sys.argv[1]])()
seconds = time.perf_counter() - start
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps([seconds, int(peak.split()[1]) / 1024]))
"""


def footprint(workload):
    """Seconds to record, compile and call once, and the process's peak memory in MiB."""
    command = [sys.executable, "-c", FOOTPRINT, workload.name]
    return json.loads(subprocess.check_output(command, cwd=Path(__file__).parent))


def microseconds(seconds):
    return f"{1e6 * seconds:,.{int(seconds < 1e-4)}f}"


def markdown(rows):
    """A table under its first row, with every column but the first aligned right."""
    rule = ["---", *["--:"] * (len(rows[0]) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [rows[0], rule, *rows[1:]])


def rewrite(page, section, text):
    """Put the text between the page's `<!-- section -->` and the next `<!-- end -->`."""
    between = re.compile(f"(<!-- {section} -->\n).*?(<!-- end -->)", re.DOTALL)
    page.write_text(between.sub(rf"\g<1>{text}\n\2", page.read_text("utf-8")), "utf-8")


def table(suite, workloads):
    """The Markdown table, and the lead on each workload."""
    rivals, ours = compare.SUITES[suite]
    names, leads = [*rivals, *ours], {}
    extras = {"compiled": ["prepare, s", "peak, MiB"], "c": ["casadi-c prepare, s"]}.get(suite, [])
    rows = [["workload", *(f"{name}, µs" for name in names), "lead", *extras]]
    for workload in compare.with_progress(workloads, suite):
        times = compare.race(workload, rivals | ours)
        best = min(times[name][0] for name in rivals if name in times)
        leads[workload.name] = best / times[next(iter(ours))][0]
        cells = [microseconds(times[name][0]) if name in times else "" for name in names]
        rows.append([workload.name, *cells, f"{leads[workload.name]:.2f}x"])
        if suite == "compiled":
            rows[-1] += "{:.2f} {:.0f}".format(*footprint(workload)).split()
        elif suite == "c":
            rows[-1].append(f"{times['casadi-c'][1]:.0f}")
    mean, worst = statistics.geometric_mean(leads.values()), min(leads.values())
    return f"{markdown(rows)}\n\nGeometric mean lead {mean:.2f}x, worst {worst:.2f}x.", leads


def draw(leads):
    from matplotlib.figure import Figure

    figure = Figure((7, 0.26 * len(leads) + 0.9), layout="constrained")
    axes = figure.subplots()
    names = sorted(leads, key=leads.get)
    colours = ["#2a6f97" if leads[name] >= 1 else "#b5533c" for name in names]
    bars = axes.barh(names, [leads[name] - 1 for name in names], left=1, color=colours)
    axes.bar_label(bars, [f"{leads[name]:.1f}x" for name in names], padding=3)
    axes.set(xscale="log", xlim=(0.25, 1.8 * max(leads.values())), ymargin=0.01)
    axes.set_xlabel("Speed of a compiled tape, over the faster of jax.jit and CasADi")
    axes.set_xticks([0.5, 1, 2, 5, 10, 20], ["0.5x", "1x", "2x", "5x", "10x", "20x"])
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "benchmarks.png", dpi=110)


def main():
    sections = {
        "compiled": ("compiled", WORKLOADS),
        "more": ("compiled", MORE_WORKLOADS),
        "eager": ("eager", WORKLOADS),
        "backends": ("backends", WORKLOADS),
        "c": ("c", [w for w in WORKLOADS if w.name in CASADI_WORKLOADS]),
    }
    page, leads = DOCS / "benchmarks.md", {}
    for section in sys.argv[1:] or sections:
        text, leads[section] = table(*sections[section])
        rewrite(page, section, text)
    if {"compiled", "more"} <= leads.keys():
        draw(leads["compiled"] | leads["more"])


if __name__ == "__main__":
    main()
