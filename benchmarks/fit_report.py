"""Make the manual's tables and chart from what `fit_cost.py --json` wrote.

    python fit_report.py [--page PAGE] [--chart FILE] RESULTS.json ...

Each group's table is printed, and replaces what the page has between `<!-- fit GROUP -->` and
`<!-- end -->`. Where two files have the same model, the later one counts.
"""

import argparse
import json
from pathlib import Path

from fit_cost import CALLS, GROUPS, means
from report import DOCS, markdown, microseconds, rewrite

TOOLS = {
    "differences": ("finite differences", "#a3a3a3"),
    "jax": ("JAX rewrite", "#dd9a3c"),
    "dispatchad": ("dispatchad", "#2a6f97"),
}
LEADS = {
    "differences": "lead over differences",
    "jax fit": "lead over JAX",
    "jax call": "lead over JAX in one gradient",
}
TITLES = {"control-flow": "Control flow", "solvers": "SciPy's solvers", "further": "Other styles"}


def rounded(number):
    return f"{number:,.0f}" if number >= 100 else f"{number:#.3g}".rstrip(".")


def seconds(cost):
    return "~" * cost["is_estimate"] + rounded(cost["total"])


def tools_in(results):
    return [tool for tool in TOOLS if any(tool in result["costs"] for result in results.values())]


def table(results):
    tools, mean = tools_in(results), means(results)
    leads = [lead for lead in LEADS if lead in mean]
    totals = [f"{TOOLS[tool][0]}, s" for tool in tools]
    rows = [["model", "evaluation, µs", "gradient, µs", *totals, *map(LEADS.get, leads)]]
    for name, result in results.items():
        costs = result["costs"]
        row = [name, microseconds(result["plain"]), microseconds(costs["dispatchad"]["per_call"])]
        row += [seconds(costs[tool]) if tool in costs else "" for tool in tools]
        rows.append(row + [f"{rounded(result['leads'][lead])}x" for lead in leads])
    blanks = [""] * (2 + len(tools))
    rows.append(["geometric mean", *blanks, *(f"{rounded(mean[lead])}x" for lead in leads)])
    return markdown(rows)


def draw_group(axes, results, left):
    tools = tools_in(results)
    height = 0.8 / len(tools)
    for place, tool in enumerate(tools):
        label, colour = TOOLS[tool]
        every = enumerate(result["costs"] for result in results.values())
        costs = {row + (place + 0.5) * height - 0.4: c[tool] for row, c in every if tool in c}
        widths = [cost["total"] - left for cost in costs.values()]
        bars = axes.barh(list(costs), widths, height, left, color=colour, label=label)
        axes.bar_label(bars, list(map(seconds, costs.values())), padding=3, fontsize=8)
    axes.set_yticks(range(len(results)), list(results))
    axes.set_ylim(len(results) - 0.5, -0.5)
    axes.tick_params(labelbottom=True)
    axes.spines[["top", "right"]].set_visible(False)


def draw(groups, path):
    from matplotlib.figure import Figure

    every = [result for results in groups.values() for result in results.values()]
    totals = [cost["total"] for result in every for cost in result["costs"].values()]
    left, right = min(totals) / 3, 3 * max(totals)
    heights = [0.13 * len(results) * (len(tools_in(results)) + 0.6) for results in groups.values()]
    figure = Figure((7, sum(heights) + 0.5 * len(groups) + 0.6), layout="constrained")
    panels = figure.subplots(len(groups), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    legend = {}
    for axes, (group, results) in zip(panels, groups.items(), strict=True):
        draw_group(axes, results, left)
        axes.set_title(TITLES[group], loc="left", fontsize=11)
        legend |= {bars.get_label(): bars for bars in axes.containers}
    panels[-1].set(xscale="log", xlim=(left, right))
    panels[-1].xaxis.set_major_formatter("{x:g}")
    panels[-1].set_xlabel(f"Seconds for {CALLS} gradients, preparation included (less is better)")
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--page", type=Path, default=DOCS / "benchmarks.md")
    parser.add_argument("--chart", type=Path, default=DOCS / "fit_cost.png", metavar="FILE")
    parser.add_argument("files", nargs="+", type=Path, metavar="RESULTS.json")
    options = parser.parse_args()
    found = {group: {} for group in GROUPS}
    for file in options.files:
        for name, result in json.loads(file.read_text("utf-8")).items():
            found[result["group"]][name] = result
    groups = {group: results for group, results in found.items() if results}
    for group, results in groups.items():
        text = table(results)
        print(f"<!-- fit {group} -->\n{text}\n<!-- end -->\n")
        rewrite(options.page, f"fit {group}", text)
    draw(groups, options.chart)


if __name__ == "__main__":
    main()
