"""Time each method of `bounds` on a 784-256-256-10 ReLU network: `python benchmarks/crown.py`."""

import functools
import itertools
import statistics
import timeit

import numpy as np

import dispatchad as ad

SIZES = (784, 256, 256, 10)
RADIUS = 0.01
REPEATS = {"interval": 21, "crown-ibp": 21, "crown": 21, "alpha-crown": 3}


def problem():
    """A network with random weights, and a box round a random image."""
    rng = np.random.default_rng(0)
    layers = [
        (rng.normal(0, np.sqrt(2 / n), (m, n)), rng.normal(0, 0.1, m))
        for n, m in itertools.pairwise(SIZES)
    ]

    def network(x):
        for weights, bias in layers[:-1]:
            x = np.maximum(weights @ x + bias, 0)
        return layers[-1][0] @ x + layers[-1][1]

    image = rng.uniform(size=SIZES[0])
    return network, image - RADIUS, image + RADIUS


def main():
    print(f"{'method':<12} {'median ms':>10} {'mean width':>11}")
    for method, repeats in REPEATS.items():
        run = functools.partial(ad.bounds, *problem(), method)  # records the network each time
        b = run()
        seconds = statistics.median(timeit.repeat(run, number=1, repeat=repeats))
        print(f"{method:<12} {1e3 * seconds:>10.1f} {np.mean(b.upper - b.lower):>11.3f}")


if __name__ == "__main__":
    main()
