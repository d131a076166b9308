"""Sixteen more models for fit_cost.py, from different fields and in different styles.

All were written before any was tried, and none has been changed to suit dispatchad. Each maker
returns the loss and a starting point. They have no rewrites for JAX.
"""

import math
from collections import deque, namedtuple
from dataclasses import dataclass

import numpy as np
from fit_models import rng
from scipy import special, stats


def fishery():
    """Ecology: an age-structured stock in a preallocated table, with a harvest rule."""
    years, ages = 150, 12
    weight = 3 * (1 - np.exp(-0.3 * np.arange(1, ages + 1))) ** 3
    survey = 900 * rng(10).lognormal(0, 0.2, years)

    def loss(p):
        recruits, half, natural, fishing, age50, trigger = p
        numbers = np.zeros((years + 1, ages))
        numbers[0] = recruits * np.exp(-natural * np.arange(ages))
        selected = 1 / (1 + np.exp(age50 - np.arange(ages)))
        misfit = 0
        for y in range(years):
            spawners = np.sum(numbers[y, 3:] * weight[3:])
            effort = fishing
            if spawners < trigger:
                effort *= spawners / trigger
            numbers[y + 1, 0] = recruits * spawners / (half + spawners)
            for a in range(1, ages):
                numbers[y + 1, a] = numbers[y, a - 1] * np.exp(-natural - effort * selected[a - 1])
            numbers[y + 1, -1] += numbers[y, -1] * np.exp(-natural - effort)
            misfit += (np.log(spawners) - np.log(survey[y])) ** 2
        return misfit

    return loss, np.array([600.0, 300.0, 0.2, 0.3, 3.0, 1200.0])


def american_puts():
    """Finance: a binomial tree in lists, with early exercise, for each quote."""
    quotes = [(90, 0.5, 2.6), (100, 0.5, 6.2), (110, 0.5, 12.4), (100, 1.0, 8.3)]

    def price(spot, strike, expiry, rate, sigma, dividend, n=60):
        dt = expiry / n
        up = math.exp(sigma * math.sqrt(dt))
        q = (math.exp((rate - dividend) * dt) - 1 / up) / (up - 1 / up)
        values = [max(strike - spot * up ** (2 * j - n), 0) for j in range(n + 1)]
        for i in range(n - 1, -1, -1):
            for j in range(i + 1):
                hold = math.exp(-rate * dt) * (q * values[j + 1] + (1 - q) * values[j])
                values[j] = max(hold, strike - spot * up ** (2 * j - i))
        return values[0]

    def loss(p):
        errors = [price(101.0, strike, expiry, *p) - quote for strike, expiry, quote in quotes]
        return sum(e**2 for e in errors)

    return loss, np.array([0.04, 0.25, 0.015])


def outbreak():
    """Epidemiology: a dict of parameters, lists read at [-1], and a Poisson likelihood."""
    names = ["beta", "sigma", "gamma", "alarm", "caution", "reported"]
    cases = rng(11).poisson(20 + 300 * np.exp(-(((np.arange(365) - 120) / 60) ** 2)))

    def simulate(params, days, dt=0.25, population=1e5):
        S, E, Inf, new = [population - 50], [30], [20], []
        for _ in range(int(days / dt)):
            beta = params["beta"]
            if Inf[-1] > params["alarm"]:
                beta = beta / (1 + params["caution"] * (Inf[-1] / params["alarm"] - 1))
            exposed = beta * S[-1] * Inf[-1] / population * dt
            onsets = params["sigma"] * E[-1] * dt
            S.append(S[-1] - exposed)
            E.append(E[-1] + exposed - onsets)
            Inf.append(Inf[-1] + onsets - params["gamma"] * Inf[-1] * dt)
            new.append(onsets)
        return np.array(new).reshape(days, -1).sum(axis=1)

    def loss(p):
        params = dict(zip(names, p, strict=True))
        expected = params["reported"] * simulate(params, len(cases)) + 1
        return -stats.poisson.logpmf(cases, expected).sum()

    return loss, np.array([0.3, 0.25, 0.15, 800.0, 0.5, 0.5])


