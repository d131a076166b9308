"""Time and peak memory at a usual size and at ten times it.

    python scaling.py [WORD]

WORD picks the cases with it in their names. Times are CPU times, the least of a few runs where
those are quick. Memory is the peak of what Python and NumPy allocate in the stage, and for
compiling leaves out LLVM's own.
"""

import gc
import sys
import time
import tracemalloc

import numpy as np

import dispatchad as ad

STEPS = [np.sin, np.cos, np.tanh, lambda v: v * v / (1 + v * v), lambda v: 0.5 - v]


def regular_loop(length):
    def f(x):
        for _ in range(length):
            x = x + 0.01 * np.sin(x)
        return np.sum(x)

    return f, np.ones(8)


def irregular_tape(length):
    choices = np.random.default_rng(0).integers(5, size=(length, 3)).tolist()

    def f(x):
        values = list(x)
        for step, target, other in choices:
            values[target] = STEPS[step](values[target]) + 0.3 * values[other]
        return sum(values)

    return f, np.linspace(0, 1, 5)


def large_array(size):
    return lambda x: np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + np.sin(x[1:])), np.ones(size)


def many_arrays(count):
    return lambda *xs: sum(np.sum(x * x) for x in xs), tuple(np.ones(4) for _ in range(count))


def many_scalars(count):
    return lambda p: sum(v * v for v in p.values()), {f"p{i}": 1.0 + i for i in range(count)}


CASES = [
    ("Steps of a regular loop", regular_loop, 1000),
    ("Steps of an irregular tape", irregular_tape, 500),
    ("Elements of an array", large_array, 300_000),
    ("Arrays in a tuple", many_arrays, 100),
    ("Scalars in a dict", many_scalars, 100),
]


def stages(f, x):
    tape = ad.GradientTape(f, x)
    fast = ad.compile(tape)
    ad.gradient(fast, x)
    return {
        "eager": lambda: ad.gradient(f, x),
        "record": lambda: ad.GradientTape(f, x),
        "compile": lambda: ad.compile(tape),
        "replay": lambda: ad.gradient(fast, x),
    }


def milliseconds(call):
    times = []
    while len(times) < 50 and sum(times) < 0.3:
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return 1000 * min(times)


def peak_kilobytes(call):
    gc.collect()
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1024


def main(word=""):
    print("| What grows | Stage | Time | At 10 times | Ratio | Memory | At 10 times | Ratio |")
    print("|---|---|---|---|---|---|---|---|")
    for name, make, size in [case for case in CASES if word in case[0]]:
        usual, large = stages(*make(size)), stages(*make(10 * size))
        for stage in usual:
            cells = [f"{name}, {size:,}", stage]
            for measure, unit in ((milliseconds, "{:,.3f} ms"), (peak_kilobytes, "{:,.0f} kB")):
                a, b = measure(usual[stage]), measure(large[stage])
                cells += [unit.format(a), unit.format(b), f"{b / a:.1f}"]
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
