"""Race dispatchad against jax.jit on the GradBench problems of tasks.py. It needs Linux.

    python race.py [--one-core] [--limit S] [--budget S] [--json FILE] [NAME[:SIZE,SIZE...] ...]

A name alone, such as gmm, runs each of its sizes, and gmm:10,25 runs one. With no name, all run.

Each tool runs each row in a process of its own, with a time limit and 8 GB of address space.
A time is the best of several calls. The lead is JAX's time over dispatchad's, and the set-up ratio
is dispatchad's time to record and compile over JAX's to compile its fastest form.
--one-core pins both to one core and counts CPU time, which a busy machine disturbs far less.

Progress goes to stderr, and the Markdown table to stdout. The exit status is 1 if a derivative
disagrees with JAX's or a row does not finish.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tasks

MEMORY = 8 << 30
TOLERANCE = 1e-7
SIZES = {make.__name__: sizes for make, sizes in tasks.SIZES.items()}
APART = "saddle"  # its lead is given beside the mean of the others
HEADINGS = ["row", "dispatchad", "JAX", "lead", "set-up", "JAX's compile", "peak, MiB"]
clock = time.process_time if os.environ.get("RACE_CPU_TIME") else time.perf_counter

Size = tuple[int, ...]
Facts = dict[str, Any]  # what a tool's process reported


class Row(NamedTuple):
    task: str
    jax: Facts
    ours: Facts
    failures: list[str]

    @property
    def lead(self) -> float:
        return self.jax["time"] / self.ours["time"]


def best_time(call: Callable[[], object], seconds: float = 0.7) -> float:
    times, end = [], time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        start = clock()
        call()
        times.append(clock() - start)
        if times[-1] > 5:
            break
    return min(times)


def peak_megabytes() -> float:
    """Not `ru_maxrss`, which a child inherits from its parent."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def flat(answer: Any) -> np.ndarray:
    if isinstance(answer, tuple):
        return np.concatenate([flat(part) for part in answer])
    return answer.sorted_indices().data if hasattr(answer, "indptr") else np.ravel(answer)


def dispatchad_call(task: tasks.Task) -> tuple[Callable[[], Any], Any]:
    """A call without arguments that yields the answer, and what counts the recordings."""
    import dispatchad as ad

    x, data = task.x if len(task.x) > 1 else task.x[0], task.data
    if task.operator == "descent":
        model = ad.prepare(task.f(ad.gradient))
        return lambda: tasks.descend(model, model.gradient, x), model
    if task.operator == "newton":

        def step(x: np.ndarray, *data: np.ndarray) -> np.ndarray:
            return np.divide(
                *ad.jvp(lambda x: ad.gradient(task.f, x, args=data), x, np.ones(x.shape))
            )

        model = ad.prepare(step)
        return lambda: model(x, *data), model
    if task.operator == "gradient":
        tape, new, fill = ad.GradientTape(task.f, x, args=data), ad.gradient, ad.gradient_
    else:
        tape = ad.JacobianTape(task.f, x, args=data, sparse=task.operator == "sparse")
        new, fill = ad.jacobian, ad.jacobian_
    fast = ad.compile(tape)
    result = new(fast, x, args=data)
    return lambda: fill(result, fast, x, args=data), fast


def report(**facts: object) -> None:
    """Tell the parent at once, so that it knows how far a process got if it is stopped."""
    print(json.dumps(facts), flush=True)


def run_dispatchad(name: str, size: Size) -> Any:
    import dispatchad  # noqa: F401  (the import is not part of the set-up time)

    task = getattr(tasks, name)(*size)
    report(stage="recording and compiling")
    start = clock()
    call, model = dispatchad_call(task)
    while task.operator in ("newton", "descent") and "machine code" not in model.explain():
        call()  # prepare compiles once that pays
    report(stage="running", setup=clock() - start)
    seconds = best_time(call)
    report(time=seconds, peak=peak_megabytes(), recordings=model.recordings)
    return call()


def run_jax(name: str, size: Size) -> Any:
    import jax
    import tasks_jax

    task = getattr(tasks, name)(*size)
    if task.operator != "descent":  # these have no value without a derivative
        report(numpy=best_time(lambda: task.f(*task.x, *task.data), 0.2))
    inputs, best = jax.device_put((*task.x, *task.data)), np.inf
    for number, form in enumerate(getattr(tasks_jax, name)(*size)):
        report(stage=f"form {number}")
        start = clock()
        compiled = jax.jit(form).lower(*inputs).compile()
        setup = clock() - start
        seconds = best_time(lambda run=compiled: jax.block_until_ready(run(*inputs)))
        if seconds < best:
            best, answer = seconds, compiled(*inputs)
            report(time=seconds, setup=setup, form=number)
    return answer


def child(tool: str, name: str, size: str, path: str) -> None:
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    run = {"jax": run_jax, "dispatchad": run_dispatchad}[tool]
    np.save(path, flat(run(name, json.loads(size))))


def output_of(command: Sequence[str], limit: float) -> tuple[bytes, str | None]:
    """What the command printed, and why it failed if it did."""
    try:
        done = subprocess.run(command, capture_output=True, timeout=limit)
    except subprocess.TimeoutExpired as late:
        return late.stdout or b"", f"over {limit:.0f} s"
    last = "".join(done.stderr.decode().strip().splitlines()[-1:])
    return done.stdout, f"exit {done.returncode}: {last[:200]}" if done.returncode else None