class Neuron:
    def __init__(self, sodium, potassium, leak, rest):
        self.sodium, self.potassium, self.leak, self.rest = sodium, potassium, leak, rest
        self.v = -65
        self.m, self.h, self.n = 0.05, 0.6, 0.32

    @staticmethod
    def trap(x, y):
        if abs(x / y) < 1e-6:
            return y * (1 - x / y / 2)
        return x / (np.exp(x / y) - 1)

    def step(self, current, dt):
        v = self.v
        opening = 0.1 * self.trap(-(v + 40), 10)
        self.m += dt * (opening * (1 - self.m) - 4 * np.exp(-(v + 65) / 18) * self.m)
        closing = 1 / (1 + np.exp(-(v + 35) / 10))
        self.h += dt * (0.07 * np.exp(-(v + 65) / 20) * (1 - self.h) - closing * self.h)
        opening = 0.01 * self.trap(-(v + 55), 10)
        self.n += dt * (opening * (1 - self.n) - 0.125 * np.exp(-(v + 65) / 80) * self.n)
        current -= self.sodium * self.m**3 * self.h * (v - 50)
        current -= self.potassium * self.n**4 * (v + 77) + self.leak * (v + self.rest)
        self.v += dt * current
        return self.v


def axon():
    """Neuroscience: Hodgkin and Huxley's membrane, as a class with a step method."""
    times = np.arange(0, 40, 0.02)
    recorded = -65 + 90 * np.exp(-(((times % 15) - 7) ** 2))

    def loss(p):
        cell = Neuron(*p)
        trace = [cell.step(12.0 if 5 <= t < 35 else 0.0, 0.02) for t in times]
        return np.mean((np.asarray(trace) - recorded) ** 2)

    return loss, np.array([120.0, 36.0, 0.3, 54.4])


@dataclass
class Cell:
    charge: float = 0.9
    polarisation: float = 0.0
    temperature: float = 25.0


def battery():
    """Batteries: a dataclass of state, an interpolated table, and rows of a data frame."""
    import pandas as pd

    charges, open_circuit = [0, 0.1, 0.3, 0.6, 0.9, 1], [3.0, 3.45, 3.62, 3.82, 4.08, 4.2]
    log = pd.DataFrame({"amps": np.repeat(rng(12).uniform(-2, 4, 60), 30)})
    log["volts"] = 4.05 - 2e-4 * log["amps"].cumsum() - 0.04 * log["amps"]

    def loss(p):
        capacity, ohmic, transfer, relaxation, efficiency, cooling = p
        cell, squares = Cell(), 0.0
        for row in log.itertuples():
            drawn = row.amps if row.amps > 0 else efficiency * row.amps
            cell.charge = np.clip(cell.charge - drawn / (1800 * capacity), 0, 1)
            cell.polarisation += 2 * (transfer * row.amps - cell.polarisation) / relaxation
            resistance = ohmic * math.exp(-0.02 * (cell.temperature - 25))
            cell.temperature += 0.05 * resistance * row.amps**2 - cooling * (cell.temperature - 25)
            volts = np.interp(cell.charge, charges, open_circuit) - cell.polarisation
            squares += (volts - resistance * row.amps - row.volts) ** 2
        return math.sqrt(squares / len(log))

    return loss, np.array([2.5, 0.03, 0.015, 40.0, 0.8, 0.004])


def call_centre():
    """Queueing: each caller takes the first free server, or hangs up."""
    gaps, work, patience = rng(13).exponential(1.0, (3, 2000))

    def loss(p):
        speeds, overhead = p[:3], p[3]
        free_at, clock, waits, lost = [0.0, 0.0, 0.0], 0.0, [], 0
        for gap, job, limit in zip(gaps, work, patience, strict=True):
            clock += gap
            server = int(np.argmin(free_at))
            wait = max(0.0, free_at[server] - clock)
            if wait > 4 + 20 * limit:
                lost += 1
                continue
            free_at[server] = clock + wait + overhead + job / speeds[server]
            waits.append(wait)
        return np.mean(waits) + 0.01 * lost + 0.5 * np.sum(speeds**2)

    return loss, np.array([0.7, 0.55, 0.45, 0.2])


Gains = namedtuple("Gains", "proportional integral derivative smoothing")


