"""Find the rotation between two point clouds by gradient descent on unit quaternions.

With matplotlib installed, it also shows a plot, and saves it as quaternions.png.
"""

from dataclasses import dataclass

import numpy as np

import dispatchad as ad


@dataclass(frozen=True)
class Quaternion:
    w: float
    v: np.ndarray

    def __mul__(self, other):
        v = self.w * other.v + other.w * self.v + np.cross(self.v, other.v)
        return Quaternion(self.w * other.w - self.v @ other.v, v)

    def rotate(self, points):
        return points + 2 * np.cross(self.v, np.cross(self.v, points) + self.w * points)


@ad.zero_tangent.dispatch
def _(q: Quaternion):
    return np.zeros(3)  # three directions to turn in, not four numbers


@ad.move.dispatch
def _(q: Quaternion, by: np.ndarray):
    length = np.sqrt(1 + by @ by / 4)
    return q * Quaternion(1 / length, by / 2 / length)


def misfit(q, points, targets):
    return np.mean((q.rotate(points) - targets) ** 2)


def plot(misfits):
    try:
        import matplotlib.pyplot as plt
    except ImportError:
        return
    figure, axes = plt.subplots(layout="constrained")
    axes.semilogy(misfits)
    axes.set(xlabel="step", ylabel="mean squared misfit")
    figure.savefig("quaternions.png", dpi=120)
    plt.show()
    plt.close(figure)


def main():
    points = np.random.default_rng(0).normal(size=(30, 3))
    targets = Quaternion(0.8, np.array([0.0, 0.6, 0.0])).rotate(points)
    q = Quaternion(1.0, np.zeros(3))
    tape = ad.compile(ad.GradientTape(misfit, q, args=(points, targets)))
    misfits = []
    for _ in range(100):
        value, gradient = ad.value_and_gradient(tape, q)
        misfits.append(value)
        q = ad.move(q, -0.5 * gradient)
    print(f"w = {q.w:.4f}, v = {q.v.round(4) + 0}, from {tape.recordings} recording")
    plot(misfits)


if __name__ == "__main__":
    main()