def measure(tool: str, name: str, size: Size, limit: float) -> Facts:
    """What the child reported, with its "answer" or an "error"."""
    if limit <= 0:
        return {"error": "not run: the budget is spent"}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "answer.npy")
        command = [sys.executable, __file__, "--child", tool, name, json.dumps(size), str(path)]
        output, error = output_of(command, limit)
        facts = {}
        for line in output.splitlines():
            facts |= json.loads(line) if line.startswith(b"{") else {}
        if error:
            return facts | {"error": f"{error} ({facts.get('stage', 'starting')})"}
        return facts | {"answer": np.load(path)}


def difference(a: np.ndarray, b: np.ndarray) -> float:
    if a.shape != b.shape:  # a sparse matrix leaves out the zeros that dense blocks hold
        a, b = a[a != 0], b[b != 0]
    if a.shape != b.shape:
        return np.inf
    return float(np.max(np.abs(a - b)) / (np.max(np.abs(b)) or 1))


def race(name: str, size: Size, limit: float, end: float) -> Row:
    facts = {
        tool: measure(tool, name, size, min(limit, end - time.monotonic()))
        for tool in ("jax", "dispatchad")
    }
    peer, ours = facts.values()
    a, b = ours.pop("answer", None), peer.pop("answer", None)
    failures = [f"{tool}: {one['error']}" for tool, one in facts.items() if "error" in one]
    if not failures:
        ours |= {"difference": difference(a, b), "is_zero": not b.any()}
        if not ours["difference"] <= TOLERANCE:  # written so that NaN fails too
            failures = [f"DISAGREES with JAX by {ours['difference']:.0e}"]
    return Row(f"{name} {','.join(map(str, size))}".strip(), peer, ours, failures)


def show(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    # Three digits would round 999.5 up to 1e+03.
    scale, unit = next(
        ((scale, unit) for scale, unit in [(1e6, "µs"), (1e3, "ms")] if seconds * scale < 999.5),
        (1, "s"),
    )
    return f"{seconds * scale:.3g} {unit}"


def cells(row: Row) -> list[str]:
    times, setups = ([show(x.get(key)) for x in (row.ours, row.jax)] for key in ("time", "setup"))
    lead = "FAILED" if row.failures else f"{row.lead:.2f}x"
    return [row.task, *times, lead, *setups, str(round(row.ours.get("peak", 0)) or "-")]


def notes(row: Row) -> list[str]:
    if row.failures:
        return row.failures
    found = [f"NumPy's value takes {show(row.jax['numpy'])}"] if "numpy" in row.jax else []
    found += [f"agrees to {row.ours['difference']:.0e}", *["all zero"] * row.ours["is_zero"]]
    return found + [f"{row.ours['recordings']} recordings"] * (row.ours["recordings"] > 1)


def table(rows: Sequence[Row]) -> str:
    rule = ["---", *["--:"] * (len(HEADINGS) - 1)]
    return "\n".join(f"| {' | '.join(line)} |" for line in [HEADINGS, rule, *map(cells, rows)])


def means(rows: Sequence[Row]) -> Iterator[str]:
    """Each says how many rows it covers, because a row that failed is left out."""
    good = [row for row in rows if not row.failures]
    if leads := [row.lead for row in good if row.task != APART]:
        mean = statistics.geometric_mean(leads)
        yield f"Geometric mean of the lead, {APART} apart (n = {len(leads)}): {mean:.2f}x"
    yield from (f"Lead on {APART}: {row.lead:.3g}x" for row in good if row.task == APART)
    if ratios := [row.ours["setup"] / row.jax["setup"] for row in good]:
        mean = statistics.geometric_mean(ratios)
        yield f"Geometric mean of set-up over JAX's compile time (n = {len(ratios)}): {mean:.2f}x"


def chosen(text: str) -> list[tuple[str, Size]]:
    """The rows that NAME or NAME:SIZE,SIZE... asks for."""
    name, _, size = text.partition(":")
    if name not in SIZES:
        raise argparse.ArgumentTypeError(f"no problem {name}: choose from {', '.join(SIZES)}")
    return [(name, one) for one in ([tuple(map(int, size.split(",")))] if size else SIZES[name])]


def parsed(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("problems", nargs="*", type=chosen, metavar="NAME[:SIZE,SIZE...]")
    add_seconds = partial(parser.add_argument, type=float, metavar="S")
    add_seconds("--limit", default=60, help="seconds for each process")
    add_seconds("--budget", default=460, help="seconds for the whole race")
    parser.add_argument("--json", type=Path, metavar="FILE", help="append a line for each row")
    parser.add_argument("--one-core", action="store_true")
    return parser.parse_args(arguments)


def main(arguments: Sequence[str]) -> None:
    options = parsed(arguments)
    if options.one_core:
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        os.environ["RACE_CPU_TIME"] = "1"
    end, rows = time.monotonic() + options.budget, []
    for name, size in (row for one in options.problems or map(chosen, SIZES) for row in one):
        rows.append(row := race(name, size, options.limit, end))
        print(" | ".join([*cells(row), "; ".join(notes(row))]), file=sys.stderr)
        if options.json:
            with options.json.open("a", encoding="utf-8") as file:
                print(json.dumps(row._asdict()), file=file)
    print(table(rows), *means(rows), sep="\n\n", flush=True)
    if failures := [f"{row.task}: {why}" for row in rows for why in row.failures]:
        sys.exit("\n".join(["FAILED", *failures]))


if __name__ == "__main__":
    child(*sys.argv[2:]) if sys.argv[1:2] == ["--child"] else main(sys.argv[1:])