def servo():
    """Control: a saturating PID loop around a state-space plant with a transport delay."""
    A = np.array([[0, 1, 0], [-2, -1.2, 2], [0, 0, -5]])
    B, C = np.array([0, 0, 5]), np.array([1, 0, 0])

    def loss(p):
        k, dt = Gains(*p), 0.01
        x, pipe = np.zeros(3), deque([0.0] * 17)
        area = slope = previous = cost = 0
        for n in range(2000):
            error = (1.0 if n < 1000 else -0.5) - C @ x
            slope += k.smoothing * ((error - previous) / dt - slope)
            wanted = k.proportional * error + k.integral * area + k.derivative * slope
            u = min(max(wanted, -2), 2)
            if u == wanted:
                area += error * dt
            pipe.append(u)
            x = x + dt * (A @ x + B * pipe.popleft())
            previous = error
            cost += (error**2 + 0.01 * u**2) * dt
        return cost

    return loss, np.array([0.9, 0.6, 0.5, 0.2])


def exoplanet():
    """Orbital mechanics: Kepler's equation by `for ... break ... else`, under np.vectorize."""
    nights = np.sort(rng(14).uniform(0, 100, 600))
    speeds = 50 * np.cos(2 * np.pi * nights / 37) + rng(15).normal(0, 3, nights.size)

    @np.vectorize
    def eccentric_anomaly(mean, e):
        anomaly = mean if e < 0.8 else math.pi
        for _ in range(50):
            change = (anomaly - e * math.sin(anomaly) - mean) / (1 - e * math.cos(anomaly))
            anomaly -= change
            if abs(change) < 1e-12:
                break
        else:
            raise RuntimeError(f"no convergence at mean anomaly {mean}")
        return anomaly

    def loss(p):
        period, e, periastron, amplitude, passage, jitter = p
        half = eccentric_anomaly(2 * np.pi * (nights - passage) / period % (2 * np.pi), e) / 2
        true = 2 * np.arctan2(np.sqrt(1 + e) * np.sin(half), np.sqrt(1 - e) * np.cos(half))
        model = amplitude * (np.cos(true + periastron) + e * np.cos(periastron))
        return -np.sum(stats.norm.logpdf(speeds, model, np.hypot(3, jitter)))

    return loss, np.array([37.0, 0.4, 0.5, 48.0, 3.0, 5.0])


def regimes():
    """Hidden Markov models: the forward algorithm in logarithms, with SciPy in the loop."""
    readings = np.repeat(rng(16).choice([-1.0, 0.5, 2.0], 20), 12) + rng(17).normal(0, 0.6, 240)
    readings[::13] = np.nan

    def loss(p):
        means, spreads, stay = p[:3] - 2, p[3:6], special.expit(p[6])
        moves = np.full((3, 3), (1 - stay) / 2)
        np.fill_diagonal(moves, stay)
        alpha = np.log(np.ones(3) / 3)
        for reading in readings:
            alpha = special.logsumexp(alpha[:, None] + np.log(moves), axis=0)
            if not np.isnan(reading):
                alpha += stats.norm.logpdf(reading, loc=means, scale=spreads)
        return -special.logsumexp(alpha)

    return loss, np.array([1.0, 2.5, 4.0, 0.6, 0.7, 0.6, 2.0])


def bandit():
    """Reinforcement learning: Q-values fitted to a list of trials, each a dict."""
    draws = rng(18)
    trials = [
        {"new_block": n % 100 == 0, "choice": int(draws.integers(4)), "won": draws.random() < 0.6}
        for n in range(1000)
    ]

    def loss(p):
        gain_rate, loss_rate, sharpness, stickiness, forgetting = p
        nll = 0
        for trial in trials:
            if trial["new_block"]:
                Q, last = np.full(4, 0.5), None
            logits = sharpness * Q
            if last is not None:
                logits[last] += stickiness
            chances = np.exp(logits - logits.max())
            chances /= chances.sum()
            last = trial["choice"]
            nll -= np.log(chances[last])
            surprise = trial["won"] - Q[last]
            Q *= 1 - forgetting
            Q[last] += (gain_rate if surprise > 0 else loss_rate) * surprise
        return nll

    return loss, np.array([0.3, 0.15, 3.0, 0.4, 0.03])


