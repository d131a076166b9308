"""Train a small classifier, and prove that no small change to a point alters its class.

It is trained twice: on the points, and on bounds over a box round each (certified training).
With matplotlib installed, it also shows a plot, and saves it as certify.png.
"""

import numpy as np

import dispatchad as ad

HIDDEN, RADIUS = 12, 0.17
METHODS = ("interval", "crown", "alpha-crown")


def two_moons(count, rng):
    labels = np.resize([1.0, -1.0], count)
    angles = rng.uniform(0, np.pi, count)
    arcs = np.column_stack([np.cos(angles) - 0.5, np.sin(angles) - 0.2])
    return labels[:, None] * arcs + rng.normal(0, 0.04, (count, 2)), labels


def score(points, parameters):
    """Positive for one class and negative for the other."""
    layers = parameters.reshape(-1, HIDDEN)
    hidden = np.maximum(points @ layers[:2] + layers[2], 0)
    hidden = np.maximum(hidden @ layers[5:] + layers[3], 0)
    return hidden @ layers[4]


def worst_margins(parameters, points, labels, radius, method):
    """Where this is positive, every point within `radius` gets the right label."""
    return ad.bounds(
        lambda x: labels * score(x, parameters), points - radius, points + radius, method
    ).lower


def loss(parameters, points, labels, radius):
    margins = worst_margins(parameters, points, labels, radius, "interval")
    return np.mean(np.logaddexp(0, -margins))


def train(parameters, points, labels, radius, steps=800):
    tape = ad.GradientTape(loss, parameters, args=(points, labels, radius))
    fast = ad.compile(tape, backend="numpy")
    velocity = np.zeros_like(parameters)
    for step in range(steps):
        grown = radius * min(1.0, 2 * step / steps)  # a large box at the start stalls training
        velocity = 0.9 * velocity + ad.gradient(fast, parameters, args=(points, labels, grown))
        parameters = parameters - 0.03 * velocity
    return parameters


def plot(parameters, points, labels):
    try:
        import matplotlib.pyplot as plt
    except ImportError:
        return
    figure, (plane, section) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
    grid = np.stack(np.meshgrid(np.linspace(-1.8, 1.8, 150), np.linspace(-1.2, 1.2, 100)), -1)
    plane.contourf(*np.moveaxis(grid, -1, 0), score(grid, parameters) > 0, 1, alpha=0.2)
    margins = worst_margins(parameters, points, labels, RADIUS, "crown")
    for point, margin in zip(points, margins, strict=True):
        colour = "tab:green" if margin > 0 else "tab:red"
        plane.add_patch(plt.Rectangle(point - RADIUS, *[2 * RADIUS] * 2, fill=False, color=colour))
    plane.set(title="Boxes that CROWN certifies, in green", aspect="equal")

    line = np.column_stack([np.linspace(-1.8, 1.8, 60), np.zeros(60)])
    for method in METHODS[:2]:
        b = ad.bounds(score, line - RADIUS, line + RADIUS, method, args=(parameters,))
        section.fill_between(line[:, 0], b.lower, b.upper, alpha=0.3, label=method)
    section.plot(line[:, 0], score(line, parameters), "k", label="score")
    section.set(title="Bounds over a box that slides along the horizontal axis")
    section.legend()
    figure.savefig("certify.png", dpi=120)
    plt.show()
    plt.close(figure)


def main():
    rng = np.random.default_rng(0)
    training, (points, labels) = two_moons(100, rng), two_moons(30, rng)
    start = rng.normal(0, 0.4, (5 + HIDDEN) * HIDDEN)
    print(f"{'training':<10}", *[f"{name:>12}" for name in ("accuracy", *METHODS)])
    for name, radius in [("plain", 0.0), ("certified", RADIUS)]:
        parameters = train(start, *training, radius)
        margins = [labels * score(points, parameters)]
        margins += [worst_margins(parameters, points, labels, RADIUS, m) for m in METHODS]
        print(f"{name:<10}", *[f"{np.mean(margin > 0):>12.0%}" for margin in margins])
    plot(parameters, points, labels)


if __name__ == "__main__":
    main()
