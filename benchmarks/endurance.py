"""Whether memory stays flat under long use, and whether endless loops stop in time. Linux only.

    python endurance.py [compilations | replays | endless [LOOP ...]]

With no argument it does all three, which takes about half an hour.
"""

import gc
import itertools
import linecache
import multiprocessing
import resource
import sys
from pathlib import Path

import numpy as np

import dispatchad as ad

SOURCE = """
def f(x):
    if x[0] > 0:
        return np.sum(x * x) * {k}.5 + x[1] * {k}
    return x[0]
"""


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def footprint():
    """Resident megabytes, and the number of objects."""
    gc.collect()
    return resident_megabytes(), len(gc.get_objects())


def compile_new_function(k, backend="native"):
    """The function, its constants and its kernel are like no earlier one's."""
    source, namespace = SOURCE.format(k=k), {"np": np, "__name__": "generated"}
    linecache.cache["<generated>"] = (len(source), None, source.splitlines(True), "<generated>")
    exec(compile(source, "<generated>", "exec"), namespace)
    x = np.ones(100 + k % 1000)
    gradient = ad.gradient(ad.compile(ad.GradientTape(namespace["f"], x), backend), 2 * x)
    assert gradient[1] == 4 * (k + 0.5) + k


def branching(x):
    return np.sum(np.sin(x) * x) if x[0] > 0 else np.linalg.solve(np.outer(x, x) + np.eye(20), x)[0]


def replayer(backend="native"):
    """A function of `k` that replays, by each way in, and now and then on another path."""
    x, result = np.ones(20), ad.GradientResult(np.ones(20))
    tape = ad.compile(ad.GradientTape(branching, x), backend)
    prepared = ad.prepare(branching, backend=backend)
    calls = [lambda: ad.gradient(tape, x), lambda: ad.gradient_(result, tape, x)]
    calls.append(lambda: prepared.value_and_gradient(x))

    def replay(k):
        x[0] = -1 - k * 1e-6 if k % 100 < 3 else 1 + k * 1e-6
        calls[k % 3]()

    return replay


def watch(title, step, count):
    print(f"\n| {title} | Resident memory | Objects |\n|---|---|---|")
    for k in range(1, count + 1):
        step(k)
        if k % (count // 10) == 0:
            print("| {:,} | {:.1f} MB | {:,} |".format(k, *footprint()), flush=True)


def plain(x):
    while True:
        x = x * 1.0001 - x * 0.0001


def with_operand(x):
    for k in itertools.count():
        x = x + np.full(np.shape(x), float(k))


def appending(x):
    history = [x]
    while True:
        history.append(history[-1] + 1.0)


def guarded(x):
    while np.all(x > 0):
        x = x + 1.0


def writing(x):
    y = np.atleast_1d(x * 1.0)
    while True:
        y[0] = np.sum(y) * 0.0


def nested(x):
    return ad.gradient(plain, x)


LOOPS = {f.__name__: f for f in (plain, with_operand, appending, guarded, writing, nested)}
WAYS = {"eager": ad.gradient, "tape": ad.GradientTape}


def run_endless(loop, size, way, cap=4 << 30):
    """How the loop ends under a cap on the address space, and the peak of that, in megabytes."""
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    try:
        WAYS[way](LOOPS[loop], np.ones(size) if size else 1.0)
    except (ad.TapeTooLongError, MemoryError) as error:
        ending = type(error).__name__
    return ending, int(Path("/proc/self/status").read_text().split("VmPeak:")[1].split()[0]) >> 10


def endless(chosen):
    """`chosen` has names such as "appending", or "appending,1000,tape" for a single case."""
    print("\n| Endless loop | Elements | Way | Ends with | Peak address space |")
    print("|---|---|---|---|---|")
    for case in itertools.product(LOOPS, (0, 3, 100, 1000), WAYS):
        if not chosen or case[0] in chosen or ",".join(map(str, case)) in chosen:
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                ending, peak = pool.apply(run_endless, case)
            loop, size, way = case
            print(f"| {loop} | {size or 'scalar'} | {way} | {ending} | {peak:,} MB |", flush=True)


def main(part=None, *chosen):
    if part in (None, "compilations"):
        watch("Compilations", compile_new_function, 10_000)
    if part in (None, "replays"):
        watch("Replays", replayer(), 1_000_000)
    if part in (None, "endless"):
        endless(chosen)


if __name__ == "__main__":
    main(*sys.argv[1:])