def traffic():
    """PDE stepping: a finite-volume road, with `while t < T` and a step set by stability."""
    x = np.linspace(0, 1, 80)
    dx, seen = x[1] - x[0], 0.35 + 0.2 * np.sin(2 * np.pi * x)

    def loss(p):
        top_speed, jam, viscosity, bump = p
        density = 0.25 + bump * np.exp(-60 * (x - 0.4) ** 2)
        t, T = 0.0, 1.5
        while t < T:
            fastest = np.max(np.abs(top_speed * (1 - 2 * density / jam)))
            dt = 0.5 / (fastest / dx + 2 * viscosity / dx**2)
            if t + dt > T:
                dt = T - t
            flow, ahead = top_speed * density * (1 - density / jam), np.roll(density, -1)
            flux = (flow + np.roll(flow, -1)) / 2
            flux -= (fastest / 2 + viscosity / dx) * (ahead - density)
            density -= dt / dx * (flux - np.roll(flux, 1))
            t += dt
        return np.trapezoid((density - seen) ** 2, x)

    return loss, np.array([1.0, 1.1, 0.004, 0.5])


def bubble_points():
    """Chemistry: a `while True` iteration on temperature, with species kept in dicts."""
    antoine = {"ethanol": (8.204, 1642.9, 230.3), "water": (8.071, 1730.6, 233.4)}
    measured = [(x, 78.3 + 21.7 * (1 - x) ** 5) for x in np.linspace(0.01, 0.99, 100).tolist()]

    def vapour_pressure(species, celsius):
        a, b, c = antoine[species]
        return 10 ** (a - b / (c + celsius))

    def bubble_point(x, a12, a21, slope):
        fractions, T, tries = {"ethanol": x, "water": 1 - x}, 85.0, 0
        while True:
            mix, scale = a12 * x + a21 * (1 - x), 1 - slope * (T - 80)
            activity = {
                "ethanol": math.exp(scale * a12 * (a21 * (1 - x) / mix) ** 2),
                "water": math.exp(scale * a21 * (a12 * x / mix) ** 2),
            }
            pressure = sum(z * activity[s] * vapour_pressure(s, T) for s, z in fractions.items())
            if math.isclose(pressure, 760, rel_tol=1e-11):
                return T
            T -= 25 * math.log(pressure / 760)
            tries += 1
            assert tries < 200, "no bubble point"

    def loss(p):
        residuals = np.empty(len(measured))
        for i, (x, T) in enumerate(measured):
            residuals[i] = bubble_point(x, *p) - T
        return residuals @ residuals

    return loss, np.array([1.68, 0.92, 0.002])


def tumour():
    """Pharmacology: doses looked up by step, transit compartments, and censored sizes."""
    doses = {step: 30.0 for step in range(400, 2400, 140)}  # noqa: C420
    sizes = {step: 0.1 + 4e-4 * step * (1 + math.sin(step / 500)) for step in range(50, 3000, 50)}

    def loss(p):
        clearance, growth, linear, potency, transit, noise = p
        drug, cells, dt, loglik = 0, [0.05, 0, 0, 0], 0.01, 0
        for step in range(3000):
            drug += doses.get(step, 0) - clearance * drug * dt
            total, killed = sum(cells), potency * drug * cells[0]
            grown = growth * cells[0] if growth * total < linear else linear * cells[0] / total
            rates = [grown - killed, killed - transit * cells[1]]
            rates += [transit * (cells[k - 1] - cells[k]) for k in (2, 3)]
            cells = [amount + dt * rate for amount, rate in zip(cells, rates, strict=True)]
            if step not in sizes:
                continue
            if sizes[step] < 0.2:
                loglik += special.log_ndtr(math.log(0.2 / total) / noise)
            else:
                loglik -= 0.5 * (math.log(sizes[step] / total) / noise) ** 2 + math.log(noise)
        return -loglik

    return loss, np.array([2.0, 0.35, 0.15, 0.012, 0.8, 0.4])


def braking():
    """Tyres: a generator of states until the car has nearly stopped, with a road table."""
    grip = 0.9 + 0.1 * np.sin(np.arange(400) / 3)

    def friction(slip, stiffness, shape, peak, curvature):
        s = stiffness * slip
        return peak * math.sin(shape * math.atan(s - curvature * (s - math.atan(s))))

    def stop(torque, tyre, dt=0.001):
        position, speed, spin = 0, 25.0, 25.0 / 0.3
        while speed > 8:
            k, fraction = int(position), position % 1
            road = grip[k] * (1 - fraction) + grip[k + 1] * fraction
            force = 3500 * road * friction(1 - 0.3 * spin / speed, *tyre)
            spin = max(spin + dt * (0.3 * force - torque) / 1.5, 0)
            speed -= dt * force / 350
            position += dt * speed
            yield position, speed

    def loss(p):
        *_, (position, speed) = stop(p[0], p[1:])
        return (position + speed**2 / 12 - 40) ** 2

    return loss, np.array([550.0, 10.0, 1.9, 1.0, 0.8])


def wheat():
    """Crops: seasons grouped by pandas, named growth stages, and a break at maturity."""
    import pandas as pd

    day = np.tile(np.arange(220), 8)
    weather = pd.DataFrame({"year": np.repeat(np.arange(8), 220)})
    weather["heat"] = 5 + 17 * np.sin(np.pi * day / 260) + rng(19).normal(0, 3, day.size)
    weather["sun"] = rng(20).uniform(6, 24, day.size)
    weather["rain"] = rng(21).exponential(2.2, day.size)
    harvests = rng(22).normal(700, 60, 8)

    def loss(p):
        base, efficiency, leafiness, flowering, filling, holding = p
        yields = []
        for _, season in weather.groupby("year"):
            stage, degrees, leaves, grain, water = "sown", 0, 0.05, 0, holding
            for heat, sun, rain in zip(season["heat"], season["sun"], season["rain"], strict=True):
                degrees += max(heat - base, 0)
                cover, stress = 1 - math.exp(-0.5 * leaves), min(1, 2 * water / holding)
                water = min(holding, water + rain - 0.25 * sun * cover * stress)
                growth = efficiency * sun * cover * stress
                if stage == "sown" and degrees > 120:
                    stage = "leafing"
                elif stage == "leafing":
                    leaves += leafiness * growth * max(0, 1 - degrees / flowering)
                    if degrees >= flowering:
                        stage = "filling"
                elif stage == "filling":
                    if degrees > flowering + filling:
                        break
                    grain += growth * (1 - (degrees - flowering) / filling)
            yields.append(grain)
        return np.sqrt(np.mean((harvests - yields) ** 2))

    return loss, np.array([3.0, 1.4, 0.015, 1100.0, 800.0, 120.0])


def compressor():
    """Signal processing: a biquad written by index, then an envelope follower in decibels."""
    sound = rng(23).normal(0, 0.3, 4000) * np.abs(np.sin(np.arange(4000) / 300))
    wanted = np.tanh(2 * np.convolve(sound, [0.1, 0.2, 0.2, 0.1], "same")) / 2

    def lowpass(x, cutoff, q):
        alpha, cos = np.sin(cutoff) / (2 * q), np.cos(cutoff)
        b, a = np.array([0.5, 1, 0.5]) * (1 - cos), [1 + alpha, -2 * cos, 1 - alpha]
        y = np.zeros_like(x)
        for n in range(2, len(x)):
            y[n] = (np.dot(b, x[n - 2 : n + 1]) - a[1] * y[n - 1] - a[2] * y[n - 2]) / a[0]
        return y

    def loss(p):
        cutoff, q, attack, release, threshold, ratio = p
        out, envelope = lowpass(sound, cutoff, q), 1e-3
        for n, sample in enumerate(out):
            envelope += (attack if abs(sample) > envelope else release) * (abs(sample) - envelope)
            if (over := 20 * math.log10(envelope) + threshold) > 0:
                out[n] *= 10 ** (-over * (1 - 1 / ratio) / 20)
        return np.linalg.norm(out - wanted)

    return loss, np.array([0.8, 0.7, 0.2, 0.01, 20.0, 4.0])


FURTHER = [
    fishery,
    american_puts,
    outbreak,
    axon,
    battery,
    call_centre,
    servo,
    exoplanet,
    regimes,
    bandit,
    traffic,
    bubble_points,
    tumour,
    braking,
    wheat,
    compressor,
]
